"""The key of each replicate.

A stream is one Threefry key, and replicate i's key is the encryption of the 64-bit number i under
it. Encryption is one to one, so no two replicates of a stream ever share a key.
"""

from __future__ import annotations

import hashlib

import jax
import numpy as np
from jax import Array

from .bits import threefry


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
