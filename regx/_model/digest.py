"""All that is kept of some rows in order to fit them, whether they were streamed or partitioned."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, leaves, library_name, tree_map
from .._formula.chunks import Chunk, check_alike
from .._inference.estimate import Estimate
from .._inference.sums_of_squares import LogWeights, log_weights
from .._inputs.arrays import check_width, common_batch
from .._inputs.layout import Layout
from .._solve import streaming
from .._solve.streaming import SufficientStats
from .._solve.types import Rows
from .fit import Fit
from .problems import describe_problems, refuse_bad_values
from .stored import Tally


class Counts(NamedTuple):
    """Numbers that add up over chunks. The arrays have the batch axes of the weights."""

    rows: int = 0
    removed: int = 0
    """The rows of frames that were left out before they became arrays."""
    nobs: Array = 0
    incomplete: Array = 0
    log_weights: Array = 0.0


class Digest(NamedTuple):
    """The totals of some rows and what they mean. With no usable rows, there are only counts."""

    counts: Counts = Counts()
    layout: Layout | None = None
    totals: SufficientStats | None = None
    like: Array = None
    """A zero with the library, device and dtype of the rows."""

    @property
    def batch(self) -> tuple[int, ...]:
        """The leading axes of the results."""
        return () if self.totals is None else self.totals.rounded.xy.shape[:-1]


def _count(rows: Rows, removed: int) -> Counts:
    backend, n = backend_of(rows), rows.y.shape[-1]
    if rows.weights is None:
        return Counts(n, removed, n)
    nobs, logs = backend.count(rows.weights != 0), log_weights(rows.weights).total
    incomplete = 0 if rows.complete is None else backend.to_numpy(backend.count(~rows.complete))
    on_host = backend.to_numpy(nobs).astype(np.int64), np.int64(incomplete)
    return Counts(n, removed, *on_host, backend.to_numpy(logs).astype(np.float64))


def _check_arrays(before: Digest, like: Array, batch: tuple[int, ...]) -> None:
    was, now = (library_name(backend_of(array).xp) for array in (before.like, like))
    if was != now:
        raise TypeError(
            f"These are {now} arrays, but the earlier ones were {was} arrays. Convert them, or "
            "pass `xp` to move NumPy's to one library."
        )
    if batch != before.batch:
        raise ValueError(
            f"The leading axes are {batch}, but were {before.batch} at first. Every chunk must "
            "have the same responses and designs, with its rows along the last axis of y."
        )


def digest(chunk: Chunk, before: Digest | None = None) -> Digest:
    """The digest of one chunk alone. What came `before` it may spare it some arithmetic."""
    rows, layout, before = chunk.rows, chunk.layout, before or Digest()
    if rows is None or layout is None:
        return Digest(Counts(removed=chunk.removed), layout)
    backend = backend_of(rows)
    if backend.is_tracked(rows):
        raise TypeError(
            "Chunks cannot be traced or differentiated. Use regx.ols, or detach the tensors."
        )
    like = backend.asarray(0.0, rows.y)
    if before.totals is not None:
        vectors = {str(i): v.shape[:-1] for i, v in enumerate(leaves(rows[1:]))}
        _check_arrays(before, like, common_batch(X=rows.X.shape[:-2], **vectors))
    found = streaming.sufficient_stats(rows, before.totals, before.counts.rows)
    if not all(np.isfinite(part).all() for part in found.rounded):
        refuse_bad_values(rows, layout.names, in_batches=True)
        raise OverflowError("The data is too near the limits of its dtype to fit. Rescale it.")
    return Digest(_count(rows, chunk.removed), layout, found, like)


def merge(a: Digest, b: Digest) -> Digest:
    """The digest of the rows of both."""
    counts = tree_map(lambda x, y: x + y, a.counts, b.counts)
    if a.layout is not None and b.layout is not None:
        check_alike(a.layout, b.layout)
    layout = a.layout or b.layout
    if a.totals is None or b.totals is None:
        return (b if a.totals is None else a)._replace(counts=counts, layout=layout)
    _check_arrays(a, b.like, b.batch)
    like = a.like if a.like.dtype == b.like.dtype else max(a.like, b.like, key=_bits)
    return Digest(counts, layout, streaming.merge(a.totals, b.totals), like)


def _bits(like: Array) -> int:
    return backend_of(like).xp.finfo(like.dtype).bits


def to_fit(whole: Digest) -> tuple[Fit, list[str]]:
    """The fit, in the library of the rows, and what to warn of."""
    counts, layout, sums, like = whole
    if sums is None or layout is None:
        cause = "each lacks a value" if counts.removed else "none was given"
        raise ValueError(f"No row is left to fit: {cause}.")
    check_width(np.broadcast_to(0.0, (counts.rows, len(layout.names))))
    backend = backend_of(like)
    xp = backend.xp
    on_host = streaming.solve(
        sums, backend.to_numpy(like), n=counts.rows, intercept=layout.intercept
    )
    solution = tree_map(
        lambda a: backend.asarray(a.copy(), like, xp.bool if a.dtype == bool else None), on_host
    )
    rank = backend.count(~solution.factor.absent)
    if counts.rows + counts.removed > xp.iinfo(rank.dtype).max:
        raise OverflowError(f"{counts.rows:,} rows need 64-bit integers. Enable them in JAX.")

    def integers(values: Array) -> Array:
        return rank * 0 + backend.asarray(np.array(values), rank)

    logs = LogWeights(backend.asarray(np.array(counts.log_weights, ndmin=1), like))
    fit = Fit(
        Estimate(solution, integers(counts.nobs), rank),
        None,
        None,
        layout,
        counts.removed,
        _tally=Tally(logs, integers(counts.incomplete)),
    )
    messages = describe_problems(fit, strict=True)
    if counts.removed:
        given = counts.rows + counts.removed
        messages.insert(0, f"{counts.removed:,} of {given:,} rows were dropped for missing values.")
    return fit, messages
