"""Loops over the codes of factors. Unsigned indices spare Numba the test for negative ones."""

from __future__ import annotations

import numpy as np
from numpy import uintp

from ...records import Array
from .compiling import compiled, subroutine

BLOCK = 1024
"""The rows of one column that stay in the fastest cache while each factor has its turn."""

LANES = 4
"""The columns that `complement` handles in one pass."""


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


@compiled(writes="starts others ordered")
def sort_rows(codes: Array, weights: Array, starts: Array, others: Array, ordered: Array) -> None:
    """Sort by the first factor: the `others`' codes among B's levels, and the weights.

    `starts` is zero, and has two more entries than that factor has levels. Level g ends up in the
    rows from `starts[g]` to `starts[g + 1]`.
    """
    one, count = uintp(1), len(starts) - 2
    for i in range(uintp(codes.shape[1])):
        starts[uintp(codes[0, i]) + uintp(2)] += 1
    for g in range(one, uintp(len(starts))):
        starts[g] += starts[g - one]
    for i in range(uintp(codes.shape[1])):
        slot = uintp(codes[0, i]) + one
        place = uintp(starts[slot])
        starts[slot] += 1
        for f in range(one, uintp(len(codes))):
            others[f - one, place] = codes[f, i] - count
        if len(weights):
            ordered[place] = weights[i]


@subroutine
def _row(table: Array, others: Array, i: int) -> tuple[float, float, float, float]:
    at = uintp(others[0, i]) * uintp(LANES)
    a, b, c, d = table[at], table[at + uintp(1)], table[at + uintp(2)], table[at + uintp(3)]
    for f in range(uintp(1), uintp(len(others))):
        at = uintp(others[f, i]) * uintp(LANES)
        a, b = a + table[at], b + table[at + uintp(1)]
        c, d = c + table[at + uintp(2)], d + table[at + uintp(3)]
    return a, b, c, d


@compiled(writes="means work")
def complement(
    starts: Array,
    others: Array,
    weights: Array,
    inverse: Array,
    means: Array,
    work: Array,
    first: int,
    stop: int,
) -> None:
    """`Dummies.complement` of `LANES` columns, over A's levels from `first` to `stop`.

    `work[0]` is the flat table, and the product is added to `work[1]`. `means` (levels, `LANES`)
    is empty, or holds the sums and receives m.
    """
    table, product = work[0], work[1]
    for g in range(uintp(first), uintp(stop)):
        low, high = uintp(starts[g]), uintp(starts[g + uintp(1)])
        m0 = m1 = m2 = m3 = 0.0
        if len(means):
            m0, m1, m2, m3 = -means[g, 0], -means[g, 1], -means[g, 2], -means[g, 3]
        for i in range(low, high):
            (a, b, c, d), w = _row(table, others, i), weights[i] if len(weights) else 1.0
            m0, m1, m2, m3 = m0 + w * a, m1 + w * b, m2 + w * c, m3 + w * d
        m0, m1, m2, m3 = m0 * inverse[g], m1 * inverse[g], m2 * inverse[g], m3 * inverse[g]
        if len(means):
            means[g, 0], means[g, 1], means[g, 2], means[g, 3] = m0, m1, m2, m3
        for i in range(low, high):
            (a, b, c, d), w = _row(table, others, i), weights[i] if len(weights) else 1.0
            a, b, c, d = w * (a - m0), w * (b - m1), w * (c - m2), w * (d - m3)
            for f in range(uintp(len(others))):
                at = uintp(others[f, i]) * uintp(LANES)
                product[at] += a
                product[at + uintp(1)] += b
                product[at + uintp(2)] += c
                product[at + uintp(3)] += d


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
