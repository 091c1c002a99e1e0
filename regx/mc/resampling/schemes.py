"""The ways to resample a fit: what each prepares once, and what it does with one key."""

from __future__ import annotations

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ..._backend import Array, backend_of, namespace
from ..._backend.passes import group_sums
from ..._inference import coefficients
from ..._inference.covariance import Covariance
from ..._inference.residuals import leverage_error, leverage_of
from ..._inputs.arrays import choice
from ..engine.blocks import require_memory
from . import choices, refits
from .reduction import Reduced
from .refits import ClusterTotals, Padding, Refit


class Scheme(NamedTuple):
    """The part of a way to resample that shapes its compiled code."""

    method: str
    """"wild", "residual", "pairs", "permutation" or "signed permutation"."""
    cov: Covariance
    multipliers: str | None = None
    """None for the wild bootstrap if the default depends on values that are traced."""

    def __str__(self) -> str:
        law = f" ({self.multipliers.capitalize()})" if self.multipliers else ""
        if "permutation" in self.method:
            return f"Freedman-Lane {self.method}"
        units = " cluster" if self.cov.needs_clusters else ""
        return f"{self.method.capitalize()}{units} bootstrap{law}"


class Population(NamedTuple):
    """The arrays from which resamples are drawn: a basis and errors, or else clusters' totals."""

    directions: Array
    """(d, r): the unit vectors of the effects that are measured."""
    basis: Array = None
    errors: Array = None
    totals: ClusterTotals | None = None
    padding: Padding | None = None
    signed: Array | None = None
    """Whether a permutation flips signs too, if that is traced."""

    def reordered(self, responses: Array) -> Population:
        """The population with its responses in another order."""
        if self.totals is None:
            return self._replace(errors=self.errors[responses])
        return self._replace(totals=self.totals._replace(scores=self.totals.scores[responses]))


def row_population(reduced: Reduced, directions: Array, errors: Array) -> Population:
    """The population whose units are the rows."""
    absent, units = reduced.estimate.solution.factor.absent[0], reduced.nobs
    padding = Padding(units if reduced.padded else None, absent) if reduced.traced else None
    return Population(directions, reduced.basis, errors, padding=padding)


def bootstrap_scheme(reduced: Reduced, method: str, multipliers: str | None) -> Scheme:
    """Check the options, and refuse a method that would break the dependence the fit allows for."""
    choice(method, "method", ("wild", "residual", "pairs"))
    choice(multipliers, "multipliers", (None, *choices.MULTIPLIERS))
    if multipliers is not None and method != "wild":
        raise ValueError(f'`multipliers` is for method="wild"; received method={method!r}.')
    if reduced.cov.name == "newey_west":
        raise ValueError(
            '`fit` has cov="newey_west", and resampling single rows would lose their '
            'correlation. Fit with cov="cluster", and long runs of rows as the clusters.'
        )
    clustered = reduced.clusters is not None
    if clustered and method == "residual":
        raise ValueError(
            '`method` must be "wild" or "pairs" for a clustered fit, which keep clusters whole; '
            'received "residual".'
        )
    units = reduced.n_clusters if clustered else len(reduced.basis)
    if units < 2:
        raise ValueError("`fit` has one cluster, and a bootstrap needs at least two.")
    if method == "wild" and multipliers is None:
        if units < choices.FEW_UNITS:
            multipliers = "webb"
        elif not (reduced.padded or (reduced.traced and clustered)):
            multipliers = "rademacher"
    return Scheme(method, reduced.cov, multipliers)


def coefficient_directions(reduced: Reduced, scheme: Scheme) -> Array:
    """(r, r): a direction for each coefficient, or NaN if it depends on a row of leverage 1.

    Such a row has no residual, so a scheme that keeps errors with their rows would miss its
    variance, and give limits that are far too narrow.
    """
    backend, solution, basis = backend_of(reduced.basis), reduced.estimate.solution, reduced.basis
    directions, error = coefficients.directions(solution)[0], leverage_error(solution)[0]
    shared = 1 - leverage_of(basis, None) > error
    if scheme.method == "residual" or backend.surely_all(shared):
        return directions
    alone = backend.xp.where(shared[:, None], 0.0, basis)
    depends = leverage_of(directions @ alone.T, None)[:, None] > error
    return backend.xp.where(depends, np.nan, directions)


def bootstrap_population(
    reduced: Reduced, scheme: Scheme, directions: Array, null: Array | None = None
) -> Population:
    """The residuals, enlarged for what fitting took from them.

    `null` (m, n) replaces them by those of the model that holds the `directions` fixed.
    """
    basis, errors = reduced.basis, reduced.errors if null is None else null
    xp = namespace(basis)
    if reduced.clusters is not None:
        return _cluster_population(reduced, scheme, directions, errors)
    if scheme.method == "wild":
        rest = 1 - leverage_of(basis, None)
        if null is not None:
            rest = rest + leverage_of(basis @ directions.T, None)
        # A row of leverage 1 has no residual to enlarge.
        spare = rest > leverage_error(reduced.estimate.solution)[0]
        errors = errors / xp.sqrt(xp.where(spare, rest, xp.inf))
    elif scheme.method == "residual":
        n, used = reduced.nobs, (xp.arange(len(basis)) < reduced.nobs)[None]
        errors = xp.where(used, errors - errors.sum(axis=-1, keepdims=True) / n, 0.0)
        deviation = xp.sqrt(xp.sum(errors**2, axis=-1, keepdims=True) / n)
        errors = errors / xp.where(deviation == 0, 1, deviation)
    return row_population(reduced, directions, errors)


def _cluster_population(
    reduced: Reduced, scheme: Scheme, directions: Array, errors: Array
) -> Population:
    basis, count, estimate = reduced.basis, reduced.n_clusters, reduced.estimate
    xp, m = namespace(basis), len(errors)
    along = basis if scheme.method == "pairs" else basis @ directions.T
    each = jax.ShapeDtypeStruct((along.shape[-1] + m, basis.shape[-1]), float)
    require_memory(each, 2 * count, f"the totals of {count:,} clusters", "Use fewer predictors")
    factors, codes = xp.concat([errors, along.T]), abs(reduced.clusters)
    sizes, padding = estimate.sandwich.sizes[0], None  # type: ignore[index, union-attr]
    if not reduced.traced:
        sums = np.stack([group_sums(basis, row, codes, count) for row in factors])
    else:  # Clusters without rows go last.
        places = xp.maximum(xp.cumsum(sizes > 0) - 1, 0)
        sums = jax.vmap(lambda row: group_sums(basis, row, places[codes], count))(factors)
        sizes = xp.zeros_like(sizes).at[places].add(sizes)
        padding = Padding(xp.sum(sizes > 0), estimate.solution.factor.absent[0])
    totals = ClusterTotals(sums[:m], sums[m:].swapaxes(0, 1), sizes)
    return Population(directions, totals=totals, padding=padding)


def resample(key: Array, population: Population, scheme: Scheme, *, joint: bool) -> Refit:
    """Draw one resample, the same for every response, and fit it."""
    directions, basis, errors, totals, padding, _ = population
    units, used = len(basis if totals is None else totals.sizes), padding and padding.units
    options: dict[str, Any] = {"joint": joint, "padding": padding}
    if scheme.method == "pairs":
        options["counts"] = choices.frequencies(key, units, used).astype(directions.dtype)
    elif scheme.method == "wild":
        factors = choices.multipliers(scheme.multipliers, key, units, used)
        options["factors"] = factors.astype(directions.dtype)
    elif scheme.method == "residual":
        errors = _take(errors, choices.indices(key, units, used))
        errors = errors if used is None else errors * (jnp.arange(units) < used)[None]
    else:
        basis, errors = _permuted(key, population, scheme)
    if totals is not None:
        return refits.of_clusters(totals, directions, **options)
    signs = scheme.multipliers == "rademacher"
    return refits.of_rows(basis, directions, errors, signs=signs, cov=scheme.cov, **options)


def _take(errors: Array, positions: Array) -> Array:
    return errors.at[:, positions].get(mode="promise_in_bounds")


def _permuted(key: Array, population: Population, scheme: Scheme) -> tuple[Array, Array]:
    _, basis, errors, _, padding, signed = population
    n, rank = basis.shape
    for_order, for_signs = jax.random.split(key)
    order, signs = choices.order(for_order, n, padding and padding.units), jnp.ones_like(errors[0])
    if signed is not None or scheme.method == "signed permutation":
        flips = choices.signs(for_signs, n).astype(signs.dtype)
        signs = flips if signed is None else jnp.where(signed, flips, signs)
    if len(errors) <= rank:
        return basis, _take(errors, order) * signs[None]
    # Moving the basis the other way is the same regression, and leaves many responses in place.
    return jnp.zeros_like(basis).at[order].set(basis * signs[:, None], unique_indices=True), errors
