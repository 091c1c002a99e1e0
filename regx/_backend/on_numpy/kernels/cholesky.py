"""Cholesky factors and their inverses for a batch, with one matrix in each lane of a vector."""

from __future__ import annotations

import numpy as np

from ...records import Array
from .compiling import compiled
from .vectors import LANES, load, multiply_add, repeat, square_root, store


@compiled(writes="R R_inv work")
def factorise(G: Array, R: Array, R_inv: Array, work: Array) -> None:
    """Set the upper triangles of `R` and `R_inv`, all (count, p, p). `work` is (p, p · LANES).

    It holds R on and above the diagonal, and the transposed inverse below.
    """
    count, p = G.shape[0], G.shape[1]
    for first in range(0, count, LANES):
        lanes = range(np.uintp(min(LANES, count - first)))
        b = np.uintp(first)
        for u in range(np.uintp(p)):
            for v in range(u, np.uintp(p)):
                for lane in lanes:
                    work[u, v * np.uintp(LANES) + lane] = G[b + lane, u, v]
        for j in range(p):
            # Row j of [R⁻ᵀ, R] is that of [I, G], less multiples of the rows above it.
            for v in range(j):
                store(work, j, v * LANES, repeat(0.0))
            for i in range(j):
                multiple = repeat(0.0) - load(work, i, j * LANES)
                store(work, j, i * LANES, multiple / load(work, i, i * LANES))
                for v in range(0, i * LANES, LANES):
                    store(work, j, v, multiply_add(multiple, load(work, i, v), load(work, j, v)))
                for v in range(j * LANES, p * LANES, LANES):
                    store(work, j, v, multiply_add(multiple, load(work, i, v), load(work, j, v)))
            root = square_root(load(work, j, j * LANES))
            for v in range(0, p * LANES, LANES):
                store(work, j, v, load(work, j, v) / root)
        for u in range(np.uintp(p)):
            for v in range(u, np.uintp(p)):
                for lane in lanes:
                    entry = work[u, v * np.uintp(LANES) + lane]
                    R[b + lane, u, v] = entry
                    R_inv[b + lane, u, v] = (
                        work[v, u * np.uintp(LANES) + lane] if v > u else 1 / entry
                    )
