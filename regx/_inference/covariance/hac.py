"""The covariance for errors that are correlated over time, by Newey and West."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..._backend import Array, backend_of, row_reduction
from ..._backend.rows import times_sqrt_w
from ..._solve.rank import coordinates
from ..._solve.types import Rows
from ..._stored import stored
from ..estimate import Estimate
from ..residuals import closing_order, design_and_errors, reordered
from .base import Groups, Robust, RowSource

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
    index = (xp.arange(count, device=backend.device(windows)) + step)[..., None]
    inside = (index >= 0) & (index < count)
    windows, index = xp.broadcast_arrays(windows, xp.where(inside, index, 0))
    return xp.where(inside, xp.take_along_axis(windows, index, axis=-2), 0.0)


def _join(a: Windows, b: Windows) -> Windows:
    """A window across the boundary is the sum of its parts, whose squares are counted already."""
    cross = a.tail.mT @ b.head
    head, tail = a.head + _moved(b.head, -a.size), b.tail + _moved(a.tail, b.size)
    return Windows(a.gram + b.gram + cross + cross.mT, head, tail, a.size + b.size)


@row_reduction
def _windows(rows: Rows, estimate: Estimate, *, lags: int) -> Windows:
    backend = backend_of(rows)
    xp = backend.xp
    if (order := closing_order(rows.weights)) is not None:
        rows = reordered(rows, order)

    def block(rows: Rows, _: Any) -> Windows:
        D, e = design_and_errors(rows, estimate)
        scores = coordinates(D, estimate.solution) * times_sqrt_w(e, rows.weights)[..., None]
        running = xp.cumulative_sum(scores, axis=-2)
        *batch, n, p = running.shape
        total = xp.broadcast_to(running[..., -1:, :], (*batch, lags, p))
        zeros = xp.broadcast_to(xp.zeros_like(running[..., :1, :]), (*batch, lags + 1, p))
        padded = xp.concat([zeros, running, total], axis=-2)
        sums = padded[..., lags + 1 :, :] - padded[..., : n + lags, :]
        size, tail = estimate.nobs[..., None] * 0 + n, sums[..., n:, :] if lags else total
        if order is not None and lags:  # The run ends where the rows without weight begin.
            size = backend.count(rows.weights != 0)[..., None]
            index = (size + xp.arange(lags, device=backend.device(sums)))[..., None]
            tail = xp.take_along_axis(sums, xp.broadcast_to(index, tail.shape), axis=-2)
        return Windows(backend.gram(sums), sums[..., :lags, :], tail, size)

    if lags > _MOST_BLOCKED_LAGS:
        return block(rows, 0)
    return backend.sum_rows(block, rows, rows.axis, _join)


def default_lags(n: int) -> int:
    """Newey and West's ⌊4 (n/100)^(2/9)⌋, settled in integers where a power would round it down."""
    lags = round(4 * (n / 100) ** (2 / 9))
    return min(lags - (lags**9 * 100**2 > 4**9 * n**2), n - 1)


@stored("NeweyWest")
@dataclass(frozen=True)
class NeweyWest(Robust):
    """As ``NeweyWest(prewhite = FALSE)`` in R's sandwich. Rows without weight leave no gap.

    Two rows j apart share `lags` + 1 - j windows of `lags` + 1 rows, which is Bartlett's weight.
    So the work does not grow with the lags, and the result is never indefinite.
    """

    name: str = "newey_west"
    lags: Any = None

    def with_lags(self, lags: Any) -> NeweyWest:
        return NeweyWest(lags=lags)

    def for_fit(self, estimate: Estimate, source: RowSource) -> NeweyWest:
        backend, nobs, lags, n = backend_of(estimate), estimate.nobs, self.lags, source.n_rows
        if lags is None:  # It follows the most rows that a problem uses, where that can be read.
            known = backend.is_concrete(nobs) and 0 not in nobs.shape
            return NeweyWest(lags=default_lags(max(1, int(backend.xp.max(nobs))) if known else n))
        if (
            isinstance(lags, bool)
            or not isinstance(lags, numbers.Integral)
            or not 0 <= int(lags) < n
        ):
            raise ValueError(
                f"`lags` must be an integer from 0 to {n - 1}, one less than the number of rows; "
                f"received {lags!r}."
            )
        return NeweyWest(lags=int(lags))

    def partial(self, estimate: Estimate, rows: Rows, *groups: Groups) -> Windows:
        return _windows(rows, estimate, lags=self.lags)

    def combine(self, a: Windows, b: Windows) -> Windows:
        return _join(a, b)

    def finish(self, sums: Windows, estimate: Estimate) -> Array:
        return sums.gram / (self.lags + 1)

    def label(self, df: int | None) -> str:
        return f"Newey-West, to lag {self.lags}"
