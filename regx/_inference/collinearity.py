"""Variance inflation factors, found from the triangle alone.

A column's length about its mean, times the length of its row of R⁻¹, is 1 / √(1 - Rⱼ²). For the
columns of a term, volumes take the place of lengths.
"""

from __future__ import annotations

from .._backend import Array, backend_of, kernel
from .._solve.rank import orthonormalise
from .._solve.types import Solution, epsilon, slopes


def _columns(solution: Solution) -> tuple[Array, Array]:
    """The columns in the orthonormal basis, as rows about their means; and which may be centred.

    Without an intercept, a column may be centred if the others can form a constant without it.
    """
    backend, (R, R_inv, _, absent) = backend_of(solution), solution.factor
    xp, centre = backend.xp, solution.centre
    if centre is None:
        return R.mT * (1 - backend.eye(R.shape[-1], R)[0, :]), xp.ones_like(absent)
    constant = (
        centre.effects / xp.where(centre.spanned, backend.norm(centre.effects), 1.0)[..., None]
    )
    # It then has no share in that combination. A third of the digits tell that from rounding.
    share = xp.abs(backend.matvec(R_inv, constant)) * backend.norm(R.mT)
    apart = share <= epsilon(xp, R.dtype) ** (1 / 3)
    mean = backend.matvec(R.mT, constant)[..., None] * constant[..., None, :]
    return R.mT - mean, centre.spanned[..., None] & apart


@kernel
def vif(solution: Solution) -> Array:
    """(..., k): the factor of each predictor, or NaN for one that is not in the fit."""
    backend, (R, R_inv, _, absent) = backend_of(solution), solution.factor
    xp, (centred, allowed) = backend.xp, _columns(solution)
    lengths = backend.norm(xp.where(allowed[..., None], centred, R.mT))
    values = xp.where(absent, xp.nan, (lengths * backend.norm(R_inv)) ** 2)
    return slopes(values, intercept=solution.intercept)


@kernel
def generalized_vif(solution: Solution, selector: Array) -> Array:
    """(...): Fox and Monette's factor for the columns that the rows of `selector` pick."""
    backend, (R, R_inv, _, absent) = backend_of(solution), solution.factor
    xp, (centred, allowed) = backend.xp, _columns(solution)
    own = xp.any(selector != 0, axis=0) & ~absent
    allowed = xp.all(allowed | ~own, axis=-1)[..., None, None]
    columns = xp.where(absent[..., None], 0.0, xp.where(allowed, centred, R.mT))

    def heights(vectors: Array) -> Array:
        basis = orthonormalise(vectors)
        return xp.where(basis.independent, xp.sum(basis.vectors * vectors, axis=-1), 1.0)

    volume = xp.prod(heights(selector @ columns) * heights(selector @ R_inv), axis=-1)
    return xp.where(xp.any(own, axis=-1), volume**2, xp.nan)
