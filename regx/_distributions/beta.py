"""The incomplete beta function as the tail of F, with its density and its inverse.

Here a = df_den / 2 and b = df_num / 2. The upper tail at f is I_x(a, b) at x = a / (a + b f). The
density of log F is x^a (1 - x)^b / B(a, b), which peaks at f = 1. It is found without
cancellation, however large either df is.

The tail comes from the continued fraction of DiDonato and Morris (1992), at a fixed cost. It
converges fast on whichever side of the distribution f lies, except near the centre when both df
are large. There it is evaluated a few standard deviations out, and Gauss-Legendre quadrature of the
density covers the way back. So no df needs more terms than any other.

Quantiles use Halley's method on the log of the smaller tail against log f. In those coordinates
the tail is concave and nearly straight far out, so a fixed number of steps from a rough start
suffices, and the quantile itself may lie beyond the range of the dtype.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, namespace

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


class _Effort(NamedTuple):
    terms: int
    """The length of the fraction."""
    crossover: float
    """How far the sides meet into the longer tail, where the fraction is slow to converge.

    Further out it needs fewer terms, but one minus the other side loses more digits.
    """
    reach: float
    """Standard deviations from the centre at which it has converged for any df."""
    nodes: int
    """Quadrature nodes that span that reach."""


# By bits of precision: enough to keep the error of truncation, measured against mpmath, below
# 1e-10 and 1e-4 of the tail, a tenth of what is promised.
_EFFORT = {
    64: _Effort(terms=16, crossover=3.0, reach=4.0, nodes=14),
    32: _Effort(terms=8, crossover=1.0, reach=2.5, nodes=6),
}

# Those terms suffice at the centre too while a or b is at most this.
_NARROW_FROM = 25


class Side(NamedTuple):
    """The tail on one side of f, as `exp(log_peak + drop) * ratio`, which cannot underflow."""

    upper: Array
    drop: Array
    ratio: Array


def near_side(f: Array, a: Array, b: Array, *, is_t: bool) -> Side:
    """The tail of F on the side where it is quick to find, for finite and positive f.

    `is_t` promises that b = ½, which saves tracing or launching the quadrature.
    """
    xp = namespace(f)
    effort = _EFFORT[xp.finfo(f.dtype).bits]
    a, b = xp.broadcast_arrays(a, b)
    upper = f > (1 + effort.crossover / b) / (1 + effort.crossover / a)
    if is_t:
        return Side(upper, log_drop(f, a, b), 1 / _fraction(f, upper, a, b, effort.terms))

    narrow = xp.minimum(a, b) > _NARROW_FROM
    edge = xp.exp(effort.reach * xp.sqrt(1 / a + 1 / b))
    start = xp.where(narrow, xp.where(upper, xp.maximum(f, edge), xp.minimum(f, 1 / edge)), f)
    drop = log_drop(start, a, b)
    ratio = 1 / _fraction(start, upper, a, b, effort.terms)
    return Side(upper, drop, ratio + _area(f, start, drop, narrow, a, b, effort.nodes))


def _coefficients(m: Array, a: Array, b: Array) -> tuple[Array, ...]:
    """(c₀, c₁, c₂, c₃) of the m-th terms α = c₀ (a + b) x² and β = c₁ + c₂ x + c₃ λ.

    They depend on the df alone, so a batch shares their divisions. No two df are multiplied,
    since one may stand for infinity.
    """
    span = a + (2 * m - 1)
    falling = (b - m) / span
    level = (a + m) / (span + 2)
    numerator = (a + (m - 1)) / span * m * falling * (1 + (m - 1) / (a + b))
    return numerator, m + level * (2 * m + 1), m * (falling - level), level


def _fraction(f: Array, upper: Array, a: Array, b: Array, terms: int) -> Array:
    """β₀ + α₁ / (β₁ + α₂ / (β₂ + ...)): the density of log F over the tail on the given side."""
    backend = backend_of(f)
    xp = backend.xp
    # The lower side is the upper one with a and b exchanged and 1 - x for x. Each is formed from
    # f directly, as is λ = a - (a + b) x, since subtracting would lose as many digits as df has.
    odds = a / b
    x = xp.where(upper, odds, f) / (odds + f)
    lam = a * (xp.where(upper, f - 1, 1 - f) / (odds + f))
    square = (a + b) * x * x
    firsts, seconds = xp.stack((a, b))[..., None], xp.stack((b, a))[..., None]
    width = backend.terms_at_once(x, terms)
    last = terms - xp.arange(width, dtype=f.dtype, device=backend.device(f))

    def prepend(i: Array, rest: Array) -> Array:
        both_sides = _coefficients(last - i * width, firsts, seconds)
        c0, c1, c2, c3 = (xp.where(upper[..., None], c[0, ...], c[1, ...]) for c in both_sides)
        alphas = c0 * square[..., None]
        betas = c1 + c2 * x[..., None] + c3 * lam[..., None]
        for j in range(width):
            rest = alphas[..., j] / (betas[..., j] + rest)
        return rest

    rest = backend.loop(terms // width, prepend, xp.zeros_like(x))
    return xp.where(upper, a / (a + 1), b / (b + 1)) * (lam + 1) + rest


@functools.cache
def _gauss_legendre(nodes: int) -> np.ndarray:
    """Nodes and weights on the unit interval, shape (2, nodes)."""
    points, weights = np.polynomial.legendre.leggauss(nodes)
    return np.stack((points + 1, weights)) / 2


def _area(
    f: Array, start: Array, drop: Array, needed: Array, a: Array, b: Array, nodes: int
) -> Array:
    """The probability between f and `start`, over the density of log F at `start`."""
    backend = backend_of(f)
    xp = backend.xp
    width = backend.terms_at_once(start, nodes)
    rule = backend.asarray(_gauss_legendre(nodes).reshape(2, -1, width), f)
    length = start - f

    def add(i: Array, total: Array) -> Array:
        points = f[..., None] + length[..., None] * rule[0, i, :]
        heights = xp.exp(log_drop(points, a[..., None], b[..., None]) - drop[..., None])
        return total + xp.sum(heights / points * rule[1, i, :], axis=-1)

    total = backend.loop(backend.count_if(needed, nodes // width), add, xp.zeros_like(start))
    return xp.where(length == 0, 0.0, xp.abs(length) * total)


# By bits of precision: the steps that bring any quantile, for df from 0.1 up, to its last digits.
_STEPS = {64: 4, 32: 3}


def _start(log_target: Array, upper: Array, a: Array, b: Array) -> Array:
    """A first log f: that of the normal approximation, plus the skew of a gamma distribution."""
    xp = namespace(log_target)
    # Roughly half the square of the normal quantile: 0.43 = 2 - π/2 gives the slope at the median.
    depth = xp.abs(log_target + xp.log(4 - 4 * xp.exp(log_target)))
    depth = depth - xp.log1p(0.43 * depth) / 2
    distance = xp.log1p(xp.sqrt(2 * depth * (1 / a + 1 / b)) + depth / xp.where(upper, b, a))
    return xp.where(upper, distance, -distance)


def log_quantile(tail: Array, a: Array, b: Array, *, is_t: bool) -> Array:
    """The log of the f with this upper tail, for `tail` strictly between 0 and 1."""
    backend = backend_of(tail)
    xp = backend.xp
    upper = tail <= 0.5
    log_target = xp.log(xp.minimum(tail, 1 - tail))
    peak = log_peak(a, b)

    def improve(_: Array, log_f: Array) -> Array:
        f, lost = fold(log_f, a, b)
        side = near_side(f, a, b, is_t=is_t)
        log_near = peak - lost + side.drop + xp.log(side.ratio)
        log_tail = xp.where(side.upper == upper, log_near, xp.log1p(-xp.exp(log_near)))
        drop = side.drop if is_t else log_drop(f, a, b)
        hazard = xp.exp(peak - lost + drop - log_tail)
        slope = xp.where(upper, -hazard, hazard)
        newton = (log_target - log_tail) / slope
        bend = a * ((1 - f) / (a / b + f)) - slope
        # Far from the root the curvature is no guide, so it may at most halve or double the step.
        return log_f + newton / xp.clip(1 + newton * bend / 2, 0.5, 2.0)

    return backend.loop(_STEPS[xp.finfo(tail.dtype).bits], improve, _start(log_target, upper, a, b))
