"""What a GPU needs of the code, held without one."""

import collections
import re
import types

import array_api_strict as strict
import jax
import jax.extend
import numpy as np
import pytest

import regx
from regx._backend import dispatch
from regx._backend.base import Backend
from regx._backend.on_cupy import CuPyBackend
from regx._distributions import t_tail
from tests import libraries
from tests.distributions import exact
from tests.problems import N, conditioned, ordinary, scaled_error, truth

StrictArray = type(strict.asarray(0))


def garbage_cholesky(G):
    """Like CuPy's: a failure raises nothing, and leaves the rest of the matrix as it was."""
    L = np.tril(np.from_dlpack(G))
    for matrix in L.reshape(-1, *L.shape[-2:]):
        for j in range(len(matrix)):
            column = matrix[j:, j] - matrix[j:, :j] @ matrix[j, :j]
            if not column[0] > 0:
                break
            matrix[j:, j] = column / np.sqrt(column[0])
    return strict.asarray(L, device=G.device)


def forbidden(*args, **kwargs):
    raise AssertionError("CuPy loops over a batch, or does not broadcast, in this function")


class StandIn(CuPyBackend):
    """CuPy's backend on strict arrays, with CuPy's known differences."""

    run, to_numpy = Backend.run, Backend.to_numpy

    def __init__(self, calls):
        def counted(name, value):
            def function(*args, **kwargs):
                calls[name] += 1
                return value(*args, **kwargs)

            return function if isinstance(value, types.FunctionType) and name != "finfo" else value

        xp = types.ModuleType("stand_in")
        vars(xp).update({name: counted(name, getattr(strict, name)) for name in strict.__all__})
        differences = dict.fromkeys(["qr", "svd", "solve", "eigh", "pinv"], forbidden)
        xp.linalg = types.SimpleNamespace(**vars(strict.linalg) | differences)
        xp.linalg.cholesky = garbage_cholesky
        super().__init__(xp)


@pytest.fixture
def calls(monkeypatch):
    """Puts the stand-in behind strict arrays, and counts its functions and its waits."""
    counter = collections.Counter()
    monkeypatch.setitem(dispatch._by_type, StrictArray, StandIn(counter))
    for name in ("__bool__", "__int__", "__float__", "__index__", "__matmul__"):

        def method(*args, name=name, original=getattr(StrictArray, name)):  # noqa: B008
            counter["product" if name == "__matmul__" else "wait"] += 1
            return original(*args)

        monkeypatch.setattr(StrictArray, name, method)
    return counter


def inference(X, y):
    fit = regx.ols(X, y)
    return fit.coef, fit.std_err, fit.p_value, fit.f_p_value, fit.r2, fit.conf_int()


def on_device(*arrays):
    return map(libraries.load("strict").asarray, arrays)


def test_a_failed_cholesky_is_never_believed(calls):
    problems = [
        conditioned(10.0**exponent, seed=seed) for exponent in (0, 9, 10) for seed in range(9)
    ]
    X, y = map(np.stack, zip(*problems, strict=True))
    coef = np.from_dlpack(regx.ols(*on_device(X, y)).coef)
    for found, (X, y) in zip(coef, problems, strict=True):
        assert scaled_error(X, found, truth(X, y).coef) < 1e-10
    indefinite = strict.asarray([[[4.0, 2], [2, 2]], [[1, 2], [2, 1]]])
    inverse = np.from_dlpack(dispatch.backend_of(indefinite).cholesky(indefinite)[1])
    np.testing.assert_allclose(inverse, [[[0.5, -0.5], [0, 1]], np.full((2, 2), np.nan)])


@pytest.mark.parametrize("shared", [False, True])
def test_a_fit_waits_twice_and_launches_no_more_for_a_larger_batch(calls, shared):
    counts = []
    for size in (10, 2000):
        X, y = ordinary(batch=(size,))
        X, y = on_device(X[0] if shared else X, y)
        calls.clear()
        inference(X, y)
        counts.append(dict(calls))
    assert counts[0] == counts[1]
    assert 0 < counts[0]["wait"] <= 2


@pytest.mark.parametrize(("size", "most"), [(10, 3), (20_000, 45)])
def test_the_p_values_of_a_batch_take_few_launches_and_one_wait(calls, monkeypatch, size, most):
    def counted(name, original):
        return lambda *args: calls.update([name]) or original(*args)

    for name in ("add", "sub", "mul", "rmul", "truediv", "iadd", "imul", "eq", "gt", "lt"):
        monkeypatch.setattr(
            StrictArray, f"__{name}__", counted(name, getattr(StrictArray, f"__{name}__"))
        )
    monkeypatch.setattr(StandIn, "to_numpy", counted("wait", Backend.to_numpy))
    t, df = on_device(np.full((size, 5), 2.0), np.resize([95, 94, 96], (size, 1)))
    calls.clear()
    p = t_tail(t, df)
    views = ("reshape", "broadcast_to", "asarray", "__array_namespace_info__", "wait")
    assert sum(count for name, count in calls.items() if name not in views) <= most, calls
    assert calls["wait"] == 1
    np.testing.assert_allclose(
        np.from_dlpack(p, device="cpu")[0], float(exact.t_tail(2, 95)), rtol=1e-12
    )


@pytest.mark.parametrize("intercept", [True, False])
def test_no_tier_reads_a_value(intercept):
    """PyTorch's meta device has shapes but no values, and refuses to meet a CPU tensor."""
    torch = libraries.load("torch").module
    X, y = (torch.empty(shape, device="meta") for shape in [(7, N, 3), (7, N)])
    fit = regx.ols(X, y, weights=y, missing="drop", intercept=intercept, cov="HC3")
    results = fit.p_value, fit.f_p_value, fit.conf_int(), fit.predict(X, "prediction").upper
    assert all(result.is_meta and len(result) == 7 for result in (*results, fit.status))


def test_pytorch_settings_neither_matter_nor_change():
    torch = libraries.load("torch").module
    X, y = (a.astype(np.float32) for a in ordinary(n=500, k=40))
    expected, matmul = regx.ols(X.astype(float), y.astype(float)), torch.backends.mkldnn.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "bf16"
    try:
        with torch.autocast("cpu"):
            fit = regx.ols(torch.asarray(X), torch.asarray(y))
            np.testing.assert_allclose(fit.fitted, expected.fitted, atol=1e-3)
        assert matmul.fp32_precision == "bf16"
    finally:
        matmul.fp32_precision = before


def test_jax_lowers_for_cuda_at_full_precision_with_no_host_call():
    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in [(64, 300, 12), (64, 300)]]
    with jax.enable_x64(False):
        traced = jax.jit(jax.vmap(inference)).trace(*shapes)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall("stablehlo.dot_general.*", text)
    assert products
    assert all("HIGHEST" in product for product in products)
    assert not re.search("callback|geqrf|orgqr|gesvd|syevd", text)


def test_under_vmap_the_later_tiers_stay_behind_a_loop():
    """A `cond` would become a select, and every replicate would pay for every tier."""

    def unconditional(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            if equation.primitive.name not in ("while", "cond"):
                for inner in jax.extend.core.jaxprs_in_params(equation.params):
                    yield from unconditional(inner)

    program = jax.make_jaxpr(jax.vmap(lambda X, y: regx.ols(X, y).coef))(*ordinary(batch=(64,)))
    assert "nextafter" in str(program)  # Only the exact tier uses it.
    assert "nextafter" not in set(unconditional(program.jaxpr))
