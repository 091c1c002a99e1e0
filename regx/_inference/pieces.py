"""Robust covariances of rows that are in several places: a piece from each, and how pieces join.

A piece is computed where the rows are, and is a small array on the host.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, tree_map
from .._backend.rows import times_sqrt_w
from .._solve.rank import coordinates
from .._solve.types import Rows
from . import sandwiches
from .estimate import Estimate
from .residuals import closing_order, design_and_errors, reordered


class Clusters(NamedTuple):
    """The totals of each cluster that occurs in some rows."""

    labels: np.ndarray
    """(G,)"""
    scores: np.ndarray
    """(..., G, p)"""
    sizes: np.ndarray
    """(..., G, 1): the number of rows that have weight."""


def _factorize(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Codes and distinct labels. Rows that lack one have no weight, and form an empty cluster."""
    import pandas

    return pandas.factorize(labels, use_na_sentinel=False)


def clusters(estimate: Estimate, rows: Rows, labels: np.ndarray) -> Clusters:
    """The piece of rows with these `labels` (n,)."""
    backend, (codes, distinct) = backend_of(rows), _factorize(labels)
    codes = backend.convert(codes.reshape(*[1] * rows.axis, -1), None, backend.device(rows.y))
    totals = sandwiches.cluster_totals(rows, estimate, codes, count=len(distinct))
    return Clusters(distinct, *map(backend.to_numpy, totals))


def join_clusters(a: Clusters, b: Clusters) -> Clusters:
    """The piece of the rows of both. A cluster may have rows in each."""
    codes, distinct = _factorize(np.concatenate([a.labels, b.labels]))

    def add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
        total = np.zeros((*batch, len(distinct), first.shape[-1]), first.dtype)
        total[..., codes[: len(a.labels)], :] = first
        total[..., codes[len(a.labels) :], :] += second
        return total

    return Clusters(distinct, add(a.scores, b.scores), add(a.sizes, b.sizes))


class Run(NamedTuple):
    """The Newey–West meat of consecutive rows, and the scores that are within reach of others."""

    meat: np.ndarray
    first: np.ndarray
    """(..., lags, p): from the first row inwards, with zeros once the rows run out."""
    last: np.ndarray
    """(..., lags, p): likewise from the last row."""
    size: np.ndarray
    """(..., 1): the number of rows that have weight."""


@kernel
def _ends(rows: Rows, estimate: Estimate, *, lags: int) -> tuple[Array, Array, Array]:
    backend, n = backend_of(rows), rows.y.shape[-1]
    xp, shape = backend.xp, (*[1] * rows.axis, -1)
    step = xp.reshape(xp.arange(lags, device=backend.device(rows.y)), shape)
    count = xp.reshape(backend.asarray(n, step), shape)
    if (order := closing_order(rows.weights)) is not None:
        count = backend.count(rows.weights != 0)[..., None]

    def scores(position: Array) -> Array:
        position = xp.clip(position, 0, n - 1)
        some = reordered(
            rows, position if order is None else xp.take_along_axis(order, position, axis=-1)
        )
        D, e = design_and_errors(some, estimate)
        e = xp.where(step < count, times_sqrt_w(e, some.weights), 0.0)
        return coordinates(D, estimate.solution) * e[..., None]

    return scores(step), scores(count - 1 - step), count


def run(estimate: Estimate, lags: int, rows: Rows) -> Run:
    """The piece of these rows."""
    meat = sandwiches.newey_west(rows, estimate, lags=lags).meat
    return tree_map(backend_of(rows).to_numpy, Run(meat, *_ends(rows, estimate, lags=lags)))


def join_runs(a: Run, b: Run) -> Run:
    """The piece of the rows of `a` followed by those of `b`. Either may be very short."""
    lags = a.first.shape[-2]

    def windows(scores: np.ndarray) -> np.ndarray:
        return np.cumsum(scores, axis=-2)

    def extend(near: np.ndarray, count: Any, far: np.ndarray) -> np.ndarray:
        position = (np.arange(lags) - count)[..., None]
        return np.where(position < 0, near, np.take_along_axis(far, np.maximum(position, 0), -2))

    # A window across the boundary has i rows on one side and lags + 1 - i on the other.
    cross = windows(a.last).mT @ windows(b.first)[..., ::-1, :] / (lags + 1)
    return Run(
        a.meat + b.meat + cross + cross.mT,
        extend(a.first, a.size, b.first),
        extend(b.last, b.size, a.last),
        a.size + b.size,
    )
