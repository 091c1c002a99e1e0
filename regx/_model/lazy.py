"""Attributes that are computed on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._backend import backend_of


class lazy:
    """Like `functools.cached_property`, for arrays, which it makes read-only.

    A traced value is not kept: it would leak from a jitted function that closes over the object.
    """

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value = self.compute(instance)
        backend = backend_of(value)
        if backend.readable(value):
            vars(instance)[self.compute.__name__] = value = backend.freeze(value)
        return value
