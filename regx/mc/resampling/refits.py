"""Least squares for one resample, in the orthonormal basis of the original fit.

Only errors are resampled and fitted, since the fitted values would come back unchanged. Of the
covariance, only the part along d chosen directions is formed: a product with n × d entries where
the whole sandwich would take n × r². The tests hold each kind equal to that of `regx.ols`.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from ..._backend import backend_of
from ..._inference.covariance import Covariance
from ..._inference.covariance.cluster import small_sample_factor
from ..._inference.covariance.hc import HC
from ..._inference.residuals import leverage_of
from ..._solve.gram import pad_absent
from ..._solve.types import epsilon

_SINGULAR = 4500
"""Gram matrices of size 1 err by some tens of ε. An eigenvalue of so many has no two digits."""

_CANCELLED = 256
"""The ε that may be lost, relative to |errors|², in finding SSE as |errors|² - |effects|²."""

_SHARED_PRODUCTS = 2**22
"""Entries in a table of outer products: 32 MB."""


class Padding(NamedTuple):
    """Inside a trial, how much of the arrays is in use. The rest is zero."""

    units: Any
    """The number of rows or clusters, which come first; or None for all."""
    absent: Any
    """(r,): the columns of the basis that are aliased or not included."""


def _sizes(n: Any, rank: int, padding: Padding | None) -> tuple[Any, Any]:
    """The number of rows or clusters, and the rank."""
    if padding is None:
        return n, rank
    return n if padding.units is None else padding.units, rank - jnp.sum(padding.absent)


def _epsilon(like: Array) -> float:
    return epsilon(jnp, like.dtype)


class Refit(NamedTuple):
    """The estimates along d directions, for m responses."""

    shift: Array
    """(m, d): their distance from the coefficients that generated the resample."""
    mse: ArrayLike
    """(m, 1), or 1 where `covariance` includes it."""
    covariance: Array
    """(m or 1, d, d) if joint, and otherwise the diagonal (m or 1, d)."""

    def t_stat(self) -> Array:
        """(m, d), from a diagonal."""
        return self.shift / jnp.sqrt(self.mse * self.covariance)

    def f_stat(self, directions: Array) -> Array:
        """(m,), from a joint covariance; NaN if that is singular. A zero direction has no df."""
        size = jnp.trace(self.covariance, axis1=-2, axis2=-1)[:, None]
        white, redundant = self.shift, ~jnp.any(directions != 0, axis=-1)
        if len(directions) > 1:
            R_inv = _inverse_root(self.covariance / size[..., None], redundant)
            white = jnp.sum(white[..., None] * R_inv, axis=-2)
        df = jnp.sum(~redundant, dtype=size.dtype)
        return jnp.sum(white**2 / (self.mse * size), axis=-1) / df


def _inverse_root(gram: Array, absent: Array | None) -> Array:
    """R⁻¹ for R'R = `gram`, whose size is about 1; NaN if it is singular."""
    inverse = backend_of(gram).cholesky(gram if absent is None else pad_absent(gram, absent))[1]
    regular = jnp.sum(inverse**2, axis=(-2, -1), keepdims=True) * (_SINGULAR * _epsilon(gram)) < 1
    return jnp.where(regular, inverse, jnp.nan)


def _products(weights: Array, vectors: Array, *, joint: bool) -> Array:
    """Σ wᵢvᵢvᵢ', or its diagonal, for `weights` (m, n) and `vectors` (n, d)."""
    if joint and vectors.shape[-1] > 1:
        return (weights[:, None, :] * vectors.T[None]) @ vectors
    diagonal = weights @ vectors**2
    return diagonal[..., None] if joint else diagonal


def _inflation(cov: HC, h: Array, n: Any, rank: Any) -> Array:
    """(n,): the factor by which an HC covariance multiplies the squared residual of each row."""
    one = jnp.ones_like(h)
    if not cov.uses_leverage:
        return one * cov.small_sample_factor(n, n - rank)
    return cov.deflation(h, _SINGULAR * _epsilon(h), one[:1] * rank / n) ** -2


def _effects(basis: Array, errors: Array, weights: Array | None) -> Array:
    """(m, r): Σ wᵢeᵢqᵢ, grouped so that a draw forms as little as it can for itself."""
    if weights is None:
        return (basis.T @ errors.T).T  # In memory the responses, which may be many, come last.
    if len(errors) == 1:
        return weights[None] @ (basis * errors.T)
    if len(errors) > basis.shape[-1]:
        return errors @ (basis * weights[:, None])
    return (errors * weights[None]) @ basis


def _gram(basis: Array, counts: Array) -> Array:
    """(r, r): Σ cᵢqᵢqᵢ'. Where the rows' outer products are few enough, all draws share them."""
    n, rank = basis.shape
    if n * rank**2 > _SHARED_PRODUCTS:
        return (basis.T * counts[None]) @ basis
    return jnp.tensordot(counts, basis[:, :, None] * basis[:, None, :], 1)


def of_rows(
    basis: Array,
    directions: Array,
    errors: Array,
    *,
    factors: Array | None = None,
    counts: Array | None = None,
    signs: bool = False,
    cov: Covariance,
    joint: bool,
    padding: Padding | None = None,
) -> Refit:
    """Fit `errors` (m, n) to `basis` (n, r).

    Either each error is multiplied by one of `factors` (n,), or each row is repeated `counts`
    (n,) times, or neither. `signs` says that the factors are ±1, and change no square.
    """
    n, rank = _sizes(len(basis), basis.shape[-1], padding)
    effects = _effects(basis, errors, factors if counts is None else counts)
    if counts is not None:
        inverse = _inverse_root(_gram(basis, counts), padding and padding.absent)
        effects, directions = effects @ inverse, directions @ inverse
    shift = (directions @ effects.T).T
    if not isinstance(cov, HC):
        weights = counts if factors is None or signs else factors**2
        total = jnp.sum(errors**2, axis=-1) if weights is None else errors**2 @ weights
        # Erring low makes a draw that repeats a nearly exact fit count as at least as extreme.
        sse = total * (1 - _CANCELLED * _epsilon(errors)) - jnp.sum(effects.T**2, axis=0)
        unit = _products(jnp.ones_like(directions[:1]), directions.T, joint=joint)
        return Refit(shift, jnp.maximum(sse, 0)[:, None] / (n - rank), unit)
    if counts is not None:
        basis = basis @ inverse
    h = leverage_of(jnp.asarray(basis), None)
    inflation = _inflation(cov, h if counts is None else jnp.where(counts > 0, h, 0.0), n, rank)
    if counts is not None:
        inflation = counts * inflation
    if factors is not None:
        errors = errors * factors[None]
    squares = (errors - effects @ basis.T) ** 2 * inflation[None]
    return Refit(shift, 1.0, _products(squares, basis @ directions.T, joint=joint))


class ClusterTotals(NamedTuple):
    """All that a resample needs of G clusters, so that its cost does not grow with their rows."""

    scores: Any
    """(m, G, r): the sums of errors times rows of the basis."""
    grams: Any
    """(G, d, r): the clusters' Gram matrices, along the directions; for pairs, whole (G, r, r)."""
    sizes: Any
    """(G,)"""


def of_clusters(
    totals: ClusterTotals,
    directions: Array,
    *,
    factors: Any = None,
    counts: Array | None = None,
    joint: bool,
    padding: Padding | None = None,
) -> Refit:
    """Fit the errors, with each cluster scaled by one of `factors` or repeated `counts` times."""
    if counts is None:
        effects, n = jnp.einsum("g,mgr->mr", factors, totals.scores), jnp.sum(totals.sizes)
        own = factors[None, :, None] * (totals.scores @ directions.T)
        scores = own - jnp.einsum("gdr,mr->mgd", totals.grams, effects)
    else:
        gram, n = jnp.einsum("g,grs->rs", counts, totals.grams), counts @ totals.sizes
        root = _inverse_root(gram, padding and padding.absent)
        inverse = root @ root.T
        effects = jnp.einsum("g,mgr->mr", counts, totals.scores) @ inverse
        scores = totals.scores - jnp.einsum("grs,ms->mgr", totals.grams, effects)
        scores = scores @ (inverse @ directions.T) * jnp.sqrt(counts)[None, :, None]
    count, rank = _sizes(scores.shape[-2], effects.shape[-1], padding)
    meat = scores.mT @ scores if joint else jnp.sum(scores**2, axis=-2)
    return Refit(effects @ directions.T, small_sample_factor(count - 1, n, n - rank), meat)
