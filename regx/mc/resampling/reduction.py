"""A fit in the form that resampling needs: an orthonormal basis and residuals, on the host.

Rows without weight and aliased columns are gone, the others carry their weights, and the batch is
flattened to m responses. So a resample is an ordinary regression on r well-conditioned columns.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from ..._backend import tree_map
from ..._backend.rows import times_sqrt_w
from ..._inference import coefficients
from ..._inference.estimate import Estimate, estimate
from ..._inference.hypotheses import FTest, linear_test
from ..._inference.residuals import design_and_errors
from ..._inference.sums_of_squares import sigma
from ..._inputs.hypothesis import restrictions
from ..._model.fit import Fit
from ..._report.frames import on_host
from ..._solve.rank import coordinates, orthonormalise
from ..._solve.types import Rows, slopes
from ..._sources.memory import InMemory


class Reduced(NamedTuple):
    """One design and its m responses, in float64."""

    estimate: Estimate
    """Its arrays have one batch axis."""
    cov: str
    kept: np.ndarray
    """(p,): the r coefficients that were estimated."""
    basis: np.ndarray
    """(n, r)"""
    errors: np.ndarray
    """(m, n): the residuals in units of s, and zero for an exact fit."""
    clusters: np.ndarray | None
    """(n,): codes from 0, none of them unused."""


class Restriction(NamedTuple):
    """A hypothesis Lβ = value, as q orthonormal directions in which the effects are known."""

    L: np.ndarray
    value: np.ndarray
    directions: np.ndarray
    """(q, r)"""
    recipe: np.ndarray
    """(q, rows of L): the combinations of the rows of L that give the directions."""

    def departure(self, beta: np.ndarray) -> np.ndarray:
        """(m, q): how far coefficients (m, p) lie from the hypothesis, in units of y."""
        return (beta @ self.L.T - self.value) @ self.recipe.T


def reduce(fit: Fit) -> Reduced:
    """Fit the usable rows and columns again, so that a float32 fit too gives an exact basis."""
    if not isinstance(fit, Fit):
        raise TypeError(f"`fit` must be the result of regx.ols; received {type(fit).__name__}.")
    rows, solution = fit._rows(), fit._estimate.solution
    absent, clusters = on_host(solution.factor.absent), _clusters(fit)
    shared = (absent,) if clusters is None else (absent, clusters)
    if any(math.prod(array.shape[:-1]) != 1 for array in shared) or 0 in fit._like.shape:
        raise ValueError(
            f"`fit` must have one design, with the same rows, weights and clusters throughout; "
            f"received a batch of shape {tuple(fit._like.shape)}. Fit its members one by one."
        )
    n, kept = rows.y.shape[-1], ~absent.ravel()
    weights = None if rows.weights is None else _wide(rows.weights).reshape(1, n)
    used = slice(None) if weights is None else weights[0] != 0
    X = _wide(rows.X).reshape(1, *rows.X.shape[-2:])[:, used]
    X = X[..., slopes(kept, intercept=solution.intercept)]
    y = _wide(rows.y).reshape(-1, n)[:, used]
    if not 0 < kept.sum() < y.shape[-1]:
        raise ValueError(
            f"`fit` must have a coefficient and a residual degree of freedom; received "
            f"{y.shape[-1]} rows of rank {kept.sum()}. Use more rows or fewer predictors."
        )
    host = Rows(X, y, None if weights is None else weights[:, used])
    result, _ = estimate(host, None, intercept=solution.intercept)
    if clusters is not None:
        clusters = np.unique(clusters.ravel()[used], return_inverse=True)[1]
    result = result._replace(sandwich=fit._covariance.sandwich(result, InMemory(host), clusters))
    with np.errstate(invalid="ignore"):  # A response with NaN in it gives NaN for itself alone.
        D, errors = design_and_errors(host, result)
    basis = times_sqrt_w(coordinates(D, result.solution)[0].T, host.weights).T
    return Reduced(result, fit.cov, kept, np.ascontiguousarray(basis), errors, clusters)


def _wide(array: Any) -> np.ndarray:
    return on_host(array).astype(np.float64, copy=False)


def _clusters(fit: Fit) -> np.ndarray | None:
    sandwich = fit._estimate.sandwich
    return None if sandwich is None or sandwich.codes is None else on_host(sandwich.codes)


def for_all_columns(reduced: Reduced, values: np.ndarray, fill: float) -> np.ndarray:
    """(..., p): `values` (..., r) of the estimated coefficients, and `fill` for the others."""
    whole = np.full((*values.shape[:-1], len(reduced.kept)), fill)
    whole[..., reduced.kept] = values
    return whole


def restrict(fit: Fit, reduced: Reduced, hypothesis: Any, value: Any) -> Restriction:
    """Read a hypothesis as `Fit.test` does, and refuse one that the design cannot address."""
    batch = tuple(fit._like.shape)
    hypothesis, value = (on_host(x) if is_array_api_obj(x) else x for x in (hypothesis, value))
    L, value = restrictions(hypothesis, value, fit.names, np.zeros(batch))
    if math.prod(L.shape[:-2]) != 1 or np.broadcast_shapes(value.shape[:-1], batch) != batch:
        raise ValueError(
            f"`hypothesis` must be one matrix, and `value` one vector or one for each response; "
            f"received shapes {tuple(L.shape)} and {tuple(value.shape)}. Test them one by one."
        )
    if not _testable(tree_map(on_host, fit._estimate), L, value):
        raise ValueError(
            "`hypothesis` cannot be tested: it is empty, contradicts itself, or involves an "
            "aliased coefficient. See fit.aliased."
        )
    L = L.reshape(L.shape[-2:])
    value = np.broadcast_to(value, (*batch, len(L))).reshape(-1, len(L))
    root, own = coefficients.unshifted_inverse(reduced.estimate.solution)[0], L[:, reduced.kept]
    sizes = np.linalg.norm(np.abs(own) @ np.abs(root), axis=-1)
    directions, recipe, independent = orthonormalise(own @ root, sizes)
    return Restriction(L, value, directions[independent], recipe[independent])


def _testable(estimate: Estimate, L: np.ndarray, value: np.ndarray) -> bool:
    """Whether F would be a number if s were 1, so that an exact fit is not blamed on L."""
    solution, residual = estimate.solution, estimate.solution.projection.residual_norm
    projection = solution.projection._replace(residual_norm=np.ones_like(residual))
    noisy = estimate._replace(solution=solution._replace(projection=projection), sandwich=None)
    test = linear_test(noisy, L.astype(residual.dtype), value.astype(residual.dtype))
    return not np.isnan(test.f_stat).all()


def observed_test(reduced: Reduced, restriction: Restriction) -> FTest:
    """`Fit.test` in float64, for each of the m responses."""
    return linear_test(reduced.estimate, restriction.L[None, :, reduced.kept], restriction.value)


def estimated_departure(reduced: Reduced, restriction: Restriction) -> np.ndarray:
    """(m, q): the departure of the fitted coefficients."""
    coef = reduced.estimate.solution.projection.coef
    return restriction.departure(for_all_columns(reduced, coef, 0.0))


def null_errors(reduced: Reduced, restriction: Restriction) -> np.ndarray:
    """(m, n): the residuals of the fit under the hypothesis, scaled to a mean square of 1."""
    with np.errstate(invalid="ignore"):
        missed = estimated_departure(reduced, restriction) @ restriction.directions
        errors = reduced.errors * sigma(reduced.estimate)[:, None] + missed @ reduced.basis.T
        errors /= np.abs(errors).max(axis=-1, keepdims=True)  # Their squares might overflow.
        return errors / np.sqrt(np.mean(errors**2, axis=-1, keepdims=True))
