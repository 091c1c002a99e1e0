"""Orthonormal bases for a few short vectors, some of which may depend on earlier ones."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._backend import Array, backend_of
from .problem import rounding


class Basis(NamedTuple):
    """The result of orthonormalising q vectors of length p from first to last."""

    vectors: Array
    """(..., q, p): zero in the place of a dependent vector."""
    recipe: Array
    """(..., q, q): the combination of the inputs that gives each, or that vanishes if dependent."""
    independent: Array
    """(..., q)"""


def orthonormalise(vectors: Array, sizes: Array | None = None) -> Basis:
    """Gram–Schmidt, twice over, on the rows of `vectors` (..., q, p).

    `sizes` (..., q) are the lengths to which the vectors' rounding errors are relative, by default
    their own. A zero vector counts as dependent, so masking one leaves it out.
    """
    backend = backend_of(vectors)
    xp, (*_, q, p) = backend.xp, vectors.shape
    sizes = backend.norm(vectors) if sizes is None else sizes
    position = xp.arange(q, device=backend.device(vectors))
    identity = xp.broadcast_to(backend.eye(q, vectors), (*vectors.shape[:-1], q))
    # Carrying the identity beside the vectors records what is done to them.
    inputs = xp.concat([vectors, identity], axis=-1)

    def step(j: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, independent = state
        found = xp.where(independent[..., None], done[..., :p], 0.0)
        v = inputs[..., j, :]
        for _ in range(2):
            v = v - xp.sum(xp.sum(found * v[..., None, :p], axis=-1)[..., None] * done, axis=-2)
        length = backend.norm(v[..., :p])
        noise = 4 * rounding(v) * xp.sum(xp.abs(v[..., p:]) * sizes, axis=-1)
        new = ~(length <= noise)[..., None]
        v = v / xp.where(new, length[..., None], 1.0)
        own = position == j
        return xp.where(own[:, None], v[..., None, :], done), independent | (own & new)

    state = xp.zeros_like(inputs), xp.zeros_like(inputs[..., 0], dtype=xp.bool)
    done, independent = backend.loop(q, step, state)
    return Basis(xp.where(independent[..., None], done[..., :p], 0.0), done[..., p:], independent)
