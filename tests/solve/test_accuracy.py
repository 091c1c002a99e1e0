"""Digits, against NIST's certified values and 80-digit arithmetic."""

import json
from fractions import Fraction

import jax
import numpy as np
import pytest

import regx
from tests import calls, libraries
from tests.problems import N, conditioned, digits, nist, ordinary, scaled_error, truth


def test_nist_linear(xp, data_dir):
    scores = []
    for name, X, y, intercept, certified in nist(data_dir):
        fit = xp.call(calls.plain if intercept else calls.no_intercept, X, y)
        limit = truth(X, y, intercept=intercept)
        coef, std_err = certified["estimates"], certified["standard_errors"]
        scores.append(digits(xp.to_numpy(fit.coef), coef))
        assert scores[-1] >= digits(limit.coef, coef) - 1.5, name
        assert digits(xp.to_numpy(fit.std_err), std_err) >= digits(limit.std_err, std_err) - 2, name
    assert len(scores) == 11
    assert np.mean(scores) >= 13.5


def test_nist_linear_in_any_row_order(data_dir):
    rng = np.random.default_rng(0)
    for name, X, y, intercept, _ in nist(data_dir):
        orders = rng.permuted(np.tile(np.arange(len(y)), (200, 1)), axis=1)
        fit = regx.ols(X[orders], y[orders], intercept=intercept)
        assert digits(fit.coef, truth(X, y, intercept=intercept).coef) >= 13.1, name


def exact_f(groups, y):
    parts = [[*map(Fraction, y[groups == g])] for g in np.unique(groups)]
    means, grand = [sum(part) / len(part) for part in parts], sum(map(sum, parts)) / len(y)
    within = sum((v - mean) ** 2 for part, mean in zip(parts, means, strict=True) for v in part)
    between = sum(len(part) * (mean - grand) ** 2 for part, mean in zip(parts, means, strict=True))
    return float(between / (len(parts) - 1) / (within / (len(y) - len(parts))))


@pytest.fixture(scope="module")
def one_way_problems(data_dir):
    folder, problems = data_dir / "nist-anova", {}
    for name in json.loads((folder / "certified.json").read_text()):
        groups, y = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1).T
        problems[name] = (groups[:, None] == np.unique(groups)) * 1.0, y, exact_f(groups, y)
    assert len(problems) == 11
    return problems


def test_nist_anova(eager, one_way_problems):
    for name, (dummies, y, expected) in one_way_problems.items():
        fit = eager.call(calls.plain, dummies[:, 1:], y)
        assert digits(eager.to_numpy(fit.f_stat), expected) >= 13.5, name


def test_nist_anova_with_a_full_set_of_dummies(one_way_problems):
    for name, (dummies, y, expected) in one_way_problems.items():
        # With no intercept, y cannot be centred, and doubled precision has to carry its square.
        error = 3e-13 + 100 * (np.finfo(float).eps * y.mean() / y.std()) ** 2
        fit = regx.ols(dummies, y, intercept=False)
        assert fit.f_stat == pytest.approx(expected, rel=error), name


@pytest.mark.parametrize("noise", [1e-9, 1e-3, 1e3])
def test_any_condition(xp, noise):
    for exponent in range(11):
        X, y = conditioned(10.0**exponent, noise, seed=exponent)
        fit, expected = xp.call(calls.plain, X, y), truth(X, y)
        assert scaled_error(X, xp.to_numpy(fit.coef), expected.coef) < 1e-10, exponent
        xp.assert_close(fit.ss_residual, expected.ss_residual)
        xp.assert_close(fit.std_err[1:], expected.std_err[1:])


def test_many_columns_in_the_third_tier(eager):
    """Enough to be eliminated in panels, with an aliased column in each half."""
    if eager.name == "jax":
        pytest.skip("compiled code has one panel")
    X, y = conditioned(1e10, 1e-3, n=45, k=34)
    X *= 10.0 ** np.linspace(-5, 5, 34)
    wide = np.insert(X, [5, 30], np.column_stack([2 * X[:, 1], np.zeros(45)]), axis=1)
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        fit = regx.ols(eager.asarray(np.stack([wide, -wide])), eager.asarray(y))
    coef, std_err = (eager.to_numpy(values)[0] for values in (fit.coef, fit.std_err))
    assert np.flatnonzero(np.isnan(coef)).tolist() == [6, 32]
    expected, kept = truth(X, y), ~np.isnan(coef)
    assert scaled_error(X, coef[kept], expected.coef) < 1e-10
    np.testing.assert_allclose(std_err[kept], expected.std_err, rtol=1e-9)


def test_any_condition_with_uneven_weights(xp):
    for exponent in range(0, 11, 2):
        X, y = conditioned(10.0**exponent, seed=exponent)
        w = 10 ** np.random.default_rng(exponent).uniform(-3, 3, N)
        fit = xp.call(calls.weighted, X, y, w)
        assert scaled_error(X, xp.to_numpy(fit.coef), truth(X, y, w).coef) < 1e-10, exponent


@pytest.mark.parametrize("condition", [1, 10, 1e2, 1e3, 1e4, 1e7, 1e10])
@pytest.mark.parametrize("noise", [1e-8, 1, 1e6])
def test_large_residuals_and_many_rows(condition, noise):
    """Repeating the rows keeps the answer, and leaves the guards for small problems behind."""
    X, y = conditioned(condition, 0, n=40, k=6)
    Q = np.linalg.qr(np.column_stack([np.ones(40), X]), "complete")[0]
    y = y + noise * Q[:, -1]
    fit = regx.ols(np.tile(X, (500, 1)), np.tile(y, 500))
    assert scaled_error(X, fit.coef, truth(X, y).coef) < 1e-10


def assert_float32_is_close(single, double):
    allowed = np.maximum(0.05 * double.std_err, 4 * np.spacing(np.abs(single)))
    assert single.dtype == np.float32
    assert np.all(np.abs(single - double.coef) <= allowed)


def float32_problems(n):
    rng = np.random.default_rng(n)
    X, y = ordinary(n=n)
    yield X, y
    yield X + 2000, 10_000 + y
    yield X, X @ [1.0, 2.0, 3.0] + 1e-3 * rng.standard_normal(n)
    yield conditioned(300, n=n)
    yield conditioned(1e5, n=n)
    dummies = (np.sort(rng.integers(4, size=n))[:, None] == [1, 2, 3]) * 1.0
    yield dummies, 0.1 + dummies @ [0.3, 0.7, 1.1] + 0.05 * rng.standard_normal(n)


@pytest.fixture(scope="module")
def tall_problems():
    """float32 problems of a million rows, with their fits in float64."""
    rounded = [[a.astype(np.float32) for a in pair] for pair in float32_problems(1_000_000)]
    return [(X, y, regx.ols(X.astype(float), y.astype(float)).without_rows()) for X, y in rounded]


@pytest.mark.parametrize("name", ["numpy", "jit", "torch", "cupy"])
def test_float32_over_many_rows(name, tall_problems):
    xp = libraries.load(name)
    for X, y, double in tall_problems:
        with jax.enable_x64(False):
            fit = xp.call(calls.plain, X, y)
            coef, std_err = xp.to_numpy(fit.coef), xp.to_numpy(fit.std_err)
        assert_float32_is_close(coef, double)
        np.testing.assert_allclose(std_err, double.std_err, rtol=1e-2)


def test_float32_on_a_device_without_float64():
    strict = pytest.importorskip("array_api_strict")

    def fit(X, y):
        device = strict.Device("no_float64")
        return regx.ols(*(strict.asarray(a.astype(np.float32), device=device) for a in (X, y)))

    for X, y in float32_problems(500):
        double = regx.ols(*(a.astype(np.float32).astype(float) for a in (X, y)))
        assert_float32_is_close(np.from_dlpack(fit(X, y).coef), double)
    X, y = ordinary()
    with pytest.warns(regx.RegxWarning, match="x4"):
        assert fit(np.column_stack([X, X[:, 0] / 3 + X[:, 1]]), y).rank == 4
