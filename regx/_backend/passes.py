"""The named passes over the rows, each with its portable definition.

A pass takes whole arrays and small operands. The rows stay on their device. The operands are there
too, or are NumPy's on the host, and a sum over the rows is returned to where they are.

`Backend.fused` may offer a faster version of any pass, which must pass the conformance tests.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from .._stored import stored
from .blocking import Blocking
from .dispatch import backend_of, row_map, row_reduction, to_device
from .records import Array
from .rows import Rows, Shift, design, design_and_residuals, masked, only_weighted

P = ParamSpec("P")
T = TypeVar("T")

Checksum = tuple[Array, Array]
"""The products of `Backend.checksum_weights` with the shifted X (..., k) and y (...)."""

MOST_PAIRED = 48
"""Up to this many columns, the products of all pairs of them fit in a block."""

SAMPLED_ROWS = 16
"""The mean of this many rows lies close enough to the middle of the data to serve as the shift.

As a power of two, it leaves dummies and counts with few digits, so their products sum exactly.
"""


@stored("CrossProducts")
class CrossProducts(NamedTuple):
    """D'WD, D'Wy and y'Wy, with y shifted."""

    xx: Array
    xy: Array
    yy: Array


def named_pass(portable: Callable[P, T]) -> Callable[P, T]:
    """Run the backend's fused version of a pass, or `portable` if it has none for these arrays."""

    @functools.wraps(portable)
    def run(*args: P.args, **options: P.kwargs) -> T:
        result = backend_of(args[0]).fused(portable.__name__, *args, **options)
        return portable(*args, **options) if result is None else result

    return run


def _in_blocks(function: Callable[[Rows, Any], T], rows: Rows, at_once: bool) -> T:
    # The derivative of each slice of X would be as large as X, so derivatives take one block.
    return function(rows, 0) if at_once else backend_of(rows).sum_rows(function, rows, rows.axis)


def sampled_rows(n: int) -> slice:
    """The evenly spaced rows whose mean is the shift."""
    count = min(SAMPLED_ROWS, 2 ** (n.bit_length() - 1))
    return slice(0, n // count * count, n // count)


@named_pass
@row_map
def find_shift(rows: Rows, include: Array | None, *, intercept: bool) -> Shift:
    """A point among the data: their weighted mean, or the mean of evenly spaced rows."""
    backend = backend_of(rows)
    xp = backend.xp
    if rows.weights is not None and intercept:
        total = xp.sum(rows.weights, axis=-1, keepdims=True)
        total = xp.where(total == 0, 1.0, total)

        def weighted(block: Rows, _: int) -> tuple[Array, Array]:
            X, y = masked(block, Shift(None, None))
            share = block.weights / total
            return backend.matvec(X.mT, share), xp.sum(share * y, axis=-1)

        x, y = backend.sum_rows(weighted, rows, rows.axis)
    elif intercept:
        sample = sampled_rows(rows.y.shape[-1])
        x, y = backend.mean(rows.X[..., sample, :].mT), backend.mean(rows.y[..., sample])
    else:
        x, y = xp.zeros_like(rows.X[..., 0, :]), xp.zeros_like(rows.y[..., 0])
    return Shift(x if include is None else xp.where(include, x, 0.0), y, include)


def block_products(
    block: Rows, start: int, shift: Shift, *, intercept: bool
) -> tuple[CrossProducts, Checksum | None]:
    """`cross_products` of a block of rows that begins at row `start`."""
    backend = backend_of(block)
    xp = backend.xp
    X, y = masked(block, shift)
    w, parts = block.weights, [(X, shift.x[..., None, :])]

    owners = [X.shape, shift.x.shape, *([] if w is None else [w.shape])]
    if y.ndim > 1 and any(
        m != 1 and all(s[i] == 1 for s in owners) for i, m in enumerate(y.shape[:-1])
    ):
        xx, x_checksum = backend.shifted_gram(parts, w, start, constant=intercept)
        D, y = design(X, shift, intercept=intercept), y - shift.y[..., None]
        checksum = None if x_checksum is None else (x_checksum, backend.checksum(y, start))
        if w is not None:
            D, y = D * xp.sqrt(w)[..., None], y * xp.sqrt(w)
        return CrossProducts(xx, backend.matvec(D.mT, y), backend.sum_squares(y)), checksum

    # Each response has a design of its own, so one product gives all three sums.
    parts.append((y[..., None], shift.y[..., None, None]))
    G, both = backend.shifted_gram(parts, w, start, constant=intercept)
    checksum = None if both is None else (both[..., :-1], both[..., -1])
    return CrossProducts(G[..., :-1, :-1], G[..., :-1, -1], G[..., -1, -1]), checksum


@named_pass
@row_reduction
def cross_products(
    rows: Rows, shift: Shift, *, intercept: bool
) -> tuple[CrossProducts, Checksum | None]:
    """The sums of products, and the checksum if the library's arrays can be overwritten.

    A negative weight makes them NaN. A fused pass may give float64 products of float32 rows.
    """
    block = functools.partial(block_products, shift=shift, intercept=intercept)
    return backend_of(rows).roomy(rows.X).sum_rows(block, rows, rows.axis)


@named_pass
def shift_and_products(
    rows: Rows, include: Array | None, *, intercept: bool
) -> tuple[Shift, CrossProducts, Checksum | None]:
    """`find_shift` and `cross_products`, which one kernel can do together, on the rows' device."""
    shift = find_shift(rows, include, intercept=intercept)
    return shift, *cross_products(rows, shift, intercept=intercept)


@named_pass
@row_reduction
def checksums(rows: Rows, shift: Shift) -> Checksum:
    """The checksum of `cross_products` alone."""
    backend = backend_of(rows)

    def block(rows: Rows, start: Any) -> Checksum:
        X, y = masked(rows, shift)
        columns, y = design(X, shift, intercept=False).mT, y - shift.y[..., None]
        return backend.checksum(columns, start), backend.checksum(y, start)

    return backend.sum_rows(block, rows, rows.axis)


@named_pass
@row_reduction
def transformed_gram(rows: Rows, shift: Shift, basis: Array, *, at_once: bool = False) -> Array:
    """Q'WQ, where Q = D·basis."""

    def block(rows: Rows, _: Any) -> Array:
        X = masked(rows, shift)[0]
        Q = design(X, shift, intercept=basis.shape[-2] > X.shape[-1]) @ basis
        return Q.mT @ (Q if rows.weights is None else Q * rows.weights[..., None])

    return _in_blocks(block, rows, at_once)


@named_pass
@row_reduction
def residual_products(
    rows: Rows, shift: Shift, coef: Array, *, at_once: bool = False
) -> tuple[Array, Array]:
    """D'We and e'We, where e is the shifted y less D·coef."""
    backend = backend_of(rows)

    def block(rows: Rows, _: Any) -> tuple[Array, Array]:
        D, e = design_and_residuals(rows, shift, coef)
        weighted = e if rows.weights is None else e * rows.weights
        return backend.matvec(D.mT, weighted), backend.xp.sum(weighted * e, axis=-1)

    return _in_blocks(block, rows, at_once)


@named_pass
@row_map
def row_forms(
    rows: Rows, shift: Shift, coef: Array | None, basis: Array | None
) -> tuple[Array | None, Array | None]:
    """A linear and a quadratic form of each row d of D, each (..., n) or None like its operand.

    The first is the residual, the shifted y less d·coef; or, if `rows.y` is None, the fitted
    value, y's shift plus d·coef. The second is ‖d·basis‖². Weights play no part.
    """
    backend = backend_of(rows)
    p = basis.shape[-2] if coef is None else coef.shape[-1]  # type: ignore[union-attr]

    def block(rows: Rows) -> tuple[Array | None, Array | None]:
        X, y = masked(rows, shift)
        D, linear = design(X, shift, intercept=p > X.shape[-1]), None
        if coef is not None:
            fit, level = backend.matvec(D, coef), shift.y[..., None]
            linear = level + fit if y is None else (y - level) - fit
        return linear, None if basis is None else backend.sum_squares(backend.matmul(D, basis))

    # What is not read is left out, so that many responses do not shorten the blocks.
    read = Rows(rows.X, None if coef is None else rows.y, None, rows.complete)
    return backend.map_rows(block, read, rows.axis)


def column_pairs(Q: Array) -> tuple[Array, Array]:
    """The product of each pair of columns of `Q` (n, p), and the pair for each entry of Q'Q."""
    backend, p = backend_of(Q), Q.shape[-1]
    upper, place = np.triu_indices(p), np.zeros((p, p), int)
    place[upper] = place.T[upper] = range(len(upper[0]))
    left, right, place = (backend.from_host(index.ravel(), Q) for index in (*upper, place))
    return backend.xp.take(Q, left, axis=1) * backend.xp.take(Q, right, axis=1), place


def _scaled_gram(Q: Array, u: Array) -> Array:
    """Σ uᵢ² qᵢqᵢ'. Many `u` beside one `Q` make one matrix product."""
    backend, (n, p) = backend_of(Q), Q.shape[-2:]
    if math.prod(Q.shape[:-2]) > 1 or not 0 < p <= min(math.prod(u.shape[:-1]), MOST_PAIRED):
        return backend.gram(Q * u[..., None])
    xp, (pairs, place) = backend.xp, column_pairs(backend.xp.reshape(Q, (n, p)))
    # With the batch varying fastest, each entry is copied to its mirror image in one run.
    sums = xp.take(pairs.mT @ xp.reshape(u * u, (-1, n)).mT, place, axis=0)
    return xp.reshape(sums.mT, (*u.shape[:-1], p, p))


def sum_blocks(blocking: Blocking, function: Callable[..., T], rows: Rows, *others: Any) -> T:
    """Sum `function(block, *others)` over the rows, for one chunk of a batch at a time."""

    def problems(arrays: tuple[Any, ...]) -> T:
        return blocking.sum_rows(
            lambda block, _: function(block, *arrays[1:]), arrays[0], rows.axis
        )

    # Compiled code fuses the batch, and a loop over its chunks would hinder derivatives.
    whole = rows.axis == 0 or backend_of(rows).compiles
    return problems((rows, *others)) if whole else blocking.map_problems(problems, (rows, *others))


@named_pass
@row_reduction
def score_products(
    rows: Rows,
    shift: Shift,
    coef: Array,
    basis: Array,
    operands: tuple[Array, ...],
    *,
    scale: Callable[..., Array],
    quadratic: bool,
) -> Array:
    """Σ uᵢ² qᵢqᵢ' over the rows that have weight, where qᵢ is a row of D·basis.

    u is `scale(e, h, weights, *operands)`, which treats each row on its own. e and h are the two
    `row_forms`, but h is None unless `quadratic`. The operands have the batch axes of the rows.
    """
    backend = backend_of(rows)

    def block(rows: Rows, shift: Shift, coef: Array, basis: Array, operands: Any) -> Array:
        D, e = design_and_residuals(rows, shift, coef)
        Q = backend.matmul(only_weighted(D, rows.weights), basis)
        h = backend.sum_squares(Q) if quadratic else None
        return _scaled_gram(Q, scale(e, h, rows.weights, *operands))

    return sum_blocks(backend.tight(rows.X), block, rows, shift, coef, basis, operands)


def scores_in_two_passes(
    forms: Callable[..., Any],
    scaled_gram: Callable[..., Array],
    *args: Any,
    scale: Any,
    quadratic: bool,
) -> Array:
    """`score_products(*args)` from a kernel for `row_forms` and one for Σ uᵢ² qᵢqᵢ'."""
    rows, shift, coef, basis, operands = args
    e, h = forms(rows, shift, coef, basis if quadratic else None)
    u = scale(e, h, rows.weights, *to_device(operands, rows.X))
    if rows.weights is not None:  # In a row without weight, h may have overflowed.
        u = backend_of(rows).xp.where(rows.weights == 0, 0.0, u)
    return scaled_gram(rows, shift, basis, u)


@named_pass
def group_sums(values: Array, factors: Array, codes: Array, count: int) -> Array:
    """(..., count, p): the rows of `values` (..., n, p) times `factors`, summed by `codes`.

    `factors` and `codes` are (..., n), and the codes are integers from 0 to `count` - 1.
    """
    backend = backend_of(values)
    xp, (n, width) = backend.xp, values.shape[-2:]
    if values.ndim == 2 and factors.ndim == codes.ndim == 1:
        return backend.scatter(values, factors, codes, count)
    batch = np.broadcast_shapes(values.shape[:-2], factors.shape[:-1], codes.shape[:-1])
    size = math.prod(batch)
    # Each problem gets its own range of codes.
    first = xp.arange(size, device=backend.device(values)) * count
    codes = xp.reshape(codes + xp.reshape(first, (*batch, 1)), (size * n,))
    factors = xp.reshape(xp.broadcast_to(factors, (*batch, n)), (size * n,))
    values = xp.reshape(xp.broadcast_to(values, (*batch, n, width)), (size * n, width))
    return xp.reshape(backend.scatter(values, factors, codes, size * count), (*batch, count, width))
