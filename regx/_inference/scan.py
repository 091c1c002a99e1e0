"""The test of each column of G in turn, after shared covariates.

By the Frisch-Waugh-Lovell theorem it needs only the column's products with an orthonormal basis of
the covariates, and with the residuals of y on them. Those give two sums of squares by subtraction.
A column for which that would lose too many digits is fitted as any regression is.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, select, to_device, tree_map
from .._backend.blocking import add
from .._backend.columns import column_products, column_shift, sum_tiles
from .._backend.dummies import join
from .._backend.rows import design_and_residuals, masked
from .._backend.segments import Places, collect, flagged, most_rows, put, row_width, take
from .._solve import doubled as dd
from .._solve.extended import exact_design
from .._solve.gram import pad_absent
from .._solve.guards import GRAM_LOSS, underflow
from .._solve.types import Rows, Solution, rounding
from .._stored import stored
from . import coefficients
from .covariance.hc import HC
from .estimate import Estimate, estimate
from .status import Status, status

T = TypeVar("T")

_MOST_PAIRED = 64
_PAIRED_ROWS = 2**12
"""Up to so many covariates, the products of all their pairs are formed for so many rows at once."""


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
    D, coef = exact_design(X, shift.x, intercept=solution.intercept), solution.shifted

    def step(j: Any, sums: tuple[dd.Doubled, dd.Doubled]) -> tuple[dd.Doubled, dd.Doubled]:
        column = dd.entries(D, j)
        basis = dd.multiply(dd.entries(column, None), dd.lift(R_inv[..., j, :][..., None, :]))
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


class _Partial(NamedTuple):
    """(..., m) each: weighted sums of a column g and the residuals e, after the covariates."""

    gg: Array
    ge: Array
    ee: Array
    nobs: Array
    g_size: Array
    """The sum of squares from which `gg` was found by subtraction. Errors are relative to it."""
    e_size: Array


def _tests(
    sums: _Partial, shift: Array, shared: Adjustment, robust: tuple[Array, Array] | None
) -> tuple[ColumnTests, Array]:
    """The tests, and which of them can be believed. `robust` is as `_meat` gives it."""
    backend, w, (n, p) = backend_of(sums), shared.rows.weights, shared.basis.shape[-2:]
    xp, b, bits = backend.xp, sums.ge / sums.gg, shared.status[..., None]
    df = sums.nobs - (shared.nobs - shared.df_resid)[..., None] - 1
    sse = sums.ee - b * sums.ge

    # As in the solver's guards, underflow and mere rounding beside the offset count as length.
    weight, floor = n if w is None else xp.sum(w, axis=-1)[..., None], n * underflow(xp, b.dtype)
    near = GRAM_LOSS * 8 * (p + 2) * rounding(b) ** 2
    inflation = (sums.g_size + floor + near * weight * shift**2) / sums.gg
    loss, variance = (sums.e_size + floor) / sse, sse / backend.cast(df, b.dtype) / sums.gg
    if robust is not None:
        meat, size = robust
        # A variance that rounding could explain is left to the ordinary fit, which gives NaN.
        size = size + floor + sse * sums.gg / (n * GRAM_LOSS**0.5)
        loss = xp.where(meat > 0, xp.maximum(loss, size / meat), xp.inf)
        variance = meat / sums.gg / sums.gg
    loss = xp.where(bits & int(Status.EXACT_FIT) != 0, 1.0, xp.where(sse > 0, loss, xp.inf))
    sound = (sums.gg > 0) & (inflation * loss <= GRAM_LOSS) & (df > 0)
    std_err, spoilt = xp.sqrt(variance), Status.NOT_FINITE | Status.NEGATIVE_WEIGHT | Status.NO_ROWS
    tests = xp.broadcast_arrays(b, std_err, b / std_err, sums.nobs, df, bits)
    return ColumnTests(*tests), sound | (bits & int(spoilt) != 0)


def _shift(G: Array, shared: Adjustment, intercept: bool) -> Array:
    shift = column_shift(G, shared.residuals)
    return shift if intercept else namespace(shift).zeros_like(shift)


@kernel
def _from_products(
    G: Array, shared: Adjustment, *, intercept: bool, cov: HC | None
) -> tuple[ColumnTests, Array, Array]:
    """`_tests` for columns that have no gaps, and which columns may have some."""
    backend, e, w = backend_of(G), shared.residuals, shared.rows.weights
    xp, shift, robust = backend.xp, _shift(G, shared, intercept), None
    effects, ge, squares = _sums(G, shift, shared)
    gg = squares - backend.sum_squares(effects.mT)
    ee = backend.sum_squares(e if w is None else e * xp.sqrt(w))[..., None]
    if cov is not None:
        robust = _meat(G, shift, shared, effects, ge / gg)
    if cov is not None and cov.name == "HC1":
        nobs, df = (backend.cast(c, e.dtype)[..., None] for c in (shared.nobs, shared.df_resid - 1))
        robust = tree_map(lambda part: part * (nobs / df), robust)
    sums = _Partial(gg, ge, ee, shared.nobs[..., None], squares, ee)
    return *_tests(sums, shift, shared, robust), xp.isnan(squares)


@kernel
def _with_gaps(G: Array, shared: Adjustment, *, intercept: bool) -> tuple[ColumnTests, Array]:
    """`_tests` on each column's complete rows, where the basis is only nearly orthonormal."""
    backend, w = backend_of(G), shared.rows.weights
    xp, shift, p = backend.xp, _shift(G, shared, intercept), shared.basis.shape[-1]
    w = xp.ones_like(shared.basis[..., 0]) if w is None else w

    def block(g: Array, start: int) -> tuple[Array, ...]:
        rows = slice(start, start + g.shape[0])
        Q, e, own = shared.basis[..., rows, :].mT, shared.residuals[..., rows], w[..., rows]
        g, WQ = (g - shift).mT, Q * own[..., None, :]
        gaps = xp.isnan(g)
        g, known = xp.where(gaps, 0.0, g), xp.astype(~gaps, g.dtype)

        def sums(columns: Array, terms: Array) -> Array:
            """(..., m, ...): the products of the columns with `terms` (..., ..., rows)."""
            flat = xp.reshape(terms, (-1, terms.shape[-1])) @ columns.mT
            return xp.moveaxis(xp.reshape(flat, (*terms.shape[:-1], -1)), -1, shared.rows.axis)

        return (
            sums(known, WQ[..., None, :] * Q[..., None, :, :]),
            sums(known, WQ * e[..., None, :]),
            sums(known, own * e * e),
            sums(known, xp.astype(own != 0, g.dtype)),
            sums(g, WQ),
            sums(g, own * e),
            sums(g * g, own),
        )

    gram, Qe, ee, nobs, Qg, ge, gg = backend.sum_rows(block, G, 0, add, _PAIRED_ROWS)
    absent = ~xp.any(shared.basis != 0, axis=-2)[..., None, :]
    R_inv = backend.cholesky(pad_absent(gram, absent))[1]
    a, h = backend.matvec(R_inv.mT, Qg), backend.matvec(R_inv.mT, Qe)
    # Without gaps each eigenvalue of the inverse is 1. This bounds the largest.
    inflation = xp.sum(backend.sum_squares(R_inv), axis=-1) - (p - 1)
    sums = _Partial(
        gg - backend.sum_squares(a),
        ge - backend.dot(a, h),
        ee - backend.sum_squares(h),
        xp.astype(nobs, shared.nobs.dtype),
        gg * inflation,
        ee,
    )
    return _tests(sums, shift, shared, None)


@kernel
def _with_column(columns: Array, rows: Rows) -> Rows:
    """The regressions on the covariates and each of `columns` (c, n), along a new first axis."""
    backend, (count, n) = backend_of(rows), columns.shape
    xp, rows = backend.xp, tree_map(lambda a: a[None, ...], rows)
    g = xp.reshape(xp.astype(columns, rows.y.dtype), (count, *[1] * (rows.axis - 1), n))
    rows, known = rows._replace(X=join([rows.X, g[..., None]], -1)), ~xp.isnan(g)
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


def _moved(arrays: T, source: int, target: int) -> T:
    return tree_map(lambda a: namespace(a).moveaxis(a, source, target), arrays)


def _redo(
    function: Callable[[Array], T], G: Array, chosen: np.ndarray, size: int, result: T, rows: Rows
) -> T:
    """The `result`, with `function(columns)` for the `chosen` ones, taken `size` at a time."""

    def job(first: int) -> tuple[Places, T]:
        some = slice(first, min(first + size, len(chosen)))
        return some, function(take(G, chosen[some], 1))

    if not len(chosen):
        return result
    again = collect(job, range(0, len(chosen), size), len(chosen), rows.axis, rows)
    return put(result, chosen, again, rows.axis)


def scan_columns(G: Array, shared: Adjustment, *, intercept: bool, cov: HC | None) -> ColumnTests:
    """The tests of the columns of G (n, m), which is on the device of the covariates."""
    backend, rows, (n, p) = backend_of(shared), shared.rows, shared.basis.shape[-2:]
    xp, (tests, sound, gaps) = backend.xp, _from_products(G, shared, intercept=intercept, cov=cov)

    def from_rows(columns: Array, rows: Rows = rows) -> ColumnTests:
        return _moved(_from_rows(columns.mT, rows, intercept, cov), 0, -1)

    if backend.surely_all(sound):
        return tests
    if backend.is_concrete(sound) and not backend.is_tracked((G, rows)):
        # Counts of rows must be exact in the floating dtype.
        if cov is None and 0 < p <= _MOST_PAIRED and n <= 2**24 and not backend.compiles:

            def with_gaps(columns: Array) -> tuple[ColumnTests, Array]:
                return _with_gaps(columns, shared, intercept=intercept)

            size = max(most_rows(rows, 4 * n), 16)
            tests, sound = _redo(with_gaps, G, flagged(gaps), size, (tests, sound), rows)
        size = most_rows(rows, 4 * n * (row_width(rows) + 1))
        return _redo(from_rows, G, flagged(~sound), size, tests, rows)
    if (assumptions := backend.assumptions()) is not None:
        assumptions.append(sound)
        return tests

    def repaired(tests: ColumnTests, sound: Array, G: Array, rows: Rows) -> ColumnTests:
        def fix(arrays: tuple[Array, Array, ColumnTests, Rows]) -> ColumnTests:
            columns, sound, tests, rows = arrays
            again = _from_rows(columns, tree_map(lambda a: a[0, ...], rows), intercept, cov)
            return select(xp, sound, tests, again)

        tests, sound = _moved((tests, sound), -1, 0)
        arrays = G.mT, sound, tests, tree_map(lambda a: a[None, ...], rows)
        return _moved(backend.repair(~sound, fix, arrays, tests, rounds=16), 0, -1)

    def smooth(found: ColumnTests, *arrays: Any) -> ColumnTests:
        """The solver's derivatives, which a column with gaps does not make NaN."""
        return from_rows(*arrays[-2:])

    return backend.with_derivative(repaired, smooth, tests, sound, G, rows)
