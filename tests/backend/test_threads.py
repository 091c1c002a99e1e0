"""Sharing NumPy's work among threads, and leaving BLAS's own limit as it was."""

import concurrent.futures
import gc
import itertools
import operator
import subprocess
import sys
import threading

import numpy as np
import pytest
import threadpoolctl

import regx
from regx._backend import threads
from regx._backend.on_numpy import loading
from tests.problems import ordinary


def blas_threads():
    return {i["num_threads"] for i in threadpoolctl.threadpool_info() if i["user_api"] == "blas"}


@pytest.fixture
def three_threads():
    import scipy.linalg  # noqa: F401 (its BLAS must not arrive during a test)

    before = threadpoolctl.threadpool_info()
    # A thread that has ended holds no claim on the limit.
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(threadpoolctl.threadpool_limits, 3, "blas").result()
    yield
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        pool.submit(threadpoolctl.threadpool_limits, before).result()


@pytest.mark.usefixtures("three_threads")
def test_another_thread_can_limit_blas_after_a_fit():
    def limited():
        with threadpoolctl.threadpool_limits(1, "blas"):
            return blas_threads()

    regx.ols(*ordinary(n=100_000))
    assert blas_threads() == {3}
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        assert pool.submit(limited).result() == {1}


@pytest.mark.usefixtures("three_threads")
def test_an_interrupt_at_any_call_leaves_blas_as_it_was():
    def interrupted(step):
        """Python notices Ctrl-C when a function starts, and when a built-in one has returned."""
        steps = itertools.count()

        def interrupt(frame, event, _):
            resumed = event == "call" and frame.f_code is threads._limit_blas.__code__
            if event in ("call", "c_return") and not resumed and next(steps) == step:
                raise KeyboardInterrupt

        try:
            gc.disable()  # An error in the collector's callbacks would be lost.
            sys.setprofile(interrupt)
            threads.with_cores(int)
            sys.setprofile(None)
        except KeyboardInterrupt as error:
            return error  # As a notebook does, this keeps the frames alive.
        finally:
            gc.enable()

    controller = threadpoolctl.ThreadpoolController().select(user_api="blas")
    threads.with_cores(int)
    for step in itertools.count():
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            error = pool.submit(interrupted, step).result()
        assert {library.num_threads for library in controller.lib_controllers} == {3}, step
        assert threads.with_cores(threads._cores.get) == 3, step
        if error is None:
            break
    assert step > 20


@pytest.mark.parametrize(("n", "k"), [(30_000, 8), (900, 130), (2500, 300)])
def test_digits_do_not_depend_on_the_number_of_threads(n, k, monkeypatch):
    monkeypatch.setattr(loading, "REPEATED", float("inf"))
    X, y = ordinary(n=n, k=k)
    answers = []
    for count in (1, 3):
        with threadpoolctl.threadpool_limits(count, "blas"):
            answers.append(regx.ols(X, y).t_stat)
    assert np.isfinite(answers).all()
    np.testing.assert_array_equal(*answers)


def test_a_thread_can_fit_after_the_main_one_has_ended():
    code = """import threading, numpy as np, regx
x = np.arange(400_000.0)
def late():
    threading.main_thread().join()
    print(round(regx.ols(x, 2 * x + (-1) ** x * 1e4).coef[1], 3))
threading.Thread(target=late).start()
"""
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"2.0"


def test_an_error_on_another_thread_reaches_the_caller():
    def item(i):
        return 1 // (i != 11)

    assert threads.reduce_in_parallel(operator.add, item, 11) == 11
    with pytest.raises(ZeroDivisionError):
        threads.reduce_in_parallel(operator.add, item, 40)


def test_no_setting_is_left_changed():
    data = ordinary(n=400_000)
    before = threadpoolctl.threadpool_info(), np.geterr()
    answers = []
    workers = [
        threading.Thread(target=lambda: answers.append(regx.ols(*data).coef)) for _ in range(4)
    ]
    for thread in workers:
        thread.start()
    for thread in workers:
        thread.join()
    assert (threadpoolctl.threadpool_info()[: len(before[0])], np.geterr()) == before
    np.testing.assert_allclose(answers, [regx.ols(*data).coef] * 4, rtol=1e-12)
