"""The two loops of the third tier, in doubled precision: a number is the sum of `hi` and `lo`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...records import Array
from .compiling import compiled, subroutine
from .vectors import LANES, first_lane, load, repeat, rounded_once, store

ROWS = 64
"""The rows of a tile. `work` holds four: `hi` and `lo` of the rows, plain and weighted."""

SUMS = 4 * ROWS
"""The first row of three square matrices, for three orders of magnitude of the sums."""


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


@compiled(writes="hi lo work")
def products(
    X: Array,
    y: Array,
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

    A is [1, X, y] over `scales`, less `shift`. The last scale is that of the root of the weights.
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
                w = weights[b, row] / scale[k + 1] ** 2 if right else 1.0
                work[i, 0] = lead
                for j in range(k + 1):
                    value = X[b, row, j] if j < k else y[b, row]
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
    p, zero = lengths.shape[1], repeat(0.0)
    for b in range(len(work)):
        hi, lo = work[b, 0], work[b, 1]
        for i in range(len(hi)):
            for j in range(min(i, p)):
                if aliased[b, j]:
                    hi[i, j] = lo[i, j] = 0
                    continue
                u, v = (j, i) if i < p else (i, j)
                cross, cross_lo = repeat(hi[u, v]), repeat(lo[u, v])
                pivot, pivot_lo = repeat(hi[j, j]), repeat(lo[j, j])
                ratio = cross / pivot
                left = _less_product(cross, cross_lo, ratio, zero, pivot, pivot_lo)[0]
                ratio, ratio_lo = _two_sum(ratio, left / pivot)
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
                aliased[b, i] = hi[i, i] <= (tolerance * terms) ** 2
