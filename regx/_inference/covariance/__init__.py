"""The covariances of the coefficients, and the reading of the options that choose one."""

from __future__ import annotations

from typing import Any

from .base import CLASSICAL, Covariance, Groups
from .bias_reduced import BiasReduced
from .cluster import Clustered
from .hac import NeweyWest
from .hc import HC, KINDS

__all__ = ["CLASSICAL", "Covariance", "Groups", "parse"]

_BY_NAME: dict[str, Covariance] = {
    "classical": CLASSICAL,
    **{kind: HC(kind) for kind in KINDS},
    "cluster": Clustered(),
    "CR2": BiasReduced("CR2"),
    "CR3": BiasReduced("CR3"),
    "newey_west": NeweyWest(),
    "HAC": NeweyWest(),
}
_ANY_CASE = {name.lower(): covariance for name, covariance in _BY_NAME.items()}


def parse(cov: Any, cluster: Any, lags: Any, time: Any = None) -> Covariance:
    """The covariance that the options of `regx.ols` name. Each of the others implies one."""
    if cov is None:
        in_time = lags is not None or time is not None
        cov = "cluster" if cluster is not None else "newey_west" if in_time else "classical"
    covariance = _ANY_CASE.get(cov.lower()) if isinstance(cov, str) else None
    if covariance is None:
        options = ", ".join(map(repr, _BY_NAME))
        raise ValueError(f"`cov` must be one of {options}; received {cov!r}.")
    if covariance.needs_clusters and cluster is None:
        raise ValueError(f'cov="{cov}" needs `cluster`, with a label for each row.')
    if not covariance.needs_clusters and cluster is not None:
        raise ValueError(
            f'`cluster` goes with cov="cluster", "CR2" or "CR3"; received cov={cov!r}.'
        )
    if not covariance.uses_time and time is not None:
        raise ValueError(
            f'`time` goes with cov="newey_west", or with lag() in a formula; received cov={cov!r}.'
        )
    return covariance if lags is None else covariance.with_lags(lags)
