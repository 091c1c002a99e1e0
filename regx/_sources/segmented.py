"""Rows in memory of which each member of a batch has its own part: a group, or a window.

A bucket of padded members is an ordinary batch, so each statistic of rows serves them unchanged.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from .._backend import Array, backend_of, is_numpy, record, select, static, to_device, tree_map
from .._backend.segments import (
    Places,
    Segments,
    buckets,
    by_segment,
    collect,
    in_chunks,
    most_rows,
    padded,
    row_width,
    segment_sums,
    take,
)
from .._inference import influence
from .._inference.covariance import Covariance
from .._inference.estimate import Estimate, Sandwich
from .._inference.high_leverage import most_places
from .._inputs import times
from .._inputs.arrays import with_axes
from .._inputs.frames import RowOrigin
from .._inputs.groups import Ways, cluster_codes
from .._inputs.members import Grouping, sort_codes
from .._solve.types import Rows
from .._stored import stored
from .base import NoRows, Source, Statistic, WeightSummary
from .memory import InMemory

T = TypeVar("T")

MOST_REREAD = 2**34
"""The most numbers in all windows together, for a statistic that reads each window's rows."""


def at_members(function: Statistic[T], rows: Rows, codes: np.ndarray, estimate: Estimate) -> T:
    """Results (..., n, ...) for each row under the member that `codes` names. -1 gives NaN.

    `function` gives a tuple of them for a batch, and treats each row on its own.
    """
    backend, axis, n = backend_of(rows), rows.axis, len(codes)
    xp, (order, bounds) = backend.xp, sort_codes(codes, estimate.batch[-1])
    if not n:  # One member shows the form of the results.
        empty = tree_map(lambda a: xp.expand_dims(a, axis=axis), rows)
        result = function(empty, take(estimate, slice(1), axis))
        return tree_map(lambda a: xp.squeeze(a, axis=axis), result)
    rows = rows if order is None else take(rows, order, axis)
    # The rows without a member are one more segment, which borrows the first member's estimate.
    segments = Segments.between(np.append(0, bounds))
    present = np.flatnonzero(segments.sizes)

    def job(chosen: np.ndarray) -> tuple[Places, T]:
        own = segments.take(chosen)
        batch = padded(rows, own)
        result = function(batch, take(estimate, np.maximum(chosen - 1, 0), axis))
        length = batch.X.shape[-2]

        def flat(a: Array) -> Array:
            a = xp.reshape(a, (*a.shape[:axis], len(chosen) * length, *a.shape[axis + 2 :]))
            return a if chosen[0] else a * xp.nan

        inside = Segments(np.arange(len(chosen)) * length, own.sizes).positions()
        places = own.positions() if order is None else order[own.positions()]
        return places, take(tree_map(flat, result), inside, axis)

    labelled, p = present[present > 0], estimate.solution.factor.R.shape[-1]
    # Each member brings matrices of its own, which count if it has few rows.
    most = most_rows(rows, row_width(rows) + 2 * p * p * len(present) // n)
    jobs = [labelled[some] for some in buckets(segments.sizes[labelled], most)]
    return collect(job, jobs + [present[:1]] * int(present[0] == 0), n, axis, rows)


@stored("Segmented")
@record
class Segmented(Source):
    """A copy of the rows, sorted by group."""

    rows: Rows
    grouping: Grouping = static()

    @property
    def n_rows(self) -> int:
        return self.rows.y.shape[-1]

    def in_memory(self) -> NoReturn:
        kind = "`by`" if self.grouping.window is None else "regx.rolling"
        raise ValueError(
            f"This is not available for a fit with {kind}, whose members have different rows. "
            "Fit the rows of one member with regx.ols."
        )

    def with_members(self, *, previous: bool = False) -> tuple[Rows, np.ndarray]:
        return self._given_rows(), self.grouping.previous() if previous else self.grouping.owners()

    def n_held(self) -> int:
        return self.n_rows

    def without_rows(self, like: Array) -> NoRows:
        if self.grouping.window is not None:
            raise ValueError(
                "The rows can be recovered from a fit of regx.rolling, because neighbouring "
                "windows differ by one row. Share the results that you need from `to_frame()`."
            )
        return super().without_rows(like)

    def is_unsorted(self, origin: RowOrigin) -> bool:
        if origin.index is None:
            return False
        groups = self.grouping.codes()[self.grouping.inverse]
        groups[groups < 0] = -1 - np.flatnonzero(groups < 0)  # These rows are in no group.
        return times.is_unsorted(origin.index, groups)

    def weights(self, like: Array) -> WeightSummary:
        backend, (_, _, weights, complete, _) = backend_of(self.rows), self.rows
        if weights is None:
            return WeightSummary()
        xp, segments = backend.xp, self.grouping.segments()
        wide = backend.widest_float(backend.device(weights))
        logs = xp.log(xp.where((weights > 0) & xp.isfinite(weights), weights, 1.0))
        return WeightSummary(
            xp.astype(segment_sums(xp.astype(logs, wide), segments), weights.dtype),
            None if complete is None else segment_sums(~complete, segments),
            segment_sums(weights < 0, segments) > 0,
        )

    def map(
        self, function: Statistic[Sequence[Array]], estimate: Estimate, template: Array, count: int
    ) -> Sequence[Array]:
        return self._by_row(function, estimate)

    def of_estimate(self, function: Callable[..., T], estimate: Estimate, *more: Array) -> T:
        if self.grouping.window is None:
            return function(estimate, *more)
        # A million windows leave no room for whole temporaries.
        return in_chunks(function, (estimate, *more), len(estimate.batch) - 1)

    def influence(self, estimate: Estimate) -> influence.Measures:
        if self.grouping.window is None:
            return self._by_row(influence.measures, estimate)
        # A row's own window is read only if its leverage there is high.
        found, high = self._by_row(influence.of_some_rows, estimate)
        backend, high = backend_of(high), high > 0
        if not backend.is_concrete(high) or not backend.xp.any(high):
            return found
        chosen = backend.to_numpy(high).reshape(-1, high.shape[-1]).any(axis=0)
        better = self.by_member(influence.of_last_row, estimate, np.flatnonzero(chosen))
        better = take(better, np.maximum(np.cumsum(chosen) - 1, 0), high.ndim - 1)
        return select(backend.xp, high, better, found)

    def _given_rows(self) -> Rows:
        """The rows in the order in which they were given."""
        return take(self.rows, self.grouping.inverse, self.rows.axis)

    def _by_row(self, function: Statistic[T], estimate: Estimate) -> T:
        """`at_members` for each given row, under its group or the window that ends at it."""
        if self.grouping.window is not None:
            return at_members(function, *self.with_members(), estimate)
        result = at_members(function, self.rows, self.grouping.codes(), estimate)
        return take(result, self.grouping.inverse, self.rows.axis)

    def _segments(self, chosen: np.ndarray | None = None) -> Segments:
        segments = self.grouping.segments()
        segments = segments if chosen is None else segments.take(chosen)
        size = int(segments.sizes.sum()) * row_width(self.rows)
        if self.grouping.window is not None and size > MOST_REREAD:
            raise ValueError(
                f"This statistic reads the rows of every window, which hold {size:.1e} numbers in "
                f"all. The limit is {MOST_REREAD:.1e}. Use shorter windows or fewer rows."
            )
        return segments

    def by_member(
        self, function: Statistic[T], estimate: Estimate, chosen: np.ndarray | None = None
    ) -> T:
        """The arrays that `function` finds from the rows of each member, or of the `chosen`."""
        estimate = estimate if chosen is None else take(estimate, chosen, self.rows.axis)
        kinds: set[Any] = set()

        def bucket(rows: Rows, members: np.ndarray) -> Any:
            result: Any = function(rows, take(estimate, members, self.rows.axis))
            if not dataclasses.is_dataclass(result):
                return result
            kinds.add(type(result))
            return tuple(getattr(result, field.name) for field in dataclasses.fields(result))

        joined = by_segment(bucket, self.rows, self._segments(chosen))
        return kinds.pop()(*joined) if kinds else joined

    def sandwich(self, chosen: Covariance, estimate: Estimate, cluster: Any) -> Sandwich | None:
        if chosen.name == "classical":
            return None
        if chosen.name == "CR2":
            raise ValueError(
                'cov="CR2" is not available with `by` or regx.rolling. Use "CR3" or "cluster".'
            )
        axis, segments, order = self.rows.axis, self._segments(), self.grouping.order
        if cluster is None or chosen.uses_time:  # Periods keep their numbers, and so their gaps.
            ways = [with_axes(to_device(way, self.rows.X), axis + 1) for way in cluster or ()]
        else:
            ways = [way.codes for way in cluster_codes(cluster, self._given_rows(), ())]
        codes = [way if order is None else take(way, order, axis) for way in ways]
        places = most_places(self.rows, estimate.solution)

        def bucket(rows: Rows, members: np.ndarray) -> Sandwich:
            own = segments.take(members)
            labels = [padded(Rows(c[..., None], None), own).X[..., 0] for c in codes]
            part = take(estimate, members, axis)
            found = chosen.sandwich(part, InMemory(rows), Ways(labels) if labels else None)
            assert found is not None
            found = found._replace(df=part.for_each(found.df), codes=None)
            # Every bucket must have the same parts.
            return found.filled(places) if getattr(chosen, "uses_leverage", False) else found

        return by_segment(bucket, self.rows, segments).without_zeros()


def private_copy(rows: Rows, positions: np.ndarray | None) -> Rows:
    """The rows at some positions, or all of them, in arrays that the caller cannot overwrite."""
    backend, axis = backend_of(rows), rows.axis
    if not is_numpy(rows.X):
        if positions is not None:
            rows = take(rows, positions, axis)
        return rows._replace(X=rows.X * 1, y=rows.y * 1) if backend.mutable else rows
    count = rows.y.shape[-1] if positions is None else len(positions)
    result = tree_map(
        lambda a: np.empty_like(a, shape=(*a.shape[:axis], count, *a.shape[axis + 1 :])), rows
    )
    pairs: list[tuple[Array, Array, int]] = [
        (a, b, axis) for a, b in zip(rows, result, strict=True) if a is not None
    ]
    if not axis and rows.X.flags.f_contiguous:  # One column at a time stays in the cache.
        pairs[:1] = [(a, b, 0) for a, b in zip(rows.X.T, result.X.T, strict=True)]

    def copy(i: int) -> None:
        source, target, axis = pairs[i]
        if positions is None:
            target[...] = source
        else:
            np.take(source, positions, axis, target, mode="clip")

    backend.reduce(lambda a, b: None, copy, len(pairs), rows)
    return result
