"""Forward, backward and mixed selection."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from .._backend import Array, backend_of, tree_map
from .._model.problems import warn
from .._report.frames import on_host
from .chosen import fit_of
from .criteria import Criterion
from .pool import gather, need_full_model, need_variance
from .rules import Direction, rule_of
from .search import search
from .selection import Selection
from .terms import size_limit, structure_of
from .walk import Plan


def stepwise(
    X: Any,
    y: Any = None,
    *,
    direction: Direction = "forward",
    criterion: Criterion | Literal["p_value"] | None = None,
    alpha_enter: float | None = None,
    alpha_remove: float | None = None,
    keep: Any = None,
    max_terms: int | None = None,
    start: Literal["empty", "full"] | None = None,
    intercept: bool = True,
    weights: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    xp: Any = None,
    device: Any = None,
) -> Selection:
    """Choose terms one at a time, as R's ``step``.

    A factor moves as one term, and an interaction is only in with the terms that it contains.
    Redundant terms are skipped, and of tied terms the earlier one moves. Leading axes broadcast
    as in `regx.ols`, and the search works under JAX's ``jit`` and ``vmap``.

    Parameters
    ----------
    X, y
        Candidates ``(..., n, k)`` and responses ``(..., n)``; or a formula and its data; or,
        alone, the `Fit` of all the candidates.
    direction
        ``"forward"`` adds terms, and allows k > n. ``"backward"`` drops them from the full
        model. ``"mixed"`` may do either at each step.
    criterion
        ``"bic"`` (the default), ``"aic"``, ``"cp"`` or ``"r2_adj"``: make the best move while it
        is an improvement. ``"p_value"`` (the default if a level is given): drop the term with the
        largest p-value above `alpha_remove` or, failing that, add the one that lowers SSE most
        among those whose p-value is at most `alpha_enter`.
    alpha_enter, alpha_remove
        The levels of the partial F tests, 0.05 and 0.10 by default. A mixed search could cycle if
        the first exceeded the second. ``alpha_enter=1`` gives the whole forward path.
    keep
        Terms that are in every model: their names, positions or a mask.
    max_terms
        The most terms that the model may have, kept ones included.
    start
        Where a mixed search starts: from no terms (the default) or from ``"full"``.
    intercept, weights, missing, names, xp, device
        As in `regx.ols`. A row that is incomplete in any candidate is left out of every model.

    Returns
    -------
    Selection

    Examples
    --------
    >>> import numpy as np, regx
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 6))
    >>> sel = regx.stepwise(X, X[:, 1] + 2 * X[:, 4] + rng.normal(size=200), alpha_enter=0.001)
    >>> sel.terms, [step.term for step in sel.path]
    (('x2', 'x5'), ['x5', 'x2'])
    >>> sel.fit.predict(X[:3]).mean.shape
    (3,)
    """
    rule = rule_of(direction, criterion, start, alpha_enter, alpha_remove)
    options = {"intercept": intercept, "weights": weights, "missing": missing, "names": names}
    pool, messages = gather(X, y, sys._getframe(1), None, xp=xp, device=device, **options)
    if rule.full:
        need_full_model(pool, "A search from the full model", "Use direction='forward' or 'mixed'.")
    need_variance(pool, rule.criterion)
    structure = structure_of(pool.layout, keep)
    plan = Plan(structure, rule, size_limit(max_terms, structure))
    terms, steps, finished = search(pool.fit._estimate, pool.rows, plan)
    warn(messages + _unfinished(finished))

    fit, backend = None, backend_of(terms)
    if pool.rows is not None and backend.mutable:
        # The caller may overwrite X, and a wide one has no fingerprint by which that would show.
        if terms.ndim == 1 and backend.is_concrete(terms):
            fit, rows = fit_of(pool, structure.to_columns(terms)), None
        else:
            rows = tree_map(lambda array: backend.xp.astype(array, array.dtype), pool.rows)
        pool = dataclasses.replace(pool, rows=rows)
    return Selection(pool, terms, steps, finished, fit, structure, rule.criterion, str(direction))


def _unfinished(finished: Array) -> list[str]:
    backend = backend_of(finished)
    if not backend.is_concrete(finished) or backend.all(finished):
        return []
    if finished.ndim == 0:
        return ["The search did not end within its limit of steps. See `sel.converged`."]
    count = np.count_nonzero(~on_host(finished))
    return [
        f"{count:,} searches had bad data, too few rows or too many steps: see `sel.converged`."
    ]
