"""The sums of products over moving windows. The method is that of `_backend/windows.py`."""

from __future__ import annotations

import math

import numpy as np

from ...records import Array
from .compiling import compiled, subroutine
from .doubled import COLUMNS, WEIGHTS, add_pairs, add_running_sums, run_products, shift_column
from .tiles import ROWS
from .vectors import keep_small


@subroutine
def _side(
    side: int, weights: Array, start: int, size: int, behind: int
) -> tuple[int, int, int, int]:
    """The windows `low` to `high` of a block that a side serves, its shift's row, and its length.

    The sides run forward from the start; backward from it; and backward for the windows that end
    before the block's first row with weight.
    """
    gap, last = 0, start - 1
    while len(weights) and gap < size and weights[start + gap] == 0:
        gap += 1
    while gap and last >= start - behind and weights[last] == 0:
        last -= 1
    low, high = (gap, size) if side < 2 else (0, gap if last >= start - behind else 0)
    count = 0 if low == high else size if side == 0 else behind - low
    return low, high, start + gap if side < 2 else last, count


@subroutine
def _set_shift(shift: Array, X: Array, Y: Array, row: int, first: int, stop: int) -> None:
    k = X.shape[1]
    for j in range(shift.shape[1] if first < stop else 0):
        value = X[row, j] if j < k else Y[row, j - k]
        for t in range(first, stop):
            shift[np.uintp(t), j] = value


@compiled(writes="shift sums carried work")
def window_products(
    X: Array,
    Y: Array,
    weights: Array,
    complete: Array,
    starts: Array,
    sizes: Array,
    behind: Array,
    shift: Array,
    sums: Array,
    carried: Array,
    work: Array,
) -> None:
    """Add to `sums` (windows, c, p + 1) for one design, where [1, X, Y] has c columns and D has p.

    Row v of a window's sums holds the products of column v with D, and then with itself. The
    windows must vary fastest in memory. `carried` is (2, c, p + 1), and `work` (c, ROWS).
    """
    keep_small()
    k, c = X.shape[1], sums.shape[1]
    p, offset = k + 1, 0
    for b in range(len(starts)):
        start, size = starts[b], sizes[b]
        for side in range(3):
            low, high, at, count = _side(side, weights, start, size, behind[b])
            step = 1 if side == 0 else -1
            if side != 1:
                _set_shift(shift, X, Y, at, offset + low, offset + high)
            for v in range(c):
                for u in range(p + 1):
                    carried[0, v, u] = carried[1, v, u] = 0

            for done in range(0, count, ROWS):
                m, row = min(ROWS, count - done), start + done if side == 0 else start - 1 - done
                for i in range(m):
                    work[0, i] = math.sqrt(weights[row + i * step]) if len(weights) else 1.0
                for j in range(c - 1):
                    source, column = (X, j) if j < k else (Y, j - k)
                    origin = np.float64(source[at, column])
                    for i in range(m):
                        value = source[np.uintp(row + i * step), column]
                        work[j + 1, i] = (value - origin) * work[0, i]
                for i in range(m if len(complete) else 0):
                    for j in range(0 if complete[row + i * step] else c):
                        work[j, i] = 0

                # The running sum at place i of the tile belongs to the window `first + i * step`.
                first = done if side == 0 else behind[b] - 1 - done
                skipped = min(max(low - first if side == 0 else first + 1 - high, 0), m)
                for v in range(c):
                    for u in range(v + 1 if v < p else p + 1):
                        other, total = u if u < p else v, 0.0
                        base = carried[0, v, u] + carried[1, v, u]
                        for i in range(skipped):
                            total += work[v, i] * work[other, i]
                        for i in range(skipped, m):
                            total += work[v, np.uintp(i)] * work[other, np.uintp(i)]
                            sums[np.uintp(offset + first + i * step), v, u] += base + total
                        carried[0, v, u] += total
                        if done % (ROWS * ROWS) == 0:  # A third level keeps rounding small.
                            carried[1, v, u] += carried[0, v, u]
                            carried[0, v, u] = 0
        offset += size


@compiled(writes="shift hi lo carried work")
def doubled_window_products(
    X: Array,
    Y: Array,
    weights: Array,
    starts: Array,
    sizes: Array,
    behind: Array,
    shift: Array,
    hi: Array,
    lo: Array,
    carried: Array,
    work: Array,
    intercept: bool,
) -> None:
    """`window_products` in doubled precision. Without an `intercept`, the shift is zero.

    `hi` and `lo` are (p + 1, c, windows and a spare vector), and `carried` is (c, p + 1, 2).
    """
    keep_small()
    k, c = X.shape[1], hi.shape[1]
    p, offset = k + 1, 0
    for b in range(len(starts)):
        start, size = starts[b], sizes[b]
        for side in range(3):
            low, high, at, count = _side(side, weights, start, size, behind[b])
            step = 1 if side == 0 else -1
            if intercept and side != 1:
                _set_shift(shift, X, Y, at, offset + low, offset + high)
            for v in range(c):
                for u in range(p + 1):
                    carried[v, u, 0] = carried[v, u, 1] = 0

            for done in range(0, count, ROWS):
                m, row = min(ROWS, count - done), start + done if side == 0 else start - 1 - done
                for i in range(m):
                    weight = np.float64(weights[row + i * step]) if len(weights) else 1.0
                    work[WEIGHTS, i], work[COLUMNS, i] = weight if weight >= 0 else math.nan, 1.0
                shift_column(work, m, 0, 0.0)
                for j in range(c - 1):
                    source, column = (X, j) if j < k else (Y, j - k)
                    top = np.uintp(COLUMNS + 4 * (j + 1))
                    for i in range(m):
                        work[top, np.uintp(i)] = source[np.uintp(row + i * step), column]
                    shift_column(work, m, j + 1, shift[offset + low, j])

                # The running sums are kept in the order of their windows, from `first` on.
                first, begin = (done, 0) if side == 0 else (behind[b] - done - m, m - 1)
                skipped = max(low - first, 0)
                used, window = min(high - first, m) - skipped, offset + first + skipped
                for v in range(c):
                    for u in range(v + 1 if v < p else p + 1):
                        base = carried[v, u]
                        total, rest = run_products(work, m, v, u if u < p else v, begin, step)
                        add_running_sums(work, skipped, used, base, hi[u], lo[u], v, window)
                        base[0], base[1] = add_pairs(base[0], base[1], total, rest)
        offset += size
