"""Equality of records that hold arrays and indexes."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from .columns import frame_library


class ComparedByValue:
    """A dataclass in a fit. Where these are equal, fits share a pytree structure and its code."""

    def __eq__(self, other: object) -> bool:
        return same(self, other)

    def __hash__(self) -> int:
        return 0


def same(a: Any, b: Any) -> bool:
    """Equality of nested records. What cannot be compared is taken to differ."""
    if a is b:
        return True
    if frame_library(a) == frame_library(b) == "pandas" and hasattr(a, "equals"):
        return a.equals(b) and getattr(a, "names", None) == getattr(b, "names", None)
    if type(a) is not type(b):
        return False
    if dataclasses.is_dataclass(a) and not isinstance(a, type):
        return all(same(getattr(a, f.name), getattr(b, f.name)) for f in dataclasses.fields(a))
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b)
    if frame_library(a) and hasattr(a, "equals"):
        return bool(a.equals(b))
    return (np.isscalar(a) or not hasattr(a, "__array__")) and bool(a == b)
