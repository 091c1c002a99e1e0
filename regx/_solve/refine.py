"""The second tier: passes that measure the error of a solution against the rows, and remove it.

Both corrections hold for any starting point, so they also give the derivatives of every tier.
For that use they take the rows `at_once`.
"""

from __future__ import annotations

from .._backend import backend_of, passes
from .gram import pad_absent
from .types import CholeskyFactor, Projection, Rows, Solution, factor_of, projection_of


def reorthogonalise(rows: Rows, solution: Solution, *, at_once: bool = False) -> CholeskyFactor:
    """Factorise the nearly orthonormal D R⁻¹ (CholeskyQR2), taking the error from κ²ε to κε."""
    shift, factor = solution.shift, solution.factor
    gram = passes.transformed_gram(rows, shift, factor.R_inv, at_once=at_once)
    R, R_inv = backend_of(gram).cholesky(pad_absent(gram, factor.absent))
    return factor_of(R @ factor.R, factor.R_inv @ R_inv, factor.absent, shift.x)


def reproject(rows: Rows, solution: Solution, *, at_once: bool = False) -> Projection:
    """Regress the residuals on D and add the result, summing their squares directly."""
    backend = backend_of(solution)
    shift, factor, shifted = solution.shift, solution.factor, solution.shifted
    cross, squares = passes.residual_products(rows, shift, shifted, at_once=at_once)
    missed = backend.matvec(factor.R_inv.mT, cross)
    squares = squares - backend.sum_squares(missed)
    # The root of an exact fit's zero has no derivative, and would spoil those of its coefficients.
    squares = backend.xp.where(solution.projection.zero_tol > 0, 1.0, squares)
    effects = backend.matvec(factor.R, shifted) + missed
    return projection_of(shifted + backend.matvec(factor.R_inv, missed), effects, squares, shift)
