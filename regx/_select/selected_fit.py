"""The fit of a chosen model, which remembers the columns that it was chosen from."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from .._backend import Array, backend_of, record, static
from .._formula.deparse import deparse
from .._formula.encoding import Encoding
from .._formula.sharing import layout_without_rows
from .._inference.estimate import Estimate, estimate
from .._inputs import arrays
from .._inputs.frames import Frame, is_frame, is_labelled
from .._inputs.layout import Layout
from .._model.fit import Fit
from .._model.predict import new_rows
from .._report import table
from .._report.frames import has_values
from .._solve.submodel import extract, restrict
from .._sources.memory import chain, keep
from .._stored import stored
from .candidates import FullModel
from .indexing import take
from .sweep import all_sweepable

CAVEAT = (
    "The terms were selected on these data. The p-values ignore that and are too small, "
    "and limits are too narrow."
)


@stored("SelectedFit")
@record
class SelectedFit(Fit):
    """A `Fit` of chosen terms. It predicts from data that has the columns of all the candidates."""

    _candidates: Layout = static(kw_only=True)
    _columns: tuple[int, ...] = static(kw_only=True)
    """Its columns' positions among the candidates."""

    @classmethod
    def _of(cls, fit: Fit, **changes: Any) -> SelectedFit:
        fields = {field.name: getattr(fit, field.name) for field in dataclasses.fields(Fit)}
        return cls(**fields | changes)

    def _new_rows(self, new: Any, batch: tuple[int, ...] | None = None) -> Array:
        if self._has_own_columns(new):
            return super()._new_rows(new, batch)
        return take(new_rows(new, self._candidates, self, batch), self._columns)

    def summary(self) -> table.Table | table.Tables:
        """As `Fit.summary`, with a note on what selection does to its tests."""
        report = super().summary()
        if isinstance(report, table.Tables):
            return table.Tables([*map(_with_caveat, report.parts)])
        return _with_caveat(report)

    def without_rows(self) -> SelectedFit:
        """As `Fit.without_rows`."""
        candidates = layout_without_rows(self._candidates, self._source.n_rows)
        return dataclasses.replace(super().without_rows(), _candidates=candidates)

    def _has_own_columns(self, new: Any) -> bool:
        if is_labelled(new) and self._layout.encode is not None:
            return True
        if is_frame(new):
            return bool(self._columns) and {*self._layout.names} <= {*Frame(new, "new").names}
        return np.shape(new)[-1:] == (len(self._columns),)


def _with_caveat(report: table.Table) -> table.Table:
    return dataclasses.replace(report, notes=(*report.notes, CAVEAT))


def _cut_layout(layout: Layout, columns: tuple[int, ...]) -> Layout:
    """The layout of some whole terms, given their columns."""
    place, terms = {j: i for i, j in enumerate(columns)}, list(columns)
    cut = layout._replace(names=tuple(layout.names[j] for j in columns))
    if layout.formula_terms is not None:
        terms = [t for t, term in enumerate(layout.terms) if {*term.columns} & place.keys()]
        chosen = [layout.terms[t] for t in terms]
        renumbered = (t._replace(columns=tuple(place[j] for j in t.columns)) for t in chosen)
        cut = cut._replace(formula_terms=tuple(renumbered))
    if isinstance(layout.encode, Encoding):
        cut = cut._replace(encode=layout.encode.of_terms(terms))
    if layout.formula:
        cut = cut._replace(formula=deparse(layout.formula, cut.encode, intercept=layout.intercept))
    return cut


def fit_of(full: FullModel, mask: Array) -> SelectedFit:
    """The model of the columns in `mask`: of those alone for one problem whose mask is known.

    A batch keeps a place for every candidate. The rows, if there are any, are fitted again where
    that is more accurate than the triangle, and for a batch, where it is no slower.
    """
    backend, fit, layout = backend_of(mask), full.fit, full.layout
    columns, solution = tuple(range(mask.shape[-1])), fit._estimate.solution
    if single := has_values(mask, 1):
        columns = tuple(np.flatnonzero(backend.to_numpy(mask)).tolist())
        layout = _cut_layout(layout, columns)
    regular = single and full.rows is None and all_sweepable(solution)

    if regular or not fit._source.is_in_memory:
        if single:
            solution = extract(solution, backend.xp.nonzero(mask)[0], regular=regular)
        else:
            solution = restrict(solution, mask)
        result = Estimate(solution, fit._estimate.nobs, backend.count(~solution.factor.absent))
        source = fit._source.take(columns)
    else:
        rows = fit._rows() if full.rows is None else full.rows
        include = solution.shift.include  # What the full fit left out stays out, as in the search.
        if single:
            rows = rows._replace(X=take(rows.X, columns))
            include = None if include is None else take(include, columns)
        else:
            include = mask if include is None else mask & include
        arrays.check_width(rows.X)
        result, solved = estimate(rows, include, intercept=layout.intercept)
        source = keep(rows, solved, fit._template)

    candidates = full.layout
    if isinstance(fit, SelectedFit):
        candidates, columns = fit._candidates, chain(fit._columns, columns)
    origin = {"_candidates": candidates, "_columns": columns}
    return SelectedFit._of(fit, _estimate=result, _source=source, _layout=layout, **origin)
