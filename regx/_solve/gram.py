"""The first tier: the Cholesky factor of the Gram matrix."""

from __future__ import annotations

from .._backend import Array, backend_of
from .._backend.passes import CrossProducts
from .types import Shift, Solution, factor_of, left_out, projection_of


def pad_absent(xx: Array, absent: Array) -> Array:
    """A Gram matrix with ones on the diagonal for its absent columns, which are zero."""
    backend = backend_of(xx)
    return backend.xp.where(absent[..., None], backend.eye(xx.shape[-1], xx), xx)


def solve_normal_equations(products: CrossProducts, shift: Shift) -> Solution:
    """Solve the normal equations. The guards say whether the answer can be believed."""
    backend = backend_of(products)
    xp = backend.xp
    absent = xp.zeros(products.xx.shape[:-1], dtype=xp.bool, device=backend.device(products.yy))
    if shift.include is None:
        R, R_inv = backend.cholesky(products.xx)
    else:
        absent = absent | left_out(shift, intercept=absent.shape[-1] > shift.x.shape[-1])
        both = backend.cholesky(pad_absent(products.xx, absent))
        R, R_inv = (xp.where(absent[..., None], 0.0, part) for part in both)
    effects = backend.matvec(R_inv.mT, products.xy)
    squares = products.yy - backend.sum_squares(effects)
    return Solution(
        shift,
        factor_of(R, R_inv, absent, shift.x),
        projection_of(backend.matvec(R_inv, effects), effects, squares, shift),
    )
