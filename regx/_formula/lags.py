"""Earlier values of a column, in a series or within the units of a panel."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._inputs.columns import EVERY_ROW, Column, union
from .._inputs.labels import Labels, combined, labels_of
from .._inputs.times import time_steps
from .operators import elementwise, ifelse
from .transforms import State


def lag(
    x: Column,
    k: int = 1,
    *,
    by: Any = None,
    time: Column | None = None,
    default: Any = None,
    n: int | None = None,
    offset: int | None = None,
    index: Any = None,
    state: State,
) -> Column:
    """The value k periods of `time` earlier or, without that, k rows earlier, in the same unit.

    `n` and `offset` are dplyr's and formulaic's names for k.
    """
    k, size = next(v for v in (n, offset, k) if v is not None), x.values.shape[0]
    if not isinstance(k, int | np.integer):
        raise ValueError("the lag must be one whole number; name the unit with by=")
    units = [] if by is None else [by] if isinstance(by, Column) else list(by)
    if not all(isinstance(v, Column) for v in (*units, *([] if time is None else [time]))):
        raise ValueError("`by` and `time` must be columns, written without quotes")
    labels = [labels_of(unit.on_host(), "`by`") for unit in units]
    when = None if time is None else labels_of(time.on_host(), "`time`")
    gaps = union(*(part.codes < 0 for part in (*labels, *([when] if when else []))))
    rows = EVERY_ROW if gaps is None else ~gaps
    labels = [part._replace(codes=part.codes[rows]) for part in labels]
    given = np.arange(size)[rows]
    unit = combined(labels, "by").codes if labels else np.zeros_like(given)
    if when is None:
        order = np.argsort(unit, kind="stable")
        _refuse_unsorted(index, given[order], unit[order], bool(labels))
        earlier = _earlier_rows(unit, order, k)
    else:
        earlier = _earlier_periods(unit, when._replace(codes=when.codes[rows]), k, state)
    positions = np.full(size, -1)
    positions[rows] = earlier if rows is EVERY_ROW else np.append(given, -1)[earlier]
    lagged = x.gather(positions)
    return lagged if default is None else ifelse(Column("boolean", positions < 0), default, lagged)


def diff(x: Column, periods: int = 1) -> Column:
    return elementwise(np.subtract, x, lag(x, periods, state={}))


def _earlier_rows(unit: np.ndarray, order: np.ndarray, k: int) -> np.ndarray:
    """The row that is k before each in its unit, or -1. `order` sorts the units."""
    count = max(len(unit) - abs(k), 0)
    early, late = order[:count], order[len(unit) - count :]
    source, target = (early, late) if k >= 0 else (late, early)
    earlier = np.full(len(unit), -1)
    earlier[target] = np.where(unit[source] == unit[target], source, -1)
    return earlier


def _earlier_periods(unit: np.ndarray, when: Labels, k: int, state: State) -> np.ndarray:
    """The row that is k periods before each in its unit, or -1."""
    import pandas as pd

    steps, state["step"] = time_steps(when, state.get("step"))
    # One more place in each unit stands for any period that no row has.
    places, rows = len(steps) + 1, np.arange(len(unit))
    before = pd.Index(steps).get_indexer(steps - k) % places
    keys, wanted = unit * places + when.codes, unit * places + before[when.codes]
    if (cells := (unit.max(initial=0) + 1) * places) > 8 * len(unit):  # Too sparse for a table.
        both, distinct = pd.factorize(np.r_[keys, wanted])
        (keys, wanted), cells = np.split(both, 2), len(distinct)
    table = np.full(cells, -1)
    table[keys] = rows
    if np.count_nonzero(table >= 0) < len(rows):
        time = when.levels[when.codes[np.argmax(table[keys] != rows)]]
        where = " in one unit" if unit.any() else "; name the unit with by="
        raise ValueError(f"the time {time} occurs twice{where}")
    return table[wanted]


def _refuse_unsorted(index: Any, rows: np.ndarray, units: np.ndarray, is_panel: bool) -> None:
    """Raise if a pandas index holds times, and shows that earlier rows are not earlier times."""
    if index is None:
        return
    times = index.get_level_values(-1)
    is_time = times.dtype.kind == "M" or str(times.dtype).startswith("period")
    if is_time or (is_panel and index.nlevels > 1 and times.dtype.kind == "i"):
        times = times[rows]
        if ((times[1:] < times[:-1]) & (units[1:] == units[:-1])).any():
            raise ValueError(
                "the index shows that the rows are not in order of time; sort them, or name the "
                "columns, as in lag(x, by=firm, time=year)"
            )
