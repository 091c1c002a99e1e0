"""Projections among groups of short vectors on the host, for loops that Numba may compile.

The vectors are the rows of a matrix, and group g is rows `starts[g]` to `starts[g + 1]`. Only the
rows of the listed `groups` are meaningful afterwards. Compiled code calls the loops of
`kernels/projections.py` in place of these functions.
"""

from __future__ import annotations

import numpy as np

TINY = float(np.finfo(float).tiny)


def project_out(
    source: np.ndarray, target: np.ndarray, starts: np.ndarray, groups: np.ndarray, pivot: int
) -> None:
    """Set `target` to `source` less its projection on the orthonormal group `pivot`.

    Each of the `groups` is then made orthonormal. A `pivot` of -1 projects on nothing.
    """
    basis = source[starts[pivot] : starts[pivot + 1]]
    np.subtract(source, source @ basis.T @ basis, out=target)
    target /= np.sqrt(np.vecdot(target, target) + TINY)[:, None]
    if len(starts) <= len(target):
        for g in groups[starts[groups + 1] - starts[groups] > 1]:
            rows = target[starts[g] : starts[g + 1]]
            rows[:] = np.linalg.qr(rows.T)[0].T


def explained(
    bases: np.ndarray, starts: np.ndarray, groups: np.ndarray, v: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[g]` to the squared length of the projection of `v` on each orthonormal group."""
    np.add.reduceat((bases @ v) ** 2, starts[:-1], out=out)


def residual(basis: np.ndarray, v: np.ndarray, out: np.ndarray) -> float:
    """Set `out` to `v` less its projection on an orthonormal `basis`; return its squared length."""
    np.subtract(v, basis @ v @ basis, out=out)
    return out @ out


def eigenvalue_bound(
    vectors: np.ndarray, starts: np.ndarray, groups: np.ndarray, work: np.ndarray
) -> float:
    """An upper bound on the eigenvalues of the Gram matrix I + E of the groups' unit vectors.

    It is 1 plus the 8th root of the trace of E⁸. `work` is room for two such matrices.
    """
    rows = vectors[[r for g in groups for r in range(starts[g], starts[g + 1])]]
    power = rows @ rows.T - np.eye(len(rows))
    power = power @ power
    power = (power @ power).ravel()
    return 1 + (power @ power) ** (1 / 8)
