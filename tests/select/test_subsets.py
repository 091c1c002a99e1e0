"""Best subsets against trying them all."""

import functools
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import regx
from regx._select import branch_and_bound, subsets
from tests.select.refitting import Refits, noisy, with_factors

seeds = st.integers(0, 10**6)


@pytest.fixture(params=["in Python", "compiled", "enumeration"], scope="class")
def _each_search(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(subsets, "_enumerates", lambda *_: request.param == "enumeration")
        patch.setattr(
            branch_and_bound, "_PYTHON_BUDGET", 0 if request.param == "compiled" else np.inf
        )
        # Small problems then use every bound, and stop and resume at every step.
        small = {"_MANY_FREE": 0, "_MANY_ADDED": 0} if request.param == "in Python" else {}
        for name, value in {**small, "_PYTHON_STEPS": 1, "_COMPILED_WORK": 0}.items():
            patch.setattr(branch_and_bound, name, value)
        yield


def check(best, refits, keep=(), rtol=1e-9):
    """The SSEs are the least, and belong to the masks."""
    expected = refits.least_sse(keep)[: len(best.masks)]
    np.testing.assert_allclose(best.ss_residual, expected, rtol=rtol, atol=1e-22)
    for size, (mask, sse) in enumerate(zip(best.masks, expected, strict=True), 1):
        model = frozenset(t for t in refits.terms if mask[refits.groups[t]].all())
        assert len(model) == (0 if np.isnan(sse) else size)
        assert not model or refits.fit(model)[0] == pytest.approx(sse, rel=rtol, abs=1e-22)


@functools.cache
def eight_columns(seed, weighted, intercept, redundant):
    """A problem and its refits, which the three searches share."""
    X, y = noisy(seed, k=8)
    if redundant:
        X[:, 3], X[:, 6] = X[:, 0] - 2 * X[:, 1], 3 * X[:, 2]
    weights = np.random.default_rng(seed).random(len(y)) if weighted else None
    options = {"weights": weights, "intercept": intercept}
    return X, y, options, Refits(X, y, **options)


@pytest.mark.usefixtures("_each_search")
class TestEachSearch:
    @given(seeds, st.booleans(), st.booleans(), st.booleans(), st.integers(2, 8))
    def test_single_columns(self, seed, weighted, intercept, redundant, most):
        X, y, options, refits = eight_columns(seed, weighted, intercept, redundant)
        keep = [seed % 8, 7][: seed % 3]
        best = regx.best_subsets(X, y, keep=keep, max_terms=most, **options)
        check(best, refits, keep)

    @given(seeds, st.booleans())
    def test_factors_and_interactions(self, seed, nested):
        formula, data, refits = with_factors(seed, nested=nested)
        best = regx.best_subsets(formula, data)
        check(best, refits)
        for most in (1, 2, 3):
            check(regx.best_subsets(formula, data, max_terms=most), refits)
        for criterion in ("aic", "bic", "cp", "r2_adj"):
            models = [
                frozenset(t for t in refits.terms if m[refits.groups[t][0]]) for m in best.masks
            ]
            scores = [refits.score(model, criterion) for model in (frozenset(), *models)]
            size = np.argmax(scores <= np.min(scores) + 1e-9)
            assert len(best.select(criterion).terms) == size

    def test_ill_conditioned_powers(self):
        rng = np.random.default_rng(0)
        x = rng.uniform(3, 9, 20)
        X, y = x[:, None] ** np.arange(1, 8), np.sin(x) + 0.003 * rng.normal(size=20)
        refits = Refits(X, y, exact=True)
        check(regx.best_subsets(X, y), refits, rtol=1e-7)
        check(regx.best_subsets(X, y, max_terms=3), refits, rtol=1e-7)

    def test_more_columns_than_rows(self):
        X, y = noisy(1, n=7, k=9)
        check(regx.best_subsets(X, y, max_terms=4), Refits(X, y))
        assert regx.best_subsets(X, y).select("bic").fit.df_resid == 1

    def test_copies_and_ties_go_to_the_earlier_term(self):
        X, y = noisy(3, k=4)
        best = regx.best_subsets(np.c_[X, 3 * X], y)
        assert not best.masks[:4, 4:].any()
        levels = np.array(np.meshgrid(*[[-1.0, 1.0]] * 4)).reshape(4, -1).T
        best = regx.best_subsets(levels * [0.1, 7, 1 / 3, 11], levels.sum(1) + levels.prod(1))
        np.testing.assert_array_equal(best.masks, np.tri(4))


def test_fifty_candidates_of_known_order():
    """With orthogonal columns, the best subsets hold the largest effects."""
    rng = np.random.default_rng(0)
    X, y = np.linalg.qr(rng.normal(size=(200, 50)))[0], rng.normal(size=200)
    places = np.argsort(np.argsort(-np.abs(y @ X)))
    masks = regx.best_subsets(X, y, intercept=False).masks
    np.testing.assert_array_equal(masks, places < np.arange(1, 51)[:, None])


@pytest.mark.parametrize("correlation", [0, 0.9, -0.7])
def test_pruning_agrees_with_enumeration_on_a_batch(monkeypatch, correlation):
    """Compiled, and with enough terms for the bound from eigenvalues."""
    monkeypatch.setattr(branch_and_bound, "_PYTHON_BUDGET", 0)
    X, y = noisy(7, k=16, batch=(6,))
    X = X + correlation * np.roll(X, 1, axis=-1)
    pruned = regx.best_subsets(X, y)
    np.testing.assert_array_equal(regx.best_subsets(X[1], y[1]).masks, pruned.masks[1])
    monkeypatch.setattr(subsets, "_QUICKER_TO_ENUMERATE", 16)
    enumerated = regx.best_subsets(X, y)
    np.testing.assert_array_equal(pruned.masks, enumerated.masks)
    np.testing.assert_allclose(pruned.ss_residual, enumerated.ss_residual, 1e-12, equal_nan=False)


def test_one_small_search_does_not_load_numba():
    code = """import sys, numpy as np, regx
X = np.random.default_rng(0).normal(size=(200, 13))
regx.best_subsets(X[:, 1:], X[:, 0])
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_exact_fits_end_and_choose_the_smallest_model():
    X = noisy(0, n=100, k=40)[0]
    best = regx.best_subsets(X, np.stack([X[:, 3] - X[:, 30] / 7, np.ones(100)]))
    assert [np.flatnonzero(mask).tolist() for mask in best.select("bic").mask] == [[3, 30], []]
    assert not best.ss_residual[:, 1:].any()


def test_limits():
    X, y = noisy(0, n=150, k=100)
    with pytest.raises(ValueError, match="at most 64 terms"):
        regx.best_subsets(X, y)
    correlations = np.abs(np.corrcoef(y, X.T)[0, 1:])
    assert regx.best_subsets(X, y, max_terms=2).terms[0] == (f"x{correlations.argmax() + 1}",)


def test_a_long_search_shows_progress(monkeypatch, capsys):
    monkeypatch.setattr(subsets, "QUIET_SECONDS", 0)
    regx.best_subsets(*noisy(0, k=17), progress=False)
    assert not capsys.readouterr().err
    regx.best_subsets(*noisy(0, k=17))
    assert "Best subsets" in capsys.readouterr().err


def test_progress_is_the_share_of_the_subtrees_that_are_done(monkeypatch):
    shares, (X, y) = [], noisy(0, n=100, k=24)
    expected = regx.best_subsets(X, y).masks
    monkeypatch.setattr(subsets, "QUIET_SECONDS", 0)
    for name, value in {"_COMPILED_WORK": 0, "_PYTHON_BUDGET": 0, "_MILESTONES": 10}.items():
        monkeypatch.setattr(branch_and_bound, name, value)
    monkeypatch.setattr("tqdm.tqdm.update", lambda _, share: shares.append(share))
    np.testing.assert_array_equal(regx.best_subsets(X, y).masks, expected)
    assert shares == sorted(shares)
    assert 0 == shares[0] < shares[-1] < 1
