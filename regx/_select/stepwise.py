"""Forward, backward and mixed selection, with shapes that do not depend on the data.

Each problem is searched with the cheapest scorer that is accurate for it: `SweepScorer` for single
columns that are far from collinear, and `QRScorer` for all else. In both, `begin` gives the state
of the first model, `score` scores the moves from a state, and `move` makes one.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import numpy as np

from .._backend import (
    Array,
    backend_of,
    is_numpy,
    kernel,
    namespace,
    on_own_device,
    select,
    tree_map,
)
from .._inference.estimate import Estimate
from .._inputs.placement import hand_back, to_host
from .._model.reading import Options
from .._model.warnings import warn
from .._report.frames import has_values, on_host
from .._solve.types import Rows
from .candidates import Candidates, FullModel, from_rows, from_triangle, full_model
from .criteria import Criterion, Direction, SampleSize, StepRule, choose, rule_of
from .hierarchy import Hierarchy, hierarchy_of, size_limit
from .indexing import first, for_each_problem, one_hot, put
from .qr_updates import QRScorer
from .results import Selection, Steps
from .selected_fit import fit_of
from .sweep import SweepScorer, is_sweepable

_MOVES_PER_TERM, _SPARE_MOVES = 4, 16
"""The length of a mixed search's record. Real searches move a term under twice on average."""


class SearchResult(NamedTuple):
    """Where a search ended, and how it got there."""

    mask: Array
    """(..., T)"""
    steps: Steps
    finished: Array
    """(...): whether it ended because no move was left to make."""


class SearchSpec(NamedTuple):
    """All that is fixed about a search."""

    hierarchy: Hierarchy
    rule: StepRule
    max_terms: int


class _SearchState(NamedTuple):
    scorer: Any
    mask: Array
    size: Array
    count: Array
    live: Array
    steps: Steps
    visited: Array | None


def stepwise(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    direction: Direction = "forward",
    criterion: Criterion | Literal["p_value"] | None = None,
    alpha_enter: float | None = None,
    alpha_remove: float | None = None,
    keep: Any = None,
    max_terms: int | None = None,
    start: Literal["empty", "full"] | None = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    xp: Any = None,
    device: Any = None,
) -> Selection:
    """Choose terms one at a time, as R's ``step``.

    A factor moves as one term, and an interaction needs its main effects in the model.
    Redundant terms are skipped, and of tied terms the earlier one moves. Leading axes broadcast
    as in `regx.ols`, and the search works under JAX's ``jit`` and ``vmap``.

    Parameters
    ----------
    X, y
        Candidates ``(..., n, k)`` and responses ``(..., n)``; or a formula and its data; or,
        alone, the `Fit` of all the candidates.
    data
        The data of a formula, in place of `y`.
    direction
        ``"forward"`` adds terms, and allows k > n. ``"backward"`` drops them from the full
        model. ``"mixed"`` may do either at each step.
    criterion
        ``"bic"`` (the default), ``"aic"``, ``"cp"`` or ``"r2_adj"``: make the best move while it
        is an improvement. ``"p_value"`` (the default if a level is given): drop the term with the
        largest p-value above `alpha_remove` or, failing that, add the one that lowers SSE most
        among those whose p-value is at most `alpha_enter`.
    alpha_enter, alpha_remove
        The levels of the partial F tests, 0.05 and 0.10 by default. A mixed search could cycle if
        the first exceeded the second. ``alpha_enter=1`` gives the whole forward path.
    keep
        Terms that are in every model: their names, positions or a mask.
    max_terms
        The most terms that the model may have, kept ones included.
    start
        Where a mixed search starts: from no terms (the default) or from ``"full"``.
    intercept, weights, offset, missing, names, xp, device
        As in `regx.ols`. A row that is incomplete in any candidate is left out of every model.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import numpy as np, regx
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 6))
    >>> sel = regx.stepwise(X, X[:, 1] + 2 * X[:, 4] + rng.normal(size=200), alpha_enter=0.001)
    >>> sel.terms, [step.term for step in sel.path]
    (('x2', 'x5'), ['x5', 'x2'])
    >>> sel.fit.predict(X[:3]).mean.shape
    (3,)
    """
    rule = rule_of(direction, criterion, start, alpha_enter, alpha_remove)
    caller, options = sys._getframe(1), Options(intercept, weights, offset, missing, names)
    full, messages = full_model(X, y, caller, options, data=data, xp=xp, device=device)
    if rule.full:
        full.check_size("A search from the full model", "Use direction='forward' or 'mixed'.")
    full.check_criterion(rule.criterion)
    hierarchy = hierarchy_of(full.layout, keep)
    spec = SearchSpec(hierarchy, rule, size_limit(max_terms, hierarchy))
    return _select(full, spec, str(direction), messages)


@on_own_device
def _select(full: FullModel, spec: SearchSpec, direction: str, messages: list[str]) -> Selection:
    estimate, template, hierarchy = full.fit._estimate, full.fit._template, spec.hierarchy
    if full.rows is not None and is_numpy(estimate.nobs) and not is_numpy(full.rows.X):
        # Each step of a wide search is a pass over the rows, so it runs on their device.
        terms, steps, finished = to_host(search(hand_back(estimate, template), full.rows, spec))
    else:
        terms, steps, finished = search(estimate, full.rows, spec)
    warn(messages + _unfinished(finished))

    fit = None
    if full.rows is not None and backend_of(full.rows.X if template is None else template).mutable:
        # The caller may overwrite X, and a wide one has no checksum by which that would show.
        if has_values(terms, 1):
            fit, rows = fit_of(full, hierarchy.to_columns(terms)), None
        else:
            rows = tree_map(lambda array: namespace(array).astype(array, array.dtype), full.rows)
        full = dataclasses.replace(full, rows=rows)
    return Selection(full, terms, steps, finished, fit, hierarchy, spec.rule.criterion, direction)


def _unfinished(finished: Array) -> list[str]:
    backend = backend_of(finished)
    if not backend.is_concrete(finished) or backend.all(finished):
        return []
    if finished.ndim == 0:
        return ["The search did not end within its limit of steps. See `sel.converged`."]
    count = np.count_nonzero(~on_host(finished))
    return [
        f"{count:,} searches had bad data, too few rows or too many steps: see `sel.converged`."
    ]


def _sample(
    estimate: Estimate, candidates: Candidates, spec: SearchSpec
) -> tuple[SampleSize, Array]:
    """The counts, and which problems can be searched."""
    backend = backend_of(candidates)
    xp, nobs = backend.xp, estimate.real(estimate.nobs)
    df = nobs - int(estimate.solution.intercept)
    variance = candidates.y[..., -1] ** 2 / estimate.real(estimate.df_resid)
    sound = xp.isfinite(candidates.scale) & xp.all(xp.isfinite(candidates.noise), axis=-1)
    enough = candidates.noise.shape[-1] if spec.rule.full or spec.rule.criterion == "cp" else -1
    return SampleSize(nobs, df, variance), sound & (nobs > 0) & (df > enough)


@kernel
def _search_by_sweep(estimate: Estimate, *, spec: SearchSpec) -> tuple[SearchResult, Array]:
    """The outcome for the problems that may be swept, and which others are left."""

    def run(estimate: Estimate) -> tuple[SearchResult, Array]:
        candidates = from_triangle(estimate.solution)
        sample, sound = _sample(estimate, candidates, spec)
        easy = sound & is_sweepable(estimate.solution, candidates)
        scorer = SweepScorer(candidates, spec.hierarchy)
        return walk(scorer, sample, easy, spec), sound & ~easy

    return for_each_problem(run, (estimate,))


def _search_by_qr(
    estimate: Estimate, rows: Rows | None, wanted: Array | None, spec: SearchSpec
) -> SearchResult:
    if rows is None:
        candidates = from_triangle(estimate.solution)
    else:
        candidates = from_rows(rows, intercept=estimate.solution.intercept)
    sample, sound = _sample(estimate, candidates, spec)
    largest = spec.hierarchy.total if spec.rule.full else spec.max_terms
    scorer = QRScorer(candidates, spec.hierarchy, largest, drops=spec.rule.drops)
    return walk(scorer, sample, sound if wanted is None else wanted, spec)


@kernel
def _all_by_qr(estimate: Estimate, rows: Rows | None, *, spec: SearchSpec) -> SearchResult:
    return for_each_problem(lambda e, rows: _search_by_qr(e, rows, None, spec), (estimate, rows))


@kernel
def _rest_by_qr(
    estimate: Estimate, outcome: SearchResult, hard: Array, *, spec: SearchSpec
) -> SearchResult:
    backend = backend_of(hard)

    def fix(arrays: tuple[Estimate, SearchResult, Array]) -> SearchResult:
        estimate, outcome, hard = arrays
        return select(backend.xp, hard, _search_by_qr(estimate, None, hard, spec), outcome)

    def run(estimate: Estimate, outcome: SearchResult, hard: Array) -> SearchResult:
        return backend.repair(hard, fix, (estimate, outcome, hard), outcome, rounds=8)

    return for_each_problem(run, (estimate, outcome, hard))


def search(estimate: Estimate, rows: Rows | None, spec: SearchSpec) -> SearchResult:
    """Search on the triangle of `estimate` or, given their empty model's estimate, on `rows`."""
    if rows is not None or spec.hierarchy.groups is not None:
        return _all_by_qr(estimate, rows, spec=spec)
    outcome, hard = _search_by_sweep(estimate, spec=spec)
    if backend_of(hard).surely_all(~hard):
        return outcome
    return _rest_by_qr(estimate, outcome, hard, spec=spec)


def _blank(like: Array, places: int, *, tested: bool) -> Steps:
    backend = backend_of(like)
    shape, device = (*like.shape, places), backend.device(like)
    zeros = functools.partial(backend.xp.zeros, shape, device=device)
    move = zeros(dtype=first(zeros(dtype=backend.xp.bool)).dtype)
    sse, rank = zeros(dtype=like.dtype), zeros(dtype=like.dtype)
    return Steps(move, sse, rank, zeros(dtype=like.dtype) if tested else None)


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


def walk(scorer: Any, sample: SampleSize, searched: Array, spec: SearchSpec) -> SearchResult:
    """Make moves in the problems that are `searched`, until none is left or the record is full."""
    backend = backend_of(searched)
    xp, (hierarchy, rule, max_terms) = backend.xp, spec
    unkept, tested = backend.asarray(~hierarchy.kept, searched), rule.criterion == "p_value"
    most = hierarchy.total if rule.full else max(1, min(max_terms, scorer.candidates.y.shape[-1]))
    if rule.adds and rule.drops:
        most = _MOVES_PER_TERM * most + _SPARE_MOVES

    def step(state: _SearchState) -> _SearchState:
        inner, mask, size, count, live, steps, visited = state
        inner, model, moves = scorer.score(inner, mask)
        free = unkept & hierarchy.movable(mask) if hierarchy.needs else unkept
        if visited is not None:
            visited, fresh = _avoid_return(visited, mask, count)
            free = free & fresh
        term, taken, p = choose(moves, mask, free, max_terms - size, model, sample, rule)
        live = live & taken
        own = one_hot(term, live & (count < most), hierarchy.total)
        mask = mask ^ own
        change = backend.count(mask) - size
        steps = Steps(
            put(steps.move, count, (term + 1) * change),
            put(steps.sse, count, model.reported_sse),
            put(steps.rank, count, model.rank),
            put(steps.p_value, count, p) if tested else None,
        )
        inner = scorer.move(inner, mask, term, own)
        return _SearchState(inner, mask, size + change, count + 1, live, steps, visited)

    initial = np.ones(hierarchy.total, bool) if rule.full else hierarchy.kept
    mask = backend.asarray(initial, searched) & searched[..., None]
    steps = _blank(xp.broadcast_to(sample.nobs, searched.shape), most + 1, tested=tested)
    visited = None
    # With terms of different df, tests at fixed levels can lead back to an earlier model.
    if tested and rule.adds and rule.drops and hierarchy.groups:
        visited = xp.broadcast_to(mask[..., None, :], (*steps.move.shape, hierarchy.total))
    inner, count = scorer.begin(mask, full=rule.full), backend.asarray(0, steps.move)
    state = _SearchState(inner, mask, backend.count(mask), count, searched, steps, visited)
    state = backend.while_any(lambda state: state.live & (state.count <= most), step, state)
    return SearchResult(state.mask, _trimmed(state.steps, searched), searched & ~state.live)
