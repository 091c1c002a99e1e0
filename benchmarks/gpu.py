"""regx on a GPU, beside the normal equations written by hand and each library's lstsq.

The targets are those of an H100. A library that sees no GPU is passed over. With
REGX_BENCH_DEVICE=cpu, JAX and PyTorch run on the CPU instead, which only checks this file.
"""

import contextlib
import dataclasses
import functools
import gc
import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import regx
from regx._backend import backend_of
from regx._distributions import t_tail

from . import monte_carlo, peers
from .cards import card
from .data import agree, inference, size
from .harness import Row, best_time, measure

DEVICE = os.environ.get("REGX_BENCH_DEVICE", "cuda")
BY_HAND = "normal equations"


class Library(NamedTuple):
    name: str
    xp: Any
    normal: Callable
    """Draws a float64 array on the device, given a seed and a shape."""
    lstsq: Callable
    wait: Callable
    release: Callable = lambda: None
    """Gives unused memory back, for the next library."""
    compile: Callable = lambda function: function
    compile_peer: Callable = lambda function: function

    def seconds(self, function, *arrays, timer=best_time):
        return timer(lambda: self.wait(function(*arrays)), budget=0.2, least=3)

    def problem(self, n, k, batch=()):
        X = self.normal(0, (*batch, n, k)) + self.normal(1, (k,))
        return X, 1 + X @ self.normal(2, (k,)) + self.normal(3, (*batch, n))

    def with_ones(self, X):
        return self.xp.concatenate([self.xp.ones_like(X[..., :1]), X], axis=-1)


def _cupy():
    cupy = importlib.import_module("cupy")

    def looped(X, y):  # CuPy's lstsq takes no batch.
        return cupy.linalg.lstsq(X, y)[0] if X.ndim == 2 else list(map(looped, X, y))

    return Library(
        "CuPy",
        cupy,
        lambda seed, shape: cupy.random.RandomState(seed).standard_normal(shape),
        looped,
        lambda _: cupy.cuda.Device().synchronize(),
        cupy.get_default_memory_pool().free_all_blocks,
    )


def _torch():
    torch = importlib.import_module("torch")

    def normal(seed, shape):
        generator = torch.Generator(DEVICE).manual_seed(seed)
        return torch.randn(shape, generator=generator, dtype=torch.float64, device=DEVICE)

    return Library(
        "PyTorch",
        torch,
        normal,
        lambda X, y: torch.linalg.lstsq(X, y[..., None]).solution,
        lambda _: getattr(torch, DEVICE).synchronize(),
        torch.cuda.empty_cache,
    )


def libraries():
    """JAX comes last, because it never gives memory back."""
    if card("cupy"):
        yield _cupy()
    if card("torch") or DEVICE == "cpu":
        yield _torch()
    if card("jax") or DEVICE == "cpu":
        mapped = jnp.vectorize(lambda X, y: jnp.linalg.lstsq(X, y)[0], signature="(n,p),(n)->(p)")
        eager = Library(
            "eager JAX",
            jnp,
            lambda seed, shape: jax.random.normal(jax.random.key(seed), shape, float),
            jax.jit(mapped),
            jax.block_until_ready,
            compile_peer=jax.jit,
        )
        yield eager
        yield eager._replace(name="jitted JAX", compile=jax.jit)


def on_host(array):
    return backend_of(array).to_numpy(array)


def t_stat(X, y, cov=None):
    return (regx.ols(X, y, cov=cov).t_stat,)


@contextlib.contextmanager
def without_triton(X):
    found = backend_of(X).card(X)
    before, found.obstacle = found.obstacle, "switched off by the benchmark"
    try:
        yield
    finally:
        found.obstacle = before


def fit(library, work, arrays, function, peer, *, ratio=None, seconds=None, rtol=1e-7):
    """One row. Its target is a `ratio` to the peer, or a time in `seconds`."""
    (X, y), ours = arrays, library.compile(function)
    design, theirs = library.with_ones(X), library.compile_peer(lambda *a: peer(*a, library.xp))
    cost, peer_seconds = (
        library.seconds(ours, X, y, timer=measure),
        library.seconds(theirs, design, y),
    )
    same = agree(on_host(ours(X, y)[0]), on_host(theirs(design, y)), rtol)
    target, note = (
        (peer_seconds / seconds, f"target {seconds * 1e3:g} ms") if seconds else (ratio, "")
    )
    return Row(
        f"{library.name}, {work}", cost, BY_HAND, peer_seconds, target, agrees=same, note=note
    )


def beside_lstsq(library, row, X, y):
    share = 10_000 if X.ndim > 2 and len(X) >= 100_000 else 1
    some = library.with_ones(X[: len(X) // share]), y[: len(y) // share]
    note = "lstsq timed on 100 designs" if share > 1 else ""
    return Row(
        row.work, row.ours, "lstsq", share * library.seconds(library.lstsq, *some), 5, note=note
    )


def plain(library, work, arrays, **target):
    return fit(library, work, arrays, inference, peers.normal_equations, **target)


def smaller_fits(library, shrink):
    for n, k, seconds in (200, 4, 1.2e-3), (10**6, 50, 1.2e-3), (10**6, 500, 20e-3):
        n = max(n // shrink, 4 * k, 200)
        arrays = library.problem(n, k)
        yield (
            row := plain(
                library, size(n, k), arrays, seconds=None if library.xp is jnp else seconds
            )
        )
        if k == 50:
            yield beside_lstsq(library, row, *arrays)


def large_fits(library, shrink):
    for n, k, ratio in (10**7 // shrink, 50, 1.4), (5 * 10**7 // shrink, 8, 2.4):
        arrays = library.problem(n, k)
        yield plain(library, size(n, k), arrays, ratio=ratio)
        if library.xp is not jnp and DEVICE != "cpu":  # JAX would reuse its compiled kernel.
            with without_triton(arrays[0]):
                yield plain(library, f"{size(n, k)}, without Triton", arrays)
        if k == 50:
            robust = functools.partial(t_stat, cov="HC3")
            yield fit(library, f"HC3, {size(n, k)}", arrays, robust, peers.hc3, ratio=3)
            narrow = [backend_of(a).xp.astype(a, library.xp.float32) for a in arrays]
            # In float32 the peer loses digits, so float64 gives the right answer.
            right, found = (on_host(t_stat(*both)[0]) for both in (arrays, narrow))
            row = plain(library, f"{size(n, k)}, float32", narrow)
            yield dataclasses.replace(row, agrees=agree(found, right, 1e-3))


def batches(library, shrink):
    for count, n, k, ratio in (10**6 // shrink, 100, 4, 2), (20_000 // shrink, 500, 30, None):
        work, arrays = f"t for {count:,} of {size(n, k)}", library.problem(n, k, (count,))
        yield (row := fit(library, work, arrays, t_stat, peers.normal_equations, ratio=ratio))
        if ratio:
            yield beside_lstsq(library, row, *arrays)


def third_tier(library, shrink):
    n, k = 2 * 10**6 // shrink, 20
    X = library.problem(n, k)[0]
    X = X[:, :1] + 1e-6 * X  # Too nearly collinear for the first two tiers.
    y, ours = X.sum(1) + library.normal(4, (n,)), library.compile(inference)
    cost, design = library.seconds(ours, X, y, timer=measure), library.with_ones(X)
    seconds, coef = library.seconds(library.lstsq, design, y), library.lstsq(design, y)
    same = agree(on_host(ours(X, y)[1]), on_host(coef).ravel(), 1e-4)
    work = f"{library.name}, third tier, {size(n, k)}"
    return Row(work, cost, "lstsq", seconds, seconds / 60e-3, agrees=same, note="target 60 ms")


def tails(library, count):
    from scipy.special import stdtr

    t, tail = abs(library.normal(0, (count,))) * 2, library.compile(lambda t: t_tail(t, 95))
    theirs = functools.partial(stdtr, 95, -on_host(t))
    same = np.allclose(on_host(tail(t)), 2 * theirs(), rtol=1e-10, atol=0)
    work, ours = f"{library.name}, {count:,} p-values", library.seconds(tail, t)
    return Row(work, ours, "SciPy on the host", best_time(theirs, 0.1), agrees=same)


FIRST_FIT = """
import time, cupy, numpy
from benchmarks import data, peers
X, y = data.problem({n}, 50)
X, y = cupy.asarray({design}), cupy.asarray(y)
start = time.perf_counter()
{work}
cupy.cuda.Device().synchronize()
print(time.perf_counter() - start)
"""


def first_fit(n):
    """In a new process with empty caches, as on a new machine."""

    def seconds(design, work):
        code = FIRST_FIT.format(n=n, design=design, work=work)
        with tempfile.TemporaryDirectory() as folder:
            caches = {f"{name}_CACHE_DIR": f"{folder}/{name}" for name in ("CUPY", "TRITON")}
            return float(
                subprocess.check_output([sys.executable, "-c", code], env=os.environ | caches)
            )

    ours = seconds("X", "data.inference(X, y)")
    theirs = seconds("peers.with_ones(X)", "peers.normal_equations(X, y, cupy)")
    return Row(
        f"CuPy, first fit, {size(n, 50)}", ours, BY_HAND, theirs, theirs / 3, note="target 3 s"
    )


def simulation(name, trial, reps, keys, rate):
    """Seconds for `reps` replicates. The peer runs one call on so many `keys`, and is scaled up."""
    ours = best_time(
        lambda: regx.mc.simulate(trial, reps=reps, seed=0, keep=False, progress=False), 0.5, least=1
    )
    peer = functools.partial(
        monte_carlo.jax_study, jax.random.key(0), keys, name == "redrawn", None
    )
    theirs = best_time(lambda: jax.block_until_ready(peer()), 0.2) * reps / keys
    draws = jax.jit(lambda: regx.mc.normal(jax.random.key(0), (1000,)))()
    with jax.default_device(jax.devices("cpu")[0]):
        same = agree(draws, regx.mc.normal(jax.random.key(0), (1000,)), 1e-12)
    work = f"{reps:,} replicates of 100 × 4, X {name}"
    note = f"{reps / ours / 1e6:.3g}M a second, target {rate / 1e6:g}M; agreement: the CPU's draws"
    return Row(work, ours, "jit(vmap)", theirs, theirs * rate / reps, agrees=same, note=note)


def run(quick=False):
    shrink = 1000 if quick else 1
    with jax.enable_x64(True):
        if card("cupy"):
            yield first_fit(10**6 // shrink)
        for library in libraries():
            yield from large_fits(library, shrink)
            if library.compile is jax.jit:  # Each shape takes about ten seconds to compile.
                continue
            yield from smaller_fits(library, shrink)
            yield from batches(library, shrink)
            yield third_tier(library, shrink)
            yield from (tails(library, count) for count in (5, 10**6 // shrink))
            gc.collect()
            library.release()
        if card("jax") or DEVICE == "cpu":
            reps = 10**9 // shrink // (100 if quick else 1)
            yield simulation("fixed", monte_carlo.fixed_trial, reps, 2**21 // shrink, 400e6)
            yield simulation("redrawn", monte_carlo.redrawn_trial, reps, 2**18 // shrink, 75e6)
