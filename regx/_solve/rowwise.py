"""What a solution says about single rows, old or new."""

from __future__ import annotations

import numpy as np

from .._backend import Array, backend_of
from .problem import (
    Rows,
    Solution,
    design,
    left_out,
    prepend,
    readings,
    rounding,
)


def design_rows(X: Array, solution: Solution) -> Array:
    """(..., m, p): the rows of D for predictors `X` (..., m, k)."""
    origin = solution.origin
    return design(readings(Rows(X, None), origin)[0], origin, intercept=solution.intercept)


def coordinates(D: Array, solution: Solution) -> Array:
    """(..., m, p): rows of D in the orthonormal basis, of squared length x'(X'WX)⁻¹x."""
    return backend_of(D).matmul(D, solution.factor.inverse)


def aliased(solution: Solution) -> Array:
    """(..., p): the included columns that depend on earlier ones."""
    absent = solution.factor.absent
    if solution.origin.include is None:
        return absent
    return absent & ~left_out(solution.origin, intercept=solution.intercept)


def breaches(D: Array, solution: Solution) -> tuple[Array, Array]:
    """(..., m, p): how far rows depart from each aliased column's dependence, and by how much
    rounding alone could make them. Both are relative to the terms of that dependence.
    """
    backend = backend_of(D)
    xp, (root, inverse, _, _) = backend.xp, solution.factor
    Q, lengths, values = coordinates(D, solution), backend.norm(root.mT), xp.abs(D)
    if solution.intercept:  # The data was rounded before it was shifted.
        offset = xp.abs(prepend(0.0, solution.origin.x))
        lengths = lengths + lengths[..., :1] * offset
        values = values + values[..., :1] * offset[..., None, :]
    # An aliased column is Q R: these multiples of the columns before it.
    multiples = xp.abs(inverse @ root)
    terms = (lengths + backend.matvec(multiples.mT, lengths))[..., None, :]
    # Rounding enters through the row itself, the data that gave R, and the products.
    noise = values + values @ multiples + backend.norm(Q)[..., None] * terms
    noise = 4 * rounding(D) * (noise + xp.abs(D) @ (xp.abs(inverse) @ xp.abs(root)))
    dependent, unit = aliased(solution)[..., None, :], xp.where(terms == 0, 1.0, terms)
    return xp.where(dependent, (D - Q @ root) / unit, 0.0), xp.where(dependent, noise / unit, 0.0)


def estimable(D: Array, solution: Solution) -> Array:
    """(..., m): whether each row obeys the dependences among the columns of the design."""
    backend = backend_of(D)
    xp, dependent = backend.xp, aliased(solution)
    if backend.readable(dependent) and not xp.any(dependent):
        return backend.asarray([True], dependent)

    def obeys(arrays: tuple[Array, Solution]) -> Array:
        breach, slack = breaches(*arrays)
        return ~xp.any(xp.abs(breach) > slack, axis=-1)

    shape = np.broadcast_shapes(D.shape[:-1], (*dependent.shape[:-1], 1))
    every = xp.ones(shape, dtype=xp.bool, device=backend.device(D))
    return backend.repair(xp.any(dependent), obeys, (D, solution), every)
