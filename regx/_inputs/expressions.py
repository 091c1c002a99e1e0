"""Evaluating a formula's variables, and evaluating them the same way on new rows."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .columns import EVERY_ROW, Column, RowIndex, size_of, to_column
from .factors import to_numbers
from .formulas import Variable
from .programs import RAW, compiled
from .scopes import namespace
from .text import refuse_disguised

# Calls that must see incomplete rows too: to find a row's true neighbours, or to fill its gaps.
_NEIGHBOURS = frozenset({"lag", "shift", "diff", "pct_change", "rolling", "cumsum"})
_FILLS = frozenset({"fillna", "ffill", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"})
# Enough rows that an expression which looks at other rows will hardly agree on them by chance.
_PROBE_ROWS = 32


@dataclass
class Expression:
    """A variable, the caller's values that it uses, and what it learned from the first rows."""

    variable: Variable
    scope: dict[str, Any] = field(default_factory=dict)
    memory: dict[int, Any] = field(default_factory=dict)
    """By call: a summary such as `x.mean()`, or the state of a transform such as `poly`."""
    portable: bool = True
    """False if it was seen to depend on other rows in a way that `memory` does not hold."""

    @property
    def uses_neighbours(self) -> bool:
        return self._calls(_NEIGHBOURS)

    @property
    def fills_gaps(self) -> bool:
        return self._calls(_FILLS)

    def learn(self, columns: Mapping[str, Column], rows: RowIndex, count: int) -> Column:
        """The value in each of `count` rows, learning from the complete `rows`."""
        result = self._evaluate(columns, rows, count, learning=True)
        if self.variable.source and not self.uses_neighbours:
            self.portable = bool(self.variable.columns) and self._repeats(result, columns, rows)
        return result

    def apply(self, columns: Mapping[str, Column], rows: RowIndex, count: int) -> Column:
        """The value in each of `count` new rows."""
        if not self.portable:
            raise ValueError(
                f"{self.variable.name} is not a function of one row's columns, so it cannot be "
                "computed for new rows. Make it a column of the data, or use center, scale or poly."
            )
        return self._evaluate(columns, rows, count, learning=False)

    def _calls(self, functions: frozenset[str]) -> bool:
        source = self.variable.source
        return source is not None and bool(compiled(source).called & functions)

    def _repeats(self, result: Column, columns: Mapping[str, Column], rows: RowIndex) -> bool:
        """Whether a few rows, taken by themselves, get the values that they had among all."""
        count = len(result.values)
        few = np.arange(count)[rows]
        few = few[: min(_PROBE_ROWS, (len(few) + 1) // 2)]
        part = {name: columns[name].take(few) for name in self.variable.columns}
        try:
            again = self._evaluate(part, EVERY_ROW, len(few), learning=False)
        except ValueError:
            return False
        first, second = _comparable(result.take(few)), _comparable(again)
        if result.is_coded or again.is_coded or first.shape != second.shape:
            return first.tolist() == second.tolist()
        # Vectorised functions may round differently at another length: allow half the digits.
        tolerance = np.sqrt(np.finfo(np.result_type(first, np.float32)).eps)
        scale = np.max(np.abs(first), initial=0, where=np.isfinite(first))
        return np.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)

    def _evaluate(
        self, columns: Mapping[str, Column], rows: RowIndex, count: int, *, learning: bool
    ) -> Column:
        variable = self.variable
        if variable.source is None:
            return columns[variable.columns[0]]
        if self.uses_neighbours or self.fills_gaps or not variable.columns:
            rows = EVERY_ROW
        size = size_of(rows, count)
        if size == 0 and not learning:
            return Column("number", np.full(count, np.nan))
        program = compiled(variable.source)
        scope = namespace(self.scope, program.called)
        scope["_float_"] = _to_float
        scope["_call_"] = functools.partial(self._call, size, learning)
        for alias, name in zip(variable.aliases, variable.columns, strict=True):
            scope[alias + RAW] = column = columns[name].take(rows)
            if alias in program.names:
                scope[alias] = _to_series(column)
        try:
            with np.errstate(all="ignore"):
                result = _to_result(eval(program.code, scope), variable.name, size)
        except Exception as error:
            for alias, name in zip(variable.aliases, variable.columns, strict=True):
                if alias in program.names:
                    refuse_disguised(columns[name], name)
            raise ValueError(f"Cannot compute {variable.name}: {error}") from error
        return _spread(result, rows, count)

    def _call(
        self, size: int, learning: bool, key: int, function: Any, /, *args: Any, **options: Any
    ) -> Any:
        """Make one call of the expression, keeping what it learns from the rows as a whole."""
        import pandas as pd

        if getattr(function, "__is_stateful_transform__", False):
            x = to_numbers(to_column(args[0], "x"), "x").astype(float)
            finite = np.isfinite(x)
            rows = EVERY_ROW if finite.all() else finite
            state = self.memory.get(key, {})
            values = _to_array(function(x[rows], *args[1:], _state=state, **options))
            if learning and state:
                self.memory[key] = state
            return _spread(Column("number", values), rows, len(x)).values
        if key in self.memory:
            return self.memory[key]
        result = function(*args, **options)
        is_array = isinstance(result, np.ndarray | pd.Series)
        if learning and (
            result.shape[:1] != (size,) if is_array else pd.api.types.is_scalar(result)
        ):
            self.memory[key] = result
        return result


def _to_float(value: Any) -> Any:
    is_whole = getattr(getattr(value, "dtype", None), "kind", "O") in "iub"
    return value.astype(float) if is_whole and value.ndim else value


def _to_series(column: Column) -> Any:
    """What an expression sees, whatever the frame's library: a pandas series of its own."""
    import pandas as pd

    if column.kind == "category":
        return pd.Series(pd.Categorical.from_codes(column.values, column.levels, ordered=True))
    if column.kind == "text":
        return pd.Series(np.array([*column.levels, None], object)[column.values], dtype=object)
    if column.kind == "time":
        return pd.Series(column.times.as_unit("us"), copy=True)
    is_mask = column.kind == "boolean" and column.gaps() is None
    return pd.Series(column.values.astype(bool if is_mask else float), copy=False)


def _to_array(value: Any) -> np.ndarray:
    value = getattr(value, "__wrapped__", value)
    return np.column_stack(list(value.values())) if isinstance(value, dict) else np.asarray(value)


def _to_result(value: Any, name: str, size: int) -> Column:
    if not isinstance(value, Column):
        if np.ndim(value) == 2:
            value = Column("number", np.asarray(value, dtype=float))
        elif np.ndim(value) == 1:
            value = to_column(value, name)
        else:
            raise ValueError(f"it is one {type(value).__name__}, not a column of the data")
    if value.values.shape[1:] == (0,):
        raise ValueError("it has no columns")
    if len(value.values) != size:
        raise ValueError(f"it has {len(value.values)} values for {size} rows")
    return value


def _spread(column: Column, rows: RowIndex, count: int) -> Column:
    """Values of the chosen rows, put back among all the rows."""
    if rows is EVERY_ROW:
        return column
    gap = np.array(-1, column.values.dtype) if column.is_coded else np.nan
    values = np.full((count, *column.values.shape[1:]), gap)
    values[rows] = column.values
    return column._replace(values=values, times=None)


def _comparable(column: Column) -> np.ndarray:
    if column.is_coded:
        return np.array([column.levels[j] if j >= 0 else None for j in column.values], object)
    return _to_float(column.values)
