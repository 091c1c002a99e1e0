"""What summaries and tables say."""

import numpy as np
import pytest

import regx
from tests.reference.analyst import GENERATED, MODELS, numeric_arrays

X, Y = numeric_arrays()


def test_the_table_holds_rs_numbers():
    r = MODELS["numeric"]["plain"]
    text = str(regx.ols("y ~ x + z + v", GENERATED, cov="HC3").summary())
    row = next(line.split() for line in text.splitlines() if line.startswith("x "))
    assert row[1:3] == [f"{r['coef'][1]:.5g}", f"{r['cov']['HC3']['std_err'][1]:.5g}"]
    assert f"F {r['cov']['HC3']['overall'][0]:.5g} on 3 and 44 df" in text
    assert "HC3" in text


def test_it_says_what_was_left_out():
    data = GENERATED.assign(v=GENERATED.v.where(GENERATED.index > 1))
    with pytest.warns(regx.RegxWarning):
        text = str(regx.ols("y ~ 0 + x + z + total + v", data).summary())
    assert "missing values: 2" in text
    assert "not estimated: total" in text
    assert "uncentred" in text
    assert "held at 0: x2" in str(regx.ols(X, Y, include=[True, False, True]).summary())


def test_it_says_why_a_robust_test_is_undefined():
    lone = np.column_stack([X, np.arange(len(Y)) == 0])
    assert "leverage 1" in str(regx.ols(lone, Y, cov="HC3").summary())
    text = str(regx.ols(X, Y, cov="cluster", cluster=GENERATED.a.tolist()).summary())
    assert "3 clusters" in text
    assert "singular" in text


def test_each_of_a_few_responses_gets_its_own_summary():
    fits = regx.ols("cbind(y, v) ~ x + a", GENERATED)
    for name in ("y", "v"):
        alone = str(regx.ols(f"{name} ~ x + a", GENERATED).summary())
        assert f"for {name}:" in str(fits.summary())
        assert alone.partition("\n")[2] in str(fits.summary())
    assert str(fits.anova(2)).count("Residual") == 2


def test_a_large_batch_gets_a_short_summary():
    y = np.random.default_rng(0).normal(size=(100_000, 12))
    text = str(regx.ols(X[:12], y).summary())
    assert "100,000" in text
    assert len(text.splitlines()) < 20


def test_names_are_escaped_in_html():
    name = "<img src=x>&"
    data = GENERATED[["x", "y", "v"]].set_axis([name, f"{name}1", f"{name}2"], axis=1)
    fits = [regx.ols(data[[name]], y) for y in (data.iloc[:, 1], data.iloc[:, 1:])]
    for table in (table for fit in fits for table in (fit.summary(), fit.anova(1))):
        assert "<img" not in table._repr_html_()
        assert "&lt;img src=x&gt;&amp;" in table._repr_html_()


def test_tests_print_as_a_line():
    fit = regx.ols(X, Y)
    f, p = MODELS["numeric"]["plain"]["cov"]["classical"]["overall"]
    expected = f"FTest(f_stat={f:.5g}, df_num=3, df_den=44, p_value={p:.5g})"
    assert repr(fit.test("x1, x2, x3")) == expected
    assert repr(fit.jarque_bera()).startswith("ChiSquareTest(statistic=")
