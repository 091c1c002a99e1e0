"""Cutting work into pieces that suit the device: blocks of rows, and chunks of a batch.

The arrays of one call form nested tuples and share their number of leading batch axes. An axis
of length 1 is shared by every problem, and is never cut or repeated.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .records import Array, first_leaf, leaves, tree_map

T = TypeVar("T")


class Sizes(NamedTuple):
    """How much a device likes to work on at once, in array elements."""

    block: int
    chunk: int
    most_rows: int


CACHE = Sizes(block=2**18, chunk=2**20, most_rows=2**15)
ACCELERATOR = Sizes(block=2**25, chunk=2**25, most_rows=2**24)

LEAST_ROWS = 1024
"""Shorter blocks would not keep a matrix product at full speed."""


def add(a: T, b: T) -> T:
    """The sum of two nested tuples of arrays."""
    return tree_map(operator.add, a, b)


def pairwise(combine: Callable[[T, T], T], item: Callable[[int], T], start: int, stop: int) -> T:
    """Combine `item(start)` to `item(stop - 1)` as a tree, so rounding grows as log(count)."""
    if stop - start == 1:
        return item(start)
    middle = (start + stop) // 2
    return combine(pairwise(combine, item, start, middle), pairwise(combine, item, middle, stop))


def select(xp: Any, chosen: Array, new: T, old: T) -> T:
    """Take `new` for the chosen problems and `old` for the rest."""
    if type(chosen) is np.bool:
        return new if chosen else old

    def pick(a: Array, b: Array) -> Array:
        return xp.where(xp.reshape(chosen, (*chosen.shape, *[1] * (a.ndim - chosen.ndim))), a, b)

    return tree_map(pick, new, old)


def part_of(arrays: T, start: int, stop: int) -> T:
    """A range of the problems along the first batch axis."""
    return tree_map(lambda a: a if a.shape[0] == 1 else a[start:stop, ...], arrays)


def split_sizes(arrays: Any) -> tuple[int, int, int]:
    """The length of the first axis, the elements in one problem, and those that all share."""
    shapes = [array.shape for array in leaves(arrays)]
    count = max((shape[0] for shape in shapes if shape[0] != 1), default=1)
    own = sum(math.prod(shape[1:]) for shape in shapes if shape[0] != 1)
    return count, max(own, 1), sum(math.prod(shape) for shape in shapes if shape[0] == 1)


class Blocking:
    """The part of a backend that schedules work, here by loops on the host."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def device(self, array: Array) -> Any:
        """What to pass as `device=` to create an array that can meet this one."""
        return array.device

    def is_concrete(self, array: Array) -> bool:
        """Whether the array has values now, as opposed to being traced."""
        return True

    def sizes(self, like: Array) -> Sizes:
        """The piece sizes for the device of an array."""
        return ACCELERATOR

    def roomy(self, like: Array) -> Blocking:
        """The blocking for work on `like` that makes at most two copies of each piece."""
        return self

    def tight(self, like: Array) -> Blocking:
        """The blocking for work on `like` that makes many copies of each piece."""
        return self

    def block_rows(self, arrays: Any, axis: int, most: int | None) -> tuple[int, int]:
        """The number of rows, and how many go in a block."""
        n = first_leaf(arrays).shape[axis]
        if n <= min(LEAST_ROWS, most or n):
            return n, n
        found = list(leaves(arrays))
        sizes = self.sizes(found[0])
        width = max(1, sum(math.prod(array.shape) for array in found) // n)
        blocks = -(-n // min(sizes.block // width + 1, sizes.most_rows))
        return n, min(max(-(-n // blocks), LEAST_ROWS), most or n)

    def chunk_problems(self, arrays: Any) -> tuple[int, int]:
        """The length of the first batch axis, and how much of it goes in a chunk."""
        count, own, shared = split_sizes(arrays)
        # Each chunk repeats the work on what is shared, so it must be far larger than that.
        size = max(self.sizes(first_leaf(arrays)).chunk, 64 * shared) // own
        return count, max(size, 2)

    def reduce(
        self, combine: Callable[[T, T], T], item: Callable[[int], T], count: int, arrays: Any
    ) -> T:
        """Combine `count` independent pieces of the work on `arrays`, in order."""
        return pairwise(combine, item, 0, count)

    def sum_rows(
        self,
        function: Callable[[Any, Any], T],
        arrays: Any,
        axis: int,
        combine: Callable[[T, T], T] = add,
        most: int | None = None,
    ) -> T:
        """Combine `function(block, first row)` over blocks of at most `most` rows along `axis`."""
        n, rows = self.block_rows(arrays, axis, most)
        if n <= rows:
            return function(arrays, 0)

        def block(i: int) -> T:
            index = (*[slice(None)] * axis, slice(i * rows, min(n, (i + 1) * rows)), ...)
            return function(tree_map(lambda array: array[index], arrays), i * rows)

        return self.reduce(combine, block, -(-n // rows), arrays)

    def sum_runs(
        self,
        function: Callable[[Any], T],
        arrays: Any,
        axis: int,
        combine: Callable[[T, T], T],
        total: Callable[[T], T],
        most: int | None = None,
    ) -> T:
        """`sum_rows`, where a device may take many runs at once along a new first batch axis.

        `total` does along that axis what `combine` does for two results.
        """
        return self.sum_rows(lambda block, _: function(block), arrays, axis, combine, most)

    def map_rows(self, function: Callable[[Any], T], arrays: Any, axis: int) -> T:
        """`function(arrays)` for a function that treats each row along `axis` on its own."""
        parts = self.sum_rows(lambda block, _: [function(block)], arrays, axis, operator.add)
        if len(parts) == 1:
            return parts[0]
        return tree_map(lambda *pieces: self.xp.concat(pieces, axis=axis), *parts)

    def map_problems(self, function: Callable[[Any], T], arrays: Any) -> T:
        """`function(arrays)` for a function that treats each problem of a batch on its own."""
        count, size = self.chunk_problems(arrays)
        if count <= size:
            return function(arrays)

        def chunk(i: int) -> list[T]:
            return [function(part_of(arrays, i * size, min(count, (i + 1) * size)))]

        def join(*pieces: Array) -> Array:
            return pieces[0] if pieces[0].shape[0] == 1 else self.xp.concat(pieces, axis=0)

        return tree_map(join, *self.reduce(operator.add, chunk, -(-count // size), arrays))

    def repair(
        self, failed: Array, fix: Callable[[Any], T], arrays: Any, result: T, rounds: int = 1
    ) -> T:
        """Return `result`, with `fix(arrays)` in its place for the problems that failed.

        `fix` may be shown problems that did not fail, and must return their `result`. Compiled
        code, whose shapes are fixed, fixes a fraction 1 / `rounds` of the batch at a time.
        """
        if type(failed) is np.bool:
            return fix(arrays) if failed else result
        xp = self.xp
        if self.is_concrete(failed) and not xp.any(failed):
            return result
        if failed.ndim == 0:
            return fix(arrays)
        failed = xp.any(failed, axis=tuple(range(1, failed.ndim))) if failed.ndim > 1 else failed
        if not self.is_concrete(failed) or xp.all(failed):
            return self.map_problems(fix, arrays)
        (index,) = xp.nonzero(failed)
        some = tree_map(lambda a: a if a.shape[0] == 1 else xp.take(a, index, axis=0), arrays)
        place = xp.clip(xp.cumulative_sum(xp.astype(failed, index.dtype)) - 1, min=0)

        def merge(new: Array, old: Array) -> Array:
            if old.shape[0] == 1:
                return new
            return select(xp, failed, xp.take(new, place, axis=0), old)

        return tree_map(merge, self.map_problems(fix, some), result)
