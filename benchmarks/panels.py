"""Absorbed effects and instruments, beside fixest and pyfixest.

fixest runs in the Rscript that REGX_RSCRIPT names, or else in the one on the PATH.
"""

import os
import subprocess
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import regx

from .harness import Row, best_time, measure

PERIODS = 10
CASES = [  # The effects, their description, and the targets beside fixest and pyfixest.
    ("unit", "unit", 2, None),
    ("unit + period", "unit and period", 2, None),
    ("unit + firm", "unit and firm at random", 1, 2),
    ("unit + period + firm", "unit, period and firm", 1, 2),
    ("unit + nearby", "unit and firm, poorly connected", 10, None),
]


def panel(n, seed=0):
    """Units that are seen in ten periods, with a firm for every 23 of them.

    `firm` is drawn anew for each row. In `nearby`, 5% of the units move in each period, to one of
    the 40 nearest firms.
    """
    rng, units = np.random.default_rng(seed), n // PERIODS
    firms, shape = units // 23, (units, PERIODS)
    moves = (rng.random(shape) < 0.05) * rng.choice([*range(-20, 0), *range(1, 21)], shape)
    labels = {
        "unit": np.repeat(np.arange(units), PERIODS),
        "period": np.tile(np.arange(PERIODS), units),
        "firm": rng.integers(firms, size=n),
        "nearby": ((rng.integers(firms, size=(units, 1)) + moves.cumsum(axis=1)) % firms).ravel(),
    }
    effects = sum(rng.standard_normal(codes.max() + 1)[codes] for codes in labels.values())
    X = {f"x{j}": rng.standard_normal(n) + effects / (1 + j) for j in (1, 2, 3)}
    return pd.DataFrame({"y": sum(X.values()) + effects + rng.standard_normal(n)} | X | labels)


def fixest(data, effects):
    """For each fit, fixest's seconds, and its coefficients followed by their standard errors."""
    with tempfile.TemporaryDirectory() as folder:
        path, script = Path(folder, "panel.bin"), Path(__file__).with_suffix(".R")
        data.to_numpy(float).T.tofile(path)
        command = [
            os.environ.get("REGX_RSCRIPT", "Rscript"),
            script,
            path,
            ",".join(data),
            *effects,
        ]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"Set REGX_RSCRIPT to an Rscript that has fixest.\n{done.stderr}")
    return [(float(row[0]), row[1:]) for row in np.loadtxt(done.stdout.splitlines(), ndmin=2)]


def results(estimator, formula, data):
    with warnings.catch_warnings(action="ignore", category=regx.RegxWarning):
        fit = estimator(formula, data, cluster="unit")
    return np.concatenate([fit.coef, fit.std_err, fit.p_value])[: 2 * len(fit.names)]


def pyfixest(formula, data):
    import pyfixest

    fit = pyfixest.feols(formula, data, vcov={"CRV1": "unit"})
    return np.concatenate([fit.coef().sort_index(), fit.se().sort_index()])


def agree(ours, theirs):
    return np.allclose(ours, theirs, rtol=1e-4, atol=0)  # The peers stop iterating at 1e-6.


def effects(n):
    data = panel(n)
    peer = fixest(data, [case[0] for case in CASES])
    for (factors, title, target, other_target), (seconds, answer) in zip(CASES, peer, strict=True):
        formula = f"y ~ x1 + x2 + x3 | {factors}"

        def ours(formula=formula):
            return results(regx.ols, formula, data)

        cost, work = measure(ours, budget=2), f"effects of {title}, {n:,} rows"
        used = 8 * n * (4 + len(factors.split("+")))
        note = f"extra memory {cost.memory / used:.1f} times the data"
        yield Row(work, cost, "fixest", seconds, target, "s", agree(ours(), answer), note)
        if other_target:

            def theirs(formula=formula):
                return pyfixest(formula, data)

            same = agree(ours(), theirs())
            yield Row(work, cost, "pyfixest", best_time(theirs), other_target, "s", same)


def instruments(n):
    data = panel(n).assign(x4=lambda d: d.x2 + d.x3 + d.y / 10)

    def ours():
        return results(regx.iv, "y ~ x1 + [x4 ~ x2 + x3] | unit + period", data)

    def theirs():
        return pyfixest("y ~ x1 | unit + period | x4 ~ x2 + x3", data)

    work, cost = f"2SLS with effects of unit and period, {n:,} rows", measure(ours)
    yield Row(work, cost, "pyfixest", best_time(theirs), 2, "s", agree(ours(), theirs()))


def growth(n):
    """Memory beside the data, and the time for ten times the rows."""
    small, large = panel(n), panel(10 * n)
    for factors, title, *_ in (CASES[1], *CASES[3:]):
        formula = f"y ~ x1 + x2 + x3 | {factors}"
        costs = [measure(lambda d=d, f=formula: results(regx.ols, f, d)) for d in (small, large)]
        work, used = f"effects of {title}, {10 * n:,} rows", 80 * n * (4 + len(factors.split("+")))
        yield Row(work, costs[1], "ten fits of a tenth", 10 * costs[0].seconds)
        yield Row(
            f"{work}: memory", costs[1].memory / 1e6, "4 times the data", 4e-6 * used, 1, "MB"
        )


def run(quick=False):
    n = 100_000 if quick else 1_000_000
    yield from effects(n)
    yield from instruments(n)
    yield from growth(n)
