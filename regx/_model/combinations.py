"""`Fit.estimate`, and the limits of chosen coefficients."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, backend_of
from .._inference import coefficients
from .._inference.combinations import combine
from .._inputs import arrays
from .._inputs.hypothesis import labels_of_rows, restrictions
from .._inputs.layout import Layout
from .._inputs.placement import hand_back
from .._inputs.spelling import suggestion
from .._inputs.term_names import find_term
from .._report.results import Combinations
from .warnings import warn

if TYPE_CHECKING:
    from .fit import Fit

_METHODS = (None, "bonferroni", "scheffe")


def estimate(fit: Fit, combination: Any, level: Any, simultaneous: str | None) -> Combinations:
    """`Fit.estimate`."""
    arrays.choice(simultaneous, "simultaneous", _METHODS)
    template, names = fit._template, fit.names
    fit, (combination, level) = fit._meet(combination=combination, level=level)
    L, value = restrictions(combination, 0, names, fit._like, "combination")
    tail = arrays.tail_of(level, fit._like)
    columns, known = combine(fit._estimate, L, value, tail, simultaneous=simultaneous)
    labels, backend = labels_of_rows(combination, L, names), backend_of(known)
    if backend.is_concrete(known) and not backend.all(known):
        first = labels[np.argwhere(~backend.to_numpy(known))[0][-1]]
        warn([f"{first} is not estimable, so it is NaN. See `fit.aliased`."])
    limits = f"{100 * level:g}% limits" if isinstance(level, numbers.Real) else "Limits"
    together = f", which hold together ({simultaneous.capitalize()})" if simultaneous else ""
    notes = (f"{limits}{together}; {fit.cov} covariance.",)
    result = Combinations(*columns, labels, fit._layout.responses, notes, fit._members)
    return hand_back(result, template)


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


def conf_int(fit: Fit, level: Any, simultaneous: str | None, coefs: Any) -> Array:
    """`Fit.conf_int`."""
    arrays.choice(simultaneous, "simultaneous", _METHODS)
    template, (fit, (level,)) = fit._template, fit._meet(level=level)
    backend, tail = backend_of(fit._like), arrays.tail_of(level, fit._like)
    if coefs is None:
        limits = coefficients.conf_int(fit._estimate, tail, simultaneous=simultaneous)
        return hand_back(limits, template)
    listed = [coefs] if isinstance(coefs, str | numbers.Integral) else list(coefs)
    chosen = [j for item in listed for j in _positions(item, fit._layout)]
    if not chosen or len(set(chosen)) < len(chosen):
        raise ValueError(f"`coefs` must name a coefficient or more, each once; received {coefs!r}.")
    index = backend.from_host(np.array(chosen, np.int32), fit._like)
    limits = coefficients.conf_int(fit._estimate, tail, index, simultaneous=simultaneous)
    return hand_back(limits, template)
