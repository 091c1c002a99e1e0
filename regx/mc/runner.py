"""Taking the scenarios of a study from the replicates they have to those they need."""

from __future__ import annotations

import functools
import inspect
import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from . import precision as stopping
from .checkpoint import Checkpoint
from .engine import Engine, fill, require_memory
from .moments import moments_of
from .outcome import Outcome, Setup, named_outputs
from .program import Program, trace
from .scenarios import Scenario, call


def programs_of(
    trial: Callable[..., Any], scenarios: Sequence[Scenario], setup: Setup
) -> list[Program]:
    """The trial's program in each scenario."""
    if not callable(trial):
        raise TypeError(f"trial must be a function of a key, for one replicate; got {trial!r}")
    signature = inspect.signature(trial, follow_wrapped=False)
    for scenario in scenarios:
        try:
            signature.bind("key", **scenario)
        except TypeError as error:
            raise TypeError(
                f"trial must take a key and then the grid's parameters {list(scenario)}: {error}"
            ) from None
    function = functools.partial(named_outputs, trial)
    return trace(function, [call(s) for s in scenarios], double=setup.dtype == "float64")


def unstarted(scenario: Scenario, program: Program, setup: Setup) -> Outcome:
    """An outcome of no replicates."""
    outputs: dict[str, Any] = {}
    for name, like in program.code.outputs.items():
        nothing = np.empty((0, *like.shape), like.dtype)
        outputs[name] = nothing if setup.keep else moments_of(nothing)
    return Outcome(scenario, program.fingerprint(), 0, outputs)


def run(
    setup: Setup,
    programs: Sequence[Program],
    outcomes: Sequence[Outcome],
    goals: Sequence[int],
    engine: Engine,
    precision: stopping.Precision | None,
    checkpoint: str | os.PathLike[str] | None,
) -> tuple[Outcome, ...]:
    """Bring each outcome to its goal, or to the precision if that comes first."""
    wanted = [stopping.targets(precision, list(outcome.outputs)) for outcome in outcomes]
    if setup.keep:
        remedy = "Pass keep=False to accumulate summaries instead, or return less from the trial"
        outputs = [program.code.outputs for program in programs]
        require_memory(outputs, max(goals), f"the draws of reps={max(goals):,}", remedy)
    file = None if checkpoint is None else Checkpoint(checkpoint, setup)
    state = file.resume(outcomes) if file else list(outcomes)
    if not setup.keep and any(o.reps > goal for o, goal in zip(state, goals, strict=True)):
        raise ValueError(
            f"checkpoint {checkpoint} summarises {max(o.reps for o in state):,} replicates, which "
            "is more than reps. Raise reps, or read it with mc.load"
        )
    for program, outcome, goal in zip(programs, state, goals, strict=True):
        if outcome.reps < goal:
            engine.prepare(program, setup.fold)
    with engine.running(sum(goals), sum(outcome.reps for outcome in state)) as bar:
        try:
            for i, job in enumerate(zip(programs, state.copy(), goals, wanted, strict=True)):
                for outcome in _advance(setup, engine, *job):
                    bar.update(outcome.reps - state[i].reps)
                    state[i] = outcome  # One assignment: an interrupt finds a consistent state.
                    if file:
                        file.save(state, if_due=True)
                bar.total -= goals[i] - state[i].reps
        finally:
            if file:
                file.save(state)
    if file:
        file.share()
    finished = tuple(map(_cut, state, goals))
    if short := set().union(*map(stopping.unmet, finished, wanted)):
        warnings.warn(
            f"reps ran out before the precision was reached for {sorted(short)}. "
            "Use study.extend to go on",
            RuntimeWarning,
            stacklevel=3,
        )
    return finished


def _advance(
    setup: Setup,
    engine: Engine,
    program: Program,
    outcome: Outcome,
    goal: int,
    targets: dict[str, float],
) -> Iterator[Outcome]:
    """Yield the outcome as it stands after each block."""
    if outcome.reps >= goal:
        return
    stream, fold = setup.stream(outcome.scenario), setup.fold
    held = OrderedDict(outcome.outputs)
    if setup.keep:
        earlier = held
        held = OrderedDict((k, np.empty((goal, *v.shape[1:]), v.dtype)) for k, v in held.items())
        fill(held, 0, earlier)
    for stop in stopping.looks(outcome.reps, goal) if targets else [goal]:
        for count, new in engine.blocks(program, stream, outcome.reps, stop, fold):
            reps = outcome.reps + count
            if fold:
                outputs = dict(held := fold.merge(held, new))
            else:
                fill(held, outcome.reps, new)
                outputs = {name: draws[:reps] for name, draws in held.items()}
            outcome = replace(outcome, reps=reps, outputs=outputs)
            yield outcome
        if not stopping.unmet(outcome, targets):
            return


def _cut(outcome: Outcome, reps: int) -> Outcome:
    """At most `reps` replicates of an outcome: a checkpoint may hold more draws than are wanted."""
    if outcome.reps <= reps:
        return outcome
    return replace(outcome, reps=reps, outputs={k: v[:reps] for k, v in outcome.outputs.items()})
