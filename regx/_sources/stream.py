"""Rows that come a chunk at a time: what is kept of them, and the estimate that it gives."""

from __future__ import annotations

import operator
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, leaves, library_name, tree_map
from .._formula.chunks import Chunk, check_alike
from .._inference.estimate import Estimate
from .._inputs.arrays import check_width, common_batch, refuse_bad_values
from .._inputs.layout import Layout
from .._solve import streaming
from .._solve.streaming import SufficientStats
from .._solve.types import Rows
from .._stored import stored
from .base import NoRows, WeightSummary
from .memory import InMemory


@stored("RowCounts")
class RowCounts(NamedTuple):
    """Numbers that add up over chunks. The arrays have the batch axes of the weights."""

    rows: int = 0
    removed: int = 0
    """The rows of frames that were left out before they became arrays."""
    nobs: Array = 0
    incomplete: Array = 0
    log_weights: Array = 0.0


@stored("Accumulated")
class Accumulated(NamedTuple):
    """All that is kept of some rows in order to fit them. With no usable row, only the counts."""

    counts: RowCounts = RowCounts()
    layout: Layout | None = None
    stats: SufficientStats | None = None
    like: Array = None
    """An array with the library, device and dtype in which the rows were given."""
    doubts: tuple[str, ...] = ()
    """Warnings about the text in the first frame that had any."""

    @property
    def batch(self) -> tuple[int, ...]:
        """The leading axes of the results."""
        return () if self.stats is None else self.stats.rounded.xy.shape[:-1]


def _count(rows: Rows, removed: int) -> RowCounts:
    backend, n = backend_of(rows), rows.y.shape[-1]
    if rows.weights is None:
        return RowCounts(n, removed, n)
    nobs = backend.to_numpy(backend.count(rows.weights != 0)).astype(np.int64)
    logs, incomplete, _ = InMemory(rows).weights(nobs)
    incomplete = np.asarray(0 if incomplete is None else incomplete, np.int64)
    return RowCounts(n, removed, nobs, incomplete, np.asarray(logs, np.float64))


def _check_arrays(before: Accumulated, like: Array, batch: tuple[int, ...]) -> None:
    if backend_of(before.like) is not backend_of(like):
        was, now = (library_name(backend_of(array).xp) for array in (before.like, like))
        raise TypeError(
            f"These are {now} arrays, but the earlier ones were {was} arrays. Convert them, or "
            "pass `xp` to move NumPy's to one library."
        )
    if batch != before.batch:
        raise ValueError(
            f"The leading axes are {batch}, but were {before.batch} at first. Every chunk must "
            "have the same responses and designs, with its rows along the last axis of y."
        )


def accumulate(chunk: Chunk, before: Accumulated | None = None) -> Accumulated:
    """What is kept of one chunk alone. What came `before` it may spare it some arithmetic."""
    rows, layout, before = chunk.rows, chunk.layout, before or Accumulated()
    if rows is None or layout is None:
        return Accumulated(RowCounts(removed=chunk.removed), layout)
    if backend_of(rows).is_tracked(rows):
        raise TypeError(
            "Chunks cannot be traced or differentiated. Use regx.ols, or detach the tensors."
        )
    like = np.zeros(0, rows.y.dtype) if chunk.template is None else chunk.template
    if before.stats is not None:
        vectors = {str(i): v.shape[:-1] for i, v in enumerate(leaves(rows[1:]))}
        _check_arrays(before, like, common_batch(X=rows.X.shape[:-2], **vectors))
    stats = streaming.sufficient_stats(rows, before.stats, before.counts.rows)
    if not all(np.isfinite(part).all() for part in stats.rounded):
        refuse_bad_values(rows, layout.names, in_batches=True)
        raise OverflowError("The data is too near the limits of its dtype to fit. Rescale it.")
    return Accumulated(_count(rows, chunk.removed), layout, stats, like, chunk.messages)


def merge(a: Accumulated, b: Accumulated) -> Accumulated:
    """What is kept of the rows of both."""
    counts = RowCounts(*map(operator.add, a.counts, b.counts))
    if a.layout is not None and b.layout is not None:
        check_alike(a.layout, b.layout)
    layout = a.layout or b.layout
    if a.stats is None or b.stats is None:
        return (b if a.stats is None else a)._replace(counts=counts, layout=layout)
    _check_arrays(a, b.like, b.batch)
    like = a.like if a.like.dtype == b.like.dtype else max(a.like, b.like, key=_bits)
    return Accumulated(
        counts, layout, streaming.merge(a.stats, b.stats), like, a.doubts or b.doubts
    )


def _bits(like: Array) -> int:
    return backend_of(like).xp.finfo(like.dtype).bits


def solve(whole: Accumulated) -> tuple[Estimate, NoRows]:
    """The estimate, on the host, and what else is known of the rows."""
    counts, layout, stats, like, _ = whole
    if stats is None or layout is None:
        cause = "each lacks a value" if counts.removed else "none was given"
        raise ValueError(f"No row is left to fit: {cause}.")
    check_width(np.broadcast_to(0.0, (counts.rows, len(layout.names))))
    backend, zero = backend_of(like), np.zeros((), f"float{_bits(like)}")
    integers = backend.from_host(np.zeros(0, np.int64), like).dtype
    if counts.rows + counts.removed > backend.xp.iinfo(integers).max:
        raise OverflowError(f"{counts.rows:,} rows need 64-bit integers. Enable them in JAX.")
    solution = streaming.solve(stats, zero, n=counts.rows, intercept=layout.intercept)
    solution = tree_map(np.copy, solution)  # It may share memory with the accumulator.
    rank = np.sum(~solution.factor.absent, axis=-1)
    summary = WeightSummary(np.array(counts.log_weights, zero.dtype), np.array(counts.incomplete))
    return Estimate(solution, rank * 0 + counts.nobs, rank), NoRows(summary, counts.rows)
