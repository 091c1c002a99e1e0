"""Projections among groups of short vectors on the host, for loops that Numba may compile.

The vectors are the rows of a matrix, and group g is rows `starts[g]` to `starts[g + 1]`. Each
primitive has a NumPy form, which Python calls, and a loop, which compiled code calls. Only the
rows of the listed `groups` are meaningful afterwards.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

_TINY = float(np.finfo(float).tiny)


def project_out(
    source: np.ndarray, target: np.ndarray, starts: np.ndarray, groups: np.ndarray, pivot: int
) -> None:
    """Set `target` to `source` less its projection on the orthonormal group `pivot`.

    Each of the `groups` is then made orthonormal. A `pivot` of -1 projects on nothing.
    """
    basis = source[starts[pivot] : starts[pivot + 1]]
    np.subtract(source, source @ basis.T @ basis, out=target)
    target /= np.sqrt(np.vecdot(target, target) + _TINY)[:, None]
    if len(starts) <= len(target):
        for g in groups[starts[groups + 1] - starts[groups] > 1]:
            rows = target[starts[g] : starts[g + 1]]
            rows[:] = np.linalg.qr(rows.T)[0].T


def _project_out(source, target, starts, groups, pivot):  # type: ignore[no-untyped-def]
    m = source.shape[1]
    for g in groups:
        for r in range(starts[g], starts[g + 1]):
            for c in range(m):
                target[r, c] = source[r, c]
            for b in range(starts[pivot], starts[pivot + 1]):
                _subtract_projection(target, r, source, b)
            for _ in range(2):
                for b in range(starts[g], r):
                    _subtract_projection(target, r, target, b)
            scale = 1 / np.sqrt(_dot(target, r, target, r) + _TINY)
            for c in range(m):
                target[r, c] *= scale


def explained(
    bases: np.ndarray, starts: np.ndarray, groups: np.ndarray, v: np.ndarray, out: np.ndarray
) -> None:
    """Set `out[g]` to the squared length of the projection of `v` on each orthonormal group."""
    np.add.reduceat((bases @ v) ** 2, starts[:-1], out=out)


def _explained(bases, starts, groups, v, out):  # type: ignore[no-untyped-def]
    for g in groups:
        out[g] = 0.0
        for r in range(starts[g], starts[g + 1]):
            product = 0.0
            for c in range(len(v)):
                product += bases[r, c] * v[c]
            out[g] += product * product


def residual(basis: np.ndarray, v: np.ndarray, out: np.ndarray) -> float:
    """Set `out` to `v` less its projection on an orthonormal `basis`; return its squared length."""
    np.subtract(v, basis @ v @ basis, out=out)
    return out @ out


def _residual(basis, v, out):  # type: ignore[no-untyped-def]
    for c in range(len(v)):
        out[c] = v[c]
    row = out.reshape(1, -1)
    for b in range(len(basis)):
        _subtract_projection(row, 0, basis, b)
    return _dot(row, 0, row, 0)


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


def _eigenvalue_bound(vectors, starts, groups, work):  # type: ignore[no-untyped-def]
    n = 0
    for g in groups:
        n += starts[g + 1] - starts[g]
    first, second = work[0, : n * n].reshape(n, n), work[1, : n * n].reshape(n, n)
    i = 0
    for g in groups:
        for r in range(starts[g], starts[g + 1]):
            work[1, i], first[i, i] = r, 0.0
            for j in range(i):
                first[i, j] = first[j, i] = _dot(vectors, r, vectors, int(work[1, j]))
            i += 1
    total = 0.0
    for i in range(n):
        for j in range(i + 1):
            second[i, j] = second[j, i] = _dot(first, i, first, j)
    for i in range(n):
        for j in range(i + 1):
            total += (1 + (i != j)) * _dot(second, i, second, j) ** 2
    return 1 + total ** (1 / 8)


def _dot(A: np.ndarray, i: int, B: np.ndarray, j: int) -> float:
    total = 0.0
    for c in range(A.shape[1]):
        total += A[i, c] * B[j, c]
    return total


def _subtract_projection(A: np.ndarray, i: int, units: np.ndarray, j: int) -> None:
    share = _dot(A, i, units, j)
    for c in range(A.shape[1]):
        A[i, c] -= share * units[j, c]


@functools.cache
def compile_loop(function: Callable[..., Any], *helpers: Callable[..., Any]) -> Callable[..., Any]:
    """Numba's version of a function that calls these primitives and its own `helpers`.

    Numba's cache on disk is renewed only when the file of `function` changes.
    """
    import numba
    from numba.extending import overload, register_jitable

    options = {
        "fastmath": {"reassoc", "contract"},
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    }
    for helper in (_dot, _subtract_projection, *helpers):
        register_jitable(**options)(helper)
    for primitive in (project_out, explained, residual, eigenvalue_bound):
        loop = globals()[f"_{primitive.__name__}"]
        overload(primitive, jit_options=options, strict=False)(lambda *_, loop=loop: loop)
    return numba.njit(cache=True, nogil=True, **options)(function)
