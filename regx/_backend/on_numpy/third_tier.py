"""The sums of products and the elimination of `_solve/extended.py`, by compiled kernels."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..records import Array
from ..rows import Rows, Shift
from ..threads import GROUPS
from .cholesky import SMALL
from .fused import Batch, in_parallel
from .kernels import doubled, tiles
from .kernels.vectors import LANES

_SHARE = 2**22
"""The products whose sum repays waking a thread."""

_MOST_SUMS = 2**21
"""The numbers that the pieces' own sums may take up."""


def doubled_products(rows: Rows, shift: Shift, scales: Any, *, intercept: bool) -> Any:
    """The Gram matrix of the scaled [D, y], as pairs (hi, lo) that are yet to be added."""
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
    include = batch.by_design(shift.include, 1, bool)
    arrays = *batch.rows(rows), include, at.reshape(count, -1), units.reshape(count, -1)

    def run(first: int, stop: int) -> None:
        work = tiles.aligned(doubled.SUMS + 3 * c, c + -c % LANES)
        doubled.products(*arrays, hi, lo, work, int(intercept), first, stop)

    in_parallel(run, count * pieces, count * n * c * c // 16)
    return [(hi[:, i].reshape(*shape, c, c), lo[:, i].reshape(*shape, c, c)) for i in range(pieces)]


def _sweep_in_lanes(products: Any, lengths: Array, tolerance: float) -> Any:
    """`sweep` for many small designs. The problems vary fastest in the memory of the results."""
    *shape, p = lengths.shape
    count, c = math.prod(shape), p + 1

    def by_problem(rows: Array, *own: int) -> Array:
        return rows[:, :count].T.reshape(*shape, *own)

    memory = tiles.aligned(2 * c * c + 3 * p, tiles.odd_lines(count))
    work, (sizes, effects, kept) = memory[3 * p :], np.split(memory[: 3 * p], 3)
    halves = [by_problem(half, c, c) for half in np.split(work, 2)]
    for G, xx, xy, yy in zip(halves, *products, strict=True):
        G[..., :p, :p], G[..., :p, p], G[..., p, p] = xx, xy, yy
    by_problem(sizes, p)[...] = lengths
    doubled.sweep_in_lanes(work, sizes, float(tolerance), effects, kept)
    swept = [
        [G[at] for G in halves] for at in (np.s_[..., :p, :p], np.s_[..., p, :p], np.s_[..., p, p])
    ]
    return swept, by_problem(effects, p), by_problem(kept, p) == 0


def sweep(products: Any, lengths: Array, tolerance: float) -> Any:
    """The swept products as pairs (hi, lo), the effects, and which columns are aliased."""
    xx, xy, yy = products
    (*designs, p), shape = lengths.shape, yy[0].shape
    count = math.prod(designs)
    if not count or (count > 1 and tuple(designs) != shape) or xx[0].shape[:-1] != lengths.shape:
        return None
    if count >= 4 * LANES and p <= SMALL:
        return _sweep_in_lanes(products, lengths, tolerance)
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


PASSES = {function.__name__: function for function in (doubled_products, sweep)}
