"""The best subset of each size by fitting all of them, with shapes that the data cannot change."""

from __future__ import annotations

import functools

import numpy as np

from .._backend import Array, backend_of, kernel
from .._inference.estimate import Estimate
from .._solve.types import epsilon
from .candidates import from_triangle, full_rank
from .entries import first
from .rules import TIE_POWER
from .search import for_each_problem
from .terms import Structure, take

MOST_TERMS = 16
"""Each problem then holds 65,536 residual vectors at once, about 10 MB."""


@functools.lru_cache(maxsize=8)
def _subsets(structure: Structure, max_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Every subset (S, T) in the order fitted, and which (sizes, S) compete at each size."""
    free = np.flatnonzero(~structure.kept)
    masks = np.ones((2**free.size, structure.total), bool)
    masks[:, free] = (np.arange(len(masks))[:, None] >> np.arange(free.size)[::-1]) & 1 == 0
    sizes = np.where((masks @ structure.contains & ~masks).any(axis=1), -1, masks.sum(axis=1))
    return masks, sizes == np.arange(max_terms + 1)[:, None]


def _every_sse(columns: Array, y: Array, structure: Structure) -> Array:
    """(..., S): each term doubles the models, with and without it, so that they share the work."""
    backend = backend_of(columns)
    xp, groups = backend.xp, structure.columns
    # The last is taken first. That leaves subsets with early terms in front, where ties are won.
    order = sorted(range(structure.total), key=lambda term: term in structure.keep)
    rest = take(columns, [j for term in order for j in groups[term]], -2)[..., None, :, :]
    residuals = y[..., None, :]
    for term in reversed(order):
        without = rest, residuals
        for _ in groups[term]:
            last, rest = rest[..., -1, :], rest[..., :-1, :]
            unit = last / xp.sqrt(backend.sum_squares(last))[..., None]
            rest = rest - xp.vecdot(rest, unit[..., None, :])[..., None] * unit[..., None, :]
            residuals = residuals - xp.vecdot(residuals, unit)[..., None] * unit
        if term not in structure.keep:
            rest = xp.concat([rest, without[0][..., : rest.shape[-2], :]], axis=-3)
            residuals = xp.concat(
                [residuals, xp.broadcast_to(without[1], residuals.shape)], axis=-2
            )
    return backend.sum_squares(residuals)


@kernel
def enumerate_subsets(
    estimate: Estimate, *, structure: Structure, max_terms: int
) -> tuple[Array, Array]:
    """The masks (..., max_terms + 1, T) and relative SSEs of the best subsets from size 0."""
    backend, like = backend_of(estimate), estimate.solution.projection.residual_norm
    xp = backend.xp
    subsets, rivals = _subsets(structure, max_terms)

    def run(estimate: Estimate, _: Array) -> tuple[Array, Array]:
        candidates = from_triangle(estimate.solution)
        # Every subset has the full model's SSE in common, which would drown their differences.
        columns, y = full_rank(candidates)[..., :-1], candidates.y
        excess = _every_sse(columns, y[..., :-1], structure)[..., None, :]
        excess = xp.where(backend.asarray(rivals, y, xp.bool), excess, xp.inf)
        least = xp.min(excess, axis=-1, keepdims=True)
        best = least + y[..., -1:, None] ** 2
        slack = epsilon(xp, y.dtype) ** TIE_POWER * xp.sqrt(least) * xp.sqrt(best)
        index = first(excess <= least + slack + candidates.y_noise[..., None, None] ** 2)
        masks = xp.take(backend.asarray(subsets, y, xp.bool), xp.reshape(index, (-1,)), axis=0)
        found = best < xp.inf
        masks = xp.reshape(masks, (*index.shape, structure.total))
        return masks & found, xp.where(found, best, xp.nan)[..., 0]

    # Chunks of a batch are cut by the size of their arrays, and this one has the size of the work.
    work = xp.broadcast_to(like[..., None], (*like.shape, len(subsets)))
    return for_each_problem(run, (estimate, work))
