"""PyTorch's settings and transformations."""

import concurrent.futures

import numpy as np
import pytest

import regx
from regx._backend import backend_of
from tests import libraries
from tests.problems import N, conditioned, ordinary, scaled_error, truth


@pytest.fixture
def torch():
    return libraries.load("torch").module


def tensors(*arrays):
    return [libraries.load("torch").asarray(array, array.dtype) for array in arrays]


@pytest.mark.parametrize("intercept", [True, False])
def test_no_tier_reads_a_value(torch, intercept):
    """PyTorch's meta device has shapes but no values, and refuses to meet a CPU tensor."""
    X, y = (torch.empty(shape, device="meta") for shape in [(7, N, 3), (7, N)])
    fit = regx.ols(X, y, weights=y, missing="drop", intercept=intercept, cov="HC3")
    results = fit.p_value, fit.f_p_value, fit.conf_int(), fit.predict(X, "prediction").upper
    assert all(result.is_meta and len(result) == 7 for result in (*results, fit.status))


@pytest.fixture
def reduced(torch):
    """Reduced precision, set at the root of PyTorch's settings so that products inherit it."""
    if not hasattr(torch.backends, "fp32_precision"):
        pytest.skip("PyTorch 2.8 has no inherited settings")
    before, torch.backends.fp32_precision = torch.backends.fp32_precision, "tf32"
    yield
    torch.backends.fp32_precision = before


def test_settings_of_precision_neither_matter_nor_change(torch, reduced):
    X, y = (a.astype(np.float32) for a in ordinary(n=500, k=40))
    expected = regx.ols(X.astype(float), y.astype(float))
    X, y = tensors(X[None], y[None])
    with torch.autocast(X.device.type):
        fitted = regx.ols(X, y).fitted
    assert fitted.dtype == torch.float32
    np.testing.assert_allclose(fitted.numpy(force=True)[0], expected.fitted, atol=1e-3)
    torch.backends.fp32_precision = "ieee"
    assert torch.backends.mkldnn.matmul.fp32_precision == "ieee"
    assert torch.backends.cuda.matmul.fp32_precision == "ieee"


def test_products_keep_their_digits_while_other_threads_see_the_users_setting(torch, reduced):
    # The sum is 1 only if it has more digits than float32, let alone TF32.
    A, v = tensors(np.float32([[2**30, 1, -(2**30)]]), np.ones((3, 1), np.float32))

    def setting():
        return (
            torch.backends.cuda.matmul.fp32_precision,
            torch.backends.mkldnn.matmul.fp32_precision,
        )

    def product(A, v):
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return A @ v, pool.submit(setting).result()

    result, seen = backend_of(A).run(product, (A, v), {})
    assert (result.item(), result.dtype, seen) == (1, torch.float32, ("tf32", "tf32"))


def test_the_settings_of_pytorch_2_8_are_understood(torch, monkeypatch):
    monkeypatch.setattr(torch.backends, "mkldnn", object())
    monkeypatch.setattr(torch, "get_float32_matmul_precision", lambda: "medium")
    A, v = torch.tensor([[2.0**30, 1, -(2.0**30)]]), torch.ones(3, 1)
    assert backend_of(A).run(torch.matmul, (A, v), {}).item() == 1


def results(X, y, **options):
    fit = regx.ols(X, y, **options)
    return fit.coef, fit.std_err, fit.p_value, fit.r2, fit.conf_int(), fit.residuals


@pytest.mark.parametrize("axes", [(0, 0), (None, 0), (0, None), (1, 1)])
@pytest.mark.parametrize("options", [{}, {"cov": "HC3", "intercept": False}])
def test_vmap_agrees_with_each_fit_in_numpy(torch, axes, options):
    X, y = ordinary(batch=(3,))
    X, y = (a[:1].repeat(3, 0) if axis is None else a for a, axis in zip((X, y), axes, strict=True))
    given = [
        a[0] if axis is None else a.swapaxes(0, axis) for a, axis in zip((X, y), axes, strict=True)
    ]
    found = torch.vmap(lambda X, y: results(X, y, **options), axes)(*tensors(*given))
    for i in range(3):
        for actual, expected in zip(found, results(X[i], y[i], **options), strict=True):
            np.testing.assert_allclose(actual[i].numpy(force=True), expected, 1e-9, equal_nan=False)


def test_nested_vmap_reaches_every_tier(torch):
    problems = [conditioned(10.0**exponent) for exponent in (0, 3, 6, 10)]
    X, y = (np.stack(a).reshape(2, 2, *a[0].shape) for a in zip(*problems, strict=True))
    coef = torch.vmap(torch.vmap(lambda X, y: regx.ols(X, y).coef))(*tensors(X, y))
    for found, (X, y) in zip(coef.numpy(force=True).reshape(4, -1), problems, strict=True):
        assert scaled_error(X, found, truth(X, y).coef) < 1e-10


# PyTorch's forward mode loads code of its own that it has deprecated.
@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    "way", ["grad", "jacfwd", "vmap of grad", "grad of vmap", "dual", "backward"]
)
def test_the_derivative_of_a_slope_is_a_row_of_the_pseudoinverse(torch, way):
    X, y = ordinary()
    expected, func = np.linalg.pinv(np.c_[np.ones(len(X)), X])[1], torch.func
    X, y = tensors(X, y)
    both = torch.stack([y, 2 * y])

    def slope(y):
        return regx.ols(X, y).coef[1]

    if way in ("grad", "jacfwd"):
        found = getattr(func, way)(slope)(y)
    elif way == "vmap of grad":
        found = torch.vmap(func.grad(slope))(both)[1]
    elif way == "grad of vmap":
        found = func.grad(lambda both: torch.vmap(slope)(both).sum())(both)[1]
    elif way == "backward":
        found = torch.autograd.grad(torch.vmap(slope)(both.requires_grad_()).sum(), both)[0][1]
    else:
        with torch.autograd.forward_ad.dual_level():
            dual = slope(torch.autograd.forward_ad.make_dual(y, y * y))
            found = torch.autograd.forward_ad.unpack_dual(dual).tangent
        expected = expected @ (y * y).numpy(force=True)
    np.testing.assert_allclose(found.numpy(force=True), expected, rtol=1e-9)


def test_func_grad_of_inference_agrees_with_a_difference(torch):
    def total(X, y):
        fit = regx.ols(X, y / 9, cov="HC1")
        return fit.p_value[-1] + fit.conf_int().sum() + fit.r2 + fit.f_stat / 100

    X, y = ordinary()
    step = 1e-6 * np.random.default_rng(0).standard_normal(X.shape)
    found = torch.func.grad(total)(*tensors(X, y)).numpy(force=True)
    expected = (total(X + step, y) - total(X - step, y)) / 2
    assert np.sum(found * step) == pytest.approx(expected, rel=1e-6)


def test_a_fit_of_constants_works_inside_func_grad(torch):
    X, y = tensors(*ordinary())
    outside = regx.ols(X, y)

    def total(new):
        return (regx.ols(X, y).predict(new).mean + outside.predict(new).mean).sum()

    found = torch.func.grad(total)(X[:2]).numpy(force=True)
    np.testing.assert_allclose(found, [2 * truth(*ordinary()).coef[1:]] * 2, rtol=1e-10)


def test_broadcasting_does_not_ask_pytorch_for_shapes(torch, monkeypatch):
    """`torch.broadcast_shapes` imports SymPy, which would delay a first result by a second."""
    monkeypatch.delattr(torch, "broadcast_shapes")
    column, row = tensors(np.zeros((2, 1)), np.zeros(3))
    assert [a.shape for a in backend_of(row).xp.broadcast_arrays(column, row)] == [(2, 3)] * 2
