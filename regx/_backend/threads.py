"""Running pieces of NumPy work on several cores, which BLAS does not do for narrow products.

After any call that it has shared out, OpenBLAS keeps its threads spinning for a tenth of a second.
Beside them ours get half a core each, so BLAS is held to one thread all around our own.
"""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from .blocks import pairwise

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
def _pool(size: int, process: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a fit of 10,000 rows. A forked process needs its own."""
    return ThreadPoolExecutor(size, "regx")


@contextlib.contextmanager
def borrow_cores() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number of threads that it would have used."""
    # The setting is global, so only one caller at a time may lower and restore it.
    if not _cores.acquire(blocking=False):
        yield _borrowed.get()
        return
    with contextlib.ExitStack() as undo:
        undo.callback(_cores.release)
        counts = {blas: blas.num_threads for blas in _blas("scipy.linalg" in sys.modules)}
        for blas, count in counts.items():
            undo.callback(blas.set_num_threads, count)
            blas.set_num_threads(1)
        workers = min(counts.values(), default=1)
        undo.callback(_borrowed.reset, _borrowed.set(workers))
        yield workers


def reduce_in_parallel(combine: Callable[[T, T], T], item: Callable[[int], T], count: int) -> T:
    """Combine `item(0)` to `item(count - 1)` on as many threads as BLAS is allowed to use."""
    groups = min(count, _GROUPS)

    def group(g: int) -> T:
        _borrowed.set(1)
        return pairwise(combine, item, g * count // groups, (g + 1) * count // groups)

    if count == 1:
        return item(0)
    with borrow_cores() as workers:
        # NumPy keeps its floating-point error settings in the context.
        contexts = [contextvars.copy_context() for _ in range(groups)]
        if workers == 1:
            return pairwise(combine, lambda g: contexts[g].run(group, g), 0, groups)
        pool = _pool(workers - 1, os.getpid())
        sums = [pool.submit(context.run, group, g) for g, context in enumerate(contexts)]
        try:
            # This thread works too, from the other end, while the others are still waking.
            own = {g: contexts[g].run(group, g) for g in range(groups)[::-1] if sums[g].cancel()}
            return pairwise(combine, lambda g: own[g] if g in own else sums[g].result(), 0, groups)
        except BaseException:
            wait([future for future in sums if not future.cancel()])
            raise
