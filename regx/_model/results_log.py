"""Which fit gave which array, so that a simulation can name the elements of its outputs."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

T = TypeVar("T")

_log: ContextVar[list[tuple[Any, str, Any]] | None] = ContextVar("log", default=None)


@contextlib.contextmanager
def logging_results() -> Iterator[list[tuple[Any, str, Any]]]:
    """Yield a list, which gains `(owner, attribute, array)` for each result that is read."""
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
