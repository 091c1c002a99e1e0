"""Data for the tests of resampling, and the random choices of each draw, to refit it by hand."""

import functools

import jax
import numpy as np
from scipy import stats

from regx.mc.resampling import choices
from regx.mc.samplers.rng import key_of, replicate_key, stream

N = 30
CLUSTERS = np.repeat(np.arange(12), [1, 2, 3, 4] * 3)
SEED, REPS = 7, 39


def data(seed=0, responses=()):
    """Three correlated predictors away from zero, and errors of unequal variance."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, 3)) + rng.normal(size=(N, 1)) + [5, 0, -2]
    return X, 1 + 0.5 * X[:, 0] + rng.normal(size=(*responses, N)) * (1 + X[:, 1] ** 2) ** 0.5


@functools.cache
def chosen(choice, count, part=None):
    """(REPS, count): what a function of `choices` gives in each draw."""
    keys = np.array([jax.random.key_data(replicate_key(stream(SEED), i)) for i in range(REPS)])

    def one(words):
        key = key_of(words)
        return getattr(choices, choice)(key if part is None else jax.random.split(key)[part], count)

    return np.asarray(jax.jit(jax.vmap(one))(keys))


def p_value(draws, observed):
    return (1 + np.sum(np.array(draws) >= observed, axis=0)) / (1 + len(draws))


def assert_rate(events, probability):
    """A binomial test that a right rate fails for 1 seed in 10,000."""
    events = np.asarray(events)
    outcome = stats.binomtest(int(events.sum()), events.size, probability)
    assert outcome.pvalue > 1e-4, f"rate {events.mean():.4f}, expected {probability}"
