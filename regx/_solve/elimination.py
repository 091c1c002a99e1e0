"""Gaussian elimination of moments in doubled precision, which decides the rank."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace, tree_map
from . import doubled as dd
from .doubled import Doubled
from .gram import Moments
from .problem import Origin, Projection, Solution, factor_of, prepend, with_first

_PANEL = 16
"""Up to this many rows are swept one by one. More are halved, and meet in a matrix product."""


class _Sweep(NamedTuple):
    """The moments after the first j columns are swept out.

    In each later row of `xx`, and in `xy`, the first j entries are regression coefficients on
    those columns, and the rest are moments of the residuals. A row stays as it is after its turn.
    `xx` may hold only a run of the rows.
    """

    moments: Moments
    effects: Array
    aliased: Array


def _sweep(i: Any, state: _Sweep, start: int, lengths: Array, tolerance: float) -> _Sweep:
    """Sweep out column `start + i`, where the rows of `xx` begin at `start`."""
    backend = backend_of(lengths)
    xp, (xx, xy, yy) = backend.xp, state.moments
    position = xp.arange(lengths.shape[-1], device=backend.device(lengths))
    j, held = start + i, slice(start, start + xx.hi.shape[-2])
    own = position == j
    row = tree_map(lambda part: part[..., i, :], xx)
    pivot, cross = (tree_map(lambda part: part[..., j][..., None], v) for v in (row, xy))

    # A column made from others carries the rounding errors of all the terms that it was made from.
    terms = xp.where(position < j, xp.abs(row.hi), xp.astype(own, lengths.dtype)) * lengths
    aliased = pivot.hi <= (tolerance * xp.sum(terms, axis=-1, keepdims=True)) ** 2
    pivot = tree_map(lambda part: xp.where(aliased, 1.0, part), pivot)
    cross = tree_map(lambda part: xp.where(aliased, 0.0, part), cross)
    waiting = position[held] > j
    later = tree_map(lambda part: xp.where(aliased | ~waiting, 0.0, part[..., held]), row)

    def subtract(target: Doubled, multiple: Doubled, row: Doubled) -> Doubled:
        updated = dd.add(target, dd.multiply(dd.negate(multiple), row))
        return tree_map(lambda new, rest: xp.where(own, new, rest), multiple, updated)

    ratios = tree_map(lambda part: part[..., None], dd.divide(later, pivot))
    below = subtract(xx, ratios, tree_map(lambda part: part[..., None, :], row))
    slope = dd.divide(cross, pivot)
    return _Sweep(
        Moments(
            tree_map(lambda new, old: xp.where(waiting[:, None], new, old), below, xx),
            subtract(xy, slope, row),
            dd.add(yy, tree_map(lambda part: -part[..., 0], dd.multiply(cross, slope))),
        ),
        xp.where(own, cross.hi / xp.sqrt(pivot.hi), state.effects),
        state.aliased | (own & aliased),
    )


def _catch_up(done: Doubled, rest: Doubled, start: int, aliased: Array) -> Doubled:
    """The `rest` of some rows, after the sweeps of those before them, which begin at `start`."""
    backend = backend_of(aliased)
    xp, middle = backend.xp, start + done.hi.shape[-2]
    position = xp.arange(aliased.shape[-1], device=backend.device(aliased))
    turn, skipped = position[start:middle, None], aliased[..., start:middle, None]
    pivot = tree_map(lambda part: backend.diagonal(part[..., start:middle])[..., None], done)
    pivot = tree_map(lambda part: xp.where(skipped, 1.0, part), pivot)
    later = tree_map(lambda part: part[..., middle : middle + rest.hi.shape[-2]], done)
    ratios = dd.divide(tree_map(lambda part: xp.where(skipped, 0.0, part), later), pivot)

    # A sweep replaces its own column by the ratios, which cancels what earlier sweeps did there.
    swept = (position >= start) & (position < middle)
    rows = tree_map(lambda part: xp.where(skipped | swept & (position >= turn), 0.0, part), done)
    rows = rows._replace(hi=xp.where(position == turn, -1.0, rows.hi))
    # The product's error is relative to the largest row of each side, so they must be alike.
    unit = dd.power_of_two(xp.sqrt(pivot.hi))
    left = dd.slices(tree_map(lambda part: -part * unit, ratios), dd.SLICES)
    right = dd.slices(tree_map(lambda part: part / unit, rows), dd.SLICES)
    rest = tree_map(lambda part: xp.where(swept, 0.0, part), rest)
    return dd.add(rest, dd.product(left, right, dd.SLICES))


def _sweep_all(state: _Sweep, start: int, lengths: Array, tolerance: float) -> _Sweep:
    """Give each row of `xx` its turn."""
    backend, xx = backend_of(lengths), state.moments.xx
    count = xx.hi.shape[-2]
    # A compiler fuses a sweep into one pass, and would compile each panel apart.
    if count <= _PANEL or backend.compiles:
        return backend.loop(count, lambda i, s: _sweep(i, s, start, lengths, tolerance), state)

    def holding(rows: Doubled, state: _Sweep) -> _Sweep:
        return state._replace(moments=state.moments._replace(xx=rows))

    half = count // 2
    top = tree_map(lambda part: part[..., :half, :], xx)
    bottom = tree_map(lambda part: part[..., half:, :], xx)
    state = _sweep_all(holding(top, state), start, lengths, tolerance)
    top = state.moments.xx
    bottom = _catch_up(top, bottom, start, state.aliased)
    state = _sweep_all(holding(bottom, state), start + half, lengths, tolerance)
    both = tree_map(lambda *parts: backend.xp.concat(parts, axis=-2), top, state.moments.xx)
    return holding(both, state)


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
        state = _sweep_all(state, 0, lengths, tolerance)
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
