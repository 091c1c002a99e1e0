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

from ..samplers.rng import key_words, materialised
from .lapack import call_in_slices
from .tracing import KEY_WORDS, Code, settings


class _Sizes(NamedTuple):
    array_bytes: int
    """For a chunk's largest array."""
    longest_chunk: int
    steps: int
    """Chunks in a block, on each device."""


# A CPU is fastest on arrays that stay in cache; an accelerator, on arrays that fill it with work.
_CPU = _Sizes(array_bytes=2**20, longest_chunk=2**11, steps=32)
_ACCELERATOR = _Sizes(array_bytes=2**27, longest_chunk=2**18, steps=4)

# Work on shared arrays, such as factorising a fixed X, is repeated for each chunk. So a chunk's own
# arrays are made this many times as large, even if they then leave the cache.
_OWN_PER_SHARED = 8

_PROBE = 104_729  # A prime: an axis whose length it divides is taken to run over replicates.
_AXIS = "replicates"

_FAST_COMPILE: dict[str, Any] = {"xla_backend_optimization_level": 1}
if jax.__version_info__ < (0, 11):  # The quicker code generator has since been removed.
    _FAST_COMPILE["xla_cpu_use_fusion_emitters"] = False


class Fold(NamedTuple):
    """A summary that is accumulated on the device. All zeros must summarise no replicates."""

    summarise: Callable[[Any, Array], Any]
    """From a chunk's outputs, and a mask of the replicates that count, to a summary."""
    merge: Callable[[Any, Any], Any]
    """Two summaries into one, for JAX arrays and for NumPy arrays."""


class Schedule(NamedTuple):
    code: Code
    fold: Fold | None
    devices: tuple[Any, ...]
    chunk: int
    steps: int
    fast_compile: bool
    """Compile in half the time, for code that runs about a tenth slower."""

    @property
    def block(self) -> int:
        """The most replicates that one call runs."""
        return self.chunk * self.steps * len(self.devices)

    @property
    def replicated(self) -> NamedSharding:
        """The placement of inputs and results: a whole copy on each device."""
        return NamedSharding(Mesh(np.array(self.devices), (_AXIS,)), PartitionSpec())


def schedule(
    code: Code, fold: Fold | None, devices: tuple[Any, ...], chunk: int | None, fast_compile: bool
) -> Schedule:
    """Choose sizes from the code and the kind of device; never from the number of replicates."""
    sizes = _sizes(devices[0])
    shared = max(map(size_of, code.inputs), default=0)
    chunk = chunk or best_chunk(_footprint(code), shared, devices[0])
    steps = max(1, min(sizes.steps, sizes.steps * sizes.longest_chunk // chunk))
    return Schedule(code, fold, devices, chunk, steps, fast_compile and sizes is _CPU)


def best_chunk(own: int, shared: int, device: Any) -> int:
    """From the bytes of a replicate's largest array, and of the largest that all of them share."""
    sizes = _sizes(device)
    room = max(sizes.array_bytes, min(_OWN_PER_SHARED * shared, _ACCELERATOR.array_bytes))
    return min(sizes.longest_chunk, 2 ** max(0, (room // own).bit_length() - 1))


def size_of(array: Any) -> int:
    """The bytes in an array of this shape and dtype."""
    return math.prod(array.shape) * array.dtype.itemsize


def _sizes(device: Any) -> _Sizes:
    return _CPU if device.platform == "cpu" else _ACCELERATOR


def _arrays(jaxpr: Any) -> Iterator[Any]:
    for equation in jaxpr.eqns:
        yield from (var.aval for var in equation.outvars if hasattr(var.aval, "shape"))
        for inner in jaxprs_in_params(equation.params):
            yield from _arrays(inner)


@functools.lru_cache(maxsize=256)
def _footprint(code: Code) -> int:
    """The bytes of the largest array that each replicate has to itself under `vmap`."""
    with settings(code.double):
        words = jax.ShapeDtypeStruct((_PROBE, 2), np.uint32)
        batched = jax.make_jaxpr(jax.vmap(code.evaluate, (0, None)))(words, code.inputs)
    sizes = map(size_of, (words, *_arrays(batched.jaxpr)))
    return max(size // _PROBE for size in sizes if size % _PROBE == 0)


def _share(
    schedule: Schedule, device: Any, inputs: Any, stream: Array, first: Array, count: Array
) -> Any:
    """One device's part of `count` replicates, and whether its assumptions hold.

    The part is `(steps, 1, chunk, ...)` draws, or a summary.
    """
    code, fold, devices, chunk, steps, _ = schedule
    stride = chunk * len(devices)
    evaluate = jax.vmap(code.evaluate, (0, None))
    if devices[0].platform == "cpu":
        evaluate = functools.partial(call_in_slices, evaluate)

    def step(state: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        i, part, _ = state
        offsets = i * stride + jnp.uint32(device) * chunk + lax.iota(np.uint32, chunk)
        words = materialised(lambda offsets: key_words(stream, first, offsets), offsets)
        (outputs, holds), wanted = evaluate(words, inputs), offsets < count
        if fold:
            part = fold.merge(part, fold.summarise(outputs, wanted))
        else:
            part = jax.tree.map(
                lambda old, new: lax.dynamic_update_index_in_dim(old, new[None], i, 0),
                part,
                outputs,
            )
        return i + 1, part, jnp.all(holds | ~wanted)

    def zeros(leading: tuple[int, ...], like: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(leading + x.shape, x.dtype), like)

    if fold:
        like = jax.eval_shape(fold.summarise, zeros((chunk,), code.outputs), np.ones(chunk, bool))
        empty = zeros((), like)
    else:
        empty = zeros((steps, 1, chunk), code.outputs)
    used, start = (count + (stride - 1)) // stride, (jnp.uint32(0), empty, jnp.asarray(True))
    _, part, holds = lax.while_loop(lambda state: (state[0] < used) & state[2], step, start)
    return jax.tree.map(lambda x: x[None, None], part) if fold else part, holds[None, None]


@functools.lru_cache(maxsize=256)
def compiled(schedule: Schedule) -> Callable[..., Any]:
    """The function `(inputs, stream, first, count)` of a block. Results have devices on axis 1."""
    everywhere = schedule.replicated
    block: Callable[..., Any] = functools.partial(_share, schedule, 0)
    if len(schedule.devices) > 1:
        block = jax.shard_map(
            lambda *args: _share(schedule, lax.axis_index(_AXIS), *args),
            mesh=everywhere.mesh,
            in_specs=PartitionSpec(),
            out_specs=PartitionSpec(None, _AXIS),
            check_vma=False,  # The check refuses a trial's loops that start from plain zeros.
        )
    with settings(schedule.code.double):
        jitted = jax.jit(block, in_shardings=everywhere, out_shardings=everywhere)
        lowered = jitted.lower(schedule.code.inputs, KEY_WORDS, KEY_WORDS, np.uint32(0))
        return lowered.compile(_FAST_COMPILE if schedule.fast_compile else None)
