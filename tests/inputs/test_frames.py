"""Frames as X and y, and the vectors that go beside them."""

import subprocess
import sys
import tracemalloc

import narwhals as nw
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import regx
from regx._formula.design import read
from regx._inputs.frames import is_labelled


def test_what_counts_as_labelled(frame):
    class Subclass(pd.DataFrame):
        pass

    labelled = [frame({"a": [1]}), pd.Series([1]), pl.Series([1]), pa.array([1]), Subclass()]
    assert all(map(is_labelled, labelled))
    assert not any(map(is_labelled, [np.ones(2), [1.0], "y ~ x", None]))


def test_importing_loads_no_frame_library():
    heavy = {"pandas", "polars", "pyarrow", "formulaic", "narwhals", "scipy"}
    code = f"import sys, regx._formula.design; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_a_frame_of_numbers(frame):
    got = read(frame({"b": [1.5, 2.5, 4.0], "a": [3, 2, 7]}), pd.Series([1, 0, 2], name="out"))
    assert_array_equal(got.X, [[1.5, 3], [2.5, 2], [4, 7]])
    assert_array_equal(got.y, [1, 0, 2])
    assert (got.layout.names, got.layout.responses, got.kept) == (("b", "a"), ("out",), None)
    assert (got.X.dtype, got.y.dtype, got.layout.formula) == (np.float64, np.float64, None)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i8"])
def test_the_short_way_for_plain_numbers_gives_what_a_formula_gives(data, convert, dtype):
    columns = convert(
        (10 * data[["x", "z", "y"]]).astype(dtype).assign(k=data.k.astype(int), w=data.x)
    )
    X, options = columns[["x", "z"]], {"weights": columns["w"], "cluster": columns["k"]}
    fit, expected = regx.ols(X, columns["y"], **options), regx.ols("y ~ x + z", columns, **options)
    assert np.isfinite(fit.std_err).all()
    assert fit.coef.dtype == expected.coef.dtype
    assert_array_equal([fit.coef, fit.std_err], [expected.coef, expected.std_err])
    assert_array_equal(fit.predict(X).mean, expected.predict(columns[["z", "x"]]).mean)
    with pytest.raises(ValueError, match="weights must not be negative"):
        regx.ols(X, columns["y"], weights=-columns["w"])


def test_categories_that_are_numbers_are_not_taken_for_numbers():
    X = pd.DataFrame({"dose": pd.Categorical([0.5, 1.5, 2.5, 0.5]), "x": [1.0, 2, 4, 8]})
    for columns in (["dose"], ["dose", "x"]):
        assert read(X[columns], [1, 2, 3, 4]).layout.names[:2] == ("dose[T.1.5]", "dose[T.2.5]")


def test_huge_numbers_are_not_taken_for_infinity(frame):
    assert_array_equal(read(frame({"x": [1e300, -1e300]}), [1e200, 0.0]).X, [[1e300], [-1e300]])


def test_text_in_x_is_a_factor_and_a_boolean_is_a_number(frame):
    X = frame({"g": ["b", "a", "c"], "on": [True, False, True]})
    got = read(X, [1, 2, 3])
    assert got.layout.names == ("g[T.b]", "g[T.c]", "on")
    assert [term.columns for term in got.layout.terms] == [(0, 1), (2,)]
    assert_array_equal(got.X, [[1, 0, 1], [0, 0, 0], [0, 1, 1]])
    assert read(X, [1, 2, 3], intercept=False).layout.names == ("g[a]", "g[b]", "g[c]", "on")


def test_any_frame_that_narwhals_knows_is_data_for_a_formula(data):
    assert_array_equal(read("y ~ .", nw.from_native(data).lazy()).X, read("y ~ .", data).X)


def test_series_and_arrays_as_x(data):
    assert read(data.x, data.y).layout.names == ("x",)
    assert read(pa.array(data.x), data.y).layout.names == ("x1",)
    assert read(pd.DataFrame(np.eye(2)), [1, 2]).layout.names == ("0", "1")
    data.loc[2, "y"] = np.nan
    got = read(data[["x", "z"]].to_numpy(), data.y)
    assert_array_equal(got.X, data[["x", "z"]].drop(2))
    assert (got.layout.names, got.layout.encode) == (("x1", "x2"), None)


def test_names_rename_the_columns(data):
    got = read(data[["x", "b"]], data.y, names=["dose", "arm"])
    assert got.layout.names == ("dose", "arm[T.v]")
    assert_array_equal(got.layout.encode(data), got.X)


def test_shapes_of_y(data):
    X, both = data[["x"]], data[["y", "z"]]
    for y in (both, pl.from_pandas(both), both.to_dict("list"), both.to_numpy().T):
        assert_array_equal(read(X, y).y, both.T)
    assert read(X, both).layout.responses == ("y", "z")
    assert read(X, data[["y"]]).y.shape == read(X, data[["y"]].to_numpy()).y.shape == (36,)
    assert read(X, data[["y"]].to_numpy().T).y.shape == (1, 36)


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [("f4", "f4", "f4"), ("f4", "f8", "f8"), ("f8", "f4", "f8"), ("i2", "f4", "f8")],
)
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_float32_stays_only_if_every_number_is(data, convert, x, y, expected):
    data = data.astype({"x": x, "y": y})
    with_formula = read("y ~ log(x) + a + flag", convert(data), weights="k")
    for got in (with_formula, read(convert(data[["x"]]), data.y, weights=data.k)):
        assert got.X.dtype == got.y.dtype == got.weights.dtype == expected


def test_rows_are_matched_by_index(data):
    data.index += 100
    shuffled = data.sample(frac=1, random_state=0)
    got = read(data[["x"]], shuffled[["y", "z"]], weights=shuffled.k, extra={"id": shuffled.x})
    assert_array_equal(got.y, [data.y, data.z])
    (labels,) = got.extra["id"]
    assert_array_equal([got.weights, labels.levels[labels.codes]], [data.k, data.x])
    assert_array_equal(read(data.x, shuffled.y).y, data.y)
    assert_array_equal(read("y ~ x", {"x": data.x, "y": shuffled.y}).y, data.y)
    assert_array_equal(read(data[["x"]], shuffled.y.to_numpy()).y, shuffled.y)


def test_a_default_index_beside_a_shuffled_one_is_ambiguous(data):
    shuffled = data.sample(frac=1, random_state=0)
    fresh = shuffled[["x"]].reset_index(drop=True)
    for X, y in ((fresh, shuffled.y), (shuffled[["x"]], data.y)):
        with pytest.raises(ValueError, match=r"by position, pass `.to_numpy.*by label.*sort_index"):
            read(X, y)
    assert_array_equal(read(fresh, shuffled.y.to_numpy()).y, shuffled.y)
    assert_array_equal(read(data[["x"]], shuffled.y.sort_index()).y, data.y)


def test_a_repeated_index_with_gaps(data):
    data.loc[5, "x"] = np.nan
    repeated = data.set_axis([0, 1] * 18)
    expected = read("y ~ C(a) + I(x * z)", data.dropna()).X
    assert_array_equal(read("y ~ C(a) + I(x * z)", repeated, weights=repeated.k).X, expected)
    with pytest.raises(ValueError, match=r"index of y.*repeated"):
        read(repeated[["x"]], repeated.y.iloc[::-1])


def test_weights_and_extras_take_part_in_dropping(frame):
    columns = {
        "y": [1, 2, 3, 4],
        "x": [5, 6, 7, 9],
        "w": [1, None, 0, 2],
        "g": ["b", "a", None, "a"],
    }
    by_name = read("y ~ x", frame(columns), weights="w", extra={"cluster": "g", "other": None})
    X = frame({"x": columns["x"]})
    by_value = read(X, columns["y"], weights=columns["w"], extra={"cluster": columns["g"]})
    for got in (by_name, by_value):
        assert_array_equal([got.X[:, 0], got.y, got.weights], [[5, 9], [1, 4], [1, 2]])
        assert {key: one.codes.tolist() for key, (one,) in got.extra.items()} == {"cluster": [1, 0]}
        assert got.n_dropped == 2


def test_faults_in_unused_columns_and_dropped_rows_do_not_matter(frame):
    columns = {"y": [1, None, 3], "x": [1.0, float("inf"), 2.0], "unused": [None, 1, 1]}
    assert_array_equal(read("y ~ . - unused", frame(columns)).X, [[1], [2]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda d: read(d[["x"]], d.y[1:]), r"y must have one value for each of the 36 rows"),
        (lambda d: read(d[["x"]], d.y.set_axis(d.index + 1)), "index of y.*lacks 0"),
        (lambda d: read(d[["x"]], d[["y", "z"]].to_numpy()), "Transpose it"),
        (lambda d: read(d[["x"]], d[["y"]][1:]), r"received shape \(35, 1\)"),
        (lambda d: read(d[["x"]], d.a), "'a' must hold numbers"),
        (lambda d: read(d[["x"]], d.y / 0), r"y \('y'\) is infinite in row 0"),
        (lambda d: read(d[["x"]] / 0, d.y), "Column 'x' is infinite in row 0"),
        (lambda d: read(d[["x", "x"]], d.y), "several columns named 'x'"),
        (lambda d: read(d[["x"]].assign(Intercept=1.0), d.y), "pass intercept=False"),
        (lambda d: read(d[["x"]], d.y, names=["a", "b"]), "each of the 1 columns"),
        (lambda d: read(np.ones((2, 36, 1)), d.y), r"received \(2, 36, 1\)"),
        (lambda d: read("y ~ x", d, names=["a"]), "cannot be given with a formula"),
        (lambda d: read("y ~ x", d, weights="K"), "no column 'K'. Did you mean 'k'"),
        (lambda d: read("y ~ x", d, weights="z"), "weights must not be negative"),
        (lambda d: read("y ~ x", d, weights="a"), "'weights' must hold numbers"),
        (lambda d: read("y ~ x", d, extra={"cluster": [1, 2]}), "cluster must have one value"),
        (lambda d: read("y ~ x", d, weights=pl.col("k")), "weights must have one value"),
        (lambda d: read("y ~ x", d[:0]), "data has no rows"),
        (lambda d: read("y ~ x", {"y": [1, 2], "x": [1]}), "Column 'x' must have one value"),
    ],
)
def test_refusals_name_the_argument(data, call, message):
    with pytest.raises(ValueError, match=message):
        call(data)


def test_arguments_of_the_wrong_kind(data):
    with pytest.raises(TypeError, match="data must be a pandas, polars or Arrow frame"):
        read("y ~ x", "data.csv")
    with pytest.raises(TypeError, match="write a formula"):
        read(data, "y")


def test_memory_stays_within_twice_the_design(data):
    large = data.sample(50_000, replace=True, random_state=0, ignore_index=True)
    large.loc[::7, "z"] = np.nan
    formula = "y ~ a * x + b + z + log(k)"
    read(formula, data)
    tracemalloc.start()
    try:
        design = read(formula, large).X
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * design.nbytes
