"""The table of estimated linear combinations."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from .._backend import Array, backend_of, record, static
from .._inputs.members import Members
from .._stored import stored
from .frames import tidy
from .table import Table, number, probability

if TYPE_CHECKING:
    import pandas

_COLUMNS = ("estimate", "std_err", "t_stat", "df", "p_value", "lower", "upper")
_MOST_PRINTED = 200


@stored("Combinations")
@record
class Combinations:
    """q linear combinations of the coefficients. Each array has shape ``(..., q)``.

    Attributes
    ----------
    estimate, std_err
        NaN for a combination that is not estimable.
    t_stat, df, p_value
        The two-sided t test that the combination is zero, not adjusted for the other tests.
    lower, upper
        The confidence limits.
    names
        The combinations, as text.
    """

    estimate: Array
    std_err: Array
    t_stat: Array
    df: Array
    p_value: Array
    lower: Array
    upper: Array
    names: tuple[str, ...] = static()
    _responses: tuple[str, ...] = static(default=())
    _notes: tuple[str, ...] = static(default=())
    _members: Members | None = static(default=None)

    def to_frame(self) -> pandas.DataFrame:
        """The table as a pandas frame, indexed by combination."""
        columns = {name: getattr(self, name) for name in _COLUMNS}
        return tidy(
            columns, self.names, self._responses, label="combination", members=self._members
        )

    def _table(self) -> Table | None:
        shape = getattr(self.estimate, "shape", None)
        if shape is None or not backend_of(self.estimate).is_concrete(self.estimate):
            return None
        if len(shape) > 1 and math.prod(shape) > _MOST_PRINTED:
            return None
        frame, rows = self.to_frame(), []
        for label, b, se, t, df, p, lower, upper in frame.itertuples():
            df = f"{df:,}" if isinstance(df, int) else number(df, 3)
            cells = number(b), number(se), number(t, 4), df, probability(p)
            labels = map(str, label) if frame.index.nlevels > 1 else [label]
            rows.append([*labels, *cells, number(lower), number(upper)])
        header = ("Estimate", "Std. error", "t", "df", "p-value", "Lower", "Upper")
        count = frame.index.nlevels
        return Table((*[""] * count, *header), rows, "Linear combinations", self._notes, count)

    def __repr__(self) -> str:
        return repr(table) if (table := self._table()) else f"Combinations(names={self.names})"

    def _repr_html_(self) -> str | None:
        return table._repr_html_() if (table := self._table()) else None
