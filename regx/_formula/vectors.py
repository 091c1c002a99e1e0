"""The series and arrays in what Python code takes and gives, nested in lists, tuples and dicts."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._inputs.columns import Column, is_device_array, union
from .._inputs.columns import take as take_from
from .values import as_column

Function = Callable[..., Any]

_ARRAYS = (pd.Series, pd.DataFrame, pd.Index, np.ndarray, pd.api.extensions.ExtensionArray)


def is_vector(value: Any, size: int) -> bool:
    if isinstance(value, _ARRAYS) or is_device_array(value):
        return value.shape[:1] == (size,)
    return isinstance(value, list) and len(value) == size and all(map(is_scalar, value[:1]))


def is_scalar(value: Any) -> bool:
    return value.ndim == 0 if hasattr(value, "ndim") else pd.api.types.is_scalar(value)


def _leaves(value: Any, size: int) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict) and not is_vector(value, size):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, size)
    else:
        yield value


def vectors_in(value: Any, size: int) -> list[Any]:
    return [leaf for leaf in _leaves(value, size) if is_vector(leaf, size)]


def map_vectors(function: Function, value: Any, size: int) -> Any:
    """Nested lists, tuples and dicts, with a function applied to each vector of `size` rows."""
    if is_vector(value, size):
        return function(value)
    if isinstance(value, dict):
        return {key: map_vectors(function, item, size) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_vectors(function, item, size) for item in value)
    return value


def is_summary(value: Any, size: int) -> bool:
    """Whether a result is numbers or arrays, none of which has a value for each row."""
    return all(
        is_scalar(leaf)
        or isinstance(leaf, set | frozenset)
        or (isinstance(leaf, _ARRAYS) and not is_vector(leaf, size))
        for leaf in _leaves(value, size)
    )


def can_take_rows(value: Any, size: int) -> bool:
    """Whether some rows of a value can be taken, as they cannot of a `GroupBy`."""
    leaves = list(_leaves(value, size))
    known = all(is_scalar(v) or isinstance(v, _ARRAYS) or is_vector(v, size) for v in leaves)
    return known and any(is_vector(leaf, size) for leaf in leaves)


def numbers_of(vector: Any) -> np.ndarray | None:
    """The NumPy array of numbers that a vector is or holds, on which work is quicker."""
    if type(vector) not in (pd.Series, np.ndarray):
        return None
    if not isinstance(dtype := vector.dtype, np.dtype) or dtype.kind not in "fiub":
        return None
    return vector if type(vector) is np.ndarray else vector.values


def take_rows(values: Any, rows: np.ndarray, size: int, index: Any = None) -> Any:
    """The chosen rows of each vector. Series get this `index`, or else keep their labels."""

    def take(vector: Any) -> Any:
        if isinstance(vector, list):
            return [vector[j] for j in rows.tolist()]
        if not isinstance(vector, pd.Series | pd.DataFrame):
            return take_from(vector, rows) if is_device_array(vector) else vector[rows]
        if index is not None and (numbers := numbers_of(vector)) is not None:
            return pd.Series(numbers[rows], index, copy=False)
        return vector.iloc[rows] if index is None else vector.iloc[rows].set_axis(index)

    return map_vectors(take, values, size)


def gaps_in(values: Any, size: int) -> np.ndarray | None:
    def gaps(vector: Any) -> np.ndarray | None:
        if (numbers := numbers_of(vector)) is not None or is_device_array(vector):
            return Column("number", vector if numbers is None else numbers).gaps()
        mask = np.asarray(pd.isna(pd.Series(vector) if isinstance(vector, list) else vector))
        return np.asarray(mask.reshape(size, -1).any(axis=1)) if mask.any() else None

    return union(*map(gaps, vectors_in(values, size)))


def spread(value: Any, present: np.ndarray, index: Any) -> Any:
    """The values of the `present` rows, with the other rows missing."""
    positions = np.where(present, np.cumsum(present) - 1, -1)

    def spread(vector: Any) -> Any:
        if isinstance(vector, pd.DataFrame | list) or vector.dtype == object:
            table = vector if hasattr(vector, "iloc") else pd.Series(list(vector), dtype=object)
            return table.reset_index(drop=True).reindex(positions).set_axis(index)
        column = as_column(vector).gather(positions)
        is_plain = column.values.ndim > 1 or is_device_array(column.values)
        return column.values if is_plain else column.to_series(index)

    return map_vectors(spread, value, int(present.sum()))


def is_integer(vector: Any) -> bool:
    return isinstance(vector, pd.Series | np.ndarray) and vector.dtype.kind in "iu"


def with_floats(values: Any, size: int) -> Any:
    return map_vectors(lambda v: v.astype(float) if is_integer(v) else v, values, size)


def call(function: Function, values: list[Any], size: int) -> Any:
    """Call a function. If it refuses integers, as in `k ** -1`, give it floats."""
    try:
        return function(*values)
    except (TypeError, ValueError):
        if any(map(is_integer, vectors_in(values, size))):
            with contextlib.suppress(TypeError, ValueError):
                return function(*with_floats(values, size))
        raise


def call_on_present(function: Function, values: list[Any], index: Any) -> Any:
    """Call a function of each row on the rows that lack nothing. In the others it is missing."""
    size = len(index)
    if (gaps := gaps_in(values, size)) is None:
        return call(function, values, size)
    rows = np.flatnonzero(~gaps)
    return spread(call(function, take_rows(values, rows, size), len(rows)), ~gaps, index)
