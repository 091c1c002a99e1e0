"""Fitted values, residuals, leverage and predictions."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, kernel, namespace, passes, row_map, row_reduction
from .._backend.rows import masked
from .._solve.rank import aliased, coordinates, design_rows, estimable
from .._solve.types import Rows, Shift, Solution
from .coefficients import surface_reference
from .estimate import Estimate
from .residuals import hat_values, row_residuals
from .sums_of_squares import root_mse
from .uncertainty import (
    FReference,
    cluster_factors,
    scheffe_multiplier,
    t_df,
    t_multiplier,
    variances,
)


def _blank_incomplete(values: Array, complete: Array | None) -> Array:
    return values if complete is None else namespace(values).where(complete, values, float("nan"))


def _plus(values: Array, offset: Array | None) -> Array:
    return values if offset is None else values + offset


def fitted(rows: Rows, solution: Solution) -> Array:
    """Xb, plus any offset."""
    values = passes.row_forms(rows._replace(y=None), solution.shift, solution.shifted, None)[0]
    return _blank_incomplete(_plus(values, rows.offset), rows.complete)


@row_map
def _zero_if_exact(e: Array, weights: Array | None, inexact: Array) -> Array:
    exact = ~inexact[..., None]
    return namespace(e).where(exact if weights is None else exact & (weights != 0), 0.0, e)


def residuals(rows: Rows, solution: Solution) -> Array:
    """y - Xb, which is exactly zero in an exact fit."""
    e = row_residuals(rows, solution)
    inexact = solution.projection.residual_norm != 0
    if not backend_of(inexact).surely_all(inexact):
        e = _zero_if_exact(e, rows.weights, inexact)
    return _blank_incomplete(e, rows.complete)


def leverage(rows: Rows, solution: Solution) -> Array:
    """The diagonal of the hat matrix, with length 1 along batch axes that share a design."""
    return _blank_incomplete(hat_values(rows, solution), rows.complete)


@row_map
def hat_matrix(rows: Rows, solution: Solution) -> Array:
    """X (X'WX)⁻¹ X'W."""
    Q = coordinates(design_rows(masked(rows, Shift(None, None))[0], solution), solution)
    H = Q @ (Q if rows.weights is None else Q * rows.weights[..., None]).mT
    return _blank_incomplete(H, None if rows.complete is None else rows.complete[..., None])


class Limits(NamedTuple):
    """The arrays of a `Prediction`."""

    mean: Array
    std_err: Array
    lower: Array | None
    upper: Array | None


@row_map
def _robust_variances(new: Array, estimate: Estimate) -> Array:
    def block(X: Array) -> Array:
        solution = estimate.solution
        return variances(estimate, coordinates(design_rows(X, solution), solution))

    return backend_of(new).map_rows(block, new, new.ndim - 2)


@row_map
def _estimable(new: Array, solution: Solution) -> Array:
    def block(X: Array) -> Array:
        known = estimable(design_rows(X, solution), solution)
        return namespace(X).broadcast_arrays(known, X[..., 0])[0]

    return backend_of(new).map_rows(block, new, new.ndim - 2)


@row_map
def _limits(
    mean: Array, variance: Array, known: Array | None, weights: Array, s: Array, width: Array | None
) -> Limits:
    xp = namespace(mean)
    mean, variance = _blank_incomplete(mean, known), _blank_incomplete(variance, known)
    std_err = s[..., None] * xp.sqrt(variance if weights is None else variance + 1 / weights)
    if width is None:
        return Limits(mean, std_err, None, None)
    margin = width * std_err
    return Limits(mean, std_err, mean - margin, mean + margin)


@row_reduction
def _coordinates(new: Array, solution: Solution) -> Array:
    return coordinates(design_rows(new, solution), solution)


def multiplier(
    estimate: Estimate, new: Array, tail: Array, interval: str, simultaneous: str | None
) -> Array:
    """(..., m) or (..., 1): the half-width of the limits, in standard errors."""
    size = estimate.real(estimate.rank * 0 + new.shape[-2]) if simultaneous else None
    if interval == "confidence" and simultaneous not in (None, "bonferroni"):
        reference = surface_reference(estimate, estimate.rank)
        return scheffe_multiplier(tail, estimate.real(estimate.rank), reference)
    if simultaneous == "scheffe":  # Each new observation adds a dimension of its own.
        return scheffe_multiplier(tail, size, FReference(1.0, estimate.df_test))
    vectors = None if cluster_factors(estimate) is None else _coordinates(new, estimate.solution)
    return t_multiplier(tail, t_df(estimate, vectors), size)


@kernel
def predict(
    estimate: Estimate, new: Rows, tail: Array, *, interval: str | None, simultaneous: str | None
) -> tuple[Limits, Array | None]:
    """Predict at `new` rows, whose errors have variance σ² / weights.

    Also say which rows are estimable, or None if all are.
    """
    solution, X, classical = estimate.solution, new.X, estimate.sandwich is None
    basis = solution.factor.R_inv if classical else None
    mean, variance = passes.row_forms(Rows(X, None), solution.shift, solution.shifted, basis)
    if not classical:
        variance = _robust_variances(X, estimate)
    full_rank = backend_of(estimate).surely_all(~aliased(solution)) or not X.shape[-1]
    known, weights, width = None if full_rank else _estimable(X, solution), None, None
    if interval == "prediction":
        weights = 1.0 if new.weights is None else new.weights
    if interval is not None:
        width = multiplier(estimate, X, tail, interval, simultaneous)
    mean = _plus(mean, new.offset)
    return _limits(mean, variance, known, weights, root_mse(estimate), width), known
