"""Least squares with absorbed factors: the estimate, and what it keeps of the factors.

By the Frisch–Waugh–Lovell theorem, the demeaned columns give the slopes and the residuals of the
regression with a dummy for every level.
"""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from .._backend import Array, backend_of, kernel, namespace, row_reduction, tree_map
from .._backend.dummies import cut
from .._backend.rows import masked, times_sqrt_w
from .._solve.connections import Connections
from .._solve.demeaning import Demeaned, demean
from .._solve.prepared import judge_columns, judge_residuals, without_intercept
from .._solve.types import Rows, Shift
from .._stored import stored
from .estimate import Estimate, estimate, failed_where
from .status import Status

T = TypeVar("T")


@stored("Absorbed")
class Absorbed(NamedTuple):
    """The absorbed factors of a fit. These arrays are where its rows are."""

    connections: Connections
    x_effects: tuple[Array, ...]
    """(..., levels, k) for each factor: what demeaning subtracted from X."""
    y_effects: tuple[Array, ...]
    """(..., levels, 1): the same for y."""
    x_errors: Array
    """(..., k): a bound on the error of a demeaned value."""
    codes: tuple[Array, ...]
    """(..., n) for each factor. A fit without rows has none."""
    weights: Array | None
    """(..., n): those that were given, in which the singletons have weight."""


class _Findings(NamedTuple):
    """The small results of demeaning, which go to where the algebra is done."""

    x_errors: Array
    y_error: Array
    total: Array
    rank: Array
    converged: Array


def _demean_both(
    X: Array, y: Array, codes: tuple[Array, ...], weights: Array | None, totals: tuple[Array, ...]
) -> tuple[Demeaned, Demeaned]:
    """X and y together if each response has a design of its own; `vmap` hides whether it has."""
    backend, y = backend_of(X), y[..., None]
    k = X.shape[-1]
    if k and (X.shape[:-2] != y.shape[:-2] or backend.is_tracked((X, y))):
        return demean((X,), codes, weights, totals), demean((y,), codes, weights, totals)
    parts, *by_column = demean((X, y) if k else (y,), codes, weights, totals)

    def half(i: int) -> list[Array]:
        return [tree_map(lambda a: cut(a, (k, 1), -1)[i], arrays) for arrays in by_column]

    first = parts[0] if k else cut(parts[0], (0,), -1)[0]
    return Demeaned((first,), *half(0)), Demeaned(parts[-1:], *half(1))


@kernel
def _cleaned(values: Array, absorbed: Array, single: Array | None) -> Array:
    """Demeaned values with exact zeros in the absorbed columns and the singletons' rows."""
    zero = absorbed[..., None, :] if single is None else absorbed[..., None, :] | single[..., None]
    return namespace(values).where(zero, 0.0, values)


@kernel
def _deviation(y: Array, weights: Array | None, error: Array) -> Array:
    """The weighted length of y about its mean. Its `error` gives a scale that cannot overflow."""
    backend = backend_of(y)
    xp = backend.xp
    if weights is None:
        mean = xp.mean(y, axis=-1, keepdims=True)
    else:
        mean = backend.dot(weights, y)[..., None] / xp.sum(weights, axis=-1, keepdims=True)
    unit = xp.where(error == 0, 1.0, error)

    def block(arrays: tuple[Array, Array | None], _: int) -> Array:
        deviations = (arrays[0] - mean) / unit[..., None]
        return backend.sum_squares(times_sqrt_w(deviations, arrays[1]))

    squares = backend.sum_rows(block, (y, weights), y.ndim - 1)
    return xp.where(squares <= 1, 0.0, xp.sqrt(squares) * unit)


@kernel
def _raised(rows: Rows) -> Rows:
    """Demeaned rows with y raised by its own size, which changes only the unused intercept.

    The solver escalates if every coefficient is nearly 0. That happens now and then under a null
    hypothesis, and a simulation would have to compile the later tiers for it.
    """
    backend, weights = backend_of(rows), rows.weights
    weight = rows.y.shape[-1] if weights is None else backend.xp.sum(weights, axis=-1)
    size = backend.norm(times_sqrt_w(rows.y, weights)) / weight**0.5
    return rows._replace(y=rows.y + size[..., None])


@kernel
def _per_value(errors: Array, totals: Array, n: int) -> Array:
    return errors / namespace(errors).sqrt(namespace(errors).sum(totals, axis=-1) / n)[..., None]


@row_reduction
def beside(arrays: T, like: Array) -> T:
    """Small arrays from the rows' device, on the host if `like` is there."""
    return arrays


def absorb(
    rows: Rows,
    codes: tuple[Array, ...],
    connections: Connections,
    single: Array | None,
    include: Array | None,
) -> tuple[Estimate, Rows, Absorbed, tuple[Array, Array]]:
    """Fit with a dummy for each level of the factors, and without the `single` rows.

    Also give the demeaned rows, and the errors of their columns (..., k) and response (...).
    """
    backend, weights = backend_of(rows), rows.weights
    xp, (X, y) = backend.xp, masked(rows, Shift(None, None, include))
    both = _demean_both(X, y, codes, weights, connections.totals)
    X, within = (
        own.parts[0]
        if single is None and backend.surely_all(~own.absorbed)
        else _cleaned(own.parts[0], own.absorbed, single)
        for own in both
    )
    if single is not None:
        weights = xp.where(single, 0.0, backend.asarray(1.0, y) if weights is None else weights)
    prepared = rows._replace(X=X, y=within[..., 0], weights=weights)

    # With an intercept, the solver takes its fastest path and looks for no constant in X.
    solved = _raised(prepared) if backend.is_tracked(prepared) else prepared
    result = estimate(solved, include, intercept=True)[0]
    of_x, of_y = both
    y_error = of_y.error[..., 0]
    total = _deviation(y, weights, y_error)
    converged = xp.all(of_x.converged, axis=-1) & of_y.converged[..., 0]
    found = beside(_Findings(of_x.error, y_error, total, connections.rank, converged), result.rank)
    solution = judge_columns(without_intercept(result.solution), found.x_errors)
    solution = judge_residuals(solution, found.x_errors, found.y_error)
    rank = backend_of(solution).count(~solution.factor.absent)
    result = Estimate(solution, result.nobs, rank, absorbed_df=found.rank, total=found.total)
    x_errors = _per_value(of_x.error, connections.totals[0], y.shape[-1])
    absorbed = Absorbed(connections, of_x.effects, of_y.effects, x_errors, codes, rows.weights)
    result = failed_where(~found.converged, result, Status.NOT_CONVERGED)
    return result, prepared, absorbed, found[:2]
