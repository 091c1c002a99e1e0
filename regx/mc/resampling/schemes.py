"""The ways to resample a fit: what each prepares on the host, and what it does with one key."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._backend.passes import group_sums
from ..._inference import coefficients
from ..._inference.residuals import leverage_error, leverage_of
from ..._inputs.arrays import choice
from ..engine.blocks import require_memory
from . import choices, refits
from .reduction import Reduced
from .refits import Refit, Totals

_FEW_UNITS = 12
"""With fewer rows or clusters, signs give too few distinct |t|: at most 2¹⁰."""


class Scheme(NamedTuple):
    """The part of a way to resample that shapes its compiled code."""

    method: str
    """"wild", "residual", "pairs", "permutation" or "signed permutation"."""
    cov: str
    multipliers: str | None = None

    def __str__(self) -> str:
        law = f" ({self.multipliers.capitalize()})" if self.multipliers else ""
        if "permutation" in self.method:
            return f"Freedman–Lane {self.method}"
        units = " cluster" if self.cov == "cluster" else ""
        return f"{self.method.capitalize()}{units} bootstrap{law}"


class Pool(NamedTuple):
    """The arrays from which resamples are drawn: a basis and errors, or else clusters' totals."""

    directions: Any
    """(d, r): the unit vectors of the effects that are measured."""
    basis: Any = None
    errors: Any = None
    totals: Totals | None = None

    def reordered(self, responses: np.ndarray) -> Pool:
        """The pool with its responses in another order."""
        if self.totals is None:
            return self._replace(errors=self.errors[responses])
        scores = np.asarray(self.totals.scores)[responses]
        return self._replace(totals=self.totals._replace(scores=scores))


def bootstrap_scheme(reduced: Reduced, method: str, multipliers: str | None) -> Scheme:
    """Check the options, and refuse a method that would break the dependence the fit allows for."""
    choice(method, "method", ("wild", "residual", "pairs"))
    choice(multipliers, "multipliers", (None, *choices.MULTIPLIERS))
    if multipliers is not None and method != "wild":
        raise ValueError(f'`multipliers` is for method="wild"; received method={method!r}.')
    if reduced.cov == "newey_west":
        raise ValueError(
            '`fit` has cov="newey_west", and resampling single rows would lose their '
            'correlation. Fit with cov="cluster", and long runs of rows as the clusters.'
        )
    if reduced.cov == "cluster" and method == "residual":
        raise ValueError(
            '`method` must be "wild" or "pairs" for a clustered fit, which keep clusters whole; '
            'received "residual".'
        )
    units = len(reduced.basis) if reduced.clusters is None else reduced.clusters.max() + 1
    if units < 2:
        raise ValueError("`fit` has one cluster, and a bootstrap needs at least two.")
    if method == "wild" and multipliers is None:
        multipliers = "webb" if units < _FEW_UNITS else "rademacher"
    return Scheme(method, reduced.cov, multipliers)


def coefficient_directions(reduced: Reduced, scheme: Scheme) -> np.ndarray:
    """(r, r): a direction for each coefficient, or NaN if it depends on a row of leverage 1.

    Such a row has no residual, so a scheme that keeps errors with their rows would miss its
    variance, and give limits that are far too narrow.
    """
    solution, basis = reduced.estimate.solution, reduced.basis
    directions, error = coefficients.directions(solution)[0], leverage_error(solution)[0]
    if scheme.method == "residual":
        return directions
    alone = basis[1 - leverage_of(basis, None) <= error]
    return np.where(leverage_of(directions @ alone.T, None)[:, None] > error, np.nan, directions)


def bootstrap_pool(
    reduced: Reduced, scheme: Scheme, directions: np.ndarray, null: np.ndarray | None = None
) -> Pool:
    """The residuals, enlarged for what fitting took from them.

    `null` (m, n) replaces them by those of the model that holds the `directions` fixed.
    """
    basis, errors = reduced.basis, reduced.errors if null is None else null
    if reduced.clusters is not None:
        along = basis if scheme.method == "pairs" else basis @ directions.T
        return Pool(directions, totals=_totals(basis, along, errors, reduced.clusters))
    if scheme.method == "wild":
        rest = 1 - leverage_of(basis, None)
        if null is not None:
            rest += leverage_of(basis @ directions.T, None)
        # A row of leverage 1 has no residual to enlarge.
        spare = rest > leverage_error(reduced.estimate.solution)[0]
        errors = errors / np.sqrt(np.where(spare, rest, np.inf))
    elif scheme.method == "residual":
        errors = errors - errors.mean(axis=-1, keepdims=True)
        spread = errors.std(axis=-1, keepdims=True)
        errors = errors / np.where(spread == 0, 1, spread)
    return Pool(directions, basis, errors)


def _totals(basis: np.ndarray, along: np.ndarray, errors: np.ndarray, codes: np.ndarray) -> Totals:
    sizes = np.bincount(codes).astype(float)
    count, rank = len(sizes), basis.shape[-1]
    each = jax.ShapeDtypeStruct((along.shape[-1] + len(errors), rank), float)
    require_memory(each, 2 * count, f"the totals of {count:,} clusters", "Use fewer predictors")

    def sums(factors: np.ndarray) -> list[np.ndarray]:
        return [group_sums(basis, row, codes, count) for row in factors]

    return Totals(np.stack(sums(errors)), np.stack(sums(along.T), axis=1), sizes)


def resample(key: Array, pool: Pool, scheme: Scheme, *, joint: bool) -> Refit:
    """Draw one resample, the same for every response, and fit it."""
    directions, basis, errors, totals = pool
    units = len(basis) if totals is None else jnp.size(totals.sizes)
    counts = choices.frequencies(key, units) if scheme.method == "pairs" else None
    factors = choices.MULTIPLIERS[scheme.multipliers](key, units) if scheme.multipliers else None
    if totals is not None and counts is not None:
        return refits.of_repeated_clusters(totals, directions, counts, joint=joint)
    if totals is not None and factors is not None:
        return refits.of_scaled_clusters(totals, directions, factors, joint=joint)
    if scheme.method == "residual":
        errors = _take(errors, choices.indices(key, units), axis=1)
    elif "permutation" in scheme.method:
        basis, errors = _permuted(key, basis, errors, scheme)
    signs = scheme.multipliers == "rademacher"
    return refits.of_rows(
        basis,
        directions,
        errors,
        factors=factors,
        counts=counts,
        signs=signs,
        cov=scheme.cov,
        joint=joint,
    )


def _take(array: Array, positions: Array, axis: int) -> Array:
    return jnp.take(array, positions, axis=axis, mode="clip")


def _permuted(key: Array, basis: Array, errors: Array, scheme: Scheme) -> tuple[Array, Array]:
    n, rank = basis.shape
    for_order, for_signs = jax.random.split(key)
    order = choices.order(for_order, n)
    signs = choices.signs(for_signs, n) if scheme.method == "signed permutation" else jnp.ones(n)
    if len(errors) <= rank:
        return basis, _take(errors, order, axis=1) * signs[None]
    # Moving the basis the other way is the same regression, and leaves many responses in place.
    return jnp.zeros_like(basis).at[order].set(basis * signs[:, None], unique_indices=True), errors
