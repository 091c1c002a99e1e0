"""Attributes that are computed on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._backend import backend_of
from .._backend.on_dask import is_dask


class lazy:
    """Like `functools.cached_property`, for arrays, which it hands out read-only or as copies.

    A traced value is not kept: it would leak from a jitted function that closes over the object.
    """

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.key = compute, f"_kept_{compute.__name__}"
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        kept = vars(instance)
        value = kept.get(self.key)
        if value is None:
            value = self.compute(instance)
            if backend_of(value).may_keep(value):
                kept[self.key] = value
        return value if is_dask(value) else backend_of(value).read_only(value)
