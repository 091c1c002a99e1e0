"""PyTorch's backend."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from ..base import amended
from ..blocking import ACCELERATOR, Sizes
from ..dispatch import to_device
from ..gpu import Card, GpuBackend
from ..gpu.launch import Launch, Operands
from ..records import Array, first_leaf, leaves, tree_map
from .precision import full_precision
from .transforms import call_unwrapped, graft, is_differentiated, is_transforming

T = TypeVar("T")

_CPU = Sizes(block=2**20, chunk=2**20, most_rows=2**16)

_PLAIN = (torch.Tensor, torch.nn.Parameter)
"""Other subclasses, such as distributed and fake tensors, may have no memory of their own."""


@functools.cache
def _card(device: Any) -> Card:
    found = torch.cuda.get_device_properties(device)
    capability = None if torch.version.hip else (found.major, found.minor)
    return Card(device, found.name, capability, found.multi_processor_count, found.total_memory)


def _unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    return x.unbind(axis)


class TorchBackend(GpuBackend):
    def __init__(self, xp: Any) -> None:
        # `vmap` has no rule for `moveaxis`, which array-api-compat's `unstack` calls too.
        xp = amended(xp, moveaxis=torch.movedim, unstack=_unstack)
        # Its `broadcast_arrays` imports SymPy, which takes over a second.
        super().__init__(amended(xp, broadcast_arrays=torch.broadcast_tensors))

    def card(self, array: Array) -> Card | None:
        return _card(array.device) if type(array) in _PLAIN and array.is_cuda else None

    def free_memory(self, like: Array) -> int:
        cuda, device = torch.cuda, like.device
        cached = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return cuda.mem_get_info(device)[0] + cached

    def strides(self, array: Array) -> tuple[int, ...]:
        return array.stride()

    def contiguous(self, array: Array) -> Array:
        return array.contiguous()

    def launch(self, launch: Launch, operands: Operands) -> tuple[Array | None, ...]:
        X = operands.X
        results = launch.allocate(
            lambda shape, name: X.new_empty(shape, dtype=getattr(torch, name))
        )
        addresses = [None if array is None else array.data_ptr() for array in (*operands, *results)]
        with torch.cuda.device(X.device):  # Triton compiles and launches for the current device.
            launch(addresses, torch.cuda.current_stream().cuda_stream)
        return results

    def add_at(self, terms: Array, codes: Array, count: int) -> Array:
        return terms.new_zeros((count, terms.shape[-1])).index_add(0, codes, terms)

    def scatter_min(self, start: Array, index: Array, values: Array) -> Array:
        return start.scatter_reduce(0, index, values, "amin")

    def run_fused(
        self, function: Callable[..., Any], card: Card, args: tuple[Any, ...], options: Any
    ) -> Any:
        # A kernel reads memory, and knows nothing of derivatives or of a pending negation.
        tensors = [a for a in leaves(args) if isinstance(a, torch.Tensor)]
        opaque = any(type(a) not in _PLAIN or a.is_neg() for a in tensors)
        if opaque or self.is_tracked(args) or torch.compiler.is_compiling():
            return None
        return super().run_fused(function, card, args, options)

    def run(self, function: Callable[..., T], args: tuple[Any, ...], options: dict[str, Any]) -> T:
        with full_precision(first_leaf(args).device.type):
            return super().run(function, args, options)

    def sizes(self, like: Array) -> Sizes:
        return _CPU if like.is_cpu else ACCELERATOR

    def convert(self, array: Array, dtype: Any, device: Any) -> Array:
        if isinstance(array, torch.Tensor):  # `asarray` may cut a tensor from its graph.
            return array.to(device=device, dtype=dtype)
        if isinstance(array, np.ndarray):  # PyTorch has no negative strides.
            array = np.asarray(array, order="C")
        return torch.tensor(array, device=device, dtype=dtype)

    def widest_float(self, device: Any) -> Any:
        return torch.float32 if str(device).startswith("mps") else torch.float64

    def is_concrete(self, array: Array) -> bool:
        return not array.is_meta and not is_transforming()

    def may_keep(self, result: Array) -> bool:
        # Otherwise it may lack a gradient that is wanted later.
        return torch.is_grad_enabled() and not is_transforming()

    def read_only(self, array: Array) -> Array:
        return array.clone()

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.numpy(force=True)

    def from_host(self, array: np.ndarray, like: Array) -> Array:
        return torch.from_numpy(np.array(array, order="C")).to(like.device)

    def while_any(self, live: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        # The meta device has no values, and one step gives the shapes.
        return step(state) if first_leaf(state).is_meta else super().while_any(live, step, state)

    def is_tracked(self, arrays: Any) -> bool:
        return is_transforming() or any(map(is_differentiated, leaves(arrays)))

    def with_derivative(
        self, function: Callable[..., T], smooth: Callable[..., T], *args: Any
    ) -> T:
        if not any(map(is_differentiated, leaves(args))):
            return function(*args)
        constants = tree_map(lambda a: a.detach() if isinstance(a, torch.Tensor) else a, args)
        result = to_device(function(*constants), first_leaf(args))
        return tree_map(graft, result, smooth(result, *args))

    def batched(self, function: Callable[[Any], T], arrays: Any) -> T:
        return call_unwrapped(function, arrays) if is_transforming() else function(arrays)

    def columns(self, parts: Sequence[tuple[Array, Array]], *, constant: bool) -> Array:
        if self.is_tracked(tuple(parts)):
            return super().columns(parts, constant=constant)
        # Subtracting straight into place saves a copy, but has no derivative.
        rows = np.broadcast_shapes(*(array.shape[:-1] for part in parts for array in part))
        widths = [int(constant), *(shift.shape[-1] for _, shift in parts)]
        out = parts[0][0].new_empty((*rows, sum(widths)))
        ones, *targets = out.split(widths, dim=-1)
        ones.fill_(1)
        for (values, shift), target in zip(parts, targets, strict=True):
            torch.sub(values.expand_as(target), shift, out=target)
        return out

    def on_host(self, array: Array) -> bool:
        return array.is_cpu and not is_transforming()

    def count(self, flags: Array) -> Array:
        return flags.sum(-1)  # In PyTorch 2.8, `vmap` has no rule for `count_nonzero`.

    def cholesky(self, G: Array) -> tuple[Array, Array]:
        if self.is_short_batch(G):
            return super().cholesky(G)
        R, failure = torch.linalg.cholesky_ex(G, upper=True)
        R_inv = torch.linalg.solve_triangular(R, self.eye(G.shape[-1], G), upper=True)
        return R, torch.where(failure[..., None, None] == 0, R_inv, torch.nan)
