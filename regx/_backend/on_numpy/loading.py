"""When the compiled kernels are worth loading.

Loading Numba takes about half a second, and a kernel's first compilation on a machine up to two.
The choice depends on sizes alone, never on a clock or on the cache, so that a program gives the
same digits on every run.
"""

from __future__ import annotations

import contextvars
import importlib
import os
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

LEAST = 2**13
"""Work on fewer numbers than this always stays in NumPy, since a kernel would gain nothing."""

LARGE = 2**23
"""Work on this many numbers always goes to the kernels."""

REPEATED = 2**27
"""Work in between goes to the kernels once the process has done this much in all.

A kernel saves 1 to 2 ns for each number, so by then NumPy has lost about half the time of loading.
"""

LOADING = threading.RLock()
"""Held while Numba is imported or a kernel is compiled."""

_done = 0
_whole: contextvars.ContextVar[tuple[int, int]] = contextvars.ContextVar("whole")
_usable: bool | None = None


def _after_fork() -> None:
    """If another thread was loading, Numba stays locked in the child, which must do without it."""
    global _usable
    if LOADING.acquire(blocking=False):
        LOADING.release()
    else:
        _usable = False


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def numba_runs() -> bool:
    """False if Numba refuses this version of NumPy, or is switched off."""
    global _usable
    if _usable is None:
        with LOADING:
            try:
                importlib.import_module(".fused", __package__)
                _usable = not importlib.import_module("numba").config.DISABLE_JIT
            except ImportError:
                _usable = False
    return _usable


def worthwhile(size: int, extra: int = 0) -> bool:
    """Whether a kernel should do work on `size` numbers. Asking counts the work as done.

    `extra` is for work that takes NumPy as long as a pass over that many more numbers.
    """
    global _done
    whole, before = _whole.get((size, _done))
    if whole + extra < LEAST:
        return False
    _done += size + extra
    return (whole >= LARGE or before + extra >= REPEATED) and numba_runs()


def as_one_job(size: int, function: Callable[[], T]) -> T:
    """Call a function that cuts work of this size into pieces, and judge them all by the whole."""
    context = contextvars.copy_context()
    if _whole not in context:
        context.run(_whole.set, (size, _done))
    return context.run(function)
