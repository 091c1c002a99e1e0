"""Projecting the dummies of factors out of columns.

The factor with the most levels is swept out exactly, by subtracting means. What that leaves of
the others is a sparse system, the Schur complement, which conjugate gradients solve. Each round of
this starts from the sums of what the last one left, so it also removes that round's rounding.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, tree_map
from .._backend.dummies import Complement, Dummies, cut, dummies
from .doubled import power_of_two
from .guards import underflow
from .types import epsilon, rounding

MOST_ITERATIONS = 10_000
"""Of conjugate gradients, in one round."""

_MOST_ROUNDS = 6
"""One round is usual. A large mean needs two, and a column that the factors explain up to four."""

_PROBE, _MANY = 2, 30
"""If so many iterations promise many more, the complement is worth forming."""


_RELAPSE = 1e4
"""The means of sound iterations rise and fall, but their squares do not rise this many times."""


class Demeaned(NamedTuple):
    """Columns less their projection on the dummies. c counts the columns of all parts."""

    parts: tuple[Array, ...]
    effects: tuple[Array, ...]
    """(..., levels, c) for each factor: what was subtracted."""
    error: Array
    """(..., c): a bound on the length of each column's error, with the rounding of its data."""
    absorbed: Array
    """(..., c): whether nothing but rounding error is left of the column."""
    converged: Array
    """(..., c)"""


def _dot(u: Array, v: Array) -> Array:
    """(..., 1, c): the products of the columns of two tables."""
    return backend_of(u).dot(u.mT, v.mT)[..., None, :]


class _Best(NamedTuple):
    """The iterate that has left the least so far."""

    solution: Array
    left: Array
    """The squared length of the means that it leaves."""
    count: Array


class _Iterate(NamedTuple):
    solution: Array
    residual: Array
    direction: Array
    size: Array
    """The residual's squared length, as the last preconditioning measured it."""
    going: Array
    count: Array
    best: _Best


class _Goal(NamedTuple):
    """When to stop, by the squared length of the means that are left. Each is (..., 1, c)."""

    enough: Array
    doubtful: Array
    """Below this, the rounding of the sums may be all that is left. No effects can remove that."""
    hard: Array
    """Whether an earlier round found the system ill-conditioned."""


def _iterate(S: Complement, D: Dummies, goal: _Goal, state: _Iterate, most: int) -> _Iterate:
    """Preconditioned conjugate gradients on each column, until the iterations number `most`."""
    backend, totals, inverse = backend_of(goal), D.split(D.totals)[1], D.split(D.inverse)[1]
    xp = backend.xp
    noise = (16 * epsilon(xp, inverse.dtype)) ** 2

    def live(state: _Iterate) -> Array:
        return state.going & (state.count < most)

    def step(state: _Iterate) -> _Iterate:
        z, count, best = S.precondition(state.residual), state.count + 1, state.best
        size = _dot(state.residual, z)
        direction = xp.where(state.going, z + state.direction * (size / state.size), 0.0)
        image = S.product(direction)
        curvature = _dot(direction, image)
        length = xp.where(curvature > 0, size / curvature, 0.0)
        solution, residual = state.solution + length * direction, state.residual - length * image
        left = _dot(residual, residual * inverse)
        better = state.going & (left < best.left)
        best = tree_map(functools.partial(xp.where, better), _Best(solution, left, count), best)
        # The system is singular, so steps that chase rounding errors would grow without bound.
        doubtful = goal.doubtful + noise * _dot(best.solution, best.solution * totals)
        stuck = (left > _RELAPSE * best.left) | (count > 2 * best.count + _MANY)
        going = (curvature > 0) & (best.left > goal.enough) & ~(stuck & (best.left <= doubtful))
        return _Iterate(solution, residual, direction, size, going, count, best)

    return backend.while_any(live, step, state)


def _is_slow(before: _Iterate, after: _Iterate, goal: _Goal) -> bool:
    """Whether some column, at its latest rate, needs many more iterations."""
    xp = namespace(goal)
    left = after.best.left
    done, needed = xp.log(before.best.left / left), xp.log(left / goal.enough)
    return bool(xp.any(after.going & (left > goal.doubtful) & (needed * _PROBE > done * _MANY)))


def _solve_complement(
    D: Dummies, target: Array, goal: _Goal, formed: Callable[[], Complement]
) -> tuple[Array, Array, Array]:
    """The effects of B, where the iterations ran out, and where the system is ill-conditioned."""
    backend, inverse = backend_of(target), D.split(D.inverse)[1]
    xp, left = backend.xp, _dot(target, target * inverse)
    zeros, count = xp.zeros_like(target), xp.zeros_like(left, dtype=xp.int32)
    going, best = left > goal.enough, _Best(zeros, left, count)
    state = start = _Iterate(zeros, target, zeros, xp.ones_like(left), going, count, best)
    S = Complement(lambda t: D.complement(t, wanted="product")[1], lambda t: t * inverse)
    for most in range(_PROBE, _MANY, _PROBE) if backend.is_concrete(left) else ():
        before, state = state, _iterate(S, D, goal, state, most)
        if not xp.any(state.going):
            break
        if xp.any(goal.hard) or _is_slow(before, state, goal):
            S, state = formed(), start
            if S.solve is not None:
                return S.solve(target), left < 0, left >= 0
            break
    state = _iterate(S, D, goal, state, MOST_ITERATIONS)
    best = state.best
    return best.solution, state.going & (best.left > goal.doubtful), best.count > _MANY


def _solve(
    D: Dummies, sums: Array, squares: Array, goal: _Goal, formed: Callable[[], Complement]
) -> tuple[Array, Array, Array]:
    """`_solve_complement` for all of D'WD·effects = sums, from columns with these `squares`."""
    xp, (first, rest) = namespace(sums), D.split(sums)
    target = rest - D.complement(xp.zeros_like(rest), first, wanted="product")[1]
    effects, stalled, hard = _solve_complement(D, target, goal, formed)
    # Effects that far exceed their column cancel each other, and leave their rounding in it.
    size = _dot(effects, effects * D.split(D.totals)[1])
    spoiled = size * epsilon(xp, size.dtype) ** 0.8 > squares
    means = D.complement(effects, first, wanted="means")[0]
    return xp.concat([-means, effects], axis=-2), stalled | spoiled, hard


class _Round(NamedTuple):
    parts: tuple[Array, ...]
    effects: Array
    sums: Array
    squares: Array
    means: Array
    """(..., 1, c): the squared length of the levels' means, or at first a bound on it."""
    count: Array
    """(..., 1, c): the rounds that each column has had."""
    hard: Array
    """(..., 1, c): whether small means can hide a larger error. Then a second round follows."""


def _tolerance(like: Array) -> float:
    """The length of the means that may be left in a column, beside its own: 3e-13 in float64."""
    return epsilon(namespace(like), like.dtype) ** 0.8


def _rounds(D: Dummies, start: _Round, tracked: bool) -> tuple[_Round, Array, Array]:
    """The last round, and which columns are absorbed, and which have not converged."""
    backend, like = backend_of(start.sums), start.parts[0]
    xp, tolerance, eps = backend.xp, _tolerance(like), epsilon(backend.xp, like.dtype)
    nothing, formed = (4 * rounding(like)) ** 2 * start.squares, functools.cache(D.formed)
    # A sum of m terms may err by mε/4.
    rows_in_a_level = like.shape[-2] / min(D.counts)
    attainable = min(eps * (16 + rows_in_a_level / 4), 2.0**-7)

    def unfinished(state: _Round) -> Array:
        return (state.means > tolerance**2 * state.squares) & (state.squares > nothing)

    def live(state: _Round) -> Array:
        due = (state.count == 0) | ((state.count == 1) & state.hard)
        return due | (unfinished(state) & (state.count < _MOST_ROUNDS))

    def step(state: _Round) -> _Round:
        count, hard = state.count + 1, state.hard
        if len(D.counts) == 1:
            change = state.sums * D.inverse
        else:
            usual, strict = (share**2 * state.squares for share in (tolerance / 32, eps / 2))
            enough = xp.where(hard, strict, usual)
            # A column that is within the tolerance cannot fail by trying for more.
            doubtful = xp.where(hard, tolerance**2 * state.squares, usual)
            goal, going = _Goal(enough, doubtful + attainable**2 * state.means, hard), live(state)
            sums = state.sums if backend.surely_all(going) else xp.where(going, state.sums, 0.0)
            change, stalled, hard = _solve(D, sums, state.squares, goal, formed)
            count = xp.where(stalled, _MOST_ROUNDS + 1, xp.where(going, count, state.count))
        parts, sums, squares = D.subtract(state.parts, change)
        means = _dot(sums, sums * D.inverse)
        return _Round(parts, state.effects + change, sums, squares, means, count, hard)

    if len(D.counts) == 1:
        state = step(start)
        if tracked or xp.any(unfinished(state)):  # A loop would have no derivative.
            state = step(state)
        return state, state.squares <= nothing, state.count < 0
    state = backend.while_any(live, step, start)
    return state, state.squares <= nothing, unfinished(state) | (state.count > _MOST_ROUNDS)


def _units(parts: tuple[Array, ...], weights: Array | None) -> tuple[Array, ...]:
    """(..., 1, columns) for each part: powers of two near its largest values that have weight."""
    backend = backend_of(parts)
    xp = backend.xp

    def peaks(parts: tuple[Array, ...], weights: Array | None) -> tuple[Array, ...]:
        used = (p if weights is None else xp.where(weights[..., None] == 0, 0.0, p) for p in parts)
        return tuple(power_of_two(xp.max(xp.abs(p), axis=-2, keepdims=True)) for p in used)

    return backend.with_derivative(peaks, lambda result, *_: result, parts, weights)


def _demean(
    parts: tuple[Array, ...], codes: tuple[Array, ...], weights: Array, totals: tuple[Array, ...]
) -> Demeaned:
    backend, like = backend_of(parts), parts[0]
    xp, tracked = backend.xp, backend.is_tracked((parts, weights))
    order = sorted(range(len(codes)), key=lambda f: -totals[f].shape[-1])
    D = dummies(parts, [codes[f] for f in order], weights, [totals[f] for f in order])

    # Squares are compared at ε² of their size, which must neither overflow nor underflow.
    unit, first = None, None if tracked else D.subtract(parts, None)
    least = math.sqrt(underflow(xp, like.dtype))
    if first is None or not backend.surely_all((first[2] > least) & (first[2] < 1 / least)):
        units = _units(parts, weights)
        unit = xp.concat(units, axis=-1)
        first = D.subtract(tree_map(xp.divide, parts, units), None)
    parts, sums, squares = first
    count = xp.zeros_like(squares, dtype=xp.int32)
    start = _Round(
        parts, xp.zeros_like(sums), sums, squares, len(codes) * squares, count, count > 0
    )
    state, absorbed, failed = _rounds(D, start, tracked)

    # Means that are left measure the error only up to the root of the complement's condition.
    share = _tolerance(like) ** (1 if len(codes) == 1 else 0.75)
    error = 4 * rounding(like) * xp.sqrt(squares) + share * xp.sqrt(state.squares)
    parts, effects = state.parts, state.effects
    if unit is not None:
        parts, effects, error = tree_map(xp.multiply, parts, units), effects * unit, error * unit
    effects, error = (xp.astype(a, like.dtype, copy=False) for a in (effects, error))
    tables = dict(zip(order, cut(effects, D.counts, -2), strict=True))
    return Demeaned(
        parts,
        tuple(tables[f] for f in range(len(codes))),
        error[..., 0, :],
        absorbed[..., 0, :],
        ~failed[..., 0, :],
    )


def _demean_batch(
    parts: tuple[Array, ...], codes: tuple[Array, ...], weights: Array, totals: tuple[Array, ...]
) -> Demeaned:
    """Problems that share their factors and weights are demeaned as the columns of one."""
    xp, (*own, n, _) = namespace(parts), parts[0].shape
    if not own:
        return _demean(parts, codes, weights, totals)
    shared = np.broadcast_shapes(*(total.shape[:-1] for total in totals))
    batch = np.broadcast_shapes(tuple(own), shared)
    parts = tuple(xp.broadcast_to(part, (*batch, *part.shape[-2:])) for part in parts)
    if math.prod(shared) != 1 or not math.prod(batch):
        return _demean(parts, codes, weights, totals)
    widths = [part.shape[-1] for part in parts]
    sizes = [math.prod(batch) * width for width in widths]

    def unfolded(array: Array, width: int) -> Array:
        return xp.reshape(array.mT, (*batch, width, array.shape[0])).mT

    def by_column(table: Array) -> Array:
        return xp.concat(list(map(unfolded, cut(table, sizes, -1), widths)), axis=-1)

    vectors = tree_map(lambda v: xp.reshape(v, v.shape[-1:]), (codes, weights, totals))
    flat = _demean(tuple(xp.reshape(part.mT, (-1, n)).mT for part in parts), *vectors)
    return Demeaned(
        tuple(map(unfolded, flat.parts, widths)),
        tuple(map(by_column, flat.effects)),
        *(by_column(vector[None, :])[..., 0, :] for vector in flat[2:]),
    )


def _no_derivative(*_: Any) -> NoReturn:
    raise NotImplementedError(
        "A fit that absorbs several factors has no derivative. Absorb the factor with the most "
        "levels, and give the others as predictors."
    )


@kernel
def demean(
    parts: tuple[Array, ...], codes: tuple[Array, ...], weights: Array, totals: tuple[Array, ...]
) -> Demeaned:
    """Demean `parts` (..., n, columns) of one batch shape, given the factors' `level_totals`."""
    if len(codes) == 1:
        return _demean_batch(parts, codes, weights, totals)
    backend = backend_of(parts)

    def values(*arrays: Any) -> Demeaned:
        return backend.batched(lambda arrays: _demean_batch(*arrays), arrays)

    return backend.with_derivative(values, _no_derivative, parts, codes, weights, totals)
