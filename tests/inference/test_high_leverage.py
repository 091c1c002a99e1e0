"""Leverage near 1 and at 1, against the definitions computed with 100 digits."""

import decimal
import functools
import itertools

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import regx
from regx._backend import backend_of
from tests.reference.analyst import close

N = 24


def wide(array):
    return np.vectorize(decimal.Decimal, [object])(np.asarray(array, float))


def inverse(A):
    both = np.hstack([A, wide(np.eye(len(A)))])
    for j in range(len(A)):
        row = both[j] / both[j, j]
        both = both - np.outer(both[:, j], row)
        both[j] = row
    return both[:, len(A) :]


@pytest.fixture(autouse=True)
def many_digits():
    with decimal.localcontext(prec=100):
        yield


def exactly(X, y, w):
    """What `statistics` should give. Only roots and final products are rounded."""
    D, y, w = wide(np.c_[np.ones(len(y)), X]), wide(y), wide(w)
    (n, p), M = D.shape, inverse(D.T * w @ D)
    moves = D @ M * w[:, None]
    b, h = y @ moves, (moves * D).sum(axis=1)
    e, rest = y - D @ b, 1 - h
    mse = w @ e**2 / (n - p)
    mse_without = (((n - p) * mse - w * e**2 / rest) / (n - p - 1)).astype(float)
    V = (moves.T * (e / rest) ** 2) @ moves
    wald = b[1:] @ inverse(V[1:, 1:]) @ b[1:] / (p - 1)
    moves, e, w, h, rest, M = (a.astype(float) for a in (moves, e, w, h, rest, M))
    powers = {"HC2": 1, "HC3": 2, "HC4": np.minimum(4, n * h / p)}
    powers["HC5"] = np.minimum(n * h / p, max(4, 0.7 * n * h.max() / p)) / 2
    return {
        **{cov: np.sqrt(e**2 / rest**power @ moves**2) for cov, power in powers.items()},
        "vcov": V.astype(float).diagonal(),
        "sum": float(V[0, 0] + 4 * V[0, 1] + 4 * V[1, 1]) ** 0.5,
        "f_stat": float(wald),
        "press": w @ (e / rest) ** 2,
        "studentized": e * np.sqrt(w / rest / mse_without),
        "cook": w * e**2 * h / (p * float(mse) * rest**2),
        "dffits": e * np.sqrt(w * h / mse_without) / rest,
        "dfbetas": moves * (e / rest / np.sqrt(mse_without))[:, None] / np.sqrt(np.diag(M)),
    }


def statistics(X, y, w, kinds=("HC2", "HC3", "HC4", "HC5")):
    return of_fit(regx.ols(X, y, weights=w), kinds)


def of_fit(fit, kinds=("HC3",)):
    robust, influence = {cov: fit.with_cov(cov) for cov in kinds}, fit.influence()
    vcov = robust["HC3"].vcov
    return {
        **{cov: each.std_err for cov, each in robust.items()},
        "vcov": backend_of(vcov).diagonal(vcov),
        "sum": robust["HC3"].estimate("Intercept + 2 * x1").std_err[..., 0],
        "f_stat": robust["HC3"].f_stat,
        "press": fit.press,
        "studentized": influence.studentized,
        "cook": influence.cooks_distance,
        "dffits": influence.dffits,
        "dfbetas": influence.dfbetas,
    }


def assert_near(found, expected, tolerance, to_numpy=np.asarray):
    """A measure of one row is a residual times a factor, so it may err by a share of s."""
    for name, value in found.items():
        atol = tolerance if name in ("studentized", "cook", "dffits", "dfbetas") else 0
        np.testing.assert_allclose(to_numpy(value), expected[name], tolerance, atol, err_msg=name)


@functools.cache
def far_points(seed, far, dtype, on_the_line=True):
    """Each column has one far value, and the first is among the rows that give the shift."""
    rng = np.random.default_rng(seed)
    X, w = rng.normal(size=(N, 2)), rng.uniform(0.5, 2, N) if seed % 2 else np.ones(N)
    y = 1 + X @ [2, -1] + rng.normal(size=N)
    before = X.copy()
    X[0, 0], X[N - 1, 1] = far, -far / 3
    y = y + (X - before) @ [2, -1] * on_the_line
    arrays = tuple(a.astype(dtype) for a in (X, y, w))
    return arrays, exactly(*arrays)


@pytest.mark.parametrize(
    ("dtype", "far", "on_the_line", "tolerance"),
    [
        (np.float64, 40, True, 1e-9),
        (np.float64, 200, True, 1e-9),
        (np.float64, 9_999_999, True, 1e-9),
        (np.float64, 9_999_999, False, 1e-9),
        (np.float64, 1e10, True, 1e-9),
        (np.float32, 15, True, 1e-3),
        (np.float32, 60, True, 1e-3),
        (np.float32, 999, True, 1e-3),
        (np.float32, 99_999, True, 1e-3),
        (np.float32, 9_999_999, False, 1e-3),
    ],
)
def test_far_points(dtype, far, on_the_line, tolerance):
    for seed in range(12):
        (X, y, w), expected = far_points(seed, far, dtype, on_the_line)
        kinds = ("HC2", "HC3", "HC4", "HC5")[: 2 if far > 1e6 and dtype == np.float32 else 4]
        found = statistics(X, y, w if seed % 2 else None, kinds)
        assert {value.dtype for value in found.values()} == {np.dtype(dtype)}
        assert_near(found, expected, tolerance)


@pytest.mark.parametrize("kind", "23")
def test_clusters_of_one_row_lose_only_the_digits_of_the_eigenvalue(kind):
    """1 - h is about 2e-9, so it has 7 digits. The residual has fewer unless it is refined."""
    for seed in range(0, 12, 2):
        (X, y, w), _ = far_points(seed, 99_999, np.float64, False)
        y = X @ [2, -1] + 1e-4 * y
        fit = regx.ols(X, y, cov=f"CR{kind}", cluster=np.arange(N))
        close(fit.std_err, exactly(X, y, w)[f"HC{kind}"], 1e-5)


def test_one_row_of_great_weight():
    for seed in range(6):
        (X, y, w), _ = far_points(seed, 1, np.float64)
        w = np.where(np.arange(N) == seed, 1e14, w)
        assert_near(statistics(X, y, w), exactly(X, y, w), 1e-9)


def test_on_every_library(xp):
    arrays, expected = far_points(1, 9_999_999, np.float64, True)
    X, y, w = map(xp.asarray, arrays)
    found = xp.call(of_fit, regx.ols(X, y, weights=w))
    assert_near(found, expected, 1e-9, xp.to_numpy)


def mixed_batch():
    problems = [far_points(1, far, np.float64, True) for far in (200, 9_999_999, 1, 1e10)]
    arrays, expected = zip(*problems, strict=True)
    stacked = {name: [one[name] for one in expected] for name in expected[0]}
    return [np.stack(part) for part in zip(*arrays, strict=True)], stacked


def test_only_some_members_of_a_batch():
    arrays, expected = mixed_batch()
    assert_near(statistics(*arrays), expected, 1e-9)
    X, y, w = (part[1] for part in arrays)
    shared = statistics(X, np.stack([y[::-1], y, y]), w)
    assert_near(
        {name: v[1] for name, v in shared.items()},
        far_points(1, 9_999_999, np.float64, True)[1],
        1e-9,
    )


def test_under_vmap_and_grad():
    def errors(X, y, w):
        return regx.ols(X, y, weights=w, cov="HC3").std_err

    arrays, expected = mixed_batch()
    (X, y, w), step = far_points(1, 2000, np.float64)[0], np.cos(np.arange(2.0 * N)).reshape(N, 2)
    up, down = (exactly(X + h * step, y, w)["HC3"] for h in (1e-6, -1e-6))
    arrays = [np.stack([*part, one]) for part, one in zip(arrays, (X, y, w), strict=True)]

    def with_slope(X, y, w):
        return jax.jvp(lambda X: errors(X, y, w), (X,), (jnp.asarray(step),))

    values, slopes = jax.jit(jax.vmap(with_slope))(*arrays)
    close(values[:-1], expected["HC3"])
    close(slopes[-1], (up - down) / 2e-6, 1e-5)


def test_within_groups():
    arrays, expected = mixed_batch()
    X, y, w = (np.concatenate(part) for part in arrays)
    fits = regx.ols(X, y, weights=w, by=np.arange(4 * N) // N, cov="HC3")
    close(fits.std_err, expected["HC3"])
    close(fits.press, expected["press"])
    close(fits.influence().cooks_distance, np.ravel(expected["cook"]), 1e-8)


def test_in_moving_windows():
    (X, y, w), expected = far_points(1, 9_999_999, np.float64, True)
    X, y, w = (np.concatenate([part[3:9], part]) for part in (X, y, w))
    fits = regx.rolling(X, y, N, weights=w, cov="HC3")
    close(fits.std_err[-1], expected["HC3"])
    close(fits.influence().dfbetas[-1], expected["dfbetas"][-1], atol=1e-9)
    for end in range(N, N + 6):
        own = exactly(*(part[end - N : end] for part in (X, y, w)))
        close(fits.influence().studentized[end - 1], own["studentized"][-1], 1e-7)


def test_absorbed_effects_give_the_right_errors_or_nan():
    right = 0
    for seed, far in itertools.product(range(0, 12, 2), (30, 300, 3000)):
        (X, y, w), _ = far_points(seed, far, np.float32, False)
        y = (X @ [2, -1] + y / 100).astype(np.float32)
        found = regx.ols(X, y, absorb=np.zeros(N), cov="HC3").std_err
        if not np.isnan(found).all():
            close(found, exactly(X, y, w)["HC3"][1:], 1e-2)
            right += 1
    assert right >= 6


def test_on_dask():
    (X, y, w), expected = far_points(1, 9_999_999, np.float64, True)
    fit = regx.ols(da.from_array(X, (8, 2)), y, weights=w)
    for cov in ("HC3", "HC5"):
        close(fit.with_cov(cov).std_err, expected[cov], 1e-7)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-9), (np.float32, 1e-3)])
@pytest.mark.parametrize("far", [1, 999])
def test_levels_of_one_row_spoil_only_their_own_coefficients(dtype, tolerance, far):
    for seed in range(12):
        (X, y, w), expected = far_points(seed, far, dtype)
        rng = np.random.default_rng(seed)
        X = np.block([[X, np.zeros((N, 2))], [rng.normal(size=(2, 2)), np.diag([1, 0.3])]])
        X, y, w = (a.astype(dtype) for a in (X, np.r_[y, 5, -7], np.r_[w, 1, 2]))
        fit = regx.ols(X, y, weights=w)
        for cov in ("HC2", "HC3"):
            robust = fit.with_cov(cov)
            close(robust.std_err, [*expected[cov], np.nan, np.nan], tolerance)
            close(np.diag(robust.vcov), robust.std_err**2, tolerance)
        close(robust.test("x1, x2").f_stat, expected["f_stat"], tolerance)
        assert np.isnan([robust.f_stat, robust.test("x1 + x3").f_stat, fit.press]).all()
        assert np.isnan(robust.predict(X[N - 1 :]).std_err).tolist() == [False, True, True]
        influence = fit.influence()
        close(
            influence.studentized, [*expected["studentized"], np.nan, np.nan], tolerance, tolerance
        )
        close(influence.dfbetas[N:], [[0, 0, 0, np.nan, 0], [0, 0, 0, 0, np.nan]])
