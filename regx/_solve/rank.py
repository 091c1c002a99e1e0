"""Linear dependence: aliased columns, estimable rows, and whether a column lies in a span.

Every decision compares what is left of a vector with the rounding errors of the terms that were
subtracted from it.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, passes, row_reduction, select, tree_map
from .._backend.rows import design, masked, times_sqrt_w
from .guards import underflow
from .refine import reproject
from .types import (
    Centre,
    Projection,
    Rows,
    Shift,
    Solution,
    epsilon,
    left_out,
    lengths_from_zero,
    rounding,
)

_BLOCK = 16
"""Up to this many vectors that may be dependent are orthonormalised one by one."""

_LITTLE_INFLATION = 16
"""Below this, one Cholesky factor leaves vectors orthonormal to within a few ε."""

_MOST_CORRECTIONS = 8


def design_rows(X: Array, solution: Solution) -> Array:
    """(..., m, p): the rows of D for predictors `X` (..., m, k)."""
    shift = solution.shift
    return design(masked(Rows(X, None), shift)[0], shift, intercept=solution.intercept)


def coordinates(D: Array, solution: Solution) -> Array:
    """(..., m, p): rows of D in the orthonormal basis, of squared length x'(X'WX)⁻¹x."""
    return backend_of(D).matmul(D, solution.factor.R_inv)


def aliased(solution: Solution) -> Array:
    """(..., p): the included columns that depend on earlier ones."""
    absent = solution.factor.absent
    if solution.shift.include is None:
        return absent
    return absent & ~left_out(solution.shift, intercept=solution.intercept)


@np.errstate(all="ignore")
def dependent_set(solution: Solution, j: int) -> np.ndarray:
    """(p,): the columns of which aliased column j is a combination, for one problem on the host."""
    R, shift = solution.factor.R, solution.shift
    multiples, lengths = solution.factor.R_inv @ R[:, j], np.hypot.reduce(R, axis=0)
    # Half the digits separate a real share in the combination from rounding.
    floor = np.full_like(lengths, epsilon(np, R.dtype) ** 0.5 * lengths[j])
    if solution.intercept:
        terms = multiples[1:] * shift.x
        multiples[0] += shift.x[j - 1] - terms.sum()
        floor += 4 * rounding(R) * lengths[0] * abs(shift.x[j - 1])
        floor[0] += epsilon(np, R.dtype) ** 0.75 * lengths[0] * abs(terms).sum()
    return abs(multiples) * lengths > floor


def breaches(D: Array, solution: Solution) -> tuple[Array, Array]:
    """(..., m, p): how far rows depart from each aliased column's dependence, and by how much
    rounding alone could make them. Both are relative to the terms of that dependence.
    """
    backend = backend_of(D)
    xp, (R, R_inv, _, _) = backend.xp, solution.factor
    Q, values = coordinates(D, solution), xp.abs(D)
    lengths = lengths_from_zero(solution.factor.lengths, solution.shift)
    values = lengths_from_zero(values, Shift(solution.shift.x[..., None, :], None))
    # An aliased column is Q R: these multiples of the columns before it.
    multiples = xp.abs(R_inv @ R)
    terms = (lengths + backend.matvec(multiples.mT, lengths))[..., None, :]
    # Rounding enters through the row itself, the data that gave R, and the products.
    zero_tol = values + values @ multiples + backend.norm(Q)[..., None] * terms
    zero_tol = 4 * rounding(D) * (zero_tol + xp.abs(D) @ (xp.abs(R_inv) @ xp.abs(R)))
    dependent, unit = aliased(solution)[..., None, :], xp.where(terms == 0, 1.0, terms)
    return xp.where(dependent, (D - Q @ R) / unit, 0.0), xp.where(dependent, zero_tol / unit, 0.0)


def estimable(D: Array, solution: Solution) -> Array:
    """(..., m): whether each row obeys the dependences among the columns of the design."""
    backend = backend_of(D)
    xp, dependent = backend.xp, aliased(solution)
    if backend.is_concrete(dependent) and not xp.any(dependent):
        return backend.asarray([True], dependent)

    def obeys(arrays: tuple[Array, Solution]) -> Array:
        breach, slack = breaches(*arrays)
        return ~xp.any(xp.abs(breach) > slack, axis=-1)

    shape = np.broadcast_shapes(D.shape[:-1], (*dependent.shape[:-1], 1))
    every = xp.ones(shape, dtype=xp.bool, device=backend.device(D))
    return backend.repair(xp.any(dependent), obeys, (D, solution), every)


class Basis(NamedTuple):
    """The result of orthonormalising q vectors of length p from first to last."""

    vectors: Array
    """(..., q, p): zero in the place of a dependent vector."""
    recipe: Array
    """(..., q, q): the combination of the inputs that gives each, or that vanishes if dependent."""
    independent: Array
    """(..., q)"""


def orthonormalise(vectors: Array, sizes: Array | None = None) -> Basis:
    """Gram–Schmidt, twice over, on the rows of `vectors` (..., q, p).

    `sizes` (..., q) are the lengths to which the vectors' rounding errors are relative, by default
    their own. A zero vector counts as dependent, so masking one leaves it out.
    """
    backend = backend_of(vectors)
    xp, (*_, q, p) = backend.xp, vectors.shape
    sizes = backend.norm(vectors) if sizes is None else sizes
    identity = xp.broadcast_to(backend.eye(q, vectors), (*vectors.shape[:-1], q))
    # Carrying the identity beside the vectors records what is done to them.
    inputs = xp.concat([vectors, identity], axis=-1)
    done, independent = _in_halves(inputs, sizes, p, max(_BLOCK, q // 4 * backend.compiles))
    return Basis(xp.where(independent[..., None], done[..., :p], 0.0), done[..., p:], independent)


def _one_by_one(inputs: Array, sizes: Array, p: int) -> tuple[Array, Array]:
    backend = backend_of(inputs)
    xp, q = backend.xp, inputs.shape[-2]
    position = xp.arange(q, device=backend.device(inputs))

    def step(j: Any, state: tuple[Array, Array]) -> tuple[Array, Array]:
        done, independent = state
        v = inputs[..., j, :]
        for _ in range(2):
            shares = xp.where(independent, backend.matvec(done[..., :p], v[..., :p]), 0.0)
            v = v - backend.matvec(done.mT, shares)
        length = backend.norm(v[..., :p])
        zero_tol = 4 * rounding(v) * xp.sum(xp.abs(v[..., p:]) * sizes, axis=-1)
        new = ~(length <= zero_tol)[..., None]
        v = v / xp.where(new, length[..., None], 1.0)
        own = position == j
        return xp.where(own[:, None], v[..., None, :], done), independent | (own & new)

    state = xp.zeros_like(inputs), xp.zeros_like(inputs[..., 0], dtype=xp.bool)
    return backend.loop(q, step, state)


def _by_cholesky(inputs: Array, sizes: Array, p: int) -> tuple[Array, Array] | None:
    """CholeskyQR2, in a few matrix products; or None unless the vectors are surely independent."""
    backend, done = backend_of(inputs), inputs
    xp, eps = backend.xp, epsilon(backend.xp, inputs.dtype)
    if not backend.is_concrete(inputs):
        return None
    for _ in range(2):
        gram = done[..., :p] @ done[..., :p].mT
        recipe = backend.cholesky(gram)[1].mT
        inflation = backend.matvec(recipe * recipe, backend.diagonal(gram))
        if not backend.all(inflation < eps**-0.5):
            return None
        done = recipe @ done
        if backend.all(inflation < _LITTLE_INFLATION):
            break
    independent = 4 * rounding(done) * backend.dot(xp.abs(done[..., p:]), sizes[..., None, :]) < 1
    return (done, independent) if backend.all(independent) else None


def _in_halves(inputs: Array, sizes: Array, p: int, block: int) -> tuple[Array, Array]:
    """`orthonormalise` for vectors (..., q, p) beside their recipes, and which are independent."""
    xp, q = backend_of(inputs).xp, inputs.shape[-2]
    if q and (quick := _by_cholesky(inputs, sizes, p)) is not None:
        return quick
    if q <= block:
        return _one_by_one(inputs, sizes, p)
    first, independent = _in_halves(inputs[..., : q // 2, :], sizes, p, block)
    found = xp.where(independent[..., None], first[..., :p], 0.0)

    def beyond_first(rows: Array) -> Array:
        return rows - (rows[..., :p] @ found.mT) @ first

    second, more = _in_halves(beyond_first(beyond_first(inputs[..., q // 2 :, :])), sizes, p, block)
    # Whatever cancelled within the second half has magnified its rounding along the first.
    both = xp.concat([first, beyond_first(second)], axis=-2)
    return both, xp.concat([independent, more], axis=-1)


def project(column: Array, rows: Rows, solution: Solution, *, at_once: bool = False) -> Solution:
    """Regress `column` (..., n) on the solution's design, by one pass of corrections from zero."""
    xp = backend_of(solution).xp
    zeros = xp.zeros_like(solution.factor.unscaled_se)
    zero = xp.sum(zeros, axis=-1)
    nothing = Projection(zeros, zero, zeros, zero, zero)
    start = Solution(solution.shift._replace(y=zero), solution.factor, nothing)
    return start._replace(projection=reproject(rows._replace(y=column), start, at_once=at_once))


def _term_lengths(coef: Array, solution: Solution) -> Array:
    """The summed lengths of the terms of D·coef, measured from zero, where they were rounded."""
    xp, lengths = namespace(coef), lengths_from_zero(solution.factor.lengths, solution.shift)
    return xp.sum(xp.abs(coef) * lengths, axis=-1)


def _ones(rows: Rows) -> Array:
    backend = backend_of(rows)
    shape = (*[1] * rows.axis, rows.y.shape[-1])
    return backend.xp.broadcast_to(backend.asarray(1.0, rows.y), shape)


@row_reduction
def _mean_and_deviation(rows: Rows, shift: Shift) -> tuple[Array, Array]:
    """The weighted mean of y, and its weighted length about that mean."""
    backend = backend_of(rows)
    xp = backend.xp
    y = rows.y if rows.complete is None else xp.where(rows.complete, rows.y, 0.0)
    w = _ones(rows) if rows.weights is None else rows.weights
    share = w / xp.sum(w, axis=-1, keepdims=True)
    mean = xp.sum(share * y, axis=-1)
    deviations = y - mean[..., None]
    missed = xp.sum(share * deviations, axis=-1)
    return mean + missed, backend.norm(times_sqrt_w(deviations - missed[..., None], rows.weights))


def locate_centre(
    rows: Rows, solution: Solution, *, at_once: bool = False
) -> tuple[Centre, Solution]:
    """The differentiable parts of the `Centre`, and the constant's regression on the design."""
    xp = backend_of(solution).xp
    constant = project(_ones(rows), rows, solution, at_once=at_once)
    spanned = xp.zeros_like(constant.projection.residual_norm, dtype=xp.bool)
    spread = _mean_and_deviation(rows, solution.shift)
    return Centre(spanned, constant.projection.effects, *spread), constant


@kernel
def find_centre(solution: Solution, rows: Rows) -> Centre:
    """Relate the constant to a design that has no intercept."""
    backend = backend_of(solution)
    centre, constant = locate_centre(rows, solution)
    length = backend.norm(centre.effects)

    def decide(arrays: tuple[Rows, Solution, Array]) -> tuple[Array, Array]:
        rows, constant, possible = arrays

        def unsettled(state: tuple[Projection, Array, Array]) -> Array:
            _, change, count = state
            return possible & (change > tolerance * length) & (count < _MOST_CORRECTIONS)

        def correct(state: tuple[Projection, Array, Array]) -> tuple[Projection, Array, Array]:
            old, _, count = state
            new = reproject(rows, constant._replace(projection=old))
            return new, backend.norm(new.effects - old.effects), count + 1

        start, length = constant.projection, backend.norm(constant.projection.effects)
        tolerance = 8 * epsilon(backend.xp, length.dtype)
        fit = backend.while_any(unsettled, correct, (start, 2 * length, 0 * length))[0]
        terms = _term_lengths(fit.coef, constant)
        # The arithmetic adds as much rounding again as the data may hold. A sum of squares that
        # rounds below zero has NaN for its root.
        spanned = ~(fit.residual_norm > 4 * rounding(length) * terms) & (terms > 0)
        return spanned, select(backend.xp, possible, fit.effects, constant.projection.effects)

    # The first residual comes from a subtraction, so it only rules out what is far from constant.
    condition = backend.dot(solution.factor.lengths, solution.factor.unscaled_se)
    far = backend.xp.sqrt(0.01 + 8 * epsilon(backend.xp, length.dtype) * condition)
    possible = ~(constant.projection.residual_norm > far * length)
    if backend.surely_all(~possible):
        return centre
    arrays = (rows._replace(y=_ones(rows)), constant, possible)
    spanned, effects = backend.repair(possible, decide, arrays, (centre.spanned, centre.effects))
    return centre._replace(spanned=spanned, effects=effects)


def mixed_column(rows: Rows, solution: Solution) -> tuple[Array, Array]:
    """A patternless combination (..., n) of the columns of D, and its coefficients (..., p).

    A span that holds it holds all the columns, since each orthonormal direction has a fair share.
    """
    backend, R_inv = backend_of(solution), solution.factor.R_inv
    recipe = backend.matvec(R_inv, 2 + backend.checksum_weights(1, R_inv.shape[-1], R_inv))
    from_zero = solution.shift._replace(y=backend.xp.sum(backend.xp.zeros_like(recipe), axis=-1))
    return passes.row_forms(rows._replace(y=None), from_zero, recipe, None)[0], recipe


def lies_within(inner_rows: Rows, inner: Solution, rows: Rows, solution: Solution) -> Array:
    """Whether the columns of one design, on the same rows, lie in the span of another's."""
    xp, (column, recipe) = namespace(solution), mixed_column(inner_rows, inner)
    first = project(column, rows, solution)
    left = reproject(rows._replace(y=column), first).residual_norm
    terms = _term_lengths(recipe, inner) + _term_lengths(first.shifted, solution)
    return ~(left > epsilon(xp, left.dtype) ** 0.5 + 4 * rounding(left) * terms)


@np.errstate(all="ignore")
def find_suspects(gram: np.ndarray) -> np.ndarray:
    """(p,): the columns of which those before them leave only a quarter of the digits.

    Dummy traps and empty cells are common. The Gram matrix cannot decide rank, but a fit without
    these columns and two more passes (`restore`) confirm it, far sooner than the third tier.
    """
    p = len(gram)
    R, floor = np.zeros((p, p)), np.finfo(gram.dtype).eps ** 0.75 * np.diagonal(gram)
    for j in range(p):
        row = gram[j, j:] - R[:j, j] @ R[:j, j:]
        if row[0] > floor[j]:
            R[j, j:] = row / np.sqrt(row[0])
    return np.diagonal(R) == 0


@row_reduction
def restore(rows: Rows, reduced: Solution, shift: Shift, index: Array) -> tuple[Solution, Array]:
    """Put the columns of X at `index` (m,) back into a solution that left them out.

    Also say whether each is a combination of earlier columns, by the third tier's own rule.
    """
    backend = backend_of(rows)
    xp, lead = backend.xp, int(reduced.intercept)

    def flat(array: Array) -> Array:
        if not rows.axis:
            return array[None, ...]
        return xp.reshape(array, (1, *array.shape[rows.axis :]))

    # The suspects become a batch of responses on the design without them.
    X, weights, complete = tree_map(flat, (rows.X, rows.weights, rows.complete))
    factor = tree_map(flat, reduced.factor)
    within = tree_map(flat, reduced.shift._replace(y=None))
    design = Solution(within, factor, reduced.projection)
    shifts = xp.take(flat(shift.x)[0, :], index)
    columns = xp.take(X[0, ...].mT, index, axis=0) - shifts[:, None]
    as_responses = Rows(X, columns, weights, complete)
    first = project(columns, as_responses, design)
    fit = reproject(as_responses, first)

    position = xp.arange(factor.R.shape[-1], device=backend.device(X))
    own = position == (index + lead)[:, None]
    effects = xp.where(position < (index + lead)[:, None], fit.effects, 0.0)
    # A sum of squares that rounds below zero has NaN for its root.
    left = xp.where(xp.isnan(fit.residual_norm), 0.0, fit.residual_norm)
    left = left + backend.norm(fit.effects - effects)
    terms = _term_lengths(backend.matvec(factor.R_inv, effects), design) + backend.norm(effects)
    if lead:
        terms = terms + factor.R[:, 0, 0] * xp.abs(shifts)
    zero_tol = rounding(left) * terms
    measurable = zero_tol**2 > rows.y.shape[-1] * underflow(xp, zero_tol.dtype)
    proven = xp.all((left <= zero_tol) & (measurable | xp.all(columns == 0, axis=-1)))

    R = reduced.factor.R + effects.mT @ xp.astype(own, effects.dtype)
    return reduced._replace(shift=shift, factor=reduced.factor._replace(R=R)), proven
