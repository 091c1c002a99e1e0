"""The ANOVA table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._backend import Array, backend_of, record, static
from .frames import tidy
from .table import Table, number, probability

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

    def to_frame(self) -> pandas.DataFrame:
        """The table as a pandas frame, indexed by term."""
        return tidy({name: getattr(self, name) for name in _COLUMNS}, self.terms)

    def _table(self) -> Table | None:
        if getattr(self.df, "ndim", 0) != 1 or not backend_of(self.f_stat).readable(self.f_stat):
            return None
        rows = [
            [term, str(df), number(ss, 6), number(ms, 6), number(f), probability(p)]
            for term, df, ss, ms, f, p in self.to_frame().itertuples()
        ]
        rows = [[row[0], *("" if cell == "NaN" else cell for cell in row[1:])] for row in rows]
        return Table(("", "df", "Sum sq", "Mean sq", "F", "p-value"), rows, "Analysis of variance")

    def __repr__(self) -> str:
        return repr(table) if (table := self._table()) else f"Anova(terms={self.terms})"

    def _repr_html_(self) -> str | None:
        return table._repr_html_() if (table := self._table()) else None
