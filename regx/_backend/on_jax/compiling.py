"""`jax.jit` for regx's own functions, which read nothing but their arguments."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
from jax.extend.core import JaxprEqn

T = TypeVar("T")

_PREFIX = "regx."
_MOST_SIGNATURES = 64
"""Kept for one function. JAX itself keeps thousands, and each can hold megabytes of code."""

trace_version = jax.make_user_context()
"""JAX caches traces with the globals that they read. A new value of this context hides them all."""

in_device_chunk = jax.make_user_context(False)
"""True while a simulation is batched for an accelerator. Its chunks fit in memory already."""


def own_jit(function: Callable[..., T], static: Sequence[str] = ()) -> Callable[..., T]:
    """`jax.jit`, with a name that `is_own` knows and a bounded cache that serves every trial."""

    current: Callable[..., T]

    def fresh() -> Callable[..., T]:
        traces = itertools.count(1)

        @functools.wraps(function)
        def counted(*args: Any, **kwargs: Any) -> T:
            nonlocal current
            if next(traces) == _MOST_SIGNATURES:
                current = fresh()  # JAX frees the compiled code together with its function.
            return function(*args, **kwargs)

        counted.__name__ = _PREFIX + function.__name__
        return jax.jit(counted, static_argnames=static)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> T:
        if trace_version.value is None:
            return current(*args, **kwargs)
        with trace_version(None):
            return current(*args, **kwargs)

    current = fresh()
    return call


def is_own(equation: JaxprEqn) -> bool:
    """Whether an equation calls a function of `own_jit`."""
    return str(equation.params.get("name")).startswith(_PREFIX)


def is_key(array: Any) -> bool:
    """Whether an array, or the type of one, holds JAX keys."""
    return hasattr(array, "dtype") and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
