"""Bringing a caller's arrays and lists to one library, device and floating dtype."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, Backend, backend_for, backend_of, is_numpy, library_name
from .columns import is_device_array
from .placement import is_cheap_on_host, template_of

_HOST = backend_for(np)
_FLOAT64 = np.dtype(np.float64)


def refuse_sparse(values: Any, name: str) -> None:
    """Raise for a sparse array of any library, naming the method that makes it dense."""
    for method in ("toarray", "todense", "to_dense"):
        # Every PyTorch tensor has the last, and only its layout tells.
        if hasattr(type(values), method) and (
            method != "to_dense" or "sparse" in str(getattr(values, "layout", ""))
        ):
            raise TypeError(f"`{name}` is a sparse array. Pass `{name}.{method}()`.")


def _host_numbers(values: Any, name: str) -> np.ndarray:
    """A list or any kind of NumPy array as a plain array of real numbers."""
    try:
        array = np.asarray(values)
        if array.dtype == object:
            if any(isinstance(value, str | bytes) for value in array.flat):
                raise TypeError("it holds text")
            array = array.astype(np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(
            f"`{name}` must be an array or a rectangular list of numbers, "
            f"but this {type(values).__name__} is not: {error}"
        ) from None
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"`{name}` must hold real numbers, but its dtype is {array.dtype}. Convert it, or "
            "pass a frame, in which text and categories become factors."
        )
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, array)
    return array


def _library_name(array: Array) -> str:
    return library_name(backend_of(array).xp)


def _mixed_libraries(first: str, a: Array, second: str, b: Array) -> TypeError:
    return TypeError(
        f"`{first}` is a {_library_name(a)} array but `{second}` is a {_library_name(b)} array. "
        "Convert one of them, so that both belong to the same library."
    )


def _float_bits(array: Array, name: str) -> int:
    """32 or 64 for a floating array, and 0 for integers and booleans."""
    xp = backend_of(array).xp
    if xp.isdtype(array.dtype, "real floating"):
        return min(max(xp.finfo(array.dtype).bits, 32), 64)
    if xp.isdtype(array.dtype, ("integral", "bool")):
        return 0
    raise TypeError(f"`{name}` must hold real numbers, but its dtype is {array.dtype}.")


def _needs_float64(values: Array, available: bool) -> bool:
    """Whether float32 would spoil these integers, or numbers from a list.

    Where float64 is not `available`, a list's fractions are rounded as that library rounds them.
    """
    backend = backend_of(values)
    xp = backend.xp
    if not backend.is_concrete(values) or values.dtype == xp.bool:
        return False
    if backend.on_host(values):
        values, xp = backend.to_numpy(values), np
    elif backend is not _HOST:
        values = xp.astype(values, xp.float32)
    if xp.any((values >= 2.0**24) | (values <= -(2.0**24))):
        return True
    may_round = available and backend is _HOST
    return may_round and bool(np.any(abs(values - values.astype(np.float32)) > 0))


def _target(arrays: Mapping[str, Array], xp: Any, device: Any) -> tuple[Backend, Any]:
    """The backend and device to compute on. NumPy data may join a traced array, or go to `xp`."""
    foreign = {name: a for name, a in arrays.items() if backend_of(a) is not _HOST}
    if not foreign:
        return (_HOST if xp is None else backend_for(xp)), device
    lead_name, lead = next(iter(foreign.items()))
    backend = backend_of(lead)
    if xp is not None and backend_for(xp) is not backend:
        raise TypeError(
            f"`xp` is {xp.__name__}, but `{lead_name}` is a {_library_name(lead)} array."
        )
    host_may_join = xp is not None or not all(map(backend.is_concrete, foreign.values()))
    for name, array in arrays.items():
        if backend_of(array) is not backend:
            if name in foreign or not host_may_join:
                raise _mixed_libraries(lead_name, lead, name, array)
        elif device is None and backend.device(array) != backend.device(lead):
            raise ValueError(
                f"`{lead_name}` is on {backend.device(lead)} but `{name}` is on "
                f"{backend.device(array)}. Move them to one device."
            )
    return backend, backend.device(lead) if device is None else device


def _can_be_read_in_place(arrays: list[Any]) -> bool:
    """Whether these are arrays on a CPU, of one library and of a dtype that needs no change."""
    first = arrays[0]
    if not is_device_array(first):
        return False
    if any(type(array) is not type(first) or array.dtype != first.dtype for array in arrays):
        return False
    backend = backend_of(first)
    if not is_cheap_on_host(tuple(arrays), single=False):
        return False
    return first.dtype in (backend.xp.float32, backend.widest_float(backend.device(first)))


def to_floats(
    inputs: Mapping[str, Any], xp: Any = None, device: Any = None
) -> tuple[list[Array], Array | None]:
    """The named inputs as arrays of one library, device and floating dtype, and their `template`.

    They are NumPy's if that is faster (see `placement`). The first input is X.

    The dtype is the widest among the floating arrays, and at least float32. Lists and integers
    take it on if it can hold them, and alone they become the widest that the device has.
    """
    given = list(inputs.values())
    if xp is device is None and all(type(a) is np.ndarray and a.dtype == _FLOAT64 for a in given):
        return given, None  # The usual case, in which the checks would outlast a small fit.
    if xp is not None and not hasattr(xp, "asarray"):
        raise TypeError(f"`xp` must be an array module such as jax.numpy; received {xp!r}.")
    for name, values in inputs.items():
        refuse_sparse(values, name)
    if xp is device is None and _can_be_read_in_place(given):
        return list(map(backend_of(given[0]).to_numpy, given)), template_of(given[0])
    typed = {name for name, values in inputs.items() if is_array_api_obj(values)}
    arrays = {
        name: values if is_device_array(values) else _host_numbers(values, name)
        for name, values in inputs.items()
    }
    backend, device = _target({name: a for name, a in arrays.items() if name in typed}, xp, device)
    xp, widest = backend.xp, backend.widest_float(device)

    bits = {name: _float_bits(array, name) for name, array in arrays.items()}
    wide = [name for name in arrays if name in typed and bits[name] == 64]
    narrow = widest != getattr(xp, "float64", None) or any(bits[name] == 32 for name in typed)
    if narrow and not wide:
        untyped = (name for name in arrays if name not in typed or bits[name] == 0)
        wide = [name for name in untyped if _needs_float64(arrays[name], widest != xp.float32)]
    if wide and widest == xp.float32:
        raise TypeError(
            f"`{wide[0]}` needs float64, which is not available here. For JAX, call "
            "jax.config.update('jax_enable_x64', True). Or convert the data to float32 yourself."
        )
    dtype = widest if wide or not narrow else xp.float32
    return _place(list(arrays.values()), backend, dtype, device)


def _place(
    arrays: list[Array], backend: Backend, dtype: Any, device: Any
) -> tuple[list[Array], Array | None]:
    if backend is _HOST:
        return [backend.convert(array, dtype, device) for array in arrays], None
    name = f"float{backend.xp.finfo(dtype).bits}"
    own = [array for array in arrays if not is_numpy(array)]
    if own and device == backend.device(own[0]):
        template = template_of(own[0], dtype=name)
    else:
        with backend.eagerly():
            template = backend.convert(np.empty(0, name), dtype, device)
    single = arrays[0].ndim <= 2 and all(array.ndim <= 1 for array in arrays[1:])
    if not is_cheap_on_host((template, *arrays), single=single):
        return [backend.convert(array, dtype, device) for array in arrays], template

    def on_host(array: Array) -> np.ndarray:
        if is_numpy(array):  # Moving it to another library makes a copy, so this does too.
            return np.array(array, name)
        if backend.xp.isdtype(array.dtype, "real floating") and array.dtype != dtype:
            with backend.eagerly():  # NumPy lacks some narrow dtypes.
                array = backend.convert(array, dtype, backend.device(array))
        return np.asarray(backend.to_numpy(array), name)

    return list(map(on_host, arrays)), template


def beside(values: Any, name: str, like: Array, *, constant: bool = False) -> Array:
    """A later argument in the dtype of a fit's arrays. A `constant` may come from NumPy."""
    if type(values) is np.ndarray and is_numpy(like) and values.dtype == like.dtype == _FLOAT64:
        return values
    refuse_sparse(values, name)
    backend = backend_of(like)
    if not is_device_array(values):
        may_join = constant or backend is _HOST or not backend.is_concrete(like)
        if isinstance(values, np.ndarray) and not may_join:
            raise _mixed_libraries("X", like, name, values)
        values = _host_numbers(values, name)
    elif backend_of(values) is not backend:
        raise _mixed_libraries("X", like, name, values)
    _float_bits(values, name)
    return backend.convert(values, like.dtype, backend.device(like))


def is_tracked(template: Array | None, **arguments: Any) -> bool:
    """Whether a later argument of a fit is traced or has a gradient. Refuse a third library's."""
    if template is None:
        return False
    own = {k: v for k, v in arguments.items() if is_device_array(v)}
    for name, values in own.items():
        if backend_of(values) is not backend_of(template):
            raise _mixed_libraries("X", template, name, values)
    return backend_of(template).is_tracked(tuple(own.values()))
