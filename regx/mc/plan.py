"""How replicates are laid out on the devices, and the compiled function that runs a block of them.

A chunk is the replicates that one device holds at once, under `vmap`. A block is what one call
runs: a loop over chunks on every device, which are dealt out in turn.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxprs_in_params
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from .bits import materialised
from .program import KEY_WORDS, Code, settings
from .streams import key_words


class _Sizes(NamedTuple):
    array_bytes: int
    """For a chunk's largest array."""
    longest_chunk: int
    steps: int
    """Chunks in a block, on each device."""


# A CPU is fastest on arrays that stay in cache; an accelerator, on arrays that fill it with work.
_CPU = _Sizes(array_bytes=2**19, longest_chunk=2**11, steps=16)
_ACCELERATOR = _Sizes(array_bytes=2**27, longest_chunk=2**18, steps=4)

_PROBE = 104_729  # A prime: an axis whose length it divides is taken to run over replicates.
_AXIS = "replicates"


class Fold(NamedTuple):
    """A summary that is accumulated on the device. All zeros must summarise no replicates."""

    summarise: Callable[[Any, Array], Any]
    """From a chunk's outputs, and a mask of the replicates that count, to a summary."""
    merge: Callable[[Any, Any], Any]
    """Two summaries into one, for JAX arrays and for NumPy arrays."""


class Plan(NamedTuple):
    code: Code
    fold: Fold | None
    devices: tuple[Any, ...]
    chunk: int
    steps: int

    @property
    def block(self) -> int:
        """The most replicates that one call runs."""
        return self.chunk * self.steps * len(self.devices)

    @property
    def replicated(self) -> NamedSharding:
        """The placement of inputs and results: a whole copy on each device."""
        return NamedSharding(Mesh(np.array(self.devices), (_AXIS,)), PartitionSpec())


def plan(code: Code, fold: Fold | None, devices: tuple[Any, ...], chunk: int | None) -> Plan:
    """Choose sizes from the code and the kind of device; never from the number of replicates."""
    sizes = _CPU if devices[0].platform == "cpu" else _ACCELERATOR
    chunk = chunk or _best_chunk(code, sizes)
    steps = max(1, min(sizes.steps, sizes.steps * sizes.longest_chunk // chunk))
    return Plan(code, fold, devices, chunk, steps)


def _arrays(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield from (var.aval for var in equation.outvars if hasattr(var.aval, "shape"))
        for inner in jaxprs_in_params(equation.params):
            yield from _arrays(inner)


@functools.lru_cache(maxsize=256)
def _best_chunk(code: Code, sizes: _Sizes) -> int:
    with settings(code.double):
        words = jax.ShapeDtypeStruct((_PROBE, 2), np.uint32)
        batched = jax.make_jaxpr(jax.vmap(code.evaluate, (0, None)))(words, code.inputs)
    own, shared = 1, 0
    for array in (*batched.in_avals, *_arrays(batched.jaxpr)):
        size = math.prod(array.shape) * array.dtype.itemsize
        if size % _PROBE:
            shared = max(shared, size)
        else:
            own = max(own, size // _PROBE)
    # Work on shared arrays, such as factorising a fixed X, is repeated for each chunk.
    room = max(sizes.array_bytes, min(8 * shared, _ACCELERATOR.array_bytes))
    return min(sizes.longest_chunk, 2 ** max(0, (room // own).bit_length() - 1))


def _share(plan: Plan, device: Any, inputs: Any, stream: Array, first: Array, count: Array) -> Any:
    """One device's part of `count` replicates: `(steps, 1, chunk, ...)` draws, or a summary."""
    code, fold, devices, chunk, steps = plan
    stride = chunk * len(devices)

    def step(i: Array, state: Any) -> Any:
        start = i * stride + jnp.uint32(device) * chunk
        offsets = start + lax.iota(np.uint32, chunk)
        words = materialised(lambda offsets: key_words(stream, first, offsets), offsets)
        outputs = jax.vmap(code.evaluate, (0, None))(words, inputs)
        if fold:
            return fold.merge(state, fold.summarise(outputs, offsets < count))
        return jax.tree.map(
            lambda kept, new: lax.dynamic_update_index_in_dim(kept, new[None], i, 0), state, outputs
        )

    def zeros(leading: tuple[int, ...], like: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(leading + x.shape, x.dtype), like)

    used = (count + (stride - 1)) // stride
    if not fold:
        return lax.fori_loop(np.uint32(0), used, step, zeros((steps, 1, chunk), code.outputs))
    like = jax.eval_shape(fold.summarise, zeros((chunk,), code.outputs), np.ones(chunk, bool))
    summary = lax.fori_loop(np.uint32(0), used, step, zeros((), like))
    return jax.tree.map(lambda x: x[None, None], summary)


@functools.lru_cache(maxsize=256)
def compiled(plan: Plan) -> Callable[..., Any]:
    """The function `(inputs, stream, first, count)` of a block. Results have devices on axis 1."""
    everywhere = plan.replicated
    block: Callable[..., Any] = functools.partial(_share, plan, 0)
    if len(plan.devices) > 1:
        block = jax.shard_map(
            lambda *args: _share(plan, lax.axis_index(_AXIS), *args),
            mesh=everywhere.mesh,
            in_specs=PartitionSpec(),
            out_specs=PartitionSpec(None, _AXIS),
            check_vma=False,  # The check refuses a trial's loops that start from plain zeros.
        )
    with settings(plan.code.double):
        jitted = jax.jit(block, in_shardings=everywhere, out_shardings=everywhere)
        return jitted.lower(plan.code.inputs, KEY_WORDS, KEY_WORDS, np.uint32(0)).compile()
