"""The same functions from SciPy, for NumPy arrays: microseconds in place of a hundred calls.

Each returns its values and the ranges within which they keep the promised accuracy. Outside them
SciPy 1.17 has faults: with one denominator df it rounds near t = 0 and overflows in t², with
many its F tail loses a digit for each digit of the df, and far out its quantiles are wrong.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from .._backend import Array

Range: TypeAlias = tuple[Array, float, float]
Checked: TypeAlias = tuple[Array, tuple[Range, ...]]

_DF_NUM = (1, 1e5)
_DF_DEN = (2, 1e6)
_DF_T = (2, 1e12)
_TAIL = (1e-20, 0.99)
# Closer to underflow, a factor of SciPy's F tail underflows first.
_LOGGABLE = (1e-200, 1)


@functools.cache
def _special() -> Any:
    """`scipy.special`, which takes a tenth of a second to load."""
    return importlib.import_module("scipy.special")


def f_tail(f: Array, df_num: Array, df_den: Array) -> Checked:
    tail = _special().fdtrc(df_num, df_den, np.maximum(f, 0.0))
    return tail, ((df_num, *_DF_NUM), (df_den, *_DF_DEN))


def f_log_tail(f: Array, df_num: Array, df_den: Array) -> Checked:
    tail, ranges = f_tail(f, df_num, df_den)
    return np.log(np.maximum(tail, _LOGGABLE[0])), (*ranges, (tail, *_LOGGABLE))


def t_tail(t: Array, df: Array) -> Checked:
    return 2 * _special().stdtr(df, -abs(t)), ((df, *_DF_T),)


def chi2_tail(x: Array, df: Array) -> Checked:
    return _special().chdtrc(df, np.maximum(x, 0.0)), ((df, *_DF_NUM),)


def f_quantile(tail: Array, df_num: Array, df_den: Array) -> Checked:
    # SciPy takes a lower tail, and 1 - tail would round. The upper tail of F is the lower of 1 / F.
    with np.errstate(divide="ignore", over="ignore"):
        f = 1 / _special().fdtri(df_den, df_num, tail)
    return f, ((tail, *_TAIL), (df_num, *_DF_NUM), (df_den, *_DF_DEN))


def t_quantile(tail: Array, df: Array) -> Checked:
    return -_special().stdtrit(df, tail / 2), ((tail, *_TAIL), (df, *_DF_T))


def chi2_quantile(tail: Array, df: Array) -> Checked:
    return _special().chdtri(df, tail), ((tail, *_TAIL), (df, *_DF_NUM))


def evaluate(
    estimate: Callable[..., Checked], portable: Callable[..., Array], x: Array, *df: Array
) -> Array:
    """SciPy's values where they can be trusted and the portable ones elsewhere, in x's dtype."""
    is_double = x.dtype == np.float64
    values, ranges = estimate(x if is_double else x.astype(np.float64), *df)
    doubtful: Array = False
    for array, low, high in ranges:
        # One value, as in a single fit, is compared several times faster as a Python number.
        number = array.item() if getattr(array, "size", 0) == 1 else array
        doubtful = doubtful | (number < low) | (number > high)
    if doubtful is False and is_double:
        return values
    values = np.asarray(values)
    doubtful = np.broadcast_to(doubtful, values.shape)
    with np.errstate(all="ignore"):
        if doubtful.any():
            args = (np.broadcast_to(arg, values.shape)[doubtful] for arg in (x, *df))
            values[doubtful] = portable(*(arg.astype(np.float64) for arg in args))
        return values.astype(x.dtype, copy=False)[()]
