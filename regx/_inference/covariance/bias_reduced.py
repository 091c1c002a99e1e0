"""CR2 and CR3: clustered covariances that correct each cluster's residuals for its leverage.

They follow ``vcovCR`` in R's clubSandwich. A cluster's residuals are multiplied by a power of a
matrix B = I + U C U' of the cluster's size, where U has a row for each of its rows:

- B is the cluster's block of I - H, with U = √W Q and C = -I; or
- for CR2 with weights, that of (I - H)(I - H)', with U = [Q, WQ] and C = [[Q'W²Q, -I], [-I, 0]].

B is never formed. Any F with F'F = U'U serves in place of U, and has no more rows than columns.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._backend import Array, backend_of, is_numpy, kernel, namespace, row_reduction
from ..._backend.passes import group_sums
from ..._backend.rows import times_sqrt_w
from ..._solve.rank import coordinates
from ..._solve.types import Rows
from ..._stored import stored
from ..estimate import Estimate, Sandwich
from ..residuals import design_and_errors, leverage_error, undefined_along
from ..satterthwaite import ClusterFactors
from .base import RowSource, sandwich_of
from .cluster import Clustered, add_tables, df_between, portable, sizes_of
from .groups import Groups


class Stack(NamedTuple):
    """G clusters, each with the same number r of rows in U or in U'U."""

    matrices: Array
    """(..., G, r, width): U'U if r is the width, and otherwise U, filled up with zeros."""
    scores: Array
    """(..., G, width): U'e."""


class Stacks(NamedTuple):
    """All clusters that occur in some rows."""

    stacks: tuple[Stack, ...]
    sizes: Array
    groups: Groups


def _columns(rows: Rows, estimate: Estimate, doubled: bool) -> tuple[Array, Array]:
    """U, and the residuals that go with it."""
    xp, w = namespace(rows), rows.weights
    D, e = design_and_errors(rows, estimate)
    Q = coordinates(D, estimate.solution)
    if w is None:
        return Q, e
    if not doubled:
        return times_sqrt_w(Q, w[..., None]), e
    both = xp.concat(xp.broadcast_arrays(Q, Q * w[..., None]), axis=-1)
    return both, e / xp.sqrt(xp.where(w == 0, 1.0, w))


@row_reduction
def _scattered(
    rows: Rows, estimate: Estimate, codes: Array, *, count: int, doubled: bool
) -> tuple[tuple[Stack], Array]:
    """One stack, by sums whose shapes do not depend on the labels."""
    backend = backend_of(rows)
    xp = backend.xp

    def block(arrays: tuple[Rows, Array], _: Any) -> Stack:
        (U, e), codes = _columns(arrays[0], estimate, doubled), xp.abs(arrays[1])
        *batch, n, width = U.shape
        pairs = xp.reshape(U[..., None] * U[..., None, :], (*batch, n, width**2))
        grams = group_sums(pairs, backend.asarray(np.ones(n), U), codes, count)
        grams = xp.reshape(grams, (*grams.shape[:-1], width, width))
        return Stack(grams, group_sums(U, e, codes, count))

    most = max(count, 2**22 // (1 + rows.X.shape[-1]) ** 2)
    stack = backend.sum_rows(block, (rows, codes), rows.axis, most=most)
    return (stack,), sizes_of(rows, codes, count, stack.scores.dtype)


def _by_size(codes: np.ndarray, count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Clusters (G,) whose sizes are within a factor of 2, and their rows (G, r), padded with -1."""
    sizes = np.bincount(codes, minlength=count)
    # NumPy sorts short integers in linear time.
    order = np.argsort(codes.astype(np.min_scalar_type(count)), kind="stable")
    order, starts = np.append(order, -1), np.cumsum(sizes) - sizes
    classes = np.frexp(sizes)[1]
    for chosen in np.flatnonzero(np.bincount(classes)[1:]) + 1:
        members = np.flatnonzero(classes == chosen)
        place = np.arange(sizes[members].max())
        inside = place < sizes[members, None]
        yield members, order[np.where(inside, starts[members, None] + place, -1)]


@kernel
def _gathered(
    rows: Rows, estimate: Estimate, codes: Array, *, count: int, doubled: bool, one_stack: bool
) -> tuple[tuple[Stack, ...], Array]:
    """Stacks of NumPy's rows. Products of matrices make them far faster than `_scattered`."""
    backend, stacks, clusters = backend_of(rows), [], []
    U, e = backend.map_rows(lambda block: _columns(block, estimate, doubled), rows, rows.axis)
    for members, index in _by_size(codes.ravel(), count):
        own = np.take(U, index, axis=-2)
        own[..., index < 0, :] = 0
        scores = (np.take(e, index, axis=-1)[..., None, :] @ own)[..., 0, :]
        is_short = own.shape[-2] < own.shape[-1] and not one_stack
        stacks.append(Stack(own if is_short else own.mT @ own, scores))
        clusters.append(members)
    if one_stack:
        order = np.argsort(np.concatenate(clusters))
        grams = np.concatenate([stack.matrices for stack in stacks], axis=-3)
        scores = np.concatenate([stack.scores for stack in stacks], axis=-2)
        stacks = [Stack(np.take(grams, order, axis=-3), np.take(scores, order, axis=-2))]
    return tuple(stacks), sizes_of(rows, codes, count, U.dtype)


def _gram(matrices: Array) -> Array:
    """The sum of U'U over a stack."""
    xp, (*batch, count, r, width) = namespace(matrices), matrices.shape
    if r == width:
        return xp.sum(matrices, axis=-3)
    return backend_of(matrices).gram(xp.reshape(matrices, (*batch, count * r, width)))


def _coupling(stacks: tuple[Stack, ...], p: int) -> Array:
    """C."""
    like = stacks[0].matrices
    xp, minus = namespace(like), -backend_of(like).eye(p, like)
    if like.shape[-1] == p:
        return minus
    squares = xp.sum(xp.stack([_gram(stack.matrices)[..., p:, p:] for stack in stacks]), axis=0)
    minus = xp.broadcast_to(minus, squares.shape)
    top, bottom = (xp.concat(pair, axis=-1) for pair in ((squares, minus), (minus, 0 * minus)))
    return xp.concat([top, bottom], axis=-2)


def _refined(stack: Stack, missed: Array) -> Array:
    """The scores, once the residuals have lost their part `missed` (..., p) along the design.

    That part is rounding error. Dividing by an eigenvalue near 0 would magnify it.
    """
    backend, (matrices, scores), p = backend_of(missed), stack, missed.shape[-1]
    change = backend.dot(matrices[..., :p], missed[..., None, None, :])
    if matrices.shape[-2] < matrices.shape[-1]:
        change = backend.dot(matrices.mT, change[..., None, :])
    return scores - change


def _root(grams: Array) -> Array:
    """F, for Gram matrices that may be singular, and whose columns differ in scale."""
    backend = backend_of(grams)
    xp, lengths = backend.xp, backend.xp.sqrt(backend.diagonal(grams))
    unit = xp.where(lengths > 0, lengths, 1.0)
    values, vectors = backend.eigh(grams / unit[..., None] / unit[..., None, :])
    return vectors.mT * xp.sqrt(xp.clip(values, min=0))[..., None] * lengths[..., None, :]


def _diagonalise(matrices: Array, coupling: Array, p: int) -> tuple[Array, Array]:
    """F (..., G, r, width) for which I + F C F' is diagonal, and that diagonal."""
    backend, (r, width) = backend_of(matrices), matrices.shape[-2:]
    xp = backend.xp
    if r == width == p:
        values, vectors = backend.eigh(matrices)
        return vectors.mT * xp.sqrt(xp.clip(values, min=0))[..., None], 1 - values
    F = _root(matrices) if r == width else matrices
    values, vectors = backend.eigh(F @ coupling[..., None, :, :] @ F.mT)
    return vectors.mT @ F, 1 + values


@kernel
def _corrected(
    estimate: Estimate, stacks: tuple[Stack, ...], df: Array, *, jackknife: bool
) -> tuple[Array, Array | None, ClusterFactors | None]:
    """The meat; for CR3, the directions in which it is undefined; for CR2, what its df need."""
    backend, p = backend_of(estimate), estimate.solution.factor.R.shape[-1]
    xp, coupling, factors = backend.xp, _coupling(stacks, p), []
    error, meat, singular = leverage_error(estimate.solution)[..., None], 0.0, 0.0
    missed = sum(xp.sum(stack.scores[..., -p:], axis=-2) for stack in stacks)
    for stack in stacks:
        scores, (F, values) = _refined(stack, missed), _diagonalise(stack.matrices, coupling, p)
        # The residuals have no part along an eigenvector whose eigenvalue is 0.
        null = values <= error * xp.clip(xp.max(values, axis=-1, keepdims=True), min=1)
        root = xp.sqrt(xp.where(null, 1.0, values))
        # For a power f, f(B) = I + U g U'. These are g = (f(λ) - 1) / (λ - 1), with f(0) = 0.
        slope = xp.where(null, 1.0, -1 / (root**2 if jackknife else root * (1 + root)))
        along = backend.dot(F, (scores @ coupling)[..., None, :]) * slope
        meat += backend.gram(scores[..., -p:] + backend.dot(F[..., -p:].mT, along[..., None, :]))
        if not jackknife:
            factors.append((F, xp.where(null, 0.0, 1 / root)))
        elif not backend.surely_all(~null):
            flat = xp.reshape(xp.where(null[..., None], F, 0.0), (*F.shape[:-3], -1, p))
            singular += backend.gram(flat)
    meat = xp.where(df[..., None, None] > 0, meat, xp.nan)
    if not jackknife:
        return meat, None, ClusterFactors(tuple(factors), coupling)
    return meat, None if isinstance(singular, float) else undefined_along(singular, estimate), None


@stored("BiasReduced")
@dataclasses.dataclass(frozen=True)
class BiasReduced(Clustered):
    """CR2, with B to the power -½ (Bell and McCaffrey), or CR3, the jackknife, with B⁻¹."""

    name: str = "CR2"
    uses_leverage = True

    def with_ways(self, ways: int) -> BiasReduced:
        if ways > 1:
            raise ValueError(
                f'cov="{self.name}" clusters in one way, but `cluster` has {ways} columns. Pass '
                'one of them, or use cov="cluster".'
            )
        return self

    def sandwich(self, estimate: Estimate, source: RowSource, cluster: Any) -> Sandwich:
        if not estimate.solution.factor.R.shape[-1]:  # Without coefficients, nothing is corrected.
            return Clustered().sandwich(estimate, source, cluster)
        return super().sandwich(estimate, source, cluster)

    def partial(self, estimate: Estimate, rows: Rows, *groups: Groups) -> Stacks:
        (own,) = groups
        options: dict[str, Any] = {"count": own.n_groups, "doubled": self.name == "CR2"}
        if is_numpy(rows.X) and math.prod(own.codes.shape[:-1]) == 1:
            found = _gathered(rows, estimate, own.codes, one_stack=bool(own.labels), **options)
        else:
            found = _scattered(rows, estimate, own.codes, **options)
        return Stacks(*found, portable(own))

    def combine(self, a: Stacks, b: Stacks) -> Stacks:
        def tables(part: Stacks) -> tuple[Array, ...]:
            ((grams, scores),) = part.stacks
            return grams.reshape(*grams.shape[:-2], -1), scores, part.sizes

        pairs = zip(tables(a), tables(b), strict=True)
        groups, (flat, scores, sizes) = add_tables(a.groups, b.groups, *pairs)
        grams = flat.reshape(*flat.shape[:-1], -1, scores.shape[-1])
        return Stacks((Stack(grams, scores),), sizes, groups)

    def from_sums(self, sums: Stacks, estimate: Estimate) -> Sandwich:
        df, jackknife = df_between(sums.sizes), self.name == "CR3"
        meat, undefined, factors = _corrected(estimate, sums.stacks, df, jackknife=jackknife)
        sandwich = sandwich_of(meat, df, estimate)
        return sandwich._replace(codes=sums.groups.codes, undefined=undefined, factors=factors)

    def label(self, df: int | None) -> str:
        clusters = "" if df is None else f", from {df + 1:,} clusters"
        if self.name == "CR2":
            return f"clustered (CR2){clusters}, on Satterthwaite's df"
        return f"clustered (CR3){clusters}" + ("" if df is None else f" and so on {df:,} df")
