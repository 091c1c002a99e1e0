"""Offsets and HC5, against R."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import regx
from tests.model.first_tier import call_first_tier
from tests.reference.analyst import close

R = json.loads((Path(__file__).parent / "offsets.json").read_text())
DATA = pd.DataFrame(R["data"]).assign(known=lambda d: 3 * np.log(d.z))
X, Y, W, OFFSET = (DATA[c].to_numpy() for c in (["x", "v"], "y", "w", "known"))
FORMULA = "y ~ x + v + offset(3 * log(z))"


def test_arrays(xp):
    def results(X, y, w, offset):
        fit = regx.ols(X, y, weights=w, offset=offset)
        upper = fit.predict(X[:3, :], "confidence", offset=offset[:3]).upper
        hc5 = fit.with_cov("HC5").std_err
        return fit.coef, fit.fitted, fit.residuals, fit.log_lik, fit.f_stat, upper, hc5

    names = "coef", "fitted", "residuals", "log_lik", "f_stat", "upper", "hc5"
    found = call_first_tier(xp, results, X, Y, W, OFFSET)
    for name, actual in zip(names, found, strict=True):
        xp.assert_close(actual, R[name], 1e-9)


FITS = {
    "term": lambda: regx.ols(FORMULA, DATA, weights="w"),
    "two terms": lambda: regx.ols(
        "y ~ x + v + offset(log(z)) + offset(2 * log(z))", DATA, weights="w"
    ),
    "column": lambda: regx.ols("y ~ x + v", DATA, weights="w", offset="known"),
    "stream": lambda: regx.ols_stream(FORMULA, [DATA[:20], DATA[20:]], weights="w"),
    "dask": lambda: regx.ols(FORMULA, dd.from_pandas(DATA, 3), weights="w"),
    "pickle": lambda: pickle.loads(pickle.dumps(FITS["term"]().without_rows())),
}


@pytest.mark.parametrize("way", FITS)
def test_new_rows_bring_their_own_offset(way):
    fit = FITS[way]()
    close(fit.coef, R["coef"])
    close(fit.predict(DATA[:3], "confidence").upper, R["upper"])


@pytest.mark.parametrize("way", ["term", "dask"])
def test_the_fitted_rows_keep_theirs(way):
    fit = FITS[way]()
    close(np.asarray(fit.fitted), R["fitted"])
    close(np.asarray(fit.predict().mean), R["fitted"])
    close(fit.with_cov("HC5").std_err, R["hc5"])


def test_an_offset_is_never_left_out_silently():
    for fit in (regx.ols(X, Y, offset=OFFSET), regx.ols("y ~ x + v", DATA, offset=OFFSET)):
        with pytest.raises(ValueError, match="has an offset"):
            fit.predict(DATA[["x", "v"]])
    with pytest.raises(ValueError, match="has an offset"):
        FITS["term"]().predict(X)
    for fit in (regx.ols("y ~ x + v", DATA), FITS["term"]()):
        with pytest.raises(ValueError, match="cannot be given"):
            fit.predict(DATA, offset=OFFSET)


def test_a_missing_offset():
    offset = np.r_[OFFSET, np.nan]
    X1, y, w = np.r_[X, [[0, 0]]], np.r_[Y, 0], np.r_[W, 1]
    with pytest.raises(ValueError, match="`offset` has NaN in row 48"):
        regx.ols(X1, y, offset=offset)
    close(regx.ols(X1, y, weights=w, offset=offset, missing="drop").coef, R["coef"])


@pytest.mark.parametrize("effects", ["", " | g"])
@pytest.mark.parametrize("cov", ["classical", "HC1"])
def test_an_offset_in_place_of_a_term_tests_its_coefficient(effects, cov):
    data = DATA.assign(g=np.arange(len(DATA)) % 3)
    large, small, other = (
        regx.ols(f"y ~ v + {terms}{effects}", data, weights="w", cov=cov)
        for terms in ("x + offset(known)", "offset(known + 0.5 * x)", "offset(z)")
    )
    t = (large.coef[-1] - 0.5) / large.std_err[-1]
    close([regx.compare(small, large).f_stat, regx.compare(large, small).f_stat], [t**2] * 2)
    with pytest.raises(ValueError, match="not nested"):
        regx.compare(other, large)
