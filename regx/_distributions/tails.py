"""Upper tails and quantiles of t, F and χ².

All arguments broadcast. The first is a floating array, and the result has its library, device and
dtype; df are arrays or numbers, and need not be whole or finite. NaN, or df that are not positive,
give NaN. First and second derivatives are exact in the first argument, and treat df as constants.

The relative error of a tail is below 1e-9 down to 1e-100 in float64, and below 1e-3 down to 1e-30
in float32. A quantile is the exact one for a tail with that error, rounded.
"""

from __future__ import annotations

from .._backend import Array
from . import host, portable
from .portable import chi2_slope, f_slope, t_slope
from .routes import Routes

_F_TAIL = Routes(host.f_tail, portable.f_tail, lambda f, _, *df: f_slope(f, *df))
_F_LOG_TAIL = Routes(host.f_log_tail, portable.f_log_tail, lambda f, y, n, d: f_slope(f, n, d, y))
_T_TAIL = Routes(host.t_tail, portable.t_tail, lambda t, _, df: t_slope(t, df))
_CHI2_TAIL = Routes(host.chi2_tail, portable.chi2_tail, lambda x, _, df: chi2_slope(x, df))
_F_QUANTILE = Routes(host.f_quantile, portable.f_quantile, lambda _, f, *df: 1 / f_slope(f, *df))
_T_QUANTILE = Routes(host.t_quantile, portable.t_quantile, lambda _, t, df: 1 / t_slope(t, df))
_CHI2_QUANTILE = Routes(
    host.chi2_quantile, portable.chi2_quantile, lambda _, x, df: 1 / chi2_slope(x, df)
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
