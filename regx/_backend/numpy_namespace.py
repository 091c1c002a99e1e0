"""NumPy, less the Python wrappers that outlast the work itself on a few numbers.

A small fit is some hundreds of such calls. These functions take only what the standard allows.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from .records import Array


def _reduction(function: np.ufunc, dtype: Any = None) -> Callable[..., Array]:
    def reduce(x: Array, axis: Any = None, dtype: Any = dtype, keepdims: bool = False) -> Array:
        return function.reduce(x, axis, dtype, keepdims=keepdims)

    return reduce


def _zeros_like(x: Array, dtype: Any = None) -> Array:
    return np.zeros_like(x, dtype) if x.ndim > 1 else np.zeros(x.shape, dtype or x.dtype)


def _broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    return x if x.shape == shape else np.broadcast_to(x, shape)


lean = ModuleType(np.__name__)
vars(lean).update(
    vars(np),
    all=_reduction(np.logical_and, bool),
    any=_reduction(np.logical_or, bool),
    argmax=np.ndarray.argmax,
    argmin=np.ndarray.argmin,
    broadcast_to=_broadcast_to,
    max=_reduction(np.maximum),
    reshape=lambda x, shape: x.reshape(shape),
    sum=_reduction(np.add),
    zeros_like=_zeros_like,
)
