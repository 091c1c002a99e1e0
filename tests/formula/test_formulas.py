"""Formulas give R's design matrices, and say what is wrong with those that they refuse."""

import json
import math
import pickle
import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from regx._formula.design import read

DESIGNS = json.loads(Path(__file__).with_name("reference.json").read_text())["designs"]
# R's values are written with 15 digits, and none exceeds about 2,000.
AS_R = {"rtol": 1e-12, "atol": 1e-12}


@pytest.mark.parametrize("case", DESIGNS, ids=lambda case: case["formula"])
def test_design_is_rs_model_matrix(case, data, reference):
    got = read(case["formula"], data)
    layout = pickle.loads(pickle.dumps(got.layout))
    assert_allclose(got.X, case["X"], **AS_R)
    assert_allclose(got.y, np.squeeze(case["y"]), **AS_R)
    assert_allclose(layout.encode(reference["new"]), case["new"], **AS_R)
    assert layout.intercept == case["intercept"]
    assert [j + 1 for j, term in enumerate(layout.terms) for _ in term.columns] == case["assign"]
    if not any("(" in term for term in case["terms"]):
        assert [term.name for term in layout.terms] == case["terms"]


def test_every_library_gives_rs_design(frame, reference):
    for case in DESIGNS[1::6]:
        got = read(case["formula"], frame(reference["data"]))
        assert_allclose(got.X, case["X"], **AS_R)
        assert_allclose(got.layout.encode(frame(reference["new"])), case["new"], **AS_R)
        assert got.layout.names == read(case["formula"], reference["data"]).layout.names


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ x %in% a", ["x:a"]),
        ("y ~ x * z %in% a", ["x", "z:a", "x:z:a"]),
        ("y ~ (x + z) %in% (a + b)", ["x:a:b", "z:a:b"]),
    ],
)
def test_nesting_gives_rs_term_labels(data, formula, terms):
    assert [term.name for term in read(formula, data).layout.terms] == terms


@pytest.mark.parametrize("formula", ["y ~ (x + z - 1)^2", "y ~ (0 + x)", "y ~ x + (z - 1)"])
def test_an_intercept_removed_in_brackets_is_not_silently_kept(data, formula):
    with pytest.raises(ValueError, match="outside all brackets"):
        read(formula, data)


def test_names_and_terms(data):
    layout = read("log(y) ~ x:b + C(k, Sum) + I(x^2) + poly(z,2) + flag + x", data).layout
    assert layout.names == (
        *("C(k, Sum)[S.2]", "C(k, Sum)[S.5]", "I(x ** 2)", "poly(z, 2)[1]", "poly(z, 2)[2]"),
        *("flag[T.True]", "x", "x:b[T.v]"),
    )
    assert layout.terms[-1] == ("x:b", (7,), {"x", "b"})
    assert layout.responses == ("log(y)",)


@pytest.mark.parametrize("left", ["y + log(x)", "cbind(y, log(x))", "(y, log(x))"])
def test_several_responses(data, left):
    got = read(f"{left} ~ z", data)
    assert_array_equal(got.y, [data.y, np.log(data.x)])
    assert got.layout.responses == ("y", "log(x)")


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y~.", ("x", "z")),
        ("y~.-x", ("z",)),
        ("y ~ .^2", ("x", "z", "x:z")),
        ("y ~\n  x +\n  z", ("x", "z")),
        ("y ~ {x + z}", ("x + z",)),
        ("y ~ Q('x') + `z`", ("x", "z")),
        ("y ~ I(~(x > 2))", ("I(~(x > 2))[T.True]",)),
        ("y ~ 1", ()),
    ],
)
def test_spellings(data, formula, names):
    assert read(formula, data[["x", "y", "z"]]).layout.names == names


def test_intercept_option_acts_as_the_formula_does(data):
    assert read("y ~ a", data, intercept=False).layout[:3] == read("y ~ 0 + a", data).layout[:3]


def test_a_thousand_terms():
    columns = {f"c{j}": [float(j), 1.0] for j in range(1200)}
    assert read("c0 ~ " + " + ".join(list(columns)[1:]), columns).X.shape == (2, 1199)
    assert read("c0 ~ .", columns).X.shape == (2, 1199)


def test_a_formula_with_too_many_terms_is_refused():
    with pytest.raises(ValueError, match="more than 100,000 terms"):
        read("c0 ~ .^10", {f"c{j}": [1, 2] for j in range(40)})


def test_arithmetic_is_in_floating_point():
    columns = {"y": [1.0, 2.0], "k": np.array([100, 3], "int8"), "big": [4 * 10**9, 1]}
    got = read("y ~ I(k * k) + np.square(big) + I(k**-1) + I(-(k > 5)) + k:big", columns)
    assert_array_equal(got.X, [[1e4, 1.6e19, 0.01, -1, 4e11], [9, 1, 1 / 3, 0, 3]])


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + x**2", r"write I\(x\*\*2\)"),
        ("y ~ log(x)^3", r"write I\(log\(x\)\*\*3\)"),
        ("y ~ x*x", r"write I\(x\*\*2\)"),
        ("y ~ 2:x", "holds a number"),
        ("y ~ 2 * x", r"inside I\(\.\.\.\)"),
        ("y ~ x / 2", r"inside I\(\.\.\.\)"),
        ("x + z", "one `~`"),
        ("~ x", "one `~`"),
        ("y ~ x ~ z", "Cannot read"),
        ("y ~ poly(x, 0)", "has no columns"),
        ("y ~ x | a", "Absorbed effects"),
        ("y ~ (x + z", "Cannot read"),
        ("y ~ log(x", "Cannot read"),
        ("y ~ x z", "backticks"),
        ("y ~ x +", "Cannot read"),
        ("y ~ flog", "'flog'.*Did you mean 'flag'"),
        ("y ~ . - Flag", "'Flag'.*Did you mean 'flag'"),
        ("y ~ `x y`", "no column 'x y'"),
        ("y ~ y + x", "both sides"),
        ("y ~ offset(x) + z", "Subtract it"),
        ("y ~ mean", "not a column"),
        ("y ~ poly(k, 3)", "more than 3 distinct"),
        ("y ~ log(a)", r"Cannot compute log\(a\)"),
        ("y ~ C(a, Treatment('top'))", "'top'"),
        ("y ~ C(a, levels=['lo', 'hi'])", "lacks 'mid'"),
        ("y ~ C(a, [[1], [0]])", "do not suit its levels"),
        ("a ~ x", "'a' must hold numbers"),
        ("poly(y, 2) ~ x", "several columns"),
        ("y ~ log(z)", r"log\(z\) is NaN in row \d+, where z is -"),
        ("y ~ center(sqrt(z))", r"is NaN in row \d+, where z is -"),
        ("log(k - 2) ~ x", r"log\(k - 2\) is infinite in row \d+, where k is 2 "),
    ],
)
def test_refusals_give_the_cause(data, formula, message):
    with pytest.raises(ValueError, match=message):
        read(formula, data)


@pytest.mark.parametrize("name", ["Sepal.Length", "yield", "größe", "µg", "C", "log", "I", "x_1"])
def test_names_that_need_no_backticks(name):
    got = read(f"y ~ {name} + I(log({name}))", {"y": [1, 2], name: [3.0, 4.0]})
    assert_array_equal(got.X, [[3, np.log(3)], [4, np.log(4)]])
    assert got.layout.names == (name, f"I(log({name}))")


def test_accents_match_however_they_are_encoded():
    decomposed = unicodedata.normalize("NFD", "café")
    got = read("y ~ sqrt(café)", {"y": [1, 2], decomposed: [4, 9]})
    assert_array_equal(got.layout.encode({"café": [16]}), [[4]])


@given(st.text(st.characters(codec="utf-8", exclude_characters="`"), min_size=1))
def test_any_name_works_between_backticks(name):
    columns = {f"{name}y": [1, 2], name: [4.0, 9.0]}
    assert_array_equal(read(f"`{name}y` ~ `{name}` + sqrt(`{name}`)", columns).X, [[4, 2], [9, 3]])


def test_names_and_levels_are_never_run():
    calls = []
    name = "note(`1`) + note(2)"
    columns = {"y": [1, 2, 3], name: [1, 2, 4], "note(3)": ["note(4)", "{note(5)}", "note(4)"]}
    got = read("y ~ .", columns, context={"note": calls.append})
    assert got.layout.names == (name, "note(3)[T.{note(5)}]")
    assert_array_equal(got.layout.encode(columns), got.X)
    assert not calls


def test_signs_inside_text_are_left_alone():
    columns = {"y": [1, 2], "g": ["~ ^ y) `", "b"]}
    assert_array_equal(read("y ~ I(g == '~ ^ y) `')", columns).X, [[1], [0]])


def test_callers_values_are_kept_as_they_were(data):
    context = {"knots": [2.0, 3.0], "power": 2, "twice": lambda x: 2 * x}
    got = read("y ~ bs(x, knots=knots) + twice(z**power)", data, context=context)
    context["knots"][0], context["power"] = 2.5, 3
    assert_array_equal(got.layout.encode(data), got.X)
    assert_array_equal(got.X[:, -1], 2 * data.z**2)


def test_callers_variables_hide_neither_columns_nor_functions(data):
    formula = "y ~ C(k) + I(x * 2) + scale(z) + log(x) + numpy.sin(x)"
    context = {"C": print, "I": np.eye(2), "scale": 2.0, "log": math.log, "x": 0, "numpy": np}
    got = read(formula, data, context=context)
    assert_array_equal(got.X, read(formula.replace("numpy", "np"), data).X)
    assert pickle.loads(pickle.dumps(got.layout)) == got.layout


def test_callers_vectors_act_as_columns(data):
    data.index += 100
    outside = data.x.where(data.index != 104).iloc[::-1]
    got = read("y ~ . + log(v)", data[["y", "z"]], context={"v": outside})
    assert_array_equal(got.X[:, 1], np.log(data.x.drop(104)))
    with pytest.raises(ValueError, match="new has no column 'v'"):
        got.layout.encode(data)
    with pytest.raises(ValueError, match="uses the frame 'df'"):
        read("y ~ I(x * df.z)", data, context={"df": data})


def test_a_function_cannot_change_the_data(data):
    def spoil(x):
        x[:] = 0
        return x

    columns = {"y": data.y.to_numpy(), "x": data.x.to_numpy(copy=True)}
    read("y ~ spoil(x)", columns, context={"spoil": spoil})
    assert_array_equal(columns["x"], data.x)


@pytest.mark.parametrize("term", ["center(x)", "poly(x, 2)", "scale(x)", "I(x - np.median(x))"])
def test_transforms_learn_from_the_complete_rows(data, term):
    data.loc[3, "x"] = data.loc[8, "y"] = np.nan
    got = read(f"y ~ {term}", data)
    assert got.n_dropped == 2
    assert_array_equal(got.X, read(f"y ~ {term}", data.dropna()).X)


def test_a_comparison_with_a_missing_value_is_missing():
    columns = {"y": [1, 2, 3], "x": [1, None, -1], "g": ["a", "b", None]}
    assert_array_equal(read("y ~ I(x > 0)", columns).kept, [True, False, True])
    assert_array_equal(read("y ~ I(g == 'a')", columns).kept, [True, True, False])


def test_lags_and_fills_see_every_row():
    columns = {"y": [1, 2, None, 4, 5], "x": [10, 20, 30, 40, 50], "z": [1, None, 3, 4, 5]}
    got = read("y ~ lag(x) + z.fillna(0)", columns)
    assert_array_equal(got.X, [[10, 0], [30, 4], [40, 5]])
    assert got.n_dropped == 2


def test_series_methods_work_in_any_library(frame):
    days = [pd.Timestamp(2024, 1, 30), pd.Timestamp(2024, 2, 2), pd.Timestamp(2024, 2, 3)]
    columns = {"y": [1, 2, 3], "day": [d.to_pydatetime() for d in days], "g": ["A", "a", "b"]}
    formula = "y ~ C(day.dt.month) + I((day - day.min()).dt.days) + g.str.lower()"
    got = read(formula, frame(columns))
    assert_array_equal(got.X, [[0, 0, 0], [1, 3, 0], [1, 4, 1]])
    last = {name: values[2:] for name, values in columns.items()}
    assert_array_equal(got.layout.encode(frame(last)), [[1, 4, 1]])
