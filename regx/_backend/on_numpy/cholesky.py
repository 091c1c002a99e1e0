"""Cholesky factors and their inverses in NumPy, which has no triangular solve."""

from __future__ import annotations

import functools

import numpy as np

from ..records import Array

SMALL = 12
"""Up to this order, arithmetic across a batch of matrices beats a LAPACK call for each."""

_BORDERED = 2**15
"""Up to about this many operations, one LAPACK call on twice the order beats several on less."""


def across_batch(G: Array) -> tuple[Array, Array]:
    """Eliminate in all the matrices at once, with the batch varying fastest in memory."""
    p = G.shape[-1]
    work = np.zeros((p, 2 * p, *G.shape[-3::-1]), G.dtype)
    work[:, :p] = G.T
    for j in range(p):
        work[j, :j] = 0
        work[j, p + j] = 1
        row = work[j, j : p + j + 1]
        row /= np.sqrt(row[0])
        work[j + 1 :, j + 1 : p + j + 1] -= row[1 : p - j, None] * row[1:]
    return work[:, :p].T.mT, work[:, p:].T


@functools.cache
def _border(p: int) -> Array:
    # The corner outweighs any inverse worth having, and is too small to breed slow subnormals.
    return np.eye(2 * p, k=-p) + np.diag(np.full(2 * p, 1e150))


def _bordered(G: Array) -> tuple[Array, Array]:
    """[[G, I], [I, ∞I]] has the lower factor [[R', 0], [R⁻¹, ·]]."""
    p = G.shape[-1]
    bordered = np.empty((*G.shape[:-2], 2 * p, 2 * p))
    bordered[...] = _border(p)
    bordered[..., :p, :p] = G
    L = np.linalg.cholesky(bordered)
    return L[..., :p, :p].mT.astype(G.dtype), L[..., p:, :p].astype(G.dtype)


def _invert(R: Array) -> Array:
    """Invert upper triangles by doubling: all the diagonal blocks of one size in one step."""
    *batch, p, _ = R.shape
    order = 1 << (p - 1).bit_length()
    S = np.zeros((*batch, order, order), R.dtype)
    S[..., :p, :p] = R
    diagonal = np.einsum("...ii->...i", S)
    diagonal[..., p:] = 1
    diagonal **= -1
    for half in (1 << level for level in range(order.bit_length() - 1)):
        grid = S.reshape(*batch, -1, 2 * half, order // (2 * half), 2 * half)
        blocks = np.einsum("...iaib->...iab", grid)
        corner = blocks[..., :half, half:]
        product = np.multiply if half == 1 else np.matmul
        first, last = blocks[..., :half, :half], blocks[..., half:, half:]
        corner[...] = -product(product(first, corner), last)
    return S[..., :p, :p]


def by_lapack(G: Array) -> tuple[Array, Array]:
    """Factorise one matrix after another."""
    try:
        if G.size * G.shape[-1] <= _BORDERED:
            return _bordered(G)
        R = np.linalg.cholesky(G, upper=True)
    except np.linalg.LinAlgError:  # One failure loses the whole batch.
        return across_batch(G) if G.size > G.shape[-1] ** 2 else (G * np.nan, G * np.nan)
    return R, _invert(R)
