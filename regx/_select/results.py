"""The results of selection: `Path`, `Selection` and `BestSubsets`, with their tables and plots."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from .._backend import (
    Array,
    backend_of,
    kernel,
    leaves,
    methods_on_own_device,
    namespace,
    record,
    static,
)
from .._inference.estimate import Estimate
from .._inputs.arrays import choice
from .._inputs.placement import hand_back
from .._model.fit import Fit
from .._model.lazy import lazy
from .._report.drawing import PLAIN, axes, caption, pyplot
from .._report.frames import has_values, on_host, tidy
from .._report.table import ShownAsTable, Table, listing, number, probability
from .._solve.types import epsilon
from .._stored import stored
from . import criteria
from .candidates import FullModel
from .criteria import LABELS, TIE_POWER, Criterion, title
from .hierarchy import Hierarchy, term_names
from .indexing import first, pick
from .selected_fit import fit_of

if TYPE_CHECKING:
    import pandas


@stored("Steps")
class Steps(NamedTuple):
    """The models that a search visited (..., S + 1), and the move that it made from each."""

    move: Array
    """The term's position from 1, negated for a drop; 0 from the last model on."""
    sse: Array
    """Relative to that of the empty model; NaN after the last model, as is the rank."""
    rank: Array
    p_value: Array | None


@stored("Step")
class PathStep(NamedTuple):
    """One step of a path."""

    term: str
    action: str
    criterion: float


@stored("Path")
@record
class Path(ShownAsTable):
    """The steps of a search. For one problem it is also a sequence of (term, action, criterion).

    A batch, or a search under ``jit``, has room for the longest possible path. Its unused steps
    have `move` 0, an empty `term` and `action`, and NaN elsewhere.

    Attributes
    ----------
    move
        ``(..., steps)``: the position of the term, counted from 1, and negated if it was dropped.
    criterion
        ``(..., steps)``: its value after each step; for ``"p_value"``, that of the term's F test.
    ss_residual
        ``(..., steps)``: SSE after each step.
    start
        ``(...)``: the criterion before the first step.
    """

    move: Array
    criterion: Array
    ss_residual: Array
    start: Array
    _names: tuple[str, ...] = static()
    _responses: tuple[str, ...] = static()
    _criterion: str = static()
    _direction: str = static()

    @property
    def term(self) -> np.ndarray:
        """``(..., steps)``: the name of the term that moved."""
        return np.array(("", *self._names), object)[np.abs(on_host(self.move))]

    @property
    def action(self) -> np.ndarray:
        """``(..., steps)``: ``"add"`` or ``"drop"``."""
        return np.array(("", "add", "drop"), object)[np.sign(on_host(self.move))]

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with a row for each step of each problem."""
        values = {"criterion": self.criterion, "ss_residual": self.ss_residual}
        steps: Any = range(1, self.move.shape[-1] + 1)
        frame = tidy(values, steps, self._responses, label="step")
        frame.insert(0, "action", self.action.ravel())
        frame.insert(0, "term", self.term.ravel())
        return frame[on_host(self.move).ravel() != 0]

    def __len__(self) -> int:
        return len(self._steps())

    def __iter__(self) -> Iterator[PathStep]:
        return iter(self._steps())

    def __getitem__(self, index: Any) -> Any:
        return self.to_frame()[index] if isinstance(index, str) else self._steps()[index]

    def _steps(self) -> list[PathStep]:
        if self.move.ndim > 1:
            raise TypeError("A batch has a path for each problem. Use `to_frame()` to list them.")
        steps = map(PathStep, self.term, self.action, on_host(self.criterion).tolist())
        return [step for step in steps if step.action]

    def _table(self) -> Table | None:
        if not has_values(self.move, 1):
            return None
        tested = self._criterion == "p_value"
        rows = [["0", "start", "", "" if tested else number(float(on_host(self.start)), 7), ""]]
        for i, (step, sse) in enumerate(zip(self, on_host(self.ss_residual), strict=False), 1):
            value = probability(step.criterion) if tested else number(step.criterion, 7)
            rows.append([str(i), step.action, step.term, value, number(sse, 7)])
        header = ("Step", "Action", "Term", LABELS[self._criterion], "SSE")
        return Table(header, rows, title(self._direction, self._criterion), labels=3)

    def _in_brief(self) -> str:
        return f"Path(by={self._criterion!r})"


_LABELLED_STEPS = 40
"""Beyond this many steps the names of the terms would overlap."""


def _line(values: np.ndarray, chosen: int, ax: Any) -> Any:
    """Values against their position, with a ring round the chosen one."""
    ax = axes(ax)
    ax.plot(values, marker="o", markersize=4)
    ring = {"marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": "none"}
    ax.plot([chosen], [values[chosen]], color="C3", label="chosen", **ring)
    ax.xaxis.set_major_locator(pyplot().MaxNLocator(integer=True))
    ax.legend()
    return ax


_LISTED_TERMS = 50
"""A batch's table shows this many of the terms, those chosen most often."""


@stored("Selection")
@record
@methods_on_own_device
class Selection(ShownAsTable):
    """A chosen model, or one for each problem of a batch.

    `regx.stepwise` and `BestSubsets.select` make it. It is immutable, pickles, and is a JAX pytree.
    """

    _full: FullModel
    _terms: Array
    _steps: Steps | None
    _converged: Array
    _fit: Fit | None
    """The chosen model, if it was made at once because the rows are not kept."""
    _hierarchy: Hierarchy = static()
    _criterion: str = static()
    _method: str = static()

    @property
    def _template(self) -> Array | None:
        return self._full.fit._template

    @lazy
    def mask(self) -> Array:
        """``(..., k)``: which columns of X are in the model."""
        return self._hierarchy.to_columns(self._terms)

    @lazy
    def converged(self) -> Array:
        """``(...)``: false where the data was bad, or a mixed search ran out of steps."""
        return self._converged

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the chosen terms, in the order of the candidates, for one problem."""
        if not has_values(self._terms, 1):
            raise TypeError(
                "`terms` needs one problem, outside jit and vmap. Use `mask`, which has a row of "
                "booleans for each."
            )
        names = term_names(self._full.layout)
        return tuple(names[j] for j in np.flatnonzero(on_host(self._terms)))

    @property
    def fit(self) -> Fit:
        """The chosen model, which predicts from data with the original columns.

        For one problem it has only the chosen coefficients. In a batch or under ``jit`` it has a
        place for every candidate, with a coefficient of 0 and NaN for the tests of those left out.
        """
        if (fit := self._fit or vars(self).get("_made")) is None:
            # A member whose data was bad gets all its columns, and with them their NaN.
            mask, steps = Selection.mask.computed(self), self._steps
            xp = backend_of(mask).xp
            bad = ~self._converged if steps is None else xp.isnan(steps.sse[..., 0])
            fit = fit_of(self._full, mask | bad[..., None])
            if all(backend_of(array).is_concrete(array) for array in leaves(fit._estimate)):
                vars(self)["_made"] = fit
        return fit

    @property
    def path(self) -> Path:
        """The steps that `stepwise` took."""
        if (steps := self._steps) is None:
            raise AttributeError("A best subset is not reached by steps: see its `BestSubsets`.")
        if steps.p_value is None:
            values = self._full.criterion(self._criterion, steps.sse, steps.rank)
            start, values = values[..., 0], values[..., 1:]
        else:
            start, values = steps.sse[..., 0] * math.nan, steps.p_value
        count = steps.move.shape[-1] - 1
        if has_values(steps.move, 1):
            count = int(backend_of(steps).count(steps.move != 0))
        sse = criteria.ss_residual(self._full.fit._estimate, steps.sse)[..., 1:]
        move, values, sse = (column[..., :count] for column in (steps.move, values, sse))
        names, responses = term_names(self._full.layout), self._full.layout.responses
        path = Path(move, values, sse, start, names, responses, self._criterion, self._method)
        return hand_back(path, self._template)

    def without_rows(self) -> Selection:
        """The same selection with none of the data's rows, as `Fit.without_rows`."""
        fit = self.fit.without_rows()
        return dataclasses.replace(self, _full=self._full.without_rows(), _fit=fit)

    def summary(self) -> Any:
        """The summary of the chosen model, which says that its p-values ignore the selection."""
        return self.fit.summary()

    def plot(self, ax: Any = None) -> Any:
        """Draw the criterion along the path, on the matplotlib axes that it returns."""
        path = self.path
        steps, axis = list(path), LABELS[path._criterion]
        values = np.array([float(on_host(path.start)), *(step.criterion for step in steps)])
        if path._criterion == "p_value":
            values, axis = np.log10(np.maximum(values, 1e-300)), "log₁₀ of the term's p-value"
        ax = _line(values, len(steps), ax)
        caption(ax, "Step", axis, title(path._direction, path._criterion))
        if len(steps) <= _LABELLED_STEPS:
            names = ["start", *(f"{'+' if s.action == 'add' else '−'} {s.term}" for s in steps)]
            slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
            ax.set_xticks(range(len(names)), names, **PLAIN, **slanted)
        return ax

    def _table(self) -> Table | None:
        if not has_values(self._terms):
            return None
        names, chosen = term_names(self._full.layout), on_host(self._terms)
        heading = title(self._method, self._criterion)
        if chosen.ndim > 1:
            count = math.prod(chosen.shape[:-1])
            shares = chosen.reshape(-1, len(names)).sum(axis=0) / max(count, 1)
            shown = np.sort(np.argsort(-shares, kind="stable")[:_LISTED_TERMS])
            rows = [[names[j], f"{shares[j]:.1%}"] for j in shown]
            return Table(("Term", "Chosen"), rows, f"{heading} in {count:,} problems")
        note = f"Chosen, of {len(names):,} terms: {listing(self.terms) or 'none'}"
        if self._steps is None:
            return Table((note,), (), heading)
        return dataclasses.replace(self.path._table(), notes=(note,))  # type: ignore[type-var]

    def _in_brief(self) -> str:
        return f"Selection(by={self._criterion!r})"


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


@stored("BestSubsets")
@record
@methods_on_own_device
class BestSubsets(ShownAsTable):
    """The model of least SSE for each number of terms, from 1. `regx.best_subsets` makes it.

    A size that is too small for the kept terms has an empty mask and NaN. It is immutable,
    pickles, and is a JAX pytree.
    """

    _full: FullModel
    _terms: Array
    """(..., sizes + 1, T): like the next two, from size 0."""
    _shares: Array
    _rank: Array
    _hierarchy: Hierarchy = static()

    @property
    def _template(self) -> Array | None:
        return self._full.fit._template

    @lazy
    def masks(self) -> Array:
        """``(..., sizes, k)``: which columns of X are in each model."""
        return self._hierarchy.to_columns(self._terms[..., 1:, :])

    @property
    def terms(self) -> tuple[tuple[str, ...], ...]:
        """The names of the terms in each model, for one problem."""
        if self._terms.ndim > 2:
            raise TypeError("`terms` needs one problem. Use `masks`, or `to_frame()`, for a batch.")
        return tuple(self._named().tolist())

    @lazy
    def ss_residual(self) -> Array:
        """``(..., sizes)``: SSE."""
        return criteria.ss_residual(self._full.fit._estimate, self._shares[..., 1:])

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
        self._full.check_criterion(criterion)
        full = self._full.fit._estimate
        size, found = _best_size(full, self._shares, self._rank, criterion=criterion)
        terms = pick(self._terms, size)
        return Selection(
            self._full, terms, None, found, None, self._hierarchy, str(criterion), "best-subset"
        )

    def without_rows(self) -> BestSubsets:
        """The same subsets with none of the data's rows, as `Fit.without_rows`."""
        return dataclasses.replace(self, _full=self._full.without_rows())

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with a row for each size of each problem: its criteria and its terms."""
        sizes: Any = range(1, self._shares.shape[-1])
        columns = {name: getattr(self, name) for name in _COLUMNS}
        frame = tidy(columns, sizes, self._full.layout.responses, label="size")
        return frame.assign(terms=self._named().ravel())

    def plot(self, criterion: Criterion = "bic", ax: Any = None) -> Any:
        """Draw a criterion against the size, on the matplotlib axes that it returns."""
        size = len(self.select(criterion).terms)
        ax = _line(on_host(self._values(criterion)), size, ax)
        return caption(ax, "Number of terms", LABELS[criterion], "Best subsets")

    def _values(self, criterion: str) -> Array:
        return self._full.criterion(criterion, self._shares, self._rank)

    def _named(self) -> np.ndarray:
        """(..., sizes): a tuple of names for each model."""
        names = np.array(term_names(self._full.layout), object)
        masks = on_host(self._terms)[..., 1:, :]
        named = np.empty(masks.shape[:-1], object)
        for index in np.ndindex(named.shape):
            named[index] = tuple(names[masks[index]])
        return named

    def _table(self) -> Table | None:
        if not has_values(self._shares, 1):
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

    def _in_brief(self) -> str:
        return f"BestSubsets(terms={self._hierarchy.total})"
