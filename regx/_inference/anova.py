"""Analysis of variance."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, kernel, namespace
from . import variation
from .estimate import Estimate


class AnovaColumns(NamedTuple):
    """The columns of an ANOVA table, each (..., rows), with NaN where a row has no entry."""

    df: Array
    sum_sq: Array
    mean_sq: Array
    f_stat: Array
    p_value: Array


@kernel
def overall(estimate: Estimate) -> AnovaColumns:
    """The rows for the regression, the residuals and the total."""
    xp, sums = namespace(estimate), variation.sums_of_squares(estimate)
    df, f = variation.df_model(estimate), variation.f_stat(estimate)
    blank = xp.full_like(f, xp.nan)
    columns = (
        (df, estimate.df_resid, df + estimate.df_resid),
        (sums.regression, sums.residual, sums.total),
        (sums.msr, sums.mse, blank),
        (f, blank, blank),
        (variation.f_p_value(estimate, f), blank, blank),
    )
    return AnovaColumns(*(xp.stack(list(map(estimate.for_each, c)), axis=-1) for c in columns))
