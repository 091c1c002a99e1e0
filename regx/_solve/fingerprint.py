"""Guarding against a caller who overwrites X or y: by a copy if small, else by a fingerprint."""

from __future__ import annotations

import math
from typing import Any

from .._backend import Array, backend_of, kernel, tree_map
from .problem import Origin, Rows, Solution, design, epsilon, readings, rounding, slopes, weigh

Marks = tuple[Array, Array]

MOST_COPIED = 2**15
"""Up to this many numbers, a copy takes a few microseconds, and a check over a hundred."""

_LONGEST_RUN = 2**19
"""A GPU's longer blocks of rows are narrow, and are summed in short runs."""


def safeguard(rows: Rows, marks: Marks | None) -> tuple[Rows, Marks | None]:
    """What a fit keeps of its rows: either its own copy, or the caller's and their `marks`."""
    if marks is None or math.prod(rows.X.shape) + math.prod(rows.y.shape) > MOST_COPIED:
        return rows, marks
    return Rows(rows.X * 1, rows.y * 1, *rows[2:]), None


def _shifted_vectors(block: Rows, origin: Origin) -> tuple[Array, Array]:
    X, y = readings(block, origin)
    return design(X, origin, intercept=False).mT, y - origin.y[..., None]


@kernel
def unchanged(rows: Rows, solution: Solution, marks: Marks) -> Array:
    """Whether X and y still have the fingerprint that they had when they were solved."""
    backend = backend_of(rows)
    xp, origin = backend.xp, solution.origin

    def measure(block: Rows, start: Any) -> tuple[Array, ...]:
        return tuple(backend.marks(v, start) for v in _shifted_vectors(block, origin))

    def lengths(block: Rows, _: Any) -> tuple[Array, ...]:
        columns, y = _shifted_vectors(block, origin)
        w = None if block.weights is None else block.weights[..., None, :]
        vectors = columns, y, weigh(columns, w), weigh(y, block.weights)
        return tuple(map(backend.norm, vectors))

    def same(now: Array, then: Array, slack: Array) -> Array:
        return ~xp.any(((xp.abs(now - then) > slack) | ~xp.isfinite(now)) & xp.isfinite(then))

    # The weighted lengths follow from the solution, short of what it took for rounding error.
    fit, root, eps = solution.projection, solution.factor.root, epsilon(xp, rows.y.dtype)
    x_length = slopes(backend.norm(root.mT), intercept=solution.intercept)
    y_length = xp.hypot(backend.norm(fit.effects), fit.residual)
    x_noise = rounding(root) * root[..., :1, 0] * xp.abs(origin.x) if solution.intercept else 0.0
    sizes, sound = (x_length + x_noise, y_length + fit.noise), True
    if rows.weights is not None or origin.include is not None:
        found = backend.sum_rows(lengths, rows, rows.axis, lambda a, b: tree_map(xp.hypot, a, b))
        # A wild value in a row without weight would hide any change in the others from the marks.
        slack = 0.01 * y_length + fit.noise * root.shape[-1]
        sizes, sound = found[:2], same(found[3], y_length, slack)
        absent = slopes(solution.factor.absent, intercept=solution.intercept)
        sound = sound & same(found[2], xp.where(absent, xp.nan, x_length), 0.01 * x_length)

    # The order of the additions may differ, and their errors grow as a random walk: between two
    # runs of n in sequence, with a standard deviation of 0.2 √n ε times the length.
    run = min(rows.y.shape[-1], backend.sizes(rows.y).most_rows, _LONGEST_RUN)
    growth = 64 + 2 * math.sqrt(run)
    now = backend.sum_rows(measure, rows, rows.axis)
    same_x, same_y = map(same, now, marks, (growth * eps * size for size in sizes))
    return same_x & same_y & sound
