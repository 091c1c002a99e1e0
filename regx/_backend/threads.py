"""Running pieces of NumPy work on several cores, which BLAS does not do for narrow products.

After any call that it has shared out, OpenBLAS keeps its threads spinning for a tenth of a second.
Beside them ours get half a core each, so BLAS is held to one thread all around our own.
"""

from __future__ import annotations

import collections
import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from .blocking import pairwise

T = TypeVar("T")

_GROUPS = 16
"""Pieces are summed in this many groups on any machine, so results do not depend on its cores."""

_cores = threading.Lock()
_borrowed: contextvars.ContextVar[int] = contextvars.ContextVar("cores", default=1)


@functools.cache
def _blas(scipy_is_loaded: bool) -> list[Any]:
    """The BLAS libraries in the process. SciPy, which JAX calls, brings one of its own."""
    return ThreadpoolController().select(user_api="blas").lib_controllers


@functools.cache
def _helpers(count: int, process: int) -> SimpleQueue[Callable[[], None]]:
    """The queue of some threads that stay: starting one takes as long as a fit of 10,000 rows.

    An executor would refuse work once the main thread has ended, and Ctrl-C can leave its locks
    held. A forked process needs threads of its own.
    """
    jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    with contextlib.suppress(RuntimeError):  # Python is shutting down; the caller works alone.
        for _ in range(count):
            threading.Thread(target=serve, name="regx", daemon=True).start()
    return jobs


@contextlib.contextmanager
def borrow_cores() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number of threads that it would have used."""
    # The setting is global, so only one caller at a time may lower and restore it.
    counts: dict[Any, int] = {}
    if not _cores.acquire(blocking=False):
        yield _borrowed.get()
        return
    try:
        counts = {blas: blas.num_threads for blas in _blas("scipy.linalg" in sys.modules)}
        _borrowed.set(min(counts.values(), default=1))
        for blas in counts:
            blas.set_num_threads(1)
        yield _borrowed.get()
    finally:
        try:
            _borrowed.set(1)
            for blas, count in counts.items():
                blas.set_num_threads(count)
        finally:
            _cores.release()


def reduce_in_parallel(combine: Callable[[T, T], T], item: Callable[[int], T], count: int) -> T:
    """Combine `item(0)` to `item(count - 1)` on as many threads as BLAS is allowed to use."""
    if count == 1:
        return item(0)
    groups = min(count, _GROUPS)
    waiting, done = collections.deque(range(groups)), SimpleQueue[tuple[int, Any]]()

    def work() -> None:
        _borrowed.set(1)
        with contextlib.suppress(IndexError):  # No group is waiting.
            while True:
                g = waiting.popleft()
                first, stop = g * count // groups, (g + 1) * count // groups
                try:
                    done.put((g, pairwise(combine, item, first, stop)))
                except Exception as error:
                    done.put((g, error))
                    return

    with borrow_cores() as workers:
        try:
            # NumPy keeps its floating-point error settings in the context.
            for _ in range(min(workers, groups) - 1):
                job = functools.partial(contextvars.copy_context().run, work)
                _helpers(min(workers, _GROUPS) - 1, os.getpid()).put(job)
            contextvars.copy_context().run(work)
            totals: dict[int, T] = {}
            while len(totals) < groups:
                g, totals[g] = done.get()
                if isinstance(error := totals[g], Exception):
                    raise error
            return pairwise(combine, totals.__getitem__, 0, groups)
        finally:
            waiting.clear()
