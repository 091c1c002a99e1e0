"""Simulated regressions of other shapes, beside chunked NumPy."""

import functools

import numpy as np

from regx import mc

from .data import size
from .harness import Row, best_time
from .monte_carlo import fixed_trial, numpy_fixed, numpy_redrawn, redrawn_trial

SHAPES = [(20, 1), (20, 4), (100, 1), (100, 20), (1000, 1), (1000, 4), (1000, 20)]


def per_million(function, reps):
    """Seconds for a million replicates, and whether MSE has its exact mean."""
    found = []
    seconds = best_time(lambda: found.append(function(reps)[0]), budget=0.2, least=2)
    mse = found[-1]
    return seconds * 1e6 / len(mse), abs(mse.mean() - 1) < 5 * mse.std() / len(mse) ** 0.5


def compare(work, X, trial, by_hand, reps):
    trial = functools.partial(trial, X=X)
    ours, right = per_million(lambda reps: [mc.simulate(trial, reps).draws["mse"]], reps)
    theirs, also = per_million(functools.partial(by_hand, X=X), reps // 4)
    work = f"1e6 replicates of {size(*X.shape)}, {work}"
    return Row(work, ours, "chunked NumPy", theirs, 2, agrees=right and also)


def run(quick=False):
    for n, k in SHAPES[:2] if quick else SHAPES:
        X = np.random.default_rng(0).standard_normal((n, k))
        yield compare("fixed X", X, fixed_trial, numpy_fixed, 60_000_000 // n)
        yield compare("X redrawn", X, redrawn_trial, numpy_redrawn, 60_000_000 // (n * (k + 1)))
