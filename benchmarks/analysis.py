"""An analyst's work at the sizes that have targets of their own, beside statsmodels and R.

fixest runs in the Rscript that REGX_RSCRIPT names, and clubSandwich in the one on the PATH.
"""

import functools
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf
from scipy import stats

import regx

from .data import agree, problem, size
from .harness import Row, best_time, measure
from .jobs import JOBS, data_for


def _row(work, ours, theirs, target=1.0, design=None):
    cost, seconds = measure(ours, 0.3, 2, design), best_time(theirs, 0.3, 2)
    return Row(work, cost, "statsmodels", seconds, target, agrees=agree(ours(), theirs()))


def _deletion(n, k):
    X, y = problem(n, k)
    design = sm.add_constant(X)
    return _row(
        f"influence with DFBETAS, {size(n, k)}",
        lambda: regx.ols(X, y).influence().dfbetas,
        lambda: sm.OLS(y, design).fit().get_influence().dfbetas,
        100,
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
    work = f"printed summary of a * b + x, {n:,} rows"
    ours = measure(lambda: str(regx.ols("y ~ a * b + x", data).summary()), 0.3)
    theirs = best_time(lambda: str(smf.ols("y ~ a * b + x", data).fit().summary()), 0.3)
    yield Row(work, ours, "statsmodels", theirs, 1)


def _large(n, k):
    X, y = problem(n, k)
    data = data_for(X, y)
    targets = dict.fromkeys(["HC3", "prediction limits"], 5)
    for work in *targets, "clustered", "Newey–West", "Breusch–Pagan", "Cook's distance":
        calls = map(functools.partial, JOBS[work], data)
        yield (row := _row(f"{work}, {size(n, k)}", *calls, targets.get(work, 1), X))
        yield Row(f"extra memory: {row.work}", row.ours.memory / X.nbytes, "the limit", 2, 1, "× X")


def _in_r(data, cov):
    """The peer's seconds, and its results."""
    rscript = os.environ.get("REGX_RSCRIPT", "Rscript") if cov == "cluster" else "Rscript"
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "rows.bin"), Path(__file__).with_name("clusters.R")
        data.to_numpy(float).T.tofile(path)
        command = [rscript, script, path, ",".join(data), cov]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"This needs fixest and clubSandwich in R.\n{done.stderr}")
    seconds, *results = map(float, done.stdout.split())
    return seconds, results


def _clustered(cov, n, firms):
    rng, (X, y) = np.random.default_rng(0), problem(n, 3)
    labels = {"firm": rng.integers(0, firms, n), "year": rng.integers(0, 20, n)}
    data = pd.DataFrame({"y": y, **{f"x{j + 1}": X[:, j] for j in range(3)}, **labels})
    data["y"] += rng.normal(size=20)[data.year] * (1 + X.sum(axis=1))

    def ours():
        cluster = list(labels) if cov == "cluster" else "firm"
        fit = regx.ols("y ~ x1 + x2 + x3", data, cov=cov, cluster=cluster)
        return np.append(fit.std_err, fit.df_test) if cov == "CR2" else fit.std_err

    work, peer = ("two-way clusters", "fixest") if cov == "cluster" else (cov, "clubSandwich")
    cost, (seconds, results) = measure(ours, 0.5), _in_r(data, cov)
    return Row(
        f"{work}, {n:,} rows, {firms:,} firms", cost, peer, seconds, 2, "s", agree(ours(), results)
    )


def _tests(n, k):
    """Linear combinations, tests of residuals, and Newey–West by time."""
    X, y = problem(n, k)
    rng, L, rounded = np.random.default_rng(0), np.tri(3, k + 1, 1), np.sign(X - X.mean(0))[:, :3]
    design, groups, time = sm.add_constant(X), rng.integers(0, 5, n), rng.permutation(n)

    def levene():
        residuals = sm.OLS(y, design).fit().resid
        return stats.levene(*(residuals[groups == g] for g in range(5))).statistic

    def lack_of_fit():
        means = sm.OLS(y, np.eye(8)[(rounded > 0) @ [1, 2, 4]]).fit()
        return means.compare_f_test(sm.OLS(y, sm.add_constant(rounded)).fit())[0]

    def sorted_first():
        order = np.argsort(time)
        return sm.OLS(y[order], design[order]).fit(cov_type="HAC", cov_kwds={"maxlags": 10}).bse

    jobs = {
        "linear combinations": (
            lambda: regx.ols(X, y).estimate(L).lower,
            lambda: sm.OLS(y, design).fit().t_test(L).conf_int()[:, 0],
        ),
        "Brown–Forsythe": (lambda: regx.ols(X, y).brown_forsythe(groups).f_stat, levene),
        "lack of fit": (lambda: regx.ols(rounded, y).lack_of_fit().f_stat, lack_of_fit),
        "Newey–West by time": (lambda: regx.ols(X, y, lags=10, time=time).std_err, sorted_first),
    }
    return [_row(f"{work}, {size(n, k)}", *calls) for work, calls in jobs.items()]


def _wide_factor(n, levels):
    """Tests of one term take at most three times the fit."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(
        {"g": np.arange(n) % levels, "x": rng.normal(size=n), "y": rng.normal(size=n)}
    )
    fit = regx.ols("y ~ C(g) + x", data)
    seconds = best_time(lambda: regx.ols("y ~ C(g) + x", data), 0.5)
    for work, call in {
        "anova(2)": lambda: fit.anova(2),
        "anova(3)": lambda: fit.anova(3),
        "test": lambda: fit.test(list(fit.names[1:levels])),
        "gvif": lambda: fit.with_cov("classical").gvif,
    }.items():
        yield Row(
            f"{work}, {levels:,} levels, {n:,} rows",
            measure(call, 0.3, 2),
            "the fit",
            seconds,
            1 / 3,
        )


def run(quick=False):
    yield _deletion(500 if quick else 2000, 20)
    yield from _tables(200)
    yield from _large(100_000 if quick else 1_000_000, 20)
    yield from _tests(333, 6)
    yield from _tests(27_000 if quick else 270_000, 17)
    yield from _wide_factor(5000, 1000)
    yield _clustered("cluster", 1000, 50)
    yield _clustered("cluster", 100_000 if quick else 1_000_000, 10_000)
    for cov in "CR2", "CR3":
        yield _clustered(cov, 333, 20)
        yield _clustered(cov, 10_000, 50)
