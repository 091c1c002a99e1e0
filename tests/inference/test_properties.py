"""What theory demands: definitions computed the slow way, invariances, and the 0/0 cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import regx
from tests.reference.analyst import COVARIANCES, close, numeric_arrays, options

X, Y = numeric_arrays()
N = len(Y)
seeds = st.integers(0, 2**32 - 1)


def sample(seed, n=30, k=3):
    rng = np.random.default_rng(seed)
    X = rng.integers(-50, 50, (n, k)).astype(float)
    return X, np.round(X @ rng.normal(size=k) + rng.normal(size=n) * (5 + abs(X[:, 0])))


def scores(X, y):
    """Each row's contribution to b, from the textbook formula."""
    D = np.column_stack([np.ones(len(y)), X])
    inverse = np.linalg.pinv(D)
    return inverse.T * (y - D @ (inverse @ y))[:, None]


@pytest.mark.parametrize(("n", "lags"), [(30, 0), (30, 29), (16_390, 12), (9000, 1500)])
def test_newey_west_across_blocks_of_rows(n, lags):
    X, y = sample(0, n)
    s = scores(X, y)
    V = s.T @ s
    for j in range(1, lags + 1):
        V += (1 - j / (lags + 1)) * (s[j:].T @ s[:-j] + s[:-j].T @ s[j:])
    close(regx.ols(X, y, cov="HAC", lags=lags).vcov, V)


@pytest.mark.parametrize("count", [7, 20_000])
def test_clusters_across_blocks_of_rows(count):
    n, (X, y) = 50_000, sample(0, 50_000)
    groups, totals = np.arange(n) * 13 % count, np.zeros((count, 4))
    np.add.at(totals, groups, scores(X, y))
    V = totals.T @ totals * count / (count - 1) * (n - 1) / (n - 4)
    close(regx.ols(X, y, cov="cluster", cluster=groups).vcov, V)


@given(seeds, st.sampled_from(COVARIANCES))
def test_units_and_origins_change_no_test(seed, cov):
    X, y = sample(seed)
    moved = X * [2.0**-200, 1, 2.0**150] + [0, 1.7e12, 0], (y + 1e11) * 2.0**300
    a, b = (regx.ols(*data, cov=cov, **options(cov, 30)) for data in ((X, y), moved))
    for statistic in (
        lambda fit: fit.t_stat[1:],
        lambda fit: fit.f_stat,
        lambda fit: fit.anova(3).f_stat,
        lambda fit: fit.influence().dfbetas[:, 1:],
        lambda fit: fit.vif,
        lambda fit: fit.breusch_pagan().statistic,
        lambda fit: fit.durbin_watson,
    ):
        close(statistic(b), statistic(a), atol=1e-11)


@given(seeds, st.integers(0, 29))
def test_influence_is_what_refitting_finds(seed, i):
    X, y = sample(seed)
    fit, others = regx.ols(X, y), regx.ols(np.delete(X, i, 0), np.delete(y, i))
    influence, left_out = fit.influence(), others.predict(X[i], "prediction")
    close(influence.studentized[i], (y[i] - left_out.mean[0]) / left_out.std_err[0], atol=1e-12)
    scale = fit.std_err / fit.sigma * others.sigma
    close(influence.dfbetas[i], (fit.coef - others.coef) / scale, atol=1e-12)


@given(seeds, st.sampled_from(COVARIANCES), st.booleans())
def test_comparing_fits_is_testing_the_restriction(seed, cov, intercept):
    X, y = sample(seed)
    w = 1.0 + np.arange(30) % 3
    large = regx.ols(X, y, weights=w, cov=cov, **options(cov, 30))
    small = regx.ols(X[:, 0] + X[:, 1], y, weights=w, intercept=intercept)
    expected = large.test("x1 = x2, x3 = 0" + ", Intercept = 0" * (not intercept))
    for test in (regx.compare(small, large), regx.compare(large, small)):
        close(list(vars(test).values()), list(vars(expected).values()))


def test_simultaneous_limits():
    fit, new, df = regx.ols(X, Y), X[:6], N - 4
    for interval, method, expected in [
        ("confidence", "bonferroni", stats.t.isf(0.05 / 6, df)),
        ("prediction", "bonferroni", stats.t.isf(0.05 / 6, df)),
        ("confidence", "working_hotelling", np.sqrt(4 * stats.f.isf(0.1, 4, df))),
        ("confidence", "scheffe", np.sqrt(4 * stats.f.isf(0.1, 4, df))),
        ("prediction", "scheffe", np.sqrt(6 * stats.f.isf(0.1, 6, df))),
    ]:
        band = fit.predict(new, interval, 0.9, simultaneous=method)
        close((band.upper - band.mean) / band.std_err, expected)
    for method, expected in [
        ("bonferroni", stats.t.isf(0.05 / 4, df)),
        ("scheffe", np.sqrt(4 * stats.f.isf(0.1, 4, df))),
    ]:
        close((fit.conf_int(0.9, simultaneous=method)[:, 1] - fit.coef) / fit.std_err, expected)


def test_vif_with_a_column_of_ones():
    close(regx.ols(np.c_[X, np.ones(N)], Y, intercept=False).vif[:3], regx.ols(X, Y).vif)


@given(seeds, st.sampled_from([np.float32, np.float64]))
def test_leverage_one(seed, dtype):
    X, y = sample(seed)
    X = np.column_stack([X, X[:, 0] + 3 * (np.arange(30) == 5)]).astype(dtype)
    fit = regx.ols(X, y.astype(dtype))
    influence = fit.influence()
    for values in (influence.standardized, influence.cooks_distance, influence.dfbetas[:, 1]):
        assert np.flatnonzero(~np.isfinite(values)).tolist() == [5]
    assert np.isnan(fit.press)
    for cov in ("HC2", "HC3", "HC4"):
        assert np.flatnonzero(np.isnan(fit.with_cov(cov).std_err)).tolist() == [1, 4]
    assert np.isfinite(fit.with_cov("HC1").std_err).all()


@given(seeds)
def test_the_only_row_off_a_plane_is_infinitely_far_from_it(seed):
    X, _ = sample(seed)
    studentized = regx.ols(X, X @ [0.1, 0.7, -0.3] + (np.arange(30) == 4)).influence().studentized
    assert studentized[4] == np.inf
    assert np.isfinite(np.delete(studentized, 4)).all()


@pytest.mark.parametrize("cov", COVARIANCES)
def test_an_exact_fit(cov):
    fit = regx.ols(X, 0.3 + X @ [0.1, 0, 0.7], cov=cov, **options(cov, N))
    assert (fit.std_err == 0).all()
    close(fit.t_stat, [np.inf, np.inf, np.nan, np.inf])
    close(fit.anova(2).f_stat, [np.inf, np.nan, np.inf, np.nan])
    assert (fit.f_stat, fit.press) == (np.inf, 0)
    undefined = [fit.durbin_watson, fit.breusch_pagan().p_value, fit.jarque_bera().p_value]
    assert np.isnan([*undefined, *fit.influence().standardized]).all()


@pytest.mark.parametrize("cov", COVARIANCES)
def test_a_constant_response_and_no_residual_df(cov):
    assert np.isnan(regx.ols(X, np.full(N, 0.7), cov=cov, **options(cov, N)).f_stat)
    saturated = regx.ols(X[:4], Y[:4], cov=cov, **options(cov, 4))
    assert np.isnan([*saturated.std_err, saturated.f_stat, saturated.press]).all()


@given(seeds, st.sampled_from([np.float32, np.float64]))
def test_too_few_clusters_for_a_joint_test(seed, dtype):
    X, y = (a.astype(dtype) for a in sample(seed))
    fit = regx.ols(X, y, cov="cluster", cluster=np.arange(30) % 3)
    assert np.isnan([fit.f_stat, fit.f_p_value, fit.test("x1, x2, x3").f_stat]).all()
    assert np.isnan(fit.with_cov("cluster", cluster=np.zeros(30)).std_err).all()


def test_predictors_that_only_mark_the_clusters():
    groups = np.arange(N) % 3
    fit = regx.ols(np.eye(3)[groups, 1:], Y, cov="cluster", cluster=groups)
    assert np.isnan([*fit.std_err, *fit.p_value, *fit.vcov.ravel(), fit.f_stat]).all()


def test_residuals_of_one_size_have_no_variance_to_explain():
    x = np.repeat([0.1, 0.4, 0.7, 1.9], 2)
    assert np.isnan(regx.ols(x, 3 * x + [0.3, -0.3] * 4).breusch_pagan().statistic)


def test_a_bad_member_of_a_batch_spoils_only_itself():
    y = np.stack([Y, np.where(np.arange(N) == 2, np.nan, Y)])
    with pytest.warns(regx.RegxWarning, match="1 of 2"):
        fits = regx.ols(X, y, cov="HC3")
    for statistic in (
        lambda fit: fit.std_err,
        lambda fit: fit.f_stat,
        lambda fit: fit.anova(1).sum_sq,
        lambda fit: fit.influence().dffits,
        lambda fit: fit.breusch_pagan().p_value,
    ):
        close(statistic(fits)[0], statistic(regx.ols(X, Y, cov="HC3")))
        assert np.isnan(statistic(fits)[1]).all()


def test_a_model_with_only_an_intercept():
    fit = regx.ols(X[:, :0], Y, cov="HC1")
    close(fit.std_err, [stats.sem(Y)])
    assert fit.vif.shape == fit.gvif.shape == (0,)
    assert fit.anova(3).terms == ("Residual",)
    assert np.isnan([fit.f_stat, fit.breusch_pagan().p_value]).all()
