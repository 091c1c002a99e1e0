"""Leverage and covariances of fits whose rows were prepared: demeaned, or projected on instruments.

Each covariance is given rows whose ordinary least-squares fit has the right scores.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from .._backend import Array, backend_of, namespace, row_map
from .._backend.rows import masked
from .._inference import effects, prediction
from .._inference.absorbed import Absorbed, beside
from .._inference.covariance import CLASSICAL, Covariance
from .._inference.covariance.hc import HC
from .._inference.covariance.prepared import deflated, has_even_weights, nesting, with_fixest_count
from .._inference.estimate import Estimate, Sandwich
from .._inference.residuals import leverage_from
from .._inputs.layout import Layout
from .._solve.rank import coordinates, design_rows
from .._solve.two_stage import ColumnCounts, projected_rows
from .._solve.types import Rows, Solution
from .._sources.memory import InMemory

if TYPE_CHECKING:
    from .fit import Fit


def blocks_of(layout: Layout) -> ColumnCounts:
    """The columns of the joint regression of a fit with instruments."""
    return ColumnCounts(len(layout.names) - layout.n_endog, len(layout.instruments), layout.n_endog)


def refuse(fit: Fit, what: str, *, effects: bool = True) -> None:
    """Raise if the fit has instruments or, unless `effects` is false, absorbed effects."""
    if fit._instruments is not None:
        raise ValueError(
            f"{what} is defined for least squares, and this is a two-stage fit. Its tests are "
            "`test`, `first_stage`, `sargan` and `anderson_rubin`."
        )
    if effects and fit._absorbed is not None:
        raise ValueError(
            f"{what} is not available for a fit with absorbed effects. Give the factors as "
            "predictors, as in y ~ x + C(firm)."
        )


def _score_rows(fit: Fit) -> Rows:
    if fit._instruments is None:
        return fit._source.in_memory()
    solutions = fit._instruments.joint.solution, fit._estimate.solution
    return projected_rows(fit._source.with_all_columns(), *solutions, blocks=blocks_of(fit._layout))


@row_map
def _two_stage_leverage(rows: Rows, projected: Rows, solution: Solution) -> Array:
    """The diagonal of X(X̂'WX̂)⁻¹X̂'W, which takes y to the fitted values."""
    backend = backend_of(rows)
    own, other = (
        coordinates(design_rows(masked(r, solution.shift)[0], solution), solution)
        for r in (rows, projected)
    )
    h = leverage_from(backend.dot(own, other), rows.weights)
    return h if rows.complete is None else backend.xp.where(rows.complete, h, backend.xp.nan)


def _of_effects(absorbed: Absorbed | None, rows: Rows) -> Array | float:
    if absorbed is None:
        return 0.0
    if not effects.has_variances(absorbed):
        raise ValueError(
            "This result needs each row's leverage. With several absorbed factors, that is found "
            f"only if those beside the largest have at most {effects.MOST_INVERTED:,} levels, and "
            f"their number times the rows is at most {effects.MOST_PRODUCTS:,}. The covariances "
            '"HC1" and "cluster" need no leverage.'
        )
    return effects.leverage(absorbed, rows.weights)


def leverage(fit: Fit, rows: Rows, solution: Solution) -> Array:
    """(..., n): the derivative of each fitted value with respect to its own response."""
    absorbed = _of_effects(fit._absorbed, rows)
    if fit._instruments is None:
        return prediction.leverage(rows, solution) + absorbed
    return _two_stage_leverage(rows, _score_rows(fit), solution) + absorbed


def _within_clusters(
    chosen: Covariance, estimate: Estimate, sandwich: Sandwich, rows: Rows, absorbed: Absorbed
) -> Sandwich:
    """A clustered covariance of demeaned rows, after what the effects' nesting implies for it."""
    nested = nesting(rows, estimate.rank, absorbed, sandwich.codes)
    if not getattr(chosen, "uses_leverage", False):
        levels = beside(absorbed.connections.n_levels, estimate.rank)
        meat = with_fixest_count(estimate, sandwich._replace(codes=None), levels, nested)
        return sandwich._replace(meat=meat)
    # An effect within a cluster goes with that cluster, and so changes no other's residuals.
    backend = backend_of(estimate)
    right = functools.reduce(backend.xp.logical_and, (levels > 0 for levels in nested))
    if backend.is_concrete(right) and not backend.all(right):
        raise ValueError(
            f"{chosen.name} needs each level of each absorbed factor to lie within one cluster. "
            "Give the other factors as predictors, as in y ~ x + C(year) | firm, or use "
            'cov="cluster".'
        )
    if chosen.name == "CR2" and rows.weights is not None:
        even = has_even_weights(rows, estimate.rank, sandwich.codes)
        if backend.is_concrete(even) and not backend.all(even):
            raise ValueError(
                "With absorbed effects, CR2 needs weights that are constant within each cluster. "
                'Give the factors as predictors, as in y ~ x + C(firm), or use cov="CR3".'
            )
        right = right & even
    xp = namespace(right)
    return sandwich._replace(meat=xp.where(right[..., None, None], sandwich.meat, xp.nan))


def sandwich_of(
    chosen: Covariance,
    estimate: Estimate,
    rows: Rows,
    cluster: Any,
    absorbed: Absorbed | None,
    h: Array | None = None,
) -> Sandwich | None:
    """The covariance of a least-squares `estimate` of these rows, whose leverage may be given."""
    if isinstance(chosen, HC) and chosen.uses_leverage and (h is not None or absorbed is not None):
        if h is None:
            h = prediction.leverage(rows, estimate.solution) + _of_effects(absorbed, rows)
        chosen, rows = HC("HC0"), deflated(rows, estimate, h, kind=chosen)
    sandwich = chosen.sandwich(estimate, InMemory(rows), cluster)
    if sandwich is None or absorbed is None or not chosen.needs_clusters:
        return sandwich
    return _within_clusters(chosen, estimate, sandwich, rows, absorbed)


def sandwich(fit: Fit, chosen: Covariance, estimate: Estimate, cluster: Any) -> Sandwich | None:
    """The covariance of a fit with absorbed effects or instruments."""
    if chosen == CLASSICAL:
        return None
    h = None
    if isinstance(chosen, HC) and chosen.uses_leverage:
        h = leverage(fit, fit._source.in_memory(), estimate.solution)
    return sandwich_of(chosen, estimate, _score_rows(fit), cluster, fit._absorbed, h)
