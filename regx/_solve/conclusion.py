"""The solution from totals, once all the rows are in. This is where the rank is decided."""

from __future__ import annotations

import numpy as np

from .._backend import kernel, tree_map
from . import doubled as dd
from .elimination import eliminate
from .exact import Scales, unscale
from .gram import Moments, solve_moments
from .guards import judge_gram
from .problem import Centre, Origin, Solution, epsilon, rounding
from .totals import Totals, entries, move, offsets

_FEW_COLUMNS = 16
"""Up to here, elimination in doubled precision takes a millisecond or two."""


def _solve(totals: Totals, like: np.ndarray, n: int, fit_tolerance: float) -> Solution:
    """The solution of moments with or without the ones, for data that was rounded `like` this."""
    origin, scales, moments = totals
    if moments.xx.hi.shape[-1] > _FEW_COLUMNS and totals.unscaled:
        plain, point = tree_map(lambda a: a.astype(like.dtype), (totals.rounded, origin))
        solution = solve_moments(plain, point)
        if judge_gram(solution, plain.xx.diagonal(0, -2, -1), plain.yy, n).projection.all():
            return solution
    scaled = Origin(origin.x / scales.x, origin.y / scales.y)
    return Solution(
        origin, *unscale(eliminate(moments, scaled, rounding(like), fit_tolerance), scales)
    )


def _without_intercept(centred: Totals, like: np.ndarray, n: int, tolerance: float) -> Solution:
    zero, scales = tree_map(np.zeros_like, centred.origin), centred.scales
    xx, xy, yy = move(centred, zero).moments
    rest = slice(1, None)
    of_y = Moments(entries(xx, rest, rest), entries(xy, rest), yy)
    solution = _solve(Totals(zero, scales, of_y), like, n, tolerance)

    of_ones = Moments(of_y.xx, entries(xx, 0, rest), entries(xx, 0, 0))
    one = np.ones_like(of_ones.yy.hi)
    ones = Totals(zero._replace(y=0 * one), Scales(scales.x, one, scales.weight), of_ones)
    # The same allowance as `span.find_centre` makes on the rows.
    constant = _solve(ones, like, n, 4 * rounding(like)).projection

    sums = centred.moments
    y_sum, weight = entries(sums.xy, 0), entries(sums.xx, 0, 0)
    offset = dd.divide(y_sum, weight)
    squares = dd.add(sums.yy, dd.negate(dd.multiply(offset, y_sum))).hi
    centre = Centre(
        (constant.residual == 0) & constant.effects.any(axis=-1),
        constant.effects,
        centred.origin.y + offset.hi * scales.y,
        np.sqrt(np.maximum(squares, 0)) * scales.y * scales.weight,
    )
    return solution._replace(centre=centre)


@kernel
def conclude(totals: Totals, like: np.ndarray, *, n: int, intercept: bool) -> Solution:
    """The solution of `n` rows, in the dtype of `like`, which is that of the data."""
    mean = tree_map(
        lambda origin, offset: np.asarray(origin + offset, like.dtype).astype(np.float64),
        totals.origin,
        offsets(totals)[0],
    )
    centred, tolerance = move(totals, mean), min(rounding(like), 2 * epsilon(np, like.dtype))
    solution = (_solve if intercept else _without_intercept)(centred, like, n, tolerance)
    return tree_map(lambda a: np.asarray(a, None if a.dtype == bool else like.dtype), solution)
