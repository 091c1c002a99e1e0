"""A fit in the form that resampling needs: an orthonormal basis and residuals.

The rows carry their weights, and the batch is flattened to m responses. So a resample is an
ordinary regression on r well-conditioned columns.

A fit with known values is brought to the host, without its unused rows, aliased columns and
redundant restrictions. Inside a trial no shape may depend on values, so those stay as zeros, and
the unused rows come last. Everything after that is the same for both.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from ..._backend import Array, backend_of, is_numpy, leaves, library_name, namespace, tree_map
from ..._backend.rows import times_sqrt_w
from ..._inference import coefficients
from ..._inference.covariance import Covariance
from ..._inference.estimate import Estimate, estimate
from ..._inference.hypotheses import FTest, linear_test
from ..._inference.residuals import closing_order, design_and_errors, reordered
from ..._inference.sums_of_squares import sigma
from ..._inputs.hypothesis import restrictions
from ..._model.fit import Fit
from ..._report.frames import on_host
from ..._solve.rank import coordinates, orthonormalise
from ..._solve.types import Rows, slopes
from ..._sources.memory import InMemory


class Reduced(NamedTuple):
    """One design and its m responses."""

    estimate: Estimate
    """Its arrays have one batch axis."""
    cov: Covariance
    kept: np.ndarray
    """(p,): the r coefficients that have a column in the basis."""
    basis: Array
    """(n, r)"""
    errors: Array
    """(m, n): the residuals in units of s, and zero for an exact fit."""
    clusters: Array
    """(n,): codes below `n_clusters`, or None."""
    n_clusters: int
    padded: bool = False
    """Whether the last rows may be unused."""

    @property
    def traced(self) -> bool:
        """Whether the values are unknown, as inside a trial."""
        return not is_numpy(self.basis)

    @property
    def nobs(self) -> Any:
        """The number of rows that are used."""
        return self.estimate.nobs[0] if self.padded else len(self.basis)


class Restriction(NamedTuple):
    """A hypothesis Lβ = value, as q orthonormal directions in which the effects are known."""

    L: Array
    value: Array
    directions: Array
    """(q, r)"""
    recipe: Array
    """(q, rows of L): the combinations of the rows of L that give the directions."""

    def departure(self, beta: Array) -> Array:
        """(m, q): how far coefficients (m, p) lie from the hypothesis, in units of y."""
        return (beta @ self.L.T - self.value) @ self.recipe.T


def is_traced(fit: Any) -> bool:
    """Whether this is a fit inside one of JAX's transformations."""
    if not isinstance(fit, Fit):
        raise TypeError(f"`fit` must be the result of regx.ols; received {type(fit).__name__}.")
    backend = backend_of(fit._like)
    return library_name(backend.xp) == "jax" and backend.is_tracked(fit._estimate)


def reduce(fit: Fit) -> Reduced:
    """The fit as a basis and residuals."""
    traced, rows, sandwich = is_traced(fit), fit._rows(), fit._estimate.sandwich
    clusters = sandwich and sandwich.codes
    if isinstance(clusters, tuple) or (clusters is not None and fit.cov != "cluster"):
        raise ValueError(
            'Resampling takes clusters of one kind, with cov="cluster". Use `fit.with_cov` to '
            "choose those."
        )
    shared = leaves((fit._estimate.solution.factor.absent, clusters))
    if any(math.prod(array.shape[:-1]) != 1 for array in shared) or 0 in fit._like.shape:
        raise ValueError(
            f"`fit` must have one design, with the same rows, weights and clusters throughout; "
            f"received a batch of shape {tuple(fit._like.shape)}. Fit its members one by one."
        )
    ready = traced or (clusters is None and _is_compact(fit, rows))
    rows, result, kept, count = (_as_it_is if ready else _compressed)(fit, rows, clusters)
    with np.errstate(invalid="ignore"):  # A response with NaN in it gives NaN for itself alone.
        D, errors = design_and_errors(rows, result)
    basis = times_sqrt_w(coordinates(D, result.solution)[0].T, rows.weights).T
    basis = basis if traced else np.ascontiguousarray(basis)
    own: Any = result.sandwich
    codes = None if clusters is None else own.codes[0]
    padded = traced and rows.weights is not None
    return Reduced(result, fit._covariance, kept, basis, errors, codes, count, padded)


def _is_compact(fit: Fit, rows: Rows) -> bool:
    """Whether a fit is in float64 on the host, uses all rows and columns, and has residual df."""
    solution = fit._estimate.solution
    if not (is_numpy(rows.X) and rows.X.dtype == np.float64 and rows.weights is None):
        return False
    plain = solution.shift.include is None and not solution.factor.absent.any()
    return plain and 0 < len(fit.names) < rows.y.shape[-1]


def _compressed(fit: Fit, rows: Rows, clusters: Array) -> tuple[Rows, Estimate, np.ndarray, int]:
    """Fit the usable rows and columns again, so that a float32 fit too gives an exact basis."""

    def wide(array: Array) -> np.ndarray:
        return on_host(array).astype(np.float64, copy=False)

    solution = fit._estimate.solution
    n, kept, count = rows.y.shape[-1], ~on_host(solution.factor.absent).ravel(), 0
    weights = None if rows.weights is None else wide(rows.weights).reshape(1, n)
    used = slice(None) if weights is None else weights[0] != 0
    X = wide(rows.X).reshape(1, *rows.X.shape[-2:])[:, used]
    X = X if kept.all() else X[..., slopes(kept, intercept=solution.intercept)]
    y = wide(rows.y).reshape(-1, n)[:, used]
    if not 0 < kept.sum() < y.shape[-1]:
        raise ValueError(
            f"`fit` must have a coefficient and a residual degree of freedom; received "
            f"{y.shape[-1]} rows of rank {kept.sum()}. Use more rows or fewer predictors."
        )
    rows = Rows(X, y, None if weights is None else weights[:, used])
    result, _ = estimate(rows, None, intercept=solution.intercept)
    if clusters is not None:
        labels, clusters = np.unique(on_host(clusters).ravel()[used], return_inverse=True)
        count = len(labels)
    sandwich = fit._covariance.sandwich(result, InMemory(rows), clusters)
    return rows, result._replace(sandwich=sandwich), kept, count


def _as_it_is(fit: Fit, rows: Rows, clusters: Array) -> tuple[Rows, Estimate, np.ndarray, int]:
    """The fit as it is, with one batch axis and with the unused rows last."""
    axes = fit._like.ndim
    rows, result = tree_map(
        lambda a: a.reshape(math.prod(a.shape[:axes]), *a.shape[axes:]), (rows, fit._estimate)
    )
    sandwich: Any = result.sandwich
    if (order := closing_order(rows.weights)) is not None:
        rows = reordered(rows, order)
        if clusters is not None:
            result = result._replace(sandwich=sandwich._replace(codes=sandwich.codes[:, order[0]]))
    count = 0 if clusters is None else sandwich.sizes.shape[-1]
    return rows, result, np.ones(len(fit.names), bool), count


def for_all_columns(reduced: Reduced, values: Array, fill: float) -> Array:
    """(..., p): `values` (..., r) of the estimated coefficients, and `fill` for the others."""
    if reduced.kept.all():
        return values
    places = np.maximum(np.cumsum(reduced.kept) - 1, 0)
    return namespace(values).where(reduced.kept, values[..., places], fill)


def restrict(fit: Fit, reduced: Reduced, hypothesis: Any, value: Any) -> Restriction:
    """Read a hypothesis as `Fit.test` does, and refuse one that the design cannot address.

    Inside a trial that cannot be known, and the test is NaN. The value may be traced.
    """
    batch, like = tuple(fit._like.shape), fit._like
    if not reduced.traced:
        hypothesis, value = (on_host(x) if is_array_api_obj(x) else x for x in (hypothesis, value))
        like = np.zeros(batch)
    L, value = restrictions(hypothesis, value, fit.names, like)
    if math.prod(L.shape[:-2]) != 1 or np.broadcast_shapes(value.shape[:-1], batch) != batch:
        raise ValueError(
            f"`hypothesis` must be one matrix, and `value` one vector or one for each response; "
            f"received shapes {tuple(L.shape)} and {tuple(value.shape)}. Test them one by one."
        )
    if not reduced.traced and not _testable(tree_map(on_host, fit._estimate), L, value):
        raise ValueError(
            "`hypothesis` cannot be tested: it is empty, contradicts itself, or involves an "
            "aliased coefficient. See fit.aliased."
        )
    backend, L = backend_of(L), L.reshape(L.shape[-2:])
    value = backend.xp.broadcast_to(value, (*batch, len(L))).reshape(-1, len(L))
    S = coefficients.unshifted_inverse(reduced.estimate.solution)[0]
    own = L if reduced.kept.all() else L[:, reduced.kept]
    directions, recipe, independent = orthonormalise(own @ S, backend.norm(abs(own) @ abs(S)))
    if reduced.traced:
        return Restriction(L, value, directions, backend.xp.where(independent[:, None], recipe, 0))
    return Restriction(L, value, directions[independent], recipe[independent])


def _testable(estimate: Estimate, L: np.ndarray, value: np.ndarray) -> bool:
    """Whether F would be a number if s were 1, so that an exact fit is not blamed on L."""
    solution, residual = estimate.solution, estimate.solution.projection.residual_norm
    projection = solution.projection._replace(residual_norm=np.ones_like(residual))
    noisy = estimate._replace(solution=solution._replace(projection=projection), sandwich=None)
    test = linear_test(noisy, L.astype(residual.dtype), value.astype(residual.dtype))
    return not np.isnan(test.f_stat).all()


def observed_test(reduced: Reduced, restriction: Restriction) -> FTest:
    """`Fit.test`, for each of the m responses."""
    L = restriction.L if reduced.kept.all() else restriction.L[:, reduced.kept]
    return linear_test(reduced.estimate, L[None], restriction.value)


def estimated_departure(reduced: Reduced, restriction: Restriction) -> Array:
    """(m, q): the departure of the fitted coefficients."""
    coef = reduced.estimate.solution.projection.coef
    return restriction.departure(for_all_columns(reduced, coef, 0.0))


@np.errstate(invalid="ignore")
def null_errors(reduced: Reduced, restriction: Restriction) -> Array:
    """(m, n): the residuals of the fit under the hypothesis, scaled so that the largest is 1."""
    missed = estimated_departure(reduced, restriction) @ restriction.directions
    errors = reduced.errors * sigma(reduced.estimate)[:, None] + missed @ reduced.basis.T
    return errors / abs(errors).max(axis=-1, keepdims=True)
