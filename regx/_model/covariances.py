"""Giving a fit its covariance, wherever its rows are and however they were prepared."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

from array_api_compat import is_array_api_obj

from .._inference.covariance import Covariance
from .._inputs.conversion import is_tracked
from .._inputs.frames import AS_GIVEN
from .._inputs.groups import ways_of
from .._inputs.placement import hand_back
from .._sources.base import Source
from . import prepared

if TYPE_CHECKING:
    from .fit import Fit

F = TypeVar("F", bound="Fit")


def refuse_unsorted(fit: Fit, what: str) -> None:
    """Raise if the fit's index shows that `what` would take the rows out of their order in time."""
    if fit._source.is_unsorted(fit._origin or AS_GIVEN):
        other = " pass `time`," if what == "Newey-West" else ""
        raise ValueError(
            f"{what} takes the rows in their given order, but the index holds times that are not "
            f"sorted. Call `.sort_index()` on the data,{other} or call `.reset_index()` to keep "
            "this order."
        )


def with_covariance(fit: F, chosen: Covariance, labels: Any, source: Source) -> F:
    """The fit with a covariance, given the cluster or the period of each row that it has kept."""
    if labels is not None:
        labels = ways_of(labels, source.n_rows, fit._estimate.batch)
        chosen = chosen.with_ways(len(labels))
        if any(is_array_api_obj(v) and is_tracked(fit._template, cluster=v) for v in labels):
            fit, source = hand_back((fit, source), fit._template)
    elif chosen.uses_time:
        refuse_unsorted(fit, "Newey-West")
    estimate = fit._estimate._replace(sandwich=None)
    chosen = chosen.for_fit(estimate, source)
    if fit._absorbed or fit._instruments:
        sandwich = prepared.sandwich(fit, chosen, estimate, labels)
    else:
        sandwich = source.sandwich(chosen, estimate, labels)
    return dataclasses.replace(
        fit, _estimate=estimate._replace(sandwich=sandwich), _covariance=chosen
    )
