"""A model's variables in every row of a table, and which rows are complete."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .columns import EVERY_ROW, Column, RowIndex
from .expressions import Expression
from .observations import Observations

Gaps = dict[str, np.ndarray]
"""For each input that lacks values, the rows where it does."""


class NoCompleteRows(ValueError):
    """Every row lacks a value."""


class Sample(NamedTuple):
    """The value of each expression in all `total` rows, and the rows that lack nothing."""

    values: list[Column]
    rows: RowIndex
    total: int


def for_predicting(
    expressions: Sequence[Expression], columns: Mapping[str, Column], total: int
) -> Sample:
    """The expressions in new rows, whatever those hold."""
    gaps = _gaps(_required(expressions, columns))
    rows = _complete(gaps)
    values = [expression.apply(columns, rows, total) for expression in expressions]
    return Sample(values, _complete(gaps | _computed_gaps(expressions, values)), total)


def for_fitting(
    given: Observations,
    expressions: Sequence[Expression],
    columns: Mapping[str, Column],
    missing: str,
    *,
    learning: bool,
) -> Sample:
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
    return Sample(values, rows, total)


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
