"""The solution on some of the columns, from the triangle of all of them and no rows."""

from __future__ import annotations

from .._backend import Array, backend_of, kernel, namespace
from .basis import Basis, orthonormalise
from .problem import Origin, Solution, epsilon, factor_of, prepend, projection_of, rounding


def _by_cholesky(vectors: Array) -> Basis:
    """CholeskyQR2, which is as accurate as Gram–Schmidt for well-conditioned vectors."""
    backend = backend_of(vectors)
    recipe = backend.eye(vectors.shape[-2], vectors)
    for _ in range(2):
        step = backend.cholesky(vectors @ vectors.mT)[1].mT
        vectors, recipe = step @ vectors, step @ recipe
    return Basis(vectors, recipe, backend.diagonal(recipe) > 0)


def _refit(solution: Solution, origin: Origin, columns: Array, *, regular: bool) -> Solution:
    """Regress the effects on `columns` (..., q, p) of the triangle, which have this `origin`."""
    backend = backend_of(solution)
    xp, old = backend.xp, solution.projection
    sizes, y_size = backend.norm(columns), xp.hypot(backend.norm(old.effects), old.residual)
    lengths = sizes[..., None]
    if solution.intercept:
        y_size = y_size + sizes[..., 0] * xp.abs(origin.y)
        sizes = sizes + sizes[..., :1] * xp.abs(prepend(0.0, origin.x))
    if regular:
        vectors, recipe, independent = _by_cholesky(columns / lengths)
        recipe = recipe / lengths.mT
    else:
        vectors, recipe, independent = orthonormalise(columns, sizes)
    inverse = xp.where(independent[..., None], recipe, 0.0).mT
    factor = factor_of(xp.triu(vectors @ columns.mT), inverse, ~independent, origin.x)

    def split(vector: Array) -> tuple[Array, Array]:
        """Coordinates in the new basis, and the length of what that leaves out."""
        within = backend.matvec(vectors, vector)
        return within, backend.norm(vector - backend.matvec(vectors.mT, within))

    effects, lost = split(old.effects)
    shifted, residual = backend.matvec(inverse, effects), xp.hypot(old.residual, lost)
    noise = 4 * rounding(lost) * (y_size + xp.sum(xp.abs(shifted) * sizes, axis=-1))
    exact = (old.residual == 0) & (residual <= noise)
    projection = projection_of(shifted, effects, xp.ones_like(residual), origin)._replace(
        residual=xp.where(exact, 0.0, residual), noise=xp.where(exact, noise, 0.0)
    )
    centre = solution.centre
    if centre is not None:
        constant, missed = split(centre.effects)
        # Half the digits separate rounding from a real departure.
        inside = missed <= epsilon(xp, missed.dtype) ** 0.5 * backend.norm(centre.effects)
        centre = centre._replace(spanned=centre.spanned & inside, effects=constant)
    return Solution(origin, factor, projection, centre)


@kernel
def restrict(solution: Solution, include: Array) -> Solution:
    """The solution that uses only the columns where `include` (..., k) is true. It errs by κε."""
    xp = namespace(solution)
    origin = Origin(xp.where(include, solution.origin.x, 0.0), solution.origin.y, include)
    used = prepend(True, include) if solution.intercept else include
    columns = xp.where(used[..., None], solution.factor.root.mT, 0.0)
    return _refit(solution, origin, columns, regular=False)


@kernel
def extract(solution: Solution, positions: Array, *, regular: bool) -> Solution:
    """The smaller solution of the predictors at `positions`; faster if they are `regular`.

    That is a promise that they are far from dependent.
    """
    xp = namespace(solution)
    origin = Origin(xp.take(solution.origin.x, positions, axis=-1), solution.origin.y)
    used = prepend(0, positions + 1) if solution.intercept else positions
    columns = xp.take(solution.factor.root.mT, used, axis=-2)
    return _refit(solution, origin, columns, regular=regular or not used.shape[0])
