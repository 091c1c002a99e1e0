"""What absorbed effects and instruments change in a covariance: leverage, and the count of df."""

from __future__ import annotations

import functools
from typing import Any

from ..._backend import Array, backend_of, kernel, namespace, passes, row_map, row_reduction
from ..._backend.dummies import is_nested, lookup
from ..._solve.types import Rows, epsilon
from ..absorbed import Absorbed
from ..estimate import Estimate, Sandwich
from ..residuals import error_unit, leverage_error, row_residuals
from .hc import HC


@row_map
def deflated(rows: Rows, estimate: Estimate, h: Array, *, kind: HC) -> Rows:
    """Rows whose residuals are divided as `kind` asks for leverages `h`. HC0 does the rest."""
    xp, solution = namespace(rows), estimate.solution
    rank = estimate.real(estimate.nobs - estimate.df_resid)
    mean = (rank / estimate.real(estimate.nobs))[..., None]
    # These leverages come through a projection, which leaves them fewer digits.
    error = leverage_error(solution) + epsilon(xp, h.dtype) ** 0.7
    # A residual errs by ε of the fitted value. Near leverage 1, it must keep three digits.
    signal = backend_of(rows).norm(solution.projection.effects)[..., None]
    noise = 1000 * epsilon(xp, h.dtype) * signal / error_unit(estimate)
    error = error + xp.where(noise < 1 / 16, noise, 1 / 16) ** 2
    h = h if rows.weights is None else xp.where(rows.weights == 0, 0.0, h)
    e = row_residuals(rows, solution)
    return rows._replace(y=rows.y + e * (1 / kind.deflation(h, error, mean) - 1))


@row_reduction
def nesting(rows: Rows, like: Array, absorbed: Absorbed, clusters: Any) -> tuple[Array, ...]:
    """For each factor: its number of levels if each lies within one cluster, and otherwise 0.

    With several ways to cluster, any one of them will do.
    """
    xp, connections = namespace(rows), absorbed.connections
    used = None if rows.weights is None else rows.weights != 0
    ways = clusters if isinstance(clusters, tuple) else (clusters,)

    def within(codes: Array, total: Array, levels: Array) -> Array:
        nested = (is_nested((codes, way), used, total.shape[-1]) for way in ways)
        return xp.where(functools.reduce(xp.logical_or, nested), levels, 0)

    return tuple(map(within, absorbed.codes, connections.totals, connections.n_levels))


@row_reduction
def has_even_weights(rows: Rows, like: Array, clusters: Array) -> Array:
    """Whether the rows that have weight have the same one within each cluster."""
    xp, w, n = namespace(rows), rows.weights, rows.y.shape[-1]
    used, codes = xp.astype(w != 0, rows.y.dtype), xp.abs(clusters)
    sums = passes.group_sums(xp.stack([w, used], axis=-1), used, codes, n)
    apart = xp.abs(w - lookup(sums[..., 0] / sums[..., 1], codes))
    return xp.all((w == 0) | (apart <= epsilon(xp, used.dtype) ** 0.5 * w), axis=-1)


@kernel
def with_fixest_count(
    estimate: Estimate, sandwich: Sandwich, levels: tuple[Array, ...], nested: tuple[Array, ...]
) -> Array:
    """The meat of a clustered covariance, with fixest's K in its factor (n - 1)/(n - K).

    K counts the slopes, the constant, and the other levels of factors that are not nested.
    """
    xp = namespace(estimate)
    free = sum(xp.where(own == 0, count - 1, 0) for count, own in zip(levels, nested, strict=True))
    df = estimate.real(estimate.nobs - estimate.rank - 1 - free)
    factor = xp.where(df > 0, estimate.real(estimate.df_resid) / df, xp.nan)
    exact = estimate.solution.projection.residual_norm == 0
    return sandwich.meat * xp.where(exact, 1.0, factor)[..., None, None]
