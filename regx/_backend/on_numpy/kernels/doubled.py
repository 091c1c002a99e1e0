"""The loops of the third tier, in doubled precision: a number is the sum of `hi` and `lo`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...records import Array
from .compiling import compiled, subroutine
from .vectors import (
    LANES,
    absolute,
    exceeds,
    first_lane,
    load,
    load_where,
    only,
    repeat,
    rounded_once,
    square_root,
    store,
)

ROWS = 64
"""The rows of a tile. `work` holds four: `hi` and `lo` of the rows, plain and weighted."""

SUMS = 4 * ROWS
"""The first row of three square matrices, for three orders of magnitude of the sums."""


WEIGHTS, COUNTING, _TERMS, _TOTALS, COLUMNS = 0, 1, 2, 4, 6
"""The rows of `work` for running sums: the weights; 0, 1, 2 and so on; two pairs `hi` and `lo`;
and four rows for each column, which are its pair and then its weighted pair."""


@subroutine
def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    hi = a + b
    from_b = hi - a
    return hi, (a - (hi - from_b)) + (b - from_b)


@subroutine
def _multiply(a: Any, a_lo: Any, b: Any, b_lo: Any) -> tuple[Any, Any]:
    hi = a * b
    return hi, rounded_once(a, b_lo, rounded_once(a_lo, b, rounded_once(a, b, repeat(0.0) - hi)))


@subroutine
def _less_product(c: Any, c_lo: Any, a: Any, a_lo: Any, b: Any, b_lo: Any) -> tuple[Any, Any]:
    """c - a·b."""
    product, product_lo = _multiply(a, a_lo, b, b_lo)
    hi, lo = _two_sum(c, repeat(0.0) - product)
    return _two_sum(hi, lo + (c_lo - product_lo))


@subroutine
def _divide(a: Any, a_lo: Any, b: Any, b_lo: Any) -> tuple[Any, Any]:
    ratio = a / b
    return _two_sum(ratio, _less_product(a, a_lo, ratio, repeat(0.0), b, b_lo)[0] / b)


@compiled(writes="hi lo work")
def products(
    X: Array,
    Y: Array,
    weights: Array,
    complete: Array,
    include: Array,
    shift: Array,
    scales: Array,
    hi: Array,
    lo: Array,
    work: Array,
    lead: int,
    first: int,
    stop: int,
) -> None:
    """Set `hi` and `lo` (designs, pieces, c, c) to A'WA, for the tasks from `first` to `stop`.

    A is [1, X, Y] over `scales`, less `shift`. The last scale is that of the root of the weights.
    """
    n, k, pieces, c, width = X.shape[1], X.shape[2], hi.shape[1], hi.shape[2], work.shape[1]
    right, zero = 2 * ROWS if weights.shape[1] else 0, repeat(0.0)
    for task in range(first, stop):
        b, piece = divmod(task, pieces)
        for u in range(SUMS, len(work)):
            for j in range(0, width, LANES):
                store(work, u, j, zero)
        end = n * (piece + 1) // pieces
        for start in range(n * piece // pieces, end, ROWS):
            m = min(ROWS, end - start)
            for i in range(m):
                row, at, scale = np.uintp(start + i), shift[b], scales[b]
                whole = complete.shape[1] == 0 or complete[b, row]
                w = weights[b, row] / (scale[k + 1] * scale[k + 1]) if right else 1.0
                work[i, 0] = lead
                for j in range(k + 1):
                    value = X[b, row, j] if j < k else Y[b, row, 0]
                    used = whole and (j == k or include.shape[1] == 0 or include[b, j])
                    # The products of a row without weight might overflow.
                    value = value * (w != 0) / scale[j] if used else 0.0
                    work[i, lead + j], work[ROWS + i, lead + j] = _two_sum(value, -at[j])
                weight = repeat(w if w >= 0 else math.nan)
                for j in range(0, width if right else 0, LANES):
                    a, a_lo = _multiply(load(work, i, j), load(work, ROWS + i, j), weight, zero)
                    store(work, right + i, j, a)
                    store(work, right + ROWS + i, j, a_lo)

            for j in range(0, c, LANES):
                for u in range(min(j + LANES, c)):
                    top, place = SUMS + 3 * u, np.uintp(u)
                    large, middle, small = load(work, top, j), load(work, top + 1, j), zero
                    for i in range(m):
                        a, a_lo = work[np.uintp(i), place], work[np.uintp(ROWS + i), place]
                        other, other_lo = load(work, right + i, j), load(work, right + ROWS + i, j)
                        term, term_lo = _multiply(repeat(a), repeat(a_lo), other, other_lo)
                        large, error = _two_sum(large, term)
                        middle, error = _two_sum(middle, error)
                        small = small + (error + term_lo)
                        if i % 4 == 3:  # In a constant column, its rounding errors would add up.
                            middle, small = _two_sum(middle, small)
                    store(work, top, j, large)
                    store(work, top + 1, j, middle)
                    store(work, top + 2, j, load(work, top + 2, j) + small)

        for u in range(c):
            for v in range(u, c):
                total, rest = _two_sum(work[SUMS + 3 * u, v], work[SUMS + 3 * u + 1, v])
                total, rest = _two_sum(total, rest + work[SUMS + 3 * u + 2, v])
                hi[b, piece, u, v] = hi[b, piece, v, u] = total
                lo[b, piece, u, v] = lo[b, piece, v, u] = rest


@compiled(writes="work squares effects aliased")
def sweep(
    work: Array, lengths: Array, tolerance: float, squares: Array, effects: Array, aliased: Array
) -> None:
    """Sweep out every column, as `_solve.extended` defines it, one row at a time.

    `work` is (designs, 2, p + r, width): the `hi` and `lo` of X'X, with a row y'X below it for each
    response. `squares` (designs, 2, r) starts as y'y.
    """
    p = lengths.shape[1]
    for b in range(len(work)):
        hi, lo = work[b, 0], work[b, 1]
        for i in range(len(hi)):
            for j in range(min(i, p)):
                if aliased[b, j]:
                    hi[i, j] = lo[i, j] = 0
                    continue
                u, v = (j, i) if i < p else (i, j)
                cross, cross_lo = repeat(hi[u, v]), repeat(lo[u, v])
                ratio, ratio_lo = _divide(cross, cross_lo, repeat(hi[j, j]), repeat(lo[j, j]))
                if i >= p:
                    effects[b, i - p, j] = hi[i, j] / math.sqrt(hi[j, j])
                    old, old_lo = repeat(squares[b, 0, i - p]), repeat(squares[b, 1, i - p])
                    new, new_lo = _less_product(old, old_lo, ratio, ratio_lo, cross, cross_lo)
                    squares[b, 0, i - p], squares[b, 1, i - p] = first_lane(new), first_lane(new_lo)
                for v in range(0, p, LANES):
                    old, old_lo = load(hi, i, v), load(lo, i, v)
                    row, row_lo = load(hi, j, v), load(lo, j, v)
                    new, new_lo = _less_product(old, old_lo, ratio, ratio_lo, row, row_lo)
                    store(hi, i, v, new)
                    store(lo, i, v, new_lo)
                hi[i, j], lo[i, j] = first_lane(ratio), first_lane(ratio_lo)
            if i < p:
                terms = lengths[b, i]
                for j in range(i):
                    terms += abs(hi[i, j]) * lengths[b, j]
                terms *= tolerance
                aliased[b, i] = hi[i, i] <= terms * terms


@compiled(writes="work effects kept")
def sweep_in_lanes(
    work: Array, lengths: Array, tolerance: float, effects: Array, kept: Array
) -> None:
    """`sweep` with one problem in each lane. Every array has the problems along its last axis.

    `work` holds the rows of `hi`, then those of `lo`, of [X, y]'[X, y]. Only its upper triangle is
    read, and the last row becomes that of y. `kept` is set to 0 for an aliased column, or else 1.
    """
    p = len(lengths)
    c, low = p + 1, (p + 1) * (p + 1)
    for b in range(0, work.shape[1], LANES):
        for j in range(p):
            terms, own = load(lengths, j, b), j * c + j
            for v in range(j):
                terms = terms + absolute(load(work, j * c + v, b)) * load(lengths, v, b)
            pivot, pivot_lo = load(work, own, b), load(work, low + own, b)
            terms = terms * repeat(tolerance)
            used = exceeds(pivot, terms * terms)
            store(kept, j, b, used)
            store(effects, j, b, only(used, load(work, j * c + p, b) / square_root(pivot)))
            for i in range(j + 1, c):
                cross, cross_lo = load(work, j * c + i, b), load(work, low + j * c + i, b)
                ratio, ratio_lo = _divide(cross, cross_lo, pivot, pivot_lo)
                store(work, i * c + j, b, only(used, ratio))
                store(work, low + i * c + j, b, only(used, ratio_lo))
            for i in range(j + 1, c):
                ratio, ratio_lo = load(work, i * c + j, b), load(work, low + i * c + j, b)
                for v in range(c):
                    if j <= v < i:
                        continue
                    at, above = i * c + v, j * c + v
                    old, old_lo = load(work, at, b), load(work, low + at, b)
                    row = load_where(work, above, b, used)
                    row_lo = load_where(work, low + above, b, used)
                    new, new_lo = _less_product(old, old_lo, ratio, ratio_lo, row, row_lo)
                    store(work, at, b, new)
                    store(work, low + at, b, new_lo)


@subroutine
def shift_column(work: Array, m: int, j: int, origin: float) -> None:
    """Complete column j from the m values in its first row. One without weight may be NaN."""
    top = COLUMNS + 4 * j
    for i in range(0, m, LANES):
        weight = load(work, WEIGHTS, i)
        a, a_lo = _two_sum(load(work, top, i), repeat(-origin))
        a, a_lo = only(weight, a), only(weight, a_lo)
        weighted, weighted_lo = _multiply(a, a_lo, weight, repeat(0.0))
        store(work, top, i, a)
        store(work, top + 1, i, a_lo)
        store(work, top + 2, i, weighted)
        store(work, top + 3, i, weighted_lo)


@subroutine
def run_products(work: Array, m: int, v: int, u: int, at: int, step: int) -> tuple[float, float]:
    """The weighted sum of m products of two columns. Its running sums go to `at + i * step`."""
    left, right = COLUMNS + 4 * v + 2, COLUMNS + 4 * u
    for i in range(0, m, LANES):
        a, a_lo = load(work, left, i), load(work, left + 1, i)
        term, term_lo = _multiply(a, a_lo, load(work, right, i), load(work, right + 1, i))
        store(work, _TERMS, i, term)
        store(work, _TERMS + 1, i, term_lo)
    total = rest = 0.0
    for i in range(m):
        total, error = _two_sum(total, work[_TERMS, np.uintp(i)])
        rest += error + work[_TERMS + 1, np.uintp(i)]
        place = np.uintp(at + i * step)
        work[_TOTALS, place], work[_TOTALS + 1, place] = total, rest
    return total, rest


@subroutine
def add_pairs(a: Any, a_lo: Any, b: Any, b_lo: Any) -> tuple[Any, Any]:
    hi, lo = _two_sum(a, b)
    return _two_sum(hi, lo + (a_lo + b_lo))


@subroutine
def add_running_sums(
    work: Array, first: int, count: int, base: Array, hi: Array, lo: Array, row: int, at: int
) -> None:
    """Add the pair `base`, and `count` running sums from the `first` on, to `hi` and `lo`.

    They go to a `row`, from place `at` on. Up to a vector of zeros is added after them.
    """
    for i in range(0, count, LANES):
        total, rest = load(work, _TOTALS, first + i), load(work, _TOTALS + 1, first + i)
        total, rest = add_pairs(total, rest, repeat(base[0]), repeat(base[1]))
        inside = exceeds(repeat(count), load(work, COUNTING, i))
        old, old_lo = load(hi, row, at + i), load(lo, row, at + i)
        total, rest = add_pairs(old, old_lo, only(inside, total), only(inside, rest))
        store(hi, row, at + i, total)
        store(lo, row, at + i, rest)
