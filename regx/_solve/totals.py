"""The totals of some rows, from which their triangle follows, and how two sets of them merge.

Totals are the moments of [1, X, y] about a point among the data, in doubled precision. They hold
what the triangle holds, but merge by addition: no digit is lost however many are merged, and no
column is judged dependent until all the rows are in. They are small, and live on the host.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backend import kernel, tree_map
from . import doubled as dd
from .doubled import Doubled
from .exact import Scales
from .gram import Moments
from .problem import Origin, prepend

_DRIFT = 4.0
"""An origin this many standard deviations from the mean multiplies a sum of squares by 17."""


class Totals(NamedTuple):
    """`Doubled` float64 moments of the data over `scales`, always with a column of ones."""

    origin: Origin
    """In the data's own units."""
    scales: Scales
    """Ones, unless squares would overflow or underflow."""
    moments: Moments

    @property
    def rounded(self) -> Moments:
        """The moments in ordinary precision."""
        return Moments(*(part.hi for part in self.moments))

    @property
    def unscaled(self) -> bool:
        """Whether the moments are in the data's own units."""
        return all((scale == 1).all() for scale in self.scales)


def entries(a: Doubled, *index: object) -> Doubled:
    """`a[..., *index]`."""
    return Doubled(a.hi[(..., *index)], a.lo[(..., *index)])


def move(totals: Totals, origin: Origin) -> Totals:
    """The same totals about another origin."""
    old, scales, (xx, xy, yy) = totals
    if all(a is b or (a == b).all() for a, b in zip(old[:2], origin[:2], strict=True)):
        return totals
    d = dd.two_sum(prepend(0.0, old.x / scales.x), prepend(0.0, -origin.x / scales.x))
    e = dd.two_sum(old.y / scales.y, -origin.y / scales.y)
    sums, y_sum, weight = entries(xx, 0, slice(None)), entries(xy, 0), entries(xx, 0, 0)

    def plus(total: Doubled, a: Doubled, b: Doubled) -> Doubled:
        return dd.add(total, dd.multiply(a, b))

    # Σw(a + d)(b + e) = Σwab + (Σwa) e + d Σw(b + e).
    new_sums, new_y_sum = plus(sums, entries(weight, None), d), plus(y_sum, weight, e)
    across = (None, slice(None))
    xx = plus(xx, entries(sums, None), entries(d, *across))
    moments = Moments(
        plus(xx, entries(d, None), entries(new_sums, *across)),
        plus(plus(xy, sums, entries(e, None)), d, entries(new_y_sum, None)),
        plus(plus(yy, y_sum, e), e, new_y_sum),
    )
    return Totals(origin, scales, moments)


def offsets(totals: Totals) -> tuple[Origin, Origin]:
    """The weighted means less the origin, and the standard deviations, in the data's units."""
    (xx, xy, yy), scales = totals.rounded, totals.scales
    weight = np.where(xx[..., 0, :1] == 0, 1.0, xx[..., 0, :1])
    x, y = xx[..., 0, 1:] / weight, xy[..., 0] / weight[..., 0]
    x_spread = np.sqrt(np.maximum(xx.diagonal(0, -2, -1)[..., 1:] / weight - x**2, 0))
    y_spread = np.sqrt(np.maximum(yy / weight[..., 0] - y**2, 0))
    return Origin(x * scales.x, y * scales.y), Origin(x_spread * scales.x, y_spread * scales.y)


def _recentre(totals: Totals) -> Totals:
    """Follow data that has drifted from the origin."""

    def follow(origin: np.ndarray, offset: np.ndarray, spread: np.ndarray) -> np.ndarray:
        drifted = abs(offset) > _DRIFT * spread
        if not drifted.any():
            return origin
        # A round origin leaves dummies and counts with few digits, so their products sum exactly.
        mean, grid = origin + offset, dd.power_of_two(np.asarray(spread))
        rounded = np.where(spread == 0, mean, np.round(mean / grid) * grid)
        return np.where(drifted, rounded, origin)

    return move(totals, tree_map(follow, totals.origin, *offsets(totals)))


def _rescale(totals: Totals, scales: Scales) -> Totals:
    # A ratio above 1 belongs to a column of zeros.
    x, y, weight = (np.minimum(a / b, 1.0) for a, b in zip(totals.scales, scales, strict=True))
    x, y = prepend(1.0, x) * weight[..., None], y * weight
    factors = (x[..., None] * x[..., None, :], x * y[..., None], y * y)
    parts = zip(totals.moments, factors, strict=True)
    return Totals(totals.origin, scales, Moments(*(Doubled(a.hi * f, a.lo * f) for a, f in parts)))


def _claims(totals: Totals) -> Scales:
    """The scales, but zero for what is all zeros and suits any scale."""
    (xx, _, yy), origin = totals.rounded, totals.origin
    squares = xx.diagonal(0, -2, -1)
    used = (squares[..., 1:] != 0) | (origin.x != 0), (yy != 0) | (origin.y != 0), squares[..., 0]
    return Scales(*(np.where(u, s, 0.0) for u, s in zip(used, totals.scales, strict=True)))


@kernel
def merge(a: Totals, b: Totals) -> Totals:
    """The totals of the rows of both."""
    if a.scales is not b.scales and not (a.unscaled and b.unscaled):
        larger = tree_map(np.maximum, _claims(a), _claims(b))
        scales = tree_map(lambda scale: np.where(scale == 0, 1.0, scale), larger)
        a, b = _rescale(a, scales), _rescale(b, scales)
    if a.origin is not b.origin:
        heavier = a.rounded.xx[..., 0, 0] >= b.rounded.xx[..., 0, 0]
        origin = Origin(
            np.where(heavier[..., None], a.origin.x, b.origin.x),
            np.where(heavier, a.origin.y, b.origin.y),
        )
        a, b = move(a, origin), move(b, origin)
    return _recentre(a._replace(moments=Moments(*map(dd.add, a.moments, b.moments))))
