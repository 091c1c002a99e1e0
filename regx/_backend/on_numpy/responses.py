"""The scores of many responses on one short design, which is prepared once."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..blocking import LEAST_ROWS
from ..dispatch import backend_of
from ..passes import MOST_PAIRED, column_pairs
from ..records import Array
from ..rows import Rows, Shift, design, masked, only_weighted
from ..threads import with_cores
from .fused import in_parallel
from .kernels import responses, tiles

_PIECE = 2**18
"""The residuals in one matrix product. With fewer, the threads wait longer for the GIL."""


def response_scores(
    rows: Rows, shift: Shift, coef: Array, basis: Array, unit: Array, factors: Callable[..., Array]
) -> Array | None:
    """`passes.score_products`, where u is e·factors(h) / unit."""
    shared = rows.X, rows.weights, rows.complete, shift.x, shift.include, basis
    if rows.axis != 1 or len(rows.y) < 32 or any(a is not None and len(a) != 1 for a in shared):
        return None
    Y, (m, n), p = rows.y, rows.y.shape, basis.shape[-1]
    if Y.dtype != float or Y.strides[1] != Y.itemsize or n > LEAST_ROWS or not 0 < p <= MOST_PAIRED:
        return None
    X = masked(rows._replace(y=None), shift)[0]
    D = design(X, shift, intercept=coef.shape[-1] > X.shape[-1])
    Q = only_weighted(D, rows.weights) @ basis
    if len(by_row := factors(backend_of(Q).sum_squares(Q))) > 1:
        return None
    work = tiles.aligned(responses.DESIGN + D.shape[-1], n + -n % responses.STEP)
    work[responses.USED, :n] = True if rows.weights is None else rows.weights[0] != 0
    work[responses.FACTORS, :n], work[responses.DESIGN :, :n] = by_row[0], D[0].T
    (pairs, place), sums, size = column_pairs(Q[0]), np.empty((p * p, m)), _PIECE // n
    operands = Y, np.broadcast_to(shift.y, m), coef, np.broadcast_to(unit[:, 0], m)

    def run(first: int, stop: int) -> None:
        squares = tiles.aligned(size, work.shape[1])
        for start in range(first, stop, size):
            some = slice(start, min(start + size, stop))
            responses.squared_errors(*(a[some] for a in operands), work, squares)
            sums[:, some] = (pairs.T @ squares[: some.stop - start, :n].T)[place]

    in_parallel(run, m, Y.size)
    return sums.reshape(p, p, m).T


PASSES = {"response_scores": lambda *args: with_cores(lambda: response_scores(*args))}
