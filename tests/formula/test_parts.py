"""Offsets, absorbed effects, instruments, labels beside the data, and lags in panels."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import regx
from regx._formula.design import read, read_chunk

ALL = {"allow": ("offset", "effects", "instruments")}
NAN = np.nan


def spelled(labels):
    return labels.levels[labels.codes].tolist()


def test_offsets_add_up_and_a_missing_one_drops_the_row(frame):
    columns = {"y": [1, 2, 3], "x": [1, 2, 4], "z": [1, None, 9], "w": [10, 20, 30]}
    formula = "y ~ offset(sqrt(z)) + x + offset(2 * x)"
    got = read(formula, frame(columns), offset="w", **ALL)
    assert got.layout.names == ("x",)
    assert_array_equal([got.y, got.offset], [[1, 3], [13, 41]])
    layout = pickle.loads(pickle.dumps(got.layout))
    assert_array_equal(layout.encode.offset(frame(columns)), [13, NAN, 41])
    assert_array_equal(read_chunk(layout, formula, frame(columns), offset="w").offset, [13, 41])


def test_an_offset_given_as_a_vector_is_not_kept(data):
    for got in (
        read("y ~ x", data, offset=data.z, **ALL),
        read(data.x, data.y, offset=data.z, **ALL),
    ):
        assert_array_equal(got.offset, data.z)
        assert got.layout.encode.offset(data) is None


def test_effects_keep_their_labels_and_a_missing_label_drops_the_row(frame):
    big = 10**17
    columns = {"y": [1, 2, 3, 4], "x": [1, 2, 4, 8], "g": list("baab")}
    columns["firm"] = [big + 1, None, big, big]
    data = frame(columns)
    if isinstance(data, pd.DataFrame):  # Its constructor would round the labels.
        data["firm"] = pd.array(columns["firm"], "Int64")
    got = read("y ~ . | firm + g^firm", data, **ALL)
    assert (got.layout.names, got.layout.intercept) == (("x",), False)
    assert got.layout.effects == ("firm", "g^firm")
    assert spelled(got.effects[0]) == [big + 1, big, big]
    assert spelled(got.effects[1]) == [("b", big + 1), ("a", big), ("b", big)]
    new = {"firm": [big, big + 1, big + 2, None], "g": ["a", "a", "a", "b"]}
    firm, both = pickle.loads(pickle.dumps(got.layout)).encode.effect_codes(new)
    assert_array_equal([firm, both], [[0, 1, -1, -1], [0, -1, -1, -1]])


def test_beside_effects_a_factor_has_contrasts(data):
    for formula in ("y ~ b | k", "y ~ 0 + b | k"):
        assert read(formula, data, **ALL).layout.names == ("b[T.v]",)


def test_endogenous_columns_come_last(data):
    data.loc[3, "k"] = NAN
    got = read("y ~ [x + x:flag ~ log(k) + a + z] + z * b + flag | k", data, **ALL)
    kept = data.drop(3)
    assert got.layout.names == ("z", "b[T.v]", "flag[T.True]", "z:b[T.v]", "x", "x:flag[T.True]")
    assert (got.layout.n_endog, got.layout.instruments) == (2, ("log(k)", "a[T.lo]", "a[T.mid]"))
    assert_array_equal(got.instruments.T, [np.log(kept.k), kept.a == "lo", kept.a == "mid"])
    assert_array_equal(got.layout.encode(kept.drop(columns=["k", "a"])), got.X)
    assert read("y ~ . + [x ~ k]", data[["y", "x", "z", "k"]], **ALL).layout.names == ("z", "x")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ x + [x ~ z]", "x is endogenous"),
        ("y ~ [x ~ x + z]", "x is endogenous"),
        ("y ~ [x]", "endogenous terms, `~` and instruments"),
        ("y ~ b:[x ~ z]", "by itself"),
        ("y ~ b | k | x ~ z", "square brackets"),
        ("y ~ x | a * b", r"combine them with `\^`"),
        ("y ~ x | a[z]", "a slope for each level"),
        ("y ~ x | ", "list the effects"),
        ("y ~ x + (1 | a)", "random effects"),
        ("y ~ x:offset(z)", "by itself"),
        ("y ~ x - offset(z)", "by itself"),
        ("y ~ x + offset(a)", "must hold numbers"),
    ],
)
def test_misplaced_parts_are_refused(data, formula, message):
    with pytest.raises(ValueError, match=message):
        read(formula, data, **ALL)


def test_instruments_are_refused_where_they_cannot_be_used(data):
    for function in (regx.ols, regx.stepwise, lambda f, d: regx.ols_stream(f, [d])):
        with pytest.raises(ValueError, match=r"Fit it with regx\.iv"):
            function("y ~ z + [x ~ k]", data)


def test_several_columns_of_labels(data):
    indexed = data.set_index("b")
    for cluster in (["a", "b"], data[["a", "b"]].to_dict("list"), [data.a.tolist(), "b"]):
        a, b = read("y ~ x", indexed, extra={"cluster": cluster}).extra["cluster"]
        assert (spelled(a), spelled(b), b.name) == (data.a.tolist(), data.b.tolist(), "b")
    (both,) = read("y ~ x", indexed, extra={"cluster": "a^b"}).extra["cluster"]
    assert spelled(both) == list(zip(data.a, data.b, strict=True))


PANEL = pd.DataFrame(
    {"firm": list("aaaabbb"), "year": [1, 2, 3, 5, 2, 3, 4], "x": [1.0, 2, 3, 4, 5, 6, 7], "y": 0}
)
LAGGED = np.array([NAN, 1, 2, NAN, NAN, 5, 6])


def lagged(term, data, **options):
    got = read(f"y ~ {term}", data, **options)
    values = np.full(len(data), NAN)
    values[slice(None) if got.kept is None else got.kept] = got.X[:, 0]
    assert_array_equal(got.layout.encode(data)[:, 0], values)
    return values


@pytest.mark.parametrize(
    "times",
    [
        lambda t: t,
        lambda t: 1990 + 5 * t,
        lambda t: 2000 + t / 12,
        lambda t: pd.period_range("2019Q3", periods=6, freq="Q")[t],
        lambda t: pd.date_range("2020-01-31", periods=6, freq="ME")[t],
        lambda t: pd.date_range("2000-01-01", periods=6, freq="YS")[t],
        lambda t: pd.bdate_range("2024-01-03", periods=6)[t],
        lambda t: pd.date_range("2024-03-27", periods=6, freq="D", tz="Europe/Paris")[t],
        lambda t: pd.date_range("2024-01-01", periods=6, freq="W")[t],
        lambda t: pd.date_range("2024-01-01", periods=6, freq="15min")[t],
    ],
)
def test_a_lag_in_time_respects_units_gaps_and_any_order(times):
    order = [5, 0, 3, 6, 2, 4, 1]
    data = PANEL.assign(year=times(PANEL.year.to_numpy())).iloc[order]
    assert_array_equal(lagged("lag(x, by=firm, time=year)", data), LAGGED[order])
    assert_array_equal(lagged("lag(x)", data, extra={"by": "firm", "time": "year"}), LAGGED[order])


@pytest.mark.parametrize("periods", [12, 500])
@pytest.mark.parametrize("k", [1, 2, -1])
def test_lags_in_random_panels_are_those_of_a_join(periods, k):
    rng = np.random.default_rng(periods)
    firm = rng.integers(0, 30, 300)
    data = pd.DataFrame({"firm": firm, "year": firm * (periods // 30) + rng.integers(0, 12, 300)})
    data = data.drop_duplicates().assign(x=lambda d: rng.normal(size=len(d)), y=0)
    data = data.assign(firm=data.firm.mask(data.index % 17 == 0))
    moved = data.dropna().assign(year=data.year + k)
    expected = data[["firm", "year"]].merge(moved, how="left").x
    assert_array_equal(lagged(f"lag(x, {k}, by=firm, time=year)", data), expected)
    assert_array_equal(lagged(f"lag(x, {k}, by=firm)", data), data.groupby("firm").x.shift(k))


def test_longer_lags_and_leads():
    assert_array_equal(
        lagged("lag(x, 2, by=firm, time=year)", PANEL), [NAN, NAN, 1, 3, NAN, NAN, 5]
    )
    assert_array_equal(lagged("lag(x, -1, by=firm, time=year)", PANEL), [2, 3, NAN, NAN, 6, 7, NAN])


def test_without_times_a_lag_is_the_units_previous_row():
    by_year = PANEL.sort_values("year", kind="stable")
    for data in (PANEL, by_year):
        assert_array_equal(lagged("lag(x, by=firm)", data), data.groupby("firm").x.shift())


def test_no_term_takes_rows_from_another_group():
    by = {"extra": {"by": "firm"}}
    assert_array_equal(lagged("x.groupby(firm).diff()", PANEL, **by), [NAN, 1, 1, 1, NAN, 1, 1])
    for term in ("x.diff()", "x.rank()", "lag(x.cumsum())"):
        with pytest.raises(ValueError, match="another group of `by`"):
            read(f"y ~ {term}", PANEL, **by)


def test_new_rows_keep_the_length_of_a_period():
    encode = read("y ~ lag(x, by=firm, time=year)", PANEL).layout.encode
    assert_array_equal(encode({"firm": "a", "year": [7, 9], "x": [1, 2]}), [[NAN], [NAN]])


@pytest.mark.parametrize(
    ("term", "data", "message"),
    [
        ("lag(x, time=year)", PANEL, "time 2 occurs twice; name the unit"),
        ("lag(x, by=firm, time=y)", PANEL, "occurs twice in one unit"),
        ("lag(x, by='firm')", PANEL, "without quotes"),
        ("lag(x, firm)", PANEL, "name the unit with by="),
        ("lag(x, time=firm)", PANEL, "numbers, dates or periods"),
        ("lag(x, by=firm)", PANEL.set_index(["firm", "year"])[::-1], "not in order of time"),
        ("lag(x)", PANEL.set_axis(pd.date_range("2020", periods=7)[::-1]), "not in order of time"),
    ],
)
def test_a_lag_without_a_clear_order_is_refused(term, data, message):
    with pytest.raises(ValueError, match=message):
        read(f"y ~ {term}", data)
