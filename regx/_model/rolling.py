"""A regression in the window that ends at each row."""

from __future__ import annotations

import contextlib
import dataclasses
import numbers
import sys
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from .._backend import backend_of, is_numpy, on_own_device, to_device
from .._backend.segments import take
from .._inference.covariance import parse
from .._inputs.frames import is_frame
from .._solve.types import Rows
from .._solve.windows import solve_windows
from .._sources.graphs import is_dask
from .._sources.segmented import Segmented
from .covariances import refuse_unsorted
from .fit import Fit
from .members import all_rows, finish, sort_rows, used_rows
from .reading import Options, Reading, read, second_argument
from .warnings import warn


def _count(value: Any, name: str, remedy: str = "") -> int | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < 1:
        raise ValueError(
            f"`{name}` must be a positive whole number of rows, or None; received {value!r}."
            f"{remedy}"
        )
    return int(value)


def _with_known_predictors(data: Reading, given: tuple[Any, Any]) -> Rows:
    """`all_rows`. A row that lacks only its response keeps its predictors, for `forecast`."""
    rows, encode = all_rows(data), data.layout.encode
    frame = given[1] if isinstance(given[0], str) else given[0]
    if data.removed and is_numpy(rows.X) and rows.offset is None and encode and is_frame(frame):
        with contextlib.suppress(ValueError):  # A level may occur only in dropped rows.
            dropped = np.flatnonzero(~data.origin.kept)  # type: ignore[union-attr, operator]
            rows.X[..., dropped, :] = np.asarray(encode(frame))[dropped]
    return rows


@on_own_device
def _fit_windows(
    data: Reading, given: tuple[Any, Any], window: int | None, min_rows: int | None
) -> tuple[Fit, list[str]]:
    import pandas

    p = len(data.layout.coefficients)
    if window is not None and window < max(p, min_rows or 0):
        needed = f"the {p} coefficients" if window < p else f"`min_rows`, which is {min_rows}"
        raise ValueError(f"`window` must not be less than {needed}; received {window}.")
    rows, grouping, members, codes = sort_rows(data, _with_known_predictors(data, given), given)
    backend, n = backend_of(rows), len(codes)
    grouping = dataclasses.replace(grouping, window=min(window or n, n))

    as_sorted = dataclasses.replace(grouping, order=None)
    nobs = used_rows(rows, as_sorted)
    wanted = nobs >= (min_rows or min(p + 1, window or p + 1))
    if window is not None and min_rows is None:
        wanted = wanted & to_device(as_sorted.segments().sizes == window, rows.X)
    nobs = take(nobs * backend.xp.astype(wanted, nobs.dtype), grouping.inverse, rows.axis)
    solved = solve_windows(
        rows, grouping.blocks(), wanted, grouping.order, intercept=data.layout.intercept
    )

    index = None if data.origin is None else data.origin.index
    members = dataclasses.replace(
        members,
        windows=pandas.RangeIndex(n) if index is None else index,
        codes=None if data.options.by is None else codes,
        length=window,
    )
    fit, messages = finish(data, Segmented(rows, grouping), members, solved, nobs)
    refuse_unsorted(fit, "regx.rolling")
    times = isinstance(index, pandas.DatetimeIndex | pandas.PeriodIndex)
    if times and index.is_monotonic_decreasing and not index.is_monotonic_increasing:  # type: ignore[union-attr]
        messages.append(
            "The index runs backward in time, so each window holds the rows after its own. "
            "Call `.sort_index()` on the data if that is not meant."
        )
    if backend.surely_all(~wanted):
        messages.append("No window has enough rows, so all results are NaN. See `min_rows`.")
    return fit, messages


def rolling(
    X: Any,
    y: Any = None,
    window: int | None = None,
    *,
    data: Any = None,
    min_rows: int | None = None,
    by: Any = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    xp: Any = None,
    device: Any = None,
) -> Fit:
    """Fit a regression in the window that ends at each row, as statsmodels' ``RollingOLS``.

    The rows must be in time order, within each group if there are groups. The cost does not grow
    with the window, except for a robust covariance, which reads the rows of every window. A value
    has no effect on the windows that do not hold it.

    Parameters
    ----------
    X, y, data
        Arrays, or a formula and a frame, as in `regx.ols`. Many responses ``(m, n)`` share the
        work on their predictors.
    window
        The number of rows in a window, counting those with missing values. With None, each window
        holds all rows so far.
    min_rows
        The least number of usable rows that a window needs. By default, a moving window must have
        its full length, and any window needs one usable row more than there are coefficients.
    by
        The group of each row, as in `regx.ols`. A window then holds the rows of one group.
    missing
        ``"drop"`` leaves incomplete rows out of their windows, and ``"raise"`` refuses them. By
        default a frame's are dropped, and NaN in an array makes its windows NaN. Both give a
        warning.
    intercept, weights, offset, cov, cluster, lags, names, xp, device
        As in `regx.ols`.

    Returns
    -------
    Fit
        A batch with a member for each row: ``coef`` is ``(..., n, p)``. A window that is too short
        has NaN results and `nobs` 0. ``fitted`` and ``residuals`` take each row under the window
        that ends at it, and ``forecast()`` under the window before.

    Examples
    --------
    >>> import regx
    >>> fit = regx.rolling([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1], window=3)
    >>> fit.coef[:, 1].round(2)
    array([ nan,  nan, 1.  , 0.95, 0.95])
    >>> fit.forecast().mean.round(2)
    array([ nan,  nan,  nan, 4.1 , 4.87])
    """
    y, covariance = second_argument(X, y, data), parse(cov, cluster, lags)
    window = _count(window, "window", " A span of time, such as '30D', is not supported.")
    min_rows = _count(min_rows, "min_rows")
    if is_dask(X) or is_dask(y):
        raise ValueError("regx.rolling cannot take Dask data. Call `.compute()` on it first.")
    options = Options(
        intercept, weights, offset, missing, names, cluster, by=by, covariance=covariance
    )
    reading = read(X, y, sys._getframe(1), options, xp=xp, device=device)
    fit, messages = _fit_windows(reading, (X, y), window, min_rows)
    warn(messages)
    return fit
