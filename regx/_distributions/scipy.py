"""The same functions from SciPy, for NumPy arrays: microseconds in place of a hundred calls.

Each returns its values and the ranges within which they keep the promised accuracy, in SciPy 1.16
and 1.17. F is taken from the incomplete beta function, since `fdtrc` and `fdtri` are inaccurate
in 1.16. Far out, all of SciPy's quantiles are wrong.
"""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._backend import Array

Range: TypeAlias = tuple[Array, float, float]
Checked: TypeAlias = tuple[Array, tuple[Range, ...]]

_DF_NUM = (1, 1e5)
_DF_DEN = (2, 1e12)
"""With one df, the tails round near 0 and t² overflows."""
_MANY_DF = 1e6
"""The most denominator df of an F quantile, and of an F tail with an even numerator df."""
_TAIL = (1e-20, 0.99)
_LOGGABLE = (1e-200, 1)
"""Closer to underflow, a factor of SciPy's tail underflows first."""

_NEAR_ONE = 0.99
"""Above this, rounding the argument x of the beta function costs digits, so 1 - x is passed."""
_SUBTRACTED = 0.01
"""Tails down to this are one minus the other tail, which SciPy finds ten times as fast."""


@functools.cache
def _special() -> Any:
    """`scipy.special`, which takes a tenth of a second to load."""
    return importlib.import_module("scipy.special")


def _beta_tail(a: Array, b: Array, odds: Array) -> Array:
    """I_x(a, b) at x = 1 / (1 + odds), for arrays."""
    special, x = _special(), 1 / (1 + odds)
    near = x > _NEAR_ONE
    first, second, x = np.where(near, b, a), np.where(near, a, b), np.where(near, odds * x, x)
    tail = special.betainc(first, second, x)
    tail = np.where(near, 1 - tail, tail)
    if (small := near & (tail < _SUBTRACTED)).any():
        tail[small] = special.betaincc(first[small], second[small], x[small])
    return tail


def f_tail(f: Array, df_num: Array, df_den: Array) -> Checked:
    a, b = df_den / 2, df_num / 2
    if type(f) is type(a) is type(b) is float and a > 0 and b > 0:  # As in a single fit.
        odds = max(f, 0.0) * (b / a)
        x, special = 1 / (1 + odds), _special()
        tail = special.betaincc(b, a, odds * x) if x > _NEAR_ONE else special.betainc(a, b, x)
    else:
        with np.errstate(all="ignore"):
            tail = _beta_tail(a, b, np.maximum(f, 0.0) * np.divide(b, a))
    # With a whole b, SciPy raises a rounded x to the power a.
    whole = b == np.floor(b) if isinstance(b, np.ndarray) else b.is_integer()
    power = whole & (df_den > _MANY_DF)
    return tail, ((df_num, *_DF_NUM), (df_den, *_DF_DEN), (power, 0, 0))


def f_log_tail(f: Array, df_num: Array, df_den: Array) -> Checked:
    tail, ranges = f_tail(f, df_num, df_den)
    return np.log(np.maximum(tail, _LOGGABLE[0])), (*ranges, (tail, *_LOGGABLE))


def t_tail(t: Array, df: Array) -> Checked:
    return 2 * _special().stdtr(df, -abs(t)), ((df, *_DF_DEN),)


def chi2_tail(x: Array, df: Array) -> Checked:
    return _special().chdtrc(df, np.maximum(x, 0.0)), ((df, *_DF_NUM),)


@np.errstate(all="ignore")
def f_quantile(tail: Array, df_num: Array, df_den: Array) -> Checked:
    special, a, b = _special(), df_den / 2, df_num / 2
    # Both x and 1 - x are asked for, since either may be too near 1 to give the other.
    f = a * special.betainccinv(b, a, tail) / (b * special.betaincinv(a, b, tail))
    return f, ((tail, *_TAIL), (df_num, *_DF_NUM), (df_den, _DF_DEN[0], _MANY_DF))


@np.errstate(all="ignore")
def t_quantile(tail: Array, df: Array) -> Checked:
    special = _special()
    t = special.stdtrit(df, tail / 2)
    # SciPy 1.16 stops at eight digits. One Newton step, with the density to 1%, adds two more.
    peak = 1 / np.sqrt(2 * math.pi * (1 + np.divide(0.5, df)))
    density = peak * np.exp(-(df + 1) / 2 * np.log1p(t * t / df))
    return (special.stdtr(df, t) - tail / 2) / density - t, ((tail, *_TAIL), (df, *_DF_DEN))


def _double(value: Array) -> Array:
    """An array in float64 or, which is several times as quick to compute with, a Python number."""
    if type(value) is not np.ndarray:
        return float(value)
    return float(value.item()) if value.size == 1 else value.astype(np.float64, copy=False)


def evaluate(
    checked: Callable[..., Checked], portable: Callable[..., Array], x: Array, *df: Array
) -> Array:
    """SciPy's values where they can be trusted and the portable ones elsewhere, in x's dtype."""
    values, ranges = checked(*map(_double, (x, *df)))
    doubtful: Array = False
    for array, low, high in ranges:
        doubtful = doubtful | (array < low) | (array > high)
    ndim = x.ndim
    for array in df:
        ndim = max(ndim, getattr(array, "ndim", 0))
    if values.ndim < ndim:
        values = values[(None,) * (ndim - values.ndim)]
    if doubtful is False and x.dtype == values.dtype and (ndim or type(values) is np.float64):
        return values
    values = np.asarray(values)
    doubtful = np.broadcast_to(doubtful & ~np.isnan(x), values.shape)
    with np.errstate(all="ignore"):
        if doubtful.any():
            args = (np.broadcast_to(arg, values.shape)[doubtful] for arg in (x, *df))
            values[doubtful] = portable(*(arg.astype(np.float64) for arg in args))
        return values.astype(x.dtype, copy=False)[()]
