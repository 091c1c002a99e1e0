"""The best subset of each size for one problem, by branch and bound on the host.

A node of the tree is a model, some of whose terms are fixed and the rest free. With the free terms
in order of falling importance, its i-th child drops the i-th and fixes those before it, so that
every subset is reached once and the largest subtrees have the worst fits (Gatu and Kontoghiorghes,
2006). A node holds the duals of its free columns, which are only ever projected, so the errors are
κε. Nodes with the same number of free terms are expanded thousands at a time.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from .nodes import TIE, Leaders, Nodes, orthonormal, without
from .shortcuts import MOST_ADDED, complete, dive
from .terms import Structure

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


def _child(nodes: Nodes, parent: np.ndarray, i: int, loss: np.ndarray, leaders: Leaders) -> Nodes:
    """The i-th children of these parents, whose duals are orthonormal and sorted."""
    _, f, q, m = nodes.duals.shape
    members = without(nodes.members[parent], nodes.free[parent, i, None])
    free = nodes.free[parent, i + 1 :]
    if leaders.outer.size:
        viable = ~leaders.orphans(without(members.copy(), free), members)
        parent, members, free = parent[viable], members[viable], free[viable]
    dropped, rest = nodes.duals[parent, i], nodes.duals[parent, i + 1 :]
    flat = rest.reshape(len(parent), (f - 1 - i) * q, m)
    shares = flat @ dropped.mT
    flat -= shares * dropped if q == 1 else shares @ dropped
    return Nodes(rest, free, members, nodes.size[parent] - 1, nodes.sse[parent] + loss[parent, i])


def _expand(nodes: Nodes, y: np.ndarray, leaders: Leaders) -> list[Nodes]:
    """Offer the subsets that drop one free term, and return the children worth expanding."""
    basis = orthonormal(nodes.duals)
    count, f, q, m = basis.shape
    loss = ((basis.reshape(-1, m) @ y) ** 2).reshape(count, f, q).sum(axis=2)
    leaders.offer(
        nodes.sse[:, None] + loss,
        np.broadcast_to(nodes.size[:, None] - 1, loss.shape),
        lambda node, i: without(nodes.members[node], nodes.free[node, i, None]),
    )
    order = np.argsort(loss * (TIE * nodes.free - 1), axis=1, kind="stable")
    loss = loss[np.arange(count)[:, None], order]
    (alive,) = np.nonzero(_open_children(leaders.room(nodes), loss, None).any(axis=1))
    if not alive.size:
        return []
    ranked, loss = (alive[:, None], order[alive]), loss[alive]
    nodes = Nodes(basis[ranked], nodes.free[ranked], *(array[alive] for array in nodes[2:]))
    promise = nodes.sse - leaders.sse[nodes.size].clip(0, 1)
    dive(nodes.take(np.argsort(promise)[:_DIVES]), y, leaders)

    is_open = _open_children(leaders.room(nodes), loss, _overlap(nodes.duals))
    # With few terms wanted, the way down is long and the bounds along it are weak.
    narrow = (leaders.max_terms - nodes.size + f <= min(MOST_ADDED, f - 3)) & is_open.any(axis=1)
    if narrow.any():
        complete(nodes.take(narrow), y, leaders)
        is_open[narrow] = False
    places = np.flatnonzero(is_open.any(axis=0)).tolist()
    return [_child(nodes, np.flatnonzero(is_open[:, i]), i, loss, leaders) for i in places]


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
    everything = np.ones((1, structure.total), bool)
    root = Nodes(duals, free[None], everything, np.array([structure.total]), y[k:] ** 2)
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
