"""A linear and a quadratic form of each shifted row."""

from __future__ import annotations

from ...records import Array
from . import tiles
from .compiling import compiled
from .tiles import COEF, ROWS, SHIFT, TRANSFORMED


@compiled(writes="linear quadratic work")
def row_forms(
    X: Array,
    Y: Array,
    no_weights: Array,
    complete: Array,
    include: Array,
    coef: Array,
    basis: Array,
    x_shift: Array,
    y_shift: Array,
    linear: Array,
    quadratic: Array,
    work: Array,
    lead: int,
    pieces: int,
    first: int,
    stop: int,
) -> None:
    """`passes.row_forms` for the tasks from `first` to `stop`: each is a piece of one design.

    Y is (designs, n, 1), or (designs, n, 0) for fitted values. Any other array that is not wanted
    has length zero along its last axis.
    """
    n, k, r = X.shape[1], X.shape[2], Y.shape[2]
    p = lead + k
    for task in range(first, stop):
        b, piece = divmod(task, pieces)
        triangular = tiles.set_design(work, lead, k, include[b], coef[b], basis[b])
        for j in range(k + r):
            work[SHIFT, lead + j] = x_shift[b, j] if j < k else y_shift[b, 0]
        end = n * (piece + 1) // pieces
        for start in range(n * piece // pieces, end, ROWS):
            m = min(ROWS, end - start)
            tiles.read(work, X[b], Y[b], complete[b], lead, 0, r, start, 1, m)
            for i in range(m if linear.shape[1] else 0):
                fit = tiles.dot(work, i, COEF)
                linear[b, start + i] = work[i, p] - fit if r else y_shift[b, 0] + fit
            if quadratic.shape[1]:
                tiles.transform(work, m, p, triangular)
                for i in range(m):
                    quadratic[b, start + i] = tiles.dot(work, TRANSFORMED + i, TRANSFORMED + i)
