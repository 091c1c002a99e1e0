"""The result of a selection."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from .._backend import Array, backend_of, leaves, record, static
from .._model.fit import Fit
from .._model.lazy import lazy
from .._report.frames import on_host
from .._report.table import Table, listing
from . import criteria
from .chosen import fit_of
from .figures import plot_path
from .path import Path
from .pool import Pool
from .terms import Structure, term_names
from .walk import Steps

_LISTED_TERMS = 50
"""A batch's table shows this many of the terms, those chosen most often."""


@record
class Selection:
    """A chosen model, or one for each problem of a batch.

    `regx.stepwise` and `BestSubsets.select` make it. It is immutable, pickles, and is a JAX pytree.

    Attributes
    ----------
    converged
        ``(...)``: false where bad data left nothing to search, or a mixed search ran out of steps.
    """

    _pool: Pool
    _terms: Array
    _steps: Steps | None
    converged: Array
    _fit: Fit | None
    """Made at once where waiting would mean holding a copy of a very wide X."""
    _structure: Structure = static()
    _criterion: str = static()
    _method: str = static()

    @lazy
    def mask(self) -> Array:
        """``(..., k)``: which columns of X are in the model."""
        return self._structure.to_columns(self._terms)

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the chosen terms, in the order of the candidates, for one problem."""
        if self._terms.ndim > 1 or not backend_of(self._terms).is_concrete(self._terms):
            raise TypeError(
                "`terms` needs one problem, outside jit and vmap. Use `mask`, which has a row of "
                "booleans for each."
            )
        names = term_names(self._pool.layout)
        return tuple(names[j] for j in np.flatnonzero(on_host(self._terms)))

    @property
    def fit(self) -> Fit:
        """The chosen model, which predicts from data with the original columns.

        For one problem it has only the chosen coefficients. In a batch or under ``jit`` it has a
        place for every candidate, with a coefficient of 0 and NaN for the tests of those left out.
        """
        if (fit := self._fit or vars(self).get("_made")) is None:
            # A member whose data was bad gets all its columns, and with them their NaN.
            xp, steps = backend_of(self.mask).xp, self._steps
            bad = ~self.converged if steps is None else xp.isnan(steps.sse[..., 0])
            fit = fit_of(self._pool, self.mask | bad[..., None])
            if all(backend_of(array).is_concrete(array) for array in leaves(fit._estimate)):
                vars(self)["_made"] = fit
        return fit

    @property
    def path(self) -> Path:
        """The steps that `stepwise` took."""
        if (steps := self._steps) is None:
            raise AttributeError("A best subset is not reached by steps: see its `BestSubsets`.")
        backend, full = backend_of(steps), self._pool.fit
        if steps.p_value is None:
            weights, name = full._weights, self._criterion
            values = criteria.evaluate(
                full._estimate, weights, steps.sse, steps.rank, criterion=name
            )
            start, values = values[..., 0], values[..., 1:]
        else:
            start, values = steps.sse[..., 0] * math.nan, steps.p_value
        count = steps.move.shape[-1] - 1
        if steps.move.ndim == 1 and backend.is_concrete(steps.move):
            count = int(backend.count(steps.move != 0))
        sse = criteria.ss_residual(full._estimate, steps.sse)[..., 1:]
        move, values, sse = (column[..., :count] for column in (steps.move, values, sse))
        names, responses = term_names(self._pool.layout), self._pool.layout.responses
        return Path(move, values, sse, start, names, responses, self._criterion, self._method)

    def summary(self) -> Any:
        """The summary of the chosen model, which says that its p-values ignore the selection."""
        return self.fit.summary()

    def plot(self, ax: Any = None) -> Any:
        """Draw the criterion along the path, on the matplotlib axes that it returns."""
        return plot_path(self.path, ax)

    def _table(self) -> Table | None:
        if not hasattr(self._terms, "ndim") or not backend_of(self._terms).is_concrete(self._terms):
            return None
        names, chosen = term_names(self._pool.layout), on_host(self._terms)
        title = criteria.title(self._method, self._criterion)
        if chosen.ndim > 1:
            count = math.prod(chosen.shape[:-1])
            shares = chosen.reshape(-1, len(names)).sum(axis=0) / max(count, 1)
            shown = np.sort(np.argsort(-shares, kind="stable")[:_LISTED_TERMS])
            rows = [[names[j], f"{shares[j]:.1%}"] for j in shown]
            return Table(("Term", "Chosen"), rows, f"{title} in {count:,} problems")
        note = f"Chosen, of {len(names):,} terms: {listing(self.terms) or 'none'}"
        if self._steps is None:
            return Table((note,), (), title)
        return dataclasses.replace(self.path._table(), notes=(note,))  # type: ignore[type-var]

    def __repr__(self) -> str:
        return repr(table) if (table := self._table()) else f"Selection(by={self._criterion!r})"

    def _repr_html_(self) -> str | None:
        return table._repr_html_() if (table := self._table()) else None
