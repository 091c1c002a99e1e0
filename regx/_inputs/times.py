"""Times as counts of periods, and whether an index shows rows that are out of order."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from .._backend import Array, namespace
from .columns import to_column
from .conversion import refuse_sparse
from .groups import Ways, ways_of
from .labels import Labels, labels_of

_TIME_NAME = re.compile(r"(.*[_. ])?(t|time|timestamp|date|period|year|quarter|month|week|day)s?")
NOT_IN_DASK = "`time` needs the rows in memory. Sort the Dask data by time, or call `.compute()`."
_ISO_DATE = re.compile(r"\d{4}-\d\d")


def time_steps(
    times: Labels, unit: tuple[str, float] | None = None
) -> tuple[np.ndarray, tuple[str, float]]:
    """The number of periods from the first time to each level, and the unit of that count.

    Unless the `unit` is given, a period is the longest step that divides all the intervals. Dates
    are counted in months if they are monthly, and in weekdays if they are daily without weekends.
    """
    import pandas as pd

    levels = times.levels
    if isinstance(levels, pd.DatetimeIndex):
        calendar, ticks = _calendar(levels, unit and unit[0])
    elif isinstance(levels, pd.PeriodIndex):
        calendar, ticks = "periods", levels.asi8
        unit = unit or (calendar, levels.freq.n)
    elif isinstance(levels, pd.TimedeltaIndex):
        calendar, ticks = "microseconds", levels.as_unit("us").asi8
    elif levels.dtype.kind in "iuf":
        calendar, ticks = "numbers", levels.to_numpy(float if levels.dtype.kind == "f" else None)
    else:
        raise ValueError(
            f"The times in {times.name} must be numbers, dates or periods; received "
            f"{levels[0]!r}. Convert them, as with pandas.to_datetime."
        )
    ticks = ticks - ticks[:1]
    if unit is None and len(ticks) < 2:
        unit = calendar, 1
    elif unit is None and (ticks % 1 == 0).all():
        unit = calendar, int(np.gcd.reduce(ticks.astype(np.int64)))
    elif unit is None:  # Such as 2001.25. The whole range gives the step with less rounding.
        steps = np.rint(np.diff(ticks) / np.diff(ticks).min())
        unit = calendar, float(ticks[-1] / steps.sum())
    counts = np.rint(ticks / unit[1])
    # A twelfth of a year that is written with three decimals is off by up to 1% of itself.
    is_off = (abs(ticks / unit[1] - counts) > 0.02).any() or not np.diff(counts).all()
    if calendar != unit[0] or is_off:
        raise ValueError(
            f"The times in {times.name} are not whole periods apart. Give each row the number of "
            "its period."
        )
    return counts.astype(np.int64), unit


def _calendar(dates: Any, known: str | None) -> tuple[str, np.ndarray]:
    """What dates are best counted in, and their counts."""
    local = dates.tz_localize(None)
    if (local - local.normalize()).nunique() > 1 or known == "microseconds":
        return "microseconds", dates.as_unit("us").asi8
    days = local.to_numpy().astype("datetime64[D]")
    months = days.astype("datetime64[M]").astype(np.int64)
    # The last trading day of a month is up to four days from its end.
    monthly = np.diff(months).all() and (np.ptp(local.day) <= 6 if len(days) else True)
    weekly = not (np.diff(days).astype(int) % 7).any() and len(days) > 3
    if known == "months" or (not known and monthly and not weekly):
        return "months", months
    no_weekends = np.is_busday(days).all() and not weekly
    is_daily = len(days) > 1 and np.diff(days).min() == np.timedelta64(1, "D")
    if no_weekends and (known == "weekdays" or (not known and is_daily)):
        return "weekdays", np.busday_count(days[:1], days)
    return "days", days.astype(np.int64)


def _labels(time: Any, n: int) -> Labels:
    given = time if isinstance(time, tuple) and isinstance(time[0], Labels) else ways_of(time, n)
    if len(given) != 1:
        raise ValueError(f"`time` must be one column; received {len(given)}.")
    (time,) = given
    if isinstance(time, Labels):
        return time
    if isinstance(time, str):
        raise TypeError(
            f"`time` can name a column only when regx.ols is given the frame; received {time!r}. "
            f"Pass the times themselves, as in time=data[{time!r}]."
        )
    refuse_sparse(time, "time")
    if (shape := tuple(np.shape(time))) != (n,):
        raise ValueError(
            f"`time` must have a value for each row, in shape {(n,)}; received {shape}."
        )
    return labels_of(to_column(time, "`time`"), "`time`")


def periods(time: Any, n: int) -> Ways:
    """The number of each row's period, from 0, or -1 if it has no time.

    Times that are being traced must count periods already.
    """
    labels = _labels(time, n)
    codes: Array = labels.codes
    if labels.levels is None:
        return Ways([codes - namespace(codes).min(codes)])
    return Ways([np.append(time_steps(labels)[0], -1)[codes]])


def _holds_times(level: Any) -> bool:
    if level.dtype.kind in "iuf":
        return _TIME_NAME.fullmatch(str(level.name).lower()) is not None
    if level.inferred_type == "string":
        return _ISO_DATE.match(str(level[0])) is not None
    return level.inferred_type.startswith(("date", "period", "timedelta"))


def is_unsorted(index: Any, groups: np.ndarray | None = None) -> bool:
    """Whether a pandas index holds times that neither rise nor fall, within any of the `groups`.

    With several levels, such as a firm and a date, it is enough that the whole index is sorted.
    """
    if index is None or index.is_monotonic_increasing:
        return False
    for level in map(index.get_level_values, range(index.nlevels)):
        if _holds_times(level):
            codes = level.factorize(sort=True)[0]
            if groups is None:
                steps = np.diff(codes[codes >= 0])
            else:
                order = np.flatnonzero(codes >= 0)
                order = order[np.argsort(groups[order], kind="stable")]
                steps = np.diff(codes[order])[np.diff(groups[order]) == 0]
            return bool((steps > 0).any() and (steps < 0).any())
    return False


def is_unsorted_in_dask(index: Any) -> bool:
    """`is_unsorted` for the index of a Dask frame, whose dtype or name shows that it is time."""
    if index is None or not _holds_times(index._meta_nonempty):
        return False
    return not (index.is_monotonic_increasing.compute() or index.is_monotonic_decreasing.compute())
