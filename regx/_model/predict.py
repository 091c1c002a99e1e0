"""A fit's results for each row: of the rows that it was fitted to, or of new ones."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of, is_numpy
from .._formula.encoding import numeric_encoding
from .._formula.operators import to_numbers
from .._inference import prediction
from .._inference.estimate import Estimate
from .._inputs import arrays
from .._inputs.conversion import beside, is_tracked
from .._inputs.frames import Frame, RowOrigin, index_of, is_frame, is_labelled
from .._inputs.layout import Layout
from .._inputs.placement import hand_back, is_cheap_on_host, to_host
from .._report.frames import on_host
from .._report.results import Prediction
from .._solve.rank import aliased
from .._solve.types import Rows
from .._sources import graphs
from .._sources.dask import Partitioned, as_block, split
from . import effects
from .warnings import NOT_ESTIMABLE, not_estimable, warn

if TYPE_CHECKING:
    from .fit import Fit


def _example(fit: Fit) -> Array:
    """A block of results for no rows, which tells Dask their form."""
    return as_block(np.empty((*fit._like.shape, 0), fit._like.dtype), fit._template)


def _of_rows(statistic: Callable[..., Array], estimate: Estimate, rows: Rows) -> list[Array]:
    return [estimate.for_each(statistic(rows, estimate.solution), 1)]


def by_row(fit: Fit, statistic: Callable[..., Array]) -> Array:
    """(..., n): `statistic(rows, solution)` for the fitted rows, lazily if they are in Dask."""
    function = functools.partial(_of_rows, statistic, fit._estimate)
    return fit._source.map(function, functools.partial(_example, fit))[0]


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


def new_rows(new: Any, layout: Layout, fit: Fit) -> Array:
    """(..., m, k): the predictors in `new`, in the fit's dtype, on its device or on the host."""
    like, template = fit._like, fit._template
    labelled = is_labelled(new)
    if labelled and layout.encode is None and not is_frame(new):
        index = index_of(new)
        if index is not None and any(name in index for name in layout.names):
            new = new.to_dict()  # A series that is indexed by the columns is one row.
    if labelled and layout.encode is not None:
        new = layout.encode(new)
    elif is_frame(new):
        new = _by_name(new, layout)
    if template is not None and is_numpy(like) and is_array_api_obj(new) and not labelled:
        new = beside(new, "new", template)
        new = to_host(new) if is_cheap_on_host((new,), single=True) else new
    else:
        new = beside(new, "new", like, constant=labelled)
    return arrays.arrange_new(new, len(layout.names), like.shape)


def row_vector(values: Any, new: Any, name: str) -> Any:
    """The new rows' weights or offset, by a column's name or in the order of a frame's index."""
    if isinstance(values, str):
        if not is_frame(new):
            raise TypeError(f"`{name}` can name a column only if `new` is a frame: {values!r}.")
        return to_numbers(Frame(new, "new").column(values), values)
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


def _with_offset(fit: Fit, new: Any, given: Any) -> Rows:
    """New rows with their offset: that of the formula's terms, plus the `given` one."""
    X, layout = fit._new_rows(new), fit._layout
    has_terms = bool(getattr(layout.encode, "offsets", ()))
    from_terms = has_terms and is_labelled(new)
    if (needed := layout.offset_vector or has_terms > from_terms) != (given is not None):
        raise ValueError(
            "This fit has an offset. Pass that of the new rows as `offset`, or 0 to leave it out."
            if needed
            else "`offset` cannot be given here: this fit has none, or reads it from `new`."
        )
    parts = ([layout.encode.offset(new)] if from_terms else []) + ([given] if needed else [])
    parts = [arrays.new_vector(part, "offset", X, fit._like.shape) for part in parts]
    return Rows(X, None, offset=functools.reduce(operator.add, parts) if parts else None)


def _at_rows(
    estimate: Estimate,
    tail: Array,
    weights: Any,
    options: dict[str, Any],
    notes: list[str],
    rows: Rows,
) -> list[Array]:
    if weights is not None:
        rows = rows._replace(weights=arrays.new_weights(weights, rows.X, estimate.batch))
    limits, known = prediction.predict(estimate, rows, tail, **options)
    if known is not None and (backend := backend_of(known)).is_concrete(known):
        notes += not_estimable(backend.to_numpy(known))
    return [part for part in limits if part is not None]


def _at_partition(fit: Fit, at: Callable[[Rows], list[Array]], new: Any) -> list[Array]:
    if not is_labelled(new) and fit._template is not None:
        new = beside(new, "new", fit._template, constant=True)
    return [as_block(part, fit._template) for part in at(_with_offset(fit, new, None))]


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


def predict(
    fit: Fit,
    new: Any,
    interval: Any,
    level: Any,
    weights: Any,
    offset: Any,
    absorb: Any,
    simultaneous: Any,
) -> Prediction:
    """`Fit.predict`."""
    check_interval(interval, simultaneous)
    layout, origin, count = fit._layout, None, 2 if interval is None else 4
    notes: list[str] = []
    if graphs.is_dask(new) or (new is None and isinstance(fit._source, Partitioned)):
        _check_lazy(new, len(layout.names), weights, simultaneous)
        if new is not None and on_host(aliased(fit._estimate.solution)).any():
            warn([f"Some predictions may be NaN. {NOT_ESTIMABLE}"])
    elif is_tracked(fit._template, new=new):
        fit = hand_back(fit, fit._template)
    if offset is not None and (new is None or graphs.is_dask(new)):
        raise ValueError("`offset` goes with `new` rows that are in memory.")
    weights, offset = row_vector(weights, new, "weights"), row_vector(offset, new, "offset")
    fit, (level, weights, offset) = fit._meet(level=level, weights=weights, offset=offset)
    options = {"interval": interval, "simultaneous": simultaneous}
    tail = arrays.tail_of(level, fit._like)
    at = functools.partial(_at_rows, fit._estimate, tail, weights, options, notes)
    if fit._absorbed is not None or absorb is not None:
        if graphs.is_dask(new):
            raise TypeError("With absorbed effects, `new` must be in memory. Pass `new.compute()`.")
        at = functools.partial(effects.predict, fit, new, absorb, weights, tail, options, notes)
    if new is None:
        parts, origin = fit._source.map(at, functools.partial(_example, fit), count), fit._origin
    elif graphs.is_dask(new):
        pieces = split(new)
        rows = new.chunks[0] if graphs.is_array(new) else [math.nan] * len(pieces)
        task = functools.partial(_at_partition, fit.without_rows(), at)
        parts = graphs.assemble(task, pieces, rows, [_example(fit)] * count)
    else:
        parts = at(_with_offset(fit, new, offset))
        if (index := index_of(new)) is not None and len(index) == parts[0].shape[-1]:
            origin = RowOrigin(index, None)
    warn(notes)
    mean, std_err, lower, upper = hand_back((*parts, None, None)[:4], fit._template)
    return Prediction(mean, std_err, lower, upper, origin, layout.responses)
