"""Escalation by need: each problem pays only for the tier that its guards ask for."""

from __future__ import annotations

import functools
from typing import NamedTuple

from .._backend import Array, backend_of, kernel, leaves, select
from . import guards
from .correction import at_once, reorthogonalise, reproject
from .exact import solve_exactly
from .gram import block_moments, find_origin, solve_moments
from .problem import Rows, Solution
from .span import find_centre, locate_centre


class Solved(NamedTuple):
    """A solution, and what else the first pass over the rows found."""

    solution: Solution
    routine: Array
    """(...): whether the first tier sufficed, which rules out every unusual status."""
    marks: tuple[Array, Array] | None
    """A fingerprint of X and y, for libraries whose arrays can be overwritten."""


class _Evidence(NamedTuple):
    verdict: guards.Verdict
    squares: Array
    y_squares: Array


def _first_tier(arrays: tuple[Rows, Array | None], intercept: bool) -> tuple[Solved, _Evidence]:
    rows, include = arrays
    backend = backend_of(rows)
    origin = find_origin(rows, include, intercept=intercept)
    moments, marks = backend.sum_rows(
        functools.partial(block_moments, origin=origin, intercept=intercept), rows, rows.axis
    )
    solution = solve_moments(moments, origin)
    squares = backend.diagonal(moments.xx)
    verdict = guards.judge_gram(solution, squares, moments.yy, rows.y.shape[-1])
    return Solved(solution, verdict.projection, marks), _Evidence(verdict, squares, moments.yy)


def _third_tier(arrays: tuple[Rows, Solution, Array, Array]) -> Solution:
    rows, solution, needs_factor, needed = arrays
    xp = backend_of(rows).xp
    factor, projection = solve_exactly(rows, solution.origin, intercept=solution.intercept)
    return solution._replace(
        factor=select(xp, needs_factor, factor, solution.factor),
        projection=select(xp, needed, projection, solution.projection),
    )


def _escalate(arrays: tuple[Rows, Solution, _Evidence]) -> Solution:
    rows, solution, (verdict, squares, y_squares) = arrays
    backend = backend_of(rows)
    xp, n = backend.xp, rows.y.shape[-1]
    # NaN in the data has already reached every result, and no tier would do better.
    x_is_nan = xp.any(xp.isnan(squares), axis=-1)
    doubtful = ~verdict.projection & ~x_is_nan & ~xp.isnan(y_squares)
    correctable = verdict.factor | guards.factor_is_correctable(
        solution, squares, verdict.inflation, n
    )

    def correct(name: str, correction: object, needed: Array, solution: Solution) -> Solution:
        def fix(arrays: tuple[Rows, Solution, Array]) -> object:
            rows, solution, needed = arrays
            new = correction(rows, solution, backend.sum_rows)  # type: ignore[operator]
            return select(xp, needed, new, getattr(solution, name))

        fixed = backend.repair(needed, fix, (rows, solution, needed), getattr(solution, name))
        return solution._replace(**{name: fixed})  # type: ignore[arg-type]

    solution = correct("factor", reorthogonalise, correctable & ~verdict.factor, solution)
    solution = correct("projection", reproject, correctable & doubtful, solution)

    needs_factor = ~correctable & ~x_is_nan
    sound = guards.corrected_is_sound(solution, squares, verdict.inflation, n)
    needed = needs_factor | (doubtful & ~sound)
    arrays_ = (rows, solution, needs_factor, needed)
    return backend.repair(needed, _third_tier, arrays_, solution, rounds=4)


def _solve(arrays: tuple[Rows, Array | None], intercept: bool, escalate: bool) -> Solved:
    rows = arrays[0]
    backend = backend_of(rows)
    if rows.axis:
        solved, evidence = backend.map_problems(lambda some: _first_tier(some, intercept), arrays)
    else:
        solved, evidence = _first_tier(arrays, intercept)
    solution = solved.solution
    if escalate:
        state = (rows, solution, evidence)
        solution = backend.repair(~solved.routine, _escalate, state, solution, rounds=8)
    if not intercept:
        solution = solution._replace(centre=find_centre(rows, solution))
    return Solved(solution, solved.routine, solved.marks)


def _smooth(solved: Solved, rows: Rows, include: Array | None) -> Solved:
    solution = solved.solution
    solution = solution._replace(factor=reorthogonalise(rows, solution, at_once))
    solution = solution._replace(projection=reproject(rows, solution, at_once))
    if solution.centre is not None:
        solution = solution._replace(centre=locate_centre(rows, solution, at_once)[0])
    return solved._replace(solution=solution)


@kernel
def _differentiable(
    rows: Rows, include: Array | None, *, intercept: bool, escalate: bool
) -> Solved:
    backend = backend_of(rows)

    def values(*arrays: object) -> Solved:
        return backend.batched(lambda arrays: _solve(arrays, intercept, escalate), arrays)

    return backend.with_derivative(values, _smooth, rows, include)


def solve(rows: Rows, include: Array | None, *, intercept: bool) -> Solved:
    """Solve least-squares problems, using only the columns where `include` (..., k) is true."""
    backend = backend_of(rows)
    if backend.compiles and all(map(backend.readable, leaves((rows, include)))):
        # The later tiers take seconds to compile, so wait for data that needs them.
        solved = _differentiable(rows, include, intercept=intercept, escalate=False)
        if backend.readable(solved.routine) and backend.all(solved.routine):
            return solved
    return _differentiable(rows, include, intercept=intercept, escalate=True)
