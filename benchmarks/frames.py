"""From a frame to a fit with full inference, with a formula and without."""

import warnings

import numpy as np
import pandas as pd
import polars as pl

from . import peers
from .data import agree, inference, problem, size
from .harness import Row, best_time, measure

FORMULA = "y ~ region + grade + a * b + I(c**2) + np.log(d) + region:c"


def sales(n):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(1, 2, (n, 4)), columns=list("abcd"))
    data["region"] = rng.choice(["east", "north", "south", "west"], n)
    data["grade"] = rng.choice(list("ABCDE"), n)
    return data.assign(y=data.a + (data.grade == "B") + rng.standard_normal(n))


def with_formula(n, target):
    import statsmodels.formula.api as smf

    data, answer = sales(n), {}

    def theirs():
        fit = smf.ols(FORMULA, data).fit()
        answer["r2"] = fit.rsquared
        return fit.tvalues, fit.pvalues, fit.fvalue, fit.f_pvalue

    # Once for a large frame, on which it takes seconds.
    seconds = best_time(theirs, least=1)
    for library, frame in (("pandas", data), ("polars", pl.from_pandas(data))):

        def ours(frame=frame):
            return inference(FORMULA, frame)

        cost = measure(ours)
        *_, r2 = results = ours()
        design = 8 * n * (len(results[0]) - 1)
        note = f"extra memory {cost.memory / design:.1f} times X" if n >= 100_000 else ""
        work = f"formula with factors, {n:,} rows, {library}"
        same = agree(r2, answer["r2"])
        yield Row(work, cost, "statsmodels", seconds, target, "s", same, note)


def with_lag(n):
    """A shuffled panel. The peer sorts it, and does not look for gaps in time."""
    import statsmodels.formula.api as smf

    rng = np.random.default_rng(0)
    data = pd.DataFrame({"firm": np.arange(n) // 20, "year": np.arange(n) % 20})
    data = data.assign(x=rng.standard_normal(n), y=rng.standard_normal(n)).sample(frac=1)

    def theirs():
        lagged = data.assign(lag=data.sort_values("year").groupby("firm").y.shift())
        return smf.ols("y ~ x + lag", lagged).fit().tvalues

    def ours():
        with warnings.catch_warnings(action="ignore"):
            return inference("y ~ x + lag(y, by=firm, time=year)", data)

    same, work = agree(ours()[0], theirs()), f"formula with a lag in a panel, {n:,} rows"
    yield Row(work, measure(ours), "statsmodels", best_time(theirs), 2, "s", same)


def without_formula(n, k, target):
    X, y = problem(n, k)
    theirs = peers.polars_ds(X, y)
    seconds = best_time(theirs)
    for library, module in (("pandas", pd), ("polars", pl)):
        frame, series = module.DataFrame(X), module.Series(y)

        def ours(frame=frame, series=series):
            return inference(frame, series)

        cost, same = measure(ours, design=X), agree(ours()[0], theirs())
        work = f"frame of numbers, {size(n, k)}, {library}"
        yield Row(work, cost, "polars-ds", seconds, target, "s", same)


def run(quick=False):
    large = 100_000 if quick else 1_000_000
    yield from with_formula(100, 1)
    yield from with_formula(large, 3)
    yield from with_lag(large)
    yield from without_formula(200, 4, 1)
    yield from without_formula(large, 10, 2)
