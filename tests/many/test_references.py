"""Groups and scans against R's `lm`, and windows against statsmodels."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import regx

from .problems import quietly

R, STATSMODELS = (
    json.loads((Path(__file__).parents[1] / f"reference/{name}.json").read_text())
    for name in ("groups", "windows")
)
DATA = pd.DataFrame(R["data"])


def close(found, expected):
    np.testing.assert_allclose(found, np.array(expected, float), rtol=1e-9)


def test_groups():
    fit = quietly(regx.ols, "y ~ u + v", DATA, by="firm", weights="w")
    assert fit.groups.tolist() == list(R["groups"])
    for name in ("coef", "std_err", "p_value", "r2", "log_lik"):
        close(getattr(fit, name), [group[name] for group in R["groups"].values()])
    close(fit.with_cov("HC1").std_err, [group["hc1"] for group in R["groups"].values()])
    close(fit.residuals, R["residuals"])


def test_scan():
    arguments = np.array(R["G"], float), DATA.y, DATA[["v", "firm"]]
    hits, robust = regx.scan(*arguments), regx.scan(*arguments, cov="HC0")
    found = hits.coef, hits.std_err, hits.t_stat, hits.p_value, hits.df_resid, robust.std_err
    close(np.column_stack(found), R["columns"])


@pytest.mark.parametrize("name", ["moving", "weighted", "expanding", "HC0"])
def test_windows(name):
    X, y, w = (np.array(STATSMODELS[key], float) for key in "Xyw")
    options = {
        "moving": {"window": 10},
        "weighted": {"window": 10, "weights": w},
        "expanding": {"min_rows": 5},
        "HC0": {"window": 10, "cov": "HC0"},
    }
    fit = regx.rolling(X, y, missing="drop", **options[name])
    close(fit.coef, STATSMODELS[name]["coef"])
    close(fit.std_err, STATSMODELS[name]["std_err"])
