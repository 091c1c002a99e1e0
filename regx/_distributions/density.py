"""The density of log F, without cancellation however large either df is.

Here and in the modules that build on this one, a = df_den / 2 and b = df_num / 2. The upper tail
at f is the incomplete beta function I_x(a, b) at x = a / (a + b f), and the density of log F is
x^a (1 - x)^b / B(a, b), which peaks at f = 1.
"""

from __future__ import annotations

import math

from .._backend import Array, namespace

# Stirling's series for log Γ(z), in odd powers of 1/z. From z = 8 the next term is below 1e-15.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_FROM = 8


def _stirling_remainder(z: Array) -> Array:
    """log Γ(z) - (z - ½) log z + z - ½ log 2π."""
    xp = namespace(z)
    is_small = z < _STIRLING_FROM
    small = xp.where(is_small, z, 1.0)
    shifted = xp.where(is_small, z + _STIRLING_FROM, z)
    inverse_square = shifted**-2
    series = _STIRLING[-1]
    for coefficient in _STIRLING[-2::-1]:
        series = coefficient + series * inverse_square
    # Γ(z + 8) / Γ(z) = z (z + 1) ... (z + 7), with its factors paired from both ends.
    pair = small * (small + 7)
    rising = pair * (pair + 6) * (pair + 10) * (pair + 12)
    top = small + _STIRLING_FROM
    descent = xp.log(top**_STIRLING_FROM / rising) + (small - 0.5) * xp.log(top / small)
    return series / shifted + xp.where(is_small, descent - _STIRLING_FROM, 0.0)


def log_peak(a: Array, b: Array) -> Array:
    """The log of the density of log F at f = 1."""
    xp = namespace(a)
    remainders = _stirling_remainder(xp.stack(xp.broadcast_arrays(a + b, a, b)))
    of_sum, of_a, of_b = xp.unstack(remainders)
    return of_sum - of_a - of_b - xp.log(2 * math.pi * (1 / a + 1 / b)) / 2


def _log_sum(total: Array, less_one: Array) -> Array:
    """log(total), given `total` and `total - 1`, each with a small relative error."""
    xp = namespace(total)
    # log1p would magnify the error of an argument near -1, so take the log of 1 / total there.
    below = less_one < 0
    size = xp.log1p(less_one / xp.where(below, -total, 1.0))
    return xp.where(below, -size, size)


def log_drop(f: Array, a: Array, b: Array) -> Array:
    """The log of the density of log F at f, less its value at the peak."""
    x_peak, y_peak = a / (a + b), b / (a + b)
    upper = _log_sum(x_peak + y_peak * f, y_peak * (f - 1))
    lower = _log_sum(y_peak + x_peak / f, x_peak * ((1 - f) / f))
    return -(a * upper + b * lower)


def fold(log_f: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """An f whose square and reciprocal square are finite, and the log density lost beyond it.

    That far out the density and the nearer tail are both powers of f, so they lose the same.
    """
    xp = namespace(log_f)
    limit = math.log(xp.finfo(log_f.dtype).max) / 2 - 1
    inside = xp.clip(log_f, -limit, limit)
    return xp.exp(inside), xp.where(log_f > 0, a, -b) * (log_f - inside)


def log_density(log_f: Array, a: Array, b: Array) -> Array:
    """The log of the density of log F, with finite derivatives for any finite `log_f`."""
    f, lost = fold(log_f, a, b)
    return log_peak(a, b) + log_drop(f, a, b) - lost
