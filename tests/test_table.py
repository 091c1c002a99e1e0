"""Tables of several fits. The numbers are those of R's lm on `DATA`."""

import numpy as np
import pandas as pd
import pytest

import regx

DATA = pd.DataFrame(
    {
        "x": [1, 2, 3, 5, 4, 7, 9, 8],
        "g": list("aabbccab"),
        "y": [1, 3, 4, 7, 9, 15, 16, 13],
        "w": [2, 1, 4, 3, 6, 5, 8, 9],
    }
)


def test_the_whole_table():
    fits = [regx.ols("y ~ x", DATA), regx.ols("y ~ x + g", DATA, cov="HC1")]
    assert (
        repr(regx.table(fits, labels={"y": "Yield"}))
        == """\
                    (1)        (2)
----------------------------------
Intercept       -0.7325  -0.8016**
                (1.218)   (0.1185)
x              1.894***   1.867***
               (0.2183)  (0.02494)
g[T.b]                     -1.156*
                          (0.2710)
g[T.c]                    2.533***
                          (0.2057)
----------------------------------
Response          Yield      Yield
Covariance    classical        HC1
Observations          8          8
R-squared        0.9262     0.9984

Standard errors are under the estimates.
* p < 0.05, ** p < 0.01, *** p < 0.001"""
    )


@pytest.mark.parametrize(
    ("options", "cells"),
    [
        ({"statistic": "t_stat", "stars": None}, ["1.894", "(8.675)"]),
        ({"statistic": "p_value", "digits": 2}, ["1.9***", "(0.00013)"]),
        (
            {"statistic": "conf_int", "level": 0.9, "stars": [1e-9, 0.1]},
            ["1.894*", "[1.470, 2.318]"],
        ),
    ],
)
def test_what_is_under_an_estimate(options, cells):
    fit = regx.ols(DATA.x.to_numpy(), DATA.y.to_numpy())
    assert regx.table(fit, keep="x1", **options).to_frame().iloc[:2, 0].tolist() == cells


def test_every_library(eager):
    fit = regx.ols(eager.asarray(DATA[["x"]]), eager.asarray(DATA.y))
    assert regx.table(fit).to_frame().iloc[2:4, 0].tolist() == ["1.894***", "(0.2183)"]


def test_keep_and_drop_take_coefficients_and_terms():
    fits = {"A": regx.ols("y ~ g + w", DATA), 2: regx.ols("y ~ x + g", DATA)}
    frame = regx.table(fits, keep=["x", "g", "w"], drop="g[T.b]").to_frame()
    assert [*frame.columns] == ["A", "2"]
    assert [*frame.index[:6:2]] == ["x", "g[T.c]", "w"]
    assert frame.index.is_unique
    assert frame.loc["x", "A"] == frame.loc["w", "2"] == ""


def test_batches_selections_and_aliased_columns():
    with pytest.warns(regx.RegxWarning):
        aliased = regx.ols("y ~ 0 + x + I(2 * x)", DATA)
    both = regx.ols(DATA[["x"]], DATA[["y", "w"]])
    table = regx.table([both, aliased, regx.stepwise("y ~ x + g", DATA)])
    frame = table.to_frame()
    assert frame.loc["Response"].tolist() == ["y", "w", "y", "y"]
    assert frame.loc["x"].tolist()[:2] == ["1.894***", "0.8280**"]
    assert frame.loc[aliased.names[1], "(3)"] == "aliased"
    assert "uncentred" in table.notes[-2]
    assert "selected on these data" in table.notes[-1]


@pytest.mark.parametrize(
    ("scale", "text"), [(1e-7, "1.000e-07"), (1e-3, "0.001000"), (1e3, "1000"), (123456, "123456")]
)
def test_no_estimate_is_rounded_to_nothing(scale, text):
    fit = regx.ols([-1, 0, 1], scale * np.array([-1, 1, 1]))
    assert regx.table(fit).to_frame().loc["x1", "(1)"] == text


def test_names_stay_text():
    fit = regx.ols(DATA[["x"]].to_numpy(), DATA.y.to_numpy(), names=["<b>a_1</b> | 5%"])
    table = regx.table({"$A$ & B": fit})
    assert "&lt;b&gt;a_1&lt;/b&gt; | 5%" in table._repr_html_()
    assert r"&lt;b&gt;a\_1&lt;/b&gt; \| 5%" in table.to_markdown()
    assert r"a\_1\textless{}/b\textgreater{} \textbar{} 5\%" in table.to_latex()
    assert r"\$A\$ \& B" in table.to_latex()


def test_bad_input():
    fit = regx.ols("y ~ x", DATA)
    many = regx.ols(DATA.x.to_numpy(), np.random.default_rng(0).normal(size=(31, 8)))
    for fits, options, match in [
        ([], {}, "is empty"),
        ([fit.summary()], {}, "received Table"),
        (many, {}, "at most 30"),
        (fit, {"keep": "X"}, "`keep` names 'X'.* 'x'"),
        (fit, {"stars": [5]}, "between 0 and 1"),
        (fit, {"digits": 0}, "from 1 to 17"),
        (fit, {"statistic": "se"}, "'std_err'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=match):
            regx.table(fits, **options)


def test_rows_for_effects_and_instruments():
    """The numbers are those of fixest."""
    fits = [regx.ols("y ~ x | g", DATA, cluster="g"), regx.iv("y ~ [x ~ w]", DATA)]
    assert regx.table(fits, keep="x", labels={"g": "Group"}).to_frame().T.to_dict("list") == {
        "x": ["1.867***", "1.908***"],
        "x (std_err)": ["(0.02121)", "(0.2561)"],
        "Response": ["y", "y"],
        "Effects: Group": ["yes", "no"],
        "Estimator": ["OLS", "2SLS"],
        "Covariance": ["clustered", "classical"],
        "Observations": ["8", "8"],
        "R-squared": ["0.9984", "0.9261"],
        "Within R-squared": ["0.9981", ""],
        "First-stage F: x": ["", "16.00"],
    }


def test_several_responses_by_group():
    data = pd.concat([DATA.assign(half="p"), DATA.assign(half="q", x=DATA.x / 10)])
    frame = regx.table(regx.ols("y + w ~ x", data, by="half"), stars=None).to_frame()
    assert [*zip(frame.columns, frame.loc["Response"], frame.loc["x"], strict=True)] == [
        ("p", "y", "1.894"),
        ("q", "y", "18.94"),
        ("p", "w", "0.8280"),
        ("q", "w", "8.280"),
    ]
