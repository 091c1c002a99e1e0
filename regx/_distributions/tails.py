"""Upper tails of t, F and χ², and quantiles of t and F.

All arguments broadcast. The first is a floating array, and the result has its library, device and
dtype; df are arrays or numbers, and need not be whole or finite. NaN, or df that are not positive,
give NaN. First and second derivatives are exact in the first argument, and treat df as constants.

The relative error of a tail is below 1e-9 down to 1e-100 in float64, and below 1e-3 down to 1e-30
in float32. A quantile is the exact one for a tail with that error, rounded.

NumPy arrays go to SciPy, and traced arrays to the portable code. Many values that share their df
are read from a table, and a few values on a GPU are copied to the host.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel
from . import interpolation, portable, scipy
from .portable import chi2_slope, f_slope, t_slope

_LEAST_TABULATED = 2**11
"""For fewer values, looking for df in common costs more than it could save."""

_MOST_COPIED = 2**15
"""Up to this many values, the host finds them sooner than a GPU launches the portable code."""


class Routes(NamedTuple):
    """The ways to evaluate one function y(x, *df), and its derivative slope(x, y, *df)."""

    from_scipy: Callable[..., scipy.Checked]
    portable: Callable[..., Array]
    slope: Callable[..., Array]
    interpolated: Callable[..., Array | None] | None = None

    def __call__(self, x: Array, *df: Array | float) -> Array:
        if not isinstance(x, (np.ndarray, np.generic)):
            return _differentiable(x, *df, routes=self)
        if x.size + getattr(df[-1], "size", 0) < _LEAST_TABULATED:
            return scipy.evaluate(self.from_scipy, self.portable, x, *df)
        return _many_on_host(np.asarray(x), *map(np.asarray, df), routes=self)

    def tabulated(self, x: Array, *df: Array) -> Array | None:
        """The values from a table, or None if they have too little in common."""
        backend = backend_of(x)
        xp, double = backend.xp, backend.widest_float(backend.device(x))
        if xp.finfo(double).bits < 64 or 0 in np.broadcast_shapes(*(a.shape for a in (x, *df))):
            return None
        function = self.interpolated or functools.partial(interpolation.look_up, self.__call__)
        values = function(*(xp.astype(array, double, copy=False) for array in (x, *df)))
        return None if values is None else xp.astype(values, x.dtype, copy=False)


@kernel
def _many_on_host(*arrays: np.ndarray, routes: Routes) -> np.ndarray:
    if (values := routes.tabulated(*arrays)) is not None:
        return values

    def block(arrays: tuple[np.ndarray, ...]) -> np.ndarray:
        return scipy.evaluate(routes.from_scipy, routes.portable, *arrays)

    spread = np.broadcast_arrays(*arrays)
    flat = tuple(array.ravel() for array in spread)
    return backend_of(flat).map_rows(block, flat, 0).reshape(spread[0].shape)


def _on_device(routes: Routes, x: Array, *df: Array) -> Array:
    """The values for arrays of another library than NumPy, with at most one wait for a GPU."""
    backend, arrays = backend_of(x), (x, *df)
    if not all(map(backend.is_concrete, arrays)):
        return routes.portable(*arrays)
    if backend.on_host(x):
        return backend.asarray(routes(*map(backend.to_numpy, arrays)), x)
    if math.prod(np.broadcast_shapes(*(array.shape for array in arrays))) > _MOST_COPIED:
        values = routes.tabulated(*arrays)
        return routes.portable(*arrays) if values is None else values
    return backend.asarray(routes(*backend.to_host(arrays)), x)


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
        # A new array, which unlike x itself is a constant to `heun_step`.
        return 1 * x, _on_device(routes, x, *df)

    def heun_step(point: tuple[Array, Array], x: Array, *df: Array) -> tuple[Array, Array]:
        # A step of length zero along dy/dx = slope has the first two derivatives of y.
        finite = xp.isfinite(point[1]) & xp.isfinite(point[0])
        x0, y0, x1 = (xp.where(finite, array, 0.5) for array in (*point, x))
        first = (x1 - x0) * routes.slope(x0, y0, *df)
        second = (x1 - x0) * routes.slope(x1, y0 + first, *df)
        return x, y0 + (first + second) / 2

    return backend.with_derivative(evaluate, heun_step, x, *(_as_parameter(d, x) for d in df))[1]


_F_TAIL = Routes(
    scipy.f_tail, portable.f_tail, lambda f, _, *df: f_slope(f, *df), interpolation.f_tail
)
_F_LOG_TAIL = Routes(scipy.f_log_tail, portable.f_log_tail, lambda f, y, n, d: f_slope(f, n, d, y))
_T_TAIL = Routes(
    scipy.t_tail, portable.t_tail, lambda t, _, df: t_slope(t, df), interpolation.t_tail
)
_CHI2_TAIL = Routes(scipy.chi2_tail, portable.chi2_tail, lambda x, _, df: chi2_slope(x, df))
_F_QUANTILE = Routes(scipy.f_quantile, portable.f_quantile, lambda _, f, *df: 1 / f_slope(f, *df))
_T_QUANTILE = Routes(scipy.t_quantile, portable.t_quantile, lambda _, t, df: 1 / t_slope(t, df))


def f_tail(f: Array, df_num: Array | float, df_den: Array | float) -> Array:
    """P(F > f): R's `pf(f, df_num, df_den, lower.tail = FALSE)`."""
    return _F_TAIL(f, df_num, df_den)


def f_log_tail(f: Array, df_num: Array | float, df_den: Array | float) -> Array:
    """log P(F > f), which is finite where `f_tail` underflows."""
    return _F_LOG_TAIL(f, df_num, df_den)


def t_tail(t: Array, df: Array | float) -> Array:
    """P(|T| > |t|), the two-sided p-value: R's `2 * pt(-abs(t), df)`."""
    return _T_TAIL(t, df)


def chi2_tail(x: Array, df: Array | float) -> Array:
    """P(χ² > x): R's `pchisq(x, df, lower.tail = FALSE)`."""
    return _CHI2_TAIL(x, df)


def f_quantile(tail: Array, df_num: Array | float, df_den: Array | float) -> Array:
    """The f at which `f_tail` is `tail`."""
    return _F_QUANTILE(tail, df_num, df_den)


def t_quantile(tail: Array, df: Array | float) -> Array:
    """The positive t at which `t_tail` is `tail`: 1.96 for 0.05 and many df."""
    return _T_QUANTILE(tail, df)
