"""From the options that name a covariance to the estimate that uses it."""

from __future__ import annotations

from typing import Any

from .._inference import sandwiches
from .._inference.estimate import Estimate
from .._inputs.covariances import checked_lags, cluster_codes
from .._solve.problem import Rows


def with_covariance(
    estimate: Estimate, rows: Rows, cov: str, cluster: Any, lags: Any
) -> tuple[Estimate, str, int | None]:
    """The estimate under a robust covariance, that covariance's name, and its lags if any."""
    estimate = estimate._replace(sandwich=None)
    if cov == "cluster":
        codes, count = cluster_codes(cluster, rows, estimate.solution.projection.residual.shape)
        sandwich = sandwiches.clustered(rows, estimate, codes, count=count)
    elif cov in ("newey_west", "HAC"):
        cov, lags = "newey_west", checked_lags(lags, rows.y.shape[-1])
        sandwich = sandwiches.newey_west(rows, estimate, lags=lags)
    else:
        sandwich = sandwiches.heteroskedastic(rows, estimate, kind=cov)
    return estimate._replace(sandwich=sandwich), cov, lags
