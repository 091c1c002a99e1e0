"""Frames of any library as named columns of one length, and which of their rows a fit used."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._stored import stored
from .columns import Column, frame_library, to_column
from .spelling import find, listing, suggestion


def is_labelled(obj: Any) -> bool:
    """Whether `obj` is a pandas, polars or Arrow frame or series, or a mapping of columns."""
    return frame_library(obj) is not None or isinstance(obj, Mapping)


def is_frame(obj: Any) -> bool:
    """Whether `obj` has named columns, as opposed to being one."""
    if frame_library(obj) is None:
        return isinstance(obj, Mapping)
    return hasattr(type(obj), "columns")


def index_of(obj: Any) -> Any:
    """The row labels of a pandas frame or series, or None."""
    return getattr(obj, "index", None) if frame_library(obj) == "pandas" else None


def float_type(dtypes: Iterable[np.dtype]) -> np.dtype:
    """float32 if all the dtypes are that, otherwise float64."""
    single = np.dtype(np.float32)
    return single if set(dtypes) == {single} else np.dtype(np.float64)


class Frame:
    """The columns of a frame, a mapping or an (n, k) array, each read when it is asked for.

    In a mapping, a scalar stands for that value in every row. `what` names the argument in errors.
    """

    def __init__(self, data: Any, what: str) -> None:
        self.what = what
        self.index = index_of(data)
        if isinstance(data, Mapping):
            keys = list(data)
            self.rows = next((len(v) for v in data.values() if not _is_scalar(v)), 1)
            self.index = next((i for i in map(index_of, data.values()) if i is not None), None)
        elif isinstance(data, np.ndarray) and what == "X":
            self.rows, keys = len(data), [f"x{j + 1}" for j in range(data.shape[1])]
        elif self.index is not None and is_frame(data):
            self.rows, keys = len(self.index), data.columns.tolist()
        else:
            data, keys = _collect(data, what)
            self.rows = len(data)
        self.names = tuple(map(str, keys))
        self._data = data
        self._keys = dict(zip(self.names, keys, strict=True))
        self._added: dict[str, Any] = {}

    def add(self, name: str, values: Any) -> None:
        """Let a vector from outside the frame be read as a column. It is not among `names`."""
        self._added[name] = values

    def column(self, name: str) -> Column:
        what = f"Column {name!r}"
        if name in self._added:
            return self.beside(self._added[name], what)
        found = name if name in self._keys else find(name, self.names)
        if found is None:
            raise ValueError(f"{self.what} has no column {name!r}. {suggestion(name, self.names)}")
        if len(self._keys) < len(self.names) and self.names.count(found) > 1:
            raise ValueError(f"{self.what} has several columns named {name!r}. Rename or drop one.")
        if isinstance(self._data, np.ndarray):
            return to_column(self._data[:, self.names.index(found)], what)
        values = self._data[self._keys[found]]
        if not isinstance(self._data, Mapping):
            return to_column(values, what)
        return self.beside([values] * self.rows if _is_scalar(values) else values, what)

    def beside(self, values: Any, what: str) -> Column:
        """Read a vector that goes with this table's rows, in their order."""
        shape = getattr(values, "shape", None)
        if shape is None:
            is_series = frame_library(values) and isinstance(values, Sized)
            shape = (len(values),) if is_series else np.shape(values)
        if tuple(shape) != (self.rows,):
            raise ValueError(
                f"{what} must have one value for each of the {self.rows} rows of {self.what}; "
                f"received shape {tuple(shape)}."
            )
        return to_column(self.aligned(values, what), what)

    def aligned(self, values: Any, what: str) -> Any:
        """A pandas object in the order of this table's index. The first one seen sets that."""
        index = index_of(values)
        if index is None:
            return values
        if self.index is None:
            self.index = index
        if index.equals(self.index):
            return values
        if not (index.is_unique and self.index.is_unique):
            cause = "and labels are repeated, so the rows cannot be matched"
        elif (absent := (order := index.get_indexer(self.index)) < 0).any():
            cause = f"and lacks {listing(self.index[absent].tolist(), 3)}"
        else:
            return values.iloc[order]
        raise ValueError(
            f"The index of {what} differs from that of the other inputs {cause}. Take them from "
            "one frame, or pass `.to_numpy()` to match rows by position."
        )

    def matrix(self) -> np.ndarray | None:
        """All columns as (n, k) floats, if the frame's library can give them so in one step."""
        data, library = self._data, frame_library(self._data)
        if type(data) is np.ndarray:
            return data if data.dtype in (np.float32, np.float64) else None
        if library not in ("pandas", "polars") or not 0 < len(self._keys) == len(self.names):
            return None
        if library == "pandas":
            dtypes = set(data.dtypes.tolist())
            is_plain = all(isinstance(d, np.dtype) and d.kind in "fiu" for d in dtypes)
            return data.to_numpy(float_type(dtypes)) if is_plain else None
        import polars as pl

        dtypes = set(map(type, data.dtypes))
        is_plain = dtypes in ({pl.Float32}, {pl.Float64}, {pl.Float64, pl.Int64})
        return data.to_numpy() if is_plain else None


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__") or getattr(value, "ndim", 1) == 0


def _collect(data: Any, what: str) -> tuple[Any, list[str]]:
    """A frame that is not pandas' as a polars or Arrow one in memory, and its column names."""
    if is_frame(data):
        data = data.collect() if hasattr(data, "collect") else data
        return data, data.columns if frame_library(data) == "polars" else data.column_names
    import narwhals as nw

    frame = nw.from_native(data, pass_through=True)
    frame = frame.collect() if isinstance(frame, nw.LazyFrame) else frame
    if not isinstance(frame, nw.DataFrame):
        raise TypeError(
            f"{what} must be a pandas, polars or Arrow frame, or a dict of columns; "
            f"received {type(data).__name__}."
        )
    return frame.to_arrow(), frame.columns


@stored("RowOrigin")
@dataclass(frozen=True, eq=False)
class RowOrigin:
    """The rows that were given."""

    index: Any
    """The pandas index of all of them, or None."""
    kept: np.ndarray | None
    """A mask over them, or None if all were kept."""

    def __eq__(self, other: object) -> bool:
        """Fits of the same rows share a pytree structure, and so compiled code."""
        if not isinstance(other, RowOrigin) or not np.array_equal(self.kept, other.kept):  # type: ignore[arg-type]
            return False
        return other.index is None if self.index is None else self.index.equals(other.index)

    def __hash__(self) -> int:
        return 0 if self.kept is None else len(self.kept)

    def positions(self, n: int) -> np.ndarray:
        """Where the n fitted rows are among those given."""
        return np.arange(n) if self.kept is None else np.flatnonzero(self.kept)

    def labels(self, n: int) -> Any:
        """The labels of the n fitted rows or, without an index, their positions."""
        if self.index is None:
            return self.positions(n)
        return self.index if self.kept is None else self.index[self.kept]

    def select(self, values: Any, what: str) -> Any:
        """A vector over all the given rows, or over the fitted ones, as one over the fitted."""
        if self.index is not None and index_of(values) is not None:
            import pandas

            index = self.index if len(values) == len(self.index) else self.labels(len(values))
            values = Frame(pandas.DataFrame(index=index), "the data").aligned(values, what)
        if self.kept is None or np.shape(values) != self.kept.shape:
            return values
        positions = np.flatnonzero(self.kept)
        if isinstance(values, Sequence):
            return [values[i] for i in positions.tolist()]
        by_take = frame_library(values) in ("pandas", "pyarrow")
        return values.take(positions) if by_take else values[positions]


AS_GIVEN = RowOrigin(None, None)
"""The origin of a fit to arrays, which keeps a place for every row."""
