"""What is accepted, what is refused, and what is left as it was."""

import dataclasses
import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse

import regx
from tests import calls, libraries
from tests.problems import K, N, ordinary, truth

X, Y = ordinary()


def spoiled(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((spoiled(X, (5, 2), np.nan), Y), r"`X` has NaN in row 5, column 2 \(x3\).*missing='drop'"),
        ((spoiled(X, (0, 0), np.inf), Y), "`X` has an infinite value in row 0, column 0"),
        ((X, spoiled(Y, 7, np.nan)), "`y` has NaN in row 7"),
        ((X, Y, spoiled(np.ones(N), 3, -2)), "`weights` must not be negative.*-2 in row 3"),
        ((X, Y, spoiled(np.ones(N), 3, np.nan)), "`weights` has NaN in row 3"),
        ((X, Y, np.zeros(N)), "No row is left"),
    ],
)
def test_bad_values_are_located(eager, arrays, message):
    with pytest.raises(ValueError, match=message):
        eager.call(calls.plain if len(arrays) == 2 else calls.weighted, *arrays)


def test_bad_values_raise_in_a_batch_if_shared_or_asked():
    with pytest.raises(ValueError, match="`X` has NaN in row 5"):
        regx.ols(spoiled(X, (5, 2), np.nan), [Y, Y])
    with pytest.raises(ValueError, match=r"row 7 of problem \(1,\)"):
        regx.ols(X, [Y, spoiled(Y, 7, np.nan)], missing="raise")
    with pytest.raises(ValueError, match="infinite"):
        regx.ols(spoiled(X, (5, 2), np.nan), spoiled(Y, 7, np.inf), missing="drop")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X, np.ones((N, 2))), "transpose it"),
        ((X.T, Y), "columns of X, transpose it"),
        ((X, Y[:-1]), r"`y` must have shape \(..., 24\)"),
        ((np.ones((2, N, K)), np.ones((3, N))), "do not broadcast"),
        ((X[:0], Y[:0]), "no rows"),
        ((np.ones((3, 5000)), np.ones(3)), "5,000 columns"),
        ((X + 0j, Y), "real numbers"),
    ],
)
def test_wrong_shapes_and_dtypes_also_while_tracing(xp, arrays, message):
    with pytest.raises((ValueError, TypeError), match=message):
        xp.call(calls.plain, *arrays)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regx.ols(X, Y, intercept="no"), "`intercept` must be one of"),
        (lambda: regx.ols(X, Y, missing="omit"), "`missing` must be one of"),
        (lambda: regx.ols(X, Y, names=["a", "a", "b"]), "`names`"),
        (lambda: regx.ols(X, Y, include=[0, 1, 2]), "`include` must be booleans"),
        (lambda: regx.ols(X.astype(str), Y), "`X` must hold real numbers"),
        (lambda: regx.ols([[1, 2], [3]], [1, 2]), "rectangular"),
        (lambda: regx.ols(scipy.sparse.csr_array(X), Y), "toarray"),
        (lambda: regx.ols(X, jnp.asarray(Y)), "`y` is a jax array but `X` is a numpy array"),
        (lambda: regx.ols(X, Y).conf_int(95), "`level` must be a number between 0 and 1"),
        (lambda: regx.ols(X, Y).predict(X[:, :2]), r"`new` must have shape \(..., m, 3\)"),
        (lambda: regx.ols(X, Y).predict(X, "mean"), "`interval` must be one of"),
        (lambda: regx.ols(X, Y).test([1, 0, 0]), r"shape \(q, 4\)"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_integers_booleans_columns_and_masks():
    counts, expected = np.round(X * 10), truth(np.round(X * 10), Y).coef
    np.testing.assert_allclose(regx.ols(counts.astype(np.int8), Y[:, None]).coef, expected)
    np.testing.assert_allclose(regx.ols(X.mean(0) < X, Y).coef, truth(X.mean(0) < X, Y).coef)
    masked = np.ma.masked_array(Y, np.arange(N) == 0)
    np.testing.assert_allclose(regx.ols(X, masked, missing="drop").coef, truth(X[1:], Y[1:]).coef)


def test_float64_is_never_narrowed():
    assert regx.ols(X.astype(np.float32), Y).coef.dtype == np.float64
    seconds = 1_700_000_000 + np.arange(N)
    fit = regx.ols(seconds, Y.astype(np.float32))
    np.testing.assert_allclose(fit.coef, truth(seconds, Y.astype(np.float32)).coef)
    with jax.enable_x64(False):
        for data in ((X, Y), (jnp.asarray(seconds), jnp.asarray(Y))):
            with pytest.raises(TypeError, match="jax_enable_x64"):
                regx.ols(*data, xp=jnp)


def test_host_data_moves_to_the_library_asked_for(eager):
    fit = regx.ols(X, Y.tolist(), xp=eager.module, device=eager.device)
    eager.assert_close(fit.coef, truth(X, Y).coef)


@functools.cache
def solved(n):
    X, y = ordinary(n=n)
    return (X, y), np.linalg.lstsq(np.column_stack([np.ones(n), X]), y)[0]


@pytest.mark.parametrize("n", [N, 50_000])
@pytest.mark.parametrize("change", ["one value", "row order", "response", "nan"])
def test_overwritten_data_is_noticed(eager, n, change, uncopied):
    if eager.name == "jax":
        pytest.skip("JAX arrays cannot be overwritten")
    original, coef = solved(n)
    X, y = (eager.module.asarray(a.copy(), device=eager.device) for a in original)
    fit, untouched = regx.ols(X, y), regx.ols(X, y)
    eager.assert_close(untouched.fitted, coef[0] + original[0] @ coef[1:], atol=1e-10)
    if change == "row order":
        X[:, :], y[:] = (eager.asarray(np.roll(a, 1, axis=0)) for a in original)
    elif change == "response":
        y[:] = y * 2
    else:
        X[n - 2, 1] += 1e-6 if change == "one value" else np.nan
    eager.assert_close(fit.coef, coef)
    with pytest.raises(RuntimeError, match="changed after the fit"):
        _ = fit.residuals


def test_rounding_in_long_sums_is_not_taken_for_a_change():
    rng = np.random.default_rng(0)
    for n in rng.integers(30_000, 131_000, 60):
        X, y = rng.standard_normal((n, 3), np.float32), rng.standard_normal(n, np.float32)
        for xp in map(libraries.load, ("numpy", "torch")):
            assert regx.ols(xp.asarray(X), xp.asarray(y)).residuals.shape == (n,)


def test_small_data_may_be_overwritten(eager):
    if eager.name == "jax":
        pytest.skip("JAX arrays cannot be overwritten")
    mine = [eager.module.asarray(a.copy(), device=eager.device) for a in (X, Y)]
    fit, coef = regx.ols(*mine), truth(X, Y).coef
    for array in mine:
        array[...] = 0
    eager.assert_close(fit.residuals, Y - coef[0] - X @ coef[1:], atol=1e-10)


def test_a_fit_is_immutable_and_pickles(xp):
    fit = xp.call(calls.plain, X, Y)
    with pytest.raises(dataclasses.FrozenInstanceError):
        fit.coef = 0
    expected = truth(X, Y).coef
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_allclose(
        np.from_dlpack(copy.fitted, device="cpu"), expected[0] + X @ expected[1:]
    )


def test_numpy_results_are_read_only():
    with pytest.raises(ValueError, match="read-only"):
        regx.ols(X, Y).coef[0] = 0


def test_a_closed_over_fit_leaks_no_tracer():
    fit, expected = regx.ols(jnp.asarray(X), jnp.asarray(Y)), truth(X, Y).std_err
    with jax.checking_leaks():
        np.testing.assert_allclose(jax.jit(lambda: fit.std_err)(), expected)
    np.testing.assert_allclose(fit.std_err, expected)


def test_a_change_in_any_row_is_noticed_even_beside_a_wild_one(uncopied):
    for row in range(N):
        y = Y.copy()
        fit = regx.ols(X, y)
        y[row] += 1e-9
        with pytest.raises(RuntimeError, match="changed after the fit"):
            _ = fit.residuals
    y = spoiled(Y, 0, 1e20)
    fit = regx.ols(X, y, weights=np.arange(N))
    y[1:] = X[1:, 0]
    with pytest.raises(RuntimeError, match="changed after the fit"):
        _ = fit.residuals


def test_a_list_of_floats_is_not_narrowed():
    seconds, y = 1.7e9 + np.arange(N), Y.astype(np.float32)
    np.testing.assert_allclose(regx.ols(seconds.tolist(), y).coef, truth(seconds, y).coef)


def test_what_pytorch_hands_out_does_not_alter_later_results():
    xp = libraries.load("torch")
    y = xp.asarray(Y).requires_grad_()
    fit, expected = regx.ols(xp.asarray(X), y), truth(X, Y)
    with xp.module.no_grad():
        fit.coef.zero_()
    fit.coef[1].backward()
    xp.assert_close(y.grad, np.linalg.pinv(np.column_stack([np.ones(N), X]))[1])
    fit.nobs.sub_(10)
    xp.assert_close(fit.std_err, expected.std_err)
    assert fit.nobs == N
