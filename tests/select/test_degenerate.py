"""Exact ties, saturated models, empty batches, and selection from fits that were already cut."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import hadamard

import regx
from tests.select.refitting import noisy

X, _ = noisy(0)
Y = X[:, 1] + 2 * X[:, 4] + np.random.default_rng(1).normal(size=40)


@pytest.mark.parametrize(("criterion", "noise"), [("r2_adj", 6), ("cp", 3)])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_a_move_that_leaves_the_criterion_unchanged_is_not_made(criterion, noise, dtype):
    # F is exactly 1 or 2, where these criteria are indifferent. Only the rounding differs.
    H, rng = hadamard(8), np.random.default_rng(0)
    x = (H[:, 1:2] * rng.uniform(0.5, 2, (40, 1, 1))).astype(dtype)
    y = (H[:, 1 : 2 + noise].sum(axis=1) * rng.uniform(0.5, 2, (40, 1))).astype(dtype)
    for direction in ("forward", "backward", "mixed"):
        sel = regx.stepwise(x, y, direction=direction, criterion=criterion)
        assert sel.converged.all()
        assert not sel.path.move.any()
    assert not regx.best_subsets(x, y).select(criterion).mask.any()


def test_adjusted_r2_that_rounds_to_one_still_chooses():
    H = hadamard(8)
    y = H[:, 1] + 1e-9 * H[:, 2] + 1e-11 * H[:, 7]
    assert regx.best_subsets(H[:, 1:4], y).select("r2_adj").terms == ("x1", "x2")


def test_cp_chooses_by_sse_when_only_a_larger_model_is_exact():
    sel = regx.best_subsets(X, X[:, 4] + 0.01 * X[:, 1], max_terms=1).select("cp")
    assert sel.converged
    assert sel.fit.names == ("Intercept", "x5")


@pytest.mark.parametrize("criterion", ["bic", "r2_adj"])
def test_kept_terms_stay_when_they_use_every_degree_of_freedom(criterion):
    sel = regx.best_subsets(X[:3], Y[:3], keep=[1, 2]).select(criterion)
    assert sel.converged
    assert sel.fit.names == ("Intercept", *sel.terms) == ("Intercept", "x2", "x3")


@pytest.mark.parametrize("criterion", ["aic", "bic", "cp", "r2_adj"])
def test_members_without_usable_rows_have_no_best_size(criterion):
    weights = np.array([[1.0], [0.0], [-1.0]]) * np.ones(40)
    with pytest.warns(match="NaN"):
        best = regx.best_subsets(X, Y, weights=weights)
    assert best.select(criterion).converged.tolist() == [True, False, False]


def test_an_empty_batch():
    Xs, ys = np.zeros((0, 30, 4)), np.zeros((0, 30))
    best = regx.best_subsets(Xs, ys)
    assert best.masks.shape == (0, 4, 4)
    assert best.select().fit.coef.shape == (0, 5)
    assert regx.stepwise(Xs, ys).path.to_frame().shape == (0, 4)


@pytest.mark.parametrize("extra", [0, 1, 60], ids=["regular", "redundant", "wide"])
def test_a_second_selection_predicts_from_the_original_columns(extra):
    wide = np.c_[X, np.tile(X[:, :1], extra)]
    screened = regx.stepwise(wide, Y, keep=[1, 3, 4], max_terms=3).fit
    fit = pickle.loads(pickle.dumps(regx.best_subsets(screened).select().fit))
    expected = regx.ols(X[:, [1, 4]], Y).fitted
    np.testing.assert_allclose(fit.predict(wide).mean, expected)
    np.testing.assert_allclose(fit.predict(X[0, [1, 4]]).mean, expected[:1])
    np.testing.assert_allclose(fit.fitted, expected)


@pytest.mark.parametrize("y", [Y, Y[None]], ids=["one", "batch"])
def test_a_column_that_the_full_fit_left_out_stays_out(y):
    full = regx.ols(X, y, include=np.arange(6) != 1)
    fit = regx.stepwise(full, keep=[1, 4], max_terms=2).fit
    np.testing.assert_allclose(fit.ss_residual, regx.ols(X[:, 4], Y).ss_residual)


def test_paths_are_labelled_by_response():
    frame = regx.stepwise(X, pd.DataFrame({"u": Y, "v": X[:, 0]})).path.to_frame()
    assert frame.index.tolist() == [("u", 1), ("u", 2), ("v", 1)]
    assert frame["term"].tolist() == ["x5", "x2", "x1"]


def test_float32_subsets_tell_small_effects_apart():
    # The two SSEs differ by 8e-6 of their size, as those of noise columns do in a large sample.
    H = hadamard(8).astype(np.float32)
    y = H[:, [1, 2, 7]] @ np.float32([0.001, 0.003, 1])
    assert regx.best_subsets(H[:, 1:3], y).terms[0] == ("x2",)
