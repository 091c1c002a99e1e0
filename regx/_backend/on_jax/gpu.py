"""Triton's kernels on JAX's arrays, eagerly and under jit.

A kernel is a Python callback that has no derivative, cannot be exported and runs on one card. So
traced code holds both versions of a pass, and each transformation takes the one that it can use.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import mlir

from .. import passes as portable_passes
from ..dispatch import is_numpy
from ..gpu import Card, GpuBackend, passes
from ..gpu.launch import Launch, Operands
from ..records import Array, first_leaf, leaves, tree_map
from .blocking import mesh_of
from .compiling import in_device_chunk

LEAST_TRACED = 2**22
"""A callback keeps a program out of JAX's disk cache, which only this many numbers repay."""

_COMPOUND = (passes.shift_and_products, passes.segment_products)
"""In traced code, the portable versions of these reach the kernels through other passes."""

_allowed: ContextVar[bool] = ContextVar("allowed", default=True)


@contextlib.contextmanager
def without_kernels() -> Iterator[None]:
    """Under `vmap`, XLA can fuse the portable passes with the code that makes the data."""
    token = _allowed.set(False)
    try:
        yield
    finally:
        _allowed.reset(token)


@functools.cache
def card_of(device: Any) -> Card | None:
    """One of JAX's devices, if it is a GPU."""
    if device.platform != "gpu":
        return None
    major, _, minor = str(getattr(device, "compute_capability", "")).partition(".")
    capability = (int(major), int(minor)) if major.isdigit() and minor.isdigit() else None
    memory = (device.memory_stats() or {}).get("bytes_limit", 0)
    return Card(device, device.device_kind, capability, getattr(device, "core_count", 1), memory)


def _run(launch: Launch, context: Any, results: Any, operands: Operands) -> None:
    buffers = (*operands, *results)
    addresses = [None if b is None else b.__cuda_array_interface__["data"][0] for b in buffers]
    launch(addresses, context.stream)


def _on_card(*args: Any, function: Callable[..., Any], card: Card, **options: Any) -> Any:
    return function(card, *args, **options)


either_p = Primitive("regx_pass")
either_p.multiple_results = True
either_p.def_impl(lambda *arrays, portable, **_: portable(*arrays))
either_p.def_abstract_eval(lambda *_, types, **params: types)


def lower_portable(context: Any, *arrays: Any, portable: Any, **_: Any) -> Any:
    return mlir.lower_fun(portable, multiple_results=True)(context, *arrays)


def lower_fused(context: Any, *arrays: Any, portable: Any, fused: Any, **_: Any) -> Any:
    # An exported program may run in another process, where the callback does not exist.
    exported = getattr(context.module_context.lowering_parameters, "for_export", True)
    return lower_portable(context, *arrays, portable=portable if exported else fused)


mlir.register_lowering(either_p, lower_portable)
mlir.register_lowering(either_p, lower_fused, platform="cuda")


def _either(fused: Callable[..., Any], portable: Callable[..., Any], args: tuple[Any, ...]) -> Any:
    """`fused(*args)`, but `portable(*args)` under `grad` or `vmap`, for export or on a CPU."""
    arrays, inputs = jax.tree.flatten(tree_map(jnp.asarray, args))
    expected = jax.eval_shape(portable, *args)

    def flat_portable(*arrays: Array) -> list[Array]:
        return jax.tree.leaves(portable(*jax.tree.unflatten(inputs, arrays)))

    def flat_fused(*arrays: Array) -> list[Array]:
        with jax.enable_x64(True):
            results = fused(*jax.tree.unflatten(inputs, arrays))
            return jax.tree.leaves(jax.tree.map(lambda a, b: a.astype(b.dtype), results, expected))

    # Tracing tries the kernels on a small problem now, while the portable pass can still be chosen.
    types = tuple(jax.make_jaxpr(flat_fused)(*arrays).out_avals)
    if [t.shape for t in types] != [t.shape for t in jax.tree.leaves(expected)]:
        raise passes.Unsuited

    @jax.custom_batching.custom_vmap
    def mapped(*arrays: Array) -> list[Array]:
        return either_p.bind(*arrays, fused=flat_fused, portable=flat_portable, types=types)

    @mapped.def_vmap
    def _(size: int, has_axis: list[bool], *arrays: Array) -> tuple[list[Array], list[bool]]:
        axes = [0 if has else None for has in has_axis]
        return jax.vmap(flat_portable, axes, axis_size=size)(*arrays), [True] * len(types)

    whole = jax.custom_jvp(lambda *arrays: mapped(*arrays))
    whole.defjvp(lambda primals, tangents: jax.jvp(flat_portable, primals, tangents))
    return jax.tree.unflatten(jax.tree.structure(expected), whole(*arrays))


class JaxOnGpu(GpuBackend):
    """The part of JAX's backend that serves a GPU."""

    def card(self, array: Array) -> Card | None:
        # A traced array does not know its device.
        devices = array.devices() if self.is_concrete(array) else jax.local_devices()
        return card_of(next(iter(devices)))

    def free_memory(self, like: Array) -> int:
        statistics = self.card(like).device.memory_stats() or {}  # type: ignore[union-attr]
        # The data of a traced fit may not have been made yet.
        used = statistics.get("bytes_in_use", 0) + math.prod(like.shape) * like.dtype.itemsize
        return max(0, statistics.get("bytes_limit", 0) - used)

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))

    def contiguous(self, array: Array) -> Array:
        return array  # A callback is given every array in C order.

    def launch(self, launch: Launch, operands: Operands) -> tuple[Array | None, ...]:
        from jax.experimental.buffer_callback import buffer_callback

        types = launch.allocate(jax.ShapeDtypeStruct)
        return buffer_callback(functools.partial(_run, launch), types)(operands)

    def to_card(self, arrays: Any, card: Card, like: Array) -> Any:
        return jax.device_put(arrays, card.device)

    def add_at(self, terms: Array, codes: Array, count: int) -> Array:
        return jnp.zeros((count, terms.shape[-1]), terms.dtype).at[codes].add(terms)

    def run_fused(
        self, function: Callable[..., Any], card: Card, args: tuple[Any, ...], options: Any
    ) -> Any:
        X = first_leaf(args)
        if self.is_tracked(args):
            # With several cards, `jit` may shard arrays that show no sign of it here.
            alone = jax.device_count() == 1 and mesh_of(args) is None
            mapped = in_device_chunk.value or not _allowed.get()
            if function in _COMPOUND or mapped or not alone or math.prod(X.shape) < LEAST_TRACED:
                return None
            portable = getattr(portable_passes, function.__name__).__wrapped__
            fused = functools.partial(function, card, **options)
            return _either(fused, functools.partial(portable, **options), args)
        if not all(is_numpy(a) or self.on_one_device(a) for a in leaves(args)):
            return None
        to_host = function in passes.SUMS and is_numpy(first_leaf(args[1]))
        with self.eagerly(), jax.enable_x64(True):
            result = self.run(_on_card, args, {"function": function, "card": card, **options})
        if to_host:
            return self.to_host(result)
        # Without x64, JAX cannot compute with float64. The solver takes its products to the host.
        if function is passes.shift_and_products or self.widest_float(None) == jnp.float64:
            return result
        return tree_map(lambda a: a if a.dtype == bool else a.astype(X.dtype), result)
