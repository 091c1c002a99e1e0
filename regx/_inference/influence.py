"""What each row does to a fit, and what the others say of it, without refitting."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

from .._backend import (
    Array,
    backend_of,
    namespace,
    row_map,
    row_reduction,
    select,
    to_device,
    tree_map,
)
from .._backend.rows import times_sqrt_w
from .._solve.guards import GRAM_LOSS
from .._solve.rank import coordinates
from .._solve.types import Rows, epsilon
from .coefficients import directions, unshifted_inverse
from .estimate import Estimate
from .high_leverage import HighLeverage, LeaveOneOut, analyse, evaluate, is_high, margin_of, without
from .residuals import design_and_errors, leverage_error, leverage_of, remainder, reordered
from .row_source import RowSource
from .sums_of_squares import sigma


class Measures(NamedTuple):
    """The attributes of `Influence`."""

    standardized: Array
    studentized: Array
    cooks_distance: Array
    dffits: Array
    dfbetas: Array


def _residual_error(estimate: Estimate) -> Array:
    """(..., 1): a bound on the relative rounding error of SSE, and of a large squared residual."""
    backend, fit = backend_of(estimate), estimate.solution.projection
    xp, signal = backend.xp, backend.norm(fit.effects) / fit.residual_norm
    growth = 1 + xp.where(signal**2 < GRAM_LOSS, signal**2, GRAM_LOSS) + signal
    return 8 * epsilon(xp, signal.dtype) * growth[..., None]


def _deleted(
    estimate: Estimate, r: Array, h: Array, rest: Array, rest_error: Array, along: Array
) -> Measures:
    """The measures of rows with standardized residuals r, which move the coefficients `along`."""
    xp = namespace(r)
    df, rank = (estimate.real(count)[..., None] for count in (estimate.df_resid, estimate.rank))
    # The share of SSE that is left without the row is 0 if the others fit exactly.
    share, odds = r * r / df, h / rest
    left = 1 - share
    left = xp.where(left < _residual_error(estimate) + share * rest_error, 0.0, left)
    t = r * xp.sqrt((df - 1) / df / left)
    dfbetas = along * (t / xp.sqrt(rest))[..., None]
    return Measures(r, t, share * odds * (df / rank), t * xp.sqrt(odds), dfbetas)


@row_map
def _measures(rows: Rows, estimate: Estimate, least: Array, h_error: Array) -> Measures:
    backend, solution = backend_of(rows), estimate.solution
    xp, exact = backend.xp, (solution.projection.residual_norm == 0)[..., None]
    changes = xp.where(solution.factor.absent[..., None], xp.nan, directions(solution)).mT

    def block(rows: Rows) -> Measures:
        D, e = design_and_errors(rows, estimate)
        Q, w = coordinates(D, solution), rows.weights
        h, along = leverage_of(Q, w), backend.matmul(Q, changes)
        rest = remainder(h, least)
        r = xp.where(exact if w is None else exact | (w == 0), xp.nan, e / xp.sqrt(rest))
        along = along if w is None else times_sqrt_w(along, w[..., None])
        return _deleted(estimate, r, h, rest, h_error / rest, along)

    return backend.map_rows(block, rows, rows.axis)


@row_map
def _with_high_leverage(
    rows: Rows, estimate: Estimate, margin: Array, high: HighLeverage
) -> Measures:
    backend, solution = backend_of(rows), estimate.solution
    xp, chosen, error = backend.xp, is_high(rows, solution, margin), leverage_error(solution)
    others = _measures(without(rows, chosen), high.estimate, 0 * error, error)
    along = xp.where(solution.factor.absent[..., None, :], xp.nan, high.along_coefficients)
    r = xp.where(high.exact, xp.nan, high.error * xp.sqrt(high.rest))
    own = _deleted(estimate, r, 1 - high.rest, high.rest, error, along)
    # A row of leverage 1 tells nothing about the coefficients that do not depend on it.
    unmoved = high.exact[..., None] & (along**2 < 16 * epsilon(xp, r.dtype))
    own = own._replace(dfbetas=xp.where(unmoved, 0.0, own.dfbetas))
    count = xp.cumulative_sum(xp.astype(chosen, xp.int32), axis=-1)
    place = xp.astype(xp.where(chosen, count - 1, 0), xp.argsort(count[..., :1]).dtype)
    return select(xp, chosen, reordered(own, place), others)


@row_reduction
def _any_undefined(rows: Rows, estimate: Estimate, values: Array) -> Array:
    backend = backend_of(values)
    undefined = backend.xp.isnan(values)
    return backend.count(undefined if rows.weights is None else undefined & (rows.weights != 0)) > 0


@dataclasses.dataclass(frozen=True)
class _Deletion(LeaveOneOut[Measures]):
    def plain(self, source: RowSource, estimate: Estimate, least: Array) -> Measures:
        return _measures(source.in_memory(), estimate, least, leverage_error(estimate.solution))

    def failed(self, source: RowSource, estimate: Estimate, result: Measures) -> Array:
        return _any_undefined(source.in_memory(), estimate, result.standardized)

    def careful(
        self, source: RowSource, estimate: Estimate, margin: Array, places: int | None
    ) -> Measures:
        high = analyse(source, estimate, margin, places)
        return _with_high_leverage(source.in_memory(), estimate, margin, high)


def measures(rows: Rows, estimate: Estimate) -> Measures:
    """The deletion diagnostics. They are NaN for a row with no weight or with leverage 1."""
    return evaluate(_Deletion(), rows, estimate)


def of_some_rows(rows: Rows, estimate: Estimate) -> tuple[Measures, Array]:
    """The measures of only some of a fit's rows, and 1 where they need the others too, else 0."""
    xp, (margin, sound) = namespace(rows), margin_of(estimate, margins=_Deletion().margins)
    found = _measures(rows, estimate, margin, leverage_error(estimate.solution))
    high = is_high(rows, estimate.solution, margin) & to_device(sound, rows.X)[..., None]
    return found, xp.astype(high, rows.y.dtype)


def of_last_row(rows: Rows, estimate: Estimate) -> Measures:
    """The measures (...) of the last row that has weight."""
    backend, n = backend_of(rows), rows.y.shape[-1]
    xp, index = backend.xp, backend.xp.arange(n, device=backend.device(rows.y))
    index = xp.reshape(index, (*[1] * rows.axis, n))
    used = index if rows.weights is None else xp.where(rows.weights != 0, index, 0)
    last = reordered(measures(rows, estimate), xp.max(used, axis=-1, keepdims=True))
    return tree_map(lambda values: xp.squeeze(values, axis=rows.axis), last)


@row_reduction
def _squared_errors(rows: Rows, estimate: Estimate, least: Array) -> Array:
    backend = backend_of(rows)

    def block(rows: Rows, _: Any) -> Array:
        D, e = design_and_errors(rows, estimate)
        h = leverage_of(coordinates(D, estimate.solution), rows.weights)
        return backend.sum_squares(e / remainder(h, least))

    return backend.sum_rows(block, rows, rows.axis)


@dataclasses.dataclass(frozen=True)
class _Press(LeaveOneOut[Array]):
    def plain(self, source: RowSource, estimate: Estimate, least: Array) -> Array:
        return _squared_errors(source.in_memory(), estimate, least) * sigma(estimate) ** 2

    def failed(self, source: RowSource, estimate: Estimate, result: Array) -> Array:
        return namespace(result).isnan(result)

    def careful(
        self, source: RowSource, estimate: Estimate, margin: Array, places: int | None
    ) -> Array:
        rows, high = source.in_memory(), analyse(source, estimate, margin, places)
        backend = backend_of(high.error)
        rows = without(rows, is_high(rows, estimate.solution, margin))
        errors = backend.xp.where(high.exact, backend.xp.nan, high.error)
        others = _squared_errors(rows, high.estimate, 0 * leverage_error(estimate.solution))
        return (others + backend.sum_squares(errors)) * sigma(estimate) ** 2


def press(rows: Rows, estimate: Estimate) -> Array:
    """The weighted sum of squared errors in predicting each row from the others."""
    return evaluate(_Press(), rows, estimate)


@row_map
def unexplained_column(rows: Rows, estimate: Estimate, unit: Array) -> Array:
    """(..., n): the residuals on all other columns of the one that the vector `unit` (p,) picks."""
    backend, solution = backend_of(rows), estimate.solution
    direction = backend.matvec(unshifted_inverse(solution).mT, unit)
    direction = direction / namespace(unit).sum(direction**2, axis=-1, keepdims=True)

    def block(rows: Rows) -> Array:
        Q = coordinates(design_and_errors(rows, estimate)[0], solution)
        return backend.matvec(Q, direction)

    return backend.map_rows(block, rows, rows.axis)
