"""`Backend.doubled_products` and `Backend.sweep` by compiled kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..records import Array
from ..rows import Rows, Shift
from ..threads import GROUPS
from .fused import Batch, in_parallel
from .kernels import doubled, tiles
from .kernels.vectors import LANES

_SHARE = 2**22
"""The products whose sum repays waking a thread."""

_MOST_SUMS = 2**21
"""The numbers that the pieces' own sums may take up."""


def doubled_products(rows: Rows, shift: Shift, scales: Any, *, intercept: bool) -> Any:
    shape, (n, k) = rows.X.shape[:-2], rows.X.shape[-2:]
    others = (*rows[1:4], shift.x, shift.include, scales.x)
    if rows.X.dtype != float or any(a is not None and a.shape[:-1] != shape for a in others):
        return None
    count, c = math.prod(shape), intercept + k + 1
    batch = Batch(shape, shape, count, 1)
    at, units = np.empty((*shape, k + 1)), np.empty((*shape, k + 2))
    at[..., :k], at[..., k] = shift[:2]
    units[..., :k], units[..., k], units[..., k + 1] = scales
    pieces = max(min(n * c * c // _SHARE, GROUPS // count, max(_MOST_SUMS // c**2 // 2, 1) * 2), 1)
    hi, lo = np.empty((2, count, pieces, c, c))
    arrays = (
        batch.by_design(rows.X, 2, float),
        batch.by_design(rows.y, 1, float),
        batch.by_design(rows.weights, 1, float),
        batch.by_design(rows.complete, 1, bool),
        batch.by_design(shift.include, 1, bool),
        at.reshape(count, -1),
        units.reshape(count, -1),
    )

    def run(first: int, stop: int) -> None:
        work = tiles.aligned(doubled.SUMS + 3 * c, c + -c % LANES)
        doubled.products(*arrays, hi, lo, work, int(intercept), first, stop)

    in_parallel(run, count * pieces, count * n * c * c // 16)
    return [(hi[:, i].reshape(*shape, c, c), lo[:, i].reshape(*shape, c, c)) for i in range(pieces)]


def sweep(products: Any, lengths: Array, tolerance: float) -> Any:
    xx, xy, yy = products
    (*designs, p), shape = lengths.shape, yy[0].shape
    count = math.prod(designs)
    if not count or (count > 1 and tuple(designs) != shape) or xx[0].shape[:-1] != lengths.shape:
        return None
    r, width = math.prod(shape) // count, p + -p % LANES
    work = tiles.aligned(count * 2 * (p + r), width).reshape(count, 2, p + r, width)
    squares, effects = np.empty((count, 2, r)), np.zeros((count, r, p))
    aliased = np.zeros((count, p), bool)
    for i in (0, 1):
        work[:, i, :p, :p] = xx[i].reshape(count, p, p)
        work[:, i, p:, :p] = xy[i].reshape(count, r, p)
        squares[:, i] = yy[i].reshape(count, r)
    doubled.sweep(work, lengths.reshape(count, p), float(tolerance), squares, effects, aliased)
    swept = (
        [work[:, i, :p, :p].reshape(*designs, p, p) for i in (0, 1)],
        [work[:, i, p:, :p].reshape(*shape, p) for i in (0, 1)],
        [squares[:, i].reshape(shape) for i in (0, 1)],
    )
    return swept, effects.reshape(*shape, p), aliased.reshape(*designs, p)
