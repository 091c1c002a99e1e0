"""Loops over the codes of groups and factors.

Unsigned indices spare Numba the test for negative ones.
"""

from __future__ import annotations

import numpy as np
from numpy import uintp

from ...records import Array
from .compiling import compiled, subroutine
from .vectors import load, prefetch, repeat, store

BLOCK = 1024
"""The rows of one column that stay in the fastest cache while each factor has its turn."""

_CACHED, _AHEAD = 2**13, 24
"""A table with more levels does not fit in the cache, so it is fetched this many rows ahead."""

HELD = 64
"""Up to this many rows of a level stay at hand between `complement`'s two passes over them."""


@compiled(writes="sums")
def group_sums(
    values: Array, factors: Array, codes: Array, sums: Array, first: int, stop: int
) -> None:
    """`passes.group_sums` for the tasks from `first` to `stop`: each is a piece of one problem.

    It adds to `sums`, which is (problems, pieces, groups, p).
    """
    n, pieces = uintp(values.shape[1]), uintp(sums.shape[1])
    for task in range(uintp(first), uintp(stop)):
        b, piece = divmod(task, pieces)
        for i in range(n * piece // pieces, n * (piece + uintp(1)) // pieces):
            code, factor = uintp(codes[b, i]), np.float64(factors[b, i])
            if code >= uintp(sums.shape[2]):
                raise IndexError("A group's code is not below the number of groups.")
            for j in range(uintp(values.shape[2])):
                sums[b, piece, code, j] += factor * values[b, i, j]


@compiled(writes="totals")
def level_totals(codes: Array, weights: Array, totals: Array) -> None:
    """Add each row's weight, or 1 if `weights` is empty, to the total of its level."""
    for i in range(uintp(len(codes))):
        totals[uintp(codes[i])] += weights[i] if len(weights) else 1.0


@compiled(writes="out sums squares work")
def subtract(
    column: Array,
    codes: Array,
    weights: Array,
    table: Array,
    out: Array,
    sums: Array,
    squares: Array,
    work: Array,
) -> None:
    """`Dummies.subtract` for one column. `codes` (factors, n) are rows of the table.

    An empty `table` or `weights` stands for None. `work` holds `BLOCK` numbers.
    """
    n, factors = uintp(len(column)), uintp(len(codes))
    for start in range(uintp(0), n, uintp(BLOCK)):
        size, total = min(uintp(BLOCK), n - start), 0.0
        if len(table):
            for i in range(size):
                work[i] = column[start + i] - table[uintp(codes[0, start + i])]
            for f in range(uintp(1), factors):
                for i in range(size):
                    work[i] -= table[uintp(codes[f, start + i])]
        for i in range(size):
            if len(table):
                out[start + i] = work[i]
            value = np.float64(out[start + i] if len(table) else column[start + i])
            weighted = value * weights[start + i] if len(weights) else value
            work[i] = weighted
            total += weighted * value
            sums[uintp(codes[0, start + i])] += weighted
        squares[0] += total
        for f in range(uintp(1), factors):
            for i in range(size):
                sums[uintp(codes[f, start + i])] += work[i]


@compiled(writes="starts ordered")
def find_starts(codes: Array, starts: Array, ordered: Array) -> None:
    """Where each level's rows start and end once they are sorted, and whether they are already.

    At the start, `starts` is zero and `ordered` is true.
    """
    one, last, rising = uintp(1), codes[0], True
    for i in range(uintp(len(codes))):
        rising, last = rising & (codes[i] >= last), codes[i]
        starts[uintp(last) + one] += 1
    for g in range(one, uintp(len(starts))):
        starts[g] += starts[g - one]
    ordered[0] = rising


@compiled(writes="places others ordered")
def sort_rows(codes: Array, weights: Array, places: Array, others: Array, ordered: Array) -> None:
    """Sort the others' codes and the weights by the first factor, whose starts are `places`."""
    one = uintp(1)
    for i in range(uintp(codes.shape[1])):
        level = uintp(codes[0, i])
        place = uintp(places[level])
        places[level] += 1
        for f in range(one, uintp(len(codes))):
            others[f - one, place] = codes[f, i]
        if len(weights):
            ordered[place] = weights[i]


@compiled(writes="means work")
def complement(
    starts: Array,
    others: Array,
    weights: Array,
    inverse: Array,
    sums: Array,
    means: Array,
    work: Array,
    multiply: bool,
    first: int,
    stop: int,
) -> None:
    """`Dummies.complement` of up to `LANES` columns, over A's levels from `first` to `stop`.

    `others` are sorted by those levels. `work` has `LANES` columns: the table, then room for the
    product if it is to `multiply`, then `HELD` + 1 spare rows. `sums` or `means` may be empty.
    """
    count, levels = len(starts) - 1, (len(work) - HELD - 1) // 2
    spare, product, factors = 2 * levels, levels - count, uintp(len(others))
    distant, last = levels > _CACHED, uintp(others.shape[1] - 1)
    for g in range(uintp(first), uintp(stop)):
        low, high, mean = uintp(starts[g]), uintp(starts[g + uintp(1)]), repeat(0.0)
        if len(sums):
            for j in range(uintp(sums.shape[1])):
                work[spare + HELD, j] = -sums[g, j]
        for i in range(low, high):
            row = load(work, others[0, i] - count, 0)
            for f in range(uintp(1), factors):
                row = row + load(work, others[f, i] - count, 0)
            if distant:
                for f in range(factors):
                    at = others[f, min(i + uintp(_AHEAD), last)]
                    prefetch(work, at - count, 0, 0)
                    prefetch(work, at + product, 0, 0)
            store(work, spare + np.intp((i - low) % uintp(HELD)), 0, row)
            mean = mean + (row * repeat(weights[i]) if len(weights) else row)
        mean = (mean + load(work, spare + HELD, 0)) * repeat(inverse[g])
        for i in range(low, high if multiply else low):
            if high - low <= HELD:
                row = load(work, spare + np.intp(i - low), 0)
            else:
                row = load(work, others[0, i] - count, 0)
                for f in range(uintp(1), factors):
                    row = row + load(work, others[f, i] - count, 0)
            row = (row - mean) * repeat(weights[i]) if len(weights) else row - mean
            for f in range(factors):
                at = others[f, i] + product
                store(work, at, 0, load(work, at, 0) + row)
        if len(means):
            store(work, spare, 0, mean)
            for j in range(uintp(means.shape[1])):
                means[g, j] = work[spare, j]


@compiled(writes="sums")
def score_sums(
    X: Array,
    y: Array,
    weights: Array,
    codes: Array,
    shift: Array,
    coef: Array,
    unit: float,
    sums: Array,
) -> None:
    """Add `dummies.score_sums` to `sums` (groups, k + 2): the constant's, X's, and the sizes.

    `shift` is that of X and then of y, and `coef` is that of X and then of the constant.
    """
    k, one = uintp(X.shape[1]), uintp(1)
    for i in range(uintp(len(y))):
        w, code = weights[i] if len(weights) else 1.0, uintp(codes[i])
        if w != 0:
            fit = coef[k]
            for j in range(k):
                fit += (X[i, j] - shift[j]) * coef[j]
            score = (y[i] - shift[k] - fit) / unit * w
            sums[code, 0] += score
            for j in range(k):
                sums[code, j + one] += score * (X[i, j] - shift[j])
            sums[code, k + one] += 1


@subroutine
def _root(parents: Array, node: int) -> int:
    while parents[uintp(node)] != node:
        parents[uintp(node)] = parents[uintp(parents[uintp(node)])]
        node = parents[uintp(node)]
    return node


@compiled(writes="parents")
def components(first: Array, second: Array, used: Array, offset: int, parents: Array) -> None:
    """`dummies.components` by union and find. At the start, each node is its own parent."""
    for i in range(uintp(len(first))):
        u, v = first[i], second[i] + offset
        if parents[uintp(u)] != parents[uintp(v)] and (not len(used) or used[i]):
            u, v = _root(parents, u), _root(parents, v)
            parents[uintp(max(u, v))] = min(u, v)
    for node in range(uintp(len(parents))):  # A parent comes before its children.
        parents[node] = parents[uintp(parents[node])]


@compiled(writes="seen nested")
def is_nested(inner: Array, outer: Array, used: Array, seen: Array, nested: Array) -> None:
    """`dummies.is_nested`. At the start, `seen` is -1 for each inner level and `nested` is true."""
    for i in range(uintp(len(inner))):
        level = uintp(inner[i])
        if seen[level] != outer[i] and (not len(used) or used[i]):
            if seen[level] >= 0:
                nested[0] = False
                return
            seen[level] = outer[i]
