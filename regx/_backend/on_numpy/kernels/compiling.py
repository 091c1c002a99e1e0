"""Compiling a kernel once for each dtype, whatever the order of its arrays in memory."""

from __future__ import annotations

import functools
import inspect
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core.types.misc import unliteral

from ..loading import LOADING

# A kernel allocates nothing, so it runs without reference counts, which would slow every view.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))
"""Numba's cache notices a change to a kernel's own file, but not to the files that it calls."""


def subroutine(function: Any, **options: Any) -> Any:
    """Mark a function that only kernels call."""
    marked = numba.njit(no_cpython_wrapper=True, **_OPTIONS, **options)(function)  # type: ignore[call-overload]
    # Numba would compile it anew for each constant integer that a caller passes.
    if typed := getattr(marked, "get_call_template", None):
        marked.get_call_template = lambda args, named: typed(tuple(map(unliteral, args)), named)
    return marked


def stamp(function: Any) -> Any:
    """Tie a function's entry in Numba's cache to the sources of all the kernels."""
    function.__qualname__ += f"_{_SOURCES:x}"
    return function


def build(function: Any, signature: tuple[Any, ...], **options: Any) -> Any:
    """Compile a stamped function for these types, or load it from the cache on disk."""
    jit = functools.partial(numba.njit, [signature], nogil=True, **_OPTIONS, **options)
    try:
        return jit(cache=True)(function)
    except (RuntimeError, OSError):  # No folder can be written to, or the disk is full.
        return jit()(function)


def compiled(*, writes: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile a function of numbers and arrays. It runs without the GIL, and is cached on disk.

    It may change only the arrays that `writes` names. One that is named `work` is C-contiguous.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        names = list(inspect.signature(function).parameters)
        versions: dict[tuple[np.dtype, ...], Any] = {}
        stamp(function)

        def type_of(name: str, value: Any) -> Any:
            found = numba.typeof(value)
            if not isinstance(value, np.ndarray) or name == "work":
                return found
            return found.copy(layout="A", readonly=name not in writes.split())

        @functools.wraps(function)
        def run(*args: Any) -> None:
            dtypes = tuple([a.dtype for a in args if isinstance(a, np.ndarray)])
            if dtypes not in versions:
                with LOADING:
                    signature = tuple(map(type_of, names, args))
                    versions[dtypes] = versions.get(dtypes) or build(function, signature)
            versions[dtypes](*args)

        return run

    return decorate
