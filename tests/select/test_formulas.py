"""The formula that a selected model prints is one that fits that model."""

import itertools

import numpy as np
import pandas as pd
import pytest

import regx

VARIABLES = ["a", "C(b, Sum)", "`c ~ d`", "(w > 0)", "z", "{w**2 - 1}", "poly(u, 2)", "`x 1`"]


def frame(rng, n=300):
    data = pd.DataFrame(rng.normal(size=(n, 5)), columns=["y ~ 1", "z", "w", "u", "x 1"])
    levels = {"a": "pqr", "b": "stu", "c ~ d": "vw"}
    return data.assign(**{name: rng.choice([*values], n) for name, values in levels.items()})


def printed(fit):
    return fit.summary().title.removeprefix("Least squares: ")


def check(fit, data):
    refit = regx.ols(printed(fit), data)
    assert (len(refit.names), refit.df_resid) == (len(fit.names), fit.df_resid)
    np.testing.assert_allclose(refit.fitted, fit.fitted, atol=1e-9, equal_nan=False)


@pytest.mark.filterwarnings("ignore::regx.RegxWarning")
@pytest.mark.parametrize("seed", range(12))
def test_the_printed_formula_refits_to_the_chosen_model(seed):
    rng = np.random.default_rng(seed)
    data, pool = frame(rng), rng.choice(VARIABLES, 4, replace=False)
    terms = [":".join(rng.permutation(pool)[: rng.integers(1, 4)]) for _ in range(5)]
    formula = f"`y ~ 1` ~ {'0 + ' * (seed % 3 == 0)}{' + '.join(terms)}"
    full = regx.ols(formula, data)
    for size, direction in itertools.product((1, 2, 3), ("forward", "backward")):
        options = {"direction": direction, "alpha_enter": 1, "alpha_remove": 1, "max_terms": size}
        check(regx.stepwise(full, **options).fit, data)
    for kept in full.terms:
        chosen = regx.best_subsets(formula, data, keep=kept).select("aic").fit
        check(chosen, data)
        check(regx.stepwise(chosen).fit, data)


@pytest.mark.parametrize(
    ("formula", "keep", "expected"),
    [
        ("y ~ z:b + z:a + a:b", ["z:a"], "y ~ z:dummy(a)"),
        ("y ~ z:b + z:a + a:b", ["z:b", "z:a"], "y ~ z:b + z:a"),
        ("y ~ 0 + a + b", ["b"], "y ~ 0 + dummy(b)"),
        ("y ~ offset(2 * w) + a + z", ["z"], "y ~ z + offset(2 * w)"),
        ("y ~ a * z + b", ["a:z"], "y ~ a + z + a:z"),
    ],
)
def test_a_factor_is_held_to_its_contrasts_only_where_it_must_be(formula, keep, expected):
    data = frame(np.random.default_rng(0)).rename(columns={"y ~ 1": "y"})
    fit = regx.stepwise(formula, data, keep=keep, alpha_enter=1e-12).fit
    assert printed(fit) == expected
    np.testing.assert_allclose(fit.predict(data).mean + fit.residuals, data.y)
    check(fit, data)
