"""The same fit through JAX and PyTorch on the CPU, beside regx on NumPy; and start-up times."""

import subprocess
import sys

import jax
import torch

from .data import agree, inference, problem, size
from .harness import Row, best_time, measure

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

        cost, target = measure(fit, design=X), 0.5 if n * k >= 1e6 else None
        same = agree(fit()[0], expected)
        yield Row(f"{size(n, k)}, {name}", cost, "regx, NumPy", on_numpy, target, "s", same)


def start_up(work, code, allowed):
    seconds = best_time(lambda: subprocess.run([sys.executable, "-c", code], check=True))
    return Row(work, seconds, "the time allowed", allowed, 1)


def run(quick=False):
    large = 100_000 if quick else 1_000_000
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]):
        for n, k in [(200, 4), (large, 10), (large, 50), (large // 10, 500)]:
            yield from interfaces(n, k)
    yield start_up("`import regx`, in a new process", "import regx", 0.3)
    yield start_up("a simulation's first result, in a new process", FIRST_RESULT, 3)
