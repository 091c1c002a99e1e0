"""Tests of the errors: for equal variance, independence and normality.

All use the residuals times the roots of the weights, and pass over the rows without weight.
"""

from __future__ import annotations

from .._backend import (
    Array,
    backend_of,
    kernel,
    namespace,
    passes,
    record,
    row_map,
    row_reduction,
    to_device,
)
from .._distributions import chi2_tail
from .._solve.types import Rows, epsilon
from .._stored import stored
from . import sums_of_squares
from .estimate import Estimate
from .estimate import estimate as least_squares
from .hypotheses import one_line
from .residuals import closing_order, errors, reordered


@stored("ChiSquareTest")
@record
class ChiSquareTest:
    """A χ² test. Each attribute has the shape of the batch.

    Attributes
    ----------
    statistic, p_value
        The statistic and its upper tail; NaN if the residuals are all zero.
    df
        The degrees of freedom.
    """

    statistic: Array
    df: Array
    p_value: Array

    __repr__ = one_line


def chi2_test(statistic: Array, df: Array, estimate: Estimate) -> ChiSquareTest:
    """The test by a statistic of the residuals, which is NaN if they are all zero."""
    xp = namespace(statistic)
    defined = (estimate.solution.projection.residual_norm > 0) & (df > 0)
    statistic = xp.where(defined, statistic, xp.nan)
    return ChiSquareTest(statistic, estimate.for_each(df), chi2_tail(statistic, df))


def _deviations(values: Array, rows: Rows, estimate: Estimate) -> Array:
    """`values` (..., n) about their mean, with zeros in the rows that have no weight.

    They are powers of residuals of size 1. If they agree to half their digits, they are equal.
    """
    xp, n = namespace(values), estimate.real(estimate.nobs)[..., None]
    deviations = values - xp.sum(values, axis=-1, keepdims=True) / n
    if rows.weights is not None:
        deviations = xp.where(rows.weights == 0, 0.0, deviations)
    equal = xp.max(xp.abs(deviations), axis=-1, keepdims=True) < epsilon(xp, values.dtype) ** 0.5
    return xp.where(equal, 0.0, deviations)


@row_map
def _squares(rows: Rows, estimate: Estimate) -> Rows:
    """The unweighted regression of the squared residuals on the predictors."""
    xp, weights = namespace(rows), rows.weights
    return rows._replace(
        y=_deviations(errors(rows, estimate) ** 2, rows, estimate),
        weights=None if weights is None else xp.astype(weights != 0, weights.dtype),
    )


@kernel
def _score_test(
    estimate: Estimate, explained: Array, total: Array, df: Array, *, studentize: bool
) -> ChiSquareTest:
    """The test, from the roots of SSR and SSTO in the regression of the squared residuals."""
    n = estimate.real(estimate.nobs)
    if studentize:
        return chi2_test(n * (explained / total) ** 2, df, estimate)
    return chi2_test((explained * n / estimate.real(estimate.df_resid)) ** 2 / 2, df, estimate)


@row_reduction
def _on_own_design(rows: Rows, estimate: Estimate) -> tuple[Array, Array]:
    """Those roots, if the fit has an intercept and no weights, and so the same triangle."""
    backend, solution = backend_of(rows), estimate.solution
    squares = _deviations(errors(rows, estimate) ** 2, rows, estimate)
    from_zero = solution.shift._replace(y=backend.xp.zeros_like(solution.shift.y))
    none = backend.xp.zeros_like(solution.projection.coef)
    products, total = passes.residual_products(rows._replace(y=squares), from_zero, none)
    return backend.norm(backend.matvec(solution.factor.R_inv.mT, products)), backend.xp.sqrt(total)


@kernel
def _lengths(auxiliary: Estimate) -> tuple[Array, Array, Array]:
    explained = sums_of_squares.explained(auxiliary)
    total = namespace(explained).hypot(explained, auxiliary.solution.projection.residual_norm)
    return explained, total, sums_of_squares.df_model(auxiliary)


def breusch_pagan(rows: Rows, estimate: Estimate, *, studentize: bool) -> ChiSquareTest:
    """The score test of a variance that depends on the predictors."""
    if rows.weights is None and estimate.solution.intercept:
        lengths = (*_on_own_design(rows, estimate), estimate.rank - 1)
    else:
        include = to_device(estimate.solution.shift.include, rows.X)
        lengths = _lengths(least_squares(_squares(rows, estimate), include, intercept=True)[0])
    return _score_test(estimate, *lengths, studentize=studentize)


@row_reduction
def durbin_watson(rows: Rows, estimate: Estimate) -> Array:
    """Σ(eᵢ - eᵢ₋₁)² / Σeᵢ²."""
    backend = backend_of(rows)
    xp, e = backend.xp, errors(rows, estimate)
    if (order := closing_order(rows.weights)) is None:
        steps = e[..., 1:] - e[..., :-1] if e.shape[-1] > 1 else 0 * e
    else:
        e = reordered(e, order)
        position = xp.arange(1, e.shape[-1], device=backend.device(e))
        steps = xp.where(position < estimate.nobs[..., None], xp.diff(e, axis=-1), 0.0)
    return backend.sum_squares(steps) / backend.sum_squares(e)


@row_reduction
def _central_moments(rows: Rows, estimate: Estimate) -> tuple[Array, ...]:
    backend, n = backend_of(rows), estimate.real(estimate.nobs)
    d = _deviations(errors(rows, estimate), rows, estimate)
    squares = d * d
    return backend.sum_squares(d) / n, backend.dot(squares, d) / n, backend.sum_squares(squares) / n


@kernel
def jarque_bera(estimate: Estimate, rows: Rows) -> ChiSquareTest:
    """n (skewness² + excess kurtosis² / 4) / 6, on 2 df."""
    m2, m3, m4 = _central_moments(rows, estimate)
    statistic = estimate.real(estimate.nobs) / 6 * (m3**2 / m2**3 + (m4 / m2**2 - 3) ** 2 / 4)
    return chi2_test(statistic, estimate.rank * 0 + 2, estimate)
