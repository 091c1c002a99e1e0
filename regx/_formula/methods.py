"""What regx knows of pandas' methods: which rows each one reads, and what it does with gaps."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from .._inputs.columns import Column, TracedColumn
from .._inputs.frames import is_default_index
from .._inputs.tokens import DOT
from . import lags, transforms
from .operators import elementwise, ifelse, is_na, is_numeric
from .values import Reach, RowSet, Step, has_rows

Options = dict[str, Any]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_STRICT = _names("abs round clip between astype to_numpy values copy lt le gt ge eq ne")
_FILLING = _names("fillna isna isnull notna notnull isin replace combine_first")
_WINDOWS = _names("shift diff pct_change rolling")
_WHOLE = _names("cumsum cummax cummin expanding ewm rank ffill bfill interpolate duplicated")

FILLS = (_FILLING - {"isin", "replace"}) | {"isnan", "nan_to_num", f"is{DOT}na"}
NEIGHBOURS = _WINDOWS | _WHOLE | {"lag", "cumprod"}

_OWN: dict[str, Callable[..., Step]] = {
    "mean": lambda x: Step(transforms.mean(x)),
    "median": lambda x: Step(transforms.median(x)),
    "std": lambda x: Step(transforms.sd(x)),
    "var": lambda x: Step(transforms.var(x)),
    "sum": lambda x: Step(transforms.total(x)),
    "min": lambda x: Step(transforms.least(x)),
    "max": lambda x: Step(transforms.most(x)),
    "abs": lambda x: Step(elementwise(np.absolute, x, wide=False)),
    "clip": lambda x, lower=None, upper=None: Step(
        transforms.clip(x, lower, upper), fills=has_rows(lower, upper)
    ),
    "isna": lambda x: Step(is_na(x), fills=True),
    "fillna": lambda x, value: Step(ifelse(is_na(x), value, x), fills=True),
    "where": lambda x, cond, other=None: Step(ifelse(cond, x, other)),
    "mask": lambda x, cond, other=None: Step(ifelse(cond, other, x)),
    "shift": lambda x, periods=1: Step(lags.lag(x, periods, state={}), Reach.WINDOW),
    "diff": lambda x, periods=1: Step(lags.diff(x, periods), Reach.WINDOW),
    "cumsum": lambda x: Step(transforms.cumsum(x), Reach.ALL),
}
"""The methods of numbers that regx computes itself, in any array library."""


def call_method(
    rows: RowSet, path: list[str], owner: Any, args: list[Any] | None, options: Options, fills: bool
) -> Step:
    """`owner.path(*args, **options)` or, if `args` is None, `owner.path`.

    `fills` tells whether the expression mentions missing values, as a lambda that fills them does.
    """
    name = ".".join(path)

    def function(value: Any, *values: Any, **named: Any) -> Any:
        found = functools.reduce(getattr, path, value)
        return found if args is None else found(*values, **named)

    given = [owner, *(args or ())]
    if not has_rows(*given, *options.values()):
        return Step(function(*given, **options))
    is_series = isinstance(owner, Column) and owner.values.ndim == 1
    if is_series and args is not None:
        if name == "__getitem__":
            _refuse_r_subscript(rows, *args)
        if name in _OWN and (step := _own_method(rows, name, given, options)):
            return step
    if is_series and owner.is_traced and name not in ("shape", "size"):
        raise TracedColumn(f"`{name}` needs the values of an array that is being traced")
    from .python_calls import call_python

    receiver = "Series" if is_series else type(getattr(owner, "value", None)).__name__
    reach, strict = _classify(receiver, name, args or [], options, fills)
    step = call_python(rows, function, given, options, reach, strict=strict, pandas=True)
    return step._replace(fills=True) if reach == Reach.ROW and not strict else step


def _own_method(rows: RowSet, name: str, given: list[Any], options: Options) -> Step | None:
    """regx's version of a method, if it takes these arguments."""
    chooses = name in ("where", "mask")

    def convert(value: Any) -> Any:
        return rows.column(value) if chooses and has_rows(value) else rows.operand(value)

    args, options = list(map(convert, given)), {k: convert(v) for k, v in options.items()}
    values = [value for value in (*args, *options.values()) if value is not None]
    takes_labels = chooses and all(isinstance(v, Column | str) for v in values)
    if not (takes_labels or all(map(is_numeric, values))):
        return None
    try:
        _signature(name).bind(*args, **options)
    except TypeError:
        return None
    return _OWN[name](*args, **options)


@functools.cache
def _signature(name: str) -> inspect.Signature:
    return inspect.signature(_OWN[name])


def _refuse_r_subscript(rows: RowSet, item: Any) -> None:
    if type(item) is int and item > 0 and is_default_index(rows.index):
        raise ValueError(
            f"R counts rows from 1, and Python from 0; for R's x[{item}], write x.iloc[{item - 1}]"
        )


def _classify(
    receiver: str, name: str, args: list[Any], options: Options, fills: bool
) -> tuple[int | None, bool]:
    """The reach of a method of the class `receiver`, or None; and if it keeps its inputs' gaps."""
    if receiver in ("Rolling", "RollingGroupby"):
        return Reach.WINDOW, False
    if receiver in ("Series", "SeriesGroupBy") and name in _WINDOWS:
        # With other arguments, a window that lacks some of its rows still gives a value.
        is_plain = len(args) < 2 and options.keys() <= {"periods", "window", "center"}
        counts_rows = all(isinstance(value, int) for value in (*args, *options.values()))
        return Reach.WINDOW if is_plain and counts_rows else Reach.ALL, False
    if receiver == "Series" and name == "groupby":
        return Reach.WINDOW, False
    if receiver.endswith(("GroupBy", "Groupby", "Expanding", "Window")):
        return Reach.ALL, False
    if receiver != "Series":
        return None, False
    takes_rows = has_rows(*args, *options.values())
    if name in _WHOLE or (name in _FILLING and options.keys() & {"method", "limit"}):
        return Reach.ALL, False
    if name in _FILLING:
        return Reach.ALL if name in ("isin", "replace") and takes_rows else Reach.ROW, False
    if name.startswith(("dt.", "str.")) and name not in ("str.cat", "str.get_dummies"):
        return Reach.ROW, "na" not in options
    maps_values = name in ("map", "apply") and args and not (fills or options or takes_rows)
    if name in _STRICT or (maps_values and not isinstance(args[0], str)):
        return Reach.ROW, True
    return None, False
