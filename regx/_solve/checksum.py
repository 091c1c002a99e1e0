"""Noticing that rows have changed since they were fitted.

Arrays in memory have a checksum, which depends on the order of the rows. A partition that Dask
computes again may come in another order, and has one that does not.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, passes, row_reduction, tree_map
from .._backend.passes import Checksum
from .._backend.rows import design, masked, times_sqrt_w
from .streaming import SufficientStats, offsets
from .types import Rows, Shift, Solution, epsilon, rounding, slopes

_LONGEST_RUN = 2**19
"""A GPU's longer blocks of rows are narrow, and are summed in short runs."""


@row_reduction
def _lengths(rows: Rows, shift: Shift) -> tuple[Array, ...]:
    """The lengths of the shifted X and y, and then their weighted lengths."""
    backend = backend_of(rows)

    def block(rows: Rows, _: Any) -> tuple[Array, ...]:
        X, y = masked(rows, shift)
        columns, y = design(X, shift, intercept=False).mT, y - shift.y[..., None]
        w = None if rows.weights is None else rows.weights[..., None, :]
        vectors = columns, y, times_sqrt_w(columns, w), times_sqrt_w(y, rows.weights)
        return tuple(map(backend.norm, vectors))

    return backend.sum_rows(block, rows, rows.axis, lambda a, b: tree_map(backend.xp.hypot, a, b))


@kernel
def unchanged(solution: Solution, rows: Rows, checksum: Checksum) -> Array:
    """Whether X and y still have the checksum that they had when they were solved."""
    backend = backend_of(solution)
    xp, shift = backend.xp, solution.shift

    def same(now: Array, then: Array, slack: Array) -> Array:
        return ~xp.any(((xp.abs(now - then) > slack) | ~xp.isfinite(now)) & xp.isfinite(then))

    # The weighted lengths follow from the solution, short of what it took for rounding error.
    fit, R, eps = solution.projection, solution.factor.R, epsilon(xp, shift.y.dtype)
    x_length = slopes(solution.factor.lengths, intercept=solution.intercept)
    y_length = fit.y_length
    x_noise = rounding(R) * R[..., :1, 0] * xp.abs(shift.x) if solution.intercept else 0.0
    sizes, sound = (x_length + x_noise, y_length + fit.zero_tol), True
    if rows.weights is not None or shift.include is not None:
        found = _lengths(rows, shift)
        # A wild value in a row without weight would hide other changes from the checksum.
        slack = 0.01 * y_length + fit.zero_tol * R.shape[-1]
        sizes, sound = found[:2], same(found[3], y_length, slack)
        absent = slopes(solution.factor.absent, intercept=solution.intercept)
        sound = sound & same(found[2], xp.where(absent, xp.nan, x_length), 0.01 * x_length)

    # The order of the additions may differ, and their errors grow as a random walk: between two
    # runs of n in sequence, with a standard deviation of 0.2 √n ε times the length.
    run = min(rows.y.shape[-1], backend_of(rows).sizes(rows.y).most_rows, _LONGEST_RUN)
    growth = 64 + 2 * math.sqrt(run)
    now = passes.checksums(rows, shift)
    same_x, same_y = map(same, now, checksum, (growth * eps * size for size in sizes))
    return same_x & same_y & sound


_HALF_DIGITS = 2.0**-26


class PartitionChecksum(NamedTuple):
    """A few numbers for each column, which change if the rows do, but not with their order."""

    values: np.ndarray
    slack: np.ndarray


@kernel
def partition_checksum(stats: SufficientStats) -> PartitionChecksum:
    """The total weight, and each column's mean, deviation and covariation with y."""
    (xx, xy, yy), scales, (offset, spreads) = stats.rounded, stats.scales, offsets(stats)

    def with_y(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        both = np.empty_like(xy)
        both[..., :-1], both[..., -1] = x, y
        return both

    with_response = np.nan_to_num(xy[..., 1:] / np.sqrt(yy * xx[..., 0, 0])[..., None]) * scales.x
    mean, deviation = with_y(*tree_map(np.add, stats.shift, offset)[:2]), with_y(*spreads[:2])
    weight = np.sqrt(xx[..., 0, 0]) * scales.weight
    # Data that is computed again may be rounded differently. Half the digits allow for that.
    slack = _HALF_DIGITS * deviation + _HALF_DIGITS**2 * 16 * abs(mean)
    return PartitionChecksum(
        np.stack([mean, deviation, with_y(with_response, weight)]),
        np.stack([slack, slack, with_y(slack[..., :-1], _HALF_DIGITS * weight)]),
    )


def matches(a: PartitionChecksum, b: PartitionChecksum) -> bool:
    """Whether two checksums are of the same rows."""
    return a.values.shape == b.values.shape and bool((abs(a.values - b.values) <= b.slack).all())
