"""How replicates are laid out on the devices, and the function that runs a block of them.

A chunk is the replicates that one device holds at once, under `vmap`. A block is what one call
runs: a loop over chunks on every device, which are dealt out in turn. Their sizes depend on the
computation and on the device, and never on the number of replicates.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, jaxpr_as_fun
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..._backend.on_jax.compiling import in_device_chunk
from ..samplers.rng import key_words
from .jaxprs import equations
from .lapack import in_slices
from .tracing import KEY_WORDS, Computation


class ChunkLimits(NamedTuple):
    array_bytes: int
    """For a chunk's largest array."""
    replicates: int
    result_bytes: int
    """For the draws that a block returns."""


# A CPU is fastest on arrays that stay in cache; an accelerator, on arrays that fill it with work.
_CPU = ChunkLimits(array_bytes=2**20, replicates=2**11, result_bytes=2**27)
_LARGEST_ARRAY = 2**30
_ARRAYS_IN_MEMORY = 48  # A card has room for this many of a chunk's largest arrays.
_ASSUMED_MEMORY = 2**33  # Of a card that does not report its own.
_STEPS = 32  # Chunks in a block, on each device.

# Work on shared arrays, such as factorising a fixed X, is repeated for each chunk. So a chunk's own
# arrays are made this many times as large, even if they then leave the cache.
_OWN_PER_SHARED = 8

_AXIS = "replicates"


def _added(a: Any, b: Any) -> Any:
    return jax.tree.map(operator.add, a, b)


class Fold(NamedTuple):
    """A summary that is accumulated on the device. All zeros must summarise no replicates."""

    summarise: Callable[[Any, Array], Any]
    """From a chunk's outputs, and a mask of the replicates that count, to a summary."""
    merge: Callable[[Any, Any], Any] = _added
    """Two summaries into one, for JAX arrays and for NumPy arrays."""


class Job(NamedTuple):
    """What is to be compiled."""

    code: Computation
    fold: Fold | None
    devices: tuple[Any, ...]
    chunk: int | None

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def replicated(self) -> NamedSharding:
        """The placement of inputs and results: a whole copy on each device."""
        return NamedSharding(Mesh(np.array(self.devices), (_AXIS,)), PartitionSpec())


class Schedule(NamedTuple):
    job: Job
    chunk: int
    steps: int
    batched: ClosedJaxpr
    """The computation for a chunk of keys."""

    @property
    def block(self) -> int:
        """The most replicates that one call runs."""
        return self.chunk * self.steps * len(self.job.devices)


def size_of(array: Any) -> int:
    """The bytes in an array of this shape and dtype."""
    return math.prod(array.shape) * array.dtype.itemsize if hasattr(array, "shape") else 0


def chunk_limits(device: Any) -> ChunkLimits:
    """The limits for a kind of device. Those of a card grow with its memory."""
    if device.platform == "cpu":
        return _CPU
    memory = (device.memory_stats() or {}).get("bytes_limit") or _ASSUMED_MEMORY
    array_bytes = min(_LARGEST_ARRAY, _power_of_two(memory // _ARRAYS_IN_MEMORY))
    return ChunkLimits(array_bytes, 2**20, array_bytes)


def job_limits(job: Job) -> ChunkLimits:
    """Those of the smallest device. A process can ask only its own."""
    local = [d for d in job.devices if d.process_index == jax.process_index()]
    return min(map(chunk_limits, local or jax.local_devices()))


def _power_of_two(most: int) -> int:
    return 2 ** max(0, most.bit_length() - 1)


def _largest_array(jaxpr: Jaxpr) -> int:
    return max((size_of(v.aval) for e in equations(jaxpr) for v in e.outvars), default=0)


def _largest_simulated(jaxpr: Jaxpr) -> int:
    """The bytes of the largest array that depends on the key, leaving out those inside calls."""
    simulated = {jaxpr.invars[0]}
    for equation in jaxpr.eqns:
        if any(not isinstance(v, Literal) and v in simulated for v in equation.invars):
            simulated.update(equation.outvars)
    return max(size_of(variable.aval) for variable in simulated)


def schedule(job: Job, limits: ChunkLimits) -> Schedule:
    """Choose the sizes, and trace the computation for a chunk."""
    code = job.code

    def for_chunk(chunk: int) -> ClosedJaxpr:
        words = jax.ShapeDtypeStruct((chunk, *KEY_WORDS.shape), KEY_WORDS.dtype)
        with in_device_chunk(not job.on_cpu):
            return jax.make_jaxpr(jax.vmap(code.evaluate, (0, None)))(words, code.inputs)

    shared = max(map(size_of, code.inputs), default=0)
    room = max(limits.array_bytes, min(_OWN_PER_SHARED * shared, limits.result_bytes))
    fitting = _power_of_two(room // _largest_simulated(code.jaxpr))
    batched = for_chunk(chunk := job.chunk or min(limits.replicates, fitting))
    # Only the batched trace shows which of the arrays inside a call each replicate has to itself.
    largest = _largest_array(batched.jaxpr)
    if not job.chunk and chunk > 1 and largest > 2 * max(room, _largest_array(code.jaxpr)):
        batched = for_chunk(chunk := _power_of_two(chunk * room // largest))

    # Offsets have 32 bits, and float32 counts exactly up to 2**24.
    most = min(_STEPS * limits.replicates, 2**31 // len(job.devices))
    if not job.fold:
        each = sum(map(size_of, jax.tree.leaves(code.outputs))) * len(job.devices)
        most = min(most, limits.result_bytes // max(each, 1))
    elif not code.double:
        most = min(most, 2**24)
    steps = max(1, min(_STEPS, most // chunk))
    return Schedule(job, chunk, steps, in_slices(batched) if job.on_cpu else batched)


def _share(
    schedule: Schedule, device: Any, inputs: Any, stream: Array, first: Array, count: Array
) -> Any:
    """One device's part of `count` replicates, and whether its assumptions hold.

    The part is `(steps, 1, chunk, ...)` draws, or a summary. A failed assumption ends it early.
    """
    (code, fold, devices, _), chunk, steps, batched = schedule
    stride = chunk * len(devices)

    def step(state: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
        i, part, _ = state
        offsets = i * stride + jnp.uint32(device) * chunk + lax.iota(np.uint32, chunk)
        *flat, holds = jaxpr_as_fun(batched)(key_words(stream, first, offsets), *inputs)
        outputs = jax.tree.unflatten(jax.tree.structure(code.outputs), flat)
        wanted = offsets < count
        if fold:
            part = fold.merge(part, summarise(outputs, wanted))
        else:
            put = functools.partial(lax.dynamic_update_index_in_dim, index=i, axis=0)
            part = jax.tree.map(lambda old, new: put(old, new[None]), part, outputs)
        return i + 1, part, jnp.all(holds | ~wanted)

    def zeros(leading: tuple[int, ...], like: Any) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(leading + x.shape, x.dtype), like)

    if fold:
        summarise = jax.jit(lambda *args: fold.summarise(*args))  # Traced once for both uses.
        empty = zeros((), jax.eval_shape(summarise, *fold_inputs(code, chunk)))
    else:
        empty = zeros((steps, 1, chunk), code.outputs)
    used, start = (count + (stride - 1)) // stride, (jnp.uint32(0), empty, jnp.asarray(True))
    _, part, holds = lax.while_loop(lambda state: (state[0] < used) & state[2], step, start)
    return jax.tree.map(lambda x: x[None, None], part) if fold else part, holds[None, None]


def fold_inputs(code: Computation, chunk: int) -> tuple[Any, Any]:
    """The types of the arguments of `Fold.summarise`."""
    outputs = jax.tree.map(lambda x: jax.ShapeDtypeStruct((chunk, *x.shape), x.dtype), code.outputs)
    return outputs, jax.ShapeDtypeStruct((chunk,), bool)


def lowered(schedule: Schedule) -> jax.stages.Lowered:
    """The function `(inputs, stream, first, count)` of a block.

    It returns the draws `(block, ...)` or each device's summary, and whether assumptions hold.
    """
    job = schedule.job
    shares: Callable[..., Any] = functools.partial(_share, schedule, 0)
    if len(job.devices) > 1:
        shares = jax.shard_map(
            lambda *args: _share(schedule, lax.axis_index(_AXIS), *args),
            mesh=job.replicated.mesh,
            in_specs=PartitionSpec(),
            out_specs=PartitionSpec(None, _AXIS),
            check_vma=False,  # The check refuses a trial's loops that start from plain zeros.
        )

    def block(*args: Any) -> Any:
        parts, holds = shares(*args)
        if job.fold:
            return jax.tree.map(lambda x: x[0], parts), holds
        return jax.tree.map(lambda x: x.reshape(schedule.block, *x.shape[3:]), parts), holds

    jitted = jax.jit(block, in_shardings=job.replicated, out_shardings=job.replicated)
    return jitted.lower(job.code.inputs, KEY_WORDS, KEY_WORDS, np.uint32(0))
