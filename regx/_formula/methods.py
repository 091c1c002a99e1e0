"""What regx knows of pandas' methods: which rows each one reads, and what it does with gaps."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from . import transforms
from .operators import elementwise, ifelse, is_na
from .tokens import DOT


class Reach:
    """Which rows a value depends on."""

    ROW = 0
    """Its own."""
    WINDOW = 1
    """A few nearby, as in a lag. The value is missing where those rows are absent."""
    ALL = 2
    """Any. It cannot be computed for new rows."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_STRICT = _names("abs round clip between astype to_numpy values copy lt le gt ge eq ne")
_FILLING = _names("fillna isna isnull notna notnull isin replace combine_first")
_WINDOWS = _names("shift diff pct_change rolling")
_WHOLE = _names("cumsum cummax cummin expanding ewm rank ffill bfill interpolate duplicated")

FILLS = (_FILLING - {"isin", "replace"}) | {"isnan", "nan_to_num", f"is{DOT}na"}
NEIGHBOURS = _WINDOWS | _WHOLE | {"lag", "cumprod"}

OWN_METHODS: dict[str, tuple[Callable[..., Any], int, bool]] = {
    "mean": (lambda x: transforms.mean(x), Reach.ROW, False),
    "median": (lambda x: transforms.median(x), Reach.ROW, False),
    "std": (lambda x: transforms.sd(x), Reach.ROW, False),
    "var": (lambda x: transforms.var(x), Reach.ROW, False),
    "sum": (lambda x: transforms.total(x), Reach.ROW, False),
    "min": (lambda x: transforms.least(x), Reach.ROW, False),
    "max": (lambda x: transforms.most(x), Reach.ROW, False),
    "abs": (lambda x: elementwise(np.absolute, x, wide=False), Reach.ROW, False),
    "clip": (transforms.clip, Reach.ROW, False),
    "isna": (is_na, Reach.ROW, True),
    "fillna": (lambda x, value: ifelse(is_na(x), value, x), Reach.ROW, True),
    "shift": (transforms.shift, Reach.WINDOW, False),
    "diff": (transforms.diff, Reach.WINDOW, False),
    "cumsum": (transforms.cumsum, Reach.ALL, False),
}
"""Methods of numbers that regx computes in any array library: how, their reach, and if they fill."""


def classify(
    receiver: str,
    name: str,
    args: Sequence[Any],
    options: Mapping[str, Any],
    *,
    has_rows: bool,
    is_plain: bool,
) -> tuple[int | None, bool]:
    """A method's reach, or None if it is unknown, and whether it is missing where its inputs are.

    `receiver` is the name of the class. `has_rows` tells whether an argument comes from the rows,
    and `is_plain` that the expression does not mention missing values.
    """
    if receiver in ("Rolling", "RollingGroupby"):
        return Reach.WINDOW, False
    if receiver in ("Series", "SeriesGroupBy") and name in _WINDOWS:
        # With any of these, a window that lacks its rows still gives a value.
        fills = options.keys() - {"periods", "window", "center"} or len(args) > 1
        is_count = all(isinstance(v, int) for v in (*args, *options.values()))
        return Reach.WINDOW if is_count and not fills else Reach.ALL, False
    if receiver == "Series" and name == "groupby":
        return Reach.WINDOW, False
    if receiver.endswith(("GroupBy", "Groupby", "Expanding", "Window")):
        return Reach.ALL, False
    if receiver != "Series":
        return None, False
    if name in _WHOLE or (name in _FILLING and options.keys() & {"method", "limit"}):
        return Reach.ALL, False
    if name in _FILLING and not (name in ("isin", "replace") and has_rows):
        return Reach.ROW, False
    if name.startswith(("dt.", "str.")) and name not in ("str.cat", "str.get_dummies"):
        return Reach.ROW, "na" not in options
    maps_values = name in ("map", "apply") and is_plain and not (options or has_rows)
    if name in _STRICT or (maps_values and args and not isinstance(args[0], str)):
        return Reach.ROW, True
    return None, False
