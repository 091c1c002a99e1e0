"""Giving a fit its covariance, wherever its rows are and however they were prepared."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, TypeVar

from array_api_compat import is_array_api_obj

from .._inference.covariance import Covariance, parse
from .._inputs import times
from .._inputs.conversion import is_tracked
from .._inputs.frames import AS_GIVEN
from .._inputs.groups import Ways, ways_of
from .._inputs.placement import hand_back
from .._sources.base import Source
from . import prepared
from .warnings import negative_variances, warn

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


def of_kept_rows(fit: Fit, labels: Any, what: str) -> Ways:
    """Columns of labels, without the rows that a frame dropped."""
    ways = ways_of(labels, fit._source.n_rows + fit._n_removed, fit._estimate.batch)
    return Ways((fit._origin or AS_GIVEN).select(way, what) for way in ways)


def with_cov(fit: F, cov: Any, cluster: Any, lags: Any, time: Any) -> F:
    """`Fit.with_cov`."""
    chosen, labels = parse(cov, cluster, lags, time), None
    if time is not None:
        if fit._source.is_lazy:
            raise ValueError(times.NOT_IN_DASK)
        labels = times.periods(of_kept_rows(fit, time, "`time`"), fit._source.n_rows)
    elif cluster is not None:
        labels = of_kept_rows(fit, cluster, "`cluster`")
    fit = with_covariance(fit, chosen, labels, fit._source)
    warn(negative_variances(fit))
    return fit
