"""The totals of one chunk of rows, as precise as they need to be and no more.

The rows will not be seen again, so rounding must be small in every direction in which the data
varies. If that holds for each chunk it holds for their sum, whatever later chunks bring. The
rows stay on their device, where the arithmetic is in float64.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._backend import Array, backend_for, backend_of, kernel, tree_map
from . import doubled as dd
from .exact import Scales, exact_moments, find_scales
from .gram import Moments, block_moments, pad_absent
from .problem import Origin, Rows, design, readings, weigh
from .totals import Totals

T = TypeVar("T")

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
"""Dummies and counts, less a round origin, are small whole numbers of sixteenths."""

_RIDGE = 2.0**-42
"""Above the rounding of a Cholesky factor, and far below 1 / `_SPLIT_LOSS`."""

_SAMPLED_ROWS = 15


def _typical_point(rows: Rows) -> Origin:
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

    return Origin(median(X.mT), np.asarray(median(y)))


def _on_device(function: Callable[..., T], rows: Rows, *arguments: Any) -> T:
    """Call a kernel on the rows and on float64 arguments from the host, and fetch its result."""
    backend = backend_of(rows)
    with backend.widened(rows.y) as wide:
        there = tree_map(lambda a: backend.asarray(a, rows.y, wide), arguments)
        return tree_map(backend.to_numpy, function(rows, *there))


def _widen(block: Rows, origin: Origin) -> Rows:
    xp = backend_of(block).xp
    if block.y.dtype == origin.y.dtype:
        return block
    return tree_map(lambda a: a if a.dtype == xp.bool else xp.astype(a, origin.y.dtype), block)


def _weighted(block: Rows, origin: Origin) -> tuple[Array, Array]:
    """√W D, and √W y as one column."""
    block = _widen(block, origin)
    X, y = readings(block, origin)
    D, w = design(X, origin, intercept=True), block.weights
    D = D if w is None else weigh(D, w[..., None])
    return D, weigh(y - origin.y[..., None], w)[..., None]


@kernel
def _plain(rows: Rows, origin: Origin) -> Moments:
    def products(block: Rows, start: Any) -> Moments:
        return block_moments(_widen(block, origin), start, origin, intercept=True)[0]

    return backend_of(rows).sum_rows(products, rows, rows.axis)


@kernel
def _split(rows: Rows, origin: Origin, rounders: tuple[Array, Array]) -> tuple[Moments, Moments]:
    """The exact moments of the leading digits, and the far smaller rest."""
    backend = backend_of(rows)

    def products(block: Rows, _: Any) -> tuple[Moments, Moments]:
        D, y = _weighted(block, origin)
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
        return Moments(*exact), Moments(*rest)

    return backend.sum_rows(products, rows, rows.axis)


@kernel
def _fractions(rows: Rows, origin: Origin) -> Array:
    """(..., p): zero for each column that holds only whole sixteenths."""
    backend = backend_of(rows)

    def squares(block: Rows, _: Any) -> Array:
        D = _weighted(block, origin)[0] * _SIXTEENTHS
        return backend.sum_squares((D - backend.xp.round(D)).mT)

    return backend.sum_rows(squares, rows, rows.axis)


@kernel
def _exact(rows: Rows, origin: Origin, scales: Scales) -> Moments:
    scaled = Origin(origin.x / scales.x, origin.y / scales.y)
    return exact_moments(rows, scaled, scales, intercept=True)


def _in_range(moments: Moments, origin: Origin) -> bool:
    """Whether the squares are finite, and none of them has underflowed."""
    xx, xy, yy = moments
    squares = np.concatenate([xx.diagonal(0, -2, -1), yy, origin.x**2, origin.y**2], axis=None)
    values = np.concatenate([xx[..., 0, :], xy[..., 0], origin.x, origin.y], axis=None)
    large_enough = (squares > _SAFE**-2) | (squares == 0) & (values == 0)
    return bool((large_enough & (squares < _SAFE**2)).all())


def _loss(moments: Moments, exact: np.ndarray | None = None) -> float:
    """By how much rounding is magnified: the variance inflation factors of X and y, summed.

    Columns that are zero have none, and those that are `exact` may depend on each other. As in
    `guards`, a factor of 4 for each column is not counted, so that width alone is no loss.
    """
    xx, xy, yy = moments
    squares = counted = xx.diagonal(0, -2, -1)
    if exact is not None:
        xx = xx + np.eye(xx.shape[-1]) * (_RIDGE * squares * exact)[..., None]
        counted = np.where(exact, 0.0, squares)
    inverse = _HOST.cholesky(pad_absent(xx, squares == 0))[1]
    effects = _HOST.matvec(inverse.mT, xy)
    size = yy + np.vecdot(squares, _HOST.matvec(inverse, effects) ** 2)
    of_y = np.where(yy == 0, 0.0, size / np.maximum(yy - _HOST.sum_squares(effects), 0))
    of_x = np.vecdot(counted, _HOST.sum_squares(inverse)) - 4 * xx.shape[-1]
    worst = float((of_x + of_y).max(initial=0))
    return math.inf if math.isnan(worst) else worst


def _with_context(moments: Moments, before: Totals | None) -> Moments:
    """The moments plus a like share of the earlier rows, which may vary where these do not."""
    if before is None:
        return moments
    (xx, xy, yy), earlier = moments, before.rounded
    # fmin passes over the NaN that comes of having no weight at all.
    share = np.fmin(xx[..., 0, 0] / (xx[..., 0, 0] + earlier.xx[..., 0, 0]), 1.0)
    return Moments(
        xx + share[..., None, None] * earlier.xx,
        xy + share[..., None] * earlier.xy,
        yy + share * earlier.yy,
    )


def _quickly(rows: Rows, before: Totals | None) -> Totals | None:
    """The totals by ordinary or split products, or None if they need exact ones."""
    origin = _typical_point(rows) if before is None else before.origin
    moments = _on_device(_plain, rows, origin)
    if not _in_range(moments, origin):
        return None
    judged, squares = _with_context(moments, before), moments.xx.diagonal(0, -2, -1)
    if (loss := _loss(judged)) > _PLAIN_LOSS:
        small = squares <= _LARGEST_COUNT**2 * rows.y.shape[-1]
        whole = small & (squares * _SIXTEENTHS**2 % 1 == 0)
        if _loss(judged, whole) < min(loss / 2, _SPLIT_LOSS):
            loss = _loss(judged, whole & (_on_device(_fractions, rows, origin) == 0))

    if loss <= _PLAIN_LOSS:
        doubled = Moments(*(dd.lift(np.array(part)) for part in moments))
    elif loss <= _SPLIT_LOSS:
        lengths = np.sqrt(squares)[..., None, :], np.sqrt(moments.yy)[..., None, None]
        rounders = tuple(dd.power_of_two(a) * (1.5 * 2.0 ** (52 - _HEAD_BITS)) for a in lengths)
        doubled = Moments(*map(dd.two_sum, *_on_device(_split, rows, origin, rounders)))
    else:
        return None
    ones = Scales(*map(np.ones_like, (*origin[:2], 1.0))) if before is None else before.scales
    return Totals(origin, ones, doubled)


def _exactly(rows: Rows) -> Totals:
    backend, origin = backend_of(rows), _typical_point(rows)
    found = tree_map(backend.to_numpy, kernel(find_scales)(rows, Origin(None, None)))
    found = tree_map(lambda scale: scale.astype(np.float64), found)
    # The product of a weight's scale and a column's must be safe too.
    scales = tree_map(lambda scale: np.where(abs(np.log2(scale)) < 64, 1.0, scale), found)
    return Totals(origin, scales, _on_device(_exact, rows, origin, scales))


@np.errstate(all="ignore")
def total(rows: Rows, before: Totals | None = None, seen: int = 0) -> Totals:
    """The totals of these rows alone, to be merged with those of the `seen` rows `before` them.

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
