"""The model frame: each variable's value in every row, and which rows are complete."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import EVERY_ROW, Column, RowIndex
from .._inputs.conversion import refuse_sparse
from .._inputs.frames import Frame, index_of, is_frame, is_labelled
from .evaluate import Expression

Named = tuple[str, Column]
"""A response and its name, which is empty if it has none."""


class Arguments(NamedTuple):
    """A table, and other columns in the order of its rows."""

    table: Frame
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


def gather(X: Any, y: Any, weights: Any, extra: Mapping[str, Any] | None) -> Arguments:
    """Line up a formula's data, or X and y, with weights and extra vectors."""
    for name, values in {"X": X, "y": y, "weights": weights, **(extra or {})}.items():
        refuse_sparse(values, name)
    if isinstance(X, str):
        table, responses = Frame(y, "data"), []
    else:
        table = _predictors(X)
        responses = _responses(table, y)

    def vector(values: Any, what: str) -> Column:
        return table.column(values) if isinstance(values, str) else table.beside(values, what)

    return Arguments(
        table,
        responses,
        not is_labelled(y) and np.ndim(y) == 2 and np.shape(y)[1] > 1,
        None if weights is None else vector(weights, "weights"),
        {key: vector(values, key) for key, values in (extra or {}).items() if values is not None},
    )


def _predictors(X: Any) -> Frame:
    if is_frame(X):
        return Frame(X, "X")
    if is_labelled(X):
        return Frame({_name(X) or "x1": X}, "X")
    array = np.asanyarray(X)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"Beside a frame or a series, X must have shape (n,) or (n, k); received {array.shape}."
            " For a batch of designs, pass every input as an array."
        )
    return Frame(array if array.ndim == 2 else array[:, None], "X")


def _responses(table: Frame, y: Any) -> list[Named]:
    if y is None or isinstance(y, str):
        raise TypeError(
            f"y must be a series, a frame or an array; received {y!r}. To name the response among "
            'the columns of a frame, write a formula: ols("y ~ .", data).'
        )
    if is_frame(y):
        given = Frame(y, "y")
        if given.rows != table.rows or not given.names:
            raise ValueError(
                f"y must have a column or more, with the {table.rows} rows of X; received shape "
                f"{given.rows, len(given.names)}."
            )
        if isinstance(y, Mapping):
            return [(str(name), table.beside(values, "y")) for name, values in y.items()]
        if index_of(y) is not None:
            given = Frame(table.aligned(y, "y"), "y")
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


Gaps = dict[str, np.ndarray]
"""For each input that lacks values, the rows where it does."""


class NoCompleteRows(ValueError):
    """Every row lacks a value."""


class ModelFrame(NamedTuple):
    """The value of each expression in all `total` rows, and the rows that lack nothing."""

    values: list[Column]
    rows: RowIndex
    total: int


def for_predicting(
    expressions: Sequence[Expression], columns: Mapping[str, Column], total: int
) -> ModelFrame:
    """The expressions in new rows, whatever those hold."""
    gaps = _gaps(_required(expressions, columns))
    rows = _complete(gaps)
    values = [expression.apply(columns, rows, total) for expression in expressions]
    return ModelFrame(values, _complete(gaps | _computed_gaps(expressions, values)), total)


def for_fitting(
    given: Arguments,
    expressions: Sequence[Expression],
    columns: Mapping[str, Column],
    missing: str,
    *,
    learning: bool,
) -> ModelFrame:
    """The expressions in rows to be fitted, of which the complete ones must be finite.

    Incomplete rows are set aside first, so that transforms learn from the rows of the fit.
    """
    total, beside = given.table.rows, given.beside
    gaps = _gaps(_required(expressions, columns) | beside)
    rows = _allowed(gaps, missing, may_be_none=not learning)
    step = Expression.learn if learning else Expression.apply
    values = [step(expression, columns, rows, total) for expression in expressions]
    if computed := _computed_gaps(expressions, values):
        rows = _allowed(gaps | computed, missing, may_be_none=not learning)
    for expression, column in zip(expressions, values, strict=True):
        name, used, source, _ = expression.variable
        if source is None:
            _refuse_nonfinite(column, f"Column {used[0]!r}", rows, {})
        else:
            _refuse_nonfinite(column, name, rows, {n: columns[n] for n in used})
    for what, column in beside.items():
        _refuse_nonfinite(column, what, rows, {})
    return ModelFrame(values, rows, total)


def _required(
    expressions: Sequence[Expression], columns: Mapping[str, Column]
) -> dict[str, Column]:
    names = (name for e in expressions if not e.fills_gaps for name in e.variable.columns)
    return {f"column {name!r}": columns[name] for name in names}


def _computed_gaps(expressions: Sequence[Expression], values: Sequence[Column]) -> Gaps:
    """Gaps such as the first row of a lag. Any other NaN from complete inputs is a fault."""
    return _gaps(
        {
            e.variable.name: column
            for e, column in zip(expressions, values, strict=True)
            if e.variable.source and (e.uses_neighbours or e.fills_gaps or column.is_coded)
        }
    )


def _gaps(columns: Mapping[str, Column]) -> Gaps:
    return {name: mask for name, c in columns.items() if (mask := c.gaps()) is not None}


def _complete(gaps: Gaps) -> RowIndex:
    return ~np.logical_or.reduce(list(gaps.values())) if gaps else EVERY_ROW


def _allowed(gaps: Gaps, missing: str, *, may_be_none: bool) -> RowIndex:
    """The complete rows, if the others may be dropped."""
    rows = _complete(gaps)
    if not isinstance(rows, np.ndarray) or (missing != "raise" and (may_be_none or rows.any())):
        return rows
    name, mask = max(gaps.items(), key=lambda item: np.count_nonzero(item[1]))
    cause = f"{name} lacks a value in {np.count_nonzero(mask):,} of {len(mask):,} rows"
    if missing != "raise":
        raise NoCompleteRows(
            f"No row is complete: {cause}. Leave it out of the model, or fill it in."
        )
    raise ValueError(
        f"Values are missing: {cause}, first in row {np.argmax(mask)}. Fill them in, or pass "
        'missing="drop" to leave those rows out.'
    )


def _refuse_nonfinite(
    column: Column, what: str, rows: RowIndex, inputs: Mapping[str, Column]
) -> None:
    """Raise if a complete row holds inf or NaN, quoting the `inputs` it was computed from."""
    if column.values.dtype.kind != "f" or (finite := np.isfinite(column.values)).all():
        return
    bad = ~(finite if finite.ndim == 1 else finite.all(axis=1))
    if isinstance(rows, np.ndarray):
        bad &= rows
    if not bad.any():
        return
    row = int(np.argmax(bad))
    value = np.ravel(column.values[row])[np.argmin(finite[row])]
    given = [f"{n} is {c.values[row]:g}" for n, c in inputs.items() if c.kind == "number"]
    raise ValueError(
        f"{what} is {'NaN' if np.isnan(value) else 'infinite'} in row {row}"
        f"{', where ' + ' and '.join(given) if given else ''} (not finite in "
        f"{np.count_nonzero(bad):,} of {len(bad):,} rows). Correct or remove those rows"
        f"{', or change the term' if inputs else ''}."
    )
