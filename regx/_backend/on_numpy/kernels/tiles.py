"""A tile: a few rows of [1, X, y], shifted, in float64, and small enough to stay in the cache.

A kernel's `work` array starts with the tile. Its other rows are named here. Its width is a multiple
of `LANES`, and the columns that are left over hold zeros.

The kernels pass offsets where they could pass slices, since slices are slow to compile.
"""

from __future__ import annotations

import numpy as np

from ...records import Array
from . import vectors
from .compiling import subroutine
from .vectors import LANES, load, multiply_add, prefetch, repeat, store

ROWS = 64
"""The rows of a tile are added in sequence, as the guards assume of about this many."""

TRANSFORMED = ROWS
"""The first row of a second tile, for D·basis."""

SHIFT, USED, COEF, CHECKSUM = range(2 * ROWS, 2 * ROWS + 4)
"""Rows with a number for each column. The column of ones is zeros less a shift of -1."""

BASIS = CHECKSUM + 1
"""The first row of a square matrix."""


def workspace(columns: int, *, squares: int) -> Array:
    """A `work` array with room for some square matrices. Its rows start on cache lines."""
    width = -(-columns // LANES) * LANES
    size = (BASIS + squares * width) * width
    memory = np.zeros(size + LANES)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + size].reshape(-1, width)


@subroutine
def set_design(work: Array, lead: int, k: int, include: Array, coef: Array, basis: Array) -> bool:
    """Store one design's operands, which may be empty. Say if the basis is upper triangular."""
    work[SHIFT, 0] = -lead
    for j in range(k):
        work[USED, lead + j] = len(include) == 0 or include[j]
    for j in range(len(coef)):
        work[COEF, j] = coef[j]
    triangular = True
    for u in range(len(basis)):
        for v in range(len(basis)):
            work[BASIS + u, v] = basis[u, v]
            triangular &= (v >= u) | (basis[u, v] == 0)
    vectors.keep_small()
    return triangular


@subroutine
def read(
    work: Array,
    X: Array,
    Y: Array,
    complete: Array,
    lead: int,
    y_first: int,
    y_count: int,
    start: int,
    step: int,
    m: int,
) -> None:
    """Fill the tile from `m` rows of X (n, k) and of some columns of Y. `complete` may be empty."""
    p = lead + X.shape[1]
    done = p if X.strides[1] == X.itemsize else 0
    for j in range(0, done, LANES):
        used, shift = load(work, USED, j), load(work, SHIFT, j)
        for i in range(m):
            row = start + i * step
            prefetch(X, row, j - lead)
            store(work, i, j, vectors.load_where(X, row, j - lead, used) - shift)
    for j in range(done, p + y_count):
        source, column = (X, j - lead) if j < p else (Y, y_first + j - p)
        at = work[SHIFT, j]
        if j < p and work[USED, j] == 0:
            for i in range(m):
                work[np.uintp(i), np.uintp(j)] = -at
        else:
            vectors.subtract_column(work, j, source, column, start, step, m, at)
    for i in range(m if len(complete) else 0):
        if not complete[start + i * step]:
            for j in range(0, work.shape[1], LANES):
                store(work, i, j, repeat(0.0) - load(work, SHIFT, j))


@subroutine
def dot(work: Array, i: int, other: int) -> float:
    """The sum of the products of two rows of `work`."""
    sums = repeat(0.0)
    for j in range(0, work.shape[1], LANES):
        sums = multiply_add(load(work, i, j), load(work, other, j), sums)
    return vectors.total(sums)


@subroutine
def transform(work: Array, m: int, p: int, triangular: bool) -> None:
    """Set the second tile to the first p columns of the first, times the basis."""
    for j in range(0, p, LANES):
        depth = j + LANES if triangular and j + LANES < p else p
        for i in range(0, m, LANES):
            vectors.set_product(work, TRANSFORMED, BASIS, i, j, depth)
