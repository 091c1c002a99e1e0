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
from collections.abc import Callable, Generator
from queue import SimpleQueue
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from .blocking import pairwise

T = TypeVar("T")

GROUPS = 16
"""Pieces are summed in this many groups on any machine, so results do not depend on its cores."""

_callers: list[object] = []
"""BLAS's limit is global, so only the first of the callers now at work may lower and restore it."""

_cores: contextvars.ContextVar[int] = contextvars.ContextVar("cores")
"""Within `with_cores`: the number of threads that the caller may use."""


@functools.cache
def _blas(scipy_is_loaded: bool) -> ThreadpoolController:
    """The BLAS libraries in the process. SciPy, which JAX calls, brings one of its own."""
    return ThreadpoolController().select(user_api="blas")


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


def _limit_blas() -> Generator[int]:
    """Hold BLAS to one thread until closed, and yield the number that it would have used."""
    caller = object()
    try:
        _callers.append(caller)
        if _callers[0] is not caller:
            yield 1
            return
        blas = _blas("scipy.linalg" in sys.modules)
        counts = [library.num_threads for library in blas.lib_controllers]
        # This limiter sets nothing. It finishes a restoration that Ctrl-C has cut short.
        with blas.limit() as original:
            try:
                for library in blas.lib_controllers:
                    library.set_num_threads(1)
                yield min(counts, default=1)
            finally:
                original.restore_original_limits()
    finally:
        _callers.remove(caller)


one_blas_thread = contextlib.contextmanager(_limit_blas)


def with_cores(function: Callable[[], T]) -> T:
    """Call `function` with BLAS held to one thread, and as many of ours as BLAS would have used."""
    if _cores.get(0):
        return function()
    # Ctrl-C can fall between the steps of a context manager and skip its last, so none is used.
    limit, context = _limit_blas(), contextvars.copy_context()
    try:
        context.run(_cores.set, next(limit))
        return context.run(function)
    finally:
        limit.close()


def is_shared_out() -> bool:
    """Whether the caller has only its own thread, as in a piece of work that is already divided."""
    return _cores.get(0) == 1


def reduce_in_parallel(combine: Callable[[T, T], T], item: Callable[[int], T], count: int) -> T:
    """Combine `item(0)` to `item(count - 1)` on as many threads as BLAS is allowed to use."""
    if count == 1:
        return item(0)
    groups = min(count, GROUPS)
    waiting, done = collections.deque(range(groups)), SimpleQueue[tuple[int, Any]]()

    def work() -> None:
        _cores.set(1)
        with contextlib.suppress(IndexError):  # No group is waiting.
            while True:
                g = waiting.popleft()
                first, stop = g * count // groups, (g + 1) * count // groups
                try:
                    done.put((g, pairwise(combine, item, first, stop)))
                except Exception as error:
                    done.put((g, error))
                    return

    def share() -> T:
        workers = min(_cores.get(), GROUPS)
        try:
            # NumPy keeps its floating-point error settings in the context.
            for _ in range(min(workers, groups) - 1):
                job = functools.partial(contextvars.copy_context().run, work)
                _helpers(workers - 1, os.getpid()).put(job)
            contextvars.copy_context().run(work)
            totals: dict[int, T] = {}
            while len(totals) < groups:
                g, totals[g] = done.get()
                if isinstance(error := totals[g], Exception):
                    raise error
            return pairwise(combine, totals.__getitem__, 0, groups)
        finally:
            waiting.clear()

    return with_cores(share)
