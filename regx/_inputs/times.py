"""The order of the rows in time: given by `time`, or else by their place in the data."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from .._backend import Array, namespace
from .columns import to_column
from .conversion import refuse_sparse
from .groups import Ways, ways_of
from .labels import Labels, labels_of, time_steps

_TIME_NAME = re.compile(r"(.*[_. ])?(t|time|timestamp|date|period|year|quarter|month|week|day)s?")
NOT_IN_DASK = "`time` needs the rows in memory. Sort the Dask data by time, or call `.compute()`."
_ISO_DATE = re.compile(r"\d{4}-\d\d")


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
            order = np.flatnonzero(codes >= 0)
            if groups is not None:
                order = order[np.argsort(groups[order], kind="stable")]
            steps = np.diff(codes[order])
            if groups is not None:
                steps = steps[np.diff(groups[order]) == 0]
            return bool((steps > 0).any() and (steps < 0).any())
    return False


def is_unsorted_in_dask(index: Any) -> bool:
    """`is_unsorted` for the index of a Dask frame, whose dtype or name shows that it is time."""
    if index is None or not _holds_times(index._meta_nonempty):
        return False
    return not (index.is_monotonic_increasing.compute() or index.is_monotonic_decreasing.compute())
