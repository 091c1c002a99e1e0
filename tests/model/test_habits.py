"""First attempts either work or say what to type, and warnings name their cause."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import regx
from regx._model.habits import _WORDS
from tests.reference.analyst import GENERATED, MODELS, close, numeric_arrays

R = MODELS["numeric"]["plain"]
FORMULA = "y ~ x + z + v"
FIT = regx.ols(FORMULA, GENERATED)


def test_options_as_they_are_first_typed():
    close(regx.ols(FORMULA, data=GENERATED, cov="hc1").std_err, R["cov"]["HC1"]["std_err"])
    fit = regx.ols(FORMULA, GENERATED, cluster=np.arange(48) % 17)
    close(fit.std_err, R["cov"]["cluster"]["std_err"])
    close(FIT.with_cov(lags=3).std_err, R["cov"]["newey_west"]["std_err"])
    assert (fit.cov, FIT.with_cov("hac").cov) == ("cluster", "newey_west")
    with pytest.raises(TypeError, match="only one argument"):
        regx.ols(FORMULA)
    with pytest.raises(TypeError, match="formula alone"):
        regx.ols(FORMULA, GENERATED, data=GENERATED)


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [("params", "coef"), ("bse", "std_err"), ("resid", "residuals"), ("rsquared", "r2")],
)
def test_other_libraries_names(theirs, ours):
    with pytest.raises(AttributeError, match=f"use `fit.{ours}`"):
        getattr(FIT, theirs)


def test_all_advice_names_something_that_exists():
    assert [w for w in _WORDS if not hasattr(regx.Fit, w.split("(")[0].split("[")[0])] == []


def test_printing_shows_the_coefficients_in_ascii():
    text = str(FIT.with_cov("HAC"))
    assert f"{FIT.coef[1]:.5g}" in text
    assert text.isascii()


def test_a_positional_alpha_is_refused():
    for call in (FIT.conf_int, FIT.to_frame, lambda a: FIT.predict(None, "confidence", a)):
        with pytest.raises(ValueError, match=r"Pass 0\.95, or write level=0\.05"):
            call(0.05)
    assert (np.diff(FIT.conf_int(level=0.05)) < np.diff(FIT.conf_int(0.5))).all()


def test_a_low_level_given_by_name_is_used():
    """Each limit is a quantile of t from its estimate, in standard errors."""
    X, y = numeric_arrays()
    for result in (FIT, regx.scan(X, y)):
        frame = result.to_frame(level=0.4)
        close(frame.upper, result.coef + stats.t.ppf(0.7, result.df_resid) * result.std_err)


def test_a_prediction_stands_for_its_means():
    frame = GENERATED.set_axis([f"row {i}" for i in range(48)])
    prediction = FIT.predict(frame, "confidence")
    column = frame.assign(p=prediction).p
    assert column.dtype == np.float64
    close(column, np.c_[np.ones(48), frame[["x", "z", "v"]]] @ FIT.coef)
    close((frame.y - prediction) ** 2 @ np.ones(48), FIT.ss_residual)
    table = prediction.to_frame()
    assert table.index.equals(frame.index)
    assert list(table) == ["mean", "std_err", "lower", "upper"]
    with pytest.warns(regx.RegxWarning, match="1 of 48 rows"):
        fit = regx.ols(FORMULA, frame.assign(x=frame.x.mask(frame.index == "row 0")))
    assert fit.predict().to_frame().index.equals(frame.index[1:])


@pytest.mark.parametrize("seed", range(10))
def test_the_warning_names_the_whole_dependent_set(seed):
    rng = np.random.default_rng(seed)
    d = pd.DataFrame(rng.normal(size=(60, 3)), columns=["a", "b", "y"])
    d = d.join(pd.get_dummies(np.arange(60) % 3, prefix="g", dtype=float))
    d = d.assign(start=1.7e9 + 1e4 * d.a, zero=0.0, five=5.0)
    d = d.assign(end=d.start + 100 * d.b + 1000, length=lambda d: d.end - d.start)
    for terms, message in {
        "a + g_0 + g_1 + g_2": "g_2 is a combination of Intercept, g_0, g_1",
        "g_0 + start + end + length": "length is a combination of start, end",
        "a + five + zero": "five is a combination of Intercept; zero is all zeros",
    }.items():
        with pytest.warns(regx.RegxWarning, match=rf"because {message}\.$"):
            regx.ols(f"y ~ {terms}", d)


def test_a_prediction_that_is_not_estimable_says_so():
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        fit = regx.ols("y ~ x + z + total", GENERATED)
    new = GENERATED[:3].assign(total=lambda d: d.total + np.array([0, 0, 1]))
    with pytest.warns(
        regx.RegxWarning, match=r"1 of 3 predictions are NaN \(the first is row 2"
    ) as w:
        assert np.isnan(fit.predict(new).mean).tolist() == [False, False, True]
    assert w[0].filename == __file__
