"""Reading and writing one entry of each problem of a batch, as a search does at every step.

On one small NumPy problem, indexing is several times as fast as the standard's functions.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._backend.dispatch import backend_of, namespace
from .._backend.records import Array

T = TypeVar("T")


def first(flags: Array) -> Array:
    """The position of the first true element along the last axis, or 0 if there is none."""
    if type(flags) is np.ndarray:
        return flags.argmax(-1)
    xp = namespace(flags)
    return xp.argmax(xp.astype(flags, xp.int8), axis=-1)


def pick(array: Array, index: Array) -> Array:
    """For each problem, the entry or row `index` (...) along the axis that follows the batch."""
    if isinstance(index, np.integer):
        return array[index]
    backend, core = backend_of(array), array.ndim - index.ndim
    xp = backend.xp
    taken = xp.take_along_axis(array, xp.reshape(index, (*index.shape, *[1] * core)), axis=-core)
    return xp.squeeze(taken, axis=-core)


def one_hot(index: Array, live: Array, count: int) -> Array:
    """(..., count): true at `index` for the problems that are `live`."""
    if isinstance(index, np.integer):
        flags = np.zeros(count, bool)
        flags[index] = live
        return flags
    backend = backend_of(index)
    position = backend.xp.arange(count, device=backend.device(index))
    return (position == index[..., None]) & live[..., None]


def put(record: Array, place: Array, values: Array) -> Array:
    """`record` (..., S), which is used up, with `values` (...) at one `place` for all problems."""
    if type(record) is np.ndarray:
        record[..., place] = values
        return record
    backend = backend_of(record)
    here = backend.xp.arange(record.shape[-1], device=backend.device(record)) == place
    return backend.xp.where(here, values[..., None], record)


def subtract_outer(matrix: Array, left: Array, right: Array) -> Array:
    """`matrix` (..., r, c) less the outer product of `left` (..., r) and `right` (..., c)."""
    if type(left) is np.ndarray and left.ndim == 1:
        product = np.dot(left[:, None], right[None])
        return np.subtract(matrix, product, out=product)
    return matrix - left[..., None] * right[..., None, :]


def take(array: Array, positions: Any, axis: int = -1) -> Array:
    """The entries at positions that are known on the host."""
    backend = backend_of(array)
    index = backend.asarray(np.asarray(positions, np.int32), array, backend.xp.int32)
    return backend.xp.take(array, index, axis=axis)


def for_each_problem(function: Callable[..., T], arrays: tuple[Any, ...]) -> T:
    """Call a search on chunks of the batch, `vmap`'s axes included. It has no derivative."""
    backend = backend_of(arrays)

    def chunks(arrays: tuple[Any, ...]) -> Any:
        if arrays[0].nobs.ndim == 0:
            return function(*arrays)
        return backend.map_problems(lambda some: function(*some), arrays)

    return backend.with_derivative(
        lambda *arrays: backend.batched(chunks, arrays), lambda result, *_: result, *arrays
    )
