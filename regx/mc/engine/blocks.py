"""Running a traced call for a range of replicates, on all devices and cores."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent import futures
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from ..._backend import one_blas_thread
from ..._backend.on_jax.compiling import own_jit
from ..samplers.rng import halves, stream
from .compilation import CompiledBlock, compiled
from .limits import cores, free_memory
from .schedule import Fold, Job, size_of
from .tracing import TracedCall, settings

_QUIET_SECONDS = 3  # A run that ends sooner shows no progress bar.
_REDRAW_SECONDS = 0.5
_MOST_COMPILERS = 8  # Tracing and lowering need Python's lock, which more threads would wait for.
_SURELY_FITS = 2**22  # Bytes that take less time to fill than to ask about.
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
    if size > _SURELY_FITS and size > _MEMORY_SHARE * (free := free_memory()):
        raise MemoryError(
            f"{what} would take {size / 1e9:,.1f} GB of memory, "
            f"and {free / 1e9:,.1f} GB is free. {remedy}"
        )


class Engine:
    """How to run replicates. None of its options changes their draws."""

    def __init__(
        self, chunk: int | None = None, devices: Sequence[Any] | None = None, progress: bool = True
    ) -> None:
        devices = jax.devices() if devices is None else devices
        listed = isinstance(devices, Sequence) and all(isinstance(d, jax.Device) for d in devices)
        if not (listed and 0 < len(devices) == len(set(devices))):
            raise ValueError(f"devices must list some of jax.devices(), once each; got {devices!r}")
        self.chunk = None if chunk is None else whole_number("chunk", chunk, 1, bits=24)
        self.devices, self.progress = tuple(devices), progress
        self._cores = cores()
        self._compiled: dict[Any, futures.Future[CompiledBlock]] = {}
        self._compilers: futures.Executor | None = None
        self._bar: tqdm | None = None

    @contextlib.contextmanager
    def running(self, total: int) -> Iterator[tqdm]:
        """Give a progress bar for long runs. In this block, `prepare` compiles on other threads."""
        bar = self._bar = tqdm(
            total=total,
            unit=" replicates",
            unit_scale=True,
            ascii=True,
            delay=_QUIET_SECONDS,
            mininterval=_REDRAW_SECONDS,
            miniters=0,
            leave=False,
            disable=not self.progress or jax.process_index() > 0,
        )
        # Processes that work together must compile in one order.
        workers = min(self._cores, _MOST_COMPILERS) if jax.process_count() == 1 else 1
        self._compilers = futures.ThreadPoolExecutor(workers, "regx-compile")
        try:
            with bar:
                yield bar
        finally:
            self._compilers.shutdown(cancel_futures=True)
            self._compilers = self._bar = None
            self._compiled.clear()

    def prepare(self, call: TracedCall, fold: Fold | None) -> futures.Future[CompiledBlock]:
        """Start to compile a call, unless that has been done."""
        job = Job(call.code, fold, self.devices, self.chunk)
        key = job, call.code.jaxpr if call.code.hidden else None
        if key not in self._compiled and self._compilers:
            self._compiled[key] = self._compilers.submit(compiled, job, False)
        elif key not in self._compiled:
            (done := futures.Future[CompiledBlock]()).set_result(compiled(job, True))
            self._compiled[key] = done
        self._show_compiling()
        return self._compiled[key]

    def _show_compiling(self) -> None:
        if self._bar is not None:
            done, total = sum(f.done() for f in self._compiled.values()), len(self._compiled)
            self._bar.set_description(f"compiled {done} of {total}", refresh=False)
            self._bar.update(0)

    def _loaded(
        self, call: TracedCall, fold: Fold | None, stream: np.ndarray, reps: int
    ) -> tuple[Callable[[int, int], Any], int]:
        """A function of the first replicate and a count, and the largest count that it takes.

        It returns their draws or their summary, or None if an assumption fails.
        """
        future, job = self.prepare(call, fold), Job(call.code, fold, self.devices, self.chunk)
        while futures.wait([future], _REDRAW_SECONDS).not_done:
            self._show_compiling()
        block = future.result()
        inputs = [np.asarray(x, t.dtype) for x, t in zip(call.inputs, job.code.inputs, strict=True)]
        if reps > block.size:  # A single call moves its own inputs faster.
            with settings(job.code.double):
                inputs = jax.device_put(inputs, job.replicated)

        def run(first: int, count: int) -> Any:
            with settings(job.code.double):
                result, holds = block.run(inputs, stream, halves(first), np.uint32(count))
                return [_on_host(result, count, job)] if np.asarray(holds).all() else None

        return run, block.size

    def blocks(
        self, call: TracedCall, stream: np.ndarray, start: int, stop: int, fold: Fold | None = None
    ) -> Generator[tuple[int, Any]]:
        """Run the replicates from `start` to `stop`, and yield `(count, result)` in their order.

        A result is the outputs as NumPy arrays `(count, ...)`, or with a fold their float64
        summary. The code is compiled before this returns; the replicates run as they are asked for.
        If an assumption fails, it yields `(0, None)` once the fallbacks have begun to compile.
        """
        # XLA shares small arrays poorly among cores, so one CPU device is given a block for each.
        # Several devices must all see the blocks in one order.
        one_cpu = len(self.devices) == 1 and self.devices[0].platform == "cpu"
        workers = self._cores if one_cpu else 1
        quick, size = self._loaded(call, fold, stream, stop - start)
        fallbacks: list[tuple[Callable[[int, int], Any], int]] = []

        def run(first: int) -> list[tuple[int, Any]]:
            end = min(first + size, stop)
            # Each block decides for itself, so a resumed run rounds as an uninterrupted one does.
            for attempt, most in (quick, size), *fallbacks:
                counts = {at: min(most, end - at) for at in range(first, end, most)}
                results = [attempt(*part) for part in counts.items()]
                if all(results):
                    return [(n, r[0]) for n, r in zip(counts.values(), results, strict=True)]
            return []

        def in_order(start: int) -> Generator[tuple[int, Any]]:
            while start < stop:
                found = _ahead(run, range(start, stop, size), workers)
                # Beside ours, BLAS's spinning threads can cost a factor of ten.
                with one_blas_thread(), contextlib.closing(found):
                    for parts in itertools.takewhile(bool, found):
                        yield from parts
                        start += size
                if start < stop:  # Only the caller's thread may trace the caller's code.
                    self.prepare(complete := call.with_fallbacks(), fold)
                    yield 0, None
                    fallbacks.append(self._loaded(complete, fold, stream, stop - start))

        return in_order(start)

    def collect(self, call: TracedCall, reps: int, seed: int, fold: Fold | None = None) -> Any:
        """The outputs of `reps` replicates as NumPy arrays `(reps, ...)`, or their summary."""
        result, done = None, 0
        if not fold:
            require_memory(call.code.outputs, reps, f"{reps:,} draws", "Ask for fewer")
            result = jax.tree.map(lambda x: np.empty((reps, *x.shape), x.dtype), call.code.outputs)
        blocks = self.blocks(call, stream(seed), 0, reps, fold)
        with self.running(reps) as bar, contextlib.closing(blocks):
            for count, new in filter(operator.itemgetter(0), blocks):
                if fold:
                    result = fold.merge(result, new) if done else new
                else:
                    fill(result, done, new)
                done += count
                bar.update(count)
        return result


def _first(draws: Any, *, count: int) -> Any:
    return jax.tree.map(lambda x: x[:count], draws)


_first_on_device = own_jit(_first, ["count"])


def _on_host(result: Any, count: int, job: Job) -> Any:
    """The result of a block as `count` draws, or as one summary."""
    if job.fold:
        summaries = jax.tree.map(lambda x: np.asarray(x, np.float64), jax.device_get(result))
        parts = (jax.tree.map(lambda x, i=i: x[i, ...], summaries) for i in range(len(job.devices)))
        return functools.reduce(job.fold.merge, parts)
    # A CPU's arrays are read in place. A card's block can be a gigabyte, for a few replicates.
    if not job.on_cpu and any(len(x) > count for x in jax.tree.leaves(result)):
        result = _first_on_device(result, count=count)
    return _first(jax.device_get(result), count=count)


def _ahead(function: Callable[[int], Any], items: range, workers: int) -> Generator[Any]:
    """Map on threads, in order. Unlike `Executor.map`, it runs only a few items ahead."""
    pool, pending = futures.ThreadPoolExecutor(workers), collections.deque[futures.Future[Any]]()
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
