"""Exact best subsets: which search runs, and within which limits."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from .._backend import Array, backend_of, kernel, tree_map
from .._inference.estimate import Estimate
from .._inputs.arrays import choice
from .._inputs.layout import Layout
from .._model.problems import warn
from .._report.frames import on_host
from .._solve.submodel import restrict
from . import criteria, enumeration
from .bounds import branch_and_bound
from .candidates import from_triangle, full_rank
from .pool import gather
from .ranking import BestSubsets
from .search import for_each_problem
from .terms import Structure, size_limit, structure_of

_MOST_TERMS = 64
"""Each ten more terms make the search about twenty times as long, and here it takes minutes."""

_MOST_FOR_FEW, _MOST_SUBSETS = 200, 2 * 10**6
"""More terms than `_MOST_TERMS` are searched if so few are wanted that pruning is not needed."""

_QUICKER_TO_ENUMERATE = 13
"""Up to this many terms, fitting every subset of one problem takes fewer calls than pruning."""

_QUIET_SECONDS = 2


def best_subsets(
    X: Any,
    y: Any = None,
    *,
    max_terms: int | None = None,
    keep: Any = None,
    progress: bool = True,
    intercept: bool = True,
    weights: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    xp: Any = None,
    device: Any = None,
) -> BestSubsets:
    """Find the model of least SSE for each number of terms, as ``regsubsets`` in R's leaps.

    A factor counts as one term, and an interaction is only in with the terms that it contains.
    The search takes up to 64 terms, or 200 if `max_terms` is very small; under ``jit`` and
    ``vmap`` it takes 16. Kept terms do not count.

    Parameters
    ----------
    X, y
        Candidates ``(..., n, k)`` and responses ``(..., n)``; or a formula and its data; or,
        alone, the `Fit` of all the candidates.
    max_terms
        The largest size to search, kept terms included. A small one saves much time.
    keep
        Terms that are in every model: their names, positions or a mask.
    progress
        Whether a search that lasts over two seconds shows its progress. Ctrl-C stops it.
    intercept, weights, missing, names, xp, device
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
    options = {"intercept": intercept, "weights": weights, "missing": missing, "names": names}

    def check(layout: Layout) -> None:
        structure = structure_of(layout, keep)
        _check_size(structure, size_limit(max_terms, structure))

    pool, messages = gather(X, y, sys._getframe(1), check, xp=xp, device=device, **options)
    structure = structure_of(pool.layout, keep)
    estimate, size = pool.fit._estimate, size_limit(max_terms, structure)
    warn(messages)
    like = estimate.solution.projection.residual_norm
    backend = backend_of(like)
    # One small triangle is searched sooner on the host than it is compiled for or sent to a device.
    if alone := like.ndim == 0 and backend.is_concrete(like):
        estimate = tree_map(on_host, estimate)
    masks, shares = _search(estimate, structure, size, bool(progress))
    shares, rank = _measure(estimate, masks, shares, structure=structure)
    if alone:
        masks = backend.asarray(masks, like, backend.xp.bool)
        shares, rank = backend.asarray(shares, like), backend.asarray(rank, like)
    return BestSubsets(pool, masks, shares, rank, structure)


def _check_size(structure: Structure, max_terms: int) -> None:
    free, wanted = structure.total - len(structure.keep), max_terms - len(structure.keep)
    few = free <= _MOST_FOR_FEW and math.comb(free, min(wanted, free // 2)) <= _MOST_SUBSETS
    if free > _MOST_TERMS and not few:
        raise ValueError(
            f"Best subsets searches at most {_MOST_TERMS} terms, or {_MOST_FOR_FEW} if `max_terms` "
            f"leaves {_MOST_SUBSETS:,} subsets or fewer of a size; received {free:,} terms. "
            "Screen them first, or use regx.stepwise."
        )


def _search(
    estimate: Estimate, structure: Structure, max_terms: int, progress: bool
) -> tuple[Array, Array]:
    """The masks (..., max_terms + 1, T) and relative SSEs, by the search that suits."""
    like = estimate.solution.projection.residual_norm
    backend, free = backend_of(like), structure.total - len(structure.keep)
    most = enumeration.MOST_TERMS
    if not backend.is_concrete(like):
        if free > most:
            raise ValueError(
                f"Under jit or vmap, best subsets searches at most {most} terms; received {free}. "
                "Call it outside them, where it takes a batch too, or use regx.stepwise."
            )
    elif like.ndim == 0:
        most = _QUICKER_TO_ENUMERATE
    if free <= most:
        return enumeration.enumerate_subsets(estimate, structure=structure, max_terms=max_terms)

    from tqdm import tqdm

    columns, y, noise = (on_host(array).astype(float) for array in _triangles(estimate))
    columns = np.broadcast_to(columns, (*like.shape, *columns.shape[-2:]))
    masks = np.zeros((*like.shape, max_terms + 1, structure.total), bool)
    shares = np.full(masks.shape[:-1], np.nan)
    style = {"desc": "Best subsets", "unit": " models", "unit_scale": True, "leave": False}
    with tqdm(delay=_QUIET_SECONDS, disable=not progress, **style) as bar:
        for i in np.ndindex(*like.shape):
            if np.isfinite(columns[i]).all() and np.isfinite(y[i]).all():
                masks[i], shares[i] = branch_and_bound(
                    columns[i], y[i], float(noise[i]), structure, max_terms, bar.update
                )
    return backend.asarray(masks, like, backend.xp.bool), backend.asarray(shares, like)


@kernel
def _triangles(estimate: Estimate) -> tuple[Array, Array, Array]:
    candidates = from_triangle(estimate.solution)
    return full_rank(candidates), candidates.y, candidates.y_noise


@kernel
def _measure(
    estimate: Estimate, masks: Array, shares: Array, *, structure: Structure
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
        solution, columns = estimate.solution, structure.to_columns(masks)
        singular = xp.any(solution.factor.absent, axis=-1) | (
            solution.projection.residual_norm == 0
        )
        doubt = singular[..., None] & ~xp.isnan(shares)
        known = shares, estimate.real(backend.count(columns))
        return backend.repair(singular, refit, (estimate, columns, doubt, known), known)

    return for_each_problem(run, (estimate, masks, shares))
