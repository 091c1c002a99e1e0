"""The passes of `_backend/dummies.py` by compiled kernels, for factors that have no batch axes.

Each function has the arguments of its namesake there, and returns None to decline.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..dummies import Dummies
from ..records import Array
from .fused import in_parallel
from .kernels import dummies as kernels
from .kernels.dummies import LANES

_NONE = np.empty(0)
_EVERY_ROW = np.empty(0, bool)
_PIECES = 4
"""The rows of `complement` are summed in up to this many pieces, however many cores there are."""


def _unbatched(*vectors: Array | None) -> bool:
    return all(vector is None or vector.ndim == 1 for vector in vectors)


class CompiledDummies(Dummies):
    """Tables are float64, and each of their columns is contiguous."""

    def __init__(self, codes: Sequence[Array], weights: Array | None, totals: Sequence[Array]):
        super().__init__(codes, weights, [total.astype(float, copy=False) for total in totals])
        self.w = _NONE if weights is None else weights.astype(float, copy=False)
        self.rows = np.empty((len(codes), len(codes[0])), np.int32)
        for f, start in enumerate(np.cumsum([0, *self.counts[:-1]]).tolist()):
            np.add(codes[f], start, out=self.rows[f], casting="unsafe")

    def subtract(
        self, parts: tuple[Array, ...], table: Array | None
    ) -> tuple[tuple[Array, ...], Array, Array]:
        columns = [column for part in parts for column in part.T]
        outputs = [np.empty_like(part, order="F")[: 0 if table is None else None] for part in parts]
        targets = [column for part in outputs for column in part.T]
        sums, squares = np.zeros((len(columns), len(self.totals))), np.zeros((len(columns), 1))

        def run(first: int, stop: int) -> None:
            work = np.empty(kernels.BLOCK)
            for j in range(first, stop):
                own = _NONE if table is None else table[:, j]
                kernels.subtract(
                    columns[j], self.rows, self.w, own, targets[j], sums[j], squares[j], work
                )

        in_parallel(run, len(columns), len(columns) * self.rows.size)
        return parts if table is None else tuple(outputs), sums.T, squares.T

    @functools.cached_property
    def _sorted(self) -> tuple[Array, Array, Array, Array]:
        """The arguments of the kernel that describe the factors."""
        starts, ordered = np.zeros(self.counts[0] + 2, np.intp), np.empty_like(self.w)
        others = np.empty_like(self.rows[1:])
        kernels.sort_rows(self.rows, self.w, starts, others, ordered)
        return starts[:-1], others, ordered, self.inverse[:, 0]

    def complement(self, table: Array, sums: Array | None = None) -> tuple[Array | None, Array]:
        factors, (levels, width), n = self._sorted, table.shape, self.rows.shape[1]
        # Each piece has a table of its own, which must cost less than its rows.
        pieces = _PIECES if n >= 4 * _PIECES * levels else 2
        edges = np.searchsorted(factors[0], np.arange(pieces + 1) * n // pieces).tolist()
        edges[-1] = self.counts[0]
        means, product = None if sums is None else np.empty_like(sums), np.empty_like(table)
        for start in range(0, width, LANES):
            lanes, used = slice(start, start + LANES), min(LANES, width - start)
            work = np.zeros((pieces, 2, levels, LANES))
            own = np.zeros((0 if sums is None else len(sums), LANES), order="F")
            work[:, 0, :, :used] = table[:, lanes]
            if sums is not None:
                own[:, :used] = sums[:, lanes]

            def run(first: int, stop: int, own: Array = own, work: Array = work) -> None:
                for i in range(first, stop):
                    kernels.complement(*factors, own, work[i].reshape(2, -1), *edges[i : i + 2])

            in_parallel(run, pieces, LANES * n)
            product[:, lanes] = work[:, 1].sum(axis=0)[:, :used]
            if means is not None:
                means[:, lanes] = own[:, :used]
        return means, product


def dummies(
    parts: tuple[Array, ...], codes: Sequence[Array], weights: Array | None, totals: Sequence[Array]
) -> Dummies | None:
    plain = all(part.ndim == 2 and part.dtype in (np.float64, np.float32) for part in parts)
    numbered = sum(map(len, totals)) < 2**31
    served = plain and numbered and _unbatched(*codes, weights)
    return CompiledDummies(codes, weights, totals) if served else None


def level_totals(codes: Array, weights: Array | None, count: int, like: Array) -> Array | None:
    if not _unbatched(codes, weights):
        return None
    totals = np.zeros(count)
    kernels.level_totals(codes, _NONE if weights is None else np.asarray(weights, float), totals)
    return totals.astype(like.dtype, copy=False)


def components(
    codes: tuple[Array, Array], used: Array | None, counts: tuple[int, int]
) -> Array | None:
    if not _unbatched(*codes, used):
        return None
    parents = np.arange(sum(counts))
    kernels.components(*codes, _EVERY_ROW if used is None else used, counts[0], parents)
    return parents


def is_nested(codes: tuple[Array, Array], used: Array | None, count: int) -> Array | None:
    if not _unbatched(*codes, used):
        return None
    seen, nested = np.full(count, -1), np.ones(1, bool)
    kernels.is_nested(*codes, _EVERY_ROW if used is None else used, seen, nested)
    return nested[0]


PASSES = {f.__name__: f for f in (dummies, level_totals, components, is_nested)}
