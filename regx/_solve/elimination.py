"""Gaussian elimination of moments in doubled precision, which decides the rank."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace, tree_map
from . import doubled as dd
from .doubled import Doubled
from .gram import Moments
from .problem import Origin, Projection, Solution, factor_of, prepend, with_first


class _Sweep(NamedTuple):
    """The moments after the first j columns are swept out.

    In each later row of `xx`, and in `xy`, the first j entries are regression coefficients on
    those columns, and the rest are moments of the residuals. A row stays as it is after its turn.
    """

    moments: Moments
    effects: Array
    aliased: Array


def _sweep(j: Any, state: _Sweep, lengths: Array, tolerance: float) -> _Sweep:
    backend = backend_of(lengths)
    xp, (xx, xy, yy) = backend.xp, state.moments
    position = xp.arange(lengths.shape[-1], device=backend.device(lengths))
    own = position == j
    row = tree_map(lambda part: part[..., j, :], xx)
    pivot, cross = (tree_map(lambda part: part[..., j][..., None], v) for v in (row, xy))

    # A column made from others carries the rounding errors of all the terms that it was made from.
    terms = xp.where(position < j, xp.abs(row.hi), xp.astype(own, lengths.dtype)) * lengths
    aliased = pivot.hi <= (tolerance * xp.sum(terms, axis=-1, keepdims=True)) ** 2
    pivot = tree_map(lambda part: xp.where(aliased, 1.0, part), pivot)
    cross = tree_map(lambda part: xp.where(aliased, 0.0, part), cross)
    later = tree_map(lambda part: xp.where(aliased | (position <= j), 0.0, part), row)

    def subtract(target: Doubled, multiple: Doubled, row: Doubled) -> Doubled:
        updated = dd.add(target, dd.multiply(dd.negate(multiple), row))
        return tree_map(lambda new, rest: xp.where(own, new, rest), multiple, updated)

    ratios = tree_map(lambda part: part[..., None], dd.divide(later, pivot))
    below = subtract(xx, ratios, tree_map(lambda part: part[..., None, :], row))
    slope = dd.divide(cross, pivot)
    return _Sweep(
        Moments(
            tree_map(lambda new, old: xp.where((position > j)[:, None], new, old), below, xx),
            subtract(xy, slope, row),
            dd.add(yy, tree_map(lambda part: -part[..., 0], dd.multiply(cross, slope))),
        ),
        xp.where(own, cross.hi / xp.sqrt(pivot.hi), state.effects),
        state.aliased | (own & aliased),
    )


def _intercept(shifted: Doubled, origin: Origin) -> Array:
    """The fit at x = 0, whose terms may cancel."""
    xp = namespace(shifted)
    terms = dd.multiply(shifted, dd.lift(prepend(1.0, -origin.x)))
    return dd.add(dd.total(terms), dd.lift(xp.broadcast_to(origin.y, terms.hi.shape[:-1]))).hi


def eliminate(moments: Moments, origin: Origin, tolerance: float, fit_tolerance: float) -> Solution:
    """Solve from `Doubled` moments, passing over each column that those to its left explain.

    A column is explained when what is left of it is at most `tolerance` times the summed lengths
    of the terms involved, and a fit is exact likewise by `fit_tolerance`. Those lengths are
    measured from zero, not the origin, since that is where the data was rounded.
    """
    backend = backend_of(moments)
    xp, p = backend.xp, moments.xx.hi.shape[-1]
    intercept = p > origin.x.shape[-1]
    lengths, y_length = xp.sqrt(xp.linalg.diagonal(moments.xx.hi)), xp.sqrt(moments.yy.hi)
    if intercept:
        y_length = y_length + lengths[..., 0] * xp.abs(origin.y)
        lengths = lengths + lengths[..., :1] * xp.abs(prepend(0.0, origin.x))

    yy = tree_map(lambda part: xp.broadcast_to(part, moments.xy.hi.shape[:-1]), moments.yy)
    moments = moments._replace(yy=yy)
    state = _Sweep(moments, xp.zeros_like(moments.xy.hi), xp.zeros_like(lengths, dtype=xp.bool))
    if p:
        state = backend.loop(p, lambda j, state: _sweep(j, state, lengths, tolerance), state)
    (swept, shifted, squares), effects, aliased = state

    pivots = xp.sqrt(xp.where(aliased, xp.inf, xp.linalg.diagonal(swept.hi)))[..., None]
    root = xp.triu(swept.hi) / pivots
    inverse = ((backend.eye(p, root) - xp.tril(swept.hi, k=-1)) / pivots).mT

    noise = fit_tolerance * (y_length + xp.sum(xp.abs(shifted.hi) * lengths, axis=-1))
    exact = squares.hi <= noise**2
    noise = xp.where(exact, noise, 0.0)
    coef, level = shifted.hi, xp.zeros_like(noise)
    if intercept:
        coef, level = with_first(_intercept(shifted, origin), coef, intercept=True), coef[..., 0]
    projection = Projection(
        xp.where(xp.abs(coef) * lengths < noise[..., None], 0.0, coef),
        level,
        xp.where(xp.abs(effects) < noise[..., None], 0.0, effects),
        xp.sqrt(xp.where(exact, 0.0, squares.hi)),
        noise,
    )
    return Solution(origin, factor_of(root, inverse, aliased, origin.x), projection)
