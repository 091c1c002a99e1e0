"""A function of one key, traced into a computation whose data are inputs and not constants."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import operator
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, errors
from jax.extend.core import ClosedJaxpr, Jaxpr, jaxpr_as_fun

from ..._backend.on_jax.assumptions import allow_assumptions, safe_if_false
from ..._backend.on_jax.compiling import is_key, trace_version
from ..samplers.rng import key_of
from .jaxprs import describe, digest
from .keys import require_distinct_keys
from .randomness import GeneratorWatch

KEY_WORDS = jax.ShapeDtypeStruct((2,), np.uint32)
_SAMPLED = 4  # Replicates whose results identify a trial with a callback.

_FIXED = "A grid's floats count as simulated too: give such a value as an int or a string"
_REMEDIES: dict[type[Exception], str] = {
    errors.TracerArrayConversionError: (
        "passes a simulated value to NumPy or SciPy. Use jax.numpy, jax.scipy and the samplers "
        "of regx.mc in their place, and index with it only into JAX arrays"
    ),
    errors.TracerBoolConversionError: (
        "uses a simulated value in `if`, `while`, `and`, `or` or `not`. Use "
        f"jnp.where(condition, a, b), &, | and ~, or jax.lax.cond. {_FIXED}"
    ),
    errors.NonConcreteBooleanIndexError: (
        "indexes with a simulated mask, which would make a shape random. Keep the shape and use "
        "jnp.where(mask, x, 0), or weights=mask in regx.ols"
    ),
    errors.TracerIntegerConversionError: (
        f"uses a simulated value as a size or a Python index. Index JAX arrays with it. {_FIXED}"
    ),
    errors.ConcretizationTypeError: (
        "turns a simulated value into a Python number, as float(), int(), .item() and the math "
        f"module do. Leave it an array and use jax.numpy. {_FIXED}"
    ),
}


@contextlib.contextmanager
def settings(double: bool) -> Iterator[None]:
    """For this thread and this block, the JAX settings on which results depend."""
    with (
        jax.enable_x64(double),
        jax.threefry_partitionable(True),
        jax.default_matmul_precision("highest"),
    ):
        yield


def retracing() -> contextlib.AbstractContextManager[None]:
    """In this block, jitted helpers and loop bodies read the present values of their globals."""
    return trace_version(uuid.uuid4().hex)


@dataclass(frozen=True)
class Computation:
    """One replicate, without its data. Equal computations compare equal, whatever made them."""

    digest: str
    double: bool
    jaxpr: Jaxpr = field(compare=False)
    keys: list[Array | None] = field(compare=False)
    """For each of its constants, the value if that is a key. Keys have no NumPy form."""
    inputs: list[jax.ShapeDtypeStruct] = field(compare=False)
    outputs: Any = field(compare=False)

    @property
    def hidden(self) -> frozenset[str]:
        """Operations such as callbacks, with which compiled code cannot be used again."""
        return digest(self.jaxpr).hidden

    def evaluate(self, words: Array, inputs: list[Array]) -> tuple[Any, Array]:
        """The outputs for a key's two words, and whether the solver's assumptions hold."""
        rest, structure = iter(inputs), jax.tree.structure(self.outputs)
        constants = [next(rest) if key is None else key for key in self.keys]
        flat = jaxpr_as_fun(ClosedJaxpr(self.jaxpr, constants))(key_of(words), *rest)
        return jax.tree.unflatten(structure, flat[:-1]), flat[-1]


class CallArguments(NamedTuple):
    """Those of `function(key, **traced, **static)`."""

    traced: Mapping[str, Any]
    """Arrays, floats or pytrees of them. New values of the same shapes compile nothing."""
    static: Mapping[str, Any]
    """Hashable values, which may set shapes and steer Python code."""


class TracedCall(NamedTuple):
    """A computation, and its inputs: the arrays it closed over, then its arguments."""

    code: Computation
    inputs: list[Any]
    with_fallbacks: Callable[[], TracedCall]
    """Traces the same call without assumptions, for replicates in which they fail."""

    def fingerprint(self) -> str:
        """A digest of the computation and the data, which is the same in another process."""
        values = list(self.inputs)
        if "pure_callback" in self.code.hidden:  # Only its results say which function it calls.
            with settings(self.code.double):
                words = np.arange(2 * _SAMPLED, dtype=np.uint32).reshape(-1, 2)
                evaluate = jax.jit(self.code.evaluate)
                results = jax.tree.leaves([evaluate(key, self.inputs) for key in words])
            values += [f"{x:.6g}" for result in results for x in np.ravel(result).tolist()]
        hashed = hashlib.sha256(self.code.digest.encode())
        for value in values:
            hashed.update(np.asarray(value).tobytes())
        return hashed.hexdigest()


@dataclass(frozen=True)
class _Signature:
    """All that a trace depends on, of its arguments."""

    structure: Any
    types: tuple[Any, ...]
    exact: tuple[Any, ...]
    static: Mapping[str, Any] = field(compare=False)


_Trace = tuple[Computation, list[np.ndarray]]
"""A computation, and the arrays that it closed over."""


def trace_trial(
    trial: Callable[..., Any],
    calls: Iterable[CallArguments],
    *,
    double: bool,
    through: Callable[..., Any] = operator.call,
) -> Iterator[TracedCall]:
    """Trace a user's function as it is now, once for each set of shapes and static values.

    It is called as `through(trial, key, **arguments)`.
    """
    function, version = functools.partial(through, trial), uuid.uuid4().hex
    watch = GeneratorWatch(trial)

    @functools.cache
    def checked(signature: _Signature, assume: bool, double: bool) -> _Trace:
        def trace(version: str) -> _Trace:
            with trace_version(version):
                return _traced(function, signature, assume, double)

        code, constants = watch.checked(
            lambda: trace(version),
            lambda: trace(uuid.uuid4().hex),
            lambda found: repr((found[0].digest, describe(found[1]))),
        )
        require_distinct_keys(code.jaxpr)
        return code, constants

    return (_call(checked, arguments, double) for arguments in calls)


def trace_pure(function: Callable[..., Any], arguments: CallArguments) -> TracedCall:
    """Trace, in float64, a function that reads only its arguments. Recent traces are kept."""
    return _call(functools.partial(_recently_traced, function), arguments, True)


def _call(
    trace: Callable[..., _Trace], arguments: CallArguments, double: bool, assume: bool = True
) -> TracedCall:
    leaves, structure = jax.tree.flatten(dict(arguments.traced))
    exact = _exactly(tuple(sorted(arguments.static.items())))
    with settings(double):
        signature = _Signature(structure, tuple(map(jax.typeof, leaves)), exact, arguments.static)
        code, constants = trace(signature, assume, double)
    with_fallbacks = functools.partial(_call, trace, arguments, double, False)
    return TracedCall(code, [*constants, *leaves], with_fallbacks)


def _exactly(value: Any) -> Any:
    """A key that tells 1 from True and 1.0, and 0.0 from -0.0, inside tuples too."""
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    return type(value), value.hex() if isinstance(value, float) else value


def _traced(
    function: Callable[..., Any], signature: _Signature, assume: bool, double: bool
) -> _Trace:
    assumed = False

    def replicate(key: Array, traced: dict[str, Any]) -> tuple[Any, Array]:
        nonlocal assumed
        with allow_assumptions(assume) as conditions:
            outputs = function(key, **traced, **signature.static)
        assumed = bool(conditions)
        holds = functools.reduce(jnp.logical_and, map(jnp.all, conditions), jnp.asarray(True))
        return outputs, holds

    key, traced = jax.eval_shape(key_of, KEY_WORDS), signature.structure.unflatten(signature.types)
    try:
        closed, (outputs, _) = jax.make_jaxpr(replicate, return_shape=True)(key, traced)
    except tuple(_REMEDIES) as error:
        remedy = next(text for kind, text in _REMEDIES.items() if isinstance(error, kind))
        raise TypeError(
            f"JAX cannot trace the function: it {remedy}. The traceback above shows the line"
        ) from error
    if assumed and not safe_if_false(closed.jaxpr):
        return _traced(function, signature, False, double)

    keys = [c if is_key(c) else None for c in closed.consts]
    constants = [np.array(c) for c in closed.consts if not is_key(c)]
    types = *map(jax.typeof, constants), *signature.types
    inputs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in types]
    parts = digest(closed.jaxpr).text, describe(keys), str(jax.tree.structure(outputs))
    text = hashlib.sha256(repr(parts).encode()).hexdigest()
    return Computation(text, double, closed.jaxpr, keys, inputs, outputs), constants


_recently_traced = functools.lru_cache(maxsize=32)(_traced)
