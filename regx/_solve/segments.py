"""Least squares within segments of the rows: the first tier from their sums, then their own rows.

Solutions have a last batch axis for the segments, as in `_backend/segments.py`.
"""

from __future__ import annotations

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, tree_map
from .._backend.passes import CrossProducts
from .._backend.segments import Segments, by_segment, flagged, put, segment_products
from . import guards
from .tiers import judge, solve
from .types import Centre, Rows, Shift, Solution, epsilon, slopes

_UNSHIFT_LOSS = 2.0**4
"""How much larger a sum of squares about the shift may be than the one about zero that it gives."""


def _about_zero(shift: Shift, products: CrossProducts) -> tuple[CrossProducts, Array, Array]:
    """The products of X and y themselves, and the weighted sums of X and of y."""
    xp, (xx, xy, yy) = namespace(products), products
    x, y = (xp.astype(part, yy.dtype) for part in shift[:2])
    weight, x_sum, y_sum = xx[..., 0, 0], slopes(xx[..., 0, :], intercept=True), xy[..., 0]
    x_total, y_total = x_sum + weight[..., None] * x, y_sum + weight * y
    xx = slopes(slopes(xx, intercept=True).mT, intercept=True)
    about_zero = CrossProducts(
        xx + x_sum[..., None] * x[..., None, :] + x[..., None] * x_total[..., None, :],
        slopes(xy, intercept=True) + x_sum * y[..., None] + x * y_total[..., None],
        yy + (y_sum + y_total) * y,
    )
    return about_zero, x_total, y_total


def _through_zero(shift: Shift, products: CrossProducts, n: int) -> tuple[Solution, Array, Array]:
    """The first tier without an intercept, and whether its factor and its projection are sound."""
    backend, (xx, xy, yy) = backend_of(products), products
    xp, weight, narrow = backend.xp, xx[..., 0, 0], shift.y.dtype
    sums, x_total, y_total = _about_zero(shift, products)
    solved, evidence = judge(tree_map(xp.zeros_like, shift), sums, None, n=n, one=False)
    solution, spread = solved.solution, yy - xy[..., 0] ** 2 / weight
    effects = backend.matvec(solution.factor.R_inv.mT, xp.astype(x_total, narrow))
    mean, deviation = (xp.astype(part, narrow) for part in (y_total / weight, xp.sqrt(spread)))
    centre = Centre(xp.zeros_like(weight, dtype=xp.bool), effects, mean, deviation)

    # Sums cannot prove that the columns combine to a constant, only that they do not.
    apart = backend.sum_squares(effects) < weight * (1 - 8 * epsilon(xp, narrow) ** 0.5)
    squares = slopes(backend.diagonal(xx), intercept=True)
    kept = xp.all(squares <= _UNSHIFT_LOSS * backend.diagonal(sums.xx), axis=-1)
    factor = evidence.verdict.factor & apart & kept
    sound = (yy <= _UNSHIFT_LOSS * sums.yy) & (yy <= guards.GRAM_LOSS * spread)
    return solution._replace(centre=centre), factor, factor & sound & solved.first_tier_ok


@kernel
def first_tier(
    shift: Shift, products: CrossProducts, *, n: int, intercept: bool
) -> tuple[Solution, Array, Array]:
    """Solve from sums that include a column of ones, for segments of up to n rows.

    Also say which solutions are sound, and which need a later tier. NaN in the data is neither.
    """
    backend = backend_of(products)
    xp = backend.xp
    shift = shift._replace(y=xp.broadcast_to(shift.y, products.xy.shape[:-1]))
    if intercept:
        solved, evidence = judge(shift, products, None, n=n, one=False)
        solution, factor, sound = solved.solution, evidence.verdict.factor, solved.first_tier_ok
    else:
        solution, factor, sound = _through_zero(shift, products, n)
    x_is_nan = xp.isnan(xp.sum(backend.diagonal(products.xx), axis=-1))
    return solution, sound, ~sound & ~x_is_nan & ~(xp.isnan(products.yy) & factor)


def solve_own_rows(rows: Rows, segments: Segments, *, intercept: bool) -> tuple[Solution, Array]:
    """Solve each segment as any batch is solved, and say where the first tier sufficed."""

    def bucket(batch: Rows, _: np.ndarray) -> tuple[Solution, Array]:
        solution, sound = solve(batch, None, intercept=intercept)[:2]
        y = namespace(sound).broadcast_to(solution.shift.y, sound.shape)
        return solution._replace(shift=solution.shift._replace(y=y)), sound

    return by_segment(bucket, rows, segments)


def solve_groups(rows: Rows, bounds: np.ndarray, *, intercept: bool) -> tuple[Solution, Array]:
    """Solve the rows between each two `bounds`, and say where the first tier sufficed."""
    backend, segments = backend_of(rows), Segments.between(bounds)
    if backend.is_tracked(rows) or not backend.is_concrete(rows.X):
        return solve_own_rows(rows, segments, intercept=intercept)
    with backend.eagerly():
        n, sums = max(int(segments.sizes.max()), 1), segment_products(rows, bounds)

        def tier(sums: tuple[Shift, CrossProducts]) -> tuple[Solution, Array, Array]:
            return first_tier(*sums, n=n, intercept=intercept)

        solution, sound, failed = backend.map_problems(tier, sums)
        if len(members := flagged(failed)):
            again, _ = solve_own_rows(rows, segments.take(members), intercept=intercept)
            solution = put(solution, members, again, rows.axis)
    return solution, sound
