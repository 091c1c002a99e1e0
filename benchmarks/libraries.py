"""The same fit through JAX and PyTorch on the CPU, beside regx on NumPy; and start-up times."""

import subprocess
import sys

import jax
import torch

from .data import agree, inference, problem, size
from .harness import Row, best_time, measure

FIRST_FIT = """
import numpy as np, regx
data = np.random.default_rng(0).random((1_000_000, 11))
regx.ols(data[:, 1:], data[:, 0]).p_value
"""

FIRST_RESULT = """
import regx
def trial(key):
    data = regx.mc.normal(key, (50, 4))
    return {"mse": regx.ols(data[:, 1:], data[:, 0]).mse}
regx.mc.simulate(trial, reps=1000, seed=0)
"""


def interfaces(n, k):
    X, y = problem(n, k)
    on_numpy, expected = best_time(lambda: inference(X, y)), inference(X, y)[0]
    for name, convert, function in [
        ("eager JAX", jax.numpy.asarray, inference),
        ("jitted JAX", jax.numpy.asarray, jax.jit(inference)),
        ("PyTorch", torch.from_numpy, inference),
    ]:

        def fit(function=function, data=(convert(X), convert(y))):  # noqa: B008
            return jax.block_until_ready(function(*data))

        large, cost = n * k >= 1e6, measure(fit, design=X)
        target = (0.8 if large else 0.5) if function is inference else 0.5 if large else None
        same = agree(fit()[0], expected)
        yield Row(f"{size(n, k)}, {name}", cost, "regx, NumPy", on_numpy, target, "s", same)


def new_shapes():
    for name, convert in [("eager JAX", jax.numpy.asarray), ("PyTorch", torch.from_numpy)]:
        data = tuple(map(convert, problem(777, 9)))
        seconds = measure(lambda data=data: jax.block_until_ready(inference(*data)), 0).first
        yield Row(f"the first fit of a new shape, {name}", seconds, "the time allowed", 0.2, 1)


def start_up(work, code, allowed):
    seconds = best_time(lambda: subprocess.run([sys.executable, "-c", code], check=True))
    return Row(work, seconds, "the time allowed", allowed, 1)


def run(quick=False):
    large = 100_000 if quick else 1_000_000
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        for n, k in [(200, 4), (large, 10), (large, 50), (large // 10, 500)]:
            yield from interfaces(n, k)
        yield from new_shapes()
    yield start_up("importing `regx.ols`, in a new process", "from regx import ols", 0.3)
    yield start_up("a first large fit, which loads Numba, in a new process", FIRST_FIT, 1.5)
    yield start_up("a simulation's first result, in a new process", FIRST_RESULT, 3)
