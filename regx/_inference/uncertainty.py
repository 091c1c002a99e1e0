"""How a fit's covariance, classical or robust, measures vectors in the orthonormal basis.

Everything is in units of s, in which the classical covariance of the effects is the identity.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, is_numpy, namespace
from .._distributions import f_quantile, t_quantile
from .._solve.types import epsilon
from .._stored import stored
from .estimate import Estimate
from .satterthwaite import ClusterFactors, joint_df, single_df


def squared_norm(A: Array) -> Array:
    """(...): the sum of the squared entries of matrices."""
    backend = backend_of(A)
    if A.ndim == 2:
        return backend.sum_squares(backend.xp.reshape(A, (-1,)))
    return backend.xp.sum(backend.sum_squares(A), axis=-1)


def _resolution(meat: Array) -> Array:
    """(...): the variance below which that of a unit vector may be rounding error alone.

    Summing the meat errs by a few ε of its norm. Its scores come from residuals of size 1, so it
    may be nothing but error, as when the predictors only mark the clusters.
    """
    backend = backend_of(meat)
    size = backend.xp.sqrt(1 + squared_norm(meat))
    return 16 * epsilon(backend.xp, meat.dtype) * size


def _forms(arrays: tuple[Array, Array]) -> tuple[Array, Array]:
    vectors, meat = arrays
    return backend_of(meat).quadratic_forms(vectors, meat), _resolution(meat)


def variances(estimate: Estimate, vectors: Array, shares: Array | None = None) -> Array:
    """(..., m): the variances of the effects along `vectors` (..., m, p).

    A robust variance that is zero or negative is NaN: the data cannot estimate it.
    `shares` (..., m, p) may give the vectors as combinations of the coefficients' directions.
    """
    backend = backend_of(vectors)
    xp, classical = backend.xp, backend.sum_squares(vectors)
    if estimate.sandwich is None:
        return classical
    meat = estimate.sandwich.meat
    if is_numpy(meat) and meat.ndim == vectors.ndim > 2:  # Threads share a large batch.
        robust, resolution = backend.tight(meat).map_problems(_forms, (vectors, meat))
    else:
        robust, resolution = _forms((vectors, meat))
    if (far := estimate.sandwich.far) is not None:
        scores = vectors @ far[0].mT if shares is None else shares @ far[1].mT
        robust = robust + backend.sum_squares(scores)
    unknown = robust < resolution[..., None] * classical
    if (undefined := estimate.sandwich.undefined) is not None:
        unknown = unknown | (backend.dot(backend.matmul(vectors, undefined), vectors) > classical)
    return xp.where(unknown, xp.nan, robust)


def _rewhiten(parts: Array, scores: Array) -> Array:
    """Turn `parts` (..., q) whose covariance is I + Z'Z into uncorrelated ones; Z is (..., m, q).

    For one row z, the Cholesky factor of I + zz' is known, and nothing in it cancels.
    """
    backend = backend_of(parts)
    xp, batch = backend.xp, np.broadcast_shapes(parts.shape[:-1], scores.shape[:-2])
    both = [xp.broadcast_to(v, (*batch, *v.shape[-2:])) for v in (scores, parts[..., None, :])]

    def step(j: Any, both: Array) -> Array:
        z = both[..., j, :][..., None, :]
        total = 1 + xp.cumulative_sum(z * z, axis=-1, include_initial=True)
        before = xp.cumulative_sum(z * both, axis=-1, include_initial=True) / total
        return (both - z * before[..., :-1]) * xp.sqrt(total[..., :-1] / total[..., 1:])

    return backend.loop(scores.shape[-2], step, xp.concat(both, axis=-2))[..., -1, :]


def whiten(estimate: Estimate, vectors: Array, parts: Array) -> Array:
    """Turn `parts` (..., q) of the effects along `vectors` (..., q, p) into uncorrelated ones.

    The vectors are orthonormal or zero, or are the rows of a projection. Each part is adjusted
    for those before it. All are NaN if their covariance is singular, as with too few clusters.
    """
    if estimate.sandwich is None:
        return parts
    backend, xp, meat = backend_of(vectors), namespace(vectors), estimate.sandwich.meat
    # The identity fills the directions that the vectors leave out, where the parts are zero.
    unused = backend.eye(vectors.shape[-2], vectors) - vectors @ vectors.mT
    R_inv = backend.cholesky(vectors @ meat @ vectors.mT + unused)[1]
    regular = squared_norm(R_inv) * _resolution(meat) < 1
    if (undefined := estimate.sandwich.undefined) is not None:
        regular = regular & xp.all(backend.dot(vectors @ undefined, vectors) <= 1, axis=-1)
    parts = backend.matvec(R_inv.mT, parts)
    if (far := estimate.sandwich.far) is not None and parts.shape[-1]:
        parts = _rewhiten(parts, far[0] @ vectors.mT @ R_inv)
    return xp.where(regular[..., None], parts, xp.nan)


def cluster_factors(estimate: Estimate) -> ClusterFactors | None:
    """What gives each test df of its own, if the covariance has that."""
    return None if estimate.sandwich is None else estimate.sandwich.factors


def t_df(estimate: Estimate, vectors: Array) -> Array:
    """(..., m) or (..., 1): the df of t tests along `vectors` (..., m, p)."""
    factors = cluster_factors(estimate)
    return estimate.df_test[..., None] if factors is None else single_df(factors, vectors)


@stored("FReference")
class FReference(NamedTuple):
    """Wald's statistic over its q df, times `scale`, is referred to F(q, `df`)."""

    scale: Array | float
    df: Array


def f_reference(estimate: Estimate, vectors: Array, q: Array, length: Array) -> FReference:
    """The reference for `vectors` that span q dimensions, along which `whiten` gave `length`."""
    if (factors := cluster_factors(estimate)) is None:
        return FReference(1.0, estimate.df_test)
    backend = backend_of(length)
    if backend.surely_all(backend.xp.isnan(length)):  # As with a dummy for each of many clusters.
        return FReference(length, length)
    eta = joint_df(factors, vectors)  # Hotelling's T², with a covariance on so many df.
    df = eta - backend.cast(q, eta.dtype) + 1
    df = backend.xp.where(df > 0, df, backend.xp.nan)
    return FReference(df / eta, df)


def t_multiplier(tail: Array, df: Array, size: Array | None = None) -> Array:
    """The half-width, in standard errors, of limits that miss with probability `tail`.

    Bonferroni's limits hold at once for `size` (...) quantities.
    """
    return t_quantile(tail if size is None else (tail / size)[..., None], df)


def scheffe_multiplier(tail: Array, size: Array, reference: FReference) -> Array:
    """(..., 1): the same for limits that hold for all combinations in `size` dimensions."""
    quantile = f_quantile(tail, size, reference.df) / reference.scale
    return namespace(size).sqrt(size * quantile)[..., None]
