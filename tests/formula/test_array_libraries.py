"""Formulas on a dict that mixes arrays of JAX or PyTorch, traced or not, with fixed columns."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import regx
from regx._formula.design import read
from tests import libraries

N = 24
_rng = np.random.default_rng(0)
DRAWN = {"y": _rng.normal(size=N), "x": _rng.uniform(1, 3, N), "arm": _rng.integers(0, 3, N)}
FIXED = {
    "g": list("abc") * (N // 3),
    "z": np.where(np.arange(N) == 5, np.nan, _rng.normal(size=N)),
    "t": np.arange(N) // 3,
}
TERMS = (
    "g * x + log(x) + np.sqrt(x) + I(x^2 / z) + (x > 2) + I(x > 2 & z > 0) + pmin(x, z, 1.5)"
    " + ifelse(arm == 1, x, 0) + ifelse(t > 3, x, z) + C(arm, Sum, levels=[0, 1, 2]):z + poly(x, 2)"
    " + scale(x) + I((x - x.mean()) / x.std() - median(x) + x.max()) + lag(y, by=g, time=t)"
    " + x.diff() + x.clip(1.5, 2) + ns(t, 2) + I(arm %in% c(0, 2)) + abs(x - 2)"
)


def arrays(columns, formula=f"y ~ {TERMS} + offset(x)"):
    got = read(formula, columns | FIXED, weights="x", allow=["offset"])
    return got.X, got.y, got.weights, got.offset, got.layout.encode(columns | FIXED)


@pytest.mark.parametrize("name", ["strict", "torch", "cupy"])
def test_each_library_gives_the_design_of_a_frame_in_its_own_arrays(name):
    eager = libraries.load(name)
    given = {key: eager.asarray(values) for key, values in DRAWN.items()}
    for got, expected in zip(arrays(given), arrays(DRAWN), strict=True):
        eager.assert_close(got, expected, atol=1e-12)


def test_under_jit_and_vmap():
    batch = {name: np.stack([values, values[::-1]]) for name, values in DRAWN.items()}
    traced = jax.device_get(jax.jit(jax.vmap(arrays))(batch))
    for j in range(2):
        expected = arrays({name: values[j] for name, values in batch.items()})
        assert len(expected[0]) == N - 4
        for got, wanted in zip(traced, expected, strict=True):
            assert_allclose(got[j], wanted, atol=1e-12)


def test_in_a_simulation():
    g, t = pd.Categorical(FIXED["g"]), FIXED["t"]

    def trial(key):
        x = regx.mc.normal(jax.random.fold_in(key, 0), N)
        y = 2 * x + 3 * (g == "b") + regx.mc.normal(jax.random.fold_in(key, 1), N)
        fit = regx.ols("y ~ x + g + t", {"y": y, "x": x, "g": g, "t": t})
        return {
            "coef": fit.coef,
            "at": fit.predict({"x": x[0], "g": "b", "t": 0}).mean[0] - 2 * x[0],
        }

    draws = regx.mc.simulate(trial, 400).draws
    # Their standard deviations are below 0.6, so these are over four standard errors.
    assert_allclose(draws["coef"].mean(axis=0), [0, 2, 3, 0, 0], atol=0.13)
    assert_allclose(draws["at"].mean(), 3, atol=0.13)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("C(arm)", r"C\(arm\): the levels of a traced array are unknown"),
        ("bs(x, 4)", r"bs\(x, 4\): it needs the values of an array that is being traced"),
        ("x.rank()", r"x\.rank\(\): `rank` needs the values"),
        ("lag(x, by=arm)", r"lag\(x, by=arm\): it needs the values"),
        ("ifelse(x > 2, 'a', 'b')", "being traced"),
        ("np.digitize(x, [2])", r"Cannot compute np\.digitize"),
    ],
)
def test_what_cannot_be_traced_is_refused_by_name(term, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda columns: arrays(columns, f"y ~ {term}"), DRAWN)
    given = {name: jnp.asarray(values) for name, values in DRAWN.items()}
    got, expected = (read(f"y ~ {term}", columns).X for columns in (given, DRAWN))
    assert_allclose(got, expected)


def test_functions_of_the_arrays_own_library():
    context = {"jnp": jnp, "mixed": lambda x, t: jnp.tanh(x) * jnp.cos(t)}

    def design(columns):
        return read("y ~ jnp.sin(t) + jnp.exp(x) + mixed(x, t)", columns | FIXED, context=context).X

    x, t, columns = DRAWN["x"], FIXED["t"], np.asarray(jax.jit(design)(DRAWN))
    assert_allclose(columns.T, [np.sin(t), np.exp(x), np.tanh(x) * np.cos(t)])


def test_a_fit_predicts_for_a_dict_of_any_library(eager):
    def halved(x):
        return x / 2

    def elapsed(x):
        return x - x.min() if hasattr(x, "min") else x - eager.module.min(x)

    given = {name: eager.asarray(values) for name, values in DRAWN.items()} | FIXED
    formula, frame = "y ~ halved(x) + g + offset(arm)", pd.DataFrame(DRAWN | FIXED)
    fit, expected = regx.ols(formula, given), regx.ols(formula, frame)
    for new in (given, frame):
        eager.assert_close(fit.predict(new).mean, expected.fitted)
        assert_allclose(expected.predict(new).mean, expected.fitted)
    with pytest.raises(ValueError, match="depends on other rows"):
        regx.ols("y ~ elapsed(x)", given).predict(given)


def test_what_was_learned_under_jit_stays_there():
    fit = jax.jit(lambda columns: regx.ols("y ~ center(x)", columns))(DRAWN)
    with pytest.raises(ValueError, match=r"center\(x\): it learned from traced arrays"):
        fit.predict(DRAWN)


def test_gradients_pass_through_a_formula():
    torch = pytest.importorskip("torch")
    x, y = (torch.tensor(DRAWN[name], requires_grad=True) for name in "xy")

    def slope(x, y):
        return regx.ols("y ~ scale(log(x)) + g", {"x": x, "y": y, "g": FIXED["g"]}).coef[1]

    assert torch.autograd.gradcheck(slope, (x, y), fast_mode=True)
    with pytest.raises(ValueError, match="gradients cannot pass"):
        regx.ols("y ~ ns(x, 2)", {"x": x, "y": y})


def test_an_eager_array_with_nan_drops_its_row(eager):
    columns = {"y": eager.asarray(DRAWN["y"]), "z": eager.asarray(FIXED["z"]), "g": FIXED["g"]}
    got = read("y ~ z + g", columns)
    assert_array_equal(np.flatnonzero(~got.kept), [5])


@pytest.mark.parametrize("name", ["strict", "torch"])
def test_a_function_that_compares_nan_in_an_array_drops_its_row(name):
    columns = {"y": DRAWN["y"], "z": libraries.load(name).asarray(FIXED["z"])}
    got = read("y ~ positive(z)", columns, context={"positive": lambda z: z > 0})
    assert_array_equal(np.flatnonzero(~got.kept), [5])


def test_a_matrix_in_a_dict_is_one_term():
    X = np.column_stack([DRAWN["x"], DRAWN["arm"]])
    got = read("y ~ X", {"y": DRAWN["y"], "X": X})
    assert got.layout.names == ("X[1]", "X[2]")
    assert_array_equal([got.X, got.layout.encode({"X": X})], [X, X])
