"""The rank of the dummies of several factors, by sparse elimination modulo a prime.

A null vector gives each level a number, so that the numbers of every row add up to zero. A row
with one unknown level determines it. When there is no such row, one level is declared free. The
rows that determined nothing are then constraints on the free levels, and only they need dense
elimination (LaMacchia and Odlyzko's structured Gaussian elimination).

Random values of the free levels stand for all values. A sum that is not zero for all of them is
zero by chance once in `PRIME` times. The seed is fixed, so the result is the same on every run.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ..records import Array
from . import loading

PRIME = 2_147_483_629
"""Residues fit an int32, and their products an int64."""

MOST_CONSTRAINTS = 512
"""The dense elimination gives up at this rank, where it takes about a second."""

_UNKNOWN, _FREE = -2, -1

_FEW_LEVELS = 128
"""A level has very many rows if it has more than one in this many."""

_AT_ONCE = 64
"""The vectors that are held in memory together."""

_INTERPRETED = 64
"""A step of a loop in Python takes as long as a pass over this many numbers."""


def _find_order(
    rows: Array,
    starts: Array,
    members: Array,
    unknowns: Array,
    source: Array,
    order: Array,
    queue: Array,
) -> None:
    """Put the levels in an `order` in which each is free or follows from its `source` row.

    The rows of level j are `members[starts[j] : starts[j + 1]]`. `unknowns` counts each row's
    levels that have not had their turn. A row that has two joins the `queue`, since freeing one
    determines the other. Taking the oldest first leaves the fewest constraints, but a level with
    very many rows, such as a year, goes to the front.
    """
    done = found = unfinished = 0
    head = tail = len(rows)
    while done < len(order):
        if done == found:
            while head < tail and unknowns[queue[head]] == 0:
                head += 1
            while unknowns[unfinished] == 0:
                unfinished += 1
            for level in rows[queue[head] if head < tail else unfinished]:
                if source[level] == _UNKNOWN:
                    order[found] = level
            source[order[found]] = _FREE
            found += 1
        for i in members[starts[order[done]] : starts[order[done] + 1]]:
            unknowns[i] -= 1
            last = -1
            if 0 < unknowns[i] <= 2:
                for level in rows[i]:
                    if source[level] == _UNKNOWN:
                        last = level
            if last < 0:
                continue
            if unknowns[i] == 1:
                source[last], order[found] = i, last
                found += 1
            elif starts[last + 1] - starts[last] > len(rows) // _FEW_LEVELS:
                head -= 1
                queue[head] = i
            else:
                queue[tail] = i
                tail += 1
        done += 1


def _substitute(levels: Array, sources: Array, work: Array) -> None:
    """Give each level in turn the values that make its source add up to zero. They start at 0."""
    for i in range(len(levels)):
        own = work[levels[i]]
        for level in sources[i]:
            if level != levels[i]:
                other = work[level]
                for j in range(len(own)):
                    own[j] -= other[j] if other[j] <= own[j] else other[j] - PRIME


@functools.cache
def _compiled(loop: Callable[..., None]) -> Callable[..., None]:
    from .kernels.compiling import compiled

    return compiled(writes="unknowns source order queue work")(loop)


def _fastest(loop: Callable[..., None], steps: int) -> Callable[..., None]:
    return _compiled(loop) if loading.worthwhile(_INTERPRETED * steps) else loop


class _Substitution:
    """The levels in `rows` (n, factors), as linear functions of those that are `free`."""

    def __init__(self, rows: Array, count: int):
        from scipy import sparse

        n, factors = rows.shape
        entries = np.ones(rows.size, bool), rows.ravel(), np.arange(n + 1) * factors
        by_level = sparse.csr_array(entries, shape=(n, count)).tocsc()
        starts, members = (
            a.astype(rows.dtype, copy=False) for a in (by_level.indptr, by_level.indices)
        )
        source = np.full(count, _UNKNOWN, rows.dtype)
        order = np.empty(np.count_nonzero(np.diff(starts)), rows.dtype)
        unknowns = np.full(n, factors, np.int16)
        queue = np.empty(2 * n, rows.dtype)
        _fastest(_find_order, rows.size)(rows, starts, members, unknowns, source, order, queue)
        self.count, self.free = count, np.flatnonzero(source == _FREE)
        self.determined = order[source[order] >= 0]
        self.sources = rows[source[self.determined]]

    def values(self, of_free: Array) -> Array:
        """(levels, k), from those of the free levels."""
        values = np.zeros((self.count, of_free.shape[1]), np.int32)
        values[self.free] = of_free
        steps = self.sources.size * of_free.shape[1]
        _fastest(_substitute, steps)(self.determined, self.sources, values)
        return values


def _residues(a: Array) -> Array:
    return a - a // PRIME * PRIME  # NumPy's `%` takes several times as long.


def _sums(values: Array, rows: Array) -> Array:
    return _residues(sum(values[levels].astype(np.int64) for levels in rows.T))


def _eliminate(A: Array) -> tuple[list[int], Array]:
    """The pivot columns of all but the last row of A, and an x that ends in 1.

    If the last row depends on the others, x'A = 0.
    """
    pivots, steps = [], []
    for j in range(len(A) - 1):
        if len(nonzero := np.flatnonzero(A[j])):
            pivots.append(pivot := nonzero[0])
            multiples = _residues(A[j + 1 :, pivot] * pow(int(A[j, pivot]), -1, PRIME))
            A[j + 1 :, pivot:] = _residues(A[j + 1 :, pivot:] - multiples[:, None] * A[j, pivot:])
            steps.append((j, multiples))
    x = np.zeros(len(A), np.int64)
    x[-1] = 1
    for j, multiples in reversed(steps):
        x[j] = -_residues(multiples * x[j + 1 :]).sum() % PRIME
    return pivots, x


def _null_vector(rows: Array, count: int) -> tuple[int, Array] | None:
    """The rank of the dummies of `rows` (n, factors), and a random null vector (count,).

    The levels of all factors are numbered together, and the factor with the most comes first.
    None stands for too many constraints.
    """
    rng, system = np.random.default_rng(0), _Substitution(rows, count)

    def draw(k: int) -> Array:
        return rng.integers(PRIME, size=(len(system.free), k))

    vector, binding, k = system.values(draw(1))[:, 0], rows[:0], 4
    broken = rows[_sums(vector, rows) != 0]
    while len(broken):
        # A sample of the broken constraints implies most of the others.
        sample = rng.choice(broken, min(len(broken), 2 * k - len(binding)), replace=False)
        chosen, trials = np.concatenate([binding, sample]), draw(k + 1)
        parts = np.array_split(trials, 1 + k // _AT_ONCE, axis=1)
        pivots, x = _eliminate(np.vstack([_sums(system.values(t), chosen).T for t in parts]))
        binding = chosen[pivots]
        if len(binding) < k:  # Then the trials span the chosen constraints, and x meets them.
            of_free = _residues(_residues(trials * x).sum(axis=1, keepdims=True))
            vector = system.values(of_free)[:, 0]
            broken = broken[_sums(vector, broken) != 0]
        elif k >= MOST_CONSTRAINTS:
            return None
        else:
            k *= 2
    return len(system.determined) + len(binding), vector


def dependences(
    codes: Sequence[Array], used: Array | None, sizes: Sequence[Array]
) -> tuple[int, bool, Array]:
    """A bound on the rank of the `used` rows, whether the search ended, and a null vector.

    `sizes` counts those rows in each level. Where pairs of factors account for every dependence,
    or the search gives up, the bound may be the number of levels and the vector zero.
    """
    n, edges = len(codes[0]), np.cumsum([0, *map(len, sizes)])
    levels = [int(np.count_nonzero(size)) for size in sizes]
    order = np.argsort(levels)[::-1]
    dtype = np.int32 if max(n * len(codes), edges[-1]) < 2**31 else np.int64

    def search(chosen: Array | None) -> tuple[int, Array] | None:
        index = slice(None) if chosen is None else np.flatnonzero(chosen)
        columns = [np.add(codes[f][index], edges[f], dtype=dtype, casting="unsafe") for f in order]
        return _null_vector(np.stack(columns, axis=1), edges[-1])

    def is_constant(vector: Array, f: int) -> bool:
        values = vector[edges[f] : edges[f + 1]][sizes[f] > 0]
        return values[0] != 0 and (values == values[0]).all()

    # The rows of a few levels of the largest factor often show that every null vector is constant
    # in all but the two largest factors. More rows cannot undo that.
    nothing, reached = np.zeros(edges[-1], np.int32), np.cumsum(sizes[order[0]], dtype=np.int64)
    enough = 16 * sum(levels[f] for f in order[2:])
    while 0 < 4 * enough < reached[-1]:
        chosen = codes[order[0]] <= np.searchsorted(reached, enough)
        found = search(chosen if used is None else chosen & used)
        if found and all(is_constant(found[1], f) for f in order[2:]):
            return sum(levels), True, nothing
        enough *= 8
    found = search(used)
    return (found[0], True, found[1]) if found else (sum(levels), False, nothing)
