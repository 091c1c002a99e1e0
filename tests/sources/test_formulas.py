"""Streams of frames."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regx

from .checks import assert_close, assert_same_fit, cut_frame, frame

DATA = frame()


@pytest.mark.parametrize("size", [7, 250])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * C(g, levels=['a', 'b', 'c']) + np.log(z)",
        "cbind(y, noise) ~ 0 + C(g, levels=['a', 'b', 'c']) + I(x - shift)",
        "y ~ poly(x, 2, raw=True) + bs(z, knots=[1, 2], lower_bound=0, upper_bound=50)",
    ],
)
def test_equals_the_fit_in_memory(formula, size):
    shift = 3  # noqa: F841 (the formula reads it)
    fit = regx.ols_stream(formula, cut_frame(DATA, size), weights="w")
    expected = regx.ols(formula, DATA, weights="w")
    assert_same_fit(fit, expected)
    assert_close(fit.predict(DATA[::50]).mean, expected.predict(DATA[::50]).mean)
    assert_close(fit.anova(3).f_stat, expected.anova(3).f_stat)


def test_levels_of_a_categorical_or_of_the_first_chunk():
    declared = DATA.astype({"g": "category"})
    formula = "y ~ x + g + firm"
    assert_same_fit(regx.ols_stream(formula, cut_frame(declared, 100)), regx.ols(formula, DATA))


def test_labelled_predictors_and_polars():
    numbers = pl.from_dict({name: DATA[name].to_numpy() for name in ("x", "z", "y", "w")})
    chunks = [(part["x", "z"], part["y"], part["w"]) for part in numbers.iter_slices(170)]
    assert_same_fit(regx.ols_stream(chunks), regx.ols("y ~ x + z", DATA, weights="w"))


def test_predictors_are_matched_by_name():
    first, second = cut_frame(DATA, 300)
    total = regx.Accumulator().update(first[["x", "firm"]], first.y)
    with pytest.raises(ValueError, match="3 columns, but had 2"):
        total.update(second[["x", "firm", "z"]], second.y)
    fit = total.update(second[["firm", "x"]], second.y).fit()
    assert_same_fit(fit, regx.ols(DATA[["x", "firm"]], DATA.y))


def test_incomplete_rows_are_counted_in_one_warning():
    data = DATA.assign(x=DATA.x.mask((DATA.index < 120) | (DATA.index // 100 == 3)))
    with pytest.warns(regx.RegxWarning, match="220 of 600 rows") as caught:
        fit = regx.ols_stream("y ~ x", [data[:0], *cut_frame(data, 100)])
    assert [warning.filename for warning in caught] == [__file__]
    assert fit.n_dropped == 220
    assert_close(fit.coef, regx.ols("y ~ x", data.dropna()).coef)
    with pytest.raises(ValueError, match=r"Chunk 0 .*missing"):
        regx.ols_stream("y ~ x", cut_frame(data, 100), missing="raise")


@pytest.mark.parametrize(
    ("formula", "size", "message"),
    [
        ("y ~ g", 100, r"Chunk 0 .*'g' needs two levels.*levels=\["),
        ("y ~ g", 300, r"Chunk 1 .*'g' has the new level 'a'.*levels=\["),
        ("y ~ center(x)", 300, r"Chunk 1 .*center\(x\) learns .*fixed numbers"),
        ("y ~ poly(x, 2)", 599, r"poly\(x, 2\) learns"),
        ("y ~ I(x - x.mean())", 300, "learns"),
        ("scale(y) ~ x", 300, r"scale\(y\) learns"),
        ("y ~ lag(x)", 300, r"lag\(x\) depends on other rows"),
    ],
)
def test_terms_that_would_differ_between_chunks(formula, size, message):
    with pytest.raises(ValueError, match=message):
        regx.ols_stream(formula, cut_frame(DATA, size))


def test_accumulators_pickle_before_and_after_their_first_chunk():
    formula = "y ~ np.log(z) + firm"
    empty = pickle.dumps(regx.Accumulator(formula))
    first, second = (pickle.loads(empty).update(part) for part in cut_frame(DATA, 300))
    both = pickle.loads(empty).merge(pickle.loads(pickle.dumps(first))).merge(second)
    assert_same_fit(both.fit(), regx.ols(formula, DATA))
    assert (first.n_rows, both.n_chunks) == (300, 2)


@pytest.mark.parametrize(
    ("formulas", "message"),
    [
        (("y ~ h", "y ~ h"), "levels of 'h' differ"),
        (("y ~ center(x)", "y ~ center(x)"), "learns"),
        (("y ~ x", "y ~ z"), "formula"),
    ],
)
def test_different_models_do_not_merge(formulas, message):
    # The halves have different baselines, and so a column of the same name.
    data = DATA.assign(h=np.where(DATA.x > 0, "z", pd.Series(["a", "b"]).repeat(300)))
    first, second = map(
        regx.Accumulator.update, map(regx.Accumulator, formulas), cut_frame(data, 300)
    )
    with pytest.raises(ValueError, match=message):
        first.merge(second)


def test_each_response_keeps_its_own_rows():
    data = DATA.assign(y=DATA.y.mask(DATA.index == 3))
    fit = regx.ols_stream("cbind(y, z) ~ x", cut_frame(data, 250), missing="drop")
    lines = np.polyfit(data.x.drop(3), data.y.drop(3), 1), np.polyfit(data.x, data.z, 1)
    assert_close(fit.coef, np.fliplr(lines))
