"""Two-stage least squares, from the triangle of one joint regression.

That regression is of y on [W, Z, X]: the exogenous predictors, the excluded instruments and the
endogenous predictors. In its orthonormal basis, projecting on [W, Z] keeps a vector's leading
coordinates. So both stages and the residuals' length need no further pass over the rows.
"""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, kernel, row_map
from .._backend.dummies import cut, join
from .._backend.rows import design, masked
from .prepared import judge_residuals, regress
from .types import (
    Rows,
    Shift,
    Solution,
    factor_of,
    lengths_from_zero,
    projection_of,
    rounding,
    y_length_from_zero,
)


class ColumnCounts(NamedTuple):
    """The numbers of columns in the joint design. The intercept is not counted."""

    exogenous: int
    instruments: int
    endogenous: int

    @property
    def predictors(self) -> tuple[int, ...]:
        """The positions of the model's own predictors, [W, X]."""
        return (*range(self.exogenous), *range(self.exogenous + self.instruments, sum(self)))


def of_predictors(array: Array, blocks: ColumnCounts) -> Array:
    """An array without the instruments' entries along its last axis. An intercept stays."""
    W, _, X = cut(array, (array.shape[-1] - sum(blocks[1:]), *blocks[1:]), -1)
    return backend_of(array).xp.concat([W, X], axis=-1)


def _halves(array: Array, blocks: ColumnCounts, axis: int = -1) -> tuple[Array, ...]:
    """The entries that belong to [W, Z], and those of X."""
    return cut(array, (array.shape[axis] - blocks.endogenous, blocks.endogenous), axis)


def _column_errors(joint: Solution) -> tuple[Array, Array]:
    """The rounding errors of the joint design's columns (..., p) and of y (...), as lengths."""
    lengths = joint.factor.lengths
    y_length = y_length_from_zero(joint.projection.y_length, lengths, joint.shift)
    share = 4 * rounding(lengths)
    return share * lengths_from_zero(lengths, joint.shift), share * y_length


@kernel
def _projected(
    joint: Solution, errors: tuple[Array, Array] | None, *, blocks: ColumnCounts
) -> tuple[Shift, Array, Array, Array]:
    """The predictors' shift, their projections (..., p, all), their errors, and that of y."""
    xp = backend_of(joint).xp
    x_errors, y_error = _column_errors(joint) if errors is None else errors
    within, beyond = _halves(of_predictors(joint.factor.R, blocks).mT, blocks)
    shift = Shift(of_predictors(joint.shift.x, blocks), joint.shift.y)
    columns = xp.concat([within, xp.zeros_like(beyond)], axis=-1)
    return shift, columns, of_predictors(x_errors, blocks), y_error


def residual_coordinates(
    joint: Solution, second: Solution, blocks: ColumnCounts
) -> tuple[Array, ...]:
    """y - Xb in the joint basis: its coordinates within the instruments' span, and beyond it."""
    explained = backend_of(joint).matvec(of_predictors(joint.factor.R, blocks), second.shifted)
    return _halves(joint.projection.effects - explained, blocks)


@kernel
def _finish(
    joint: Solution, second: Solution, errors: Array, y_error: Array, *, blocks: ColumnCounts
) -> tuple[Solution, Array]:
    backend, fit = backend_of(joint), second.projection
    xp, (R, R_inv, _, absent) = backend.xp, second.factor
    coordinates = xp.concat(residual_coordinates(joint, second, blocks), axis=-1)
    length = xp.hypot(backend.norm(coordinates), joint.projection.residual_norm)
    second = second._replace(projection=fit._replace(residual_norm=length))
    second = judge_residuals(second, errors, y_error)
    if (centre := second.centre) is not None:  # Its deviation must be that of Xb's projection + e.
        centred = backend.norm(fit.effects - centre.mean[..., None] * centre.effects)
        deviation = xp.hypot(centred, second.projection.residual_norm)
        second = second._replace(centre=centre._replace(deviation=deviation))

    # A dependence among the projections is harmless only if the predictors themselves have it.
    beyond, multiples = _halves(of_predictors(joint.factor.R, blocks), blocks, -2)[1], R_inv @ R
    left = backend.norm((beyond - beyond @ multiples).mT)
    allowed = errors + backend.matvec(xp.abs(multiples).mT, errors)
    return second, ~xp.any(absent & (left > allowed), axis=-1)


def second_stage(
    joint: Solution, errors: tuple[Array, Array] | None, blocks: ColumnCounts
) -> tuple[Solution, Array]:
    """The solution, and whether the instruments identify it.

    Its factor is that of the projected predictors, and its residuals are y - Xb. `errors` takes the
    place of `_column_errors` if the joint columns were demeaned.
    """
    shift, columns, x_errors, y_error = _projected(joint, errors, blocks=blocks)
    second = regress(joint, shift, columns, x_errors)
    return _finish(joint, second, x_errors, y_error, blocks=blocks)


@kernel
def reduced_form(joint: Solution, of_y: Array, of_x: Array, *, blocks: ColumnCounts) -> Solution:
    """The regression on [W, Z] of `of_y` (...) times y, plus X times `of_x` (..., m)."""
    backend, (shift, factor, fit, centre) = backend_of(joint), joint
    xp = backend.xp

    def leading(array: Array, axis: int = -1) -> Array:
        return _halves(array, blocks, axis)[0]

    response = of_y[..., None] * fit.effects + backend.matvec(_halves(factor.R, blocks)[1], of_x)
    effects, beyond = _halves(response, blocks)
    length = xp.hypot(backend.norm(beyond), of_y * fit.residual_norm)
    x, of_endogenous = _halves(shift.x, blocks)
    shift = Shift(x, of_y * shift.y + backend.dot(of_endogenous, of_x))
    R, R_inv = (leading(leading(square), -2) for square in factor[:2])
    factor = factor_of(R, R_inv, leading(factor.absent), x)
    projection = projection_of(backend.matvec(R_inv, effects), effects, xp.ones_like(length), shift)
    if centre is not None:
        centre = centre._replace(spanned=centre.spanned & False, effects=leading(centre.effects))
    return Solution(shift, factor, projection._replace(residual_norm=length), centre)


@row_map
def reduced_form_rows(rows: Rows, of_y: Array, of_x: Array, *, blocks: ColumnCounts) -> Rows:
    """The rows of `reduced_form`, from the joint ones."""
    instruments, endogenous = _halves(rows.X, blocks)
    y = of_y[..., None] * rows.y + backend_of(rows).matvec(endogenous, of_x)
    return Rows(instruments, y, rows.weights, rows.complete)


@row_map
def projected_rows(rows: Rows, joint: Solution, second: Solution, *, blocks: ColumnCounts) -> Rows:
    """Rows whose least-squares fit is the two-stage one, with the same residuals.

    They are the projected predictors X̂, and X̂b + e. So any sandwich of least squares applies.
    """
    backend, (R, R_inv, _, _) = backend_of(rows), joint.factor
    inner = _halves(_halves(R_inv, blocks)[0], blocks, -2)[0]
    first_stage = inner @ _halves(_halves(R, blocks)[1], blocks, -2)[0]
    origin, level = _halves(joint.shift.x, blocks)
    slopes = _halves(second.projection.coef, blocks)[1]

    def block(rows: Rows) -> tuple[Array, Array]:
        X, y = masked(rows, Shift(None, None))
        instruments, endogenous = _halves(X, blocks)
        D = design(instruments, Shift(origin, None), intercept=joint.intercept)
        projected = level[..., None, :] + backend.matmul(D, first_stage)
        exogenous = cut(X, blocks, -1)[0]
        return join([exogenous, projected], -1), y - backend.matvec(endogenous - projected, slopes)

    X, y = backend.map_rows(block, Rows(rows.X, rows.y, None, rows.complete), rows.axis)
    return Rows(X, y, rows.weights, rows.complete)
