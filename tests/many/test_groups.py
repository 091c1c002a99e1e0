"""`regx.ols` with `by`."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest

import regx
from regx import Status

from .problems import alone, assert_member, quietly, table

SIZES = [30, 9, 200, 14, 1, 4, 55, 3, 21]


def frame_of(seed=0, sizes=(12, 20, 15), **options):
    X, y, labels, w = table(seed, sizes, 2, **options)
    names = np.array(list("cabdefghij"))[labels]
    frame = pd.DataFrame({"y": y, "a": X[:, 0], "b": X[:, 1], "firm": names})
    return frame.assign(**{} if w is None else {"w": w}).set_axis(np.arange(len(y)) * 10 + 5)


@pytest.mark.parametrize("seed", range(8))
def test_each_group_equals_its_own_fit(seed, route):
    X, y, labels, w = table(
        seed, SIZES, gaps=seed % 2, weights=seed % 4 > 1, shuffle=seed % 3, intercept=seed < 5
    )
    options = {"missing": "drop", "intercept": seed < 5}
    fit = quietly(regx.ols, X, y, by=labels, weights=w, **options)
    assert fit.groups.tolist() == list(range(len(SIZES)))
    assert np.isfinite(fit.t_stat[[0, 2, 6]]).all()
    for g in fit.groups:
        assert_member(fit, g, alone(X, y, w, labels == g, **options))


@pytest.mark.parametrize("seed", range(3))
def test_statistics_of_rows_line_up_with_the_input(seed):
    X, y, labels, w = table(seed, [40, 12, 1500, 25], gaps=seed, weights=seed == 2)
    X = X % 7  # Residuals from huge levels would differ by their rounding.
    fit = regx.ols(X, y, by=labels, weights=w, missing="drop")
    statistics = [
        lambda f: f.fitted,
        lambda f: f.residuals,
        lambda f: f.leverage,
        lambda f: f.influence().dfbetas,
        lambda f: f.predict(interval="confidence").upper,
    ]
    tests = [
        lambda f: f.press,
        lambda f: f.durbin_watson,
        lambda f: f.breusch_pagan().p_value,
        lambda f: f.jarque_bera().statistic,
        lambda f: f.vif,
        lambda f: f.test("x1 = x2").f_stat,
        lambda f: f.anova(2).f_stat[..., :-1],
    ]
    for g in range(4):
        one = alone(X, y, w, labels == g, missing="drop")
        for statistic in statistics:
            np.testing.assert_allclose(statistic(fit)[labels == g], statistic(one)[0], 1e-8, 1e-9)
            assert np.isfinite(statistic(one)).mean() > 0.4
        for test in tests:
            np.testing.assert_allclose(test(fit)[g], test(one)[0], 1e-8, equal_nan=False)


@pytest.mark.parametrize("cov", ["HC1", "HC3", "cluster", "CR3", "newey_west"])
def test_robust_covariances_stay_within_each_group(cov):
    X, y, labels, w = table(1, [60, 45, 2500, 50], weights=True, gaps=True)
    clusters = np.random.default_rng(0).integers(0, 9, len(y))

    def options(rows):
        if cov in ("cluster", "CR3"):
            return {"cov": cov, "cluster": clusters[rows]}
        return {"cov": cov, "lags": 2 if cov == "newey_west" else None}

    fit = regx.ols(X, y, by=labels, weights=w, missing="drop", **options(slice(None)))
    later = fit.with_cov("classical").with_cov(**options(slice(None)))
    np.testing.assert_allclose(later.std_err, fit.std_err, 1e-12, equal_nan=False)
    for g in range(4):
        one = alone(X, y, w, labels == g, missing="drop", **options(labels == g))
        assert_member(fit, g, one, ["std_err", "df_test"])


@pytest.mark.parametrize("cov", ["HC2", "HC3"])
def test_rows_of_high_leverage_within_a_group(cov):
    X, y, labels, _ = table(0, [30, 2500, 25, 20], shuffle=False)
    X[0, 1], X[-20:, 1] = 1e12, np.arange(20) == 3
    fit = regx.ols(X, y, by=labels, cov=cov)
    assert np.isfinite(fit.std_err[:3]).all()
    for g in range(4):
        one = alone(X, y, None, labels == g, cov=cov)
        np.testing.assert_allclose(fit.std_err[g], one.std_err[0], 1e-8)


def test_many_responses_share_the_groups(route):
    X, y, labels, _ = table(2, [30, 9, 50])
    Y = np.stack([y, 2 * X[:, 0], y[::-1]])
    fit = regx.ols(X, Y, by=labels)
    assert (fit.coef.shape, fit.residuals.shape) == ((3, 3, 4), Y.shape)
    for j, g in np.ndindex(3, 3):
        assert_member(fit, (j, g), alone(X, Y[j], None, labels == g))
    assert fit.to_frame().index.names == ["fit", "by", "term"]


def test_on_every_library(eager):
    X, y, labels, w = table(3, [30, 9, 14, 20], 2, weights=True, gaps=True)
    X[labels == 3, 1] = 5.0

    def results(X, y, w):
        fit = quietly(regx.ols, X, y, by=labels, weights=w, missing="drop", cov="HC0")
        return fit.coef, fit.std_err, fit.fitted, fit.log_lik

    expected = results(X, y, w)
    assert np.isnan(expected[0]).sum() == 1
    for found, wanted in zip(eager.call(results, X, y, w), expected, strict=True):
        eager.assert_close(found, wanted, rtol=1e-8)


def test_groups_and_scans_inside_a_simulation():
    X, labels = np.random.default_rng(0).standard_normal((43, 2)), np.arange(43) % 3

    def results(y):
        return {"by": regx.ols(X, y, by=labels).t_stat, "scan": regx.scan(X, y).t_stat}

    def trial(key):
        y = regx.mc.normal(key, (43,))
        return results(y) | {"y": y}

    study = regx.mc.simulate(trial, reps=4, seed=0, progress=False)
    for name, expected in results(np.asarray(study.draws["y"])).items():
        np.testing.assert_allclose(study.draws[name], expected, 1e-9, equal_nan=False)


def test_traced_labels_are_refused():
    with pytest.raises(ValueError, match="fixed data"):
        jax.eval_shape(lambda x, g: regx.ols(x, x, by=g).coef, np.ones(4), np.arange(4))


def test_bad_groups_get_a_status_and_one_warning():
    frame = frame_of(sizes=(12, 2, 15, 6, 9, 3))  # The firms c, a, b, d, e and f.
    frame.loc[frame.firm == "d", "a"] = np.nan
    frame.loc[frame.firm == "b", "b"] = 7.0
    frame.loc[frame.firm == "e", "y"] = 1.5
    with pytest.warns(regx.RegxWarning) as caught:
        fit = regx.ols("y ~ a + b", frame, by="firm")
    (message,) = (str(warning.message) for warning in caught)
    assert "6 of 47 rows were dropped" in message
    assert "1 of 6 groups (the first is d) have no usable rows" in message
    assert "2 of 6 groups (the first is a) have too few rows" in message
    assert "(the first is e) have a constant response" in message
    assert fit.groups.tolist() == list("abcdef")
    bits = [Status.NO_RESIDUAL_DF, Status.ALIASED, 0, Status.NO_ROWS, Status.CONSTANT_RESPONSE]
    assert all(status & bit == bit for status, bit in zip(fit.status, bits, strict=False))
    assert fit.status[2] == 0
    assert fit.n_dropped.tolist() == [0, 0, 0, 6, 0, 0]
    assert np.isnan(fit.coef[3]).all()
    np.testing.assert_array_equal(np.isnan(fit.residuals), frame.firm == "d")
    assert fit.row_labels.equals(frame.index)


def test_nan_in_an_array_spoils_only_its_group():
    X, y, labels, _ = table(0, [10, 12, 14])
    y[np.argmax(labels == 1)] = np.nan
    with pytest.warns(regx.RegxWarning, match="1 of 3 groups .the first is 1. have NaN"):
        assert regx.ols(X, y, by=labels).status.tolist() == [0, Status.NOT_FINITE, 0]
    with pytest.raises(ValueError, match="`y` has NaN in row"):
        regx.ols(X, y, by=labels, missing="raise")


def test_rows_without_a_label():
    X, y, labels, _ = table(0, [10, 12, 14])
    holed = np.where(labels == 1, np.nan, labels)
    with pytest.raises(ValueError, match="`by` has no label in row"):
        regx.ols(X, y, by=holed)
    fit = regx.ols(X, y, by=holed, missing="drop")
    assert fit.groups.tolist() == [0, 2]
    assert_member(fit, 1, alone(X, y, None, labels == 2))
    np.testing.assert_array_equal(np.isnan(fit.fitted), labels == 1)


@pytest.mark.parametrize("convert", [lambda f: f, lambda f: pl.DataFrame(f.to_dict("list"))])
def test_several_columns_make_a_tidy_frame(convert):
    frame = frame_of(sizes=(30, 40, 35)).assign(year=lambda f: 2020 + np.arange(len(f)) % 2)
    frame.loc[frame.index[3], "firm"] = None
    frame["firm"] = frame.firm.astype(object).where(frame.firm.notna(), None)
    fit = quietly(regx.ols, "y ~ a + b", convert(frame), by=["firm", "year"])
    tidy = fit.to_frame()
    assert tidy.index.names == ["firm", "year", "term"]
    assert fit.groups.tolist() == [(firm, year) for firm in "abc" for year in (2020, 2021)]
    own = regx.ols("y ~ a + b", frame.query("firm == 'b' and year == 2021"))
    pd.testing.assert_frame_equal(tidy.loc["b", 2021], own.to_frame(), rtol=1e-9)
    assert regx.ols("y ~ a", convert(frame.dropna()), by="firm^year").groups.equals(fit.groups)
    assert fit.anova().to_frame().index.names == ["firm", "year", "term"]
    np.testing.assert_allclose(quietly(fit.predict, convert(frame)).mean, fit.fitted, 1e-9)


def test_new_rows_are_predicted_by_their_own_group():
    frame = frame_of(weights=True).assign(z=lambda f: f.a / 3)
    formula = "y ~ a + b + offset(z)"
    fit = regx.ols(formula, frame, by="firm", weights="w").without_rows()
    new = frame.iloc[:9].assign(w=2.0, firm=lambda f: f.firm.where(np.arange(9) != 4, "new"))
    with pytest.warns(regx.RegxWarning, match="1 of 9 predictions are NaN .the first is row 4"):
        found = fit.predict(new, "prediction", weights="w").to_frame()
    assert found.index.equals(new.index)
    assert found.iloc[4].isna().all()
    for firm, rows in new.drop(new.index[4]).groupby("firm"):
        own = regx.ols(formula, frame[frame.firm == firm], weights="w")
        expected = own.predict(rows, "prediction", weights="w").to_frame()
        pd.testing.assert_frame_equal(found.loc[rows.index], expected, rtol=1e-9)
    assert fit.predict(new.iloc[:0]).mean.shape == (0,)
    with pytest.raises(ValueError, match="no column 'firm'"):
        fit.predict(new.drop(columns="firm"))


def test_new_arrays_with_and_without_labels():
    X, y, labels, _ = table(0, [10, 12, 14])
    fit = regx.ols(X, y, by=labels)
    every = fit.predict(X[:5])
    assert every.to_frame().index.names == ["by", None]
    own = fit.predict(X[:5], by=labels[:5]).mean
    np.testing.assert_allclose(own, every.mean[labels[:5], np.arange(5)], 1e-9, equal_nan=False)


def test_the_fit_keeps_its_own_rows_and_pickles():
    X, y, labels, _ = table(0, [10, 12, 14], shuffle=False)
    fit, expected = regx.ols(X, y, by=labels), regx.ols(X, y, by=labels).residuals
    X[:], y[:] = 0, 0
    stored = pickle.dumps(fit)
    assert b"regx._" not in stored
    np.testing.assert_array_equal(pickle.loads(stored).residuals, expected)
    assert pickle.loads(pickle.dumps(fit.without_rows())).groups.equals(fit.groups)
    assert jax.tree.structure(pickle.loads(stored)) == jax.tree.structure(fit)


def test_summaries_name_the_groups():
    assert "Least squares for firm = b: y ~ a" in str(regx.ols("y ~ a", frame_of(), by="firm"))
    X, y, labels, _ = table(0, [10] * 40)
    assert "40 least-squares fits by g" in str(regx.ols(X, y, by=pd.Series(labels, name="g")))


def test_memory_follows_the_rows():
    X, y, labels, _ = table(0, [30_000] + [8] * 1000, 2)
    tracemalloc.start()
    assert np.isfinite(regx.ols(X, y, by=labels, cov="HC1").residuals).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * X.nbytes  # Padding each group to the largest would take 800 times.


def test_what_is_not_available_is_refused():
    import dask.array as da

    X, y, labels, _ = table(0, [10, 12])
    fit = regx.ols(X, y, by=labels)
    for call, message in [
        (fit.hat_matrix, "not available for a fit with `by`"),
        (fit.forecast, "needs a fit of regx.rolling"),
        (lambda: regx.compare(fit, fit), "with `by`"),
        (lambda: fit.with_cov("CR2", cluster=np.arange(22) % 4), "CR2"),
        (lambda: fit.predict(interval="confidence", simultaneous="bonferroni"), "not available"),
        (lambda: regx.ols(X, y).predict(X, by=labels), "`by` goes with"),
        (lambda: regx.ols(X, y, by=labels, include=[True] * 3), "`include`"),
        (lambda: regx.ols(da.asarray(X), y, by=labels), "Dask"),
        (lambda: regx.ols(X, y, by=labels[1:]), "one value for each of the 22 rows"),
        (lambda: regx.ols(X, y, by="firm"), "only when the data is a frame"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_clusters_follow_the_rows_that_are_kept():
    frame = frame_of().assign(state=np.arange(47) % 5)
    frame.loc[frame.index[[0, 5, -1]], "a"] = np.nan
    fit = quietly(regx.ols, "y ~ a + b", frame, by="firm", cluster="state")
    for errors, (_, own) in zip(fit.std_err, frame.dropna().groupby("firm"), strict=True):
        expected = regx.ols("y ~ a + b", own, cluster="state").std_err
        np.testing.assert_allclose(errors, expected, equal_nan=False)
