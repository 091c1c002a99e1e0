"""Fitted values, residuals, leverage and predictions."""

from __future__ import annotations

from .._backend import Array, backend_of, kernel, namespace, record
from .._backend.rows import only_weighted
from .._solve.rank import coordinates, design_rows, estimable
from .._solve.types import Rows, Solution
from .coefficients import multiplier
from .estimate import Estimate
from .sums_of_squares import sigma
from .uncertainty import variances


@record
class Prediction:
    """Predictions for m rows. Each attribute has shape ``(..., m)``.

    Attributes
    ----------
    mean
        The estimated mean response; NaN for a row that aliasing makes non-estimable.
    std_err
        The standard error of the mean or, for prediction limits, of a new observation.
    lower, upper
        The limits, or None if no interval was asked for.
    """

    mean: Array
    std_err: Array
    lower: Array | None
    upper: Array | None


def _shifted_fit(D: Array, solution: Solution) -> Array:
    return backend_of(D).matvec(D, solution.shifted)


def _blank_incomplete(values: Array, rows: Rows) -> Array:
    xp = namespace(values)
    return values if rows.complete is None else xp.where(rows.complete, values, xp.nan)


def _predictors(rows: Rows) -> Array:
    if rows.complete is None:
        return rows.X
    return namespace(rows).where(rows.complete[..., None], rows.X, 0.0)


@kernel
def fitted(rows: Rows, solution: Solution) -> Array:
    """Xb."""

    def block(rows: Rows) -> Array:
        D = design_rows(_predictors(rows), solution)
        return _blank_incomplete(solution.shift.y[..., None] + _shifted_fit(D, solution), rows)

    return backend_of(rows).map_rows(block, rows, rows.axis)


@kernel
def residuals(rows: Rows, solution: Solution) -> Array:
    """y - Xb, which is exactly zero in an exact fit."""
    xp = namespace(rows)
    exact = (solution.projection.residual_norm == 0)[..., None]

    def block(rows: Rows) -> Array:
        D = design_rows(_predictors(rows), solution)
        e = (rows.y - solution.shift.y[..., None]) - _shifted_fit(D, solution)
        zero = exact if rows.weights is None else exact & (rows.weights != 0)
        return _blank_incomplete(xp.where(zero, 0.0, e), rows)

    return backend_of(rows).map_rows(block, rows, rows.axis)


@kernel
def leverage(rows: Rows, solution: Solution) -> Array:
    """The diagonal of the hat matrix, with length 1 along batch axes that share a design."""
    backend = backend_of(rows)

    def block(rows: Rows) -> Array:
        D = only_weighted(design_rows(_predictors(rows), solution), rows.weights)
        h = backend.sum_squares(coordinates(D, solution))
        return _blank_incomplete(h if rows.weights is None else h * rows.weights, rows)

    # y is left out, so that many responses do not shorten the blocks.
    return backend.map_rows(block, rows._replace(y=None), rows.axis)


@kernel
def hat_matrix(solution: Solution, rows: Rows) -> Array:
    """X (X'WX)⁻¹ X'W. The rows do not come first, since this is no pass over blocks of them."""
    Q = coordinates(design_rows(_predictors(rows), solution), solution)
    H = Q @ (Q if rows.weights is None else Q * rows.weights[..., None]).mT
    return _blank_incomplete(H.mT, rows._replace(complete=_per_column(rows.complete))).mT


def _per_column(complete: Array | None) -> Array | None:
    return None if complete is None else complete[..., None, :]


@kernel
def predict(
    estimate: Estimate,
    new: Array,
    weights: Array,
    tail: Array,
    *,
    interval: str | None,
    simultaneous: str | None = None,
) -> Prediction:
    """Predict at the rows of `new` (..., m, k), whose errors have variance σ² / `weights`."""
    backend = backend_of(new)
    xp, solution = backend.xp, estimate.solution

    def block(X: Array) -> tuple[Array, Array]:
        D = design_rows(X, solution)
        known = estimable(D, solution)
        mean = solution.shift.y[..., None] + _shifted_fit(D, solution)
        variance = variances(estimate, coordinates(D, solution))
        return xp.where(known, mean, xp.nan), xp.where(known, variance, xp.nan)

    mean, variance = backend.map_rows(block, new, new.ndim - 2)
    if interval == "prediction":
        variance = variance + 1 / weights
    std_err = sigma(estimate)[..., None] * xp.sqrt(variance)
    if interval is None:
        return Prediction(mean, std_err, None, None)
    # Means span at most the rank's dimensions, but each new observation adds one of its own.
    surface = interval == "confidence" and simultaneous != "bonferroni"
    size = estimate.rank if surface else new.shape[-2]
    margin = multiplier(estimate, tail, simultaneous, size) * std_err
    return Prediction(mean, std_err, mean - margin, mean + margin)
