"""Frames of any library as named columns of one length, lined up by index where they have one."""

from __future__ import annotations

import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from regx._inputs.columns import Column, frame_library, to_column
from regx._inputs.spelling import listing, suggestion


def is_frame(obj: Any) -> bool:
    """Whether `obj` has named columns, as opposed to being one."""
    if frame_library(type(obj)) is None:
        return isinstance(obj, Mapping)
    cls = type(obj)
    return hasattr(cls, "columns") or hasattr(cls, "read_all")


def index_of(obj: Any) -> Any:
    """The row labels of a pandas frame or series, or None."""
    return getattr(obj, "index", None) if frame_library(type(obj)) == "pandas" else None


def find(name: str, names: Sequence[str]) -> str | None:
    """The entry of `names` that is `name`, however its accents are encoded."""
    if name in names:
        return name
    wanted = unicodedata.normalize("NFC", name)
    return next((n for n in names if unicodedata.normalize("NFC", n) == wanted), None)


class Table:
    """The columns of a frame or a mapping, each read when it is asked for.

    Parameters
    ----------
    data : frame or mapping
        In a mapping, a scalar stands for that value in every row.
    what : str
        The argument's name, for errors.
    """

    def __init__(self, data: Any, what: str) -> None:
        self.what = what
        self.index = index_of(data)
        if isinstance(data, Mapping):
            keys = list(data)
            lengths = (len(v) for v in data.values() if not _is_scalar(v))
            self.rows = next(lengths, 1)
            self.index = next((i for i in map(index_of, data.values()) if i is not None), None)
        elif isinstance(data, np.ndarray) and what == "X":
            keys = [f"x{j + 1}" for j in range(data.shape[1])]
            self.rows = len(data)
        elif is_frame(data):
            data = _eager(data)
            arrow = frame_library(type(data)) == "pyarrow"
            keys = data.column_names if arrow else data.columns
            keys = keys if isinstance(keys, list) else keys.tolist()
            self.rows = len(data)
        else:
            raise TypeError(
                f"{what} must be a pandas, polars or Arrow frame, or a dict of columns; "
                f"received {type(data).__name__}."
            )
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
            shape = (len(values),) if frame_library(type(values)) else np.shape(values)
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
            cause = "and has repeated labels, so the rows cannot be matched"
        elif (absent := (order := index.get_indexer(self.index)) < 0).any():
            cause = f"and lacks {listing(self.index[absent].tolist(), 3)}"
        else:
            return values.iloc[order]
        raise ValueError(
            f"The index of {what} differs from that of the other inputs {cause}. Take them from "
            "one frame, or pass `.to_numpy()` to match rows by position."
        )

    def matrix(self) -> np.ndarray | None:
        """All columns as (n, k) floats in one step, or None where that cannot be done."""
        if isinstance(self._data, np.ndarray):
            return self._data if self._data.dtype in (np.float32, np.float64) else None
        library = frame_library(type(self._data))
        if library not in ("pandas", "polars") or len(self._keys) < len(self.names):
            return None
        dtypes = self._data.dtypes
        if library == "pandas":
            kinds = set(dtypes.tolist())
            if kinds and all(isinstance(d, np.dtype) and d.kind in "fiu" for d in kinds):
                return self._data.to_numpy(float_type(kinds))
            return None
        import polars as pl

        kinds = set(dtypes)
        if kinds == {pl.Float32} or (pl.Float64 in kinds and kinds <= {pl.Float64, pl.Int64}):
            return self._data.to_numpy()
        return None


def float_type(dtypes: Any) -> type[np.floating]:
    """float32 if all the dtypes are that, otherwise float64."""
    return np.float32 if set(dtypes) == {np.dtype(np.float32)} else np.float64


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str) or not hasattr(value, "__len__") or np.isscalar(value)


def _eager(frame: Any) -> Any:
    if hasattr(type(frame), "read_all"):
        return frame.read_all()
    return frame.collect() if hasattr(type(frame), "collect") else frame
