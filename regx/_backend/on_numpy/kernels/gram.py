"""The sums of products of shifted rows, by segment."""

from __future__ import annotations

import math

import numpy as np

from ...base import CHECKSUM_PERIOD
from ...passes import SAMPLED_ROWS
from ...records import Array
from . import tiles
from .compiling import compiled
from .tiles import BASIS, CHECKSUM, COEF, ROWS, SHIFT, SQUARES, TRANSFORMED
from .vectors import LANES, add_gram, load, multiply_add, repeat, store

_RUN = 32 * ROWS
"""The rows whose tiles are added in sequence. An output is the sum of such runs."""


@compiled(writes="shift xx xy yy checksum work")
def segment_products(
    X: Array,
    Y: Array,
    weights: Array,
    complete: Array,
    include: Array,
    coef: Array,
    basis: Array,
    bounds: Array,
    checksum_weights: Array,
    shift: Array,
    xx: Array,
    xy: Array,
    yy: Array,
    checksum: Array,
    work: Array,
    lead: int,
    find: bool,
    root: bool,
    together: int,
    chunks: int,
    first: int,
    stop: int,
) -> None:
    """Add to the outputs the sums of the tasks from `first` to `stop`. See `fused.sum_products`.

    A task is one design, one segment of its rows, one piece of that segment, and one chunk of up to
    `together` responses. The first three are the leading axes of the outputs. `shift` and
    `checksum` hold X's columns and then Y's. An array that is not wanted has an empty last axis.
    """
    k, r, width = X.shape[2], Y.shape[2], work.shape[1]
    segments, pieces, p = yy.shape[1], yy.shape[2], lead + k
    tile, sums = TRANSFORMED if basis.shape[2] else 0, BASIS + width
    zero = repeat(0.0)
    for task in range(first, stop):
        y_first, piece = task % chunks * together, task // chunks % pieces
        b, s = divmod(task // (chunks * pieces), segments)
        low, size, y_count = bounds[s], bounds[s + 1] - bounds[s], min(r - y_first, together)
        x, y, w, whole, at = X[b], Y[b], weights[b], complete[b], shift[b, s]
        triangular = tiles.set_design(work, lead, k, include[b], coef[b], basis[b])

        if find and size:
            m = SAMPLED_ROWS
            while m > size:
                m //= 2
            for j in range(0, width, LANES):
                store(work, SHIFT, j, zero)
            tiles.read(work, x, y, whole, lead, y_first, y_count, low, size // m, m)
            weight = 0.0
            for i in range(m):
                work[TRANSFORMED + i, 0] = w[low + i * (size // m)] if len(w) else 1.0
                weight += work[TRANSFORMED + i, 0]
            for j in range(0, width, LANES):
                mean = zero
                for i in range(m if weight > 0 else 0):
                    mean = mean + repeat(work[TRANSFORMED + i, 0] / weight) * load(work, i, j)
                store(work, SHIFT, j, mean)
            work[SHIFT, 0] = -1
        for j in range(k + y_count):
            place = j if j < k else j + y_first
            if find and size:  # Any other task of this segment stores the same number.
                at[place] = X.dtype.type(work[SHIFT, lead + j])
            work[SHIFT, lead + j] = at[place]

        # The products of X with itself are needed for one chunk of responses only.
        with_xx = y_first == 0 and xx.shape[4] > 0
        columns = p + y_count if with_xx or xy.shape[4] else 0
        end = low + size * (piece + 1) // pieces
        for run in range(low + size * piece // pieces, end, _RUN):
            for j in range(0, width, LANES):
                store(work, CHECKSUM, j, zero)
                store(work, SQUARES, j, zero)
                for u in range(min(j, p - p % LANES) + LANES):
                    store(work, sums + u, j, zero)

            for start in range(run, min(run + _RUN, end), ROWS):
                m, phase = min(ROWS, end - start), start % CHECKSUM_PERIOD
                tiles.read(work, x, y, whole, lead, y_first, y_count, start, 1, m)
                for j in range(0, width if len(checksum_weights) else 0, LANES):
                    one = two = three = zero  # Taking turns, the sums need not wait for each other.
                    for i in range(m):
                        factor = repeat(checksum_weights[np.uintp(phase + i)])
                        one, two, three = two, three, multiply_add(factor, load(work, i, j), one)
                    store(work, CHECKSUM, j, load(work, CHECKSUM, j) + (one + two + three))
                for i in range(m if coef.shape[1] else 0):
                    work[i, p] -= tiles.dot(work, i, COEF)
                for i in range(m if len(w) else 0):
                    weight = np.float64(w[start + i])
                    factor = repeat(math.sqrt(weight) if root else weight)
                    for j in range(0, width, LANES):
                        store(work, i, j, factor * load(work, i, j))
                if tile:
                    tiles.transform(work, m, p, triangular)
                for j in range(0 if with_xx else p - p % LANES, columns, LANES):
                    for i in range(0, min(j + 1, p), LANES):
                        add_gram(work, sums, tile, i, j, m)
                    if j >= p:  # These columns are all responses, and need only their squares.
                        one = two = three = zero
                        for i in range(m):
                            value = load(work, i, j)
                            one, two, three = two, three, multiply_add(value, value, one)
                        store(work, SQUARES, j, load(work, SQUARES, j) + (one + two + three))

            for u in range(p if with_xx else 0):
                for v in range(p):
                    xx[b, s, piece, u, v] += work[sums + min(u, v), max(u, v)]
            for j in range(y_count):
                for u in range(xy.shape[4]):
                    xy[b, s, piece, y_first + j, u] += work[sums + u, p + j]
                row = SQUARES if j >= -p % LANES else sums + p + j
                yy[b, s, piece, y_first + j] += work[row, p + j]
            for j in range(k if y_first else 0, k + y_count if len(checksum_weights) else 0):
                checksum[b, s, piece, j if j < k else j + y_first] += work[CHECKSUM, lead + j]
