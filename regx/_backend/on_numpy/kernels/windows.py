"""The sums of products over moving windows. The method is that of `_backend/windows.py`."""

from __future__ import annotations

import math

import numpy as np

from ...records import Array
from .compiling import compiled
from .tiles import ROWS
from .vectors import keep_small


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
        start, size, gap, last = starts[b], sizes[b], 0, starts[b] - 1
        while len(weights) and gap < size and weights[start + gap] == 0:
            gap += 1
        while gap and last >= start - behind[b] and weights[last] == 0:
            last -= 1

        # Forward from the start; backward from it; and backward for the windows that end in a gap.
        for side in range(3):
            low, high = (gap, size) if side < 2 else (0, gap if last >= start - behind[b] else 0)
            at, step = start + gap if side < 2 else last, 1 if side == 0 else -1
            count = 0 if low == high else size if side == 0 else behind[b] - low
            for j in range(c - 1 if side != 1 and low < high else 0):
                value = X[at, j] if j < k else Y[at, j - k]
                for t in range(offset + low, offset + high):
                    shift[np.uintp(t), j] = value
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
