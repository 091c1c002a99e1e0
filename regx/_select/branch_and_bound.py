"""The best subset of each size for one problem, by branch and bound on the host.

A node of the tree is a model, some of whose terms are fixed and the rest free. Its first child
fixes the most important free term, and its second drops it, so that the largest subtrees have the
worst fits (Gatu and Kontoghiorghes, 2006). As in Furnival and Wilson (1974), a node scores two
families at once: its fixed terms with any one free term, from the columns, and the whole model less
any one free term, from their duals. Vectors are only ever projected, so the errors are κε.

The search is plain loops around four primitives. Python runs it until that has cost as much as
loading Numba would, and then Numba compiles the same functions.
"""

from __future__ import annotations

import copy
import functools
from typing import NamedTuple

import numpy as np

from .._backend.on_numpy.loading import numba_runs
from .._backend.on_numpy.projections import (
    eigenvalue_bound,
    explained,
    project_out,
    residual,
)
from .hierarchy import Hierarchy

_TIE = 2.0**-36
"""The relative difference in SSE that may be rounding error."""

_MANY_FREE, _MANY_ADDED = 12, 5
"""With fewer free terms, or room for fewer, the bound from eigenvalues costs more than it saves."""

_PYTHON_BUDGET = 4000
"""The steps that Python takes, over all searches, before Numba takes over: about 0.2 seconds."""

_PYTHON_STEPS, _COMPILED_WORK = 20, 2 * 10**7
"""Steps between checks of progress and of Ctrl-C; when compiled, steps times columns squared."""

_MILESTONES = 1000
"""Progress is counted in subtrees of one depth, of which there are about this many."""

_python_steps = 0

# The columns of `SearchTree.nodes` and of `SearchTree.bounds`.
_FREE, _DUALS, _VISITS = range(3)
_SSE, _EIGENVALUE = range(2)


class SearchTree(NamedTuple):
    """A search among T terms of k columns. Level d has d fixed terms besides the kept ones."""

    starts: np.ndarray
    """(T + 1,): each term's first column."""
    needs: np.ndarray
    """(pairs, 2): an interaction, and a term that it contains."""
    vectors: np.ndarray
    """(2, levels, k, k): the columns less what the fixed terms explain, and the duals."""
    residuals: np.ndarray
    """(levels + 1, k): y less what the fixed terms explain. The last row is y itself."""
    scores: np.ndarray
    """(levels + 1, T): the rise in SSE if a term is dropped; last, the fall if it is added."""
    order: np.ndarray
    """(levels, T): the free terms, with the most important last."""
    nodes: np.ndarray
    """(levels, 3): the number of free terms, the level with their duals, and the children met."""
    bounds: np.ndarray
    """(levels, 2): the model's SSE, and the bound on the eigenvalues of its duals."""
    masks: np.ndarray
    """(sizes + 2, T): the best subsets so far; then the fixed terms, and a subset on offer."""
    sse: np.ndarray
    """(sizes,)"""
    work: np.ndarray


def _violates(needs: np.ndarray, demanding: np.ndarray, members: np.ndarray) -> bool:
    """Whether a `demanding` term needs one that is not among the `members`."""
    for i in range(len(needs)):  # noqa: SIM110, since Numba has no generator expressions.
        if demanding[needs[i, 0]] and not members[needs[i, 1]]:
            return True
    return False


def _draft(masks: np.ndarray, terms: np.ndarray, without: int) -> None:
    """Put on offer the fixed terms with these others, less one."""
    for term in range(masks.shape[1]):
        masks[-1, term] = masks[-2, term]
    for term in terms:
        masks[-1, term] = term != without


def _is_orphaned(tree: SearchTree, free: np.ndarray) -> bool:
    """Whether a fixed term needs one that is neither fixed nor `free`."""
    if not len(tree.needs):
        return False
    _draft(tree.masks, free, -1)
    return _violates(tree.needs, tree.masks[-2], tree.masks[-1])


def _offer(tree: SearchTree, size: int, sse: float) -> None:
    """Keep the subset on offer if it is the best of its size. Earlier terms win a tie."""
    subset, best = tree.masks[-1], tree.masks[size]
    if sse > tree.sse[size] * (1 + _TIE) or _violates(tree.needs, subset, subset):
        return
    if tree.sse[size] <= sse * (1 + _TIE):
        term = 0
        while term + 1 < len(subset) and subset[term] == best[term]:
            term += 1
        if best[term]:
            return
    tree.sse[size] = sse
    for term in range(len(subset)):
        best[term] = subset[term]


def _score_additions(tree: SearchTree, level: int, size: int, left: float, least: float) -> None:
    """Offer the fixed terms, whose SSE is `least + left`, with each free one: subsets of `size`."""
    free, starts = tree.order[level, : tree.nodes[level, _FREE]], tree.starts
    columns, y, gains = tree.vectors[0, level], tree.residuals[level], tree.scores[-1]
    explained(columns, starts, free, y, gains)
    for i in range(len(free) - 1, -1, -1):
        # The subtraction can cancel, so a subset that may be best is measured afresh.
        if least + left * (1 - _TIE) - gains[free[i]] <= tree.sse[size] * (1 + _TIE):
            basis = columns[starts[free[i]] : starts[free[i] + 1]]
            _draft(tree.masks, free[i : i + 1], -1)
            _offer(tree, size, least + residual(basis, y, tree.work[0, : len(y)]))


def _score_drops(tree: SearchTree, level: int, size: int) -> None:
    """Sort the free terms, and offer the model less each of them: subsets of `size`."""
    free, losses = tree.order[level, : tree.nodes[level, _FREE]], tree.scores[level]
    explained(tree.vectors[1, level], tree.starts, free, tree.residuals[-1], losses)
    for i in range(1, len(free)):  # They are nearly in order already.
        term, j = free[i], i
        key = losses[term] * (1 - _TIE * term)
        while j and losses[free[j - 1]] * (1 - _TIE * free[j - 1]) > key:
            free[j] = free[j - 1]
            j -= 1
        free[j] = term
    for term in free:
        sse = tree.bounds[level, _SSE] + losses[term]
        if size >= len(tree.sse) or sse > tree.sse[size] * (1 + _TIE):
            break
        _draft(tree.masks, free, term)
        _offer(tree, size, sse)


def _is_open(tree: SearchTree, level: int, fixed: int, forced: float, noise: float) -> bool:
    """Whether a subset that is still to be scored could be the best of its size.

    Those have two free terms or more, and lack two or more. Dropping several terms raises SSE by at
    least the largest of their losses, and at least their sum over the largest eigenvalue. `forced`
    is the loss of the most important term if that must be among them, and otherwise negative.
    """
    count, losses = tree.nodes[level, _FREE], tree.scores[tree.nodes[level, _DUALS]]
    total = forced if forced >= 0 else losses[tree.order[level, 0]]
    for dropped in range(2, count - 1):
        loss = losses[tree.order[level, dropped - 1 - (forced >= 0)]]
        total += loss
        size = fixed + count - dropped
        if size < len(tree.sse):
            rise = max(loss, forced, total / tree.bounds[level, _EIGENVALUE])
            # What could only tie does not count: in an exact fit that would be nearly everything.
            if tree.bounds[level, _SSE] + rise < tree.sse[size] * (1 - _TIE) - noise:
                return True
    return False


def _plant(tree: SearchTree, kept: int, least: float) -> None:
    """Score the root, given the columns, the duals and y."""
    starts, free = tree.starts, tree.order[0, : tree.nodes[0, _FREE]]
    columns, duals, y = tree.vectors[0, 0], tree.vectors[1, 0], tree.residuals[0]
    project_out(duals, duals, starts, free, -1)
    project_out(columns, columns, starts, tree.order[0], -1)
    left = residual(columns[:0], tree.residuals[-1], y)
    for i in range(len(starts) - 2, len(free) - 1, -1):
        term = tree.order[0, i]
        left = residual(columns[starts[term] : starts[term + 1]], y, y)
        project_out(columns, columns, starts, tree.order[0, :i], term)
    _draft(tree.masks, free[:0], -1)
    _offer(tree, kept, least + left)
    if kept + 1 < len(tree.sse):
        _score_additions(tree, 0, kept + 1, left, least)
    if kept + len(free) < len(tree.sse):
        _draft(tree.masks, free, -1)
        _offer(tree, kept + len(free), least)
    _score_drops(tree, 0, kept + len(free) - 1)


def _advance(
    arrays: tuple,
    level: int,
    steps: int,
    kept: int,
    least: float,
    noise: float,
    mark: int,
    skip: bool,
) -> tuple[int, int]:
    """Take some steps from `level`, which is -2 at the start and -1 at the end.

    Returns the new level, and the number of open nodes met with `mark` free terms. With `skip`,
    their subtrees are not searched.
    """
    tree = SearchTree(*arrays)
    starts, nodes, bounds, fixed = tree.starts, tree.nodes, tree.bounds, tree.masks[-2]
    marked = 0
    if level == -2:
        level = 0
        _plant(tree, kept, least)
    while level >= 0 and steps > 0:
        steps -= 1
        count, size = nodes[level, _FREE], kept + level
        term, rest = tree.order[level, count - 1], tree.order[level, : max(count - 1, 0)]
        if nodes[level, _VISITS] == 0:
            is_open = _is_open(tree, level, size, -1.0, noise)
            large = count >= _MANY_FREE and size + _MANY_ADDED < len(tree.sse)
            if is_open and large and nodes[level, _DUALS] == level:
                free, duals = tree.order[level, :count], tree.vectors[1, level]
                bounds[level, _EIGENVALUE] = eigenvalue_bound(duals, starts, free, tree.work)
                is_open = _is_open(tree, level, size, -1.0, noise)
            marked += is_open and count == mark
            if not is_open or (skip and count == mark):
                level -= 1
                continue
            nodes[level, _VISITS], fixed[term] = 1, True
            if _is_orphaned(tree, rest):
                continue
            columns, child = tree.vectors[0, level], level + 1
            basis = columns[starts[term] : starts[term + 1]]
            left = residual(basis, tree.residuals[level], tree.residuals[child])
            project_out(columns, tree.vectors[0, child], starts, rest, term)
            for i in range(count - 1):
                tree.order[child, i] = rest[i]
            nodes[child, _FREE], nodes[child, _VISITS] = count - 1, 0
            nodes[child, _DUALS] = nodes[level, _DUALS]
            for i in range(2):
                bounds[child, i] = bounds[level, i]
            _score_additions(tree, child, size + 2, left, least)
            level = child
        else:
            # The second child takes its parent's place.
            source, fixed[term] = nodes[level, _DUALS], False
            loss = tree.scores[source, term]
            if not _is_open(tree, level, size, loss, noise) or _is_orphaned(tree, rest):
                level -= 1
                continue
            project_out(tree.vectors[1, source], tree.vectors[1, level], starts, rest, term)
            nodes[level, _FREE], nodes[level, _DUALS], nodes[level, _VISITS] = count - 1, level, 0
            bounds[level, _SSE] += loss
            bounds[level, _EIGENVALUE] = np.inf
            _score_drops(tree, level, size + count - 2)
    return level, marked


_HELPERS = _violates, _draft, _is_orphaned, _offer, _score_additions, _score_drops, _is_open, _plant


@functools.lru_cache(maxsize=16)
def _arranged(hierarchy: Hierarchy) -> tuple[np.ndarray, ...]:
    """The columns in the order of their terms, `starts`, `needs`, the first `order`, `kept`."""
    groups, kept = hierarchy.columns, hierarchy.kept
    starts = np.cumsum([0, *map(len, groups)])
    needs = np.array(hierarchy.needs, int).reshape(-1, 2)
    return np.concat(groups), starts, needs, np.argsort(kept, kind="stable"), kept


class SubsetSearch:
    """The search of one triangle: `columns` (k, k + 1), and a y that has this `noise`."""

    def __init__(
        self, columns: np.ndarray, y: np.ndarray, noise: float, hierarchy: Hierarchy, most: int
    ) -> None:
        positions, starts, needs, order, kept = _arranged(hierarchy)
        k, total, levels = len(columns), hierarchy.total, max(most - len(hierarchy.keep), 1)
        self.level, self.least, self.noise = -2, float(y[k]) ** 2, noise**2
        self.kept = len(hierarchy.keep)
        self.tree = tree = SearchTree(
            starts,
            needs,
            np.empty((2, levels, k, k)),
            np.empty((levels + 1, k)),
            np.empty((levels + 1, total)),
            np.empty((levels, total), int),
            np.empty((levels, 3), int),
            np.empty((levels, 2)),
            np.zeros((most + 3, total), bool),
            np.full(most + 1, np.inf),
            np.empty((2, k * k)),
        )
        tree.vectors[0, 0] = columns[positions, :k]
        tree.vectors[1, 0] = np.linalg.inv(columns[:, :k].T)[positions]
        tree.residuals[-1], tree.order[0], tree.masks[-2] = y[:k], order, kept
        tree.nodes[0], tree.bounds[0] = (total - len(hierarchy.keep), 0, 0), (self.least, np.inf)

    def advance(self, mark: int = -1, *, skip: bool = False) -> int:
        """Search for a moment. Returns the number of nodes met that have `mark` free terms."""
        global _python_steps
        compiled = _python_steps >= _PYTHON_BUDGET and numba_runs()
        steps = _PYTHON_STEPS + compiled * _COMPILED_WORK // self.tree.work.shape[1]
        args = tuple(self.tree), self.level, steps, self.kept, self.least, self.noise, mark, skip
        if compiled:
            from .._backend.on_numpy.kernels.projections import compile_caller

            self.level, marked = compile_caller(_advance, _HELPERS, args)(*args)
        else:
            _python_steps += steps
            self.level, marked = _advance(*args)
        return marked

    @property
    def finished(self) -> bool:
        return self.level == -1

    def milestones(self) -> tuple[int, int]:
        """A number of free terms, and at most how many nodes with that many are still to come."""
        found = 0, 0
        for mark in range(self.tree.nodes[0, _FREE] - 1, 3, -1):
            probe, count = copy.deepcopy(self), 0
            while not probe.finished:
                count += probe.advance(mark, skip=True)
            found = max(found, (count, mark))
            if count >= _MILESTONES:
                break
        return found[1], found[0]

    def result(self) -> tuple[np.ndarray, np.ndarray]:
        """The masks (most + 1, T) and SSEs from size 0, with NaN where `keep` rules a size out."""
        return self.tree.masks[:-2], np.where(self.tree.sse < np.inf, self.tree.sse, np.nan)
