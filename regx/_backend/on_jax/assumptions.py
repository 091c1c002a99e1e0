"""Leaving a costly fallback out of a traced program, on the assumption that nothing needs it.

Compiling the solver's later tiers takes several times as long as the rest of a typical trial.
Whoever allows assumptions must check them, and run the whole program if one is false.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from jax.extend.core import Jaxpr, JaxprEqn, Literal, get_opaque_trace_state, jaxprs_in_params

from ..records import Array
from .compiling import is_key, is_own

_offer: ContextVar[tuple[Any, list[Array]] | None] = ContextVar("offer", default=None)
_UNSAFE = ("while", "pure_callback", "ffi_call")


@contextlib.contextmanager
def allow_assumptions(offered: bool) -> Iterator[list[Array]]:
    """Yield a list, to which the code that is being traced adds the conditions that it assumes."""
    conditions: list[Array] = []
    token = _offer.set((get_opaque_trace_state(), conditions) if offered else None)
    try:
        yield conditions
    finally:
        _offer.reset(token)


def open_assumptions() -> list[Array] | None:
    """That list. Inside a further `jit`, `vmap` or loop there is none: no value can get out."""
    offer = _offer.get()
    return offer[1] if offer and offer[0] == get_opaque_trace_state() else None


def safe_if_false(jaxpr: Jaxpr) -> bool:
    """Whether wrong fits would do no harm: they must not reach a loop's test or outside code."""
    fitted: set[Any] = set()
    for equation in jaxpr.eqns:
        inputs = [v for v in equation.invars if not isinstance(v, Literal)]
        if fitted.intersection(inputs):
            if not _is_harmless(equation):
                return False
            fitted.update(equation.outvars)
        elif is_own(equation) and not any(is_key(v.aval) for v in inputs):  # A sampler takes a key.
            fitted.update(equation.outvars)
    return not jaxpr.effects


def _is_harmless(equation: JaxprEqn) -> bool:
    inner = (e for jaxpr in jaxprs_in_params(equation.params) for e in jaxpr.eqns)
    safe = equation.primitive.name not in _UNSAFE
    return is_own(equation) or (safe and all(map(_is_harmless, inner)))
