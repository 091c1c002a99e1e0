"""The compiled kernels: when they are loaded, and what they do beyond the named passes."""

import importlib.util
import os
import subprocess
import sys
import threading

import numba
import numpy as np
import pytest
import threadpoolctl

import regx
from regx._backend.on_numpy import fused, loading
from regx._backend.on_numpy.kernels import compiling
from regx._backend.rows import Rows, Shift
from tests.backend.test_passes import Case, Problem, check_products, check_shift
from tests.problems import ordinary, truth


@pytest.fixture
def compiled(monkeypatch):
    """Work of any size goes to the kernels."""
    monkeypatch.setattr(loading, "LEAST", 0)
    monkeypatch.setattr(loading, "LARGE", 0)


def python(code, **variables):
    environment = os.environ | variables
    return subprocess.check_output(
        [sys.executable, "-c", code], text=True, env=environment, timeout=200
    ).split()


def test_a_few_fits_of_moderate_size_do_not_load_numba():
    code = """
import sys, numpy as np, regx
X = np.random.default_rng(0).standard_normal((50_000, 21))
for _ in range(5):
    regx.ols(X[:, 1:], X[:, 0], cov="HC3").residuals
print("numba" in sys.modules)
"""
    assert python(code) == ["False"]


def test_the_choice_depends_on_the_size_and_the_work_so_far(monkeypatch):
    monkeypatch.setattr(loading, "_done", 0)
    middle = loading.LARGE // 2
    assert loading.worthwhile(loading.LARGE)
    calls = (loading.REPEATED - loading.LARGE) // middle
    assert [loading.worthwhile(middle) for _ in range(calls + 1)] == [False] * calls + [True]
    assert not loading.worthwhile(loading.LEAST - 1)


def test_all_pieces_of_a_job_go_the_same_way(monkeypatch):
    def pieces():
        return {loading.worthwhile(100) for _ in range(5)}

    monkeypatch.setattr(loading, "_done", loading.REPEATED - 200)
    assert loading.as_one_job(loading.LEAST, pieces) == {False}
    assert loading.as_one_job(loading.LEAST, pieces) == {True}


def test_numpy_does_the_work_if_numba_is_switched_off():
    code = """
import numpy as np, regx
from regx._backend.on_numpy import loading
loading.LARGE = 0
x = np.arange(1e5)
print(round(regx.ols(x, 2 * x + (x % 2) * 2e4).coef[1], 4), loading._usable)
"""
    assert python(code, NUMBA_DISABLE_JIT="1") == ["2.0", "False"]


@pytest.mark.skipif(sys.platform != "linux", reason="It sets Linux's folder for caches")
def test_kernels_are_cached_when_the_package_cannot_be_written_to(tmp_path, monkeypatch):
    source = tmp_path / "package/kernel.py"
    source.parent.mkdir()
    source.write_text("def double(values):\n    values[0] *= 2")
    # Unlike a folder's permissions, a file in the way stops the administrator too.
    blocked = source.with_name("__pycache__")
    blocked.touch()
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    spec = importlib.util.spec_from_file_location("kernel", source)
    monkeypatch.setitem(sys.modules, "kernel", module := importlib.util.module_from_spec(spec))
    for folder in (tmp_path / "cache", blocked):
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
        spec.loader.exec_module(module)
        compiling.compiled(writes="values")(module.double)(values := np.array([1.5]))
        assert values == 3
    assert list((tmp_path / "cache").rglob("kernel.double*.nbc"))


def test_a_subroutine_is_compiled_once_for_all_constants():
    twice = compiling.subroutine(lambda i: 2 * i)
    assert numba.njit(lambda: twice(1) + twice(2))() == 6
    assert len(twice.signatures) == 1


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Processes do not fork here")
def test_a_child_can_fit_after_a_fork_beside_a_thread_that_loads_the_kernels():
    code = """
import os, signal, sys, threading, time, numpy as np, regx
from regx._backend.on_numpy import loading
loading.LARGE = 0
x = np.arange(1e6)
def fit():
    os.write(1, b"%.3f " % regx.ols(x, 2 * x + (x % 2) * 1e6).coef[1])
threading.Thread(target=fit).start()
while "numba" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    signal.alarm(120)
    fit()
    os._exit(0)
os.wait()
"""
    assert python(code, PYTHONWARNINGS="ignore") == ["2.000"] * 2


@pytest.mark.usefixtures("compiled")
def test_results_do_not_depend_on_the_threads():
    X, y = ordinary(n=400_000)
    answers = []

    def fit():
        result = regx.ols(X, y, cov="HC3")
        answers.append(np.concatenate([result.coef, result.std_err, result.residuals[::999]]))

    for count in (1, 2, 5):
        with threadpoolctl.threadpool_limits(count, "blas"):
            fit()
    callers = [threading.Thread(target=fit) for _ in range(3)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert np.isfinite(answers[0]).all()
    np.testing.assert_array_equal(answers, [answers[0]] * 6)


@pytest.mark.parametrize("seed", range(60))
def test_products_of_any_shape_and_order(seed):
    rng = np.random.default_rng(seed)
    weights, many = rng.random(2) < 0.5
    case = Case(
        n=int(rng.integers(30, 200)),
        k=int(rng.integers(2, 26)),
        layout=rng.choice(["rows", "columns", "strided", "reversed"]),
        weights=weights,
        dropped=weights and rng.random() < 0.5,
        include=rng.random() < 0.3,
        designs=(1,),
        responses=(int(rng.integers(2, 250)) if many else 1,),
    )
    problem = Problem(case, seed)
    with np.errstate(all="ignore"):
        shift, *sums = fused.shift_and_products(problem.rows, problem.shift.include, intercept=True)
    check_shift(problem, shift)
    check_products(problem, shift, *sums)


@pytest.mark.usefixtures("compiled")
def test_arrays_in_a_file_and_in_packed_records(tmp_path):
    X, y = ordinary(n=100)
    records = np.memmap(
        tmp_path / "rows", [("flag", "u1"), ("X", "f8", 3), ("y", "f8")], "w+", shape=100
    )
    records["X"], records["y"] = X, y
    fit, expected = regx.ols(records["X"], records["y"]), truth(X, y)
    np.testing.assert_allclose(fit.std_err, expected.std_err, rtol=1e-13)
    np.testing.assert_allclose(fit.fitted, expected.coef[0] + X @ expected.coef[1:], atol=1e-12)


def test_the_shift_follows_weight_that_the_sample_misses():
    problem = Problem(Case(n=1600, weights=True))
    X, y, weights = (array.copy() for array in problem.rows[:3])
    X[::100], y[::100], weights[::100] = 1e9, -1e9, 1e-30
    problem.rows, problem.w = Rows(X, y, weights), weights.astype(np.longdouble)
    shift, *sums = fused.shift_and_products(problem.rows, None, intercept=True)
    check_shift(problem, shift)
    check_products(problem, shift, *sums)


def test_each_segment_has_its_own_shift_and_sums():
    bounds = np.array([0, 0, 1, 4, 4, 70, 2500, 2500])
    X = (
        np.random.default_rng(0).standard_normal((2500, 4))
        + 1e6 * np.repeat(range(7), np.diff(bounds))[:, None]
    )
    rows, unknown = Rows(X[:, :3], X[:, 3]), Shift(None, None)
    sums = fused.sum_products(
        fused.batch_of(rows, unknown), rows, unknown, intercept=True, bounds=bounds
    )
    for s, part in enumerate(np.split(X, bounds[1:-1])):
        shifted = part - np.append(sums.x_shift[0, s], sums.y_shift[0, s])
        assert np.all(abs(shifted) < 6)
        A = np.column_stack([np.ones(len(part)), shifted]).astype(np.longdouble)
        found = np.append(np.column_stack([sums.xx[0, s], sums.xy[0, s].T]), sums.yy[0, s])
        expected = np.append((A.T @ A)[:-1], A[:, -1] @ A[:, -1])
        np.testing.assert_allclose(found, expected, rtol=0, atol=2e-15 * len(part))


@pytest.mark.parametrize(("p", "dtype"), [(1, "float64"), (5, "float32"), (31, "float64")])
def test_cholesky_factors_of_a_batch(p, dtype):
    rng = np.random.default_rng(p)
    R = (np.triu(rng.integers(-1, 2, (3, 7, p, p)), 1) + 8 * np.eye(p)).astype(dtype)
    G = R.mT @ R
    G[1, 2, -1, -1] = -1
    factor, inverse = fused.cholesky(G)
    assert factor.dtype == inverse.dtype == dtype
    definite = np.isfinite(inverse).all(axis=(-2, -1))
    np.testing.assert_array_equal(np.argwhere(~definite), [[1, 2]])
    np.testing.assert_array_equal(factor[definite], R[definite])
    error = inverse[definite] @ R[definite] - np.eye(p)
    assert abs(error).max() < 4 * np.finfo(dtype).eps


def test_a_code_outside_the_groups_is_refused():
    for code in (-1, 2):
        with pytest.raises(IndexError, match="number of groups"):
            fused.group_sums(np.ones((2, 1)), np.ones(2), np.array([0, code]), 2)
