"""JAX arrays that are sharded over several devices, which must stay where they are.

A loop that slices a sharded axis makes the compiler gather the array on every device. So the rows
are first folded into one run for each device, and the loops go along all the runs at once. That is
local whether the rows or the batch are sharded, which under `jit` cannot be told apart.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from .blocks import LEAST_ROWS, add, pairwise
from .jax_blocks import CompiledBlocking
from .records import Array, tree_map

T = TypeVar("T")


def _mesh(arrays: Any) -> Any:
    """The mesh over which any of the arrays may be sharded, or None. Tracers know theirs too."""
    meshes = (jax.typeof(a).sharding.mesh for a in jax.tree.leaves(arrays))
    return next((mesh for mesh in meshes if not mesh.empty), None)


def devices(arrays: Any) -> int:
    """The number of devices over which the compiler divides work on these arrays."""
    if (mesh := _mesh(arrays)) is None:
        return 1
    axes = zip(mesh.axis_sizes, mesh.axis_types, strict=True)
    return math.prod(size for size, kind in axes if kind != AxisType.Manual)


def call_partitioned(function: Callable[..., T], args: tuple[Any, ...]) -> T:
    """Trace `function(*args)`, leaving its sharding to the compiler even on an explicit mesh.

    There, an axis of a result is sharded as one of the same place and length is in `args`.
    """
    mesh = _mesh(args)
    if mesh is None or not mesh.explicit_axes:
        return function(*args)
    types = [jax.typeof(a) for a in jax.tree.leaves(args)]
    axes = {(i, t.shape[i]): name for t in types for i, name in enumerate(t.sharding.spec) if name}

    def sharding(result: Any) -> NamedSharding:
        names = [axes.get(axis) for axis in enumerate(result.shape)]
        once = (None if name in names[:i] else name for i, name in enumerate(names))
        return NamedSharding(mesh, PartitionSpec(*once))

    def traced(out: Any) -> Callable[..., T]:
        return jax.sharding.auto_axes(function, axes=mesh.explicit_axes, out_sharding=out)

    with jax.sharding.use_abstract_mesh(mesh):
        results = jax.eval_shape(traced(NamedSharding(mesh, PartitionSpec())), *args)
        return traced(jax.tree.map(sharding, results))(*args)


class ShardedBlocking(CompiledBlocking):
    """`CompiledBlocking` that moves only results between devices."""

    def sum_rows(
        self,
        function: Callable[[Any, Any], T],
        arrays: Any,
        axis: int,
        combine: Callable[[T, T], T] = add,
        most: int | None = None,
    ) -> T:
        n, in_sequence = jax.tree.leaves(arrays)[0].shape[axis], super().sum_rows
        runs = math.gcd(n, devices(arrays))
        if runs == 1:
            return in_sequence(function, arrays, axis, combine, most)
        if n < runs * LEAST_ROWS and most is None:
            return function(arrays, 0)

        def fold(a: Array) -> Array:
            return a.reshape(*a.shape[:axis], runs, n // runs, *a.shape[axis + 1 :])

        def run(rows: Any, first: Array) -> T:
            return in_sequence(
                lambda b, start: function(b, first + start), rows, axis, combine, most
            )

        each = jax.vmap(run, (axis, 0))(tree_map(fold, arrays), jnp.arange(0, n, n // runs))
        if combine is add:
            return tree_map(lambda a: a.sum(axis=0), each)
        return pairwise(combine, lambda i: tree_map(lambda a: a[i], each), 0, runs)

    def map_problems(self, function: Callable[[Any], T], arrays: Any) -> T:
        return function(arrays) if devices(arrays) > 1 else super().map_problems(function, arrays)

    def repair(
        self, failed: Array, fix: Callable[[Any], T], arrays: Any, result: T, rounds: int = 1
    ) -> T:
        # Picking out the problems that failed would move them, so one round takes them all.
        if devices(arrays) > 1:
            return jax.lax.cond(jnp.any(failed), fix, lambda _: result, arrays)
        return super().repair(failed, fix, arrays, result, rounds)
