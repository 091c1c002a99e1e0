"""Leaving a costly fallback out of a traced program, on the assumption that nothing needs it.

Compiling the solver's later tiers takes several times as long as the rest of a typical trial.
Whoever allows assumptions must check them, and run the whole program if one is false.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from jax.extend.core import Jaxpr, get_opaque_trace_state, jaxprs_in_params

from ..records import Array

_offer: ContextVar[tuple[Any, list[Array]] | None] = ContextVar("offer", default=None)
_UNSAFE = ("while", "pure_callback", "ffi_call")
_PACKAGE = Path(__file__).parents[2]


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
    """Whether wrong values would do no harm: the program must end, and call nothing outside it."""

    def is_ours(inner: Jaxpr) -> bool:
        return _PACKAGE in Path(inner.debug_info.func_filename or "").parents

    return not jaxpr.effects and all(
        equation.primitive.name not in _UNSAFE
        and all(is_ours(j) or safe_if_false(j) for j in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
    )
