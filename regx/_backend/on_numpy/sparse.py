"""The Schur complement of factors' dummies as a sparse matrix, for poorly connected factors.

They need hundreds of iterations. But few of their rows link different levels, so the complement
is far smaller than the rows, and often it can be factorised.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from ..dummies import Complement, Dummies, Operator
from ..records import Array

_MOST_TERMS = 16
"""For each row of the data: the products that forming the complement may take."""

_MOST_BAND = 8
"""For each row of the data: the entries that a banded factor may have."""

_SMALL = 2**22
"""Work of this size is allowed for any number of rows."""

_RIDGE = 2.0**-40
"""This share of each level's weight makes the complement regular, despite its rounding."""

_STEPS = 4
"""Each shrinks the error by the ratio of the ridge to the least eigenvalue that is not zero."""


def _complement(D: Dummies, most: int) -> Any:
    """B'WB - B'WA(A'WA)⁻¹A'WB, or None if it takes over `most` products."""
    codes, counts, n = D.codes, D.counts, len(D.codes[0])
    weights = np.ones(n) if D.weights is None else D.weights.astype(float, copy=False)

    def cross(f: int, g: int) -> Any:
        if f == g:
            return sparse.diags_array(np.bincount(codes[f], weights, counts[f]))
        return sparse.csr_array((weights, (codes[f], codes[g])), shape=(counts[f], counts[g]))

    others = range(1, len(codes))
    links = sparse.hstack([cross(0, g) for g in others], format="csr")
    if np.square(np.diff(links.indptr), dtype=float).sum() > most:
        return None
    totals = links.sum(axis=1) / len(others)
    inverse = sparse.diags_array(1 / np.where(totals == 0, 1, totals))
    upper = {(f, g): cross(f, g) for f in others for g in others if f <= g}
    own = sparse.block_array(
        [[upper[f, g] if f <= g else upper[g, f].T for g in others] for f in others]
    )
    return sparse.csr_array(own - links.T @ (inverse @ links))


def _banded_solver(matrix: Any, totals: Array, most: int) -> Operator | None:
    """A solution by Cholesky's factor, if some order of the levels makes the band narrow.

    The matrix is singular. It is factorised with a ridge, whose bias further steps remove.
    """
    ridge = sparse.diags_array(np.where(totals == 0, 1, _RIDGE * totals))
    order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
    lower = sparse.tril((matrix + ridge)[order][:, order], format="coo")
    depth = lower.row - lower.col
    if (int(depth.max()) + 1) * len(order) > most:
        return None
    band = np.zeros((depth.max() + 1, len(order)), order="F")
    band[depth, lower.col] = lower.data
    factor, failed = lapack.dpbtrf(band, lower=True, overwrite_ab=True)

    sets = connected_components(matrix, directed=False)[1]
    share = totals / np.maximum(np.bincount(sets, totals), np.finfo(float).tiny)[sets]

    def solve(target: Array) -> Array:
        # A connected set's targets add up to zero, but for rounding that would be magnified.
        target = target - np.array([np.bincount(sets, own)[sets] * share for own in target.T]).T
        solution = np.zeros(target.shape)
        for _ in range(_STEPS):
            residual = target - matrix @ solution
            solution[order] += lapack.dpbtrs(factor, residual[order], lower=True)[0]
        return solution

    return None if failed else solve


def sparse_complement(D: Dummies) -> Complement | None:
    """`Dummies.formed`."""
    n = D.codes[0].shape[-1]
    if D.totals.ndim > 2 or (matrix := _complement(D, _MOST_TERMS * n + _SMALL)) is None:
        return None
    totals = D.split(D.totals)[1][:, 0].astype(float)
    solve = _banded_solver(matrix, totals, _MOST_BAND * n + _SMALL)
    # For a level that no row links to another, the diagonal is only rounding error.
    diagonal = np.where(totals == 0, 1, np.maximum(matrix.diagonal(), totals / 1024))[:, None]

    def like_its_input(function: Operator) -> Operator:
        return lambda table: np.asarray(function(table), table.dtype, order="F")

    product, precondition = map(like_its_input, (matrix.__matmul__, lambda table: table / diagonal))
    return Complement(product, precondition, None if solve is None else like_its_input(solve))
