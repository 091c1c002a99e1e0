"""Sufficient statistics of chunks of rows: finding them, merging them and solving from them.

They are the products of [1, X, y] about a point among the data, in doubled precision, on the host.
They merge by addition, so no digit is lost however many are merged, and no column is judged
dependent until all the rows are in.

A chunk's rows stay on their device, where the arithmetic is in float64. They will not be seen
again, so rounding must be small in every direction in which the data varies. If that holds for
each chunk it holds for their sum, whatever later chunks bring.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backend import Array, backend_for, backend_of, is_numpy, kernel, tree_map
from .._backend.passes import CrossProducts, cross_products
from .._backend.rows import design, masked, times_sqrt_w
from .._stored import stored
from . import doubled as dd
from . import extended
from .doubled import Doubled, entries
from .extended import Scales
from .gram import pad_absent, solve_normal_equations
from .guards import judge_gram
from .types import Centre, Rows, Shift, Solution, cast, fit_rounding, prepend, rounding

T = TypeVar("T")

_DRIFT = 4.0
"""A shift this many standard deviations from the mean multiplies a sum of squares by 17."""


@stored("SufficientStats")
class SufficientStats(NamedTuple):
    """`Doubled` float64 products of the data over `scales`, always with a column of ones."""

    shift: Shift
    """In the data's own units."""
    scales: Scales
    """Ones, unless squares would overflow or underflow."""
    products: CrossProducts

    @property
    def rounded(self) -> CrossProducts:
        """The products in ordinary precision."""
        xx, xy, yy = self.products
        return CrossProducts(xx.hi, xy.hi, yy.hi)

    @property
    def unscaled(self) -> bool:
        """Whether the products are in the data's own units."""
        return not any(np.count_nonzero(scale != 1) for scale in self.scales)


def move(stats: SufficientStats, shift: Shift) -> SufficientStats:
    """The same statistics about another shift."""
    old, scales, (xx, xy, yy) = stats
    if all(a is b or (a == b).all() for a, b in zip(old[:2], shift[:2], strict=True)):
        return stats
    d = dd.two_sum(prepend(0.0, old.x / scales.x), prepend(0.0, -shift.x / scales.x))
    e = dd.two_sum(old.y / scales.y, -shift.y / scales.y)
    sums, y_sum, weight = entries(xx, 0, slice(None)), entries(xy, 0), entries(xx, 0, 0)

    def plus(total: Doubled, a: Doubled, b: Doubled) -> Doubled:
        return dd.add(total, dd.multiply(a, b))

    # Σw(a + d)(b + e) = Σwab + (Σwa) e + d Σw(b + e).
    new_sums, new_y_sum = plus(sums, entries(weight, None), d), plus(y_sum, weight, e)
    across = (None, slice(None))
    xx = plus(xx, entries(sums, None), entries(d, *across))
    products = CrossProducts(
        plus(xx, entries(d, None), entries(new_sums, *across)),
        plus(plus(xy, sums, entries(e, None)), d, entries(new_y_sum, None)),
        plus(plus(yy, y_sum, e), e, new_y_sum),
    )
    return SufficientStats(shift, scales, products)


def offsets(stats: SufficientStats) -> tuple[Shift, Shift]:
    """The weighted means less the shift, and the standard deviations, in the data's units."""
    (xx, xy, yy), scales = stats.rounded, stats.scales
    weight = np.where(xx[..., 0, :1] == 0, 1.0, xx[..., 0, :1])
    x, y = xx[..., 0, 1:] / weight, xy[..., 0] / weight[..., 0]
    x_deviation = np.sqrt(np.maximum(xx.diagonal(0, -2, -1)[..., 1:] / weight - x**2, 0))
    y_deviation = np.sqrt(np.maximum(yy / weight[..., 0] - y**2, 0))
    return Shift(x * scales.x, y * scales.y), Shift(x_deviation * scales.x, y_deviation * scales.y)


def _recentre(stats: SufficientStats) -> SufficientStats:
    """Follow data that has drifted from the shift."""

    def follow(shift: np.ndarray, offset: np.ndarray, deviation: np.ndarray) -> np.ndarray:
        drifted = abs(offset) > _DRIFT * deviation
        if not np.count_nonzero(drifted):
            return shift
        # A round shift leaves dummies and counts with few digits, so their products sum exactly.
        mean, grid = shift + offset, dd.power_of_two(np.asarray(deviation))
        rounded = np.where(deviation == 0, mean, np.round(mean / grid) * grid)
        return np.where(drifted, rounded, shift)

    return move(stats, tree_map(follow, stats.shift, *offsets(stats)))


def _rescale(stats: SufficientStats, scales: Scales) -> SufficientStats:
    # A ratio above 1 belongs to a column of zeros.
    x, y, weight = (np.minimum(a / b, 1.0) for a, b in zip(stats.scales, scales, strict=True))
    x, y = prepend(1.0, x) * weight[..., None], y * weight
    factors = (x[..., None] * x[..., None, :], x * y[..., None], y * y)
    parts = zip(stats.products, factors, strict=True)
    return SufficientStats(
        stats.shift, scales, CrossProducts(*(Doubled(a.hi * f, a.lo * f) for a, f in parts))
    )


def _scales_in_use(stats: SufficientStats) -> Scales:
    """The scales, but zero for what is all zeros and suits any scale."""
    (xx, _, yy), shift = stats.rounded, stats.shift
    squares = xx.diagonal(0, -2, -1)
    used = (squares[..., 1:] != 0) | (shift.x != 0), (yy != 0) | (shift.y != 0), squares[..., 0]
    return Scales(*(np.where(u, s, 0.0) for u, s in zip(used, stats.scales, strict=True)))


@kernel
def merge(a: SufficientStats, b: SufficientStats) -> SufficientStats:
    """The statistics of the rows of both."""
    if a.scales is not b.scales and not (a.unscaled and b.unscaled):
        larger = tree_map(np.maximum, _scales_in_use(a), _scales_in_use(b))
        scales = tree_map(lambda scale: np.where(scale == 0, 1.0, scale), larger)
        a, b = _rescale(a, scales), _rescale(b, scales)
    if a.shift is not b.shift:
        heavier = a.rounded.xx[..., 0, 0] >= b.rounded.xx[..., 0, 0]
        shift = Shift(
            np.where(heavier[..., None], a.shift.x, b.shift.x),
            np.where(heavier, a.shift.y, b.shift.y),
        )
        a, b = move(a, shift), move(b, shift)
    return _recentre(a._replace(products=CrossProducts(*map(dd.add, a.products, b.products))))


_HOST = backend_for(np)

_FEW_VALUES = 2**12
"""Up to here, exact products cost little more than the calls that make them."""

_PLAIN_LOSS = 2.0**14
"""Ordinary products err by ε times the loss: here 4e-12."""

_SPLIT_LOSS = 2.0**30
"""Split products err by ε times the root of the loss, as a QR factorisation does: here 7e-12."""

_HEAD_BITS = 25
"""Columns of length under 2^26 units, in whole units, have products that sum exactly."""

_SAFE = 2.0**200
"""Within this factor of 1, no product of doubled numbers overflows or underflows."""

_SIXTEENTHS, _LARGEST_COUNT = 16, 8
"""Dummies and counts, less a round shift, are small whole numbers of sixteenths."""

_RIDGE = 2.0**-42
"""Above the rounding of a Cholesky factor, and far below 1 / `_SPLIT_LOSS`."""

_SAMPLED_ROWS = 15


def _typical_point(rows: Rows) -> Shift:
    """Values that occur in the data, so that a constant column becomes exactly zero."""
    backend = backend_of(rows)
    xp = backend.xp
    if rows.weights is None:
        sample = slice(0, None, max(rows.y.shape[-1] // _SAMPLED_ROWS, 1))
        X, y = rows.X[..., sample, :], rows.y[..., sample]
    else:
        heaviest = xp.argmax(rows.weights, axis=-1, keepdims=True)
        X = xp.take_along_axis(rows.X, heaviest[..., None], axis=-2)
        y = xp.take_along_axis(rows.y, heaviest, axis=-1)

    def median(values: Array) -> np.ndarray:
        ordered = np.sort(backend.to_numpy(values).astype(np.float64), axis=-1)
        return np.nan_to_num(ordered[..., ordered.shape[-1] // 2], posinf=0.0, neginf=0.0)

    return Shift(median(X.mT), np.asarray(median(y)))


def _on_device(function: Callable[..., T], rows: Rows, *arguments: Any) -> T:
    """Call a kernel on the rows and on float64 arguments from the host, and fetch its result."""
    if is_numpy(rows.X):
        return function(rows, *arguments)
    backend = backend_of(rows)
    with backend.widened(rows.y) as wide:
        there = tree_map(lambda a: backend.asarray(a, rows.y, wide), arguments)
        return tree_map(backend.to_numpy, function(rows, *there))


def _weighted(block: Rows, shift: Shift) -> tuple[Array, Array]:
    """√W D, and √W y as one column."""
    block = cast(block, shift.y.dtype)
    X, y = masked(block, shift)
    D, w = design(X, shift, intercept=True), block.weights
    D = D if w is None else times_sqrt_w(D, w[..., None])
    return D, times_sqrt_w(y - shift.y[..., None], w)[..., None]


@kernel
def _plain(rows: Rows, shift: Shift) -> CrossProducts:
    def of_block(block: Rows, _: Any) -> CrossProducts:
        return cross_products(cast(block, shift.y.dtype), shift, intercept=True)[0]

    if rows.y.dtype == shift.y.dtype:
        return cross_products(rows, shift, intercept=True)[0]
    return backend_of(rows).sum_rows(of_block, rows, rows.axis)


@kernel
def _split(
    rows: Rows, shift: Shift, rounders: tuple[Array, Array]
) -> tuple[CrossProducts, CrossProducts]:
    """The exact products of the leading digits, and the far smaller rest."""
    backend = backend_of(rows)

    def of_block(block: Rows, _: Any) -> tuple[CrossProducts, CrossProducts]:
        D, y = _weighted(block, shift)
        head, y_head = ((a + r) - r for a, r in zip((D, y), rounders, strict=True))
        tail, y_tail = D - head, y - y_head
        y, y_head, y_tail = y[..., 0], y_head[..., 0], y_tail[..., 0]
        twice = (D + head).mT @ tail
        exact = head.mT @ head, backend.matvec(head.mT, y_head), backend.sum_squares(y_head)
        rest = (
            (twice + twice.mT) / 2,
            backend.matvec(head.mT, y_tail) + backend.matvec(tail.mT, y),
            backend.xp.sum((y + y_head) * y_tail, axis=-1),
        )
        return CrossProducts(*exact), CrossProducts(*rest)

    return backend.sum_rows(of_block, rows, rows.axis)


@kernel
def _fractions(rows: Rows, shift: Shift) -> Array:
    """(..., p): zero for each column that holds only whole sixteenths."""
    backend = backend_of(rows)

    def squares(block: Rows, _: Any) -> Array:
        D = _weighted(block, shift)[0] * _SIXTEENTHS
        return backend.sum_squares((D - backend.xp.round(D)).mT)

    return backend.sum_rows(squares, rows, rows.axis)


@kernel
def _exact(rows: Rows, shift: Shift, scales: Scales) -> CrossProducts:
    scaled = Shift(shift.x / scales.x, shift.y / scales.y)
    return extended.exact_products(rows, scaled, scales, intercept=True)


def _in_range(products: CrossProducts, shift: Shift) -> bool:
    """Whether the squares are finite, and none of them has underflowed."""
    xx, xy, yy = products
    squares = np.concatenate([xx.diagonal(0, -2, -1), yy, shift.x**2, shift.y**2], axis=None)
    values = np.concatenate([xx[..., 0, :], xy[..., 0], shift.x, shift.y], axis=None)
    large_enough = (squares > _SAFE**-2) | (squares == 0) & (values == 0)
    return _HOST.all(large_enough & (squares < _SAFE**2))


def _loss(products: CrossProducts, exact: np.ndarray | None = None) -> float:
    """By how much rounding is magnified: the variance inflation factors of X and y, summed.

    Columns that are zero have none, and those that are `exact` may depend on each other. As in
    `guards`, a factor of 4 for each column is not counted, so that width alone is no loss.
    """
    xx, xy, yy = products
    squares = counted = xx.diagonal(0, -2, -1)
    if exact is not None:
        xx = xx + np.eye(xx.shape[-1]) * (_RIDGE * squares * exact)[..., None]
        counted = np.where(exact, 0.0, squares)
    R_inv = _HOST.cholesky(xx if _HOST.all(squares != 0) else pad_absent(xx, squares == 0))[1]
    effects = _HOST.matvec(R_inv.mT, xy)
    size = yy + np.vecdot(squares, _HOST.matvec(R_inv, effects) ** 2)
    of_y = np.where(yy == 0, 0.0, size / np.maximum(yy - _HOST.sum_squares(effects), 0))
    of_x = np.vecdot(counted, _HOST.sum_squares(R_inv)) - 4 * xx.shape[-1]
    worst = float((of_x + of_y).max(initial=0))
    return math.inf if math.isnan(worst) else worst


def _with_context(products: CrossProducts, before: SufficientStats | None) -> CrossProducts:
    """The products plus a like share of the earlier rows, which may vary where these do not."""
    if before is None:
        return products
    (xx, xy, yy), earlier = products, before.rounded
    # fmin passes over the NaN that comes of having no weight at all.
    share = np.fmin(xx[..., 0, 0] / (xx[..., 0, 0] + earlier.xx[..., 0, 0]), 1.0)
    return CrossProducts(
        xx + share[..., None, None] * earlier.xx,
        xy + share[..., None] * earlier.xy,
        yy + share * earlier.yy,
    )


def _quickly(rows: Rows, before: SufficientStats | None) -> SufficientStats | None:
    """The statistics by ordinary or split products, or None if they need exact ones."""
    shift = _typical_point(rows) if before is None else before.shift
    products = _on_device(_plain, rows, shift)
    if not _in_range(products, shift):
        return None
    judged, squares = _with_context(products, before), products.xx.diagonal(0, -2, -1)
    if (loss := _loss(judged)) > _PLAIN_LOSS:
        small = squares <= _LARGEST_COUNT**2 * rows.y.shape[-1]
        whole = small & (squares * _SIXTEENTHS**2 % 1 == 0)
        if _loss(judged, whole) < min(loss / 2, _SPLIT_LOSS):
            loss = _loss(judged, whole & (_on_device(_fractions, rows, shift) == 0))

    if loss <= _PLAIN_LOSS:
        doubled = CrossProducts(*(Doubled(np.array(a), np.zeros(a.shape)) for a in products))
    elif loss <= _SPLIT_LOSS:
        lengths = np.sqrt(squares)[..., None, :], np.sqrt(products.yy)[..., None, None]
        rounders = tuple(dd.power_of_two(a) * (1.5 * 2.0 ** (52 - _HEAD_BITS)) for a in lengths)
        doubled = CrossProducts(*map(dd.two_sum, *_on_device(_split, rows, shift, rounders)))
    else:
        return None
    ones = Scales(*map(np.ones_like, (*shift[:2], 1.0))) if before is None else before.scales
    return SufficientStats(shift, ones, doubled)


def _exactly(rows: Rows) -> SufficientStats:
    backend, shift = backend_of(rows), _typical_point(rows)
    found = backend.to_host(extended.find_scales(rows, Shift(None, None)))
    found = tree_map(lambda scale: scale.astype(np.float64), found)
    # The product of a weight's scale and a column's must be safe too.
    scales = tree_map(lambda scale: np.where(abs(np.log2(scale)) < 64, 1.0, scale), found)
    return SufficientStats(shift, scales, _on_device(_exact, rows, shift, scales))


@np.errstate(all="ignore")
def sufficient_stats(
    rows: Rows, before: SufficientStats | None = None, seen: int = 0
) -> SufficientStats:
    """The statistics of these rows alone, to be merged with those of the `seen` rows `before` them.

    Bad values make them NaN.
    """
    backend, (n, k) = backend_of(rows), rows.X.shape[-2:]
    with backend.widened(rows.y) as wide:
        narrow = backend.xp.finfo(wide).bits < 64
    if narrow or math.prod(rows.X.shape) + math.prod(rows.y.shape) <= _FEW_VALUES:
        rows = tree_map(backend.to_numpy, rows)
    if (seen + n) * (k + 1) <= _FEW_VALUES:
        return _exactly(rows)
    usable = before is not None and before.unscaled
    return _quickly(rows, before if usable else None) or _exactly(rows)


_FEW_COLUMNS = 16
"""Up to here, elimination in doubled precision takes a millisecond or two."""


def _solve(stats: SufficientStats, like: np.ndarray, n: int, fit_tolerance: float) -> Solution:
    """The solution of products with or without the ones, for data that was rounded `like` this."""
    shift, scales, products = stats
    if products.xx.hi.shape[-1] > _FEW_COLUMNS and stats.unscaled:
        plain, point = tree_map(lambda a: a.astype(like.dtype), (stats.rounded, shift))
        solution = solve_normal_equations(plain, point)
        if judge_gram(solution, plain.xx.diagonal(0, -2, -1), plain.yy, n).projection.all():
            return solution
    scaled = Shift(shift.x / scales.x, shift.y / scales.y)
    return Solution(
        shift,
        *extended.unscale(
            extended.eliminate(products, scaled, rounding(like), fit_tolerance), scales
        ),
    )


def _without_intercept(
    centred: SufficientStats, like: np.ndarray, n: int, tolerance: float
) -> Solution:
    zero, scales = tree_map(np.zeros_like, centred.shift), centred.scales
    of_y, of_ones = extended.split_constant(move(centred, zero).products)
    solution = _solve(SufficientStats(zero, scales, of_y), like, n, tolerance)

    one = np.ones_like(of_ones.yy.hi)
    ones = SufficientStats(zero._replace(y=0 * one), Scales(scales.x, one, scales.weight), of_ones)
    # The same allowance as `rank.find_centre` makes on the rows.
    constant = _solve(ones, like, n, 4 * rounding(like)).projection

    offset, deviation = extended.mean_and_deviation(centred.products)
    centre = Centre(
        (constant.residual_norm == 0) & constant.effects.any(axis=-1),
        constant.effects,
        centred.shift.y + offset * scales.y,
        deviation * scales.y * scales.weight,
    )
    return solution._replace(centre=centre)


@kernel
def solve(stats: SufficientStats, like: np.ndarray, *, n: int, intercept: bool) -> Solution:
    """The solution of `n` rows, in the dtype of `like`, which is that of the data."""
    mean = tree_map(
        lambda shift, offset: np.asarray(shift + offset, like.dtype).astype(np.float64),
        stats.shift,
        offsets(stats)[0],
    )
    centred, tolerance = move(stats, mean), fit_rounding(like)
    solution = (_solve if intercept else _without_intercept)(centred, like, n, tolerance)
    return tree_map(lambda a: np.asarray(a, None if a.dtype == bool else like.dtype), solution)
