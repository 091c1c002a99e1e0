"""PyTorch."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch

from .base import Backend
from .blocking import ACCELERATOR, Sizes
from .records import Array, first_leaf, leaves, tree_map

T = TypeVar("T")

_CPU = Sizes(block=2**20, chunk=2**20, most_rows=2**16)


class _Graft(torch.autograd.Function):
    """The value of one tensor with the gradient of another."""

    @staticmethod
    def forward(context: Any, value: Array, carrier: Array) -> Array:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[None, Array]:
        return None, gradient


def _graft(value: Array, carrier: Array) -> Array:
    return _Graft.apply(value, carrier) if carrier.requires_grad else value


@contextlib.contextmanager
def _full_precision(device: str) -> Iterator[None]:
    """Suspend the two settings that let float32 matrix products run at lower precision."""
    matmul = (torch.backends.cuda if device == "cuda" else torch.backends.mkldnn).matmul
    with contextlib.ExitStack() as stack:
        if (chosen := matmul.fp32_precision) in ("tf32", "bf16"):
            stack.callback(setattr, matmul, "fp32_precision", chosen)
            matmul.fp32_precision = "ieee"
        if device != "meta" and torch.is_autocast_enabled(device):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield


class TorchBackend(Backend):
    def run(self, function: Callable[..., T], args: tuple[Any, ...], options: dict[str, Any]) -> T:
        with _full_precision(first_leaf(args).device.type):
            return function(*args, **options)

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
        return not array.is_meta

    def may_keep(self, result: Array) -> bool:
        return torch.is_grad_enabled()  # Otherwise it may lack a gradient that is wanted later.

    def read_only(self, array: Array) -> Array:
        return array.clone()

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.numpy(force=True)

    def from_host(self, array: np.ndarray, like: Array) -> Array:
        return torch.from_numpy(np.array(array, order="C")).to(like.device)

    def is_tracked(self, arrays: Any) -> bool:
        wanted = any(getattr(leaf, "requires_grad", False) for leaf in leaves(arrays))
        return wanted and torch.is_grad_enabled()

    def with_derivative(
        self, function: Callable[..., T], smooth: Callable[..., T], *args: Any
    ) -> T:
        with torch.no_grad():
            result = function(*args)
        if not self.is_tracked(args):
            return result
        return tree_map(_graft, result, smooth(result, *args))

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
        return array.is_cpu

    def scatter(self, values: Array, factors: Array, codes: Array, count: int) -> Array:
        total = values.new_zeros((count, values.shape[-1]))
        return total.index_add(0, codes, values * factors[:, None])

    def cholesky(self, G: Array) -> tuple[Array, Array]:
        R, failure = torch.linalg.cholesky_ex(G, upper=True)
        R_inv = torch.linalg.solve_triangular(R, self.eye(G.shape[-1], G), upper=True)
        return R, torch.where(failure[..., None, None] == 0, R_inv, torch.nan)
