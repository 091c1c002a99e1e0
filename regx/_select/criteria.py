"""The values of the criteria, for submodels that are known by their SSE and rank."""

from __future__ import annotations

from typing import Literal

from .._backend import Array, backend_of, kernel, tree_map
from .._inference import sums_of_squares
from .._inference.estimate import Estimate
from .._solve.types import slopes

Criterion = Literal["aic", "bic", "cp", "r2_adj"]

LABELS = {"aic": "AIC", "bic": "BIC", "cp": "Cp", "r2_adj": "Adjusted R²", "p_value": "p-value"}


def title(method: str, criterion: str) -> str:
    """The heading of a selection's table or plot."""
    return f"{method.capitalize()} selection by {LABELS[criterion]}"


def empty_residual(estimate: Estimate) -> Array:
    """(..., 1): the root of the SSE that is left when there are no terms."""
    backend, solution = backend_of(estimate), estimate.solution
    effects = slopes(solution.projection.effects, intercept=solution.intercept)
    return backend.xp.hypot(backend.norm(effects), solution.projection.residual_norm)[..., None]


@kernel
def ss_residual(estimate: Estimate, shares: Array) -> Array:
    """(..., models): the SSEs that are these `shares` of the empty model's."""
    return shares * empty_residual(estimate) ** 2


@kernel
def evaluate(
    estimate: Estimate,
    weights: Array | sums_of_squares.LogWeights | None,
    shares: Array,
    rank: Array,
    *,
    criterion: str,
) -> Array:
    """(..., models): a criterion for submodels of `estimate`, whose `rank` omits the intercept."""
    xp, solution = backend_of(estimate).xp, estimate.solution
    nobs, constant = estimate.real(estimate.nobs)[..., None], int(solution.intercept)
    if criterion == "r2_adj":
        return 1 - shares * (nobs - constant) / (nobs - constant - rank)
    residual = xp.sqrt(shares) * empty_residual(estimate)
    if criterion == "cp":
        misfit = (
            xp.where(residual == 0, 0.0, residual / sums_of_squares.sigma(estimate)[..., None]) ** 2
        )
        return misfit - nobs + 2 * (rank + constant)
    solution = solution._replace(projection=solution.projection._replace(residual_norm=residual))
    models = Estimate(solution, nobs, rank + constant)
    log_lik = sums_of_squares.log_lik(models, tree_map(lambda w: w[..., None, :], weights))
    return sums_of_squares.information_criteria(models, log_lik)[criterion == "bic"]


def penalised(estimate: Estimate, shares: Array, rank: Array, criterion: str) -> Array:
    """(..., models): SSE with a penalty, which is least where the criterion is best.

    The criteria themselves can round to one value, as adjusted R² does to 1, or all be infinite.
    """
    xp, nobs = backend_of(estimate).xp, estimate.real(estimate.nobs)[..., None]
    if criterion == "r2_adj":
        return shares / xp.clip(nobs - int(estimate.solution.intercept) - rank, min=1)
    if criterion == "cp":
        sigma = sums_of_squares.sigma(estimate)[..., None]
        return shares + 2 * rank * xp.where(sigma == 0, 0.0, sigma / empty_residual(estimate)) ** 2
    return shares * xp.exp(rank * (2 if criterion == "aic" else xp.log(nobs)) / nobs)
