"""One column of any frame library, reduced to NumPy numbers or to codes and their levels."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np

Kind = Literal["number", "boolean", "time", "text", "category"]
RowIndex = np.ndarray | slice
"""A choice of rows: a mask, positions, or `EVERY_ROW`, which copies nothing."""
EVERY_ROW = slice(None)


class Column(NamedTuple):
    """The values of a column, with NaN or the code -1 where one is missing."""

    kind: Kind
    values: np.ndarray
    """Numbers, 0 and 1, days, or positions in `levels`. A basis such as `poly` is (n, c)."""
    levels: Sequence[Any] = ()
    declared: bool = False
    """Whether the levels were stated, rather than found in the rows."""
    contrasts: Any = None
    times: Any = None
    """The pandas array of dates or durations that `values` counts in days."""

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "category")

    def gaps(self) -> np.ndarray | None:
        """The rows that lack a value, or None if no row does."""
        if not self.is_coded and self.values.dtype.kind != "f":
            return None
        mask = self.values < 0 if self.is_coded else np.isnan(self.values)
        if not mask.any():
            return None
        return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))

    def take(self, rows: RowIndex) -> Column:
        times = None if self.times is None else self.times[rows]
        return self._replace(values=self.values[rows], times=times)


def size_of(rows: RowIndex, count: int) -> int:
    """How many rows a mask, or `EVERY_ROW`, chooses among `count`."""
    return count if isinstance(rows, slice) else int(np.count_nonzero(rows))


def frame_library(obj: object) -> str | None:
    """The frame library that an object comes from, found without importing any."""
    cls: Any = type(obj)
    return _library(cls)


@functools.lru_cache(maxsize=64)
def _library(cls: Any) -> str | None:
    roots = (base.__module__.partition(".")[0] for base in cls.__mro__)
    return next((root for root in roots if root in ("pandas", "polars", "pyarrow")), None)


def to_column(values: Any, what: str) -> Column:
    """Read a series, an array or a list. `what` names it in errors."""
    library = frame_library(values)
    if library == "polars":
        return _from_polars(values, what)
    if library == "pyarrow":
        return _from_arrow(values, what)
    if library == "pandas":
        return _from_pandas(values, what)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    array = np.asarray(values)
    if array.dtype.kind in "fiub":
        return _from_numbers(array)
    # NumPy would turn a NaN in a list of text into the level "nan".
    return _from_pandas(values if isinstance(values, list | tuple) else array, what)


def to_labels(column: Column) -> Column:
    """The column as a factor, with a level for each distinct value."""
    if column.is_coded:
        return column._replace(kind="category")
    if column.kind == "boolean":
        codes = np.nan_to_num(column.values, nan=-1).astype(np.int8)
        return Column("category", codes, (False, True), declared=True)
    import pandas as pd

    codes, levels = pd.factorize(column.times if column.kind == "time" else column.values, True)
    return Column("category", _narrow(codes, len(levels)), _plain(levels.tolist()))


def recode(codes: np.ndarray, old: Sequence[Any], new: Sequence[Any]) -> np.ndarray:
    """Positions in `new` for positions in `old`; -1 for a missing value or a level not there."""
    if list(old) == list(new):
        return _narrow(codes, len(new))
    position = {level: j for j, level in enumerate(new)}
    # The last entry serves the code -1.
    lookup = np.array([*(position.get(level, -1) for level in old), -1])
    return _narrow(lookup, len(new))[codes]


def _narrow(codes: np.ndarray, count: int) -> np.ndarray:
    return codes.astype(np.min_scalar_type(-count - 1), copy=False)


def _plain(levels: list[Any]) -> list[Any]:
    """One missing value turns a column of integers into floats; its levels keep their names."""
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels]


def _from_numbers(array: np.ndarray) -> Column:
    return Column("boolean" if array.dtype.kind == "b" else "number", array)


def _from_text(codes: np.ndarray, found: list[Any]) -> Column:
    # Readers disagree on whether an empty cell is null or "", so blank text counts as missing.
    found = [str(level) for level in found]
    levels = sorted(dict.fromkeys(level for level in found if level.strip()))
    if not levels:
        return Column("number", np.full(len(codes), np.nan))
    return Column("text", recode(codes, found, levels), levels)


def _from_polars(series: Any, what: str) -> Column:
    import polars as pl

    dtype = series.dtype
    if isinstance(dtype, pl.Decimal | pl.Null | pl.Int128):
        return _from_numbers(series.cast(pl.Float64).to_numpy())
    if dtype.is_numeric():
        return _from_numbers(series.to_numpy())
    if dtype == pl.Boolean:
        return Column("boolean", series.cast(pl.Float32).to_numpy())
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        declared = dtype == pl.Enum
        found = (
            dtype.categories if declared else series.unique().cast(pl.String).sort().drop_nulls()
        )
        codes = series.cast(pl.Enum(found)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        if declared:
            return Column("category", codes, found.to_list(), declared=True)
        text = _from_text(codes, found.to_list())
        return text if dtype == pl.String else to_labels(text)
    if dtype.is_nested():
        raise _unusable(what, dtype)
    import pandas as pd

    converted = pd.Series(series.to_numpy())
    if zone := getattr(dtype, "time_zone", None):
        converted = converted.dt.tz_localize("UTC").dt.tz_convert(zone)
    return _from_pandas(converted, what)


def _from_arrow(array: Any, what: str) -> Column:
    import pyarrow as pa

    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return _from_numbers(array.to_numpy(zero_copy_only=False))
    if pa.types.is_nested(array.type):
        raise _unusable(what, array.type)
    return _from_pandas(array.to_pandas(date_as_object=False), what)


def _from_pandas(values: Any, what: str) -> Column:
    import pandas as pd

    series = values if isinstance(values, pd.Series) else pd.Series(values)
    dtype = series.dtype
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(series.array.__arrow_array__(), what)
    if isinstance(dtype, pd.CategoricalDtype):
        return Column("category", series.array.codes, _plain(dtype.categories.tolist()), True)
    if dtype.kind in "fiub":
        if isinstance(dtype, np.dtype) or not series.hasnans:
            return _from_numbers(series.to_numpy())
        numbers = series.to_numpy(np.float32 if dtype == "Float32" else float, na_value=np.nan)
        return Column("boolean" if dtype.kind == "b" else "number", numbers)
    if dtype.kind in "Mm":
        origin = pd.Timedelta(0, "s") if dtype.kind == "m" else pd.Timestamp(0, unit="s", tz="UTC")
        if dtype.kind == "M" and series.dt.tz is None:
            origin = origin.tz_localize(None)
        days = (series - origin) / np.timedelta64(1, "D")
        return Column("time", days.to_numpy(), times=series.array)
    return _from_objects(series, what)


def _from_objects(series: Any, what: str) -> Column:
    import pandas as pd

    content = pd.api.types.infer_dtype(series, skipna=True)
    if content in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        if content == "integer" and not series.hasnans:
            series = series.infer_objects()
        numbers = series.to_numpy(na_value=np.nan) if series.hasnans else series.to_numpy()
        numbers = numbers if numbers.dtype.kind in "iu" else numbers.astype(float)
        return Column("boolean" if content == "boolean" else "number", numbers)
    if content in ("date", "datetime", "datetime64"):
        try:
            series = pd.to_datetime(series)
        except ValueError as error:
            raise ValueError(
                f"{what} holds dates that do not fit one dtype ({error}). Convert it, as with "
                "pandas.to_datetime(..., utc=True)."
            ) from None
        return _from_pandas(series, what)
    if content in ("timedelta", "timedelta64"):
        return _from_pandas(pd.to_timedelta(series), what)
    if content == "period":
        return _from_pandas(series.dt.to_timestamp(), what)
    if content not in ("string", "mixed", "mixed-integer"):
        raise _unusable(what, content)
    try:
        codes, found = series.factorize(sort=content == "string")
    except TypeError:
        raise _unusable(what, "nested") from None
    if all(isinstance(value, Real | Decimal) for value in found):
        return _from_numbers(np.array([*found, np.nan], dtype=float)[codes])
    return _from_text(codes, found.tolist())


def _unusable(what: str, content: object) -> TypeError:
    return TypeError(
        f"{what} holds {content} values. Convert it to numbers, booleans, dates or text."
    )
