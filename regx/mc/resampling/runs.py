"""Running the draws of a resampling: on the engine from a seed, or inside a trial from a key."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ..._backend.on_jax.compiling import own_jit
from ..engine.blocks import Engine, whole_number
from ..engine.schedule import Fold
from ..engine.tracing import CallArguments, trace_pure
from ..samplers.rng import key_of, key_words, words_of
from .reduction import is_traced
from .schemes import Population, Scheme

_NUMBERS_AT_ONCE = 2**14
"""Inside a trial, the draws go in blocks of about this size, so memory does not grow with them."""


def _in_blocks(
    key: Array,
    arrays: dict[str, Any],
    *,
    draw: Callable[..., Any],
    scheme: Scheme,
    reps: int,
    fold: Fold | None,
) -> Any:
    """What the engine gives for a stream with the words of `key`, as one traced loop."""
    population: Population = arrays["population"]
    each = population.errors if population.totals is None else population.totals.scores
    blocks = -(-reps // max(1, _NUMBERS_AT_ONCE // math.prod(each.shape)))
    size, stream = -(-reps // blocks), words_of(key)

    def block(offsets: Array) -> Any:
        keys = key_of(key_words(stream, jnp.zeros(2, np.uint32), offsets))
        draws = jax.vmap(lambda key: draw(key, **arrays, scheme=scheme))(keys)
        return fold.summarise(draws, offsets < reps) if fold else draws

    offsets = jnp.arange(blocks * size, dtype=np.uint32)
    with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
        if blocks == 1:
            return block(offsets)
        results = lax.map(block, offsets.reshape(blocks, size))
    if fold:  # Counts add up.
        return jax.tree.map(lambda x: x.sum(axis=0), results)
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:reps], results)


_in_trial = own_jit(_in_blocks, ["draw", "scheme", "reps", "fold"])


class Run:
    """The options that say how many draws to make, and where their random numbers come from."""

    def __init__(
        self,
        fit: Any,
        reps: int,
        seed: int | None,
        key: Array | None,
        chunk: int | None,
        devices: Sequence[jax.Device] | None,
        progress: bool,
    ) -> None:
        self.reps, self.key, self.seed = whole_number("reps", reps, 1), key, None
        if key is not None:
            if not (seed is chunk is devices is None):
                raise ValueError("With `key`, leave out `seed`, `chunk` and `devices`.")
            return
        if is_traced(fit):
            raise TypeError(
                "Inside a trial, jit or vmap, pass a `key` in place of a seed. Split it from the "
                "trial's key, as in `for_data, for_draws = jax.random.split(key)`."
            )
        self.seed = whole_number("seed", 0 if seed is None else seed, 0, bits=64)
        self.engine = Engine(chunk, devices, progress)

    def __call__(
        self, draw: Callable[..., Any], scheme: Scheme, fold: Fold | None = None, **arrays: Any
    ) -> Any:
        """The results of `draw(key, **arrays, scheme=scheme)`, as `(reps, ...)` or as counts."""
        if self.seed is None:
            return _in_trial(self.key, arrays, draw=draw, scheme=scheme, reps=self.reps, fold=fold)
        call = trace_pure(draw, CallArguments(arrays, {"scheme": scheme}))
        return self.engine.collect(call, self.reps, self.seed, fold)
