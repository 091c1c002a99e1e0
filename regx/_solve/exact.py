"""The third tier: the Gram matrix and its elimination in doubled precision.

Squaring the condition number is harmless with twice the digits. The error is about (κε)², below
that of a QR factorisation, and the pivots resolve dependence down to the rounding of the data.
All the work on the rows is matrix products, which a GPU batches where it would loop over QR.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace, tree_map
from . import doubled as dd
from .doubled import Doubled
from .elimination import eliminate
from .gram import Moments
from .problem import (
    Factor,
    Origin,
    Projection,
    Rows,
    Solution,
    epsilon,
    prepend,
    readings,
    rounding,
)

_BLOCK_ROWS = {24: 64, 53: 4096}
"""By digits: the most rows whose exact sums leave three slices that many digits in all."""


class Scales(NamedTuple):
    """Powers of two near the largest values of X (..., k), y (...) and √w (...)."""

    x: Array
    y: Array
    weight: Array


def find_scales(rows: Rows, origin: Origin) -> Scales:
    """The scales of the rows that have weight."""
    backend = backend_of(rows)
    xp = backend.xp

    def peaks(block: Rows, _: Any) -> tuple[Array, Array]:
        X, y = readings(block, origin)
        if block.weights is not None:
            used = block.weights != 0
            X, y = xp.where(used[..., None], X, 0.0), xp.where(used, y, 0.0)
        return xp.max(xp.abs(X), axis=-2), xp.max(xp.abs(y), axis=-1)

    x, y = backend.sum_rows(peaks, rows, rows.axis, lambda a, b: tree_map(xp.maximum, a, b))
    if rows.weights is None:
        return Scales(dd.power_of_two(x), dd.power_of_two(y), backend.asarray(1.0, y))
    return Scales(*map(dd.power_of_two, (x, y, xp.sqrt(xp.max(rows.weights, axis=-1)))))


def _block_moments(
    block: Rows, origin: Origin, scales: Scales, count: int, *, intercept: bool
) -> Moments:
    """The scaled moments of a block of rows as `Doubled`, in the dtype of `origin`."""
    backend = backend_of(block)
    xp, wide = backend.xp, origin.x.dtype
    X, y = (xp.astype(part, wide, copy=False) for part in readings(block, origin))
    D = dd.two_sum(X / scales.x[..., None, :], -origin.x[..., None, :])
    if intercept:
        D = Doubled(prepend(1.0, D.hi), prepend(0.0, D.lo))
    y = dd.two_sum((y / scales.y[..., None])[..., None], -origin.y[..., None, None])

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
    return Moments(
        product(D_left, D_right),
        tree_map(lambda part: part[..., 0, :], product(y_left, D_right)),
        tree_map(lambda part: part[..., 0, 0], product(y_left, y_right)),
    )


def exact_moments(rows: Rows, origin: Origin, scales: Scales, *, intercept: bool) -> Moments:
    """The moments of the scaled rows about a scaled `origin`, as `Doubled` in its dtype."""
    # float64 products of float32 data have doubled precision as they are.
    count = dd.SLICES if origin.y.dtype == rows.y.dtype else 0
    return backend_of(rows).sum_rows(
        lambda block, _: _block_moments(block, origin, scales, count, intercept=intercept),
        rows,
        rows.axis,
        lambda a, b: Moments(*map(dd.add, a, b)),
        _BLOCK_ROWS[dd.digits(origin.y)],
    )


def unscale(scaled: Solution, scales: Scales) -> tuple[Factor, Projection]:
    """The solution of scaled data in the original units."""
    xp = namespace(scales)
    factor, fit = scaled.factor, scaled.projection
    x = prepend(1.0, scales.x) if scaled.intercept else scales.x
    column, length = x * scales.weight[..., None], scales.y * scales.weight
    return (
        Factor(
            factor.root * column[..., None, :],
            factor.inverse / column[..., None],
            factor.spread / column,
            factor.absent,
        ),
        Projection(
            xp.where(fit.coef == 0, 0.0, fit.coef * (scales.y[..., None] / x)),
            fit.level * scales.y,
            fit.effects * length[..., None],
            fit.residual * length,
            fit.noise * length,
        ),
    )


def solve_exactly(rows: Rows, origin: Origin, *, intercept: bool) -> tuple[Factor, Projection]:
    """Solve to the last digit, at any scale, and find the aliased columns."""
    backend = backend_of(rows)
    xp, narrow = backend.xp, rows.y.dtype
    scales, tolerance = find_scales(rows, origin), rounding(rows.y)
    # Residuals are what a fit is for, so only the rounding of arithmetic is discarded from them.
    fit_tolerance = min(tolerance, 2 * epsilon(xp, narrow))
    with backend.widened(rows.y) as wide:
        scales, origin = tree_map(
            lambda a: a if a.dtype == xp.bool else xp.astype(a, wide), (scales, origin)
        )
        origin = Origin(origin.x / scales.x, origin.y / scales.y, origin.include)
        moments = exact_moments(rows, origin, scales, intercept=intercept)
        solved = unscale(eliminate(moments, origin, tolerance, fit_tolerance), scales)
        return tree_map(lambda a: a if a.dtype == xp.bool else xp.astype(a, narrow), solved)
