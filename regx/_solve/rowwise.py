"""What a solution says about single rows, old or new."""

from __future__ import annotations

from typing import Any

from .._backend import Array, backend_of, kernel, tree_map
from .problem import Origin, Rows, Solution, design, epsilon, left_out, prepend, readings, rounding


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


@kernel
def unchanged(rows: Rows, origin: Origin, marks: tuple[Array, Array]) -> Array:
    """Whether X and y still have the fingerprint that they had when they were solved."""
    backend = backend_of(rows)
    xp, n = backend.xp, rows.y.shape[-1]

    def measure(block: Rows, start: Any) -> tuple[Any, Any]:
        X, y = readings(block, origin)
        vectors = design(X, origin, intercept=False).mT, y - origin.y[..., None]
        sums = tuple(backend.marks(v, start) for v in vectors)
        return sums, tuple(xp.max(xp.abs(v), axis=-1) for v in vectors)

    def combine(a: Any, b: Any) -> Any:
        return tree_map(xp.add, a[0], b[0]), tree_map(xp.maximum, a[1], b[1])

    def same(now: Array, peak: Array, then: Array) -> Array:
        # The order of the additions may differ, and their errors grow as a random walk.
        slack = 16 * epsilon(xp, now.dtype) * n**0.5 * peak
        return xp.all((xp.abs(now - then) <= slack) & xp.isfinite(now) | ~xp.isfinite(then))

    sums, peaks = backend.sum_rows(measure, rows, rows.axis, combine)
    same_x, same_y = map(same, sums, peaks, marks)
    return same_x & same_y
