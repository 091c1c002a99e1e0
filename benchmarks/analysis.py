"""Robust covariances, limits, diagnostics and ANOVA, beside statsmodels. Each includes the fit."""

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from statsmodels.stats.diagnostic import het_breuschpagan
from statsmodels.stats.outliers_influence import variance_inflation_factor

import regx

from .data import agree, problem, size
from .harness import Row, best_time, peak_bytes


def _row(work, ours, theirs, target=1.0):
    same = agree(ours(), theirs())
    times = [best_time(call, budget=0.3, least=2) for call in (ours, theirs)]
    return Row(work, times[0], "statsmodels", times[1], target, agrees=same)


def _jobs(n, k):
    """For each piece of work: regx's way, statsmodels' way, and the target for a large problem."""
    X, y = problem(n, k)
    design, groups = sm.add_constant(X), np.random.default_rng(1).integers(0, n // 20, n)

    def peer(cov="nonrobust", **options):
        return sm.OLS(y, design).fit(cov_type=cov, cov_kwds=options or None)

    return X, {
        "HC3": (lambda: regx.ols(X, y, cov="HC3").std_err, lambda: peer("HC3").bse, 5),
        "prediction limits": (
            lambda: regx.ols(X, y).predict(X, "prediction").lower,
            lambda: peer().get_prediction(design).conf_int(obs=True)[:, 0],
            5,
        ),
        "clustered": (
            lambda: regx.ols(X, y, cov="cluster", cluster=groups).std_err,
            lambda: peer("cluster", groups=groups).bse,
            1,
        ),
        "Newey–West, 10 lags": (
            lambda: regx.ols(X, y, cov="newey_west", lags=10).std_err,
            lambda: peer("HAC", maxlags=10).bse,
            1,
        ),
        "Breusch–Pagan": (
            lambda: regx.ols(X, y).breusch_pagan().statistic,
            lambda: het_breuschpagan(peer().resid, design)[0],
            1,
        ),
        "Cook's distance": (
            lambda: regx.ols(X, y).influence().cooks_distance,
            lambda: peer().get_influence().cooks_distance[0],
            1,
        ),
    }


def _deletion(n, k):
    X, y = problem(n, k)
    design = sm.add_constant(X)
    yield _row(
        f"influence with DFBETAS, {size(n, k)}",
        lambda: regx.ols(X, y).influence().dfbetas,
        lambda: sm.OLS(y, design).fit().get_influence().dfbetas,
        100,
    )
    yield _row(
        f"VIF, {size(n, k)}",
        lambda: regx.ols(X, y).vif,
        lambda: [variance_inflation_factor(design, j + 1) for j in range(k)],
    )


def _tables(n):
    rng = np.random.default_rng(0)
    factors = {name: rng.choice(list("pqrs"), n) for name in "ab"}
    data = pd.DataFrame({**factors, "x": rng.normal(size=n), "y": rng.normal(size=n)})
    yield _row(
        f"type 2 ANOVA of a * b + x, {n:,} rows",
        lambda: np.sort(regx.ols("y ~ a * b + x", data).anova(2).to_frame().sum_sq),
        lambda: np.sort(sm.stats.anova_lm(smf.ols("y ~ a * b + x", data).fit(), typ=2).sum_sq),
    )


def run(quick=False):
    yield from _deletion(500 if quick else 2000, 20)
    yield from _tables(200)
    for work, (ours, theirs, _) in _jobs(200, 4)[1].items():
        yield _row(f"{work}, {size(200, 4)}", ours, theirs)
    n = 100_000 if quick else 1_000_000
    X, jobs = _jobs(n, 20)
    for work, (ours, theirs, target) in jobs.items():
        label = f"{work}, {size(n, 20)}"
        yield _row(label, ours, theirs, target)
        yield Row(f"extra memory: {label}", peak_bytes(ours) / X.nbytes, "the limit", 2, 1, "× X")
