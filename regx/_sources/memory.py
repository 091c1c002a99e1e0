"""Rows that are held in memory, on the host or on a device."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from .._backend import Array, backend_of, record, row_reduction, static
from .._backend.passes import Checksum
from .._solve.checksum import unchanged
from .._solve.tiers import Solved
from .._solve.types import Rows, Solution
from .._stored import stored
from .base import Source, WeightSummary

MOST_COPIED = 2**15
"""Up to this many numbers, a copy takes a few microseconds, and a check over a hundred."""


@row_reduction
def _summarise(vectors: tuple[Array, Array | None], like: Array) -> WeightSummary:
    backend, (weights, complete) = backend_of(vectors), vectors
    xp = backend.xp
    return WeightSummary(
        xp.sum(xp.log(xp.where(weights == 0, 1.0, weights)), axis=-1),
        None if complete is None else backend.count(~complete),
        xp.any(weights < 0, axis=-1),
    )


def take_columns(rows: Rows, columns: tuple[int, ...] | None) -> Rows:
    """The rows with only these columns of X, or with all for None."""
    if columns is None or len(columns) == rows.X.shape[-1]:
        return rows
    backend = backend_of(rows)
    index = backend.from_host(np.array(columns, np.int64), rows.X)
    return rows._replace(X=backend.xp.take(rows.X, index, axis=-1))


def chain(first: tuple[int, ...] | None, then: tuple[int, ...]) -> tuple[int, ...]:
    """The columns that are left after taking some, and then some of those."""
    return then if first is None else tuple(first[j] for j in then)


@stored("InMemory")
@record
class InMemory(Source):
    """Rows in one piece. If they are the caller's own arrays, a checksum guards them."""

    rows: Rows
    checksum: Checksum | None = None
    solution: Solution | None = None
    """The solution that was found together with the checksum."""
    columns: tuple[int, ...] | None = static(default=None)
    is_in_memory = True

    @property
    def n_rows(self) -> int:
        return self.rows.y.shape[-1]

    def in_memory(self) -> Rows:
        if self.checksum is not None and backend_of(self.rows).mutable:
            same = unchanged(self.solution, self.rows, self.checksum)  # type: ignore[arg-type]
            if backend_of(same).is_concrete(same) and not same:
                raise RuntimeError(
                    "X or y was changed after the fit, and this result needs the original rows. "
                    "Ask for it before changing them, or fit a copy."
                )
        return take_columns(self.rows, self.columns)

    def with_all_columns(self) -> Rows:
        return self.rows

    def take(self, columns: tuple[int, ...]) -> InMemory:
        return dataclasses.replace(self, columns=chain(self.columns, columns))

    def weights(self, like: Array) -> WeightSummary:
        if self.rows.weights is None:
            return WeightSummary()
        return _summarise((self.rows.weights, self.rows.complete), like)


def keep(rows: Rows, solved: Solved, template: Array | None) -> InMemory:
    """Guard rows that their owner could overwrite: by a copy if small, else by a checksum."""
    if solved.checksum is None or (template is not None and not backend_of(template).mutable):
        return InMemory(rows)
    if math.prod(rows.X.shape) + math.prod(rows.y.shape) > MOST_COPIED:
        return InMemory(rows, solved.checksum, solved.solution)
    return InMemory(Rows(rows.X * 1, rows.y * 1, *rows[2:]))
