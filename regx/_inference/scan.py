"""The test of each column of G in turn, after shared covariates.

By the Frisch-Waugh-Lovell theorem it needs only the column's products with an orthonormal basis of
the covariates, and with the residuals of y on them. Those give two sums of squares by subtraction.
A column for which that would lose too many digits is fitted as any regression is.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, select, to_device, tree_map
from .._backend.columns import column_products, column_shift, sum_tiles
from .._backend.rows import design_and_residuals, masked
from .._backend.segments import Places, collect, flagged, most_rows, put, row_width, take
from .._solve import doubled as dd
from .._solve.gram import pad_absent
from .._solve.guards import GRAM_LOSS, underflow
from .._solve.types import Rows, Solution, prepend, rounding
from .._stored import stored
from . import coefficients
from .covariance.hc import HC
from .estimate import Estimate, estimate
from .status import Status, status


@stored("ScanTests")
class ColumnTests(NamedTuple):
    """(..., m) each: the results for the columns."""

    coef: Array
    std_err: Array
    t_stat: Array
    nobs: Array
    df_resid: Array
    status: Array


class Adjustment(NamedTuple):
    """What all the columns share."""

    rows: Rows
    basis: Array
    """(..., n, p): Q, which spans the covariates. Q'WQ is the identity, but for aliased columns."""
    residuals: Array
    """(..., n): those of y on the covariates."""
    nobs: Array
    df_resid: Array
    """(...): that of the covariates alone."""
    status: Array


def _exact_product(rows: Rows, solution: Solution) -> tuple[Array, Array]:
    """D R⁻¹ and the residuals, with none of the cancellation that collinear covariates cause."""
    backend, shift, R_inv = backend_of(rows), solution.shift, solution.factor.R_inv
    X, y = masked(rows, shift)
    D = dd.two_sum(X, -shift.x[..., None, :])
    D = dd.Doubled(prepend(1.0, D.hi), prepend(0.0, D.lo)) if solution.intercept else D
    coef = solution.shifted

    def step(j: Any, sums: tuple[dd.Doubled, dd.Doubled]) -> tuple[dd.Doubled, dd.Doubled]:
        column = tree_map(lambda part: part[..., j], D)
        by_row = tree_map(lambda part: part[..., None], column)
        basis = dd.multiply(by_row, dd.lift(R_inv[..., j, :][..., None, :]))
        fit = dd.multiply(column, dd.lift(-coef[..., j][..., None]))
        return dd.add(sums[0], basis), dd.add(sums[1], fit)

    shape = (*np.broadcast_shapes(D.hi.shape[:-2], R_inv.shape[:-2]), *D.hi.shape[-2:])
    zeros = backend.xp.zeros(shape, dtype=y.dtype, device=backend.device(y))
    start = dd.lift(zeros), dd.two_sum(y + 0 * coef[..., :1], -shift.y[..., None])
    basis, residuals = backend.loop(coef.shape[-1], step, start)
    return basis.hi, residuals.hi


@kernel
def _adjustment(rows: Rows, base: Estimate, *, exact: bool) -> Adjustment:
    backend, solution, w = backend_of(rows), base.solution, rows.weights
    xp, residual_norm = backend.xp, solution.projection.residual_norm[..., None]
    if exact and solution.factor.R.shape[-1]:
        Q, e = _exact_product(rows, solution)
    else:
        D, e = design_and_residuals(rows, solution.shift, solution.shifted)
        Q = D @ solution.factor.R_inv
    if w is not None:
        Q, e = xp.where(w[..., None] == 0, 0.0, Q), xp.where(w == 0, 0.0, e)
    if Q.shape[-1]:  # What is left of Q's own error would be multiplied by the subtractions.
        gram = backend.gram(Q if w is None else Q * xp.sqrt(w)[..., None])
        Q = Q @ backend.cholesky(pad_absent(gram, solution.factor.absent))[1]
        e = e - backend.matvec(Q, backend.matvec(Q.mT, e if w is None else e * w))
    e = xp.where(residual_norm > 0, e, 0 * residual_norm)
    bits = status(base, None if w is None else xp.any(w < 0, axis=-1)) & ~int(Status.ALIASED)
    return Adjustment(rows, Q, e, base.nobs, base.df_resid, bits)


def adjust_for(rows: Rows, base: Estimate, first_tier_ok: Array) -> Adjustment:
    """Prepare a scan from the fit of y on the covariates."""
    exact = not backend_of(first_tier_ok).surely_all(first_tier_ok)
    return _adjustment(rows, to_device(base, rows.X), exact=exact)


def _sums(G: Array, shift: Array, shared: Adjustment) -> tuple[Array, Array, Array]:
    """Q'Wg (..., p, m), e'Wg (..., m) and g'Wg (..., m), from one pass."""
    xp, (n, m), w = namespace(G), G.shape, shared.rows.weights
    Q, e = shared.basis.mT, shared.residuals
    Q, e = (Q, e) if w is None else (Q * w[..., None, :], e * w)

    def flat(a: Array) -> Array:
        return xp.reshape(a, (math.prod(a.shape[:-1]), n))

    vectors, split = xp.concat([flat(Q), flat(e)], axis=0), math.prod(Q.shape[:-1])
    cross, squares = column_products(G, shift, vectors, None if w is None else flat(w))
    return (
        xp.reshape(cross[:split, :], (*Q.shape[:-1], m)),
        xp.reshape(cross[split:, :], (*e.shape[:-1], m)),
        xp.reshape(squares, (*([1] * (e.ndim - 1) if w is None else w.shape[:-1]), m)),
    )


def _meat(
    G: Array, shift: Array, shared: Adjustment, effects: Array, b: Array
) -> tuple[Array, Array]:
    """Σ (w r (e - b r))², where r is the residual of a column; and the size of its terms.

    The square is expanded, so that many responses make matrix products.
    """
    backend, w, e = backend_of(G), shared.rows.weights, shared.residuals

    def powers(g: Array, rows: slice, columns: slice) -> tuple[Array, Array, Array]:
        r = (g - shared.basis[..., rows, :] @ effects[..., columns]).mT
        scaled = r if w is None else r * w[..., None, rows]
        squares, own = scaled * scaled, e[..., rows]
        cubes = squares * r
        sums = backend.matvec(squares, own * own), backend.matvec(cubes, own)
        return *sums, backend.sum_squares(scaled * r)

    second, third, fourth = sum_tiles(powers, G, shift)
    size = second + b * b * fourth
    return size - 2 * b * third, size


@kernel
def _from_products(
    G: Array, shared: Adjustment, *, intercept: bool, cov: HC | None
) -> tuple[ColumnTests, Array]:
    """The tests, and which of them can be believed."""
    backend, e, w = backend_of(G), shared.residuals, shared.rows.weights
    xp, n = backend.xp, G.shape[0]
    shift = column_shift(G, e)
    shift = shift if intercept else xp.zeros_like(shift)
    effects, cross, squares = _sums(G, shift, shared)
    left = squares - backend.sum_squares(effects.mT)
    total = backend.sum_squares(e if w is None else e * xp.sqrt(w))[..., None]
    b, nobs, df = cross / left, shared.nobs[..., None], shared.df_resid[..., None] - 1
    sse, real_df = total - b * cross, backend.cast(df, b.dtype)

    # As in the solver's guards, underflow and mere rounding beside the offset count as length.
    weight, floor = n if w is None else xp.sum(w, axis=-1)[..., None], n * underflow(xp, b.dtype)
    near = GRAM_LOSS * 8 * (effects.shape[-2] + 2) * rounding(b) ** 2
    inflation = (squares + floor + near * weight * shift**2) / left
    exact = (shared.status & int(Status.EXACT_FIT) != 0)[..., None]
    loss, variance = (total + floor) / sse, sse / real_df / left
    if cov is not None:
        meat, size = _meat(G, shift, shared, effects, b)
        factor = backend.cast(nobs, b.dtype) / real_df if cov.name == "HC1" else 1.0
        # A variance that rounding could explain is left to the ordinary fit, which gives NaN.
        loss = xp.maximum(loss, (size + floor + sse * left / (n * GRAM_LOSS**0.5)) / meat)
        variance = xp.where(meat > 0, meat, 0.0 * meat) / left / left * factor
        loss = xp.where(meat > 0, loss, xp.inf)
    loss = xp.where(exact, 1.0, xp.where(sse > 0, loss, xp.inf))
    sound = (left > 0) & (inflation * loss <= GRAM_LOSS) & (df > 0)
    std_err = xp.sqrt(variance)
    tests = ColumnTests(b, std_err, b / std_err, nobs, df, shared.status[..., None])
    spoilt = int(Status.NOT_FINITE | Status.NEGATIVE_WEIGHT | Status.NO_ROWS)
    return ColumnTests(*xp.broadcast_arrays(*tests)), sound | (shared.status & spoilt != 0)[
        ..., None
    ]


@kernel
def _with_column(columns: Array, rows: Rows) -> Rows:
    """The regressions on the covariates and each of `columns` (c, n), along a new first axis."""
    backend, (count, n) = backend_of(rows), columns.shape
    xp, rows = backend.xp, tree_map(lambda a: a[None, ...], rows)
    g = xp.reshape(xp.astype(columns, rows.y.dtype), (count, *[1] * (rows.axis - 1), n))
    shape = (count, *rows.X.shape[1:-1])
    parts = (
        xp.broadcast_to(rows.X, (*shape, rows.X.shape[-1])),
        xp.broadcast_to(g, shape)[..., None],
    )
    rows, known = rows._replace(X=xp.concat(parts, axis=-1)), ~xp.isnan(g)
    if backend.surely_all(known):
        return rows
    complete = known if rows.complete is None else known & rows.complete
    weights = backend.asarray(1.0, g) if rows.weights is None else rows.weights
    return rows._replace(weights=xp.where(complete, weights, 0.0), complete=complete)


def _from_rows(columns: Array, shared: Rows, intercept: bool, cov: HC | None) -> ColumnTests:
    """(c, ...): the tests of `columns` (c, n) by the solver, each on its own complete rows."""
    xp, rows = namespace(shared), _with_column(columns, shared)
    fit, _ = estimate(rows, None, intercept=intercept)
    if cov is not None:
        with np.errstate(all="ignore"):
            fit = fit._replace(sandwich=cov.from_sums(cov.partial(fit, rows), fit))
    statistics = coefficients.coef, coefficients.std_err, coefficients.t_stat
    bits = status(fit, None if rows.weights is None else xp.any(rows.weights < 0, axis=-1))
    bits = xp.where(fit.solution.factor.absent[..., -1], bits, bits & ~int(Status.ALIASED))
    last = (statistic(fit)[..., -1] for statistic in statistics)
    return ColumnTests(*xp.broadcast_arrays(*last, fit.nobs, fit.df_resid, bits))


def scan_columns(G: Array, shared: Adjustment, *, intercept: bool, cov: HC | None) -> ColumnTests:
    """The tests of the columns of G (n, m), which is on the device of the covariates."""
    backend, rows, axis = backend_of(shared), shared.rows, shared.rows.axis
    xp, (tests, sound) = backend.xp, _from_products(G, shared, intercept=intercept, cov=cov)

    def moved(arrays: Any, source: int, target: int) -> Any:
        return tree_map(lambda a: xp.moveaxis(a, source, target), arrays)

    if backend.is_concrete(sound):
        if not len(failed := flagged(~sound)):
            return tests

        def job(first: int) -> tuple[Places, ColumnTests]:
            columns = take(G, failed[first : first + size], 1).mT
            some = slice(first, first + columns.shape[0])
            return some, moved(_from_rows(columns, rows, intercept, cov), 0, -1)

        size = most_rows(rows, 4 * G.shape[0] * (row_width(rows) + 1))
        again = collect(job, range(0, len(failed), size), len(failed), axis, rows)
        return put(tests, failed, again, axis)
    if (assumptions := backend.assumptions()) is not None:
        assumptions.append(sound)
        return tests

    def repaired(tests: ColumnTests, sound: Array, G: Array, rows: Rows) -> ColumnTests:
        def fix(arrays: tuple[Array, Array, ColumnTests, Rows]) -> ColumnTests:
            columns, sound, tests, rows = arrays
            again = _from_rows(columns, tree_map(lambda a: a[0, ...], rows), intercept, cov)
            return select(xp, sound, tests, again)

        tests, sound = moved((tests, sound), -1, 0)
        arrays = G.mT, sound, tests, tree_map(lambda a: a[None, ...], rows)
        return moved(backend.repair(~sound, fix, arrays, tests, rounds=16), 0, -1)

    return backend.with_derivative(repaired, lambda _, tests, *rest: tests, tests, sound, G, rows)
