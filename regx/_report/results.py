"""The results that are tables: ANOVA, linear combinations, deletion diagnostics, predictions."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, record, static
from .._inputs.frames import AS_GIVEN, RowOrigin
from .._inputs.layout import Layout
from .._inputs.members import Members
from .._stored import stored
from .frames import has_values, on_host, tidy
from .table import ShownAsTable, Table, has_few_responses, number, probability

if TYPE_CHECKING:
    import pandas

_ANOVA_COLUMNS = ("df", "sum_sq", "mean_sq", "f_stat", "p_value")


@stored("Anova")
@record
class Anova(ShownAsTable):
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
        if not has_values(self.f_stat):
            return None
        batch = self.f_stat.shape[:-1]
        named = self._members is None and has_few_responses(batch, self._responses)
        if batch and not named:
            return None
        rows = []
        for label, df, ss, ms, f, p in self.to_frame().itertuples():
            cells = (f"{df:,}", number(ss, 6), number(ms, 6), number(f), probability(p))
            rows.append([*(label if named else [label]), *(c.replace("NaN", "") for c in cells)])
        header = (*[""] * (1 + named), "df", "Sum sq", "Mean sq", "F", "p-value")
        return Table(header, rows, self._title, self._notes, labels=1 + named)

    def _in_brief(self) -> str:
        return f"Anova(terms={self.terms})"


_COMBINATION_COLUMNS = ("estimate", "std_err", "t_stat", "df", "p_value", "lower", "upper")
_MOST_PRINTED = 200


@stored("Combinations")
@record
class Combinations(ShownAsTable):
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
        columns = {name: getattr(self, name) for name in _COMBINATION_COLUMNS}
        return tidy(
            columns, self.names, self._responses, label="combination", members=self._members
        )

    def _table(self) -> Table | None:
        b = self.estimate
        if not has_values(b) or (b.ndim > 1 and math.prod(b.shape) > _MOST_PRINTED):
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

    def _in_brief(self) -> str:
        return f"Combinations(names={self.names})"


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
