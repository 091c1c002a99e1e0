"""Attributes that are computed on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._backend import backend_of, is_numpy, on_own_device
from .._sources.graphs import is_dask
from .results_log import logged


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
