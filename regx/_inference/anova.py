"""Analysis of variance.

The sums of squares and F tests of a model's terms, found from its triangle alone.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, namespace
from .._distributions import f_tail
from .._solve.rank import aliased, breaches, orthonormalise
from .._solve.types import Solution, rounding
from . import sums_of_squares
from .combinations import included, span_of
from .estimate import Estimate
from .sums_of_squares import sigma
from .uncertainty import f_reference, whiten


class AnovaColumns(NamedTuple):
    """The columns of an ANOVA table, each (..., rows), with NaN where a row has no entry."""

    df: Array
    sum_sq: Array
    mean_sq: Array
    f_stat: Array
    p_value: Array


def _stacked(estimate: Estimate, column: Sequence[Array]) -> Array:
    return namespace(estimate).stack([estimate.for_each(entry) for entry in column], axis=-1)


@kernel
def overall(estimate: Estimate) -> AnovaColumns:
    """The rows for the regression, the residuals and the total."""
    xp, sums = namespace(estimate), sums_of_squares.partition(estimate)
    df, f = sums_of_squares.df_model(estimate), sums_of_squares.f_stat(estimate)
    blank = xp.full_like(f, xp.nan)
    columns = (
        (df, estimate.df_resid, df + estimate.df_resid),
        (sums.regression, sums.residual, sums.total),
        (sums.msr, sums.mse, blank),
        (f, blank, blank),
        (sums_of_squares.f_p_value(estimate, f), blank, blank),
    )
    if estimate.absorbed_df is not None:
        columns = _after_effects(estimate, columns)
    return AnovaColumns(*(_stacked(estimate, column) for column in columns))


def _after_effects(estimate: Estimate, columns: Any) -> Any:
    """The columns with a first row for the absorbed effects, which a robust F cannot test."""
    (df, df_resid, _), (both, sse, total), (_, mse, blank), *_ = columns
    own_df, ssr = estimate.absorbed_df - 1, sums_of_squares.explained(estimate) ** 2  # type: ignore[operator]
    own = namespace(ssr).maximum(both - ssr, 0 * ssr)
    mean = own / estimate.real(own_df)
    f = mean / mse if estimate.sandwich is None else blank
    first = mean, f, f_tail(f, own_df, df_resid)
    return (
        (own_df, df, df_resid, own_df + df + df_resid),
        (own, ssr, sse, total),
        *((head, *rest) for head, rest in zip(first, columns[2:], strict=True)),
    )


Part = tuple[Array, Array, Array, Array]
"""A term's df, the length of its effects, its F statistic and the df of that F's denominator."""


def _part(estimate: Estimate, vectors: Array, present: Array, own: Array) -> Part:
    """The part along the `own` vectors among orthonormal ones, adjusted for those before them."""
    backend, fit = backend_of(vectors), estimate.solution.projection
    xp, effects = backend.xp, backend.matvec(vectors, fit.effects)
    length, measured = (
        backend.norm(xp.where(own, parts, 0.0))
        for parts in (effects, whiten(estimate, vectors, effects))
    )
    negligible, df = length < fit.zero_tol, backend.count(present & own)
    scale, df_den = f_reference(estimate, xp.where(own[..., None], vectors, 0.0), df, measured)
    length, measured = (xp.where(negligible, 0.0, v) for v in (length, measured))
    return df, length, scale * (measured / sigma(estimate)) ** 2 / estimate.real(df), df_den


@kernel
def _sequential(estimate: Estimate, selector: Array) -> Part:
    """What some columns add to those before them: the basis was built in that order."""
    xp = namespace(selector)
    vectors = xp.where(estimate.solution.factor.absent[..., None, :], 0.0, selector)
    present = xp.any(vectors != 0, axis=-1)
    return _part(estimate, vectors, present, present)


def _testable(L: Array, solution: Solution) -> Array:
    """Combinations of the rows of L that span the estimable ones, each of rows up to its own.

    Their rank is the rank that the design loses under Lβ = 0.
    """
    backend = backend_of(L)
    xp, dependent = backend.xp, aliased(solution)
    if backend.is_concrete(dependent) and not xp.any(dependent):
        return L
    breach, slack = breaches(L, solution)
    _, recipe, breaks = orthonormalise(breach, backend.norm(slack) / (4 * rounding(L)))
    return xp.where(breaks[..., None], 0.0, recipe @ L)


@kernel
def _conditional(estimate: Estimate, L: Array, own: Array) -> Part:
    """What the `own` rows of Lβ = 0 cost, once the rows before them have been imposed."""
    solution = estimate.solution
    vectors, _, independent = span_of(_testable(included(L, solution), solution), solution)[0]
    return _part(estimate, vectors, independent, own)


@kernel
def _table(estimate: Estimate, parts: tuple[Part, ...]) -> AnovaColumns:
    xp, residual_norm = namespace(estimate), estimate.solution.projection.residual_norm
    blank, df_den = xp.full_like(residual_norm, xp.nan), parts[0][3] if parts else estimate.df_test
    rows = (*parts, (estimate.df_resid, residual_norm, blank, df_den))
    df, length, f, df_den = (_stacked(estimate, column) for column in zip(*rows, strict=True))
    sum_sq = length**2 + 0 * residual_norm[..., None]
    return AnovaColumns(df, sum_sq, sum_sq / estimate.real(df), f, f_tail(f, df, df_den))


def sequential(estimate: Estimate, selectors: Sequence[np.ndarray]) -> AnovaColumns:
    """Type 1: a row for each term, given as rows of the identity, and one for the residuals."""
    like = estimate.solution.factor.R
    parts = (_sequential(estimate, backend_of(like).asarray(rows, like)) for rows in selectors)
    return _table(estimate, tuple(parts))


def conditional(
    estimate: Estimate, hypotheses: Sequence[tuple[np.ndarray, np.ndarray]]
) -> AnovaColumns:
    """Types 2 and 3: a row for each pair of an assumed and a tested L, and one for the residuals.

    No L may involve the intercept, so the design's origin does not matter.
    """
    like = estimate.solution.factor.R
    backend, parts = backend_of(like), []
    for assumed, tested in hypotheses:
        L = np.vstack([assumed, tested])
        own = backend.asarray(np.arange(len(L)) >= len(assumed), like, backend.xp.bool)
        parts.append(_conditional(estimate, backend.asarray(L, like), own))
    return _table(estimate, tuple(parts))
