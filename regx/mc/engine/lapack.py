"""Keeping a trial's batched linear algebra from deadlocking JAX's CPU threads.

Given a batch with enough work, jaxlib shares it among the threads of its pool and waits for them,
though the waiting thread belongs to that pool too. When every thread waits, nothing ever ends; on
two cores, two such calls at once are enough. So batches are cut into slices that are too small
to be shared. Each core has replicates of its own to work on anyway.
"""

from __future__ import annotations

import math
from typing import Any

import jax
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn

from ..._backend.on_jax.algebra import SHARED_LAPACK_WORK
from .jaxprs import equations

# Bounds on the operations that jaxlib counts for an m × n matrix, in units of m·n·max(m, n).
_COSTS = dict.fromkeys(["cholesky", "lu", "triangular_solve"], 1)
_COSTS |= dict.fromkeys(["geqp3", "geqrf", "householder_product", "ormqr", "qr"], 8)
_COSTS |= dict.fromkeys(["eig", "eigh", "hessenberg", "schur", "svd", "tridiagonal"], 64)
_COSTS |= {"tridiagonal_solve": 8}
_COMPLEX = 4  # Times as many, at most.


def calls_lapack(traced: ClosedJaxpr) -> bool:
    """Whether a CPU would call LAPACK for any of it."""
    return any(equation.primitive.name in _COSTS for equation in equations(traced.jaxpr))


def load_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call of it. Code read from disk would crash."""
    jax.jit(lax.linalg.cholesky).lower(jax.ShapeDtypeStruct((2, 2), "float32"))


def in_slices(node: Any) -> Any:
    """The same computation, with each large batched factorisation turned into a loop.

    It takes a jaxpr, an equation or a parameter of one, and returns that object if nothing changes.
    """
    if isinstance(node, JaxprEqn):
        if node.primitive.name in _COSTS:
            return _sliced(node)
        old = list(node.params.values())
        new = in_slices(old)
        return node if new is old else node.replace(params=dict(zip(node.params, new, strict=True)))
    if isinstance(node, Jaxpr):
        equations = in_slices(old := node.eqns)
        return node if equations is old else node.replace(eqns=equations)
    if isinstance(node, ClosedJaxpr):
        inner = in_slices(node.jaxpr)
        return node if inner is node.jaxpr else node.replace(jaxpr=inner)
    if isinstance(node, list | tuple):
        items = [in_slices(item) for item in node]
        if any(new is not old for new, old in zip(items, node, strict=True)):
            return getattr(node, "_make", type(node))(items)
    return node


def _sliced(equation: JaxprEqn) -> JaxprEqn:
    operands: list[Any] = [variable.aval for variable in equation.invars]
    widest = max(operands, key=lambda operand: (operand.ndim, operand.size))
    batch, (m, n) = widest.shape[:-2], widest.shape[-2:]
    cost = _COSTS[equation.primitive.name] * m * n * max(m, n, 1)
    cost *= _COMPLEX if widest.dtype.kind == "c" else 1
    count, most = math.prod(batch), max(1, (SHARED_LAPACK_WORK - 1) // max(cost, 1))
    if count <= most:
        return equation
    size = next(size for size in range(most, 0, -1) if count % size == 0)

    def loop(*arrays: Any) -> Any:
        slices = [x.reshape(count // size, size, *x.shape[len(batch) :]) for x in arrays]
        results = lax.map(lambda some: equation.primitive.bind(*some, **equation.params), slices)
        return jax.tree.map(lambda x: x.reshape(*batch, *x.shape[2:]), results)

    (call,) = jax.make_jaxpr(jax.jit(loop))(*operands).jaxpr.eqns
    return equation.replace(primitive=call.primitive, params=call.params)
