"""Columns from which submodels are made, in coordinates that do not depend on their units."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, namespace
from .._solve.types import Rows, Shift, Solution, epsilon, masked, rounding, slopes, times_sqrt_w

_ARITHMETIC = 3
"""Orthogonalising a unit vector adds about this many roundings to the one in the data."""


class Candidates(NamedTuple):
    """k columns and y as unit vectors of length m, with the intercept already projected out.

    Any submodel has the same residual sum of squares here as on the rows, up to `scale`².
    """

    columns: Array
    """(..., k, m): zero for a column that does not vary."""
    noise: Array
    """(..., k): the length of the rounding error that each column may hold."""
    y: Array
    """(..., m)"""
    y_noise: Array
    scale: Array
    """(...): the length of y before it was scaled."""


def _normalise(vectors: Array, offset: Array) -> tuple[Array, Array, Array]:
    """Unit vectors, their noise and their lengths, given the length lost to centring."""
    backend = backend_of(vectors)
    xp, length, tolerance = backend.xp, backend.norm(vectors), rounding(vectors)
    flat = length <= tolerance * offset
    divisor = xp.where(flat, xp.inf, length)
    noise = tolerance * (1 + _ARITHMETIC + offset / divisor)
    return vectors / divisor[..., None], noise, xp.where(flat, 0.0, length)


def from_triangle(solution: Solution) -> Candidates:
    """Candidates with m = k + 1: the last coordinate is the residual of the full model."""
    xp, intercept = namespace(solution), solution.intercept
    origin, root, fit = solution.shift, solution.factor.R, solution.projection
    start = int(intercept)
    padded = xp.concat([root, xp.zeros_like(root[..., :1, :])], axis=-2)
    y = xp.concat([slopes(fit.effects, intercept=intercept), fit.residual_norm[..., None]], axis=-1)
    x_offset, y_offset = xp.abs(origin.x), xp.abs(origin.y)
    if intercept:
        x_offset = xp.abs(root[..., 0, :1] * origin.x + root[..., 0, 1:])
        y_offset = xp.abs(root[..., 0, 0] * origin.y + fit.effects[..., 0])
    columns, noise, _ = _normalise(padded[..., start:, start:].mT, x_offset)
    return Candidates(columns, noise, *_normalise(y, y_offset))


def from_rows(rows: Rows, *, intercept: bool) -> Candidates:
    """Candidates with m = n, which need no k × k matrix."""
    backend = backend_of(rows)
    xp = backend.xp
    X, y = masked(rows, Shift(None, None))
    w = xp.ones_like(X[..., 0]) if rows.weights is None else rows.weights
    total = xp.sum(w, axis=-1, keepdims=True)
    weights = None if rows.weights is None else w[..., None, :]

    def prepare(vectors: Array) -> tuple[Array, Array, Array]:
        mean = xp.zeros_like(vectors[..., 0])
        # The second round removes the rounding error of the first mean.
        for _ in range(2 * intercept):
            shift = backend.matvec(vectors, w / total)
            vectors, mean = vectors - shift[..., None], mean + shift
        return _normalise(times_sqrt_w(vectors, weights), xp.abs(mean) * xp.sqrt(total))

    columns, noise, _ = backend.map_rows(prepare, X.mT, rows.axis)
    y, y_noise, scale = prepare(y[..., None, :])
    return Candidates(columns, noise, y[..., 0, :], y_noise[..., 0], scale[..., 0])


def full_rank(candidates: Candidates) -> Array:
    """(..., k, k + 1): the columns of a triangle, each aliased one given a direction of its own.

    y has no part in that direction, so it acts as a ridge penalty on the later of dependent
    columns. Its length δ = ε^0.3 balances that penalty, δ², against the rounding, ε / δ.
    """
    backend = backend_of(candidates)
    xp, columns = backend.xp, candidates.columns
    own = backend.eye(columns.shape[-1], columns)[:-1, :] == 1
    return xp.where(own & (columns == 0), epsilon(xp, columns.dtype) ** 0.3, columns)
