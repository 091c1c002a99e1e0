"""`regx.rolling`."""

import functools
import pickle

import jax
import mpmath
import numpy as np
import pandas as pd
import pytest

import regx
from regx import Status

from .problems import STATISTICS, alone, assert_member, quietly, table


@pytest.fixture(params=["own rows", "doubled"])
def tier(request, monkeypatch):
    """The two ways to solve the windows that fail a guard."""
    monkeypatch.setattr("regx._solve.windows._DOUBLED_COST", 10**6 * (request.param == "own rows"))


def window_of(i, window, labels=None):
    rows = np.arange(i + 1) if labels is None else np.flatnonzero(labels[: i + 1] == labels[i])
    return rows if window is None else rows[-window:]


def series(seed=0, n=60):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, 2))
    return X, X @ [1.0, -2.0] + rng.standard_normal(n)


@functools.cache
def windows_alone(seed):
    """A table, the options for it, and the separate fit of every fourth window."""
    X, y, labels, w = table(
        seed, [50, 3, 28, 41], gaps=seed % 2, weights=seed % 4 > 1, intercept=seed < 5
    )
    window, options = (None, 13, 20)[seed % 3], {"missing": "drop", "intercept": seed < 5}
    ends = range(seed % 4, len(y), 4)
    fits = {i: alone(X, y, w, window_of(i, window, labels), **options) for i in ends}
    return X, y, options | {"window": window, "by": labels, "weights": w}, fits


@pytest.mark.parametrize("seed", range(8))
def test_each_window_equals_its_own_fit(seed, tier, route, monkeypatch):
    monkeypatch.setattr("regx._solve.windows._chunk_rows", lambda rows: 40)
    X, y, options, fits = windows_alone(seed)
    fit = quietly(regx.rolling, X, y, min_rows=7, **options)
    assert np.isfinite(fit.t_stat).mean() > 0.6
    for i, one in fits.items():
        if one.nobs[0] >= 7:
            assert_member(fit, i, one)
        else:
            assert (fit.nobs[i], fit.status[i]) == (0, Status.NO_ROWS)
            assert all(np.isnan(getattr(fit, name)[i]).all() for name in STATISTICS)


@pytest.mark.parametrize("intercept", [True, False])
def test_degenerate_windows(tier, route, intercept):
    X, y = series()
    X[10:30, 1], y[35:52] = 4.0, 1 + X[35:52, 0] * 3
    fit = quietly(regx.rolling, X, y, 8, intercept=intercept)
    for i in range(7, 60):
        one = alone(X, y, None, window_of(i, 8), intercept=intercept)
        assert_member(fit, i, one, ["coef", "std_err", "r2", "status", "has_constant"])
    assert fit.has_constant[20]
    assert not intercept or (fit.status[20], fit.status[45]) == (Status.ALIASED, Status.EXACT_FIT)


@pytest.mark.parametrize("wild", [1e12, 1e300, np.inf, np.nan])
@pytest.mark.parametrize("noise", [1, 1e-7])
def test_a_wild_value_leaves_no_trace(wild, noise, tier, route):
    X, y = series()
    y = X.sum(axis=1) + noise * y**2
    clean, dirty = regx.rolling(X, y, 10), (X.copy(), y.copy())
    dirty[0][20, 1], dirty[1][45] = wild, -wild  # The first row of a block, and one inside.
    fit = quietly(regx.rolling, *dirty, 10)
    free = np.r_[9:20, 30:45, 55:60]
    for name in ("coef", "std_err"):
        found, expected = getattr(fit, name)[free], getattr(clean, name)[free]
        np.testing.assert_allclose(found, expected, 1e-13, equal_nan=False)
    for i in (20, 29, 50):
        one = alone(*dirty, None, window_of(i, 10))
        assert_member(fit, i, one, ["coef", "std_err", "status"])


@pytest.mark.parametrize("seed", range(5))
def test_a_drifting_level_costs_no_digits(seed):
    rng = np.random.default_rng(seed)
    steps = rng.integers(-9, 10, (3000, 2)).cumsum(axis=0) / 8
    X, y = steps[:, 0], steps.sum(axis=1)
    level = 2.0**36 * (np.arange(3000) // 1000)  # Every number stays exact.
    fit, expected = regx.rolling(X + level, y - level, 50), regx.rolling(X, y, 50)
    inside = np.arange(3000) % 1000 >= 49
    np.testing.assert_allclose(
        fit.t_stat[inside, 1], expected.t_stat[inside, 1], 1e-11, 1e-11, equal_nan=False
    )


def test_the_later_tiers_do_not_read_each_window(route, monkeypatch):
    monkeypatch.setattr("regx._solve.windows.solve_own_rows", None)
    X, y = series(n=1500)
    y = X.sum(axis=1) + 1e-6 * y**2
    fit = regx.rolling(X, y, min_rows=20)
    for i in (19, 255, 256, 257, 1499):
        assert_member(fit, i, alone(X, y, None, window_of(i, None)))


@pytest.mark.parametrize("seed", range(6))
def test_near_collinear_prices_keep_every_digit(seed, route, monkeypatch):
    monkeypatch.setattr("regx._solve.windows.solve_own_rows", None)
    rng, n, window = np.random.default_rng(seed), 500, (150, 67, None)[seed % 3]
    X = 100 + (rng.standard_normal((n, 1)) + 1e-5 * rng.standard_normal((n, 3))).cumsum(axis=0)
    y = X.sum(axis=1) + 1e-3 * rng.standard_normal(n)
    w = rng.uniform(0.2, 3, n) * (rng.random(n) > 0.3) if seed % 2 else None
    fit = regx.rolling(X, y, window, weights=w, min_rows=20)
    for i in (150, 201, n - 1, rng.integers(150, n)):
        rows = window_of(i, window)
        with mpmath.workdps(60):
            D, v = mpmath.matrix(np.c_[np.ones(n), X][rows]), mpmath.matrix(y[rows])
            left = D.T.copy()
            for j, t in np.ndindex(4, 0 if w is None else len(rows)):
                left[j, t] *= w[rows[t]]
            expected = np.array(mpmath.lu_solve(left * D, left * v), float).ravel()
        np.testing.assert_allclose(fit.coef[i], expected, 1e-14)


def test_which_windows_are_too_short():
    X, y = series(n=12)
    y[7] = np.nan

    def nobs(*args, **options):
        return regx.rolling(X, y, *args, missing="drop", **options).nobs.tolist()

    assert nobs(5) == [0, 0, 0, 0, 5, 5, 5, 4, 4, 4, 4, 4]
    assert nobs(5, min_rows=4) == [0, 0, 0, 4, 5, 5, 5, 4, 4, 4, 4, 4]
    assert nobs(5, min_rows=5) == [0, 0, 0, 0, 5, 5, 5, 0, 0, 0, 0, 0]
    assert nobs() == [0, 0, 0, 4, 5, 6, 7, 7, 8, 9, 10, 11]
    with pytest.warns(regx.RegxWarning, match="No window has enough rows"):
        assert not any(nobs(13))
    with pytest.warns(
        regx.RegxWarning, match="5 of 12 windows .the first is the one that ends at 7"
    ):
        regx.rolling(X, y, 5)


def test_many_responses_share_the_predictors(tier, route):
    X, y = series()
    Y = np.stack([y, X[:, 0] + 1e-8 * y, y[::-1]])
    Y[2, 30] = np.nan
    for missing in (None, "drop"):
        fit = quietly(regx.rolling, X, Y, 10, missing=missing)
        assert fit._estimate.solution.factor.R.shape[0] == (3 if missing else 1)
        for j, i in [(0, 9), (1, 33), (2, 33), (2, 59)]:
            assert_member(fit, (j, i), alone(X, Y[j], None, window_of(i, 10), missing=missing))
        assert fit.forecast().mean.shape == Y.shape


def test_forecasts_residuals_and_robust_errors():
    X, y, labels, w = table(0, [30, 25], 2, weights=True)
    X, w = X % 5, w + 0.1
    fit = regx.rolling(X, y, 12, by=labels, weights=w, cov="HC3")
    forecast = fit.forecast("prediction", 0.9)
    assert np.isnan(forecast.mean).sum() == 2 * 12
    for i in np.flatnonzero(np.isfinite(forecast.mean))[::3]:
        rows = window_of(i, 13, labels)
        before, own = (alone(X, y, w, part, cov="HC3") for part in (rows[:-1], rows[1:]))
        expected = before.predict(X[i], "prediction", 0.9, weights=w[i])
        found = forecast.lower[i], fit.residuals[i], fit.leverage[i], *fit.std_err[i]
        wanted = expected.lower[0, 0], own.residuals[0, -1], own.leverage[0, -1], *own.std_err[0]
        np.testing.assert_allclose(found, wanted, 1e-9, equal_nan=False)


def test_labels_follow_the_frame():
    X, y = series(n=40)
    days = pd.date_range("2024-01-01", periods=20, name="day").repeat(2)
    frame = pd.DataFrame({"y": y, "x": X[:, 0], "firm": ["b", "a"] * 20}, days)
    frame.iloc[[11, 39], 0], frame.iloc[20, 2] = np.nan, None
    with pytest.warns(regx.RegxWarning, match="^3 of 40 rows were dropped for missing values.$"):
        fit = regx.rolling("y ~ x", frame, window=6, by="firm")
    slopes = fit.to_frame().xs("x", level="term")
    assert slopes.index.equals(frame.index)
    assert slopes.firm.equals(frame.firm)
    assert np.isnan(slopes.coef.iloc[20])
    own = frame[frame.firm == "a"]
    expected = quietly(regx.ols, "y ~ x", own.iloc[2:8]).to_frame().loc["x"]
    np.testing.assert_allclose(slopes.iloc[15, :6].astype(float), expected, 1e-9, equal_nan=False)
    # The last row has no response yet.
    expected = regx.ols("y ~ x", own.iloc[-7:-1]).predict(own.iloc[-1:]).mean
    forecast = pickle.loads(pickle.dumps(fit)).forecast().to_frame()
    assert forecast.index.equals(frame.index)
    np.testing.assert_allclose(forecast["mean"].iloc[-1:], expected, 1e-9, equal_nan=False)
    assert "40 least-squares fits in windows of 6 rows, by firm" in str(fit)
    with pytest.raises(ValueError, match="rows can be recovered"):
        fit.without_rows()


def test_an_index_of_times_must_be_in_order():
    X, y = series(n=20)
    frame = pd.DataFrame({"y": y, "x": X[:, 0]}, pd.date_range("2024-01-01", periods=20))
    with pytest.raises(ValueError, match="not sorted"):
        regx.rolling("y ~ x", frame.sort_values("x"), 5)
    with pytest.warns(regx.RegxWarning, match="backward in time"):
        regx.rolling("y ~ x", frame[::-1], 5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_on_every_library(xp, dtype, monkeypatch):
    if xp.name == "jit" and dtype == "float32":
        pytest.skip("One compilation is enough")
    monkeypatch.setattr("regx._solve.windows._DOUBLED_COST", 0)
    X, y = (values.astype(dtype) for values in series(n=24))
    X[8:20, 0] = 2

    def results(x, y):
        fit = quietly(regx.rolling, x, y, 6)
        return fit.coef, fit.std_err, fit.forecast().mean

    expected = quietly(results, X[:, 0].astype(float), y.astype(float))
    assert np.isnan(expected[0][13:20, 1]).all()
    tolerance = 1e-9 if dtype == "float64" else 2e-4
    for found, wanted in zip(quietly(xp.call, results, X[:, 0], y), expected, strict=True):
        xp.assert_close(found, wanted, tolerance, tolerance, dtype)


def test_gradients_are_those_of_the_window():
    torch = pytest.importorskip("torch")
    X, y = (torch.tensor(values, requires_grad=True) for values in series(n=24))
    labels = np.arange(24) // 8
    fits = regx.rolling(X, y, 8).t_stat[15], regx.ols(X, y, by=labels).t_stat[1]
    expected = torch.autograd.grad(regx.ols(X[8:16], y[8:16]).t_stat[1], y)[0]
    assert expected[8:16].abs().min() > 0
    for t_stat in fits:
        np.testing.assert_allclose(torch.autograd.grad(t_stat[1], y)[0], expected, 1e-9, 1e-12)


def test_bad_arguments(monkeypatch):
    X, y = series()
    for options, message in [
        ({"window": "30D"}, "positive whole number"),
        ({"window": 0}, "positive whole number"),
        ({"window": 2}, "less than the 3 coefficients"),
        ({"window": 5, "min_rows": 6}, "less than `min_rows`"),
    ]:
        with pytest.raises(ValueError, match=message):
            regx.rolling(X, y, **options)
    monkeypatch.setattr("regx._sources.segmented.MOST_REREAD", 1000)
    with pytest.raises(ValueError, match="reads the rows of every window"):
        regx.rolling(X, y, cov="HC1")
    assert jax.eval_shape(lambda fit: fit.coef, regx.rolling(X, y, 9)).shape == (60, 3)
