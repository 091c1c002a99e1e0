"""Timing regx beside its peers, and the rows that come of it."""

import functools
import gc
import threading
import time
import tracemalloc
from dataclasses import dataclass, replace

import numpy as np
import psutil


@dataclass(frozen=True)
class Cost:
    """What a call of regx takes."""

    seconds: float
    first: float
    """The seconds of the first call, with any compilation."""
    memory: int
    limit: float | None = None
    """The least seconds in which this machine could do the work."""

    def per(self, share):
        """The cost with its time scaled to a whole, of which this `share` was run."""
        return replace(self, seconds=self.seconds / share)


@dataclass(frozen=True)
class Row:
    """One piece of work, done by regx and by one peer in the same run."""

    work: str
    ours: Cost | float
    peer: str
    theirs: float
    target: float | None = None
    """The least `theirs / ours` that meets the target."""
    unit: str = "s"
    agrees: bool | None = None
    """Whether both gave the same answer, where they can be compared."""
    note: str = ""

    @property
    def figure(self):
        return self.ours.seconds if isinstance(self.ours, Cost) else self.ours

    @property
    def ratio(self):
        return self.theirs / self.figure


def _once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _best(function, budget, least):
    gc.collect()
    times, deadline = [], time.perf_counter() + budget
    while len(times) < least or time.perf_counter() < deadline:
        times.append(_once(function))
        if times[-1] > 2 * budget:
            break
    return min(times)


def best_time(function, budget=1.0, least=3):
    """The best seconds per call after a warm-up, over `least` calls or `budget` seconds of them."""
    function()
    return _best(function, budget, least)


def measure(function, budget=1.0, least=3, design=None):
    """The `Cost` of a function that has not been called yet, which may fit a `design`."""
    first, large = _once(function), design is not None and design.size >= 1e6
    seconds = _best(function, budget, least)
    return Cost(seconds, first, peak_bytes(function), least_time(design) if large else None)


def peak_bytes(function):
    """The most host memory that a call adds.

    Python's and NumPy's is counted exactly. That of JAX and PyTorch shows in the size of the
    process, which is read every millisecond, unless they reuse what they hold already.
    """
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.001):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    tracemalloc.start()
    try:
        function()
        return max(tracemalloc.get_traced_memory()[1], max(sizes) - sizes[0])
    finally:
        tracemalloc.stop()
        done.set()
        watcher.join()


@functools.cache
def _rates(dtype):
    """This machine's bytes read, and operations in a matrix product, in a second."""
    flat, square = np.ones(2**25, dtype), np.ones((1500, 1500), dtype)
    reading, product = best_time(lambda: flat @ flat, 0.3), best_time(lambda: square @ square, 0.3)
    return flat.nbytes / reading, 2 * 1500**3 / product


def least_time(X):
    """The time of one read of X from memory or, if longer, of the distinct products in X'X."""
    bandwidth, rate = _rates(X.dtype)
    return max(X.nbytes / bandwidth, X.size * X.shape[-1] / rate)
