"""Escalation by need: each problem pays only for the tier that its guards ask for."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from .._backend import Array, backend_of, is_numpy, kernel, leaves, passes, select
from .._backend.passes import Checksum, CrossProducts
from . import guards
from .extended import solve_exactly
from .gram import solve_normal_equations
from .rank import find_centre, find_suspects, locate_centre, restore
from .refine import reorthogonalise, reproject
from .types import Rows, Shift, Solution, cast, slopes


class Solved(NamedTuple):
    """A solution, and what else the first pass over the rows found."""

    solution: Solution
    first_tier_ok: Array
    """(...): whether the first tier sufficed, which rules out every unusual status."""
    checksum: Checksum | None
    """For libraries whose arrays can be overwritten."""


class _Evidence(NamedTuple):
    """What the later tiers need from the first: its verdict, and the squares of D and y."""

    verdict: guards.Verdict
    squares: Array
    y_squares: Array
    gram: Array | None
    """Kept if there is a single design."""


def _algebra_on_host(rows: Rows) -> bool:
    """Whether only the passes run where these rows are, and the solution is NumPy's.

    On a device, each of the many small operations on one problem would cost a launch.
    """
    backend, X = backend_of(rows), rows.X
    if is_numpy(X) or X.ndim > 2 or X.shape[-1] > backend.most_host_columns:
        return False
    return all(backend.is_concrete(a) and backend.on_one_device(a) for a in leaves(rows))


def judge(
    shift: Shift, products: CrossProducts, checksum: Checksum | None, *, n: int, one: bool
) -> tuple[Solved, _Evidence]:
    """Solve the normal equations and apply the guards. `one` says that there is one design."""
    backend, narrow, wide = backend_of(products), shift.y.dtype, products.yy.dtype

    if wide == narrow:
        solution, (xx, _, yy) = solve_normal_equations(products, shift), products
    else:
        solution = solve_normal_equations(products, cast(shift, wide))
        solution, (xx, _, yy) = cast((solution, products), narrow)
    squares = backend.diagonal(xx)
    verdict = guards.judge_gram(solution, squares, yy, n, wide)
    evidence = _Evidence(verdict, squares, yy, xx if one else None)
    return Solved(solution, verdict.projection, checksum), evidence


_judged = kernel(judge)


def _corrected(
    part: str, correct: Callable[[Rows, Solution], Any], needed: Array, rows: Rows, solution: Any
) -> Solution:
    """The solution, after the second tier has corrected one `part` of it where that is needed."""
    backend = backend_of(solution)

    def fix(arrays: tuple[Rows, Solution, Array]) -> Any:
        rows, solution, needed = arrays
        return select(backend.xp, needed, correct(rows, solution), getattr(solution, part))

    fixed = backend.repair(needed, fix, (rows, solution, needed), getattr(solution, part))
    return solution._replace(**{part: fixed})


def _third_tier(arrays: tuple[Rows, Solution, Array, Array]) -> Solution:
    rows, solution, needs_factor, needed = arrays
    xp = backend_of(solution).xp
    factor, projection = solve_exactly(rows, solution.shift, intercept=solution.intercept)
    return solution._replace(
        factor=select(xp, needs_factor, factor, solution.factor),
        projection=select(xp, needed, projection, solution.projection),
    )


def _escalate(arrays: tuple[Rows, Solution, _Evidence]) -> Solution:
    rows, solution, (verdict, squares, y_squares, _) = arrays
    backend = backend_of(solution)
    xp, n = backend.xp, rows.y.shape[-1]
    # NaN in the data has already reached every result, and no tier would do better.
    x_is_nan = xp.any(xp.isnan(squares), axis=-1)
    doubtful = ~verdict.projection & ~x_is_nan & ~xp.isnan(y_squares)
    correctable = verdict.factor | guards.factor_is_correctable(
        solution, squares, verdict.inflation, n
    )
    needs_factor = ~correctable & ~x_is_nan
    if needs_factor.ndim == 0 and backend.surely_all(needs_factor):
        return _third_tier((rows, solution, needs_factor, needs_factor))

    solution = _corrected("factor", reorthogonalise, correctable & ~verdict.factor, rows, solution)
    solution = _corrected("projection", reproject, correctable & doubtful, rows, solution)
    sound = guards.corrected_is_sound(solution, squares, verdict.inflation, n)
    needed = needs_factor | (doubtful & ~sound)
    state = (rows, solution, needs_factor, needed)
    return backend.repair(needed, _third_tier, state, solution, rounds=4)


@kernel
def _first_pass(rows: Rows, include: Array | None, *, intercept: bool) -> tuple[Solved, _Evidence]:
    owners = (a for a in (rows.X, rows.weights, include) if a is not None)
    one_design = rows.axis == 0 or all(math.prod(a.shape[: rows.axis]) == 1 for a in owners)

    def first_tier(arrays: tuple[Rows, Array | None]) -> tuple[Solved, _Evidence]:
        sums = passes.shift_and_products(*arrays, intercept=intercept)
        return judge(*sums, n=rows.y.shape[-1], one=one_design)

    if rows.axis == 0:
        return first_tier((rows, include))
    return backend_of(rows).roomy(rows.X).map_problems(first_tier, (rows, include))


@kernel
def _later_passes(solved: Solved, rows: Rows, evidence: _Evidence) -> Solution:
    state = (rows, solved.solution, evidence)
    return backend_of(solved).repair(
        ~solved.first_tier_ok, _escalate, state, solved.solution, rounds=8
    )


def _without_redundant(rows: Rows, solution: Solution, evidence: _Evidence) -> Solution | None:
    """The solution without the third tier, if the only trouble is columns that prove redundant."""
    backend, gram, shift = backend_of(solution), evidence.gram, solution.shift
    if gram is None or backend.compiles or not backend.is_concrete(gram):
        return None
    if rows.y.shape[-1] <= gram.shape[-1]:  # The fit without them would need the third tier too.
        return None
    if backend.all(evidence.verdict.factor) or not backend.all(backend.xp.isfinite(gram)):
        return None
    xp, gram = backend.xp, backend.to_numpy(gram).reshape(gram.shape[-2:])
    flags = slopes(find_suspects(gram), intercept=solution.intercept)
    suspects = xp.reshape(backend.asarray(flags, shift.x, xp.bool), shift.x.shape)
    include = xp.ones_like(suspects) if shift.include is None else shift.include
    (index,) = xp.nonzero(xp.reshape(suspects & include, (-1,)))
    if index.shape == (0,):
        return None
    on_host = backend is not backend_of(rows)
    reduced = _tiers(rows, include & ~suspects, solution.intercept, on_host).solution
    restored, proven = restore(rows, reduced, shift, index)
    return restored if proven else None


def _tiers(rows: Rows, include: Array | None, intercept: bool, on_host: bool) -> Solved:
    if on_host:
        sums = passes.shift_and_products(rows, include, intercept=intercept)
        solved, evidence = _judged(*backend_of(rows).to_host(sums), n=rows.y.shape[-1], one=True)
    else:
        solved, evidence = _first_pass(rows, include, intercept=intercept)
    solution = solved.solution
    if not backend_of(solution).surely_all(solved.first_tier_ok):
        short_cut = _without_redundant(rows, solution, evidence)
        solution = short_cut or _later_passes(solved, rows, evidence._replace(gram=None))
    return Solved(solution, solved.first_tier_ok, solved.checksum)


def _centred(rows: Rows, solved: Solved) -> Solved:
    solution = solved.solution
    if solution.intercept:
        return solved
    return solved._replace(solution=solution._replace(centre=find_centre(solution, rows)))


def _solve(rows: Rows, include: Array | None, intercept: bool, on_host: bool = False) -> Solved:
    return _centred(rows, _tiers(rows, include, intercept, on_host))


def _smooth(solved: Solved, rows: Rows, include: Array | None) -> Solved:
    solution = solved.solution
    solution = solution._replace(factor=reorthogonalise(rows, solution, at_once=True))
    solution = solution._replace(projection=reproject(rows, solution, at_once=True))
    if solution.centre is not None:
        solution = solution._replace(centre=locate_centre(rows, solution, at_once=True)[0])
    return solved._replace(solution=solution)


@kernel
def _transformable(rows: Rows, include: Array | None, *, intercept: bool) -> Solved:
    """`_solve` as differentiation and `vmap` need to see it."""
    backend = backend_of(rows)

    def values(*arrays: Any) -> Solved:
        return backend.batched(lambda both: _solve(both[0], both[1], intercept), arrays)

    return backend.with_derivative(values, _smooth, rows, include)


@kernel
def _first_tier_only(rows: Rows, include: Array | None, *, intercept: bool) -> Solved:
    """The first tier alone, for `vmap`."""

    def values(arrays: tuple[Rows, Array | None]) -> Solved:
        return _centred(arrays[0], _first_pass(*arrays, intercept=intercept)[0])

    return backend_of(rows).batched(values, (rows, include))


def solve(rows: Rows, include: Array | None, *, intercept: bool) -> Solved:
    """Solve least-squares problems, using only the columns where `include` (..., k) is true."""
    backend = backend_of(rows)
    if not backend.is_tracked((rows, include)):
        if _algebra_on_host(rows):
            with backend.eagerly():
                return _solve(rows, include, intercept, on_host=True)
        # Step by step, JAX compiles the later tiers only when it meets data that needs them.
        return _solve(rows, include, intercept)
    if (assumptions := backend.assumptions()) is None:
        return _transformable(rows, include, intercept=intercept)
    solved = _first_tier_only(rows, include, intercept=intercept)
    assumptions.append(solved.first_tier_ok)
    return solved
