"""Running pieces of NumPy work on several cores, which BLAS does not do for narrow products."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from threadpoolctl import ThreadpoolController

from .blocks import pairwise

T = TypeVar("T")

_GROUPS = 16
"""Pieces are summed in this many groups on any machine, so results do not depend on its cores."""

_cores = threading.Lock()


@functools.cache
def _blas(scipy_is_loaded: bool) -> ThreadpoolController:
    """The BLAS libraries in the process. SciPy, which JAX calls, brings one of its own."""
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def borrow_cores() -> Iterator[int]:
    """Hold BLAS to one thread, and yield the number of threads that it would have used."""
    # The setting is global, so only one caller at a time may lower and restore it.
    if not _cores.acquire(blocking=False):
        yield 1
        return
    try:
        blas = _blas("scipy.linalg" in sys.modules)
        workers = min((library.num_threads for library in blas.lib_controllers), default=1)
        with blas.limit(limits=1):
            yield workers
    finally:
        _cores.release()


def reduce_in_parallel(combine: Callable[[T, T], T], item: Callable[[int], T], count: int) -> T:
    """Combine `item(0)` to `item(count - 1)` on as many threads as BLAS is allowed to use."""
    groups = min(count, _GROUPS)

    def group(g: int) -> T:
        return pairwise(combine, item, g * count // groups, (g + 1) * count // groups)

    with borrow_cores() as workers:
        if workers == 1:
            return pairwise(combine, group, 0, groups)
        with ThreadPoolExecutor(workers - 1) as pool:
            # NumPy keeps its floating-point error settings in the context.
            sums = [pool.submit(contextvars.copy_context().run, group, g) for g in range(groups)]
            # This thread works too, from the other end, while the others are still starting.
            own = {g: group(g) for g in reversed(range(groups)) if sums[g].cancel()}
            return pairwise(combine, lambda g: own[g] if g in own else sums[g].result(), 0, groups)
