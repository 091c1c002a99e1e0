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

from .terms import Structure

_BATCH = 2**18
"""The elements in the duals of one batch of nodes, which then stay in cache."""

_DIVES = 64
"""How many nodes of each batch are followed to the bottom, to find good subsets early."""

_TIE = 2.0**-36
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


class Leaders:
    """The best subset found so far of each size, from 0 to T."""

    def __init__(self, structure: Structure, max_terms: int, floor: float) -> None:
        count, self.floor = structure.count, floor
        # No subset beats -inf, so the sizes that are not wanted prune their subtrees.
        self.sse = np.where(np.arange(count + 1) <= max_terms, np.inf, -np.inf)
        self.sse[: len(structure.keep)] = -np.inf
        self.masks = np.zeros((count + 1, count), bool)
        self.outer, self.inner = np.array(structure.needs, int).reshape(-1, 2).T

    def orphans(self, demanding: np.ndarray, members: np.ndarray) -> np.ndarray:
        """Whether a `demanding` term needs one that is not among the `members`."""
        return (demanding[:, self.outer] & ~members[:, self.inner]).any(axis=1)

    def offer(self, sse: np.ndarray, size: np.ndarray, masks: Callable[..., np.ndarray]) -> None:
        """Keep the improvements in a table of subsets, whose masks are made only on demand."""
        index = np.nonzero(sse <= self.sse[size] * (1 + _TIE))
        if not index[0].size:
            return
        sse, size, subsets = sse[index], size[index], masks(*index)
        sse[self.orphans(subsets, subsets)] = np.inf
        lowest = self.sse.copy()
        np.minimum.at(lowest, size, sse)
        for i in np.flatnonzero((sse <= lowest[size] * (1 + _TIE)) & (sse < np.inf)):
            tied = self.sse[size[i]] <= sse[i] * (1 + _TIE)
            if not tied or subsets[i].tobytes() > self.masks[size[i]].tobytes():
                self.sse[size[i]], self.masks[size[i]] = sse[i], subsets[i]


def _orthonormal(duals: np.ndarray) -> np.ndarray:
    """Each term's duals made orthonormal. They still have product 0 with the other terms."""
    basis = duals if duals.shape[2] == 1 else duals.copy()
    for j in range(duals.shape[2]):
        v = basis[:, :, j : j + 1]
        for _ in range(2 if j else 0):
            v -= v @ basis[:, :, :j].mT @ basis[:, :, :j]
        v /= np.sqrt(np.maximum(np.vecdot(v, v), np.finfo(float).tiny))[..., None]
    return basis


def _without(members: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """`members` (N, T), which is overwritten, less the `terms` (N, d)."""
    members[np.arange(len(members))[:, None], terms] = False
    return members


def _dive(nodes: Nodes, y: np.ndarray, leaders: Leaders) -> None:
    """Offer the nested models that dropping each node's terms from the least important gives."""
    count, f, q, m = nodes.duals.shape
    vectors = nodes.duals[:, ::-1].reshape(count, f * q, m)
    real = vectors.any(axis=2)
    # Padding goes last, where it cannot disturb the factorisation.
    order = np.argsort(~real, axis=1, kind="stable")[:, :m, None]
    both = np.concat([np.take_along_axis(vectors, order, 1), np.tile(y, (count, 1, 1))], axis=1)
    losses = np.cumsum(np.linalg.qr(both.mT, mode="r")[..., -1] ** 2, axis=1)
    ends = np.cumsum(real, axis=1)[:, q - 1 :: q] - 1
    steps = np.arange(f)

    def masks(node: np.ndarray, step: np.ndarray) -> np.ndarray:
        terms = nodes.free[node, ::-1]
        return _without(nodes.members[node], np.where(steps <= step[:, None], terms, terms[:, :1]))

    sse = nodes.sse[:, None] + np.take_along_axis(losses, ends, 1)
    leaders.offer(sse, nodes.size[:, None] - 1 - steps, masks)


def _overlap(basis: np.ndarray) -> np.ndarray:
    """(N,): a bound on the largest eigenvalue λ of the Gram matrix I + E of each node's duals.

    Dropping several terms raises SSE by at least the sum of their separate losses over λ.
    """
    count, f, q, m = basis.shape
    vectors = basis.reshape(count, f * q, m)
    power = vectors @ vectors.mT
    power.reshape(count, -1)[:, :: f * q + 1] = 0
    for _ in range(2):
        power = power @ power.mT
    flat = power.reshape(count, -1)
    return 1 + np.vecdot(flat, flat) ** (1 / 8)


def _open_children(
    nodes: Nodes, loss: np.ndarray, leaders: Leaders, overlap: np.ndarray | None
) -> np.ndarray:
    """(N, f - 1): the children below which a subset could still be best."""
    further = np.arange(1, loss.shape[1])
    # Subtrees that could only tie are closed: in an exact fit they would be nearly all.
    to_beat = leaders.sse * (1 - _TIE) - leaders.floor
    allowance = to_beat[nodes.size[:, None] - 1 - further] - nodes.sse[:, None]
    if overlap is not None:
        others = np.cumsum(loss[:, :0:-1], axis=1)
        allowance = np.minimum(allowance, overlap[:, None] * allowance - others)
    return loss[:, :-1] < np.maximum.accumulate(allowance, axis=1)[:, ::-1]


def _expand(nodes: Nodes, y: np.ndarray, leaders: Leaders) -> list[Nodes]:
    """Offer the subsets that drop one free term, and return the children worth expanding."""
    basis = _orthonormal(nodes.duals)
    count, f, q, m = basis.shape
    loss = ((basis.reshape(-1, m) @ y) ** 2).reshape(count, f, q).sum(axis=2)
    leaders.offer(
        nodes.sse[:, None] + loss,
        np.broadcast_to(nodes.size[:, None] - 1, loss.shape),
        lambda node, i: _without(nodes.members[node], nodes.free[node, i, None]),
    )
    if f == 1:
        return []
    order = np.argsort(loss * (_TIE * nodes.free - 1), axis=1, kind="stable")
    loss = np.take_along_axis(loss, order, 1)
    (alive,) = np.nonzero(_open_children(nodes, loss, leaders, None).any(axis=1))
    if not alive.size:
        return []
    sorted_ = alive[:, None], order[alive]
    nodes = Nodes(basis[sorted_], nodes.free[sorted_], *(array[alive] for array in nodes[2:]))
    loss = loss[alive]
    _dive(
        nodes.take(np.argsort(nodes.sse - leaders.sse[nodes.size].clip(0, 1))[:_DIVES]), y, leaders
    )
    is_open = _open_children(nodes, loss, leaders, _overlap(nodes.duals))

    children = []
    for i in np.flatnonzero(is_open.any(axis=0)):
        (parent,) = np.nonzero(is_open[:, i])
        members, free = (
            _without(nodes.members[parent], nodes.free[parent, i, None]),
            nodes.free[parent, i + 1 :],
        )
        if leaders.outer.size:
            viable = ~leaders.orphans(_without(members.copy(), free), members)
            parent, members, free = parent[viable], members[viable], free[viable]
        dropped, rest = nodes.duals[parent, i], nodes.duals[parent, i + 1 :]
        flat = rest.reshape(len(parent), (f - 1 - i) * q, m)
        shares = flat @ dropped.mT
        flat -= shares * dropped if q == 1 else shares @ dropped
        sse = nodes.sse[parent] + loss[parent, i]
        children.append(Nodes(rest, free, members, nodes.size[parent] - 1, sse))
    return children


def branch_and_bound(
    columns: np.ndarray,
    y: np.ndarray,
    noise: float,
    structure: Structure,
    max_terms: int,
    report: Callable[[int], object],
) -> tuple[np.ndarray, np.ndarray]:
    """The masks (max_terms + 1, T) and SSEs of the best subsets from size 0, given a triangle.

    A size that `keep` rules out has an SSE of NaN. `report` is told the subsets in each batch.
    """
    groups, k = structure.columns, len(columns)
    inverse = np.linalg.inv(columns[:, :k].T)
    free = np.flatnonzero(~structure.kept)
    duals = np.zeros((1, len(free), max(map(len, groups), default=1), k))
    for place, term in enumerate(free):
        duals[0, place, : len(groups[term])] = inverse[list(groups[term])]
    everything = np.ones((1, structure.count), bool)
    root = Nodes(duals, free[None], everything, np.array([structure.count]), y[k:] ** 2)
    leaders = Leaders(structure, max_terms, noise**2)
    leaders.offer(root.sse, root.size, everything.__getitem__)

    waiting: dict[int, list[Nodes]] = {len(free): [root]} if free.size else {}
    load = dict.fromkeys(range(len(free) + 1), 0)
    while waiting:
        # Working from the top fills the batches; emptying the lowest full one bounds the memory.
        f = min((f for f in waiting if load[f] >= _BATCH), default=max(waiting))
        nodes = Nodes(*map(np.concat, zip(*waiting.pop(f), strict=True)))
        load[f] = 0
        for child in _expand(nodes, y[:k], leaders):
            if len(child.sse):
                waiting.setdefault(child.free.shape[1], []).append(child)
                load[child.free.shape[1]] += child.duals.size
        report(nodes.free.size)
    sse = leaders.sse[: max_terms + 1]
    return leaders.masks[: max_terms + 1], np.where(np.isfinite(sse), sse, np.nan)
