"""Python inside a formula sees the user's columns, and never gives a silently wrong value."""

import math
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regx
from regx._formula.design import read

N = 60
_rng = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "t": 2000.0 + np.arange(N),
        "x": _rng.uniform(1, 5, N),
        "z": _rng.normal(size=N),
        "k": _rng.integers(1, 4, N),
        "g": np.repeat(list("abc"), N // 3),
        "y": _rng.normal(size=N),
        "day": pd.date_range("2020-01-01", periods=N, freq="11D", tz="Asia/Tokyo"),
        "p": pd.period_range("2001Q1", periods=N, freq="Q-MAR"),
    }
)
DATA = DATA.assign(
    u=DATA.z.mask(DATA.index % 7 == 3),
    h=DATA.g.mask(DATA.index % 11 == 5),
    j=DATA.k.astype("Int64").mask(DATA.index % 9 == 2),
    half=np.float16([0, 0.1, 0.2, 300])[DATA.k],
    dose=np.float32([0, 0.1, 0.2, 0.7])[DATA.k],
)
CONTEXT = {
    "np": np,
    "pd": pd,
    "math": math,
    "elapsed": lambda t: t - t.min(),
    "capped": lambda x: x.clip(upper=x.quantile(0.99)),
    "carried": lambda x: x.ffill(),
    "previous": lambda x: x.shift(),
    "codes": lambda g: pd.factorize(g)[0],
    "repeats": lambda k: k.duplicated() * 1,
    "positive": lambda x: np.where(x > 0, 1, 0),
    "is_a": lambda g: g == "a",
    "filled": lambda x: x.fillna(0),
    "fresh": lambda x: pd.Series(np.log(x.to_numpy())),
    "huge": lambda k: (k * 4_000_000_000) ** 2,
    "inverse": lambda k: k**-1,
    "table": pd.Series({"a": 1, "b": 4, "c": 9}),
}


def fitted(term, data=DATA):
    """A term's last column with NaN in the dropped rows, and its encoding."""
    got = read(f"y ~ {term}", data, context=CONTEXT)
    values = np.full(len(data), np.nan)
    values[slice(None) if got.kept is None else got.kept] = got.X[:, -1]
    return values, got.layout.encode


def by_pandas(code, data=DATA):
    result = eval(code, CONTEXT | dict(data.copy().items()))
    return data.assign(result=result).result.to_numpy(float, na_value=np.nan)


OTHER_ROWS = [
    *("elapsed(t)", "capped(x)", "carried(x)", "carried(u)", "previous(x)", "codes(g)"),
    *("repeats(k)", "t.rank()", "t.cummax()", "x.cumsum()", "k.cumprod()", "np.cumsum(x)"),
    *("x.expanding().mean()", "x.ewm(span=3).mean()", "x.rolling(3, min_periods=1).mean()"),
    *("u.interpolate()", "u.bfill()", "x.shift(fill_value=0)", "x.shift().fillna(0)"),
    *("filled(x.shift())", "x.groupby(g).transform('mean')", "x.groupby(k).cumcount()"),
    *("np.maximum.accumulate(t)", "np.sort(x)", "x.sort_values().cumsum()", "x[::-1].to_numpy()"),
    *("x.apply(lambda v: v - z.mean())", "x.index", "k.isin(j + 1)", "np.isin(k, j + 1)"),
    *("g.astype('category').cat.codes", "pd.Categorical(g).codes"),
]


@pytest.mark.parametrize("term", OTHER_ROWS)
def test_a_term_that_reads_other_rows_sees_them_all_and_is_not_predicted(term):
    data = DATA.assign(y=DATA.y.mask(DATA.index == 30))
    values, encode = fitted(term, data)
    assert_allclose(values, np.where(data.y.isna(), np.nan, by_pandas(term)), rtol=1e-14)
    with pytest.raises(ValueError, match="depends on other rows"):
        encode(DATA[40:])


@pytest.mark.parametrize("term", ["elapsed(t)", "t.rank()", "codes(g)", "lag(x)", "I(k / sum(k))"])
@pytest.mark.parametrize("size", [1, 20])
def test_chunks_that_are_each_constant_or_all_alike_hide_nothing(term, size):
    def elapsed(t):
        return t - t.min()

    codes = CONTEXT["codes"]  # noqa: F841 (the formula reads it)
    data = DATA.assign(t=DATA.t // 20, k=1)
    with pytest.raises(ValueError, match=r"depends on other rows|learns from the data"):
        regx.ols_stream(f"y ~ {term}", [data[j : j + size] for j in range(0, N, size)])


@pytest.mark.parametrize(
    "term",
    [
        *("x.rolling(3).mean()", "x.diff()", "u.shift(-2)", "x.groupby(k).shift()"),
        "x.groupby(k).rolling(2).mean().droplevel(0)",
    ],
)
def test_a_window_gives_pandas_values(term):
    assert_allclose(fitted(term)[0], by_pandas(term), rtol=1e-14)


def test_a_window_is_missing_in_new_rows_that_lack_their_neighbours():
    values, encode = fitted("x.rolling(3).mean()")
    assert_allclose(encode(DATA[10:14])[:, 0], [np.nan, np.nan, *values[12:14]])
    assert_array_equal(
        fitted("x.groupby(k).rolling(2).mean()")[0],
        by_pandas("x.groupby(k).rolling(2).mean().droplevel(0)"),
    )


@pytest.mark.parametrize(
    ("term", "code"),
    [
        *((term, term) for term in ("u.fillna(u.mean())", "filled(u)", "u.isna()", "pd.isna(u)")),
        *((term, term) for term in ("np.nan_to_num(u)", "u.combine_first(x)", "x.where(z > 0)")),
        *((term, term) for term in ("h.isin(['a'])", "g.map(x.groupby(g).mean())", "u.round(1)")),
        *((term, term) for term in ("day.dt.hour", "p.dt.quarter", "p.dt.qyear", "fresh(x)")),
        *((term, term) for term in ("x.apply(math.log)", "np.modf(x)[0]", "sum([x, z])")),
        ("u.apply(lambda v: 0 if pd.isna(v) else v)", "u.fillna(0)"),
        ("x.clip(upper=u + 3)", "x.clip(upper=u + 3)"),
        ("(k %in% c(1, 3))", "k != 2"),
        ("x + g %in% 'a'", "g == 'a'"),
        ("j.fillna(2.5)", "j.astype(float).fillna(2.5)"),
        ("j.clip(1.5, 2.5)", "j.astype(float).clip(1.5, 2.5)"),
        ("I(t - t.iloc[0])", "t - 2000"),
        ("I(x - x[x > 3].mean())", "x - x[x > 3].mean()"),
        ("I(u - np.median(u))", "u - u.median()"),
        ("I(p - p.min())", "t - 2000"),
        ("table[g]", "g.map(table)"),
        ("I([2 * v for v in x])", "2 * x"),
        ("k.astype(str)", "k == 3"),
        ("huge(k)", "1.6e19 * k**2"),
        ("inverse(k)", "1 / k"),
        # A comparison with a missing value is missing, wherever it is made.
        ("positive(u)", "(u > 0).where(u.notna())"),
        ("u.apply(lambda v: 1 if v > 0 else 0)", "(u > 0).where(u.notna())"),
        ("np.select([u > 0], [1])", "(u > 0).where(u.notna())"),
        ("u.between(0, 9)", "(u > 0).where(u.notna())"),
        ("x.where(u > 0, 0)", "x.where(u > 0, 0).where(u.notna())"),
        ("np.digitize(u, [0])", "(u > 0).where(u.notna())"),
        ("pd.cut(u, [-9, 0, 9]).cat.codes", "(u > 0).where(u.notna())"),
        ("is_a(h)", "(h == 'a').where(h.notna())"),
        ("h.str.contains('a')", "(h == 'a').where(h.notna())"),
        # In float32, 0.2 is a little above 0.2, and 0.7 a little below 0.7.
        ("I(dose > 0.2)", "k == 3"),
        ("I(half == 0.2)", "k == 2"),
        ("I(half * half == 9e4)", "k == 3"),
        ("I(dose * 10 == 2)", "k == 2"),
        ("I(dose %in% c(0.1, 0.7))", "k != 2"),
        ("cut(dose, c(0, 0.2, 1))", "k == 3"),
        ("floor(10 * dose)", "k + 4 * (k == 3)"),
        ("C(dose, Treatment(0.7))", "k == 2"),
    ],
)
def test_a_term_has_its_value_in_the_fit_and_in_each_row_alone(term, code):
    expected, (values, encode) = by_pandas(code), fitted(term)
    assert_allclose(values, expected, rtol=1e-14)
    for row in (2, 3, 5, N - 1):
        for new in (DATA[row : row + 1], DATA.iloc[row]):
            assert_allclose(encode(new)[0, -1], expected[row], rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "code", "fills"),
    [
        *(("u", f"{a} > 0", False) for a in ("v.to_numpy()", "np.asarray(v)", "v.values")),
        *(("u", f"{a} > 0", False) for a in ("v.to_numpy(float)", "v.astype(float)")),
        ("u", "np.log(np.asarray(v + 5)) < 1.6", False),
        ("u", "np.log(abs(v.to_numpy())) > 0", False),
        ("u", "np.asarray(v).astype(int)", False),
        ("u", "np.digitize(v, [0])", False),
        ("u", "np.where(abs(v.to_numpy()) < 0.5, 'near', 'far') == 'near'", False),
        ("u", "1 * (v.to_numpy() > 1) - (v.to_numpy() < -1)", False),
        ("j", "v.to_numpy() == 2", False),
        ("when", "v > '2021'", False),
        ("when", "v.dt.year > 2020", False),
        ("u", "v.fillna(0).to_numpy() > 0", True),
        ("u", "np.log(v.fillna(0) + 5) > 1.6", True),
        ("u", "np.where(np.isnan(v.to_numpy()), 0.5, v.to_numpy())", True),
        ("u", "np.where(v.isna(), 2, v.to_numpy() > 0)", True),
        ("u", "np.nan_to_num(v.to_numpy(float))", True),
        ("u", "np.isnan(np.asarray(v))", True),
        *(("u", code, True) for code in ("np.isnan(v)", "np.isfinite(2 * v)")),
        *(("u", f"np.where(np.isnan(v), {fill}, v)", True) for fill in ("0", "0.5")),
        ("u", "v.where(np.isfinite(v), 0) > 0", True),
        ("u", "np.isnan(v) * (v > 0)", False),
        ("when", "v.fillna(DATA.day[0]) > '2021'", True),
    ],
)
def test_a_function_may_fill_a_gap_but_not_compare_it(name, code, fills):
    data, function = DATA.assign(when=DATA.day.where(DATA.u.notna())), eval(f"lambda v: {code}")
    with np.errstate(invalid="ignore"):
        expected = np.where(fills | data[name].notna(), function(data[name]), np.nan)
    got = read(f"y ~ f({name})", data, context={"f": function})
    assert_array_equal(got.X[:, 0], expected[~np.isnan(expected)])
    assert_array_equal(got.layout.encode(data)[:, 0], expected)
    for row in (2, 3):  # Each is the first gap of a column.
        assert_array_equal(got.layout.encode(data[row : row + 1])[0, 0], expected[row])


def test_each_argument_of_a_function_has_its_own_gaps():
    def both(u, j):
        return j.fillna(1) * (u.to_numpy() > 0)

    assert_array_equal(read("y ~ both(u, j)", DATA, context={"both": both}).kept, DATA.u.notna())


def test_an_event_after_the_first_chunk_is_not_forgotten():
    def since(event):
        return event.cumsum() > 0

    data = DATA.assign(event=1.0 * (DATA.index == 25))
    with pytest.raises(ValueError, match="depends on other rows"):
        regx.ols_stream("y ~ since(event)", [data[:20], data[20:40], data[40:]])


@pytest.mark.parametrize(
    ("term", "levels"),
    [  # R's names, but for its TRUE and FALSE.
        ("cut(x, c(-Inf, 2.5, Inf))", ["(-Inf,2.5]", "(2.5,Inf]"]),
        ("cut(k, 1:3, include.lowest=TRUE)", ["[1,2]", "(2,3]"]),
        ("cut(k, 1:3, right=FALSE, include.lowest=TRUE)", ["[1,2)", "[2,3]"]),
        ("cut(t, c(1999, 2001, 2060))", ["(1999,2001]", "(2001,2060]"]),
        ("interaction(k > 1, g == 'a')", ["False.False", "True.False", "False.True", "True.True"]),
    ],
)
def test_the_names_of_intervals_and_combinations(term, levels):
    names = read(f"y ~ 0 + {term}", DATA).layout.names
    assert [name.partition(")[")[2][:-1] for name in names] == levels


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("rank(x)", r"'rank'.*a method of pandas"),
        ("I(k %in% 1:3^2)", r"write \(1:3\)\^2"),
        ("cut(x, c(1, 1, 5))", "must all be different"),
        ("I(x - range(x)[1])", "R counts from 1"),
        ("I(x > quantile(x)[2])", "R counts from 1"),
        ("cut(day, 3)", "for dates"),
    ],
)
def test_r_that_is_not_supported_says_what_to_write(term, message):
    with pytest.raises(ValueError, match=message):
        read(f"y ~ {term}", DATA)


def test_intervals_from_pandas_are_refused_by_name_in_arrow():
    data = DATA[["y"]].assign(v=pd.cut(DATA.x, 3))
    with pytest.raises(TypeError, match="Column 'v' holds"):
        read("y ~ v", pa.Table.from_pandas(data))


@pytest.mark.filterwarnings("ignore::regx.RegxWarning")
def test_groups_that_have_a_columns_name_do_not_replace_it():
    late = DATA.t >= 2030
    fit = regx.ols("y ~ t + lag(x)", DATA, by=late)
    expected = regx.ols("y ~ t + before", DATA.assign(before=DATA.x.shift())[31:])
    assert_allclose(fit.coef[1], expected.coef, equal_nan=False)
    with pytest.raises(ValueError, match="Add them as the column 'by_t'"):
        fit.predict(DATA, by=late)
    assert_allclose(fit.predict(DATA.assign(by_t=late), by=late).mean[31:], expected.fitted)
    assert regx.ols("y ~ lag(x)", DATA, by=DATA.g).predict(DATA, by=DATA.g).mean.shape == (N,)


def test_a_lag_needs_no_current_value_and_so_forecasts():
    data = pd.DataFrame({"y": [1.0, 3, 7, 15, 31, np.nan]})
    with pytest.warns(regx.RegxWarning, match="2 of 6 rows"):
        fit = regx.ols("y ~ lag(y)", data)
    assert_allclose(fit.predict(data).mean, [np.nan, 3, 7, 15, 31, 63])
    assert np.isnan(fitted("I(lag(x, 12) > 3)")[0]).sum() == 12


def test_each_response_keeps_its_rows_whatever_holds_x():
    data = DATA.assign(v=DATA.u.mask(DATA.index < 2), w=DATA.y.mask(DATA.index < 5))
    alone = [regx.ols(data.x[data[name].notna()], data[name].dropna()) for name in "vw"]
    Y = data[["v", "w"]]
    for X, y in ((data.x, Y.to_numpy().T), (data[["x"]], Y), ("cbind(v, w) ~ x", data)):
        with pytest.warns(regx.RegxWarning, match="3 of 60 rows"):
            fit = regx.ols(X, y, missing="drop")
        assert_array_equal(fit.nobs, [49, 55])
        assert_allclose(fit.std_err, [one.std_err for one in alone], rtol=1e-12)
    assert read("cbind(v, w) ~ x", data).y.shape == (2, 47)


def test_an_expression_sees_the_index():
    data = DATA.set_axis(pd.DatetimeIndex(DATA.day, name="when"))
    values, encode = fitted("I(x.index.month)", data)
    assert_array_equal([values[7:], encode(data[7:])[:, 0]], [DATA.day.dt.month[7:]] * 2)
    assert_array_equal(fitted("I(when.dt.month)", data)[0], values)
    shuffled = DATA.sample(frac=1, random_state=0)
    assert_array_equal(fitted("fresh(x)", shuffled)[0], np.log(shuffled.x))
    term = "x.sort_index().cumsum()"
    assert_array_equal(fitted(term, shuffled)[0], by_pandas(term, shuffled))


def test_index_levels_are_columns_but_not_among_the_dot():
    data = DATA[["y", "x", "g", "k"]].set_index(["g", "k"])
    assert read("y ~ . + g", data).layout.names == ("x", "g[T.b]", "g[T.c]")
    assert_array_equal(read("y ~ x", data, weights="k").weights, DATA.k)


def test_new_times_are_read_in_the_fitted_zone():
    encode = fitted("I(day.dt.hour + x)")[1]
    assert_array_equal(encode(DATA.assign(day=DATA.day.dt.tz_convert("UTC")))[:, 0], DATA.x)


IDS = [10**17 + 1, None, 10**17, 10**17 + 1, 10**17 + 2]


@pytest.mark.parametrize(
    ("ids", "shift"),
    [
        (IDS, 0),
        (pd.array(IDS, "Int64"), 0),
        (pd.array(IDS, "UInt64"), 0),
        (pd.array(IDS, "int64[pyarrow]"), 0),
        (pd.Series(IDS, dtype=object), 0),
        (pl.Series(IDS), 0),
        (pa.array(IDS), 0),
        (np.ma.masked_equal([v or 0 for v in IDS], 0), 0),
        ([v and Decimal(v) for v in IDS], 0),
        (pl.Series([v and Decimal(v) for v in IDS]), 0),
        (pl.Series([v and v + 10**30 for v in IDS], dtype=pl.Int128), 10**30),
        (pa.array([v and Decimal(v + 10**30) for v in IDS]), 10**30),
    ],
    ids=lambda value: type(value).__name__,
)
def test_long_ids_with_a_gap_stay_apart(ids, shift):
    base, columns = 10**17 + shift, {"y": [1, 2, 3, 4, 5], "id": ids}
    got = read(f"y ~ C(id) + I(id == {base}) + I(id % 10)", columns, extra={"cluster": "id"})
    assert got.layout.names[:2] == (f"C(id)[T.{base + 1}]", f"C(id)[T.{base + 2}]")
    assert_array_equal(got.X[:, 2:].T, [[0, 1, 0, 0], [1, 0, 1, 2]])
    assert_array_equal(got.extra["cluster"][0].codes, [1, 0, 1, 2])


def test_ids_that_were_loaded_as_floats_are_refused():
    with pytest.raises(ValueError, match="too few digits to keep them apart"):
        read("y ~ x", DATA, extra={"cluster": 1e17 + 100 * DATA.k})


def test_a_frame_of_one_column_is_a_vector():
    for convert in (pd.DataFrame, pl.from_pandas, pa.table, np.asarray):
        got = read("y ~ x", DATA, weights=convert(DATA[["t"]]), extra={"c": convert(DATA[["k"]])})
        assert_array_equal([got.weights, got.extra["c"][0].codes], [DATA.t, DATA.k - 1])
    fit = regx.ols("y ~ x", DATA)
    limits = [fit.predict(DATA, "prediction", weights=w).upper for w in ("t", DATA[["t"]])]
    assert_array_equal(limits[0], limits[1])


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("sqrt(x, z)", "takes 1 argument"),
        ("np.maximum(x, z, t)", "takes 2 argument"),
        ("I(x - x[1])", r"x\.iloc\[0\]"),
        ("stats::lag(x)", "does not have R's stats::lag"),
        ("mgcv::s(x)", "does not have R's mgcv::s"),
        ("!k + x", r"write \(!flag\) \+ x"),
        ("x + k == 1", "needs brackets"),
        ("x > 2 | z > 0", "needs brackets"),
        ("I(k == 'a')", "compares numbers with the text 'a'"),
        ("I(g * 2)", "mixes text with numbers"),
        ("as.numeric(factor(k))", "codes of a factor"),
        ("relevel(factor(k + 1), 2)", "level 2 or, as in R, level number 2"),
        ("relevel(g, 'd')", "no level 'd'"),
        ("I(log(z) > 0)", "is NaN in row"),
        ("k.map({1: 5})", "is NaN in row"),
        ("I(" + "-" * 5000 + "x)", "nested too deeply"),
    ],
    ids=lambda text: text[:25],
)
def test_what_would_have_another_meaning_is_refused(term, message):
    with pytest.raises(ValueError, match=message):
        fitted(term)


@pytest.mark.parametrize(
    ("sign", "value"), [("+", 1 + 2 * 1999), ("-", 1 - 2 * 1999), ("* 0.5 *", 1), ("|", 1)]
)
def test_two_thousand_operands(sign, value):
    columns = {"y": [1, 2], "c0": [1, 1], **{f"c{j}": [2, 2] for j in range(1, 2000)}}
    term = f" {sign} ".join(list(columns)[1:])
    assert_array_equal(read(f"y ~ I({term})", columns).X, [[value], [value]])


@pytest.mark.parametrize(
    "name", ["Treatment", "Treatment('b')", "Sum", "Sum('a')", "Helmert", "Poly", "Diff"]
)
def test_patsys_contrasts_and_their_namesakes_agree(name):
    contrasts = pytest.importorskip("patsy.contrasts")
    scheme = eval(name, vars(contrasts))
    scheme = scheme() if isinstance(scheme, type) else scheme
    expected = scheme.code_without_intercept(list("abc")).matrix[np.repeat([0, 1, 2], 20)]
    for context in ({}, vars(contrasts)):
        assert_allclose(read(f"y ~ C(g, {name})", DATA, context=context).X, expected, atol=1e-15)


def test_a_missing_column_with_a_functions_name():
    with pytest.raises(ValueError, match=r"'cut' is not a column\. Did you mean 'Cut'"):
        read("y ~ x + cut", DATA.assign(Cut=DATA.g))
