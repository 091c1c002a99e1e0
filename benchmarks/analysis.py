"""An analyst's work at the sizes that have targets of their own, beside statsmodels."""

import functools

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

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


def run(quick=False):
    yield _deletion(500 if quick else 2000, 20)
    yield from _tables(200)
    yield from _large(100_000 if quick else 1_000_000, 20)
