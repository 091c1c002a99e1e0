"""The projections of `on_numpy/projections.py` as loops, and compiling the code that calls them."""

from __future__ import annotations

import functools
import math
import types
from typing import Any

import numba

from ...records import Array
from ..loading import LOADING
from ..projections import TINY
from .compiling import build, stamp, subroutine

_ANY_ORDER = {"reassoc", "contract"}
"""Sums may be regrouped, so that they can be vectorised."""

_loop = functools.partial(subroutine, fastmath=_ANY_ORDER)
_callers: dict[Any, Any] = {}


def compile_caller(function: Any, helpers: tuple[Any, ...], example: tuple[Any, ...]) -> Any:
    """Compile a function that calls the projections and its `helpers`, for such arguments."""
    with LOADING:
        if function not in _callers:
            # Copies of the functions find the compiled versions under the names that they call.
            loops = project_out, explained, residual, eigenvalue_bound
            names = function.__globals__ | {loop.__name__: loop for loop in loops}
            caller, *copies = (types.FunctionType(f.__code__, names) for f in (function, *helpers))
            names |= {copy.__name__: _loop(copy) for copy in copies}
            signature = tuple(map(numba.typeof, example))
            _callers[function] = build(stamp(caller), signature, fastmath=_ANY_ORDER)
        return _callers[function]


@_loop
def _dot(u: Array, v: Array) -> float:
    total = 0.0
    for c in range(len(u)):
        total += u[c] * v[c]
    return total


@_loop
def _subtract_projection(v: Array, unit: Array) -> None:
    share = _dot(v, unit)
    for c in range(len(v)):
        v[c] -= share * unit[c]


@_loop
def project_out(source: Array, target: Array, starts: Array, groups: Array, pivot: int) -> None:
    for g in groups:
        for r in range(starts[g], starts[g + 1]):
            row = target[r]
            for c in range(len(row)):
                row[c] = source[r, c]
            for b in range(starts[pivot], starts[pivot + 1]):
                _subtract_projection(row, source[b])
            for _ in range(2):
                for b in range(starts[g], r):
                    _subtract_projection(row, target[b])
            scale = 1 / math.sqrt(_dot(row, row) + TINY)
            for c in range(len(row)):
                row[c] *= scale


@_loop
def explained(bases: Array, starts: Array, groups: Array, v: Array, out: Array) -> None:
    for g in groups:
        out[g] = 0.0
        for r in range(starts[g], starts[g + 1]):
            product = _dot(bases[r], v)
            out[g] += product * product


@_loop
def residual(basis: Array, v: Array, out: Array) -> float:
    for c in range(len(v)):
        out[c] = v[c]
    for b in range(len(basis)):
        _subtract_projection(out, basis[b])
    return _dot(out, out)


@_loop
def eigenvalue_bound(vectors: Array, starts: Array, groups: Array, work: Array) -> float:
    # E and its square are stored row after row. Until then, the second holds the vectors' numbers.
    first, second, n, total = work[0], work[1], 0, 0.0
    for g in groups:
        for r in range(starts[g], starts[g + 1]):
            second[n] = r
            n += 1
    for i in range(n):
        first[i * n + i] = 0.0
        for j in range(i):
            u, v = vectors[numba.intp(second[i])], vectors[numba.intp(second[j])]
            first[i * n + j] = first[j * n + i] = _dot(u, v)
    for i in range(n):
        for j in range(i + 1):
            second[i * n + j] = second[j * n + i] = _dot(first[i * n : (i + 1) * n], first[j * n :])
    for i in range(n):
        for j in range(i + 1):
            entry = _dot(second[i * n : (i + 1) * n], second[j * n :])
            total += (1 + (i != j)) * entry * entry
    return 1 + total ** (1 / 8)
