"""Adding and dropping terms by updates of an orthonormal basis, at any rank and condition.

A model is held as an orthonormal basis and the dual of each of its columns: the vector in its
span that has product 1 with that column and 0 with the others. The candidates are only read, so
the memory needed grows with the size of the model and not with their number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, namespace, select, tree_map
from .._solve.rank import orthonormalise
from .._solve.types import epsilon, rounding
from .candidates import Candidates
from .criteria import CurrentModel, Moves
from .hierarchy import Hierarchy
from .indexing import first, one_hot, pick, subtract_outer, take


class ModelBasis(NamedTuple):
    """A model with room for s columns, each of which has a slot."""

    basis: Array
    """(..., s, m): zero in a free slot, as are the duals."""
    duals: Array
    column: Array
    """(..., s): the column in each slot."""
    noise: Array
    """(..., s): the noise of that column, and zero for a free slot."""
    slot: Array
    """(..., k): the slot of each column, and -1 for one that is outside or redundant."""
    residual: Array
    """(..., m)"""
    squares: Array
    """(..., k): the squared distance of each column from the span, kept up by subtraction."""
    peaks: Array
    """(..., k): the largest that each square has been since it was last measured."""


def start(candidates: Candidates, batch: tuple[int, ...], slots: int) -> ModelBasis:
    """The empty model."""
    backend = backend_of(candidates)
    xp, (k, m), device = backend.xp, candidates.columns.shape[-2:], backend.device(candidates.y)
    vectors = xp.zeros((*batch, slots, m), dtype=candidates.y.dtype, device=device)
    index = xp.argmax(candidates.y, axis=-1).dtype
    squares = xp.broadcast_to(backend.sum_squares(candidates.columns), (*batch, k))
    return ModelBasis(
        vectors,
        vectors,
        xp.zeros((*batch, slots), dtype=index, device=device),
        vectors[..., 0],
        xp.full((*batch, k), -1, dtype=index, device=device),
        xp.broadcast_to(candidates.y, (*batch, m)),
        squares,
        squares,
    )


def outside(vectors: Array, span: ModelBasis) -> Array:
    """The parts of `vectors` (..., q, m) that are orthogonal to the model."""
    for _ in range(2):
        vectors = vectors - (vectors @ span.basis.mT) @ span.basis
    return vectors


def inherited_noise(vectors: Array, span: ModelBasis) -> Array:
    """(..., q): the noise that the residuals of `vectors` take on from the model's columns."""
    backend = backend_of(span)
    return backend.matvec(backend.xp.abs(vectors @ span.duals.mT), span.noise)


def _own_direction(span: ModelBasis, candidates: Candidates, slot: Array, own: Array) -> Array:
    """The dual in `slot`, refined: it holds errors as large as it was in any earlier model."""
    backend = backend_of(span)
    xp, dual = backend.xp, pick(span.duals, slot)
    products = xp.take_along_axis(backend.matvec(candidates.columns, dual), span.column, axis=-1)
    return dual - backend.matvec(span.duals.mT, xp.where(own, 0.0, products))


def _settle(span: ModelBasis, candidates: Candidates, direction: Array, sign: float) -> ModelBasis:
    """Bring the residuals up to date, after the model has gained or lost a unit `direction`."""
    backend = backend_of(span)
    squares = span.squares - sign * backend.matvec(candidates.columns, direction) ** 2
    residual = outside(candidates.y[..., None, :], span)[..., 0, :]
    peaks = backend.xp.maximum(span.peaks, squares)
    return span._replace(residual=residual, squares=squares, peaks=peaks)


def _add(span: ModelBasis, candidates: Candidates, column: Array, live: Array) -> ModelBasis:
    """Add `column` (...) to the `live` problems in which it is not redundant."""
    backend = backend_of(span)
    xp, free = backend.xp, span.noise == 0
    vector, noise = pick(candidates.columns, column)[..., None, :], pick(candidates.noise, column)
    rest = outside(vector, span)[..., 0, :]
    length = xp.sqrt(backend.sum_squares(rest))
    live = live & (length > noise + inherited_noise(vector, span)[..., 0]) & xp.any(free, axis=-1)
    length = xp.where(live, length, xp.inf)[..., None]
    direction, slot = rest / length, first(free)
    own, moved = one_hot(slot, live, free.shape[-1]), one_hot(column, live, span.slot.shape[-1])
    shares = xp.where(own, -1.0, (span.duals @ vector.mT)[..., 0]) / length
    span = span._replace(
        basis=xp.where(own[..., None], direction[..., None, :], span.basis),
        duals=subtract_outer(span.duals, shares, direction),
        column=xp.where(own, column[..., None], span.column),
        noise=xp.where(own, noise[..., None], span.noise),
        slot=xp.where(moved, slot[..., None], span.slot),
    )
    span = _settle(span, candidates, direction, 1.0)
    return span._replace(
        squares=xp.where(moved, 0.0, span.squares), peaks=xp.where(moved, 0.0, span.peaks)
    )


def _drop(span: ModelBasis, candidates: Candidates, column: Array, live: Array) -> ModelBasis:
    """Drop `column` (...) from the `live` problems."""
    backend = backend_of(span)
    xp = backend.xp
    slot = xp.clip(pick(span.slot, column), min=0)
    own = one_hot(slot, live, span.noise.shape[-1])
    shares = backend.matvec(span.basis, _own_direction(span, candidates, slot, own))
    shares = shares / xp.where(live, xp.sqrt(backend.sum_squares(shares)), xp.inf)[..., None]
    direction = backend.matvec(span.basis.mT, shares)
    # A Householder reflection of the basis gathers the direction in the slot that is freed.
    share = pick(shares, slot)[..., None]
    mirror = direction + xp.copysign(xp.ones_like(share), share) * pick(span.basis, slot)
    basis = subtract_outer(span.basis, shares / (1 + xp.abs(share)), mirror)
    duals = subtract_outer(span.duals, backend.matvec(span.duals, direction), direction)
    span = span._replace(
        basis=xp.where(own[..., None], 0.0, basis),
        duals=xp.where(own[..., None], 0.0, duals),
        noise=xp.where(own, 0.0, span.noise),
        slot=xp.where(one_hot(column, live, span.slot.shape[-1]), -1, span.slot),
    )
    return _settle(span, candidates, direction, -1.0)


_CANCELLATION = 0.25
"""A square found by subtraction is measured afresh once it has shrunk by this power of ε."""


class QRScorer:
    """Scores from an orthonormal basis of the model."""

    def __init__(
        self, candidates: Candidates, hierarchy: Hierarchy, most_terms: int, *, drops: bool
    ) -> None:
        self.candidates, self.hierarchy, self.drops = candidates, hierarchy, drops
        widths = sorted(map(len, hierarchy.groups or ()), reverse=True)
        columns = sum(widths[:most_terms]) if widths else most_terms
        self.slots = max(1, min(columns, candidates.y.shape[-1]))

    def begin(self, mask: Array, *, full: bool) -> ModelBasis:
        span = start(self.candidates, mask.shape[:-1], self.slots)
        # Kept terms go first, so that they are not the ones found redundant.
        if self.hierarchy.keep:
            span = self._reach(span, mask & backend_of(mask).asarray(self.hierarchy.kept, mask))
        return self._reach(span, mask) if full else span

    def move(self, span: ModelBasis, mask: Array, term: Array, own: Array) -> ModelBasis:
        return self._reach(span, mask, drops=self.drops)

    def score(self, span: ModelBasis, mask: Array) -> tuple[ModelBasis, CurrentModel, Moves]:
        model = self._model(span)
        if self.hierarchy.groups is None:
            span, moves = self._single_columns(span, model)
            return span, model, moves
        moves = self._groups(span, mask, model)
        return span, model, self._revive(span, mask, model, moves) if self.drops else moves

    def _reach(self, span: ModelBasis, mask: Array, *, drops: bool = False) -> ModelBasis:
        """The model of the terms in `mask`, less the columns that prove redundant.

        `drops` is false where the model only grows, which saves compiling the other half.
        """
        backend, wanted = backend_of(span), self.hierarchy.to_columns(mask)

        def each(move: Callable[..., ModelBasis], pending: Array, span: ModelBasis) -> ModelBasis:
            def step(state: tuple[Array, ModelBasis]) -> tuple[Array, ModelBasis]:
                pending, span = state
                column, live = first(pending), backend.xp.any(pending, axis=-1)
                moved = move(span, self.candidates, column, live)
                return pending & ~one_hot(column, live, pending.shape[-1]), moved

            return backend.while_any(lambda state: state[0], step, (pending, span))[1]

        if drops:
            span = each(_drop, ~wanted & (span.slot >= 0), span)
        return each(_add, wanted & (span.slot < 0), span)

    def _model(self, span: ModelBasis) -> CurrentModel:
        backend = backend_of(span)
        xp, coef = backend.xp, backend.matvec(span.duals, self.candidates.y)
        floor = (self.candidates.y_noise + xp.sum(xp.abs(coef) * span.noise, axis=-1)) ** 2
        rank = xp.astype(backend.count(span.noise > 0), floor.dtype)
        return CurrentModel(xp.maximum(backend.sum_squares(span.residual), floor), floor, rank)

    def _single_columns(self, span: ModelBasis, model: CurrentModel) -> tuple[ModelBasis, Moves]:
        """Scores from one product with the candidates, measured afresh where digits are lost."""
        backend = backend_of(span)
        xp, (columns, noise, y, _, _) = backend.xp, self.candidates
        inside, lengths = span.slot >= 0, xp.sqrt(backend.sum_squares(span.duals))
        usable = ~inside & (span.peaks > 0)
        gain = backend.matvec(columns, span.residual) ** 2 / span.squares / model.sse[..., None]
        loss = (backend.matvec(span.duals, y) / lengths) ** 2
        loss = xp.take_along_axis(loss, xp.clip(span.slot, min=0), axis=-1)
        dropping = Moves(_dropping(loss, span, model), xp.ones_like(loss))
        adding = Moves(xp.where(usable, xp.log1p(-gain), 0.0), xp.astype(usable, gain.dtype))

        least = epsilon(xp, gain.dtype) ** _CANCELLATION
        most_noise = noise + xp.sum(lengths * span.noise, axis=-1, keepdims=True)
        sound = (span.squares > xp.maximum(least * span.peaks, most_noise**2)) & (gain < 1 - least)
        doubt = xp.any(usable & ~sound, axis=-1)
        known = adding, span.squares, span.peaks

        def measure(_: None) -> tuple[Moves, Array, Array]:
            moves, squares = _adding(columns[..., None, :], noise[..., None], span, model)
            return select(xp, doubt, (moves, squares, squares), known)

        adding, squares, peaks = backend.repair(xp.any(doubt), measure, None, known)
        # Capped, or a column that is nearly all noise would tie with any other.
        blur = xp.clip(noise / xp.sqrt(xp.where(squares > 0, squares, 1.0)), max=least**2)
        moves = select(xp, inside, dropping, adding)._replace(blur=xp.where(inside, 0.0, blur))
        return span._replace(squares=squares, peaks=peaks), moves

    def _groups(self, span: ModelBasis, mask: Array, model: CurrentModel) -> Moves:
        """Scores for the terms of each width in turn."""
        backend = backend_of(span)
        xp, (columns, noise, y, _, _) = backend.xp, self.candidates
        groups, parts, order = self.hierarchy.columns, [], []
        for width in sorted(set(map(len, groups))):
            terms = [t for t, group in enumerate(groups) if len(group) == width]
            members, shape = [j for t in terms for j in groups[t]], (len(terms), width)
            vectors = _fold(take(columns, members, -2), shape)
            moves, _ = _adding(
                vectors, _fold(take(noise[..., None], members, -2), shape)[..., 0], span, model
            )
            if self.drops:
                slots = take(span.slot, members)[..., None]
                duals = xp.take_along_axis(span.duals, xp.clip(slots, min=0), axis=-2)
                basis = orthonormalise(_fold(xp.where(slots < 0, 0.0, duals), shape))
                loss = backend.sum_squares(xp.sum(basis.vectors * y[..., None, None, :], axis=-1))
                df = xp.astype(backend.count(basis.independent), loss.dtype)
                dropping = Moves(_dropping(loss, span, model), df)
                moves = select(xp, take(mask, terms), dropping, moves)
            parts.append(moves)
            order += terms
        return tree_map(lambda *pieces: take(xp.concat(pieces, axis=-1), np.argsort(order)), *parts)

    def _revive(self, span: ModelBasis, mask: Array, model: CurrentModel, moves: Moves) -> Moves:
        """Where a redundant column could take the place of a dropped one, try each drop."""
        backend = backend_of(span)
        xp, count = backend.xp, self.hierarchy.total
        dormant = xp.any(self.hierarchy.to_columns(mask) & (span.slot < 0), axis=-1)
        position = xp.arange(count, device=backend.device(mask))

        def attempt(term: Any, moves: Moves) -> Moves:
            own = (position == term) & mask & dormant[..., None]
            after = self._model(self._reach(span, mask & ~own, drops=True))
            tried = Moves(
                xp.log(after.sse / model.sse)[..., None], (model.rank - after.rank)[..., None]
            )
            return tree_map(lambda new, old: xp.where(own, new, old), tried, moves)

        return backend.repair(
            xp.any(dormant), lambda m: backend.loop(count, attempt, m), moves, moves
        )


def _fold(vectors: Array, shape: tuple[int, int]) -> Array:
    """(..., T·q, m) as (..., T, q, m)."""
    return namespace(vectors).reshape(vectors, (*vectors.shape[:-2], *shape, vectors.shape[-1]))


def _dropping(loss: Array, span: ModelBasis, model: CurrentModel) -> Array:
    """The log ratios for these increases in SSE, of which rounding error is no part."""
    xp = namespace(loss)
    return xp.where(loss <= model.floor[..., None], 0.0, xp.log1p(loss / model.sse[..., None]))


def _adding(
    vectors: Array, noise: Array, span: ModelBasis, model: CurrentModel
) -> tuple[Moves, Array]:
    """Scores for adding each group of `vectors` (..., T, q, m), from their own residuals.

    With them comes the squared distance of each group's first column, if it is not redundant.
    """
    backend = backend_of(vectors)
    xp, residual = backend.xp, span.residual[..., None, :]
    sse, floor = model.sse[..., None], model.floor[..., None]

    def block(arrays: tuple[Array, Array]) -> tuple[Moves, Array]:
        vectors, noise = arrays
        *batch, count, width, m = vectors.shape
        flat = xp.reshape(vectors, (*batch, count * width, m))
        rest = _fold(outside(flat, span), (count, width))
        noise = noise + xp.reshape(inherited_noise(flat, span), rest.shape[:-1])
        basis = orthonormalise(rest, noise / (4 * rounding(noise)))
        effects = xp.sum(basis.vectors * residual[..., None, :], axis=-1)
        gain = backend.sum_squares(effects) / sse
        after = backend.sum_squares(residual - xp.sum(effects[..., None] * basis.vectors, axis=-2))
        ratio = xp.where(gain < 0.5, xp.log1p(-gain), xp.log(xp.maximum(after, floor) / sse))
        df = xp.astype(backend.count(basis.independent), ratio.dtype)
        squares = xp.where(basis.independent[..., 0], backend.sum_squares(rest[..., 0, :]), 0.0)
        return Moves(ratio, df), squares

    return backend.map_rows(block, (vectors, noise), vectors.ndim - 3)
