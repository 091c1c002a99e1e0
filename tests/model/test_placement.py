"""Wherever a fit computes, its results are in the library of its data, and can be transformed."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import regx
from regx._backend import backend_of
from tests import libraries
from tests.problems import N, ordinary, truth

X, Y = ordinary()
CLUSTER = np.arange(N) % 7


def everything(X, y, cluster):
    fit, small = regx.ols(X, y), regx.ols(X[:, :1], y)
    robust = fit.with_cov(cluster=cluster)
    return (
        *(fit.coef, fit.p_value, fit.aic, fit.status, fit.n_dropped, fit.residuals, fit.leverage),
        *(fit.conf_int(), fit.predict(X, "prediction").upper, fit.predict().mean, fit.vif),
        *(fit.test(X[:1, :1] * X[0, [0, 0, 0, 0]]).p_value, fit.anova(2).sum_sq, fit.press),
        *(fit.influence().dffits, fit.breusch_pagan().p_value, fit.jarque_bera().p_value),
        *(robust.p_value, robust.predict(X).std_err, regx.compare(robust, small).p_value),
        *(fit.with_cov("HC3").vcov, fit.with_cov("HAC").vcov, fit.without_rows().log_lik),
        regx.ols(X, y, intercept=False).r2,
    )


@pytest.fixture(params=["in place", "copied to the host", "rows on the device"])
def route(request, monkeypatch):
    """Makes a library's arrays on the CPU take one of the routes that a GPU's may."""

    def load(name):
        library = libraries.load(name)
        if request.param != "in place":
            backend = backend_of(library.asarray(0.0))
            monkeypatch.setattr(backend, "on_host", lambda array: False)
        if request.param == "rows on the device":
            monkeypatch.setattr("regx._inputs.placement.MOST_FETCHED", 0)
        return library

    return load


def test_pytorch_results_are_tensors(route):
    torch = route("torch")
    found = torch.call(everything, X, Y, CLUSTER)
    torch.assert_close(found[0], truth(X, Y).coef)
    for actual, expected in zip(found, everything(X, Y, CLUSTER), strict=True):
        assert np.isfinite(expected).all()
        torch.assert_close(actual, expected, 1e-9, dtype=expected.dtype)


def test_gradients_flow_through_new_rows_of_a_fit_without_any(route):
    torch = route("torch")
    fit, new = torch.call(regx.ols, X, Y), torch.asarray(X[:1]).requires_grad_()
    fit.predict(new).mean.sum().backward()
    torch.assert_close(new.grad[0], truth(X, Y).coef[1:])


def test_an_eager_fit_works_inside_jit(route):
    library = route("jax")
    fit, coef = library.call(regx.ols, X, Y), truth(X, Y).coef
    residuals = Y - coef[0] - X @ coef[1:]

    @jax.jit
    def closure(new, value):
        return fit.predict(new).mean, fit.test(np.eye(4)[1], value).f_stat, fit.residuals, fit.r2

    mean, f_stat, e, r2 = closure(X, coef[1])
    library.assert_close(mean, Y - residuals)
    library.assert_close(f_stat, 0.0, atol=1e-20)
    library.assert_close(e, residuals, atol=1e-12)
    library.assert_close(r2, 1 - residuals.var() / Y.var())


def test_an_eager_fit_and_a_traced_one_are_the_same_pytree():
    eager = regx.ols(jnp.asarray(X), jnp.asarray(Y))
    assert jax.tree.structure(eager) == jax.tree.structure(jax.eval_shape(regx.ols, X, Y))


@pytest.mark.skipif(libraries.ON_GPU, reason="arrays on a GPU are not read in place")
def test_eager_jax_compiles_nothing_on_a_cpu(caplog):
    X, y = map(jax.device_put, ordinary(n=53))
    with jax.log_compiles():
        fit = regx.ols(X, y, cov="HC3", missing="drop")
        results = fit.p_value, fit.residuals, fit.predict(X).mean, fit.anova(1).f_stat
    assert all(isinstance(result, jax.Array) for result in results)
    assert "Compiling" not in caplog.text


def test_a_fit_without_rows_holds_none():
    X, y = ordinary(n=20_000)
    fit = regx.ols(X, y, weights=1 + X[:, 0] ** 2, cluster=np.arange(20_000) % 50)
    data = pickle.dumps(fit.without_rows())
    assert len(data) < 4000
    assert not any(value.tobytes() in data for value in (*y[:100], *X[:100].ravel()))
    light = pickle.loads(data)
    assert str(light) == str(fit)
    assert light.aic == fit.aic
    assert (
        light.predict(X[:2], "confidence").upper.tolist()
        == fit.predict(X[:2], "confidence").upper.tolist()
    )
    with pytest.raises(RuntimeError, match="without_rows"):
        _ = light.residuals
