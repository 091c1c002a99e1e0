"""Many values that share a few whole df, as in a batch, from a table that is made on the host.

A tail is tabulated against z = √(df_den log(1 + f df_num / df_den)), which for many df is |t|, or
the root of χ². Its log is analytic in z, and close to -z²/2, so short polynomial pieces give twelve
digits. That takes 30 passes over the values, where the continued fraction takes several hundred.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from .._backend import Array, backend_of
from . import portable, scipy

_PIECES_PER_UNIT, _DEGREE = 8, 6

_UNDERFLOW = 39
"""z is stochastically below the root of χ²(df_num), whose tail underflows so far past √df_num."""

_POWER_LAW = 600.0
"""Beyond this log(1 + f df_num / df_den), the tail is a power of f. Soon after, f overflows."""

_TOLERANCE = 1e-10
"""A table is not used if its error is larger: a tenth of what is promised."""

_DEVICE_PREMIUM = 4
"""A table may hold so many times as many values as it replaces, if that saves a GPU's launches."""


def _ranges(df: Sequence[Array], *others: Array) -> tuple[tuple[range, ...], list[float]] | None:
    """The whole numbers that each df spans, and the one value of each of the `others`, if so."""
    backend = backend_of(df[0])
    xp = backend.xp
    ends = [end(array) for array in (*df, *others) for end in (xp.min, xp.max)]
    fractions = [xp.max(array - xp.floor(array)) for array in df]
    read = backend.to_numpy(xp.stack(ends + fractions)).tolist()
    lows, highs = read[: len(ends) : 2], read[1 : len(ends) : 2]
    if any(read[len(ends) :]) or lows[len(df) :] != highs[len(df) :] or max(highs) > 2**53:
        return None
    spans = (range(int(lows[i]), int(highs[i]) + 1) for i in range(len(df)))
    return tuple(spans), lows[len(df) :]


def _grid(ranges: Sequence[range]) -> list[np.ndarray]:
    """Every combination of the df, as one flat array for each."""
    return [a.ravel() for a in np.meshgrid(*(np.array(r, float) for r in ranges), indexing="ij")]


def _cell(df: Sequence[Array], ranges: Sequence[range]) -> Array | int:
    """The position in `_grid` of each combination of the df."""
    backend = backend_of(df[0])
    cell: Array = 0
    for array, span in zip(df, ranges, strict=True):
        if len(span) > 1:
            cell = cell * len(span) + backend.xp.astype(array - span.start, backend.xp.int32)
    return cell


def _pieces(df_num: range) -> int:
    return _PIECES_PER_UNIT * math.ceil(_UNDERFLOW + math.sqrt(abs(df_num[-1])))


@functools.lru_cache(maxsize=8)
def _coefficients(ranges: tuple[range, ...]) -> np.ndarray | None:
    """(degree + 1, cells × pieces): polynomials on [0, 1] for the log tail, highest power first."""
    df_num, df_den = (array[:, None, None] for array in _grid(ranges))
    # Chebyshev's extreme points, and one more where the error is largest, to check it.
    nodes = (1 - np.cos(np.pi * np.r_[0 : _DEGREE + 1, (_DEGREE - 1) / 2] / _DEGREE)) / 2
    z = (np.arange(_pieces(ranges[0]))[:, None] + nodes) / _PIECES_PER_UNIT
    growth = z * z / df_den
    capped = np.minimum(growth, _POWER_LAW)
    f = np.expm1(capped) * df_den / df_num
    log_tail = scipy.evaluate(scipy.f_log_tail, portable.f_log_tail, f, df_num, df_den)
    log_tail = (log_tail - df_den / 2 * (growth - capped)).reshape(-1, len(nodes)).T
    powers, rise = np.vander(nodes[1:], _DEGREE + 1)[:, :-1], log_tail[1:] - log_tail[0]
    slopes = np.linalg.solve(powers[:-1], rise[:-1])
    # NaN, which is right for df that are not positive, passes.
    if (np.abs(powers[-1] @ slopes - rise[-1]) > _TOLERANCE).any():
        return None
    return np.concat([slopes, log_tail[:1]])


def f_tail(f: Array, df_num: Array, df_den: Array) -> Array | None:
    """The tail for float64 arrays, or None if a table would cost more than it saves."""
    found = _ranges((df_num, df_den))
    return found and _interpolate(f, df_num, df_den, found[0])


def t_tail(t: Array, df: Array) -> Array | None:
    """As `f_tail`."""
    found, one = _ranges((df,)), backend_of(t).asarray(1.0, t)
    return found and _interpolate(t * t, one, df, (range(1, 2), *found[0]))


def _interpolate(f: Array, df_num: Array, df_den: Array, ranges: tuple[range, ...]) -> Array | None:
    backend = backend_of(f)
    xp, shape = backend.xp, np.broadcast_shapes(f.shape, df_num.shape, df_den.shape)
    pieces = _pieces(ranges[0])
    cost = math.prod(map(len, ranges)) * pieces * (_DEGREE + 2)
    budget = math.prod(shape) * (1 if isinstance(f, np.ndarray) else _DEVICE_PREMIUM)
    if cost > budget or (table := _coefficients(ranges)) is None:
        return None
    table, zero, last = (backend.asarray(values, f) for values in (table, 0.0, pieces - 1.0))

    def block(arrays: tuple[Array, ...]) -> Array:
        f, ratio, scale, first = arrays + shared
        z = xp.minimum(xp.sqrt(xp.log1p(xp.maximum(f, zero) * ratio) * scale), last)
        piece = xp.astype(xp.where(z == z, z, zero), xp.int32)
        rest, rows = z - xp.astype(piece, z.dtype), xp.take(table, piece + first, axis=1)
        total = rows[0, :] * rest
        for j in range(1, _DEGREE):
            total += rows[j, :]
            total *= rest
        return xp.exp(xp.minimum(total + rows[_DEGREE, :], zero))

    if isinstance(cell := _cell((df_num, df_den), ranges), int):
        df_num, df_den = (backend.asarray(float(span.start), f) for span in ranges)
    arrays = f, df_num / df_den, df_den * _PIECES_PER_UNIT**2, cell * pieces
    own = arrays[: 1 if isinstance(cell, int) else None]
    shared: tuple[Array, ...] = arrays[len(own) :]
    flat = tuple(xp.reshape(xp.broadcast_to(array, shape), (-1,)) for array in own)
    return xp.reshape(backend.map_rows(block, flat, 0), shape)


def look_up(function: Callable[..., Array], x: Array, *df: Array) -> Array | None:
    """A `function` of NumPy arrays at one x, such as a critical value, found once for each df."""
    backend = backend_of(x)
    xp, shape = backend.xp, np.broadcast_shapes(x.shape, *(array.shape for array in df))
    if (found := _ranges(df, x)) is None or 2 * math.prod(map(len, found[0])) > math.prod(shape):
        return None
    values = backend.asarray(function(np.array(found[1]), *_grid(found[0])), x)
    cell = xp.broadcast_to(backend.asarray(_cell(df, found[0]), x, xp.int32), shape)
    return xp.reshape(xp.take(values, xp.reshape(cell, (-1,))), shape)
