"""The second tier: passes that measure the error of a solution against the rows, and remove it.

Both corrections hold for any starting point, so they also give the derivatives of every tier.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._backend import Array, backend_of
from .gram import pad_absent
from .problem import (
    Factor,
    Projection,
    Rows,
    Solution,
    design,
    factor_of,
    projection_of,
    readings,
)

T = TypeVar("T")
Summation = Callable[[Callable[[Rows, Any], T], Rows, int], T]


def at_once(function: Callable[[Rows, Any], T], rows: Rows, axis: int) -> T:
    """A `Summation` in one block. The derivative of each slice of X would be as large as X."""
    return function(rows, 0)


def reorthogonalise(rows: Rows, solution: Solution, total: Summation) -> Factor:
    """Factorise the nearly orthonormal D R⁻¹ (CholeskyQR2), taking the error from κ²ε to κε."""
    backend = backend_of(rows)
    origin, factor, intercept = solution.origin, solution.factor, solution.intercept

    def gram(block: Rows, _: Any) -> Array:
        Q = design(readings(block, origin)[0], origin, intercept=intercept) @ factor.inverse
        return Q.mT @ (Q if block.weights is None else Q * block.weights[..., None])

    root, inverse = backend.cholesky(pad_absent(total(gram, rows, rows.axis), factor.absent))
    return factor_of(root @ factor.root, factor.inverse @ inverse, factor.absent, origin.x)


def reproject(rows: Rows, solution: Solution, total: Summation) -> Projection:
    """Regress the residuals on D and add the result, summing their squares directly."""
    backend = backend_of(rows)
    xp = backend.xp
    origin, factor, shifted = solution.origin, solution.factor, solution.shifted

    def residual_moments(block: Rows, _: Any) -> tuple[Array, Array]:
        X, y = readings(block, origin)
        D = design(X, origin, intercept=solution.intercept)
        residuals = (y - origin.y[..., None]) - backend.matvec(D, shifted)
        weighted = residuals if block.weights is None else residuals * block.weights
        return backend.matvec(D.mT, weighted), xp.sum(weighted * residuals, axis=-1)

    cross, squares = total(residual_moments, rows, rows.axis)
    missed = backend.matvec(factor.inverse.mT, cross)
    squares = squares - backend.sum_squares(missed)
    # The root of an exact fit's zero has no derivative, and would spoil those of its coefficients.
    squares = xp.where(solution.projection.noise > 0, 1.0, squares)
    effects = backend.matvec(factor.root, shifted) + missed
    return projection_of(shifted + backend.matvec(factor.inverse, missed), effects, squares, origin)
