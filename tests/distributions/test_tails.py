"""Tails and quantiles against mpmath, on every library and in both precisions."""

import functools
import itertools

import hypothesis
import hypothesis.strategies as st
import jax
import mpmath as mp
import numpy as np
import pytest

from regx import _distributions as dist
from regx._distributions import portable
from tests import libraries
from tests.distributions import exact

TOLERANCE = {"float64": 1e-9, "float32": 1e-3}
SMALLEST = {"float64": 1e-100, "float32": 1e-30}
TAILS = [0.9999, 0.9, 0.7, 0.5, 0.3, 0.1, 0.02, 5e-3, 1e-4, 1e-12, 2e-30, 2e-100]
DF_DEN = [1, 2, 4.5, 30, 51, 1e3, 1e6, 1e7, 1e9]
DF_NUM = [1, 2, 3, 7.5, 10, 41, 49, 51, 1001, 1e4]
GRIDS = {
    "f": (DF_NUM, DF_DEN),
    "t": ([0.5, 1.5, 3, 4, 6, 95, *DF_DEN],),
    "chi2": ([0.5, *DF_NUM, 1e5],),
}
FAMILIES = list(GRIDS)


def quantile_of(family, module=dist):
    """That of χ² is a multiple of F's, with infinitely many df in the denominator."""
    if family != "chi2":
        return getattr(module, f"{family}_quantile")
    return lambda tail, df: df * module.f_quantile(tail, df, np.inf + 0 * df)


def functions(family, module=dist):
    return getattr(module, f"{family}_tail"), quantile_of(family, module)


@functools.cache
def reference(family):
    """Rows x, *df and the exact tail there. The quantile only chooses where to look."""
    tail, *df = np.array(list(itertools.product(TAILS, *GRIDS[family]))).T
    x = functions(family)[1](tail, *df)
    # Wherever float32 can hold a point, both precisions are tested on the same number.
    single = x < np.finfo("float32").max
    x[single] = x[single].astype("float32")
    function = getattr(exact, f"{family}_tail")
    table = np.array([(*row, float(function(*row))) for row in zip(x, *df, strict=True)]).T
    np.testing.assert_allclose(table[-1], tail, rtol=1e-3)
    return table


def cases(family, dtype):
    table = reference(family)
    return table[:, (table[0] < np.finfo(dtype).max) & (table[-1] > SMALLEST[dtype])]


def with_edges(function, xp, dtype, rows, edges, quickly=True):
    """Evaluate ordinary and edge cases in one call, which JAX then compiles only once."""
    arguments = np.concatenate([np.array(rows), np.array(edges).T], axis=1).astype(dtype)
    with jax.enable_x64(dtype == "float64"):
        return xp.call(function, *arguments, quickly=quickly)


def bad_df(family):
    good = [5.0] * len(GRIDS[family])
    return [[*good[:i], bad, *good[i + 1 :]] for i in range(len(good)) for bad in (0, -1, np.nan)]


@pytest.fixture(params=[name for name in libraries.NAMES if name not in ("jax", "split")])
def xp(request):
    """Each library. Eager JAX runs the same compiled code as jit."""
    return libraries.load(request.param)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("family", FAMILIES)
def test_tail(xp, family, dtype):
    *rows, expected = cases(family, dtype)
    ends = {0: 1, np.inf: 0, -np.inf: float(family != "t"), np.nan: np.nan}
    edges = [(x, *[df] * len(GRIDS[family])) for df in (1, 5, 1e7) for x in ends]
    invalid = [(x, *df) for df in bad_df(family) for x in (0, 1, np.inf)]
    at_edges = [*ends.values()] * 3 + [np.nan] * len(invalid)
    actual = with_edges(functions(family)[0], xp, dtype, rows, edges + invalid, family == "chi2")
    xp.assert_close(actual, [*expected, *at_edges], rtol=TOLERANCE[dtype], dtype=dtype)
    np.testing.assert_array_equal(xp.to_numpy(actual)[len(expected) :], at_edges)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("family", FAMILIES)
def test_quantile(xp, family, dtype):
    table = cases(family, dtype)
    # Rounding a tail of 0.9999 to float32 would itself move the quantile by the tolerance.
    expected, *df, tail = table[:, table[-1] < (0.99 if dtype == "float32" else 1)]
    ends = {0: np.inf, 1: 0, -0.1: np.nan, 1.5: np.nan, np.nan: np.nan}
    edges = [(p, *[5] * len(df)) for p in ends]
    invalid = [(p, *bad) for bad in bad_df(family) for p in (0, 0.05, 1)]
    actual = with_edges(functions(family)[1], xp, dtype, [tail, *df], edges + invalid)
    expected = [*expected, *ends.values(), *[np.nan] * len(invalid)]
    xp.assert_close(actual, expected, rtol=TOLERANCE[dtype] / 10, dtype=dtype)


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_log_tail_is_finite_past_underflow(xp, dtype):
    rows = [(5e6, 1, 598), (1.25e5, 1, 598), (1e30, 4, 95), (3, 1e4, 1e4), (2, 3, 20), (0.25, 9, 7)]
    expected = [float(mp.log(exact.f_tail(*row))) for row in rows]
    edges = [(0, 3, 5), (np.inf, 3, 5), (np.nan, 3, 5), (1, 0, 5)]
    actual = with_edges(dist.f_log_tail, xp, dtype, np.array(rows).T, edges)
    expected += [0, -np.inf, np.nan, np.nan]
    xp.assert_close(actual, expected, rtol=TOLERANCE[dtype] / 10, dtype=dtype)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", ["strict", "torch", "cupy"])
def test_the_portable_code(name, family):
    """Eager libraries take a few values from SciPy, so this needs a test of its own."""
    library, (x, *df, p) = libraries.load(name), cases(family, "float64")
    tail, quantile = functions(family, portable)
    with np.errstate(all="ignore"):
        library.assert_close(library.call(tail, x, *df), p, rtol=1e-9)
        library.assert_close(library.call(quantile, p, *df), x, rtol=1e-9)


@pytest.mark.parametrize("size", [5, 10**6])
@pytest.mark.parametrize("name", dist.__all__)
def test_no_value_is_read_back_from_the_device(name, size):
    torch = pytest.importorskip("torch")
    x = torch.empty((size, 1), device="meta")
    df = torch.empty(2, dtype=torch.int64, device="meta")
    result = getattr(dist, name)(x, *((3, df) if name.startswith("f_") else (df,)))
    assert (result.shape, result.dtype, result.device) == ((size, 2), x.dtype, x.device)


def test_many_values_take_the_terms_one_at_a_time():
    *rows, expected = np.tile(cases("f", "float64"), 70)
    np.testing.assert_allclose(portable.f_tail(*rows), expected, rtol=1e-9)


def test_df_broadcast_and_never_widen_the_result(xp):
    f, df = np.array([[0.5], [2], [9]], "float32"), np.array([1, 60])
    expected = [[float(exact.f_tail(float(x), 3, int(d))) for d in df] for x in f[:, 0]]
    actual = xp.call(lambda f, df: dist.f_tail(f, 3, df), f, df)
    xp.assert_close(actual, expected, rtol=1e-4, dtype="float32")


def test_infinite_df_give_the_normal_distribution(xp):
    actual = xp.call(lambda t: dist.t_tail(t, np.inf), np.array(-2.0))
    xp.assert_close(actual, float(2 * mp.ncdf(-2)))


@pytest.mark.parametrize("dtype", TOLERANCE)
def test_df_that_the_compiler_can_fold(dtype):
    """XLA regroups sums with constants, which must not undo the care taken over rounding."""
    x = np.array([0.25, 0.875, 1.125, 3], dtype)
    tails = libraries.optimised_jit(lambda x: (dist.f_tail(x, 60, 10**9), dist.chi2_tail(x, 3)))(x)
    expected = [[exact.f_tail(v, 60, 10**9), exact.chi2_tail(v, 3)] for v in x.tolist()]
    np.testing.assert_allclose(tails, np.array(expected, float).T, rtol=TOLERANCE[dtype])


def test_an_empty_batch(eager):
    eager.assert_close(dist.t_tail(eager.asarray(np.empty((0, 3))), 5), np.empty((0, 3)))


@pytest.mark.parametrize("df", [1, 2, 4, 6])
def test_t_near_zero(df):
    t = 10.0 ** -np.arange(1, 13)
    np.testing.assert_allclose(dist.t_tail(t, df), [float(exact.t_tail(x, df)) for x in t], 1e-12)


@pytest.mark.parametrize("shared_df", [True, False])
def test_vmap_equals_the_batch(shared_df):
    f, df = np.array([0.9, 1.1, 4.0]), 200 if shared_df else np.array([5, 200, 10**7])
    mapped = jax.vmap(dist.f_tail, (0, None, None if shared_df else 0))
    np.testing.assert_allclose(jax.jit(mapped)(f, 100, df), dist.f_tail(f, 100, df), rtol=1e-9)


def degrees(most):
    return st.floats(0, np.log(most)).map(np.exp)


@hypothesis.given(st.floats(-100, -1e-6), degrees(1e9), degrees(1e9))
def test_a_quantile_inverts_its_tail(exponent, df_num, df_den):
    tail = np.float64(10**exponent)
    f = dist.f_quantile(tail, df_num, df_den)
    assert dist.f_tail(f, df_num, df_den) == pytest.approx(tail, rel=1e-9, abs=0)


@hypothesis.given(st.floats(-6, 6), degrees(1e9), degrees(1e9))
def test_the_tails_of_f_and_its_reciprocal_add_to_one(z, df_num, df_den):
    f = np.exp(z * np.sqrt(2 / df_num + 2 / df_den))
    total = dist.f_tail(f, df_num, df_den) + dist.f_tail(1 / f, df_den, df_num)
    assert total == pytest.approx(1, rel=1e-10)
