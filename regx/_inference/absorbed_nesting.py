"""The partial F test of two fits, if either absorbs effects or their offsets differ."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, kernel, namespace, row_map, row_reduction, to_device
from .._backend.dummies import gather_all
from .._backend.rows import masked, times_sqrt_w
from .._solve.rank import mixed_column
from .._solve.types import Rows, Shift, epsilon, rounding
from . import effects
from .absorbed import Absorbed, absorb
from .estimate import Estimate, estimate
from .hypotheses import FTest, f_test, nested_test, residual_distance


class FittedRows(NamedTuple):
    """A least-squares fit with its rows, which are demeaned if it absorbs effects."""

    rows: Rows
    estimate: Estimate
    absorbed: Absorbed | None

    @property
    def weights(self) -> Array | None:
        """Those that were given, in which singletons have weight."""
        return self.rows.weights if self.absorbed is None else self.absorbed.weights


def _response(model: FittedRows) -> Array:
    """y as it was given."""
    rows, absorbed = model.rows, model.absorbed
    if absorbed is not None:
        rows = effects.with_levels(absorbed, rows, absorbed.codes)
    y = masked(rows, Shift(None, None))[1]
    return y if rows.offset is None else y + rows.offset


@row_reduction
def _same_sample(both: tuple[FittedRows, FittedRows], like: Array) -> Array:
    """Whether the weights are equal, and the responses too but for the error of demeaning."""
    backend, (y_a, y_b) = backend_of(both), map(_response, both)
    xp = backend.xp
    w_a, w_b = (xp.ones_like(y_a) if m.weights is None else m.weights for m in both)
    gap = backend.norm(times_sqrt_w(y_a - y_b, w_a))
    residual_norm = both[0].estimate.solution.projection.residual_norm
    allowed = epsilon(xp, gap.dtype) ** 0.5 * residual_norm
    allowed = allowed + 16 * rounding(gap) * backend.norm(times_sqrt_w(y_a, w_a))
    return xp.all(w_a == w_b, axis=-1) & ~(gap > allowed)


def _extra_offset(both: tuple[FittedRows, FittedRows]) -> Array:
    """(..., n): the difference of the offsets, with length 1 or 0."""
    backend = backend_of(both)
    first, second = (0.0 if m.rows.offset is None else m.rows.offset for m in both)
    extra = backend.xp.where(backend.xp.isnan(first - second), 0.0, first - second)
    length = backend.norm(times_sqrt_w(extra, both[0].weights))[..., None]
    return extra / backend.xp.where(length > 0, length, 1.0)


@row_map
def _patternless(model: FittedRows) -> Array:
    """(..., n): a combination of all the model's columns, each with a length near 1."""
    backend, column = backend_of(model), mixed_column(model.rows, model.estimate.solution)[0]
    xp = backend.xp
    if model.absorbed is None:
        return column

    def table(total: Array) -> Array:
        # The square root leaves the values no period, and no two factors alike.
        position = xp.arange(total.shape[-1], dtype=total.dtype, device=backend.device(total))
        values = 2 + xp.sin(1000 * xp.sqrt(position + total.shape[-1] / 7))
        return (values / xp.sqrt(xp.sum(total, axis=-1, keepdims=True)))[..., None]

    tables = [table(total) for total in model.absorbed.connections.totals]
    return column + gather_all(tables, model.absorbed.codes)[..., 0]


def _lies_within(small: FittedRows, large: FittedRows) -> Array:
    solution, absorbed = large.estimate.solution, large.absorbed
    column = _patternless(small)
    if small.rows.offset is not None or large.rows.offset is not None:
        # An offset is a column whose coefficient is fixed, and the larger fit must span it.
        column = column + _extra_offset((large, small))
    rows = Rows(large.rows.X, column, large.weights, large.rows.complete)
    include = to_device(solution.shift.include, rows.X)
    if absorbed is None:
        result = estimate(rows, include, intercept=solution.intercept)[0]
    else:
        result = absorb(rows, absorbed.codes, absorbed.connections, None, include)[0]
    left = result.solution.projection.residual_norm
    return ~(left > 64 * epsilon(namespace(left), left.dtype) ** 0.6)


def absorbed_test(large: FittedRows, small: FittedRows) -> tuple[FTest, Array, Array]:
    """The test of `small` within `large`; whether it is within; and whether they share a sample.

    Under a robust covariance, they must absorb the same effects, or the test is NaN.
    """
    a, b = large.estimate, small.estimate
    xp, like = namespace(a), a.rank
    same, nested = _same_sample((large, small), like), _lies_within(small, large)
    if a.sandwich is None:
        length = residual_distance((large.rows, small.rows), a.solution, b.solution)
        df = b.df_resid - a.df_resid
        return kernel(f_test)(length, df, a, same & nested, None), nested, same
    # The responses may differ by an offset, or in their last digits. Only `small` needs its own.
    test = nested_test(a, large.rows._replace(y=small.rows.y), b, small.rows)[0]
    valid = same & nested & (a.absorbed_df == b.absorbed_df) & (a.nobs == b.nobs)
    f_stat, p_value = (xp.where(valid, value, xp.nan) for value in (test.f_stat, test.p_value))
    return FTest(f_stat, test.df_num, test.df_den, p_value), nested, same
