"""Covariances that stay valid when the errors differ in variance or are correlated.

Each is a sum of outer products of scores qᵢeᵢ, where qᵢ is a row in the orthonormal basis. There
the "bread" of the sandwich is the identity, so the conditioning of X costs no digits.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._backend import Array, backend_of, kernel, namespace
from .._backend.passes import group_sums
from .._backend.rows import times_sqrt_w
from .._solve.rank import coordinates
from .._solve.types import Rows
from .estimate import Estimate, Sandwich
from .residuals import (
    closing_order,
    design_and_errors,
    leverage_error,
    leverage_of,
    remainder,
    reordered,
)

_SHORT = 1024
"""No block of rows but the first and the last is shorter, so such a window meets at most two."""

_FEW_CLUSTERS = 2**14
"""Up to here, a table of cluster totals for each block of rows costs no more than the block."""


def finish(meat: Array, df: Array, estimate: Estimate) -> Sandwich:
    """In an exact fit every covariance is zero, and the classical form says so without 0/0."""
    backend = backend_of(meat)
    exact = (estimate.solution.projection.residual_norm == 0)[..., None, None]
    return Sandwich(backend.xp.where(exact, backend.eye(meat.shape[-1], meat), meat), df)


def deflation(h: Array, error: Array, mean_leverage: Array, kind: str) -> Array:
    """What HC2, HC3 or HC4 divides a residual by, given its leverage and that one's `error`."""
    xp, rest = namespace(h), remainder(h, error)
    if kind == "HC4":
        return xp.exp(xp.log(rest) * xp.clip(h / mean_leverage / 2, max=2.0))
    return xp.sqrt(rest) if kind == "HC2" else rest


@kernel
def heteroskedastic(rows: Rows, estimate: Estimate, *, kind: str) -> Sandwich:
    """HC0 to HC4, as ``vcovHC`` in R's sandwich."""
    backend = backend_of(rows)
    n = estimate.real(estimate.nobs)
    mean_leverage = (estimate.real(estimate.rank) / n)[..., None]
    error = None if kind in ("HC0", "HC1") else leverage_error(estimate.solution)

    def block(rows: Rows, _: Any) -> Array:
        D, e = design_and_errors(rows, estimate)
        Q = coordinates(D, estimate.solution)
        if error is not None:
            e = e / deflation(leverage_of(Q, rows.weights), error, mean_leverage, kind)
        return backend.gram(Q * times_sqrt_w(e, rows.weights)[..., None])

    meat = backend.sum_rows(block, rows, rows.axis)
    if kind == "HC1":
        meat = meat * (n / estimate.real(estimate.df_resid))[..., None, None]
    return finish(meat, estimate.df_resid, estimate)


@kernel
def cluster_totals(
    rows: Rows, estimate: Estimate, codes: Array, *, count: int
) -> tuple[Array, Array]:
    """For each of `count` clusters, its scores (..., count, p) and its rows (..., count, 1)."""
    backend = backend_of(rows)
    xp = backend.xp

    def totals(arrays: tuple[Rows, Array], _: Any) -> Array:
        rows, codes = arrays
        D, e = design_and_errors(rows, estimate)
        return group_sums(D, times_sqrt_w(e, rows.weights), codes, count)

    arrays = (rows, codes)
    few = count <= _FEW_CLUSTERS
    scores = backend.sum_rows(totals, arrays, rows.axis) if few else totals(arrays, 0)
    used = xp.astype(codes >= 0 if rows.weights is None else rows.weights != 0, scores.dtype)
    return scores, group_sums(used[..., None], used, codes, count)


@kernel
def from_cluster_totals(scores: Array, sizes: Array, estimate: Estimate) -> Sandwich:
    """As ``vcovCL`` in R's sandwich, on G - 1 df."""
    backend = backend_of(scores)
    meat = backend.sum_rows(
        lambda block, _: backend.gram(coordinates(block, estimate.solution)),
        scores,
        scores.ndim - 2,
    )
    df = backend.count(sizes[..., 0] > 0) - 1
    between, n = estimate.real(df), estimate.real(estimate.nobs)
    correction = (between + 1) / between * (n - 1) / estimate.real(estimate.df_resid)
    correction = backend.xp.where(df > 0, correction, backend.xp.nan)
    return finish(meat * correction[..., None, None], df, estimate)


@kernel
def clustered(rows: Rows, estimate: Estimate, codes: Array, *, count: int) -> Sandwich:
    """The covariance for clusters with `codes` (..., n) below `count`.

    A negative code stands for a missing label, and makes that problem's covariance NaN.
    """
    xp = namespace(rows)
    labelled, codes = xp.all(codes >= 0, axis=-1), xp.abs(codes)
    scores, sizes = cluster_totals(rows, estimate, codes, count=count)
    scores = xp.where(labelled[..., None, None], scores, xp.nan)
    return from_cluster_totals(scores, sizes, estimate)._replace(codes=codes)


class _Windows(NamedTuple):
    """The moving sums of a run of scores: their Gram matrix, and those that overhang each end."""

    gram: Array
    head: Array
    tail: Array


def _adjoin(a: _Windows, b: _Windows) -> _Windows:
    """A window across the boundary is the sum of its parts, whose squares are counted already."""
    cross = a.tail.mT @ b.head
    return _Windows(a.gram + b.gram + cross + cross.mT, a.head, b.tail)


@kernel
def newey_west(rows: Rows, estimate: Estimate, *, lags: int) -> Sandwich:
    """As ``NeweyWest(prewhite = FALSE)`` in R's sandwich. Rows without weight leave no gap.

    Two rows j apart share `lags` + 1 - j windows of `lags` + 1 rows, which is Bartlett's weight.
    So the work does not grow with the lags, and the result is never indefinite.
    """
    backend = backend_of(rows)
    xp = namespace(rows)
    if (order := closing_order(rows.weights)) is not None:
        rows = reordered(rows, order)

    def windows(rows: Rows, _: Any) -> _Windows:
        D, e = design_and_errors(rows, estimate)
        scores = coordinates(D, estimate.solution) * times_sqrt_w(e, rows.weights)[..., None]
        running = xp.cumulative_sum(scores, axis=-2)
        *batch, n, p = running.shape
        total = xp.broadcast_to(running[..., -1:, :], (*batch, lags, p))
        zeros = xp.broadcast_to(xp.zeros_like(running[..., :1, :]), (*batch, lags + 1, p))
        padded = xp.concat([zeros, running, total], axis=-2)
        sums = padded[..., lags + 1 :, :] - padded[..., : n + lags, :]
        tail = sums[..., n:, :] if lags else sums[..., :0, :]
        return _Windows(backend.gram(sums), sums[..., :lags, :], tail)

    whole = (
        backend.sum_rows(windows, rows, rows.axis, _adjoin) if lags <= _SHORT else windows(rows, 0)
    )
    return finish(whole.gram / (lags + 1), estimate.df_resid, estimate)
