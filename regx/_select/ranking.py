"""The best subset of each size, and the choice among the sizes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from .._backend import Array, backend_of, kernel, namespace, record, static
from .._inference.estimate import Estimate
from .._inputs.arrays import choice
from .._model.lazy import lazy
from .._report.frames import on_host, tidy
from .._report.table import Table, listing, number
from .._solve.types import epsilon
from . import criteria
from .criteria import LABELS, Criterion
from .entries import first, pick
from .figures import plot_sizes
from .pool import Pool, need_variance
from .rules import TIE_POWER
from .selection import Selection
from .terms import Structure, term_names

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("ss_residual", "r2_adj", "cp", "aic", "bic")


@kernel
def _best_size(
    estimate: Estimate, shares: Array, rank: Array, *, criterion: str
) -> tuple[Array, Array]:
    """The first of the best sizes, and whether there is any.

    It leaves a residual degree of freedom, unless the kept terms alone use them all.
    """
    xp, scores = namespace(shares), criteria.penalised(estimate, shares, rank, criterion)
    tie, exists = epsilon(xp, shares.dtype) ** TIE_POWER, ~xp.isnan(scores)
    df = estimate.real(estimate.nobs)[..., None] - int(estimate.solution.intercept)
    earlier, lower = (xp.roll(array, 1, axis=-1) for array in (shares, rank))
    # A size that only adds a redundant term ties with the one before it.
    idle = (rank == lower) & (xp.abs(shares - earlier) <= tie * shares)
    idle = idle & (xp.arange(rank.shape[-1], device=backend_of(rank).device(rank)) > 0)
    scores = xp.where(exists & ~idle & (rank < df), scores, xp.inf)
    leader = namespace(scores).argmin(scores, axis=-1)
    # Rounding moves a score in proportion to the effect that separates two models.
    gap = xp.abs(shares - pick(shares, leader)[..., None])
    effect = xp.sqrt(xp.where(gap > 0, gap / (shares + gap), 0.0))
    best = exists & (scores <= pick(scores, leader)[..., None] * (1 + tie * effect))
    return first(best), xp.any(best, axis=-1)


@record
class BestSubsets:
    """The model of least SSE for each number of terms, from 1. `regx.best_subsets` makes it.

    A size that is too small for the kept terms has an empty mask and NaN. It is immutable,
    pickles, and is a JAX pytree.
    """

    _pool: Pool
    _terms: Array
    """(..., sizes + 1, T): like the next two, from size 0."""
    _shares: Array
    _rank: Array
    _structure: Structure = static()

    @lazy
    def masks(self) -> Array:
        """``(..., sizes, k)``: which columns of X are in each model."""
        return self._structure.to_columns(self._terms[..., 1:, :])

    @property
    def terms(self) -> tuple[tuple[str, ...], ...]:
        """The names of the terms in each model, for one problem."""
        if self._terms.ndim > 2:
            raise TypeError("`terms` needs one problem. Use `masks`, or `to_frame()`, for a batch.")
        return tuple(self._named().tolist())

    @lazy
    def ss_residual(self) -> Array:
        """``(..., sizes)``: SSE."""
        return criteria.ss_residual(self._pool.fit._estimate, self._shares[..., 1:])

    @lazy
    def r2_adj(self) -> Array:
        """``(..., sizes)``: adjusted R², which is uncentred without an intercept."""
        return self._values("r2_adj")[..., 1:]

    @lazy
    def cp(self) -> Array:
        """``(..., sizes)``: Mallows' Cp, with σ² estimated from all the candidates."""
        return self._values("cp")[..., 1:]

    @lazy
    def aic(self) -> Array:
        """``(..., sizes)``: as `Fit.aic`."""
        return self._values("aic")[..., 1:]

    @lazy
    def bic(self) -> Array:
        """``(..., sizes)``: as `Fit.bic`."""
        return self._values("bic")[..., 1:]

    def select(self, criterion: Criterion = "bic") -> Selection:
        """The best size, which may be 0, by ``"bic"``, ``"aic"``, ``"cp"`` or ``"r2_adj"``."""
        choice(criterion, "criterion", get_args(Criterion))
        need_variance(self._pool, criterion)
        full = self._pool.fit._estimate
        size, found = _best_size(full, self._shares, self._rank, criterion=criterion)
        terms = pick(self._terms, size)
        return Selection(
            self._pool, terms, None, found, None, self._structure, str(criterion), "best-subset"
        )

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with a row for each size of each problem: its criteria and its terms."""
        sizes: Any = range(1, self._shares.shape[-1])
        columns = {name: getattr(self, name) for name in _COLUMNS}
        frame = tidy(columns, sizes, self._pool.layout.responses, label="size")
        return frame.assign(terms=self._named().ravel())

    def plot(self, criterion: Criterion = "bic", ax: Any = None) -> Any:
        """Draw a criterion against the size, on the matplotlib axes that it returns."""
        size = len(self.select(criterion).terms)
        return plot_sizes(on_host(self._values(criterion)), size, LABELS[criterion], ax)

    def _values(self, criterion: str) -> Array:
        full = self._pool.fit
        return criteria.evaluate(
            full._estimate, full._weights, self._shares, self._rank, criterion=criterion
        )

    def _named(self) -> np.ndarray:
        """(..., sizes): a tuple of names for each model."""
        names = np.array(term_names(self._pool.layout), object)
        masks = on_host(self._terms)[..., 1:, :]
        named = np.empty(masks.shape[:-1], object)
        for index in np.ndindex(named.shape):
            named[index] = tuple(names[masks[index]])
        return named

    def _table(self) -> Table | None:
        shares = self._shares
        if getattr(shares, "ndim", 0) != 1 or not backend_of(shares).is_concrete(shares):
            return None
        values = zip(*(on_host(getattr(self, name)) for name in _COLUMNS), strict=True)
        rows = []
        previous: tuple[str, ...] = ()
        for size, (terms, numbers) in enumerate(zip(self.terms, values, strict=True), 1):
            changes = [f"+{t}" for t in terms if t not in previous]
            changes += [f"-{t}" for t in previous if t not in terms]
            if previous := terms:
                rows.append([str(size), listing(changes), *(number(v, 6) for v in numbers)])
        header = ("Size", "Change from the size before", "SSE", *(LABELS[c] for c in _COLUMNS[1:]))
        return Table(header, rows, "Best subsets", labels=2)

    def __repr__(self) -> str:
        table = self._table()
        return repr(table) if table else f"BestSubsets(terms={self._structure.total})"

    def _repr_html_(self) -> str | None:
        return table._repr_html_() if (table := self._table()) else None
