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
from .vectors import LANES, load, multiply_add, repeat, store

ROWS = 64
"""The rows of a tile are added in sequence, as the guards assume of about this many."""

TRANSFORMED = ROWS
"""The first row of a second tile, for D·basis."""

SHIFT, USED, COEF, CHECKSUM, SQUARES = range(2 * ROWS, 2 * ROWS + 5)
"""Rows with a number for each column. The column of ones is zeros less a shift of -1."""

BASIS = SQUARES + 1
"""The first row of a square matrix."""

_AHEAD = 256
"""How many rows before they are needed the rows are requested from memory."""


def workspace(columns: int, *, squares: int) -> Array:
    """A `work` array with room for some square matrices."""
    width = -(-columns // LANES) * LANES
    return aligned(BASIS + squares * width, width)


def aligned(height: int, width: int) -> Array:
    """A matrix of zeros whose rows start on cache lines, if its width is a multiple of `LANES`."""
    size = height * width
    memory = np.zeros(size + LANES)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + size].reshape(height, width)


def odd_lines(columns: int) -> int:
    """A width of an odd number of cache lines, with which a column fills the cache evenly."""
    return (-(-columns // LANES) | 1) * LANES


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
    j = 0
    while j < p + y_count:
        source, column = (X, j - lead) if j < p else (Y, y_first + j - p)
        (down, across), size = source.strides, source.itemsize
        # The next rows may be those of the next design, or of the next responses.
        ahead = _AHEAD * down if j < p or y_count == 1 or len(Y) > 2 * _AHEAD else y_count * across
        whole = j % LANES == 0 and (j < p or j + LANES <= p + y_count) and source.shape[1] > 0
        if whole and (across == size or (down == size and step == 1)):
            used, shift = load(work, USED, j) if j < p else repeat(1.0), load(work, SHIFT, j)
            if across == size:
                for i in range(m):
                    row = start + i * step
                    vectors.prefetch(source, row, column, ahead)
                    store(work, i, j, vectors.load_where(source, row, column, used) - shift)
            else:
                vectors.transpose(work, j, source, start, column, m, ahead, used, shift)
            j = p if j < p < j + LANES else j + LANES
            continue
        at, place = work[SHIFT, j], np.uintp(j)
        if j < p and work[USED, j] == 0:
            for i in range(m):
                work[np.uintp(i), place] = -at
        else:
            for i in range(m):
                work[np.uintp(i), place] = source[np.uintp(start + i * step), np.uintp(column)] - at
            for i in range(0, m, LANES):
                vectors.prefetch(source, start + i, column, ahead)
        j += 1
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
