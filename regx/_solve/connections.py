"""What the pattern of factors' levels says: singletons, connected sets and the dummies' rank."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel
from .._backend.dummies import components, cut, level_totals, lookup
from .._stored import stored


@stored("Connections")
class Connections(NamedTuple):
    """The pattern of some factors in the rows that have weight."""

    totals: tuple[Array, ...]
    """(..., levels) for each factor: the weight of each level, with its singletons."""
    sets: tuple[Array, ...]
    """For each of `pairs`, the `components` of its levels, with the singletons."""
    n_levels: tuple[Array, ...]
    """(...) for each factor: the levels that are left without the singletons."""
    rank: Array
    """(...): that of the dummies of those levels. With three factors or more, an upper bound."""
    n_singletons: Array


def pairs(factors: int) -> list[tuple[int, int]]:
    """Every two of so many factors."""
    return list(itertools.combinations(range(factors), 2))


def _without_singletons(
    codes: tuple[Array, ...], used: Array, sizes: tuple[Array, ...]
) -> tuple[Array, tuple[Array, ...]]:
    """Remove each row that is alone in a level, and then each that this has left alone."""
    backend = backend_of(codes)
    xp, like = backend.xp, sizes[0]

    def live(state: tuple[Array, tuple[Array, ...]]) -> Array:
        return functools.reduce(xp.logical_or, (xp.any(size == 1) for size in state[1]))

    def step(state: tuple[Array, tuple[Array, ...]]) -> tuple[Array, tuple[Array, ...]]:
        used, sizes = state
        for own, size in zip(codes, sizes, strict=True):
            used = used & lookup(size != 1, own)
        ones = xp.astype(used, like.dtype)
        counts = (size.shape[-1] for size in sizes)
        return used, tuple(
            level_totals(c, ones, m, like) for c, m in zip(codes, counts, strict=True)
        )

    return step((used, sizes)) if len(codes) == 1 else backend.while_any(live, step, (used, sizes))


def _sets(
    codes: tuple[Array, ...], used: Array | None, counts: tuple[int, ...]
) -> tuple[Array, ...]:
    return tuple(
        components((codes[f], codes[g]), used, (counts[f], counts[g])) for f, g in pairs(len(codes))
    )


def _rank(sets: tuple[Array, ...], present: list[Array]) -> Array:
    """The dummies of two factors have one dependence for each connected set of their levels.

    Each later factor is counted against the earlier one with which it has the most sets.
    """
    backend = backend_of(present[0])
    xp = backend.xp
    lost: dict[int, Array] = {}
    for (f, g), labels in zip(pairs(len(present)), sets, strict=True):
        count = present[f].shape[-1]
        first = cut(labels, [count], -1)[0] == xp.arange(count, device=backend.device(labels))
        number = backend.count(first & present[f])
        lost[g] = xp.maximum(lost[g], number) if g in lost else number
    return sum(map(backend.count, present)) - sum(lost.values())


@kernel
def connect(
    codes: tuple[Array, ...], weights: Array | None, like: Array, *, counts: tuple[int, ...]
) -> tuple[Connections, Array | None]:
    """The pattern of factors with these `codes` (..., n), and its singleton rows, if any."""
    backend = backend_of(codes)
    xp = backend.xp

    def by_level(weights: Array | None) -> tuple[Array, ...]:
        return tuple(level_totals(c, weights, m, like) for c, m in zip(codes, counts, strict=True))

    totals = sizes = by_level(weights)
    used = single = None
    if weights is not None:
        used = weights != 0
        sizes = by_level(xp.astype(used, like.dtype))
    sets = fewer = _sets(codes, used, counts)
    if not all(backend.surely_all(size != 1) for size in sizes):
        every = xp.ones_like(codes[0], dtype=xp.bool)
        batch = np.broadcast_shapes(*(size.shape[:-1] for size in sizes))
        used = xp.broadcast_to(every if used is None else used, (*batch, every.shape[-1]))
        sizes = tuple(xp.broadcast_to(size, (*batch, size.shape[-1])) for size in sizes)
        kept, sizes = _without_singletons(codes, used, sizes)
        single, fewer = used & ~kept, _sets(codes, kept, counts)
    present = [size > 0 for size in sizes]
    rank = _rank(fewer, present)
    removed = rank * 0 if single is None else backend.count(single)
    return Connections(totals, sets, tuple(map(backend.count, present)), rank, removed), single
