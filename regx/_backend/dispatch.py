"""From arrays to the backend that computes with them."""

from __future__ import annotations

import functools
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import array_api_compat as compat
import numpy as np

from .._stored import before_restoring
from .base import Backend
from .records import Array, first_leaf, leaves, tree_map

P = ParamSpec("P")
T = TypeVar("T")

_by_type: dict[type, Backend] = {}

_NUMPY_TYPES = (np.ndarray, np.generic)

_LIBRARIES = {
    "numpy": ("NumPyBackend", "numpy"),
    "jax": ("JaxBackend", "jax.numpy"),
    "torch": ("TorchBackend", "array_api_compat.torch"),
    "cupy": ("CuPyBackend", "array_api_compat.cupy"),
}


def library_name(xp: Any) -> str:
    """The package to which a namespace belongs."""
    return xp.__name__.removeprefix("array_api_compat.").partition(".")[0]


@functools.cache
def backend_for(xp: Any) -> Backend:
    """The backend of a namespace, such as `numpy` or `jax.numpy`."""
    library = library_name(xp)
    if library not in _LIBRARIES:
        return Backend(xp)
    name, module = _LIBRARIES[library]
    if xp is not (standard := importlib.import_module(module)):
        return backend_for(standard)
    return getattr(importlib.import_module(f"{__package__}.on_{library}"), name)(xp)


def _register_pytrees() -> None:
    """If JAX is in use, load its backend, which lets any result be passed to `jit`."""
    if "jax.numpy" in sys.modules:
        backend_for(sys.modules["jax.numpy"])


before_restoring.append(_register_pytrees)


def backend_of(array: Array) -> Backend:
    """The backend of an array, or of the first array in nested tuples."""
    while isinstance(array, tuple):  # `first_leaf`, without the cost of calling it.
        array = array[0]
    try:
        return _by_type[type(array)]
    except KeyError:
        _register_pytrees()
        return _by_type.setdefault(type(array), backend_for(compat.array_namespace(array)))


def namespace(array: Array) -> Any:
    """The array API namespace of an array, or of the first array in nested tuples."""
    return backend_of(array).xp


def kernel(function: Callable[P, T]) -> Callable[P, T]:
    """Run a pure function of arrays in the way that suits the library of its first argument.

    Positional arguments are arrays, numbers, None or tuples of them; keyword arguments are
    hashable options. JAX compiles the function once for each set of shapes and options. On
    every library, matrix products have full precision and 0/0 is NaN without a warning.
    """

    @functools.wraps(function)
    def run(*args: P.args, **options: P.kwargs) -> T:
        return backend_of(args[0]).run(function, args, options)

    return run


def _cupy_device(cupy: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The CuPy device that these arguments ask for or are on, or else None."""
    library = getattr(options.get("xp"), "__name__", "")
    if options.get("device") is not None and library.endswith("cupy"):
        return cupy.cuda.Device(options["device"])
    for value in leaves((*args, *options.values())):
        array = getattr(value, "_template", value)
        if isinstance(array, cupy.ndarray):
            return array.device
    return None


def on_own_device(function: Callable[P, T]) -> Callable[P, T]:
    """Run a function on the GPU of its first array or fit, for work outside a `kernel`.

    CuPy would compute on its current GPU, which may be another. The other libraries need no help.
    """

    @functools.wraps(function)
    def run(*args: P.args, **options: P.kwargs) -> T:
        cupy = sys.modules.get("cupy")
        if cupy is None or (device := _cupy_device(cupy, args, options)) is None:
            return function(*args, **options)
        with device:
            return function(*args, **options)

    return run


def methods_on_own_device(cls: type[T]) -> type[T]:
    """Apply `on_own_device` to each public method and property of a class with a `_template`."""
    for name in [name for name in vars(cls) if not name.startswith("_")]:
        if isinstance(member := vars(cls)[name], types.FunctionType):
            setattr(cls, name, on_own_device(member))
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(on_own_device(member.fget)))
    return cls


def is_numpy(array: Array) -> bool:
    """Whether this is a NumPy array or scalar."""
    return isinstance(array, _NUMPY_TYPES)


def to_device(arrays: T, like: Array) -> T:
    """Nested tuples of arrays, with those of NumPy moved to the library and device of `like`."""
    if is_numpy(like):
        return arrays
    backend = backend_of(like)
    return tree_map(lambda a: backend.from_host(a, like) if is_numpy(a) else a, arrays)


def row_map(function: Callable[P, T]) -> Callable[P, T]:
    """A `kernel` that runs where the rows (its first argument) are. Others may be on the host."""

    @functools.wraps(function)
    def run(*args: P.args, **options: P.kwargs) -> T:
        backend = backend_of(args[0])
        there = args if backend.xp is np else to_device(args, first_leaf(args))
        return backend.run(function, there, options)

    return run


def row_reduction(function: Callable[P, T]) -> Callable[P, T]:
    """A `row_map` whose result is small, and goes to the host if the second argument is there."""
    on_device = row_map(function)

    @functools.wraps(function)
    def run(*args: P.args, **options: P.kwargs) -> T:
        backend = backend_of(args[0])
        if backend.xp is np:
            return backend.run(function, args, options)
        if not is_numpy(first_leaf(args[1])) or backend.is_tracked(args):
            return on_device(*args, **options)
        with backend.eagerly():
            return backend.to_host(on_device(*args, **options))

    return run
