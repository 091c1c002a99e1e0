"""Rows whose leverage h is near 1, of which there are at most about p.

For such a row the residual and 1 - h are mostly rounding error, so their ratio may be wrong by any
factor. Both can be had from the other rows without cancellation. Let d be the row, and D and e the
others and their residuals, all times the roots of their weights. Let v solve D'Dv = λd, and u = Dv.
Then h / (1 - h) = d·v / λ, and the error in predicting the row from the others is its residual less
u·e / λ. The fit's own triangle gives v nearly, and one more pass refines it.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from .._backend import (
    Array,
    backend_of,
    kernel,
    namespace,
    row_map,
    row_reduction,
    select,
    tree_map,
)
from .._backend.blocking import add
from .._backend.rows import masked, times_sqrt_w
from .._solve.rank import coordinates
from .._solve.types import Rows, Shift, Solution, epsilon, prepend, rounding, slopes, with_first
from .estimate import Estimate
from .residuals import design_and_errors, hat_values, leverage_error, reordered
from .row_source import RowSource
from .sums_of_squares import root_mse, sigma

T = TypeVar("T")

_LARGEST_MARGIN = 2.0**-4
_FEW_ROWS = 4096
"""Up to here, finding the margin costs much of a pass. So the largest is tried first."""
_RESIDUAL_LOSS = 2.0**14, 2.0**9
"""The relative error that a residual may have, in units of ε, in float64 and in float32."""


def most_places(rows: Rows, solution: Solution) -> int:
    """How many rows can have high leverage, since the leverages add up to the rank."""
    return min(int(solution.factor.R.shape[-1] / (1 - _LARGEST_MARGIN)) or 1, rows.y.shape[-1])


@row_map
def is_high(rows: Rows, solution: Solution, margin: Array) -> Array:
    """(..., n): which rows have a leverage within `margin` (..., 1) of 1."""
    return hat_values(rows, solution) > 1 - margin


@row_map
def without(rows: Rows, high: Array) -> Rows:
    """The rows with no weight where `high` is true."""
    xp = namespace(rows)
    weights = xp.astype(~high, rows.y.dtype) if rows.weights is None else rows.weights
    return rows._replace(weights=xp.where(high, 0.0, weights))


class HighLeverage(NamedTuple):
    """m places, which hold the rows of high leverage in their order, and then zeros."""

    estimate: Estimate
    """The same fit about the mean of the other rows, where their residuals keep their digits."""
    exact: Array
    """(..., m): whether the leverage is 1, in that the other rows cannot predict this one."""
    rest: Array
    """(..., m): 1 - h; but 1 in an empty place, and if the leverage is 1."""
    error: Array
    """(..., m): the weighted error of the prediction from the other rows, in units of s; or 0."""
    along_effects: Array
    """(..., m, p): the weighted row in the orthonormal basis."""
    along_coefficients: Array
    """(..., m, p): its parts along `coefficients.directions`, accurate even if they are tiny."""


class _Found(NamedTuple):
    rows: Rows
    totals: tuple[Array, Array, Array]
    """The weighted sums of X, y and 1 over the other rows."""


@row_reduction
def _take(rows: Rows, solution: Solution, high: Array, *, places: int) -> _Found:
    backend = backend_of(rows)
    xp, (X, y), w = backend.xp, masked(rows, solution.shift), without(rows, high).weights
    order = xp.argsort(xp.astype(~high, xp.int8), axis=-1, stable=True)[..., :places]
    totals = backend.matvec(X.mT, w), xp.sum(w * y, axis=-1), xp.sum(w, axis=-1)
    return _Found(reordered(Rows(X, y, without(rows, ~high).weights), order), totals)


def _find(solution: Solution, margin: Array, places: int | None, rows: Rows) -> _Found:
    backend, high = backend_of(rows), is_high(rows, solution, margin)
    places = places or max(1, int(backend.xp.max(backend.count(high))))
    return _take(rows, solution, high, places=places)


def _join(a: _Found, b: _Found) -> _Found:
    rows = tree_map(lambda *parts: np.concatenate(parts, axis=a.rows.axis), a.rows, b.rows)
    return _Found(rows, add(a.totals, b.totals))


def _recentred(solution: Solution, totals: tuple[Array, Array, Array]) -> Solution:
    """The solution about the mean of the other rows. The far rows may have drawn the shift away."""
    if not solution.intercept:
        return solution
    backend, old, fit = backend_of(solution), solution.shift, solution.projection
    xp, R_inv = backend.xp, solution.factor.R_inv
    x, y = totals[0] / totals[2][..., None], totals[1] / totals[2]
    step = prepend(1.0, x - old.x)
    first = backend.eye(R_inv.shape[-1], R_inv)[:, :1] == 1
    R_inv = xp.where(first, backend.matvec(R_inv.mT, step)[..., None, :], R_inv)
    level = xp.sum(step * solution.shifted, axis=-1) - (y - old.y)
    factor = solution.factor._replace(R_inv=R_inv)
    return Solution(Shift(x, y, old.include), factor, fit._replace(level=level), solution.centre)


def _weighted(rows: Rows, estimate: Estimate) -> tuple[Array, Array]:
    D, e = design_and_errors(rows, estimate)
    return D if rows.weights is None else times_sqrt_w(D, rows.weights[..., None]), e


class _FarSums(NamedTuple):
    """For each v, sums over the rows but its own."""

    squares: Array
    """(..., m): u·u."""
    products: Array
    """(..., m, p): D'u."""
    errors: Array
    """(..., m): u·e."""
    terms: Array
    """(..., m): u·u if nothing cancelled in Dv, with D measured from zero."""
    gradient: Array
    """(..., p): D'e over all the rows."""


@row_reduction
def _sums(rows: Rows, estimate: Estimate, V: Array) -> _FarSums:
    backend, solution = backend_of(rows), estimate.solution
    xp = backend.xp

    def block(rows: Rows, _: Any) -> _FarSums:
        D, e = _weighted(rows, estimate)
        u, sizes = V @ D.mT, xp.abs(D)
        if solution.intercept:
            sizes = sizes + sizes[..., :1] * xp.abs(prepend(0.0, solution.shift.x))[..., None, :]
        own = u > 0.5  # It is a row of the hat matrix, whose other entries are small.
        u, terms = xp.where(own, 0.0, u), xp.where(own, 0.0, xp.abs(V) @ sizes.mT)
        squares, terms = backend.sum_squares(u), backend.sum_squares(terms)
        return _FarSums(squares, u @ D, backend.matvec(u, e), terms, backend.matvec(D.mT, e))

    return backend.sum_rows(block, rows, rows.axis)


def _total(estimate: Estimate, V: Array, rows: Rows) -> _FarSums:
    return _sums(rows, estimate, V)


@kernel
def _start(estimate: Estimate, found: _Found) -> tuple[Estimate, Array, Array]:
    """The recentred estimate, the rows in the orthonormal basis, and the first v of each."""
    Q = coordinates(_weighted(found.rows, estimate)[0], estimate.solution)
    solution = _recentred(estimate.solution, found.totals)
    return estimate._replace(solution=solution), Q, Q @ solution.factor.R_inv.mT


def _departure(estimate: Estimate, d: Array, V: Array, sums: _FarSums) -> tuple[Array, Array]:
    """d·v, and D'Dv - λd in the orthonormal basis."""
    backend = backend_of(V)
    own = backend.dot(d, V)
    own = backend.xp.where(own > 0, own, 1.0)
    return own, coordinates(sums.products - (sums.squares / own)[..., None] * d, estimate.solution)


@kernel
def _refine(estimate: Estimate, rows: Rows, V: Array, sums: _FarSums) -> tuple[Estimate, Array]:
    backend, solution = backend_of(V), estimate.solution
    R_inv, fit = solution.factor.R_inv, solution.projection
    departure = _departure(estimate, _weighted(rows, estimate)[0], V, sums)[1]
    change = backend.matvec(R_inv, backend.matvec(R_inv.mT, sums.gradient))
    shifted = solution.shifted + change * sigma(estimate)[..., None]
    fit = fit._replace(coef=shifted, level=shifted[..., 0] if solution.intercept else fit.level)
    return estimate._replace(solution=solution._replace(projection=fit)), V - departure @ R_inv.mT


@kernel
def _finish(estimate: Estimate, rows: Rows, Q: Array, V: Array, sums: _FarSums) -> HighLeverage:
    backend, solution = backend_of(V), estimate.solution
    xp, (d, e) = backend.xp, _weighted(rows, estimate)
    own, departure = _departure(estimate, d, V, sums)
    # u is zero if it is the rounding of the data, or what the refinement has left.
    zero_tol = 4 * rounding(V) * xp.sqrt(sums.terms) + 4 * backend.norm(departure)
    regular = xp.sqrt(sums.squares) > zero_tol + epsilon(xp, V.dtype) ** 2
    squares = xp.where(regular, sums.squares, 1.0)
    rest = xp.where(regular, squares / (squares + own**2), 1.0)
    change = V * (xp.where(regular, 1 - rest, 1.0) / own)[..., None]
    if solution.intercept:
        moved = backend.matvec(slopes(change, intercept=True), solution.shift.x)
        change = with_first(change[..., 0] - moved, change, intercept=True)
    return HighLeverage(
        estimate,
        ~regular & (rows.weights != 0),
        rest,
        xp.where(regular, e - sums.errors * own / squares, 0.0),
        Q,
        change / solution.factor.unscaled_se[..., None, :],
    )


def analyse(
    source: RowSource, estimate: Estimate, margin: Array, places: int | None
) -> HighLeverage:
    """The rows of high leverage, from three passes. By default there is no empty place."""
    found = source.reduce(functools.partial(_find, estimate.solution, margin, places), _join)
    estimate, Q, V = _start(estimate, found)
    sums = source.reduce(functools.partial(_total, estimate, V), add)
    estimate, V = _refine(estimate, found.rows, V, sums)
    sums = source.reduce(functools.partial(_total, estimate, V), add)
    return _finish(estimate, found.rows, Q, V, sums)


class LeaveOneOut(Generic[T]):
    """A statistic that divides by 1 - h. Subclasses are hashable, so that they can be compiled."""

    @property
    def margins(self) -> tuple[float, float]:
        """How near 1 a leverage counts as high, in float64 and in float32.

        Up to there, the formula loses at most 12 bits or 8.
        """
        return 2.0**-12, 2.0**-8

    def plain(self, source: RowSource, estimate: Estimate, least: Array) -> T:
        """The statistic by its formula, with NaN where 1 - h is below `least`."""
        raise NotImplementedError

    def failed(self, source: RowSource, estimate: Estimate, result: T) -> Array:
        """(...): whether a `plain` result has such a NaN."""
        raise NotImplementedError

    def careful(
        self, source: RowSource, estimate: Estimate, margin: Array, places: int | None
    ) -> T:
        """The statistic by way of `analyse`."""
        raise NotImplementedError

    def padded(self, result: T, places: int) -> T:
        """A `plain` result in the form of a `careful` one."""
        return result

    def smooth(self, result: T, source: RowSource, estimate: Estimate) -> T:
        """A function that has the derivative of the statistic at `result`."""
        return self.plain(source, estimate, leverage_error(estimate.solution))


@dataclasses.dataclass
class _InMemory:
    """Rows in memory, which need no further check."""

    rows: Rows
    is_in_memory = True

    @property
    def n_rows(self) -> int:
        return self.rows.y.shape[-1]

    def in_memory(self) -> Rows:
        return self.rows

    def reduce(self, function: Callable[..., T], *_: Any, **options: Any) -> T:
        return function(self.rows)


@kernel
def margin_of(estimate: Estimate, *, margins: tuple[float, float]) -> tuple[Array, Array]:
    """The margin (..., 1), and which problems have residuals that are neither zero nor NaN."""
    backend, s, error = backend_of(estimate), root_mse(estimate), leverage_error(estimate.solution)
    xp, single = backend.xp, epsilon(backend.xp, s.dtype) > 1e-10
    # The residual is about s√(1 - h), and errs by ε times the fitted value, whose length is this.
    signal = backend.norm(estimate.solution.projection.effects) / s
    error = error + xp.where(s > 0, signal / _RESIDUAL_LOSS[single], 0.0)[..., None] ** 2
    error = xp.where(error < _LARGEST_MARGIN, error, _LARGEST_MARGIN)
    return xp.where(error > margins[single], error, margins[single]), s > 0


def _attempt(
    statistic: LeaveOneOut[T], source: RowSource, estimate: Estimate
) -> tuple[T, Array, Array]:
    """The plain result, the margin, and the problems that need more care."""
    margin, sound = margin_of(estimate, margins=statistic.margins)
    result = statistic.plain(source, estimate, margin)
    return result, margin, statistic.failed(source, estimate, result) & sound


def _repaired(
    statistic: LeaveOneOut[T], rows: Rows, estimate: Estimate, attempt: tuple[T, Array, Array]
) -> T:
    result, margin, needed = attempt
    backend, places = backend_of(estimate), most_places(rows, estimate.solution)
    result = statistic.padded(result, places)

    def fix(arrays: tuple[Rows, Estimate, T, Array, Array]) -> T:
        rows, estimate, result, margin, needed = arrays
        better = statistic.careful(_InMemory(rows), estimate, margin, places)
        return select(backend.xp, needed, better, result)

    return backend.repair(needed, fix, (rows, estimate, result, margin, needed), result, rounds=16)


@kernel
def _transformable(rows: Rows, estimate: Estimate, *, statistic: LeaveOneOut[T]) -> T:
    """`evaluate` as differentiation and `vmap` need to see it."""
    backend = backend_of(rows)

    def values(arrays: tuple[Rows, Estimate]) -> T:
        rows, estimate = arrays
        return _repaired(statistic, rows, estimate, _attempt(statistic, _InMemory(rows), estimate))

    def smooth(result: T, rows: Rows, estimate: Estimate) -> T:
        return statistic.smooth(result, _InMemory(rows), estimate)

    return backend.with_derivative(lambda *a: backend.batched(values, a), smooth, rows, estimate)


@np.errstate(all="ignore")
def evaluate(statistic: LeaveOneOut[T], source: RowSource | Rows, estimate: Estimate) -> T:
    """A statistic by its formula, and with more care where a row has high leverage."""
    backend, estimate = backend_of(estimate), estimate._replace(sandwich=None)
    if not isinstance(source, Rows) and source.is_in_memory:
        source = source.in_memory()
    rows, parts = (source, _InMemory(source)) if isinstance(source, Rows) else (None, source)
    tracked = backend.is_tracked((rows, estimate))
    assumptions = backend.assumptions() if tracked else None
    if tracked and assumptions is None and rows is not None:
        return _transformable(rows, estimate, statistic=statistic)
    if not tracked and not estimate.batch and rows is not None and rows.y.shape[-1] <= _FEW_ROWS:
        margin = backend.asarray([_LARGEST_MARGIN], estimate.solution.shift.y)
        result = statistic.plain(parts, estimate, margin)
        if not statistic.failed(parts, estimate, result):
            return result
    result, margin, needed = _attempt(statistic, parts, estimate)
    if assumptions is not None:
        assumptions.append(~needed)
    if assumptions is not None or backend.surely_all(~needed):
        return result
    if rows is not None and rows.axis and not backend.surely_all(needed):
        return _repaired(statistic, rows, estimate, (result, margin, needed))
    return statistic.careful(parts, estimate, margin, None)
