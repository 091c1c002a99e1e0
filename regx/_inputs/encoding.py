"""What a model learned from its data about turning rows into predictors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from regx._inputs import designs, samples
from regx._inputs.columns import EVERY_ROW, Column, Kind, Rows
from regx._inputs.designs import Block
from regx._inputs.expressions import Expression
from regx._inputs.factors import Coding, Factor, Numeric, find_factor, with_contrasts
from regx._inputs.formulas import Formula
from regx._inputs.tables import Table, index_of, is_frame
from regx._inputs.text import refuse_disguised

_CONTENT = {"number": "numbers", "boolean": "numbers", "time": "dates or durations", "text": "text"}


@dataclass(frozen=True, eq=False)
class Encoding:
    """Levels, contrasts and transforms' state. Called on a frame, it gives (m, k) predictors."""

    predictors: tuple[Expression, ...]
    responses: tuple[Expression, ...]
    codings: tuple[Coding, ...]
    blocks: tuple[Block, ...]
    kinds: Mapping[str, Kind]
    """What each column held when the model was fitted."""
    dtype: type[np.floating]

    def __call__(self, new: Any) -> np.ndarray:
        table = Table(self._as_frame(new), "new")
        columns = self.read(table, self.predictors)
        sample = samples.evaluate(self.predictors, columns, {}, table.rows, learning=False)
        design = self.design(sample.values, sample.rows, EVERY_ROW, table.rows, self.dtype)
        usable = np.isfinite(design).all(axis=1)
        if sample.rows is not EVERY_ROW:
            usable &= sample.rows
        design[~usable] = np.nan
        return design

    @property
    def learned(self) -> dict[str, str]:
        """The variables that other rows would have encoded differently, each with the reason.

        The reason is "levels" (found in the rows, not declared), "state" (such as the mean in
        `center(x)`) or "rows" (the value depends on other rows, as in `lag(x)`).
        """
        reasons = {
            c.name: "levels" for c in self.codings if isinstance(c, Factor) and not c.declared
        }
        for expression in (*self.predictors, *self.responses):
            if expression.uses_neighbours or not expression.portable:
                reasons[expression.variable.name] = "rows"
            elif expression.memory:
                reasons[expression.variable.name] = "state"
        return reasons

    def read(self, table: Table, expressions: Sequence[Expression]) -> dict[str, Column]:
        """The columns that the expressions use, which must hold what they held at first."""
        columns = read_columns(table, expressions)
        for name, column in columns.items():
            was, now = _CONTENT.get(self.kinds[name]), _CONTENT.get(column.kind)
            gaps = column.gaps() if was and now and was != now else np.True_
            if table.rows and (gaps is None or not gaps.all()):
                if was != "text":
                    refuse_disguised(column, name)
                raise ValueError(
                    f"Column {name!r} held {was} when the model was fitted, but now holds {now}"
                    f"{self._levels_of(name)}. Convert it."
                )
        return columns

    def design(
        self,
        values: Sequence[Column],
        complete: Rows,
        wanted: Rows,
        count: int,
        dtype: type[np.floating],
    ) -> np.ndarray:
        """The `wanted` rows of the design, from the values of the predictors."""
        prepared = [c.prepare(x, complete) for c, x in zip(self.codings, values, strict=True)]
        return designs.fill(self.blocks, self.codings, prepared, wanted, count, dtype)

    def _levels_of(self, name: str) -> str:
        factors = (c for c in self.codings if isinstance(c, Factor) and c.name == name)
        return next((f", while its levels are such as {c.levels[0]!r}" for c in factors), "")

    def _as_frame(self, new: Any) -> Any:
        """A series is one row if it is indexed by the columns' names, or else the one column."""
        if is_frame(new):
            return new
        names = list(dict.fromkeys(n for e in self.predictors for n in e.variable.columns))
        if (index := index_of(new)) is not None and index.dtype.kind == "O" and names[0] in index:
            return new.to_dict()
        return {getattr(new, "name", None) or names[0]: new} if len(names) == 1 else new


def read_columns(table: Table, expressions: Sequence[Expression]) -> dict[str, Column]:
    names = dict.fromkeys(name for e in expressions for name in e.variable.columns)
    return {name: table.column(name) for name in names}


def learn_codings(
    formula: Formula,
    values: Sequence[Column],
    rows: Rows,
    *,
    keep_levels: bool,
    dtype: type[np.floating],
) -> tuple[tuple[Coding, ...], tuple[Block, ...]]:
    """How each predictor is coded, given its values, and the blocks that the terms make."""
    predictors = formula.predictors
    codings: list[Coding] = []
    for variable, column in zip(predictors, values, strict=True):
        # In a formula a boolean is a factor, as in R; in a plain X it is a column of 0 and 1.
        if column.is_coded or (column.kind == "boolean" and formula.responses):
            codings.append(find_factor(variable.name, column, rows, keep_levels=keep_levels))
        else:
            codings.append(Numeric(variable.name, *column.values.shape[1:]))
    position = {variable: j for j, variable in enumerate(predictors)}
    terms = [[position[variable] for variable in term] for term in formula.terms]
    blocks = designs.plan(terms, codings, formula.intercept)
    if values:
        # Before any matrix of contrasts, which is as large as the design for an ID.
        designs.refuse_oversized(blocks, codings, len(values[0].values), dtype)
    for j, (coding, column) in enumerate(zip(codings, values, strict=True)):
        if isinstance(coding, Factor) and column.contrasts is not None:
            codings[j] = with_contrasts(coding, column.contrasts)
    return tuple(codings), blocks
