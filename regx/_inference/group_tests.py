"""F tests that compare groups of residuals: for lack of fit, and for equal variances."""

from __future__ import annotations

from typing import Any

from .._backend import Array, backend_of, kernel, namespace, passes, row_map, row_reduction
from .._backend.dummies import level_totals, lookup
from .._backend.passes import group_sums
from .._backend.rows import masked
from .._distributions import f_tail
from .._solve.types import Rows, epsilon
from .covariance.groups import Groups, equal_rows
from .estimate import Estimate
from .hypotheses import FTest
from .residuals import error_unit, errors, row_residuals


def _means(values: Array, weights: Array, codes: Array, count: int) -> tuple[Array, Array]:
    """(..., count): each group's weighted mean, and its weight."""
    weight = level_totals(codes, weights, count, values)
    sums = group_sums(values[..., None], weights, codes, count)[..., 0]
    return sums / namespace(values).where(weight == 0, 1.0, weight), weight


def _within(values: Array, weights: Array, codes: Array, count: int) -> Array:
    """The weighted sum of squares within groups, which is 0 if it is only rounding error."""
    xp, deviations = namespace(values), values
    for _ in range(2):
        deviations = deviations - lookup(_means(deviations, weights, codes, count)[0], codes)
    squares, size = (xp.sum(weights * v * v, axis=-1) for v in (deviations, values))
    return xp.where(squares < (8 * epsilon(xp, values.dtype)) ** 2 * size, 0.0, squares)


def _weights(rows: Rows, like: Array) -> Array:
    if rows.weights is not None:
        return rows.weights
    return namespace(like).ones_like(like[(*[slice(1)] * rows.axis, slice(None))])


@kernel
def _ratio(estimate: Estimate, sums: tuple[Array, ...], used: Any) -> FTest:
    """The test of sums of squares between and within groups, given them and the groups' number.

    The model has `used` some of the df between the groups.
    """
    between, within, groups = sums
    xp, df_num, df_den = namespace(between), groups - used, estimate.nobs - groups
    f = between / estimate.real(df_num) / (within / estimate.real(df_den))
    f = xp.where((df_num > 0) & (df_den > 0), f, xp.nan)
    return FTest(f, estimate.for_each(df_num), estimate.for_each(df_den), f_tail(f, df_num, df_den))


@row_reduction
def _pure_error(rows: Rows, estimate: Estimate, codes: Array, *, count: int) -> tuple[Array, ...]:
    backend, solution, unit = backend_of(rows), estimate.solution, error_unit(estimate)
    xp, e = backend.xp, row_residuals(rows, solution)
    w = _weights(rows, e)
    # Replicates have one fitted value, so the pure error of y, which is exact, is that of e.
    y = masked(rows, solution.shift)[1] - solution.shift.y[..., None]
    y = y if rows.offset is None else e
    y, e = (xp.where(w == 0, 0.0, v / unit) for v in (y, e))
    means, weight = _means(e, w, codes, count)
    between = xp.sum(weight * means * means, axis=-1)
    return between, _within(y, w, codes, count), backend.count(weight > 0)


def lack_of_fit(rows: Rows, estimate: Estimate) -> FTest:
    """The test of the model against one that has a mean for each distinct row of X."""
    codes, count, _ = equal_rows(_predictors(rows, estimate))
    return _ratio(estimate, _pure_error(rows, estimate, codes, count=count), estimate.rank)


@row_map
def _predictors(rows: Rows, estimate: Estimate) -> Array:
    return masked(rows, estimate.solution.shift)[0]


def _medians(values: Array, used: Array, codes: Array, count: int) -> tuple[Array, Array]:
    """(..., count): the lower and the upper median of the `used` values in each group."""
    xp = namespace(values)
    values, used, codes = xp.broadcast_arrays(values, used, codes)
    order = xp.argsort(values, axis=-1, stable=False)
    keys = xp.take_along_axis(xp.where(used, codes, count), order, axis=-1)
    keys = xp.astype(keys, xp.int16) if count < 2**15 else keys  # NumPy sorts those faster.
    order = xp.take_along_axis(order, xp.argsort(keys, axis=-1, stable=True), axis=-1)
    sizes = level_totals(codes, xp.astype(used, values.dtype), count, values)
    sizes = xp.astype(sizes, order.dtype)
    before, last = xp.cumulative_sum(sizes, axis=-1) - sizes, values.shape[-1] - 1
    middle = (xp.clip(before + half, min=0, max=last) for half in ((sizes - 1) // 2, sizes // 2))
    lower, upper = (lookup(values, lookup(order, place)) for place in middle)
    return lower, upper


@row_map
def _halves(rows: Rows, estimate: Estimate) -> Array:
    """(..., n): 1 where the fitted value is above the median of them, and otherwise 0."""
    xp, solution = namespace(rows), estimate.solution
    from_zero = solution.shift._replace(y=xp.zeros_like(solution.shift.y))
    fitted: Array = passes.row_forms(rows._replace(y=None), from_zero, solution.shifted, None)[0]
    fitted = fitted if rows.offset is None else fitted + rows.offset
    used, whole = _weights(rows, fitted) != 0, xp.argsort(fitted[..., :1], axis=-1)
    median = _medians(fitted, used, whole, 1)[0]
    # Equal rows may have fitted values that differ by rounding.
    size = xp.max(xp.where(used, xp.abs(fitted), 0.0), axis=-1, keepdims=True)
    bound = median + 64 * epsilon(xp, fitted.dtype) * size
    # If more than half of them tie for the largest, those form the upper group.
    is_top = ~xp.any(used & (fitted > bound), axis=-1, keepdims=True)
    return xp.astype(fitted > xp.where(is_top, 2 * median - bound, bound), whole.dtype)


@row_reduction
def _spreads(rows: Rows, estimate: Estimate, codes: Array, *, count: int) -> tuple[Array, ...]:
    backend, e = backend_of(rows), errors(rows, estimate)
    xp, used = backend.xp, _weights(rows, e) != 0
    labelled, codes, ones = xp.all(codes >= 0, axis=-1), xp.abs(codes), xp.astype(used, e.dtype)
    lower, upper = _medians(e, used, codes, count)
    distances = xp.where(used, xp.abs(e - lookup((lower + upper) / 2, codes)), 0.0)
    means, sizes = _means(distances, ones, codes, count)
    overall = xp.sum(distances, axis=-1, keepdims=True) / xp.sum(sizes, axis=-1, keepdims=True)
    between = xp.where(labelled, xp.sum(sizes * (means - overall) ** 2, axis=-1), xp.nan)
    return between, _within(distances, ones, codes, count), backend.count(sizes > 0)


def brown_forsythe(rows: Rows, estimate: Estimate, groups: Groups | None = None) -> FTest:
    """The analysis of variance of the residuals' distances from the medians of their groups."""
    codes, count, _ = groups or Groups(_halves(rows, estimate), 2)
    return _ratio(estimate, _spreads(rows, estimate, codes, count=count), 1)
