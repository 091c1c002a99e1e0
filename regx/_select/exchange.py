"""Moving columns in and out of a model by orthogonal updates, at any rank and condition.

The model is an orthonormal basis, and beside it the dual of each of its columns: the vector in its
span that has product 1 with that column and 0 with the others. The candidates are only read, so
the memory needed grows with the size of the model and not with their number.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from .._backend import Array, backend_of, namespace
from .candidates import Candidates
from .entries import first, one_hot, pick, subtract_outer


class Span(NamedTuple):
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


def start(candidates: Candidates, batch: tuple[int, ...], slots: int) -> Span:
    """The empty model."""
    backend = backend_of(candidates)
    xp, (k, m), device = backend.xp, candidates.columns.shape[-2:], backend.device(candidates.y)
    vectors = xp.zeros((*batch, slots, m), dtype=candidates.y.dtype, device=device)
    index = xp.argmax(candidates.y, axis=-1).dtype
    squares = xp.broadcast_to(backend.sum_squares(candidates.columns), (*batch, k))
    return Span(
        vectors,
        vectors,
        xp.zeros((*batch, slots), dtype=index, device=device),
        vectors[..., 0],
        xp.full((*batch, k), -1, dtype=index, device=device),
        xp.broadcast_to(candidates.y, (*batch, m)),
        squares,
        squares,
    )


def outside(vectors: Array, span: Span) -> Array:
    """The parts of `vectors` (..., q, m) that are orthogonal to the model."""
    for _ in range(2):
        vectors = vectors - (vectors @ span.basis.mT) @ span.basis
    return vectors


def inherited_noise(vectors: Array, span: Span) -> Array:
    """(..., q): the noise that the residuals of `vectors` take on from the model's columns."""
    backend = backend_of(span)
    return backend.matvec(backend.xp.abs(vectors @ span.duals.mT), span.noise)


def _own_direction(span: Span, candidates: Candidates, slot: Array, own: Array) -> Array:
    """The dual in `slot`, refined: it holds errors as large as it was in any earlier model."""
    backend = backend_of(span)
    xp, dual = backend.xp, pick(span.duals, slot)
    products = xp.take_along_axis(backend.matvec(candidates.columns, dual), span.column, axis=-1)
    return dual - backend.matvec(span.duals.mT, xp.where(own, 0.0, products))


def _settle(span: Span, candidates: Candidates, direction: Array, sign: float) -> Span:
    """Bring the residuals up to date, after the model has gained or lost a unit `direction`."""
    backend = backend_of(span)
    squares = span.squares - sign * backend.matvec(candidates.columns, direction) ** 2
    residual = outside(candidates.y[..., None, :], span)[..., 0, :]
    peaks = backend.xp.maximum(span.peaks, squares)
    return span._replace(residual=residual, squares=squares, peaks=peaks)


def _add(span: Span, candidates: Candidates, column: Array, live: Array) -> Span:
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


def _drop(span: Span, candidates: Candidates, column: Array, live: Array) -> Span:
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


def reach(span: Span, candidates: Candidates, wanted: Array, *, drops: bool) -> Span:
    """The model of the `wanted` (..., k) columns, less those that prove redundant.

    `drops` is false where the model only grows, which saves compiling the other half.
    """
    backend, xp = backend_of(span), namespace(span)

    def each(move: Callable[..., Span], pending: Array, span: Span) -> Span:
        def step(state: tuple[Array, Span]) -> tuple[Array, Span]:
            pending, span = state
            column, live = first(pending), xp.any(pending, axis=-1)
            moved = move(span, candidates, column, live)
            return pending & ~one_hot(column, live, pending.shape[-1]), moved

        return backend.while_any(lambda state: state[0], step, (pending, span))[1]

    if drops:
        span = each(_drop, ~wanted & (span.slot >= 0), span)
    return each(_add, wanted & (span.slot < 0), span)
