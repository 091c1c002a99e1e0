"""A model's variables in every row of a table, and which rows are complete."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regx._inputs.columns import EVERY_ROW, Column, Rows
from regx._inputs.expressions import Expression


class Sample(NamedTuple):
    """The value of each expression, and the rows in which nothing is missing."""

    values: list[Column]
    rows: Rows
    gaps: dict[str, np.ndarray]
    """For each input that lacks values, the rows where it does."""


def evaluate(
    expressions: Sequence[Expression],
    columns: Mapping[str, Column],
    others: Mapping[str, Column],
    count: int,
    *,
    learning: bool,
) -> Sample:
    """Evaluate the expressions on the rows that are complete in `columns` and in `others`."""
    required = {n for e in expressions if not e.fills_gaps for n in e.variable.columns}
    inputs = {f"column {name!r}": c for name, c in columns.items() if name in required}
    gaps = _gaps({**inputs, **others})
    rows = _complete(gaps)
    if learning and gaps and not np.any(rows):
        return Sample([], rows, gaps)
    step = Expression.learn if learning else Expression.apply
    values = [step(expression, columns, rows, count) for expression in expressions]
    # Elsewhere a NaN from complete inputs, such as the log of a negative, is a fault and no gap.
    gaps |= _gaps(
        {
            e.variable.name: column
            for e, column in zip(expressions, values, strict=True)
            if e.variable.source and (e.uses_neighbours or e.fills_gaps or column.is_coded)
        }
    )
    return Sample(values, _complete(gaps), gaps)


def refuse_gaps(sample: Sample, missing: str, *, allow_empty: bool) -> None:
    """Raise if rows are incomplete and `missing` is "raise", or if none is complete."""
    if not sample.gaps:
        return
    name, mask = max(sample.gaps.items(), key=lambda item: np.count_nonzero(item[1]))
    share = f"{np.count_nonzero(mask):,} of {len(mask):,} rows"
    if missing == "raise":
        raise ValueError(
            f"Values are missing in {name}: in {share}, first in row {np.argmax(mask)}. "
            'Fill them in, or pass missing="drop" to leave those rows out.'
        )
    if not allow_empty and not np.any(sample.rows):
        raise ValueError(f"No row is complete: {name} lacks a value in {share}.")


def refuse_nonfinite(
    column: Column, what: str, rows: Rows, inputs: Mapping[str, Column] | None = None
) -> None:
    """Raise if a complete row holds inf or NaN, quoting the `inputs` it was computed from."""
    if column.values.dtype.kind != "f" or (finite := np.isfinite(column.values)).all():
        return
    bad = ~(finite if finite.ndim == 1 else finite.all(axis=1))
    if rows is not EVERY_ROW:
        bad &= rows
    if not bad.any():
        return
    row = int(np.argmax(bad))
    value = np.ravel(column.values[row])[np.argmin(finite[row])]
    given = [f"{n} is {c.values[row]:g}" for n, c in (inputs or {}).items() if c.kind == "number"]
    raise ValueError(
        f"{what} is {'NaN' if np.isnan(value) else 'infinite'} in row {row}"
        f"{', where ' + ' and '.join(given) if given else ''} ({np.count_nonzero(bad):,} of "
        f"{len(bad):,} rows are not finite). Correct or remove those rows"
        f"{', or change the term' if inputs else ''}."
    )


def _gaps(columns: Mapping[str, Column]) -> dict[str, np.ndarray]:
    return {name: mask for name, c in columns.items() if (mask := c.gaps()) is not None}


def _complete(gaps: Mapping[str, np.ndarray]) -> Rows:
    return ~np.logical_or.reduce(list(gaps.values())) if gaps else EVERY_ROW
