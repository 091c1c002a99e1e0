"""A batch equals a loop equals vmap, whichever tiers its members need."""

import jax
import numpy as np
import pytest

import regx
from regx import Status
from regx._backend import backend_of
from regx._backend.blocking import Sizes
from tests import calls
from tests.problems import K, N, conditioned, ordinary

ATTRIBUTES = ("coef", "std_err", "f_stat", "r2_adj", "log_lik", "df_resid", "residuals", "status")

pytestmark = pytest.mark.filterwarnings("ignore::regx.RegxWarning")


def mixed_batch(size=40):
    """Members for every tier, and an aliased and an exact one, among ordinary problems."""
    X, y = ordinary(batch=(size,))
    for i in range(0, size, 3):
        X[i], y[i] = conditioned(10.0 ** (i % 8), noise=10.0 ** -(i % 5), seed=i)
    X[1, :, 1], y[2] = X[1, :, 0], X[2] @ [1.0, 2.0, 3.0]
    return X, y


def assert_equals_loop(xp, fit, X, y, attributes=ATTRIBUTES):
    batch = np.broadcast_shapes(X.shape[:-2], y.shape[:-1])
    X, y = np.broadcast_to(X, (*batch, *X.shape[-2:])), np.broadcast_to(y, (*batch, y.shape[-1]))
    singles = [regx.ols(X[i], y[i]) for i in np.ndindex(batch)]
    for name in attributes:
        expected = np.array([getattr(single, name) for single in singles])
        expected = expected.reshape(*batch, *expected.shape[1:])
        found = xp.to_numpy(getattr(fit, name))
        assert found.shape == expected.shape
        atol = 1e-7 if name == "residuals" else 0  # Their terms reach 1e7.
        np.testing.assert_allclose(found, expected, rtol=1e-9, atol=atol, err_msg=name)


def test_many_designs(xp):
    X, y = mixed_batch()
    assert_equals_loop(xp, xp.call(calls.plain, X, y), X, y)


@pytest.mark.parametrize("member", [4, 3, 6, 1], ids=["gram", "corrected", "exact", "aliased"])
def test_many_responses(xp, member):
    X, y = mixed_batch(N)
    y[7] = X[member] @ [3.0, 2.0, 1.0] + 1e-6 * y[7]
    assert_equals_loop(xp, xp.call(calls.plain, X[member], y), X[member], y)


def test_designs_crossed_with_responses(eager):
    X, y = mixed_batch(K + 1)
    assert_equals_loop(eager, eager.call(calls.plain, X[:, None], y), X[:, None], y)


def test_nested_vmap(eager):
    if eager.name != "jax":
        pytest.skip("vmap is JAX's")
    X, y = mixed_batch(K + 1)
    nested = jax.jit(jax.vmap(jax.vmap(regx.ols, (0, None)), (None, 0)))
    fit = nested(eager.asarray(X), eager.asarray(y))
    assert_equals_loop(eager, fit, X, y[:, None])


def test_chunks_of_a_batch(eager, monkeypatch):
    X, y = mixed_batch(41)
    sizes = Sizes(block=1, chunk=7 * N * (K + 1), most_rows=N)
    monkeypatch.setattr(backend_of(eager.asarray(0)), "sizes", lambda like: sizes)
    assert_equals_loop(eager, eager.call(calls.plain, X, y), X, y, ("coef", "std_err"))


@pytest.mark.parametrize("shape", [(3000, 100, 4), (150, 300, 30), (3, 40_000, 5)])
def test_batches_on_threads(shape):
    X, y = ordinary(n=shape[1], k=shape[2], batch=shape[:1])
    X[::50, :, 0] = X[::50, :, 1] + 1e-3 * X[::50, :, 0]
    D = np.concatenate([np.ones((*shape[:2], 1)), X], axis=-1)
    for fit, pinv in (
        (regx.ols(X, y), np.linalg.pinv(D)),
        (regx.ols(X[1], y), np.linalg.pinv(D[1])),
    ):
        np.testing.assert_allclose(
            fit.coef, np.vecdot(pinv, y[..., None, :]), rtol=1e-8, atol=1e-10
        )
        np.testing.assert_allclose(np.sum(fit.residuals**2, axis=-1), fit.ss_residual, rtol=1e-10)


def test_a_bad_member_leaves_its_neighbours_alone(xp):
    X, y = mixed_batch()
    clean = xp.call(calls.plain, X, y)
    X[4, 3, 1], y[5, 0], X[7, 0, 0], y[8, 9] = np.nan, np.nan, np.inf, -np.inf
    fit = calls.warned(xp, calls.plain, X, y, match="4 of 40")
    bad = np.isin(np.arange(40), [4, 5, 7, 8])
    for name in ("coef", "std_err", "p_value", "r2", "f_stat"):
        found, expected = (xp.to_numpy(getattr(f, name)) for f in (fit, clean))
        assert np.isnan(found[bad]).all(), name
        np.testing.assert_allclose(found[~bad], expected[~bad], rtol=1e-13)
    assert (xp.to_numpy(fit.status)[bad] == Status.NOT_FINITE).all()


def test_bad_weights_in_one_member(eager):
    X, y = ordinary()
    w = np.ones((3, N))
    w[0, 2], w[1] = -1, 0
    fit = calls.warned(eager, calls.weighted, X, y, w, match="negative weights")
    assert eager.to_numpy(fit.status).tolist() == [Status.NEGATIVE_WEIGHT, Status.NO_ROWS, 0]
    eager.assert_close(fit.coef, [*np.full((2, K + 1), np.nan), regx.ols(X, y).coef])
    assert np.isnan(eager.to_numpy(fit.fitted)[:2]).all()


def test_an_empty_batch(xp):
    X, y = ordinary(batch=(0,))
    for design in (X, ordinary()[0]):
        fit = xp.call(calls.plain, design, y)
        assert (fit.p_value.shape, fit.residuals.shape) == ((0, K + 1), (0, N))


def test_no_predictors(xp):
    y = ordinary()[1]
    fit = xp.call(calls.plain, np.empty((N, 0)), y)
    xp.assert_close(fit.coef, [y.mean()])
    xp.assert_close(fit.std_err, [y.std(ddof=1) / N**0.5])
    xp.assert_close(fit.f_stat, np.nan)
    assert float(fit.r2) == 0
    xp.assert_close(xp.call(calls.no_intercept, np.empty((N, 0)), y).ss_residual, y @ y)
