"""A digest of everything that a Python function can read.

A traced trial has the values of its closure and globals built in. It may be reused only while
those are unchanged, and when that cannot be shown the trial is simply traced again.
"""

from __future__ import annotations

import dis
import hashlib
import pickle
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np

# Libraries whose functions depend on their arguments alone, but for the names in _OUTSIDE.
_PURE = {"builtins", "collections", "copyreg", "functools", "itertools", "math", "operator"}
_PURE |= {"_functools", "_operator", "jax", "jaxlib", "numpy", "regx", "scipy"}
_OUTSIDE = {"__import__", "eval", "exec", "globals", "input", "open", "default_rng", "RandomState"}
_OUTSIDE |= {"fromfile", "genfromtxt", "load", "loadmat", "loadtxt", "memmap"}


def snapshot(function: Callable[..., Any]) -> str | None:
    """Digest a function's code, defaults, closure and globals, and whatever those lead to.

    None means that it may read something that cannot be inspected, such as a file.
    """
    digest = hashlib.sha256()
    try:
        _Walker(SimpleNamespace(write=digest.update), protocol=4).dump(function)
    except Exception:  # Pickling calls the objects' own methods, which may raise anything.
        return None
    return digest.hexdigest()


def _is_pure(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _PURE


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _members(owner: Any) -> dict[str, Any]:
    """The attributes of a class or module, less Python's own bookkeeping."""
    members = vars(owner).items()
    return {k: v for k, v in members if not k.startswith("__") or isinstance(v, FunctionType)}


class _Walker(pickle.Pickler):
    """Pickle as a walk over objects, taking code by value. The output is hashed, never loaded."""

    def reducer_override(self, obj: Any) -> Any:
        contents = self._contents(obj)
        # Passed as state, the contents may refer back to the object.
        return NotImplemented if contents is None else (list, (), contents)

    def _contents(self, obj: Any) -> Any:
        """What stands for an object, or None where pickle's own treatment will do."""
        if isinstance(obj, FunctionType):
            return self._function(obj)
        if isinstance(obj, CodeType):
            return obj.co_code, obj.co_consts, obj.co_names, obj.co_varnames, obj.co_freevars
        if isinstance(obj, ModuleType):
            return obj.__name__, _is_pure(obj.__name__) or _members(obj)
        if isinstance(obj, type):
            return None if _is_pure(obj.__module__) else (obj.__bases__, _members(obj))
        if isinstance(obj, jax.stages.Wrapped):
            return (obj.__wrapped__,)  # type: ignore[attr-defined]
        foreign = isinstance(obj, BuiltinFunctionType) and not _is_pure(
            obj.__module__ or type(obj.__self__).__module__
        )
        # Pickle would take a memoised function by its name alone, without its code or its results.
        foreign |= hasattr(type(obj), "cache_info") and not _is_pure(obj.__module__)
        if foreign or isinstance(obj, np.random.Generator | np.random.RandomState):
            raise pickle.PicklingError(f"{obj!r} has a state of its own")
        return None

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        bound = function.__code__, cells, function.__defaults__, function.__kwdefaults__
        if _is_pure(function.__globals__.get("__name__")):
            return function.__qualname__, bound
        found = []
        for step in _instructions(function.__code__):
            if step.opcode in dis.hasname and step.argval in _OUTSIDE:
                raise pickle.PicklingError(f"{step.argval} reads from outside")
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                found.append(function.__globals__.get(step.argval))
            elif step.opname == "IMPORT_NAME":
                found.append(sys.modules[step.argval])
        return bound, found, vars(function)
