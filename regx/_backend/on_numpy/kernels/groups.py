"""Sums of rows by group."""

from __future__ import annotations

import numpy as np

from ...records import Array
from .compiling import compiled


@compiled(writes="sums")
def group_sums(
    values: Array, factors: Array, codes: Array, sums: Array, first: int, stop: int
) -> None:
    """`passes.group_sums` for the tasks from `first` to `stop`: each is a piece of one problem.

    It adds to `sums`, which is (problems, pieces, groups, p).
    """
    n, pieces = np.uintp(values.shape[1]), np.uintp(sums.shape[1])
    # Unsigned indices spare Numba the test for negative ones.
    for task in range(np.uintp(first), np.uintp(stop)):
        b, piece = divmod(task, pieces)
        for i in range(n * piece // pieces, n * (piece + np.uintp(1)) // pieces):
            code, factor = np.uintp(codes[b, i]), np.float64(factors[b, i])
            if code >= np.uintp(sums.shape[2]):
                raise IndexError("A group's code is not below the number of groups.")
            for j in range(np.uintp(values.shape[2])):
                sums[b, piece, code, j] += factor * values[b, i, j]
