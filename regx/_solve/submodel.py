"""Submodels without the rows: their solutions, and finding their columns in a larger model."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, tree_map
from .rank import Basis, orthonormalise
from .types import (
    Shift,
    Solution,
    epsilon,
    factor_of,
    lengths_from_zero,
    prepend,
    projection_of,
    rounding,
    y_length_from_zero,
)


def _by_cholesky(vectors: Array) -> Basis:
    """CholeskyQR2, which is as accurate as Gram–Schmidt for well-conditioned vectors."""
    backend = backend_of(vectors)
    recipe = backend.eye(vectors.shape[-2], vectors)
    for _ in range(2):
        step = backend.cholesky(vectors @ vectors.mT)[1].mT
        vectors, recipe = step @ vectors, step @ recipe
    return Basis(vectors, recipe, backend.diagonal(recipe) > 0)


def refit(
    solution: Solution, shift: Shift, columns: Array, *, regular: bool, sizes: Array | None = None
) -> Solution:
    """Regress the effects on `columns` (..., q, p) of R, which have this `shift`.

    Their rounding errors are relative to `sizes` (..., q), by default their lengths from zero.
    """
    backend = backend_of(solution)
    xp, old = backend.xp, solution.projection
    own = backend.norm(columns)
    lengths, y_size = own[..., None], y_length_from_zero(old.y_length, own, shift)
    sizes = lengths_from_zero(own, shift) if sizes is None else sizes
    if regular:
        vectors, recipe, independent = _by_cholesky(columns / lengths)
        recipe = recipe / lengths.mT
    else:
        vectors, recipe, independent = orthonormalise(columns, sizes)
    R_inv = xp.where(independent[..., None], recipe, 0.0).mT
    factor = factor_of(xp.triu(vectors @ columns.mT), R_inv, ~independent, shift.x)

    def split(vector: Array) -> tuple[Array, Array]:
        """Coordinates in the new basis, and the length of what that leaves out."""
        within = backend.matvec(vectors, vector)
        return within, backend.norm(vector - backend.matvec(vectors.mT, within))

    effects, lost = split(old.effects)
    shifted, residual_norm = backend.matvec(R_inv, effects), xp.hypot(old.residual_norm, lost)
    zero_tol = 4 * rounding(lost) * (y_size + xp.sum(xp.abs(shifted) * sizes, axis=-1))
    exact = (old.residual_norm == 0) & (residual_norm <= zero_tol)
    projection = projection_of(shifted, effects, xp.ones_like(residual_norm), shift)._replace(
        residual_norm=xp.where(exact, 0.0, residual_norm), zero_tol=xp.where(exact, zero_tol, 0.0)
    )
    centre = solution.centre
    if centre is not None:
        constant, missed = split(centre.effects)
        # Half the digits separate rounding from a real departure.
        inside = missed <= epsilon(xp, missed.dtype) ** 0.5 * backend.norm(centre.effects)
        centre = centre._replace(spanned=centre.spanned & inside, effects=constant)
    return Solution(shift, factor, projection, centre)


@kernel
def restrict(solution: Solution, include: Array) -> Solution:
    """The solution that uses only the columns where `include` (..., k) is true. It errs by κε."""
    xp = namespace(solution)
    shift = Shift(xp.where(include, solution.shift.x, 0.0), solution.shift.y, include)
    used = prepend(True, include) if solution.intercept else include
    columns = xp.where(used[..., None], solution.factor.R.mT, 0.0)
    return refit(solution, shift, columns, regular=False)


@kernel
def extract(solution: Solution, positions: Array, *, regular: bool) -> Solution:
    """The smaller solution of the predictors at `positions`; faster if they are `regular`.

    That is a promise that they are far from dependent.
    """
    xp = namespace(solution)
    shift = Shift(xp.take(solution.shift.x, positions, axis=-1), solution.shift.y)
    used = prepend(0, positions + 1) if solution.intercept else positions
    columns = xp.take(solution.factor.R.mT, used, axis=-2)
    return refit(solution, shift, columns, regular=regular or not used.shape[0])


class Profile(NamedTuple):
    """The k predictors and then y. Without an intercept, their means are taken to be zero."""

    mean: np.ndarray
    """(..., k + 1)"""
    length: np.ndarray
    """(..., k + 1): about the mean, and per unit of weight if there is an intercept."""
    correlation: np.ndarray
    """(..., k + 1, k + 1)"""


@np.errstate(all="ignore")
def profile(solution: Solution) -> Profile:
    """What a solution says of its data, on the host."""
    shift, factor, fit, _ = tree_map(backend_of(solution).to_numpy, solution)
    *batch, p = fit.effects.shape
    R = np.zeros((*batch, p + 1, p + 1), fit.effects.dtype)
    R[..., :p, :p], R[..., :p, p] = factor.R, fit.effects
    R[..., p, p] = fit.residual_norm
    mean = np.zeros_like(R[..., 0, int(solution.intercept) :])
    if solution.intercept:
        R = R / R[..., :1, :1]
        mean[..., :-1], mean[..., -1] = shift.x, shift.y
        mean, R = mean + R[..., 0, 1:], R[..., 1:, 1:]
    length = np.hypot.reduce(R, axis=-2)
    units = np.nan_to_num(R / length[..., None, :])
    return Profile(mean, length, units.mT @ units)


@np.errstate(all="ignore")
def find_columns(small: Profile, large: Profile) -> np.ndarray | None:
    """Where each predictor of `small` is in `large`, or None unless they and y all are."""
    # Half the digits separate rounding from a real difference.
    slack = epsilon(np, small.mean.dtype) ** 0.5
    batch = tuple(range(max(small.mean.ndim, large.mean.ndim) - 1))
    margin = (slack * small.length + rounding(small.mean) * abs(small.mean))[..., None]

    def near(a: np.ndarray, b: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
        return (abs(a[..., None] - b[..., None, :]) <= margin).all(axis=batch)

    alike = near(small.mean, large.mean, margin) & near(small.length, large.length, margin)
    alike &= near(small.correlation[..., -1], large.correlation[..., -1], slack)
    if not (alike[-1, -1] and alike[:-1, :-1].any(axis=1).all()):
        return None
    places = np.append(alike[:-1].argmax(axis=1), alike.shape[1] - 1)
    among = large.correlation[..., places[:, None], places]
    return places[:-1] if (abs(among - small.correlation) <= slack).all() else None
