"""How the variation of y divides between the model and the residuals.

The functions work with lengths, the roots of sums of squares, so that a ratio stays right at
scales where the squares themselves would overflow.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from .._backend import Array, backend_of, kernel, namespace
from .._distributions import f_tail
from .._solve.types import slopes
from .estimate import Estimate
from .uncertainty import FReference, cluster_factors, f_reference, whiten


def explained(estimate: Estimate) -> Array:
    """√SSR: about the mean if a constant lies in the span of the design, and otherwise about 0."""
    backend = backend_of(estimate)
    xp, centre = backend.xp, estimate.solution.centre
    _, _, effects, residual_norm, zero_tol = estimate.solution.projection
    if centre is None:
        return backend.norm(slopes(effects, intercept=True)) + 0 * residual_norm
    uncentred = backend.norm(effects)
    total = xp.where(centre.deviation < zero_tol, 0.0, centre.deviation)
    # Centring the effects loses digits to a large mean, and subtracting SSE to a small R².
    centred = backend.norm(effects - centre.mean[..., None] * centre.effects)
    subtract = centre.spanned & (centred >= total * (total / uncentred))
    ratio = residual_norm / xp.where(total == 0, 1.0, total)
    ratio = xp.where(subtract & (residual_norm != 0), ratio, 0.0)
    share = xp.clip((1 - ratio) * (1 + ratio), min=0)
    centred = xp.where(subtract, total * xp.sqrt(share), centred)
    centred = xp.where(estimate.rank == 1, 0 * residual_norm, centred)
    return xp.where(centre.spanned, centred, uncentred)


def _df_model(estimate: Estimate) -> Array:
    """The rank, less one for the constant."""
    rank, centre = estimate.rank, estimate.solution.centre
    constant = rank > 0 if centre is None else (rank > 0) & centre.spanned
    return rank - backend_of(rank).cast(constant, rank.dtype)


df_model = kernel(_df_model)


def root_mse(estimate: Estimate) -> Array:
    """√MSE, for use within a kernel."""
    residual_norm = estimate.solution.projection.residual_norm
    return residual_norm / namespace(residual_norm).sqrt(estimate.real(estimate.df_resid))


sigma = kernel(root_mse)


class SumsOfSquares(NamedTuple):
    """SSR, SSE and SSTO, and the mean squares of the first two."""

    regression: Array
    residual: Array
    total: Array
    msr: Array
    mse: Array


@kernel
def partition(estimate: Estimate) -> SumsOfSquares:
    """The entries of the ANOVA table."""
    ssr, sse = explained(estimate) ** 2, estimate.solution.projection.residual_norm**2
    msr, mse = ssr / estimate.real(df_model(estimate)), sse / estimate.real(estimate.df_resid)
    if (total := estimate.total) is None:
        return SumsOfSquares(ssr, sse, ssr + sse, msr, mse)
    return SumsOfSquares(total**2 - sse, sse, total**2 + 0 * sse, msr, mse)


def _shares(estimate: Estimate) -> tuple[Array, Array]:
    """SSR / SSTO and SSE / SSTO."""
    if estimate.total is not None:
        ratio = estimate.solution.projection.residual_norm / estimate.total
        return (1 - ratio) * (1 + ratio), ratio**2
    model, residual_norm = explained(estimate), estimate.solution.projection.residual_norm
    total = namespace(model).hypot(model, residual_norm)
    return (model / total) ** 2, (residual_norm / total) ** 2


@kernel
def r2(estimate: Estimate) -> Array:
    """SSR / SSTO."""
    return _shares(estimate)[0]


@kernel
def r2_adj(estimate: Estimate) -> Array:
    """1 - MSE / MSTO, in a form that keeps its digits near 0."""
    model, unexplained = _shares(estimate)
    df = df_model(estimate)
    if estimate.absorbed_df is not None:
        df = df + estimate.absorbed_df - 1
    return model - unexplained * estimate.real(df) / estimate.real(estimate.df_resid)


def _slope_space(estimate: Estimate) -> Array:
    """(..., p, p): the projection on the effects that the overall F tests."""
    backend, solution = backend_of(estimate), estimate.solution
    R, centre = solution.factor.R, solution.centre
    if centre is None:
        constant = backend.eye(R.shape[-1], R)[0, :]
    else:
        length = backend.xp.where(centre.spanned, backend.norm(centre.effects), backend.xp.inf)
        constant = centre.effects / length[..., None]
    return solution.factor.span - constant[..., None] * constant[..., None, :]


def _wald_length(estimate: Estimate) -> Array:
    """`explained`, measured by the fit's covariance."""
    if estimate.sandwich is None:
        return explained(estimate)
    backend, tested = backend_of(estimate), _slope_space(estimate)
    parts = backend.matvec(tested, estimate.solution.projection.effects)
    length = backend.norm(whiten(estimate, tested, parts))
    return backend.xp.where(explained(estimate) == 0, 0.0, length)


def overall_reference(estimate: Estimate) -> FReference:
    """The distribution to which the overall F is referred."""
    if (factors := cluster_factors(estimate)) is None:
        return FReference(1.0, estimate.df_test)
    if factors.kept is not None:
        return factors.kept[1]
    tested, q = _slope_space(estimate), df_model(estimate)
    return f_reference(estimate, tested, q, _wald_length(estimate))


@kernel
def f_df(estimate: Estimate) -> Array:
    """The df of the denominator of the overall F."""
    return overall_reference(estimate).df


@kernel
def f_stat(estimate: Estimate) -> Array:
    """MSR / MSE, or the Wald statistic that takes its place under a robust covariance."""
    f = (_wald_length(estimate) / root_mse(estimate)) ** 2 / estimate.real(_df_model(estimate))
    return f * overall_reference(estimate).scale


@kernel
def f_p_value(estimate: Estimate, statistic: Array) -> Array:
    """The p-value of the overall F statistic."""
    return f_tail(statistic, _df_model(estimate), overall_reference(estimate).df)


@kernel
def log_lik(estimate: Estimate, log_weights: Array | None) -> Array:
    """The normal log likelihood at its maximum, given the sum of the weights' logarithms."""
    xp, n = namespace(estimate), estimate.real(estimate.nobs)
    log_variance = 2 * xp.log(estimate.solution.projection.residual_norm / xp.sqrt(n))
    value = -n / 2 * (math.log(2 * math.pi) + 1 + log_variance)
    return value if log_weights is None else value + log_weights / 2


@kernel
def information_criteria(estimate: Estimate, log_lik: Array) -> tuple[Array, Array]:
    """AIC and BIC, with σ counted as a parameter."""
    parameters = estimate.real(estimate.nobs - estimate.df_resid + 1)
    log_n = namespace(log_lik).log(estimate.real(estimate.nobs))
    return 2 * parameters - 2 * log_lik, log_n * parameters - 2 * log_lik
