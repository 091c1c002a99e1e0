"""The diagnostics of a fit that need more than a function of its rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import backend_of, select
from .._backend.segments import take
from .._inference import group_tests, influence
from .._inference.hypotheses import FTest
from .._inputs.groups import group_codes
from .._inputs.placement import hand_back
from .._sources.segmented import Segmented
from .covariances import of_kept_rows

if TYPE_CHECKING:
    from .fit import Fit


def measures(fit: Fit) -> influence.Measures:
    """The arrays of `Fit.influence`."""
    source, estimate = fit._source, fit._estimate
    if not isinstance(source, Segmented) or source.grouping.window is None:
        return fit._of_rows(influence.measures, "`influence`", by_row=True)
    # A row's own window is read only if its leverage there is high.
    found, high = source.by_row(influence.of_some_rows, estimate)
    backend, high = backend_of(high), high > 0
    if not backend.is_concrete(high) or not backend.xp.any(high):
        return found
    chosen = backend.to_numpy(high).reshape(-1, high.shape[-1]).any(axis=0)
    better = source.by_member(influence.of_last_row, estimate, np.flatnonzero(chosen))
    better = take(better, np.maximum(np.cumsum(chosen) - 1, 0), high.ndim - 1)
    return select(backend.xp, high, better, found)


def lack_of_fit(fit: Fit) -> FTest:
    """`Fit.lack_of_fit`."""
    test = fit._of_rows(group_tests.lack_of_fit, "`lack_of_fit`")
    backend = backend_of(test.df_den)
    if backend.surely_all(test.df_den == 0):
        raise ValueError(
            "The test for lack of fit needs replicates, but no two rows have the same predictors. "
            "Compare the fit with a more flexible one instead: see regx.compare."
        )
    return hand_back(test, fit._template)


def brown_forsythe(fit: Fit, groups: Any) -> FTest:
    """`Fit.brown_forsythe`."""
    if groups is None:
        return hand_back(
            fit._of_rows(group_tests.brown_forsythe, "`brown_forsythe`"), fit._template
        )
    rows, estimate = fit._rows("`brown_forsythe`"), fit._estimate
    codes = group_codes(of_kept_rows(fit, groups, "`groups`"), rows, estimate.batch, "`groups`")
    return hand_back(group_tests.brown_forsythe(rows, estimate, codes), fit._template)
