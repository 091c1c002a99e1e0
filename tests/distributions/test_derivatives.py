"""Derivatives of tails and quantiles against those of the exact tails."""

import jax
import mpmath as mp
import numpy as np
import pytest

from regx import _distributions as dist
from tests.distributions import exact
from tests.distributions.test_tails import quantile_of


def derivative(function, x, order=1):
    with mp.workdps(exact.DIGITS):
        return float(mp.diff(function, mp.mpf(x), order, h=mp.mpf(x) * 1e-30))


def jax_gradient(function, x):
    return jax.jit(jax.vmap(jax.grad(function)))(x)


def torch_gradient(function, x):
    x = pytest.importorskip("torch").tensor(x, requires_grad=True)
    function(x).sum().backward()
    return x.grad.numpy()


@pytest.fixture(params=[jax_gradient, torch_gradient])
def gradient(request):
    return request.param


def log_tail(*args):
    return mp.log(exact.f_tail(*args))


@pytest.mark.parametrize(
    ("function", "truth", "df", "points"),
    [
        (dist.t_tail, exact.t_tail, (7,), [-3, -1e-200, 1e-9, 0.5, 40]),
        (dist.f_tail, exact.f_tail, (3, 1e7), [1e-200, 0.1, 1, 30]),
        (dist.f_log_tail, log_tail, (4, 600), [0.5, 3, 1e6]),
        (dist.chi2_tail, exact.chi2_tail, (200,), [150, 200, 500]),
    ],
)
def test_gradient_of_a_tail(gradient, function, truth, df, points):
    expected = [derivative(lambda x: truth(x, *df), point) for point in points]
    actual = gradient(lambda x: function(x, *df), np.array(points, float))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize(("family", "df"), [("t", (7,)), ("f", (3, 20)), ("chi2", (4,))])
def test_gradient_of_a_quantile(gradient, family, df):
    quantile, truth = quantile_of(family), getattr(exact, f"{family}_tail")
    tails = np.array([0.9, 0.05, 1e-8])
    expected = [1 / derivative(lambda x: truth(x, *df), x) for x in quantile(tails, *df)]
    np.testing.assert_allclose(gradient(lambda p: quantile(p, *df), tails), expected, rtol=1e-9)


def test_gradient_in_float32_at_zero_and_where_t_squared_is_out_of_range(gradient):
    t = np.array([0, np.inf, 1e-30, 1e20], "float32")
    expected = [0, 0, *(derivative(lambda x: exact.t_tail(x, 0.5), float(x)) for x in t[2:])]
    np.testing.assert_allclose(gradient(lambda t: dist.t_tail(t, 0.5), t), expected, rtol=1e-4)


def test_second_derivative():
    actual = jax.jit(jax.hessian(dist.t_tail))(2.0, 7)
    assert actual == pytest.approx(derivative(lambda x: exact.t_tail(x, 7), 2, order=2), rel=1e-9)
