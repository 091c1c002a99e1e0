"""Confidence limits of coefficients and of their linear combinations, at the public boundary."""

from __future__ import annotations

import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, backend_of
from .._inference import coefficients
from .._inference.combinations import combine
from .._inputs import arrays
from .._inputs.hypothesis import labels_of_rows, restrictions
from .._inputs.placement import hand_back
from .._report.results import Combinations
from .terms import chosen_coefficients
from .warnings import warn

if TYPE_CHECKING:
    from .fit import Fit

_SIMULTANEOUS = (None, "bonferroni", "scheffe")


def conf_int(given: Fit, level: Any, simultaneous: str | None, coefs: Any) -> Array:
    """`Fit.conf_int`."""
    arrays.choice(simultaneous, "simultaneous", _SIMULTANEOUS)
    fit, (level,) = given._meet(level=level)
    tail, index = arrays.tail_of(level, fit._like), None
    if coefs is not None:
        chosen = chosen_coefficients(coefs, given._layout)
        index = backend_of(tail).from_host(chosen, fit._like)
    limits = coefficients.conf_int(fit._estimate, tail, index, simultaneous=simultaneous)
    return hand_back(limits, given._template)


def estimate(given: Fit, combination: Any, level: Any, simultaneous: str | None) -> Combinations:
    """`Fit.estimate`."""
    arrays.choice(simultaneous, "simultaneous", _SIMULTANEOUS)
    fit, (combination, level) = given._meet(combination=combination, level=level)
    L, value = restrictions(combination, 0, given.names, fit._like, "combination")
    tail = arrays.tail_of(level, fit._like)
    columns, known = combine(fit._estimate, L, value, tail, simultaneous=simultaneous)
    labels, backend = labels_of_rows(combination, L, given.names), backend_of(known)
    if backend.is_concrete(known) and not backend.all(known):
        first = labels[np.argwhere(~backend.to_numpy(known))[0][-1]]
        warn([f"{first} is not estimable, so it is NaN. See `fit.aliased`."])
    limits = f"{100 * level:g}% limits" if isinstance(level, numbers.Real) else "Limits"
    together = f", which hold together ({simultaneous.capitalize()})" if simultaneous else ""
    notes = (f"{limits}{together}; {given.cov} covariance.",)
    result = Combinations(*columns, labels, given._layout.responses, notes, given._members)
    return hand_back(result, given._template)
