"""The stepwise loop, with shapes that do not depend on the data."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, namespace, tree_map
from .entries import first, one_hot, put
from .rules import Rule, Sample, choose
from .terms import Structure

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


def most_steps(plan: Plan, m: int) -> int:
    structure, rule = plan.structure, plan.rule
    terms = structure.total if rule.full else max(1, min(plan.max_terms, m))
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


def walk(scorer: Any, sample: Sample, searched: Array, plan: Plan, most: int) -> Outcome:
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
        own = one_hot(term, live & (count < most), structure.total)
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

    initial = np.ones(structure.total, bool) if rule.full else structure.kept
    mask = backend.asarray(initial, searched) & searched[..., None]
    steps = _blank(xp.broadcast_to(sample.nobs, searched.shape), most + 1, tested=tested)
    visited = None
    # With terms of different df, tests at fixed levels can lead back to an earlier model.
    if tested and rule.adds and rule.drops and structure.groups:
        visited = xp.broadcast_to(mask[..., None, :], (*steps.move.shape, structure.total))
    inner, count = scorer.begin(mask, full=rule.full), backend.asarray(0, steps.move)
    state = _State(inner, mask, backend.count(mask), count, searched, steps, visited)
    state = backend.while_any(lambda state: state.live & (state.count <= most), step, state)
    return Outcome(state.mask, _trimmed(state.steps, searched), searched & ~state.live)
