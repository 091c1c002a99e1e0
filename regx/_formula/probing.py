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

from .._inputs.columns import Column, is_device_array
from .._inputs.frames import index_of, is_default_index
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
    spread,
    take_rows,
    vectors_in,
    with_floats,
)

_SCATTERED = 32
"""Enough rows that a function which looks at other rows will hardly agree on them by chance."""


def call_unknown(function: Function, values: list[Any], index: Any) -> Any:
    """Call a function that regx knows nothing about."""
    size, gaps = len(index), gaps_in(values, len(index))
    try:
        result = call(function, _copies(values, size), size)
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
    return _with_unintended_gaps(function, values, result, gaps, index)


def _copies(values: list[Any], size: int) -> list[Any]:
    return map_vectors(lambda v: v if is_device_array(v) else v.copy(), values, size)


def _is_all_missing(result: Any, size: int) -> bool:
    if is_vector(result, size):
        return (gaps := gaps_in(result, size)) is not None and bool(gaps.all())
    is_plain = pd.api.types.is_scalar(result) or isinstance(result, np.ndarray)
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
    if (
        labels is None
        or len(labels) != size
        or labels.equals(index)
        or not is_default_index(labels)
    ):
        return result
    with contextlib.suppress(Exception):
        if _close(result, function(*_relabelled(values, size)), size):
            return result.set_axis(index)
    return result


def _relabelled(values: list[Any], size: int) -> list[Any]:
    return map_vectors(
        lambda v: v.reset_index(drop=True) if hasattr(v, "iloc") else v, values, size
    )


def _with_unintended_gaps(
    function: Function, values: list[Any], result: Any, gaps: np.ndarray, index: Any
) -> Any:
    """The result, missing where the function only took NaN for a value, as `NaN > 0` does.

    pandas' nullable dtypes tell: with them, a comparison is missing, but `fillna` still fills.
    """
    size, lacking = len(index), gaps_in(result, len(index))
    if not (filled := gaps if lacking is None else gaps & ~lacking).any():
        return result
    nullable = map_vectors(_nullable, values, size)
    try:
        still = gaps_in(function(*nullable), size)
    except Exception:
        still = gaps
    if still is None or not (wrong := filled & still).any():
        return result
    return spread(take_rows(result, np.flatnonzero(~wrong), size), ~wrong, index)


def _nullable(vector: Any) -> Any:
    if not isinstance(vector, pd.Series):
        return vector
    if vector.dtype.kind == "f":
        return vector.astype("Float32" if vector.dtype == np.float32 else "Float64")
    if isinstance(vector.dtype, pd.CategoricalDtype):
        vector = vector.astype(object)
    is_text = pd.api.types.infer_dtype(vector) in ("string", "empty")
    return vector.astype("string") if is_text else vector


def is_row_wise(function: Function, values: list[Any], result: Any, index: Any) -> bool:
    """Whether rows keep their values when they are scattered, alone, or among invented rows."""
    size = len(index)
    if not can_take_rows(values, size) or not can_take_rows(result, size):
        return False
    if any(
        is_device_array(v) and Column("number", v).is_traced
        for v in vectors_in([values, result], size)
    ):
        return False

    def run(given: list[Any], count: int) -> Any:
        if index.dtype.kind in "iu":  # In new rows, such labels may just be their positions.
            given = _relabelled(given, count)
        indexes = (v.index for v in vectors_in(given, count) if hasattr(v, "iloc"))
        return call_unknown(function, given, next(indexes, pd.RangeIndex(count)))

    def agrees(rows: np.ndarray) -> bool:
        try:
            again = run(take_rows(values, rows, size), len(rows))
        except Exception:
            return False
        return _close(take_rows(result, rows, size), again, len(rows))

    special = _special_rows([values, result], size)
    spread = np.linspace(0, size - 1, min(size, _SCATTERED)).astype(int)
    scattered = np.random.default_rng(0).permutation(np.union1d(special, spread))
    if not agrees(scattered) or not all(agrees(np.array([row])) for row in special):
        return False
    # Rows that are few or all alike would hide much, so others are invented.
    few, count = scattered[:4], 3 * len(scattered[:4])
    tripled, real = take_rows(values, np.repeat(few, 3), size), np.arange(1, count, 3)
    for invent in (_moved, _blanked):
        with contextlib.suppress(Exception):  # It may refuse rows that are not real.
            given = map_vectors(functools.partial(_invented, invent), tripled, count)
            among, alone = run(given, count), run(take_rows(given, np.array([2]), count), 1)
            if not _close(take_rows(result, few, size), take_rows(among, real, count), len(few)):
                return False
            if not _close(take_rows(among, np.array([2]), count), alone, 1):
                return False
    return True


def _special_rows(values: Any, size: int) -> np.ndarray:
    """The last row, the first with a gap, and the least and greatest of each vector."""
    rows = {size - 1}
    for vector in vectors_in(values, size):
        if isinstance(vector, pd.Series | np.ndarray) and vector.dtype.kind in "fiub":
            numbers = as_column(vector).values.reshape(size, -1)[:, 0].astype(float)
            rows.add(int(np.argmax(numbers)))  # A gap, if there is one.
            numbers = np.where(np.isnan(numbers), numbers[np.argmin(np.isnan(numbers))], numbers)
            rows |= {int(np.argmin(numbers)), int(np.argmax(numbers))}
    return np.array(sorted(rows))


def _invented(invent: Function, vector: Any) -> Any:
    """A vector in which the first and third of every three rows are changed."""
    if not isinstance(vector, pd.Series | np.ndarray) or vector.ndim > 1:
        return vector
    series = invent(pd.Series(vector), np.resize([-1, 0, 1], len(vector)))
    return series if isinstance(vector, pd.Series) else series.to_numpy()


def _moved(series: Any, steps: np.ndarray) -> Any:
    kind = series.dtype.kind
    if kind == "b":
        return series ^ (steps != 0)
    if kind in "Mm":
        return series + pd.to_timedelta(400 * steps, "D")
    if kind == "f":
        return (series * 2.0**steps + steps).astype(series.dtype)
    if kind in "iu" or isinstance(series.dtype, pd.PeriodDtype):
        return series + steps
    if isinstance(series.dtype, pd.CategoricalDtype):
        codes = (series.cat.codes + steps) % len(series.cat.categories)
        moved = pd.Series(pd.Categorical.from_codes(codes, dtype=series.dtype), series.index)
        return series.where(steps == 0, moved.array)
    return series.where(steps == 0, np.where(steps < 0, "!", "~"))


def _blanked(series: Any, steps: np.ndarray) -> Any:
    return series.where(steps == 0)


def _close(expected: Any, got: Any, size: int) -> bool:
    if _is_all_missing(expected, size) and _is_all_missing(got, size):
        return True
    first, second = vectors_in(expected, size), vectors_in(got, size)
    if not second and size == 1 and is_scalar(got):
        second = [[got]]
    return len(first) == len(second) and all(map(_close_vectors, first, second))


def _close_vectors(first: Any, second: Any) -> bool:
    a, b = map(_comparable, (first, second))
    if a.shape != b.shape or a.dtype.kind != "f" or b.dtype.kind != "f":
        return a.shape == b.shape and _as_text(a) == _as_text(b)
    # Vectorised functions may round differently at another length, so allow half the digits.
    tolerance = np.finfo(np.float32 if np.float32 in (a.dtype, b.dtype) else float).eps ** 0.5
    scale = np.max(abs(a), initial=0, where=np.isfinite(a))
    return np.allclose(a, b, rtol=0, atol=tolerance * scale, equal_nan=True)


def _comparable(vector: Any) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError):
        column = as_column(vector).on_host()
        if not column.is_coded:
            return column.values * 1.0
    return np.asarray(vector, object)


def _as_text(values: np.ndarray) -> list[Any]:
    return [None if is_scalar(v) and pd.isna(v) else str(v) for v in values.flat]
