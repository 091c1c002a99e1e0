"""The passes over groups, windows and columns by compiled kernels, arranged as in `fused`."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..passes import CrossProducts
from ..records import Array
from ..rows import Rows, Shift
from ..segments import take
from ..windows import Blocks
from .fused import NO_SHIFT, Batch, batch_of, sum_products
from .kernels import columns, doubled, tiles, windows
from .kernels.vectors import LANES

_COLUMN_TYPES = np.float64, np.float32, np.int8, np.uint8
"""Each dtype costs a compilation, so the rare ones are left to NumPy."""

_MODERATE = 2.0**100
"""Values within this factor of 1 need no scaling for doubled precision."""

_MOST_VECTORS = 64
"""With more, BLAS is faster and the converted copy costs little beside it."""


def _arranged(batch: Batch, dtype: Any, x: Array, y: Array, *sums: Array) -> Any:
    """The shift and the cross products, with the segments as their last batch axis."""
    x, xx = batch.of_designs(x), batch.of_designs(sums[0])
    y, xy, yy = (batch.of_responses(part.swapaxes(1, 2)) for part in (y, *sums[1:]))
    shift = Shift(x.astype(dtype, copy=False), y.astype(dtype, copy=False))
    return shift, CrossProducts(xx, xy, yy)


def segment_products(rows: Rows, bounds: np.ndarray) -> Any:
    if (batch := batch_of(rows)) is None:
        return None
    sums = sum_products(batch, rows, NO_SHIFT, intercept=True, wanted="xx xy", bounds=bounds)
    return _arranged(batch, rows.X.dtype, *sums[:5])


def _of_windows(batch: Batch, dtype: Any, shift: Array, sums: Array) -> Any:
    """The shift and the cross products, from the arrays that a kernel for windows fills."""
    p = sums.shape[-1] - 1
    for u in range(p - 1):
        sums[..., u, u + 1 : p] = sums[..., u + 1 : p, u]
    products = sums[..., :p, :p], sums[..., p:, :p], sums[..., p:, p]
    return _arranged(batch, dtype, shift[..., : p - 1], shift[..., p - 1 :], *products)


def window_products(rows: Rows, blocks: Blocks) -> Any:
    if (batch := batch_of(rows)) is None:
        return None
    dtype, p, count = rows.X.dtype, rows.X.shape[-1] + 1, int(blocks.sizes.sum())
    width = p + batch.responses
    # The algebra on many small problems is fastest with the windows varying fastest in memory.
    shift = np.zeros((batch.count, width - 1, count), dtype).mT
    sums = np.zeros((batch.count, p + 1, width, count)).swapaxes(1, 3)
    carried, work = np.empty((2, width, p + 1)), np.empty((width, tiles.ROWS))
    for *design, own_shift, own_sums in zip(*batch.rows(rows), shift, sums, strict=True):
        windows.window_products(*design, *blocks, own_shift, own_sums, carried, work)
    return _of_windows(batch, dtype, shift, sums)


def _is_moderate(values: Array) -> bool:
    sizes = np.abs(values, dtype=float)
    return not (((sizes < 1 / _MODERATE) & (sizes > 0)) | (sizes > _MODERATE)).any()


def doubled_window_products(rows: Rows, blocks: Blocks, *, intercept: bool) -> Any:
    """The shift of each window, and its unscaled cross products as pairs (hi, lo)."""
    first, stop = (blocks.starts - blocks.behind).min(), (blocks.starts + blocks.sizes).max()
    read = take(rows, slice(first, stop), rows.axis)
    batch = batch_of(rows)
    if batch is None or not all(_is_moderate(a) for a in read[:3] if a is not None):
        return None
    p, count = rows.X.shape[-1] + 1, int(blocks.sizes.sum())
    width = p + batch.responses
    shift = np.zeros((batch.count, width - 1, count)).mT
    sums = np.zeros((2, batch.count, p + 1, width, count + LANES))
    work = tiles.aligned(doubled.COLUMNS + 4 * width, tiles.ROWS + LANES)
    work[doubled.COUNTING] = range(work.shape[1])
    scratch = np.empty((width, p + 1, 2)), work
    for *design, _, own_shift, hi, lo in zip(*batch.rows(rows), shift, *sums, strict=True):
        windows.doubled_window_products(*design, *blocks, own_shift, hi, lo, *scratch, intercept)
    sums = sums[..., :count].swapaxes(2, 4)
    (at, hi), (_, lo) = (_of_windows(batch, float, shift, part) for part in sums)
    return at, list(zip(hi, lo, strict=True))


def column_products(G: Array, shift: Array, vectors: Array, weights: Array | None) -> Any:
    if G.dtype not in _COLUMN_TYPES or len(vectors) > _MOST_VECTORS:
        return None
    if weights is not None and len(weights) > 1:
        return None
    lead, out = -(-len(vectors) // LANES) * LANES, np.zeros((len(vectors) + 1, G.shape[1]))
    strip = 256 if abs(G.strides[0]) > abs(G.strides[1]) else 48
    work = tiles.aligned(tiles.ROWS + lead + 2, tiles.odd_lines(lead + strip))
    others = shift, vectors, np.empty(0) if weights is None else weights[0]
    columns.column_products(G, *(np.asarray(a, float) for a in others), out, work, lead)
    out = out.astype(shift.dtype, copy=False)
    return out[:-1], out[-1:]


PASSES = {
    function.__name__: function
    for function in (segment_products, window_products, doubled_window_products, column_products)
}
