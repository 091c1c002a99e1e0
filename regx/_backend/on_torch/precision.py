"""Matrix products at full precision, whatever the user has set, and with no change to a setting.

The setting for TF32 belongs to the whole process, and PyTorch does not say whether its value is
explicit or inherited. So it could neither be changed safely nor be restored exactly.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from ..records import Array

_PRODUCTS = {"matmul", "__matmul__", "tensordot", "linalg_vecdot", "linalg_solve_triangular"}


def _is_reduced(device: str) -> bool:
    """Whether float32 matrices on this kind of device are multiplied with fewer digits."""
    if device not in ("cuda", "cpu"):
        return False
    try:
        settings = torch.backends.cuda if device == "cuda" else torch.backends.mkldnn
        return settings.matmul.fp32_precision in ("tf32", "bf16")
    except AttributeError:  # PyTorch 2.8 has one setting for all devices.
        return torch.get_float32_matmul_precision() != "highest"


def _is_narrow(value: Array) -> bool:
    return getattr(value, "dtype", None) is torch.float32


class _WideProducts(torch.overrides.TorchFunctionMode):
    """In this thread, products of float32 matrices are formed in float64 and then rounded."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _PRODUCTS and all(map(_is_narrow, args[:2])):
            return func(args[0].double(), args[1].double(), *args[2:], **kwargs or {}).float()
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def full_precision(device: str) -> Iterator[None]:
    """Keep TF32, bfloat16 and autocast away from the matrix products on a kind of device."""
    with contextlib.ExitStack() as stack:
        if _is_reduced(device):
            stack.enter_context(_WideProducts())
        if device != "meta" and torch.is_autocast_enabled(device):
            stack.enter_context(torch.autocast(device, enabled=False))
        yield
