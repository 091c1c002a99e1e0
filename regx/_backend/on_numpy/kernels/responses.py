"""The scaled residuals of many responses on one design."""

from __future__ import annotations

import numpy as np

from ...records import Array
from .compiling import compiled
from .vectors import LANES, load, load_where, multiply_add, only, prefetch, repeat, store

STEP = 4 * LANES
"""The rows that are fitted together, so that their sums need not wait for each other."""

USED, FACTORS, DESIGN = range(3)
"""The rows of `work`: zero for a row without weight, the factor of each row, and D transposed."""


@compiled(writes="squares")
def squared_errors(
    Y: Array, shift: Array, coef: Array, unit: Array, work: Array, squares: Array
) -> None:
    """Set `squares` to those of the residuals, each over its `unit` and times its row's factor.

    The rows of `Y` must be contiguous. Those of `work` and `squares` are padded to whole steps.
    """
    for r in range(len(Y)):
        origin, size = repeat(shift[r]), repeat(unit[r])
        for i in range(0, Y.shape[1], STEP):
            a = b = c = d = repeat(0.0)
            for j in range(coef.shape[1]):
                slope, row = repeat(coef[np.uintp(r), np.uintp(j)]), DESIGN + j
                a = multiply_add(slope, load(work, row, i), a)
                b = multiply_add(slope, load(work, row, i + LANES), b)
                c = multiply_add(slope, load(work, row, i + 2 * LANES), c)
                d = multiply_add(slope, load(work, row, i + 3 * LANES), d)
            store(squares, r, i, a)
            store(squares, r, i + LANES, b)
            store(squares, r, i + 2 * LANES, c)
            store(squares, r, i + 3 * LANES, d)
        for i in range(0, Y.shape[1], LANES):
            prefetch(Y, r, i, 2 * Y.strides[0])
            used = load(work, USED, i)
            e = (load_where(Y, r, i, used) - origin) - load(squares, r, i)
            u = only(used, e / size * load(work, FACTORS, i))
            store(squares, r, i, u * u)
