"""Variance inflation factors, found from the triangle alone.

A column's length about its mean, times the length of its row of R⁻¹, is 1 / √(1 - Rⱼ²). For the
columns of a term, volumes take the place of lengths.
"""

from __future__ import annotations

from .._backend import Array, backend_of, kernel
from .._solve.rank import orthonormalise
from .._solve.types import Solution, epsilon, rounding, slopes


def _columns(solution: Solution) -> tuple[Array, Array]:
    """The columns in the orthonormal basis, as rows about their means; and which may be centred.

    Without an intercept, a column may be centred if the others can form a constant without it.
    """
    backend, (R, R_inv, _, absent) = backend_of(solution), solution.factor
    xp, centre = backend.xp, solution.centre
    if centre is None:
        return R.mT * (1 - backend.eye(R.shape[-1], R)[0, :]), xp.ones_like(absent)
    # It then has no share in that combination. A third of the digits tell that from rounding, but
    # for a column far from zero, only the distance of the constant from the others does.
    length = xp.where(centre.spanned, backend.norm(centre.effects), 1.0)[..., None]
    shares = backend.matvec(R_inv, centre.effects / length)
    apart = xp.abs(shares) * solution.factor.lengths <= epsilon(xp, R.dtype) ** (1 / 3)
    apart = apart | (xp.abs(shares) <= 4 * rounding(R) * backend.norm(R_inv))
    constant = backend.matvec(R, xp.where(apart, 0.0, shares))
    constant = constant / xp.where(centre.spanned, backend.norm(constant), 1.0)[..., None]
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
def generalized_vif(solution: Solution, columns: Array) -> Array:
    """(...): Fox and Monette's factor for the columns of D at the positions `columns` (q,)."""
    backend, (R, R_inv, _, absent) = backend_of(solution), solution.factor
    xp, (centred, allowed) = backend.xp, _columns(solution)
    own = ~xp.take(absent, columns, axis=-1)
    allowed = xp.all(xp.take(allowed, columns, axis=-1) | ~own, axis=-1)[..., None, None]

    def heights(rows: Array) -> Array:
        vectors = xp.where(own[..., None], xp.take(rows, columns, axis=-2), 0.0)
        basis = orthonormalise(vectors)
        return xp.where(basis.independent, backend.dot(basis.vectors, vectors), 1.0)

    # The product of a thousand heights might overflow on its way to a modest value.
    logs = xp.log(heights(xp.where(allowed, centred, R.mT)) * heights(R_inv))
    return xp.where(xp.any(own, axis=-1), xp.exp(2 * xp.sum(logs, axis=-1)), xp.nan)
