"""The coefficients and hypotheses that belong to each term, and statistics by term."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from .._backend import Array, backend_of
from .._formula.marginals import marginal_hypotheses
from .._inference import anova, collinearity
from .._inference.estimate import Estimate
from .._inputs.arrays import choice
from .._inputs.layout import Layout, Term
from .._inputs.spelling import suggestion
from .._inputs.term_names import find_term
from .._report.results import Anova

_TITLES = {
    None: "Analysis of variance",
    1: "Analysis of variance, type 1: each term after those above it",
    2: "Analysis of variance, type 2: each term after all that do not contain it",
    3: "Analysis of variance, type 3: each term after all others",
}


def _positions(chosen: Any, layout: Layout) -> list[int]:
    """The positions of a coefficient, given by name or position, or of those of a term."""
    names, start = layout.coefficients, int(layout.intercept)
    if isinstance(chosen, numbers.Integral) and not isinstance(chosen, bool):
        if not -len(names) <= int(chosen) < len(names):
            raise ValueError(f"`coefs` has position {chosen}, but there are {len(names)} of them.")
        return [int(chosen) % len(names)]
    if (position := find_term(chosen, names)) is not None:
        return [position]
    if (position := find_term(chosen, [term.name for term in layout.terms])) is not None:
        return [start + j for j in layout.terms[position].columns]
    raise ValueError(
        f"`coefs` names {chosen!r}, which is neither a coefficient nor a term. "
        f"{suggestion(str(chosen), names)}"
    )


def chosen_coefficients(coefs: Any, layout: Layout) -> np.ndarray:
    """The positions that the argument `coefs` gives."""
    listed = [coefs] if isinstance(coefs, str | numbers.Integral) else list(coefs)
    chosen = [j for item in listed for j in _positions(item, layout)]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"`coefs` must name a coefficient or more, each once; received {coefs!r}.")
    return np.array(chosen, np.int32)


def _selector(layout: Layout, chosen: list[Term]) -> np.ndarray:
    """The rows of the identity that pick out the coefficients of some terms."""
    columns = np.array([j for term in chosen for j in term.columns], int) + layout.intercept
    return (columns[:, None] == np.arange(len(layout.coefficients))).astype(float)


def _by_term(estimate: Estimate, layout: Layout, kind: int) -> anova.AnovaColumns:
    model = layout.terms
    own = [_selector(layout, [term]) for term in model]
    if kind == 1:
        return anova.sequential(estimate, own)
    if kind == 2:
        containing = ([other for other in model if term.factors < other.factors] for term in model)
        assumed = [_selector(layout, others) for others in containing]
    else:
        marginal = marginal_hypotheses(layout)
        assumed = [_selector(layout, [])] * len(model)
        own = [marginal.get(term.name, 0 * L) for term, L in zip(model, own, strict=True)]
    return anova.conditional(estimate, list(zip(assumed, own, strict=True)))


def analyse(estimate: Estimate, layout: Layout, kind: int | None, cov: str) -> Anova:
    """The table of `Fit.anova`."""
    choice(kind, "kind", (None, 1, 2, 3))
    if kind is None:
        columns, rows = anova.overall(estimate), ["Regression", "Residual", "Total"]
        rows = ["Absorbed effects", *rows] if layout.effects else rows
    else:
        columns = _by_term(estimate, layout, kind)
        rows = [*(term.name for term in layout.terms), "Residual"]
    notes = () if cov == "classical" else (f"F is Wald's, with the {cov} covariance.",)
    return Anova(*columns, tuple(rows), layout.responses, _TITLES[kind], notes)


def term_vifs(estimate: Estimate, layout: Layout) -> Array:
    """(..., terms): the generalized variance inflation factors."""
    solution, like = estimate.solution, estimate.solution.factor.R
    if len(layout.terms) == len(layout.names):
        return collinearity.vif(solution)
    backend = backend_of(like)
    each, start = collinearity.vif(solution), int(layout.intercept)

    def of_term(term: Term) -> Array:
        if len(term.columns) == 1:
            return each[..., term.columns[0]]
        columns = backend.from_host(np.array(term.columns, np.int32) + start, like)
        return collinearity.generalized_vif(solution, columns)

    return backend.xp.stack(list(map(of_term, layout.terms)), axis=-1)
