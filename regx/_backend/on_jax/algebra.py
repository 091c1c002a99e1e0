"""JAX's linear algebra. Small matrices are handled entry by entry, which the compiler fuses.

Under `vmap` that becomes a few loops over the batch, in place of a library call for each matrix.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..base import WIDE, Backend
from ..records import Array

_UNROLLED = 8
"""The largest order that is handled entry by entry."""

_WORTH_UNROLLING = 32
"""Unrolled factorisations run three times as fast, which repays compiling them for such a batch."""

SHARED_LAPACK_WORK = 200_000
"""From this many operations, jaxlib on a CPU shares a batch among its threads and waits for them
on one of those threads, so two calls at once can wait for ever. jaxlib's name for it is
`kMinWorkPerTask`."""


def _is_short(length: int) -> bool:
    return 0 < length <= _UNROLLED


def _total(terms: Any) -> Array:
    return functools.reduce(operator.add, terms)


def _lapack_cholesky(G: Array) -> tuple[Array, Array]:
    R = lax.linalg.cholesky(G, symmetrize_input=False).mT
    identity = jnp.broadcast_to(jnp.eye(G.shape[-1], dtype=G.dtype), G.shape)
    return R, lax.linalg.triangular_solve(R, identity, left_side=True, lower=False)


def _in_slices(function: Callable[[Array], Any], A: Array, work: int) -> Any:
    """`function(A)` in calls too small for jaxlib to share, where one matrix takes this `work`."""
    batch, own = A.shape[:-2], A.shape[-2:]
    count, most = math.prod(batch), max(1, (SHARED_LAPACK_WORK - 1) // work)
    if count <= most or jax.default_backend() != "cpu":
        return function(A)
    results = lax.map(function, A.reshape(count, *own), batch_size=most)
    return jax.tree.map(lambda a: a.reshape(*batch, *a.shape[1:]), results)


class FusedAlgebra(Backend):
    """The part of JAX's backend that multiplies and factorises."""

    def gram(self, A: Array) -> Array:
        n, width = A.shape[-2:]
        if not _is_short(width) or n > 256:
            # On a CPU the rows already come in short blocks, and one product is fastest.
            whole = width < WIDE and n <= self.sizes(A).most_rows and jax.default_backend() == "cpu"
            return A.mT @ A if whole else super().gram(A)
        # One reduction with an accumulator for each entry is four times as fast as small products.
        pairs = [(i, j) for i in range(width) for j in range(i, width)]
        sums = lax.reduce(
            [A[..., i] * A[..., j] for i, j in pairs],
            [np.zeros((), A.dtype)] * len(pairs),
            lambda a, b: list(map(operator.add, a, b)),
            (A.ndim - 2,),
        )
        upper = dict(zip(pairs, sums, strict=True))
        flat = [upper[min(i, j), max(i, j)] for i in range(width) for j in range(width)]
        return jnp.stack(flat, axis=-1).reshape(*A.shape[:-2], width, width)

    def matvec(self, A: Array, v: Array) -> Array:
        if _is_short(A.shape[-1]):
            return _total(A[..., j] * v[..., j, None] for j in range(A.shape[-1]))
        return super().matvec(A, v)

    def matmul(self, A: Array, B: Array) -> Array:
        if _is_short(A.shape[-1]) and _is_short(B.shape[-1]):
            return _total(A[..., j, None] * B[..., j, None, :] for j in range(A.shape[-1]))
        return A @ B

    def dot(self, u: Array, v: Array) -> Array:
        if _is_short(v.shape[-1]):
            return _total(u[..., j] * v[..., j] for j in range(v.shape[-1]))
        return super().dot(u, v)

    def cumulative_min(self, v: Array) -> Array:
        return jax.lax.cummin(v, axis=v.ndim - 1)

    def diagonal(self, A: Array) -> Array:
        p = A.shape[-1]
        return A.reshape(*A.shape[:-2], p * p)[..., :: p + 1]

    def eigh(self, A: Array) -> tuple[Array, Array]:
        p = A.shape[-1]
        return _in_slices(super().eigh, A, 64 * p**3) if p > 1 else super().eigh(A)

    def cholesky(self, G: Array) -> tuple[Array, Array]:
        *batch, p, _ = G.shape
        if _is_short(p) and math.prod(batch) >= _WORTH_UNROLLING:
            return super().cholesky(G)
        return _in_slices(_lapack_cholesky, G, max(p, 1) ** 3)
