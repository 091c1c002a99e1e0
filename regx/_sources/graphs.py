"""Dask collections as lists of partitions. Dask itself schedules, moves and retries the work."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

Part = tuple[Any, ...]
"""The arguments for one partition, of which those that hold rows are delayed."""

_FAN_IN = 8
"""How many results one task combines."""


def is_dask(obj: Any) -> bool:
    """Whether `obj` is a Dask collection, found without importing Dask."""
    return hasattr(type(obj), "to_delayed")


def is_array(obj: Any) -> bool:
    """Whether `obj` is a Dask array, as opposed to a frame or a series."""
    return hasattr(type(obj), "numblocks")


def as_array(values: Any) -> Any:
    """An array in memory as a Dask array."""
    import dask.array

    return dask.array.asarray(values)


def row_chunks(collection: Any, axis: int) -> tuple[float, ...]:
    """The number of rows in each partition, or NaN where that is not known."""
    return collection.chunks[axis] if is_array(collection) else (math.nan,) * collection.npartitions


def partitions(collection: Any, axis: int, rows: Sequence[float], *, alone: bool) -> list[Any]:
    """Delayed partitions along `axis`. An array is cut into these `rows`, if all sizes are known.

    Only a collection that is `alone` is optimised, since that may join its partitions.
    """
    if not is_array(collection):
        return collection.to_delayed(optimize_graph=alone)
    axis %= collection.ndim
    chunks: dict[int, Any] = {i: -1 for i in range(collection.ndim) if i != axis}
    if not math.isnan(sum(rows) + collection.shape[axis]):
        chunks[axis] = tuple(rows)
    return list(collection.rechunk(chunks).to_delayed(optimize_graph=alone).ravel())


def _tasks(function: Callable[..., Any], parts: Sequence[Part]) -> list[Any]:
    import dask

    task = dask.delayed(function, name="regx", pure=False)
    return [task(*part) for part in parts]


def _fold(combine: Callable[[T, T], T], *items: T) -> T:
    return functools.reduce(combine, items)


def reduce(function: Callable[..., T], combine: Callable[[T, T], T], parts: Sequence[Part]) -> T:
    """Combine `function(*part)` over the parts, in order, as a tree. Only results travel."""
    level = _tasks(function, parts)
    while len(level) > 1:
        groups = [tuple(level[i : i + _FAN_IN]) for i in range(0, len(level), _FAN_IN)]
        level = _tasks(functools.partial(_fold, combine), groups)
    return level[0].compute()


def assemble(
    function: Callable[..., Sequence[Any]],
    parts: Sequence[Part],
    rows: Sequence[float],
    example: Any,
    count: int,
) -> list[Any]:
    """`count` lazy arrays (..., n) like the example, from the blocks of `function(*part)`."""
    import dask.array

    results = _tasks(function, parts)

    def whole(i: int) -> Any:
        blocks = [
            dask.array.from_delayed(
                operator.getitem(result, i), (*example.shape[:-1], size), meta=example
            )
            for result, size in zip(results, rows, strict=True)
        ]
        return dask.array.concatenate(blocks, axis=-1)

    return list(map(whole, range(count)))
