"""Slices through a fitted surface: one variable moves, and the others stay at typical values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._formula.contrasts import FactorCoding
from .._formula.encoding import Encoding, column_names
from .._inputs.columns import Column
from .._inputs.conversion import beside
from .._inputs.frames import Frame
from .._inputs.spelling import suggestion
from .._inputs.term_names import find_term
from .._report.frames import on_host
from .fit import Fit


class Slice(NamedTuple):
    """The variable that moves."""

    name: str
    values: np.ndarray
    """(n,): its value in each fitted row."""
    rows_at: Callable[[np.ndarray], Any]
    """The argument of `Fit.predict` that sets it to some values."""
    alone: bool
    """Whether the model has no other variable."""


def used_rows(fit: Fit) -> np.ndarray:
    """(n,): which rows have weight in a single fit."""
    rows = fit._rows()
    return np.ones(rows.y.shape, bool) if rows.weights is None else on_host(rows.weights) != 0


def position(name: Any, names: tuple[str, ...], argument: str) -> int:
    """Where a name is among `names`."""
    if (found := find_term(name, names)) is None:
        raise ValueError(
            f"`{argument}` names {name!r}, which the fit lacks. {suggestion(str(name), names)}"
        )
    return found


def _chosen(name: str | None, names: tuple[str, ...]) -> int:
    if name is None and len(names) != 1:
        raise ValueError(f"`along` must name the variable to plot against, one of {list(names)}.")
    return 0 if name is None else position(name, names, "along")


def _typical(column: Column, discrete: bool) -> Any:
    """The mean of numbers or dates, or else the commonest value."""
    if not (discrete or column.is_coded or column.kind == "boolean"):
        return column.original.mean() if column.kind == "time" else np.nanmean(column.values)
    values, first, counts = np.unique(column.values, return_index=True, return_counts=True)
    if column.kind == "time":
        return column.original[first[counts.argmax()]]
    value = values[counts.argmax()].item()
    if column.is_coded:
        return column.levels[value]
    return bool(value) if column.kind == "boolean" else value


def _through_frame(fit: Fit, encoding: Encoding, name: str | None, data: Any) -> Slice:
    table, used, positions = Frame(data, "data"), used_rows(fit), fit.row_positions
    if table.rows != len(positions) + fit._n_removed:
        raise ValueError(f"`data` must be the frame that was fitted; it has {table.rows} rows.")
    names = column_names(encoding.predictors)
    name = names[_chosen(name, names)]
    columns = {n: table.column(n).take(positions) for n in names}
    # Numbers that stand for levels, as in C(cylinders), have no mean that the fit would accept.
    coded = zip(encoding.predictors, encoding.codings, strict=True)
    discrete = {n for e, c in coded if isinstance(c, FactorCoding) for n in e.variable.columns}
    if columns[name].kind != "number" or name in discrete:
        raise ValueError(
            f"`along` must name a numeric variable, which {name!r} is not in this fit."
        )
    held = {n: _typical(c.take(used), n in discrete) for n, c in columns.items() if n != name}
    return Slice(name, columns[name].values, lambda x: {**held, name: x}, not held)


def slice_along(fit: Fit, name: str | None, data: Any) -> Slice:
    """The slice of a single fit along a variable of `data`, or along a column of the design."""
    layout = fit._layout
    if isinstance(encoding := layout.encode, Encoding):
        if data is not None:
            return _through_frame(fit, encoding, name, data)
        plain = all(e.variable.source is None for e in encoding.predictors)
        if not plain or layout.names != tuple(e.variable.name for e in encoding.predictors):
            raise ValueError(
                "This fit has factors, transforms or interactions, and does not keep the variables "
                "behind them. Pass the frame that was fitted as `data`."
            )
    j, X = _chosen(name, layout.names), on_host(fit._rows().X)
    centre, moves = X[used_rows(fit)].mean(axis=0), np.arange(X.shape[1]) == j

    def rows_at(x: np.ndarray) -> Any:
        return beside(np.where(moves, x[:, None], centre), "new", fit.coef, constant=True)

    return Slice(layout.names[j], X[:, j], rows_at, X.shape[1] == 1)
