"""Upper tails and quantiles of t, F and χ².

All arguments broadcast. The first is a floating array, and the result has its library, device and
dtype; df are arrays or numbers, and need not be whole or finite. NaN, or df that are not positive,
give NaN. First and second derivatives are exact in the first argument, and treat df as constants.

The relative error of a tail is below 1e-9 down to 1e-100 in float64, and below 1e-3 down to 1e-30
in float32. A quantile is the exact one for a tail with that error, rounded.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel
from . import portable, scipy
from .portable import chi2_slope, f_slope, t_slope


class Routes(NamedTuple):
    """One function y(x, *df), from SciPy and in the standard, and its slope(x, y, *df)."""

    from_scipy: Callable[..., scipy.Checked]
    portable: Callable[..., Array]
    slope: Callable[..., Array]

    def __call__(self, x: Array, *df: Array | float) -> Array:
        if isinstance(x, (np.ndarray, np.generic)):
            return scipy.evaluate(self.from_scipy, self.portable, x, *df)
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


_F_TAIL = Routes(scipy.f_tail, portable.f_tail, lambda f, _, *df: f_slope(f, *df))
_F_LOG_TAIL = Routes(scipy.f_log_tail, portable.f_log_tail, lambda f, y, n, d: f_slope(f, n, d, y))
_T_TAIL = Routes(scipy.t_tail, portable.t_tail, lambda t, _, df: t_slope(t, df))
_CHI2_TAIL = Routes(scipy.chi2_tail, portable.chi2_tail, lambda x, _, df: chi2_slope(x, df))
_F_QUANTILE = Routes(scipy.f_quantile, portable.f_quantile, lambda _, f, *df: 1 / f_slope(f, *df))
_T_QUANTILE = Routes(scipy.t_quantile, portable.t_quantile, lambda _, t, df: 1 / t_slope(t, df))
_CHI2_QUANTILE = Routes(
    scipy.chi2_quantile, portable.chi2_quantile, lambda _, x, df: 1 / chi2_slope(x, df)
)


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


def chi2_quantile(tail: Array, df: Array | float) -> Array:
    """The x at which `chi2_tail` is `tail`."""
    return _CHI2_QUANTILE(tail, df)
