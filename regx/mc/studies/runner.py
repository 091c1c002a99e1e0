"""Running each scenario of a study until it has its replicates, or its precision."""

from __future__ import annotations

import functools
import inspect
import math
import os
import warnings
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ..engine.blocks import Engine, fill, require_memory
from ..engine.tracing import TracedCall, trace
from .moments import moments_of
from .outcome import ScenarioOutcome, Setup, named_outputs
from .scenarios import Scenario, call
from .storage import Checkpoint

Precision: TypeAlias = float | Mapping[str, float]

_FIRST_LOOK = 1000  # Enough for a standard error that can itself be trusted.
_UNSEEN = 3  # An event never seen in n trials has a probability under 3/n, with 95% confidence.


def targets(precision: Precision | None, names: list[str]) -> dict[str, float]:
    """The largest acceptable standard error, for each output that has one."""
    if precision is None:
        return {}
    wanted: Any = precision if isinstance(precision, Mapping) else dict.fromkeys(names, precision)
    valid = all(isinstance(value, Real) and float(value) > 0 for value in wanted.values())
    if not (wanted and valid and set(wanted) <= set(names)):
        raise ValueError(
            f"precision must be a positive number, or a dict of them for some of {names}; "
            f"got {precision!r}"
        )
    return dict(wanted)


def looks(done: int, most: int) -> Iterator[int]:
    """The counts from `done` on at which to look: fixed ones, a quarter apart, and then `most`.

    They depend on nothing else, so a study stops at one count however it is chunked or resumed.
    """
    count = _FIRST_LOOK
    while count < most:
        if count >= done:
            yield count
        count += math.ceil(count / 4)
    yield most


def unmet(outcome: ScenarioOutcome, targets: Mapping[str, float]) -> list[str]:
    """The outputs whose means are not yet known well enough."""

    def met(name: str) -> bool:
        moments = outcome.moments(name)
        # A rate that has been 0 or 1 throughout has a standard error of 0, and proves nothing.
        unseen = (moments.m2 == 0) & np.isin(moments.centre, (0, 1))
        doubt = unseen * math.sqrt(_UNSEEN) / np.maximum(moments.used, 1)
        return bool(np.all(moments.mcse + doubt <= targets[name]))

    return [name for name in targets if not met(name)]


def programs_of(
    trial: Callable[..., Any], scenarios: Sequence[Scenario], setup: Setup
) -> list[TracedCall]:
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


def unstarted(scenario: Scenario, program: TracedCall, setup: Setup) -> ScenarioOutcome:
    """An outcome of no replicates."""
    outputs: dict[str, Any] = {}
    for name, like in program.code.outputs.items():
        nothing = np.empty((0, *like.shape), like.dtype)
        outputs[name] = nothing if setup.keep else moments_of(nothing)
    return ScenarioOutcome(scenario, program.fingerprint(), 0, outputs)


def run(
    setup: Setup,
    programs: Sequence[TracedCall],
    outcomes: Sequence[ScenarioOutcome],
    goals: Sequence[int],
    engine: Engine,
    precision: Precision | None,
    checkpoint: str | os.PathLike[str] | None,
) -> tuple[ScenarioOutcome, ...]:
    """Bring each outcome to its goal, or to the precision if that comes first."""
    wanted = [targets(precision, list(outcome.outputs)) for outcome in outcomes]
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
    if short := set().union(*map(unmet, finished, wanted)):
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
    program: TracedCall,
    outcome: ScenarioOutcome,
    goal: int,
    targets: dict[str, float],
) -> Iterator[ScenarioOutcome]:
    """Yield the outcome as it stands after each block."""
    if outcome.reps >= goal:
        return
    stream, fold = setup.stream(outcome.scenario), setup.fold
    held = OrderedDict(outcome.outputs)
    if setup.keep:
        earlier = held
        held = OrderedDict((k, np.empty((goal, *v.shape[1:]), v.dtype)) for k, v in held.items())
        fill(held, 0, earlier)
    for stop in looks(outcome.reps, goal) if targets else [goal]:
        for count, new in engine.blocks(program, stream, outcome.reps, stop, fold):
            reps = outcome.reps + count
            if fold:
                outputs = dict(held := fold.merge(held, new))
            else:
                fill(held, outcome.reps, new)
                outputs = {name: draws[:reps] for name, draws in held.items()}
            outcome = replace(outcome, reps=reps, outputs=outputs)
            yield outcome
        if not unmet(outcome, targets):
            return


def _cut(outcome: ScenarioOutcome, reps: int) -> ScenarioOutcome:
    """At most `reps` replicates of an outcome: a checkpoint may hold more draws than are wanted."""
    if outcome.reps <= reps:
        return outcome
    return replace(outcome, reps=reps, outputs={k: v[:reps] for k, v in outcome.outputs.items()})
