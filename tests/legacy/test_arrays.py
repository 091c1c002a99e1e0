"""Fits and accumulators of arrays that regx 0.1.0 pickled open whole."""

import io
import json
import pickle
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regx
from tests.legacy.write_arrays import CLUSTER, GAPS, WEIGHTS, X, Y, results

HERE = Path(__file__).parent
ROWLESS = ("dask", "stream")
FITS = ["weighted", "clustered", "newey_west", "no intercept", "included", "batch with gaps"]


@pytest.fixture(scope="module")
def old():
    return regx.load(HERE / "arrays.pickle")[0]


@pytest.fixture(scope="module")
def new():
    return results(regx)


def same(actual, expected, rtol=1e-9):
    assert np.isfinite(expected).any()
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(actual, expected, rtol)


def test_the_stored_numbers():
    fit, expected = (
        regx.load(HERE / "array_fit.pickle"),
        json.loads((HERE / "expected.json").read_text()),
    )
    assert_allclose(fit.coef, expected["array_fit"]["coef"], 1e-13)
    assert_allclose(fit.std_err, expected["array_fit"]["std_err"], 1e-13)
    assert_allclose(fit.fitted + fit.residuals, pd.read_csv(HERE / "data.csv").dropna().y)


@pytest.mark.parametrize("name", [*FITS, *ROWLESS, "float32 in JAX"])
def test_fits(old, new, name):
    rtol = 1e-3 if "float32" in name else 1e-9
    of_rows = () if name in ROWLESS else ("residuals", "leverage", "press")
    for fit in (old[name], pickle.loads(pickle.dumps(old[name]))):
        assert (fit.cov, fit.lags) == (new[name].cov, new[name].lags)
        assert isinstance(fit.coef, jax.Array) == ("JAX" in name)
        for what in ("coef", "p_value", "r2", "aic", "n_dropped", "status", "df_test", *of_rows):
            same(getattr(fit, what), getattr(new[name], what), rtol)
        rows = X[:3].tolist()
        same(
            fit.predict(rows, "prediction").upper, new[name].predict(rows, "prediction").upper, rtol
        )
        assert repr(fit.summary()).splitlines()[0] == repr(new[name].summary()).splitlines()[0]


def test_a_fit_takes_another_covariance(old, new):
    same(old["weighted"].with_cov(cluster=CLUSTER).std_err, new["clustered"].std_err)


def test_accumulators_go_on(old):
    fit = old["accumulator"].update(X[20:], GAPS[:, 20:], WEIGHTS[20:]).fit()
    whole = regx.ols(X, GAPS, weights=WEIGHTS, missing="drop")
    for what in ("coef", "std_err", "log_lik", "n_dropped"):
        same(getattr(fit, what), getattr(whole, what))
    same(old["empty accumulator"].update(X, Y).fit().coef, regx.ols(X, Y).coef)


def test_tables_and_tests(old, new):
    for found, expected in zip(old["tables"][:3], new["tables"], strict=False):
        same(found.to_frame().to_numpy(), expected.to_frame().to_numpy())
    assert list(map(repr, old["tables"][3:])) == list(map(repr, new["tables"][3:]))


def test_the_first_protocol(new):
    text = regx.load(str(HERE / "arrays.pickle"))[1]
    same(regx.load(io.BytesIO(text)).std_err, new["clustered"].std_err)


@pytest.mark.parametrize("contents", [b"", b"PK\x03\x04", b"x,y\n1,2\n", pickle.dumps(X)[:50]])
def test_other_files_are_refused(contents):
    with pytest.raises(ValueError, match="not a complete pickle"):
        regx.load(io.BytesIO(contents))
