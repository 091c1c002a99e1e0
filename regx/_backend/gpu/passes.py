"""The named passes as launches of the two kernels.

Each takes the `Card` and then the arguments of its portable definition. Small operands may still
be on the host, where it costs no launch to prepare them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..base import CHECKSUM_PERIOD, checksum_period
from ..dispatch import backend_of, is_numpy, to_device
from ..passes import Checksum, CrossProducts, scores_in_two_passes
from ..passes import find_shift as any_shift
from ..records import Array, tree_map
from ..rows import Rows, Shift
from .cards import Card
from .launch import TILE_ROWS, Launch, Operands, tile_width, warps

_WARPS_PER_MULTIPROCESSOR = 32

_FORMS_ROWS = 32 * TILE_ROWS
"""The rows that one program of the second kernel takes."""

_OWN_AXES = Operands(X=2, y=1, complete=1, shift_x=1, shift_y=0, include=1, transform=2, scale=1)
"""For each operand that has batch axes, the number of axes that follow them."""


class Unsuited(Exception):
    """The kernels cannot read these arrays, or the portable pass is the better one for them."""


def _dtype(array: Array) -> str | None:
    return None if array is None else str(array.dtype).removeprefix("torch.")


def _batch(operands: Operands) -> tuple[int, ...]:
    """The batch shape. Problems that share a design are left to one large matrix product."""
    shapes = {
        name: array.shape[: array.ndim - axes]
        for name, array, axes in zip(operands._fields, operands, _OWN_AXES, strict=True)
        if array is not None and axes is not None
    }
    if not any(shapes.values()):
        return ()
    batch = np.broadcast_shapes(*shapes.values())
    owners = (shapes.get(name, ()) for name in ("X", "complete", "shift_x", "include"))
    if np.broadcast_shapes(*owners) != batch:
        raise Unsuited
    return batch


def _layout(X: Array, batch: tuple[int, ...]) -> tuple[tuple[int, int], int]:
    """The strides of X's rows and columns, and the step from one problem to the next."""
    *outer, down, across = backend_of(X).strides(X)  # type: ignore[attr-defined]
    axes = [(size, stride) for size, stride in zip(X.shape, outer, strict=False) if size > 1]
    step, count = axes[-1][1] if axes else 0, 1
    for size, stride in reversed(axes):
        if stride != step * count:
            raise Unsuited
        count *= size
    # The offsets of a tile's rows are 32-bit integers.
    if count not in (1, math.prod(batch)) or min(step, down, across) < 0 or down >= 2**25:
        raise Unsuited
    return (down, across), step


def _segments(card: Card, kernel: str, n: int, k: int, problems: int) -> int:
    """Into how many runs to cut the rows of each problem."""
    if kernel == "forms":
        return -(-n // _FORMS_ROWS)
    filling = card.multiprocessors * _WARPS_PER_MULTIPROCESSOR // (warps(k) * problems)
    # A program adds in sequence, so s runs err by about 0.3 √n / s roundings in all.
    return max(1, min(filling, -(-n // TILE_ROWS)), math.isqrt(n) // 16)


def _run(
    card: Card,
    kernel: str,
    operands: Operands,
    results: tuple[str | None, ...],
    order: int,
    longest: int | None = None,
) -> tuple[tuple[int, ...], tuple[Array, ...]]:
    """Launch a kernel. Return the batch shape, and the results with one batch axis.

    With `operands.bounds`, each problem is a range of the rows, and has at most `longest`.
    """
    X, bounds = operands.X, operands.bounds
    batch = _batch(operands) if bounds is None else (bounds.shape[0] - 1,)
    backend: Any = backend_of(X)
    (n, k), (strides, step), problems = X.shape[-2:], _layout(X, batch), math.prod(batch)
    arrays, steps = [X], [step]
    for array, axes in zip(to_device(operands[1:], X), _OWN_AXES[1:], strict=True):
        step = 0
        if array is not None and axes is not None:
            own = tuple(array.shape[array.ndim - axes :])
            if math.prod(array.shape) > math.prod(own):
                array, step = backend.xp.broadcast_to(array, (*batch, *own)), math.prod(own)
        arrays.append(None if array is None else backend.contiguous(array))
        steps += [] if axes is None else [step]
    segments = _segments(card, kernel, longest or n, k, problems)
    if bounds is not None and segments > 1 and problems * segments * order**2 > max(n * k, 2**24):
        raise Unsuited  # One long range among many short ones: most programs would have no rows.
    dtypes = tuple(map(_dtype, arrays))
    launch = Launch(kernel, dtypes, results, strides, tuple(steps), k, order, n, problems, segments)
    return batch, backend.checked_launch(card, launch, Operands(*arrays))


def _wide(array: Array) -> Array:
    xp = backend_of(array).xp
    return xp.astype(array, xp.float64, copy=False)


def _operands(rows: Rows, shift: Shift, **others: Array) -> Operands:
    complete, include = tree_map(_wide, (rows.complete, shift.include))
    return Operands(rows.X, rows.y, complete, shift.x, shift.y, include, **others)


def _gram(card: Card, operands: Operands, extra: int = 0, longest: int | None = None) -> Array:
    """The float64 Gram matrix of [1, x, y], after `extra` columns for the checksum."""
    xp, order = backend_of(operands).xp, operands.X.shape[-1] + 2 + extra
    batch, (parts,) = _run(card, "gram", operands, ("float64",), order, longest)
    total = parts if parts.shape[1] == 1 else xp.sum(parts, axis=1)
    return xp.reshape(total, (*batch, order, order))


def _roots(weights: Array | None) -> Array | None:
    return None if weights is None else backend_of(weights).xp.sqrt(_wide(weights))


def _narrow(array: Array, rows: Rows) -> Array:
    return backend_of(rows).xp.astype(array, rows.X.dtype, copy=False)


def _transform(k: int, basis: Array | None, coef: Array | None) -> Array:
    """T such that [1, x, y]·T is D·basis, then zeros, and last the residual y - D·coef."""
    like: Array = basis if coef is None else coef[..., None]
    backend, p = backend_of(like), like.shape[-2]
    xp, order, q = backend.xp, k + 2, 0 if basis is None else basis.shape[-1]
    if q >= order:
        raise Unsuited
    batch = np.broadcast_shapes(like.shape[:-2], () if basis is None else basis.shape[:-2])

    def zeros(*shape: int) -> Array:
        return xp.zeros((*batch, *shape), dtype=like.dtype, device=backend.device(like))

    columns = [] if basis is None else [xp.broadcast_to(basis, (*batch, p, q))]
    columns.append(zeros(p, order - q - (coef is not None)))
    if coef is not None:
        columns.append(xp.broadcast_to(-like, (*batch, p, 1)))
    last = backend.eye(order, like)[-1:, :] if coef is not None else zeros(1, order)
    parts = [zeros(k + 1 - p, order), xp.concat(columns, axis=-1)]
    return xp.concat([*parts, xp.broadcast_to(last, (*batch, 1, order))], axis=-2)


def find_shift(card: Card, rows: Rows, include: Array | None, *, intercept: bool) -> Shift:
    backend, (X, y, weights, *_) = backend_of(rows), rows
    xp, (n, k), include = backend.xp, X.shape[-2:], to_device(include, X)
    if intercept and weights is not None:
        total = xp.sum(weights, axis=-1, keepdims=True)
        share = _roots(weights / xp.where(total == 0, 1.0, total))
        batch = (1,) * rows.axis
        zero = Shift(np.zeros((*batch, k), _dtype(X)), np.zeros(batch, _dtype(X)), include)
        means = _narrow(_gram(card, _operands(rows, zero, scale=share))[..., 0, :], rows)
        return Shift(means[..., 1:-1], means[..., -1], include)
    if not intercept or math.prod(X.shape[:-2]) == 1 or n < 4:
        raise Unsuited
    # On a large batch, a reduction over strided rows would take longer than the pass itself.
    a, b, c, d = range(0, n // 4 * 4, n // 4)
    x = ((X[..., a, :] + X[..., b, :]) + (X[..., c, :] + X[..., d, :])) / 4
    level = ((y[..., a] + y[..., b]) + (y[..., c] + y[..., d])) / 4
    return Shift(x if include is None else xp.where(include, x, 0.0), level, include)


def _checksum_weights(card: Card, like: Array) -> Array:
    """One period of them and a tile more, so that no tile wraps round."""
    if "checksum" not in card.constants:
        backend, count = backend_of(like), CHECKSUM_PERIOD + TILE_ROWS
        weights = backend.from_host(np.resize(checksum_period(), count), like)
        backend.to_numpy(weights)  # Another stream may read them next, so wait for the copy.
        card.constants.setdefault("checksum", weights)
    return card.constants["checksum"]


def _with_checksum(card: Card, rows: Rows, shift: Shift) -> tuple[Array | None, Checksum]:
    """The unweighted Gram matrix if the tile has room for it as well, and the checksum."""
    k = rows.X.shape[-1]
    room = k + 3 <= tile_width(k)
    G = _gram(card, _operands(rows, shift, checksum=_checksum_weights(card, rows.X)), room)
    checksum = _narrow(G[..., 0, -k - 1 : -1], rows), _narrow(G[..., 0, -1], rows)
    return G[..., 1:, 1:] if room else None, checksum


def checksums(card: Card, rows: Rows, shift: Shift) -> Checksum:
    return _with_checksum(card, rows, shift)[1]


def cross_products(
    card: Card, rows: Rows, shift: Shift, *, intercept: bool
) -> tuple[CrossProducts, Checksum | None]:
    G, checksum = _with_checksum(card, rows, shift) if backend_of(rows).mutable else (None, None)
    if G is None or rows.weights is not None:  # The checksum covers the rows without weight too.
        G = _gram(card, _operands(rows, shift, scale=_roots(rows.weights)))
    D = slice(0 if intercept else 1, -1)
    return CrossProducts(G[..., D, D], G[..., D, -1], G[..., -1, -1]), checksum


def shift_and_products(
    card: Card, rows: Rows, include: Array | None, *, intercept: bool
) -> tuple[Shift, CrossProducts, Checksum | None]:
    shift = any_shift(rows, include, intercept=intercept)
    return shift, *cross_products(card, rows, shift, intercept=intercept)


def segment_products(
    card: Card, rows: Rows, bounds: Array, *, longest: int
) -> tuple[Shift, CrossProducts]:
    if rows.axis or bounds.shape[0] < 2:
        raise Unsuited
    xp, dtype = backend_of(rows).xp, _dtype(rows.X)
    zero = Shift(np.zeros(rows.X.shape[-1], dtype), np.zeros((), dtype))
    operands = _operands(rows, zero, scale=_roots(rows.weights), bounds=to_device(bounds, rows.X))
    sums = _gram(card, operands, longest=longest)[:, 0, :]
    means = _narrow(sums / xp.where(sums[:, :1] == 0, 1.0, sums[:, :1]), rows)
    shift = Shift(means[:, 1:-1], means[:, -1])
    G = _gram(card, operands._replace(shift_x=shift.x, shift_y=shift.y), longest=longest)
    return shift, CrossProducts(G[:, :-1, :-1], G[:, :-1, -1], G[:, -1, -1])


def _scaled_gram(card: Card, rows: Rows, shift: Shift, basis: Array, scale: Array | None) -> Array:
    transform, q = _transform(rows.X.shape[-1], basis, None), basis.shape[-1]
    operands = _operands(rows._replace(y=None), shift, transform=transform, scale=scale)
    # Only y's shift and T's last row meet y, so many responses do not make many problems.
    operands = operands._replace(shift_y=shift.x[..., 0])
    return _narrow(_gram(card, operands)[..., :q, :q], rows)


def transformed_gram(card: Card, rows: Rows, shift: Shift, basis: Array) -> Array:
    return _scaled_gram(card, rows, shift, basis, _roots(rows.weights))


def residual_products(card: Card, rows: Rows, shift: Shift, coef: Array) -> tuple[Array, Array]:
    p = coef.shape[-1]
    transform = _transform(rows.X.shape[-1], backend_of(coef).eye(p, coef), coef)
    G = _gram(card, _operands(rows, shift, transform=transform, scale=_roots(rows.weights)))
    return _narrow(G[..., :p, -1], rows), _narrow(G[..., -1, -1], rows)


def row_forms(
    card: Card, rows: Rows, shift: Shift, coef: Array | None, basis: Array | None
) -> tuple[Array | None, Array | None]:
    xp, (n, k) = backend_of(rows).xp, rows.X.shape[-2:]
    if coef is None:
        rows, shift = rows._replace(y=None), shift._replace(y=shift.x[..., 0])
    elif rows.y is None:  # The kernel reads y as 0, and so gives y's shift plus the fit.
        coef, shift = -coef, shift._replace(y=-shift.y)
    if coef is not None and basis is not None and is_numpy(coef) != is_numpy(basis):
        coef, basis = to_device((coef, basis), rows.X)
    operands = _operands(rows, shift, transform=_transform(k, basis, coef))
    wanted = tuple(None if operand is None else _dtype(rows.X) for operand in (coef, basis))
    batch, results = _run(card, "forms", operands, wanted, k + 2)
    linear, quadratic = (None if v is None else xp.reshape(v, (*batch, n)) for v in results)
    return linear, quadratic


def score_products(card: Card, *args: Any, **options: Any) -> Array:
    kernels = functools.partial(row_forms, card), functools.partial(_scaled_gram, card)
    return scores_in_two_passes(*kernels, *args, **options)


SUMS = (checksums, cross_products, transformed_gram, residual_products, score_products)
"""These return to the host if the shift is there."""

BY_NAME: dict[str, Callable[..., Any]] = {
    function.__name__: function
    for function in (*SUMS, find_shift, shift_and_products, segment_products, row_forms)
}
