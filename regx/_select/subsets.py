"""Exact best subsets: by fitting every subset if there are few, and else by branch and bound."""

from __future__ import annotations

import contextlib
import functools
import itertools
import math
import sys
import time
from collections.abc import Iterable
from typing import Any, Literal, cast

import numpy as np

from .._backend import Array, backend_of, is_numpy, kernel, tree_map
from .._inference.estimate import Estimate
from .._inputs.arrays import choice
from .._inputs.layout import Layout
from .._model.reading import Options
from .._model.warnings import warn
from .._report.frames import on_host
from .._report.progress import QUIET_SECONDS
from .._solve.submodel import restrict
from .._solve.types import epsilon
from . import criteria
from .branch_and_bound import SubsetSearch
from .candidates import from_triangle, full_model, full_rank
from .criteria import TIE_POWER
from .hierarchy import Hierarchy, hierarchy_of, size_limit
from .indexing import first, for_each_problem, take
from .results import BestSubsets

_MOST_TERMS = 64
"""Each ten more terms make the search about twenty times as long, and here it can take minutes."""

_MOST_FOR_FEW, _MOST_SUBSETS = 200, 2 * 10**6
"""More terms than `_MOST_TERMS` are searched if so few are wanted that pruning is not needed."""

_QUICKER_TO_ENUMERATE = 9
"""Up to this many terms, the host fits every subset of a batch sooner than it prunes each tree."""

_MOST_ENUMERATED = 16
"""Each problem then holds 65,536 residual vectors at once, about 10 MB."""


def best_subsets(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    max_terms: int | None = None,
    keep: Any = None,
    progress: bool = True,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    xp: Any = None,
    device: Any = None,
) -> BestSubsets:
    """Find the model of least SSE for each number of terms, as ``regsubsets`` in R's leaps.

    A factor counts as one term, and an interaction needs its main effects in the model.
    The search takes up to 64 terms, or 200 if `max_terms` is very small; under ``jit`` and
    ``vmap`` it takes 16. Kept terms do not count.

    Parameters
    ----------
    X, y
        Candidates ``(..., n, k)`` and responses ``(..., n)``; or a formula and its data; or,
        alone, the `Fit` of all the candidates.
    data
        The data of a formula, in place of `y`.
    max_terms
        The largest size to search, kept terms included. A small one saves much time.
    keep
        Terms that are in every model: their names, positions or a mask.
    progress
        Whether a search that lasts over two seconds shows its progress. Ctrl-C stops it.
    intercept, weights, offset, missing, names, xp, device
        As in `regx.ols`. A row that is incomplete in any candidate is left out of every model.

    Returns
    -------
    BestSubsets

    Examples
    --------
    >>> import numpy as np, regx
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 6))
    >>> best = regx.best_subsets(X, X[:, 1] + 2 * X[:, 4] + rng.normal(size=200))
    >>> best.masks.shape, best.terms[1]
    ((6, 6), ('x2', 'x5'))
    >>> best.select("bic").terms
    ('x2', 'x5', 'x6')
    """
    choice(progress, "progress", (True, False))
    caller, options = sys._getframe(1), Options(intercept, weights, offset, missing, names)

    def check(layout: Layout) -> None:
        hierarchy = hierarchy_of(layout, keep)
        _check_size(hierarchy, size_limit(max_terms, hierarchy))

    full, messages = full_model(X, y, caller, options, check, data=data, xp=xp, device=device)
    hierarchy = hierarchy_of(full.layout, keep)
    estimate, size = full.fit._estimate, size_limit(max_terms, hierarchy)
    warn(messages)
    masks, shares = _search(estimate, hierarchy, size, bool(progress))
    shares, rank = _measure(estimate, masks, shares, hierarchy=hierarchy)
    return BestSubsets(full, masks, shares, rank, hierarchy)


def _check_size(hierarchy: Hierarchy, max_terms: int) -> None:
    free, wanted = hierarchy.total - len(hierarchy.keep), max_terms - len(hierarchy.keep)
    few = free <= _MOST_FOR_FEW and math.comb(free, min(wanted, free // 2)) <= _MOST_SUBSETS
    if free > _MOST_TERMS and not few:
        raise ValueError(
            f"Best subsets searches at most {_MOST_TERMS} terms, or {_MOST_FOR_FEW} if `max_terms` "
            f"leaves {_MOST_SUBSETS:,} subsets or fewer of a size; received {free:,} terms. "
            "Screen them first, or use regx.stepwise."
        )


def _enumerates(like: Array, free: int) -> bool:
    """Whether to fit every subset, for the problems that `like` has an element for."""
    backend = backend_of(like)
    if backend.is_concrete(like):
        host = is_numpy(like) or backend.on_host(like)
        return like.ndim > 0 and free <= (_QUICKER_TO_ENUMERATE if host else _MOST_ENUMERATED)
    if free > _MOST_ENUMERATED:
        raise ValueError(
            f"Under jit or vmap, best subsets searches at most {_MOST_ENUMERATED} terms; received "
            f"{free}. Call it outside them, where it takes a batch too, or use regx.stepwise."
        )
    return True


def _search(
    estimate: Estimate, hierarchy: Hierarchy, max_terms: int, progress: bool
) -> tuple[Array, Array]:
    """The masks (..., max_terms + 1, T) and relative SSEs, by the search that suits."""
    like = estimate.solution.projection.residual_norm
    if _enumerates(like, hierarchy.total - len(hierarchy.keep)):
        return enumerate_subsets(estimate, hierarchy=hierarchy, max_terms=max_terms)
    columns, y, noise = (np.asarray(on_host(array), float) for array in _triangles(estimate))
    sound = np.isfinite(columns.sum(axis=(-2, -1)) + y.sum(axis=-1))
    if like.ndim:
        columns = np.broadcast_to(columns, (*like.shape, *columns.shape[-2:]))
    masks = np.zeros((*like.shape, max_terms + 1, hierarchy.total), bool)
    shares = np.full(masks.shape[:-1], np.nan)
    with contextlib.closing(_Progress(sound.size, progress)) as bar:
        for done, i in enumerate(itertools.product(*map(range, like.shape))):
            if sound[i]:
                search = SubsetSearch(columns[i], y[i], float(noise[i]), hierarchy, max_terms)
                bar.follow(search, done)
                masks[i], shares[i] = search.result()
    backend = backend_of(like)
    return backend.asarray(masks, like, backend.xp.bool), backend.asarray(shares, like)


class _Progress:
    """Runs the searches of some problems, with a bar that appears once they have taken a while."""

    def __init__(self, problems: int, wanted: bool) -> None:
        self.problems, self.quiet = problems, QUIET_SECONDS if wanted else math.inf
        self.start, self.bar = time.perf_counter(), cast(Any, None)

    def follow(self, search: SubsetSearch, done: int) -> None:
        """Finish a search, before which so many problems are `done`."""
        start, mark, total, met = time.perf_counter(), -1, 0, 0
        while not search.finished:
            met += search.advance(mark)
            now = time.perf_counter()
            if now - self.start < self.quiet:
                continue
            if self.bar is None:
                from tqdm import tqdm

                shown = "Best subsets: {percentage:3.0f}%|{bar}| {elapsed}"
                self.bar = tqdm(total=self.problems, bar_format=shown, leave=False, miniters=0)
            if mark < 0 and now - start >= self.quiet:
                mark, total = search.milestones()
            self.bar.update(done + met / (total + 1) - self.bar.n)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()


@kernel
def _triangles(estimate: Estimate) -> tuple[Array, Array, Array]:
    candidates = from_triangle(estimate.solution)
    return full_rank(candidates), candidates.y, candidates.y_noise


@kernel
def _measure(
    estimate: Estimate, masks: Array, shares: Array, *, hierarchy: Hierarchy
) -> tuple[Array, Array]:
    """The winners' relative SSEs and ranks. The searches only estimate them if rank is lacking."""
    backend = backend_of(masks)
    xp = backend.xp

    def refit(arrays: tuple[Estimate, Array, Array, tuple[Array, Array]]) -> tuple[Array, Array]:
        estimate, columns, doubt, (shares, rank) = arrays
        spread = tree_map(lambda a: xp.expand_dims(a, axis=doubt.ndim - 1), estimate.solution)
        fits = restrict(spread, columns)
        residual = fits.projection.residual_norm
        share = xp.where(residual == 0, 0.0, residual / criteria.empty_residual(estimate)) ** 2
        exact_rank = estimate.real(backend.count(~fits.factor.absent)) - int(fits.intercept)
        return xp.where(doubt, share, shares), xp.where(doubt, exact_rank, rank)

    def run(estimate: Estimate, masks: Array, shares: Array) -> tuple[Array, Array]:
        solution, columns = estimate.solution, hierarchy.to_columns(masks)
        singular = xp.any(solution.factor.absent, axis=-1) | (
            solution.projection.residual_norm == 0
        )
        doubt = singular[..., None] & ~xp.isnan(shares)
        known = shares, estimate.real(backend.count(columns))
        return backend.repair(singular, refit, (estimate, columns, doubt, known), known)

    return for_each_problem(run, (estimate, masks, shares))


@functools.lru_cache(maxsize=8)
def _subsets(hierarchy: Hierarchy, max_terms: int) -> tuple[np.ndarray, np.ndarray]:
    """Every subset (S, T) in the order fitted, and which (sizes, S) compete at each size."""
    free = np.flatnonzero(~hierarchy.kept)
    masks = np.ones((2**free.size, hierarchy.total), bool)
    masks[:, free] = (np.arange(len(masks))[:, None] >> np.arange(free.size)[::-1]) & 1 == 0
    sizes = np.where((masks @ hierarchy.contains & ~masks).any(axis=1), -1, masks.sum(axis=1))
    return masks, sizes == np.arange(max_terms + 1)[:, None]


def _every_sse(columns: Array, y: Array, hierarchy: Hierarchy) -> Array:
    """(..., S): each term doubles the models, with and without it, so that they share the work."""
    backend = backend_of(columns)
    xp, groups = backend.xp, hierarchy.columns
    # The last is taken first. That leaves subsets with early terms in front, where ties are won.
    order = sorted(range(hierarchy.total), key=lambda term: term in hierarchy.keep)
    rest = take(columns, [j for term in order for j in groups[term]], -2)[..., None, :, :]
    residuals = y[..., None, :]
    for term in reversed(order):
        without = rest, residuals
        for _ in groups[term]:
            last, rest = rest[..., -1, :], rest[..., :-1, :]
            unit = last / xp.sqrt(backend.sum_squares(last))[..., None]
            rest = rest - xp.vecdot(rest, unit[..., None, :])[..., None] * unit[..., None, :]
            residuals = residuals - xp.vecdot(residuals, unit)[..., None] * unit
        if term not in hierarchy.keep:
            rest = xp.concat([rest, without[0][..., : rest.shape[-2], :]], axis=-3)
            residuals = xp.concat(
                [residuals, xp.broadcast_to(without[1], residuals.shape)], axis=-2
            )
    return backend.sum_squares(residuals)


@kernel
def enumerate_subsets(
    estimate: Estimate, *, hierarchy: Hierarchy, max_terms: int
) -> tuple[Array, Array]:
    """The masks (..., max_terms + 1, T) and relative SSEs of the best subsets from size 0."""
    backend, like = backend_of(estimate), estimate.solution.projection.residual_norm
    xp = backend.xp
    subsets, rivals = _subsets(hierarchy, max_terms)

    def run(estimate: Estimate, _: Array) -> tuple[Array, Array]:
        candidates = from_triangle(estimate.solution)
        # Every subset has the full model's SSE in common, which would drown their differences.
        columns, y = full_rank(candidates)[..., :-1], candidates.y
        excess = _every_sse(columns, y[..., :-1], hierarchy)[..., None, :]
        excess = xp.where(backend.asarray(rivals, y, xp.bool), excess, xp.inf)
        least = xp.min(excess, axis=-1, keepdims=True)
        best = least + y[..., -1:, None] ** 2
        slack = epsilon(xp, y.dtype) ** TIE_POWER * xp.sqrt(least) * xp.sqrt(best)
        index = first(excess <= least + slack + candidates.y_noise[..., None, None] ** 2)
        masks = xp.take(backend.asarray(subsets, y, xp.bool), xp.reshape(index, (-1,)), axis=0)
        found = best < xp.inf
        masks = xp.reshape(masks, (*index.shape, hierarchy.total))
        return masks & found, xp.where(found, best, xp.nan)[..., 0]

    # Chunks of a batch are cut by the size of their arrays, and this one has the size of the work.
    work = xp.broadcast_to(like[..., None], (*like.shape, len(subsets)))
    return for_each_problem(run, (estimate, work))
