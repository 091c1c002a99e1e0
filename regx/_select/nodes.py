"""The nodes of the tree of subsets, and the best subsets met so far."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .terms import Structure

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


class Leaders:
    """The best subset found so far of each size, from 0 to T."""

    def __init__(self, structure: Structure, max_terms: int, floor: float) -> None:
        count, self.max_terms, self.floor = structure.total, max_terms, floor
        # No subset beats -inf, so the sizes that are not wanted prune their subtrees.
        self.sse = np.where(np.arange(count + 1) <= max_terms, np.inf, -np.inf)
        self.sse[: len(structure.keep)] = -np.inf
        self.masks = np.zeros((count + 1, count), bool)
        self.outer, self.inner = np.array(structure.needs, int).reshape(-1, 2).T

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
