"""Residuals and leverage in the form that robust covariances and diagnostics share."""

from __future__ import annotations

from typing import TypeVar

from .._backend import Array, backend_of, namespace, passes, tree_map
from .._backend.dummies import gather, lookup
from .._backend.rows import design_and_residuals, only_weighted, times_sqrt_w
from .._solve.guards import most_inflation
from .._solve.types import Rows, Solution, epsilon
from .estimate import Estimate
from .sums_of_squares import root_mse, sigma
from .uncertainty import squared_norm

T = TypeVar("T")


def error_unit(estimate: Estimate) -> Array:
    """(..., 1): s, by which residuals are divided; or infinity, to make an exact fit's zero."""
    backend, inexact = backend_of(estimate), estimate.solution.projection.residual_norm != 0
    if backend.surely_all(inexact & (estimate.df_resid > 0)):
        return root_mse(estimate)[..., None]
    return backend.xp.where(inexact, sigma(estimate), backend.xp.inf)[..., None]


def design_and_errors(rows: Rows, estimate: Estimate) -> tuple[Array, Array]:
    """D for some rows, and their weighted residuals in units of s: zero for an exact fit."""
    solution = estimate.solution
    D, e = design_and_residuals(rows, solution.shift, solution.shifted)
    return only_weighted(D, rows.weights), times_sqrt_w(e, rows.weights) / error_unit(estimate)


def row_residuals(rows: Rows, solution: Solution) -> Array:
    """(..., n): y - Xb."""
    return passes.row_forms(rows, solution.shift, solution.shifted, None)[0]


def errors(rows: Rows, estimate: Estimate) -> Array:
    """(..., n): the residuals of `design_and_errors`, without the design."""
    return times_sqrt_w(row_residuals(rows, estimate.solution), rows.weights) / error_unit(estimate)


def leverage_from(squares: Array, weights: Array | None) -> Array:
    """The leverage of rows with these squared lengths in the orthonormal basis."""
    if weights is None:
        return squares
    return namespace(squares).where(weights == 0, 0.0, squares) * weights


def leverage_of(Q: Array, weights: Array | None) -> Array:
    """The leverage of rows whose coordinates in the orthonormal basis are `Q`."""
    return leverage_from(backend_of(Q).sum_squares(Q), weights)


def hat_values(rows: Rows, solution: Solution) -> Array:
    """(..., n): the leverage of each row, which is 0 for one without weight."""
    squares = passes.row_forms(rows, solution.shift, None, solution.factor.R_inv)[1]
    return leverage_from(squares, rows.weights)


def leverage_error(solution: Solution) -> Array:
    """(..., 1): a bound on the rounding error of a leverage.

    Let κ be the norm of |R||R⁻¹|, a condition number that no change of units alters. The Gram tier
    errs by κ²ε and is used only while κ² is small. The others, and the change of basis, err by κε.
    """
    backend = backend_of(solution)
    xp, (R, R_inv, _, _) = backend.xp, solution.factor
    inflation, limit = squared_norm(backend.matmul(xp.abs(R), xp.abs(R_inv))), most_inflation(R)
    growth = xp.where(inflation < limit, inflation, limit) + xp.sqrt(inflation)
    return 8 * epsilon(xp, R.dtype) * growth[..., None]


def remainder(h: Array, error: Array) -> Array:
    """1 - h, or NaN where h is 1: the residual there is 0, and dividing it gives 0/0."""
    xp, rest = namespace(h), 1 - h
    return xp.where(rest > error, rest, xp.nan)


def undefined_along(gram: Array, estimate: Estimate) -> Array:
    """`Sandwich.undefined`, from the Gram matrix of unit vectors that have leverage 1."""
    backend, solution = backend_of(gram), estimate.solution
    xp, inexact = backend.xp, solution.projection.residual_norm != 0
    size = xp.sqrt(1 + squared_norm(gram))
    noise = 16 * epsilon(xp, gram.dtype) * size + leverage_error(solution)[..., 0] ** 2
    return xp.where(inexact[..., None, None], gram / noise[..., None, None], 0.0)


def closing_order(weights: Array | None) -> Array | None:
    """The order that moves the rows without weight to the end, or None if there are none."""
    if weights is None:
        return None
    backend, unused = backend_of(weights), weights == 0
    if backend.is_concrete(unused) and not backend.xp.any(unused):
        return None
    return backend.xp.argsort(backend.xp.astype(unused, backend.xp.int8), axis=-1, stable=True)


def reordered(arrays: T, order: Array) -> T:
    """Nested tuples of arrays (..., n) or (..., n, k), at the positions `order` (..., m)."""
    return tree_map(lambda a: (lookup if a.ndim == order.ndim else gather)(a, order), arrays)
