import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import regx
from regx import mc
from regx.mc.resampling import choices

from .resamples import CLUSTERS, REPS, SEED, N, assert_rate, chosen, data, p_value

pytestmark = pytest.mark.usefixtures("unoptimised")

X, Y = data(responses=(6,))
Y += np.outer([0, 0.2, 0.9, 0, -0.5, 0.1], X[:, 1])
RUN = {"reps": REPS, "seed": SEED}


def test_every_order_is_equally_likely():
    keys = jax.random.split(jax.random.key(0), 24_000)
    orders = jax.jit(jax.vmap(lambda key: choices.order(key, 4)))(keys)
    distinct, counts = np.unique(np.asarray(orders), axis=0, return_counts=True)
    assert_array_equal(distinct, list(itertools.permutations(range(4))))
    assert stats.chisquare(counts).pvalue > 1e-4


@pytest.mark.parametrize("cov", ["classical", "HC3"])
def test_p_values_are_freedman_and_lanes_stepped_down(cov):
    null = regx.ols(X[:, [0, 2]], Y)
    t = abs(regx.ols(X, Y, cov=cov).t_stat[:, 2])
    permuted = [null.fitted + null.residuals[:, order] for order in chosen("order", N, 0)]
    draws = abs(regx.ols(X, np.array(permuted), cov=cov).t_stat[..., 2])
    adjusted, so_far = np.empty(6), 0
    for j in np.argsort(-t):
        so_far = adjusted[j] = max(so_far, p_value(draws[:, t <= t[j]].max(axis=1), t[j]))

    result = mc.permutation_test(regx.ols(X, Y, cov=cov), "x2 = 0", **RUN)
    assert_allclose(result.f_stat, t**2)
    assert_array_equal(result.p_value, p_value(draws, t))
    assert_array_equal(result.p_adjusted, adjusted)
    assert (result.p_adjusted > result.p_value).any()


def test_one_response_gets_the_draws_that_it_has_among_many():
    together = mc.permutation_test(regx.ols(X, Y.reshape(2, 3, N)), "x2 = 0", **RUN)
    alone = [mc.permutation_test(regx.ols(X, y), [0, 0, 1, 0], **RUN).p_value for y in Y]
    assert_array_equal(together.p_value, np.reshape(alone, (2, 3)))
    assert together.to_frame().index[-1] == "y[1, 2]"


@pytest.mark.parametrize("gap", [1, 1e7])
def test_two_small_groups_give_the_exact_test_with_its_ties(gap):
    group, y = np.repeat([0, 1], 3), np.array([0.1, 0.9, 1.7, 0.5 + gap, 1.2 + gap, 2.3 + gap])
    exact = stats.permutation_test((y[:3], y[3:]), lambda a, b: a.mean() - b.mean()).pvalue
    result = mc.permutation_test(regx.ols(group, y), "x1 = 0", reps=99_999)
    assert abs(result.p_value - exact) < 4.5 * result.mcse


def test_size_is_nominal_for_each_response_and_for_the_family():
    single, family = [], []
    for seed in range(600):
        rng = np.random.default_rng(seed)
        errors = rng.exponential(size=(6, N)) + rng.exponential(size=N)
        effects = np.outer([0, 0, 0, 0, 3, 3], X[:, 1])
        fit = regx.ols(X, 4 * X[:, 0] + effects + errors)
        result = mc.permutation_test(fit, "x2 = 0", reps=99, seed=seed, chunk=99)
        single.append(result.p_value[0] <= 0.1)
        family.append(result.p_adjusted[:4].min() <= 0.1)
    assert_rate(single, 0.1)
    assert_rate(family, 0.1)


@pytest.mark.parametrize(
    ("hypothesis", "weights"), [("Intercept = 0", None), ("x2 = 0", np.linspace(0.2, 5, N))]
)
def test_signs_flip_when_the_null_model_lacks_the_constant(hypothesis, weights, optimised):
    centred, rejections = X - X.mean(axis=0), []
    for seed in range(40):
        errors = np.random.default_rng(seed).normal(size=(100, N))
        errors /= 1 if weights is None else np.sqrt(weights)
        fit = regx.ols(centred, centred[:, 0] + errors, weights=weights)
        result = mc.permutation_test(fit, hypothesis, reps=199, seed=seed)
        rejections.append(result.p_value <= 0.05)
    assert "signed" in result.method
    assert_rate(rejections, 0.05)
    assert "The 40 largest F of 100" in repr(result)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_response_without_a_statistic_leaves_the_others_alone():
    spoilt = Y.copy()
    spoilt[1], spoilt[4, 0] = 3, np.nan
    result = mc.permutation_test(regx.ols(X, spoilt), "x2 = 0", **RUN)
    good = mc.permutation_test(regx.ols(X, Y[[0, 2, 3, 5, 5, 5]]), "x2 = 0", **RUN)
    assert np.isnan([result.p_value[[1, 4]], result.p_adjusted[[1, 4]]]).all()
    assert_array_equal(result.p_adjusted[[0, 2, 3, 5]], good.p_adjusted[:4])


def test_values_may_differ_by_response_and_names_are_kept():
    values = np.linspace(-1, 1, 6)[:, None]
    frame = pd.DataFrame(Y.T, columns=list("uvwxyz"))
    result = mc.permutation_test(regx.ols(pd.DataFrame(X), frame), [0, 0, 1, 0], values, **RUN)
    moved = mc.permutation_test(regx.ols(X, Y - values * X[:, 1]), "x2 = 0", **RUN)
    assert list(result.to_frame().index) == list("uvwxyz")
    assert_allclose(result.to_frame(), moved.to_frame())


def test_refusals():
    with pytest.raises(ValueError, match="bootstrap_test"):
        mc.permutation_test(regx.ols(X, Y, cov="cluster", cluster=CLUSTERS), "x1 = 0")
    with pytest.raises(ValueError, match="contradicts"):
        mc.permutation_test(regx.ols(X, Y), "x1 = 0, x1 = 1")
    with pytest.raises(ValueError, match="one matrix"):
        mc.permutation_test(regx.ols(X, Y[0]), np.ones((2, 1, 4)))
    with pytest.raises(TypeError, match=r"regx\.ols"):
        mc.permutation_test(X, Y)


@pytest.mark.parametrize("n", [2**9, 1500])
def test_long_orders_are_permutations_with_the_exact_products(n, optimised):
    """Sums of products with smooth and periodic vectors would show any trace of the grid."""
    position, draws = np.arange(n), 10_000
    orders = mc.simulate(lambda key: choices.order(key, n), draws).draws["value"]
    assert (np.sort(orders[:50]) == position).all()
    for vector in (position, position % 32, position % 64, position % 2, position > n - 40):
        v = stats.zscore(vector.astype(float))
        z = v[orders] @ v * np.sqrt(n - 1) / n  # Its variance is exactly 1.
        assert abs(z.mean()) < 4.5 / np.sqrt(draws)
        assert abs(np.mean(z**2) - 1) < 4.5 * stats.sem(z**2)
    for other in (1, 32, 64, n - 1):
        gaps = np.bincount((orders[:, other] - orders[:, 0]) % n, minlength=n)
        assert stats.chisquare(gaps[1:]).pvalue > 1e-4
