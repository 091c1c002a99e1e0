"""The covariance for errors that are correlated within groups, as ``vcovCL`` in R's sandwich."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..._backend import Array, backend_of, row_reduction
from ..._backend.passes import group_sums
from ..._backend.rows import times_sqrt_w
from ..._solve.rank import coordinates
from ..._solve.types import Rows
from ..._stored import stored
from ..estimate import Estimate, Sandwich
from ..residuals import design_and_errors
from .base import Groups, Robust

_FEW_CLUSTERS = 2**14
"""Up to here, a table of cluster sums for each block of rows costs no more than the block."""


class ClusterSums(NamedTuple):
    """The sums over each of the G clusters that occur in some rows."""

    scores: Array
    """(..., G, p): of the rows of D times their residuals."""
    sizes: Array
    """(..., G, 1): the number of rows that have weight."""
    groups: Groups


@row_reduction
def _sums(rows: Rows, estimate: Estimate, codes: Array, *, count: int) -> tuple[Array, Array]:
    backend = backend_of(rows)
    xp = backend.xp
    labelled, codes = xp.all(codes >= 0, axis=-1), xp.abs(codes)

    def block(arrays: tuple[Rows, Array], _: Any) -> Array:
        rows, codes = arrays
        D, e = design_and_errors(rows, estimate)
        return group_sums(D, times_sqrt_w(e, rows.weights), codes, count)

    arrays, few = (rows, codes), count <= _FEW_CLUSTERS
    scores = backend.sum_rows(block, arrays, rows.axis) if few else block(arrays, 0)
    used = xp.astype(codes >= 0 if rows.weights is None else rows.weights != 0, scores.dtype)
    sizes = group_sums(used[..., None], used, codes, count)
    return xp.where(labelled[..., None, None], scores, xp.nan), sizes


@stored("Clustered")
@dataclass(frozen=True)
class Clustered(Robust):
    """The squared sums of G clusters' scores, times G/(G - 1)·(n - 1)/(n - p), on G - 1 df."""

    name: str = "cluster"
    needs_clusters = True

    def partial(self, estimate: Estimate, rows: Rows, *groups: Groups) -> ClusterSums:
        (own,) = groups
        sums = _sums(rows, estimate, own.codes, count=own.n_groups)
        return ClusterSums(*sums, own if own.labels is None else own._replace(codes=None))

    def combine(self, a: ClusterSums, b: ClusterSums) -> ClusterSums:
        import pandas

        both = np.concatenate([a.groups.labels, b.groups.labels])
        codes, labels = pandas.factorize(both, use_na_sentinel=False)

        def add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
            total = np.zeros((*batch, len(labels), first.shape[-1]), first.dtype)
            total[..., codes[: a.groups.n_groups], :] = first
            total[..., codes[a.groups.n_groups :], :] += second
            return total

        groups = Groups(None, len(labels), labels)
        return ClusterSums(add(a.scores, b.scores), add(a.sizes, b.sizes), groups)

    def df(self, sums: ClusterSums, estimate: Estimate) -> Array:
        return backend_of(sums).count(sums.sizes[..., 0] > 0) - 1

    def finish(self, sums: ClusterSums, estimate: Estimate) -> Array:
        backend, scores = backend_of(sums), sums.scores

        def block(scores: Array, _: Any) -> Array:
            return backend.gram(coordinates(scores, estimate.solution))

        between, n = estimate.real(self.df(sums, estimate)), estimate.real(estimate.nobs)
        factor = (between + 1) / between * (n - 1) / estimate.real(estimate.df_resid)
        factor = backend.xp.where(between > 0, factor, backend.xp.nan)
        return backend.sum_rows(block, scores, scores.ndim - 2) * factor[..., None, None]

    def from_sums(self, sums: ClusterSums, estimate: Estimate) -> Sandwich:
        return super().from_sums(sums, estimate)._replace(codes=sums.groups.codes)

    def label(self, df: int | None) -> str:
        return "clustered" + (
            "" if df is None else f", from {df + 1:,} clusters and so on {df:,} df"
        )
