"""Running a program for a range of replicates, on all devices and cores."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import psutil
from tqdm import tqdm

from ..._backend import borrow_cores
from ..samplers.rng import halves, stream
from .schedule import Fold, Schedule, compiled, schedule, size_of
from .tracing import Call, TracedCall, settings, trace

_QUIET_SECONDS = 3  # A run that ends sooner shows no progress bar.
_MEMORY_SHARE = 0.8  # Of free memory, for kept draws. The rest is for working with them.


def whole_number(name: str, value: Any, least: int, bits: int = 63) -> int:
    """Check a count or a seed. A float such as 1e6 will do."""
    numeric = isinstance(value, int | float | np.integer | np.floating)
    if not numeric or isinstance(value, bool) or not least <= value < 2**bits or value % 1:
        raise (ValueError if numeric else TypeError)(
            f"{name} must be a whole number, at least {least} and below 2**{bits}; got {value!r}"
        )
    return int(value)


def require_memory(outputs: Any, copies: int, what: str, remedy: str) -> None:
    """Refuse to hold so many copies of a pytree of arrays, unless they fit."""
    size = copies * sum(map(size_of, jax.tree.leaves(outputs)))
    free = psutil.virtual_memory().available
    if size > _MEMORY_SHARE * free:
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free. {remedy}"
        )


class Engine:
    """How to run replicates. None of its options changes their draws."""

    def __init__(
        self,
        chunk: int | None = None,
        devices: Sequence[Any] | None = None,
        progress: bool = True,
        *,
        fast_compile: bool = False,
    ) -> None:
        devices = jax.devices() if devices is None else devices
        listed = isinstance(devices, Sequence) and all(isinstance(d, jax.Device) for d in devices)
        if not (listed and 0 < len(devices) == len(set(devices))):
            raise ValueError(f"devices must list some of jax.devices(), once each; got {devices!r}")
        self.chunk = None if chunk is None else whole_number("chunk", chunk, 1, bits=24)
        self.devices = tuple(devices)
        self.progress, self.fast_compile = progress, fast_compile

    @contextlib.contextmanager
    def running(self, total: int, done: int = 0) -> Iterator[tqdm]:
        """The setting in which to take blocks. It gives a progress bar, for long runs only."""
        bar = tqdm(
            total=total,
            initial=done,
            unit=" replicates",
            unit_scale=True,
            delay=_QUIET_SECONDS,
            mininterval=0.5,
            leave=False,
            disable=not self.progress or jax.process_index() > 0,
        )
        with bar, borrow_cores():  # Beside ours, BLAS's spinning threads can cost a factor of ten.
            yield bar

    def prepare(self, program: TracedCall, fold: Fold | None) -> Schedule:
        """Compile now, if that has not been done, so that a progress bar does not count it."""
        layout = schedule(program.code, fold, self.devices, self.chunk, self.fast_compile)
        compiled(layout)
        return layout

    def blocks(
        self,
        program: TracedCall,
        stream: np.ndarray,
        start: int,
        stop: int,
        fold: Fold | None = None,
    ) -> Iterator[tuple[int, Any]]:
        """Run the replicates from `start` to `stop`, and yield `(count, result)` in their order.

        A result is the outputs as NumPy arrays `(count, ...)`, or with a fold their float64
        summary. The code is compiled before this returns; the replicates run as they are asked for.
        """
        layout, devices = self.prepare(program, fold), self.devices
        # XLA shares small arrays poorly among cores, so one CPU device is given a block for each.
        # Several devices must all see the blocks in one order.
        workers = _cores() if len(devices) == 1 and devices[0].platform == "cpu" else 1
        attempts = [_loaded(program, layout, stream)]

        def run(first: int) -> tuple[int, Any] | None:
            count = min(layout.block, stop - first)
            # Each block decides for itself, so a resumed run rounds as an uninterrupted one does.
            for attempt in attempts:
                result, holds = attempt(first, count)
                if holds.all():
                    return count, _assembled(result, count, layout)
            return None

        def in_order(start: int) -> Iterator[tuple[int, Any]]:
            while start < stop:
                found = _ahead(run, range(start, stop, layout.block), workers)
                with contextlib.closing(found):
                    for count, result in itertools.takewhile(bool, found):
                        yield count, result
                        start += count
                if (
                    start < stop
                ):  # An assumption failed. Only the caller's thread may call its code.
                    attempts.append(_loaded(program.with_fallbacks(), layout, stream))

        return in_order(start)


def _loaded(program: TracedCall, layout: Schedule, stream: np.ndarray) -> Callable[[int, int], Any]:
    """A compiled block with its inputs in place, as a function of the first replicate and count."""
    code = program.code
    block = compiled(layout._replace(code=code))
    with settings(code.double):
        pairs = zip(program.inputs, code.inputs, strict=True)
        inputs = jax.device_put([np.asarray(x, t.dtype) for x, t in pairs], layout.replicated)

    def run(first: int, count: int) -> Any:
        with settings(code.double):
            return jax.device_get(block(inputs, stream, halves(first), np.uint32(count)))

    return run


def _cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count()


def _assembled(result: Any, count: int, layout: Schedule) -> Any:
    """The devices' parts of a block as `count` draws in order, or as one summary."""
    if not layout.fold:
        return jax.tree.map(lambda x: x.reshape(layout.block, *x.shape[3:])[:count], result)

    def part(device: int) -> Any:
        return jax.tree.map(lambda x: np.asarray(x[0, device], np.float64), result)

    return functools.reduce(layout.fold.merge, map(part, range(len(layout.devices))))


def _ahead(function: Callable[[int], Any], items: range, workers: int) -> Generator[Any]:
    """Map on threads, in order. Unlike `Executor.map`, it runs only a few items ahead."""
    pool, pending = ThreadPoolExecutor(workers), collections.deque[Future[Any]]()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=jax.process_count() == 1)  # Others must run the same blocks.


def fill(kept: Any, start: int, new: Any) -> None:
    """Copy a block of outputs into the arrays that keep them."""
    for whole, part in zip(jax.tree.leaves(kept), jax.tree.leaves(new), strict=True):
        whole[start : start + len(part)] = part


def replicate(
    function: Callable[..., Any],
    traced: Mapping[str, Any],
    static: Mapping[str, Any],
    *,
    reps: int,
    seed: int,
    fold: Fold | None = None,
    engine: Engine | None = None,
) -> Any:
    """Run `function(key, **traced, **static)` in float64, for each of `reps` keys.

    This is the engine for procedures on data: `traced` holds arrays, or pytrees of them, and new
    arrays of the same shapes compile nothing. The function returns any pytree of arrays. The
    result is that pytree of NumPy arrays `(reps, ...)`, or with `fold` their summary.
    """
    reps, seed = whole_number("reps", reps, 1), whole_number("seed", seed, 0, bits=64)
    engine = engine or Engine()
    (program,) = trace(function, [Call(traced, static)], double=True)
    result, done = None, 0
    if not fold:
        require_memory(program.code.outputs, reps, f"{reps:,} draws", "Ask for fewer")
        result = jax.tree.map(lambda x: np.empty((reps, *x.shape), x.dtype), program.code.outputs)
    blocks = engine.blocks(program, stream(seed), 0, reps, fold)
    with engine.running(reps) as bar:
        for count, new in blocks:
            if fold:
                result = fold.merge(result, new) if done else new
            else:
                fill(result, done, new)
            done += count
            bar.update(count)
    return result
