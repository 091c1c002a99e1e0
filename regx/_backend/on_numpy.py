"""NumPy."""

from __future__ import annotations

import numpy as np

from .portable import Backend
from .records import Array


class NumPyBackend(Backend):
    def to_numpy(self, array: Array) -> np.ndarray:
        return np.asarray(array)


BACKEND = NumPyBackend(np)
