"""regx on a GPU, beside each library's lstsq and normal equations written by hand.

A library that sees no GPU is passed over. With REGX_BENCH_DEVICE=cpu, JAX and PyTorch run on the
CPU instead, which checks this file and measures nothing of interest.
"""

import importlib
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import regx
from regx._backend import backend_of
from regx._distributions import t_tail

from . import peers
from .cards import card
from .data import agree, problem, size
from .harness import Row, best_time, measure

DEVICE = os.environ.get("REGX_BENCH_DEVICE", "cuda")


class Library(NamedTuple):
    name: str
    xp: Any
    move: Callable
    lstsq: Callable
    wait: Callable
    compile: Callable = lambda function: function

    def seconds(self, function, *arrays, timer=best_time):
        compiled = self.compile(function)
        return timer(lambda: self.wait(compiled(*arrays)), budget=0.3, least=2)


def libraries():
    if card("cupy"):
        cupy = importlib.import_module("cupy")

        def looped(X, y):  # CuPy's lstsq takes no batch.
            return cupy.linalg.lstsq(X, y)[0] if X.ndim == 2 else list(map(looped, X, y))

        yield Library(
            "CuPy", cupy, cupy.asarray, looped, lambda _: cupy.cuda.Device().synchronize()
        )
    if card("jax") or DEVICE == "cpu":
        mapped = jnp.vectorize(lambda X, y: jnp.linalg.lstsq(X, y)[0], signature="(n,p),(n)->(p)")
        yield Library("JAX", jnp, jnp.asarray, mapped, jax.block_until_ready, jax.jit)
    if card("torch") or DEVICE == "cpu":
        torch = importlib.import_module("torch")
        yield Library(
            "PyTorch",
            torch,
            lambda array: torch.asarray(array, device=DEVICE),
            lambda X, y: torch.linalg.lstsq(X, y[..., None]).solution,
            lambda _: getattr(torch, DEVICE).synchronize(),
        )


def t_stat(X, y):
    return regx.ols(X, y).t_stat


def on_host(array):
    return backend_of(array).to_numpy(array)


def fits(library, batch, n, k, dtype):
    X, y = problem(n, k, batch, dtype=dtype)
    expected = t_stat(X.astype(float), y.astype(float))
    X, design, y = map(library.move, (X, peers.with_ones(X), y))
    work = f"{library.name}, {''.join(f'{m:,} of ' for m in batch)}{size(n, k)}, {dtype.__name__}"
    ours = library.seconds(t_stat, X, y, timer=measure)
    # TF32 products would fail this in float32.
    same = agree(on_host(library.compile(t_stat)(X, y)), expected, 1e-8 if dtype is float else 1e-3)

    def by_hand(X, y):
        return peers.normal_equations(X, y, library.xp)

    yield Row(work, ours, "normal equations", library.seconds(by_hand, design, y), 1, agrees=same)
    share = 100 if batch else 1
    some = [array[: len(array) // share] for array in (design, y)]
    note = "lstsq timed on 1% of the batch" if batch else ""
    yield Row(work, ours, "lstsq", share * library.seconds(library.lstsq, *some), 5, note=note)


def tails(library, count):
    from scipy.special import stdtr

    t = np.linspace(0, 8, count)
    ours, theirs = library.seconds(lambda t: t_tail(t, 95), library.move(t)), lambda: stdtr(95, -t)
    same = np.allclose(on_host(t_tail(library.move(t), 95)), 2 * theirs(), rtol=1e-10, atol=0)
    work = f"{library.name}, {count:,} p-values"
    return Row(work, ours, "SciPy on the host", best_time(theirs, 0.1), agrees=same)


def simulation(reps):
    X = problem(100, 4)[0]

    def trial(key):
        fit = regx.ols(X, regx.mc.normal(key, (100,)))
        return {"mse": fit.mse, "f": fit.f_stat, "t": fit.t_stat}

    seconds = best_time(lambda: regx.mc.simulate(trial, reps=reps, seed=0, keep=False), least=1)
    draws = jax.jit(lambda: regx.mc.normal(jax.random.key(0), (1000,)))()
    with jax.default_device(jax.devices("cpu")[0]):
        same = agree(draws, regx.mc.normal(jax.random.key(0), (1000,)), 1e-12)
    work, note = f"{reps:,} replicates of 100 × 4", "agreement: the same draws as on the CPU"
    return Row(work, seconds, "1e8 a second", reps / 1e8, 1, agrees=same, note=note)


def run(quick=False):
    large = 20_000 if quick else 1_000_000
    with jax.enable_x64(True):
        for library in libraries():
            yield from fits(library, (), large, 50, float)
            yield from fits(library, (), large, 50, np.float32)
            yield from fits(library, (large // 10,), 100, 4, float)
            yield from (tails(library, count) for count in (5, large))
        if card("jax") or DEVICE == "cpu":
            yield simulation(large * (1 if quick else 100))
