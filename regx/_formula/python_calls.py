"""Calls from a formula into pandas, NumPy and the user's functions.

Of an unknown function, regx must find out what it does with missing values, whether its integers
overflow, and whether a row's value depends on other rows. It finds out by calling it again.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from .._inputs.columns import Column, is_device_array, to_column, union
from .._inputs.frames import is_default_index, matching_rows

Function = Callable[..., Any]

_SCATTERED = 32
"""Enough rows that a function which looks at other rows will hardly agree on them by chance."""
_ARRAYS = (pd.Series, pd.DataFrame, pd.Index, np.ndarray, pd.api.extensions.ExtensionArray)


def _is_vector(value: Any, size: int) -> bool:
    if isinstance(value, _ARRAYS) or is_device_array(value):
        return value.shape[:1] == (size,)
    return isinstance(value, list) and len(value) == size and all(map(_is_scalar, value[:1]))


def _is_scalar(value: Any) -> bool:
    return pd.api.types.is_scalar(value) or getattr(value, "ndim", None) == 0


def _leaves(value: Any, size: int) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict) and not _is_vector(value, size):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item, size)
    else:
        yield value


def _vectors(value: Any, size: int) -> list[Any]:
    return [leaf for leaf in _leaves(value, size) if _is_vector(leaf, size)]


def _map(function: Function, value: Any, size: int) -> Any:
    """Nested lists, tuples and dicts, with a function applied to each vector of `size` rows."""
    if _is_vector(value, size):
        return function(value)
    if isinstance(value, dict):
        return {key: _map(function, item, size) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_map(function, item, size) for item in value)
    return value


def is_summary(value: Any, size: int) -> bool:
    """Whether a result is numbers or arrays, none of which has a value for each row."""
    return all(
        _is_scalar(leaf)
        or isinstance(leaf, set | frozenset)
        or (isinstance(leaf, _ARRAYS) and not _is_vector(leaf, size))
        for leaf in _leaves(value, size)
    )


def has_rows(value: Any, size: int) -> bool:
    """Whether some rows of a value can be taken, as they cannot of a `GroupBy`."""
    leaves = list(_leaves(value, size))
    known = all(_is_scalar(v) or isinstance(v, _ARRAYS) or _is_vector(v, size) for v in leaves)
    return known and any(_is_vector(leaf, size) for leaf in leaves)


def _take(values: Any, rows: np.ndarray, size: int) -> Any:
    def take(vector: Any) -> Any:
        if isinstance(vector, list):
            return [vector[j] for j in rows.tolist()]
        if is_device_array(vector):
            return Column("number", vector).take(rows).values
        return vector.iloc[rows] if hasattr(vector, "iloc") else vector[rows]

    return _map(take, values, size)


def _gaps(values: Any, size: int) -> np.ndarray | None:
    def gaps(vector: Any) -> np.ndarray | None:
        if is_device_array(vector):
            return Column("number", vector).gaps()
        mask = np.asarray(pd.isna(pd.Series(vector) if isinstance(vector, list) else vector))
        return mask.reshape(size, -1).any(axis=1) if mask.any() else None

    return union(*map(gaps, _vectors(values, size)))


def as_column(value: Any, what: str) -> Column:
    """A vector or a matrix as a column."""
    if getattr(value, "ndim", 1) == 2 and not is_device_array(value):
        floats = value.to_numpy(float, na_value=np.nan) if hasattr(value, "iloc") else value
        return Column("number", np.asarray(floats, float))
    return to_column(value, what)


def _spread(value: Any, present: np.ndarray, index: Any) -> Any:
    """The values of the `present` rows, with the other rows missing."""
    positions = np.where(present, np.cumsum(present) - 1, -1)

    def spread(vector: Any) -> Any:
        if isinstance(vector, pd.DataFrame | list) or vector.dtype == object:
            table = vector if hasattr(vector, "iloc") else pd.Series(list(vector), dtype=object)
            return table.reset_index(drop=True).reindex(positions).set_axis(index)
        column = as_column(vector, "the result").gather(positions)
        is_plain = column.values.ndim > 1 or is_device_array(column.values)
        return column.values if is_plain else column.to_series(index)

    return _map(spread, value, int(present.sum()))


def _is_integer(vector: Any) -> bool:
    return isinstance(vector, pd.Series | np.ndarray) and vector.dtype.kind in "iu"


def _with_floats(values: Any, size: int) -> Any:
    return _map(lambda v: v.astype(float) if _is_integer(v) else v, values, size)


def call(function: Function, values: list[Any], size: int) -> Any:
    """Call a function. If it refuses integers, as in `k ** -1`, give it floats."""
    try:
        return function(*values)
    except (TypeError, ValueError):
        if any(map(_is_integer, _vectors(values, size))):
            with contextlib.suppress(TypeError, ValueError):
                return function(*_with_floats(values, size))
        raise


def call_on_present(function: Function, values: list[Any], index: Any) -> Any:
    """Call a function of each row on the rows that lack nothing. In the others it is missing."""
    size = len(index)
    if (gaps := _gaps(values, size)) is None:
        return call(function, values, size)
    rows = np.flatnonzero(~gaps)
    return _spread(call(function, _take(values, rows, size), len(rows)), ~gaps, index)


def in_row_order(result: Any, index: Any) -> Any:
    """A series with the labels of the rows in another order, as `groupby` gives, put in theirs."""
    if not isinstance(result, pd.Series | pd.DataFrame) or len(result) != len(index):
        return result
    labels = result.index
    if labels is index or labels.equals(index):
        return result
    if labels.nlevels > index.nlevels:
        labels = labels.droplevel(list(range(labels.nlevels - index.nlevels)))
    if labels.equals(index) and index.is_unique:
        return result.set_axis(index)
    is_fresh = labels is result.index and is_default_index(labels)
    if labels.nlevels < index.nlevels or not labels.isin(index).all():
        return result.set_axis(index) if is_fresh else result
    if index.is_unique and labels.is_unique and not is_fresh:
        return result.iloc[labels.get_indexer(index)].set_axis(index)
    return result.iloc[matching_rows(labels, index, "its result")].set_axis(index)


def call_unknown(function: Function, values: list[Any], index: Any) -> Any:
    """Call a function that regx knows nothing about."""
    size, gaps = len(index), _gaps(values, len(index))
    try:
        result = call(function, _copies(values, size), size)
    except Exception:
        if gaps is None:
            with contextlib.suppress(Exception):  # JAX's functions refuse a series.
                return function(*_map(np.array, values, size))
            raise
        result = np.nan
    if gaps is not None and _is_all_missing(result, size):
        return call_on_present(function, values, index)
    result = in_row_order(_without_overflow(function, values, result, size), index)
    if gaps is None or not _is_vector(result, size):
        return result
    return _with_unintended_gaps(function, values, result, gaps, index)


def _copies(values: list[Any], size: int) -> list[Any]:
    return _map(lambda v: v if is_device_array(v) else v.copy(), values, size)


def _is_all_missing(result: Any, size: int) -> bool:
    if _is_vector(result, size):
        return (gaps := _gaps(result, size)) is not None and bool(gaps.all())
    is_plain = pd.api.types.is_scalar(result) or isinstance(result, np.ndarray)
    return is_plain and bool(np.all(pd.isna(result)))


def _without_overflow(function: Function, values: list[Any], result: Any, size: int) -> Any:
    """The result from floats, if it is too large for the integers that were given."""
    if any(map(_is_integer, _vectors(values, size))):
        with contextlib.suppress(Exception):
            floats = function(*_with_floats(values, size))
            exact, rounded = np.asarray(result, float), np.asarray(floats, float)
            if (rounded >= 2.0**63).any() or (rounded <= -(2.0**63)).any():
                return result if np.allclose(exact, rounded, equal_nan=True) else floats
    return result


def _with_unintended_gaps(
    function: Function, values: list[Any], result: Any, gaps: np.ndarray, index: Any
) -> Any:
    """The result, missing where the function only took NaN for a value, as `NaN > 0` does.

    pandas' nullable dtypes tell: with them, a comparison is missing, but `fillna` still fills.
    """
    size, lacking = len(index), _gaps(result, len(index))
    if not (filled := gaps if lacking is None else gaps & ~lacking).any():
        return result
    nullable = _map(_nullable, values, size)
    try:
        still = _gaps(in_row_order(function(*nullable), index), size)
    except Exception:
        still = gaps
    if still is None or not (wrong := filled & still).any():
        return result
    return _spread(_take(result, np.flatnonzero(~wrong), size), ~wrong, index)


def _nullable(vector: Any) -> Any:
    if not isinstance(vector, pd.Series | pd.DataFrame):
        return vector
    if isinstance(getattr(vector, "dtype", None), pd.CategoricalDtype):
        vector = vector.astype(object)
    return vector.convert_dtypes(convert_integer=False)


def is_row_wise(function: Function, values: list[Any], result: Any, index: Any) -> bool:
    """Whether rows keep their values when they are scattered, alone, or among invented rows."""
    size = len(index)
    if not has_rows(values, size) or not has_rows(result, size):
        return False
    if any(
        is_device_array(v) and Column("number", v).is_traced
        for v in _vectors([values, result], size)
    ):
        return False

    def run(given: list[Any], count: int) -> Any:
        labels = pd.RangeIndex(count)
        if index.dtype.kind in "iu":  # In new rows, such labels may just be their positions.
            given = _map(lambda v: v.set_axis(labels) if hasattr(v, "iloc") else v, given, count)
        labels = next((v.index for v in _vectors(given, count) if hasattr(v, "iloc")), labels)
        return call_unknown(function, given, labels)

    def agrees(rows: np.ndarray) -> bool:
        try:
            again = run(_take(values, rows, size), len(rows))
        except Exception:
            return False
        return _close(_take(result, rows, size), again, len(rows))

    special = _special_rows([values, result], size)
    spread = np.linspace(0, size - 1, min(size, _SCATTERED)).astype(int)
    scattered = np.random.default_rng(0).permutation(np.union1d(special, spread))
    if not agrees(scattered) or not all(agrees(np.array([row])) for row in special):
        return False
    # Rows that are few or all alike would hide much, so others are invented.
    few, count = scattered[:4], 3 * len(scattered[:4])
    tripled, real = _take(values, np.repeat(few, 3), size), np.arange(1, count, 3)
    for invent in (_moved, _blanked):
        with contextlib.suppress(Exception):  # It may refuse rows that are not real.
            given = _map(functools.partial(_invented, invent), tripled, count)
            among, alone = run(given, count), run(_take(given, np.array([2]), count), 1)
            if not _close(_take(result, few, size), _take(among, real, count), len(few)):
                return False
            if not _close(_take(among, np.array([2]), count), alone, 1):
                return False
    return True


def _special_rows(values: Any, size: int) -> np.ndarray:
    """The last row, the first with a gap, and the least and greatest of each vector."""
    rows = {size - 1}
    for vector in _vectors(values, size):
        if isinstance(vector, pd.Series | np.ndarray) and vector.dtype.kind in "fiub":
            numbers = as_column(vector, "x").values.reshape(size, -1)[:, 0].astype(float)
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
    first, second = _vectors(expected, size), _vectors(got, size)
    if not second and size == 1 and _is_scalar(got):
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
        column = as_column(vector, "x").on_host()
        if not column.is_coded:
            return column.values * 1.0
    return np.asarray(vector, object)


def _as_text(values: np.ndarray) -> list[Any]:
    return [None if _is_scalar(v) and pd.isna(v) else str(v) for v in values.flat]


def is_lookup(result: Any, index: Any) -> bool:
    """Whether a result is a table by other labels, such as group means, of any length."""
    return isinstance(result, pd.Series | pd.DataFrame) and not result.index.equals(index)


def fills_gaps(values: list[Any], result: Any, size: int) -> bool:
    """Whether a result has a value in a row where an argument lacks one."""
    before, after = _gaps(values, size), _gaps(result, size)
    return before is not None and (after is None or bool((before & ~after).any()))


def is_numeric_series(result: Any) -> bool:
    """Whether a result is a series, or a vector on a device, of numbers or booleans."""
    if not isinstance(result, pd.Series):
        return is_device_array(result) and result.ndim in (1, 2)
    if result.dtype != object:
        return result.dtype.kind in "fiub"
    return pd.api.types.infer_dtype(result) in (
        "boolean",
        "integer",
        "floating",
        "mixed-integer-float",
    )
