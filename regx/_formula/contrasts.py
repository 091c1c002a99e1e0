"""How one variable becomes columns of the design: as its numbers, or as a factor's contrasts."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import EVERY_ROW, Column, RowIndex, recode, to_labels
from .._inputs.spelling import listing
from .._inputs.text import refuse_disguised, refuse_doubtful
from .._stored import stored


class LevelError(ValueError):
    """A factor has a level that the model lacks, or too few levels."""


def used_levels(column: Column, rows: RowIndex = EVERY_ROW) -> list[Any]:
    """The levels that occur in the chosen rows, in their order."""
    used = np.zeros(len(column.levels) + 1, dtype=bool)
    used[column.values[rows]] = True
    return [column.levels[j] for j in np.flatnonzero(used[:-1]).tolist()]


def to_numbers(column: Column, name: str) -> np.ndarray:
    """The values of a column that must not be a factor."""
    if column.is_coded:
        refuse_disguised(column, name)
        content = "text" if column.kind == "text" else "categories"
        raise ValueError(
            f"{name!r} must hold numbers, but holds {content}: {listing(column.levels, 3)}. "
            "Convert it to numbers."
        )
    return column.values


@stored("NumericCoding")
class NumericCoding(NamedTuple):
    """A number in each row, or `basis` of them."""

    name: str
    basis: int | None = None

    def width(self, full: bool) -> int:
        return 1 if self.basis is None else self.basis

    def labels(self, full: bool) -> list[str]:
        if self.basis is None:
            return [self.name]
        return [f"{self.name}[{j + 1}]" for j in range(self.basis)]

    def prepare(self, column: Column, rows: RowIndex) -> np.ndarray:
        return to_numbers(column, self.name)

    def column(self, values: np.ndarray, j: int, full: bool) -> np.ndarray:
        return values if values.ndim == 1 else values[:, j]


@stored("FactorCoding")
class FactorCoding(NamedTuple):
    """Levels, coded by a dummy each if `full`, and otherwise by contrasts."""

    name: str
    levels: tuple[Any, ...]
    declared: bool
    contrasts: np.ndarray | None = None
    """(levels, columns). None means a dummy for each level but the first."""
    contrast_labels: tuple[str, ...] = ()

    def width(self, full: bool) -> int:
        if full or self.contrasts is None:
            return len(self.levels) - (not full)
        return self.contrasts.shape[1]

    def labels(self, full: bool) -> list[str]:
        if full:
            return [f"{self.name}[{level}]" for level in self.levels]
        if self.contrasts is None:
            return [f"{self.name}[T.{level}]" for level in self.levels[1:]]
        return list(self.contrast_labels)

    def prepare(self, column: Column, rows: RowIndex) -> np.ndarray:
        """Each row's position among the levels. Those of the chosen rows must all be known."""
        column = to_labels(column)
        if tuple(column.levels) == self.levels:
            return column.values
        known = set(self.levels)
        if unseen := [level for level in used_levels(column, rows) if level not in known]:
            raise LevelError(
                f"{self.name!r} has the new level {listing(unseen)}, for which the model has no "
                f"coefficient. Its levels are {listing(self.levels)}."
            )
        return recode(column.values, column.levels, self.levels)

    def column(self, codes: np.ndarray, j: int, full: bool) -> np.ndarray:
        if full or self.contrasts is None:
            return codes == j + (not full)
        return self.contrasts[:, j][codes]

    def matrix(self, full: bool) -> np.ndarray:
        """(levels, columns): the row of the design for each level."""
        codes = np.arange(len(self.levels))
        return np.column_stack([self.column(codes, j, full) for j in range(self.width(full))]) * 1.0


Coding = NumericCoding | FactorCoding


def find_factor(name: str, column: Column, rows: RowIndex, *, keep_levels: bool) -> FactorCoding:
    """The factor with the levels of the chosen rows, or with all that are declared."""
    labels = to_labels(column)
    # As in R, a boolean that is always true keeps its column, which is then aliased.
    keep = column.kind == "boolean" or (keep_levels and labels.declared)
    levels = labels.levels if keep else used_levels(labels, rows)
    if column.kind == "text":
        refuse_doubtful(column, name, levels, len(column.values[rows]))
    if len(levels) < 2:
        raise LevelError(
            f"The factor {name!r} needs two levels or more, but the complete rows have "
            f"{'only ' + listing(levels) if levels else 'none'}. "
            + ("Declare its categories." if keep_levels else "Leave it out of the model.")
        )
    return FactorCoding(name, tuple(levels), labels.declared)


def with_contrasts(factor: FactorCoding, contrasts: Any) -> FactorCoding:
    """The factor coded by one of formulaic's `Contrasts`."""
    levels = list(factor.levels)
    try:
        table = contrasts.get_coding_matrix(levels)
    except ValueError as error:
        raise ValueError(
            f"The contrasts of {factor.name} do not suit its levels, {listing(levels)}: {error}"
        ) from None
    form = contrasts.get_factor_format(levels)
    fields = contrasts.get_coding_column_names(levels)
    labels = tuple(form.format(name=factor.name, field=field) for field in fields)
    return factor._replace(contrasts=table.to_numpy(float), contrast_labels=labels)
