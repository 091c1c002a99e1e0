"""The stepwise loop, with shapes that do not depend on the data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, select, tree_map
from .._backend.entries import first, one_hot, put
from .._inference.estimate import Estimate
from .._solve.candidates import Candidates, from_rows, from_triangle
from .._solve.problem import Rows
from .._solve.sweep import all_sweepable, is_sweepable
from .exchanges import ByExchange
from .moves import BySweep
from .rules import Rule, Sample, choose
from .terms import Structure

T = TypeVar("T")

_MOVES_PER_TERM, _SPARE_MOVES = 4, 16
"""The length of a mixed search's record. Real searches move a term under twice on average."""


class Steps(NamedTuple):
    """The models that a search visited (..., S + 1), and the move that it made from each."""

    move: Array
    """The term's position from 1, negated for a drop; 0 from the last model on."""
    sse: Array
    """Relative to that of the empty model; NaN after the last model, as is the rank."""
    rank: Array
    p_value: Array | None


class Outcome(NamedTuple):
    """Where a search ended, and how it got there."""

    mask: Array
    """(..., T)"""
    steps: Steps
    finished: Array
    """(...): whether it ended because no move was left to make."""


class Plan(NamedTuple):
    """All that is fixed about a search."""

    structure: Structure
    rule: Rule
    max_terms: int


class _State(NamedTuple):
    scorer: Any
    mask: Array
    size: Array
    count: Array
    live: Array
    steps: Steps
    visited: Array | None


def _most_steps(plan: Plan, m: int) -> int:
    structure, rule = plan.structure, plan.rule
    terms = structure.count if rule.full else max(1, min(plan.max_terms, m))
    return _MOVES_PER_TERM * terms + _SPARE_MOVES if rule.adds and rule.drops else terms


def _blank(like: Array, places: int, *, tested: bool) -> Steps:
    backend = backend_of(like)
    xp, shape = backend.xp, (*like.shape, places)

    def zeros(dtype: Any) -> Array:
        return xp.zeros(shape, dtype=dtype, device=backend.device(like))

    index = first(zeros(xp.bool)).dtype
    return Steps(
        zeros(index), zeros(like.dtype), zeros(like.dtype), zeros(like.dtype) if tested else None
    )


def _trimmed(steps: Steps, searched: Array) -> Steps:
    """The record without what a problem wrote while it waited for the rest of its batch."""
    xp, moved = namespace(steps), steps.move != 0
    visited = xp.concat([searched[..., None], moved[..., :-1]], axis=-1)
    sse, rank = (xp.where(visited, values, xp.nan) for values in (steps.sse, steps.rank))
    return Steps(
        steps.move, sse, rank, tree_map(lambda p: xp.where(moved, p, xp.nan), steps.p_value)
    )


def _avoid_return(visited: Array, mask: Array, count: Array) -> tuple[Array, Array]:
    """The `visited` models (..., S + 1, T) with this one, and the moves that lead to none."""
    backend = backend_of(mask)
    xp, current = backend.xp, mask[..., None, :]
    later = xp.arange(visited.shape[-2], device=backend.device(mask))[:, None] >= count
    visited = xp.where(later, current, visited)
    differs = visited != current
    return visited, ~xp.any(differs & (backend.count(differs) == 1)[..., None], axis=-2)


def _walk(scorer: Any, sample: Sample, searched: Array, plan: Plan, most: int) -> Outcome:
    """Make up to `most` moves in the problems that are `searched`."""
    backend = backend_of(searched)
    xp, (structure, rule, max_terms) = backend.xp, plan
    unkept, tested = backend.asarray(~structure.kept, searched), rule.criterion == "p_value"

    def step(state: _State) -> _State:
        inner, mask, size, count, live, steps, visited = state
        inner, model, moves = scorer.look(inner, mask)
        free = unkept & structure.movable(mask) if structure.needs else unkept
        if visited is not None:
            visited, fresh = _avoid_return(visited, mask, count)
            free = free & fresh
        term, taken, p = choose(moves, mask, free, max_terms - size, model, sample, rule)
        live = live & taken
        own = one_hot(term, live & (count < most), structure.count)
        mask = mask ^ own
        change = backend.count(mask) - size
        steps = Steps(
            put(steps.move, count, (term + 1) * change),
            put(steps.sse, count, model.reported_sse),
            put(steps.rank, count, model.rank),
            put(steps.p_value, count, p) if tested else None,
        )
        inner = scorer.move(inner, mask, term, own)
        return _State(inner, mask, size + change, count + 1, live, steps, visited)

    initial = np.ones(structure.count, bool) if rule.full else structure.kept
    mask = backend.asarray(initial, searched) & searched[..., None]
    steps = _blank(xp.broadcast_to(sample.nobs, searched.shape), most + 1, tested=tested)
    visited = None
    # With terms of different df, tests at fixed levels can lead back to an earlier model.
    if tested and rule.adds and rule.drops and structure.groups:
        visited = xp.broadcast_to(mask[..., None, :], (*steps.move.shape, structure.count))
    inner, count = scorer.begin(mask, full=rule.full), backend.asarray(0, steps.move)
    state = _State(inner, mask, backend.count(mask), count, searched, steps, visited)
    state = backend.while_any(lambda state: state.live & (state.count <= most), step, state)
    return Outcome(state.mask, _trimmed(state.steps, searched), searched & ~state.live)


def _by_exchange(candidates: Candidates, sample: Sample, live: Array, plan: Plan) -> Outcome:
    largest = plan.structure.count if plan.rule.full else plan.max_terms
    scorer = ByExchange(candidates, plan.structure, largest, drops=plan.rule.drops)
    return _walk(scorer, sample, live, plan, _most_steps(plan, candidates.y.shape[-1]))


def _sample(estimate: Estimate, candidates: Candidates, plan: Plan) -> tuple[Sample, Array]:
    """The counts, and which problems can be searched."""
    backend = backend_of(candidates)
    xp, nobs = backend.xp, estimate.real(estimate.nobs)
    df = nobs - int(estimate.solution.intercept)
    variance = candidates.y[..., -1] ** 2 / estimate.real(estimate.df_resid)
    sound = xp.isfinite(candidates.scale) & xp.all(xp.isfinite(candidates.noise), axis=-1)
    enough = candidates.noise.shape[-1] if plan.rule.full or plan.rule.criterion == "cp" else -1
    return Sample(nobs, df, variance), sound & (nobs > 0) & (df > enough)


def _on_triangle(estimate: Estimate, plan: Plan, escalate: bool) -> Outcome:
    backend = backend_of(estimate)
    candidates = from_triangle(estimate.solution)
    sample, sound = _sample(estimate, candidates, plan)
    if plan.structure.groups is not None:
        return _by_exchange(candidates, sample, sound, plan)
    easy = sound & is_sweepable(estimate.solution, candidates)
    most = _most_steps(plan, candidates.y.shape[-1])
    outcome = _walk(BySweep(candidates, plan.structure), sample, easy, plan, most)

    def carefully(arrays: tuple[Candidates, Sample, Array, Outcome]) -> Outcome:
        candidates, sample, hard, outcome = arrays
        return select(backend.xp, hard, _by_exchange(candidates, sample, hard, plan), outcome)

    if not escalate:
        return outcome
    hard = sound & ~easy
    return backend.repair(hard, carefully, (candidates, sample, hard, outcome), outcome, rounds=8)


def for_each_problem(function: Callable[..., T], arrays: tuple[Any, ...]) -> T:
    """Call a search on chunks of the batch, `vmap`'s axes included. It has no derivative."""
    backend = backend_of(arrays)

    def chunks(arrays: tuple[Any, ...]) -> Any:
        if arrays[0].nobs.ndim == 0:
            return function(*arrays)
        return backend.map_problems(lambda some: function(*some), arrays)

    return backend.with_derivative(
        lambda *arrays: backend.batched(chunks, arrays), lambda result, *_: result, *arrays
    )


@kernel
def _search(estimate: Estimate, rows: Rows | None, *, plan: Plan, escalate: bool) -> Outcome:
    def run(estimate: Estimate, rows: Rows | None) -> Outcome:
        if rows is None:
            return _on_triangle(estimate, plan, escalate)
        candidates = from_rows(rows, intercept=estimate.solution.intercept)
        return _by_exchange(candidates, *_sample(estimate, candidates, plan), plan)

    return for_each_problem(run, (estimate, rows))


def search(estimate: Estimate, rows: Rows | None, plan: Plan) -> Outcome:
    """Search on the triangle of `estimate` or, given their empty model's estimate, on `rows`."""
    # The careful scorer takes seconds to compile, so wait for data that needs it.
    easy = backend_of(estimate).compiles and rows is None and all_sweepable(estimate.solution)
    return _search(estimate, rows, plan=plan, escalate=not easy)
