"""The named passes by compiled kernels: arranging their arrays, and sharing them among threads.

Each function here has the arguments of its namesake in `passes`, and returns None to decline.
"""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..base import CHECKSUM_PERIOD
from ..dispatch import backend_of
from ..passes import Checksum, CrossProducts, scores_in_two_passes, sum_blocks
from ..records import Array
from ..rows import Rows, Shift
from ..threads import GROUPS, is_shared_out, reduce_in_parallel
from .cholesky import SMALL
from .kernels import dummies, forms, gram, tiles
from .kernels.cholesky import factorise
from .kernels.vectors import LANES

WIDEST = 200
"""With more columns than this, BLAS is faster and the shifted copy costs little beside it."""

_SHARE = 2**18
"""The numbers whose processing repays waking a thread."""

_MOST_PIECES = 64
"""The rows of one problem are summed in up to this many pieces, however many cores there are."""

_TOGETHER = 96
"""The least number of responses that share a tile with their design."""

NO_SHIFT = Shift(None, None)
"""Leaves the kernel to find the shift."""


def in_parallel(run: Callable[[int, int], None], tasks: int, size: int) -> None:
    """Call `run(first, stop)` on ranges of the tasks, which read `size` numbers in all."""
    parts = 1 if is_shared_out() else max(min(tasks, size // _SHARE, GROUPS), 1)
    reduce_in_parallel(
        lambda a, b: None, lambda i: run(tasks * i // parts, tasks * (i + 1) // parts), parts
    )


def _pieces(size: int, problems: int) -> int:
    """Into how many pieces to cut the rows of each problem, where each has `size` numbers."""
    wanted = min(size // _SHARE, _MOST_PIECES) if problems < _MOST_PIECES else 1
    return max(wanted - wanted % 2, 1)


def _add_pieces(sums: Array) -> Array:
    """Add along the third axis as a tree, so that rounding grows slowly. `sums` is overwritten."""
    count = sums.shape[2]
    while count > 1:
        half = count // 2
        sums[:, :, :half] += sums[:, :, count - half : count]
        count -= half
    return sums[:, :, 0]


@dataclasses.dataclass(slots=True)
class Batch:
    """The batch axes, as a kernel sees them: some designs, and some responses for each."""

    designs: tuple[int, ...]
    shape: tuple[int, ...]
    count: int
    responses: int

    def by_design(self, array: Array | None, axes: int, dtype: Any) -> Array:
        """(count, ...) for an array with `axes` axes of its own. None gives them length zero."""
        if array is None:
            return np.empty((self.count, *[0] * axes), dtype)
        own = array.shape[len(self.shape) :]
        return _stretch(array, self.designs + own, dtype).reshape(self.count, *own)

    def by_response(self, array: Array, dtype: Any) -> Array:
        """(count, responses, ...)."""
        own = array.shape[len(self.shape) :]
        return _stretch(array, self.shape + own, dtype).reshape(self.count, self.responses, *own)

    def rows(self, rows: Rows) -> tuple[Array, ...]:
        """X, Y (count, n, responses), the weights and `complete`, with which kernels begin."""
        dtype, none = rows.X.dtype, (self.count, rows.X.shape[-2], 0)
        return (
            self.by_design(rows.X, 2, dtype),
            np.empty(none, dtype) if rows.y is None else self.by_response(rows.y, dtype).mT,
            self.by_design(rows.weights, 1, dtype),
            self.by_design(rows.complete, 1, bool),
        )

    def of_designs(self, array: Array) -> Array:
        """The inverse of `by_design`."""
        return array.reshape(self.designs + array.shape[1:])

    def of_responses(self, array: Array) -> Array:
        """The inverse of `by_response`."""
        return array.reshape(self.shape + array.shape[2:])[()]


def _stretch(array: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    array = np.asarray(array, dtype)
    return array if array.shape == shape else np.broadcast_to(array, shape)


def _batch_shape(axes: int, *arrays: Array | None) -> tuple[int, ...]:
    shapes = {a.shape[:axes] for a in arrays if a is not None}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _only(array: Array, shape: tuple[int, ...]) -> Array:
    """An array without its repeats along the batch axes where `shape` has length 1."""
    return array[tuple(map(slice, shape))] if shape else array


def batch_of(
    rows: Rows, shift: Shift = NO_SHIFT, coef: Array = None, basis: Array = None
) -> Batch | None:
    """The batch of these arguments, or None if the kernels do not serve them."""
    X, y, weights, complete, _ = rows
    if X.dtype not in (np.float64, np.float32) or X.shape[-1] > WIDEST or not X.shape[-2]:
        return None
    if any(a is not None and a.dtype != X.dtype for a in (y, weights)):
        return None
    if X.ndim == 2:
        single = all(a is None or a.ndim <= 1 for a in (y, weights, coef, shift.x, shift.include))
        return Batch((), (), 1, 1) if single and (basis is None or basis.ndim == 2) else None
    designs = _batch_shape(rows.axis, X, weights, complete, shift.x, shift.include, basis)
    shape = np.broadcast_shapes(designs, _batch_shape(rows.axis, X, y, shift.y, coef))
    count, total = math.prod(designs), math.prod(shape)
    # The axes on which only the responses vary must come last.
    last = max((i + 1 for i, size in enumerate(designs) if size != 1), default=0)
    if designs[:last] != shape[:last] or not total:
        return None
    return Batch(designs, shape, count, total // count)


def _rows(batch: Batch, rows: Rows, shift: Shift, coef: Array, basis: Array) -> tuple[Array, ...]:
    """The first arguments of every kernel that reads tiles."""
    return (
        *batch.rows(rows),
        batch.by_design(shift.include, 1, bool),
        batch.by_design(coef, 1, float),
        batch.by_design(basis, 2, float),
    )


class Sums(NamedTuple):
    """What `sum_products` finds, in float64. The axes are the designs, any segments, and more."""

    x_shift: Array
    y_shift: Array
    xx: Array
    xy: Array
    yy: Array
    x_checksum: Array
    y_checksum: Array


def sum_products(
    batch: Batch,
    rows: Rows,
    shift: Shift,
    *,
    intercept: bool,
    wanted: str = "xx xy checksum",
    bounds: Array | None = None,
    coef: Array | None = None,
    basis: Array | None = None,
    root: bool = True,
) -> Sums:
    """The sums of products of D and y, for each segment of the rows between two `bounds`.

    If `shift.x` is None, each segment is shifted to the weighted mean of a few of its rows. With
    `coef`, residuals stand in for y. With `basis`, D·basis stands in for D, and `rows.y` is None.
    Each row is multiplied by the root of its weight, or without `root` by the weight itself.
    """
    count, (n, k) = batch.count, rows.X.shape[-2:]
    p, r = k + intercept, 0 if rows.y is None else batch.responses
    segmented = bounds is not None
    bounds = np.asarray(bounds if segmented else [0, n], np.intp)
    segments, together = len(bounds) - 1, min(r, max(_TOGETHER, 2 * p - 2 * p % LANES) + -p % LANES)
    chunks = -(-r // together) if r else 1
    tasks, size = count * segments * chunks, count * n * (k + r)
    pieces = _pieces(size // max(tasks, 1), tasks)

    # The algebra on many small problems is fastest with the batch varying fastest in memory.
    order: Any = "F" if p <= SMALL and pieces == 1 else "C"
    at = np.zeros((count, segments, k + r), order=order)
    if shift.x is not None:
        at[..., :k] = batch.by_design(shift.x, 1, float)[:, None]
        at[..., k:] = batch.by_response(shift.y, float)[:, None] if r else 0
    square, cross, checked = ("xx" in wanted) * p, ("xy" in wanted) * p, "checksum" in wanted
    shapes = (square, square), (r, cross), (r,), (k + r,)
    sums = [np.zeros((count, segments, pieces, *shape), order=order) for shape in shapes]
    arrays = (
        *_rows(batch, rows, shift, coef, basis),
        bounds,
        backend_of(rows.X).checksum_weights(0, checked * (CHECKSUM_PERIOD + tiles.ROWS), rows.X),
        at,
        *sums,
    )
    options = int(intercept), intercept and shift.x is None, root, together, chunks

    def run(first: int, stop: int) -> None:
        work = tiles.workspace(max(p + together, 1), squares=2)
        gram.segment_products(*arrays, work, *options, first, stop)

    in_parallel(run, tasks * pieces, size)
    xx, xy, yy, checksum = map(_add_pieces, sums)
    if not segmented:
        at, xx, xy, yy, checksum = at[:, 0], xx[:, 0], xy[:, 0], yy[:, 0], checksum[:, 0]
    return Sums(at[..., :k], at[..., k:], xx, xy, yy, checksum[..., :k], checksum[..., k:])


def _checksum(batch: Batch, sums: Sums, dtype: Any) -> Checksum:
    x, y = batch.of_designs(sums.x_checksum), batch.of_responses(sums.y_checksum)
    return x.astype(dtype, copy=False), y.astype(dtype, copy=False)


def _products(batch: Batch, sums: Sums, dtype: Any) -> tuple[CrossProducts, Checksum]:
    xy, yy = batch.of_responses(sums.xy), batch.of_responses(sums.yy)
    return CrossProducts(batch.of_designs(sums.xx), xy, yy), _checksum(batch, sums, dtype)


def cross_products(rows: Rows, shift: Shift, *, intercept: bool) -> Any:
    if (batch := batch_of(rows, shift)) is None:
        return None
    return _products(batch, sum_products(batch, rows, shift, intercept=intercept), rows.X.dtype)


def _shift(batch: Batch, rows: Rows, include: Array | None, x: Array, y: Array) -> Shift:
    """The kernel's shift, without repeats for the problems that share X or y."""
    x, y = batch.of_designs(x), batch.of_responses(y)
    if rows.axis:
        x = _only(x, _batch_shape(rows.axis, rows.X, rows.weights, rows.complete, include))
        y = _only(y, _batch_shape(rows.axis, rows.y, rows.weights, rows.complete))
    return Shift(x.astype(rows.X.dtype, copy=False), y.astype(rows.X.dtype, copy=False), include)


def _follow(shift: Array, sums: Array, squares: Array, weight: Array) -> Array:
    """The weighted mean in place of a shift that is over one standard deviation from it."""
    offset = sums / weight
    far = (abs(offset) > np.sqrt(squares / (2 * weight))) | np.isinf(squares)
    return np.where(far & np.isfinite(offset), shift + offset, shift)


def shift_and_products(rows: Rows, include: Array | None, *, intercept: bool) -> Any:
    unknown = Shift(None, None, include)
    if (batch := batch_of(rows, unknown)) is None:
        return None
    sums = sum_products(batch, rows, unknown, intercept=intercept)
    x, y = sums.x_shift, sums.y_shift
    if rows.weights is not None and intercept:
        # The weight may lie in rows that the sample missed.
        weight, squares = sums.xx[..., :1, 0], sums.xx.diagonal(0, -2, -1)[..., 1:]
        x = _follow(x, sums.xx[..., 0, 1:], squares, weight)
        y = _follow(y, sums.xy[..., 0], sums.yy, weight)
    shift = _shift(batch, rows, include, x, y)
    if x is not sums.x_shift and ((x != sums.x_shift).any() or (y != sums.y_shift).any()):
        sums = sum_products(batch, rows, shift, intercept=intercept)
    return shift, *_products(batch, sums, rows.X.dtype)


def checksums(rows: Rows, shift: Shift) -> Any:
    rows = rows._replace(weights=None)
    if (batch := batch_of(rows, shift)) is None:
        return None
    sums = sum_products(batch, rows, shift, intercept=False, wanted="checksum")
    return _checksum(batch, sums, rows.X.dtype)


def _is_square(basis: Array) -> bool:
    return basis.shape[-1] == basis.shape[-2] and basis.size > 0


def _transformed_gram(rows: Rows, shift: Shift, basis: Array, *, root: bool) -> Array | None:
    rows, shift = rows._replace(y=None), shift._replace(y=None)
    if (batch := batch_of(rows, shift, basis=basis)) is None or not _is_square(basis):
        return None
    intercept = basis.shape[-2] > rows.X.shape[-1]
    sums = sum_products(
        batch, rows, shift, intercept=intercept, wanted="xx", basis=basis, root=root
    )
    return batch.of_designs(sums.xx)


def transformed_gram(rows: Rows, shift: Shift, basis: Array, *, at_once: bool = False) -> Any:
    gram = _transformed_gram(rows, shift, basis, root=True)
    return None if gram is None else gram.astype(rows.X.dtype, copy=False)


def residual_products(rows: Rows, shift: Shift, coef: Array, *, at_once: bool = False) -> Any:
    batch = batch_of(rows, shift, coef)
    if batch is None or batch.responses > 1 or not coef.size:
        return None
    intercept = coef.shape[-1] > rows.X.shape[-1]
    sums = sum_products(batch, rows, shift, intercept=intercept, wanted="xy", coef=coef)
    return tuple(batch.of_responses(part).astype(rows.X.dtype) for part in (sums.xy, sums.yy))


def row_forms(rows: Rows, shift: Shift, coef: Array | None, basis: Array | None) -> Any:
    rows = Rows(rows.X, None if coef is None else rows.y, None, rows.complete)
    shift = shift._replace(y=None) if coef is None else shift
    batch = batch_of(rows, shift, coef, basis)
    if batch is None or batch.responses > 1:
        return None
    count, dtype, (n, k) = batch.count, rows.X.dtype, rows.X.shape[-2:]
    p = basis.shape[-2] if coef is None else coef.shape[-1]  # type: ignore[union-attr]
    if basis is not None and basis.shape[-1] != p:
        return None
    linear, quadratic = (np.empty((count, 0 if a is None else n), dtype) for a in (coef, basis))
    arrays = (
        *_rows(batch, rows, shift, coef, basis),
        batch.by_design(shift.x, 1, float),
        np.empty((count, 0)) if coef is None else batch.by_response(shift.y, float),
        linear,
        quadratic,
    )
    pieces = _pieces(n * (k + 1), count)

    def run(first: int, stop: int) -> None:
        forms.row_forms(*arrays, tiles.workspace(p + 1, squares=1), p - k, pieces, first, stop)

    in_parallel(run, count * pieces, count * n * (k + 1))
    owners = _batch_shape(rows.axis, rows.X, rows.complete, shift.x, shift.include, basis)
    return (
        None if coef is None else linear.reshape(*batch.shape, n),
        None if basis is None else _only(quadratic.reshape(*batch.shape, n), owners),
    )


def _scaled_gram(rows: Rows, shift: Shift, basis: Array, scale: Array) -> Array:
    rows = rows._replace(weights=scale.astype(rows.X.dtype, copy=False))
    return _transformed_gram(rows, shift, basis, root=False)


def score_products(
    rows: Rows, shift: Shift, coef: Array, basis: Array, operands: Any, **options: Any
) -> Any:
    batch = batch_of(rows, shift, coef, basis)
    if batch is None or batch.responses > 1 or not _is_square(basis):
        return None
    block = functools.partial(scores_in_two_passes, row_forms, _scaled_gram, **options)
    sums = sum_blocks(backend_of(rows), block, rows, shift, coef, basis, operands)
    return sums.astype(rows.X.dtype, copy=False)


def group_sums(values: Array, factors: Array, codes: Array, count: int) -> Any:
    dtype, (n, p) = values.dtype, values.shape[-2:]
    shape = np.broadcast_shapes(values.shape[:-2], factors.shape[:-1], codes.shape[:-1])
    problems = math.prod(shape)
    if dtype not in (np.float64, np.float32) or not problems * p:
        return None
    arrays = (
        _stretch(values, (*shape, n, p), dtype).reshape(problems, n, p),
        _stretch(factors, (*shape, n), dtype).reshape(problems, n),
        _stretch(codes, (*shape, n), np.intp).reshape(problems, n),
    )
    # Each piece has a table of its own, which must cost less than its rows.
    pieces = max(min(_pieces(n * (p + 2), problems), n // (8 * max(count, 1)) * 2), 1)
    sums = tiles.aligned(problems * pieces * count, p).reshape(problems, pieces, count, p)
    run = functools.partial(dummies.group_sums, *arrays, sums)
    in_parallel(run, problems * pieces, problems * n * (p + 2))
    return _add_pieces(sums[:, None]).reshape(*shape, count, p).astype(dtype, copy=False)


def cholesky(G: Array) -> tuple[Array, Array]:
    """`Backend.cholesky` for many matrices."""
    p = G.shape[-1]
    flat = G.reshape(-1, p, p).astype(float, copy=False)
    R, R_inv = (np.zeros(flat.shape, order="F" if p <= SMALL else "C") for _ in range(2))
    factorise(flat, R, R_inv, tiles.aligned(p, p * LANES))
    R, R_inv = (a.reshape(G.shape).astype(G.dtype, copy=False) for a in (R, R_inv))
    return R, R_inv


PASSES = {
    function.__name__: function
    for function in (
        cross_products,
        shift_and_products,
        checksums,
        transformed_gram,
        residual_products,
        row_forms,
        score_products,
        group_sums,
    )
}
