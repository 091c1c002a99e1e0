"""The F tail from the continued fraction of DiDonato and Morris (1992), at a fixed cost.

The fraction converges fast on whichever side of the distribution f lies, except near the centre
when both df are large. There it is evaluated a few standard deviations out, and Gauss-Legendre
quadrature of the density covers the way back. So no df needs more terms than any other.
"""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of, namespace
from .density import log_drop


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
