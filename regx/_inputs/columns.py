"""One column of any frame or array library, as numbers or as codes and their levels."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of

Kind = Literal["number", "boolean", "time", "text", "category"]
RowIndex = np.ndarray | slice
"""A choice of rows: a mask, positions, or `EVERY_ROW`, which copies nothing."""
EVERY_ROW = slice(None)

EXACT_INTEGERS = 2.0**53
"""From here on, float64 cannot tell neighbouring integers apart."""


class TracedColumn(ValueError):
    """Something needs the values of an array that JAX or PyTorch is tracing."""


class Column(NamedTuple):
    """The values of a column, with NaN or the code -1 where one is missing."""

    kind: Kind
    values: Array
    """Numbers, 0 and 1, days, or positions in `levels`. A basis such as `poly` is (n, c).

    A NumPy array, unless the column came from JAX, PyTorch or CuPy.
    """
    levels: Sequence[Any] = ()
    declared: bool = False
    """Whether the levels were stated, rather than found in the rows."""
    contrasts: Any = None
    original: Any = None
    """The pandas array that `values` only approximates: dates, periods, or integers with gaps."""
    known_gaps: np.ndarray | None = None
    """For a traced array, the rows that are missing whatever it will hold."""

    @classmethod
    def missing(cls, size: int) -> Column:
        """A column that has no value in any row."""
        return cls("number", np.full(size, np.nan))

    @property
    def is_coded(self) -> bool:
        return self.kind in ("text", "category")

    @property
    def is_traced(self) -> bool:
        return type(self.values) is not np.ndarray and not is_known(self.values)

    def gaps(self) -> np.ndarray | None:
        """The rows that lack a value, or None if no row does."""
        values = self.values
        if type(values) is not np.ndarray:
            return self.known_gaps if self.is_traced else self.on_host().gaps()
        if self.is_coded:
            mask = values < 0
        elif values.dtype.kind == "f":
            mask = np.isnan(values)
        else:
            return None
        if not mask.any():
            return None
        return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))

    def take(self, rows: RowIndex) -> Column:
        if rows is EVERY_ROW:
            return self
        original, gaps = (None if a is None else a[rows] for a in (self.original, self.known_gaps))
        return self._replace(values=take(self.values, rows), original=original, known_gaps=gaps)

    def gather(self, positions: np.ndarray) -> Column:
        """The values at `positions`, where -1 gives a missing value."""
        absent = positions < 0
        if not absent.any():
            return self.take(positions)
        if not self.values.shape[0]:
            return Column.missing(len(positions))
        return self.take(np.maximum(positions, 0)).without(absent)

    def spread(self, present: np.ndarray) -> Column:
        """The values put in the `present` rows of a longer column, whose other rows are missing."""
        return self.gather(np.where(present, np.cumsum(present) - 1, -1))

    def without(self, gaps: np.ndarray | None) -> Column:
        """The column with these rows missing too."""
        if gaps is None:
            return self
        values, original = self.values, self.original
        mask = gaps if values.ndim == 1 else gaps[:, None]
        if type(values) is not np.ndarray:
            backend, values = backend_of(values), to_float(values)
            mask = backend.asarray(mask, values, backend.xp.bool)
            values = backend.xp.where(mask, np.nan, values)
            return self._replace(values=values, known_gaps=union(gaps, self.known_gaps))
        if self.is_coded:
            return self._replace(values=np.where(gaps, np.int8(-1), values))
        if values.dtype.kind in "iu" and values.ndim == 1:
            return from_integers(values, gaps)
        if original is not None:
            original = original.copy()
            original[gaps] = None
        return self._replace(values=np.where(mask, np.nan, values), original=original)

    def on_host(self) -> Column:
        """The column with NumPy values."""
        if type(self.values) is np.ndarray:
            return self
        if self.is_traced:
            raise TracedColumn("it needs the values of an array that is being traced")
        return self._replace(values=backend_of(self.values).to_numpy(self.values))

    def to_series(self, index: Any = None) -> Any:
        """The column as a pandas series of its own. Integers have 64 bits, lest they overflow."""
        import pandas as pd

        values = self.on_host().values
        if self.kind == "category":
            values = pd.Categorical.from_codes(values, self.levels, ordered=True)
        elif self.kind == "text":
            return pd.Series(np.array([*self.levels, None], object)[values], index, object)
        elif self.original is not None:
            values = self.original
        elif self.kind == "boolean" and (gaps := self.gaps()) is not None:
            values = pd.arrays.BooleanArray(values == 1, gaps)
        elif self.kind == "boolean":
            values = values.astype(bool, copy=False)
        elif values.dtype.kind in "iu":
            values = long_integers(values)
        return pd.Series(values, index, copy=True)


def is_known(array: Array) -> bool:
    """Whether an array has values that can be read now."""
    return backend_of(array).is_concrete(array)


def is_device_array(obj: Any) -> bool:
    """Whether `obj` is an array of JAX, PyTorch, CuPy or another library but NumPy."""
    is_plain = isinstance(obj, np.ndarray | np.generic | float | int | str)
    return not is_plain and is_array_api_obj(obj)


def take(values: Array, rows: RowIndex) -> Array:
    """The chosen rows of an array of any library."""
    if type(values) is np.ndarray or isinstance(rows, slice):
        return values if rows is EVERY_ROW else values[rows]
    backend, positions = backend_of(values), np.flatnonzero(rows) if rows.dtype == bool else rows
    return backend.xp.take(values, backend.asarray(positions, values, backend.xp.int32), axis=0)


def to_float(values: Array, *, wide: bool = False) -> Array:
    """Integers and booleans, and with `wide` all numbers, as the library's widest floats."""
    if type(values) is np.ndarray:
        return values.astype(float, copy=False) if wide or values.dtype.kind != "f" else values
    backend = backend_of(values)
    if not wide and backend.xp.isdtype(values.dtype, "real floating"):
        return values
    return backend.cast(values, backend.widest_float(backend.device(values)))


def first_device_array(arrays: Iterable[Any]) -> Array | None:
    """The first array that is not NumPy's. The others must be NumPy's, or of its library."""
    found = [a for a in arrays if not (type(a) is np.ndarray or a is None) and is_device_array(a)]
    if len({backend_of(array) for array in found}) > 1:
        raise TypeError("The columns are arrays of different libraries. Convert them to one.")
    return found[0] if found else None


def floats_like(values: Any, like: Array | None, dtype: Any) -> Array:
    """Numbers as float32 or float64, in the library and on the device of `like` if there is one."""
    if like is None:
        return values.astype(dtype, copy=False)
    backend = backend_of(like)
    single, widest = backend.xp.float32, backend.widest_float(backend.device(like))
    is_cut = widest == single and dtype != np.float32 and isinstance(values, np.ndarray)
    if is_cut and (abs(values) >= 2.0**24).any():
        raise TypeError(
            "A column has numbers that need float64, which is not available here. For JAX, call "
            "jax.config.update('jax_enable_x64', True). Or subtract a constant from the column."
        )
    return backend.asarray(values, like, single if dtype == np.float32 else widest)


def union(*masks: np.ndarray | None) -> np.ndarray | None:
    """The rows that are in any of the masks, or None if no row is."""
    present = [mask for mask in masks if mask is not None and mask.any()]
    return functools.reduce(np.logical_or, present) if present else None


def gaps_of(values: Iterable[Any]) -> np.ndarray | None:
    """The rows where any column among the values is missing, or None if there are none."""
    return union(*(value.gaps() for value in values if isinstance(value, Column)))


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
    if library == "pandas":
        return _from_pandas(values, what)
    if library == "pyarrow":
        return _from_arrow(values, what)
    if type(values) is not np.ndarray and is_device_array(values):
        xp = backend_of(values).xp
        if xp.isdtype(values.dtype, "complex floating"):
            raise _unusable(what, "complex")
        return Column("boolean" if values.dtype == xp.bool else "number", values)
    if isinstance(values, np.ma.MaskedArray):
        return to_column(values.data, what).without(np.ma.getmaskarray(values))
    array, is_list = np.asarray(values), isinstance(values, list | tuple)
    rounded = is_list and array.dtype.kind == "f" and _has_long_numbers(array)
    if array.dtype.kind in "fiub" and not rounded:
        return _from_numbers(array)
    # NumPy would turn a NaN in a list of text into the level "nan".
    return _from_pandas(np.array(values, object) if is_list else array, what)


def long_integers(values: np.ndarray) -> np.ndarray:
    return values if values.dtype == np.uint64 else values.astype(np.int64, copy=False)


def from_integers(values: np.ndarray, gaps: np.ndarray) -> Column:
    """Integers of which some are missing."""
    import pandas as pd

    original = pd.arrays.IntegerArray(long_integers(values), gaps)
    return Column("number", np.where(gaps, np.nan, values), original=original)


def recode(codes: np.ndarray, old: Sequence[Any], new: Sequence[Any]) -> np.ndarray:
    """Positions in `new` for positions in `old`; -1 for a missing value or a level not there."""
    if list(old) == list(new):
        return narrow(codes, len(new))
    position = {level: j for j, level in enumerate(new)}
    # The last entry serves the code -1.
    lookup = np.array([*(position.get(level, -1) for level in old), -1])
    return narrow(lookup, len(new))[codes]


def narrow(codes: np.ndarray, count: int) -> np.ndarray:
    """Codes of `count` levels in the smallest dtype that holds them."""
    return codes.astype(np.min_scalar_type(-count - 1), copy=False)


def plain_levels(levels: Any) -> list[Any]:
    """A pandas index as levels that have the names which the user sees.

    One missing value turns a column of integers into floats, and float32 has 0.1 as 0.100000001.
    """
    if levels.dtype == np.float32:
        levels = levels.to_numpy().astype(str).astype(float)
    elif levels.dtype.kind in "iu":
        return levels.tolist()
    return [int(v) if isinstance(v, float) and v.is_integer() else v for v in levels.tolist()]


def _has_long_numbers(floats: np.ndarray) -> bool:
    return bool((abs(floats) >= EXACT_INTEGERS).any())


def _from_numbers(array: np.ndarray) -> Column:
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder())
    return Column("boolean" if array.dtype.kind == "b" else "number", array)


def _from_exact(floats: np.ndarray, exact: Callable[[], list[Any]]) -> Column:
    """Decimals or Python's numbers, given as `floats`. Long IDs keep all their digits."""
    if not _has_long_numbers(floats) or np.isinf(floats).any() or (floats > np.floor(floats)).any():
        return _from_numbers(floats)
    import pandas as pd

    gaps, values = np.isnan(floats), exact()
    if any(isinstance(v, float) and abs(v) >= EXACT_INTEGERS for v in values):
        return _from_numbers(floats)
    whole = np.array([0 if gap else int(v) for gap, v in zip(gaps, values, strict=True)], object)
    if np.nanmax(abs(floats)) < 2.0**63:
        return from_integers(whole.astype(np.int64), gaps)
    whole[gaps] = None
    return Column("number", floats, original=pd.array(whole, object))


def _from_text(codes: np.ndarray, found: list[str], *, is_sorted: bool) -> Column:
    # Readers disagree on whether an empty cell is null or "", so blank text counts as missing.
    if found and is_sorted and all(map(str.strip, found)):
        return Column("text", narrow(codes, len(found)), found)
    levels = sorted(set(filter(str.strip, found)))
    if not levels:
        return Column.missing(len(codes))
    return Column("text", recode(codes, found, levels), levels)


def _from_polars(series: Any, what: str) -> Column:
    if (dtype := series.dtype).is_float():
        return _from_numbers(series.to_numpy())
    import polars as pl

    if isinstance(dtype, pl.Decimal | pl.Null) or "Int128" in str(dtype):
        return _from_exact(series.cast(pl.Float64).to_numpy(), series.to_list)
    if dtype.is_integer() or dtype == pl.Boolean:
        if not series.null_count():
            return _from_numbers(series.to_numpy())
        filled = _from_numbers(series.fill_null(strategy="zero").to_numpy())
        return filled.without(series.is_null().to_numpy())
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        declared = dtype == pl.Enum
        labels = dtype.categories if declared else series.unique().cast(pl.String).sort()
        found = labels.drop_nulls()
        codes = series.cast(pl.Enum(found)).to_physical().cast(pl.Int32).fill_null(-1).to_numpy()
        if declared:
            return Column("category", codes, found.to_list(), declared=True)
        text = _from_text(codes, found.to_list(), is_sorted=True)
        return text._replace(kind="category") if dtype != pl.String and text.is_coded else text
    if dtype.is_nested() or (values := series.to_numpy()).ndim > 1:
        raise _unusable(what, dtype)
    import pandas as pd

    converted = pd.Series(values)
    if zone := getattr(dtype, "time_zone", None):
        converted = converted.dt.tz_localize("UTC").dt.tz_convert(zone)
    return _from_pandas(converted, what)


def _from_arrow(array: Any, what: str) -> Column:
    import pyarrow as pa

    if pa.types.is_integer(array.type) and array.null_count:
        gaps = array.is_null().to_numpy(zero_copy_only=False)
        return from_integers(array.fill_null(0).to_numpy(), gaps)
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        return _from_numbers(array.to_numpy(zero_copy_only=False))
    content = array.type.value_type if pa.types.is_dictionary(array.type) else array.type
    if pa.types.is_nested(getattr(content, "storage_type", content)):
        raise _unusable(what, array.type)
    return _from_pandas(array.to_pandas(date_as_object=False), what)


def _from_pandas(values: Any, what: str) -> Column:
    import pandas as pd

    series = values
    if not isinstance(values, pd.Series):
        series = pd.Series(values, dtype=object if values.dtype == object else None)
    dtype = series.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "fiub":
        return _from_numbers(series.values)
    if isinstance(dtype, pd.ArrowDtype):
        return _from_arrow(series.array.__arrow_array__(), what)
    if isinstance(dtype, pd.CategoricalDtype):
        return Column("category", series.array.codes, plain_levels(dtype.categories), True)
    if dtype.kind in "fiub":
        if not series.hasnans:
            return _from_numbers(series.to_numpy())
        filled = series.to_numpy(getattr(dtype, "numpy_dtype", float), na_value=0)
        return _from_numbers(filled).without(series.isna().to_numpy())
    if isinstance(dtype, pd.PeriodDtype):
        return _from_pandas(series.dt.to_timestamp(), what)._replace(original=series.array)
    if dtype.kind in "Mm":
        origin = pd.Timedelta(0, "s") if dtype.kind == "m" else pd.Timestamp(0, unit="s", tz="UTC")
        if dtype.kind == "M" and series.dt.tz is None:
            origin = origin.tz_localize(None)
        days = (series - origin) / np.timedelta64(1, "D")
        return Column("time", days.to_numpy(), original=series.array)
    return _from_objects(series, what)


def _from_objects(series: Any, what: str) -> Column:
    import pandas as pd

    content = pd.api.types.infer_dtype(series, skipna=True)
    if content in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        floats = series.to_numpy(na_value=np.nan).astype(float)
        if content == "boolean":
            return Column("boolean", floats)
        if content == "integer" and not _has_long_numbers(floats):
            whole = np.nan_to_num(floats).astype(np.int64)
            return _from_numbers(whole).without(np.isnan(floats) if series.hasnans else None)
        return _from_exact(floats, series.tolist)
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
        return _from_pandas(pd.PeriodIndex(series), what)
    if content not in ("string", "bytes", "interval", "time", "mixed", "mixed-integer"):
        raise _unusable(what, content)
    try:
        codes, found = series.factorize(sort=not content.startswith("mixed"))
    except TypeError:
        raise _unusable(what, "nested") from None
    levels = found.tolist()
    if content == "string":
        return _from_text(codes, levels, is_sorted=True)
    if content in ("interval", "time"):
        return Column("category", codes, levels)
    if all(isinstance(level, pd.offsets.BaseOffset) for level in levels):
        levels = [level.n for level in levels]  # A difference of periods is a count of them.
    if all(isinstance(level, Real | Decimal) for level in levels):
        return _from_exact(np.array(levels, float), lambda: levels).gather(codes)
    names = [v.decode(errors="backslashreplace") if content == "bytes" else str(v) for v in levels]
    return _from_text(codes, names, is_sorted=False)


def _unusable(what: str, content: object) -> TypeError:
    return TypeError(
        f"{what} holds {content} values. Convert it to numbers, booleans, dates or text."
    )
