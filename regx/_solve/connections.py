"""What the pattern of factors' levels says: singletons, connected sets and the dummies' rank."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, leaves, namespace, tree_map
from .._backend.dummies import components, cut, level_totals, lookup
from .._backend.on_numpy.elimination import PRIME, dependences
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
    """(...): that of the dummies of those levels."""
    n_singletons: Array
    null: tuple[Array, ...] = ()
    """With three factors or more, (..., levels) for each: a random null vector of the dummies.

    Its entries are residues modulo `PRIME`. It may be zero if the `sets` show every dependence.
    """
    is_exact: Array | None = None
    """(...): false where the search for it gave up, which leaves `rank` an upper bound."""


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


def count_sets(labels: Array, present: Array) -> Array:
    """(...): how many `components` have rows, given which levels of the first factor do."""
    backend, count = backend_of(labels), present.shape[-1]
    first = cut(labels, [count], -1)[0] == backend.xp.arange(count, device=backend.device(labels))
    return backend.count(first & present)


def _rank_by_pairs(sets: tuple[Array, ...], present: list[Array]) -> Array:
    """The dummies of two factors have one dependence for each connected set of their levels.

    Each later factor is counted against the earlier one with which it has the most sets. With
    three factors or more, that is an upper bound on the rank.
    """
    backend = backend_of(present[0])
    xp = backend.xp
    lost: dict[int, Array] = {}
    for (f, g), labels in zip(pairs(len(present)), sets, strict=True):
        number = count_sets(labels, present[f])
        lost[g] = xp.maximum(lost[g], number) if g in lost else number
    return sum(map(backend.count, present)) - sum(lost.values())


@kernel
def _by_pairs(
    codes: tuple[Array, ...], weights: Array | None, like: Array, *, counts: tuple[int, ...]
) -> tuple[Connections, Array | None, Array | None, tuple[Array, ...]]:
    """`connect` by pairs of factors alone; the rows with weight; and their number by level."""
    backend = backend_of(codes)
    xp = backend.xp

    def by_level(weights: Array | None) -> tuple[Array, ...]:
        return tuple(level_totals(c, weights, m, like) for c, m in zip(codes, counts, strict=True))

    totals = by_level(weights)
    used = None if weights is None else weights != 0
    sizes = left = totals if used is None else by_level(xp.astype(used, like.dtype))
    sets = tuple(
        components((codes[f], codes[g]), used, (counts[f], counts[g])) for f, g in pairs(len(codes))
    )
    rank = _rank_by_pairs(sets, [size > 0 for size in sizes])
    single, removed = None, rank * 0
    if not all(backend.surely_all(size != 1) for size in sizes):
        every = xp.ones_like(codes[0], dtype=xp.bool)
        batch = np.broadcast_shapes(*(size.shape[:-1] for size in sizes))
        given = xp.broadcast_to(every if used is None else used, (*batch, every.shape[-1]))
        left = tuple(xp.broadcast_to(size, (*batch, size.shape[-1])) for size in sizes)
        kept, left = _without_singletons(codes, given, left)
        single = given & ~kept
        removed = backend.count(single)
    n_levels = tuple(backend.count(size > 0) for size in left)
    # A singleton is independent of the other rows, so it takes 1 of the rank with it.
    return Connections(totals, sets, n_levels, rank - removed, removed), single, used, sizes


def _no_dependences(pattern: Any) -> tuple[Array, Array, Array]:
    batch = np.broadcast_shapes(*(array.shape[:-1] for array in leaves(pattern)))
    levels = sum(size.shape[-1] for size in pattern[-1])
    return np.zeros(batch, np.int32), np.zeros(batch, bool), np.zeros((*batch, levels), np.int32)


def _dependences(pattern: Any) -> tuple[Array, Array, Array]:
    """`dependences` for each problem of a batch."""
    rank, exact, null = _no_dependences(pattern)
    pattern = tree_map(lambda a: np.broadcast_to(a, (*rank.shape, a.shape[-1])), pattern)
    last = None
    for index in np.ndindex(rank.shape):
        own = tree_map(operator.itemgetter(index), pattern)
        # Problems that differ only in the size of their weights have the same pattern.
        if last is None or not all(map(np.array_equal, leaves(own), leaves(last))):
            last, found = own, dependences(*own)
        rank[index], exact[index], null[index] = found
    return rank, exact, null


def connect(
    codes: tuple[Array, ...], weights: Array | None, like: Array, *, counts: tuple[int, ...]
) -> tuple[Connections, Array | None]:
    """The pattern of factors with these `codes` (..., n), and its singleton rows, if any."""
    backend = backend_of(codes)

    def by_pairs(arrays: tuple[tuple[Array, ...], Array | None]) -> Any:
        return _by_pairs(*arrays, like, counts=counts)

    # Several factors need loops on values, which PyTorch's `vmap` cannot follow.
    plain = len(codes) == 1 or backend.compiles
    found = by_pairs((codes, weights)) if plain else backend.batched(by_pairs, (codes, weights))
    connections, single, used, sizes = found
    if len(codes) < 3:
        return connections, single
    rank, exact, null = backend.call_numpy(_dependences, (codes, used, sizes), _no_dependences)
    rank = backend.xp.astype(rank, connections.rank.dtype) - connections.n_singletons
    rank = backend.xp.minimum(connections.rank, rank)
    return connections._replace(rank=rank, null=cut(null, counts, -1), is_exact=exact), single


def is_orthogonal(null: tuple[Array, ...], codes: tuple[Array, ...]) -> Array:
    """(..., m): whether each row's entries of a null vector add up to zero."""
    xp = namespace(null)
    total: Array = 0
    for entries in map(lookup, null, codes):
        total = total - entries  # A sum might overflow.
        total = xp.where(total < 0, total + PRIME, total)
    return total == 0
