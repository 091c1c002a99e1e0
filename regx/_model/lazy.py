"""Attributes that are computed on first use, and a log of which ones were read."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

from .._backend import backend_of, is_numpy, on_own_device
from .._sources.graphs import is_dask

T = TypeVar("T")

_log: ContextVar[list[tuple[Any, str, Any]] | None] = ContextVar("log", default=None)


@contextlib.contextmanager
def logging_results() -> Iterator[list[tuple[Any, str, Any]]]:
    """Yield a list, which gains `(owner, attribute, array)` for each result that is read.

    With it, a simulation names the elements of its outputs.
    """
    log: list[tuple[Any, str, Any]] = []
    token = _log.set(log)
    try:
        yield log
    finally:
        _log.reset(token)


def logged(owner: Any, attribute: str, array: T) -> T:
    """The array itself."""
    if (log := _log.get()) is not None:
        log.append((owner, attribute, array))
    return array


class lazy:
    """Like `functools.cached_property`, for arrays, which it hands out read-only or as copies.

    A NumPy result goes to the library of the object's `_template`, if it has one. A traced value
    is not kept: it would leak from a jitted function that closes over the object.
    """

    def __init__(self, compute: Callable[[Any], Any]) -> None:
        self.compute, self.key = on_own_device(compute), f"_kept_{compute.__name__}"
        self.__doc__ = compute.__doc__

    def computed(self, instance: Any) -> Any:
        """The value, in the library that computed it."""
        kept = vars(instance)
        value = kept.get(self.key)
        if value is None:
            value = self.compute(instance)
            if backend_of(value).may_keep(value):
                kept[self.key] = value
        return value

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        if instance is None:
            return self
        value, template = self.computed(instance), getattr(instance, "_template", None)
        if template is not None and is_numpy(value):
            value = backend_of(template).from_host(value, template)
        elif is_numpy(value) or not is_dask(value):
            value = backend_of(value).read_only(value)
        return logged(instance, self.compute.__name__, value)
