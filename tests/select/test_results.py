"""The chosen model, selection from a fit, and what is shown."""

import dataclasses
import pickle

import matplotlib.figure
import numpy as np
import pandas as pd
import pytest

import regx
from regx._solve.submodel import restrict
from tests.select.refitting import Refits, noisy, with_factors

X, _ = noisy(0)
Y = X[:, 1] + 2 * X[:, 4] + np.random.default_rng(1).normal(size=40)
CHOSEN = regx.ols(X[:, [1, 4]], Y)


@pytest.mark.parametrize("redundant", [False, True])
def test_the_fit_is_that_of_the_chosen_columns(redundant):
    wide = np.c_[X, X[:, :1]] if redundant else X
    fit = pickle.loads(pickle.dumps(regx.stepwise(wide, Y).fit))
    assert fit.names == ("Intercept", "x2", "x5")
    for name in ("coef", "vcov", "r2", "bic", "residuals", "leverage", "vif", "press"):
        np.testing.assert_allclose(getattr(fit, name), getattr(CHOSEN, name), rtol=1e-10)
    np.testing.assert_allclose(fit.with_cov("HC3").std_err, CHOSEN.with_cov("HC3").std_err)
    expected = CHOSEN.predict(X[:2, [1, 4]], "prediction").upper
    for new in (wide[:2], wide[:2].tolist(), X[:2, [1, 4]], pd.DataFrame(wide[:2])):
        np.testing.assert_allclose(fit.predict(new, "prediction").upper, expected)
    np.testing.assert_allclose(fit.predict(wide[0], "prediction").upper, expected[:1])
    assert regx.compare(fit, regx.ols(X, Y)).df_num == 4


def test_new_frames_need_only_the_chosen_variables():
    formula, data, _ = with_factors(0)
    fit = regx.stepwise(formula, data, keep="g:x", max_terms=3).fit
    expected = regx.ols("y ~ g * x", data)
    assert fit.names == expected.names
    assert "y ~ g + x + g:x" in repr(fit.summary())
    for new in ({"x": data["x"], "g": data["g"]}, pd.DataFrame(data).assign(z=np.nan)):
        np.testing.assert_allclose(fit.predict(new).mean, expected.fitted)
    np.testing.assert_allclose(fit.anova(3).sum_sq, expected.anova(3).sum_sq)


def test_the_empty_model():
    formula, data, _ = with_factors(0)
    for arguments, new in (((X, Y), X[:3]), ((formula, data), pd.DataFrame(data)[:3])):
        sel = regx.stepwise(*arguments, alpha_enter=1e-200)
        assert (sel.terms, len(sel.path), sel.fit.names) == ((), 0, ("Intercept",))
        mean = np.mean(Y if arguments[1] is Y else data["y"])
        np.testing.assert_allclose(sel.fit.predict(new).mean, [mean] * 3, strict=True)
        assert "none" in repr(sel)
    assert regx.stepwise(X, Y, intercept=False, max_terms=0).fit.ss_residual == pytest.approx(Y @ Y)


def test_a_fit_alone_is_enough():
    full = regx.ols(X, Y)
    assert regx.stepwise(full).terms == regx.best_subsets(full).select().terms == ("x2", "x5")
    with pytest.raises(TypeError, match="`weights` cannot be given"):
        regx.stepwise(full, weights=np.ones(40))
    with pytest.raises(ValueError, match="cov='HC3'"):
        regx.stepwise(full.with_cov("HC3"))


@pytest.mark.parametrize("intercept", [True, False])
def test_the_triangle_recovers_models_that_use_aliased_columns(intercept):
    columns = np.c_[X[:, :2], X[:, 0] + X[:, 1], np.ones(40), X[:, 4]]
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        full = regx.ols(columns, Y, intercept=intercept)
    for include in ([1, 0, 1, 0, 1], [0, 0, 1, not intercept, 1]):
        expected = regx.ols(columns, Y, intercept=intercept, include=np.array(include, bool))
        solution = restrict(full._estimate.solution, np.array(include, bool))
        fit = dataclasses.replace(
            expected, _estimate=expected._estimate._replace(solution=solution)
        )
        for name in ("coef", "std_err", "r2", "has_constant"):
            np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-10)


def test_overwritten_data_is_noticed(uncopied):
    copy = X.copy()
    sel = regx.stepwise(copy, Y)
    copy[:] = 0
    np.testing.assert_allclose(sel.fit.coef, CHOSEN.coef)
    with pytest.raises(RuntimeError, match="changed after the fit"):
        _ = sel.fit.residuals


def test_tables():
    names = ["a", "<b>", "c", "d", "$e$", "f"]
    sel, best = regx.stepwise(X, Y, names=names), regx.best_subsets(X, Y, names=names)
    sel, best = pickle.loads(pickle.dumps((sel, best)))
    assert sel.path.to_frame()[["term", "action"]].to_numpy().tolist() == [
        ["$e$", "add"],
        ["<b>", "add"],
    ]
    assert f"{CHOSEN.bic:.7g}" in repr(sel.path)
    assert best.to_frame().loc[2, "terms"] == ("<b>", "$e$")
    assert best.to_frame().loc[2, "aic"] == pytest.approx(CHOSEN.aic)
    for shown in (sel, sel.path, best, best.select(), sel.summary()):
        assert "&lt;b&gt;" in shown._repr_html_()
    for fit in (sel.fit, best.select().fit, sel.fit.with_cov("HC1")):
        assert "p-values ignore" in repr(fit.summary())


def test_tables_of_a_batch():
    sel = regx.stepwise(X, np.stack([Y, Y - X[:, 1]]))
    assert sel.path.to_frame()["term"].to_dict() == {(0, 1): "x5", (0, 2): "x2", (1, 1): "x5"}
    assert "50.0%" in repr(sel)
    assert "p-values ignore" in repr(sel.summary())
    with pytest.raises(TypeError, match="Use `mask`"):
        _ = sel.terms


def test_a_chosen_fit_is_shown_like_any_other():
    assert repr(regx.stepwise(X, Y).fit) == "Fit(names=('Intercept', 'x2', 'x5'))"


def test_plots():
    left, right = matplotlib.figure.Figure().subplots(1, 2)
    line, ring = regx.stepwise(X, Y).plot(left).lines
    assert [label.get_text() for label in left.get_xticklabels()] == ["start", "+ x5", "+ x2"]
    assert line.get_ydata()[-1] == pytest.approx(CHOSEN.bic)
    line, ring = regx.best_subsets(X, Y).plot("bic", right).lines
    assert ring.get_xydata().tolist() == [[2, pytest.approx(CHOSEN.bic)]]


@pytest.mark.parametrize("redundant", [False, True])
@pytest.mark.filterwarnings("ignore:Aliased")
def test_a_fit_without_rows(redundant):
    wide, weights = np.c_[X, X[:, :1]] if redundant else X, np.linspace(1, 2, 40)
    full = regx.ols_stream((wide[i::2], Y[i::2], weights[i::2]) for i in range(2))
    refits = Refits(wide, Y, weights=weights)
    stepped, best = regx.stepwise(full, direction="backward"), regx.best_subsets(full)
    assert stepped.path.move.tolist() == refits.path("backward", "bic")
    assert stepped.path.criterion[-1] == pytest.approx(stepped.fit.bic, rel=1e-12)
    np.testing.assert_allclose(best.ss_residual, refits.least_sse(), rtol=1e-11)
    for sel in (stepped, best.select()):
        fit, expected = sel.fit, regx.ols(wide[:, sel.mask], Y, weights=weights)
        for name in ("coef", "std_err", "bic"):
            np.testing.assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-11)
        np.testing.assert_allclose(fit.predict(wide).mean, expected.fitted, rtol=1e-11)


def test_dask_data_is_selected_through_its_fit():
    da = pytest.importorskip("dask.array")
    lazy_X, lazy_y = da.from_array(X, (20, 6)), da.from_array(Y, 20)
    with pytest.raises(TypeError, match="fitted first"):
        regx.stepwise(lazy_X, lazy_y)
    fit = regx.stepwise(regx.ols(lazy_X, lazy_y)).fit
    np.testing.assert_allclose(fit.predict(lazy_X).mean.compute(), CHOSEN.fitted)
    np.testing.assert_allclose(fit.residuals.compute(), CHOSEN.residuals)
    np.testing.assert_allclose(fit.with_cov("HC1").std_err, CHOSEN.with_cov("HC1").std_err)


def test_data_may_be_named():
    formula, data, refits = with_factors(0)
    assert regx.stepwise(formula, data=data).path.move.tolist() == refits.path("forward", "bic")
    np.testing.assert_allclose(
        regx.best_subsets(formula, data=data).ss_residual, refits.least_sse()
    )
    with pytest.raises(TypeError, match="`data` goes with a formula"):
        regx.stepwise(formula, data, data=data)


@pytest.mark.parametrize("shape", [(300, 5), (2, 300, 5), (20, 40), (2, 20, 40)], ids=str)
def test_without_rows_leaves_no_response_in_a_pickle(shape):
    X, y = noisy(0, *shape[-2:], batch=shape[:-2])
    results = [regx.stepwise(X, y, max_terms=3), regx.best_subsets(X, y, max_terms=2)]
    results += [results[0].fit, results[1].select()]
    for result in results:
        assert y.flat[7].tobytes() in pickle.dumps(result)
        stored = pickle.dumps(result.without_rows())
        assert y.flat[7].tobytes() not in stored
        assert b"regx._" not in stored
        small, whole = (
            r.select().fit if hasattr(r, "select") else getattr(r, "fit", r)
            for r in (pickle.loads(stored), result)
        )
        np.testing.assert_allclose(small.predict(X).mean, whole.fitted, equal_nan=False)
        np.testing.assert_allclose(small.bic, whole.bic, equal_nan=False)
        with pytest.raises(RuntimeError, match="needs the rows"):
            _ = small.residuals


@pytest.mark.parametrize("shape", [(40, 5), (2, 40, 5), (7, 8), (2, 7, 8)], ids=str)
def test_an_offset_is_in_every_model(shape):
    X, y = noisy(1, *shape[-2:], batch=shape[:-2])
    offset = 3 * X[..., 0] ** 2
    refits = Refits(X.reshape(-1, *shape[-2:])[0], y.reshape(-1, shape[-2])[0])
    sel = regx.stepwise(X, y + offset, offset=offset, alpha_enter=1, max_terms=2)
    assert sel.path.move.ravel()[:2].tolist() == refits.path("forward", "p_value", 1, most=2)
    best = regx.best_subsets(X, y + offset, offset=offset, max_terms=2)
    np.testing.assert_allclose(best.ss_residual.ravel()[0], refits.least_sse()[0])
    for fit in (sel.fit, best.select().fit):
        np.testing.assert_allclose(fit.fitted + fit.residuals, y + offset)
        np.testing.assert_allclose(fit.predict(X, offset=offset).mean, fit.fitted)


@pytest.mark.parametrize("search", [regx.stepwise, regx.best_subsets])
def test_effects_instruments_and_groups_are_refused(search):
    data = with_factors(0)[1]
    for fit, formula, match in [
        (regx.ols, "y ~ x + z | g", "(?i)absorbed effects"),
        (regx.iv, "y ~ h + [x ~ z]", "instruments"),
    ]:
        for arguments in [(formula, data), (fit(formula, data),)]:
            with pytest.raises(ValueError, match=match):
                search(*arguments)
    for fit in (regx.ols("y ~ x + z", data, by="g"), regx.rolling("y ~ x + z", data, window=9)):
        with pytest.raises(ValueError, match="by groups or windows"):
            search(fit)
