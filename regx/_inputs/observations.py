"""The arguments of a fit, lined up row by row: a table, and the vectors given beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .columns import Column
from .conversion import refuse_sparse
from .tables import Table, index_of, is_frame, is_labelled

Named = tuple[str, Column]
"""A response and its name, which is empty if it has none."""


class Observations(NamedTuple):
    """A table, and other columns in the order of its rows."""

    table: Table
    responses: list[Named]
    """Those given as y. A formula's are computed from the table instead."""
    stacked: bool
    """Whether y has an axis of responses even if there is only one."""
    weights: Column | None
    extra: dict[str, Column]

    @property
    def beside(self) -> dict[str, Column]:
        """The columns outside the table, by what errors call them."""
        several = len(self.responses) > 1
        responses = {
            f"y ({name!r})" if name else f"y[{j}]" if several else "y": column
            for j, (name, column) in enumerate(self.responses)
        }
        weights = {} if self.weights is None else {"weights": self.weights}
        return {**responses, **weights, **self.extra}


def gather(X: Any, y: Any, weights: Any, extra: Mapping[str, Any] | None) -> Observations:
    """Line up a formula's data, or X and y, with weights and extra vectors."""
    for name, values in {"X": X, "y": y, "weights": weights, **(extra or {})}.items():
        refuse_sparse(values, name)
    if isinstance(X, str):
        table, responses = Table(y, "data"), []
    else:
        table = _predictors(X)
        responses = _responses(table, y)

    def vector(values: Any, what: str) -> Column:
        return table.column(values) if isinstance(values, str) else table.beside(values, what)

    return Observations(
        table,
        responses,
        not is_labelled(y) and np.ndim(y) == 2 and np.shape(y)[1] > 1,
        None if weights is None else vector(weights, "weights"),
        {key: vector(values, key) for key, values in (extra or {}).items() if values is not None},
    )


def _predictors(X: Any) -> Table:
    if is_frame(X):
        return Table(X, "X")
    if is_labelled(X):
        return Table({_name(X) or "x1": X}, "X")
    array = np.asanyarray(X)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"Beside a frame or a series, X must have shape (n,) or (n, k); received {array.shape}."
            " For a batch of designs, pass every input as an array."
        )
    return Table(array if array.ndim == 2 else array[:, None], "X")


def _responses(table: Table, y: Any) -> list[Named]:
    if y is None or isinstance(y, str):
        raise TypeError(
            f"y must be a series, a frame or an array; received {y!r}. To name the response among "
            'the columns of a frame, write a formula: ols("y ~ .", data).'
        )
    if is_frame(y):
        given = Table(y, "y")
        if given.rows != table.rows or not given.names:
            raise ValueError(
                f"y must have a column or more, with the {table.rows} rows of X; received shape "
                f"{given.rows, len(given.names)}."
            )
        if isinstance(y, Mapping):
            return [(str(name), table.beside(values, "y")) for name, values in y.items()]
        if index_of(y) is not None:
            given = Table(table.aligned(y, "y"), "y")
        return [(name, given.column(name)) for name in given.names]
    if is_labelled(y) or np.ndim(y) < 2:
        return [(_name(y), table.beside(y, "y"))]
    y = np.asanyarray(y)
    if y.shape == (table.rows, 1):
        y = y.T
    if y.shape[1:] != (table.rows,) or not len(y):
        raise ValueError(
            f"y must have shape ({table.rows},), or (m, {table.rows}) for m responses; received "
            f"{y.shape}.{' Transpose it.' if y.shape[0] == table.rows else ''}"
        )
    return [("", table.beside(row, "y")) for row in y]


def _name(series: Any) -> str:
    name = getattr(series, "name", None)
    return "" if name is None else str(name)
