"""Simulated regressions of other shapes, beside chunked NumPy."""

from functools import partial

import numpy as np

from .data import size
from .monte_carlo import fixed_trial, numpy_fixed, numpy_redrawn, redrawn_trial, simulations

SHAPES = [(20, 1), (20, 4), (100, 1), (100, 20), (1000, 1), (1000, 4), (1000, 20)]


def compare(work, X, trial, by_hand, reps):
    (n, k), peer = X.shape, ("chunked NumPy", partial(by_hand, X=X), 0.25, 2)
    return simulations(f"{size(n, k)}, {work}", partial(trial, X=X), reps, [peer], n - k - 1)


def run(quick=False):
    for n, k in SHAPES[:2] if quick else SHAPES:
        X = np.random.default_rng(1).standard_normal((n, k))  # The peer draws its y from seed 0.
        yield from compare("fixed X", X, fixed_trial, numpy_fixed, 60_000_000 // n)
        yield from compare(
            "X redrawn", X, redrawn_trial, numpy_redrawn, 60_000_000 // (n * (k + 1))
        )
