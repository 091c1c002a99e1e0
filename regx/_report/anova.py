"""The ANOVA table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._backend import Array, backend_of, record, static
from .frames import tidy
from .table import MOST_RESPONSES, Table, number, probability

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("df", "sum_sq", "mean_sq", "f_stat", "p_value")


@record
class Anova:
    """An analysis of variance. Each column is ``(..., rows)``, and `terms` names the rows."""

    df: Array
    sum_sq: Array
    mean_sq: Array
    f_stat: Array
    p_value: Array
    terms: tuple[str, ...] = static()
    _responses: tuple[str, ...] = static(default=())
    _title: str = static(default="Analysis of variance")
    _notes: tuple[str, ...] = static(default=())

    def to_frame(self) -> pandas.DataFrame:
        """The table as a pandas frame, indexed by term."""
        return tidy({name: getattr(self, name) for name in _COLUMNS}, self.terms, self._responses)

    def _table(self) -> Table | None:
        """The table of one fit, or of a few named responses."""
        batch = getattr(self.df, "shape", (0, 0))[:-1]
        named = batch == (len(self._responses),) and 0 < len(self._responses) <= MOST_RESPONSES
        if (batch and not named) or not backend_of(self.f_stat).is_concrete(self.f_stat):
            return None
        rows = []
        for label, df, ss, ms, f, p in self.to_frame().itertuples():
            cells = (f"{df:,}", number(ss, 6), number(ms, 6), number(f), probability(p))
            rows.append([*(label if named else [label]), *(c.replace("NaN", "") for c in cells)])
        header = (*[""] * (1 + named), "df", "Sum sq", "Mean sq", "F", "p-value")
        return Table(header, rows, self._title, self._notes, labels=1 + named)

    def __repr__(self) -> str:
        return repr(table) if (table := self._table()) else f"Anova(terms={self.terms})"

    def _repr_html_(self) -> str | None:
        return table._repr_html_() if (table := self._table()) else None
