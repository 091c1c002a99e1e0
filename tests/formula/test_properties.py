"""Formulas drawn at random: a fit, a row alone, chunks and pandas agree, or regx refuses."""

import contextlib
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regx

N = 48


def elapsed(x):
    return x - x.min()


def double(x):
    return 2 * x


def known(*columns):
    return pd.concat(columns, axis=1).notna().all(axis=1)


# Each is a term, and the same in pandas. Summaries are left to the outside of a term, where the
# rows that they learn from do not change the fitted values.
UNARY = {
    "abs({})": np.abs,
    "sin({})": np.sin,
    "floor({})": np.floor,
    "log1p(abs({}))": lambda x: np.log1p(x.abs()),
    "({})^2": np.square,
    "double({})": double,
    "({}).clip(-1, 1)": lambda x: x.clip(-1, 1),
    "({}).fillna(0)": lambda x: x.fillna(0),
    "(({}) > 0.5) * 1": lambda x: ((x > 0.5) * 1).where(x.notna()),
    "is.na({}) * 1": lambda x: x.isna() * 1,
    "lag({})": lambda x: x.shift(),
    "lag({}, 2)": lambda x: x.shift(2),
    "({}).diff()": lambda x: x.diff(),
    "({}).rolling(2).mean()": lambda x: x.rolling(2).mean(),
    "({}).cummax()": lambda x: x.cummax(),
    "({}).rank()": lambda x: x.rank(),
    "({}).bfill()": lambda x: x.bfill(),
    "({}).interpolate()": lambda x: x.interpolate(),
    "elapsed({})": elapsed,
}
BINARY = {
    "{} + {}": np.add,
    "({}) * ({})": np.multiply,
    "pmin({}, {}, 1)": lambda a, b: np.minimum(np.minimum(a, b), 1),
    "pmax({}, {}, na.rm=TRUE)": np.fmax,
    "ifelse(({}) > 0, {}, 0)": lambda a, b: b.where(a > 0, 0).where(a.notna()),
    "(({}) > 0 | ({}) > 1) * 1": lambda a, b: (
        ((a > 0) | (b > 1)).mul(1).where((a > 0) | (b > 1) | known(a, b))
    ),
}
OUTSIDE = {
    **dict.fromkeys(("I({})", "I( {} )", "center({})", "scale({})"), lambda x, g: [x]),
    "I(({0}) - median({0}))": lambda x, g: [x],
    **dict.fromkeys(("poly({}, 2)", "poly({}, 2, raw=TRUE)"), lambda x, g: [x, x**2]),
    "bs({}, degree=2)": lambda x, g: [x, x**2],
    "I({}):C(g, levels=['a', 'b'])": lambda x, g: [x * (g == "a"), x * (g == "b")],
}


def rows(rng):
    columns = {"t": np.arange(N) / 16 - 1, "g": np.repeat(["a", "b"], N // 2)}
    for name in "uvy":
        columns[name] = rng.normal(size=N)
        columns[name][rng.random(N) < 0.06] = np.nan
    data = pd.DataFrame(columns)
    return data.sample(frac=1, random_state=rng) if rng.random() < 0.5 else data


def expression(rng, data, depth):
    if depth == 0:
        name = rng.choice(list("tuv"))
        return name, data[name]
    table, count = (UNARY, 1) if rng.random() < 0.65 else (BINARY, 2)
    text = rng.choice(list(table))
    parts = [expression(rng, data, rng.integers(depth)) for _ in range(count)]
    return text.format(*(p[0] for p in parts)), table[text](*(p[1] for p in parts))


@contextlib.contextmanager
def may_refuse(causes):
    try:
        yield
    except ValueError as error:
        assert any(cause in str(error) for cause in causes), error  # noqa: PT017


def check(rng):
    """The checks that one random formula passed without being refused."""
    data, passed = rows(rng), set()
    inner, values = expression(rng, data, rng.integers(1, 4))
    outer = rng.choice(list(OUTSIDE))
    formula = f"y ~ {outer.format(inner)}"
    X = np.column_stack([np.ones(N), *OUTSIDE[outer](values, data.g)])
    complete = ~np.isnan(X).any(axis=1) & data.y.notna()
    if np.linalg.matrix_rank(X[complete]) < X.shape[1]:
        return passed
    expected = X @ np.linalg.lstsq(X[complete], data.y[complete])[0]
    close = {"atol": 1e-8, "err_msg": formula}
    fit = regx.ols(formula, data)
    assert fit.row_positions.tolist() == np.flatnonzero(complete).tolist(), formula
    assert_allclose(fit.fitted, expected[complete], **close)
    passed.add("pandas")
    with may_refuse(["depends on other rows"]):
        assert_allclose(fit.predict(data).mean, expected, **close)
        has_window = any(word in inner for word in ("lag", "diff", "rolling"))
        for row in rng.choice(fit.row_positions, 3):
            alone = fit.predict(data[row : row + 1]).mean[0]
            if not (has_window and np.isnan(alone)):
                assert_allclose(alone, expected[row], **close)
                passed.add("alone")
    cuts = [0, *np.sort(rng.choice([1, 2, *rng.integers(N, size=4)], rng.integers(1, 4))), N]
    too_few = (
        ["distinct values", "between its bounds", "is NaN"]
        if outer[:2] in ("po", "bs", "sc")
        else []
    )
    with may_refuse(["depends on other rows", "learns from the data", *too_few]):
        streamed = regx.ols_stream(formula, [data[a:b] for a, b in zip(cuts, cuts[1:])])  # noqa: B905, RUF007
        assert_allclose(streamed.coef, fit.coef, **close)
        assert streamed.nobs == fit.nobs, formula
        passed.add("chunks")
    return passed


@pytest.mark.parametrize("seed", range(4))
def test_every_way_to_a_result_agrees_or_is_refused(seed):
    rng = np.random.default_rng(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", regx.RegxWarning)
        passed = [name for _ in range(40) for name in check(rng)]
    assert min(map(passed.count, ("pandas", "alone", "chunks"))) >= 3
