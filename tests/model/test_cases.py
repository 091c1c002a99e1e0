"""Small inputs on which other regression tools have gone wrong. The answers are R's."""

import numpy as np
import pytest

import regx
from tests import calls
from tests.model.first_tier import call_first_tier

X10 = np.array([[*range(1, 11)], [2, 1, 4, 3, 7, 2, 6, 9, 4, 8]], float).T
Y10 = np.array([2.4, 2.9, 4.6, 5.0, 7.1, 6.6, 8.7, 10.3, 9.9, 16.0])


def test_dummy_trap(eager):
    day = np.repeat([1.0, 0.0], 4)
    y = np.array([20.3, 19.6, 20.1, 19.9, 20.2, 19.7, 20.4, 19.8])
    fit = calls.warned(eager, calls.plain, np.column_stack([day, 1 - day]), y, match="x2")
    eager.assert_close(fit.coef, [20.025, -0.05, np.nan])
    eager.assert_close(fit.p_value, [1.59354005613503e-11, 0.829785230729469, np.nan])


def test_float32_year(eager):
    y = np.array([3, 3.5, 4.25, 4.5, 5.25, 5.5, 6, 6.75, 7, 7.5, 8.25, 8.5], np.float32)
    fit = eager.call(calls.plain, np.arange(2011, 2023, dtype=np.float32), y)
    eager.assert_close(fit.coef, [-1005.94201631711, 0.501748251748299], 1e-6, dtype="float32")
    eager.assert_close(fit.std_err, [21.7412759720674, 0.0107816732529205], 1e-4, dtype="float32")


def test_huge_regressor(eager):
    x = np.array([2, 3, 4.5, 5, 6.5, 7, 8, 9.5]) * 1e14
    fit = eager.call(calls.plain, x, np.array([4.1, 4.9, 6.2, 6.8, 8.3, 8.7, 10.4, 10.9]))
    eager.assert_close(fit.coef, [2.04287699791522, 9.66087560806115e-15])
    eager.assert_close(fit.p_value, [0.000356778846228531, 7.48822398029072e-07])


def test_implicit_intercept(eager):
    v, x = np.repeat([0.0, 1.0], 5), np.array([1.0, 2, 4, 5, 7, 1, 3, 4, 6, 8])
    y = np.array([11.2, 11.9, 14.3, 14.8, 17.1, 12.4, 15.9, 17.2, 21.3, 24.6])
    full = eager.call(calls.no_intercept, np.column_stack([1 - v, v, (1 - v) * x, v * x]), y)
    eager.assert_close(full.r2, 0.997710143438725)
    eager.assert_close(full.f_stat, 871.417153643329)
    test = regx.compare(eager.call(calls.plain, np.column_stack([v, x]), y), full)
    eager.assert_close(test.f_stat, 122.529677771365)


def test_as_many_responses_as_coefficients(eager):
    Y = np.array([[1.2, 1.9, 3.3, 3.8, 5.1, 6.2, 6.8], [40, 10, 55, 20, 70, 35, 60]])
    expected = [[0.182946406783796, 0.0409080601807896], [18.0383661416777, 4.03350128958219]]
    eager.assert_close(eager.call(calls.plain, np.arange(1.0, 8), Y).std_err, expected)


def test_no_intercept(eager):
    y = np.array([30.4, 29.1, 31.0, 29.8, 30.6, 29.5])
    eager.assert_close(eager.call(calls.no_intercept, np.arange(8.0, 14), y).r2, 0.973144437287655)


def test_comparison_with_the_larger_model_first(xp):
    test = call_first_tier(
        xp, lambda X, y: regx.compare(regx.ols(X, y), regx.ols(X[:, :1], y)), X10, Y10
    )
    xp.assert_close(test.f_stat, 2.48356809984996)
    xp.assert_close(test.p_value, 0.15904478288623)


def test_comparison_on_other_rows_is_refused():
    X = X10.copy()
    X[-1, 1] = np.nan
    small, large = regx.ols(X[:, 0], Y10), regx.ols(X, Y10, missing="drop")
    for other in (large, regx.ols(X[:-1], Y10[:-1]), regx.ols(X10, Y10[::-1])):
        with pytest.raises(ValueError, match="same rows"):
            regx.compare(small, other)
    common = regx.ols(X[:, 0], np.append(Y10[:-1], np.nan), missing="drop")
    assert regx.compare(common, large).f_stat == pytest.approx(244.698097601326, rel=1e-10)


def test_comparison_of_models_that_are_not_nested_is_refused():
    with pytest.raises(ValueError, match="not nested"):
        regx.compare(regx.ols(X10[:, 0] ** 2, Y10), regx.ols(X10, Y10))
