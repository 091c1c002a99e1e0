"""How a fit's covariance, classical or robust, measures vectors in the orthonormal basis.

Everything is in units of s, in which the classical covariance of the effects is the identity.
"""

from __future__ import annotations

from .._backend import Array, backend_of, namespace
from .._solve.types import epsilon
from .estimate import Estimate


def _resolution(meat: Array) -> Array:
    """(...): the variance below which that of a unit vector may be rounding error alone.

    Summing the meat errs by a few ε of its norm. Its scores come from residuals of size 1, so it
    may be nothing but error, as when the predictors only mark the clusters.
    """
    backend = backend_of(meat)
    size = backend.xp.sqrt(1 + backend.xp.sum(backend.sum_squares(meat), axis=-1))
    return 16 * epsilon(backend.xp, meat.dtype) * size


def variances(estimate: Estimate, vectors: Array) -> Array:
    """(..., m): the variances of the effects along `vectors` (..., m, p).

    A robust variance that is zero says only that the data cannot estimate it, and is NaN.
    """
    backend = backend_of(vectors)
    xp, classical = backend.xp, backend.sum_squares(vectors)
    if estimate.sandwich is None:
        return classical
    meat = estimate.sandwich.meat
    robust = backend.dot(backend.matmul(vectors, meat), vectors)
    return xp.where(robust < _resolution(meat)[..., None] * classical, xp.nan, robust)


def whiten(estimate: Estimate, vectors: Array, parts: Array) -> Array:
    """Turn `parts` (..., q) of the effects along `vectors` (..., q, p) into uncorrelated ones.

    The vectors are orthonormal or zero, or are the rows of a projection. Each part is adjusted
    for those before it. All are NaN if their covariance is singular, as with too few clusters.
    """
    if estimate.sandwich is None:
        return parts
    backend, meat = backend_of(vectors), estimate.sandwich.meat
    xp = namespace(vectors)
    # The identity fills the directions that the vectors leave out, where the parts are zero.
    unused = backend.eye(vectors.shape[-2], vectors) - vectors @ vectors.mT
    R_inv = backend.cholesky(vectors @ meat @ vectors.mT + unused)[1]
    regular = xp.sum(backend.sum_squares(R_inv), axis=-1) * _resolution(meat) < 1
    return xp.where(regular[..., None], backend.matvec(R_inv.mT, parts), xp.nan)
