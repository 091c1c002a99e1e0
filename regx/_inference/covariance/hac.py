"""The covariance for errors that are correlated over time, by Newey and West."""

from __future__ import annotations

import dataclasses
import numbers
from typing import Any, NamedTuple

import numpy as np

from ..._backend import Array, backend_of, namespace, row_map, row_reduction
from ..._backend.dummies import gather
from ..._backend.rows import times_sqrt_w
from ..._solve.rank import coordinates
from ..._solve.types import Rows
from ..._stored import stored
from ..estimate import Estimate, Sandwich
from ..residuals import closing_order, design_and_errors, reordered
from .base import Groups, Robust, RowSource, sandwich_of

_MOST_BLOCKED_LAGS = 1024
"""With more lags, the windows that overhang a block of rows would cost more than the block."""


class Windows(NamedTuple):
    """The moving sums of a run of scores, over windows of `lags` + 1 rows."""

    gram: Array
    """(..., p, p): their Gram matrix."""
    head: Array
    """(..., lags, p): the windows that overhang the first row."""
    tail: Array
    """(..., lags, p): those that overhang the last."""
    size: Array
    """(..., 1): the number of rows in the run."""


def _moved(windows: Array, step: Array) -> Array:
    """Window i + `step` in the place of each window i, or zeros where there is none."""
    backend, count = backend_of(windows), windows.shape[-2]
    xp = backend.xp
    index = xp.arange(count, device=backend.device(windows)) + step
    inside = (index >= 0) & (index < count)
    return xp.where(inside[..., None], gather(windows, xp.where(inside, index, 0)), 0.0)


def _join(a: Windows, b: Windows) -> Windows:
    """A window across the boundary is the sum of its parts, whose squares are counted already."""
    cross = a.tail.mT @ b.head
    head, tail = a.head + _moved(b.head, -a.size), b.tail + _moved(a.tail, b.size)
    return Windows(a.gram + b.gram + cross + cross.mT, head, tail, a.size + b.size)


def _scores(rows: Rows, estimate: Estimate) -> Array:
    D, e = design_and_errors(rows, estimate)
    return coordinates(D, estimate.solution) * times_sqrt_w(e, rows.weights)[..., None]


@row_reduction
def _windows(rows: Rows, estimate: Estimate, *, lags: int) -> Windows:
    backend = backend_of(rows)
    xp = backend.xp
    if (order := closing_order(rows.weights)) is not None:
        rows = reordered(rows, order)

    def block(rows: Rows, _: Any) -> Windows:
        running = xp.cumulative_sum(_scores(rows, estimate), axis=-2)
        *batch, n, p = running.shape
        zeros = xp.zeros((*batch, lags + 1, p), dtype=running.dtype, device=backend.device(running))
        total = running[..., -1:, :] + zeros[..., :lags, :]
        padded = xp.concat([zeros, running, total], axis=-2)
        sums = padded[..., lags + 1 :, :] - padded[..., : n + lags, :]
        size, tail = estimate.nobs[..., None] * 0 + n, sums[..., n:, :] if lags else total
        if order is not None and lags:  # The run ends where the rows without weight begin.
            size = backend.count(rows.weights != 0)[..., None]
            tail = gather(sums, size + xp.arange(lags, device=backend.device(sums)))
        return Windows(backend.gram(sums), sums[..., :lags, :], tail, size)

    if lags > _MOST_BLOCKED_LAGS:
        return block(rows, 0)
    return backend.sum_rows(block, rows, rows.axis, _join)


@row_map
def _in_time(rows: Rows, periods: Array) -> tuple[Rows, Array, Array]:
    """The rows by period, with those that have no weight last; their periods; and which have."""
    xp = namespace(rows)
    periods = xp.reshape(periods, (*[1] * (rows.axis + 1 - periods.ndim), *periods.shape))
    used = xp.ones_like(periods, dtype=xp.bool) if rows.weights is None else rows.weights != 0
    periods, used = xp.broadcast_arrays(xp.where(used, periods, xp.max(periods) + 1), used)
    return reordered((rows, periods, used), xp.argsort(periods, axis=-1))


@row_reduction
def _across_gaps(
    rows: Rows, estimate: Estimate, periods: Array, used: Array, *, lags: int
) -> Array:
    """The meat of rows that are `_in_time`, one lag at a time; NaN if a period is repeated."""
    backend, n = backend_of(rows), periods.shape[-1]
    xp = backend.xp
    scores = backend.map_rows(lambda block: _scores(block, estimate), rows, rows.axis)
    position = xp.arange(n, device=backend.device(scores))

    def add_lag(j: Any, total: Array) -> Array:
        inside = position > j
        earlier = xp.where(inside, position - j - 1, 0)
        apart = xp.astype(periods - xp.take(periods, earlier, axis=-1), scores.dtype)
        weight = xp.where(inside & (apart <= lags), 1 - apart / (lags + 1), 0.0)
        return total + weight[..., None] * xp.take(scores, earlier, axis=-2)

    half = scores.mT @ backend.loop(lags, add_lag, scores / 2)
    distinct = xp.all((xp.diff(periods, axis=-1) > 0) | ~used[..., 1:], axis=-1)
    return xp.where(distinct[..., None, None], half + half.mT, xp.nan)


def _has_gaps(periods: Array, used: Array, lags: int) -> bool:
    """Whether periods that are `_in_time` skip any. Those that are no time series are refused."""
    periods, used = map(backend_of(periods).to_numpy, (periods, used))
    steps = np.diff(periods)[used[..., 1:]]
    if (periods < 0).any():
        raise ValueError("`time` has no value in a row of the fit. Give it one, or remove the row.")
    if (steps == 0).any():
        raise ValueError(
            "`time` has the same value in several rows, and Newey-West is for one series. For a "
            "panel, cluster by unit, or by unit and period."
        )
    if lags and steps.size and np.median(steps) > lags:
        raise ValueError(
            f"Most values of `time` are more than {lags} periods from the next, where a period is "
            "the longest step that divides all the intervals. Pass the number of each row's "
            "period, or more `lags`. Or sort the rows, and leave out `time`."
        )
    return bool((steps > 1).any())


def default_lags(n: int) -> int:
    """Newey and West's ⌊4 (n/100)^(2/9)⌋, settled in integers where a power would round it down."""
    lags = round(4 * (n / 100) ** (2 / 9))
    return min(lags - (lags**9 * 100**2 > 4**9 * n**2), n - 1)


@stored("NeweyWest")
@dataclasses.dataclass(frozen=True)
class NeweyWest(Robust):
    """As ``NeweyWest(prewhite = FALSE)`` in R's sandwich.

    In place of cluster labels it may be given the period of each row. Without those, the rows are
    taken in their order, and those without weight leave no gap.

    Two rows j apart share `lags` + 1 - j windows of `lags` + 1 rows, which is Bartlett's weight.
    So the work does not grow with the lags, and the result is never indefinite.
    """

    name: str = "newey_west"
    lags: Any = None
    uses_time = True

    def with_lags(self, lags: Any) -> NeweyWest:
        return NeweyWest(lags=lags)

    def for_fit(self, estimate: Estimate, source: RowSource) -> NeweyWest:
        backend, nobs, lags, n = backend_of(estimate), estimate.nobs, self.lags, source.n_rows
        if lags is None:  # It follows the most rows that a problem uses, where that can be read.
            known = backend.is_concrete(nobs) and 0 not in nobs.shape
            return NeweyWest(lags=default_lags(max(1, int(backend.xp.max(nobs))) if known else n))
        is_integer = isinstance(lags, numbers.Integral) and not isinstance(lags, bool)
        if not (is_integer and 0 <= int(lags) < n):
            raise ValueError(
                f"`lags` must be an integer from 0 to {n - 1}, one less than the number of rows; "
                f"received {lags!r}."
            )
        return NeweyWest(lags=int(lags))

    def sandwich(self, estimate: Estimate, source: RowSource, cluster: Any) -> Sandwich:
        if cluster is None:
            return super().sandwich(estimate, source, None)
        given = cluster[0] if isinstance(cluster, tuple) else cluster
        rows, periods, used = _in_time(source.in_memory(), given)
        with np.errstate(all="ignore"):
            if backend_of(periods).is_concrete(periods) and not _has_gaps(periods, used, self.lags):
                meat = self.finish(self.partial(estimate, rows), estimate)
            else:
                meat = _across_gaps(rows, estimate, periods, used, lags=self.lags)
        return sandwich_of(meat, estimate.df_resid, estimate)._replace(codes=given)

    def partial(self, estimate: Estimate, rows: Rows, *groups: Groups) -> Windows:
        return _windows(rows, estimate, lags=self.lags)

    def combine(self, a: Windows, b: Windows) -> Windows:
        return _join(a, b)

    def finish(self, sums: Windows, estimate: Estimate) -> Array:
        return sums.gram / (self.lags + 1)

    def label(self, df: int | None) -> str:
        return f"Newey-West, to lag {self.lags}"
