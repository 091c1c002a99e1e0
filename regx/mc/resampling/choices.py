"""The random choices of one resample: signs, multipliers, rows and orders."""

from __future__ import annotations

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..samplers.distributions import normal, uniform
from ..samplers.rng import random_words

_GOLDEN = (1 + math.sqrt(5)) / 2
_WEBB = np.sqrt([0.5, 1, 1.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1]
_SIGNS = 1.0 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def _pick(table: np.ndarray, positions: Array) -> Array:
    """On a CPU, `where` compiles to a branch, and a random one costs ten times this look-up."""
    return jnp.asarray(table).at[positions].get(mode="promise_in_bounds")


def signs(key: Array, count: int) -> Array:
    """±1 with equal chances, from one random bit each."""
    octets = lax.bitcast_convert_type(random_words(key, -(-count // 32), np.float32), np.uint8)
    return _pick(_SIGNS, octets.reshape(-1)[: -(-count // 8)]).reshape(-1)[:count]


def indices(key: Array, count: int) -> Array:
    """`count` draws with replacement from `range(count)`."""
    return (uniform(key, count) * count).astype(np.int32)


def frequencies(key: Array, count: int) -> Array:
    """How often `indices` picks each of `range(count)`."""
    return jnp.zeros(count).at[indices(key, count)].add(1.0, mode="promise_in_bounds")


def order(key: Array, count: int) -> Array:
    """A permutation of `range(count)`, by Fisher and Yates's shuffle.

    `jax.random.permutation` sorts, which on a CPU takes many times as long.
    """
    places = (uniform(key, count) * np.arange(1, count + 1)).astype(np.int32)

    def insert(i: Array, done: Array) -> Array:
        moved = done.at[places[i]].get(mode="promise_in_bounds")
        both = jnp.stack([i, places[i]])
        return done.at[both].set(jnp.stack([moved, i]), mode="promise_in_bounds")

    return lax.fori_loop(np.int32(1), np.int32(count), insert, jnp.arange(count, dtype=np.int32))


def _mammen(key: Array, count: int) -> Array:
    """Two points, with a third moment of 1."""
    return _GOLDEN - math.sqrt(5) * (uniform(key, count) < _GOLDEN / math.sqrt(5))


def _webb(key: Array, count: int) -> Array:
    """Six points, for when signs alone would give few distinct resamples."""
    return _pick(_WEBB, (uniform(key, count) * len(_WEBB)).astype(np.int32))


MULTIPLIERS: dict[str, Callable[[Array, int], Array]] = {
    "rademacher": signs,
    "webb": _webb,
    "mammen": _mammen,
    "normal": normal,
}
"""The laws of the wild bootstrap, each of mean 0 and variance 1."""
