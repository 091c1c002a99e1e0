"""Which rows of a frame a fit used."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .columns import frame_library
from .tables import Table, index_of


@dataclass(frozen=True, eq=False)
class RowOrigin:
    """The rows that were given."""

    index: Any
    """The pandas index of all of them, or None."""
    kept: np.ndarray | None
    """A mask over them, or None if all were kept."""

    def __eq__(self, other: object) -> bool:
        """Fits of the same rows share a pytree structure, and so compiled code."""
        if not isinstance(other, RowOrigin) or not np.array_equal(self.kept, other.kept):  # type: ignore[arg-type]
            return False
        return other.index is None if self.index is None else self.index.equals(other.index)

    def __hash__(self) -> int:
        return 0 if self.kept is None else len(self.kept)

    def positions(self, n: int) -> np.ndarray:
        """Where the n fitted rows are among those given."""
        return np.arange(n) if self.kept is None else np.flatnonzero(self.kept)

    def labels(self, n: int) -> Any:
        """The labels of the n fitted rows or, without an index, their positions."""
        if self.index is None:
            return self.positions(n)
        return self.index if self.kept is None else self.index[self.kept]

    def select(self, values: Any, what: str) -> Any:
        """A vector over all the given rows, or over the fitted ones, as one over the fitted."""
        if self.index is not None and index_of(values) is not None:
            import pandas

            index = self.index if len(values) == len(self.index) else self.labels(len(values))
            values = Table(pandas.DataFrame(index=index), "the data").aligned(values, what)
        if self.kept is None or np.shape(values) != self.kept.shape:
            return values
        positions = np.flatnonzero(self.kept)
        if isinstance(values, Sequence):
            return [values[i] for i in positions.tolist()]
        by_take = frame_library(values) in ("pandas", "pyarrow")
        return values.take(positions) if by_take else values[positions]


AS_GIVEN = RowOrigin(None, None)
"""The origin of a fit to arrays, which keeps a place for every row."""
