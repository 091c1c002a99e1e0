"""Writes formulas.pickle. Run it with regx 0.1.0 installed: python write_formulas.py

Beside each fit, it stores what that release predicted for the rows in `NEW`.
"""

import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

KNOT, POWERS = 2.5, [1, 2]


def rows(seed, n):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({"x": rng.uniform(1, 5, n), "z": rng.normal(size=n)})
    return data.assign(
        y=rng.normal(size=n),
        u=data.z.mask(data.index % 5 == 1) ** 3,
        t=np.arange(n, dtype=float),
        k=np.resize([1, 2, 3], n),
        g=np.resize(list("abcc"), n),
        flag=rng.random(n) < 0.5,
        dose=np.resize(np.float32([0.1, 0.2, 0.3, 0.2, 0.1]), n),
        p=pd.period_range("2001Q1", periods=n, freq="Q-MAR"),
    )


def softened(x):
    return np.tanh(x / 3)


def elapsed(t):
    return t - t.min()


DATA, NEW = rows(0, 24), rows(1, 8).assign(x=np.linspace(0.5, 6, 8))
PREDICTED = [
    "poly(x, 2) + scale(z) + center(log(t + 1)) + C(g, Sum):standardize(z)",
    "bs(x, df=5) + ns(z, df=2) + bs(t, knots=[9], degree=1) + relevel(g, 'c')",
    "cr(x, df=3) + scale(z, 1, 2) + C(k, Helmert) + bs(t, 3, None, 2)",
    "softened(x) + pmax(x - KNOT, 0) + I(z ** POWERS[1]) + numpy.sin(t)",
    "I((x - x.mean()) / sd(x) + np.median(z)) + I(z > np.quantile(z, [0.3, 0.6])[0]) + flag",
    "lag(x) + z.diff() + u.fillna(u.mean())",
    # Today these mean something else.
    "pmin(x, z + 3, k) + I(k == 1 | flag) + I(z > 2 & flag) + ifelse(flag, u, 0)",
    "I(dose > 0.2) + I(p.dt.quarter) + C(k.astype(str))",
    "C(dose) + C(p.dt.year > 2002)",
]
UNPREDICTABLE = [
    "elapsed(t)",
    "t.rank()",
    "I(t - t.iloc[0])",
    "x.cumsum()",
    "I(t.index)",
    "x.rank()",
]
STREAMED = (
    "softened(x) + ifelse(flag, u, 0) + g + scale(z, 1, 2)"
    " + bs(t, knots=[9], lower_bound=0, upper_bound=30)"
)


def results(regx):
    import numpy  # noqa: F401 (a formula reads it)

    fits = {}
    for terms in PREDICTED:
        fit = regx.ols(f"y ~ {terms}", DATA)
        fits[terms] = fit, fit.predict(NEW).mean
    plain = regx.ols(DATA[["x", "g"]], DATA.y)
    total = regx.Accumulator(f"y ~ {STREAMED}").update(DATA[:16])
    return {
        "predicted": fits | {"plain": (plain, plain.predict(NEW).mean)},
        "unpredictable": {terms: regx.ols(f"y ~ {terms}", DATA) for terms in UNPREDICTABLE},
        "accumulator": (total, regx.ols(f"y ~ {STREAMED}", DATA).coef),
        "empty accumulator": regx.Accumulator("y ~ softened(x) + numpy.sin(KNOT * z)"),
    }


if __name__ == "__main__":
    import sys

    import regx

    sys.path.insert(0, str(Path(__file__).parents[2]))
    from tests.legacy import write_formulas  # So that the pickle finds the functions here.

    warnings.simplefilter("ignore")
    made = pickle.dumps(write_formulas.results(regx))
    Path(__file__).with_name("formulas.pickle").write_bytes(made)
