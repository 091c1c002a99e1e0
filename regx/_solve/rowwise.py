"""What a solution says about single rows, old or new."""

from __future__ import annotations

from typing import Any

from .._backend import Array, backend_of, kernel, tree_map
from .problem import (
    Origin,
    Rows,
    Solution,
    design,
    epsilon,
    left_out,
    prepend,
    readings,
    rounding,
    slopes,
)


def design_rows(X: Array, solution: Solution) -> Array:
    """(..., m, p): the rows of D for predictors `X` (..., m, k)."""
    origin = solution.origin
    return design(readings(Rows(X, None), origin)[0], origin, intercept=solution.intercept)


def coordinates(D: Array, solution: Solution) -> Array:
    """(..., m, p): rows of D in the orthonormal basis, of squared length x'(X'WX)⁻¹x."""
    return D @ solution.factor.inverse


def aliased(solution: Solution) -> Array:
    """(..., p): the included columns that depend on earlier ones."""
    absent = solution.factor.absent
    if solution.origin.include is None:
        return absent
    return absent & ~left_out(solution.origin, intercept=solution.intercept)


def estimable(D: Array, solution: Solution) -> Array:
    """(..., m): whether each row obeys the dependences among the columns of the design."""
    backend = backend_of(D)
    xp, (root, inverse, _, _) = backend.xp, solution.factor
    dependent = aliased(solution)
    if backend.readable(dependent) and not xp.any(dependent):
        return backend.asarray([True], dependent)
    Q = coordinates(D, solution)
    # An aliased column is Q R. Half the digits separate rounding from a real departure.
    size = xp.abs(D) + backend.norm(Q)[..., None] * backend.norm(root.mT)[..., None, :]
    slack = epsilon(xp, D.dtype) ** 0.5 * size
    if solution.intercept:
        offset = xp.abs(prepend(0.0, solution.origin.x))
        offset = offset + backend.matvec(xp.abs(inverse @ root).mT, offset)
        slack = slack + 2 * rounding(D) * xp.abs(D[..., :1]) * offset[..., None, :]
    return ~xp.any((xp.abs(D - Q @ root) > slack) & dependent[..., None, :], axis=-1)


def _shifted_vectors(block: Rows, origin: Origin) -> tuple[Array, Array]:
    X, y = readings(block, origin)
    return design(X, origin, intercept=False).mT, y - origin.y[..., None]


@kernel
def unchanged(rows: Rows, solution: Solution, marks: tuple[Array, Array]) -> Array:
    """Whether X and y still have the fingerprint that they had when they were solved."""
    backend = backend_of(rows)
    xp, origin = backend.xp, solution.origin

    def measure(block: Rows, start: Any) -> tuple[Array, ...]:
        return tuple(backend.marks(v, start) for v in _shifted_vectors(block, origin))

    def lengths(block: Rows, _: Any) -> tuple[Array, ...]:
        return tuple(map(backend.norm, _shifted_vectors(block, origin)))

    if rows.weights is None and origin.include is None:
        fit = solution.projection
        x_size = slopes(backend.norm(solution.factor.root.mT), intercept=solution.intercept)
        # What is taken for rounding error has been left out of the solution.
        x_size = x_size + rounding(x_size) * rows.y.shape[-1] ** 0.5 * xp.abs(origin.x)
        sizes = x_size, backend.norm(fit.effects) + fit.residual + fit.noise
    else:
        sizes = backend.sum_rows(lengths, rows, rows.axis, lambda a, b: tree_map(xp.hypot, a, b))

    def same(now: Array, then: Array, size: Array) -> Array:
        # The order of the additions may differ, and their errors grow as a random walk.
        moved = xp.abs(now - then) > 64 * epsilon(xp, now.dtype) * size
        return ~xp.any((moved | ~xp.isfinite(now)) & xp.isfinite(then))

    same_x, same_y = map(same, backend.sum_rows(measure, rows, rows.axis), marks, sizes)
    return same_x & same_y
