"""The first tier: one pass that forms the Gram matrix, and its Cholesky factor."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of
from .types import Rows, Shift, Solution, design, factor_of, left_out, masked, projection_of

_SAMPLED_ROWS = 16
"""The mean of this many rows lies close enough to the middle of the data to serve as origin.

As a power of two, it leaves dummies and counts with few digits, so their products sum exactly.
"""


class CrossProducts(NamedTuple):
    """D'WD, D'Wy and y'Wy, with y measured from its origin."""

    xx: Array
    xy: Array
    yy: Array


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
        n = rows.y.shape[-1]
        count = min(_SAMPLED_ROWS, 2 ** (n.bit_length() - 1))
        sample = slice(0, n // count * count, n // count)
        x, y = backend.mean(rows.X[..., sample, :].mT), backend.mean(rows.y[..., sample])
    else:
        x, y = xp.zeros_like(rows.X[..., 0, :]), xp.zeros_like(rows.y[..., 0])
    return Shift(x if include is None else xp.where(include, x, 0.0), y, include)


def block_moments(
    block: Rows, start: int, shift: Shift, *, intercept: bool
) -> tuple[CrossProducts, tuple[Array, Array] | None]:
    """The moments of a block of rows, and the fingerprints of its X and y."""
    backend = backend_of(block)
    xp = backend.xp
    X, y = masked(block, shift)
    w, parts = block.weights, [(X, shift.x[..., None, :])]

    owners = [X.shape, shift.x.shape, *([] if w is None else [w.shape])]
    if any(m != 1 and all(s[i] == 1 for s in owners) for i, m in enumerate(y.shape[:-1])):
        xx, x_checksum = backend.cross_products(parts, w, start, constant=intercept)
        D, y = design(X, shift, intercept=intercept), y - shift.y[..., None]
        checksum = None if x_checksum is None else (x_checksum, backend.checksum(y, start))
        if w is not None:
            D, y = D * xp.sqrt(w)[..., None], y * xp.sqrt(w)
        return CrossProducts(xx, backend.matvec(D.mT, y), backend.sum_squares(y)), checksum

    # Each response has a design of its own, so one product gives all three moments.
    parts.append((y[..., None], shift.y[..., None, None]))
    G, mark = backend.cross_products(parts, w, start, constant=intercept)
    checksum = None if mark is None else (mark[..., :-1], mark[..., -1])
    return CrossProducts(G[..., :-1, :-1], G[..., :-1, -1], G[..., -1, -1]), checksum


def pad_absent(xx: Array, absent: Array) -> Array:
    """A Gram matrix with ones on the diagonal for its absent columns, which are zero."""
    backend = backend_of(xx)
    return backend.xp.where(absent[..., None], backend.eye(xx.shape[-1], xx), xx)


def solve_moments(moments: CrossProducts, shift: Shift) -> Solution:
    """Solve the normal equations. The guards say whether the answer can be believed."""
    backend = backend_of(moments)
    xp = backend.xp
    absent = xp.zeros(moments.xx.shape[:-1], dtype=xp.bool, device=backend.device(moments.yy))
    if shift.include is None:
        R, R_inv = backend.cholesky(moments.xx)
    else:
        absent = absent | left_out(shift, intercept=absent.shape[-1] > shift.x.shape[-1])
        both = backend.cholesky(pad_absent(moments.xx, absent))
        R, R_inv = (xp.where(absent[..., None], 0.0, part) for part in both)
    effects = backend.matvec(R_inv.mT, moments.xy)
    squares = moments.yy - backend.sum_squares(effects)
    return Solution(
        shift,
        factor_of(R, R_inv, absent, shift.x),
        projection_of(backend.matvec(R_inv, effects), effects, squares, shift),
    )
