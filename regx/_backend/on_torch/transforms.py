"""Derivatives and `vmap` for functions that branch on values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._C import _functorch
from torch.autograd import forward_ad

from ..dispatch import to_device
from ..records import Array, first_leaf, leaves, tree_map

T = TypeVar("T")

is_transforming: Callable[[], bool] = torch._C._are_functorch_transforms_active
"""Whether a transformation of `torch.func` is running. Then no tensor's values can be read."""


def is_differentiated(value: Any) -> bool:
    """Whether a derivative of a tensor may be wanted, in either mode and under any `vmap`."""
    if not isinstance(value, torch.Tensor):
        return False
    while _functorch.is_batchedtensor(value):
        value = _functorch.get_unwrapped(value)
    return (
        (value.requires_grad and torch.is_grad_enabled())
        or _functorch.is_gradtrackingtensor(value)
        or forward_ad.unpack_dual(value).tangent is not None
    )


class _Graft(torch.autograd.Function):
    """The value of one tensor with the derivatives of another."""

    generate_vmap_rule = True

    @staticmethod
    def forward(value: Array, carrier: Array) -> Array:
        return value.expand_as(carrier).clone()

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Array) -> None:
        """There is nothing to save."""

    @staticmethod
    def backward(context: Any, gradient: Array) -> tuple[None, Array]:
        return None, gradient

    @staticmethod
    def jvp(context: Any, _: Array, tangent: Array) -> Array:
        return tangent.clone()


def graft(value: Array, carrier: Array) -> Array:
    """`value`, differentiated as `carrier` is."""
    wanted = carrier.is_floating_point() and is_differentiated(carrier)
    return _Graft.apply(value, carrier) if wanted else value


class _Unwrapped(torch.autograd.Function):
    """A call on plain tensors, in which the axis of each `vmap` is a leading batch axis."""

    @staticmethod
    def forward(function: Callable[..., Any], *tensors: Array) -> tuple[Array, ...]:
        return function(*tensors)

    @staticmethod
    def setup_context(context: Any, inputs: Any, output: Any) -> None:
        context.mark_non_differentiable(*output)

    @staticmethod
    def vmap(info: Any, axes: Any, function: Callable[..., Any], *tensors: Array) -> Any:
        pairs = zip(tensors, axes[1:], strict=True)
        results = _Unwrapped.apply(
            function, *(t[None] if a is None else t.movedim(a, 0) for t, a in pairs)
        )
        mapped = [(r, 0) if len(r) == info.batch_size else (r[0], None) for r in results]
        return tuple(zip(*mapped, strict=True))


def _refilled(tree: T, values: Any) -> T:
    remaining = iter(values)
    return tree_map(lambda _: next(remaining), tree)


def call_unwrapped(function: Callable[[Any], T], arrays: Any) -> T:
    """`function(arrays)` with no derivative, for a function that handles batch axes itself."""
    structure: list[T] = []

    def flat(*tensors: Array) -> tuple[Array, ...]:
        structure.append(to_device(function(_refilled(arrays, tensors)), tensors[0]))
        return tuple(leaves(structure[-1]))

    tensors = to_device(arrays, first_leaf(arrays))
    results = _Unwrapped.apply(flat, *(tensor.detach() for tensor in leaves(tensors)))
    return _refilled(structure[-1], results)
