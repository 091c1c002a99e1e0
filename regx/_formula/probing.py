"""Finding out what an unknown function does, by calling it again.

regx must know what it does with missing values, whether its integers overflow, and whether a row's
value depends on other rows.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import numpy as np
import pandas as pd

from .._backend import backend_of
from .._inputs.columns import is_device_array, is_known
from .._inputs.frames import index_of, is_default_index
from .gaps import mistaken_gaps
from .values import as_column
from .vectors import (
    Function,
    call,
    call_on_present,
    can_take_rows,
    gaps_in,
    is_integer,
    is_scalar,
    is_vector,
    map_vectors,
    numbers_of,
    spread,
    take_rows,
    vectors_in,
    with_floats,
)

_SCATTERED = 32
"""Enough rows that a function which looks at other rows will hardly agree on them by chance."""
_STEPS = (-1, 0, 2)
"""How a row is changed before and after itself. They do not cancel, so a running sum shows them."""


def call_unknown(function: Function, values: list[Any], index: Any, *, copy: bool = True) -> Any:
    """Call a function that regx knows nothing about. It gets a `copy`, which it may change."""
    size, gaps = len(index), gaps_in(values, len(index))
    try:
        result = call(function, _copies(values, size) if copy else values, size)
    except Exception:
        if gaps is None:
            with contextlib.suppress(Exception):  # JAX's functions refuse a series.
                return function(*map_vectors(np.array, values, size))
            raise
        result = np.nan
    if gaps is not None and _is_all_missing(result, size):
        return call_on_present(function, values, index)
    result = _without_overflow(function, values, result, size)
    result = _with_fresh_labels_replaced(function, values, result, index)
    labels = index_of(result)
    if gaps is None or not is_vector(result, size) or not (labels is None or labels.equals(index)):
        return result
    if (wrong := mistaken_gaps(function, values, result, size)) is None:
        return result
    return spread(take_rows(result, np.flatnonzero(~wrong), size), ~wrong, index)


def _copies(values: list[Any], size: int) -> list[Any]:
    return map_vectors(lambda v: v if is_device_array(v) else v.copy(), values, size)


def _is_all_missing(result: Any, size: int) -> bool:
    if is_vector(result, size):
        return (gaps := gaps_in(result, size)) is not None and bool(gaps.all())
    is_plain = isinstance(result, np.ndarray) or (is_scalar(result) and not is_device_array(result))
    return is_plain and bool(np.all(pd.isna(result)))


def _without_overflow(function: Function, values: list[Any], result: Any, size: int) -> Any:
    """The result from floats, if it is too large for the integers that were given."""
    if any(map(is_integer, vectors_in(values, size))):
        with contextlib.suppress(Exception):
            floats = function(*with_floats(values, size))
            exact, rounded = np.asarray(result, float), np.asarray(floats, float)
            if (rounded >= 2.0**63).any() or (rounded <= -(2.0**63)).any():
                return result if np.allclose(exact, rounded, equal_nan=True) else floats
    return result


def _with_fresh_labels_replaced(
    function: Function, values: list[Any], result: Any, index: Any
) -> Any:
    """A series that the function built with the default index, given the rows' own instead.

    If the function gives other values when the rows have the default index, it reads the labels.
    """
    labels, size = index_of(result), len(index)
    is_fresh = labels is not None and len(labels) == size and is_default_index(labels)
    if not is_fresh or labels.equals(index):
        return result
    with contextlib.suppress(Exception):
        again = function(*take_rows(values, np.arange(size), size, labels))
        if _close(_comparable(result, size), _comparable(again, size)):
            return result.set_axis(index)
    return result


def is_row_wise(function: Function, values: list[Any], result: Any, index: Any) -> bool:
    """Whether rows keep their values when they are scattered, alone, or among invented rows."""
    size = len(index)
    if not can_take_rows(values, size) or not can_take_rows(result, size):
        return False
    vectors = vectors_in([values, result], size)
    if not all(is_known(vector) for vector in vectors if is_device_array(vector)):
        return False

    def labels(rows: np.ndarray) -> Any:
        # In new rows, labels that are integers may just be their positions.
        return pd.RangeIndex(len(rows)) if index.dtype.kind in "iu" else index[rows]

    def run(given: list[Any], labels: Any) -> list[np.ndarray]:
        return _comparable(call_unknown(function, given, labels, copy=False), len(labels))

    special = _special_rows(vectors, size)
    rows = np.union1d(special, np.arange(0, size, 1 + size // _SCATTERED))
    rows = np.r_[rows[1::2], rows[::2][::-1]]
    expected = _comparable(take_rows(result, rows, size, pd.RangeIndex(len(rows))), len(rows))
    for places in (np.arange(len(rows)), *(np.flatnonzero(rows == row) for row in special)):
        own = labels(rows[places])
        try:
            again = run(take_rows(values, rows[places], size, own), own)
        except Exception:
            return False
        if not _close([part[places] for part in expected], again):
            return False
    # Rows that are few or all alike would hide much, so others are put before and after each.
    tripled = np.repeat(rows[:4], 3)
    own, one = labels(tripled), labels(tripled[:1])
    for invent in (_moved, _blanked):
        with contextlib.suppress(Exception):  # It may refuse rows that are not real.
            given = take_rows(values, tripled, size, own)
            given = map_vectors(functools.partial(_invented, invent), given, len(own))
            third = take_rows(given, np.array([2]), len(own), one)
            among = run(given, own)
            if not _close([part[:4] for part in expected], [part[1::3] for part in among]):
                return False
            if invent is _blanked and not _close([part[2:3] for part in among], run(third, one)):
                return False
    return True


def _special_rows(vectors: list[Any], size: int) -> list[int]:
    """The last row and, for each vector of numbers, its least, its greatest and its first gap."""
    rows = {size - 1}
    for vector in vectors:
        vector = backend_of(vector).to_numpy(vector) if is_device_array(vector) else vector
        if (numbers := numbers_of(vector)) is not None:
            numbers = numbers.reshape(size, -1)[:, 0]
            rows.add(first := int(np.argmax(numbers)))
            if np.isnan(numbers[first]):
                numbers = np.nan_to_num(numbers, nan=numbers[np.argmin(np.isnan(numbers))])
            rows |= {int(np.argmin(numbers)), int(np.argmax(numbers))}
    return sorted(rows)


def _invented(invent: Function, vector: Any) -> Any:
    """A vector in which the first and third of every three rows are changed."""
    if is_device_array(vector):
        backend = backend_of(vector)
        changed = _invented(invent, backend.to_numpy(vector))
        return backend.convert(changed, None, backend.device(vector))
    if not isinstance(vector, pd.Series | np.ndarray) or vector.ndim > 1:
        return vector
    numbers, steps = numbers_of(vector), np.resize(_STEPS, len(vector))
    changed = invent(pd.Series(vector) if numbers is None else numbers, steps)
    return pd.Series(changed, vector.index) if isinstance(vector, pd.Series) else np.array(changed)


def _moved(values: Any, steps: np.ndarray) -> Any:
    """Values below and above the real ones. `values` is NumPy's numbers, or else a series."""
    kind = values.dtype.kind
    if kind == "b":
        return values ^ (steps != 0)
    if kind in "Mm":
        return values + pd.to_timedelta(400 * steps, "D")
    if kind == "f":
        return (values * 2.0**steps + steps).astype(values.dtype)
    if kind in "iu" or isinstance(values.dtype, pd.PeriodDtype):
        return values + steps
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes = (values.array.codes + steps) % len(values.cat.categories)
        return values.where(steps == 0, pd.Categorical.from_codes(codes, dtype=values.dtype))
    return values.where(steps == 0, np.where(steps < 0, "!", "~"))


def _blanked(values: Any, steps: np.ndarray) -> Any:
    is_numbers = isinstance(values, np.ndarray)
    return np.where(steps == 0, values, np.nan) if is_numbers else values.where(steps == 0)


def _comparable(result: Any, size: int) -> list[np.ndarray]:
    """The vectors in a result, as floats or as text. A gap is NaN or None."""

    def convert(vector: Any) -> np.ndarray:
        try:
            column = as_column(vector).on_host()
        except (TypeError, ValueError):  # Such as the lists that `str.split` gives.
            return np.array(list(map(str, vector)), object)
        if not column.is_coded:
            return column.values * 1.0
        return np.array([*map(str, column.levels), None], object)[column.values]

    return list(map(convert, vectors_in(result, size)))


def _close(expected: list[np.ndarray], got: list[np.ndarray]) -> bool:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        if a.shape != b.shape or a.dtype.kind != "f" or b.dtype.kind != "f":
            return a.tolist() == b.tolist() or bool(pd.isna(a).all() and pd.isna(b).all())
        if (equal := (a == b) | (np.isnan(a) & np.isnan(b))).all():
            return True
        # Vectorised functions may round differently at another length, so allow half the digits.
        tolerance = max(np.finfo(a.dtype).eps, np.finfo(b.dtype).eps) ** 0.5
        scale = np.max(abs(a), initial=0, where=np.isfinite(a))
        return bool((equal | (abs(a - b) <= tolerance * scale)).all())

    return len(expected) == len(got) and all(map(close, expected, got))
