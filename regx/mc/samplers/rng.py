"""Random bits, and the key of each replicate. Both come from JAX's Threefry cipher.

A stream is one Threefry key, and replicate i's key is the encryption of the 64-bit number i under
it. Encryption is one to one, so no two replicates of a stream ever share a key.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

# Threefry-2x32 with 20 rounds: Salmon, Moraes, Dror and Shaw (2011).
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = np.uint32(0x1BD11BDA)


def materialised(function: Callable[[Array], Array], operand: Array) -> Array:
    """Compute `function(operand)` once, into memory, however many operations read it.

    XLA copies cheap-looking elementwise work into each of its consumers. On a CPU it drops
    optimisation barriers before doing so, but never fuses across a conditional.
    """
    if jax.default_backend() != "cpu":
        return lax.optimization_barrier(function(operand))
    result = jax.eval_shape(function, operand)

    def never(operand: Array) -> Array:
        # Made from the operand, so that under shard_map both branches vary over the same axes.
        return jnp.full(result.shape, operand.ravel()[:1].sum().astype(result.dtype))

    return lax.cond(lax.optimization_barrier(True), function, never, operand)


def threefry(key_words: Array, high: Any, low: Array) -> Array:
    """Encrypt 64-bit counters, given as two uint32 halves `(m,)`, into `(m, 2)` words.

    These are the bits of `jax.random.bits` and the keys of `jax.random.split`. On a CPU, JAX
    makes them in five passes over memory; unrolled, one pass takes half the time.
    """
    schedule = (key_words[0], key_words[1], key_words[0] ^ key_words[1] ^ _PARITY)
    left, right = high + schedule[0], low + schedule[1]
    for group in range(1, 6):
        for bits in _ROTATIONS[(group - 1) % 2]:
            left = left + right
            right = ((right << bits) | (right >> (32 - bits))) ^ left
        left = left + schedule[group % 3]
        right = right + schedule[(group + 1) % 3] + np.uint32(group)
    # A select lets both words share one evaluation, in 32-bit lanes; `stack` would make two.
    return jnp.where(np.array([[True, False]]), left[:, None], right[:, None])


def random_words(key: Array, count: int, dtype: Any) -> Array:
    """The random words for `count` numbers of a floating type: `(count, 2)`, or 1 for float32."""
    width = np.dtype(dtype).itemsize // 4
    blocks = -(-count * width // 2)
    if blocks > 2**32:
        raise ValueError(f"shape needs over 2**32 blocks of bits from one key; split it: {count}")
    if jax.random.key_impl(key) == "threefry2x32":
        words = materialised(
            lambda words: threefry(words, np.uint32(0), lax.iota(np.uint32, blocks)),
            jax.random.key_data(key),
        )
    else:
        words = jax.random.bits(key, (blocks, 2), np.uint32)
    return words.reshape(-1, width)[:count]


def joined(words: Array) -> Array:
    """Each row of `random_words` as one unsigned integer."""
    if words.shape[1] == 1:
        return words[:, 0]
    return (words[:, 0].astype(np.uint64) << 32) | words[:, 1].astype(np.uint64)


def halves(number: int) -> np.ndarray:
    """The high and the low 32 bits of a number."""
    return np.array(divmod(number, 2**32), np.uint32)


def stream(seed: int, label: str = "") -> np.ndarray:
    """The words of `jax.random.key(seed)`, or with a label those of an unrelated key."""
    if label:
        seed = int.from_bytes(hashlib.sha256(f"{seed} {label}".encode()).digest()[:8], "big")
    return halves(seed)


def key_words(stream: Array, first: Array, offsets: Array) -> Array:
    """The `(m, 2)` key words of the replicates `first + offsets`; `first` is given in halves."""
    low = first[1] + offsets
    return threefry(stream, first[0] + (low < first[1]).astype(np.uint32), low)


def replicate_key(stream: np.ndarray, index: int) -> Array:
    """The key of one replicate."""
    words = jax.jit(key_words)(stream, halves(index), np.zeros(1, np.uint32))
    return jax.random.wrap_key_data(words[0], impl="threefry2x32")
