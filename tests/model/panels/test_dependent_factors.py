"""Three or more absorbed factors, whose dummies may depend on each other in any way."""

import jax
import numpy as np
import pytest

import regx
from regx._backend.on_jax.assumptions import safe_if_false
from regx._solve.connections import connect
from regx.mc.engine.jaxprs import digest
from tests.model.panels.test_effects import by_lapack, dummies, passes, quiet  # noqa: F401


def age_period_cohort(ages=6, periods=5):
    age, period = np.indices((ages, periods, 2))[:2].reshape(2, -1)
    return [age, period, period - age + ages - 1]


def trade(countries, years):
    exporter, importer, year = np.indices((countries, countries, years)).reshape(3, -1)
    return [exporter * years + year, importer * years + year, exporter * countries + importer]


def data(n, seed=0):
    rng = np.random.default_rng(seed)
    return rng.standard_normal((n, 2)), rng.standard_normal(n)


def design(seed):
    """Three or four factors: crossed, in separate blocks, or with some rows of a regular plan."""
    rng, n = np.random.default_rng(seed), 120
    if seed % 4 < 2:
        blocks = 100 * rng.integers(1 + seed % 4 * 2, size=n)
        factors = [
            rng.integers(rng.integers(2, 40 - seed % 4 * 28), size=n) + blocks for _ in "abc"
        ]
    else:
        plan = age_period_cohort(20, 12) if seed % 4 == 2 else trade(6, 4)
        factors = list(rng.choice(np.transpose(plan), n).T)
    factors += [rng.integers(5, size=n)] * (seed % 3 == 0)
    weights = rng.lognormal(size=n) * (rng.random(n) < 0.85) if seed % 5 < 2 else None
    return [factors[f] for f in rng.permutation(len(factors))], weights


def estimable(factors, new, used):
    """Whether each new row of dummies is a combination of the used rows."""
    both = dummies([np.r_[pair] for pair in zip(factors, new, strict=True)])
    D, rows = both[: len(used)][used], both[len(used) :]
    return np.abs(rows - rows @ np.linalg.pinv(D, 1e-10) @ D).max(axis=1) < 1e-8


@quiet
@pytest.mark.usefixtures("passes")
def test_the_rank_and_what_is_estimable_are_those_of_the_dummies():
    for seed in range(30):
        (factors, weights), (X, y) = design(seed), data(120, seed)
        fit = regx.ols(X, y, absorb=factors, weights=weights)
        coef, residuals, std_err, df = by_lapack(X, y, factors, weights)
        assert fit.df_resid == df
        np.testing.assert_allclose([fit.coef, fit.std_err], [coef, std_err], rtol=1e-8)
        used = np.full(120, True) if weights is None else weights > 0
        expected = np.where(estimable(factors, factors, used), residuals, np.nan)
        np.testing.assert_allclose(fit.residuals, expected, atol=1e-8)
        new = [np.roll(factors[0], 1), *factors[1:]]
        mean = fit.predict(X, absorb=new).mean
        np.testing.assert_array_equal(~np.isnan(mean), estimable(factors, new, used))


def test_age_period_and_cohort():
    factors, (X, y) = age_period_cohort(), data(60)
    fit, smaller = (regx.ols(X, y, absorb=own) for own in (factors, factors[:2]))
    assert fit.df_resid == 60 - 2 - (6 + 5 + 10 - 3)
    test, sse = regx.compare(smaller, fit), [np.sum(f.residuals**2) for f in (smaller, fit)]
    assert test.df_num == 10 - 2
    np.testing.assert_allclose(test.f_stat, (sse[0] / sse[1] - 1) * 40 / 8)
    np.testing.assert_allclose(fit.leverage.sum(), 20)
    with pytest.warns(regx.RegxWarning, match="1 of 2 predictions are NaN"):
        mean = fit.without_rows().predict(X[:2], absorb=[[0, 0], [0, 0], [5, 6]]).mean
    np.testing.assert_allclose(mean, [fit.fitted[0], np.nan])
    with pytest.warns(regx.RegxWarning, match="one of many solutions"):
        effects = fit.fixed_effects().values()
    level = sum(own.values[codes] for own, codes in zip(effects, factors, strict=True))
    np.testing.assert_allclose(X @ fit.coef + level, fit.fitted)


def test_large_panels():
    """Each country but one, in each role, and each year take a degree of freedom."""
    X, y = data(40 * 40 * 12)
    fit = regx.ols(X, y, absorb=trade(40, 12))
    assert fit.df_resid == 39 * 39 * 11 - 2
    worker, year = np.divmod(np.arange(len(y)), 12)
    firm = np.random.default_rng(0).integers(300, size=len(y))
    usual = [worker, firm, year]
    for factors, rank in (usual, 1600 + 299 + 11), ([*usual, year + worker % 9], 1910 + 18):
        assert regx.ols(X, y, absorb=factors).df_resid == len(y) - 2 - rank


def test_a_search_that_gives_up_says_so(monkeypatch):
    monkeypatch.setattr("regx._backend.on_numpy.elimination.MOST_CONSTRAINTS", 4)
    rng, (X, y) = np.random.default_rng(0), data(800)
    factors = [rng.permutation(800) % 200 for _ in range(3)]
    with pytest.warns(regx.RegxWarning, match="too large and too sparse"):
        assert regx.ols(X, y, absorb=factors).df_resid == 800 - 2 - 598


@quiet
def test_every_library(eager):
    factors, (X, y) = age_period_cohort(), data(60)
    weights = np.c_[np.ones(60), factors[2] > 0].T
    fit = eager.call(lambda X, y, w: regx.ols(X, y, absorb=factors, weights=w), X, y, weights)
    expected = [by_lapack(X, y, factors, own)[3] for own in weights]
    assert eager.to_numpy(fit.df_resid).tolist() == expected
    mean = fit.predict(eager.asarray(X[:2]), absorb=[[0, 0], [0, 0], [5, 6]]).mean
    assert np.isnan(eager.to_numpy(mean)).tolist() == [[False, True]] * 2


def test_traced_labels():
    (age, period, cohort), (X, y) = age_period_cohort(), data(60)
    thirds = np.stack([cohort, cohort, np.arange(60) % 7])

    def df_resid(third):
        return 60 - 2 - connect((*fixed, third), None, like, counts=(60,) * 3)[0].rank

    fixed, like = map(jax.numpy.asarray, (age, period)), jax.numpy.zeros(())
    df = jax.jit(jax.vmap(df_resid))(thirds)
    assert df.tolist() == [by_lapack(X, y, [age, period, own])[3] for own in thirds]


def test_weights_under_the_vmap_of_pytorch():
    torch, factors, (X, y) = pytest.importorskip("torch"), age_period_cohort(), data(60)
    weights = np.c_[np.ones(60), factors[2] > 0].T

    def errors(w):
        return regx.ols(torch.tensor(X), torch.tensor(y), absorb=factors, weights=w).std_err

    expected = [by_lapack(X, y, factors, own)[2] for own in weights]
    np.testing.assert_allclose(torch.vmap(errors)(torch.tensor(weights)), expected)


def test_a_study_with_weights_compiles_no_fallbacks():
    factors = age_period_cohort()
    traced = jax.make_jaxpr(
        lambda w: connect(tuple(map(jax.numpy.asarray, factors)), w, w[0], counts=(6, 5, 10))
    )(np.ones(60)).jaxpr
    assert safe_if_false(traced)
    assert "pure_callback" not in digest(traced).hidden
    assert digest(traced).hidden  # A callback cannot be stored on disk.
