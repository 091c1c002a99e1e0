"""A panel on a GPU, beside regx's own fit on this machine's CPU. See gpu.py for the libraries."""

import jax
import numpy as np

import regx
from regx._backend import backend_of

from .gpu import libraries
from .harness import Row, best_time, measure
from .panels import panel

EFFECTS = [("unit",), ("unit", "period"), ("unit", "firm"), ("unit", "period", "firm")]


def t_stat(X, y, *factors):
    return regx.ols(X, y, absorb=list(factors), cluster=factors[0]).t_stat


def effects(n):
    data = panel(n)
    X, y = data[["x1", "x2", "x3"]].to_numpy(), data.y.to_numpy()
    problems = {names: (X, y, *(data[name].to_numpy() for name in names)) for names in EFFECTS}
    on_cpu = {
        names: (best_time(lambda arrays=arrays: t_stat(*arrays), least=1), t_stat(*arrays))
        for names, arrays in problems.items()
    }
    for library in libraries():
        like, fit = library.normal(0, (1,)), library.compile(t_stat)
        backend = backend_of(like)
        for names, (seconds, expected) in on_cpu.items():
            arrays = [backend.from_host(array, like) for array in problems[names]]
            cost = library.seconds(fit, *arrays, timer=measure)
            same = np.allclose(backend.to_numpy(fit(*arrays)), expected, rtol=1e-8, atol=0)
            work = f"effects of {', '.join(names)}, {len(y):,} rows, {library.name}"
            yield Row(work, cost, "regx on the CPU", seconds, None, "s", same)
        del arrays
        library.release()


def run(quick=False):
    with jax.enable_x64(True):
        yield from effects(20_000 if quick else 10_000_000)
