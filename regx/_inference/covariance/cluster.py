"""The covariance for errors that are correlated within groups, in one way or in several."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np

from ..._backend import Array, backend_of, kernel, namespace, row_reduction
from ..._backend.dummies import score_sums
from ..._backend.passes import group_sums
from ..._solve.rank import coordinates
from ..._solve.types import Rows
from ..._stored import stored
from ..estimate import Estimate, Sandwich
from ..residuals import error_unit
from .base import Robust, sandwich_of
from .groups import Groups, intersections, union


class ClusterSums(NamedTuple):
    """The sums over each of the G clusters that occur in some rows."""

    scores: Array
    """(..., G, p): of the rows of D times their residuals."""
    sizes: Array
    """(..., G, 1): the number of rows that have weight."""
    groups: Groups
    sign: int = 1
    """-1 for the intersections of an even number of ways to cluster."""


def sizes_of(rows: Rows, codes: Array, count: int, dtype: Any) -> Array:
    """(..., count, 1): the number of rows with weight in each cluster; NaN if one has no label."""
    xp, labelled = namespace(rows), codes >= 0
    used = xp.astype(labelled if rows.weights is None else rows.weights != 0, dtype)
    sizes = group_sums(used[..., None], used, xp.abs(codes), count)
    return xp.where(xp.all(labelled, axis=-1)[..., None, None], sizes, xp.nan)


def small_sample_factor(df_between: Any, n: Any, df_resid: Any) -> Any:
    """G/(G - 1)·(n - 1)/(n - p)."""
    return (df_between + 1) / df_between * (n - 1) / df_resid


@row_reduction
def _sums(rows: Rows, estimate: Estimate, codes: Array, *, count: int) -> tuple[Array, Array]:
    backend, solution, labelled = backend_of(rows), estimate.solution, codes >= 0
    xp, whole = backend.xp, backend.surely_all(labelled)
    operands = solution.shift, solution.shifted, error_unit(estimate)
    scores, sizes = score_sums(rows, *operands, codes if whole else xp.abs(codes), count)
    if not whole:
        sizes = xp.where(xp.all(labelled, axis=-1)[..., None, None], sizes, xp.nan)
    return scores, sizes


def portable(groups: Groups) -> Groups:
    """The groups without their codes, if those would travel with the sums of a partition."""
    return groups if groups.labels is None else groups._replace(codes=None)


def add_tables(a: Groups, b: Groups, *pairs: tuple[Array, Array]) -> tuple[Groups, list[Array]]:
    """Add pairs of tables (..., G, width), whose rows are the groups of two partitions."""
    groups, in_a, in_b = union(a, b)

    def add(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        batch = np.broadcast_shapes(first.shape[:-2], second.shape[:-2])
        total = np.zeros((*batch, groups.n_groups, first.shape[-1]), first.dtype)
        total[..., in_a, :] = first
        total[..., in_b, :] += second
        return total

    return groups, [add(*pair) for pair in pairs]


def df_between(sizes: Array) -> Array:
    """One less than the number of clusters that have rows, or -1 if a label is missing."""
    return backend_of(sizes).count(sizes[..., 0] > 0) - 1


@kernel
def _meat(
    estimate: Estimate, tables: tuple[Array, ...], df: Array, *, signs: tuple[int, ...]
) -> Array:
    backend = backend_of(estimate)

    def block(scores: Array, _: Any) -> Array:
        return backend.gram(coordinates(scores, estimate.solution))

    squares = (backend.sum_rows(block, scores, scores.ndim - 2) for scores in tables)
    meat = sum(square * sign for square, sign in zip(squares, signs, strict=True))
    between, n = estimate.real(df), estimate.real(estimate.nobs)
    factor = small_sample_factor(between, n, estimate.real(estimate.df_resid))
    return meat * backend.xp.where(between > 0, factor, backend.xp.nan)[..., None, None]


@stored("Clustered")
@dataclasses.dataclass(frozen=True)
class Clustered(Robust):
    """The squared sums of G clusters' scores, times G/(G - 1)·(n - 1)/(n - p), on G - 1 df.

    With several ways to cluster, their intersections are subtracted and added in turn, so that a
    pair of rows counts once (Cameron, Gelbach and Miller, 2011). G is then the least number of
    clusters in any way, as in fixest. That sum may be indefinite. It is left so: clipping its
    eigenvalues would make one coefficient's error depend on how the others are coded.
    """

    name: str = "cluster"
    ways: int = 1
    needs_clusters = True

    def with_ways(self, ways: int) -> Clustered:
        return self if ways == self.ways else dataclasses.replace(self, ways=ways)

    def partial(self, estimate: Estimate, rows: Rows, *groups: Groups) -> Any:
        tables = []
        for size, own in intersections(groups):
            scores, sizes = _sums(rows, estimate, own.codes, count=own.n_groups)
            tables.append(ClusterSums(scores, sizes, portable(own), 1 if size % 2 else -1))
        return tables

    def combine(self, a: Any, b: Any) -> Any:
        def join(a: ClusterSums, b: ClusterSums) -> ClusterSums:
            pairs = (a.scores, b.scores), (a.sizes, b.sizes)
            groups, (scores, sizes) = add_tables(a.groups, b.groups, *pairs)
            return ClusterSums(scores, sizes, groups, a.sign)

        return list(map(join, a, b))

    def df(self, sums: Any, estimate: Estimate) -> Array:
        each = (df_between(table.sizes) for table in sums[: self.ways])
        return functools.reduce(namespace(estimate).minimum, each)

    def from_sums(self, sums: Any, estimate: Estimate) -> Sandwich:
        codes = tuple(table.groups.codes for table in sums[: self.ways])
        tables, signs = zip(*((table.scores, table.sign) for table in sums), strict=True)
        df = self.df(sums, estimate)
        sandwich = sandwich_of(_meat(estimate, tables, df, signs=signs), df, estimate)
        codes = codes[0] if self.ways == 1 else codes
        return sandwich._replace(codes=codes, sizes=sums[0].sizes[..., 0])

    def label(self, df: int | None) -> str:
        ways = "" if self.ways == 1 else f" in {self.ways} ways"
        if df is None:
            return f"clustered{ways}"
        least = "at least " if ways else ""
        return f"clustered{ways}, from {least}{df + 1:,} clusters and so on {df:,} df"
