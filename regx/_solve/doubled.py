"""Arithmetic in doubled precision, on unevaluated sums of two floating-point numbers.

Every product that an error term depends on is exact, so a compiler that fuses a multiplication
with an addition changes nothing.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import NamedTuple

from .._backend import Array, backend_of, is_numpy, namespace
from .._stored import stored
from .types import epsilon

SLICES = 3
"""Three slices hold the digits of one number, so the remainder's rounding is in the second."""


@stored("Doubled")
class Doubled(NamedTuple):
    """The number `hi + lo`, with `lo` below the last digit of `hi`."""

    hi: Array
    lo: Array


def digits(like: Array) -> int:
    """The number of bits in the significand of an array's dtype."""
    return 1 - round(math.log2(epsilon(namespace(like), like.dtype)))


def lift(a: Array) -> Doubled:
    """An ordinary array as a doubled one."""
    return Doubled(a, namespace(a).zeros_like(a))


def entries(a: Doubled, *index: object) -> Doubled:
    """`a[..., *index]`."""
    return Doubled(a.hi[(..., *index)], a.lo[(..., *index)])


def replace(where: Array, value: float, a: Doubled) -> Doubled:
    """`a`, with both of its parts set to `value` in some places."""
    xp = namespace(a)
    return Doubled(xp.where(where, value, a.hi), xp.where(where, value, a.lo))


def two_sum(a: Array, b: Array) -> Doubled:
    """The exact sum (Knuth)."""
    hi = a + b
    from_b = hi - a
    return Doubled(hi, (a - (hi - from_b)) + (b - from_b))


def _normalise(large: Array, small: Array) -> Doubled:
    hi = large + small
    return Doubled(hi, small - (hi - large))


def _halves(a: Array) -> tuple[Array, Array]:
    """Two numbers with half the digits each, whose sum is `a` (Veltkamp)."""
    spread = a * 2.0 ** -(-digits(a) // 2) + a
    hi = spread - (spread - a)
    return hi, a - hi


def add(a: Doubled, b: Doubled) -> Doubled:
    """The sum."""
    total = two_sum(a.hi, b.hi)
    return _normalise(total.hi, total.lo + (a.lo + b.lo))


def subtract(a: Doubled, b: Doubled) -> Doubled:
    """The difference."""
    return add(a, Doubled(-b.hi, -b.lo))


def multiply(a: Doubled, b: Doubled) -> Doubled:
    """The product (Dekker)."""
    (a1, a2), (b1, b2) = _halves(a.hi), _halves(b.hi)
    product = _normalise(a1 * b1, a1 * b2 + a2 * b1)
    return Doubled(product.hi, product.lo + (a2 * b2 + (a.hi * b.lo + a.lo * b.hi)))


def divide(a: Doubled, b: Doubled) -> Doubled:
    """The quotient."""
    first = a.hi / b.hi
    remainder = add(a, multiply(lift(-first), b))
    return _normalise(first, remainder.hi / b.hi)


def power_of_two(a: Array) -> Array:
    """The largest power of two that is at most `a`, or 1 where `a` is 0."""
    xp = namespace(a)
    if is_numpy(a):  # The standard lacks `frexp`, and its substitute takes four times the calls.
        return xp.where(a == 0, 1.0, a / (2 * xp.frexp(a)[0]))
    # Near 1, the spacing of the numbers can neither overflow nor underflow.
    towards_one = xp.where(a > 1, 2.0**-60, xp.full_like(a, 2.0**60))
    near = a * towards_one
    spacing = xp.nextafter(near, xp.full_like(a, xp.inf)) - near
    return xp.where(a == 0, 1.0, spacing * 2.0 ** (digits(a) - 1) / towards_one)


def slices(a: Doubled, count: int) -> Array:
    """Cut columns `(..., n, c)` into `count` slices and a remainder, `(..., n, (count + 1) c)`.

    The entries in one column of a slice are small multiples of one power of two, so an ordinary
    matrix product of two slices commits no rounding error (Ozaki and others, 2012).
    """
    xp = namespace(a)
    if count == 0:
        return a.hi
    bits = (digits(a.hi) - math.ceil(math.log2(a.hi.shape[-2]))) // 2 - 1
    unit = power_of_two(xp.max(xp.abs(a.hi), axis=-2, keepdims=True))
    pieces, rest = [], a.hi
    for i in range(1, count + 1):
        rounder = unit * (1.5 * 2.0 ** (digits(a.hi) - 1 - i * bits))
        pieces.append((rest + rounder) - rounder)
        rest = rest - pieces[-1]
    return xp.concat([*pieces, rest + a.lo], axis=-1)


def product(left: Array, right: Array, count: int) -> Doubled:
    """A'B, from the `slices` of A and of B."""
    pieces = backend_of(left).matvec(right.mT[..., None, :, :], left.mT)
    r, c = (size // (count + 1) for size in pieces.shape[-2:])
    levels: list[list[Array]] = [[] for _ in range(count + 1)]
    for i, j in itertools.product(range(count + 1), repeat=2):
        levels[min(i + j, count)].append(pieces[..., i * r : (i + 1) * r, j * c : (j + 1) * c])
    # The pieces of a level are multiples of one unit, and add exactly. The last level is too small
    # for its rounding to matter.
    first, *others = (lift(functools.reduce(operator.add, level[::-1])) for level in levels)
    return functools.reduce(add, others, first)


def total(a: Doubled) -> Doubled:
    """The sum along the last axis."""
    xp, count = namespace(a), a.hi.shape[-1]
    # Rounded to one coarse grid, the terms add up exactly; so do their remainders, on a finer one.
    headroom = math.ceil(math.log2(count)) + 2
    coarse = power_of_two(xp.max(xp.abs(a.hi), axis=-1, keepdims=True)) * (1.5 * 2.0**headroom)
    fine = coarse * 2.0 ** (headroom - digits(a.hi))
    first = (a.hi + coarse) - coarse
    second = ((a.hi - first) + fine) - fine
    rest = (a.hi - first) - second + a.lo
    leading = two_sum(xp.sum(first, axis=-1), xp.sum(second, axis=-1))
    return two_sum(leading.hi, leading.lo + xp.sum(rest, axis=-1))
