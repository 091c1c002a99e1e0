"""Every array library, batches, JAX's transformations and simulation."""

import jax
import numpy as np
import pytest

import regx
from regx import mc
from tests.select.refitting import Refits, noisy, with_factors

X, Y = noisy(11, n=30, k=5, batch=(4,))
X[1, :, 3] = X[1, :, 0] + X[1, :, 1]  # One member needs the careful search.
REFITS = [Refits(*problem) for problem in zip(X, Y, strict=True)]


def taken(moves):
    return [[move for move in row if move] for row in np.atleast_2d(moves).tolist()]


def select(X, y):
    fit = regx.ols(X, y)
    sel, best = regx.stepwise(fit, direction="mixed", alpha_enter=0.3), regx.best_subsets(fit)
    return sel, best, sel.path.move, sel.fit.coef, best.select("aic").mask


@pytest.mark.filterwarnings("ignore:Aliased")
def test_batches(xp):
    """Under jit the batch is that of `vmap`, which the results leave as pytrees."""
    sel, best, moves, coef, chosen = xp.call(jax.vmap(select) if xp.name == "jit" else select, X, Y)
    results = moves, sel.mask, coef, best.ss_residual, chosen
    moves, mask, coef, sse, best = map(xp.to_numpy, results)
    assert xp.to_numpy(sel.converged).all()
    assert taken(moves) == [refits.path("mixed", "p_value", 0.3, 0.3) for refits in REFITS]
    np.testing.assert_allclose(sse, [refits.least_sse() for refits in REFITS], rtol=1e-10)
    for i, refits in enumerate(REFITS):
        expected = np.linalg.lstsq(np.c_[np.ones(30), X[i] * mask[i]], Y[i])[0]
        np.testing.assert_allclose(coef[i], expected, atol=1e-12)
        rival = refits.score(frozenset(np.flatnonzero(mask[i])), "aic")
        assert refits.score(frozenset(np.flatnonzero(best[i])), "aic") <= rival + 1e-9


def test_one_problem_with_factors(eager):
    formula, data, refits = with_factors(2, nested=True)
    where = {"xp": eager.module, "device": eager.device}
    sel = regx.stepwise(formula, data, direction="backward", criterion="aic", **where)
    assert eager.to_numpy(sel.path.move).tolist() == refits.path("backward", "aic")
    sse = np.sum((data["y"] - eager.to_numpy(sel.fit.predict(data).mean)) ** 2)
    eager.assert_close(sel.path.ss_residual[-1], sse)
    eager.assert_close(regx.best_subsets(formula, data, **where).ss_residual, refits.least_sse())


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("n", [5, 30])
def test_one_problem_gives_results_in_the_callers_library_and_dtype(eager, n, dtype):
    refits = Refits(X[0, :n], Y[0, :n])
    data = eager.asarray(X[0, :n], dtype), eager.asarray(Y[0, :n], dtype)
    sel, best = regx.stepwise(*data, max_terms=2), regx.best_subsets(*data, max_terms=2)
    assert eager.to_numpy(sel.path.move).tolist() == refits.path("forward", "bic", most=2)
    assert eager.to_numpy(sel.converged)
    assert eager.to_numpy(best.masks).sum(axis=1).tolist() == [1, 2]
    eager.assert_close(best.ss_residual, refits.least_sse()[:2], rtol=1e-3, dtype=dtype)
    for chosen in (sel, best.select("bic"), sel.without_rows(), best.without_rows().select("bic")):
        sse = refits.fit(frozenset(np.flatnonzero(eager.to_numpy(chosen.mask))))[0]
        eager.assert_close(chosen.fit.ss_residual, sse, rtol=1e-3, dtype=dtype)
        errors = Y[0, :n] - eager.to_numpy(chosen.fit.predict(data[0]).mean)
        assert errors @ errors == pytest.approx(sse, rel=1e-3)
    eager.assert_close(
        sel.fit.residuals,
        Y[0, :n] - eager.to_numpy(sel.fit.predict(data[0]).mean),
        atol=1e-4,
        dtype=dtype,
    )


def test_wide_in_float32(xp):
    X, y = noisy(3, n=12, k=20)
    moves = xp.call(
        lambda X, y: regx.stepwise(X, y, max_terms=4).path.move, X.astype("f4"), y.astype("f4")
    )
    assert taken(xp.to_numpy(moves)) == [Refits(X, y).path("forward", "bic", most=4)]


@pytest.mark.parametrize("n", [5, 30])
def test_a_shared_design_with_two_batch_axes(n):
    y = Y[:, :n].reshape(2, 2, n)
    sel = regx.stepwise(X[1, :n], y, direction="mixed", criterion="aic", keep=2)
    expected = [Refits(X[1, :n], one).path("mixed", "aic", keep=[2]) for one in Y[:, :n]]
    assert taken(sel.path.move.reshape(4, -1)) == expected
    assert sel.fit.predict(X[1, :3]).mean.shape == (2, 2, 3)


def test_a_batch_of_many_chunks():
    X, y = noisy(0, n=12, k=4, batch=(20_000,))
    X[::1000, :, 1] = X[::1000, :, 0]
    moves, best = regx.stepwise(X, y).path.move, regx.best_subsets(X, y)
    for i in (0, 9_999, 19_000, 19_999):
        assert taken(moves[i]) == [Refits(X[i], y[i]).path("forward", "bic")]
        np.testing.assert_allclose(best.ss_residual[i], Refits(X[i], y[i]).least_sse())


@pytest.mark.parametrize("n", [5, 30])
def test_a_bad_member_leaves_the_others_alone(n):
    bad = X[:, :n].copy()
    bad[2, 0, 0] = np.nan
    with pytest.warns(regx.RegxWarning):
        sel = regx.stepwise(bad, Y[:, :n])
    assert sel.converged.tolist() == [True, True, False, True]
    expected = regx.stepwise(X[:, :n], Y[:, :n]).mask & sel.converged[:, None]
    np.testing.assert_array_equal(sel.mask, expected)
    assert np.isnan(sel.fit.sigma).tolist() == [False, False, True, False]


def test_the_gradient_is_that_of_the_chosen_model():
    torch = pytest.importorskip("torch")
    y = torch.tensor(Y[0], requires_grad=True)
    sel = regx.stepwise(torch.tensor(X[0]), y)
    sel.fit.ss_residual.backward()
    D = np.c_[np.ones(30), X[0][:, sel.mask]]
    np.testing.assert_allclose(y.grad, 2 * (Y[0] - D @ np.linalg.lstsq(D, Y[0])[0]), atol=1e-10)


def test_traced_best_subsets_has_a_limit():
    with pytest.raises(ValueError, match="at most 16 terms"):
        jax.eval_shape(regx.best_subsets, *noisy(0, k=17))


def test_simulated_rate_of_false_entry():
    """A column that is unrelated to y enters with probability α. The design is shared."""

    def trial(key):
        y = mc.normal(key, (30,))
        return {"entered": regx.stepwise(X[0, :, :1], y, alpha_enter=0.2).mask[0]}

    entered = mc.simulate(trial, reps=20_000, seed=0).draws["entered"]
    assert abs(entered.mean() - 0.2) < 4 * (0.2 * 0.8 / 20_000) ** 0.5
