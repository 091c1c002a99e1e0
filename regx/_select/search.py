"""Escalation by need: each problem is searched with the cheapest scorer that is accurate for it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._backend import Array, backend_of, kernel, select
from .._inference.estimate import Estimate
from .._solve.types import Rows
from .candidates import Candidates, from_rows, from_triangle
from .exchanges import ByExchange
from .moves import BySweep
from .rules import Sample
from .sweep import is_sweepable
from .walk import Outcome, Plan, most_steps, walk

T = TypeVar("T")


def _sample(estimate: Estimate, candidates: Candidates, plan: Plan) -> tuple[Sample, Array]:
    """The counts, and which problems can be searched."""
    backend = backend_of(candidates)
    xp, nobs = backend.xp, estimate.real(estimate.nobs)
    df = nobs - int(estimate.solution.intercept)
    variance = candidates.y[..., -1] ** 2 / estimate.real(estimate.df_resid)
    sound = xp.isfinite(candidates.scale) & xp.all(xp.isfinite(candidates.noise), axis=-1)
    enough = candidates.noise.shape[-1] if plan.rule.full or plan.rule.criterion == "cp" else -1
    return Sample(nobs, df, variance), sound & (nobs > 0) & (df > enough)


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
def _sweep_the_easy(estimate: Estimate, *, plan: Plan) -> tuple[Outcome, Array]:
    """The outcome for the problems that may be swept, and which others are left."""

    def run(estimate: Estimate) -> tuple[Outcome, Array]:
        candidates = from_triangle(estimate.solution)
        sample, sound = _sample(estimate, candidates, plan)
        easy = sound & is_sweepable(estimate.solution, candidates)
        most = most_steps(plan, candidates.y.shape[-1])
        return walk(BySweep(candidates, plan.structure), sample, easy, plan, most), sound & ~easy

    return for_each_problem(run, (estimate,))


def _by_exchange(
    estimate: Estimate, rows: Rows | None, wanted: Array | None, plan: Plan
) -> Outcome:
    if rows is None:
        candidates = from_triangle(estimate.solution)
    else:
        candidates = from_rows(rows, intercept=estimate.solution.intercept)
    sample, sound = _sample(estimate, candidates, plan)
    largest = plan.structure.total if plan.rule.full else plan.max_terms
    scorer = ByExchange(candidates, plan.structure, largest, drops=plan.rule.drops)
    most = most_steps(plan, candidates.y.shape[-1])
    return walk(scorer, sample, sound if wanted is None else wanted, plan, most)


@kernel
def _exchange_all(estimate: Estimate, rows: Rows | None, *, plan: Plan) -> Outcome:
    return for_each_problem(lambda e, rows: _by_exchange(e, rows, None, plan), (estimate, rows))


@kernel
def _exchange_the_hard(estimate: Estimate, outcome: Outcome, hard: Array, *, plan: Plan) -> Outcome:
    backend = backend_of(hard)

    def fix(arrays: tuple[Estimate, Outcome, Array]) -> Outcome:
        estimate, outcome, hard = arrays
        return select(backend.xp, hard, _by_exchange(estimate, None, hard, plan), outcome)

    def run(estimate: Estimate, outcome: Outcome, hard: Array) -> Outcome:
        return backend.repair(hard, fix, (estimate, outcome, hard), outcome, rounds=8)

    return for_each_problem(run, (estimate, outcome, hard))


def search(estimate: Estimate, rows: Rows | None, plan: Plan) -> Outcome:
    """Search on the triangle of `estimate` or, given their empty model's estimate, on `rows`."""
    if rows is not None or plan.structure.groups is not None:
        return _exchange_all(estimate, rows, plan=plan)
    outcome, hard = _sweep_the_easy(estimate, plan=plan)
    backend = backend_of(hard)
    if backend.is_concrete(hard) and backend.all(~hard):
        return outcome
    return _exchange_the_hard(estimate, outcome, hard, plan=plan)
