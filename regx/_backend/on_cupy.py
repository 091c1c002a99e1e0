"""CuPy."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from .base import amended
from .gpu import Card, GpuBackend
from .gpu.launch import Launch, Operands
from .records import Array, first_leaf, leaves


class CuPyBackend(GpuBackend):
    def __init__(self, xp: Any) -> None:
        super().__init__(amended(xp, clip=self._clip))
        self.card_at = functools.cache(self._describe)

    def _clip(self, x: Array, /, min: Any = None, max: Any = None) -> Array:
        """array-api-compat's version indexes with a mask, and so waits for the GPU."""
        low = x if min is None else self.xp.maximum(x, min)
        clipped = low if max is None else self.xp.minimum(low, max)
        return clipped.astype(x.dtype, copy=clipped is x)

    def _describe(self, index: int) -> Card:
        runtime = self.xp.cuda.runtime
        found = runtime.getDeviceProperties(index)
        capability = None if runtime.is_hip else (found["major"], found["minor"])
        sizes = found["multiProcessorCount"], found["totalGlobalMem"]
        return Card(index, found["name"].decode(), capability, *sizes)

    def card(self, array: Array) -> Card:
        return self.card_at(array.device.id)

    def free_memory(self, like: Array) -> int:
        with like.device as device:
            pool = self.xp.get_default_memory_pool()
            free, limit = device.mem_info[0] + pool.free_bytes(), pool.get_limit()
            return min(free, limit - pool.used_bytes()) if limit else free

    def strides(self, array: Array) -> tuple[int, ...]:
        return tuple(stride // array.itemsize for stride in array.strides)

    def contiguous(self, array: Array) -> Array:
        return array if array.flags.c_contiguous else array.copy(order="C")

    def launch(self, launch: Launch, operands: Operands) -> tuple[Array | None, ...]:
        results = launch.allocate(lambda shape, dtype: self.xp.empty(shape, dtype=dtype))
        addresses = [None if array is None else array.data.ptr for array in (*operands, *results)]
        launch(addresses, self.xp.cuda.get_current_stream().ptr)
        return results

    def add_at(self, terms: Array, codes: Array, count: int) -> Array:
        total = self.xp.zeros((count, terms.shape[-1]), dtype=terms.dtype)
        self.xp.add.at(total, codes, terms)
        return total

    def run(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        with first_leaf(args).device:  # CuPy computes on the current GPU, not the array's.
            return super().run(function, args, options)

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.get()

    def to_host(self, arrays: Any) -> Any:
        with next(leaves(arrays)).device:
            return super().to_host(arrays)

    def widest_float(self, device: Any) -> Any:
        return self.xp.float64

    def columns(self, parts: Sequence[tuple[Array, Array]], *, constant: bool) -> Array:
        # Subtracting straight into place saves a copy.
        rows = np.broadcast_shapes(*(array.shape[:-1] for part in parts for array in part))
        ends = np.cumsum([int(constant), *(shift.shape[-1] for _, shift in parts)]).tolist()
        out = self.xp.empty((*rows, ends[-1]), dtype=self.xp.result_type(*parts[0]))
        if constant:
            out[..., 0] = 1
        for (values, shift), start, stop in zip(parts, ends, ends[1:], strict=False):
            self.xp.subtract(values, shift, out=out[..., start:stop])
        return out

    def cholesky(self, G: Array) -> tuple[Array, Array]:
        if self.is_short_batch(G):
            return super().cholesky(G)
        xp = self.xp
        R = xp.linalg.cholesky(G).mT
        # CuPy ignores a failure and leaves finite numbers behind, which do not multiply back to G.
        diagonal = xp.linalg.diagonal(G)
        slack = xp.finfo(G.dtype).eps ** 0.5 * diagonal
        sound = (xp.linalg.diagonal(R) > 0) & (xp.abs(self.sum_squares(R.mT) - diagonal) <= slack)
        sound = xp.all(sound, axis=-1)[..., None, None]
        R_inv = xp.triu(xp.linalg.inv(xp.where(sound, R, self.eye(G.shape[-1], G))))
        return R, xp.where(sound, R_inv, xp.nan)
