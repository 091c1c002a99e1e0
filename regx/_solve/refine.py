"""The second tier: passes that measure the error of a solution against the rows, and remove it.

Both corrections hold for any starting point, so they also give the derivatives of every tier.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._backend import Array, backend_of
from .gram import pad_absent
from .types import (
    CholeskyFactor,
    Projection,
    Rows,
    Solution,
    design,
    factor_of,
    masked,
    projection_of,
)

T = TypeVar("T")
Summation = Callable[[Callable[[Rows, Any], T], Rows, int], T]


def at_once(function: Callable[[Rows, Any], T], rows: Rows, axis: int) -> T:
    """A `Summation` in one block. The derivative of each slice of X would be as large as X."""
    return function(rows, 0)


def reorthogonalise(rows: Rows, solution: Solution, total: Summation) -> CholeskyFactor:
    """Factorise the nearly orthonormal D R⁻¹ (CholeskyQR2), taking the error from κ²ε to κε."""
    backend = backend_of(rows)
    shift, factor, intercept = solution.shift, solution.factor, solution.intercept

    def gram(block: Rows, _: Any) -> Array:
        Q = design(masked(block, shift)[0], shift, intercept=intercept) @ factor.R_inv
        return Q.mT @ (Q if block.weights is None else Q * block.weights[..., None])

    R, R_inv = backend.cholesky(pad_absent(total(gram, rows, rows.axis), factor.absent))
    return factor_of(R @ factor.R, factor.R_inv @ R_inv, factor.absent, shift.x)


def reproject(rows: Rows, solution: Solution, total: Summation) -> Projection:
    """Regress the residuals on D and add the result, summing their squares directly."""
    backend = backend_of(rows)
    xp = backend.xp
    shift, factor, shifted = solution.shift, solution.factor, solution.shifted

    def residual_moments(block: Rows, _: Any) -> tuple[Array, Array]:
        X, y = masked(block, shift)
        D = design(X, shift, intercept=solution.intercept)
        residuals = (y - shift.y[..., None]) - backend.matvec(D, shifted)
        weighted = residuals if block.weights is None else residuals * block.weights
        return backend.matvec(D.mT, weighted), xp.sum(weighted * residuals, axis=-1)

    cross, squares = total(residual_moments, rows, rows.axis)
    missed = backend.matvec(factor.R_inv.mT, cross)
    squares = squares - backend.sum_squares(missed)
    # The root of an exact fit's zero has no derivative, and would spoil those of its coefficients.
    squares = xp.where(solution.projection.zero_tol > 0, 1.0, squares)
    effects = backend.matvec(factor.R, shifted) + missed
    return projection_of(shifted + backend.matvec(factor.R_inv, missed), effects, squares, shift)
