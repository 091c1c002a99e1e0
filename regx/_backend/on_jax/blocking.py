"""Blocks of rows, chunks of a batch and repairs as compiled loops, whose shapes are fixed.

Arrays that are sharded over several devices must stay where they are, but a loop that slices a
sharded axis makes the compiler gather the array on every device. So the rows are first folded into
one run for each device, and the loops go along all the runs at once. That is local whether the
rows or the batch are sharded, which under `jit` cannot be told apart.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from ..blocking import ACCELERATOR, LEAST_ROWS, Blocking, Sizes, add, pairwise, split_sizes
from ..records import Array, first_leaf, tree_map
from .compiling import in_device_chunk

T = TypeVar("T")

_CPU = Sizes(block=2**17, chunk=2**20, most_rows=2**12)


def _rows(arrays: T, start: Any, count: int, axis: int) -> T:
    return tree_map(lambda a: lax.dynamic_slice_in_dim(a, start, count, axis), arrays)


def mesh_of(arrays: Any) -> Any:
    """The mesh over which any of the arrays may be sharded, or None. Tracers know theirs too."""
    meshes = (jax.typeof(a).sharding.mesh for a in jax.tree.leaves(arrays))
    return next((mesh for mesh in meshes if not mesh.empty), None)


def devices(arrays: Any) -> int:
    """The number of devices over which the compiler divides work on these arrays."""
    if (mesh := mesh_of(arrays)) is None:
        return 1
    axes = zip(mesh.axis_sizes, mesh.axis_types, strict=True)
    return math.prod(size for size, kind in axes if kind != AxisType.Manual)


def call_partitioned(function: Callable[..., T], args: tuple[Any, ...]) -> T:
    """Trace `function(*args)`, leaving its sharding to the compiler even on an explicit mesh.

    There, an axis of a result is sharded as one of the same place and length is in `args`.
    """
    mesh = mesh_of(args)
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


class CompiledBlocking(Blocking):
    """The part of JAX's backend that schedules work."""

    def sizes(self, like: Array) -> Sizes:
        if in_device_chunk.value:
            return ACCELERATOR._replace(block=2**40, chunk=2**40)
        return _CPU if jax.default_backend() == "cpu" else ACCELERATOR

    def sum_rows(
        self,
        function: Callable[[Any, Any], T],
        arrays: Any,
        axis: int,
        combine: Callable[[T, T], T] = add,
        most: int | None = None,
    ) -> T:
        n = first_leaf(arrays).shape[axis]
        runs = math.gcd(n, devices(arrays))
        if runs == 1:
            return self._sum_in_sequence(function, arrays, axis, combine, most)
        if n < runs * LEAST_ROWS and most is None:
            return function(arrays, 0)

        def fold(a: Array) -> Array:
            return a.reshape(*a.shape[:axis], runs, n // runs, *a.shape[axis + 1 :])

        def run(rows: Any, first: Array) -> T:
            return self._sum_in_sequence(
                lambda block, start: function(block, first + start), rows, axis, combine, most
            )

        each = jax.vmap(run, (axis, 0))(tree_map(fold, arrays), jnp.arange(0, n, n // runs))
        if combine is add:
            return tree_map(lambda a: a.sum(axis=0), each)
        return pairwise(combine, lambda i: tree_map(lambda a: a[i], each), 0, runs)

    def _sum_in_sequence(
        self, function: Callable[..., T], arrays: Any, axis: int, combine: Any, most: int | None
    ) -> T:
        n, rows = self.block_rows(arrays, axis, most)
        if n <= rows:
            return function(arrays, 0)
        blocks, first = (n - 1) // rows, (n - 1) % rows + 1
        total = function(_rows(arrays, 0, first, axis), 0)

        def block(i: Array) -> T:
            return function(_rows(arrays, first + i * rows, rows, axis), first + i * rows)

        if combine is not add:
            return lax.fori_loop(0, blocks, lambda i, total: combine(total, block(i)), total)

        def compensated(i: Array, state: tuple[T, T]) -> tuple[T, T]:
            """Kahan's summation: thousands of blocks would otherwise cost float32 two digits."""
            total, lost = state
            term = add(block(i), lost)
            new = add(total, term)
            return new, tree_map(operator.sub, term, tree_map(operator.sub, new, total))

        return lax.fori_loop(0, blocks, compensated, (total, tree_map(jnp.zeros_like, total)))[0]

    def map_rows(self, function: Callable[[Any], T], arrays: Any, axis: int) -> T:
        return function(arrays)  # The compiler fuses what it can, and this stays differentiable.

    def map_problems(self, function: Callable[[Any], T], arrays: Any) -> T:
        count, size = self.chunk_problems(arrays)
        if count <= 2 * size or devices(arrays) > 1:
            return function(arrays)
        chunks = -(-count // size)
        size = -(-count // chunks)

        def step(i: Array, result: T) -> T:
            # The last chunk is moved back to fit, and repeats a few problems.
            start = jnp.minimum(i * size, count - size)
            part = tree_map(lambda a: a if len(a) == 1 else _rows(a, start, size, 0), arrays)
            return tree_map(
                lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0),
                result,
                function(part),
            )

        zeros = jax.tree.map(
            lambda s: jnp.zeros(s.shape, s.dtype), jax.eval_shape(function, arrays)
        )
        return lax.fori_loop(0, chunks, step, zeros)

    def repair(
        self, failed: Array, fix: Callable[[Any], T], arrays: Any, result: T, rounds: int = 1
    ) -> T:
        # Picking out the problems that failed would move them, so one round takes them all.
        if devices(arrays) > 1:
            return lax.cond(jnp.any(failed), fix, lambda _: result, arrays)
        # Were the data constant, the compiler would regroup sums whose rounding is deliberate.
        arrays = lax.optimization_barrier(arrays)
        count = size = 1
        if failed.ndim and len(failed) != 1:
            count, own, shared = split_sizes(arrays)
            size = max(min(-(-count // rounds), self.chunk_problems(arrays)[1]), shared // own)
        if size >= count:
            return lax.cond(jnp.any(failed), fix, lambda _: result, arrays)

        def step(state: tuple[Array, T]) -> tuple[Array, T]:
            waiting, result = state
            index = lax.top_k(waiting, size)[1]
            fixed = fix(tree_map(lambda a: a if len(a) == 1 else a[index], arrays))
            merged = tree_map(
                lambda old, new: new if len(old) == 1 else old.at[index].set(new), result, fixed
            )
            return waiting.at[index].set(0), merged

        waiting = jnp.any(failed.reshape(count, -1), axis=1).astype(jnp.float32)
        return lax.while_loop(lambda state: jnp.any(state[0]), step, (waiting, result))[1]
