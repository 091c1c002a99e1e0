"""Identities that hold for any data."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import regx
from tests.problems import conditioned, ordinary, scaled_error, truth

seeds = st.integers(0, 2**32 - 1)


@st.composite
def problems(draw):
    k = draw(st.integers(1, 7))
    n, condition = draw(st.integers(k + 3, 60)), 10 ** draw(st.floats(0, 4))
    return conditioned(condition, 10 ** draw(st.floats(-3, 2)), draw(seeds), n, k)


@given(problems(), seeds)
def test_units_origins_and_row_order_do_not_matter(problem, seed):
    rng = np.random.default_rng(seed)
    X, y = (np.round(a * 2**24) / 2**24 for a in problem)  # So that the shift is exact.
    n, k = X.shape
    units, shift, order = (
        2.0 ** rng.integers(-600, 600, k),
        rng.integers(1e8, size=k),
        rng.permutation(n),
    )
    fit, moved = regx.ols(X, y), regx.ols(((X + shift) * units)[order], (y + shift[0])[order])
    np.testing.assert_allclose(moved.t_stat[1:], fit.t_stat[1:], rtol=1e-8, atol=1e-8)
    np.testing.assert_allclose(moved.std_err[1:] * units, fit.std_err[1:], rtol=1e-8)
    np.testing.assert_allclose(moved.r2, fit.r2, rtol=1e-8)


@given(problems(), seeds, st.booleans())
def test_sums_of_squares_add_up(problem, seed, intercept):
    X, y = problem
    w = np.random.default_rng(seed).uniform(0.1, 10, len(y))
    fit = regx.ols(X, y, weights=w, intercept=intercept)
    centre = np.average(y, weights=w) if intercept else 0
    assert fit.ss_total == pytest.approx(w @ (y - centre) ** 2, rel=1e-10)
    assert fit.ss_regression == pytest.approx(w @ (fit.fitted - centre) ** 2, rel=1e-8)
    assert fit.ss_residual == pytest.approx(w @ fit.residuals**2, rel=1e-8)
    H = fit.hat_matrix()
    np.testing.assert_allclose(H @ H, H, atol=1e-9)
    np.testing.assert_allclose(H @ y, fit.fitted, atol=1e-9 * np.abs(y).max())
    np.testing.assert_allclose(np.diag(H), fit.leverage, rtol=1e-9)
    assert fit.leverage.sum() == pytest.approx(fit.rank)


@given(seeds, st.integers(2, 6), st.floats(0, 10), st.floats(-10, 4), st.booleans())
def test_coefficients_are_exact(seed, k, log_condition, log_noise, intercept):
    X, y = conditioned(10**log_condition, 10**log_noise, seed, k=k)
    coef = regx.ols(X, y, intercept=intercept).coef
    assert scaled_error(X, coef, truth(X, y, intercept=intercept).coef) < 1e-10


@given(seeds, st.integers(1, 12), st.integers(0, 12))
@pytest.mark.filterwarnings("ignore::regx.RegxWarning")
def test_rank_is_found_at_any_size(seed, n, k):
    rng = np.random.default_rng(seed)
    X, y = ordinary(seed, n, k)
    independent = [True]
    for j in range(k):
        if combined := rng.random() < 0.3:
            X[:, j] = X[:, :j] @ rng.uniform(-2, 2, j) + rng.uniform(-100, 100)
        independent.append(not combined and sum(independent) < n)
    fit = regx.ols(X, y)
    assert (~fit.aliased).tolist() == independent
    assert fit.df_resid == n - sum(independent)


@given(problems())
def test_memory_layout_does_not_matter(problem):
    X, y = problem
    expected = truth(X, y).coef
    strided = np.repeat(np.repeat(X[::-1], 2, axis=0), 2, axis=1)[::-2, ::2]
    for same in (np.asfortranarray(X), strided, X.astype(">f8"), X.astype(object), X.tolist()):
        assert scaled_error(X, regx.ols(same, y).coef, expected) < 1e-10
