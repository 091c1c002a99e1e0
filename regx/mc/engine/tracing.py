"""A function of one key, traced into a program whose data are inputs and not constants."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import pickle
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, errors
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun

from ..._backend.on_jax.assumptions import allow_assumptions, safe_if_false
from .snapshot import snapshot

KEY_WORDS = jax.ShapeDtypeStruct((2,), np.uint32)

_FIXED = "A grid's floats are traced too: give a value that must be concrete as an int or a string"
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


@dataclass(frozen=True)
class Code:
    """A computation without its data. Equal computations compare equal, whatever made them."""

    digest: str
    double: bool
    evaluate: Callable[[Array, list[Array]], Any] = field(compare=False)
    """From a key's two words and the inputs to one replicate's outputs, and whether they hold."""
    inputs: list[jax.ShapeDtypeStruct] = field(compare=False)
    outputs: Any = field(compare=False)


class TracedCall(NamedTuple):
    """Code, and the values of its inputs: the arrays it closed over, then its arguments."""

    code: Code
    inputs: list[Any]
    with_fallbacks: Callable[[], TracedCall]
    """Traces the same call without assumptions, for replicates whose outputs do not hold."""

    def fingerprint(self) -> str:
        """A digest of the code and the data, which is the same in another process."""
        return _fingerprint(self.code, self.inputs)


_Traced = tuple[Code, list[Any]]
"""Code, and the arrays that it closed over."""


def _fingerprint(code: Code, inputs: list[Any]) -> str:
    digest = hashlib.sha256(code.digest.encode())
    for value in inputs:
        digest.update(np.asarray(value).tobytes())
    return digest.hexdigest()


class Call(NamedTuple):
    """The arguments of `function(key, **traced, **static)`."""

    traced: Mapping[str, Any]
    """Arrays, floats or pytrees of them. New values of the same shapes compile nothing."""
    static: Mapping[str, Any]
    """Hashable values, which may set shapes and steer Python code."""


# JAX caches its traces of jitted helpers and loop bodies, with the globals they read. Under a new
# value of this context it finds none of them.
state_of_function = jax.make_user_context()

# Its trace lives until `jax.clear_caches()`, and so dates the programs that are remembered.
_epoch = jax.jit(lambda: None)


@functools.lru_cache(maxsize=32)
def _remembered(digest: str, epoch: object) -> dict[Any, _Traced]:
    return {}


def trace(
    function: Callable[..., Any], calls: Sequence[Call], *, double: bool, assume: bool = True
) -> list[TracedCall]:
    """A program for each call of `function` as it is now, tracing only what is new."""

    def with_fallbacks(call: Call) -> TracedCall:
        return trace(function, [call], double=double, assume=False)[0]

    with settings(double):
        before, epoch = snapshot(function), _epoch.trace().jaxpr
        known = dict(_remembered(before, epoch)) if before else {}
        identity = before or uuid.uuid4().hex
        count, programs = len(known), []
        for call in calls:
            arguments, structure = jax.tree.flatten(dict(call.traced))
            static = tuple((name, _exactly(v)) for name, v in sorted(call.static.items()))
            signature = double, assume, structure, tuple(map(jax.typeof, arguments)), static
            if signature not in known:
                attempt = functools.partial(_traced, function, call, double, assume, identity)
                known[signature] = _repeatable(attempt, suspect=before is None)
            code, constants = known[signature]
            retrace = functools.partial(with_fallbacks, call)
            programs.append(TracedCall(code, [*constants, *arguments], retrace))
    # Filed under the state that tracing left, in case the function counts or logs its calls.
    if len(known) > count and (after := snapshot(function)):
        _remembered(after, epoch).update(known)
    return programs


def _exactly(value: Any) -> Any:
    """A key that tells 1 from True and 1.0, and 0.0 from -0.0, inside tuples too."""
    if isinstance(value, tuple):
        return type(value), *map(_exactly, value)
    return type(value), value.hex() if isinstance(value, float) else value


def _repeatable(attempt: Callable[[], _Traced], *, suspect: bool) -> _Traced:
    """Trace, and refuse randomness that does not come from the key: it would be drawn once."""
    numpy_state = pickle.dumps(np.random.get_state())
    program = attempt()
    suspect |= pickle.dumps(np.random.get_state()) != numpy_state
    if suspect and _fingerprint(*attempt()) != _fingerprint(*program):
        raise TypeError(
            "the function gives different results for one key, as with NumPy's random numbers. "
            "It is traced once, so all replicates would share those values. Draw from the key "
            "with regx.mc or jax.random, and draw what is meant to be fixed outside the function"
        )
    return program


def _traced(
    function: Callable[..., Any], call: Call, double: bool, assume: bool, identity: str
) -> _Traced:
    def replicate(words: Array, traced: dict[str, Any]) -> Any:
        key = jax.random.wrap_key_data(words, impl="threefry2x32")
        with allow_assumptions(assume) as conditions:
            return function(key, **traced, **call.static), [jnp.all(c) for c in conditions]

    traced = dict(call.traced)
    try:
        with state_of_function(identity):
            closed, outputs = jax.make_jaxpr(replicate, return_shape=True)(KEY_WORDS, traced)
    except tuple(_REMEDIES) as error:
        remedy = next(text for kind, text in _REMEDIES.items() if isinstance(error, kind))
        raise TypeError(
            f"JAX cannot trace the function: it {remedy}. The traceback above shows the line"
        ) from error
    if outputs[1] and not safe_if_false(closed.jaxpr):
        return _traced(function, call, double, False, identity)

    # Keys have no NumPy form, so they stay built in. Other arrays are copied, and become inputs.
    keys = [
        c if jax.dtypes.issubdtype(jax.typeof(c).dtype, jax.dtypes.prng_key) else None
        for c in closed.consts
    ]
    constants = [np.array(c) for c, key in zip(closed.consts, keys, strict=True) if key is None]
    jaxpr, structure = closed.jaxpr, jax.tree.structure(outputs)

    def evaluate(words: Array, inputs: list[Array]) -> Any:
        rest = iter(inputs)
        consts = [next(rest) if key is None else key for key in keys]
        flat = jaxpr_as_fun(ClosedJaxpr(jaxpr, consts))(words, *rest)
        results, conditions = jax.tree.unflatten(structure, flat)
        return results, functools.reduce(jnp.logical_and, conditions, jnp.asarray(True))

    types = map(jax.typeof, [*constants, *jax.tree.leaves(traced)])
    inputs = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in types]
    text = jax.jit(evaluate, keep_unused=True).lower(KEY_WORDS, inputs).as_text()
    if "python_cpu_callback" in text or "python_gpu_callback" in text:
        text += identity  # The text does not say which Python function is called back.
    digest = hashlib.sha256(f"{structure}{text}".encode()).hexdigest()
    return Code(digest, double, evaluate, inputs, outputs[0]), constants
