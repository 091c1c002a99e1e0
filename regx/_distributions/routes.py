"""Which code evaluates a tail or a quantile for each library, and how it is differentiated."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel
from . import host


class Routes(NamedTuple):
    """One function y(x, *df), from SciPy and in the standard, and its slope(x, y, *df)."""

    on_host: Callable[..., host.Estimate]
    portable: Callable[..., Array]
    slope: Callable[..., Array]

    def __call__(self, x: Array, *df: Array | float) -> Array:
        if isinstance(x, (np.ndarray, np.generic)):
            return host.evaluate(self.on_host, self.portable, x, *df)
        return _differentiable(x, *df, routes=self)


def _as_parameter(value: Array | float, like: Array) -> Array:
    """A number or an array, in the dtype and on the device of `like`."""
    backend = backend_of(like)
    if isinstance(value, int | float):  # Filling, unlike a copy from the host, waits for nothing.
        return backend.xp.full((), float(value), dtype=like.dtype, device=backend.device(like))
    return backend.asarray(value, like)


@kernel
def _differentiable(x: Array, *df: Array | float, routes: Routes) -> Array:
    backend = backend_of(x)
    xp = backend.xp

    def evaluate(x: Array, *df: Array) -> tuple[Array, Array]:
        x0 = 1 * x  # A new array, which unlike x itself is a constant to `heun_step`.
        if backend.on_host(x):
            return x0, backend.asarray(routes(*map(backend.to_numpy, (x, *df))), x)
        return x0, routes.portable(x, *df)

    def heun_step(point: tuple[Array, Array], x: Array, *df: Array) -> tuple[Array, Array]:
        # A step of length zero along dy/dx = slope has the first two derivatives of y.
        finite = xp.isfinite(point[1]) & xp.isfinite(point[0])
        x0, y0, x1 = (xp.where(finite, array, 0.5) for array in (*point, x))
        first = (x1 - x0) * routes.slope(x0, y0, *df)
        second = (x1 - x0) * routes.slope(x1, y0 + first, *df)
        return x, y0 + (first + second) / 2

    return backend.with_derivative(evaluate, heun_step, x, *(_as_parameter(d, x) for d in df))[1]
