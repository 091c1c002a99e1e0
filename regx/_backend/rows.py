"""The rows of a batch of regressions, as every pass over them reads them.

The design is D = [1, X - shift], or X itself without an intercept, and its rows are weighted by
W. Shifting to a point among the data changes no slope, and keeps a large mean from costing digits.

All arrays of one problem have the same number of batch axes. What belongs to X alone has length
1 along an axis where only y varies, so a shared design is factorised once.
"""

from __future__ import annotations

from typing import NamedTuple

from .._stored import stored
from .dispatch import backend_of, namespace
from .records import Array


@stored("Rows")
class Rows(NamedTuple):
    """The data: `X` (..., n, k), and `y` and the optional others (..., n)."""

    X: Array
    y: Array
    weights: Array | None = None
    """Zero for a row that is left out."""
    complete: Array | None = None
    """False for a row that holds NaN and is read as zeros."""
    offset: Array | None = None
    """A known part of the response, which has already been subtracted from `y`."""

    @property
    def axis(self) -> int:
        """The axis of the rows, which follows the batch axes."""
        return self.X.ndim - 2


@stored("Shift")
class Shift(NamedTuple):
    """What is subtracted from X (..., k) and y (...), and which columns (..., k) are used."""

    x: Array
    y: Array
    include: Array | None = None


def masked(rows: Rows, shift: Shift) -> tuple[Array, Array]:
    """X and y with zeros in incomplete rows and in the columns that are not included."""
    xp, X, y = namespace(rows), rows.X, rows.y
    if rows.complete is not None:
        X = xp.where(rows.complete[..., None], X, 0.0)
        y = None if y is None else xp.where(rows.complete, y, 0.0)
    if shift.include is not None:
        X = xp.where(shift.include[..., None, :], X, 0.0)
    return X, y


def design(X: Array, shift: Shift, *, intercept: bool) -> Array:
    """The rows of D for the `masked` of X."""
    return backend_of(X).columns([(X, shift.x[..., None, :])], constant=intercept)


def times_sqrt_w(values: Array, weights: Array | None) -> Array:
    """`values` (..., n) times the roots of the weights, with a finite derivative at weight 0."""
    if weights is None:
        return values
    xp = namespace(values)
    return xp.where(weights == 0, 0.0, values * xp.sqrt(xp.where(weights == 0, 1.0, weights)))


def only_weighted(D: Array, weights: Array | None) -> Array:
    """Rows with zeros in place of those without weight, whose products might overflow."""
    return D if weights is None else namespace(D).where(weights[..., None] == 0, 0.0, D)


def design_and_residuals(rows: Rows, shift: Shift, coef: Array) -> tuple[Array, Array]:
    """D for some rows, and their shifted y less D·coef."""
    X, y = masked(rows, shift)
    D = design(X, shift, intercept=coef.shape[-1] > X.shape[-1])
    return D, (y - shift.y[..., None]) - backend_of(D).matvec(D, coef)
