"""The errors that `verify` knows by name. Each has mean 0 and, on average over rows, variance 1."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from .. import samplers

ErrorLaw: TypeAlias = Callable[[Array, Array], Array]
"""From a key and the predictors `(n, k)` to standardised errors `(n,)`."""


def _normal(key: Array, X: Array) -> Array:
    return samplers.normal(key, len(X))


def _heavy_tailed(key: Array, X: Array) -> Array:
    return samplers.student_t(key, len(X), df=5, standardize=True)


def _skewed(key: Array, X: Array) -> Array:
    return samplers.lognormal(key, len(X), sigma=0.5, standardize=True)


def _heteroskedastic(key: Array, X: Array) -> Array:
    variance = len(X) * jax.nn.softmax((X[:, 0] - X[:, 0].mean()) / X[:, 0].std())
    return jnp.sqrt(variance) * samplers.normal(key, len(X))


def _autocorrelated(key: Array, X: Array) -> Array:
    return samplers.ar1(key, len(X), rho=0.5, standardize=True)


NAMED: dict[str, ErrorLaw] = {
    "normal": _normal,
    "heavy-tailed": _heavy_tailed,
    "skewed": _skewed,
    "heteroskedastic": _heteroskedastic,
    "autocorrelated": _autocorrelated,
}


def error_law(errors: str | ErrorLaw) -> ErrorLaw:
    """The function that `errors=` stands for."""
    law = NAMED.get(errors.replace("_", "-")) if isinstance(errors, str) else errors
    if not callable(law):
        raise ValueError(
            f"errors must be one of {', '.join(NAMED)}, or a function (key, X) -> (n,); "
            f"got {errors!r}"
        )
    return law
