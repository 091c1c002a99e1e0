"""The sweep operator, which moves one column in or out of a well-conditioned model.

It works on the Gram matrix and so squares the condition number, but a move costs one rank-one
update and all moves are scored from two vectors.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, kernel, namespace
from .._solve.types import Solution, epsilon, slopes
from .candidates import Candidates, from_triangle
from .criteria import CurrentModel, Moves
from .hierarchy import Hierarchy
from .indexing import pick, subtract_outer

_LOSS = -0.27
"""Sweeping may magnify ε by this power of it: four of float64's digits, two of float32's."""


class SweptGram(NamedTuple):
    """The Gram matrix of the candidates, with the columns of the model swept out."""

    gram: Array
    """(..., k, k): its diagonal is not kept up."""
    pivots: Array
    """(..., k): a column's residual square; in the model, minus its entry in (X'X)⁻¹."""
    cross: Array
    """(..., k): a column's product with the residuals; in the model, its coefficient."""
    sse: Array
    rank: Array


def is_sweepable(solution: Solution, candidates: Candidates) -> Array:
    """(...): whether the full model is so far from singular and from exact that all others are."""
    backend = backend_of(solution)
    xp, intercept, factor = backend.xp, solution.intercept, solution.factor
    k, start = candidates.noise.shape[-1], int(intercept)
    lengths = backend.norm(factor.R[..., start:, start:].mT)
    inflation = backend.sum_squares(lengths * slopes(factor.unscaled_se, intercept=intercept))
    coef = lengths * slopes(solution.projection.coef, intercept=intercept)
    size = 1 + backend.sum_squares(coef / candidates.scale[..., None])
    limit = epsilon(xp, lengths.dtype) ** _LOSS + 4 * k
    return (
        ~xp.any(factor.absent, axis=-1)
        & (inflation <= limit)
        & (size <= limit * candidates.y[..., -1] ** 2)
    )


@kernel
def _sweepable(solution: Solution) -> Array:
    return is_sweepable(solution, from_triangle(solution))


def all_sweepable(solution: Solution) -> bool:
    """Whether every problem is known to be sweepable, which under tracing none is."""
    backend = backend_of(solution)
    if not backend.is_concrete(solution.projection.residual_norm):
        return False
    return backend.surely_all(_sweepable(solution))


def toggle(state: SweptGram, column: Array, own: Array) -> SweptGram:
    """Move `column` (...), which `own` (..., k) marks. Where it marks none, the result is void."""
    xp = namespace(state)
    pivot, cross = pick(state.pivots, column), pick(state.cross, column)
    sign, inverse = xp.sign(pivot), 1 / pivot
    # With this entry in the pivot's place, the update also rescales the pivot's row and column.
    row = xp.where(own, (pivot - sign)[..., None], pick(state.gram, column))
    ratios = row * inverse[..., None]
    return SweptGram(
        subtract_outer(state.gram, ratios, row),
        xp.where(own, (-inverse)[..., None], state.pivots - ratios * row),
        state.cross - ratios * cross[..., None],
        state.sse - cross * cross * inverse,
        state.rank + sign,
    )


class SweepScorer:
    """Scores from the swept Gram matrix."""

    def __init__(self, candidates: Candidates, hierarchy: Hierarchy) -> None:
        self.candidates, self.hierarchy = candidates, hierarchy

    def begin(self, mask: Array, *, full: bool) -> SweptGram:
        backend, count, batch = backend_of(mask), self.hierarchy.total, mask.shape[:-1]
        xp, vectors = backend.xp, self.candidates.columns
        cross = xp.broadcast_to(backend.matvec(vectors, self.candidates.y), (*batch, count))
        gram = xp.broadcast_to(vectors @ vectors.mT, (*batch, count, count))
        one = xp.ones_like(cross[..., 0])
        state = SweptGram(gram, xp.ones_like(cross), cross, one, 0 * one)
        if not (inside := range(count) if full else self.hierarchy.keep):
            return state
        columns = backend.asarray(np.asarray(inside), mask, xp.int32)
        position = xp.arange(count, dtype=columns.dtype, device=backend.device(mask))

        def enter(i: Any, state: SweptGram) -> SweptGram:
            return toggle(state, xp.broadcast_to(columns[i], batch), position == columns[i])

        return backend.loop(len(inside), enter, state)

    def score(self, state: SweptGram, mask: Array) -> tuple[SweptGram, CurrentModel, Moves]:
        # The relative change in SSE if each column were moved.
        growth = state.cross * state.cross / (state.pivots * (-state.sse)[..., None])
        ratio = namespace(mask).log1p(growth)
        return state, CurrentModel(state.sse, None, state.rank), Moves(ratio, None)

    def move(self, state: SweptGram, mask: Array, term: Array, own: Array) -> SweptGram:
        return toggle(state, term, own)
