"""Where a fit computes, and handing its results back to the caller's library and device.

Arrays on a CPU are read in place as NumPy's, and tiny ones are copied from a GPU. Larger ones stay
on their device, though the algebra of one problem is still done on the host. A fit remembers
where its data came from by an empty array of that library, device and dtype, called `template`.
"""

from __future__ import annotations

import contextlib
import math
from typing import Any, TypeVar

import numpy as np

from .._backend import Array, backend_of, is_numpy, leaves, tree_map
from .._backend.records import map_arrays

T = TypeVar("T")

MOST_FETCHED = 2**16
"""Up to this many numbers, copying from a GPU takes less time than the launches of one pass."""


def is_cheap_on_host(arrays: tuple[Any, ...], *, single: bool) -> bool:
    """Whether these arrays are best read as NumPy's. Only a `single` problem is worth a copy."""
    found = [array for array in leaves(arrays) if not is_numpy(array)]
    if not found:
        return True
    backend = backend_of(found[0])
    if backend.most_host_columns < 0 or backend.is_tracked(tuple(found)):
        return False
    if all(map(backend.on_host, found)):
        return True
    tiny = single and sum(math.prod(array.shape) for array in leaves(arrays)) <= MOST_FETCHED
    return tiny and all(backend.is_concrete(a) and backend.on_one_device(a) for a in found)


def to_host(arrays: T) -> T:
    """Nested tuples of concrete arrays as NumPy's, in place where they are on a CPU."""
    return tree_map(lambda array: backend_of(array).to_numpy(array), arrays)


def template_of(array: Array, batch: tuple[int, ...] = (), dtype: Any = None) -> Array | None:
    """The template for data like `array`; None for NumPy. Its batch axes let `vmap` map a fit."""
    if array is None or is_numpy(array):
        return None
    backend = backend_of(array)
    dtype = dtype or f"float{backend.xp.finfo(array.dtype).bits}"
    with backend.eagerly() if backend.is_concrete(array) else contextlib.nullcontext():
        return backend.from_host(np.empty((*batch, 0), dtype), array)


def hand_back(result: T, template: Array | None) -> T:
    """An array or a record, with what is NumPy's moved to the caller's library and device."""
    if template is None:
        return result
    backend = backend_of(template)
    return map_arrays(lambda a: backend.from_host(a, template) if is_numpy(a) else a, result)
