"""Scores for terms of any width, rank and condition, and for any number of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._backend import Array, backend_of, namespace, select, tree_map
from .._solve.rank import orthonormalise
from .._solve.types import epsilon, rounding
from . import exchange
from .candidates import Candidates
from .exchange import Span
from .moves import Model, Moves
from .terms import Structure, take

_CANCELLATION = 0.25
"""A square found by subtraction is measured afresh once it has shrunk by this power of ε."""


class ByExchange:
    """Scores from an orthonormal basis of the model."""

    def __init__(
        self, candidates: Candidates, structure: Structure, most_terms: int, *, drops: bool
    ) -> None:
        self.candidates, self.structure, self.drops = candidates, structure, drops
        widths = sorted(map(len, structure.groups or ()), reverse=True)
        columns = sum(widths[:most_terms]) if widths else most_terms
        self.slots = max(1, min(columns, candidates.y.shape[-1]))

    def begin(self, mask: Array, *, full: bool) -> Span:
        span = exchange.start(self.candidates, mask.shape[:-1], self.slots)
        # Kept terms go first, so that they are not the ones found redundant.
        if self.structure.keep:
            span = self._reach(span, mask & backend_of(mask).asarray(self.structure.kept, mask))
        return self._reach(span, mask) if full else span

    def move(self, span: Span, mask: Array, term: Array, own: Array) -> Span:
        return self._reach(span, mask, drops=self.drops)

    def look(self, span: Span, mask: Array) -> tuple[Span, Model, Moves]:
        model = self._model(span)
        if self.structure.groups is None:
            span, moves = self._single_columns(span, model)
            return span, model, moves
        moves = self._groups(span, mask, model)
        return span, model, self._revive(span, mask, model, moves) if self.drops else moves

    def _reach(self, span: Span, mask: Array, *, drops: bool = False) -> Span:
        return exchange.reach(span, self.candidates, self.structure.to_columns(mask), drops=drops)

    def _model(self, span: Span) -> Model:
        backend = backend_of(span)
        xp, coef = backend.xp, backend.matvec(span.duals, self.candidates.y)
        floor = (self.candidates.y_noise + xp.sum(xp.abs(coef) * span.noise, axis=-1)) ** 2
        rank = xp.astype(backend.count(span.noise > 0), floor.dtype)
        return Model(xp.maximum(backend.sum_squares(span.residual), floor), floor, rank)

    def _single_columns(self, span: Span, model: Model) -> tuple[Span, Moves]:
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

    def _groups(self, span: Span, mask: Array, model: Model) -> Moves:
        """Scores for the terms of each width in turn."""
        backend = backend_of(span)
        xp, (columns, noise, y, _, _) = backend.xp, self.candidates
        groups, parts, order = self.structure.columns, [], []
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

    def _revive(self, span: Span, mask: Array, model: Model, moves: Moves) -> Moves:
        """Where a redundant column could take the place of a dropped one, try each drop."""
        backend = backend_of(span)
        xp, count = backend.xp, self.structure.total
        dormant = xp.any(self.structure.to_columns(mask) & (span.slot < 0), axis=-1)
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


def _dropping(loss: Array, span: Span, model: Model) -> Array:
    """The log ratios for these increases in SSE, of which rounding error is no part."""
    xp = namespace(loss)
    return xp.where(loss <= model.floor[..., None], 0.0, xp.log1p(loss / model.sse[..., None]))


def _adding(vectors: Array, noise: Array, span: Span, model: Model) -> tuple[Moves, Array]:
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
        rest = _fold(exchange.outside(flat, span), (count, width))
        noise = noise + xp.reshape(exchange.inherited_noise(flat, span), rest.shape[:-1])
        basis = orthonormalise(rest, noise / (4 * rounding(noise)))
        effects = xp.sum(basis.vectors * residual[..., None, :], axis=-1)
        gain = backend.sum_squares(effects) / sse
        after = backend.sum_squares(residual - xp.sum(effects[..., None] * basis.vectors, axis=-2))
        ratio = xp.where(gain < 0.5, xp.log1p(-gain), xp.log(xp.maximum(after, floor) / sse))
        df = xp.astype(backend.count(basis.independent), ratio.dtype)
        squares = xp.where(basis.independent[..., 0], backend.sum_squares(rest[..., 0, :]), 0.0)
        return Moves(ratio, df), squares

    return backend.map_rows(block, (vectors, noise), vectors.ndim - 3)
