"""Two-stage least squares on awkward data, and each thing that such a fit offers or refuses."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest

import regx
from regx import mc


def problem(n=120, seed=0):
    """W (n, 1), y, X (n, 1) and Z (n, 3)."""
    rng = np.random.default_rng(seed)
    W, Z, error = rng.standard_normal((n, 1)), rng.standard_normal((n, 3)), rng.standard_normal(n)
    X = (Z @ [1, 0.5, 0] + W[:, 0] + error + rng.standard_normal(n))[:, None]
    return W, 1 + W[:, 0] + 2 * X[:, 0] + error, X, Z


def frame(seed=0):
    W, y, X, Z = problem(seed=seed)
    data = pd.DataFrame(np.c_[y, W, X, Z], columns=["y", "w", "x", "z1", "z2", "z3"])
    return data.assign(g=np.arange(len(y)) % 12, kind=np.where(data.z1 > 0, "high", "low"))


def by_lapack(W, y, X, Z):
    """The coefficients, residuals and classical errors. W holds any constant."""
    design, instruments = np.c_[W, X], np.c_[W, Z]
    inverse = np.linalg.pinv(instruments @ np.linalg.lstsq(instruments, design)[0])
    residuals = y - design @ inverse @ y
    sigma = np.linalg.norm(residuals) / np.sqrt(len(y) - design.shape[1])
    return inverse @ y, residuals, sigma * np.linalg.norm(inverse, axis=1)


ONES = np.ones((120, 1))


def test_every_way_to_give_the_data():
    (W, y, X, Z), data = problem(), frame()
    coef, residuals, std_err = by_lapack(np.c_[ONES, W], y, X, Z)
    z, polars = ["z1", "z2", "z3"], pl.DataFrame(data.to_dict("list"))
    labelled = data.set_axis(data.index + 500)
    fits = [
        regx.iv("y ~ w + [x ~ z1 + z2 + z3]", data),
        regx.iv("y ~ [x ~ z1 + z2 + z3] + w", data=polars),
        regx.iv(labelled[["w"]], labelled.y, endog=labelled.x[::-1], instruments=labelled[z]),
        regx.iv(polars["w"], polars["y"], endog=polars["x"], instruments=polars[z]),
        regx.iv(W, y, endog=X, instruments=data[z], names=["w", "x"]),
        regx.iv(W[:, 0].tolist(), y[:, None], endog=X[:, 0], instruments=Z, names=["w", "x"]),
    ]
    for fit in fits:
        assert (fit.names, fit.first_stage.names) == (("Intercept", "w", "x"), ("x",))
        np.testing.assert_allclose([fit.coef, fit.std_err], [coef, std_err], rtol=1e-11)
        np.testing.assert_allclose(fit.predict(data[["x", "w"]]).mean, y - residuals)
    W[:], y[:], X[:] = 0, 0, 0
    np.testing.assert_allclose(fits[-1].residuals, residuals)
    factor = regx.iv(None, data.y, endog=data.x, instruments=data.kind)
    means = data.groupby("kind")[["y", "x"]].mean().diff().iloc[1]
    np.testing.assert_allclose(factor.coef[1], means.y / means.x)  # Wald's estimator.


def test_models_without_an_intercept():
    W, y, X, Z = problem()
    groups = np.c_[Z[:, 2] > 0, Z[:, 2] <= 0].astype(float)
    for own, centre in (W, 0), (groups, y.mean()):
        fit = regx.iv(own, y, endog=X, instruments=Z, intercept=False)
        coef, residuals, std_err = by_lapack(own, y, X, Z)
        np.testing.assert_allclose([fit.coef, fit.std_err], [coef, std_err])
        np.testing.assert_allclose(fit.r2, 1 - np.sum(residuals**2) / np.sum((y - centre) ** 2))
    usual = regx.iv(groups[:, 0], y, endog=X, instruments=Z)
    np.testing.assert_allclose(
        [fit.f_stat, fit.r2_adj], [usual.f_stat, usual.r2_adj], equal_nan=False
    )


def test_the_first_stage_and_its_test_at_many_values():
    W, y, X, Z = problem()
    fit, stage = regx.iv(W, y, endog=X, instruments=Z), regx.ols(np.c_[W, Z], X[:, 0])
    np.testing.assert_allclose(
        fit.first_stage.coef[0], np.linalg.lstsq(np.c_[ONES, W, Z], X)[0][2:, 0]
    )
    np.testing.assert_allclose(fit.first_stage.std_err[0], stage.std_err[2:], equal_nan=False)
    np.testing.assert_allclose(
        fit.first_stage.r2_partial, 1 - stage.ss_residual / regx.ols(W, X[:, 0]).ss_residual
    )
    values, cluster = np.array([1.5, 2, 2.5]), np.arange(120) % 12
    for options in {}, {"cluster": cluster}, {"cov": "CR2", "cluster": cluster}:
        direct = regx.ols(np.c_[W, Z], y - values[:, None] * X[:, 0], **options).test(np.eye(5)[2:])
        found = fit.with_cov(**options).anderson_rubin(values)
        np.testing.assert_allclose(found.p_value, direct.p_value, equal_nan=False)
    with pytest.raises(ValueError, match="an entry for each endogenous"):
        regx.iv(None, y, endog=np.c_[W, X], instruments=Z).anderson_rubin([1, 2, 3])


def test_weak_and_badly_scaled_instruments_keep_their_digits():
    for seed in range(5):
        W, y, X, Z = problem(40, seed)
        Z = Z[:, 2:]
        X = X - Z * np.linalg.lstsq(np.c_[ONES[:40], W, Z], X)[0][2] + 1e-5 * Z + 1e3
        Z, W = Z * 1e-30, W + 1e4
        with mpmath.workdps(120):
            A, B = (mpmath.matrix(np.c_[ONES[:40], W, v].tolist()) for v in (Z, X))
            exact = np.array(((A.T * B) ** -1 * A.T * mpmath.matrix(y)).tolist(), float)[:, 0]
        np.testing.assert_allclose(regx.iv(W, y, endog=X, instruments=Z).coef, exact, rtol=1e-9)


def test_redundant_columns():
    W, y, X, Z = problem()
    coef, _, std_err = by_lapack(np.c_[ONES, W], y, X, Z)
    fit = regx.iv(W, y, endog=X, instruments=np.c_[Z, Z[:, 0] - W[:, 0]])
    np.testing.assert_allclose([fit.coef, fit.std_err], [coef, std_err])
    assert (fit.first_stage.df_num, fit.sargan().df, fit.status) == ([3], 2, 0)
    with pytest.warns(regx.RegxWarning, match="Aliased: x2, x4"):
        fit = regx.iv(np.c_[W, W / 3], y, endog=np.c_[X, X + W], instruments=Z)
    np.testing.assert_allclose(fit.coef[[0, 1, 3]], coef)
    own = regx.iv(W, y, endog=X, instruments=X)  # A predictor that is its own instrument.
    np.testing.assert_allclose(own.coef, np.linalg.lstsq(np.c_[ONES, W, X], y)[0])
    assert own.first_stage.f_stat == np.inf
    assert np.isnan(own.sargan().p_value)
    assert regx.iv(W, 1 + X[:, 0] / 3, endog=X, instruments=Z).status == regx.Status.EXACT_FIT


def test_too_few_instruments_are_counted():
    data, (W, y, X, Z) = frame(), problem()
    with pytest.raises(ValueError, match=r"2 endogenous predictors \(x, w\) and 1 excluded"):
        regx.iv("y ~ [x + w ~ z1]", data)
    with pytest.raises(ValueError, match="only 0 of the 1 excluded instruments vary"):
        regx.iv("y ~ w + [x ~ I(g / 7)] | g", data)
    unrelated = regx.ols(np.c_[W, X], Z[:, 2]).residuals[:, None]
    unrelated = regx.ols(W, unrelated[:, 0]).residuals[:, None]
    with pytest.raises(ValueError, match="not identified"):
        regx.iv(W, y, endog=X, instruments=unrelated)
    with pytest.warns(regx.RegxWarning, match="1 of 2 fits.*too few useful instruments"):
        fit = regx.iv(W, y, endog=X, instruments=np.stack([2 * W, Z[:, :1]]))
    assert fit.status.tolist() == [regx.Status.NOT_IDENTIFIED, 0]
    expected = [[np.nan] * 3, by_lapack(np.c_[ONES, W], y, X, Z[:, :1])[0]]
    np.testing.assert_allclose(fit.coef, expected)


def test_gaps_offsets_and_bad_input():
    data, (W, y, X, Z) = frame(), problem()
    spoiled = np.where(np.arange(120)[:, None] == 0, [0, np.nan, 0], Z)
    fit = regx.iv(W, y, endog=X, instruments=spoiled, missing="drop", offset=Z[:, 0], cov="HC3")
    rest = regx.iv("y ~ w + offset(z1) + [x ~ z1 + z2 + z3]", data[1:], cov="HC3")
    np.testing.assert_allclose(
        fit.coef, by_lapack(np.c_[ONES, W][1:], (y - Z[:, 0])[1:], X[1:], Z[1:])[0]
    )
    np.testing.assert_allclose(fit.fitted, [np.nan, *y[1:] - rest.residuals])
    np.testing.assert_allclose(fit.first_stage.f_stat, rest.first_stage.f_stat, equal_nan=False)
    np.testing.assert_allclose(fit.std_err, rest.std_err, equal_nan=False)
    for message, call in {
        r"NaN in row 0, column \d \(z2\)": lambda: regx.iv(W, y, endog=X, instruments=spoiled),
        "`instruments` must have shape": lambda: regx.iv(W, y, endog=X, instruments=Z.T),
        "no endogenous predictor": lambda: regx.iv("y ~ x", data),
        "Fit it with regx.iv": lambda: regx.ols("y ~ [x ~ z1]", data),
        "w is in two of them": lambda: regx.iv(data.w, y, endog=X, instruments=data[["w", "z1"]]),
        "Pass `endog` and `instruments`": lambda: regx.iv(W, y),
        "needs instruments": lambda: regx.ols(W, y).sargan(),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_what_belongs_to_least_squares_is_refused():
    data = frame()
    fit = regx.iv("y ~ w + [x ~ z1 + z2]", data)
    for call in [
        *(lambda name=name: getattr(fit, name) for name in ("log_lik", "aic", "bic", "press")),
        *(fit.anova, fit.influence, fit.hat_matrix, fit.breusch_pagan),
        lambda: regx.compare(fit, regx.ols("y ~ w", data)),
        lambda: mc.bootstrap(fit, reps=9),
    ]:
        with pytest.raises(ValueError, match="this is a two-stage fit"):
            call()


@pytest.mark.parametrize("options", [{}, {"cluster": "g"}, {"cov": "CR2", "cluster": "g"}])
def test_pickles_with_and_without_rows(options):
    data = pd.concat([frame(seed) for seed in range(20)], ignore_index=True)
    fit = regx.iv("y ~ w + [x ~ z1 + z2] | g", data, **options)
    whole, small = pickle.dumps(fit), pickle.dumps(fit.without_rows())
    assert len(small) < len(data) * 6
    for copy in map(pickle.loads, (whole, small)):
        assert (str(copy), repr(copy.first_stage)) == (str(fit), repr(fit.first_stage))
        np.testing.assert_allclose(copy.predict(data).mean, fit.fitted, equal_nan=False)
    assert str(fit).startswith("Two-stage least squares")
    assert "First-stage F for x" in str(fit)
    assert "NaN" not in str(fit)
