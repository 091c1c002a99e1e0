"""Columns that label rows: the levels of a factor, clusters, groups, effects and times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array
from .._stored import stored
from .columns import EVERY_ROW, Column, RowIndex, narrow, plain_levels


@stored("Labels")
class Labels(NamedTuple):
    """A label for each row."""

    name: str
    codes: Array
    """(n,) NumPy integers: positions in `levels`. For a traced array, the labels themselves."""
    levels: Any
    """A pandas index of the labels that occur, sorted or in declared order. None if traced."""


def labels_of(column: Column, name: str, rows: RowIndex = EVERY_ROW) -> Labels:
    """The labels of the chosen rows. A missing one has the code -1."""
    import pandas as pd

    column = column.take(rows)
    if column.is_traced:
        return Labels(name, column.values, None)
    if column.is_coded:
        codes, used = _renumber(column.on_host().values, len(column.levels))
        levels = pd.Index(column.levels, object if column.kind == "text" else None)
        return Labels(name, codes, levels[used])
    codes, levels = _factorize(column.on_host(), name)
    return Labels(name, codes, levels.astype(bool) if column.kind == "boolean" else levels)


def combined(parts: Sequence[Labels], name: str) -> Labels:
    """A label for each combination that occurs, as in `firm^year`."""
    if len(parts) == 1:
        return parts[0]._replace(name=name)
    if any(part.levels is None for part in parts):
        raise ValueError(f"{name} combines labels that are being traced. Combine them yourself.")
    import pandas as pd

    codes = parts[0].codes
    for part in parts[1:]:
        codes = _factorize(Column("number", codes * len(part.levels) + part.codes), name)[0]
    example = np.empty(codes.max(initial=-1) + 1, np.intp)
    example[codes] = np.arange(len(codes))
    levels = pd.MultiIndex(
        [part.levels for part in parts],
        [part.codes[example] for part in parts],
        names=[part.name for part in parts],
        verify_integrity=False,
    )
    return Labels(name, codes, levels)


def positions_in(levels: Any, parts: Sequence[Labels]) -> np.ndarray:
    """Each new row's position among the `levels` of `combined` labels, or -1."""
    import pandas as pd

    def among(known: Any, part: Labels) -> np.ndarray:
        new = part.levels
        if "f" in known.dtype.kind + new.dtype.kind:
            known, new = (pd.Index(plain_levels(index), object) for index in (known, new))
        return np.append(known.get_indexer(new), -1)[part.codes]

    if len(parts) == 1:
        return among(levels, parts[0])
    codes = [among(known, part) for known, part in zip(levels.levels, parts, strict=True)]
    return levels.get_indexer(pd.MultiIndex(levels.levels, codes, verify_integrity=False))


def to_factor(column: Column, name: str) -> Column:
    """The column as a factor, with a level for each distinct value."""
    if column.is_coded:
        return column._replace(kind="category")
    if column.kind == "boolean":
        codes = column.values
        if not column.is_traced:
            codes = np.nan_to_num(column.on_host().values, nan=-1).astype(np.int8)
        return Column("category", codes, (False, True), True, known_gaps=column.known_gaps)
    codes, levels = _factorize(column.on_host(), name)
    return Column("category", narrow(codes, len(levels)), plain_levels(levels))


def _renumber(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes from -1 to `count` - 1 without the numbers that no row has, and those that remain."""
    codes = codes.astype(np.intp, copy=False)
    used = np.zeros(count + 1, bool)
    used[codes] = True
    kept = np.flatnonzero(used[:-1])
    if len(kept) == count:
        return codes, kept
    lookup = np.full(count + 1, -1)
    lookup[kept] = np.arange(len(kept))
    return lookup[codes], kept


def _factorize(column: Column, name: str) -> tuple[np.ndarray, Any]:
    """Codes, and a pandas index of the distinct values in order."""
    import pandas as pd

    values = column.values
    if values.ndim > 1:
        raise ValueError(f"{name} has several columns, so it cannot label rows.")
    if values.dtype.kind == "i" and len(values):
        low = int(values.min())
        if (span := int(values.max()) - low + 1) <= 4 * len(values) + 1024:  # Faster than hashing.
            codes, used = _renumber(np.subtract(values, low, dtype=np.intp), span)
            return codes, pd.Index(used + low)
    values = values if column.original is None else column.original
    codes, found = pd.factorize(
        np.asarray(values) if values.dtype.kind == "O" and column.kind == "number" else values,
        sort=True,
    )
    if hasattr(found.dtype, "numpy_dtype"):
        found = found.to_numpy(found.dtype.numpy_dtype)
    if found.dtype.kind == "f" and len(found) > 1:
        largest = max(-found[0], found[-1])
        if 2.0 ** (np.finfo(found.dtype).nmant + 1) <= largest < np.inf:
            raise ValueError(
                f"{name} holds labels such as {largest:.0f} as {found.dtype}, which has too few "
                "digits to keep them apart. Load the column as text or as integers (dtype 'Int64' "
                "in pandas allows gaps)."
            )
    if found.dtype == np.float16:  # An index cannot hold that type.
        found = found.astype(np.float32)
    return codes, pd.Index(found)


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
