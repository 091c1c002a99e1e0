"""The model frame: each variable's value in every row, and which rows are complete."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import EVERY_ROW, Column, RowIndex, gaps_of, size_of, union
from .._inputs.frames import Frame
from .arguments import Inputs, Named
from .evaluate import Expression
from .parse import Variable
from .values import Reach

Gaps = dict[str, np.ndarray]
"""For each input that lacks values, the rows where it does."""


class NoCompleteRows(ValueError):
    """Every row lacks a value of one of the `expressions`."""

    def __init__(self, message: str, expressions: Sequence[Expression] = ()) -> None:
        super().__init__(message)
        self.expressions = expressions


class ModelFrame(NamedTuple):
    """The value of each variable in all `total` rows, and the rows that lack nothing."""

    values: dict[Variable, Column]
    rows: RowIndex
    total: int

    def named(self, expressions: Sequence[Expression]) -> list[Named]:
        return [(e.variable.name, self.values[e.variable]) for e in expressions]


def read_columns(frame: Frame, expressions: Sequence[Expression]) -> dict[str, Column]:
    """The columns that the expressions use, in order of first use."""
    for key, names in (item for expression in expressions for item in expression.panel.items()):
        if lacking := [name for name in names if not frame.has(name)]:
            raise ValueError(
                f"`lag` follows the fit's `{key}`, so {frame.what} needs those labels too. Add "
                f"them as the column {lacking[0]!r}."
            )
    used = dict.fromkeys(name for expression in expressions for name in expression.columns)
    return {name: frame.column(name) for name in used}


def depends_on_other_rows(name: str) -> ValueError:
    return ValueError(
        f"{name} depends on other rows, as far as regx can tell, so it cannot be computed for new "
        "rows. Make it a column of the data, or use center, scale, poly or lag."
    )


def for_predicting(
    frame: Frame, expressions: Sequence[Expression], columns: Mapping[str, Column]
) -> ModelFrame:
    """The expressions in new rows, whatever those hold."""
    for expression in expressions:
        if expression.reach == Reach.ALL:
            raise depends_on_other_rows(expression.variable.name)
        if expression.withheld:
            raise ValueError(
                f"{expression.variable.name} needs values that may be rows of the data, and "
                "`without_rows()` removed them. Predict with the whole fit, or make the term a "
                "column of the data before you fit."
            )
    values = _evaluate(frame, expressions, columns, {}, learning=False)
    return ModelFrame(values, _complete(_gaps(values)), frame.rows)


def for_fitting(
    given: Inputs,
    expressions: Sequence[Expression],
    columns: Mapping[str, Column],
    responses: Sequence[Variable],
    missing: str | None,
    *,
    learning: bool,
) -> ModelFrame:
    """The expressions in rows to be fitted, of which the complete ones must be finite.

    A term is missing where its value is. The columns beside the terms count too. If `missing` is
    "drop", a row needs only one of the responses: these variables, or else the given y.
    """
    frame, beside = given.frame, given.beside
    outside = _gaps(beside)
    values = _evaluate(frame, expressions, columns, outside, learning=learning)
    gaps = outside | _true_gaps(expressions, values, columns)
    optional: Gaps = {}
    if missing == "drop" and len(names := [*map(_called, responses)] or given.response_keys) > 1:
        optional = {name: gaps.pop(name) for name in dict.fromkeys(names) if name in gaps}
        if len(optional) == len(set(names)):
            gaps["every response"] = np.logical_and.reduce(list(optional.values()))
    rows = _allowed(gaps, missing, expressions, may_be_none=not learning)
    if learning and isinstance(rows, np.ndarray):
        # Transforms learn from the rows of the fit.
        again = [e for e in expressions if e.memory and not e.sees_every_row]
        values |= {e.variable: _on_rows(e, frame, columns, rows, learning=True) for e in again}
        gaps |= _true_gaps(again, values, columns)
        rows = _allowed({k: v for k, v in gaps.items() if k not in optional}, missing, expressions)
    for variable, column in values.items():
        what = variable.name if variable.source else f"Column {variable.columns[0]!r}"
        inputs = {name: columns[name] for name in variable.columns if variable.source}
        _refuse_nonfinite(column, what, rows, optional.get(_called(variable)), inputs)
    for what, column in beside.items():
        _refuse_nonfinite(column, what, rows, optional.get(what), {})
    return ModelFrame(values, rows, frame.rows)


def _evaluate(
    frame: Frame,
    expressions: Sequence[Expression],
    columns: Mapping[str, Column],
    outside: Gaps,
    *,
    learning: bool,
) -> dict[Variable, Column]:
    values = {}
    for e in expressions:
        try:
            values[e.variable] = e.evaluate(columns, frame.index, frame.rows, learning=learning)
        except ValueError:
            # What is wrong with a row that will be dropped does not matter.
            rows = _complete(outside | _gaps(columns))
            lacking = gaps_of(columns[name] for name in e.columns)
            if not frame.rows or (lacking is not None and lacking.all()):
                values[e.variable] = Column.missing(frame.rows)
            elif isinstance(rows, np.ndarray) and all(map(_is_strict, expressions)):
                values[e.variable] = _on_rows(e, frame, columns, rows, learning=learning)
            else:
                raise
    return values


def _is_strict(expression: Expression) -> bool:
    """Whether it is sure to be missing in a row that lacks any of its inputs."""
    return not (expression.sees_every_row or {"ifelse", "where"} & expression.words)


def _on_rows(
    expression: Expression,
    frame: Frame,
    columns: Mapping[str, Column],
    rows: np.ndarray,
    *,
    learning: bool,
) -> Column:
    """An expression that sees only the chosen rows. In the others, it is missing."""
    if not rows.any():
        return Column.missing(frame.rows)
    if learning:
        expression.memory = {}
    chosen = {name: columns[name].take(rows) for name in expression.columns}
    index = None if frame.index is None else frame.index[rows]
    result = expression.evaluate(chosen, index, size_of(rows, frame.rows), learning=learning)
    return result.spread(rows)._replace(contrasts=result.contrasts)


def _called(variable: Variable) -> str:
    return variable.name if variable.source else f"column {variable.columns[0]!r}"


def _true_gaps(
    expressions: Sequence[Expression],
    values: Mapping[Variable, Column],
    columns: Mapping[str, Column],
) -> Gaps:
    """Where terms are missing. NaN that arithmetic makes of complete inputs is a fault instead."""
    found = {}
    for expression in expressions:
        variable, column = expression.variable, values[expression.variable]
        if (gaps := column.gaps()) is None:
            continue
        if variable.source and not (column.is_coded or expression.makes_gaps):
            inputs = gaps_of(columns[name] for name in variable.columns)
            gaps = None if inputs is None else gaps & inputs
        if gaps is not None and gaps.any():
            found[_called(variable)] = gaps
    return found


def _gaps(columns: Mapping[Any, Column]) -> Gaps:
    return {name: mask for name, c in columns.items() if (mask := c.gaps()) is not None}


def _complete(gaps: Gaps) -> RowIndex:
    lacking = union(*gaps.values())
    return EVERY_ROW if lacking is None else ~lacking


def _allowed(
    gaps: Gaps, missing: str | None, expressions: Sequence[Expression], *, may_be_none: bool = False
) -> RowIndex:
    """The complete rows, if the others may be dropped."""
    rows = _complete(gaps)
    if not isinstance(rows, np.ndarray) or (missing != "raise" and (may_be_none or rows.any())):
        return rows
    name, mask = max(gaps.items(), key=lambda item: np.count_nonzero(item[1]))
    cause = f"{name} lacks a value in {np.count_nonzero(mask):,} of {len(mask):,} rows"
    if missing == "raise":
        raise ValueError(
            f"Values are missing: {cause}, first in row {np.argmax(mask)}. Fill them in, or pass "
            'missing="drop" to leave those rows out.'
        )
    message = f"No row is complete: {cause}. Leave it out of the model, or fill it in."
    raise NoCompleteRows(message, expressions)


def _refuse_nonfinite(
    column: Column, what: str, rows: RowIndex, gaps: np.ndarray | None, inputs: Mapping[str, Column]
) -> None:
    """Raise for inf or NaN in the `rows`, apart from the `gaps`, and quote the `inputs` there."""
    if column.is_coded or column.is_traced:
        return
    values = column.on_host().values
    if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
        return
    bad = ~(finite if finite.ndim == 1 else finite.all(axis=1))
    if isinstance(rows, np.ndarray):
        bad &= rows
    if gaps is not None:
        bad &= ~gaps
    if not bad.any():
        return
    row = int(np.argmax(bad))
    value = np.ravel(values[row])[np.argmin(finite[row])]
    given = [
        f"{name} is {c.on_host().values[row]:g}"
        for name, c in inputs.items()
        if c.kind == "number" and c.values.ndim == 1
    ]
    raise ValueError(
        f"{what} is {'NaN' if np.isnan(value) else 'infinite'} in row {row}"
        f"{', where ' + ' and '.join(given) if given else ''} (not finite in "
        f"{np.count_nonzero(bad):,} of {len(bad):,} rows). Correct or remove those rows"
        f"{', or change the term' if inputs else ''}."
    )
