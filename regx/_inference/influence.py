"""What each row does to a fit, and what the others say of it, without refitting."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace, row_map, row_reduction
from .._solve.guards import GRAM_LOSS
from .._solve.rank import coordinates
from .._solve.types import Rows, epsilon
from .coefficients import directions, unshifted_inverse
from .estimate import Estimate
from .residuals import design_and_errors, leverage_error, leverage_of, remainder
from .sums_of_squares import sigma


class Measures(NamedTuple):
    """The attributes of `Influence`."""

    standardized: Array
    studentized: Array
    cooks_distance: Array
    dffits: Array
    dfbetas: Array


def _residual_error(estimate: Estimate) -> Array:
    """(..., 1): a bound on the relative rounding error of SSE, and of a large squared residual."""
    backend, fit = backend_of(estimate), estimate.solution.projection
    xp, signal = backend.xp, backend.norm(fit.effects) / fit.residual_norm
    growth = 1 + xp.where(signal**2 < GRAM_LOSS, signal**2, GRAM_LOSS) + signal
    return 8 * epsilon(xp, signal.dtype) * growth[..., None]


@row_map
def measures(rows: Rows, estimate: Estimate) -> Measures:
    """The deletion diagnostics. They are NaN for a row with no weight or with leverage 1."""
    backend, solution = backend_of(rows), estimate.solution
    xp, factor = backend.xp, solution.factor
    df, rank = (estimate.real(count)[..., None] for count in (estimate.df_resid, estimate.rank))
    h_error, e_error = leverage_error(solution), _residual_error(estimate)
    exact = (solution.projection.residual_norm == 0)[..., None]
    changes = xp.where(factor.absent[..., None], xp.nan, directions(solution)).mT

    def block(rows: Rows) -> Measures:
        D, e = design_and_errors(rows, estimate)
        Q = coordinates(D, solution)
        h = leverage_of(Q, rows.weights)
        rest = remainder(h, h_error)
        undefined = exact if rows.weights is None else exact | (rows.weights == 0)
        r = xp.where(undefined, xp.nan, e / xp.sqrt(rest))
        # The share of SSE that is left without the row is 0 if the others fit exactly.
        left = 1 - r**2 / df
        left = xp.where(left < e_error + (1 - left) * h_error / rest, 0.0, left)
        t = r * xp.sqrt((df - 1) / (df * left))
        change = t / xp.sqrt(rest)
        if rows.weights is not None:
            change = change * xp.sqrt(rows.weights)
        dfbetas = backend.matmul(Q, changes) * change[..., None]
        return Measures(r, t, r**2 * h / (rank * rest), t * xp.sqrt(h / rest), dfbetas)

    return backend.map_rows(block, rows, rows.axis)


@row_reduction
def press(rows: Rows, estimate: Estimate) -> Array:
    """The weighted sum of squared errors in predicting each row from the others."""
    backend, solution = backend_of(rows), estimate.solution
    error = leverage_error(solution)

    def block(rows: Rows, _: Any) -> Array:
        D, e = design_and_errors(rows, estimate)
        h = leverage_of(coordinates(D, solution), rows.weights)
        return backend.sum_squares(e / remainder(h, error))

    return backend.sum_rows(block, rows, rows.axis) * sigma(estimate) ** 2


@row_map
def unexplained_column(rows: Rows, estimate: Estimate, unit: Array) -> Array:
    """(..., n): the residuals on all other columns of the one that the vector `unit` (p,) picks."""
    backend, solution = backend_of(rows), estimate.solution
    direction = backend.matvec(unshifted_inverse(solution).mT, unit)
    direction = direction / namespace(unit).sum(direction**2, axis=-1, keepdims=True)

    def block(rows: Rows) -> Array:
        return backend.matvec(
            coordinates(design_and_errors(rows, estimate)[0], solution), direction
        )

    return backend.map_rows(block, rows, rows.axis)
