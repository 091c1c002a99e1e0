"""Agreement to 1e-9 with R, car, sandwich and lmtest, on textbook and generated data."""

import numpy as np
import pytest

from tests.reference.analyst import CASES, COVARIANCES, close, load, options


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    return load(*request.param, request)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_covariances(case, cov):
    fit, data, r = case
    fit, kept, expected = fit.with_cov(cov, **options(cov, len(data))), ~fit.aliased, r["cov"][cov]
    close(fit.coef[kept], r["coef"])
    close(fit.std_err[kept], expected["std_err"])
    close(fit.p_value[kept], expected["p_value"])
    close(fit.vcov[kept][:, kept][1], expected["vcov_row"])
    close(fit.conf_int(0.9)[kept, 0], expected["lower"])
    close([fit.f_stat, fit.f_p_value], expected["overall"])
    close(fit.predict(data[:3]).std_err, expected["mean_std_err"])
    assert fit.df_test == expected["df"]
    assert np.isnan(fit.std_err[~kept]).all()
    if kept.all():
        close(fit.test(list(fit.names[-2:])).f_stat, expected["last_two"][0])
        test = fit.test(f"2 * `{fit.names[-1]}` = 0.1")
        close([test.f_stat, test.p_value], expected["shifted"])
    for kind in (1, 2, 3):
        if f"type{kind}" in expected:
            close(fit.anova(kind).f_stat[:-1], expected[f"type{kind}"])


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova(case, kind):
    fit, _, r = case
    table, expected = fit.anova(kind).to_frame(), r["anova"][kind - 1]
    assert tuple(table.index) == (*fit.terms, "Residual")
    # R's type 1 leaves out a term that adds no rank, and only it has the residuals' row.
    table = table[table.df > 0] if kind == 1 else table[:-1]
    assert table.df.tolist() == expected["df"]
    adds = table.df.to_numpy() > 0
    close(table.sum_sq[adds], np.array(expected["sum_sq"])[adds])
    close(table.p_value, expected["p_value"])
    assert (table.sum_sq[~adds] == 0).all()


def test_influence(case):
    fit, _, r = case
    influence = fit.influence()
    for name in ("standardized", "studentized", "cooks_distance", "dffits"):
        close(getattr(influence, name)[r["rows"]], r[name])
    # Where a row cannot move a coefficient, both sides hold rounding error.
    close(influence.dfbetas[r["rows"]][:, ~fit.aliased], r["dfbetas"], atol=1e-13)
    assert np.isnan(influence.dfbetas[:, fit.aliased]).all()


def test_diagnostics(case):
    fit, _, r = case
    close(fit.press, r["press"])
    close(fit.durbin_watson, r["durbin_watson"])
    tests = {
        "koenker": fit.breusch_pagan(),
        "breusch_pagan": fit.breusch_pagan(studentize=False),
        "jarque_bera": fit.jarque_bera(),
    }
    for name, test in tests.items():
        close([test.statistic, test.df, test.p_value], r[name])
    if "vif" in r:
        close(fit.vif, r["vif"])
        close(fit.gvif, r["gvif"])
