"""The best subset of each size for one problem, by branch and bound on the host.

A node of the tree is a model, some of whose terms are fixed and the rest free. With the free terms
in order of falling importance, its i-th child drops the i-th and fixes those before it, so that
every subset is reached once and the largest subtrees have the worst fits (Gatu and Kontoghiorghes,
2006). A node holds the duals of its free columns, which are only ever projected, so the errors are
κε. Nodes with the same number of free terms are expanded thousands at a time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .hierarchy import Hierarchy

TIE = 2.0**-36
"""The relative difference in SSE that may be rounding error."""


class Nodes(NamedTuple):
    """N nodes that each have f free terms of up to q columns, among T terms in all."""

    duals: np.ndarray
    """(N, f, q, m): zero where a term has fewer than q columns."""
    free: np.ndarray
    """(N, f)"""
    members: np.ndarray
    """(N, T)"""
    size: np.ndarray
    sse: np.ndarray

    def take(self, index: np.ndarray | slice) -> Nodes:
        return Nodes(*(array[index] for array in self))


class Incumbents:
    """The best subset found so far of each size, from 0 to T."""

    def __init__(self, hierarchy: Hierarchy, max_terms: int, floor: float) -> None:
        count, self.max_terms, self.floor = hierarchy.total, max_terms, floor
        # No subset beats -inf, so the sizes that are not wanted prune their subtrees.
        self.sse = np.where(np.arange(count + 1) <= max_terms, np.inf, -np.inf)
        self.sse[: len(hierarchy.keep)] = -np.inf
        self.masks = np.zeros((count + 1, count), bool)
        self.outer, self.inner = np.array(hierarchy.needs, int).reshape(-1, 2).T

    def orphans(self, demanding: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Whether a `demanding` term needs one that is not among the `members`."""
        return (demanding[:, self.outer] & ~members[:, self.inner]).any(axis=1)

    def room(self, nodes: Nodes) -> np.ndarray:
        """(N, f - 1): the rise in SSE below which dropping 2 to f terms would give a new leader."""
        # What could only tie does not count: in an exact fit that would be nearly everything.
        to_beat = self.sse * (1 - TIE) - self.floor
        return (
            to_beat[nodes.size[:, None] - np.arange(2, nodes.free.shape[1] + 1)]
            - nodes.sse[:, None]
        )

    def offer(self, sse: np.ndarray, size: np.ndarray, masks: Callable[..., np.ndarray]) -> None:
        """Keep the improvements in a table of subsets, whose masks are made only on demand."""
        index = np.nonzero(sse <= self.sse[size] * (1 + TIE))
        if not index[0].size:
            return
        sse, size, subsets = sse[index], size[index], masks(*index)
        sse[self.orphans(subsets, subsets)] = np.inf
        lowest = self.sse.copy()
        np.minimum.at(lowest, size, sse)
        for i in np.flatnonzero((sse <= lowest[size] * (1 + TIE)) & (sse < np.inf)):
            tied = self.sse[size[i]] <= sse[i] * (1 + TIE)
            if not tied or subsets[i].tobytes() > self.masks[size[i]].tobytes():
                self.sse[size[i]], self.masks[size[i]] = sse[i], subsets[i]


def orthonormal(duals: np.ndarray) -> np.ndarray:
    """Each term's duals made orthonormal. They still have product 0 with the other terms."""
    basis = duals if duals.shape[2] == 1 else duals.copy()
    for j in range(duals.shape[2]):
        v = basis[:, :, j : j + 1]
        for _ in range(2 if j else 0):
            v -= v @ basis[:, :, :j].mT @ basis[:, :, :j]
        v /= np.sqrt(np.maximum(np.vecdot(v, v), np.finfo(float).tiny))[..., None]
    return basis


def without(members: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """`members` (N, T), which is overwritten, less the `terms` (N, d)."""
    members[np.arange(len(members))[:, None], terms] = False
    return members


MOST_ADDED = 2
"""A node is completed at once if no more of its free terms can be in a subset that is wanted."""

_PAIRS = 2**17
"""The elements in the residuals of one batch of pairs."""


def _triangle(vectors: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The R factor of each node's `vectors` (N, d, m), followed by y."""
    both = np.concat([vectors, np.tile(y, (len(vectors), 1, 1))], axis=1)
    return np.asarray(np.linalg.qr(both.mT, mode="r"))


def dive(nodes: Nodes, y: np.ndarray, incumbents: Incumbents) -> None:
    """Offer the nested models that dropping each node's terms from the least important gives."""
    count, f, q, m = nodes.duals.shape
    vectors = nodes.duals[:, ::-1].reshape(count, f * q, m)
    real = vectors.any(axis=2)
    # Padding goes last, where it cannot disturb the factorisation.
    order = np.argsort(~real, axis=1, kind="stable")[:, :m, None]
    losses = np.cumsum(_triangle(np.take_along_axis(vectors, order, 1), y)[..., -1] ** 2, axis=1)
    ends = np.cumsum(real, axis=1)[:, q - 1 :: q] - 1
    steps = np.arange(f)

    def masks(node: np.ndarray, step: np.ndarray) -> np.ndarray:
        terms = nodes.free[node, ::-1]
        return without(nodes.members[node], np.where(steps <= step[:, None], terms, terms[:, :1]))

    sse = nodes.sse[:, None] + np.take_along_axis(losses, ends, 1)
    incumbents.offer(sse, nodes.size[:, None] - 1 - steps, masks)


def _columns(nodes: Nodes, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The free terms (N, f, q, d) and y (N, 1, 1, d), less what the fixed terms explain."""
    count, f, q, m = nodes.duals.shape
    duals, d = nodes.duals.reshape(count, f * q, m), f * q
    if q > 1:  # Padding gets directions of its own, in which y has no part.
        duals = np.concat([duals, np.eye(d) * ~duals.any(axis=2, keepdims=True)], axis=2)
        y = np.pad(y, (0, d))
    triangle = _triangle(duals, y)
    columns = np.linalg.inv(triangle[:, :d, :d]).reshape(count, f, q, d)
    return columns, triangle[:, None, None, :d, d]


def _less(vectors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """`vectors` (..., r, d) less their projections on the orthonormal `basis` (..., q, d)."""
    for j in range(basis.shape[-2]):
        unit = basis[..., j : j + 1, :]
        vectors = vectors - np.vecdot(vectors, unit)[..., None] * unit
    return vectors


def _offer_with(
    nodes: Nodes, places: np.ndarray, residuals: np.ndarray, incumbents: Incumbents
) -> None:
    """Offer each node's fixed terms together with the free ones in each row of `places`."""

    def masks(node: np.ndarray, row: np.ndarray) -> np.ndarray:
        members = without(nodes.members[node], nodes.free[node])
        members[np.arange(len(node))[:, None], nodes.free[node[:, None], places[row]]] = True
        return members

    sse = nodes.sse[:, None] + np.vecdot(residuals, residuals)[..., 0]
    size = nodes.size[:, None] - nodes.free.shape[1] + places.shape[1]
    incumbents.offer(sse, np.broadcast_to(size, sse.shape), masks)


def complete(nodes: Nodes, y: np.ndarray, incumbents: Incumbents) -> None:
    """Offer the subsets with none, one or two of each node's free terms."""
    columns, response = _columns(nodes, y)
    basis, (_, f, q, d) = orthonormal(columns), columns.shape
    residuals = _less(response, basis)
    _offer_with(nodes, np.empty((1, 0), int), response, incumbents)
    _offer_with(nodes, np.arange(f)[:, None], residuals, incumbents)

    (roomy,) = np.nonzero(nodes.size - f + 2 <= incumbents.max_terms)
    pairs = np.transpose(np.triu_indices(f, 1))
    step = max(1, _PAIRS // (len(pairs) * q * d))
    for start in range(0, len(roomy), step):
        some = roomy[start : start + step]
        one, other = ((some[:, None], place) for place in pairs.T)
        second = orthonormal(_less(basis[other], basis[one]))
        _offer_with(nodes.take(some), pairs, _less(residuals[one], second), incumbents)


_BATCH = 2**18
"""The elements in the duals of one batch of nodes, which then stay in cache."""

_DIVES = 64
"""How many nodes of each batch are followed to the bottom, to find good subsets early."""


def _overlap(basis: np.ndarray) -> np.ndarray:
    """(N, 1): a bound λ on the eigenvalues of the Gram matrix I + E of each node's duals.

    Dropping several terms raises SSE by at least the sum of their separate losses over λ.
    """
    count, f, q, m = basis.shape
    vectors = basis.reshape(count, f * q, m)
    cosines = vectors @ vectors.mT
    cosines.reshape(count, -1)[:, :: f * q + 1] = 0
    square = cosines @ cosines
    fourth = (square @ square).reshape(count, -1)
    return 1 + np.vecdot(fourth, fourth)[:, None] ** (1 / 8)


def _open_children(room: np.ndarray, loss: np.ndarray, overlap: np.ndarray | None) -> np.ndarray:
    """(N, f - 1): the children below which a subset could be best, given the sorted losses."""
    if overlap is not None:
        room = np.minimum(room, overlap * room - np.cumsum(loss[:, :0:-1], axis=1))
    return loss[:, :-1] < np.maximum.accumulate(room, axis=1)[:, ::-1]


def _child(
    nodes: Nodes, parent: np.ndarray, i: int, loss: np.ndarray, incumbents: Incumbents
) -> Nodes:
    """The i-th children of these parents, whose duals are orthonormal and sorted."""
    _, f, q, m = nodes.duals.shape
    members = without(nodes.members[parent], nodes.free[parent, i, None])
    free = nodes.free[parent, i + 1 :]
    if incumbents.outer.size:
        viable = ~incumbents.orphans(without(members.copy(), free), members)
        parent, members, free = parent[viable], members[viable], free[viable]
    dropped, rest = nodes.duals[parent, i], nodes.duals[parent, i + 1 :]
    flat = rest.reshape(len(parent), (f - 1 - i) * q, m)
    shares = flat @ dropped.mT
    flat -= shares * dropped if q == 1 else shares @ dropped
    return Nodes(rest, free, members, nodes.size[parent] - 1, nodes.sse[parent] + loss[parent, i])


def _expand(nodes: Nodes, y: np.ndarray, incumbents: Incumbents) -> list[Nodes]:
    """Offer the subsets that drop one free term, and return the children worth expanding."""
    basis = orthonormal(nodes.duals)
    count, f, q, m = basis.shape
    loss = ((basis.reshape(-1, m) @ y) ** 2).reshape(count, f, q).sum(axis=2)
    incumbents.offer(
        nodes.sse[:, None] + loss,
        np.broadcast_to(nodes.size[:, None] - 1, loss.shape),
        lambda node, i: without(nodes.members[node], nodes.free[node, i, None]),
    )
    order = np.argsort(loss * (TIE * nodes.free - 1), axis=1, kind="stable")
    loss = loss[np.arange(count)[:, None], order]
    (alive,) = np.nonzero(_open_children(incumbents.room(nodes), loss, None).any(axis=1))
    if not alive.size:
        return []
    ranked, loss = (alive[:, None], order[alive]), loss[alive]
    nodes = Nodes(basis[ranked], nodes.free[ranked], *(array[alive] for array in nodes[2:]))
    promise = nodes.sse - incumbents.sse[nodes.size].clip(0, 1)
    dive(nodes.take(np.argsort(promise)[:_DIVES]), y, incumbents)

    is_open = _open_children(incumbents.room(nodes), loss, _overlap(nodes.duals))
    # With few terms wanted, the way down is long and the bounds along it are weak.
    narrow = (incumbents.max_terms - nodes.size + f <= min(MOST_ADDED, f - 3)) & is_open.any(axis=1)
    if narrow.any():
        complete(nodes.take(narrow), y, incumbents)
        is_open[narrow] = False
    places = np.flatnonzero(is_open.any(axis=0)).tolist()
    return [_child(nodes, np.flatnonzero(is_open[:, i]), i, loss, incumbents) for i in places]


def branch_and_bound(
    columns: np.ndarray,
    y: np.ndarray,
    noise: float,
    hierarchy: Hierarchy,
    max_terms: int,
    report: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray]:
    """The masks (max_terms + 1, T) and SSEs of the best subsets from size 0, given a triangle.

    A size that `keep` rules out has an SSE of NaN. `report` is told the subsets in each batch.
    """
    groups, k = hierarchy.columns, len(columns)
    inverse = np.linalg.inv(columns[:, :k].T)
    free = np.flatnonzero(~hierarchy.kept)
    duals = np.zeros((1, len(free), max(map(len, groups), default=1), k))
    for place, term in enumerate(free):
        duals[0, place, : len(groups[term])] = inverse[list(groups[term])]
    everything = np.ones((1, hierarchy.total), bool)
    root = Nodes(duals, free[None], everything, np.array([hierarchy.total]), y[k:] ** 2)
    incumbents = Incumbents(hierarchy, max_terms, noise**2)
    incumbents.offer(root.sse, root.size, everything.__getitem__)

    waiting: dict[int, list[Nodes]] = {len(free): [root]} if free.size else {}
    load = dict.fromkeys(range(len(free) + 1), 0)
    while waiting:
        # Working from the top fills the batches; emptying the lowest full one bounds the memory.
        f = min((f for f in waiting if load[f] >= _BATCH), default=max(waiting))
        nodes = Nodes(*map(np.concat, zip(*waiting.pop(f), strict=True)))
        load[f] = 0
        for child in _expand(nodes, y[:k], incumbents):
            if len(child.sse):
                waiting.setdefault(child.free.shape[1], []).append(child)
                load[child.free.shape[1]] += child.duals.size
        report(nodes.free.size)
    sse = incumbents.sse[: max_terms + 1]
    return incumbents.masks[: max_terms + 1], np.where(np.isfinite(sse), sse, np.nan)
