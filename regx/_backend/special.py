"""What special functions need of a library: SciPy on the host, and a plan for many small steps."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import array_api_compat as compat

from .dispatch import backend_of
from .records import Array

# Up to about this many values, launching a GPU kernel on a few terms of each costs more than
# running it; and sixteen terms of each still take only 8 MB.
_LAUNCH_BOUND_SIZE = 2**16


@functools.cache
def scipy_special() -> Any:
    """`scipy.special`, imported on first use."""
    return importlib.import_module("scipy.special")


def shares_host_memory(array: Array) -> bool:
    """Whether this is an array of another library that NumPy can read without a copy or a wait."""
    return compat.is_torch_array(array) and array.is_cpu


def as_parameter(value: Array | float, like: Array) -> Array:
    """A number or an array, in the dtype and on the device of `like`."""
    backend = backend_of(like)
    if isinstance(value, int | float):  # Filling, unlike a copy from the host, waits for nothing.
        return backend.xp.full((), float(value), dtype=like.dtype, device=backend.device(like))
    return backend.asarray(value, like)


def terms_at_once(array: Array, terms: int) -> int:
    """How many of an even number of terms to evaluate together, for each element of `array`.

    Laying them all along a new axis saves an eager library calls at the price of memory. XLA
    vectorises a loop of short steps, and not the same steps unrolled.
    """
    if compat.is_jax_array(array):
        return 2
    return terms if math.prod(array.shape) <= _LAUNCH_BOUND_SIZE else 1


def count_if(needed: Array, count: int) -> Array | int:
    """`count`, or 0 if no element is true and finding that out needs no wait for a device."""
    if compat.is_jax_array(needed) or compat.is_numpy_array(needed):
        return count * needed.any()
    return count
