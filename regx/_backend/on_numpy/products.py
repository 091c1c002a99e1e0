"""Shifting and multiplying a block of rows in NumPy, for work too small to load the kernels.

A NumPy operation is fast when its innermost loop is long, so narrow blocks are stored column by
column, and batches of small matrices with the batch varying fastest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..base import TILE
from ..passes import CrossProducts, sampled_rows
from ..records import Array
from ..rows import Rows, Shift

Parts = Sequence[tuple[Array, Array]]

_NARROW = 32
"""Up to this width, transposing a block costs less than looping over its short rows."""

_FEW_COLUMNS = 5
"""Up to this width, a dot product for each pair of columns beats a matrix product per problem."""


def _batch(parts: Parts) -> tuple[int, ...]:
    if len(parts) == 1 and parts[0][0].ndim == parts[0][1].ndim == 2:
        return ()
    shapes = {array.shape[:-2] for part in parts for array in part}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _fill(out: Array, parts: Parts, start: int) -> Array:
    by_rows = out.strides[-1] == out.itemsize
    for values, shift in parts:
        target = out[..., start : start + values.shape[-1]]
        if by_rows:
            np.subtract(values, shift, out=target)
        else:
            np.subtract(values.mT, shift.mT, out=target.mT)
        start += values.shape[-1]
    return out


def columns(parts: Parts, lead: int, width: int) -> Array:
    """A block of this width that starts with `lead` columns of ones and the shifted parts."""
    first = parts[0][0]
    batch, n = _batch(parts), first.shape[-2]
    if width > _NARROW and first.strides[-1] == first.itemsize:
        out = np.empty((*batch, n, width), first.dtype)
    else:
        out = np.empty((*batch, width, n), first.dtype).mT
    out[..., :lead] = 1
    return _fill(out, parts, lead)


def _by_pairs(parts: Parts, checksum_weights: Array, lead: int, width: int) -> tuple[Array, Array]:
    batch, n, dtype = _batch(parts), len(checksum_weights), checksum_weights.dtype
    A = np.empty((width, *batch, n), dtype)
    _fill(np.moveaxis(A, 0, -1), parts, 0)
    flat = A.reshape(-1, n)
    sums, checksum = (
        (flat @ v).reshape(width, *batch)
        for v in (np.ones_like(checksum_weights), checksum_weights)
    )
    G = np.empty((lead + width, lead + width, *batch), dtype)
    G[:lead, lead:], G[lead:, :lead], G[:lead, :lead] = sums, sums[:, None], n
    for i in range(width):
        G[lead + i :, lead + i] = G[lead + i, lead + i :] = np.vecdot(A[i], A[i:])
    return np.moveaxis(G, (0, 1), (-2, -1)), np.moveaxis(checksum, 0, -1)


def shifted_gram(parts: Parts, checksum_weights: Array, lead: int) -> tuple[Array, Array]:
    """Unweighted `Backend.shifted_gram`. The checksum's weights fill up the last tile."""
    first = parts[0][0]
    used = lead + sum([values.shape[-1] for values, _ in parts])
    if used - lead <= _FEW_COLUMNS and first.ndim > 2 and len(first) >= 32:
        return _by_pairs(parts, checksum_weights, lead, used - lead)
    A = columns(parts, lead, -(-used // TILE) * TILE)
    if used % TILE == 0:
        return A.mT @ A, checksum_weights @ A[..., lead:]
    A[..., used:] = checksum_weights[:, None]
    G = A.mT @ A
    return G[..., :used, :used], G[..., used, lead:used]


@np.errstate(all="ignore")
def of_small_problem(rows: Rows, checksum_weights: Array, lead: int) -> Any:
    """`passes.shift_and_products` for one small problem, whose time is all in the calls."""
    X, y, w = rows[:3]
    (n, k), p = X.shape, lead + X.shape[1]
    A = np.empty((p + 1, n), X.dtype)
    A[0], A[lead:p], A[p] = 1, X.T, y
    data = A[lead:]
    if not lead:
        at = np.zeros(k + 1, X.dtype)
    elif w is None:
        sample = data[:, sampled_rows(n)]
        at = np.add.reduce(sample / sample.shape[1], axis=1)
    else:
        at = data.dot(w / (np.add.reduce(w) or 1))
    data -= at[:, None]
    checksum = data.dot(checksum_weights)
    if w is not None:
        A *= np.sqrt(w)
    G = A.dot(A.T)
    products = CrossProducts(G[:p, :p], G[:p, p], G[p, p])
    return Shift(at[:k], at[k]), products, (checksum[:k], checksum[k])
