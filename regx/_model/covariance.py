"""From the options that name a covariance to the estimate that uses it."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from .._backend import backend_of
from .._inference import pieces, sandwiches
from .._inference.estimate import Estimate
from .._inputs.covariances import checked_lags, cluster_codes
from .._solve.types import Rows
from .partitions import Partitions


def _lags(lags: Any, n: int, estimate: Estimate) -> int:
    """The default follows the most rows that a problem uses, where that can be read."""
    backend, nobs = backend_of(estimate), estimate.nobs
    if lags is None and backend.is_concrete(nobs) and 0 not in nobs.shape:
        n = max(1, int(backend.xp.max(nobs)))
    return checked_lags(lags, n)


def with_covariance(
    estimate: Estimate, rows: Rows, cov: str, cluster: Any, lags: Any
) -> tuple[Estimate, str, int | None]:
    """The estimate under a robust covariance, that covariance's name, and its lags if any."""
    estimate = estimate._replace(sandwich=None)
    if cov == "cluster":
        codes, count = cluster_codes(
            cluster, rows, estimate.solution.projection.residual_norm.shape
        )
        sandwich = sandwiches.clustered(rows, estimate, codes, count=count)
    elif cov in ("newey_west", "HAC"):
        cov, lags = "newey_west", _lags(lags, rows.y.shape[-1], estimate)
        sandwich = sandwiches.newey_west(rows, estimate, lags=lags)
    else:
        sandwich = sandwiches.heteroskedastic(rows, estimate, kind=cov)
    return estimate._replace(sandwich=sandwich), cov, lags


def _meat(estimate: Estimate, kind: str, rows: Rows) -> np.ndarray:
    return backend_of(rows).to_numpy(sandwiches.heteroskedastic(rows, estimate, kind=kind).meat)


def by_second_pass(
    estimate: Estimate, data: Partitions, names: tuple[str, ...], cov: str, cluster: Any, lags: Any
) -> tuple[Estimate, str, int | None]:
    """`with_covariance` for rows in partitions, of whose columns the fit has these `names`."""
    estimate, like = estimate._replace(sandwich=None), estimate.solution.factor.R
    beside = functools.partial(backend_of(like).asarray, like=like)
    if cov == "cluster":
        piece = functools.partial(pieces.clusters, estimate)
        _, *totals = data.reduce(piece, pieces.join_clusters, names, cluster)
        sandwich = sandwiches.from_cluster_totals(beside(totals[0]), beside(totals[1]), estimate)
        return estimate._replace(sandwich=sandwich), cov, lags
    if cov in ("newey_west", "HAC"):
        cov, lags = "newey_west", _lags(lags, sum(data.rows), estimate)
        run = functools.partial(pieces.run, estimate, lags)
        meat = data.reduce(run, pieces.join_runs, names).meat
    else:
        meat = data.reduce(functools.partial(_meat, estimate, cov), operator.add, names)
    sandwich = sandwiches.finish(beside(meat), estimate.df_resid, estimate)
    return estimate._replace(sandwich=sandwich), cov, lags
