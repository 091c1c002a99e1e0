"""The third tier: the Gram matrix and its elimination in doubled precision.

Squaring the condition number is harmless with twice the digits. The error is about (κε)², below
that of a QR factorisation, and the pivots resolve dependence down to the rounding of the data.
All the work on the rows is matrix products, which a GPU batches where it would loop over QR.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace, row_reduction, tree_map
from .._backend.blocking import pairwise
from .._backend.passes import CrossProducts
from .._backend.rows import masked
from .._stored import stored
from . import doubled as dd
from .doubled import Doubled, entries
from .types import (
    CholeskyFactor,
    Projection,
    Rows,
    Shift,
    Solution,
    cast,
    factor_of,
    fit_rounding,
    lengths_from_zero,
    prepend,
    rounding,
    with_first,
    y_length_from_zero,
)

_ALL = slice(None)

_BLOCK_ROWS = {24: 64, 53: 4096}
"""By digits: the most rows whose exact sums leave three slices that many digits in all."""


@stored("Scales")
class Scales(NamedTuple):
    """Powers of two near the largest values of X (..., k), y (...) and √w (...)."""

    x: Array
    y: Array
    weight: Array


@row_reduction
def find_scales(rows: Rows, shift: Shift) -> Scales:
    """The scales of the rows that have weight."""
    backend = backend_of(rows)
    xp = backend.xp

    def peaks(block: Rows) -> tuple[Array, Array]:
        X, y = masked(block, shift)
        if block.weights is not None:
            used = block.weights != 0
            X, y = xp.where(used[..., None], X, 0.0), xp.where(used, y, 0.0)
        return xp.max(xp.abs(X), axis=-2), xp.max(xp.abs(y), axis=-1)

    x, y = backend.sum_runs(
        peaks,
        rows,
        rows.axis,
        lambda a, b: tree_map(xp.maximum, a, b),
        lambda runs: tree_map(lambda a: xp.max(a, axis=0), runs),
    )
    if rows.weights is None:
        return Scales(dd.power_of_two(x), dd.power_of_two(y), backend.asarray(1.0, y))
    return Scales(*map(dd.power_of_two, (x, y, xp.sqrt(xp.max(rows.weights, axis=-1)))))


def exact_design(X: Array, shift: Array, *, intercept: bool) -> Doubled:
    """The rows of D, with what subtracting the `shift` of X would round away."""
    D = dd.two_sum(X, -shift[..., None, :])
    return Doubled(prepend(1.0, D.hi), prepend(0.0, D.lo)) if intercept else D


def _block_products(
    block: Rows, shift: Shift, scales: Scales, count: int, *, intercept: bool
) -> CrossProducts:
    """The scaled products of a block of rows as `Doubled`, in the dtype of `shift`."""
    backend = backend_of(block)
    xp, wide = backend.xp, shift.x.dtype
    X, y = (xp.astype(part, wide, copy=False) for part in masked(block, shift))
    D = exact_design(X / scales.x[..., None, :], shift.x, intercept=intercept)
    y = dd.two_sum((y / scales.y[..., None])[..., None], -shift.y[..., None, None])

    def sides(columns: Doubled) -> tuple[Array, Array]:
        if block.weights is None:
            return (dd.slices(columns, count),) * 2
        # √w would be rounded. An exact power of two goes to one side and the rest to the other.
        w = (xp.astype(block.weights, wide) / scales.weight[..., None] ** 2)[..., None]
        near_root = xp.where(w == 0, 0.0, dd.power_of_two(xp.sqrt(w)))
        left = tree_map(lambda part: part * near_root, columns)
        right = dd.multiply(columns, dd.lift(w / xp.where(w == 0, 1.0, near_root)))
        return dd.slices(left, count), dd.slices(dd.two_sum(*right), count)

    product = functools.partial(dd.product, count=count)
    (D_left, D_right), (y_left, y_right) = sides(D), sides(y)
    xy, yy = entries(product(y_left, D_right), 0, _ALL), entries(product(y_left, y_right), 0, 0)
    return CrossProducts(product(D_left, D_right), xy, yy)


@row_reduction
def exact_products(rows: Rows, shift: Shift, scales: Scales, *, intercept: bool) -> CrossProducts:
    """The products of the scaled rows about a scaled `shift`, as `Doubled` in its dtype."""
    # float64 products of float32 data have doubled precision as they are.
    count = dd.SLICES if shift.y.dtype == rows.y.dtype else 0
    backend = backend_of(rows)
    found = backend.fused("doubled_products", rows, shift, scales, intercept=intercept)
    if found is not None:
        G = pairwise(dd.add, lambda i: Doubled(*found[i]), 0, len(found))
        rest = slice(-1)
        return CrossProducts(*(entries(G, *at) for at in ((rest, rest), (rest, -1), (-1, -1))))

    def total(runs: CrossProducts) -> CrossProducts:
        last = tree_map(lambda part: backend.xp.moveaxis(part, 0, -1), runs)
        return CrossProducts(*map(dd.total, last))

    return backend.sum_runs(
        lambda block: _block_products(block, shift, scales, count, intercept=intercept),
        rows,
        rows.axis,
        lambda a, b: CrossProducts(*map(dd.add, a, b)),
        total,
        _BLOCK_ROWS[dd.digits(shift.y)],
    )


def unscale(scaled: Solution, scales: Scales) -> tuple[CholeskyFactor, Projection]:
    """The solution of scaled data in the original units."""
    xp = namespace(scales)
    factor, fit = scaled.factor, scaled.projection
    x = prepend(1.0, scales.x) if scaled.intercept else scales.x
    column, length = x * scales.weight[..., None], scales.y * scales.weight
    return (
        CholeskyFactor(
            factor.R * column[..., None, :],
            factor.R_inv / column[..., None],
            factor.unscaled_se / column,
            factor.absent,
        ),
        Projection(
            xp.where(fit.coef == 0, 0.0, fit.coef * (scales.y[..., None] / x)),
            fit.level * scales.y,
            fit.effects * length[..., None],
            fit.residual_norm * length,
            fit.zero_tol * length,
        ),
    )


def solve_exactly(
    rows: Rows, shift: Shift, *, intercept: bool
) -> tuple[CholeskyFactor, Projection]:
    """Solve to the last digit, at any scale, and find the aliased columns."""
    xp, narrow, device = namespace(shift), shift.y.dtype, backend_of(rows)
    scales, tolerances = find_scales(rows, shift), (rounding(rows.y), fit_rounding(rows.y))

    with device.widened(rows.y) as wide:
        wide = getattr(xp, f"float{device.xp.finfo(wide).bits}")
        if wide != narrow:
            scales, shift = cast((scales, shift), wide)
        shift = Shift(shift.x / scales.x, shift.y / scales.y, shift.include)
        products = exact_products(rows, shift, scales, intercept=intercept)
        solved = unscale(eliminate(products, shift, *tolerances), scales)
        return solved if wide == narrow else cast(solved, narrow)


_PANEL = 16
"""Up to this many rows are swept one by one. More are halved, and meet in a matrix product."""


class _Sweep(NamedTuple):
    """The products after the first j columns are swept out.

    In each later row of `xx`, and in `xy`, the first j entries are regression coefficients on
    those columns, and the rest are products of the residuals. A row stays as it is after its turn.
    `xx` may hold only a run of the rows.
    """

    products: CrossProducts
    effects: Array
    aliased: Array


def _sweep(i: Any, state: _Sweep, start: int, lengths: Array, tolerance: float) -> _Sweep:
    """Sweep out column `start + i`, where the rows of `xx` begin at `start`."""
    backend = backend_of(lengths)
    xp, (xx, xy, yy) = backend.xp, state.products
    position = xp.arange(lengths.shape[-1], device=backend.device(lengths))
    j, held = start + i, slice(start, start + xx.hi.shape[-2])
    own = position == j
    row = entries(xx, i, _ALL)
    pivot, cross = (entries(entries(v, j), None) for v in (row, xy))

    # A column made from others carries the rounding errors of all the terms that it was made from.
    terms = xp.where(position < j, xp.abs(row.hi), xp.astype(own, lengths.dtype)) * lengths
    aliased = pivot.hi <= (tolerance * xp.sum(terms, axis=-1, keepdims=True)) ** 2
    pivot, cross = dd.replace(aliased, 1.0, pivot), dd.replace(aliased, 0.0, cross)
    waiting = position[held] > j
    later = dd.replace(aliased | ~waiting, 0.0, entries(row, held))

    def subtract(target: Doubled, multiple: Doubled, row: Doubled) -> Doubled:
        updated = dd.subtract(target, dd.multiply(multiple, row))
        return tree_map(lambda new, rest: xp.where(own, new, rest), multiple, updated)

    below = subtract(xx, entries(dd.divide(later, pivot), None), entries(row, None, _ALL))
    slope = dd.divide(cross, pivot)
    return _Sweep(
        CrossProducts(
            tree_map(lambda new, old: xp.where(waiting[:, None], new, old), below, xx),
            subtract(xy, slope, row),
            dd.subtract(yy, entries(dd.multiply(cross, slope), 0)),
        ),
        xp.where(own, cross.hi / xp.sqrt(pivot.hi), state.effects),
        state.aliased | (own & aliased),
    )


def _catch_up(done: Doubled, rest: Doubled, start: int, aliased: Array) -> Doubled:
    """The `rest` of some rows, after the sweeps of those before them, which begin at `start`."""
    backend = backend_of(aliased)
    xp, middle = backend.xp, start + done.hi.shape[-2]
    position = xp.arange(aliased.shape[-1], device=backend.device(aliased))
    turn, skipped = position[start:middle, None], aliased[..., start:middle, None]
    pivot = tree_map(lambda part: backend.diagonal(part[..., start:middle])[..., None], done)
    pivot = dd.replace(skipped, 1.0, pivot)
    later = entries(done, slice(middle, middle + rest.hi.shape[-2]))
    ratios = dd.divide(dd.replace(skipped, 0.0, later), pivot)

    # A sweep replaces its own column by the ratios, which cancels what earlier sweeps did there.
    swept = (position >= start) & (position < middle)
    rows = dd.replace(skipped | swept & (position >= turn), 0.0, done)
    rows = rows._replace(hi=xp.where(position == turn, -1.0, rows.hi))
    # The product's error is relative to the largest row of each side, so they must be alike.
    unit = dd.power_of_two(xp.sqrt(pivot.hi))
    left = dd.slices(tree_map(lambda part: -part * unit, ratios), dd.SLICES)
    right = dd.slices(tree_map(lambda part: part / unit, rows), dd.SLICES)
    return dd.add(dd.replace(swept, 0.0, rest), dd.product(left, right, dd.SLICES))


def _sweep_all(state: _Sweep, start: int, lengths: Array, tolerance: float) -> _Sweep:
    """Give each row of `xx` its turn."""
    backend, xx = backend_of(lengths), state.products.xx
    count = xx.hi.shape[-2]
    # A compiler fuses a sweep into one pass, and would compile each panel apart.
    if count <= _PANEL or backend.compiles:
        return backend.loop(count, lambda i, s: _sweep(i, s, start, lengths, tolerance), state)

    def holding(rows: Doubled, state: _Sweep) -> _Sweep:
        return state._replace(products=state.products._replace(xx=rows))

    half = count // 2
    top, bottom = entries(xx, slice(half), _ALL), entries(xx, slice(half, None), _ALL)
    state = _sweep_all(holding(top, state), start, lengths, tolerance)
    top = state.products.xx
    bottom = _catch_up(top, bottom, start, state.aliased)
    state = _sweep_all(holding(bottom, state), start + half, lengths, tolerance)
    both = tree_map(lambda *parts: backend.xp.concat(parts, axis=-2), top, state.products.xx)
    return holding(both, state)


def split_constant(products: CrossProducts) -> tuple[CrossProducts, CrossProducts]:
    """From `Doubled` products of [1, X, y], those for regressing on X alone: y, and the ones."""
    xx, xy, yy = products
    rest = slice(1, None) if xy.hi.shape[-1] > 1 else slice(0)
    inner = entries(xx, rest, rest)
    of_ones = CrossProducts(inner, entries(xx, 0, rest), entries(xx, 0, 0))
    return CrossProducts(inner, entries(xy, rest), yy), of_ones


def mean_and_deviation(products: CrossProducts) -> tuple[Array, Array]:
    """From the same products: the mean of the shifted y, and its length about that mean."""
    xp, y_sum = namespace(products), entries(products.xy, 0)
    mean = dd.divide(y_sum, entries(products.xx, 0, 0))
    squares = dd.subtract(products.yy, dd.multiply(mean, y_sum)).hi
    return mean.hi, xp.sqrt(xp.where(squares < 0, 0.0, squares))


def _intercept(shifted: Doubled, shift: Shift) -> Array:
    """The fit at x = 0, whose terms may cancel."""
    xp = namespace(shifted)
    terms = dd.multiply(shifted, dd.lift(prepend(1.0, -shift.x)))
    return dd.add(dd.total(terms), dd.lift(xp.broadcast_to(shift.y, terms.hi.shape[:-1]))).hi


def eliminate(
    products: CrossProducts, shift: Shift, tolerance: float, fit_tolerance: float
) -> Solution:
    """Solve from `Doubled` products, passing over each column that those to its left explain.

    A column is explained when what is left of it is at most `tolerance` times the summed lengths
    of the terms involved, and a fit is exact likewise by `fit_tolerance`. Those lengths are
    measured from zero, not from the shift, since that is where the data was rounded.
    """
    backend = backend_of(products)
    xp, p = backend.xp, products.xx.hi.shape[-1]
    intercept = p > shift.x.shape[-1]
    lengths, y_length = xp.sqrt(backend.diagonal(products.xx.hi)), xp.sqrt(products.yy.hi)
    y_length = y_length_from_zero(y_length, lengths, shift)
    lengths = lengths_from_zero(lengths, shift)

    if products.yy.hi.shape != (batch := products.xy.hi.shape[:-1]):
        products = products._replace(yy=tree_map(lambda a: xp.broadcast_to(a, batch), products.yy))
    state = backend.fused("sweep", products, lengths, tolerance) if p else None
    if state is None:
        none = xp.zeros_like(lengths, dtype=xp.bool)
        state = _Sweep(products, xp.zeros_like(products.xy.hi), none)
        state = _sweep_all(state, 0, lengths, tolerance) if p else state
    (swept, shifted, squares), (effects, aliased) = map(Doubled._make, state[0]), state[1:]

    pivots = xp.sqrt(xp.where(aliased, xp.inf, backend.diagonal(swept.hi)))[..., None]
    R = xp.triu(swept.hi) / pivots
    R_inv = ((backend.eye(p, R) - xp.tril(swept.hi, k=-1)) / pivots).mT

    zero_tol = fit_tolerance * (y_length + xp.sum(xp.abs(shifted.hi) * lengths, axis=-1))
    exact = squares.hi <= zero_tol**2
    zero_tol = xp.where(exact, zero_tol, 0.0)
    coef, level = shifted.hi, xp.zeros_like(zero_tol)
    if intercept:
        coef, level = with_first(_intercept(shifted, shift), coef, intercept=True), coef[..., 0]
    projection = Projection(
        xp.where(xp.abs(coef) * lengths < zero_tol[..., None], 0.0, coef),
        level,
        xp.where(xp.abs(effects) < zero_tol[..., None], 0.0, effects),
        xp.sqrt(xp.where(exact, 0.0, squares.hi)),
        zero_tol,
    )
    return Solution(shift, factor_of(R, R_inv, aliased, shift.x), projection)
