"""Frames of any library as named columns of one length, and which of their rows a fit used."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import backend_of, kernel
from .._stored import stored
from .columns import Column, frame_library, to_column
from .equality import ComparedByValue
from .spelling import find, listing, suggestion

_SINGLE, _DOUBLE = np.dtype(np.float32), np.dtype(np.float64)
_SMALL = 2**12
"""So few cells that copying them costs next to nothing."""
_PIECE = 2**19
"""The numbers that one thread checks at a time."""


def is_labelled(obj: Any) -> bool:
    """Whether `obj` is a pandas, polars or Arrow frame or series, or a mapping of columns."""
    if type(obj) is np.ndarray:
        return False
    return frame_library(obj) is not None or isinstance(obj, Mapping)


def is_frame(obj: Any) -> bool:
    """Whether `obj` has named columns, as opposed to being one."""
    if frame_library(obj) is None:
        return isinstance(obj, Mapping)
    return hasattr(type(obj), "columns")


def index_of(obj: Any) -> Any:
    """The row labels of a pandas frame or series, or None."""
    return getattr(obj, "index", None) if frame_library(obj) == "pandas" else None


def float_type(dtypes: Iterable[Any]) -> np.dtype:
    """float32 if all the dtypes, of any library, are that, otherwise float64."""
    kinds = {
        d if isinstance(d, np.dtype) else _SINGLE if str(d).endswith("float32") else _DOUBLE
        for d in dtypes
    }
    return _SINGLE if kinds == {_SINGLE} else _DOUBLE


def is_default_index(index: Any) -> bool:
    """Whether a pandas index is 0, 1, 2, ..., as pandas gives to rows that have no labels."""
    if index.dtype.kind != "i" or index.name is not None:
        return False
    return np.array_equal(index, np.arange(len(index)))


def matching_rows(index: Any, target: Any, what: str) -> np.ndarray:
    """The position in the pandas `index` of each label in `target`, which differs from it."""
    remedy = "Take them from one frame, or pass `.to_numpy()` to match rows by position."
    if not (index.is_unique and target.is_unique):
        cause = "and labels are repeated, so the rows cannot be matched"
    elif (absent := (order := index.get_indexer(target)) < 0).any():
        cause = f"and lacks {listing(target[absent].tolist(), 3)}"
    elif is_default_index(index) or is_default_index(target):
        cause = "in its order: one is the default 0, 1, 2, ..., so it may not label the same rows"
        remedy = (
            "To match rows by position, pass `.to_numpy()`. To match them by label, call "
            "`.sort_index()` on the shuffled input."
        )
    else:
        return order
    raise ValueError(f"The index of {what} differs from that of the other inputs {cause}. {remedy}")


class Frame:
    """The columns of a frame, a mapping or an (n, k) array, each read when it is asked for.

    In a mapping, a scalar stands for that value in every row. `what` names the argument in errors.
    """

    def __init__(self, data: Any, what: str) -> None:
        self.what = what
        self.index: Any = None
        self._library = frame_library(data)
        if self._library == "pandas" and is_frame(data):
            self.index = data.index
            self.rows, keys = len(self.index), data.columns.tolist()
        elif self._library is None and isinstance(data, Mapping):
            keys = list(data)
            self.rows = next((_shape(v)[0] for v in data.values() if not _is_scalar(v)), 1)
            self.index = next((i for i in map(index_of, data.values()) if i is not None), None)
        elif isinstance(data, np.ndarray) and what == "X":
            self.rows, keys = len(data), [f"x{j + 1}" for j in range(data.shape[1])]
        else:
            data, keys = _collect(data, what)
            self.rows, self._library = len(data), frame_library(data)
        self.names = tuple(map(str, keys))
        self._data, self._keys = data, keys
        self._added: dict[str, Any] = {}

    @property
    def index_names(self) -> tuple[str, ...]:
        """The named levels of a pandas index. They can be read as columns, but are not `names`."""
        names = () if self.index is None else self.index.names
        return tuple(name for name in names if isinstance(name, str) and name not in self.names)

    def has(self, name: str) -> bool:
        return name in self._positions or name in self._added or name in self.index_names

    def add(self, name: str, values: Any) -> None:
        """Let a vector from outside the frame be read as a column. It is not among `names`."""
        self._added[name] = values

    @functools.cached_property
    def _positions(self) -> dict[str, int]:
        return {name: j for j, name in enumerate(self.names)}

    def column(self, name: str) -> Column:
        what = f"Column {name!r}"
        if name in self._added:
            values = self._added[name]
            return values if isinstance(values, Column) else self.beside(values, what)
        if name not in self._positions:
            names = self.names + self.index_names
            if (found := find(name, names)) is None:
                raise ValueError(f"{self.what} has no column {name!r}. {suggestion(name, names)}")
            if (name := found) not in self._positions:
                return to_column(self.index.get_level_values(name), what)
        if len(self._positions) < len(self.names) and self.names.count(name) > 1:
            raise ValueError(f"{self.what} has several columns named {name!r}. Rename or drop one.")
        if isinstance(self._data, np.ndarray):
            return to_column(self._data[:, self._positions[name]], what)
        values = self._data[self._keys[self._positions[name]]]
        if self._library is not None:
            return to_column(values, what)
        if _is_scalar(values):
            values = values.reshape(1) if hasattr(values, "reshape") else [values]
            return to_column(values, what).take(np.zeros(self.rows, np.intp))
        return self.beside(values, what, matrix=True)

    def combination(self, text: str) -> list[tuple[str, Column]]:
        """The column of this name or, for text such as "firm^year", each one that it combines."""
        names = [text] if self.has(text) else [name.strip() for name in text.split("^")]
        return [(name, self.column(name)) for name in names]

    def beside(self, values: Any, what: str, *, matrix: bool = False) -> Column:
        """Read a vector that goes with these rows, in their order; or a `matrix` of numbers."""
        shape = _shape(values)
        if shape == (self.rows, 1) and is_frame(values):
            single = Frame(self.aligned(values, what), what)
            return single.column(single.names[0])
        if shape == (self.rows, 1):
            values = (values if hasattr(values, "shape") else np.array(values, object))[:, 0]
        elif matrix and shape[:-1] == (self.rows,) and is_array_api_obj(values):
            return to_column(values, what)
        elif shape != (self.rows,):
            raise ValueError(
                f"{what} must have one value for each of the {self.rows} rows of {self.what}; "
                f"received shape {shape}."
            )
        return to_column(self.aligned(values, what), what)

    def aligned(self, values: Any, what: str) -> Any:
        """A pandas object in the order of this frame's index. The first one seen sets that."""
        index = index_of(values)
        if index is None:
            return values
        if self.index is None:
            self.index = index
        if index is self.index or index.equals(self.index):
            return values
        return values.iloc[matching_rows(index, self.index, what)]

    def finite_matrix(self) -> np.ndarray | None:
        """All columns as (n, k) floats, if they are plain numbers and surely finite."""
        data = self._data
        if not self.rows or not self.names or len(set(self.names)) < len(self.names):
            return None
        if self._library == "polars":
            data = _polars_matrix(data)
        elif self._library == "pandas":
            data = _pandas_matrix(data, self.rows * len(self.names))
        is_floats = type(data) is np.ndarray and data.dtype in (_SINGLE, _DOUBLE)
        return data if is_floats and surely_finite(data) else None


def surely_finite(values: np.ndarray) -> bool:
    """A sum of squares is the quickest pass. If it overflows, the answer is a cautious no."""
    flat = values.ravel("K")
    if values.dtype.kind != "f":
        return True
    return math.isfinite(np.vdot(flat, flat) if flat.size <= _PIECE else _sum_of_squares(flat))


@kernel
def _sum_of_squares(flat: np.ndarray) -> float:
    def piece(i: int) -> float:
        part = flat[i * _PIECE : (i + 1) * _PIECE]
        return part.dot(part)

    return backend_of(flat).reduce(operator.add, piece, flat.size // _PIECE + 1, flat)


def _pandas_matrix(data: Any, size: int) -> np.ndarray | None:
    # A view shows that the frame is one NumPy array, and takes a tenth of the time of `dtypes`.
    is_floats = size <= _SMALL and (view := data.to_numpy()).dtype in (_SINGLE, _DOUBLE)
    if is_floats and np.may_share_memory(view, data.to_numpy()):
        return view
    dtypes = set(data.dtypes.values)
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in dtypes)
    return data.to_numpy(float_type(dtypes)) if is_plain else None


def _polars_matrix(data: Any) -> np.ndarray | None:
    import polars as pl

    dtypes: set[Any] = set(map(type, data.dtypes))
    if not all(dtype.is_float() or dtype.is_integer() for dtype in dtypes):
        return None
    is_single = dtypes == {pl.Float32}
    if dtypes <= {pl.Float64, pl.Int64, pl.Float32} and math.prod(data.shape) <= _PIECE:
        # Quicker than waking polars' threads.
        columns = [column.to_numpy() for column in data.get_columns()]
        return np.array(columns, _SINGLE if is_single else _DOUBLE).T
    return (data if is_single or dtypes == {pl.Float64} else data.cast(pl.Float64)).to_numpy()


def _shape(values: Any) -> tuple[int, ...]:
    if (shape := getattr(values, "shape", None)) is not None:
        return tuple(shape)
    if frame_library(values) and isinstance(values, Sized):
        return (len(values),)
    return np.shape(values)


def _is_scalar(value: Any) -> bool:
    return isinstance(value, str) or not getattr(value, "ndim", hasattr(value, "__len__"))


def _collect(data: Any, what: str) -> tuple[Any, list[str]]:
    """A frame that is not pandas' as a polars or Arrow one in memory, and its column names."""
    if is_frame(data):
        data = data.collect() if hasattr(type(data), "collect") else data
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
class RowOrigin(ComparedByValue):
    """The rows that were given."""

    index: Any
    """The pandas index of all of them, or None."""
    kept: np.ndarray | None
    """A mask over them, or None if all were kept."""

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
