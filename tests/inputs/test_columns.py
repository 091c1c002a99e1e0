"""Columns as people load them give the clean result, or an error that names column and cause."""

import datetime
import io
import re
from decimal import Decimal
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pytest
from numpy.testing import assert_array_equal

import regx
from regx._formula.design import read

Y = [1.0, 2.0, 4.0, 8.0]
LOADERS = {
    "pandas": pd.read_csv,
    "nullable": lambda file: pd.read_csv(file, dtype_backend="numpy_nullable"),
    "pandas-arrow": lambda file: pd.read_csv(file, dtype_backend="pyarrow"),
    "polars": lambda file: pl.read_csv(file, infer_schema_length=None),
    "arrow": pyarrow.csv.read_csv,
}


@pytest.mark.parametrize(
    ("values", "name", "expected"),
    [
        ([1.5, None, 2.5, 3.0], "v", [1.5, 2.5, 3]),
        ([1.5, float("nan"), 2.5, 3.0], "v", [1.5, 2.5, 3]),
        ([1, None, 2, 3], "v", [1, 2, 3]),
        ([True, None, False, True], "v[T.True]", [1, 0, 1]),
        (["b", None, "a", "b"], "v[T.b]", [1, 0, 1]),
        (["b", "", "a", "b"], "v[T.b]", [1, 0, 1]),
        ([Decimal("1.10"), None, Decimal("2.25"), Decimal("3.00")], "v", [1.1, 2.25, 3]),
        (
            [
                datetime.date(1970, 1, 2),
                None,
                datetime.date(1969, 12, 31),
                datetime.date(2024, 1, 1),
            ],
            "v",
            [1, -1, 19723],
        ),
        (
            [datetime.datetime(1970, 1, d, 12) if d else None for d in (1, 0, 2, 3)],
            "v",
            [0.5, 1.5, 2.5],
        ),
        ([datetime.timedelta(hours=h) if h else None for h in (6, 0, 24, 48)], "v", [0.25, 1, 2]),
    ],
)
def test_each_kind_of_column_with_and_without_a_gap(frame, values, name, expected):
    got = read("y ~ v", frame({"y": Y, "v": values}))
    assert_array_equal(got.X[:, 0], expected)
    assert_array_equal(got.y, [1, 4, 8])
    assert_array_equal(got.kept, [True, False, True, True])
    assert (got.layout.names, got.n_dropped, got.X.dtype) == ((name,), 1, np.float64)
    whole = read("y ~ v", frame({"y": Y[1:], "v": [values[0], *values[2:]]}))
    assert_array_equal(whole.X, got.X)
    assert (whole.layout.names, whole.kept) == ((name,), None)
    with pytest.raises(ValueError, match="column 'v' lacks a value in 1 of 4 rows, first in row 1"):
        read("y ~ v", frame({"y": Y, "v": values}), missing="raise")


@pytest.mark.parametrize(
    "column",
    [
        pd.Series([3, 0, 1, 2], dtype=pd.SparseDtype(int, 0)),
        pd.Series([3, 0, 1, 2], dtype="UInt8"),
        pd.Series([3, 0, 1, 2], dtype="float16"),
        pd.Series([3, 0.0, np.int8(1), Decimal(2)], dtype=object),
        pd.Series([3, 0, 1, 2], dtype=">f8"),
        pd.period_range("1970-01-01", periods=4, freq="D")[[3, 0, 1, 2]],
        pd.to_datetime([3, 0, 1, 2], unit="D", utc=True).tz_convert("Asia/Tokyo"),
        pl.Series([3, 0, 1, 2], dtype=pl.Int128),
        pl.Series([3, 0, 1, 2], dtype=pl.Date),
        pa.chunked_array([[3, 0], [1, 2]]),
        np.array([3, 0, 1, 2], "datetime64[D]"),
        (3, 0, 1, 2),
    ],
    ids=lambda column: str(getattr(column, "dtype", type(column).__name__)),
)
def test_rarer_dtypes(column):
    assert_array_equal(read("y ~ v", {"y": Y, "v": column}).X[:, 0], [3, 0, 1, 2])


def test_masked_values_are_missing():
    column = np.ma.masked_equal([1, -99, 2, 3], -99)
    assert_array_equal(read("y ~ v", {"y": Y, "v": column}).X[:, 0], [1, 2, 3])


def test_time_zones_keep_their_local_hours():
    times = pd.date_range("2024-01-01", periods=4, freq="h", tz="Asia/Tokyo")
    columns = pd.DataFrame({"y": Y, "t": times})
    for data in (columns, pl.from_pandas(columns), pa.table(columns)):
        assert_array_equal(read("y ~ I(t.dt.hour)", data).X[:, 0], [0, 1, 2, 3])


GRADES, ORDER = ["hi", "lo", "lo", "mid"], ["none", "lo", "mid", "hi"]


@pytest.mark.parametrize(
    "column",
    [
        pd.Categorical(GRADES, ORDER),
        pd.Categorical(GRADES, ORDER, ordered=True),
        pl.Series(GRADES, dtype=pl.Enum(ORDER)),
        pa.array(pd.Categorical(GRADES, ORDER)),
    ],
    ids=["pandas", "ordered", "polars", "arrow"],
)
def test_declared_levels_keep_their_order_and_unused_ones_go(column):
    got = read("y ~ g", {"y": Y, "g": column})
    assert got.layout.names == ("g[T.mid]", "g[T.hi]")
    assert_array_equal(got.X, [[0, 1], [0, 0], [0, 0], [1, 0]])


@pytest.mark.parametrize(
    "column",
    [
        pl.Series(GRADES[::-1], dtype=pl.Categorical).reverse(),
        pa.array(GRADES, pa.string_view()),
        pa.chunked_array([GRADES[:2], GRADES[2:]], pa.large_string()),
        np.array(GRADES),
    ],
    ids=["polars", "view", "chunked", "numpy"],
)
def test_undeclared_levels_are_sorted(column):
    assert read("y ~ g", {"y": Y, "g": column}).layout.names == ("g[T.lo]", "g[T.mid]")


def test_a_level_seen_only_in_dropped_rows_goes(frame):
    got = read("y ~ g", frame({"y": [None, *Y[1:]], "g": GRADES}))
    assert got.layout.names == ("g[T.mid]",)


def test_whole_numbers_name_their_levels_exactly(frame):
    assert read("y ~ C(k)", frame({"y": Y, "k": [10, None, 2, 10]})).layout.names == ("C(k)[T.10]",)
    big = 2**60
    got = read("y ~ C(k)", frame({"y": Y, "k": [big, big + 1] * 2}))
    assert got.layout.names == (f"C(k)[T.{big + 1}]",)


@pytest.mark.parametrize("count", [127, 128, 129, 300])
def test_many_levels(count):
    labels = [f"level {chr(0x4E00 + j)}" for j in range(count)] * 2
    got = read("y ~ 0 + g", {"y": np.ones(2 * count), "g": labels})
    assert_array_equal(got.X, np.vstack([np.eye(count)] * 2))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["130", "?", "95", "88"], r"'v' holds numbers as text, because of '\?'"),
        (["<0.5", "0.7", "1.2", "3.4"], "numbers as text, because of '<0.5'"),
        (["0", "1", "NA", "1"], "numbers as text, because of 'NA'"),
        (["1,5", "2,25", "3", "1,5"], "numbers as text, because of '1,5'"),
        (["1.234,5", "1 200", "1'000", "7"], "numbers as text"),
        (["$1,200", "(30)", "12%", "−4"], "numbers as text"),
        (["1", "2", "1", "2"], r"numbers as text, such as '1', '2'.*write C\(v\)"),
        ([f"{j}.5 kg" for j in range(30)] * 2, "numbers as text"),
        (["2024-01-02", "2024-01-03"] * 2, "dates as text"),
        (["01/02/2024", "3 Feb 2024", "Mar 4, 2024", "2024-01-02T10:00"], "dates as text"),
        (["100", "110", "\uff14\uff17", " 90"], "because of ' 90', '\uff14\uff17'"),
        ([f"case {j}" for j in range(30)], "'v' has a different value in each of its 30 rows"),
        (["a"] * 4, "'v' needs two levels or more.*only 'a'"),
        ([1.0, float("inf"), 2.0, 3.0], "Column 'v' is infinite in row 1"),
        ([None] * 4, "No row is complete: column 'v'"),
    ],
)
def test_doubtful_columns_are_refused_by_name(frame, values, message):
    y = list(range(len(values)))
    with pytest.raises(ValueError, match=message):
        read("y ~ v", frame({"y": y, "v": values}))
    with pytest.raises(ValueError, match=message):
        read(frame({"v": values}), y)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["yes", "yes ", "no", "no"], "'yes' and 'yes ', which differ only"),
        (["caf\u00e9", "cafe\u0301"] * 2, "which differ only"),
        (["Medium", "MEDIUM", "Good", "Good"], "'MEDIUM' and 'Medium', which differ only in case"),
        (["Medium", "Medium."] * 2, "which differ only"),
        (["ok", "\uff4f\uff4b"] * 2, "which differ only"),
        (["Bad", "\ufeffBad"] * 2, "which differ only"),
        (["TRUE", "FALSE", "NA", "TRUE"], r"'v' has the level 'NA'.*missing value"),
        (["AA", "Aa", "aa", "AA"], "'AA' and 'Aa'"),
    ],
)
def test_text_that_may_be_dirty_is_fitted_with_one_warning(frame, values, message):
    with pytest.warns(regx.RegxWarning, match=message) as caught:
        fit = regx.ols("y ~ v", frame({"y": Y, "v": values}))
    assert (len(caught), fit.rank) == (1, len(set(values)))
    assert re.search(message, *read(frame({"v": values}), Y).messages)
    assert not read("y ~ C(v)", frame({"y": Y, "v": values})).messages


@pytest.mark.parametrize("formula", ["y ~ log(v)", "y ~ I(v * 2)", "y ~ poly(v, 2)", "v ~ y"])
def test_numbers_as_text_are_recognised_in_any_role(formula):
    with pytest.raises(ValueError, match="holds numbers as text"):
        read(formula, {"y": Y, "v": pd.Series([130, "?", 95, 88])})


def test_text_that_is_meant_as_a_factor_is_one():
    assert read("y ~ C(v)", {"y": Y, "v": ["1", "2"] * 2}).layout.names == ("C(v)[T.2]",)
    assert read("y ~ v", {"y": Y, "v": pd.Categorical(["1", "2"] * 2)}).X.shape == (4, 1)
    assert read("y ~ v", {"y": Y, "v": ["5 mg", "10 mg"] * 2}).X.shape == (4, 1)
    assert read("y ~ v", {"y": Y, "v": ["18-24", "25-34", "35-64", "65+"]}).X.shape == (4, 3)
    assert read("y ~ v", {"y": Y, "v": ["<65", ">=65"] * 2}).X.shape == (4, 1)
    assert read("y ~ v", {"y": Y, "v": ["<40", "40-64", "65+", "<40"]}).X.shape == (4, 2)
    assert read("y ~ v", {"y": Y, "v": ["A", "A+", "A-", "None"]}).X.shape == (4, 3)
    assert read("y ~ C(v)", {"y": Y, "v": ["AA", "Aa", "aa", "NA"]}).X.shape == (4, 3)


def test_dates_with_and_without_a_zone_are_refused_by_name():
    times = [datetime.datetime(2024, 1, 1, tzinfo=zone) for zone in (None, datetime.UTC)]
    with pytest.raises(ValueError, match="Column 'v' holds dates that do not fit one dtype"):
        read("y ~ v", {"y": Y, "v": times * 2})


@pytest.mark.parametrize(
    "column", [pd.Series([[1], [2]]), pl.Series([[1], [2]]), pa.array([[1], [2]]), [1j, 2j]]
)
def test_other_contents_are_refused_only_if_used(column):
    columns = {"y": [1, 2], "x": [3, 4], "v": column}
    assert read("y ~ x", columns).X.shape == (2, 1)
    with pytest.raises(TypeError, match="Column 'v' holds"):
        read("y ~ v", columns)


@pytest.mark.parametrize("formula", ["y ~ x + key", "y ~ C(number, Sum)", "y ~ C(left):C(right)"])
def test_a_design_too_large_for_memory_is_refused_by_name(formula):
    rows = np.arange(1_000_000)
    key = pd.Categorical.from_codes(rows // 4, rows[:250_000])
    columns = {"y": rows, "x": rows, "key": key, "number": rows // 4}
    columns |= {"left": rows % 997, "right": rows % 991}
    with pytest.raises(ValueError, match=r"GB of memory.*(key|number|left).* alone has"):
        read(formula, columns)


def test_the_limit_is_the_memory_that_is_free(monkeypatch):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10**8))
    rows = np.arange(20_000)
    with pytest.raises(ValueError, match=r"0.1 GB are free.*'C\(site\)' alone has 999 columns"):
        read("y ~ C(site)", {"y": rows, "site": rows % 1000})


@pytest.mark.parametrize("loader", LOADERS)
def test_every_csv_reader_gives_the_same_design(loader):
    text = 'y,unit price,région,paid\n1,2,"a, b",true\n2,,c,false\n3,4,,true\n4,5,c,\n5,6.5,c,false'
    got = read("y ~ .", LOADERS[loader](io.BytesIO(text.encode())))
    assert got.layout.names == ("unit price", "région[T.c]", "paid[T.True]")
    assert_array_equal(got.X, [[2, 0, 1], [6.5, 1, 0]])


@pytest.mark.parametrize("loader", LOADERS)
def test_question_marks_in_auto(loader, data_dir):
    auto = LOADERS[loader](data_dir / "textbook" / "Auto.csv")
    with pytest.raises(ValueError, match=r"'horsepower' holds numbers as text, because of '\?'"):
        read("mpg ~ . - name", auto)
    assert read("mpg ~ . - name - horsepower", auto).X.shape == (397, 6)
