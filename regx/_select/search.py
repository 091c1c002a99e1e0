"""The stepwise loop, with shapes that do not depend on the data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backend import Array, backend_of, kernel, select
from .._inference.estimate import Estimate
from .._solve.candidates import Candidates, from_rows, from_triangle
from .._solve.problem import Rows
from .._solve.sweep import is_sweepable
from .moves import ByExchange, BySweep
from .rules import Rule, Sample, choose
from .terms import Structure

T = TypeVar("T")

_MOVES_PER_TERM, _SPARE_MOVES = 4, 16
"""The length of a mixed search's record. Real searches move a term under twice on average."""


class Steps(NamedTuple):
    """The record of a search, with room for S steps. Entry 0 is the model it started from."""

    move: Array
    """(..., S + 1): one more than the term that led to each model, negated for a drop; else 0."""
    sse: Array
    """(..., S + 1): relative to that of the empty model; NaN after the last step."""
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
    terms = structure.count if rule.full else min(plan.max_terms, m)
    return _MOVES_PER_TERM * terms + _SPARE_MOVES if rule.adds and rule.drops else terms


def _walk(scorer: Any, sample: Sample, live: Array, plan: Plan, most: int) -> Outcome:
    """Search in the problems that are `live`."""
    backend = backend_of(live)
    xp, (structure, rule, max_terms), batch = backend.xp, plan, live.shape
    device, zero = backend.device(live), xp.zeros_like(live, dtype=sample.nobs.dtype)
    terms, places = (xp.arange(n, device=device) for n in (structure.count, most + 1))
    unkept = backend.asarray(~structure.kept, live)
    # With terms of different df, tests at fixed levels can lead back to an earlier model.
    may_cycle = rule.criterion == "p_value" and rule.adds and rule.drops and bool(structure.groups)

    def step(state: _State) -> _State:
        inner, mask, size, count, live, steps, visited = state
        inner, model, moves = scorer.look(inner, mask, size)
        free = unkept & structure.movable(mask) if structure.needs else unkept
        here = (places == count) & live[..., None]
        if visited is not None:
            visited = xp.where(here[..., None], mask[..., None, :], visited)
            differs = visited != mask[..., None, :]
            free = free & ~xp.any(differs & (backend.count(differs) == 1)[..., None], axis=-2)
        term, taken, p = choose(moves, mask, free, max_terms - size, model, sample, rule)
        live = live & taken
        own, then = (
            (terms == term[..., None]) & (live & (count < most))[..., None],
            places == count + 1,
        )
        moved = mask ^ own
        resized = xp.astype(backend.count(moved), size.dtype)
        sse = (
            model.sse if model.floor is None else xp.where(model.sse > model.floor, model.sse, 0.0)
        )
        code = (term + 1) * xp.astype(resized - size, term.dtype)
        steps = Steps(
            xp.where(then, code[..., None], steps.move),
            xp.where(here, sse[..., None], steps.sse),
            xp.where(here, model.rank[..., None], steps.rank),
            None if p is None else xp.where(then & live[..., None], p[..., None], steps.p_value),
        )
        inner = scorer.move(inner, moved, term, own)
        return _State(inner, moved, resized, count + 1, live, steps, visited)

    initial = np.ones(structure.count, bool) if rule.full else structure.kept
    mask = backend.asarray(initial, live) & live[..., None]
    blank = xp.full((*batch, most + 1), xp.nan, dtype=zero.dtype, device=device)
    index = xp.argmax(blank, axis=-1).dtype
    steps = Steps(
        xp.zeros_like(blank, dtype=index),
        blank,
        blank,
        blank if rule.criterion == "p_value" else None,
    )
    visited = (
        xp.broadcast_to(mask[..., None, :], (*blank.shape, structure.count)) if may_cycle else None
    )
    size = xp.astype(backend.count(mask), zero.dtype)
    state = _State(scorer.begin(mask, full=rule.full), mask, size, places[0], live, steps, visited)
    state = backend.while_any(lambda state: state.live & (state.count <= most), step, state)
    return Outcome(state.mask, state.steps, live & ~state.live)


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


def _on_triangle(estimate: Estimate, plan: Plan) -> Outcome:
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
def search(estimate: Estimate, rows: Rows | None, *, plan: Plan) -> Outcome:
    """Search on the triangle of `estimate`; or on the `rows`, given their empty model's estimate."""

    def run(estimate: Estimate, rows: Rows | None) -> Outcome:
        if rows is None:
            return _on_triangle(estimate, plan)
        candidates = from_rows(rows, intercept=estimate.solution.intercept)
        return _by_exchange(candidates, *_sample(estimate, candidates, plan), plan)

    return for_each_problem(run, (estimate, rows))
