"""Absorbed effects and instruments on each array library, in batches and under transformations."""

import jax
import numpy as np
import pytest

import regx
from regx.mc.engine import compilation

pytestmark = pytest.mark.filterwarnings("ignore::regx.RegxWarning")

N = 60
RNG = np.random.default_rng(0)
Z, W, Y = RNG.standard_normal((N, 2)), RNG.standard_normal(N), RNG.standard_normal((3, N))
X = np.c_[W, Z.sum(axis=1) + RNG.standard_normal(N)]
UNITS, YEAR = RNG.integers(18, size=(3, N)), RNG.integers(4, size=N)
WEIGHTS = RNG.random(N) * (np.arange(N) != np.argmax(np.bincount(UNITS[0])[UNITS[0]]))


def by_lapack(y, factors, weights=WEIGHTS, instruments=X):
    """The slopes and their classical errors, the residuals, and their df."""
    D = np.hstack([codes[:, None] == np.unique(codes) for codes in factors])
    root = np.sqrt(weights)[:, None]
    design, span = root * np.c_[X, D], root * np.c_[instruments, D]
    inverse = np.linalg.pinv(span @ np.linalg.pinv(span, 1e-10) @ design, 1e-10)
    coef, df = inverse @ (root[:, 0] * y), np.count_nonzero(weights) - np.linalg.matrix_rank(design)
    residuals = y - np.c_[X, D] @ coef
    sigma = np.linalg.norm(root[:, 0] * residuals) / np.sqrt(df)
    return coef[:2], sigma * np.linalg.norm(inverse[:2], axis=1), residuals, df


def everything(fit, new, factors):
    robust, effects = fit.with_cov(cluster=factors[0]), fit.fixed_effects()["absorb2"].values
    band = fit.predict(new, "prediction", absorb=factors)
    rows = fit.fitted, fit.leverage, band.upper, effects
    return *rows, robust.p_value, fit.with_cov("HC3").t_stat, fit.r2, fit.r2_within


@pytest.mark.parametrize("y", [Y[0], Y], ids=["one", "batch"])
def test_effects(eager, y):
    factors = [UNITS[0], YEAR]

    def fitted(X, y, weights):
        return regx.ols(X, y, absorb=factors, weights=weights)

    fit = eager.call(fitted, X, y, WEIGHTS)
    expected = zip(*(by_lapack(own, factors) for own in np.atleast_2d(y)), strict=True)
    for actual, values in zip((fit.coef, fit.std_err, fit.residuals), expected, strict=False):
        eager.assert_close(actual, np.reshape(values, actual.shape), 1e-9, 1e-11)
    on_host = everything(fitted(X, y, WEIGHTS), X, factors)
    for actual, values in zip(everything(fit, eager.asarray(X), factors), on_host, strict=True):
        assert np.isfinite(values).all()
        eager.assert_close(actual, values, 1e-8, 1e-11)


def test_each_member_may_have_its_own_labels(eager):
    fit = eager.call(lambda X, y, *f: regx.ols(X, y, absorb=f), X, Y[0], UNITS, YEAR)
    coef, _, _, df = zip(*(by_lapack(Y[0], [own, YEAR], np.ones(N)) for own in UNITS), strict=True)
    eager.assert_close(fit.coef, coef)
    assert eager.to_numpy(fit.df_resid).tolist() == list(df)


def test_a_bad_member_leaves_the_others_alone(eager):
    spoiled = np.where(np.arange(3)[:, None] == 0, np.nan, Y)
    fit = eager.call(lambda X, y: regx.ols(X, y, absorb=[UNITS[0], YEAR]), X, spoiled)
    assert eager.to_numpy(fit.status).tolist() == [regx.Status.NOT_FINITE, 0, 0]
    sound = (by_lapack(y, [UNITS[0], YEAR], np.ones(N))[0] for y in Y[1:])
    eager.assert_close(fit.coef, [[np.nan] * 2, *sound])


def test_float32(eager):
    arrays = (values.astype(np.float32) for values in (X + 10, Y[0]))
    fit = eager.call(lambda X, y: regx.ols(X, y, absorb=[UNITS[0], YEAR]), *arrays)
    coef, std_err, *_ = by_lapack(Y[0], [UNITS[0], YEAR], np.ones(N))
    eager.assert_close(fit.coef, coef, 0, 1e-5, "float32")
    eager.assert_close(fit.std_err, std_err, 1e-5, 0, "float32")


@pytest.mark.parametrize("y", [Y[0], Y], ids=["one", "batch"])
def test_instruments(eager, y):
    def fitted(X, y, Z, weights):
        options = {"instruments": Z, "absorb": UNITS[0], "weights": weights}
        fit = regx.iv(X[:, 0], y, endog=X[:, 1], **options)
        robust = fit.with_cov(cluster=UNITS[0])
        tests = robust.first_stage.f_stat, robust.anderson_rubin(1).p_value, fit.sargan().p_value
        return fit.coef, fit.std_err, robust.std_err, *tests

    found, on_host = eager.call(fitted, X, y, Z, WEIGHTS), fitted(X, y, Z, WEIGHTS)
    expected = [by_lapack(own, UNITS[:1], instruments=np.c_[W, Z])[:2] for own in np.atleast_2d(y)]
    np.testing.assert_allclose(np.stack(on_host[:2], -2).reshape(-1, 2, 2), expected)
    for actual, values in zip(found, on_host, strict=True):
        assert np.isfinite(values).all()
        eager.assert_close(actual, values, 1e-9)


def test_a_trial_may_draw_its_labels(monkeypatch):
    monkeypatch.setitem(compilation._CPU_OPTIONS, "xla_backend_optimization_level", 0)

    def trial(key):
        drawn = jax.random.randint(key, (), 0, 3)
        unit = jax.numpy.asarray(UNITS * 100)[drawn]
        options = {"instruments": Z, "absorb": [unit, YEAR], "weights": WEIGHTS}
        fit = regx.iv(W, Y[0], endog=X[:, 1], **options)
        return {"drawn": drawn, "coef": fit.coef, "std_err": fit.std_err, "df": fit.df_resid}

    draws = regx.mc.simulate(trial, reps=16, seed=0, progress=False).draws
    drawn = draws["drawn"].astype(int)
    expected = (by_lapack(Y[0], [unit, YEAR], instruments=np.c_[W, Z]) for unit in UNITS[drawn])
    coef, std_err, _, df = zip(*expected, strict=True)
    assert len(set(drawn)) > 1
    np.testing.assert_allclose([draws["coef"], draws["std_err"]], [coef, std_err], rtol=1e-9)
    assert draws["df"].tolist() == list(df)


def test_derivatives_are_right_or_refused():
    torch = pytest.importorskip("torch")
    x, y = torch.tensor(X), torch.tensor(Y[0], requires_grad=True)
    fit = regx.iv(x[:, 0], y, endog=x[:, 1], instruments=torch.tensor(Z), absorb=YEAR)
    fit.coef[1].backward()
    # The estimate is linear in y.
    expected = [by_lapack(unit, [YEAR], np.ones(N), np.c_[W, Z])[0][1] for unit in np.eye(N)]
    np.testing.assert_allclose(y.grad, expected, atol=1e-12)
    with pytest.raises(NotImplementedError, match="several factors has no derivative"):
        regx.ols(x, y, absorb=[UNITS[0], YEAR])
