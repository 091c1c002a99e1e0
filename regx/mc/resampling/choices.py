"""The random choices of one resample: signs, multipliers, rows and orders."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..samplers.distributions import normal, uniform
from ..samplers.rng import materialised, random_words

_GOLDEN = (1 + math.sqrt(5)) / 2
_WEBB = np.sqrt([0.5, 1, 1.5, 0.5, 1, 1.5]) * [-1, -1, -1, 1, 1, 1]
_LEAST_ENCRYPTED = 2**9
"""From this length, few draws run at once, and each step of a shuffle would be mostly overhead."""
_UNIFORM_BITS = 20
"""The cipher has rounds enough to bring the law of any two places within 2⁻²⁰ of the uniform."""
_SIGNS = 1.0 - 2 * np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)


def _pick(table: Any, positions: Array) -> Array:
    """On a CPU, `where` compiles to a branch, and a random one costs ten times this look-up."""
    return jnp.asarray(table).at[positions].get(mode="promise_in_bounds")


def signs(key: Array, count: int) -> Array:
    """±1 with equal chances, from one random bit each."""
    octets = lax.bitcast_convert_type(random_words(key, -(-count // 32), np.float32), np.uint8)
    return _pick(_SIGNS, octets.reshape(-1)[: -(-count // 8)]).reshape(-1)[:count]


def indices(key: Array, count: int, used: Any = None) -> Array:
    """`count` draws with replacement from the first `used` of `range(count)`, by default all."""
    return (uniform(key, count) * (count if used is None else used)).astype(np.int32)


def frequencies(key: Array, count: int, used: Any = None) -> Array:
    """How often the first `used` of those `indices` pick each of `range(count)`."""
    once = 1.0 if used is None else (jnp.arange(count) < used).astype(float)
    return jnp.zeros(count).at[indices(key, count, used)].add(once, mode="promise_in_bounds")


def order(key: Array, count: int, used: Any = None) -> Array:
    """A permutation of `range(count)` that moves only the first `used`, by default all.

    It is Fisher and Yates's shuffle. `jax.random.permutation` sorts, which on a CPU takes many
    times as long.
    """
    if used is None and count >= _LEAST_ENCRYPTED:
        return _encrypted_order(key, count)
    position = jnp.arange(count, dtype=np.int32)
    places = (uniform(key, count) * (position + 1)).astype(np.int32)
    if used is not None:
        places = jnp.where(position < used, places, position)

    def insert(i: Array, done: Array) -> Array:
        moved = done.at[places[i]].get(mode="promise_in_bounds")
        both = jnp.stack([i, places[i]])
        return done.at[both].set(jnp.stack([moved, i]), mode="promise_in_bounds")

    return lax.fori_loop(np.int32(1), np.int32(count), insert, position)


def _encrypted_order(key: Array, count: int) -> Array:
    """A permutation by a Feistel cipher, which finds every place at once, without a loop.

    The places are the cells of a nearly square grid. Each round turns every row, or every column,
    by a random amount of its own. A place that lands beyond `count` is encrypted again until it
    does not (Black and Rogaway, 2002). Few cells lie beyond, so that is settled in a table.
    """
    bits = (count.bit_length() + 1) // 2
    width, height = 2**bits, -(-count // 2**bits)
    # Two places stay tied through a pair of rounds only if they meet in one row or column.
    pairs = 1 + math.ceil(_UNIFORM_BITS / math.log2(min(width, height)))
    turns = uniform(key, (pairs, width + height))
    down = (turns[:, :width] * height).astype(np.int32)
    across = (turns[:, width:] * width).astype(np.int32)

    def encrypt(place: Array) -> Array:
        row, column = place >> bits, place & (width - 1)
        for i in range(pairs):
            moved = (row + _pick(down[i], column)).astype(np.uint32)
            row = jnp.minimum(moved, moved - height).astype(np.int32)  # Modulo the height.
            column = (column + _pick(across[i], row)) & (width - 1)
        return row << bits | column

    def follow(places: Array, beyond: Array) -> Array:
        return jnp.where(places < count, places, _pick(beyond, jnp.maximum(places - count, 0)))

    places = materialised(encrypt, jnp.arange(width * height, dtype=np.int32))
    if width * height == count:
        return places
    beyond = lax.fori_loop(0, bits, lambda _, b: follow(b, b), places[count:])
    return follow(places[:count], beyond)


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


FEW_UNITS = 12
"""With fewer rows or clusters, signs give too few distinct |t|: at most 2¹⁰."""


def multipliers(law: str | None, key: Array, count: int, used: Any) -> Array:
    """With no `law`: Webb's if few of the rows or clusters turn out to be `used`, or else signs."""
    if law:
        return MULTIPLIERS[law](key, count)
    factors, few = signs(key, count), FEW_UNITS - 1
    return factors.at[:few].set(jnp.where(used < FEW_UNITS, _webb(key, few), factors[:few]))
