"""Predictions at the rows that were fitted, or at new ones."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of, is_numpy, to_device, tree_map
from .._formula.arguments import read_labels
from .._formula.encoding import numeric_encoding
from .._formula.operators import to_numbers
from .._inference import prediction
from .._inference.estimate import Estimate
from .._inputs import arrays
from .._inputs.columns import is_device_array, is_known
from .._inputs.conversion import beside, is_tracked
from .._inputs.frames import Frame, RowOrigin, index_of, is_frame, is_labelled
from .._inputs.labels import positions_in
from .._inputs.layout import Layout
from .._inputs.members import Members
from .._inputs.placement import hand_back, is_cheap_on_host, to_host
from .._report.frames import on_host
from .._report.results import Prediction
from .._solve.rank import aliased
from .._solve.types import Rows
from .._sources import graphs
from .._sources.base import Statistic
from .._sources.dask import as_block, empty_block, split
from .._sources.segmented import at_members
from . import effects
from .warnings import NOT_ESTIMABLE, not_estimable, warn

if TYPE_CHECKING:
    from .fit import Fit


def _by_name(new: Any, layout: Layout) -> Any:
    """A frame as the predictors of a fit to arrays: by position only if the fit has no names."""
    names, given = layout.names, Frame(new, "new").names
    numbered = names == arrays.plain_layout(len(names), None, layout.intercept).names
    if numbered and not set(names) <= set(given):
        if len(given) != len(names):
            raise ValueError(
                f"The fit has no column names, so `new` is read by position and must have "
                f"{len(names)} columns; received {len(given)}."
            )
        names = given
    return numeric_encoding(layout.names, names, np.dtype(np.float64))(new)


def new_rows(new: Any, layout: Layout, fit: Fit, batch: tuple[int, ...] | None = None) -> Array:
    """(..., m, k): the predictors in `new`, in the fit's dtype, on its device or on the host."""
    like, template = fit._like, fit._template
    labelled = is_labelled(new)
    if labelled and layout.encode is None and not is_frame(new):
        index = index_of(new)
        if index is not None and any(name in index for name in layout.names):
            new = new.to_dict()  # A series that is indexed by the columns is one row.
    if labelled and layout.encode is not None:
        new = layout.encode(new)
    elif labelled and is_frame(new):
        new = _by_name(new, layout)
    if labelled and is_device_array(new):  # A dict's columns may come from any library.
        is_own = template is not None and backend_of(new) is backend_of(template)
        new, labelled = (new, False) if is_own or not is_known(new) else (to_host(new), True)
    if template is not None and is_numpy(like) and is_array_api_obj(new) and not labelled:
        new = beside(new, "new", template)
        new = to_host(new) if is_cheap_on_host((new,), single=True) else new
    else:
        new = beside(new, "new", like, constant=labelled)
    return arrays.arrange_new(new, len(layout.names), like.shape if batch is None else batch)


def row_vector(values: Any, new: Any, name: str) -> Any:
    """The new rows' weights or offset, by a column's name or in the order of a frame's index."""
    if values is None:
        return None
    if isinstance(values, str):
        if not is_frame(new):
            raise TypeError(f"`{name}` can name a column only if `new` is a frame: {values!r}.")
        return to_numbers(Frame(new, "new").column(values), values)
    if is_frame(values):
        return to_numbers(Frame(new if is_frame(new) else values, "new").beside(values, name), name)
    labelled = is_frame(new) and is_labelled(values)
    return Frame(new, "new").aligned(values, name) if labelled else values


def check_interval(interval: Any, simultaneous: Any) -> None:
    """Refuse a kind of limits that does not exist."""
    arrays.choice(interval, "interval", (None, "confidence", "prediction"))
    arrays.choice(
        simultaneous, "simultaneous", (None, "bonferroni", "working_hotelling", "scheffe")
    )
    if simultaneous is not None and interval is None:
        raise ValueError('`simultaneous` needs interval="confidence" or interval="prediction".')
    if simultaneous == "working_hotelling" and interval == "prediction":
        raise ValueError(
            "The Working-Hotelling band is for the mean response. For new observations, pass "
            'simultaneous="scheffe" or "bonferroni".'
        )


def _with_offset(fit: Fit, new: Any, given: Any, batch: tuple[int, ...] | None = None) -> Rows:
    """New rows with their offset: that of the formula's terms, plus the `given` one."""
    layout, batch = fit._layout, fit._like.shape if batch is None else batch
    X = fit._new_rows(new, batch)
    has_terms = bool(getattr(layout.encode, "offsets", ()))
    from_terms = has_terms and is_labelled(new)
    if (needed := layout.offset_vector or has_terms > from_terms) != (given is not None):
        raise ValueError(
            "This fit has an offset. Pass that of the new rows as `offset`, or 0 to leave it out."
            if needed
            else "`offset` cannot be given here: this fit has none, or reads it from `new`."
        )
    parts = [layout.encode.offset(new)] if from_terms else []
    parts = [to_host(part) if is_numpy(X) else part for part in parts] + ([given] if needed else [])
    parts = [arrays.new_vector(part, "offset", X, batch) for part in parts]
    return Rows(X, None, offset=functools.reduce(operator.add, parts) if parts else None)


class _Request(NamedTuple):
    """The options of one call of `predict`, checked."""

    tail: Array
    weights: Any
    options: dict[str, Any]
    """`interval` and `simultaneous`."""
    notes: list[str]
    """Gathers what to warn of."""

    def weighted(self, rows: Rows, batch: tuple[int, ...]) -> Rows:
        if self.weights is None:
            return rows
        return rows._replace(weights=arrays.new_weights(self.weights, rows.X, batch))

    def at_rows(self, rows: Rows, estimate: Estimate) -> list[Array]:
        """The parts of a `Prediction`, in which every member predicts every row."""
        rows = self.weighted(rows, estimate.batch)
        limits, known = prediction.predict(estimate, rows, self.tail, **self.options)
        if known is not None and (backend := backend_of(known)).is_concrete(known):
            self.notes.extend(not_estimable(backend.to_numpy(known)))
        return [part for part in limits if part is not None]

    def under_members(self, rows: Rows, codes: np.ndarray, estimate: Estimate) -> list[Array]:
        """The parts of a `Prediction`, with each row under the member that `codes` names."""
        xp, batch = backend_of(rows).xp, estimate.batch[:-1]
        if rows.axis != len(batch):
            raise ValueError(f"With `by`, `new` must have shape (m, k); received {rows.X.shape}.")
        rows = self.weighted(rows, batch)
        if (simultaneous := self.options["simultaneous"]) not in (None, "working_hotelling"):
            raise ValueError(
                f"simultaneous={simultaneous!r} is not available for rows of different groups or "
                "windows. Use 'working_hotelling', or a higher `level`."
            )

        def limits(some: Rows, part: Estimate) -> tuple[Array, ...]:
            found, known = prediction.predict(part, some, self.tail, **self.options)
            xp, mean = backend_of(part).xp, found.mean
            lacking = xp.zeros_like(mean) if known is None else xp.astype(~known, mean.dtype)
            return tuple(xp.broadcast_arrays(lacking, *(v for v in found if v is not None)))

        def for_each_row(values: Array) -> Array:
            shape = (*values.shape[:-1], len(codes))
            return arrays.with_axes(xp.broadcast_to(values, shape), rows.axis + 1)

        weights, offset = tree_map(for_each_row, (rows.weights, rows.offset))
        rows = Rows(rows.X, None, weights, None, offset)
        lacking, *parts = at_members(limits, rows, codes, estimate)
        if backend_of(lacking).is_concrete(lacking):
            self.notes.extend(not_estimable(on_host(lacking) != 1))
        return parts


def _at_partition(fit: Fit, request: _Request, new: Any) -> list[Array]:
    if not is_labelled(new) and fit._template is not None:
        new = beside(new, "new", fit._template, constant=True)
    parts = request.at_rows(_with_offset(fit, new, None), fit._estimate)
    return [as_block(part, fit._template) for part in parts]


def _check_lazy(new: Any, k: int, weights: Any, simultaneous: str | None) -> None:
    """Refuse what cannot be done a partition at a time."""
    if simultaneous not in (None, "working_hotelling"):
        raise ValueError(
            f"simultaneous={simultaneous!r} depends on the number of rows, so they must "
            "be in memory. Pass `new.compute()`, or use 'working_hotelling'."
        )
    if not isinstance(weights, numbers.Real | None):
        raise TypeError("For rows in Dask, `weights` must be one number.")
    if graphs.is_array(new) and new.ndim != 2 and (new.ndim, k) != (1, 1):
        raise ValueError(f"In Dask, `new` must have shape (m, k); received {new.shape}.")


def _new_groups(members: Members | None, new: Any, by: Any) -> Any:
    """What labels the groups of new rows, or None if every member is to predict every row."""
    grouped = members is not None and members.windows is None and new is not None
    if by is not None and not grouped:
        raise ValueError("`by` goes with `new` rows, for a fit of regx.ols with `by`.")
    if grouped and graphs.is_dask(new):
        raise ValueError("For a fit with `by`, `new` must be in memory. Pass `new.compute()`.")
    if by is None and members is not None and grouped and is_frame(new):
        return list(members.columns) or None
    return by


def _group_codes(groups: Any, new: Any, by: Any, m: int, notes: list[str]) -> np.ndarray:
    """Each new row's position among the fitted `groups`, or -1."""
    parts = read_labels(Frame(new if is_frame(new) else {"": np.empty(m)}, "new"), by, "by")
    if len(parts) != groups.nlevels or any(part.levels is None for part in parts):
        raise ValueError(
            f"`by` must give the new rows a fixed label for each of {list(groups.names)}."
        )
    codes = positions_in(groups, parts)
    if len(unknown := np.flatnonzero(codes < 0)):
        notes.append(
            f"{len(unknown):,} of {m:,} predictions are NaN (the first is row {unknown[0]}), "
            "because their groups are missing or were not fitted."
        )
    return codes


def _result(
    fit: Fit, parts: Sequence[Array], request: _Request, origin: Any, members: Members | None
) -> Prediction:
    warn(request.notes)
    mean, std_err, lower, upper = hand_back((*parts, None, None)[:4], fit._template)
    return Prediction(mean, std_err, lower, upper, origin, fit._layout.responses, members)


def forecast(fit: Fit, interval: Any, level: Any) -> Prediction:
    """`Fit.forecast`."""
    check_interval(interval, None)
    if fit._members is None or fit._members.windows is None:
        raise ValueError("`forecast` needs a fit of regx.rolling. For other fits, use `predict`.")
    fit, (level,) = fit._meet(level=level)
    rows, codes = fit._source.with_members(previous=True)
    if rows.complete is not None:  # A row that was dropped is predicted with weight 1.
        rows = rows._replace(weights=backend_of(rows).xp.where(rows.complete, rows.weights, 1.0))
    options = {"interval": interval, "simultaneous": None}
    request = _Request(arrays.tail_of(level, fit._like), None, options, [])
    parts = request.under_members(rows, codes, fit._estimate)
    return _result(fit, parts, request, fit._origin, None)


def predict(
    fit: Fit,
    new: Any,
    interval: Any,
    level: Any,
    weights: Any,
    offset: Any,
    absorb: Any,
    by: Any,
    simultaneous: Any,
) -> Prediction:
    """`Fit.predict`."""
    check_interval(interval, simultaneous)
    if absorb is not None and fit._members is not None:
        raise ValueError("`absorb` cannot be given here: this fit has no absorbed effects.")
    by, in_dask = _new_groups(fit._members, new, by), graphs.is_dask(new)
    if in_dask or (new is None and fit._source.is_lazy):
        _check_lazy(new, len(fit._layout.names), weights, simultaneous)
        if in_dask and on_host(aliased(fit._estimate.solution)).any():
            warn([f"Some predictions may be NaN. {NOT_ESTIMABLE}"])
    elif is_tracked(fit._template, new=new):
        fit = hand_back(fit, fit._template)
    if offset is not None and (new is None or in_dask):
        raise ValueError("`offset` goes with `new` rows that are in memory.")
    weights, offset = row_vector(weights, new, "weights"), row_vector(offset, new, "offset")
    fit, (level, weights, offset) = fit._meet(level=level, weights=weights, offset=offset)
    options = {"interval": interval, "simultaneous": simultaneous}
    request = _Request(arrays.tail_of(level, fit._like), weights, options, [])
    estimate, members, count = fit._estimate, fit._members, 2 if interval is None else 4
    origin = fit._origin if new is None else None

    at: Statistic[Sequence[Array]] = request.at_rows
    if fit._absorbed is not None or absorb is not None:
        if in_dask:
            raise TypeError("With absorbed effects, `new` must be in memory. Pass `new.compute()`.")

        def at(rows: Rows, _: Estimate) -> list[Array]:
            tail, notes = request.tail, request.notes
            return effects.predict(fit, new, absorb, weights, tail, options, notes, rows)

    parts: Sequence[Array]
    if new is None and members is not None:
        parts, members = request.under_members(*fit._source.with_members(), estimate), None
    elif new is None:
        parts = fit._source.map(at, estimate, fit._template, count)
    elif by is not None:
        rows = to_device(_with_offset(fit, new, offset, estimate.batch[:-1]), fit._like)
        codes = _group_codes(fit.groups, new, by, rows.X.shape[-2], request.notes)
        parts, members = request.under_members(rows, codes, estimate), None
        origin = RowOrigin(index_of(new), None)
    elif in_dask:
        pieces = split(new)
        sizes = new.chunks[0] if graphs.is_array(new) else [math.nan] * len(pieces)
        task = functools.partial(_at_partition, fit if members else fit._for_new_rows(), request)
        parts = graphs.assemble(task, pieces, sizes, empty_block(estimate, fit._template), count)
    else:
        parts = at(_with_offset(fit, new, offset), estimate)
        if (index := index_of(new)) is not None and len(index) == parts[0].shape[-1]:
            origin = RowOrigin(index, None)
    return _result(fit, parts, request, origin, members)
