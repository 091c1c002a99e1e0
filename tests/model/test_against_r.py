"""Every classical statistic on real data, against R's lm, anova, confint and predict."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import regx
from tests.model.first_tier import call_first_tier

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/classical.json").read_text())


def load(case, data_dir):
    data = pd.read_csv(data_dir / "textbook" / f"{case['file']}.csv")
    return data[case["predictors"]].to_numpy(float), data[case["response"]].to_numpy(float)


@pytest.mark.parametrize("name", REFERENCE)
def test_statistics(xp, name, data_dir):
    if xp.name == "jax" and name in ("dwaine", "weighted"):
        pytest.skip("eager JAX compiles each statistic apart, and the other cases cover that")
    case = REFERENCE[name]
    X, y = load(case, data_dir)
    intercept = case["intercept"]

    def statistics(X, y, w, new):
        options = {"intercept": intercept, "weights": w if case["weighted"] else None}
        fit = regx.ols(X, y, **options)
        mean, one = fit.predict(new, "confidence", 0.9), fit.predict(new, "prediction")
        partial = fit.test(np.eye(len(fit.names))[1 + intercept :])
        stack = xp.module.stack
        return {key: getattr(fit, key, None) for key in case["expected"]} | {
            "conf_int": fit.conf_int(),
            "mean_std_err": mean.std_err,
            "confidence": stack([mean.mean, mean.lower, mean.upper], axis=1),
            "prediction": stack([one.mean, one.lower, one.upper], axis=1),
            "partial": (partial.f_stat, partial.df_num, partial.df_den, partial.p_value),
        }

    needs_fallback = name in ("body_fat", "weighted_no_intercept")
    call = xp.call if needs_fallback else functools.partial(call_first_tier, xp)
    found = call(statistics, X, y, np.arange(len(y)) % 5 / 2, np.array(case["new"]))
    for key, expected in case["expected"].items():
        value = found[key]
        value = np.array([*map(xp.to_numpy, value)]) if key == "partial" else xp.to_numpy(value)
        value = value[1:5] if key in ("fitted", "residuals", "leverage") else value
        assert value.shape == np.shape(expected)
        np.testing.assert_allclose(value, expected, rtol=1e-10, err_msg=key)


@pytest.mark.parametrize("name", ["advertising", "body_fat"])
def test_compare_in_either_order(eager, name, data_dir):
    X, y = load(REFERENCE[name], data_dir)
    full, reduced = eager.call(regx.ols, X, y), eager.call(regx.ols, X[:, :1], y)
    for test in (regx.compare(full, reduced), regx.compare(reduced, full)):
        found = [*map(eager.to_numpy, (test.f_stat, test.df_num, test.df_den, test.p_value))]
        np.testing.assert_allclose(found, REFERENCE[name]["expected"]["partial"], rtol=1e-10)


def test_tables(data_dir):
    case = REFERENCE["advertising"]
    fit, r = regx.ols(*load(case, data_dir), names=case["predictors"]), case["expected"]
    table = fit.anova().to_frame()
    assert table["df"].to_dict() == {"Regression": 3, "Residual": 196, "Total": 199}
    sums = [r["ss_regression"], r["ss_residual"], r["ss_total"]]
    np.testing.assert_allclose(table["sum_sq"], sums, rtol=1e-10)
    np.testing.assert_allclose(table["mean_sq"][:2], [sums[0] / 3, r["sigma"] ** 2], rtol=1e-10)
    assert all(text in str(fit.summary()) for text in ("570.27", "0.89721", "Newspaper"))
