"""NumPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from ..base import CHECKSUM_PERIOD, Backend
from ..blocking import CACHE, LEAST_ROWS, Sizes, pairwise, part_of
from ..records import Array, first_leaf, leaves, tree_map
from ..threads import reduce_in_parallel, with_cores
from . import loading, products
from .cholesky import SMALL, across_batch, by_lapack

T = TypeVar("T")

_NARROW, _WIDE = 32, 512
"""From the first number of columns, BLAS might thread a small problem, and its digits would depend
on the cores. Beyond the second, the algebra takes long enough to need BLAS's threads."""

_SHORT = 200
"""Below this many elements, what counts is the cost of a call."""

_IN_LANES = 64
"""Up to this order, a kernel that factorises eight matrices at once beats LAPACK."""

_DOUBLED_CALLS = 2**18
"""NumPy's calls for one step in doubled precision take as long as a pass over this many numbers."""

_LINE = 64
"""The bytes in a cache line."""

_WORTH_THREADS = 2**18
"""The number of elements whose processing repays waking threads."""


def _size(arrays: Any) -> int:
    return sum([array.size for array in leaves(arrays)])


def _is_small_problem(rows: Any, include: Array | None) -> bool:
    """Whether this is one problem too small for the kernels, with all its rows and columns."""
    whole = rows.X.ndim == 2 and rows.complete is include is None
    return whole and 0 < len(rows.y) <= LEAST_ROWS and rows.X.size + rows.y.size < loading.LEAST


def _work(name: str, first: Any, *others: Any) -> tuple[int, int]:
    """The numbers that a pass reads, and NumPy's further work on them, for `loading.worthwhile`."""
    if name == "doubled_products":
        return 0, _DOUBLED_CALLS + first.X.size * (32 + first.X.shape[-1] // 8)
    if name == "doubled_window_products":
        return 0, _DOUBLED_CALLS + 64 * int(others[0].sizes.sum()) * (first.X.shape[-1] + 2) ** 2
    if name == "sweep":
        p = others[0].shape[-1]
        return 0, p * (_DOUBLED_CALLS + others[0].size * p)
    if name == "response_scores":
        return first.y.size, 0
    size = _size(first[:2]) if isinstance(first, tuple) else first.size  # Of rows, X and y count.
    # Without a kernel, each factor of `dummies` costs NumPy some twenty passes.
    return size, 20 * size * len(others[0]) if name == "dummies" else 0


@functools.cache
def _compiled_passes() -> dict[str, Callable[..., Any]]:
    from . import by_segment, dummies, fused, responses, third_tier

    modules = by_segment, dummies, fused, responses, third_tier
    return {name: function for module in modules for name, function in module.PASSES.items()}


def _is_small_batch(matrices: Array) -> bool:
    return matrices.shape[-1] <= SMALL and math.prod(matrices.shape[:-2]) >= 32


@functools.cache
def _shares(count: int, dtype: np.dtype) -> Array:
    return np.full(count, 1 / count, dtype)


def _allocate(sample: T, count: int) -> T:
    """Room for `count` problems like those of the sample, but for what they all share.

    It is one allocation, since only a large one gets huge pages, which are quicker to touch first.
    """

    def size(like: Array) -> int:
        return 0 if len(like) == 1 else -(-count * like[0].nbytes // _LINE) * _LINE

    memory, stop = np.empty(sum(map(size, leaves(sample))), np.uint8), 0

    def place(like: Array) -> Array:
        nonlocal stop
        if len(like) == 1:
            return like
        start, stop = stop, stop + size(like)
        order: Any = "F" if like.shape[-1] <= SMALL else "C"
        return np.ndarray((count, *like.shape[1:]), like.dtype, memory, start, order=order)

    return tree_map(place, sample)


class NumPyBackend(Backend):
    @np.errstate(all="ignore")
    def run(self, function: Callable[..., T], args: tuple[Any, ...], options: dict[str, Any]) -> T:
        X: Any = args[0]
        while isinstance(X, tuple):  # `first_leaf`, without the cost of calling it.
            X = X[0]
        width = X.shape[-1] if X.ndim > 1 else 1
        if (X.size < _WORTH_THREADS and width < _NARROW) or width > _WIDE:
            return function(*args, **options)
        return with_cores(lambda: function(*args, **options))  # Our threads will share this work.

    def fused(self, name: str, *args: Any, **options: Any) -> Any:
        first = args[0]
        if name == "shift_and_products" and _is_small_problem(*args):
            checksum_weights = self.checksum_weights(0, len(first.y), first.y)
            return products.of_small_problem(first, checksum_weights, int(options["intercept"]))
        plain_count = name == "level_totals" and first.ndim == 1 and args[1] is None
        if plain_count and first.size < loading.LEAST:
            return np.bincount(first, minlength=args[2]).astype(args[3].dtype)
        if name == "find_shift" or not loading.worthwhile(*_work(name, *args)):
            return None
        function = _compiled_passes().get(name)
        with np.errstate(all="ignore"):
            return None if function is None else function(*args, **options)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def to_host(self, arrays: T) -> T:
        return arrays

    def cast(self, array: Array, dtype: Any) -> Array:
        # In NumPy 2.1, calling the type would turn an array of one element into a number.
        return array.astype(dtype) if getattr(array, "ndim", 0) else dtype.type(array)

    def may_keep(self, result: Array) -> bool:
        return True

    def read_only(self, array: Array) -> Array:
        if type(array) is np.ndarray:
            array.setflags(write=False)
        return array

    def widest_float(self, device: Any) -> Any:
        return np.float64

    def sizes(self, like: Array) -> Sizes:
        return CACHE

    def tight(self, like: Array) -> Backend:
        return _Tight(self.xp)

    def reduce(
        self, combine: Callable[[T, T], T], item: Callable[[int], T], count: int, arrays: Any
    ) -> T:
        X = first_leaf(arrays)
        wide = X.ndim > 1 and X.shape[-1] > _WIDE and math.prod(X.shape[:-2]) == 1
        if wide or (size := _size(arrays)) < _WORTH_THREADS:
            return pairwise(combine, item, 0, count)
        return loading.as_one_job(size, lambda: reduce_in_parallel(combine, item, count))

    def map_rows(self, function: Callable[[Any], T], arrays: Any, axis: int) -> T:
        n, rows = self.block_rows(arrays, axis, None)
        if n <= rows:
            return function(arrays)
        # Each block is stored at once, so the result is never held twice. Two rows show its form.
        batch = (slice(None),) * axis
        sample = function(tree_map(lambda a: a[(*batch, slice(2))], arrays))
        result = tree_map(
            lambda a: np.empty((*a.shape[:axis], n, *a.shape[axis + 1 :]), a.dtype), sample
        )

        def store(block: Any, start: int) -> None:
            for whole, part in zip(leaves(result), leaves(function(block)), strict=True):
                whole[(*batch, slice(start, start + part.shape[axis]))] = part

        self.sum_rows(store, arrays, axis, lambda a, b: None)
        return result

    def map_problems(self, function: Callable[[Any], T], arrays: Any) -> T:
        count, size = self.chunk_problems(arrays)
        if count <= size:
            return function(arrays)
        # Each thread stores its own results while they are in its cache. Two problems show
        # which results vary over the batch.
        sample = loading.as_one_job(_size(arrays), lambda: function(part_of(arrays, 0, 2)))
        result = _allocate(sample, count)

        def chunk(i: int) -> None:
            start, stop = count * i // chunks, count * (i + 1) // chunks
            new = function(part_of(arrays, start, stop))
            for whole, part in zip(leaves(result), leaves(new), strict=True):
                if len(whole) != 1:
                    whole[start:stop] = part

        chunks = -(-count // size)
        self.reduce(lambda a, b: None, chunk, chunks, arrays)
        return result

    def count_if(self, needed: Array, count: int) -> Array | int:
        return count * needed.any()

    def scatter(self, values: Array, factors: Array, codes: Array, count: int) -> Array:
        sums = [np.bincount(codes, column * factors, count) for column in values.T]
        return np.array(sums, values.dtype).reshape(len(sums), count).T

    def columns(self, parts: Sequence[tuple[Array, Array]], *, constant: bool) -> Array:
        width = constant + sum([values.shape[-1] for values, _ in parts])
        return products.columns(parts, int(constant), width)

    def shifted_gram(
        self, parts: Sequence[tuple[Array, Array]], weights: Array, start: int, *, constant: bool
    ) -> tuple[Array, Array]:
        if weights is None:
            first = parts[0][0]
            checksum_weights = self.checksum_weights(start, first.shape[-2], first)
            return products.shifted_gram(parts, checksum_weights, int(constant))
        return super().shifted_gram(parts, weights, start, constant=constant)

    def gram(self, A: Array) -> Array:
        return A.mT @ A

    def quadratic_forms(self, vectors: Array, A: Array) -> Array:
        if vectors.ndim == A.ndim == 2:
            return np.vecdot(vectors @ A, vectors)
        (m, p), count = vectors.shape[-2:], math.prod(A.shape[:-2])
        if vectors.ndim > A.ndim or vectors.size != m * p or count < max(m, 32):
            return super().quadratic_forms(vectors, A)
        # Many matrices meet the same vectors in one product, whichever axis varies fastest in A.
        pairs = (vectors[..., None] * vectors[..., None, :]).reshape(m, p * p)
        order: Any = "C" if A.flags.c_contiguous else "F"
        forms = with_cores(lambda: pairs @ A.reshape(count, p * p, order=order).T)
        return forms.T.reshape(*A.shape[:-2], m, order=order)

    def matvec(self, A: Array, v: Array) -> Array:
        if v.ndim == 1:
            return A.dot(v) if A.ndim == 2 and A.size < _SHORT else A @ v
        if v.ndim == 2 and A.shape[:-2] == (1,) and A.shape[1] <= 2 * SMALL:
            return (A[0] @ v.T).T
        if A.shape[:-2] == v.shape[:-1] and _is_small_batch(A):
            return np.einsum("...ij,...j->...i", A, v)
        return super().matvec(A, v)

    def cholesky(self, G: Array) -> tuple[Array, Array]:
        many = 0 < G.shape[-1] <= _IN_LANES and math.prod(G.shape[:-2]) >= 8
        if many and loading.worthwhile(G.size):
            from .fused import cholesky

            return cholesky(G)
        return (across_batch if G.ndim > 2 and _is_small_batch(G) else by_lapack)(G)

    def scatter_min(self, start: Array, index: Array, values: Array) -> Array:
        least = start.copy()
        np.minimum.at(least, index, values)
        return least

    def sparse_complement(self, dummies: Any) -> Any:
        from .sparse import sparse_complement

        return sparse_complement(dummies)

    def cumulative_min(self, v: Array) -> Array:
        return np.minimum.accumulate(v, axis=-1)

    def unsort(self, v: Array, order: Array) -> Array:
        result = np.empty(v.shape, v.dtype)
        np.put_along_axis(result, order, v, axis=-1)
        return result

    def diagonal(self, A: Array) -> Array:
        return A.diagonal(0, -2, -1)

    def count(self, flags: Array) -> Array:
        if flags.ndim == 1:
            return np.int64(np.count_nonzero(flags))
        return np.add.reduce(flags, axis=-1, dtype=np.int64)

    def all(self, flags: Array) -> bool:
        return bool(flags) if not flags.ndim else np.count_nonzero(flags) == flags.size

    surely_all = all

    def dot(self, u: Array, v: Array) -> Array:
        alike = u.shape[-1] == v.shape[-1] and u.size < 256 > v.size
        return np.vecdot(u, v) if alike else super().dot(u, v)

    def mean(self, v: Array) -> Array:
        return v @ _shares(v.shape[-1], v.dtype)

    def sum_squares(self, v: Array) -> Array:
        if v.ndim == 1:
            return v.dot(v)
        if (v.strides[-1] == v.itemsize and v.shape[-1] > 16) or v.size < 256:
            return np.vecdot(v, v)
        return np.einsum("...i,...i->...", v, v)

    def norm(self, v: Array) -> Array:
        if v.ndim == 1 and v.size < _SHORT:
            return v.dtype.type(math.hypot(*v.tolist()))
        if v.size < 256:
            return np.hypot.reduce(v, axis=-1, initial=0)
        if v.ndim == 1 and (peak := np.maximum.reduce(abs(v))):
            return peak * np.sqrt(self.sum_squares(v / peak))
        return super().norm(v)

    def checksum_weights(self, start: int, count: int, like: Array) -> Array:
        start %= CHECKSUM_PERIOD
        return self._checksum_weights(like.dtype)[start : start + count]

    @functools.cache  # noqa: B019 (there is one instance)
    def _checksum_weights(self, dtype: np.dtype) -> Array:
        return super().checksum_weights(0, CHECKSUM_PERIOD + CACHE.most_rows, np.empty(0, dtype))


class _Tight(NumPyBackend):
    def sizes(self, like: Array) -> Sizes:
        return CACHE._replace(chunk=CACHE.block)
