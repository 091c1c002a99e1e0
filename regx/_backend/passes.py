"""Sums within groups of rows, which the array API standard lacks."""

from __future__ import annotations

import math

import numpy as np

from .dispatch import backend_of
from .records import Array


def group_sums(values: Array, factors: Array, codes: Array, count: int) -> Array:
    """(..., count, p): the rows of `values` (..., n, p) times `factors`, summed by `codes`.

    `factors` and `codes` are (..., n), and the codes are integers from 0 to `count` - 1.
    """
    backend = backend_of(values)
    xp, (n, width) = backend.xp, values.shape[-2:]
    if values.ndim == 2 and factors.ndim == codes.ndim == 1:
        return backend.scatter(values, factors, codes, count)
    batch = np.broadcast_shapes(values.shape[:-2], factors.shape[:-1], codes.shape[:-1])
    size = math.prod(batch)
    # Each problem gets its own range of codes.
    first = xp.arange(size, device=backend.device(values)) * count
    codes = xp.reshape(codes + xp.reshape(first, (*batch, 1)), (size * n,))
    factors = xp.reshape(xp.broadcast_to(factors, (*batch, n)), (size * n,))
    values = xp.reshape(xp.broadcast_to(values, (*batch, n, width)), (size * n, width))
    return xp.reshape(backend.scatter(values, factors, codes, size * count), (*batch, count, width))
