"""Running each scenario of a study until it has its replicates, or its precision."""

from __future__ import annotations

import collections
import contextlib
import inspect
import math
import os
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from ..engine.blocks import Engine, fill, require_memory
from ..engine.tracing import TracedCall, trace_trial
from .moments import CentralMoments, moments_of, with_block
from .outcome import ScenarioOutcome, Setup, named_outputs
from .scenarios import Scenario, arguments
from .storage import open_checkpoint, require_same_trial

Precision: TypeAlias = float | Mapping[str, float]
_Run: TypeAlias = Generator[ScenarioOutcome | None, None, None]

_FIRST_CHECK = 1000  # Enough for a standard error that can itself be trusted.
_UNSEEN = 3  # An event never seen in n trials has a probability under 3/n, with 95% confidence.
_ALWAYS_FAILS = 10**6  # Replicates without a value, after which none is expected.


def _targets(precision: Precision | None, names: list[str]) -> dict[str, float]:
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


def _checks_at(done: int, most: int) -> Iterator[int]:
    """The counts from `done` on at which precision is checked: fixed ones 25% apart, then `most`.

    They depend on nothing else, so a study stops at one count however it is chunked or resumed.
    """
    count = _FIRST_CHECK
    while count < most:
        if count >= done:
            yield count
        count += math.ceil(count / 4)
    yield most


def _unreachable(moments: CentralMoments, reps: int) -> np.ndarray:
    """The elements whose standard error more replicates will not bring down."""
    infinite = (moments.infinite != 0) | ~np.isfinite(moments.m2)
    return infinite | ((moments.used == 0) & (reps >= _ALWAYS_FAILS))


def _unmet(outcome: ScenarioOutcome, targets: Mapping[str, float]) -> list[str]:
    """The outputs whose means are not yet known well enough, and could be."""

    def met(name: str) -> bool:
        moments = outcome.moments(name)
        # A rate that has been 0 or 1 throughout has a standard error of 0, and proves nothing.
        unseen = (moments.m2 == 0) & np.isin(moments.centre, (0, 1))
        doubt = unseen * math.sqrt(_UNSEEN) / np.maximum(moments.used, 1)
        precise = moments.mcse + doubt <= targets[name]
        return bool(np.all(precise | _unreachable(moments, outcome.reps)))

    return [name for name in targets if not met(name)]


def _warn_if_imprecise(
    outcomes: Sequence[ScenarioOutcome], wanted: Sequence[Mapping[str, float]]
) -> None:
    pairs = ((o, name) for o, names in zip(outcomes, wanted, strict=True) for name in names)
    if stopped := {name for o, name in pairs if _unreachable(o.moments(name), o.reps).any()}:
        warnings.warn(
            f"precision cannot be reached for {sorted(stopped)}, so the study did not wait for "
            "it: an output that is infinite in any replicate, or NaN in all, has no standard "
            "error. Return a finite value, or name the other outputs in precision={...}",
            RuntimeWarning,
            stacklevel=4,
        )
    if short := set().union(*map(_unmet, outcomes, wanted)):
        warnings.warn(
            f"reps ran out before the precision was reached for {sorted(short)}. "
            "Use study.extend to go on",
            RuntimeWarning,
            stacklevel=4,
        )


def _traced(
    trial: Callable[..., Any], scenarios: Sequence[Scenario], setup: Setup
) -> Iterator[TracedCall]:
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
    double = setup.dtype == "float64"
    return trace_trial(trial, map(arguments, scenarios), double=double, through=named_outputs)


def _unstarted(scenario: Scenario, call: TracedCall, setup: Setup) -> ScenarioOutcome:
    outputs: dict[str, Any] = {}
    for name, like in call.code.outputs.items():
        nothing = np.empty((0, *like.shape), like.dtype)
        outputs[str(name)] = nothing if setup.keep else moments_of(nothing)
    labels = {str(name): name.labels for name in call.code.outputs if name.labels}
    return ScenarioOutcome(scenario, call.fingerprint(), 0, outputs, labels)


def _require_room(calls: Sequence[TracedCall], reps: int, setup: Setup) -> None:
    if setup.keep:
        remedy = "Pass keep=False to accumulate summaries instead, or return less from the trial"
        outputs = [call.code.outputs for call in calls]
        require_memory(outputs, reps, f"the draws of reps={reps:,}", remedy)


def run(
    trial: Callable[..., Any],
    setup: Setup,
    scenarios: Sequence[Scenario],
    goals: Sequence[int],
    engine: Engine,
    precision: Precision | None,
    checkpoint: str | os.PathLike[str] | None,
    earlier: Sequence[ScenarioOutcome] = (),
) -> tuple[ScenarioOutcome, ...]:
    """Bring each scenario to its goal, or to the precision if that comes first."""
    saving = contextlib.nullcontext() if checkpoint is None else open_checkpoint(checkpoint, setup)
    with saving as file, engine.running(sum(goals)) as bar:
        is_new = not (earlier or (file and file.path.exists()))
        calls: list[TracedCall] = []
        wanted = []
        for call in _traced(trial, scenarios, setup):
            calls.append(call)
            wanted.append(_targets(precision, list(call.code.outputs)))
            if is_new:  # Otherwise the work may be done already, or be that of another trial.
                _require_room([call], max(goals), setup)
                engine.prepare(call, setup.fold)
        _require_room(calls, max(goals), setup)

        state = [_unstarted(*pair, setup) for pair in zip(scenarios, calls, strict=True)]
        if earlier:
            require_same_trial(setup, earlier, state, "the study", "Start a new one")
            state = list(earlier)
        state = file.resume(state) if file else state
        for call, outcome, goal in zip(calls, state, goals, strict=True):
            if outcome.reps < goal:
                engine.prepare(call, setup.fold)
            elif outcome.reps > goal and not setup.keep:
                raise ValueError(
                    f"checkpoint {checkpoint} summarises {outcome.reps:,} replicates, which is "
                    "more than reps. Raise reps, or read it with mc.load"
                )

        bar.total -= sum(min(o.reps, goal) for o, goal in zip(state, goals, strict=True))
        jobs = zip(calls, state.copy(), goals, wanted, strict=True)
        turns = _in_turn([_advance(setup, engine, *job) for job in jobs])
        try:
            for i, advanced in turns:
                if advanced is None:
                    bar.total -= max(0, goals[i] - state[i].reps)
                    continue
                bar.update(advanced.reps - state[i].reps)
                state[i] = advanced  # In one step, so an interrupt finds a consistent state.
                if file:
                    file.save(state, if_due=True)
        finally:
            with contextlib.closing(turns):
                if file:
                    file.save(state)
    finished = tuple(map(_cut, state, goals))
    _warn_if_imprecise(finished, wanted)
    return finished


def _in_turn(runs: Sequence[_Run]) -> Generator[tuple[int, ScenarioOutcome | None]]:
    """Yield `(i, outcome)` from each run, then `(i, None)`. A run that must wait goes last."""
    queue = collections.deque(enumerate(runs))
    try:
        while queue:
            i, outcomes = queue.popleft()
            for outcome in outcomes:
                if outcome is None:
                    queue.append((i, outcomes))
                    break
                yield i, outcome
            else:
                yield i, None
    finally:
        for outcomes in runs:
            outcomes.close()


def _advance(
    setup: Setup,
    engine: Engine,
    call: TracedCall,
    outcome: ScenarioOutcome,
    goal: int,
    targets: dict[str, float],
) -> _Run:
    """Yield the outcome as it stands after each block, or None while more code compiles."""
    if outcome.reps >= goal:
        return
    stream, kept = setup.stream(outcome.scenario), {}
    if setup.keep:
        kept = {k: np.empty((goal, *v.shape[1:]), v.dtype) for k, v in outcome.outputs.items()}
        fill(list(kept.values()), 0, list(outcome.outputs.values()))
    for stop in _checks_at(outcome.reps, goal) if targets else [goal]:
        for count, new in engine.blocks(call, stream, outcome.reps, stop, setup.fold):
            if not count:
                yield None
                continue
            reps = outcome.reps + count
            if setup.keep:
                fill(list(kept.values()), outcome.reps, new)
                outputs: dict[str, Any] = {name: draws[:reps] for name, draws in kept.items()}
            else:
                outputs = with_block(outcome.outputs, new)
            outcome = replace(outcome, reps=reps, outputs=outputs)
            yield outcome
        if not _unmet(outcome, targets):
            return


def _cut(outcome: ScenarioOutcome, reps: int) -> ScenarioOutcome:
    """At most `reps` replicates of an outcome: a checkpoint may hold more draws than are wanted."""
    if outcome.reps <= reps:
        return outcome
    return replace(outcome, reps=reps, outputs={k: v[:reps] for k, v in outcome.outputs.items()})
