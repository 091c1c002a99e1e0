"""Adjusted p-values against R's p.adjust."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regx

R = json.loads((Path(__file__).parents[1] / "reference/adjust.json").read_text())
P = np.array(R.pop("p"), float)


def expected(method, case):
    return np.array(R[method][case], float)


def test_each_row_on_every_library(xp):
    results = xp.call(lambda p: [regx.adjust(p, method) for method in R], P)
    for method, actual in zip(R, results, strict=True):
        xp.assert_close(actual, expected(method, "rows"), rtol=1e-14)


@pytest.mark.parametrize("method", R)
def test_axes_and_a_larger_family(method):
    def check(actual, case):
        np.testing.assert_allclose(actual, expected(method, case), rtol=1e-13, strict=True)

    check(regx.adjust(P, method, axis=None), "all")
    check(regx.adjust(P.T, method, axis=0).T, "rows")
    check(regx.adjust(P[1], method, n=20), "n20")
    check(regx.adjust(P[0] / 1e4, method, n=5e3), "n5000")


@pytest.mark.parametrize("dtype", ["float64", "float32", "Float64", "double[pyarrow]", object])
def test_a_pandas_series_keeps_its_labels(dtype):
    series = pd.Series(P[1], index=list("lkjihgfedcba"), name="p").astype(dtype)
    answer = pd.Series(expected("BH", "rows")[1], index=series.index, name="p")
    answer = answer.astype("float32" if dtype == "float32" else "float64")
    pd.testing.assert_series_equal(regx.adjust(series, "fdr"), answer)


def test_lists_polars_and_edges():
    values, answer = [None if np.isnan(p) else p for p in P[1]], expected("holm", "rows")[1]
    np.testing.assert_allclose(regx.adjust(values), answer)
    series = regx.adjust(pl.Series("p", values))
    assert (series.name, series.null_count()) == ("p", 3)
    np.testing.assert_allclose(series.to_numpy(), answer)
    assert regx.adjust(0.3, "BY") == 0.3
    assert regx.adjust([]).shape == (0,)
    assert regx.adjust(np.empty((0, 3)), "BY", n=4).shape == (0, 3)


@pytest.mark.parametrize(
    ("p", "options", "match"),
    [
        ([0.1, 1.5], {}, "from 0 to 1; received 1.5"),
        ([0.1, -np.inf], {}, "from 0 to 1"),
        ([0.1], {"method": "sidak"}, "one of 'holm'"),
        ([0.1, 0.2], {"n": 1}, r"number of p-values \(2\)"),
        ([0.1], {"axis": 1}, "an axis of `p`"),
        (pd.DataFrame({"p": [0.1]}), {}, "Pass one column"),
        (pd.Series(["<0.001"]), {}, "holds text"),
    ],
)
def test_bad_input(p, options, match):
    with pytest.raises((TypeError, ValueError), match=match):
        regx.adjust(p, **options)
