"""CuPy."""

from __future__ import annotations

from typing import Any

import numpy as np

from .base import Backend
from .records import Array, first_leaf


class CuPyBackend(Backend):
    def run(self, function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        with first_leaf(args).device:  # CuPy computes on the current GPU, not the array's.
            return function(*args, **options)

    def to_numpy(self, array: Array) -> np.ndarray:
        return array.get()

    def widest_float(self, device: Any) -> Any:
        return self.xp.float64

    def scatter(self, values: Array, factors: Array, codes: Array, count: int) -> Array:
        total = self.xp.zeros((count, values.shape[-1]), dtype=values.dtype)
        self.xp.add.at(total, codes, values * factors[:, None])
        return total

    def cholesky(self, G: Array) -> tuple[Array, Array]:
        xp = self.xp
        R = xp.linalg.cholesky(G).mT
        # CuPy ignores a failure and leaves finite numbers behind, which do not multiply back to G.
        diagonal = xp.linalg.diagonal(G)
        slack = xp.finfo(G.dtype).eps ** 0.5 * diagonal
        sound = (xp.linalg.diagonal(R) > 0) & (xp.abs(self.sum_squares(R.mT) - diagonal) <= slack)
        sound = xp.all(sound, axis=-1)[..., None, None]
        R_inv = xp.triu(xp.linalg.inv(xp.where(sound, R, self.eye(G.shape[-1], G))))
        return R, xp.where(sound, R_inv, xp.nan)
