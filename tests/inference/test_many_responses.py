"""Robust covariances of many responses on one design, by the portable pass and by the kernel."""

import warnings

import numpy as np
import pytest

import regx


@pytest.fixture(params=["numpy", "numba"], autouse=True)
def _route(request, monkeypatch):
    for name in ("LEAST", "LARGE"):
        size = 0 if request.param == "numba" else 2**62
        monkeypatch.setattr(f"regx._backend.on_numpy.loading.{name}", size)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("cov", "power"), [("HC0", 0), ("HC2", 1), ("HC3", 2)])
def test_the_covariances_equal_their_definition(cov, power, weighted):
    rng, (m, n) = np.random.default_rng(power), (9000, 61)
    X, units = rng.standard_normal((n, 10)), 2.0 ** rng.integers(-200, 200, (m, 1))
    Y = rng.standard_normal((m, n)) * (1 + abs(X[:, 0])) + 5
    w = rng.uniform(0.2, 3, n) * (np.arange(n) % 9 > 0) if weighted else np.ones(n)
    D, Z = np.c_[np.ones(n), X] * np.sqrt(w)[:, None], Y * np.sqrt(w)
    P = np.linalg.pinv(D)
    squares = (Z - Z @ P.T @ D.T) ** 2 / (1 - np.diag(D @ P)) ** power
    Y[:, w == 0] = 1e30
    fit = regx.ols(X, Y * units, weights=w if weighted else None, cov=cov)
    np.testing.assert_allclose(fit.std_err / units, np.sqrt(squares @ (P * P).T), 1e-11)
    expected = (P * squares[-1]) @ P.T
    np.testing.assert_allclose(fit.vcov[-1] / units[-1] ** 2, expected, 1e-11, 1e-13)


@pytest.mark.parametrize("cov", ["HC1", "HC3", "HC4", "HC5"])
@pytest.mark.parametrize("far", [1, 1e5])
def test_an_unusual_response_or_row_is_treated_as_in_a_single_fit(cov, far):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((30, 2)), rng.standard_normal((40, 30))
    X[4], Y[1], Y[2, 7] = far * X[4], 3.0, np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", regx.RegxWarning)
        found = regx.ols(X, Y, cov=cov).std_err
        expected = [regx.ols(X, Y[i], cov=cov).std_err for i in (0, 1, 39)]
    np.testing.assert_allclose(found[[0, 1, 39]], expected, 1e-10, equal_nan=False)
    assert np.isnan(found[2]).all()
