"""Products with the dummy variables of factors, which are never formed.

Each factor is a vector of codes. D = [A, B] holds the dummies: A those of the first factor, and B
those of all others. A table has a row for each column of D, or of A or B alone.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .dispatch import backend_of, namespace
from .passes import group_sums, named_pass
from .records import Array
from .rows import Rows, Shift, design_and_residuals, only_weighted, times_sqrt_w

Operator = Callable[[Array], Array]

_FEW_GROUPS = 2**14
"""Up to here, a table of sums for each block of rows costs no more than the block."""


def gather(table: Array, codes: Array) -> Array:
    """(..., n, c): the rows of `table` (..., levels, c) at `codes` (..., n)."""
    xp = namespace(table)
    if all(size == 1 for size in codes.shape[:-1]):
        return xp.take(table, xp.reshape(codes, codes.shape[-1:]), axis=-2)
    batch = np.broadcast_shapes(table.shape[:-2], codes.shape[:-1])
    index = xp.broadcast_to(codes[..., None], (*batch, codes.shape[-1], table.shape[-1]))
    return xp.take_along_axis(xp.broadcast_to(table, (*batch, *table.shape[-2:])), index, axis=-2)


def lookup(values: Array, codes: Array) -> Array:
    """(..., n): the entries of `values` (..., levels) at `codes` (..., n)."""
    return gather(values[..., None], codes)[..., 0]


def gather_all(tables: Sequence[Array], codes: Sequence[Array]) -> Array:
    """(..., n, c): the sum over the factors of each row's entries in their tables."""
    return functools.reduce(operator.add, map(gather, tables, codes))


def cut(array: Array, sizes: Sequence[int], axis: int) -> tuple[Array, ...]:
    """Consecutive pieces of an array, with these sizes along a negative axis."""
    edges, rest = [0, *itertools.accumulate(sizes)], (slice(None),) * (-1 - axis)
    spans = (slice(a, b) if a < b else slice(0) for a, b in itertools.pairwise(edges))
    return tuple(array[(..., span, *rest)] for span in spans)


def join(pieces: Sequence[Array], axis: int) -> Array:
    """Tables side by side along their last or second last axis. Their batch axes broadcast."""
    if len(pieces) == 1:
        return pieces[0]
    xp, batch = namespace(pieces[0]), np.broadcast_shapes(*(p.shape[:-2] for p in pieces))
    return xp.concat([xp.broadcast_to(p, (*batch, *p.shape[-2:])) for p in pieces], axis=axis)


def group_minimum(values: Array, codes: Array, count: int, most: int) -> Array:
    """(..., count): the least of `most` and of the integers `values` (..., n) in each group."""
    backend = backend_of(codes)
    xp, device = backend.xp, backend.device(codes)
    values, codes = xp.broadcast_arrays(values, codes)
    batch, problems = codes.shape[:-1], math.prod(codes.shape[:-1])
    # Each problem has its own range of codes.
    first = xp.reshape(xp.arange(problems, dtype=codes.dtype, device=device) * count, (*batch, 1))
    start = xp.full((problems * count,), most, dtype=values.dtype, device=device)
    least = backend.scatter_min(start, *(xp.reshape(a, (-1,)) for a in (codes + first, values)))
    return xp.reshape(least, (*batch, count))


def _ones(codes: Array, like: Array) -> Array:
    backend = backend_of(codes)
    return backend.xp.broadcast_to(backend.asarray(1.0, codes, like.dtype), codes.shape)


@named_pass
def level_totals(codes: Array, weights: Array | None, count: int, like: Array) -> Array:
    """(..., count): the weight of each level, or its number of rows, in the dtype of `like`."""
    ones = _ones(codes, like)
    return group_sums(ones[..., None], ones if weights is None else weights, codes, count)[..., 0]


class Complement(NamedTuple):
    """The Schur complement of A in D'WD, as functions of a table for B."""

    product: Operator
    precondition: Operator
    solve: Operator | None = None
    """If it could be factorised."""


class Dummies:
    """The portable definition. A backend may offer a faster subclass through `dummies`."""

    def __init__(self, codes: Sequence[Array], weights: Array | None, totals: Sequence[Array]):
        xp = namespace(totals[0])
        self.codes, self.weights = codes, weights
        self.counts = [total.shape[-1] for total in totals]
        self.totals = join([total[..., None] for total in totals], -2)
        """(..., levels, 1): the diagonal of D'WD."""
        empty = self.totals == 0
        self.inverse = xp.where(empty, 0.0, 1 / xp.where(empty, 1.0, self.totals))
        """Its inverse, with zeros for the levels that have no weight."""

    def split(self, table: Array) -> tuple[Array, ...]:
        """The rows of a table that belong to A, and those that belong to B."""
        return cut(table, (self.counts[0], sum(self.counts[1:])), -2)

    def _sums(self, values: Array, factors: slice) -> Array:
        w = _ones(self.codes[0], values) if self.weights is None else self.weights
        pairs = zip(self.codes[factors], self.counts[factors], strict=True)
        return join([group_sums(values, w, codes, count) for codes, count in pairs], -2)

    def subtract(
        self, parts: tuple[Array, ...], table: Array | None
    ) -> tuple[tuple[Array, ...], Array, Array]:
        """V = parts - D·table, with D'WV and the weighted sums of squares (..., 1, c) of V.

        The `parts` (..., n, columns) hold c columns in all. Without a table, V is `parts`.
        """
        backend, sums, squares = backend_of(parts), [], []
        if table is not None:
            # One factor at a time, so that a large mean is gone before anything is rounded.
            for own, codes in zip(cut(table, self.counts, -2), self.codes, strict=True):
                tables = cut(own, [part.shape[-1] for part in parts], -1)
                parts = tuple(p - gather(t, codes) for p, t in zip(parts, tables, strict=True))
        for part in parts:
            weighted = part if self.weights is None else part * self.weights[..., None]
            sums.append(self._sums(part, slice(None)))
            squares.append(backend.dot(weighted.mT, part.mT)[..., None, :])
        return parts, join(sums, -1), join(squares, -1)

    def complement(
        self, table: Array, sums: Array | None = None, *, wanted: str = "means product"
    ) -> tuple[Array, Array]:
        """The means m = (A'WA)⁻¹(A'WB·table - sums), and the product B'W(B·table - Am).

        Without `sums`, that is the product with the Schur complement of A in D'WD. What is not
        `wanted` may be anything.
        """
        values = gather_all(cut(table, self.counts[1:], -2), self.codes[1:])
        own = self._sums(values, slice(1))
        means = (own if sums is None else own - sums) * self.split(self.inverse)[0]
        if "product" not in wanted:
            return means, None
        return means, self._sums(values - gather(means, self.codes[0]), slice(1, None))

    def _diagonal(self) -> Array:
        """Nearly that of the complement: the weight of the rows that link a level to another."""
        xp, first, count = namespace(self.totals), self.codes[0], self.counts[0]
        w = _ones(first, self.totals) if self.weights is None else self.weights
        share, parts = w * (1 - w * lookup(self.split(self.inverse)[0][..., 0], first)), []
        for codes, levels in zip(self.codes[1:], self.counts[1:], strict=True):
            least = group_minimum(codes, first, count, levels)
            greatest = -group_minimum(-codes, first, count, 0)
            linking = xp.where(lookup(least < greatest, first), share, 0.0)
            parts.append(level_totals(codes, linking, levels, self.totals)[..., None])
        return join(parts, -2)

    def formed(self) -> Complement:
        """That complement in a form that takes longer to make, and less time to solve."""
        backend, totals = backend_of(self.totals), self.split(self.totals)[1]
        if (sparse := backend.sparse_complement(self)) is not None:
            return sparse
        diagonal = backend.xp.maximum(self._diagonal(), totals / 1024)
        scale = backend.xp.where(totals == 0, 0.0, 1 / diagonal)
        return Complement(lambda t: self.complement(t, wanted="product")[1], lambda t: t * scale)


@named_pass
def dummies(
    parts: tuple[Array, ...], codes: Sequence[Array], weights: Array | None, totals: Sequence[Array]
) -> Dummies:
    """The dummies of factors whose `level_totals` are given, for use on these `parts`."""
    return Dummies(codes, weights, totals)


@named_pass
def score_sums(
    rows: Rows, shift: Shift, coef: Array, unit: Array, codes: Array, count: int
) -> tuple[Array, Array]:
    """For each group: Σ wᵢdᵢeᵢ / `unit` (..., count, p), and its rows with weight (..., count, 1).

    d and e are those of `design_and_residuals`, and `unit` is (..., 1).
    """
    backend = backend_of(rows)

    def block(arrays: tuple[Rows, Array], _: Any) -> Array:
        rows, codes = arrays
        D, e = design_and_residuals(rows, shift, coef)
        scaled = times_sqrt_w(times_sqrt_w(e, rows.weights) / unit, rows.weights)
        return group_sums(only_weighted(D, rows.weights), scaled, codes, count)

    arrays, few = (rows, codes), count <= _FEW_GROUPS
    scores = backend.sum_rows(block, arrays, rows.axis) if few else block(arrays, 0)
    used = None if rows.weights is None else backend.xp.astype(rows.weights != 0, scores.dtype)
    return scores, level_totals(codes, used, count, scores)[..., None]


@named_pass
def components(codes: tuple[Array, Array], used: Array | None, counts: tuple[int, int]) -> Array:
    """(..., levels of both): a label for each set of levels that the `used` rows connect.

    A row joins its levels in two factors. A set's label is the first of its levels, which are
    numbered from the first factor on to the second.
    """
    backend, size = backend_of(codes), sum(counts)
    xp, first, second = backend.xp, codes[0], codes[1] + counts[0]
    second = second if used is None else xp.where(used, second, first)
    first, second = xp.broadcast_arrays(first, second)
    batch = first.shape[:-1]
    nodes = xp.arange(math.prod(batch) * size, dtype=first.dtype, device=backend.device(first))
    start = xp.reshape(nodes, (*batch, size))[..., :1]  # Each problem has its own range of nodes.
    u, v = (xp.reshape(end + start, (-1,)) for end in (first, second))

    def hook(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        """Hang each tree from its lowest neighbour, and point every node at its new root."""
        roots, a, b = state
        parents = backend.scatter_min(roots, xp.maximum(a, b), xp.minimum(a, b))
        roots = backend.while_any(lambda p: xp.take(p, p) != p, lambda p: xp.take(p, p), parents)
        return roots, xp.take(roots, a), xp.take(roots, b)

    roots = backend.while_any(lambda state: state[1] != state[2], hook, (nodes, u, v))[0]
    return xp.reshape(roots, (*batch, size)) - start


@named_pass
def is_nested(codes: tuple[Array, Array], used: Array | None, count: int) -> Array:
    """(...): whether the `used` rows of each level of one factor share their level of another."""
    xp, (inner, outer) = namespace(codes), codes
    top = xp.iinfo(outer.dtype).max
    least = group_minimum(outer if used is None else xp.where(used, outer, top), inner, count, top)
    same = lookup(least, inner) == outer
    return xp.all(same if used is None else same | ~used, axis=-1)
