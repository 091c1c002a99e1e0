"""Each thing that can be asked of a fit: in regx, and in statsmodels. Both include the fit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import statsmodels.api as sm
from statsmodels.stats import diagnostic, outliers_influence, stattools

import regx


class Data(NamedTuple):
    X: Any
    y: Any
    weights: Any
    groups: Any
    other: Any
    """For regx, half the columns of X; for statsmodels, the same after a column of ones."""


class Job(NamedTuple):
    ours: Callable
    theirs: Callable


def data_for(X, y):
    """The `Data` of regx, and that of statsmodels."""
    rng, (n, k) = np.random.default_rng(1), X.shape
    rest = y, rng.uniform(0.5, 2, n).astype(y.dtype), rng.integers(0, n // 20, n)
    ours = Data(X, *rest, X[:, : k // 2].copy())
    return ours, Data(sm.add_constant(X), *rest, sm.add_constant(ours.other))


def _fit(d, **options):
    return regx.ols(d.X, d.y, **options)


def _peer(d, cov="nonrobust", **options):
    return sm.OLS(d.y, d.X).fit(cov_type=cov, cov_kwds=options or None)


def _last_two(d, intercept):
    return np.eye(d.X.shape[1] + intercept)[-2:]


JOBS = {
    "p-values": Job(lambda d: _fit(d).p_value, lambda d: _peer(d).pvalues),
    "weights": Job(
        lambda d: _fit(d, weights=d.weights).t_stat,
        lambda d: sm.WLS(d.y, d.X, d.weights).fit().tvalues,
    ),
    "no intercept": Job(
        lambda d: _fit(d, intercept=False).t_stat, lambda d: sm.OLS(d.y, d.X[:, 1:]).fit().tvalues
    ),
    "confidence limits": Job(lambda d: _fit(d).conf_int(), lambda d: _peer(d).conf_int()),
    "residuals": Job(lambda d: _fit(d).residuals, lambda d: _peer(d).resid),
    "leverage": Job(lambda d: _fit(d).leverage, lambda d: _peer(d).get_influence().hat_matrix_diag),
    "prediction limits": Job(
        lambda d: _fit(d).predict(d.X, "prediction").lower,
        lambda d: _peer(d).get_prediction(d.X).conf_int(obs=True)[:, 0],
    ),
    "partial F": Job(
        lambda d: _fit(d).test(_last_two(d, 1)).f_stat,
        lambda d: _peer(d).f_test(_last_two(d, 0)).fvalue,
    ),
    "compare": Job(
        lambda d: regx.compare(regx.ols(d.other, d.y), _fit(d)).f_stat,
        lambda d: _peer(d).compare_f_test(sm.OLS(d.y, d.other).fit())[0],
    ),
    "HC3": Job(lambda d: _fit(d, cov="HC3").std_err, lambda d: _peer(d, "HC3").bse),
    "clustered": Job(
        lambda d: _fit(d, cov="cluster", cluster=d.groups).std_err,
        lambda d: _peer(d, "cluster", groups=d.groups).bse,
    ),
    "Newey–West": Job(
        lambda d: _fit(d, cov="newey_west", lags=10).std_err,
        lambda d: _peer(d, "HAC", maxlags=10).bse,
    ),
    "Cook's distance": Job(
        lambda d: _fit(d).influence().cooks_distance,
        lambda d: _peer(d).get_influence().cooks_distance[0],
    ),
    "PRESS": Job(lambda d: _fit(d).press, lambda d: _peer(d).get_influence().ess_press),
    "VIF": Job(
        lambda d: _fit(d).vif,
        lambda d: [
            outliers_influence.variance_inflation_factor(d.X, j) for j in range(1, d.X.shape[1])
        ],
    ),
    "Breusch–Pagan": Job(
        lambda d: _fit(d).breusch_pagan().statistic,
        lambda d: diagnostic.het_breuschpagan(_peer(d).resid, d.X)[0],
    ),
    "Durbin–Watson": Job(
        lambda d: _fit(d).durbin_watson, lambda d: stattools.durbin_watson(_peer(d).resid)
    ),
    "Jarque–Bera": Job(
        lambda d: _fit(d).jarque_bera().statistic,
        lambda d: stattools.jarque_bera(_peer(d).resid)[0],
    ),
}
