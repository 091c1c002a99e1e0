"""Telling a function that fills a gap from one that takes NaN for a value, as `NaN > 0` does.

The function is called again with pandas' nullable dtypes, in which a comparison is missing but
`fillna` still fills. Those dtypes become NaN again in NumPy, so that route is tested separately.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import pandas as pd

from .._backend import backend_of
from .._inputs.columns import is_device_array, union
from .values import as_column
from .vectors import Function, gaps_in, map_vectors, vectors_in

_STAND_INS = (0, *(sign * size for sign in (-1, 1) for size in (0.1, 1, 10, 1e3, 1e20, 1e30)))
"""Numbers on both sides of any cutoff, and within float32."""


def mistaken_gaps(
    function: Function, values: list[Any], result: Any, size: int
) -> np.ndarray | None:
    """The rows where a vector lacks a value, and the `result` has one only by mistake."""
    gaps, lacking = gaps_in(values, size), gaps_in(result, size)
    if gaps is None or not (filled := gaps if lacking is None else gaps & ~lacking).any():
        return None
    try:
        wrong = gaps_in(function(*map_vectors(_nullable, values, size)), size)
    except Exception:
        return filled
    for vector in vectors_in(values, size):
        own = gaps_in(vector, size)
        if own is not None and (own & filled if wrong is None else own & filled & ~wrong).any():
            wrong = union(wrong, own & _reads_nan(function, values, result, vector, size))
    return None if wrong is None else union(wrong & filled)


def _nullable(vector: Any) -> Any:
    if not isinstance(vector, pd.Series):
        return vector
    if vector.dtype.kind == "f":
        return _Nullable(vector.astype("Float32" if vector.dtype == np.float32 else "Float64"))
    if isinstance(vector.dtype, pd.CategoricalDtype):
        vector = vector.astype(object)
    is_text = pd.api.types.infer_dtype(vector) in ("string", "empty")
    return vector.astype("string") if is_text else vector


class _Nullable(pd.Series):
    """A series in which `np.isnan` finds the gaps. On nullable dtypes, it is missing there."""

    @property
    def _constructor(self) -> type[_Nullable]:
        return type(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if ufunc in (np.isnan, np.isfinite):
            return ufunc(pd.Series(self.to_numpy(float, na_value=np.nan), self.index))
        return super().__array_ufunc__(ufunc, method, *inputs, **options)


class _Watched(_Nullable):
    """A series whose gaps raise if they are compared as NaN or NaT, in pandas or in NumPy."""

    @property
    def dt(self) -> _WatchedDates:
        return _WatchedDates(pd.Series(self))

    def to_numpy(self, dtype: Any = None, *args: Any, **options: Any) -> np.ndarray:
        if args or "na_value" in options or not self.hasnans:
            return super().to_numpy(dtype, *args, **options)
        return np.asarray(super().to_numpy(object, na_value=pd.NA), dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self.to_numpy(dtype)

    def _compare(self, name: str, other: Any) -> Any:
        result = getattr(super(), name)(other)
        if result.dtype == bool and self.hasnans:
            bool(pd.NA)  # This raises the error that a comparison in NumPy would.
        return result


class _WatchedDates:
    """The accessor `dt`, whose parts, such as the year, are watched too."""

    def __init__(self, series: pd.Series) -> None:
        self._accessor = series.dt

    def __getattr__(self, name: str) -> Any:
        part = getattr(self._accessor, name)
        return _Watched(part) if isinstance(part, pd.Series) else part


for _name in ("__lt__", "__le__", "__gt__", "__ge__", "__eq__", "__ne__"):
    setattr(_Watched, _name, functools.partialmethod(_Watched._compare, _name))


def _reads_nan(function: Function, values: list[Any], result: Any, vector: Any, size: int) -> Any:
    """For each row, whether the function would take a gap in this `vector` for a value."""

    def call_with(substitute: Any) -> Any:
        return function(*map_vectors(lambda v: substitute if v is vector else v, values, size))

    compares = False
    if isinstance(vector, pd.Series):
        try:
            call_with(_Watched(_nullable(vector)))
            return False
        except Exception as error:  # NumPy also refuses pd.NA in `log` or `isnan`.
            compares = "NA is ambiguous" in str(error)
    try:
        alike = np.array([_equal_rows(call_with(v), result) for v in _stand_ins(vector)])
    except Exception:
        return compares
    # A fill gives what one number gives, and perhaps its negative. A comparison gives what a whole
    # range does. If all numbers give the same, the row does not use this vector.
    count = alike.sum(axis=0)
    return count > 0 if compares else (count > 2) & (count < len(alike))


def _stand_ins(vector: Any) -> list[Any]:
    """A vector of numbers with its gaps set to each of several values."""
    column = as_column(vector).on_host()
    if column.kind != "number":
        raise TypeError("only numbers have stand-ins")
    gaps = np.isnan(column.values)
    numbers = np.array(_STAND_INS)
    if not gaps.all():
        numbers = np.union1d(numbers, np.quantile(column.values[~gaps], [0.1, 0.3, 0.5, 0.7, 0.9]))
    filled = [np.where(gaps, number, column.values) for number in numbers]
    if is_device_array(vector):
        return [backend_of(vector).asarray(v, vector) for v in filled]
    return [pd.Series(v, vector.index) for v in filled] if isinstance(vector, pd.Series) else filled


def _equal_rows(a: Any, b: Any) -> np.ndarray:
    columns = (as_column(vector).on_host() for vector in (a, b))
    a, b = (
        np.array([*c.levels, None], object)[c.values] if c.is_coded else c.values for c in columns
    )
    return (a == b).reshape(len(a), -1).all(axis=1)
