"""t, F and χ² in the array API standard, all as cases of F: t² is F(1, df), χ² / df is F(df, ∞).

Every argument is an array of one floating dtype.
"""

from __future__ import annotations

import math

from .._backend import Array, namespace
from .beta import log_density, log_peak, log_quantile, near_side


def _half(df: Array) -> Array:
    """Half the df, or NaN if they are not positive."""
    xp = namespace(df)
    # Beyond this no tail above underflow changes in its last digit, and nothing yet overflows.
    infinite = float(xp.finfo(df.dtype).eps) ** -3
    return xp.where(df > 0, xp.where(df > infinite, infinite, df) / 2, math.nan)


def _infinite(df: Array) -> Array:
    return namespace(df).full_like(df, math.inf)


def _one(df: Array) -> Array:
    return namespace(df).ones_like(df)


def _interior(x: Array) -> Array:
    """The nearest positive, finite and normal number."""
    xp = namespace(x)
    limits = xp.finfo(x.dtype)
    return xp.clip(x, float(limits.smallest_normal), float(limits.max))


def _near_tail(f: Array, df_num: Array, df_den: Array) -> tuple[Array, Array, Array]:
    """Whether the near tail is the upper one; and (s, r), for which it is exp(s) * r."""
    xp = namespace(f)
    a, b = _half(df_den), _half(df_num)
    side = near_side(_interior(f), a, b, is_t=False)
    at_end = (f <= 0) | (f == math.inf)
    return side.upper, xp.where(at_end, -math.inf, log_peak(a, b) + side.drop), side.ratio


def f_tail(f: Array, df_num: Array, df_den: Array) -> Array:
    xp = namespace(f)
    upper, log_scale, ratio = _near_tail(f, df_num, df_den)
    near = xp.exp(log_scale) * ratio
    return xp.where(upper, near, 1 - near)


def f_log_tail(f: Array, df_num: Array, df_den: Array) -> Array:
    xp = namespace(f)
    upper, log_scale, ratio = _near_tail(f, df_num, df_den)
    return xp.where(upper, log_scale + xp.log(ratio), xp.log1p(-xp.exp(log_scale) * ratio))


def t_tail(t: Array, df: Array) -> Array:
    xp = namespace(t)
    a, b = _half(df), _one(df) / 2
    # Where t² would overflow, the tail is proportional to |t| to the power of -df.
    size, limit = xp.abs(t), math.sqrt(xp.finfo(t.dtype).max) / 2
    lost = 2 * a * xp.log(xp.where(size > limit, size / limit, 1.0))
    side = near_side(_interior(xp.where(size > limit, limit, size) ** 2), a, b, is_t=True)
    near = xp.exp(log_peak(a, b) + side.drop - lost) * side.ratio
    return xp.where(side.upper, near, 1 - near)


def chi2_tail(x: Array, df: Array) -> Array:
    return f_tail(x / df, df, _infinite(df))


def _log_quantile(tail: Array, df_num: Array, df_den: Array, *, is_t: bool) -> Array:
    xp = namespace(tail)
    at_end = (tail == 0) | (tail == 1)
    log_f = log_quantile(xp.where(at_end, 0.5, tail), _half(df_den), _half(df_num), is_t=is_t)
    # Adding, rather than choosing, keeps the NaN of bad df.
    return log_f + xp.where(at_end, (0.5 - tail) * math.inf, 0.0)


def f_quantile(tail: Array, df_num: Array, df_den: Array) -> Array:
    return namespace(tail).exp(_log_quantile(tail, df_num, df_den, is_t=False))


def t_quantile(tail: Array, df: Array) -> Array:
    return namespace(tail).exp(_log_quantile(tail, _one(df), df, is_t=True) / 2)


def f_slope(f: Array, df_num: Array, df_den: Array, log_unit: Array | float = 0.0) -> Array:
    """The derivative of `f_tail`, over exp(log_unit)."""
    xp = namespace(f)
    log_f = xp.log(_interior(f))
    density = xp.exp(log_density(log_f, _half(df_den), _half(df_num)) - log_f - log_unit)
    return xp.where(f > 0, -density, 0.0)


def t_slope(t: Array, df: Array) -> Array:
    """The derivative of `t_tail`, taken to be 0 at its corner at t = 0."""
    xp = namespace(t)
    log_t = xp.log(_interior(xp.abs(t)))
    return -2 * xp.sign(t) * xp.exp(log_density(2 * log_t, _half(df), _one(df) / 2) - log_t)


def chi2_slope(x: Array, df: Array) -> Array:
    """The derivative of `chi2_tail`."""
    return f_slope(x / df, df, _infinite(df)) / df
