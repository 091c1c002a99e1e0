"""The primitives that the array API standard lacks, written in the standard."""

from __future__ import annotations

import contextlib
import functools
import math
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from .blocking import Blocking
from .records import Array, first_leaf, leaves, tree_map

T = TypeVar("T")

CHECKSUM_PERIOD = 8191
"""A prime whose square fits an int32."""

_SUMMED_ROWS = 256
"""The longest run of products that one matrix product is trusted to add up in sequence."""

WIDE = 200
"""From this many columns, a Gram matrix is worth assembling from its distinct quarters."""

TILE = 4
"""BLAS multiplies in tiles. Eight columns take little over half the time of seven."""

_LAUNCH_BOUND_SIZE = 2**16
"""Up to about this many values, launching a GPU kernel on each term costs more than running it."""


@functools.cache
def checksum_period() -> np.ndarray:
    """The checksum's weights for the first `CHECKSUM_PERIOD` rows, after which they repeat."""
    i = np.arange(CHECKSUM_PERIOD)
    wave = np.sin(i * i % CHECKSUM_PERIOD * (i + 1234) % CHECKSUM_PERIOD)
    return np.where(wave < 0, wave - 1, wave + 1) / 2


def amended(xp: Any, **functions: Callable[..., Any]) -> Any:
    """A copy of a library's namespace with other versions of some functions."""
    namespace = types.ModuleType(xp.__name__)
    vars(namespace).update(vars(xp), **functions)
    return namespace


class Backend(Blocking):
    """Primitives for any conforming library. A subclass overrides what its library does better."""

    mutable = True
    """Whether a caller can overwrite an array after passing it in."""

    compiles = False
    """Whether every new shape costs a compilation."""

    most_host_columns = 512
    """Up to this width, the algebra of one problem is faster in NumPy than on a device."""

    def check_rows(self, n: int) -> None:
        """Refuse more rows than the library can count."""

    def fused(self, name: str, *args: Any, **options: Any) -> Any:
        """The result of the pass `name` by a faster kernel, or None to leave it to the caller."""
        return None

    # Arrays and devices

    @np.errstate(all="ignore")
    def run(self, function: Callable[..., T], args: tuple[Any, ...], options: dict[str, Any]) -> T:
        """Call a `kernel`."""
        return function(*args, **options)

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Numbers or an array, with the device and by default the dtype of `like`."""
        return self.convert(values, like.dtype if dtype is None else dtype, self.device(like))

    def convert(self, array: Array, dtype: Any, device: Any) -> Array:
        """Numbers, or an array of NumPy or this library, copied only if need be."""
        return self.xp.asarray(array, dtype=dtype, device=device)

    def cast(self, array: Array, dtype: Any) -> Array:
        """`astype`, for what is often a single number."""
        return self.xp.astype(array, dtype)

    def eye(self, size: int, like: Array) -> Array:
        """An identity matrix with the device and dtype of `like`."""
        return self.xp.eye(size, dtype=like.dtype, device=self.device(like))

    def to_numpy(self, array: Array) -> np.ndarray:
        """Bring a concrete array to the host."""
        return np.from_dlpack(array, device="cpu")

    def to_host(self, arrays: T) -> T:
        """`to_numpy` for nested tuples of small arrays, with one transfer for each dtype."""
        found, fetched = list(leaves(arrays)), {}
        for dtype in {array.dtype for array in found}:
            alike = [array for array in found if array.dtype == dtype]
            flat = self.to_numpy(alike[0] if len(alike) == 1 else self.xp.concat(alike, axis=None))
            ends = np.cumsum([math.prod(array.shape) for array in alike])
            for array, part in zip(alike, np.split(flat.ravel(), ends[:-1]), strict=True):
                fetched[id(array)] = part.reshape(array.shape)
        return tree_map(lambda array: fetched[id(array)], arrays)

    def from_host(self, array: np.ndarray, like: Array) -> Array:
        """A NumPy array that nobody will overwrite, with its own dtype on the device of `like`."""
        return self.convert(np.asarray(array), None, self.device(like))

    def on_host(self, array: Array) -> bool:
        """Whether this is an array of another library that NumPy can read in place."""
        return False

    def on_one_device(self, array: Array) -> bool:
        """Whether a concrete array is whole on one device."""
        return True

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which concrete arrays give concrete results, even in a traced function."""
        return contextlib.nullcontext()

    def may_keep(self, result: Array) -> bool:
        """Whether a result that was just computed will be as good later on."""
        return self.is_concrete(result)

    def read_only(self, array: Array) -> Array:
        """An array that we keep, in a form through which the caller cannot change it."""
        if not self.mutable:
            return array
        return self.xp.asarray(array, copy=True, device=self.device(array))

    def widest_float(self, device: Any) -> Any:
        """float64 where the device offers it, and otherwise float32."""
        offered = self.xp.__array_namespace_info__().dtypes(device=device, kind="real floating")
        return offered.get("float64", self.xp.float32)

    @contextlib.contextmanager
    def widened(self, like: Array) -> Iterator[Any]:
        """Yield the widest floating dtype that intermediate results can have."""
        yield self.widest_float(self.device(like))

    # Control

    def loop(self, count: Any, step: Callable[[Any, T], T], state: T) -> T:
        """Replace `state` by `step(i, state)` for i from 0 to `count` - 1. Both may be traced."""
        for i in range(int(count)):
            state = step(i, state)
        return state

    def while_any(self, live: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        """Step while `live(state)` has a true element. `step` must leave the others as they are."""
        while self.xp.any(live(state)):
            state = step(state)
        return state

    def count_if(self, needed: Array, count: int) -> Array | int:
        """`count`, or 0 if no element is true and finding that out needs no wait for a device."""
        return count

    def terms_at_once(self, array: Array, terms: int) -> int:
        """How many of an even number of terms to evaluate together, for each element of `array`.

        Laying them all along a new axis saves an eager library calls at the price of memory.
        """
        return terms if math.prod(array.shape) <= _LAUNCH_BOUND_SIZE else 1

    def is_tracked(self, arrays: Any) -> bool:
        """Whether any of the arrays may be differentiated or mapped over."""
        return False

    def assumptions(self) -> list[Array] | None:
        """Where tracked code may list conditions that it assumes, if its caller will check them."""
        return None

    def with_derivative(
        self, function: Callable[..., T], smooth: Callable[..., T], *args: Any
    ) -> T:
        """Return `result = function(*args)`, differentiated as `smooth(result, *args)` is.

        `function` may loop, branch and round, since it is never differentiated. `smooth` runs
        only when a derivative is wanted, and sees `result` as a constant.
        """
        return function(*args)

    def constant(self, array: Array) -> Array:
        """An array whose derivative makes no difference to the result, and may be left out."""
        return array

    def batched(self, function: Callable[[Any], T], arrays: Any) -> T:
        """Call a function that handles batch axes itself, showing it those that `vmap` hides."""
        return function(arrays)

    def call_numpy(
        self, function: Callable[[Any], T], arrays: Any, shapes: Callable[[Any], T]
    ) -> T:
        """Call a NumPy function that handles batch axes and has no derivative, even if traced.

        `shapes` takes arrays that have no values, and gives zeros like the function's results.
        """
        like = first_leaf(arrays)

        def call(arrays: Any) -> T:
            concrete = self.is_concrete(first_leaf(arrays))
            result = function(tree_map(self.to_numpy, arrays)) if concrete else shapes(arrays)
            return tree_map(lambda array: self.from_host(array, like), result)

        return self.batched(call, arrays)

    # Linear algebra

    def columns(self, parts: Sequence[tuple[Array, Array]], *, constant: bool) -> Array:
        """Set `values - shift` side by side for each part, after a column of ones if asked."""
        xp = self.xp
        blocks = [values - shift for values, shift in parts]
        rows = np.broadcast_shapes(*(block.shape[:-1] for block in blocks))
        if constant:
            blocks.insert(0, self.asarray([1.0], blocks[0]))
        if len(blocks) == 1:
            return blocks[0]
        return xp.concat([xp.broadcast_to(b, (*rows, b.shape[-1])) for b in blocks], axis=-1)

    def shifted_gram(
        self, parts: Sequence[tuple[Array, Array]], weights: Array, start: int, *, constant: bool
    ) -> tuple[Array, Array | None]:
        """The weighted Gram matrix of these `columns`, and their `checksum` from row `start`."""
        first, lead = parts[0][0], int(constant)
        used = lead + sum(values.shape[-1] for values, _ in parts)
        if weights is None and self.mutable and used % TILE:
            # The checksum's weights fill up the last tile of the product.
            checksum_weights = self.checksum_weights(start, first.shape[-2], first)[:, None]
            zeros = self.xp.zeros(-used % TILE, dtype=first.dtype, device=self.device(first))
            G = self.gram(self.columns([*parts, (checksum_weights, zeros)], constant=constant))
            return G[..., :used, :used], G[..., used, lead:used]
        A = self.columns(parts, constant=constant)
        checksum = self.checksum(A.mT, start)
        if weights is not None:
            A = A * self.xp.sqrt(weights)[..., None]
        if checksum is not None and constant:
            checksum = checksum[..., 1:] if checksum.shape[-1] > 1 else checksum[..., :0]
        return self.gram(A), checksum

    def checksum(self, v: Array, start: int) -> Array | None:
        """The checksum of each vector along the last axis, if it could be overwritten."""
        return v @ self.checksum_weights(start, v.shape[-1], v) if self.mutable else None

    def gram(self, A: Array) -> Array:
        """A'A."""
        *batch, n, width = A.shape
        if width >= WIDE:
            # Only half of a symmetric product is needed, which `@` does not know.
            left, right = A[..., : width // 2], A[..., width // 2 :]
            corner = left.mT @ right
            top = self.xp.concat([self.gram(left), corner], axis=-1)
            bottom = self.xp.concat([corner.mT, self.gram(right)], axis=-1)
            return self.xp.concat([top, bottom], axis=-2)
        runs = n // _SUMMED_ROWS
        if runs < 2 or width > _SUMMED_ROWS // 4:
            return A.mT @ A
        # A tall, narrow product occupies few of a GPU's cores, and its long sums lose digits.
        head = self.xp.reshape(A[..., : runs * _SUMMED_ROWS, :], (*batch, runs, -1, width))
        total = self.xp.sum(head.mT @ head, axis=-3)
        if n % _SUMMED_ROWS:
            tail = A[..., runs * _SUMMED_ROWS :, :]
            total = total + tail.mT @ tail
        return total

    def matmul(self, A: Array, B: Array) -> Array:
        """The product of matrices that may be small."""
        return A @ B

    def quadratic_forms(self, vectors: Array, A: Array) -> Array:
        """(..., m): v'Av for each of the `vectors` (..., m, p)."""
        return self.dot(self.matmul(vectors, A), vectors)

    def matvec(self, A: Array, v: Array) -> Array:
        """The product of matrices `(..., r, c)` and vectors `(..., c)`."""
        if A.ndim > v.ndim + 1:
            v = self.xp.reshape(v, (1,) * (A.ndim - v.ndim - 1) + tuple(v.shape))
        if math.prod(A.shape[:-2]) == 1:
            return v @ self.xp.reshape(A, A.shape[-2:]).mT
        if A.shape[-3] == 1:  # Each matrix meets several vectors: do not repeat it for each.
            return v @ A[..., 0, :, :].mT
        return (A @ v[..., None])[..., 0]

    def cholesky(self, G: Array) -> tuple[Array, Array]:
        """The upper triangle R with R'R = G, and its inverse.

        Where G is not positive definite, the inverse is not finite. Nothing is raised.
        """
        xp, p = self.xp, G.shape[-1]
        rest = xp.concat([G, xp.broadcast_to(self.eye(p, G), G.shape)], axis=-1)
        done = [xp.zeros_like(rest[..., :0, :])] if p else [rest]
        for j in range(p):
            row = rest[..., :1, :] / xp.sqrt(rest[..., :1, j : j + 1])
            done.append(row)
            if j + 1 < p:
                rest = rest[..., 1:, :] - row[..., j + 1 : p].mT * row
        both = xp.concat(done, axis=-2)
        return xp.triu(both[..., :p]), both[..., p:].mT

    def eigh(self, A: Array) -> tuple[Array, Array]:
        """The eigenvalues and eigenvectors of symmetric matrices; NaN if one is not finite."""
        xp = self.xp
        if A.shape[-1] == 1:
            return A[..., 0], xp.ones_like(A)
        finite = xp.all(xp.isfinite(A), axis=(-2, -1))[..., None]
        values, vectors = xp.linalg.eigh(xp.where(finite[..., None], A, 0.0))
        return xp.where(finite, values, xp.nan), vectors

    def scatter(self, values: Array, factors: Array, codes: Array, count: int) -> Array:
        """(count, p): the rows of `values` (n, p) times `factors` (n,), summed by `codes` (n,)."""
        xp = self.xp
        # A row of zeros for each group comes last in it, and ends up with its sum.
        groups = xp.arange(count, dtype=codes.dtype, device=self.device(values))
        zeros = xp.zeros((count, values.shape[-1]), dtype=values.dtype, device=self.device(values))
        order = xp.argsort(codes := xp.concat([codes, groups]), stable=True)
        sums = xp.take(xp.concat([values * factors[:, None], zeros]), order, axis=0)
        codes, reach = xp.take(codes, order), 1
        # Differences of one running sum would let a large value or NaN spoil the other groups.
        while reach < codes.shape[0]:
            earlier = xp.where((codes[reach:] == codes[:-reach])[:, None], sums[:-reach, :], 0.0)
            sums, reach = xp.concat([sums[:reach, :], sums[reach:, :] + earlier]), 2 * reach
        return xp.take(sums, xp.searchsorted(codes, groups, side="right") - 1, axis=0)

    def scatter_min(self, start: Array, index: Array, values: Array) -> Array:
        """The vector `start`, each entry lowered to the least of the `values` at its `index`."""
        xp = self.xp
        places = xp.arange(start.shape[0], dtype=index.dtype, device=self.device(start))
        index, values = xp.concat([places, index]), xp.concat([start, values])
        order = xp.argsort(values)
        order = xp.take(order, xp.argsort(xp.take(index, order), stable=True))
        return xp.take(values, xp.take(order, xp.searchsorted(xp.take(index, order), places)))

    def sparse_complement(self, dummies: Any) -> Any:
        """`Dummies.formed` by the library's sparse matrices, or None."""
        return None

    def cumulative_min(self, v: Array) -> Array:
        """The least value so far along the last axis."""
        xp, reach = self.xp, 1
        while reach < v.shape[-1]:
            v = xp.concat([v[..., :reach], xp.minimum(v[..., reach:], v[..., :-reach])], axis=-1)
            reach *= 2
        return v

    def unsort(self, v: Array, order: Array) -> Array:
        """Undo `take_along_axis(v, order, axis=-1)`, where `order` is a permutation."""
        return self.xp.take_along_axis(v, self.xp.argsort(order, axis=-1), axis=-1)

    def diagonal(self, A: Array) -> Array:
        """The diagonals of matrices."""
        return self.xp.linalg.diagonal(A)

    def surely_all(self, flags: Array) -> bool:
        """Whether every element is true, as far as can be told now: if traced, it cannot."""
        return self.is_concrete(flags) and self.all(flags)

    def all(self, flags: Array) -> bool:
        """Whether every element of a concrete array is true."""
        return bool(self.xp.all(flags) if flags.ndim else flags)

    def count(self, flags: Array) -> Array:
        """The number of true elements along the last axis."""
        return self.xp.count_nonzero(flags, axis=-1)

    def mean(self, v: Array) -> Array:
        """The mean along a short last axis."""
        return self.xp.mean(v, axis=-1)

    def dot(self, u: Array, v: Array) -> Array:
        """The sum of products along the last axis."""
        return self.xp.sum(u * v, axis=-1)

    def sum_squares(self, v: Array) -> Array:
        """The sum of squares along the last axis."""
        return self.dot(v, v)

    def norm(self, v: Array) -> Array:
        """The Euclidean length along the last axis, even where its square would overflow."""
        xp = self.xp
        if v.shape[-1] == 0:
            return xp.sum(v, axis=-1)
        # The length does not depend on this scale, and the derivative of a maximum can be 0/0.
        peak = xp.max(xp.abs(self.constant(v)), axis=-1)
        zero = peak == 0
        squares = self.sum_squares(v / xp.where(zero, 1.0, peak)[..., None])
        return peak * xp.sqrt(xp.where(zero, 1.0, squares))

    def checksum_weights(self, start: int, count: int, like: Array) -> Array:
        """Patternless numbers of size ½ to 1 that depend only on their position, from `start`."""
        period = self.asarray(np.roll(checksum_period(), -start)[:count], like)
        if count <= CHECKSUM_PERIOD:
            return period
        return self.xp.tile(period, (-(-count // CHECKSUM_PERIOD),))[:count]
