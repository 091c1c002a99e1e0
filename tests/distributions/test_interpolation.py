"""Large batches, whose tails and critical values come from tables, against mpmath."""

import numpy as np
import pytest

from regx import _distributions as dist
from regx._distributions import interpolation, portable
from tests import libraries
from tests.distributions import exact

COPIES = 850


@pytest.fixture(params=["numpy", "strict", "torch", "cupy"])
def library(request, monkeypatch):
    """An eager library. PyTorch's tensors on the CPU are treated as if they were on a GPU."""
    library = libraries.load(request.param)
    monkeypatch.setattr(dist.tails, "_MOST_COPIED", 2000)
    if request.param == "torch":
        monkeypatch.setattr("regx._backend.on_torch.TorchBackend.on_host", lambda *_: False)
    return library


@pytest.fixture
def from_a_table(library, monkeypatch):
    """Fails a test in which no table gave the values."""
    used, original = [], dist.tails.Routes.tabulated

    def tabulated(*args):
        values = original(*args)
        used.append(values is not None)
        return values

    monkeypatch.setattr(dist.tails.Routes, "tabulated", tabulated)
    yield
    assert used
    assert all(used)


def copies(values):
    return np.broadcast_to(values, (COPIES, *np.shape(values)))


@pytest.mark.usefixtures("from_a_table")
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("df", [[-1, 0, 1, 2, 3], [94, 95], [10**7]], ids=str)
def test_t(library, df, dtype):
    t = np.array([1e-9, -0.01, 0.3, 1, -1.96, 2.5, 4, -7.1, 9, 11.3, 0.124, 0.126, 0.8], dtype)
    expected = [[float(exact.t_tail(float(x), d)) if d > 0 else np.nan for x in t] for d in df]
    edges = np.where(np.c_[df] > 0, [1, 0, 0, np.nan], np.nan)
    t = np.r_[t, 0, np.inf, -np.inf, np.nan].astype(dtype)
    actual = library.call(dist.t_tail, copies(t[None]), np.c_[df])
    rtol = 1e-12 if dtype == "float64" else 1e-7
    library.assert_close(actual, copies(np.c_[expected, edges]), rtol, dtype=dtype)
    np.testing.assert_array_equal(library.to_numpy(actual)[0, :, -4:], edges)


@pytest.mark.usefixtures("from_a_table")
def test_f(library):
    f = np.array([0.001, 0.5, 1, 3, 40, 1e4, 1e9])
    pairs = np.array([(3, 20), (4, 19), (5, 18)])
    expected = [[*(float(exact.f_tail(x, *pair)) for x in f), 1, 1, 0] for pair in pairs.tolist()]
    f = copies(np.r_[f, 0, -1, np.inf][None])
    actual = library.call(dist.f_tail, f, pairs[:, :1], pairs[:, 1:])
    library.assert_close(actual, copies(expected), 1e-10)


@pytest.mark.usefixtures("from_a_table")
def test_critical_values(library):
    df = np.resize([7, 9, 8, 7, 40], 4000)
    critical = library.to_numpy(library.call(dist.t_quantile, np.array(0.05), df))
    assert (critical.reshape(-1, 5) == critical[:5]).all()
    tails = [float(exact.t_tail(t, int(d))) for t, d in zip(critical[:5], df, strict=False)]
    np.testing.assert_allclose(tails, 0.05, rtol=1e-11)


@pytest.mark.parametrize("df", [[7, 7.5], [3, 10**6], [5, np.inf], [5, np.nan]], ids=str)
def test_df_with_too_little_in_common(library, df):
    t = np.resize([0.4, 3.0], (1100, 1))
    expected = portable.t_tail(t[:2], np.array([df], float))
    assert np.isfinite(expected[:, 0]).all()
    actual = library.call(dist.t_tail, t, np.array(df, float))
    library.assert_close(actual, np.resize(expected, (1100, 2)), 1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_table_is_accurate_everywhere_or_is_not_used(seed):
    rng = np.random.default_rng(seed)
    df = np.round(np.exp(rng.uniform(0, [7, 14])))
    tails = np.r_[rng.random(1000), 10 ** -rng.uniform(0, 100, 1000)]
    f = portable.f_quantile(tails, *df[:, None])
    if (actual := interpolation.f_tail(np.tile(f, 3), *map(np.array, df))) is None:
        actual = dist.f_tail(np.tile(f, 3), *df)
    np.testing.assert_allclose(actual, np.tile(tails, 3), rtol=2e-10)
