"""Derivatives on every tier, against central differences in 80-digit arithmetic."""

import functools

import jax
import numpy as np
import pytest
from scipy import stats

import regx
from tests import libraries
from tests.problems import K, N, conditioned, truth

TIERS = {"gram": (2, 1), "residuals": (2, 1e-2), "correlated": (100, 1), "exact": (1e6, 1)}


def outputs(X, y, w, intercept):
    fit = regx.ols(X, y, weights=w, intercept=intercept)
    return fit.coef[1], fit.std_err[0], fit.std_err[2], fit.p_value[1], fit.f_stat


def exact_outputs(X, y, w, intercept):
    b, se, _, f = truth(X, y, w, intercept)
    p = 2 * stats.t.sf(abs(b[1] / se[1]), N - K - intercept)
    return np.array([b[1], se[0], se[2], p, f])


@functools.cache
def _jacobian(intercept):
    function = functools.partial(outputs, intercept=intercept)
    return jax.jit(jax.jacrev(function, (0, 1, 2)))


def jacobian(name, data, intercept):
    xp = libraries.load(name)
    arrays = tuple(map(xp.asarray, data))
    if name == "jax":
        return jax.tree.map(np.asarray, _jacobian(intercept)(*arrays))
    function = functools.partial(outputs, intercept=intercept)
    rows = xp.module.autograd.functional.jacobian(function, arrays)
    return [[xp.to_numpy(part) for part in row] for row in rows]


@pytest.mark.parametrize("name", ["jax", "torch"])
@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("tier", TIERS)
def test_gradients(name, intercept, tier):
    rng = np.random.default_rng(0)
    condition, noise = TIERS[tier]
    data = [*conditioned(condition, noise), rng.uniform(0.5, 2, N)]
    found = jacobian(name, data, intercept)
    for i, array in enumerate(data):
        step = 1e-6 * min(noise, 1 / condition if i == 0 else 1) * rng.standard_normal(array.shape)
        up, down = array + step, array - step
        high, low = (exact_outputs(*data[:i], a, *data[i + 1 :], intercept) for a in (up, down))
        change = [np.sum(row[i] * (up - down)) for row in found]
        np.testing.assert_allclose(change, high - low, rtol=1e-5)


@pytest.mark.parametrize("name", ["jax", "torch"])
def test_an_exact_fit_has_the_pseudoinverse_as_gradient(name):
    xp, X = libraries.load(name), conditioned(2)[0]
    y, expected = X @ [1.0, 2.0, 3.0], np.linalg.pinv(np.column_stack([np.ones(N), X]))
    differentiate = {"jax": lambda f, y: jax.jit(jax.jacrev(f))(y)}.get(name)
    differentiate = differentiate or xp.module.autograd.functional.jacobian
    found = differentiate(lambda y: regx.ols(xp.asarray(X), y).coef, xp.asarray(y))
    xp.assert_close(found, expected)


def test_second_derivatives_under_vmap():
    """SSE = y'(I - H)y, so its Hessian is 2(I - H)."""
    X, y = conditioned(100)
    Q = np.linalg.qr(np.column_stack([np.ones(N), X]))[0]
    hessian = jax.jit(jax.vmap(jax.hessian(lambda y: regx.ols(X, y).ss_residual)))
    for found in hessian(np.stack([y, y**2])):
        np.testing.assert_allclose(found, 2 * (np.eye(N) - Q @ Q.T), atol=1e-9)
