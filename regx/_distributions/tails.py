"""Tails and quantiles of t, F and χ² from one continued fraction (DiDonato and Morris, 1992)."""

from __future__ import annotations

import math

from .._backend import Array, backend_of, kernel, namespace

_INFINITE_DF = 1e18


def _stirling_remainder(z: Array) -> Array:
    xp = namespace(z)
    r = 1 / (z + 10) ** 2
    total = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * (1 / 1680 - r / 1188)))) / (z + 10)
    for i in range(10):
        total = total + (z + i + 0.5) * xp.log1p(1 / (z + i)) - 1
    return total


def _log_tail(f: Array, df_num: Array, df_den: Array) -> tuple[Array, Array]:
    backend = backend_of(f)
    xp = backend.xp
    a, b = backend.asarray(df_den, f) / 2, backend.asarray(df_num, f) / 2
    valid = (a > 0) & (b > 0) & (f == f)
    edge = xp.where(f > 0, xp.full_like(f, -math.inf), xp.zeros_like(f))
    inside = (f > 0) & (f < math.inf)
    f = xp.where(inside, f, 1.0)
    x, y = a / (a + b * f), b * f / (a + b * f)
    lam = b * x * (f - 1)
    shift = b * (f - 1) / (a + b)
    log_density = (
        b * xp.log(f)
        - (a + b) * xp.where(shift < -0.5, xp.log((a + b * f) / (a + b)), xp.log1p(shift))
        + xp.log(a * b / (2 * math.pi * (a + b))) / 2
        + (_stirling_remainder(a + b) - _stirling_remainder(a) - _stirling_remainder(b))
    )
    swap = y < (b + 1) / (a + b + 2)
    a, b = xp.where(swap, b, a), xp.where(swap, a, b)
    x, y, lam = xp.where(swap, y, x), xp.where(swap, x, y), xp.where(swap, -lam, lam)

    def step(i: Array, rest: Array) -> Array:
        m = 60 - i
        d = a + 2 * m - 1
        alpha = (a + m - 1) / d * ((a + b + m - 1) * x) / d * m * ((b - m) * x)
        return alpha / (
            m + m * (b - m) * x / d + (a + m) / (d + 2) * (lam + 1 + m * (1 + y)) + rest
        )

    near = log_density - xp.log(a * (lam + 1) / (a + 1) + backend.loop(60, step, xp.zeros_like(x)))
    log_tail = xp.where(swap, xp.log1p(-xp.exp(xp.where(swap, near, -1.0))), near)
    return xp.where(valid, xp.where(inside, log_tail, edge), math.nan), log_density


@kernel
def f_log_tail(f: Array, df_num: Array, df_den: Array) -> Array:
    return _log_tail(f, df_num, df_den)[0]


@kernel
def f_tail(f: Array, df_num: Array, df_den: Array) -> Array:
    return namespace(f).exp(f_log_tail(f, df_num, df_den))


@kernel
def t_tail(t: Array, df: Array) -> Array:
    return f_tail(t * t, 1, df)


@kernel
def chi2_tail(x: Array, df: Array) -> Array:
    return f_tail(x / backend_of(x).asarray(df, x), df, _INFINITE_DF)


@kernel
def f_quantile(tail: Array, df_num: Array, df_den: Array) -> Array:
    backend = backend_of(tail)
    xp = backend.xp
    a, b = backend.asarray(df_den, tail) / 2, backend.asarray(df_num, tail) / 2
    depth = -xp.log(tail)

    def step(_: Array, f: Array) -> Array:
        log_tail, log_density = _log_tail(f, df_num, df_den)
        return f * xp.exp((log_tail + depth) * xp.exp(log_tail - log_density))

    return backend.loop(12, step, 1 + xp.sqrt(2 * depth * (1 + b / a) / b) + depth / b)


@kernel
def t_quantile(tail: Array, df: Array) -> Array:
    return namespace(tail).sqrt(f_quantile(tail, 1, df))


@kernel
def chi2_quantile(tail: Array, df: Array) -> Array:
    return f_quantile(tail, df, _INFINITE_DF) * backend_of(tail).asarray(df, tail)
