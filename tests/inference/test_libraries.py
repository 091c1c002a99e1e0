"""R's numbers on every array library, alone, in a batch, and under vmap and grad."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import regx
from regx._backend.on_jax.assumptions import allow_assumptions
from tests.reference.analyst import GENERATED, MODELS, close, numeric_arrays, options, weights

X, Y = numeric_arrays()
N = len(Y)
ROBUST = ("HC1", "HC4", "cluster", "newey_west")


def statistics(X, y, w, groups, **fitting):
    fit = regx.ols(X, y, weights=w, **fitting)
    influence, results = fit.influence(), {}
    for cov in ROBUST:
        robust = fit.with_cov(cov, **{"cluster": groups} if cov == "cluster" else options(cov, N))
        results[cov] = robust.std_err
        results[f"{cov} F"] = robust.f_stat
    return results | {
        "type2": fit.with_cov("HC3").anova(2).f_stat[..., :3],
        "type1": fit.anova(1).sum_sq,
        "shifted": robust.test("2 * x3 = 0.1").f_stat,
        "studentized": influence.studentized[..., :3],
        "dfbetas": influence.dfbetas[..., :3, :],
        "press": fit.press,
        "vif": fit.vif,
        "durbin_watson": fit.durbin_watson,
        "koenker": fit.breusch_pagan().statistic,
        "jarque_bera": fit.jarque_bera().statistic,
    }


def from_r(weighting):
    r = MODELS["numeric"][weighting]
    return {
        **{cov: r["cov"][cov]["std_err"] for cov in ROBUST},
        **{f"{cov} F": r["cov"][cov]["overall"][0] for cov in ROBUST},
        **{name: r[name] for name in ("press", "vif", "durbin_watson")},
        **{name: r[name][:3] for name in ("studentized", "dfbetas")},
        **{name: r[name][0] for name in ("koenker", "jarque_bera")},
        "type2": r["cov"]["HC3"]["type2"],
        "type1": r["anova"][0]["sum_sq"],
        "shifted": r["cov"]["newey_west"]["shifted"][0],
    }


GROUPS = 10 * (np.arange(N) % 17) - 30
BATCH = np.stack([np.ones(N), weights("weighted", N), weights("zeros", N)])
EXPECTED = [from_r(weighting) for weighting in ("plain", "weighted", "zeros")]


def test_one_fit(eager):
    for name, value in eager.call(statistics, X, Y, BATCH[2], GROUPS).items():
        eager.assert_close(value, EXPECTED[2][name], rtol=1e-9)


def test_a_batch(eager):
    for name, value in eager.call(statistics, X, Y, BATCH, GROUPS).items():
        eager.assert_close(value, [r[name] for r in EXPECTED], rtol=1e-9)


def test_jit_and_vmap():
    def as_in_a_trial(*arrays):
        """The fallbacks, which are slow to compile, have tests of their own."""
        with allow_assumptions(True) as conditions:
            return statistics(*arrays), conditions

    mapped = jax.jit(jax.vmap(as_in_a_trial, in_axes=(None, None, 0, 0)))
    results, conditions = mapped(X, Y, BATCH, np.stack([GROUPS, -GROUPS, GROUPS + 1]))
    assert np.all(conditions)
    for name, value in results.items():
        assert isinstance(value, jax.Array)
        assert value.dtype == np.float64
        close(value, [r[name] for r in EXPECTED])


def test_responses_that_share_a_design():
    results = statistics(X, np.stack([Y[::-1], Y]), None, GROUPS)
    for name, value in results.items():
        close(value[1], EXPECTED[0][name])


def test_dropped_rows_are_as_good_as_absent():
    gappy_X, gappy_y, absent = X.copy(), np.stack([Y, Y]), np.flatnonzero(BATCH[2] == 0)
    gappy_X[absent[0], 1] = gappy_y[1, absent[1:]] = np.nan
    for name, value in statistics(gappy_X, gappy_y, BATCH[1], GROUPS, missing="drop").items():
        close(value[1], EXPECTED[2][name])


def test_excluded_columns_are_as_good_as_absent():
    wider = np.column_stack([X, np.cos(np.arange(N))])
    results = statistics(wider, Y, None, GROUPS, include=[True, True, True, False])
    results["type1"] = results["type1"][[0, 1, 2, 4]]
    for name, value in results.items():
        expected = np.asarray(EXPECTED[0][name])
        close(value[tuple(map(slice, expected.shape))], expected)


def test_float32_stays_float32(eager):
    arrays = (a.astype(np.float32) for a in (X, Y, BATCH[2]))
    for name, value in eager.call(statistics, *arrays, GROUPS).items():
        eager.assert_close(value, EXPECTED[2][name], rtol=1e-3, atol=1e-5, dtype="float32")


def test_gradients_match_differences():
    def total(X, y, w):
        fit = regx.ols(X, y, weights=w)
        robust = [fit.with_cov(cov, **options(cov, N)) for cov in ROBUST]
        return fit.press + fit.vif.sum() + sum(f.std_err.sum() + f.f_stat for f in robust)

    rng, arrays = np.random.default_rng(0), (X, Y, BATCH[1])
    gradients = jax.jit(jax.grad(total, (0, 1, 2)))(*map(jnp.asarray, arrays))
    steps = [1e-6 * rng.normal(size=a.shape) for a in arrays]
    up, down = (
        total(*(a + sign * s for a, s in zip(arrays, steps, strict=True))) for sign in (1, -1)
    )
    close(sum(np.vdot(g, s) for g, s in zip(gradients, steps, strict=True)), (up - down) / 2, 1e-6)


def test_a_missing_label_under_vmap_spoils_only_its_own_fit():
    labels = np.stack([GROUPS, np.where(np.arange(N) == 7, np.nan, GROUPS)])
    fit = regx.ols(jnp.asarray(X), jnp.asarray(Y))
    errors = jax.jit(jax.vmap(lambda labels: fit.with_cov(cluster=labels).std_err))(labels)
    close(errors, [EXPECTED[0]["cluster"], [np.nan] * 4])


def test_terms_of_an_aliased_formula(eager):
    model = MODELS["empty_cell"]
    moved = {"xp": eager.module, "device": eager.device}
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        fit = regx.ols(model["formula"], GENERATED, cov="HC1", **moved)
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        host = regx.ols(model["formula"], GENERATED, cov="HC1")
    for kind in (2, 3):
        table, r = fit.anova(kind), model["plain"]["anova"][kind - 1]
        assert eager.to_numpy(table.df)[:-1].tolist() == r["df"]
        close(eager.to_numpy(table.sum_sq)[:-1], r["sum_sq"], atol=1e-10)
    eager.assert_close(fit.gvif, host.gvif)
    null = regx.ols("y ~ 1", GENERATED, **moved)
    eager.assert_close(
        regx.compare(null, fit).f_stat, model["plain"]["cov"]["HC1"]["overall"][0], 1e-9
    )
    bands = (f.predict(GENERATED[:3], "prediction", simultaneous="scheffe") for f in (fit, host))
    eager.assert_close(*(band.upper for band in bands))
