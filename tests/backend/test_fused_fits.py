"""Whole fits through Triton's kernels, and the portable pass wherever the kernels cannot serve."""

import jax
import numpy as np
import pytest

import regx
from regx._backend import passes
from regx._backend.gpu import Card
from regx._backend.gpu.launch import Launch
from regx._backend.rows import Rows
from tests import libraries
from tests.problems import conditioned, ordinary, scaled_error, truth

pytestmark = pytest.mark.usefixtures("nothing_is_tiny")


def on(*names):
    return pytest.mark.parametrize("gpu", names, indirect=True)


def kinds(launches):
    return [(launch.kernel, launch.dtypes[6] is not None) for launch in launches]


def results(X, y, weights=None, **options):
    fit = regx.ols(X, y, weights=weights, **options)
    return fit.coef, fit.std_err, fit.residuals, fit.leverage, fit.predict(X[..., 7:, :]).mean


@on("cupy", "torch")
@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_robust_fit_with_weights_and_gaps_reads_its_rows_in_kernels(gpu, batch, monkeypatch):
    X, y = ordinary(n=40, batch=batch)
    X[..., 3, 1], weights = np.nan, np.arange(40) % 4 + 0.5
    with monkeypatch.context() as patch:
        patch.setattr(passes, "masked", None)  # Each portable pass begins with this.
        found = gpu.library.call(lambda *a: results(*a, missing="drop", cov="HC1"), X, y, weights)
    for actual, expected in zip(
        found, results(X, y, weights, missing="drop", cov="HC1"), strict=True
    ):
        gpu.library.assert_close(actual, expected, rtol=1e-9)


@on("cupy")
def test_the_second_tier_runs_in_kernels(gpu):
    X, y = conditioned(1e3)
    coef = gpu.library.to_numpy(gpu.library.call(regx.ols, X, y).coef)
    assert kinds(gpu.launches) == [("gram", False), ("gram", True), ("gram", True)]
    assert scaled_error(X, coef, truth(X, y).coef) < 1e-11


@on("cupy")
def test_a_change_to_the_rows_is_noticed_by_either_checksum(gpu):
    X, y = map(gpu.library.asarray, ordinary(n=40))
    fits = [regx.ols(X, y) for _ in range(4)]
    for obstacle, fit in zip((None, "gone"), fits, strict=False):
        gpu.card.obstacle = obstacle
        assert fit.residuals.shape == (40,)
    with X.device:
        X[17, 1] += 1e-6
    for obstacle, fit in zip((None, "gone"), fits[2:], strict=True):
        gpu.card.obstacle = obstacle
        with pytest.raises(RuntimeError, match="changed after the fit"):
            _ = fit.residuals


@on("cupy", "torch", "jax")
def test_a_sound_kernel_passes_its_trial(gpu, monkeypatch):
    monkeypatch.setattr(gpu.card, "checked", set())
    X, y = ordinary()
    gpu.library.assert_close(gpu.library.call(squares, X, y), y @ y)
    assert gpu.card.checked == {launch.small() for launch in gpu.launches} != set()


def no_compiler(*args):
    raise RuntimeError("Failed to find C compiler.")


def wrong_stride(launch, *args, original=Launch.__call__):
    original(launch._replace(strides=(1, 1)), *args)


@on("cupy", "torch", "jax")
@pytest.mark.parametrize(
    ("fault", "reason"), [(no_compiler, "C compiler"), (wrong_stride, "disagrees")]
)
def test_a_faulty_kernel_is_tried_once_and_the_fit_is_right(
    gpu, monkeypatch, caplog, fault, reason
):
    monkeypatch.setattr(Launch, "__call__", fault)
    monkeypatch.setattr(gpu.card, "checked", set())
    X, y = ordinary()
    for _ in range(2):
        gpu.library.assert_close(gpu.library.call(regx.ols, X, y).coef, truth(X, y).coef)
    assert "failed on a small problem" in gpu.card.obstacle
    assert reason in gpu.card.obstacle
    assert len([record for record in caplog.records if record.name == "regx"]) == 1
    caplog.clear()


def test_the_kernels_need_triton_and_a_card_with_float64_matrix_instructions(monkeypatch):
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    for capability in (7, 5), (8, 6), (8, 9), None:
        assert "capability" in Card(0, "", capability, 1, 1).obstacle
    assert Card(0, "", (8, 0), 1, 1).obstacle is None
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert Card(0, "", (9, 0), 1, 1).obstacle == "Triton is not installed"


def pseudoinverse(X):
    return np.linalg.pinv(np.c_[np.ones(len(X)), X])


@on("torch")
def test_pytorch_differentiates_and_maps_a_fit_that_uses_kernels(gpu):
    torch, (X, y) = gpu.library.module, ordinary()
    expected, (X, y) = pseudoinverse(X)[1], map(gpu.library.asarray, (X, y))
    gradients = torch.vmap(torch.func.grad(lambda y: regx.ols(X, y).coef[1]))(y[None])
    gpu.library.assert_close(gradients[0], expected, rtol=1e-9)
    fit = regx.ols(X, y.requires_grad_())
    gpu.library.assert_close(torch.autograd.grad(fit.coef[1], y)[0], expected, rtol=1e-9)
    assert fit.residuals.requires_grad
    assert kinds(gpu.launches) == [("gram", False)] * 2


@on("jax")
def test_eager_jax_without_x64_sums_in_float64(gpu):
    X, y = (array.astype(np.float32) for array in ordinary(n=40))
    with jax.enable_x64(False):
        fit = gpu.library.call(regx.ols, X, y)
        expected = regx.ols(X.astype(float), y.astype(float))
        np.testing.assert_allclose(fit.coef, expected.coef, rtol=1e-6)
        np.testing.assert_allclose(fit.leverage, expected.leverage, rtol=1e-5)
        assert fit.coef.dtype == fit.leverage.dtype == np.float32
        assert kinds(gpu.launches) == [("gram", False), ("forms", True)]
        assert gpu.library.call(squares, X, y).item() == pytest.approx(
            y @ y.astype(float), rel=1e-14
        )


def squares(X, y):
    """A pass as traced code meets it. A whole fit would take ten times as long to compile."""
    rows = Rows(X, y)
    return passes.shift_and_products(rows, None, intercept=False)[1].yy


@on("jax")
@pytest.mark.parametrize("x64", [True, False])
def test_jit_runs_the_kernel(gpu, x64):
    X, y = (array.astype(float if x64 else np.float32) for array in ordinary())
    with jax.enable_x64(x64):
        found = jax.jit(squares)(X, y).block_until_ready()
    gpu.library.assert_close(found, y @ y.astype(float), rtol=1e-7, dtype=y.dtype)
    assert kinds(gpu.launches) == [("gram", False)]


@on("jax")
def test_grad_vmap_and_export_take_the_portable_pass(gpu):
    X, y = map(gpu.library.asarray, ordinary())
    both, gradient = np.stack([y, 2 * y]), jax.grad(squares, 1)
    np.testing.assert_allclose(jax.jit(jax.vmap(gradient, (None, 0)))(X, both), 2 * both)
    of_mapped = jax.jit(jax.grad(lambda both: jax.vmap(squares, (None, 0))(X, both).sum()))
    np.testing.assert_allclose(of_mapped(both), 2 * both)
    np.testing.assert_allclose(jax.jit(jax.vmap(squares, (None, 0)))(X, both), (both**2).sum(1))
    np.testing.assert_allclose(jax.export.export(jax.jit(squares))(X, y).call(X, y), y @ y)
    assert not gpu.launches


@on("jax")
def test_traced_code_leaves_the_kernels_alone_if_it_may_be_sharded(gpu, monkeypatch):
    X, y = ordinary()
    assert "regx_pass" in str(jax.make_jaxpr(squares)(X, y))
    mesh = jax.sharding.Mesh(jax.devices()[:1], "rows")
    sharded = jax.device_put((X, y), jax.NamedSharding(mesh, jax.P("rows")))
    np.testing.assert_allclose([squares(*sharded), jax.jit(squares)(*sharded)], y @ y)
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    assert "regx_pass" not in str(jax.make_jaxpr(lambda *a: squares(*a))(X, y))
    assert not gpu.launches


@on("jax")
def test_a_jitted_fit_holds_the_kernels_and_a_mapped_one_does_not(gpu):
    X, y = ordinary(batch=(2,))

    def coef(X, y):
        return regx.ols(X, y).coef

    assert "xla_buffer_python" in jax.jit(coef).lower(X[0], y[0]).as_text()
    if libraries.ON_GPU:  # Elsewhere, compiling the tiers would take most of these tests' time.
        gpu.library.assert_close(jax.jit(coef)(X[0], y[0]), truth(X[0], y[0]).coef)
    assert "xla_buffer_python" not in jax.jit(jax.vmap(coef)).lower(X, y).as_text()
