"""Segments of the rows, such as groups and windows, as problems of a batch.

Segments differ in size, and a batch does not. So segments of similar size are put in a bucket, and
are padded to one length with rows that have no weight. The sizes are known on the host, so every
shape is fixed under `jit`. The axis of the segments follows the batch axes of the rows.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._stored import stored
from . import passes
from .blocking import CACHE
from .dispatch import backend_of, is_numpy, row_map, to_device
from .passes import CrossProducts, named_pass
from .records import Array, first_leaf, leaves, tree_map
from .rows import Rows, Shift

T = TypeVar("T")
J = TypeVar("J")
Places = np.ndarray | slice

_SPARE_ROWS = 2**10
"""So many rows of padding cost less than another bucket."""

_COMPILED_BUCKET = 2**26
"""The most numbers in a bucket, where each new shape costs a compilation."""


@stored("Segments")
class Segments(NamedTuple):
    """Runs of consecutive rows, which may overlap or be empty. Both arrays are NumPy's."""

    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def between(cls, bounds: np.ndarray) -> Segments:
        """The runs from each bound to the next."""
        return cls(bounds[:-1], np.diff(bounds))

    def take(self, members: Places) -> Segments:
        return Segments(self.starts[members], self.sizes[members])

    def positions(self) -> np.ndarray:
        """The rows of each segment in turn."""
        before = np.cumsum(self.sizes) - self.sizes
        return np.repeat(self.starts - before, self.sizes) + np.arange(self.sizes.sum())


def take(arrays: T, places: Places, axis: int) -> T:
    """Some entries along an axis of nested tuples. `places` are on the host."""
    like, before = first_leaf(arrays), (slice(None),) * axis
    if isinstance(places, np.ndarray) and len(places) and (np.diff(places) == 1).all():
        places = slice(int(places[0]), int(places[-1]) + 1)
    if isinstance(places, slice):
        return tree_map(lambda a: a[(*before, places, ...)], arrays)
    index = to_device(places, like)
    return tree_map(lambda a: _take(a, index, axis), arrays)


def _take(array: Array, index: Array, axis: int) -> Array:
    if is_numpy(array) and not array.flags.c_contiguous:  # `take` would first copy all of it.
        return array[(*[slice(None)] * axis, index)]
    return backend_of(array).xp.take(array, index, axis=axis)


def put(whole: T, places: np.ndarray, part: T, axis: int) -> T:
    """`whole` with `part` at some places along an axis."""
    like = first_leaf(whole)
    xp, count = backend_of(like).xp, like.shape[axis]

    def store(old: Array, new: Array) -> Array:
        old = np.copy(old)
        old[(*[slice(None)] * axis, places)] = new
        return old

    def append(old: Array, new: Array) -> Array:
        shape = (*old.shape[:axis], len(places), *old.shape[axis + 1 :])
        return xp.concat([old, xp.broadcast_to(new, shape)], axis=axis)

    if is_numpy(like):
        return tree_map(store, whole, part)
    index = np.arange(count)
    index[places] = np.arange(count, count + len(places))
    return take(tree_map(append, whole, part), index, axis)


def _store(zeros: np.ndarray, index: tuple[Any, ...], new: np.ndarray) -> None:
    """Set `zeros[index]`, but leave the zeros of triangles alone: they then take up no memory."""
    if new.ndim != len(index) + 2 or new.strides[-1] == new.itemsize:
        zeros[index] = new
        return
    for i in range(new.shape[-2]):
        start = 0 if new[..., i, :i].any() else i
        zeros[..., i, start:][index] = new[..., i, start:]


def collect(
    function: Callable[[J], tuple[Places, T]], jobs: Sequence[J], count: int, axis: int, rows: Any
) -> T:
    """Join the results of jobs that read `rows`. Each says where along `axis` its result belongs.

    Together they must fill each of `count` places once.
    """
    backend = backend_of(rows)
    if len(jobs) == 1 or not is_numpy(first_leaf(rows)):
        where, parts = zip(*map(function, jobs), strict=True)
        joined = parts[0]
        if len(parts) > 1:
            joined = tree_map(lambda *pieces: backend.xp.concat(pieces, axis=axis), *parts)
        every, index = np.arange(count), np.empty(count, np.intp)
        index[np.concatenate([every[places] for places in where])] = every
        return joined if np.array_equal(index, every) else take(joined, index, axis)

    # Each thread stores its results at once, so that they are never held twice.
    result: list[T] = []
    lock = threading.Lock()

    def allocate(like: Array) -> Array:
        shape = (*like.shape[:axis], count, *like.shape[axis + 1 :])
        order = np.argsort([-abs(stride) for stride in like.strides], kind="stable")
        return np.zeros([shape[i] for i in order], like.dtype).transpose(np.argsort(order))

    def store(i: int) -> None:
        places, part = function(jobs[i])
        with lock:
            if not result:
                result.append(tree_map(allocate, part))
        for whole, new in zip(leaves(result[0]), leaves(part), strict=True):
            _store(whole, (*[slice(None)] * axis, places), new)

    backend.reduce(lambda a, b: None, store, len(jobs), rows)
    return result[0]


def in_chunks(function: Callable[..., T], arrays: tuple[Any, ...], axis: int) -> T:
    """`function(*arrays)`, which treats each segment on its own, with few temporary arrays."""
    like = first_leaf(arrays)
    if not is_numpy(like):
        return function(*arrays)
    count = like.shape[axis]
    size = max(CACHE.chunk * count // sum(array.size for array in leaves(arrays)), 1)

    def job(first: int) -> tuple[Places, T]:
        some = slice(first, min(first + size, count))
        return some, function(*take(arrays, some, axis))

    return collect(job, range(0, count, size), count, axis, arrays)


def flagged(flags: Array) -> np.ndarray:
    """The segments that have a true flag (..., segments) in any problem."""
    backend = backend_of(flags)
    if flags.ndim > 1:
        flags = backend.xp.any(flags, axis=tuple(range(flags.ndim - 1)))
    return np.flatnonzero(backend.to_numpy(flags))


def row_width(rows: Rows) -> int:
    """The numbers in one row, over the whole batch."""
    return max(sum(math.prod(array.shape) for array in leaves(rows)) // max(rows.X.shape[-2], 1), 1)


def most_rows(rows: Rows, width: int) -> int:
    """How many rows to work on at once, if each makes `width` numbers."""
    backend = backend_of(rows)
    return max((_COMPILED_BUCKET if backend.compiles else backend.sizes(rows.X).chunk) // width, 1)


def buckets(sizes: np.ndarray, most: int) -> list[np.ndarray]:
    """Sets of segments that padding at most doubles, to `most` rows unless one alone has more."""
    order = np.argsort(-sizes, kind="stable")
    sizes, found, first = np.maximum(sizes[order], 1), [], 0
    while first < len(order):
        length = int(sizes[first])
        some = sizes[first : first + max(most // length, 1)]
        count = int(np.count_nonzero(np.cumsum(length - 2 * some) <= _SPARE_ROWS))
        found.append(np.sort(order[first : first + count]))
        first += count
    return found


@row_map
def _padded(rows: Rows, segments: Segments, *, length: int, full: bool) -> Rows:
    backend, axis = backend_of(rows), rows.axis
    xp, (starts, sizes) = backend.xp, segments
    steps = xp.arange(length, dtype=starts.dtype, device=backend.device(starts))
    inside = steps < sizes[:, None]
    index = xp.reshape(xp.where(inside, starts[:, None] + steps, 0), (-1,))

    def gather(array: Array) -> Array:
        shape = (*array.shape[:axis], *inside.shape, *array.shape[axis + 1 :])
        return xp.reshape(_take(array, index, axis), shape)

    rows, inside = tree_map(gather, rows), xp.reshape(inside, (*[1] * axis, *inside.shape))
    if full:
        return rows
    weights = backend.asarray(1.0, rows.X) if rows.weights is None else rows.weights
    complete = inside if rows.complete is None else inside & rows.complete
    return rows._replace(weights=xp.where(inside, weights, 0.0), complete=complete)


def padded(rows: Rows, segments: Segments, length: int = 1) -> Rows:
    """A batch with the rows of each segment, and then incomplete ones up to a common length."""
    length = max(length, int(segments.sizes.max()))
    return _padded(rows, segments, length=length, full=bool(segments.sizes.min() == length))


def by_segment(function: Callable[[Rows, np.ndarray], T], rows: Rows, segments: Segments) -> T:
    """The results for all segments, where `function(batch, members)` gives those of a bucket."""

    def job(members: np.ndarray) -> tuple[Places, T]:
        return members, function(padded(rows, segments.take(members)), members)

    jobs = buckets(segments.sizes, most_rows(rows, row_width(rows)))
    return collect(job, jobs, len(segments.sizes), rows.axis, rows)


def segment_sums(values: Array, segments: Segments) -> Array:
    """(..., segments): sums of `values` (..., n), as differences of running totals.

    They are exact for booleans, which they count. Other values must be finite and of moderate size.
    """
    backend, axis = backend_of(values), values.ndim - 1
    if values.dtype == backend.xp.bool:
        values = backend.xp.astype(values, backend.xp.int8)
    totals = backend.xp.cumulative_sum(values, axis=-1, include_initial=True)
    ends = segments.starts + segments.sizes
    return take(totals, ends, axis) - take(totals, segments.starts, axis)


@named_pass
def segment_products(rows: Rows, bounds: np.ndarray) -> tuple[Shift, CrossProducts]:
    """A shift and the sums of products, with a column of ones, for the rows between two bounds.

    `bounds` are on the host. The results are on the rows' device, with a last batch axis for the
    segments. A fused pass may give float64 products of float32 rows.
    """

    def products(batch: Rows, _: np.ndarray) -> tuple[Shift, CrossProducts]:
        return passes.shift_and_products(batch, None, intercept=True)[:2]

    return by_segment(products, rows, Segments.between(bounds))
