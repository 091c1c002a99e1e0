"""The results that are tables: an ANOVA, deletion diagnostics and predictions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, backend_of, record, static
from .._inputs.frames import AS_GIVEN, RowOrigin
from .._inputs.layout import Layout
from .._inputs.members import Members
from .._stored import stored
from .frames import on_host, tidy
from .table import MOST_RESPONSES, Table, number, probability

if TYPE_CHECKING:
    import pandas

_ANOVA_COLUMNS = ("df", "sum_sq", "mean_sq", "f_stat", "p_value")


@stored("Anova")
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
    _members: Members | None = static(default=None)

    def to_frame(self) -> pandas.DataFrame:
        """The table as a pandas frame, indexed by term."""
        columns = {name: getattr(self, name) for name in _ANOVA_COLUMNS}
        return tidy(columns, self.terms, self._responses, members=self._members)

    def _table(self) -> Table | None:
        """The table of one fit, or of a few named responses."""
        batch = getattr(self.df, "shape", (0, 0))[:-1]
        named = batch == (len(self._responses),) and 0 < len(self._responses) <= MOST_RESPONSES
        named = named and self._members is None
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


_INFLUENCE_COLUMNS = ("standardized", "studentized", "cooks_distance", "dffits")


@stored("Influence")
@record
class Influence:
    """What leaving out each row would do. Each attribute is ``(..., n)``, except `dfbetas`.

    All are NaN for a row that has no weight or a leverage of 1, and in an exact fit. But at
    leverage 1, `dfbetas` is 0 for the coefficients that do not depend on the row.

    Attributes
    ----------
    standardized
        eᵢ / (s √(1 - hᵢ)), as R's ``rstandard``.
    studentized
        The same with s from the other rows, as R's ``rstudent``. It follows t(n - p - 1).
    cooks_distance
        The squared change in all fitted values, over p · MSE.
    dffits
        The change in the row's own fitted value, in standard errors.
    dfbetas
        ``(..., n, p)``: the change in each coefficient, in standard errors.
    """

    standardized: Array
    studentized: Array
    cooks_distance: Array
    dffits: Array
    dfbetas: Array
    _layout: Layout = static()
    _origin: RowOrigin | None = static()

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame, indexed by the fit's `row_labels` so that it joins to the data."""
        columns = {name: getattr(self, name) for name in _INFLUENCE_COLUMNS}
        dfbetas = np.moveaxis(on_host(self.dfbetas), -1, 0)
        for name, values in zip(self._layout.coefficients, dfbetas, strict=True):
            columns[f"dfbetas[{name}]"] = values
        labels = (self._origin or AS_GIVEN).labels(dfbetas.shape[-1])
        return tidy(columns, labels, self._layout.responses, label=None)

    def __repr__(self) -> str:
        return f"Influence(shape={tuple(getattr(self.dffits, 'shape', ()))})"


@stored("Prediction")
@record
class Prediction:
    """Predictions for m rows. Each attribute has shape ``(..., m)``.

    Where an array is expected, as in ``frame.assign(p=prediction)``, it stands for `mean`.

    Attributes
    ----------
    mean
        The estimated mean response; NaN for a row that aliasing makes non-estimable.
    std_err
        The standard error of the mean or, for prediction limits, of a new observation.
    lower, upper
        The limits, or None if no interval was asked for.
    """

    mean: Array
    std_err: Array
    lower: Array | None
    upper: Array | None
    _origin: RowOrigin | None = static(default=None)
    _responses: tuple[str, ...] = static(default=())
    _members: Members | None = static(default=None)

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with the labels of the predicted rows, so that it joins to their data."""
        columns = {n: v for n, v in vars(self).items() if n[0] != "_" and v is not None}
        labels = (self._origin or AS_GIVEN).labels(on_host(self.mean).shape[-1])
        return tidy(columns, labels, self._responses, label=None, members=self._members)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(on_host(self.mean), dtype, copy=copy)

    def __len__(self) -> int:
        return self.mean.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(on_host(self.mean))

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"Prediction({', '.join(fields)})"
