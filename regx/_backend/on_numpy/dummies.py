"""The passes of `_backend/dummies.py` by compiled kernels, for factors that have no batch axes.

Each function has the arguments of its namesake there, and returns None to decline.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..dummies import Dummies
from ..records import Array
from ..rows import Rows, Shift
from .fused import in_parallel
from .kernels import dummies as kernels
from .kernels.tiles import aligned
from .kernels.vectors import LANES

_NONE = np.empty(0)
_EVERY_ROW = np.empty(0, bool)
_PIECES = 4
"""The rows of `complement` are summed in up to this many pieces, however many cores there are."""


def _unbatched(*vectors: Array | None) -> bool:
    return all(vector is None or vector.ndim == 1 for vector in vectors)


def _float64(weights: Array | None) -> Array:
    return _NONE if weights is None else weights.astype(float, copy=False)


class CompiledDummies(Dummies):
    """Tables are float64, and each of their columns is contiguous."""

    def __init__(self, codes: Sequence[Array], weights: Array | None, totals: Sequence[Array]):
        super().__init__(codes, weights, [total.astype(float, copy=False) for total in totals])
        self.w = _float64(weights)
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
        starts, ordered = np.zeros(self.counts[0] + 1, np.intp), np.ones(1, bool)
        kernels.find_starts(self.rows[0], starts, ordered)
        others, weights = self.rows[1:], self.w
        if not ordered[0]:
            others, weights = np.empty_like(others), np.empty_like(weights)
            kernels.sort_rows(self.rows, self.w, starts.copy(), others, weights)
        return starts, others, weights, self.inverse[:, 0]

    def complement(
        self, table: Array, sums: Array | None = None, *, wanted: str = "means product"
    ) -> tuple[Array, Array]:
        factors, (levels, width), n = self._sorted, table.shape, self.rows.shape[1]
        # Each piece has a table of its own, which must cost less than its rows.
        pieces = _PIECES if n >= 64 * _PIECES * levels else 2 if n >= 8 * levels else 1
        edges = np.searchsorted(factors[0], np.arange(pieces) * n // pieces).tolist()
        edges.append(self.counts[0])
        means = np.empty((self.counts[0] * ("means" in wanted), width), order="F")
        product, sums = np.empty_like(table), np.empty((0, width)) if sums is None else sums

        def run(lanes: slice, totals: list[Array], first: int, stop: int) -> None:
            for i in range(first, stop):
                work = aligned(2 * levels + kernels.HELD + 1, LANES)
                work[:levels, : lanes.stop - lanes.start] = table[:, lanes]
                arrays = *factors, sums[:, lanes], means[:, lanes], work
                kernels.complement(*arrays, "product" in wanted, edges[i], edges[i + 1])
                totals[i] = work[levels : 2 * levels, : lanes.stop - lanes.start]

        for start in range(0, width, LANES):
            lanes, totals = slice(start, min(start + LANES, width)), [_NONE] * pieces
            in_parallel(functools.partial(run, lanes, totals), pieces, 2 * self.rows.size)
            product[:, lanes] = functools.reduce(np.add, totals)
        return means, product


def score_sums(
    rows: Rows, shift: Shift, coef: Array, unit: Array, codes: Array, count: int
) -> tuple[Array, Array] | None:
    X, y, weights = rows[:3]
    plain = X.ndim == 2 and shift.include is None and X.dtype in (np.float64, np.float32)
    if not (plain and _unbatched(y, weights, coef, codes)):
        return None
    (n, k), lead = X.shape, len(coef) - X.shape[1]
    weights = _float64(weights)
    slopes_and_constant = np.append(coef[lead:], coef[:lead].sum()).astype(float)
    operands = np.append(shift.x, shift.y).astype(float), slopes_and_constant, float(unit[0])
    # Each piece has a table of its own, which must cost less than its rows.
    pieces = _PIECES if n >= 16 * _PIECES * count else 2 if n >= 4 * count else 1
    sums = np.zeros((pieces, count, k + 2))

    def run(first: int, stop: int) -> None:
        for i in range(first, stop):
            own = slice(n * i // pieces, n * (i + 1) // pieces)
            kernels.score_sums(X[own], y[own], weights[own], codes[own], *operands, sums[i])

    in_parallel(run, pieces, n * (k + 2))
    for piece in sums[1:]:
        sums[0] += piece
    total = sums[0].astype(X.dtype, copy=False)
    return total[:, 1 - lead : -1], total[:, -1:]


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
    kernels.level_totals(codes, _float64(weights), totals)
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


PASSES = {f.__name__: f for f in (dummies, score_sums, level_totals, components, is_nested)}
