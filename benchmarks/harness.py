"""Timing regx beside its peers, and the rows that come of it."""

import gc
import time
import tracemalloc
from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    """One piece of work, done by regx and by one peer in the same run."""

    work: str
    ours: float
    peer: str
    theirs: float
    target: float | None = None
    """The least `theirs / ours` that meets the target."""
    unit: str = "s"
    agrees: bool | None = None
    """Whether both gave the same answer, where they can be compared."""
    note: str = ""

    @property
    def ratio(self):
        return self.theirs / self.ours


def best_time(function, budget=1.0, least=3):
    """The best seconds per call after a warm-up, over `least` calls or `budget` seconds of them."""
    function()
    gc.collect()
    times, deadline = [], time.perf_counter() + budget
    while len(times) < least or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
        if times[-1] > 2 * budget:
            break
    return min(times)


def peak_bytes(function):
    """The most memory that Python and NumPy held at once during a call, beyond what they had."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
