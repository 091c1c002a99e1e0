"""Selection and `adjust` on the stand-in for CuPy, with the data on a card that is not current."""

import numpy as np
import pytest

import regx
from tests.backend.stand_in import counts
from tests.select.refitting import Refits, noisy


@pytest.fixture(autouse=True)
def _nothing_is_tiny(monkeypatch):
    monkeypatch.setattr("regx._inputs.placement.MOST_FETCHED", 0)


@pytest.mark.parametrize("batch", [(), (2,)], ids=str)
@pytest.mark.parametrize("n", [5, 30])
def test_results_are_on_the_card_of_the_data(cupy, batch, n):
    X, y = noisy(0, n=n, k=6, batch=batch)
    refits = Refits(X.reshape(-1, n, 6)[0], y.reshape(-1, n)[0])
    sel = cupy.call(lambda X, y: regx.stepwise(X, y, alpha_enter=1, max_terms=2), X, y)
    assert cupy.to_numpy(sel.path.move).ravel()[:2].tolist() == refits.path(
        "forward", "p_value", 1, most=2
    )
    best = cupy.call(lambda X, y: regx.best_subsets(X, y, max_terms=2), X, y)
    np.testing.assert_allclose(cupy.to_numpy(best.ss_residual).ravel()[:2], refits.least_sse()[:2])
    assert cupy.to_numpy(best.masks).shape == (*batch, 2, 6)
    for chosen in (sel, best.select()):
        model = frozenset(np.flatnonzero(cupy.to_numpy(chosen.mask).ravel()[:6]))
        assert cupy.to_numpy(chosen.converged).all()
        fit = chosen.fit
        with cupy.device:
            residuals = cupy.to_numpy(fit.residuals).ravel()[:n]
            assert cupy.to_numpy(fit.predict(cupy.asarray(X)).mean).shape == y.shape
        assert residuals @ residuals == pytest.approx(refits.fit(model)[0])


def test_the_search_of_one_problem_launches_nothing(cupy):
    with cupy.device:
        fit = cupy.call(regx.ols, *noisy(0, n=200, k=12))
    counts.clear()
    for chosen in (regx.stepwise(fit, direction="mixed"), regx.best_subsets(fit).select()):
        assert np.isfinite(chosen.fit.coef.get()).all()
    assert counts["launch"] == 0


def test_adjust(cupy):
    cupy.assert_close(regx.adjust(cupy.asarray([0.04, np.nan, 0.01]), "holm"), [0.04, np.nan, 0.02])
