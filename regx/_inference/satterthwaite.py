"""The degrees of freedom of tests under CR2, as in R's clubSandwich.

If the errors are independent and normal with one variance, the estimated covariance of q contrasts
is matched to a Wishart matrix on η df, by the total variance of its entries (Pustejovsky and
Tipton, 2018: the HTZ test). For one contrast, η is Satterthwaite's df.

That variance is a sum over all pairs of clusters g and h of tr(P²) + (tr P)², where P is the q × q
covariance of their corrected scores. For g ≠ h, P = t_g C t_h', so the sum needs only moments of t.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace
from .._stored import stored

_HEAVIEST = 4
"""The pairs that hold one of this many clusters, those of most leverage, are summed one by one.

The moments include the terms with g = h. For such a cluster, subtracting those would cancel.
"""

_MOST_NUMBERS = 2**22
"""The size of the arrays for the contrasts that are handled together."""


@stored("ClusterFactors")
class ClusterFactors(NamedTuple):
    """What the df need of the clusters, in the terms of `covariance/bias_reduced.py`."""

    stacks: tuple[tuple[Array, Array], ...]
    """F (..., G, r, width), and the eigenvalues (..., G, r) of B to the power -½."""
    coupling: Array
    """C."""
    kept: tuple[Array, Any] | None = None
    """In place of the stacks, which reveal the rows: the coefficients' df, and the overall F's."""


def _spread(P: Array, first: int, second: int) -> Array:
    """tr(P²) + (tr P)², for matrices along two axes."""
    xp = namespace(P)
    P = xp.moveaxis(P, (first, second), (-2, -1))
    if P.shape[-1] == 1:
        return 2 * P[..., 0, 0] ** 2
    return xp.sum(P * P.mT, axis=(-2, -1)) + xp.sum(backend_of(P).diagonal(P), axis=-1) ** 2


def _by_moments(s: Array, t: Array) -> Array:
    """The sum over g ≠ h with P = s_g t_h', where both are (..., G, q, width)."""
    backend, (*batch, count, q, width) = backend_of(s), s.shape
    xp = backend.xp
    flat_s, flat_t = (xp.reshape(v, (*batch, count, q * width)) for v in (s, t))

    def step(j: Any, total: Array) -> Array:
        shape = (*batch, width, q, width)
        X = xp.reshape(s[..., j, :].mT @ flat_t, shape)
        Y = t[..., j, :].mT @ flat_s
        both = xp.reshape(Y, shape) + xp.moveaxis(X, (-3, -1), (-1, -3))
        return total + xp.sum(X * both, axis=(-3, -2, -1))

    own = backend.dot(s, t)[..., None] if q == 1 else s @ t.mT
    return backend.loop(q, step, -xp.sum(_spread(own, -2, -1), axis=-1))


def _between(t: Array, coupling: Array, weight: Array) -> Array:
    """The sum over g ≠ h, given t (..., m, G, q, width) and how heavy each cluster is (..., G)."""
    backend, (*batch, count, q, width) = backend_of(t), t.shape
    xp, flat = backend.xp, backend.xp.reshape(t, (*batch, count * q, width))
    s = xp.reshape(flat @ coupling[..., None, :, :], t.shape)
    k = count if count <= width and count * q <= 2**11 else min(count, _HEAVIEST)
    heaviest = xp.argsort(-weight, axis=-1, stable=False)[..., None, :k, None]
    picks = xp.astype(heaviest == xp.arange(count, device=backend.device(t)), t.dtype)
    light = 1 - xp.sum(picks, axis=-2)
    heavy = picks @ xp.reshape(s, (*batch, count, q * width))
    P = xp.reshape(xp.reshape(heavy, (*batch, k * q, width)) @ flat.mT, (*batch, k, q, count, q))
    total = xp.sum(_spread(P, -3, -1) * (1 - picks) * (1 + light[..., None, :]), axis=(-2, -1))
    if k == count:
        return total
    return total + _by_moments(*(v * light[..., None, None] for v in (s, t)))


def _eta(factors: ClusterFactors, vectors: Array) -> Array:
    """(..., m): η for each of m sets (..., m, q, p) of vectors, as `whiten` takes them."""
    backend, (*_, m, q, p) = backend_of(vectors), vectors.shape
    xp, flat = backend.xp, backend.xp.reshape(vectors, (*vectors.shape[:-3], m * q, p))
    parts, expected = [], 0.0
    for F, power in factors.stacks:
        count, r = F.shape[-3:-1]
        kept = xp.where(power[..., None] > 0, F[..., -p:], 0.0)
        part = flat @ xp.reshape(kept, (*F.shape[:-3], count * r, p)).mT
        parts.append(part := xp.reshape(part, (*part.shape[:-2], m, q, count * r)))
        expected += part @ part.mT
    # Scale the contrasts so that their estimated covariance has the identity as its mean.
    used = vectors @ vectors.mT
    rank, size = (xp.sum(backend.diagonal(A), axis=-1) for A in (used, expected))
    unused = (backend.eye(q, used) - used) * (size / rank)[..., None, None]
    scaling = 1 / xp.sqrt(expected) if q == 1 else backend.cholesky(expected + unused)[1].mT
    within, ts = 0.0, []
    for part, (F, power) in zip(parts, factors.stacks, strict=True):
        part = scaling * part if q == 1 else scaling @ part
        part = xp.moveaxis(xp.reshape(part, (*part.shape[:-1], *F.shape[-3:-1])), -2, -3)
        own = backend.sum_squares(part)[..., None] if q == 1 else part @ part.mT
        within += xp.sum(_spread(own, -2, -1), axis=-1)
        ts.append(part @ (F * power[..., None])[..., None, :, :, :])
    weight = xp.concat([xp.max(power, axis=-1) for _, power in factors.stacks], axis=-1)
    return rank * (rank + 1) / (within + _between(xp.concat(ts, axis=-3), factors.coupling, weight))


def _size(factors: ClusterFactors) -> int:
    """How many numbers one contrast takes."""
    if not factors.stacks:
        raise RuntimeError(
            "Under CR2, the df of this result need the rows, which `without_rows()` removed. "
            "Only the coefficients' tests and limits and the overall F test remain."
        )
    width = factors.coupling.shape[-1]
    return width**2 + 4 * width * sum(math.prod(F.shape[:-2]) for F, _ in factors.stacks)


def joint_df(factors: ClusterFactors, vectors: Array) -> Array:
    """(...): η for the span of `vectors` (..., q, p), as `whiten` takes them."""
    _size(factors)
    return _eta(factors, vectors[..., None, :, :])[..., 0]


def single_df(factors: ClusterFactors, vectors: Array) -> Array:
    """(..., m): Satterthwaite's df for each of the `vectors` (..., m, p)."""
    backend, m = backend_of(vectors), vectors.shape[-2]
    units = (vectors / backend.norm(vectors)[..., None])[..., None, :]
    step = max(_MOST_NUMBERS // max(_size(factors), 1), m // 8 if backend.compiles else 0, 1)
    chunks = (units[..., i : min(i + step, m), :, :] for i in range(0, max(m, 1), step))
    return backend.xp.concat([_eta(factors, chunk) for chunk in chunks], axis=-1)
