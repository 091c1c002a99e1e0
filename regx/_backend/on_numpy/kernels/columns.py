"""The products of the columns of a wide matrix with a few vectors, and with themselves."""

from __future__ import annotations

import numpy as np

from ...records import Array
from .compiling import compiled
from .tiles import ROWS
from .vectors import LANES, add_gram, load, multiply_add, prefetch, repeat, store

_RUN = 32 * ROWS
"""The rows whose tiles are added in sequence. An output is the sum of such runs."""


@compiled(writes="out work")
def column_products(
    G: Array, shift: Array, vectors: Array, weights: Array, out: Array, work: Array, lead: int
) -> None:
    """Add to `out` (q + 1, m) the products of G - shift with `vectors` (q, n), then its squares.

    `work` has ROWS + `lead` + 2 rows. Its tile holds the vectors in the first `lead` columns, and a
    strip of G in the rest. Both widths are multiples of `LANES`. `weights` may be empty.
    """
    (n, m), q, strip = G.shape, len(vectors), work.shape[1] - lead
    squares, origin, zero = ROWS + lead, ROWS + lead + 1, repeat(0.0)
    by_rows, line = abs(G.strides[0]) > abs(G.strides[1]), max(64 // G.itemsize, 1)
    for first in range(0, m, strip):
        width = min(strip, m - first)
        for j in range(width):
            work[origin, lead + j] = shift[first + j]
        for run in range(0, n, _RUN):
            for j in range(lead, lead + width, LANES):
                for u in range(ROWS, origin):
                    store(work, u, j, zero)

            for start in range(run, min(run + _RUN, n), ROWS):
                count = min(ROWS, n - start)
                for u in range(q):
                    for i in range(count):
                        work[i, u] = vectors[u, np.uintp(start + i)]
                for i in range(count if by_rows else 0):
                    for j in range(0, width, line):
                        prefetch(G, start + i, first + j, 4 * G.strides[0])
                    for j in range(width):
                        work[i, np.uintp(lead + j)] = G[np.uintp(start + i), np.uintp(first + j)]
                for j in range(0 if by_rows else width):
                    for i in range(0, count, line):
                        prefetch(G, start + i, first + j, ROWS * G.strides[0])
                    for i in range(count):
                        work[i, np.uintp(lead + j)] = G[np.uintp(start + i), np.uintp(first + j)]

                for j in range(lead, lead + width, LANES):
                    at, one, two = load(work, origin, j), zero, zero
                    for i in range(count):  # Taking turns, the sums need not wait for each other.
                        g = load(work, i, j) - at
                        store(work, i, j, g)
                        left = g * repeat(weights[start + i]) if len(weights) else g
                        one, two = two, multiply_add(left, g, one)
                    store(work, squares, j, load(work, squares, j) + (one + two))
                    for u in range(0, lead, LANES):
                        add_gram(work, ROWS, 0, u, j, count)

            for u in range(q + 1):
                for j in range(width):
                    out[u, first + j] += work[ROWS + u if u < q else squares, lead + j]
