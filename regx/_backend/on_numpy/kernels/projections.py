"""The projections of `on_numpy/projections.py` as loops, and compiling the code that calls them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from ...records import Array
from .. import projections
from ..loading import LOADING
from .compiling import OPTIONS, build, stamp

_OPTIONS: Any = {**OPTIONS, "fastmath": {"reassoc", "contract"}}
_callers: dict[Any, Any] = {}
_jitable = register_jitable(**_OPTIONS)


def _replaces(primitive: Callable[..., Any]) -> Callable[[Any], Any]:
    return lambda loop: overload(primitive, jit_options=_OPTIONS, strict=False)(lambda *_: loop)


def compile_caller(function: Any, helpers: tuple[Any, ...], example: tuple[Any, ...]) -> Any:
    """Compile a function that calls the projections and its `helpers`, for such arguments."""
    with LOADING:
        if function not in _callers:
            for helper in helpers:
                _jitable(helper)
            signature = tuple(map(numba.typeof, example))
            _callers[function] = build(stamp(function), signature, fastmath=_OPTIONS["fastmath"])
        return _callers[function]


@_replaces(projections.project_out)
def _project_out(source: Array, target: Array, starts: Array, groups: Array, pivot: int) -> None:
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
            scale = 1 / np.sqrt(_dot(target, r, target, r) + projections.TINY)
            for c in range(m):
                target[r, c] *= scale


@_replaces(projections.explained)
def _explained(bases: Array, starts: Array, groups: Array, v: Array, out: Array) -> None:
    for g in groups:
        out[g] = 0.0
        for r in range(starts[g], starts[g + 1]):
            product = 0.0
            for c in range(len(v)):
                product += bases[r, c] * v[c]
            out[g] += product * product


@_replaces(projections.residual)
def _residual(basis: Array, v: Array, out: Array) -> float:
    for c in range(len(v)):
        out[c] = v[c]
    row = out.reshape(1, -1)
    for b in range(len(basis)):
        _subtract_projection(row, 0, basis, b)
    return _dot(row, 0, row, 0)


@_replaces(projections.eigenvalue_bound)
def _eigenvalue_bound(vectors: Array, starts: Array, groups: Array, work: Array) -> float:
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


@_jitable
def _dot(A: Array, i: int, B: Array, j: int) -> float:
    total = 0.0
    for c in range(A.shape[1]):
        total += A[i, c] * B[j, c]
    return total


@_jitable
def _subtract_projection(A: Array, i: int, units: Array, j: int) -> None:
    share = _dot(A, i, units, j)
    for c in range(A.shape[1]):
        A[i, c] -= share * units[j, c]
