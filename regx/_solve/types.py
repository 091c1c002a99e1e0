"""What solving a batch of least-squares problems gives, and the tolerances of their dtype.

D and W are the shifted design and the weights, as in `_backend/rows.py`.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backend import Array, backend_of, namespace, select, tree_map
from .._backend.rows import Rows as Rows
from .._backend.rows import Shift as Shift
from .._stored import stored

T = TypeVar("T")


@stored("CholeskyFactor")
class CholeskyFactor(NamedTuple):
    """What depends on X alone."""

    R: Array
    """(..., p, p): the upper triangle R with R'R = D'WD. An aliased column's row is zero."""
    R_inv: Array
    """(..., p, p): R⁻¹, with zeros in the rows and columns of aliased columns."""
    unscaled_se: Array
    """(..., p): the roots of the diagonal of (X'WX)⁻¹, for X as it was given."""
    absent: Array
    """(..., p): the columns that are aliased or not included."""

    @property
    def lengths(self) -> Array:
        """(..., p): the weighted lengths of D's columns."""
        return backend_of(self.R).norm(self.R.mT)

    @property
    def span(self) -> Array:
        """(..., p, p): the projection on the effects of the columns that are not absent."""
        backend = backend_of(self.R)
        return backend.xp.where(self.absent[..., None], 0.0, backend.eye(self.R.shape[-1], self.R))


@stored("Projection")
class Projection(NamedTuple):
    """What depends on y."""

    coef: Array
    """(..., p): zero for an absent column."""
    level: Array
    """(...): the fit at the shift of X, less that of y. It stands in for the intercept in D."""
    effects: Array
    """(..., p): y's coordinates in the orthonormal basis D R⁻¹."""
    residual_norm: Array
    """(...): the length of the weighted residuals, whose square might overflow."""
    zero_tol: Array
    """(...): for an exact fit, the length up to which a part of y is rounding error; else 0."""

    @property
    def y_length(self) -> Array:
        """(...): the weighted length of y, less its shift."""
        backend = backend_of(self.effects)
        return backend.xp.hypot(backend.norm(self.effects), self.residual_norm)


@stored("Centre")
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


@stored("Solution")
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
        """(..., p): the coefficients of y, less its shift, on D."""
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


def cast(arrays: T, dtype: Any) -> T:
    """Nested tuples of arrays, with all but the booleans in this dtype."""
    xp = namespace(arrays)
    return tree_map(lambda a: a if a.dtype in (dtype, xp.bool) else xp.astype(a, dtype), arrays)


def blanked(arrays: T, failed: Array) -> T:
    """Nested tuples of arrays, with NaN or false for the problems that `failed`."""
    xp = namespace(arrays)
    blank = tree_map(lambda a: xp.full_like(a, False if a.dtype == xp.bool else xp.nan), arrays)
    return select(xp, failed, blank, arrays)


def fit_rounding(like: Array) -> float:
    """`rounding` for residuals. They are what a fit is for, so only arithmetic's is discarded."""
    return min(rounding(like), 2 * epsilon(namespace(like), like.dtype))


def left_out(shift: Shift, *, intercept: bool) -> Array:
    """(..., p): the columns of D that `shift.include` leaves out."""
    include: Array = shift.include
    return ~(prepend(True, include) if intercept else include)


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
    """Complete a factor, given the shift of X."""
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
    zero = squares.dtype.type(0) if isinstance(squares, np.generic) else xp.zeros_like(squares)
    coef, level = shifted, zero
    if shifted.shape[-1] > shift.x.shape[-1]:
        level = shifted[..., 0]
        moved = backend.matvec(shift.x[..., None, :], slopes(shifted, intercept=True))[..., 0]
        coef = with_first(shift.y - moved + level, shifted, intercept=True)
    return Projection(coef, level, effects, xp.sqrt(squares), zero)


def lengths_from_zero(lengths: Array, shift: Shift) -> Array:
    """(..., p): bounds on the lengths of D's columns before the shift, given those after it.

    The data was rounded before it was shifted, so its rounding errors are relative to these.
    """
    if lengths.shape[-1] == shift.x.shape[-1]:
        return lengths
    return lengths + lengths[..., :1] * namespace(lengths).abs(prepend(0.0, shift.x))


def y_length_from_zero(y_length: Array, lengths: Array, shift: Shift) -> Array:
    """(...): the same bound for y, given the `lengths` of D's columns."""
    if lengths.shape[-1] == shift.x.shape[-1]:
        return y_length
    return y_length + lengths[..., 0] * namespace(lengths).abs(shift.y)
