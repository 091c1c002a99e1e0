"""The sums of products over moving windows, at a cost that does not grow with the window.

The rows are cut into blocks as long as a window. A window is then the end of one block and the
start of the next, so its sums are a running sum backward from the boundary plus one forward (van
Herk; Gil and Werman). Nothing is subtracted, so a value leaves no trace outside its own windows.
Every window of a block holds the block's first row, which serves as the shift.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .blocking import add, select
from .dispatch import kernel, namespace
from .passes import CrossProducts, named_pass
from .records import Array, tree_map
from .rows import Rows, Shift, design, masked
from .segments import Places, Segments, buckets, collect, most_rows, padded, row_width, take

T = TypeVar("T")

_RUN = 256
"""A longer running sum is made of runs of this length. It loses fewer digits, and suits a GPU."""


class Blocks(NamedTuple):
    """Runs of rows, with a window that ends at each row. The arrays are NumPy's."""

    starts: np.ndarray
    sizes: np.ndarray
    behind: np.ndarray
    """How many earlier rows the block's first window holds. Each later one holds one fewer."""

    @classmethod
    def of(cls, bounds: np.ndarray, window: int) -> Blocks:
        """The blocks for windows that do not cross any of the `bounds`."""
        counts = -(-np.diff(bounds) // window)
        turn = Segments(np.zeros_like(counts), counts).positions()
        starts = np.repeat(bounds[:-1], counts) + turn * window
        sizes = np.minimum(np.repeat(bounds[1:], counts) - starts, window)
        return cls(starts, sizes, np.where(turn > 0, window - 1, 0))

    def take(self, members: Places) -> Blocks:
        return Blocks(*(array[members] for array in self))

    def windows(self) -> Segments:
        """The windows of each block in turn."""
        turn = Segments(np.zeros_like(self.sizes), self.sizes).positions()
        behind = np.maximum(np.repeat(self.behind, self.sizes) - turn, 0)
        return Segments(np.repeat(self.starts, self.sizes) - behind, behind + turn + 1)


def running_sum(terms: Array, axis: int) -> Array:
    """The cumulative sum along an axis, with rounding that grows slowly."""
    xp, n, before = namespace(terms), terms.shape[axis], (slice(None),) * axis
    if n <= _RUN:
        return xp.cumulative_sum(terms, axis=axis)
    outer, inner = terms.shape[:axis], terms.shape[axis + 1 :]
    filled = xp.concat([terms, xp.zeros_like(terms[(*before, slice(-n % _RUN), ...)])], axis=axis)
    within = xp.cumulative_sum(xp.reshape(filled, (*outer, -1, _RUN, *inner)), axis=axis + 1)
    totals = running_sum(within[(*before, slice(-1), slice(-1, None), ...)], axis)
    earlier = xp.concat([xp.zeros_like(totals[(*before, slice(1), ...)]), totals], axis=axis)
    return xp.reshape(within + earlier, filled.shape)[(*before, slice(n), ...)]


def _first_used(rows: Rows) -> tuple[Shift, Array]:
    """The first row that has weight, and for each row whether that one has been reached."""
    xp, used = namespace(rows), rows.weights != 0
    count = xp.cumulative_sum(xp.astype(used, xp.int32), axis=-1)
    first = used & (count == 1)
    x = xp.sum(xp.where(first[..., None], rows.X, 0.0), axis=-2)
    return Shift(x, xp.sum(xp.where(first, rows.y, 0.0), axis=-1)), count > 0


def merge_sides(
    own: Rows,
    earlier: Rows | None,
    running: Callable[[Rows, Shift], T],
    plus: Callable[[T, T], T],
    *,
    gaps: bool,
) -> tuple[Shift, T]:
    """The shift and the sums of each window, from the two sides that `by_block` gives.

    `running(rows, shift)` gives running sums, and `plus` adds two of its results. With `gaps`, a
    block's first rows may have no weight. Windows that end there are shifted to an earlier row.
    """
    xp, axis = namespace(own), own.axis

    def flip(arrays: Any) -> Any:
        return tree_map(lambda a: xp.flip(a, axis=axis), arrays)

    def for_each(shift: Shift) -> Shift:
        return tree_map(lambda a: xp.expand_dims(a, axis=axis), shift)

    def stretched(a: Array) -> Array:
        return xp.broadcast_to(a, (*a.shape[:axis], own.y.shape[-1], *a.shape[axis + 1 :]))

    shift, reached = _first_used(own) if gaps else (Shift(own.X[..., 0, :], own.y[..., 0]), None)
    sums, shifts = running(own, shift), for_each(shift)
    if earlier is not None:
        earlier = flip(earlier)
        sums = plus(sums, flip(running(earlier, shift)))
        if gaps:
            last = _first_used(earlier)[0]
            sums = select(xp, reached, sums, flip(running(earlier, last)))
            shifts = select(xp, reached, shifts, for_each(last))
    return tree_map(stretched, shifts), sums


def by_block(function: Callable[[Rows, Rows | None], T], rows: Rows, blocks: Blocks) -> T:
    """The results for all windows, where `function` gives (..., blocks, length, ...) for a bucket.

    It takes two batches: the blocks' own rows, and the rows behind them or None.
    """
    xp, axis, offsets = namespace(rows), rows.axis, np.cumsum(blocks.sizes) - blocks.sizes
    lengths = np.maximum(blocks.sizes, blocks.behind)

    def job(members: np.ndarray) -> tuple[Places, T]:
        (starts, sizes, behind), length = blocks.take(members), int(lengths[members].max())
        own = padded(rows, Segments(starts, sizes), length)
        earlier = padded(rows, Segments(starts - behind, behind), length) if behind.any() else None

        def flat(a: Array) -> Array:
            return xp.reshape(a, (*a.shape[:axis], len(members) * length, *a.shape[axis + 2 :]))

        result = tree_map(flat, function(own, earlier))
        if sizes.min() < length:
            result = take(result, Segments(np.arange(len(sizes)) * length, sizes).positions(), axis)
        return Segments(offsets[members], sizes).positions(), result

    jobs = buckets(lengths, most_rows(rows, row_width(rows) * (rows.X.shape[-1] + 1)))
    return collect(job, jobs, int(blocks.sizes.sum()), axis, rows)


def _running_products(rows: Rows, shift: Shift) -> CrossProducts:
    xp, (X, y) = namespace(rows), masked(rows, shift)
    D, y = design(X, shift, intercept=True), y - shift.y[..., None]
    left, weighted = D, y
    if rows.weights is not None:
        w = xp.where(rows.weights < 0, xp.nan, rows.weights)
        left, weighted = D * w[..., None], y * w
    terms = CrossProducts(left[..., None] * D[..., None, :], left * y[..., None], weighted * y)
    return tree_map(lambda part: running_sum(part, rows.axis), terms)


@kernel
def _merged_products(own: Rows, earlier: Rows | None, *, gaps: bool) -> tuple[Shift, CrossProducts]:
    return merge_sides(own, earlier, _running_products, add, gaps=gaps)


@named_pass
def window_products(rows: Rows, blocks: Blocks) -> tuple[Shift, CrossProducts]:
    """As `segment_products`, for the windows of some blocks. Each shift is a row of its window."""
    gaps = rows.weights is not None
    return by_block(lambda own, earlier: _merged_products(own, earlier, gaps=gaps), rows, blocks)
