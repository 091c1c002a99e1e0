"""Least squares in moving windows, with every tier at a cost that does not grow with the window.

The windows that fail a guard go to their own rows if those are few. Otherwise the running sums of
their blocks are formed again in doubled precision, and solved as in the third tier.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, select, tree_map
from .._backend.passes import CrossProducts
from .._backend.segments import Places, Segments, collect, flagged, most_rows, put, row_width, take
from .._backend.windows import Blocks, by_block, merge_sides, running_sum, window_products
from . import doubled as dd
from .doubled import Doubled
from .extended import Scales, eliminate, exact_design, mean_and_deviation, split_constant, unscale
from .guards import underflow
from .segments import first_tier, solve_own_rows
from .types import (
    Centre,
    Rows,
    Shift,
    Solution,
    blanked,
    cast,
    fit_rounding,
    prepend,
    rounding,
)

_DOUBLED_COST = 32
"""A row of doubled running sums costs about as much as reading so many rows of single windows."""

_MOST_REREAD = 2**25
"""The most rows to read again for windows whose values are too far apart for one scale."""


def _used(rows: Rows) -> Rows:
    """The rows with zeros in those that have no weight, and NaN for a negative weight."""
    xp = namespace(rows)
    if rows.weights is None:
        ones = xp.ones_like(rows.X[..., :1] if rows.X.shape[-1] else rows.y[..., None])[..., 0]
        return Rows(rows.X, rows.y, ones[(*[slice(1)] * (ones.ndim - 2), ...)])
    used, weights = rows.weights != 0, xp.where(rows.weights < 0, xp.nan, rows.weights)
    return Rows(xp.where(used[..., None], rows.X, 0.0), xp.where(used, rows.y, 0.0), weights)


def _typical(values: Array, axis: int) -> Array:
    """A power of two near the geometric mean, on which one wild value has little effect."""
    xp = namespace(values)
    usable = xp.isfinite(values) & (values != 0)
    logs = xp.sum(xp.log(xp.where(usable, xp.abs(values), 1.0)), axis=axis, keepdims=True)
    count = xp.sum(xp.astype(usable, values.dtype), axis=axis, keepdims=True)
    return dd.power_of_two(xp.exp(logs / xp.where(count == 0, 1.0, count)))


def _running_doubled(terms: Doubled, axis: int) -> Doubled:
    """A running sum, and the running sum of what each of its steps lost."""
    xp, before = namespace(terms), (slice(None),) * axis
    totals = running_sum(terms.hi, axis)
    start = xp.zeros_like(totals[(*before, slice(1), ...)])
    earlier = xp.concat([start, totals], axis=axis)[(*before, slice(-1), ...)]
    step = dd.two_sum(earlier, terms.hi)
    return dd.two_sum(totals, running_sum((step.hi - totals) + step.lo + terms.lo, axis))


def _running_products(rows: Rows, shift: Shift, *, intercept: bool) -> CrossProducts:
    backend, axis = backend_of(rows), rows.axis
    xp, lead = backend.xp, float(intercept)
    D = exact_design(rows.X, lead * shift.x, intercept=True)
    y = dd.two_sum(rows.y[..., None], -lead * shift.y[..., None, None])
    w = dd.lift(xp.expand_dims(rows.weights, axis=-1))
    left = dd.multiply(D, w)

    def sums(a: Doubled, b: Doubled) -> Doubled:
        return _running_doubled(dd.multiply(a, b), axis)

    # One row of the matrix at a time needs far less memory, but more compilation.
    p = D.hi.shape[-1]
    step, right = p if backend.compiles else 1, dd.entries(D, None, slice(None))
    parts = [sums(dd.entries(left, slice(j, j + step), None), right) for j in range(0, p, step)]
    xx = tree_map(lambda *pieces: xp.concat(pieces, axis=-2), *parts)
    return CrossProducts(xx, sums(left, y), dd.entries(sums(dd.multiply(y, w), y), 0))


@kernel
def _exact_sums(
    own: Rows, earlier: Rows | None, *, gaps: bool, intercept: bool
) -> tuple[Shift, CrossProducts, Scales]:
    """For `by_block`: doubled cross products of scaled rows, about zero without an intercept."""
    xp, axis = namespace(own), own.axis
    sides = [_used(side) for side in (own, earlier) if side is not None]

    def scale(*parts: Array) -> Array:
        return _typical(xp.concat(xp.broadcast_arrays(*parts), axis=axis), axis)

    scales = Scales(
        scale(*(side.X for side in sides)),
        scale(*(side.y for side in sides)),
        scale(*(xp.sqrt(side.weights) for side in sides)),
    )
    own, *behind = (
        Rows(X / scales.x, y / scales.y, w / scales.weight / scales.weight) for X, y, w, *_ in sides
    )
    shift, products = merge_sides(
        own,
        behind[0] if behind else None,
        functools.partial(_running_products, intercept=intercept),
        lambda a, b: CrossProducts(*map(dd.add, a, b)),
        gaps=gaps,
    )
    length = own.y.shape[-1]
    scales = tree_map(
        lambda a: xp.broadcast_to(a, (*a.shape[:axis], length, *a.shape[axis + 1 :])), scales
    )
    return shift if intercept else tree_map(xp.zeros_like, shift), products, scales


def _unscaled(scaled: Solution, scales: Scales) -> Solution:
    if (centre := scaled.centre) is not None:
        centre = Centre(
            centre.spanned,
            centre.effects * scales.weight[..., None],
            centre.mean * scales.y,
            centre.deviation * scales.y * scales.weight,
        )
    shift = Shift(scaled.shift.x * scales.x, scaled.shift.y * scales.y)
    return Solution(shift, *unscale(scaled, scales), centre)


@kernel
def _eliminated(
    shift: Shift, products: CrossProducts, scales: Scales | None, like: Array, *, intercept: bool
) -> tuple[Solution, Array]:
    """The solution in the dtype of `like`, and which windows were out of the scales' range."""
    backend = backend_of(shift)
    xp, tolerance, centre = backend.xp, rounding(like), None
    squares = backend.diagonal(products.xx.hi)
    tiny = underflow(xp, squares.dtype)
    in_range = [(s == 0) | ((s > tiny) & (s < 1 / tiny)) for s in (squares, products.yy.hi)]
    if not intercept:
        spread = mean_and_deviation(products)
        products, of_constant = split_constant(products)
        zero = shift._replace(y=xp.zeros_like(of_constant.yy.hi))
        constant = eliminate(of_constant, zero, tolerance, 4 * tolerance).projection
        centre = Centre(constant.residual_norm == 0, constant.effects, *spread)
    solution = eliminate(products, shift, tolerance, fit_rounding(like))._replace(centre=centre)
    solution = solution if scales is None else _unscaled(solution, scales)
    return cast(solution, like.dtype), ~(xp.all(in_range[0], axis=-1) & in_range[1])


def _doubled(
    rows: Rows, blocks: Blocks, members: np.ndarray, intercept: bool
) -> tuple[Solution, Array]:
    """`_eliminated` for some of the windows of these blocks."""
    backend, axis = backend_of(rows), rows.axis
    xp, gaps, like = backend.xp, rows.weights is not None, rows.y[..., :1]
    with backend.widened(rows.y) as wide:

        def sums(*sides: Any) -> Any:
            sides = tree_map(lambda a: a if a.dtype == xp.bool else xp.astype(a, wide), sides)
            return _exact_sums(*sides, gaps=gaps, intercept=intercept)

        found = backend.fused("doubled_window_products", rows, blocks, intercept=intercept)
        if found is None:
            found, copies = by_block(sums, rows, blocks), 16
        else:
            found, copies = (found[0], CrossProducts(*map(Doubled._make, found[1])), None), 3

        def job(first: int) -> tuple[Places, Any]:
            some = slice(first, first + size)
            shift, products, scales = take(found, members[some], axis)
            return some, _eliminated(shift, products, scales, like, intercept=intercept)

        size = most_rows(rows, copies * row_width(rows) * (rows.X.shape[-1] + 1))
        return collect(job, range(0, len(members), size), len(members), axis, rows)


def _later_tiers(rows: Rows, blocks: Blocks, members: np.ndarray, intercept: bool) -> Solution:
    """The solutions of the windows at `members`, for rows whose values are known."""
    windows = blocks.windows().take(members)
    owners = np.repeat(np.arange(len(blocks.sizes)), blocks.sizes)
    involved = np.bincount(owners[members], minlength=len(blocks.sizes)) > 0
    if windows.sizes.sum() <= _DOUBLED_COST * (blocks.sizes + blocks.behind)[involved].sum():
        return solve_own_rows(rows, windows, intercept=intercept)[0]
    places = (np.cumsum(involved[owners]) - 1)[members]
    solution, out_of_range = _doubled(rows, blocks.take(involved), places, intercept)
    if not len(left := flagged(out_of_range)):
        return solution
    if windows.sizes[left].sum() > _MOST_REREAD:
        return _blank(solution, ~out_of_range, factor=False)
    again, _ = solve_own_rows(rows, windows.take(left), intercept=intercept)
    return put(solution, left, again, rows.axis)


def _blank(solution: Solution, wanted: Array, *, factor: bool = True) -> Solution:
    """NaN in place of the solutions that are not `wanted`."""
    if backend_of(wanted).surely_all(wanted):
        return solution
    solution = solution._replace(projection=blanked(solution.projection, ~wanted))
    return solution._replace(factor=blanked(solution.factor, ~wanted)) if factor else solution


def _first(
    rows: Rows, wanted: Array, blocks: Blocks, intercept: bool
) -> tuple[Solution, Array, Array]:
    backend, n = backend_of(rows), int(np.max(blocks.sizes + blocks.behind))
    shift, products = window_products(rows, blocks)
    if not backend.surely_all(wanted):  # NaN reaches every result, and no later tier is tried.
        xp = backend.xp
        products = products._replace(xx=xp.where(wanted[..., None, None], products.xx, xp.nan))

    def job(first: int) -> tuple[Places, Any]:
        some = slice(first, min(first + size, count))
        return some, first_tier(*take((shift, products), some, rows.axis), n=n, intercept=intercept)

    count, size = wanted.shape[-1], 2 * _chunk_rows(rows)
    solution, sound, failed = collect(job, range(0, count, size), count, rows.axis, rows)
    return solution, sound | ~wanted, failed


def _chunk_rows(rows: Rows) -> int:
    return most_rows(rows, 3 * row_width(rows) * (rows.X.shape[-1] + 2))


def _all_tiers(
    rows: Rows, wanted: Array, blocks: Blocks, intercept: bool
) -> tuple[Solution, Array]:
    backend, axis = backend_of(rows), rows.axis
    xp, (solution, sound, failed) = backend.xp, _first(rows, wanted, blocks, intercept)
    if backend.is_concrete(failed):
        if len(members := flagged(failed)):
            again = _later_tiers(rows, blocks, members, intercept)
            again = _blank(again, take(wanted, members, axis))
            whole = len(members) == failed.shape[-1] and not axis
            solution = again if whole else put(solution, members, again, axis)
        return solution, sound

    def fix(arrays: tuple[Rows, Array, Solution, Array]) -> Solution:
        rows, wanted, solution, failed = arrays
        again, out_of_range = _doubled(rows, blocks, np.arange(wanted.shape[-1]), intercept)
        again = _blank(_blank(again, wanted), ~out_of_range, factor=False)
        chosen = xp.any(failed, axis=tuple(range(axis)), keepdims=True)
        return select(xp, chosen, again, solution)

    arrays = rows, wanted, solution, failed
    return backend.repair(xp.any(failed), fix, arrays, solution), sound


def _smooth(
    blocks: Blocks, found: tuple[Solution, Array], rows: Rows, wanted: Array
) -> tuple[Solution, Array]:
    """The first tier, which has the derivatives of them all, kept finite in degenerate windows."""
    backend, (solution, sound) = backend_of(rows), found
    xp, (shift, (xx, xy, yy)) = backend.xp, window_products(rows, blocks)
    absent = solution.factor.absent
    absent = (absent if solution.intercept else prepend(False, absent)) | ~wanted[..., None]
    xx = xp.where(absent[..., None] | absent[..., None, :], backend.eye(xx.shape[-1], xx), xx)
    yy = xp.where(solution.projection.residual_norm > 0, yy, 2 * yy + 1)
    products = CrossProducts(xx, xp.where(absent, 0.0, xy), yy)
    shift = select(xp, wanted, shift, tree_map(xp.zeros_like, shift))
    smooth = first_tier(shift, products, n=1, intercept=solution.intercept)[0]
    return _blank(smooth, wanted), sound


def solve_windows(
    rows: Rows, blocks: Blocks, wanted: Array, order: np.ndarray | None, *, intercept: bool
) -> tuple[Solution, Array]:
    """Solve the window that ends at each row, and say which need no warning.

    A window that is not `wanted` (..., n) is NaN. Window i goes to the place `order[i]`.
    """
    backend, axis, n = backend_of(rows), rows.axis, rows.y.shape[-1]
    tracked = backend.is_tracked(rows)
    assumptions = backend.assumptions() if tracked else None
    # A chunk is a run of whole blocks, and its sums are solved while they are in the cache.
    firsts = np.flatnonzero(np.diff(blocks.starts // _chunk_rows(rows), prepend=-1))
    chunks = Segments.between(np.append(firsts, len(blocks.starts)))

    def job(chunk: int) -> tuple[Places, tuple[Solution, Array]]:
        some = blocks.take(slice(chunks.starts[chunk], chunks.starts[chunk] + chunks.sizes[chunk]))
        span = slice(int(some.starts[0]), int(some.starts[-1] + some.sizes[-1]))
        arrays = rows, take(wanted, span, axis)

        def tiers(arrays: tuple[Rows, Array]) -> tuple[Solution, Array]:
            if assumptions is not None:
                return _first(*arrays, some, intercept)[:2]
            return _all_tiers(*arrays, some, intercept)

        def values(*arrays: Array) -> tuple[Solution, Array]:
            return backend.batched(tiers, arrays)

        smooth = functools.partial(_smooth, some)
        found = backend.with_derivative(values, smooth, *arrays) if tracked else tiers(arrays)
        return span if order is None else order[span], found

    solution, sound = collect(job, range(len(firsts)), n, axis, rows)
    if assumptions is not None:
        assumptions.append(sound)
    return solution, sound
