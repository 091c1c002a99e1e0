"""From random bits to standard variates, by exact transformations that vectorise.

XLA's CPU compiler calls the C library for each float64 logarithm and sine. Over the short ranges
needed here, their series reach full precision several times faster.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from .rng import from_pairs, joined, on_cpu, random_words

# The first omitted term of each series is under half a float64 rounding error: for the
# logarithm at |s| = 3 - 2√2, and for the sine at π/2.
_LOG_SERIES = [2 / (2 * i + 1) for i in range(10)]
_SINE_SERIES = [(-1) ** i / math.factorial(2 * i + 1) for i in range(11)]

_RUN_BYTES = 64  # 24 draws take half the time of 20.
_FEW = 4


def _float_type(bits: Array) -> np.dtype:
    return np.dtype(f"float{8 * bits.dtype.itemsize}")


def _pattern(value: float, like: Array) -> np.ndarray:
    """The bit pattern of a number, in the unsigned type of `like`."""
    return np.array(value, _float_type(like)).view(like.dtype)


def _as_float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, _float_type(bits))


def _as_bits(x: Array) -> Array:
    return lax.bitcast_convert_type(x, np.dtype(f"uint{8 * x.dtype.itemsize}"))


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Horner's rule on the even and odd powers apart, which a processor runs side by side."""
    square = x * x

    def horner(terms: Sequence[Any]) -> Array:
        return functools.reduce(lambda total, term: total * square + term, reversed(terms))

    return horner(coefficients[::2]) + x * horner(coefficients[1::2])


def unit_interval(bits: Array) -> Array:
    """Uniforms on (0, 1), symmetric about 1/2, from the leading bits of each integer."""
    info = np.finfo(_float_type(bits))
    one_to_two = _as_float((bits >> (info.bits - info.nmant)) | _pattern(1, bits))
    return one_to_two - (1 - float(info.eps) / 2)


def log(x: Array) -> Array:
    """The logarithm of positive normal numbers: x = 2ᵉm, and log m = 2 artanh((m-1)/(m+1))."""
    info, bits = np.finfo(x.dtype), _as_bits(x)
    least = _pattern(math.sqrt(0.5), bits)
    bits = bits + (_pattern(1, bits) - least)  # The exponent now steps at √2, so m is near 1.
    m = _as_float((bits & (2**info.nmant - 1)) + least)
    # An integer placed in the mantissa of 2^nmant becomes a float with no conversion.
    power = 2.0**info.nmant
    exponent = _as_float((bits >> info.nmant) | _pattern(power, bits)) - (power + info.maxexp - 1)
    s = (m - 1) / (m + 1)
    return exponent * math.log(2) + s * _polynomial(s * s, _LOG_SERIES)


def signed_sine(quarter_turns: Array, bits: Array) -> Array:
    """sin(π/2 · quarter_turns) on [0, 1], negated where the last of `bits` is set."""
    angle = quarter_turns * (math.pi / 2)
    sine = angle * _polynomial(angle * angle, _SINE_SERIES)
    return _as_float(_as_bits(sine) ^ (bits << (8 * bits.dtype.itemsize - 1)))


def _filling_vectors(variates: Callable[..., Array]) -> Callable[..., Array]:
    """Draw a few more than are wanted, in runs that fill a processor's vectors."""

    @functools.wraps(variates)
    def padded(key: Array, count: int, dtype: Any, *args: Any) -> Array:
        spare = -count % (_RUN_BYTES // np.dtype(dtype).itemsize) if count > _FEW else 0
        return variates(key, count + spare * on_cpu(), dtype, *args)[:count]

    return padded


@_filling_vectors
def uniforms(key: Array, count: int, dtype: Any, substream: Any = 0) -> Array:
    """`count` uniforms on (0, 1)."""
    return unit_interval(joined(random_words(key, count, dtype, substream)))


@_filling_vectors
def normals(key: Array, count: int, dtype: Any, substream: Any = 0) -> Array:
    """`count` standard normals by Box and Muller's method: both coordinates of random points."""

    def coordinates(for_radius: Array, angle: Array) -> tuple[Array, Array]:
        radius, turns = jnp.sqrt(-2 * log(unit_interval(for_radius))), unit_interval(angle)
        # The two last bits, which the angle does not use, choose the quadrant.
        return radius * signed_sine(turns, angle), radius * signed_sine(1 - turns, angle >> 1)

    return from_pairs(coordinates, key, -(-count // 2), dtype, substream)


@_filling_vectors
def students(key: Array, count: int, dtype: Any, df: Array) -> Array:
    """`count` t variates: one coordinate of a spherical bivariate t (Bailey 1994)."""

    def coordinate(for_radius: Array, angle: Array) -> tuple[Array]:
        chi_square = -2 * log(unit_interval(for_radius))
        square = jnp.where(jnp.isinf(df), chi_square, df * jnp.expm1(chi_square / df))
        return (jnp.sqrt(square) * signed_sine(unit_interval(angle), angle),)

    return from_pairs(coordinate, key, count, dtype)


def gammas(key: Array, count: int, dtype: Any, order: Array) -> Array:
    """`count` gamma variates by Marsaglia and Tsang's (2000) rejection method.

    It draws at `order` + 1, where 95% or more are accepted, and steps down with a uniform.
    """
    d = order + 2 / 3
    c = lax.rsqrt(9 * d)

    def propose(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        substream, draws, pending = state
        z = normals(key, count, dtype, substream)
        v = (1 + c * z) ** 3
        log_ratio = z * z / 2 + d * (1 - v + log(v))
        # Written as a rejection, so that an order of NaN ends the loop with NaN.
        rejected = (v <= 0) | (log(uniforms(key, count, dtype, substream + 1)) > log_ratio)
        return substream + 2, jnp.where(pending, d * v, draws), pending & rejected

    step_down = jnp.exp(log(uniforms(key, count, dtype)) / order)
    start = (jnp.uint32(1), jnp.zeros_like(step_down), jnp.ones_like(step_down, dtype=bool))
    return step_down * lax.while_loop(lambda state: state[2].any(), propose, start)[1]
