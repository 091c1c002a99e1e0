"""What adding or dropping each term would do to the current model.

Two scorers have one interface. `BySweep` is for single columns that are far from dependent;
`exchanges.ByExchange` is for all else. `begin` gives the state of a first model, `look` scores the
moves from a state, and `move` makes one.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, namespace
from . import sweep
from .candidates import Candidates
from .sweep import Sweep
from .terms import Structure


class Model(NamedTuple):
    """The size and fit of a model. Sums of squares are relative to that of y."""

    sse: Array
    """(...): never below `floor`."""
    floor: Array
    """(...): the SSE that rounding alone leaves in an exact fit; None if none can be exact."""
    rank: Array
    """(...): without the intercept, as a float."""

    @property
    def reported_sse(self) -> Array:
        """SSE, which is zero for an exact fit."""
        if self.floor is None:
            return self.sse
        return namespace(self.sse).where(self.sse > self.floor, self.sse, 0.0)


class Moves(NamedTuple):
    """For each term (..., T): to add it if it is outside the model, and otherwise to drop it."""

    ratio: Array
    """log(SSE after / SSE before)."""
    df: Array | None
    """By how much the rank would change, if that is not always by 1."""
    blur: Array | None = None
    """The error in an effect, relative to the residuals, that the noise of its column causes."""


class BySweep:
    """Scores from the swept Gram matrix."""

    def __init__(self, candidates: Candidates, structure: Structure) -> None:
        self.candidates, self.structure = candidates, structure

    def begin(self, mask: Array, *, full: bool) -> Sweep:
        backend, count = backend_of(mask), self.structure.total
        state = sweep.start(self.candidates, mask.shape[:-1])
        if not (inside := range(count) if full else self.structure.keep):
            return state
        columns = backend.asarray(np.asarray(inside), mask, backend.xp.int32)
        position = backend.xp.arange(count, dtype=columns.dtype, device=backend.device(mask))

        def enter(i: Any, state: Sweep) -> Sweep:
            column = backend.xp.broadcast_to(columns[i], mask.shape[:-1])
            return sweep.toggle(state, column, position == columns[i])

        return backend.loop(len(inside), enter, state)

    def look(self, state: Sweep, mask: Array) -> tuple[Sweep, Model, Moves]:
        ratio = namespace(mask).log1p(sweep.growth(state))
        return state, Model(state.sse, None, state.rank), Moves(ratio, None)

    def move(self, state: Sweep, mask: Array, term: Array, own: Array) -> Sweep:
        return sweep.toggle(state, term, own)
