"""A batch of least-squares problems, and what solving them gives.

The design is D = [1, X - origin], or X itself without an intercept, and its rows are weighted by
W. Moving the origin among the data changes no slope, and keeps an offset from costing digits.

All arrays of one problem have the same number of batch axes. What belongs to X alone has length
1 along an axis where only y varies, so a shared design is factorised once.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace


class Rows(NamedTuple):
    """The data: `X` (..., n, k), and `y` and the optional others (..., n)."""

    X: Array
    y: Array
    weights: Array | None = None
    """Zero for a row that is left out."""
    complete: Array | None = None
    """False for a row that holds NaN and is read as zeros."""

    @property
    def axis(self) -> int:
        """The axis of the rows, which follows the batch axes."""
        return self.y.ndim - 1


class Shift(NamedTuple):
    """What is subtracted from X (..., k) and y (...), and which columns (..., k) are used."""

    x: Array
    y: Array
    include: Array | None = None


class CholeskyFactor(NamedTuple):
    """What depends on X alone."""

    R: Array
    """(..., p, p): the upper triangle R with R'R = D'WD. An aliased column's row is zero."""
    R_inv: Array
    """(..., p, p): R⁻¹, with zeros in the rows and columns of aliased columns."""
    unscaled_se: Array
    """(..., p): the roots of the diagonal of (X'WX)⁻¹, with the origin back at zero."""
    absent: Array
    """(..., p): the columns that are aliased or not included."""


class Projection(NamedTuple):
    """What depends on y."""

    coef: Array
    """(..., p): zero for an absent column."""
    level: Array
    """(...): the fit at the origin, less y's origin. It stands in for the intercept in D."""
    effects: Array
    """(..., p): y's coordinates in the orthonormal basis D R⁻¹."""
    residual_norm: Array
    """(...): the length of the weighted residuals, whose square might overflow."""
    zero_tol: Array
    """(...): for an exact fit, the length up to which a part of y is rounding error; else 0."""


class Centre(NamedTuple):
    """For a model without an intercept: how the constant column relates to X and to y."""

    spanned: Array
    """(...): whether the columns of X combine to a constant."""
    effects: Array
    """(..., p): the constant's coordinates in the orthonormal basis."""
    mean: Array
    """(...): the weighted mean of y."""
    deviation: Array
    """(...): the weighted length of y about that mean."""


class Solution(NamedTuple):
    """All that inference needs, short of the rows."""

    shift: Shift
    factor: CholeskyFactor
    projection: Projection
    centre: Centre | None = None

    @property
    def intercept(self) -> bool:
        """Whether D starts with a column of ones."""
        return self.factor.R.shape[-1] > self.shift.x.shape[-1]

    @property
    def shifted(self) -> Array:
        """(..., p): the coefficients of y, less its origin, on D."""
        return with_first(self.projection.level, self.projection.coef, intercept=self.intercept)


@functools.cache
def epsilon(xp: Any, dtype: Any) -> float:
    """The spacing of the dtype's numbers at 1."""
    return float(xp.finfo(dtype).eps)


def rounding(like: Array) -> float:
    """The relative error that a value may carry and still count as an exact combination.

    A float32 column computed from others is off by under one spacing of the terms. float64 data
    has often been through text with 15 digits, whose error has a root mean square of up to 13.
    """
    eps = epsilon(namespace(like), like.dtype)
    return eps if eps > 1e-10 else 14 * eps


def masked(rows: Rows, shift: Shift) -> tuple[Array, Array]:
    """X and y with zeros in incomplete rows and in the columns that are not included."""
    xp, X, y = namespace(rows), rows.X, rows.y
    if rows.complete is not None:
        X, y = xp.where(rows.complete[..., None], X, 0.0), xp.where(rows.complete, y, 0.0)
    if shift.include is not None:
        X = xp.where(shift.include[..., None, :], X, 0.0)
    return X, y


def left_out(shift: Shift, *, intercept: bool) -> Array:
    """(..., p): the columns of D that `shift.include` leaves out."""
    include: Array = shift.include
    return ~(prepend(True, include) if intercept else include)


def design(X: Array, shift: Shift, *, intercept: bool) -> Array:
    """The rows of D for the `masked` of X."""
    return backend_of(X).columns([(X, shift.x[..., None, :])], constant=intercept)


def prepend(value: float, vector: Array) -> Array:
    """`vector` after one more entry, for the intercept."""
    backend = backend_of(vector)
    shape, device = (*vector.shape[:-1], 1), backend.device(vector)
    first = backend.xp.full(shape, value, dtype=vector.dtype, device=device)
    return backend.xp.concat([first, vector], axis=-1)


def with_first(first: Array, vector: Array, *, intercept: bool) -> Array:
    """`vector` with another entry in the intercept's place, if the model has one."""
    if not intercept:
        return vector
    return namespace(vector).concat([first[..., None], slopes(vector, intercept=True)], axis=-1)


def slopes(vector: Array, *, intercept: bool) -> Array:
    """The entries along the last axis that do not belong to the intercept."""
    if not intercept:
        return vector
    return vector[..., 1:] if vector.shape[-1] > 1 else vector[..., :0]


def factor_of(R: Array, R_inv: Array, absent: Array, shift: Array) -> CholeskyFactor:
    """Complete a factor, given X's origin."""
    backend = backend_of(R)
    xp = backend.xp
    squares = backend.sum_squares(R_inv)
    if R.shape[-1] > shift.shape[-1]:
        at_zero = R_inv[..., 0, :] - backend.matvec(slopes(R_inv.mT, intercept=True), shift)
        squares = with_first(backend.sum_squares(at_zero), squares, intercept=True)
    return CholeskyFactor(R, R_inv, xp.sqrt(xp.where(absent, 1.0, squares)), absent)


def projection_of(shifted: Array, effects: Array, squares: Array, shift: Shift) -> Projection:
    """Complete a projection, given its coefficients on D and its residual sum of squares."""
    backend = backend_of(shifted)
    xp = backend.xp
    zero = xp.zeros_like(squares)
    coef, level = shifted, zero
    if shifted.shape[-1] > shift.x.shape[-1]:
        level = shifted[..., 0]
        moved = backend.matvec(shift.x[..., None, :], slopes(shifted, intercept=True))[..., 0]
        coef = with_first(shift.y - moved + level, shifted, intercept=True)
    return Projection(coef, level, effects, xp.sqrt(squares), zero)


def times_sqrt_w(values: Array, weights: Array | None) -> Array:
    """`values` (..., n) times the roots of the weights, with a finite derivative at weight 0."""
    if weights is None:
        return values
    xp = namespace(values)
    return xp.where(weights == 0, 0.0, values * xp.sqrt(xp.where(weights == 0, 1.0, weights)))


def only_weighted(D: Array, weights: Array | None) -> Array:
    """Rows with zeros in place of those without weight, whose products might overflow."""
    return D if weights is None else namespace(D).where(weights[..., None] == 0, 0.0, D)
