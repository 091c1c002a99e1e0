"""The values inside an expression, and their conversion between columns and Python's objects.

A value is a `Column`, a `Derived` object, or a constant.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import Column, is_device_array, to_column
from .._inputs.frames import index_of
from .operators import host_floats


class Reach:
    """Which rows a value depends on."""

    ROW = 0
    """Its own."""
    WINDOW = 1
    """A few nearby, as in a lag. The value is missing where those rows are absent."""
    ALL = 2
    """Any. It cannot be computed for new rows."""


@dataclass
class Derived:
    """A Python object that was computed from the rows, such as a series of text or a `GroupBy`."""

    value: Any


class Step(NamedTuple):
    """What one operator or call gives, and which rows of its arguments it reads."""

    value: Any
    reach: int = Reach.ROW
    fills: bool = False
    """Whether it can make a value of a gap."""


def has_rows(*values: Any) -> bool:
    """Whether any of the values comes from the rows, and is not a constant."""
    return any(isinstance(value, Column | Derived) for value in values)


def as_column(value: Any) -> Column:
    """A vector or a matrix as a column."""
    if getattr(value, "ndim", 1) == 2 and not is_device_array(value):
        floats = value.to_numpy(float, na_value=np.nan) if hasattr(value, "iloc") else value
        return Column("number", np.asarray(floats, float))
    return to_column(value, "it")


@dataclass
class RowSet:
    """The rows on which an expression is evaluated."""

    size: int
    given_index: Any
    """The user's pandas index, or None."""
    learning: bool

    @functools.cached_property
    def index(self) -> Any:
        import pandas as pd

        return pd.RangeIndex(self.size) if self.given_index is None else self.given_index

    def column(self, value: Any) -> Column:
        """A value as a column. A series with the rows' labels is put in the rows' order."""
        if isinstance(value, Column):
            return value
        value = value.value if isinstance(value, Derived) else value
        if (value.ndim if hasattr(value, "ndim") else np.ndim(value)) not in (1, 2):
            raise ValueError(f"it is one {type(value).__name__}, not a column of the data")
        if (count := np.shape(value)[0]) != self.size:
            raise ValueError(f"it has {count} values for {self.size} rows")
        if (labels := self.reordered(value)) is None:
            return as_column(value)
        if not (self.index.is_unique and labels.is_unique):
            raise ValueError(
                "it changes the order of rows whose labels are repeated; call reset_index() on the "
                "data"
            )
        return as_column(value).take(labels.get_indexer(self.index))

    def reordered(self, value: Any) -> Any:
        """The rows' labels in a series that has them in another order, as after `groupby`."""
        labels = index_of(value.value if isinstance(value, Derived) else value)
        if labels is None or len(labels) != self.size or labels.equals(self.index):
            return None
        if (extra := labels.nlevels - self.index.nlevels) > 0:
            labels = labels.droplevel(list(range(extra)))
        is_same_set = extra >= 0 and labels.isin(self.index).all() and self.index.isin(labels).all()
        return labels if is_same_set else None

    def operand(self, value: Any) -> Any:
        """A value as a column, if it is a vector of numbers."""
        if not isinstance(value, Derived):
            return value[()] if isinstance(value, np.ndarray) else value
        is_numbers = getattr(getattr(value.value, "dtype", None), "kind", "O") in "fiub"
        is_column = is_numbers and value.value.ndim == 1
        return self.column(value) if is_column or self.reordered(value) is not None else value

    def plain(self, value: Any, *, pandas: bool = False) -> Any:
        """A value as Python code sees it. A column is a series, or an array of JAX or PyTorch."""
        if not isinstance(value, Column):
            return value.value if isinstance(value, Derived) else value
        if value.values.ndim > 1 or (is_device_array(value.values) and not pandas):
            return value.values
        return value._replace(values=host_floats(value.values)).to_series(self.index)
