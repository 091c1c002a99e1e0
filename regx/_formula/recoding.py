"""R's functions that make a factor of numbers, or one factor of several."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from .._inputs.arrays import MOST_COLUMNS
from .._inputs.columns import Column, gaps_of, narrow, recode, to_float
from .._inputs.labels import to_factor
from .contrasts import Contrasts, factor
from .operators import to_numbers, written


def cut(
    x: Column,
    breaks: Any,
    labels: Any = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
    *,
    state: dict[str, Any],
) -> Column:
    """The interval that holds each value. A value outside all of them is missing."""
    if x.kind == "time":
        raise ValueError("it needs numbers; for dates, write C(day.dt.year) or use pandas.cut")
    values = to_float(to_numbers(x.on_host(), "x"))
    if np.size(breaks) == 1:
        if "breaks" not in state:
            state["breaks"] = _equal_breaks(values, int(np.ravel(breaks)[0]))
        breaks = state["breaks"]
    breaks = np.sort(np.asarray(breaks, float))
    if not (np.diff(breaks) > 0).all():
        raise ValueError("its breaks must all be different")
    ends, count = breaks.astype(values.dtype), len(breaks) - 1
    codes: Any = np.searchsorted(ends, values, "left" if right else "right") - 1
    if include_lowest:
        codes[values == ends[0 if right else -1]] = 0 if right else count - 1
    outside = (codes < 0) | (codes == count)
    if labels is False:
        return Column("number", codes + 1).without(outside)
    names = _interval_names(breaks, include_lowest, right, dig_lab)
    column = Column("category", narrow(codes, count), names, declared=True).without(outside)
    column = column if labels is None else factor(column, names, labels, state={})
    return column._replace(contrasts=Contrasts("poly")) if ordered_result else column


def _equal_breaks(values: np.ndarray, count: int) -> np.ndarray:
    """As in R, the two ends are moved out by a thousandth of the range."""
    if count < 2:
        raise ValueError("give it its breaks, or a number of intervals that is at least 2")
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    breaks = np.linspace(low, high, count + 1)
    breaks[[0, -1]] += np.array([-1, 1]) * (high - low) / 1000
    return breaks


def _interval_names(breaks: np.ndarray, closed: bool, right: bool, digits: int) -> list[str]:
    """Such as "(0,10]", with more digits if two breaks would look the same."""
    shown = (
        [f"{end + 0:.{count}g}".replace("inf", "Inf") for end in breaks]
        for count in itertools.count(digits)
    )
    ends = next(ends for ends in shown if len(set(ends)) == len(ends))
    names = [f"({a},{b}]" if right else f"[{a},{b})" for a, b in itertools.pairwise(ends)]
    if closed:
        end = 0 if right else -1
        names[end] = f"[{names[end][1:-1]}]"
    return names


def interaction(*columns: Column, drop: bool = False, sep: str = ".") -> Column:
    """A level for each combination, with the first factor varying fastest.

    `drop` changes nothing, because a fit always leaves out the levels that no row has.
    """

    def pair(a: Column, b: Column) -> Column:
        if len(a.levels) * len(b.levels) > MOST_COLUMNS:
            raise ValueError("it has too many levels; absorb them, as in y ~ x | a^b")
        levels = [f"{written(u)}{sep}{written(v)}" for v in b.levels for u in a.levels]
        if len(set(levels)) < len(levels):
            raise ValueError("two combinations would have the same name; pass another `sep`")
        codes = narrow(a.values + len(a.levels) * b.values.astype(int), len(levels))
        both = Column("category", codes, levels, a.declared and b.declared)
        return both.without(gaps_of((a, b)))

    return functools.reduce(pair, (to_factor(x.on_host(), "The factor") for x in columns))


def as_character(x: Column) -> Column:
    """The values as a factor whose levels are in the order of text."""
    x = to_factor(x.on_host(), "The factor")
    names = list(map(written, x.levels))
    levels = sorted(set(names))
    return Column("category", recode(x.values, names, levels), levels)
