"""Error estimates that say which tier a problem needs. Each is written so that NaN fails it.

They rest on two numbers. The inflation κ² is the sum of the variance inflation factors, which
bounds the squared condition number of the scaled design. The size T is the root sum of squares
of y and of the terms bⱼxⱼ that are subtracted from it, to which rounding errors are relative.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from .._backend import Array, backend_of
from .types import Solution, epsilon, prepend, rounding, slopes, with_first

GRAM_LOSS = 2.0**10
"""The first tier errs by κ²ε in the variances and by (T/‖e‖)²ε in SSE. It may lose three digits."""

_UNCENTRED_LOSS = 2.0**6
"""Without centring the products tend to share a sign, and their errors to add up."""

_CORRECTED_INFLATION = 2.0**24
"""The second tier errs by κε in the variances: here twelve digits are left in float64."""

_NORMWISE_LOSS = 2.0**17
"""The error allowed in the scaled coefficient vector, in units of ε: 3e-11 in float64."""

_SHARE_OF_STD_ERR = 0.005
"""The error allowed in a coefficient, in standard errors. It is what binds in float32."""

_SMALL_PROBLEM = 2**12
_SMALL_LOSS = 2.0**7
"""While n·p is at most the first the third tier is cheap, so no number may lose over the second."""


class Verdict(NamedTuple):
    """Whether the first tier's factor, and its projection too, can be believed."""

    inflation: Array
    factor: Array
    projection: Array


@functools.cache
def underflow(xp: Any, dtype: Any) -> float:
    """A mean square below which products have lost digits, even after amplification."""
    return float(xp.finfo(dtype).smallest_normal) / epsilon(xp, dtype) ** 2


def most_inflation(R: Array) -> float:
    """The first tier's limit on κ². Width alone is no loss."""
    return GRAM_LOSS + 4 * R.shape[-1]


def _nearness(solution: Solution) -> float:
    """A squared ratio of residual to uncentred size that is safely above the aliasing threshold."""
    R = solution.factor.R
    return 8 * (R.shape[-1] + 1) * rounding(R) ** 2


def judge_gram(
    solution: Solution, squares: Array, y_squares: Array, n: int, summed_in: Any = None
) -> Verdict:
    """Judge the first tier, given the sums of squares of D's columns and of y.

    The sums may have been formed and solved in a wider dtype, `summed_in`.
    """
    backend = backend_of(squares)
    xp, intercept, shift = backend.xp, solution.intercept, solution.shift
    coef, limit = solution.projection.coef, most_inflation(solution.factor.R)

    # Two more hazards count as added length, and so fail the same tests: squares that underflow,
    # and variation that is mere rounding beside the shift.
    floor = n * underflow(xp, squares.dtype)
    x_squares, y_size, scaled_norm = slopes(squares, intercept=intercept) + floor, y_squares, 0.0
    if intercept:
        weight = squares[..., 0]
        noise = weight * (limit * _nearness(solution))
        x_squares = x_squares + noise[..., None] * shift.x**2
        y_size = y_size + noise * shift.y**2
        scaled_norm = weight * coef[..., 0] ** 2
    lengths = xp.sqrt(x_squares)
    inflation = 1 + backend.sum_squares(
        lengths * slopes(solution.factor.unscaled_se, intercept=intercept)
    )
    terms = backend.sum_squares(lengths * slopes(coef, intercept=intercept))

    loss = (y_size + terms + floor) / solution.projection.residual_norm**2
    resolved = (
        _SHARE_OF_STD_ERR / epsilon(xp, squares.dtype if summed_in is None else summed_in)
    ) ** 2 / n
    factor = inflation <= limit
    projection = (
        (loss <= (limit if intercept else _UNCENTRED_LOSS))
        & (loss * inflation <= resolved)
        & (inflation**2 * y_squares <= _NORMWISE_LOSS**2 * (terms + scaled_norm))
    )
    return Verdict(inflation, factor, factor & projection)


def _uncentred_lengths(solution: Solution, squares: Array) -> Array:
    """The lengths that `lengths_from_zero` bounds, as they are if the shift is the mean."""
    if solution.intercept:
        squares = squares + squares[..., :1] * prepend(0.0, solution.shift.x) ** 2
    return backend_of(squares).xp.sqrt(squares)


def factor_is_correctable(solution: Solution, squares: Array, inflation: Array, n: int) -> Array:
    """Whether the second tier can bring the first tier's factor to full accuracy."""
    backend = backend_of(squares)
    xp, unscaled_se = backend.xp, solution.factor.unscaled_se
    # CholeskyQR2 needs the first factor to have a couple of correct digits.
    limit = min(_CORRECTED_INFLATION, 0.01 / epsilon(xp, squares.dtype))
    uncentred = backend.sum_squares(_uncentred_lengths(solution, squares) * unscaled_se)
    representable = n * underflow(xp, squares.dtype) * backend.sum_squares(unscaled_se) <= limit
    return (inflation <= limit) & (uncentred * _nearness(solution) <= 1) & representable


def corrected_is_sound(solution: Solution, squares: Array, inflation: Array, n: int) -> Array:
    """Whether the projection is accurate after the second tier."""
    backend = backend_of(squares)
    xp, intercept, shift = backend.xp, solution.intercept, solution.shift
    coef, _, effects, residual_norm, _ = solution.projection
    eps, root_n = epsilon(xp, squares.dtype), n**0.5
    unscaled_se = xp.where(solution.factor.absent, 0.0, solution.factor.unscaled_se)
    lengths = _uncentred_lengths(solution, squares)

    size = xp.sqrt(
        backend.sum_squares(effects)
        + backend.sum_squares(xp.sqrt(squares) * solution.shifted)
        + residual_norm**2
    )
    scaled_norm = xp.sqrt(backend.sum_squares(lengths * coef))
    # In units of ε, the error of the effects: from forming the residuals, and from their products
    # with D, where the roundings within runs of about 64 additions average out over the rows.
    from_products = xp.sqrt(inflation) * residual_norm
    error = size + from_products * min(1.0, 8 / root_n)
    sound = (
        (residual_norm**2 > _nearness(solution) * scaled_norm**2 + n * underflow(xp, squares.dtype))
        & (size <= _NORMWISE_LOSS * root_n * residual_norm)
        & (eps * root_n * error <= 4 * _SHARE_OF_STD_ERR * residual_norm)
        & (
            error * xp.sqrt(backend.sum_squares(lengths * unscaled_se))
            <= _NORMWISE_LOSS * scaled_norm
        )
    )
    if n * coef.shape[-1] > _SMALL_PROBLEM:
        return sound
    errors = unscaled_se * ((size + from_products) / root_n)[..., None]
    if intercept:
        moved = xp.abs(shift.y) + xp.sum(xp.abs(shift.x * slopes(coef, intercept=True)), axis=-1)
        errors = with_first(errors[..., 0] + moved, errors, intercept=True)
    meaningful = xp.maximum(xp.abs(coef), unscaled_se * (residual_norm / root_n)[..., None])
    each = xp.all(errors <= _SMALL_LOSS * meaningful, axis=-1)
    return sound & each & (size <= _SMALL_LOSS * root_n * residual_norm)
