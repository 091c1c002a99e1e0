"""PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import array_api_compat.torch as xp
import numpy as np
import torch

from .portable import Backend
from .records import Array, leaves, tree_map

T = TypeVar("T")


class _Graft(torch.autograd.Function):
    """The value of one tensor with the gradient of another."""

    @staticmethod
    def forward(context: Any, value: Array, carrier: Array) -> Array:
        return value.clone()

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[None, Array]:
        return None, gradient


class TorchBackend(Backend):
    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        if isinstance(values, torch.Tensor):  # `asarray` may cut a tensor from its graph.
            return values.to(device=like.device, dtype=dtype or like.dtype)
        return torch.tensor(values, device=like.device, dtype=dtype or like.dtype)

    def readable(self, array: Array) -> bool:
        return not array.is_meta

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.numpy(force=True)

    def with_derivative(
        self, function: Callable[..., T], smooth: Callable[..., T], *args: Any
    ) -> T:
        with torch.no_grad():
            result = function(*args)
        wanted = any(getattr(leaf, "requires_grad", False) for leaf in leaves(args))
        if not (wanted and torch.is_grad_enabled()):
            return result
        return tree_map(_Graft.apply, result, smooth(result, *args))


BACKEND = TorchBackend(xp)
