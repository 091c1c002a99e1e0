"""Whether a column lies in the span of a design that is already factorised."""

from __future__ import annotations

from .._backend import Array, backend_of, kernel, select
from .correction import Summation, reproject
from .problem import (
    Centre,
    Projection,
    Rows,
    Solution,
    design,
    epsilon,
    prepend,
    readings,
    rounding,
    weigh,
)


def project(column: Array, rows: Rows, solution: Solution, total: Summation) -> Solution:
    """Regress `column` (..., n) on the solution's design, by one pass of corrections from zero."""
    xp = backend_of(rows).xp
    zeros = xp.zeros_like(solution.factor.spread)
    zero = xp.sum(zeros, axis=-1)
    start = Solution(
        solution.origin._replace(y=zero),
        solution.factor,
        Projection(zeros, zero, zeros, zero, zero),
    )
    return start._replace(projection=reproject(rows._replace(y=column), start, total))


def term_lengths(coef: Array, solution: Solution) -> Array:
    """The summed lengths of the terms of D·coef, measured from zero, where they were rounded."""
    backend = backend_of(coef)
    xp, lengths = backend.xp, backend.norm(solution.factor.root.mT)
    if solution.intercept:
        lengths = lengths + lengths[..., :1] * xp.abs(prepend(0.0, solution.origin.x))
    return xp.sum(xp.abs(coef) * lengths, axis=-1)


def _ones(rows: Rows) -> Array:
    backend = backend_of(rows)
    shape = (*[1] * rows.axis, rows.y.shape[-1])
    return backend.xp.broadcast_to(backend.asarray(1.0, rows.y), shape)


def locate_centre(rows: Rows, solution: Solution, total: Summation) -> tuple[Centre, Solution]:
    """The differentiable parts of the `Centre`, and the constant's regression on the design."""
    backend = backend_of(rows)
    xp = backend.xp
    constant = project(_ones(rows), rows, solution, total)
    y = readings(rows, solution.origin._replace(include=None))[1]
    w = _ones(rows) if rows.weights is None else rows.weights
    share = w / xp.sum(w, axis=-1, keepdims=True)
    mean = xp.sum(share * y, axis=-1)
    deviations = y - mean[..., None]
    missed = xp.sum(share * deviations, axis=-1)
    deviation = backend.norm(weigh(deviations - missed[..., None], rows.weights))
    spanned = xp.zeros_like(constant.projection.residual, dtype=xp.bool)
    return Centre(spanned, constant.projection.effects, mean + missed, deviation), constant


@kernel
def find_centre(rows: Rows, solution: Solution) -> Centre:
    """Relate the constant to a design that has no intercept."""
    backend = backend_of(rows)
    centre, constant = locate_centre(rows, solution, backend.sum_rows)
    length = backend.norm(centre.effects)

    def decide(arrays: tuple[Rows, Solution, Array]) -> tuple[Array, Array]:
        rows, constant, possible = arrays
        fit = reproject(rows, constant, backend.sum_rows)
        terms = term_lengths(fit.coef, constant)
        # The arithmetic adds as much rounding again as the data may hold. A sum of squares that
        # rounds below zero has NaN for its root.
        spanned = ~(fit.residual > 4 * rounding(length) * terms) & (terms > 0)
        return spanned, select(backend.xp, possible, fit.effects, constant.projection.effects)

    # The first residual comes from a subtraction, so it only rules out what is far from constant.
    possible = ~(constant.projection.residual > 0.1 * length)
    arrays = (rows._replace(y=_ones(rows)), constant, possible)
    spanned, effects = backend.repair(possible, decide, arrays, (centre.spanned, centre.effects))
    return centre._replace(spanned=spanned, effects=effects)


def lies_within(inner_rows: Rows, inner: Solution, rows: Rows, solution: Solution) -> Array:
    """Whether the columns of one design, on the same rows, lie in the span of another's."""
    backend = backend_of(rows)
    xp, p = backend.xp, inner.factor.root.shape[-1]
    # They all do if a patternless combination of them does. In the orthonormal basis, each
    # direction has a fair share of it.
    shares = 2 + backend.probe(1, p, rows.y)
    recipe = backend.matvec(inner.factor.inverse, shares)

    def combine(block: Rows) -> Array:
        X = readings(block, inner.origin)[0]
        return backend.matvec(design(X, inner.origin, intercept=inner.intercept), recipe)

    column = backend.map_rows(combine, inner_rows, inner_rows.axis)
    first = project(column, rows, solution, backend.sum_rows)
    left = reproject(rows._replace(y=column), first, backend.sum_rows).residual
    terms = term_lengths(recipe, inner) + term_lengths(first.shifted, solution)
    return ~(left > epsilon(xp, column.dtype) ** 0.5 + 4 * rounding(column) * terms)
