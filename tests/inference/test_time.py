"""Newey-West on rows that are out of order, or have gaps in time."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest

import regx
from regx._inference.covariance.hac import default_lags
from tests.reference.analyst import MODELS, close, numeric_arrays

X, Y = numeric_arrays()
N = len(Y)
IN_ORDER = MODELS["numeric"]["plain"]["cov"]["newey_west"]["std_err"]
SHUFFLE = np.random.default_rng(0).permutation(N)
GAPPY = np.cumsum(np.resize([1, 1, 2, 1, 1, 3, 1, 9], N))
FRAME = pd.DataFrame({"x": X[:, 0], "z": X[:, 1], "v": X[:, 2], "y": Y})
FORMULA = "y ~ x + z + v"


def by_definition(periods, lags, w=None, X=X, y=Y):
    w = np.ones(len(y)) if w is None else w
    D = np.c_[np.ones(len(y)), X]
    moves = np.linalg.solve(D.T * w @ D, D.T * w)
    scores = moves * (y - D @ moves @ y)
    kernel = np.maximum(0, 1 - abs(periods[:, None] - periods) / (lags + 1))
    return np.sqrt(np.diag(scores @ kernel @ scores.T))


MONTHS = pd.period_range("1990-01", periods=GAPPY[-1] + 1, freq="M")
CALENDARS = {
    "years": lambda t: 1900 + t,
    "quarters as fractions": lambda t: 1990 + t / 4,
    "nanoseconds": lambda t: 1_700_000_000_000_000_001 + t,
    "periods": lambda t: MONTHS[t],
    "ends of months": lambda t: MONTHS.to_timestamp(how="end").normalize()[t],
    "weekdays": lambda t: pd.bdate_range("2020-01-01", periods=len(MONTHS))[t],
    "hours": lambda t: pd.date_range("2020-03-28", periods=len(MONTHS), freq="h", tz="CET")[t],
}


@pytest.mark.parametrize("calendar", CALENDARS)
def test_time_orders_the_rows_and_keeps_its_gaps(calendar):
    for periods, expected in (np.arange(N), IN_ORDER), (GAPPY, by_definition(GAPPY, 3)):
        data = FRAME.assign(t=CALENDARS[calendar](periods)).iloc[SHUFFLE]
        close(regx.ols(FORMULA, data, cov="HAC", lags=3, time="t").std_err, expected)
        close(regx.ols(FORMULA, data.set_index("t"), lags=3, time="t").std_err, expected)
        close(regx.ols(FORMULA, data).with_cov(lags=3, time=data.t[::-1]).std_err, expected)
        close(regx.ols(X[SHUFFLE], Y[SHUFFLE], lags=3, time=data.t).std_err, expected)


@pytest.mark.parametrize("seed", range(10))
def test_rows_without_weight_are_gaps(seed):
    rng = np.random.default_rng(seed)
    w = rng.uniform(1, 3, (2, N)) * (rng.random((2, N)) > 0.2)
    fits = regx.ols(X[SHUFFLE], Y[SHUFFLE], weights=w[:, SHUFFLE], lags=seed, time=SHUFFLE)
    close(fits.std_err, [by_definition(np.arange(N), seed, own) for own in w])


@pytest.mark.parametrize("library", [pd, pl])
def test_dropped_rows_are_gaps(library):
    kept = np.arange(N) % 7 != 2
    data = library.DataFrame(FRAME.assign(y=np.where(kept, Y, np.nan), t=range(N)).to_dict("list"))
    with pytest.warns(regx.RegxWarning, match="dropped"):
        fit = regx.ols(FORMULA, data, time="t")
    expected = by_definition(np.arange(N), fit.lags, kept * 1.0)
    close([fit.std_err, fit.with_cov(time=data["t"]).std_err], [expected] * 2)


def test_on_every_library(xp):
    fit = regx.ols(xp.asarray(X[SHUFFLE]), xp.asarray(Y[SHUFFLE]))
    times = GAPPY[SHUFFLE] - 9
    found = xp.call(lambda fit, t: fit.with_cov(lags=3, time=t).std_err, fit, times)
    xp.assert_close(found, by_definition(GAPPY, 3), rtol=1e-9)


def test_within_groups():
    data = pd.concat([FRAME.assign(g="a", t=GAPPY), FRAME[:30].assign(g="b", t=range(30))])
    expected = [by_definition(GAPPY, 3), by_definition(np.arange(30), 3, None, X[:30], Y[:30])]
    mixed = data.sample(frac=1, random_state=0)
    close(regx.ols(FORMULA, mixed, by="g", lags=3, time="t").std_err, expected)
    assert regx.ols(FORMULA, data.set_index("t"), by="g", lags=3).lags == 3
    with pytest.raises(ValueError, match="not sorted"):
        regx.ols(FORMULA, mixed.set_index("t"), by="g", lags=3)


def test_with_instruments_and_with_lags():
    data = FRAME.assign(t=GAPPY, own=FRAME.v).iloc[SHUFFLE]
    fit = regx.iv("y ~ x + z + [v ~ own]", data, lags=3, time="t")
    close(fit.std_err, by_definition(GAPPY, 3))
    close(fit.anderson_rubin(0).f_stat, (fit.coef[3] / by_definition(GAPPY, 3)[3]) ** 2)
    with pytest.warns(regx.RegxWarning, match="dropped"):
        lagged = regx.ols("y ~ lag(x)", data, time="t")
    follows = np.flatnonzero(np.diff(GAPPY) == 1)
    close(lagged.coef, np.polyfit(X[follows, 0], Y[follows + 1], 1)[::-1])
    assert lagged.cov == "classical"


DAYS = pd.date_range("2020-01-01", periods=N)


@pytest.mark.parametrize(
    "index",
    [
        DAYS,
        DAYS.to_period(),
        pd.Index(DAYS.date),
        DAYS.strftime("%Y-%m-%d"),
        pd.Index(range(N), name="Year"),
        pd.MultiIndex.from_arrays([["a"] * N, DAYS]),
    ],
)
def test_an_unsorted_time_index_is_refused(index):
    data = FRAME.set_axis(index)
    for rows in data, data[::-1]:
        close(regx.ols(FORMULA, rows, lags=3).std_err, IN_ORDER)
    mixed = data.iloc[SHUFFLE]
    for attempt in (
        lambda: regx.ols(FORMULA, mixed, cov="HAC"),
        lambda: regx.ols(mixed[["x", "z"]], mixed.y).with_cov("HAC"),
        lambda: regx.ols(FORMULA, mixed).durbin_watson,
    ):
        with pytest.raises(ValueError, match=r"not sorted.*sort_index"):
            attempt()


def test_an_index_of_row_numbers_says_nothing_of_time():
    close(regx.ols(FORMULA, FRAME.set_axis(SHUFFLE), lags=3).std_err, IN_ORDER)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"time": np.arange(N) // 2}, ValueError, "same value in several rows"),
        ({"time": np.r_[np.nan, 1:N]}, ValueError, "no value in a row"),
        ({"time": np.cumsum(1000 + SHUFFLE)}, ValueError, "periods from the next"),
        ({"time": np.arange(N - 1)}, ValueError, r"shape \(48,\)"),
        ({"time": [SHUFFLE, SHUFFLE]}, ValueError, "one column"),
        ({"time": "t"}, TypeError, "Pass the times themselves"),
        ({"time": SHUFFLE, "cov": "HC1"}, ValueError, "`time` goes with"),
        ({"time": [f"t{i}" for i in SHUFFLE]}, ValueError, "numbers, dates or periods"),
    ],
)
def test_refusals(options, error, message):
    with pytest.raises(error, match=message):
        regx.ols(X, Y, **options)


def test_dask_needs_sorted_rows():
    data = FRAME.set_axis(DAYS)
    close(regx.ols(FORMULA, dd.from_pandas(data, npartitions=3), lags=3).std_err, IN_ORDER)
    mixed = dd.from_pandas(data.iloc[SHUFFLE], npartitions=3, sort=False)
    with pytest.raises(ValueError, match="not sorted"):
        regx.ols(FORMULA, mixed, lags=3)
    for attempt in (
        lambda: regx.ols(FORMULA, mixed, time="x"),
        lambda: regx.ols(FORMULA, mixed).with_cov(time=SHUFFLE),
    ):
        with pytest.raises(ValueError, match="in memory"):
            attempt()


def test_default_lags():
    """⌊4 (n/100)^(2/9)⌋ is a whole number at n = 100 k^4.5, where a power may round it down."""
    sizes = [1, 2, 99, 100, 1000, 51_199, 51_200, 1_968_299, 1_968_300]
    assert [default_lags(n) for n in sizes] == [0, 1, 3, 4, 6, 15, 16, 35, 36]
    assert regx.ols(np.arange(51_200.0), np.cos(np.arange(51_200)), cov="HAC").lags == 16
