"""With a key, resampling is traced, and draws what it draws outside from the same stream."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import regx
from regx import mc
from regx.mc.samplers.rng import stream

from .resamples import CLUSTERS, REPS, SEED, N, assert_rate, data

X, Y = data(responses=(2,))
KEY = jax.random.wrap_key_data(stream(SEED))
# Unused rows, which empty two of the twelve clusters, and a column that is left out.
WEIGHTS = np.where(np.isin(np.arange(N), [0, 10, 20, 25]), 0, np.linspace(1, 2, N))
AWKWARD = {"weights": WEIGHTS, "include": np.array([True, False, True])}
HYPOTHESIS = "x1 = 0.4, x3 = 0, x1 + x3 = 0.4"


def results(X, Y, **run):
    plain = regx.ols(X, Y, **AWKWARD)
    robust, clustered = plain.with_cov("HC1"), plain.with_cov(cluster=2 * CLUSTERS + 1)
    tests = [
        mc.bootstrap_test(clustered, HYPOTHESIS, **run),
        mc.bootstrap_test(clustered, HYPOTHESIS, method="pairs", **run),
        mc.bootstrap_test(plain, HYPOTHESIS, method="residual", **run),
        mc.permutation_test(robust, HYPOTHESIS, **run),
    ]
    bootstraps = mc.bootstrap(robust, **run), mc.bootstrap(plain, "pairs", **run)
    return tests, [(b.conf_int(0.9), b.draws, b.t_draws, b.std_err, b.bias) for b in bootstraps]


def test_traced_results_are_those_of_the_engine(unoptimised):
    inside = jax.jit(lambda X, Y, key: results(X, Y, key=key, reps=REPS))(X, Y, KEY)
    outside = results(X, Y, seed=SEED, reps=REPS)
    for found, expected in zip(inside[0], outside[0], strict=True):
        assert np.isfinite(expected.p_value).all()
        assert_allclose(found.to_frame(), expected.to_frame(), rtol=1e-9)
        assert "39 draws from a key" in repr(found)
    for found, expected in zip(jax.device_get(inside[1]), outside[1], strict=True):
        assert_allclose(found[0][:, 1], expected[0][:, 1], rtol=1e-8, equal_nan=False)
        for pair in zip(found[1:], expected[1:], strict=True):
            assert_allclose(*(x[..., [0, 1, 3]] for x in pair), rtol=1e-8, equal_nan=False)


def test_the_restricted_wild_cluster_bootstrap_holds_its_size_with_ten_clusters(unoptimised):
    cluster = np.arange(100) // 10

    def trial(key):
        for_data, for_draws = jax.random.split(key)
        z = mc.normal(for_data, (2, 110))
        x, y = z[:, :100] + z[:, 100:][:, cluster]
        fit = regx.ols(x, y, cluster=cluster)
        test = mc.bootstrap_test(fit, "x1 = 0", reps=199, key=for_draws)
        return {"t": fit.p_value[1], "wild": test.p_value}

    draws = mc.simulate(trial, 2000).draws
    assert_rate(draws["wild"] <= 0.05, 0.05)
    assert np.mean(draws["t"] <= 0.05) > 0.07


def test_memory_does_not_grow_with_the_draws():
    def temporary_bytes(reps):
        def p_value(y, key):
            return mc.bootstrap_test(fit, "x1 = 0", reps=reps, key=key).p_value

        return jax.jit(p_value).lower(Y[0], KEY).compile().memory_analysis().temp_size_in_bytes

    fit = regx.ols(X, Y[0], cov="HC3")
    assert temporary_bytes(10**6) < 10**6 * N * 8 / 20


def test_refusals():
    with pytest.raises(TypeError, match="pass a `key`"):
        jax.eval_shape(lambda y: mc.bootstrap(regx.ols(X, y)), Y[0])
    with pytest.raises(ValueError, match="leave out `seed`"):
        mc.permutation_test(regx.ols(X, Y), "x1 = 0", key=KEY, seed=1)


def test_a_traced_result_prints_in_one_line():
    def show(key):
        fit = regx.ols(X, Y[0])
        found = mc.bootstrap(fit, reps=9, key=key), mc.permutation_test(fit, "x1 = 0", key=key)
        assert [(repr(result), result._repr_html_()) for result in found] == [
            ("Bootstrap(Wild bootstrap (Rademacher))", None),
            ("ResampledTest(Freedman-Lane permutation)", None),
        ]

    jax.eval_shape(show, KEY)
