"""Absorbed effects and instruments against fixest, AER, sandwich and clubSandwich."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import regx

pytestmark = pytest.mark.filterwarnings("ignore::regx.RegxWarning")

HERE = Path(__file__).parent
PANEL = pd.read_csv(HERE / "panel.csv")
FIXEST, AER = (json.loads((HERE / f"{name}.json").read_text()) for name in ("fixest", "aer"))


def cases(found):
    ids = [case["formula"] + ", weighted" * case["weighted"] for case in found]
    return pytest.mark.parametrize("case", found, ids=ids)


def fitted(case, data, covariance="classical"):
    """The fit of a case, whose covariance is named or is given by its columns of clusters."""
    columns = covariance.split()
    options = {"cluster": columns} if columns[0] in data else {"cov": covariance}
    options |= {"lags": 3} if covariance == "newey_west" else {}
    estimator = regx.iv if "[" in case["formula"] else regx.ols
    return estimator(
        case["formula"], data, weights="weight" if case["weighted"] else None, **options
    )


def assert_close(actual, expected, rtol=1e-9):
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=rtol, equal_nan=False)


@cases(FIXEST)
def test_fixest(case):
    data = PANEL.dropna(subset="firm")
    fit = fitted(case, data)
    order = [fit.names.index(name) for name in case["names"]]
    assert_close(fit.coef[order], case["coef"])
    for name in ("nobs", "ss_residual", "r2", "r2_adj", "r2_within"):
        assert_close(getattr(fit, name), case[name])
    if "sargan" in case:
        assert_close(fit.sargan().statistic, case["sargan"], 1e-7)
    for covariance, std_err in case["std_err"].items():
        robust = fitted(case, data, covariance)
        assert_close(robust.std_err[order], std_err, 1e-8)
        assert_close(robust.p_value[order], case["p_value"][covariance], 1e-6)
        if "first_stage" in case:
            assert_close(robust.first_stage.f_stat, case["first_stage"][covariance], 1e-8)


@cases([case for case in FIXEST if "effects" in case and "^" not in case["formula"]])
def test_the_effects_are_fixests_up_to_a_constant(case):
    found = fitted(case, PANEL.dropna(subset="firm")).fixed_effects()
    first, second = (
        [found[name][int(level)] - value for level, value in effects.items()]
        for name, effects in case["effects"].items()
    )
    np.testing.assert_allclose([*first, *-np.array(second)], first[0], atol=1e-8)


@cases(AER["two_stage"])
def test_two_stage_least_squares(case):
    fit = fitted(case, PANEL)
    for name in ("coef", "sigma", "r2", "r2_adj", "f_stat"):
        assert_close(getattr(fit, name), case[name])
    for name in {"residuals", "fitted", "leverage"} & set(case):
        assert_close(getattr(fit, name)[:8], case[name])
    new = PANEL.loc[fit.row_labels[:3]].drop(columns=["z1", "z2", "z3"])
    assert_close(fit.predict(new).mean, case["fitted"][:3])
    assert_close(fit.predict(new).std_err, case["std_err_of_mean"])
    for covariance, std_err in case["std_err"].items():
        robust = fitted(case, PANEL, covariance)
        assert_close(robust.std_err, std_err)
        assert_close(robust.first_stage.f_stat, case["first_stage"][covariance])
        assert_close(robust.anderson_rubin(0.5).f_stat, case["anderson_rubin"][covariance])
    if not case["weighted"]:
        assert_close(list(vars(fit.sargan()).values()), case["sargan"])
        for name in ("CR2", "CR3"):
            assert_close(fit.with_cov(name, cluster=PANEL.state).std_err, case[name])


@cases(AER["dummies"])
def test_the_fit_with_dummies(case):
    data = PANEL.dropna(subset=["y", "x", "w"]).groupby("unit").filter(lambda rows: len(rows) > 1)
    fit = fitted(case, data)
    for name in ("coef", "df_resid", "log_lik", "aic", "bic", "r2", "r2_adj"):
        assert_close(getattr(fit, name), case[name])
    for name in ("residuals", "leverage"):
        assert_close(getattr(fit, name)[:8], case[name])
    for band in fit.predict(data, "confidence"), fit.predict(interval="confidence"):
        assert_close(np.c_[band.mean, band.lower, band.upper][:8], case["limits"])
    assert_close(fit.anova(1).f_stat[:2], case["sequential"])
    pooled = fitted(case | {"formula": "y ~ x + w"}, data)
    assert_close(regx.compare(pooled, fit).f_stat, case["effects_f"])
    for covariance, std_err in case["std_err"].items():
        assert_close(fit.with_cov(covariance).std_err, std_err)
    if "CR2" in case:
        robust = fit.with_cov("CR2", cluster=data.state)
        assert_close([robust.std_err, robust.df_test], list(case["CR2"].values()))
    if "jackknife" in case:
        assert_close(fit.with_cov("CR3", cluster=data.state).std_err, case["jackknife"])
