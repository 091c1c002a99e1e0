"""Passes over a wide matrix G (n, m), of which each column is a problem of its own.

G may have any real dtype and either order. It is converted a tile at a time, never as a whole.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from .blocking import add, pairwise
from .dispatch import backend_of, is_numpy, kernel
from .passes import named_pass, sampled_rows
from .records import Array, tree_map

T = TypeVar("T")

_TILE = 2**16
"""On the host, so many numbers stay in the cache from their conversion to their last use."""

_LEAST_SIDE = 64


def sum_tiles(function: Callable[[Array, slice, slice], T], G: Array, shift: Array) -> T:
    """Sums (..., m) over the rows, from `function(tile, rows, columns)` for tiles of G - shift."""
    backend, (n, m) = backend_of(G), G.shape
    xp, height, width = backend.xp, n, m
    if is_numpy(G):  # A tile is long in the direction in which G is contiguous.
        longest = _TILE // _LEAST_SIDE
        if abs(G.strides[0]) > abs(G.strides[1]):
            height = _TILE // min(m, longest)
        height = min(height, longest)
        width = _TILE // height

    def strip(first: int) -> T:
        columns = slice(first, min(first + width, m))

        def tile(i: int) -> T:
            rows = slice(i * height, min((i + 1) * height, n))
            values = G[rows, columns]
            values = values if is_numpy(G) else xp.astype(values, shift.dtype, copy=False)
            return function(values - shift[columns], rows, columns)

        return pairwise(add, tile, 0, -(-n // height))

    strips = list(map(strip, range(0, m, width)))
    return strips[0] if width >= m else tree_map(lambda *a: xp.concat(a, axis=-1), *strips)


@kernel
def column_shift(G: Array, like: Array) -> Array:
    """(m,): the mean of a few evenly spaced rows, in the dtype of `like`, passing over NaN."""
    backend = backend_of(G)
    xp = backend.xp
    sample = xp.astype(G[sampled_rows(G.shape[0]), :], like.dtype)
    mean = xp.mean(sample, axis=0)
    if backend.surely_all(~xp.isnan(mean)):
        return mean
    known = xp.sum(xp.astype(~xp.isnan(sample), like.dtype), axis=0)
    return xp.sum(xp.where(xp.isnan(sample), 0.0, sample), axis=0) / xp.where(known > 0, known, 1.0)


@named_pass
@kernel
def column_products(
    G: Array, shift: Array, vectors: Array, weights: Array | None
) -> tuple[Array, Array]:
    """With g = G - shift: `vectors` (q, n) times g, and `weights` (u, n) times its squares.

    Without weights, u is 1. The results (q, m) and (u, m) have the dtype of `shift` (m,).
    """
    backend = backend_of(G)

    def products(g: Array, rows: slice, _: slice) -> tuple[Array, Array]:
        plain = weights is None
        squares = backend.sum_squares(g.mT)[None, :] if plain else weights[:, rows] @ (g * g)  # type: ignore[index]
        return vectors[:, rows] @ g, squares

    return sum_tiles(products, G, shift)
