"""The passes over groups and windows by compiled kernels. See `fused` for the conventions."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..passes import CrossProducts
from ..records import Array
from ..rows import Rows, Shift
from ..windows import Blocks
from .fused import Batch, batch_of, sum_products
from .kernels import tiles, windows


def _by_design(batch: Batch, sums: Array) -> Array:
    """(..., segments, ...) from (designs, segments, ...)."""
    return sums.reshape(batch.designs + sums.shape[1:])


def _by_response(batch: Batch, sums: Array) -> Array:
    """(..., segments, ...) from (designs, segments, responses, ...)."""
    sums = sums.swapaxes(1, 2)
    return sums.reshape(batch.shape + sums.shape[2:])


def _arranged(batch: Batch, dtype: Any, x: Array, y: Array, *sums: Array) -> Any:
    shift = (a.astype(dtype, copy=False) for a in (_by_design(batch, x), _by_response(batch, y)))
    xy, yy = (_by_response(batch, part) for part in sums[1:])
    return Shift(*shift), CrossProducts(_by_design(batch, sums[0]), xy, yy)


def segment_products(rows: Rows, bounds: np.ndarray) -> Any:
    unknown = Shift(None, None)
    if (batch := batch_of(rows, unknown)) is None:
        return None
    sums = sum_products(batch, rows, unknown, intercept=True, wanted="xx xy", bounds=bounds)
    return _arranged(batch, rows.X.dtype, *sums[:5])


def window_products(rows: Rows, blocks: Blocks) -> Any:
    if (batch := batch_of(rows, Shift(None, None))) is None:
        return None
    dtype, p, count = rows.X.dtype, rows.X.shape[-1] + 1, int(blocks.sizes.sum())
    columns = p + batch.responses
    # The algebra on many small problems is fastest with the windows varying fastest in memory.
    shift = np.zeros((batch.count, columns - 1, count), dtype).mT
    sums = np.zeros((batch.count, p + 1, columns, count)).swapaxes(1, 3)
    carried, work = np.empty((2, columns, p + 1)), np.empty((columns, tiles.ROWS))
    for *design, own_shift, own_sums in zip(
        batch.by_design(rows.X, 2, dtype),
        batch.by_response(rows.y, dtype).mT,
        batch.by_design(rows.weights, 1, dtype),
        batch.by_design(rows.complete, 1, bool),
        shift,
        sums,
        strict=True,
    ):
        windows.window_products(*design, *blocks, own_shift, own_sums, carried, work)
    for u in range(p - 1):
        sums[..., u, u + 1 : p] = sums[..., u + 1 : p, u]
    products = sums[..., :p, :p], sums[..., p:, :p], sums[..., p:, p]
    return _arranged(batch, dtype, shift[..., : p - 1], shift[..., p - 1 :], *products)


PASSES = {function.__name__: function for function in (segment_products, window_products)}
