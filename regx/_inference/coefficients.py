"""Estimates, standard errors, t tests and limits for the coefficients."""

from __future__ import annotations

import numpy as np

from .._backend import Array, backend_of, is_numpy, kernel, namespace
from .._distributions import t_tail
from .._solve.rank import aliased, orthonormalise
from .._solve.types import Solution, slopes
from .estimate import Estimate
from .sums_of_squares import overall_reference, root_mse, sigma
from .uncertainty import (
    FReference,
    cluster_factors,
    f_reference,
    scheffe_multiplier,
    t_df,
    t_multiplier,
    variances,
)


@kernel
def coef(estimate: Estimate) -> Array:
    """b, with NaN for an aliased column."""
    xp = namespace(estimate)
    return xp.where(aliased(estimate.solution), xp.nan, estimate.solution.projection.coef)


def _scale(estimate: Estimate) -> Array:
    """(..., p) or (..., 1): s(b) over the roots of the diagonal of (X'WX)⁻¹."""
    s = root_mse(estimate)[..., None]
    if estimate.sandwich is None:
        return s
    xp, solution = namespace(s), estimate.solution
    own = estimate.sandwich.far and backend_of(s).eye(solution.factor.R.shape[-1], s)
    ratios = variances(estimate, directions(solution), own)
    return s * xp.sqrt(xp.where(solution.factor.absent, 1.0, ratios))


@kernel
def std_err(estimate: Estimate) -> Array:
    """s(b)."""
    xp, factor = namespace(estimate), estimate.solution.factor
    return xp.where(factor.absent, xp.nan, _scale(estimate) * factor.unscaled_se)


@kernel
def t_stat(estimate: Estimate) -> Array:
    """b / s(b). In an exact fit, a coefficient that is only rounding error gives 0/0."""
    xp, factor, fit = namespace(estimate), estimate.solution.factor, estimate.solution.projection
    effect = fit.coef / factor.unscaled_se
    if is_numpy(effect) and not (np.count_nonzero(factor.absent) or np.count_nonzero(fit.zero_tol)):
        return effect / _scale(estimate)  # In a large batch, the masks take twice as long.
    undefined = factor.absent | (xp.abs(effect) < fit.zero_tol[..., None])
    return xp.where(undefined, xp.nan, effect / _scale(estimate))


def _df(estimate: Estimate) -> Array:
    """(..., p) or (..., 1): the df of the t tests."""
    if (factors := cluster_factors(estimate)) is None:
        return estimate.df_test[..., None]
    return factors.kept[0] if factors.kept else t_df(estimate, directions(estimate.solution))


df = kernel(_df)


def without_rows(estimate: Estimate) -> Estimate:
    """The estimate without the parts of its covariance that describe single rows or clusters."""
    if (sandwich := estimate.sandwich) is None:
        return estimate
    if (factors := sandwich.factors) is not None:
        with np.errstate(all="ignore"):
            factors = factors._replace(stacks=(), kept=(df(estimate), overall_reference(estimate)))
    return estimate._replace(sandwich=sandwich._replace(codes=None, sizes=None, factors=factors))


@kernel
def p_value(estimate: Estimate, statistic: Array) -> Array:
    """The two-sided p-values of t statistics."""
    return t_tail(statistic, _df(estimate))


def unshifted_inverse(solution: Solution) -> Array:
    """(..., p, p): the matrix S with S S' = (X'WX)⁻¹."""
    R_inv = solution.factor.R_inv
    if not solution.intercept:
        return R_inv
    backend = backend_of(R_inv)
    others = slopes(R_inv.mT, intercept=True)
    at_zero = R_inv[..., 0, :] - backend.matvec(others, solution.shift.x)
    if at_zero.shape != R_inv.shape[:-1]:
        others = backend.xp.broadcast_to(others, (*at_zero.shape, others.shape[-1]))
    return backend.xp.concat([at_zero[..., None, :], others.mT], axis=-2)


def directions(solution: Solution) -> Array:
    """(..., p, p): for each coefficient, the unit vector of the effects that it measures, or 0."""
    return unshifted_inverse(solution) / solution.factor.unscaled_se[..., None]


@kernel
def vcov(estimate: Estimate) -> Array:
    """s²(b)."""
    xp, absent = namespace(estimate), estimate.solution.factor.absent
    S = unshifted_inverse(estimate.solution) * sigma(estimate)[..., None, None]
    if estimate.sandwich is None:
        V = S @ S.mT
    else:
        V, absent = S @ estimate.sandwich.meat @ S.mT, xp.isnan(std_err(estimate))
        if (far := estimate.sandwich.far) is not None:
            unit = estimate.solution.factor.unscaled_se * sigma(estimate)[..., None]
            V = V + backend_of(V).gram(far[1] * unit[..., None, :])
        V = (V + V.mT) / 2
    return xp.where(absent[..., None] | absent[..., None, :], xp.nan, V)


def surface_reference(estimate: Estimate, size: Array, chosen: Array | None = None) -> FReference:
    """The distribution for a test of all the coefficients, or of the `chosen`, on `size` df."""
    if cluster_factors(estimate) is None:
        return FReference(1.0, estimate.df_test)
    vectors = estimate.solution.factor.span
    if chosen is not None:
        own = namespace(chosen).take(directions(estimate.solution), chosen, axis=-2)
        vectors = orthonormalise(own).vectors
    return f_reference(estimate, vectors, size, sigma(estimate))


@kernel
def conf_int(
    estimate: Estimate, tail: Array, chosen: Array | None = None, *, simultaneous: str | None = None
) -> Array:
    """b ± t s(b), which misses with probability `tail`: at all positions, or at the `chosen`."""
    backend, size = backend_of(estimate), estimate.rank
    xp = backend.xp
    if chosen is not None:
        size = backend.count(~xp.take(estimate.solution.factor.absent, chosen, axis=-1))
    if simultaneous != "scheffe":
        width = t_multiplier(tail, _df(estimate), estimate.real(size) if simultaneous else None)
    else:
        reference = surface_reference(estimate, size, chosen)
        width = scheffe_multiplier(tail, estimate.real(size), reference)
    centre, margin = coef(estimate), width * std_err(estimate)
    limits = xp.stack([centre - margin, centre + margin], axis=-1)
    return limits if chosen is None else xp.take(limits, chosen, axis=-2)
