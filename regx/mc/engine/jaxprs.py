"""Reading a traced computation: its equations, and a digest that is the same in any process.

Lowering a trial takes longer than tracing it. So compiled code is found by this digest, and a
trial that was compiled before is never lowered.
"""

from __future__ import annotations

import hashlib
import re
import weakref
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import (
    ClosedJaxpr,
    Jaxpr,
    JaxprEqn,
    Literal,
    Primitive,
    jaxprs_in_params,
    primitives,
)

from ..._backend.on_jax.compiling import is_key, is_own

# The operations whose equations say all that they do. Callbacks, foreign functions, batching rules
# and other libraries' primitives run code that no equation shows.
_TRANSPARENT = {
    primitive.name
    for module in (primitives, jax.lax, jax.lax.linalg)
    for primitive in vars(module).values()
    if isinstance(primitive, Primitive)
} | {"random_clone", "random_unwrap", "random_wrap", "platform_index", "reshard"}

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")


class Digest(NamedTuple):
    text: str
    hidden: frozenset[str]
    """The operations that depend on more than the digest covers."""


_digests = weakref.WeakKeyDictionary[Jaxpr, Digest]()


def equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    """Every equation, with those inside calls, loops and branches."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def digest(jaxpr: Jaxpr) -> Digest:
    """A digest of the operations, their options, their types and the constants inside them."""
    if known := _digests.get(jaxpr):
        return known
    numbers: dict[Any, int] = {}
    hidden: set[str] = set()

    def name(variable: Any) -> Any:
        if isinstance(variable, Literal):
            return str(variable.aval), describe(variable.val)
        if variable in numbers:
            return numbers[variable]
        numbers[variable] = len(numbers)
        return str(variable.aval)

    lines: list[Any] = [list(map(name, jaxpr.constvars)), list(map(name, jaxpr.invars))]
    for equation in jaxpr.eqns:
        operation, variables = equation.primitive.name, (*equation.invars, *equation.outvars)
        lines.append((operation, describe(equation.params), *map(name, variables)))
        inside = set().union(*(digest(j).hidden for j in jaxprs_in_params(equation.params)))
        # regx's own batching rules and callbacks change only with regx. Such a callback still
        # shows as its `buffer_callback` for the CPU, which keeps the code off the disk.
        hidden |= inside - {"custom_vmap_call", "pure_callback"} if is_own(equation) else inside
        if operation not in _TRANSPARENT and not _is_numpy_operation(equation.params.get("_prim")):
            hidden.add(operation)
    lines.append(list(map(name, jaxpr.outvars)))
    found = Digest(hashlib.sha256(repr(lines).encode()).hexdigest(), frozenset(hidden))
    return _digests.setdefault(jaxpr, found)


def _is_numpy_operation(value: Any) -> bool:
    """Whether this is a function of `jax.numpy` as an object with options, as from JAX 0.12."""
    return type(value).__module__.startswith("jax._src.numpy.") and hasattr(value, "params")


def describe(value: Any) -> Any:
    """Plain values that stand for a constant, or for an option of an equation."""
    if isinstance(value, Jaxpr | ClosedJaxpr):
        inner = value if isinstance(value, Jaxpr) else value.jaxpr
        return digest(inner).text, describe(list(getattr(value, "consts", ())))
    if isinstance(value, Mapping):
        return [(name, describe(value[name])) for name in sorted(value)]
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if isinstance(value, set | frozenset):
        return sorted(map(repr, value))
    if not isinstance(value, type) and hasattr(value, "__array__"):
        array = np.asarray(jax.random.key_data(value) if is_key(value) else value)
        return str(value.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    if _is_numpy_operation(value):
        return type(value).__name__, describe(value.params)
    if callable(value) and not isinstance(value, type):
        return type(value).__name__  # A derivative's rule, or part of a hidden operation.
    return _ADDRESS.sub("", repr(value))
