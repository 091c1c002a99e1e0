import functools
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regx
from regx import mc
from regx._inference.covariance import CLASSICAL
from regx._inference.covariance.hc import HC
from regx.mc.resampling import choices, refits

from .resamples import CLUSTERS, REPS, SEED, N, assert_rate, chosen, data, p_value

pytestmark = pytest.mark.usefixtures("unoptimised")

X, y = data()
RUN = {"reps": REPS, "seed": SEED}


def fitted(X, y, cov, cluster=CLUSTERS):
    return regx.ols(X, y, cov=cov, cluster=cluster if cov == "cluster" else None)


def refitted(method, cov, base):
    """Each resample of `base`, made as a textbook says and fitted by `ols`."""
    e = base.residuals
    if method == "wild":
        by_cluster = cov == "cluster"
        signs = chosen("signs", 12)[:, CLUSTERS] if by_cluster else chosen("signs", N)
        e = e if by_cluster else e / np.sqrt(1 - base.leverage)
        return [fitted(X, base.fitted + v * e, cov) for v in signs]
    if method == "residual":
        e = e * np.sqrt(N / base.df_resid)
        return [fitted(X, base.fitted + e[rows], cov) for rows in chosen("indices", N)]
    if cov != "cluster":
        return [fitted(X[rows], y[rows], cov) for rows in chosen("indices", N)]
    fits = []
    for picks in chosen("indices", 12):
        members = [np.flatnonzero(pick == CLUSTERS) for pick in picks]
        rows, labels = np.concatenate(members), np.repeat(range(12), list(map(len, members)))
        fits.append(fitted(X[rows], y[rows], cov, labels))
    return fits


@pytest.mark.parametrize(
    ("method", "cov"),
    [
        ("wild", "HC3"),
        ("wild", "cluster"),
        ("residual", "classical"),
        ("pairs", "classical"),
        ("pairs", "HC4"),
        ("pairs", "cluster"),
    ],
)
def test_each_draw_is_the_fit_of_its_resample(method, cov):
    fit = fitted(X, y, cov)
    result, fits = mc.bootstrap(fit, method, **RUN), refitted(method, cov, fit)
    assert_allclose(result.draws, [f.coef for f in fits], rtol=1e-9, atol=1e-11)
    t = [(f.coef - fit.coef) / f.std_err for f in fits]
    assert_allclose(result.t_draws, t, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "HC2", "HC5"])
def test_other_covariances_are_those_of_ols(cov):
    Q = np.linalg.qr(X)[0]
    t = jax.jit(lambda: refits.of_rows(Q, np.eye(3), y[None], cov=HC(cov), joint=False).t_stat())()
    assert_allclose(t[0], regx.ols(Q, y, intercept=False, cov=cov).t_stat, rtol=1e-10)


@pytest.mark.parametrize(
    ("method", "cov"), [("wild", "HC3"), ("wild", "cluster"), ("pairs", "classical")]
)
def test_p_value_counts_the_refitted_statistics(method, cov):
    fit, L = fitted(X, y, cov), np.eye(4)[2:]
    if method == "pairs":
        draws = [f.test(L, fit.coef[2:]).f_stat for f in refitted(method, cov, fit)]
    else:
        draws = [f.test(L).f_stat for f in refitted(method, cov, regx.ols(X[:, 0], y))]
    result = mc.bootstrap_test(fit, "x2 = 0, x3 = 0, x2 = x3", method=method, **RUN)
    assert result.df_num == 2
    assert_allclose(result.f_stat, fit.test(L).f_stat, rtol=1e-12)
    assert result.p_value == result.p_adjusted == p_value(draws, result.f_stat)
    assert min(draws) < result.f_stat < max(draws)


def test_standard_errors_tend_to_their_closed_forms():
    reps = 200_000
    for method, cov, limit in [("wild", "HC3", "HC2"), ("residual", "classical", "classical")]:
        result = mc.bootstrap(fitted(X, y, cov), method, reps=reps)
        expected = fitted(X, y, limit).std_err
        assert_allclose(result.std_err, expected, rtol=4.5 / np.sqrt(2 * reps))
        assert np.all(abs(result.bias) < 4.5 * expected / np.sqrt(reps))


@pytest.mark.parametrize(
    ("name", "third", "fourth"), [("rademacher", 0, 1), ("webb", 0, 7 / 6), ("mammen", 1, 2)]
)
def test_multipliers_have_their_moments(name, third, fourth):
    v = np.asarray(jax.jit(choices.MULTIPLIERS[name], static_argnums=1)(jax.random.key(0), 100_001))
    for order, moment in enumerate([0, 1, third, fourth], 1):
        assert abs(np.mean(v**order) - moment) <= 4.5 * stats.sem(v**order)


@pytest.mark.parametrize("responses", [1, 2, 6])
def test_multipliers_other_than_signs_change_the_squares(responses):
    Q, Y, v = np.linalg.qr(X)[0], data(responses=(responses,))[1], np.linspace(-1, 2, N)
    fit = functools.partial(refits.of_rows, cov=CLASSICAL, joint=False)
    t = jax.jit(lambda: fit(Q, np.eye(3), Y, factors=v).t_stat())()
    assert_allclose(t, regx.ols(Q, Y * v, intercept=False).t_stat, rtol=1e-10)


def test_limits_are_order_statistics():
    result = mc.bootstrap(fitted(X, y, "HC3"), reps=999)
    b, t = (np.sort(draws, axis=0)[[49, 949]].T for draws in (result.draws, result.t_draws))
    coef, std_err = result.coef[:, None], fitted(X, y, "HC3").std_err[:, None]
    assert_array_equal(result.conf_int(0.9, kind="percentile"), b)
    assert_allclose(result.conf_int(0.9, kind="basic"), 2 * coef - b[:, ::-1])
    assert_allclose(result.conf_int(0.9), coef - std_err * t[:, ::-1])
    assert np.isnan(result.conf_int(0.999)).all()


def simulated(count, seed, *, unequal=False, clustered=False):
    """Independent data sets on one design, in which x2 has no effect."""
    rng = np.random.default_rng(seed)
    errors = rng.normal(size=(count, N))
    if clustered:
        errors += rng.normal(size=(count, 12))[:, CLUSTERS]
    return X[:, 0] + errors * (np.sqrt(0.5 + X[:, 1] ** 2) if unequal else 1)


@pytest.mark.parametrize(
    ("method", "cov", "options"),
    [
        ("residual", "classical", {}),
        ("wild", "HC3", {"unequal": True}),
        ("wild", "cluster", {"clustered": True}),
    ],
)
def test_size_is_nominal(method, cov, options, optimised):
    # The responses of one call share its draws, so several seeds average over them.
    rejections = [
        mc.bootstrap_test(
            fitted(X, simulated(100, seed, **options), cov),
            "x2 = 0",
            method=method,
            reps=199,
            seed=seed,
        ).p_value
        <= 0.05
        for seed in range(40)
    ]
    assert_rate(rejections, 0.05)


def test_pairs_has_nominal_size_and_coverage_in_a_large_sample(optimised):
    rejected, covered = [], []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 1, 200)
        fit = regx.ols(x, x + (0.5 + abs(x)) * rng.normal(size=(40, 200)), cov="HC3")
        run = {"method": "pairs", "reps": 199, "seed": seed}
        rejected.append(mc.bootstrap_test(fit, "x1 = 1", **run).p_value <= 0.05)
        lower, upper = mc.bootstrap(fit, **run).conf_int()[:, 1].T
        covered.append((lower < 1) & (upper > 1))
    assert_rate(rejected, 0.05)
    assert_rate(covered, 0.95)


def test_resamples_that_lose_rank_are_counted():
    marked = np.column_stack([X[:, :2], np.arange(N) < 2])
    result = mc.bootstrap(regx.ols(marked, y), "pairs", **RUN)
    lost = (chosen("indices", N) >= 2).all(axis=1)
    assert lost.any()
    assert_array_equal(np.isnan(result.draws).T, [lost] * 4)
    assert_array_equal(result.n_failed, [lost.sum()] * 4)
    assert_allclose(result.std_err, result.draws[~lost].std(axis=0, ddof=1))
    assert f"{lost.sum()} draws failed" in repr(result)
    test = mc.bootstrap_test(regx.ols(marked, y), "x1 = 0, x2 = 0", method="pairs", **RUN)
    assert test.n_failed == lost.sum()


@pytest.mark.parametrize("method", ["wild", "pairs", "residual"])
def test_a_coefficient_that_rests_on_one_row_gets_no_narrow_limits(method):
    fit = regx.ols(np.column_stack([X[:, :2], np.arange(N) == 4]), y)
    std_err = mc.bootstrap(fit, method, reps=4000).std_err
    assert np.isfinite(std_err[:3]).all()
    assert_allclose(std_err[3], fit.std_err[3] if method == "residual" else np.nan, rtol=0.1)


def test_draws_depend_only_on_the_seed(compilations):
    fit = fitted(X, y, "HC3")
    first = mc.bootstrap(fit, **RUN)
    assert_allclose(mc.bootstrap(fit, reps=99, seed=SEED, chunk=8).draws[:REPS], first.draws)
    compilations.clear()
    assert not np.allclose(mc.bootstrap(fit, reps=REPS, seed=1).draws, first.draws)
    mc.bootstrap(fitted(*data(1), "HC3"), reps=5000)
    assert compilations == []


def test_every_library_gives_the_same(eager):
    fit, plain = regx.ols(eager.asarray(X), eager.asarray(y)), regx.ols(X, y)
    assert_allclose(*(mc.bootstrap(f, "residual", **RUN).draws for f in (fit, plain)), rtol=1e-9)
    test = mc.bootstrap_test(fit, eager.asarray(np.eye(4)[2:]), method="pairs", **RUN)
    assert_allclose(test.f_stat, plain.test("x2 = 0, x3 = 0").f_stat, rtol=1e-9)


def test_float32_data_is_resampled_in_float64():
    narrow = X.astype("float32"), y.astype("float32")
    fits = regx.ols(*narrow), regx.ols(*(a.astype(float) for a in narrow))
    assert_allclose(*(mc.bootstrap(f, "residual", **RUN).draws for f in fits), rtol=1e-12)


def test_weights_are_a_transformed_model_without_its_empty_rows():
    w = np.linspace(0.5, 4, N)
    padded = np.vstack([X[:2], X]), np.r_[1e6, -1e6, y]
    weighted = regx.ols(*padded, weights=np.r_[0, 0, w], cov="HC3")
    D = np.column_stack([np.ones(N), X]) * np.sqrt(w)[:, None]
    plain = regx.ols(D, y * np.sqrt(w), intercept=False, cov="HC3")
    assert_allclose(mc.bootstrap(weighted, **RUN).t_draws, mc.bootstrap(plain, **RUN).t_draws)


def test_formula_with_an_aliased_column_and_dropped_rows():
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=y, g=CLUSTERS, twice=2 * X[:, 0])
    frame = pd.concat([frame[:1].assign(y=np.nan, g=99), frame], ignore_index=True)
    with pytest.warns(UserWarning, match="twice"):
        fit = regx.ols("y ~ a + twice + b + c", frame, cov="cluster", cluster="g")
    result, plain = mc.bootstrap(fit, **RUN), fitted(X, y, "cluster")
    table = result.to_frame()
    assert table.loc["twice"].isna().sum() == 5
    assert_allclose(table.drop("twice"), mc.bootstrap(plain, **RUN).to_frame())
    test = mc.bootstrap_test(fit, "a + 2 * twice = 0.4, b = 0", **RUN)
    assert test.p_value == mc.bootstrap_test(plain, "x1 = 0.4, x2 = 0", **RUN).p_value
    with pytest.raises(ValueError, match="aliased"):
        mc.bootstrap_test(fit, "a = 0")


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_units_and_origin_change_nothing(unit):
    base, moved = fitted(X, y, "HC3"), fitted(X + 1e6, y * unit, "HC3")
    expected = mc.bootstrap(base, **RUN).std_err[1:]
    assert_allclose(mc.bootstrap(moved, **RUN).std_err[1:] / unit, expected, rtol=1e-8)
    one, other = (mc.bootstrap_test(f, "x2 = 0, x3 = 0", **RUN).p_value for f in (base, moved))
    assert one == other


def test_exact_fit():
    fit = regx.ols(X, 1 + X[:, 0], cov="HC3")
    result = mc.bootstrap(fit, **RUN)
    assert_array_equal(result.std_err, 0)
    assert_allclose(result.conf_int(0.9), np.transpose([[1, 1, 0, 0]] * 2), atol=1e-12)
    assert np.isnan(mc.bootstrap_test(fit, "x2 = 0, x3 = 0", **RUN).p_value)
    assert mc.bootstrap_test(fit, "x1 = 0, x3 = 0", **RUN).p_value == 1 / (1 + REPS)


def test_few_clusters_get_six_points():
    fit = fitted(X, y, "cluster", CLUSTERS % 5)
    result = mc.bootstrap(fit, reps=999)
    assert "Webb" in result.method
    assert len(np.unique(result.draws[:, 1])) > 2**5


def test_table_keeps_names_as_text():
    result = mc.bootstrap(regx.ols(X, y, cov="HC3", names=["<b>", "b", "c"]), **RUN)
    assert "&lt;b&gt;" in result._repr_html_()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    assert list(result.to_frame()) == ["coef", "bias", "std_err", "lower", "upper", "n_failed"]


@pytest.mark.parametrize(
    ("fit", "options", "message"),
    [
        (regx.ols(X, y), {"method": "jackknife"}, "`method` must be one of"),
        (regx.ols(X, y), {"multipliers": "two"}, "`multipliers` must be one of"),
        (regx.ols(X, y), {"method": "pairs", "multipliers": "webb"}, 'for method="wild"'),
        (regx.ols(X, y), {"reps": 0}, "reps must be"),
        (regx.ols(X, y, cov="newey_west"), {}, "lose their correlation"),
        (fitted(X, y, "cluster"), {"method": "residual"}, "keep clusters whole"),
        (regx.ols(np.stack([X, X]), y), {}, "one design"),
        (regx.ols(X, [y, y], weights=[np.ones(N), 1 + y**2]), {}, "one design"),
    ],
)
def test_refusals(fit, options, message):
    with pytest.raises(ValueError, match=message):
        mc.bootstrap(fit, **options)
    with pytest.raises(ValueError, match=message):
        mc.bootstrap_test(fit, "x1 = 0", **options)


def test_too_many_draws_and_overwritten_data_are_refused(uncopied):
    with pytest.raises(MemoryError, match="fewer"):
        mc.bootstrap(fitted(X, y, "HC3"), reps=10**13)
    mine = y.copy()
    fit = regx.ols(X, mine)
    mine *= 2
    with pytest.raises(RuntimeError, match="changed after the fit"):
        mc.bootstrap(fit)
