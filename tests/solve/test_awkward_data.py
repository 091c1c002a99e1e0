"""Units, aliasing, exact fits and missing values."""

import numpy as np
import pytest

import regx
from regx import Status
from tests import calls
from tests.problems import K, N, conditioned, ordinary, truth

NAN = np.nan


@pytest.mark.parametrize("x_unit", [1e-290, 1e-155, 1e-20, 1e20, 1e155, 1e290])
@pytest.mark.parametrize("column", [0, 2])
def test_any_unit_of_a_column(xp, x_unit, column):
    X, y = ordinary()
    units = np.where(np.arange(-1, K) == column, x_unit, 1)
    fit, expected = xp.call(calls.plain, X * units[1:], y), truth(X, y)
    xp.assert_close(fit.coef, expected.coef / units)
    xp.assert_close(fit.std_err, expected.std_err / units)


@pytest.mark.parametrize("unit", [1e-290, 1e-155, 1e155, 1e290])
def test_any_unit_of_the_response_or_weights(xp, unit):
    X, y = ordinary()
    expected = truth(X, y)
    for fit in (xp.call(calls.plain, X, y * unit), xp.call(calls.weighted, X, y, np.full(N, unit))):
        xp.assert_close(fit.t_stat, expected.coef / expected.std_err)
        xp.assert_close(fit.f_stat, expected.f_stat)


def test_consecutive_epoch_seconds_are_kept(xp):
    X, y = ordinary()
    X[:, 1] = 1.7e9 + np.arange(N)
    fit, expected = xp.call(calls.plain, X, y), truth(X, y)
    xp.assert_close(fit.coef, expected.coef)
    xp.assert_close(fit.std_err, expected.std_err)


def dependent_columns(X):
    yield X[:, 0]
    yield 0.3 * X[:, 0] + 1e6
    yield np.array([float(f"{v:.15g}") for v in X[:, 0] / 7 + 1])
    yield np.zeros(N)
    yield np.where(np.arange(N) % 2, 0.3, 0.1 + 0.2)


def test_a_dependent_column_is_aliased(xp):
    X, y = ordinary()
    expected = truth(X[:, ::2], y)
    for column in dependent_columns(X):
        X[:, 1] = column
        fit = calls.warned(xp, calls.plain, X, y, match="x2")
        xp.assert_close(fit.coef, np.insert(expected.coef, 2, NAN))
        xp.assert_close(fit.std_err, np.insert(expected.std_err, 2, NAN))
        xp.assert_close(fit.f_stat, expected.f_stat)
        counts = [int(c) for c in (fit.rank, fit.df_model, fit.df_resid, fit.status)]
        assert counts == [3, 2, N - 3, Status.ALIASED]


def test_a_small_difference_of_large_columns_is_aliased(xp):
    X, y = ordinary()
    duration = X[:, 1] / 3
    X[:, 0] += 1.7e9
    X[:, 1], X[:, 2] = X[:, 0] + duration, duration
    fit = calls.warned(xp, calls.plain, X, y, match="x3")
    assert xp.to_numpy(fit.aliased).tolist() == [False, False, False, True]


def test_only_what_is_estimable_gets_a_number(xp):
    X, y = ordinary()
    X[:, 2] = X[:, 0] + 2 * X[:, 1] + 1
    fit, expected = calls.warned(xp, calls.plain, X, y, match="x3"), truth(X[:, :2], y)
    with pytest.warns(regx.RegxWarning, match="not estimable"):
        prediction = fit.predict(xp.asarray([[1, 2, 6], [1, 2, 6.001]]), "confidence")
    xp.assert_close(prediction.mean, [expected.coef @ [1, 1, 2], NAN])
    assert np.isnan(xp.to_numpy(prediction.upper)).tolist() == [False, True]
    xp.assert_close(fit.test([0, 1, 0, 1]).f_stat, (expected.coef[1] / expected.std_err[1]) ** 2)
    xp.assert_close(fit.test([0, 1, 0, 0]).f_stat, NAN)


def test_redundant_and_contradictory_hypotheses(xp):
    X, y = ordinary()
    fit, L = xp.call(calls.plain, X, y), [[0, 1, 0, 0], [0, 3, 0, 0]]
    expected = truth(X, y)
    xp.assert_close(fit.test(L, [1, 3]).f_stat, ((expected.coef[1] - 1) / expected.std_err[1]) ** 2)
    assert int(fit.test(L, [1, 3]).df_num) == 1
    xp.assert_close(fit.test(L, [1, 2]).f_stat, NAN)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_a_saturated_design_spans_the_constant(n, dtype):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((300, n, n)) * 10 ** rng.uniform(-3, 3, (300, 1, n))
    fit = regx.ols(X.astype(dtype), rng.standard_normal(n).astype(dtype), intercept=False)
    assert fit.has_constant.all()
    assert (fit.df_model == n - 1).all()


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_constant_in_the_span_centres_the_sums(xp, offset):
    X, y = ordinary()
    y, first = y + offset, np.arange(N) % 2
    X[:, 1] = first
    expected = truth(X[:, :2], y)
    for last in (np.ones(N), 1 - first, 0.1 - 0.3 * X[:, 0]):
        X[:, 2] = last
        fit = xp.call(calls.no_intercept, X, y)
        assert (bool(fit.has_constant), int(fit.df_model)) == (True, 2)
        xp.assert_close(fit.f_stat, expected.f_stat, rtol=1e-6 if offset else 1e-10)


def test_a_nearly_constant_column_is_no_constant(xp):
    X, y = ordinary()
    X[:, 0] = 1.7e9 + np.arange(N)
    fit = xp.call(calls.no_intercept, X, y)
    xp.assert_close(fit.f_stat, truth(X, y, intercept=False).f_stat)
    assert "uncentred" in str(fit.summary())


def test_an_exact_fit_has_no_rounding_noise(xp):
    X, _ = ordinary()
    fit = xp.call(calls.plain, X, X @ [0.1, 0, -0.7])
    xp.assert_close(fit.coef, [0, 0.1, 0, -0.7], rtol=1e-14)
    xp.assert_close(fit.t_stat, [NAN, np.inf, NAN, -np.inf])
    xp.assert_close(fit.p_value, [NAN, 0, NAN, 0])
    xp.assert_close(fit.residuals, np.zeros(N))
    assert [*map(float, (fit.ss_residual, fit.r2, fit.f_stat, fit.f_p_value))] == [0, 1, np.inf, 0]
    xp.assert_close(fit.test([0, 0, 1, 0]).f_stat, NAN)
    assert int(fit.status) == Status.EXACT_FIT


@pytest.mark.parametrize("value", [0.7, 0, -1e18 / 3])
def test_a_constant_response(xp, value):
    X, _ = conditioned(1e3)
    y, with_ones = np.full(N, float(value)), np.column_stack([X[:, :2], np.ones(N)])
    for fit in (xp.call(calls.plain, X, y), xp.call(calls.no_intercept, with_ones, y)):
        assert np.isnan([float(fit.r2), float(fit.f_stat), float(fit.p_value[1])]).all()
        assert float(fit.ss_total) == float(fit.coef[1]) == 0
        assert int(fit.status) == Status.EXACT_FIT | Status.CONSTANT_RESPONSE


def test_as_many_rows_as_coefficients_and_fewer(xp):
    X, y = ordinary()
    w = np.where(np.arange(N) <= K, 1.0, 0.0)
    fit = xp.call(calls.weighted, X, y, w)
    xp.assert_close(fit.coef, np.linalg.solve(np.column_stack([w, X])[: K + 1], y[: K + 1]))
    xp.assert_close(fit.conf_int(), np.full((K + 1, 2), NAN))
    assert int(fit.status) == Status.EXACT_FIT | Status.NO_RESIDUAL_DF
    w[K] = 0
    fit = calls.warned(xp, calls.weighted, X, y, w, match="x3")
    assert (int(fit.rank), int(fit.df_resid)) == (K, 0)


def test_incomplete_rows_are_dropped_for_each_problem(xp):
    X, y = ordinary()
    Y = np.stack([y, y + X[:, 0] ** 2])
    X[0, 1] = Y[0, 5] = Y[1, 7] = Y[1, 8] = NAN
    fit = xp.call(calls.dropping, X, Y)
    used = ~np.isnan(Y + X[:, 1])
    expected = [truth(X[rows], y[rows]) for rows, y in zip(used, Y, strict=True)]
    xp.assert_close(fit.std_err, [each.std_err for each in expected])
    assert xp.to_numpy(fit.n_dropped).tolist() == [2, 3]
    fitted = np.array([each.coef[0] + X @ each.coef[1:] for each in expected])
    xp.assert_close(fit.residuals, Y - fitted)


def test_columns_can_be_left_out(xp):
    X, y = ordinary()
    masks = np.array([[True, False, True], [False, False, False]])
    fit = xp.call(lambda X, y, include: regx.ols(X, y, include=include), X, y, masks)
    expected = truth(X[:, ::2], y)
    xp.assert_close(fit.coef, [np.insert(expected.coef, 2, 0), [y.mean(), 0, 0, 0]])
    xp.assert_close(fit.f_stat, [expected.f_stat, NAN])
    assert xp.to_numpy(fit.status).tolist() == [0, 0]
    xp.assert_close(fit.predict([1, 5, 2]).mean, [[expected.coef @ [1, 1, 2]], [y.mean()]])


def test_estimability_is_judged_at_the_rounding_of_the_data():
    """Durations are a billionth of the timestamps that they are the difference of."""
    rng = np.random.default_rng(0)
    start, duration = 1.7e12 + 1.5e9 * np.arange(N), rng.integers(100, size=N)
    with pytest.warns(regx.RegxWarning, match="x3"):
        fit = regx.ols(np.column_stack([start, duration, start + duration]), ordinary()[1])
    assert np.isnan(fit.test([0, 0, 1, 0]).f_stat)
    with pytest.warns(regx.RegxWarning, match="not estimable"):
        means = fit.predict([[start[3], 1, start[3] + 100], [start[3], 1, start[3] + 1]]).mean
    assert np.isnan(means).tolist() == [True, False]
    assert np.isfinite(fit.predict().mean).all()
    assert fit.anova(2).df.tolist() == [0, 0, 0, N - 3]


def test_a_contradiction_is_not_hidden_by_a_large_value():
    X, y = ordinary()
    L = [[0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0]]
    tests = regx.ols(X * [1e-9, 1, 1], y).test(L, [[1e9, 1, 2], [1e9, 1, 1]])
    assert np.isnan(tests.f_stat).tolist() == [True, False]


def test_a_wild_row_without_weight_changes_nothing(xp):
    X, y = ordinary()
    w = np.where(np.arange(N) == 0, 0.0, 1.0)
    Q = np.linalg.qr(np.column_stack([w, X])[1:])[0]
    h, e = np.sum(Q**2, axis=1), y[1:] - Q @ (Q.T @ y[1:])
    X[0], y[0] = 1e300, -1e300
    fit = xp.call(calls.weighted, X, y, w)
    xp.assert_close(fit.leverage, [0, *h])
    xp.assert_close(fit.press, np.sum((e / (1 - h)) ** 2))


def test_the_fitted_rows_are_predicted_with_their_own_weights():
    X, y = ordinary()
    w = np.arange(1.0, N + 1)
    fit = regx.ols(X, y, weights=w)
    variance = truth(X, y, w).ss_residual / (N - K - 1) * (1 + fit.leverage) / w
    np.testing.assert_allclose(fit.predict(interval="prediction").std_err ** 2, variance)


def test_default_lags_do_not_count_dropped_rows():
    X, y = ordinary(n=110)
    y[:20] = NAN
    assert regx.ols(X, y, missing="drop", cov="HAC").lags == int(4 * 0.9 ** (2 / 9))


def test_vif_beside_a_column_of_ones_ignores_an_offset():
    X, y = ordinary(k=2)
    fit = regx.ols(np.column_stack([np.ones(N), X + np.array([1e8, 0])]), y, intercept=False)
    np.testing.assert_allclose(fit.vif[1:], 1 / (1 - np.corrcoef(X.T)[0, 1] ** 2), rtol=1e-6)
