"""Calls from a formula into pandas, NumPy and the user's functions."""

from __future__ import annotations

from typing import Any

import pandas as pd

from .._inputs.columns import Column, gaps_of, is_device_array
from .operators import is_numeric, together
from .probing import call_unknown, is_row_wise
from .values import Derived, Reach, RowSet, Step, has_rows
from .vectors import Function, call, call_on_present, gaps_in, is_summary

_NUMBERS = ("boolean", "integer", "floating", "mixed-integer-float")


def call_python(
    rows: RowSet,
    function: Function,
    args: list[Any],
    options: dict[str, Any],
    reach: int | None,
    *,
    strict: bool = False,
    pandas: bool = False,
) -> Step:
    """Call a function that has this `reach`, or None if that is unknown.

    A `strict` one is missing wherever an argument is. With `pandas`, it gets only series.
    """
    everything = dict(enumerate(args)) | options
    places = [place for place, value in everything.items() if has_rows(value)]
    given = [everything[place] for place in places]
    values = [rows.plain(value, pandas=pandas or strict) for value in given]

    def of_rows(*values: Any) -> Any:
        filled = everything | dict(zip(places, values, strict=True))
        return function(*map(filled.get, range(len(args))), **{key: filled[key] for key in options})

    if any(rows.reordered(value) is not None for value in values):
        result, reach = of_rows(*values), Reach.ALL
    elif strict:
        result = call_on_present(of_rows, values, rows.index)
    elif reach is not None:
        result = call(of_rows, values, rows.size)
    else:
        values, result = _call_unknown(rows, of_rows, values, given)
    if is_summary(result, rows.size):
        return Step(result)
    fills = False
    if reach is None and rows.learning:
        is_own = rows.reordered(result) is None and is_row_wise(of_rows, values, result, rows.index)
        reach, fills = Reach.ROW if is_own else Reach.ALL, _fills(values, result, rows.size)
    return Step(_tagged(rows, result, given), reach or Reach.ROW, fills)


def _call_unknown(
    rows: RowSet, function: Function, values: list[Any], given: list[Any]
) -> tuple[list[Any], Any]:
    """Beside an array of JAX or PyTorch, the function gets all numbers in that library."""
    if any(map(is_device_array, values)):
        numeric = {j: value.values for j, value in enumerate(given) if is_numeric(value)}
        moved = dict(zip(numeric, together([*numeric.values()]), strict=True))
        on_device = [moved.get(j, value) for j, value in enumerate(values)]
        try:
            return on_device, call_unknown(function, on_device, rows.index)
        except Exception:
            if any(isinstance(value, Column) and value.is_traced for value in given):
                raise
            values = [rows.plain(value, pandas=True) for value in given]
    return values, call_unknown(function, values, rows.index)


def _fills(values: list[Any], result: Any, size: int) -> bool:
    """Whether a result has a value in a row where an argument lacks one."""
    before, after = gaps_in(values, size), gaps_in(result, size)
    return before is not None and (after is None or bool((before & ~after).any()))


def _tagged(rows: RowSet, result: Any, given: list[Any]) -> Column | Derived:
    """A result as a column, if it is a series of numbers in the rows' order or on a device."""
    if is_device_array(result) and result.ndim in (1, 2):
        return rows.column(result)._replace(known_gaps=gaps_of(given))
    if not (isinstance(result, pd.Series) and result.index.equals(rows.index)):
        return Derived(result)
    is_objects = result.dtype == object and pd.api.types.infer_dtype(result) in _NUMBERS
    return rows.column(result) if is_objects or result.dtype.kind in "fiub" else Derived(result)
