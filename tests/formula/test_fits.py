"""Frames and formulas through `ols`, on problems where regression libraries have gone wrong.

The expected numbers are R 4.2.2's.
"""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regx

AS_R = {"rtol": 1e-9}


def test_prediction_matches_columns_by_name(frame):
    X = {"dose": [1, 2, 3, 4, 5, 6, 7, 8], "mass": [60, 72, 55, 81, 66, 90, 58, 75]}
    y = [9.2, 13.0, 14.6, 20.3, 21.4, 27.2, 26.7, 31.6]
    for fit in (regx.ols("y ~ dose + mass", frame({**X, "y": y})), regx.ols(frame(X), y)):
        new = frame({"mass": [70, None], "dose": [4.5, 1.0]})
        got = pickle.loads(pickle.dumps(fit)).predict(new, "prediction")
        expected = [
            [20.5395469297635, np.nan],
            [20.0077629952902, np.nan],
            [21.0713308642368, np.nan],
        ]
        assert_allclose([got.mean, got.lower, got.upper], expected, **AS_R)


def test_an_unseen_level_is_not_predicted_as_the_baseline(frame):
    soil = ["clay", "clay", "loam", "loam", "sand", "sand"]
    fit = regx.ols("y ~ soil", frame({"soil": soil, "y": [2.0, 2.4, 5.1, 5.5, 3.2, 3.6]}))
    assert_allclose(fit.predict(frame({"soil": ["sand"]})).mean, [3.4], **AS_R)
    with pytest.raises(ValueError, match="'soil' has the new level 'peat'"):
        fit.predict(frame({"soil": ["peat"]}))


def test_as_many_responses_as_coefficients():
    data = pd.DataFrame(
        {
            "x": [1, 2, 3, 4, 5, 6, 7],
            "y1": [1.2, 1.9, 3.3, 3.8, 5.1, 6.2, 6.8],
            "y2": [40, 10, 55, 20, 70, 35, 60],
        }
    )
    coef = [[0.157142857142856, 0.971428571428572], [23.5714285714286, 4.46428571428571]]
    std_err = [[0.182946406783796, 0.0409080601807896], [18.0383661416777, 4.03350128958219]]
    for fit in (regx.ols("(y1, y2) ~ x", data), regx.ols(data.x, data[["y1", "y2"]])):
        assert_allclose([fit.coef, fit.std_err], [coef, std_err], **AS_R)


def test_a_full_set_of_dummies_holds_the_intercept():
    data = {
        "g": list("uuuuuvvvvv"),
        "x": [1, 2, 4, 5, 7, 1, 3, 4, 6, 8],
        "y": [11.2, 11.9, 14.3, 14.8, 17.1, 12.4, 15.9, 17.2, 21.3, 24.6],
    }
    fit = regx.ols("y ~ 0 + g + g:x", data)
    assert fit.names == ("g[u]", "g[v]", "g[u]:x", "g[v]:x")
    assert_allclose([fit.r2, fit.f_stat], [0.997710143438725, 871.417153643329], **AS_R)


def test_the_dummy_trap_names_the_column():
    day = np.repeat([1, 0], 4)
    data = {"day": day, "night": 1 - day, "y": [20.3, 19.6, 20.1, 19.9, 20.2, 19.7, 20.4, 19.8]}
    with pytest.warns(UserWarning, match="night"):
        fit = regx.ols("y ~ 1 + day + night", data)
    assert_allclose(fit.coef, [20.025, -0.05, np.nan], **AS_R)
    assert_allclose(fit.p_value, [1.59354005613503e-11, 0.829785230729469, np.nan], **AS_R)


def test_plots_nested_in_sites():
    y = [5.1, 4.7, 5.4, 6.3, 6.0, 6.8, 7.9, 8.4, 8.1, 7.2, 6.9, 7.6]
    data = {"site": list("NNNNNNSSSSSS"), "plot": list("aaabbbcccddd"), "y": y}
    with pytest.warns(UserWarning, match="plot"):
        fit = regx.ols("y ~ site + site:plot", data)
    assert fit.df_resid == 8
    assert_allclose(fit.ss_residual, 0.946666666666668, **AS_R)


def test_a_float32_frame_gives_a_float32_fit():
    y = [3, 3.5, 4.25, 4.5, 5.25, 5.5, 6, 6.75, 7, 7.5, 8.25, 8.5]
    fit = regx.ols("y ~ year", pd.DataFrame({"year": range(2011, 2023), "y": y}, dtype="float32"))
    assert fit.coef.dtype == fit.predict({"year": [2023.0]}).mean.dtype == np.float32
    # A few roundings of float32.
    assert_allclose(fit.coef, [-1005.94201631711, 0.501748251748299], rtol=1e-6)


def test_dropped_rows_are_counted_in_one_warning(data):
    data.loc[2, "x"] = data.loc[5, "a"] = np.nan
    with pytest.warns(UserWarning, match="2 of 36 rows") as caught:
        fit = regx.ols("y ~ center(x) + a", data, weights="k")
    assert (len(caught), fit.n_dropped, fit.nobs) == (1, 2, 34)
    assert_array_equal(fit.coef, regx.ols("y ~ center(x) + a", data.dropna(), weights="k").coef)


def test_a_formula_sees_the_callers_variables(data):
    knot = 3
    fit = regx.ols("y ~ x + pmax(x - knot, 0)", data)
    by_hand = regx.ols(np.column_stack([data.x, np.maximum(data.x - knot, 0)]), data.y.to_numpy())
    assert_allclose(fit.coef, by_hand.coef, **AS_R)


def test_hypotheses_name_coefficients_as_the_formula_wrote_them(data):
    fit = regx.ols("y ~ a + I(x^2)", data)
    assert_allclose(fit.test("I(x^2)").f_stat, fit.t_stat[3] ** 2, **AS_R)
    assert_allclose(fit.test("a[T.lo] = a[T.mid] = I(x^2) = 0").f_stat, fit.f_stat, **AS_R)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("I(day > mean(day))", [0, 0, 0, 0, 1]),
        ("I(day > median(day))", [0, 0, 0, 1, 1]),
        ("I((day - mean(day)) / sd(day))", np.array([-4, -3, -2, -1, 10]) / np.sqrt(32.5)),
        ("I(day %in% c('2020-01-02', '2020-01-04'))", [0, 1, 0, 1, 0]),
        ("as.numeric(text)", [1, 3.5, 1, 2, 2]),
    ],
)
def test_functions_of_dates_and_text(term, values):
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta([0, 1, 2, 3, 14], "D")
    data = pd.DataFrame({"y": [2.0, 1, 4, 3, 7], "day": day, "text": ["1", "3.5", "1", "2", "2"]})
    fit, line = regx.ols(f"y ~ {term}", data), np.polyfit(values, data.y, 1)
    assert_allclose(fit.coef, line[::-1])
    assert_allclose(fit.predict(data[3:]).mean, np.polyval(line, values[3:]))
