"""Random bits, and the key of each replicate. Both come from JAX's Threefry cipher.

A stream is one Threefry key, and replicate i's key is the encryption of the 64-bit number i under
it. Encryption is one to one, so no two replicates of a stream ever share a key. In the same way,
the bits of a key are the encryptions of 0, 1, 2 and so on, so a longer draw extends a shorter one.
"""

from __future__ import annotations

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

GENERATOR = 2
"""The version of the draws. A study is only continued with the version that began it."""

# Threefry-2x32 with 20 rounds: Salmon, Moraes, Dror and Shaw (2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def on_cpu() -> bool:
    """Whether to arrange the arithmetic for a CPU. The draws are the same either way."""
    return jax.default_backend() == "cpu"


def materialised(function: Callable[[Array], Array], operand: Array) -> Array:
    """Compute `function(operand)` once, into memory, however many operations read it.

    XLA copies cheap-looking elementwise work into each of its consumers. On a CPU it drops
    optimisation barriers before doing so, but never fuses across a conditional.
    """
    if not on_cpu():
        return lax.optimization_barrier(function(operand))
    traced = jax.jit(function)  # So that its shape does not cost a second trace.
    result = jax.eval_shape(traced, operand)

    def never(operand: Array) -> Array:
        # Made from the operand, so that under shard_map both branches vary over the same axes.
        return jnp.full(result.shape, operand.ravel()[:1].sum().astype(result.dtype))

    return lax.cond(lax.optimization_barrier(True), traced, never, operand)


def threefry(words: Array, high: Any, low: Array) -> tuple[Array, Array]:
    """Encrypt 64-bit counters, given and returned as two uint32 halves, under a key's two words.

    These are the bits of `jax.random.bits` and the keys of `jax.random.split`. On a CPU, JAX
    makes them in five passes over memory; unrolled, one pass takes half the time.
    """
    schedule = (words[0], words[1], words[0] ^ words[1] ^ _PARITY)
    left, right = jnp.broadcast_arrays(high + schedule[0], low + schedule[1])
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left = lax.add(left, right)
            up = lax.shift_left(right, np.uint32(bits))
            down = lax.shift_right_logical(right, np.uint32(32 - bits))
            right = lax.bitwise_xor(lax.bitwise_or(up, down), left)
        left = lax.add(left, schedule[group % 3])
        right = lax.add(right, lax.add(schedule[(group + 1) % 3], np.uint32(group)))
    return left, right


def side_by_side(first: Array, second: Array) -> Array:
    """`(..., 2)`. A select lets both share one evaluation, where `stack` would make two."""
    return jnp.where(np.array([True, False]), first[..., None], second[..., None])


def words_of(key: Array) -> Array:
    """The two words of a Threefry key, made from any kind of key."""
    if jax.random.key_impl(key) == "threefry2x32":
        return jax.random.key_data(key)
    return jax.random.bits(key, (2,), np.uint32)


def key_of(words: Any) -> Array:
    """The Threefry key with these two words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _require_counters(count: int) -> None:
    if count > 2**32:
        raise ValueError(f"shape needs {count:,} blocks of bits, and one key has 2**32; split it")


def _counters(count: int) -> Array:
    _require_counters(count)
    return lax.iota(np.uint32, count)


def _encrypted(key: Array, counters: Callable[[], Array], substream: Any) -> Array:
    def both(words: Array) -> Array:
        return side_by_side(*threefry(words, jnp.uint32(substream), counters()))

    return materialised(both, words_of(key))


def random_words(key: Array, count: int, dtype: Any, substream: Any = 0) -> Array:
    """The random words for `count` numbers of a floating type: `(count, 2)`, or 1 for float32.

    The substreams of a key are independent. JAX uses only substream 0, for bits and for new keys.
    """
    width = np.dtype(dtype).itemsize // 4
    words = _encrypted(key, lambda: _counters(-(-count * width // 2)), substream)
    return words.reshape(-1, width)[:count]


def _joined(high: Array, low: Array) -> Array:
    return (high.astype(np.uint64) << 32) | low.astype(np.uint64)


def joined(words: Array) -> Array:
    """Each row of `random_words` as one unsigned integer."""
    return words[:, 0] if words.shape[1] == 1 else _joined(words[:, 0], words[:, 1])


def from_pairs(
    transform: Callable[[Array, Array], Sequence[Array]],
    key: Array,
    pairs: int,
    dtype: Any,
    substream: Any = 0,
) -> Array:
    """Draws from `transform`, which makes one or two from each pair of `joined(random_words)`."""
    wide = np.dtype(dtype).itemsize == 8
    _require_counters(pairs * (1 + wide))

    def in_order(draws: Sequence[Array]) -> Array:
        return side_by_side(*draws) if len(draws) == 2 else draws[0]

    if not on_cpu():
        # All the arithmetic makes one kernel, with one barrier around its outputs. An array of
        # words would be written to memory. The select fuses into whatever reads the draws.
        encrypt = functools.partial(threefry, words_of(key), jnp.uint32(substream))
        i = _counters(pairs)
        bits = (_joined(*encrypt(2 * i)), _joined(*encrypt(2 * i + 1))) if wide else encrypt(i)
        return in_order(lax.optimization_barrier(transform(*bits))).reshape(-1)

    def evens_then_odds() -> Array:
        i = _counters(2 * pairs)
        return jnp.where(i < pairs, 2 * i, 2 * (i - pairs) + 1)

    def draws(words: Array) -> Array:
        bits = (joined(words[:pairs]), joined(words[pairs:])) if wide else words.T
        return in_order(transform(*bits))

    # A CPU is three times as fast in two loops, of which the second reads neighbouring words.
    words = _encrypted(key, evens_then_odds if wide else lambda: _counters(pairs), substream)
    return materialised(draws, words).reshape(-1)


def halves(number: int) -> np.ndarray:
    """The high and the low 32 bits of a number."""
    return np.array(divmod(number, 2**32), np.uint32)


def stream(seed: int, label: str = "") -> np.ndarray:
    """The two words of a stream's key.

    The seed is hashed. With `jax.random.key(seed)` itself, the replicates would get the keys that
    a user splits from it for a fixed design.
    """
    digest = hashlib.sha256(f"regx {seed} {label}".encode()).digest()
    return halves(int.from_bytes(digest[:8], "big"))


def key_words(stream: Array, first: Array, offsets: Array) -> Array:
    """The `(m, 2)` key words of the replicates `first + offsets`; `first` is given in halves."""

    def encrypt(offsets: Array) -> Array:
        low = first[1] + offsets
        return side_by_side(*threefry(stream, first[0] + (low < first[1]).astype(np.uint32), low))

    return materialised(encrypt, offsets)


def replicate_key(stream: np.ndarray, index: int) -> Array:
    """The key of one replicate."""
    return key_of(jax.jit(key_words)(stream, halves(index), np.zeros(1, np.uint32))[0])
