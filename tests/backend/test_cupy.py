"""What CuPy needs of the code, held on the stand-in: few launches and waits, on the right card."""

import numpy as np
import pytest

import regx
from regx._backend import backend_of, passes
from regx._backend.rows import Rows
from regx._distributions import t_tail
from regx._solve.extended import solve_exactly
from tests.backend import stand_in
from tests.backend.stand_in import counts
from tests.distributions import exact
from tests.problems import conditioned, ordinary, scaled_error, truth


def inference(X, y):
    fit = regx.ols(X, y)
    return fit.coef, fit.std_err, fit.p_value, fit.f_p_value, fit.r2, fit.conf_int()


def counted(function, library, *arrays):
    """The result of a call on the stand-in, and its launches, waits and copies from the host."""
    arrays = [library.asarray(array, array.dtype) for array in arrays]
    counts.clear()
    stand_in.compiled.clear()
    return function(*arrays), counts.copy()


@pytest.fixture
def current(cupy):
    """The stand-in, with the card of its arrays current."""
    with cupy.device:
        yield cupy


@pytest.mark.parametrize("k", [3, 9])
def test_a_failed_cholesky_is_never_believed(current, k):
    problems = [conditioned(10.0**power, seed=seed) for power in (0, 9, 10) for seed in range(3)]
    X, y = map(np.stack, zip(*problems, strict=True))
    extra = np.random.default_rng(0).standard_normal((*y.shape, k))
    X = np.concatenate([X, extra], axis=-1)[..., : max(k, X.shape[-1])]
    coef = current.call(regx.ols, X, y).coef.get()
    for found, (X, y) in zip(coef, zip(X, y, strict=True), strict=True):  # noqa: B020
        assert scaled_error(X, found, truth(X, y).coef) < 1e-10


def test_the_inverse_of_an_indefinite_matrix_is_not_finite(current):
    for batch in ([[4.0, 2], [2, 2]], [[1, 2], [2, 1]]), ([[1, 2], [2, 1]],):
        G = current.asarray(batch)
        inverse = backend_of(G).cholesky(G)[1].get()
        assert not np.isfinite(inverse[-1]).all()
        assert len(batch) == 1 or np.allclose(inverse[0], [[0.5, -0.5], [0, 1]])


@pytest.mark.parametrize("shared", [False, True])
def test_a_larger_batch_takes_no_more_launches(current, shared):
    found = []
    for size in (100, 2000):
        X, y = ordinary(batch=(size,))
        found.append(counted(inference, current, X[0] if shared else X, y)[1])
    assert found[1] <= found[0]
    # Two for the guards and warnings, and one for each of the three tails and quantiles.
    assert 0 < found[0]["wait"] <= 5


@pytest.mark.parametrize(("size", "most"), [(10, 4), (20_000, 47)])
def test_the_p_values_of_a_batch_take_few_launches_and_one_wait(current, size, most):
    p, found = counted(t_tail, current, np.full((size, 5), 2.0), np.resize([95, 94, 96], (size, 1)))
    assert found["launch"] <= most
    assert found["wait"] == 1
    np.testing.assert_allclose(p.get()[0], float(exact.t_tail(2, 95)), rtol=1e-12)


def test_clip_does_not_wait_as_that_of_array_api_compat_does(current):
    values = np.float32([-1, 0.5, np.nan, 3])
    theirs, slow = counted(lambda x: current.module.clip(x, 0, 2), current, values)
    ours, found = counted(lambda x: backend_of(x).xp.clip(x, 0, 2), current, values)
    assert slow["wait"] > 0 == found["wait"]
    for clipped in ours, theirs:
        current.assert_close(clipped, [0, 0.5, np.nan, 2], dtype="float32")


@pytest.mark.parametrize("weighted", [False, True])
def test_the_third_tier_takes_no_more_launches_for_more_rows(current, weighted):
    def solve(X, y, weights):
        rows = Rows(X, y, weights if weighted else None)
        return solve_exactly(rows, passes.find_shift(rows, None, intercept=True), intercept=True)[1]

    found = []
    for n in (9_000, 50_000):
        # The data are exact, and y's error is orthogonal to X within each pair of equal rows.
        rng = np.random.default_rng(n)
        x, small, weights = rng.integers(1, 1000, (3, n // 2)).repeat(2, axis=1).astype(float)
        X = np.c_[x, x + small * 2.0**-26]  # The error is about (κε)².
        y = 5 + X @ [3, -2] + np.resize([1, -1], n)
        projection, launches = counted(solve, current, X, y, weights)
        current.assert_close(projection.coef, [5, 3, -2], rtol=1e-13)
        found.append(launches)
    assert found[0] == found[1]


def test_the_rows_of_a_few_groups_are_spread_over_many_totals(current, monkeypatch):
    values, codes = ordinary(n=5000)[0], np.arange(5000) // 2000
    backend, targets = backend_of(current.asarray(0.0)), []

    def add_at(terms, codes, count, original=backend.add_at):
        targets.append(codes.get())
        return original(terms, codes, count)

    monkeypatch.setattr(backend, "add_at", add_at)
    sums = current.call(lambda v, c: passes.group_sums(v, v[:, 0], c, 4), values, codes)
    current.assert_close(sums, (codes == np.arange(4)[:, None]) @ (values * values[:, :1]))
    assert np.bincount(targets[0]).max() <= 32


@pytest.mark.parametrize("free", [70, 2, 0])
def test_blocks_are_large_unless_memory_is_short(current, monkeypatch, free):
    X = stand_in.ndarray(np.broadcast_to(0.0, (10**8, 50)), 1)
    backend = backend_of(X)
    monkeypatch.setattr(backend, "free_memory", lambda like: free * 2**30)
    size = backend.roomy(X).block_rows(X, 0, None)[1] * 50 * 8
    assert size <= max(free * 2**30 / 4, 2**28 + 400)
    assert size >= min(free * 2**30 / 16, 2**32)
