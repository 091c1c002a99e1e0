"""Sums within groups of rows, which the array API standard lacks."""

from __future__ import annotations

import math

import array_api_compat as compat
import numpy as np

from .dispatch import backend_of
from .records import Array


def _scatter(values: Array, factors: Array, codes: Array, count: int) -> Array:
    """`group_sums` without batch axes."""
    backend = backend_of(values)
    xp, width = backend.xp, values.shape[-1]
    if compat.is_numpy_array(values):
        sums = [np.bincount(codes, column * factors, count) for column in values.T]
        return np.array(sums, values.dtype).reshape(width, count).T
    device = backend.device(values)
    terms = values * factors[:, None]
    total = xp.zeros((count, width), dtype=values.dtype, device=device)
    if compat.is_jax_array(values):
        return total.at[codes].add(terms)
    if compat.is_torch_array(values):
        return total.index_add(0, codes, terms)
    if compat.is_cupy_array(values):
        xp.add.at(total, codes, terms)
        return total
    order = xp.argsort(codes)
    running = xp.cumulative_sum(xp.take(terms, order, axis=0), axis=0, include_initial=True)
    starts = xp.searchsorted(xp.take(codes, order), xp.arange(count + 1, device=device))
    return xp.diff(xp.take(running, starts, axis=0), axis=0)


def group_sums(values: Array, factors: Array, codes: Array, count: int) -> Array:
    """(..., count, p): the rows of `values` (..., n, p) times `factors`, summed by `codes`.

    `factors` and `codes` are (..., n), and the codes are integers from 0 to `count` - 1.
    """
    backend = backend_of(values)
    xp, (n, width) = backend.xp, values.shape[-2:]
    batch = np.broadcast_shapes(values.shape[:-2], factors.shape[:-1], codes.shape[:-1])
    size = math.prod(batch)
    if batch:  # Each problem gets its own range of codes.
        first = xp.arange(size, device=backend.device(values)) * count
        codes = xp.reshape(codes + xp.reshape(first, (*batch, 1)), (size * n,))
        factors = xp.reshape(xp.broadcast_to(factors, (*batch, n)), (size * n,))
        values = xp.reshape(xp.broadcast_to(values, (*batch, n, width)), (size * n, width))
    return xp.reshape(_scatter(values, factors, codes, size * count), (*batch, count, width))
