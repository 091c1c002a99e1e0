"""JAX, eager or under jit, vmap and grad."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ..records import Array, leaves, register_records, tree_map
from .algebra import FusedAlgebra
from .assumptions import open_assumptions
from .blocking import CompiledBlocking, call_partitioned
from .compiling import in_device_chunk, own_jit
from .gpu import JaxOnGpu, without_kernels

T = TypeVar("T")


@functools.cache
def _compiled(function: Callable[..., T], options: tuple[str, ...]) -> Callable[..., T]:
    @functools.wraps(function)
    def at_full_precision(*args: Any, **kwargs: Any) -> T:
        # By default a GPU multiplies float32 matrices with a 10-bit mantissa (TF32).
        with jax.default_matmul_precision("highest"), jax.numpy_rank_promotion("allow"):
            return call_partitioned(functools.partial(function, **kwargs), args)

    return own_jit(at_full_precision, options)


def _callback(arrays: Any, *, function: Callable[[Any], T], shapes: Callable[[Any], T]) -> T:
    from jax.experimental.buffer_callback import buffer_callback

    def call(arrays: Any) -> T:
        return function(tree_map(np.asarray, arrays))

    def fill(_: Any, outputs: T, arrays: Any) -> None:
        tree_map(np.copyto, tree_map(np.asarray, outputs), call(arrays))

    # On a CPU, `pure_callback` can wait for ever for a thread to copy its arguments.
    types, mapping = shapes(arrays), "expand_dims"
    return jax.lax.platform_dependent(
        arrays,
        cpu=buffer_callback(fill, types, vmap_method=mapping),
        default=functools.partial(jax.pure_callback, call, types, vmap_method=mapping),
    )


class JaxBackend(CompiledBlocking, FusedAlgebra, JaxOnGpu):
    mutable = False
    compiles = True

    def run(self, function: Callable[..., T], args: tuple[Any, ...], options: dict[str, Any]) -> T:
        return _compiled(function, tuple(options))(*args, **options)

    def check_rows(self, n: int) -> None:
        if n > np.iinfo(jax.dtypes.canonicalize_dtype(int)).max:
            raise ValueError(
                f"`X` has {n:,} rows, and JAX's 32-bit integers count only to 2,147,483,647. "
                "Call jax.config.update('jax_enable_x64', True); the data can stay float32."
            )

    def device(self, array: Array) -> Any:
        return None  # An array that is not committed to a device follows the ones it meets.

    def is_concrete(self, array: Array) -> bool:
        return not isinstance(array, jax.core.Tracer)

    def convert(self, array: Array, dtype: Any, device: Any) -> Array:
        # On a CPU, JAX would share a NumPy array's memory, which its owner may overwrite.
        return jnp.asarray(array, dtype, copy=isinstance(array, np.ndarray) or None, device=device)

    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)

    def to_host(self, arrays: T) -> T:
        return jax.device_get(arrays)

    def from_host(self, array: np.ndarray, like: Array) -> Array:
        array = np.asarray(array)
        if self.on_host(like) and (like.committed or jax.device_count() == 1):
            # This takes half the time of `device_put`. With one device, committing is harmless.
            return jax.make_array_from_callback(array.shape, like.sharding, lambda _: array)
        placed = self.is_concrete(like) and like.committed and self.on_one_device(like)
        return jax.device_put(array, like.sharding if placed else None)

    def on_host(self, array: Array) -> bool:
        whole = self.is_concrete(array) and self.on_one_device(array)
        return whole and array.device.platform == "cpu"

    def on_one_device(self, array: Array) -> bool:
        sharding = array.sharding  # Results could not take the place of an array on a mesh.
        return not isinstance(sharding, jax.NamedSharding) and len(sharding.device_set) == 1

    def eagerly(self) -> contextlib.AbstractContextManager[Any]:
        return jax.core.eval_context()

    def widest_float(self, device: Any) -> Any:
        return jax.dtypes.canonicalize_dtype(jnp.float64)

    @contextlib.contextmanager
    def widened(self, like: Array) -> Iterator[Any]:
        with jax.enable_x64(True):
            yield jnp.float64

    def loop(self, count: Any, step: Callable[[Any, T], T], state: T) -> T:
        return jax.lax.fori_loop(0, count, step, state)

    def while_any(self, live: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        return jax.lax.while_loop(lambda state: jnp.any(live(state)), step, state)

    def scatter_min(self, start: Array, index: Array, values: Array) -> Array:
        return start.at[index].min(values)

    def count_if(self, needed: Array, count: int) -> Array | int:
        return count * needed.any()

    def terms_at_once(self, array: Array, terms: int) -> int:
        return 2  # XLA vectorises a loop of short steps, and not the same steps unrolled.

    def is_tracked(self, arrays: Any) -> bool:
        return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves(arrays))

    def assumptions(self) -> list[Array] | None:
        return open_assumptions()

    def with_derivative(
        self, function: Callable[..., T], smooth: Callable[..., T], *args: Any
    ) -> T:
        wrapped = jax.custom_jvp(lambda *args: function(*args))

        @wrapped.defjvp
        def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[T, T]:
            result = wrapped(*primals)
            around_result = functools.partial(smooth, jax.lax.stop_gradient(result))
            with jax.default_matmul_precision("highest"):
                return result, jax.jvp(around_result, primals, tangents)[1]

        return wrapped(*args)

    def constant(self, array: Array) -> Array:
        return jax.lax.stop_gradient(array)

    def call_numpy(
        self, function: Callable[[Any], T], arrays: Any, shapes: Callable[[Any], T]
    ) -> T:
        if self.is_tracked(arrays):
            return self.run(_callback, (arrays,), {"function": function, "shapes": shapes})
        return tree_map(jnp.asarray, function(tree_map(np.asarray, arrays)))

    def batched(self, function: Callable[[Any], T], arrays: Any) -> T:
        @jax.custom_batching.custom_vmap
        def mapped(arrays: Any) -> T:
            # The barrier keeps the compiler from working through constant data itself, slowly.
            # Simulated data is not constant, and a barrier would write it to memory once more.
            barrier = jax.lax.optimization_barrier
            with jax.default_matmul_precision("highest"):
                if in_device_chunk.value:
                    return function(tree_map(lambda a: barrier(a) if len(a) == 1 else a, arrays))
                return function(barrier(arrays))

        @mapped.def_vmap
        def _(size: int, has_axis: list[Any], arrays: Any) -> tuple[T, T]:
            with without_kernels():
                result = mapped(tree_map(lambda a, has: a if has else a[None], arrays, has_axis[0]))
            varies = tree_map(lambda a: len(a) == size, result)
            return tree_map(lambda a, has: a if has else a[0], result, varies), varies

        return mapped(arrays)


register_records(jax.tree_util.register_dataclass)
