"""The results that only fits with absorbed effects or with instruments have."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, record, static
from .._stored import stored
from .frames import has_values, on_host, tidy
from .table import ShownAsTable, Table, listing, number, probability

if TYPE_CHECKING:
    import pandas

_MOST_SHOWN = 10
_TESTS = ("f_stat", "df_num", "df_den", "p_value", "r2_partial")


@stored("Levels")
@dataclass(frozen=True, eq=False)
class Levels:
    """The levels of one factor: a pandas index, or None if its labels were traced."""

    index: Any

    def __eq__(self, other: object) -> bool:
        """Fits with the same levels share a pytree structure, and so compiled code."""
        if not isinstance(other, Levels):
            return False
        return other.index is None if self.index is None else self.index.equals(other.index)

    def __hash__(self) -> int:
        return 0 if self.index is None else len(self.index)


@stored("FixedEffects")
@record
class FixedEffects:
    """The effects of one absorbed factor. ``effects[label]`` is the effect of one level.

    Attributes
    ----------
    values
        ``(..., levels)``: the effects, with NaN for a level whose rows have no weight.
    name
        The name of the factor.
    """

    values: Array
    name: str = static()
    _levels: Levels = static()
    _responses: tuple[str, ...] = static(default=())

    @property
    def levels(self) -> pandas.Index:
        """The labels, in the order of `values`."""
        if self._levels.index is None:
            raise ValueError(
                "The labels were traced, so their values are not known. Labels from 0 to n - 1 are "
                "positions in `values`. Other labels are in increasing order there."
            )
        return self._levels.index

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with the column ``effect``, indexed by the levels."""
        levels = self.levels if self.levels.nlevels > 1 else self.levels.rename(self.name)
        return tidy({"effect": self.values}, levels, self._responses)

    def __getitem__(self, label: Any) -> Array:
        return self.values[..., self.levels.get_loc(label)]

    def __len__(self) -> int:
        return self.values.shape[-1]

    __iter__ = None  # Python would otherwise try the labels 0, 1, 2, ...

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(on_host(self.values), dtype, copy=copy)

    def __repr__(self) -> str:
        if self._levels.index is None or not has_values(self.values, 1):
            return f"FixedEffects({self.name!r}, shape={tuple(getattr(self.values, 'shape', ()))})"
        shown = zip(self.levels[:_MOST_SHOWN], on_host(self.values), strict=False)
        notes = [f"`to_frame()` lists all {len(self):,} levels."] * (len(self) > _MOST_SHOWN)
        rows = [[str(level), number(value)] for level, value in shown]
        return repr(Table(("", "Effect"), rows, f"Effects of {self.name}", notes))


@stored("FirstStage")
@record
class FirstStage(ShownAsTable):
    """The regressions of the m endogenous predictors on all the instruments.

    Tests and standard errors use the covariance of the fit.

    Attributes
    ----------
    f_stat, df_num, df_den, p_value
        ``(..., m)``: the F test that the q excluded instruments have no effect.
    r2_partial
        ``(..., m)``: the share that they explain of what the exogenous predictors leave.
    coef, std_err
        ``(..., m, q)``: their coefficients and standard errors.
    names, instruments
        The names of the endogenous predictors, and of the excluded instruments.
    """

    f_stat: Array
    df_num: Array
    df_den: Array
    p_value: Array
    r2_partial: Array
    coef: Array
    std_err: Array
    names: tuple[str, ...] = static()
    instruments: tuple[str, ...] = static()
    _responses: tuple[str, ...] = static(default=())

    def to_frame(self) -> pandas.DataFrame:
        """The tests as a pandas frame, indexed by the endogenous predictors."""
        return tidy({name: getattr(self, name) for name in _TESTS}, self.names, self._responses)

    def _table(self) -> Table | None:
        if not has_values(self.f_stat, 1):
            return None
        rows = [
            [name, number(f), number(q), number(df, 7), probability(p), number(r2)]
            for name, f, q, df, p, r2 in self.to_frame().itertuples()
        ]
        header = ("", "F", "df num", "df den", "p-value", "Partial R-squared")
        return Table(header, rows, "First stage", [])

    def _in_brief(self) -> str:
        return f"FirstStage(names={self.names})"


def estimator_notes(fit: Any, index: tuple[int, ...] | None) -> list[str]:
    """A summary's lines on effects and instruments: for one member, or for a whole batch."""
    layout, notes = fit._layout, []

    def get(array: Array, core: int = 0) -> Any:
        host = on_host(array)
        return np.broadcast_to(host, (*fit._like.shape, *host.shape[host.ndim - core :]))[index]

    if layout.effects and index is None:
        notes.append(f"Absorbed effects: {', '.join(layout.effects)}")
    elif layout.effects:
        counts = zip(layout.effects, map(get, fit._absorbed.connections.n_levels), strict=True)
        factors = ", ".join(f"{name} ({count:,} levels)" for name, count in counts)
        notes += [f"Absorbed effects: {factors}", f"Within R-squared {number(get(fit.r2_within))}"]
        if singletons := get(fit.n_singletons):
            notes.append(f"Singletons left out: {singletons:,}")
    if layout.n_endog:
        endogenous = layout.names[-layout.n_endog :]
        notes.append(f"Instruments for {listing(endogenous)}: {listing(layout.instruments)}")
    if layout.n_endog and index is not None:
        stage, test = fit.first_stage, fit.sargan()
        columns = (get(getattr(stage, name), 1) for name in _TESTS[:4])
        notes += [
            f"First-stage F for {name} {number(f)} on {q:,} and {round(df, 2):,} df, "
            f"p-value {probability(p)}"
            for name, f, q, df, p in zip(stage.names, *columns, strict=True)
        ]
        if get(test.df) > 0:
            notes.append(
                f"Sargan's test {number(get(test.statistic))} on {get(test.df):,} df, "
                f"p-value {probability(get(test.p_value))}"
            )
    return notes
