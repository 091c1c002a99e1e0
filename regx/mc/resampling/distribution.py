"""The bootstrap distribution of the coefficients, and the limits that follow from it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from ..._inputs.arrays import choice, tail_of
from ..._report.frames import tidy
from ..._report.table import MOST_RESPONSES, Table, number
from .significance import run_notes

if TYPE_CHECKING:
    import pandas

Kind = Literal["studentized", "percentile", "basic"]


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """The result of `bootstrap`, in NumPy arrays. A coefficient that was not estimated has NaN.

    Attributes
    ----------
    coef, fit_std_err
        ``(..., p)``: the fit's b and s(b).
    draws, t_draws
        ``(reps, ..., p)``: each resample's b* and (b* - b) / s(b*); NaN where it failed.
    """

    coef: np.ndarray
    fit_std_err: np.ndarray
    draws: np.ndarray
    t_draws: np.ndarray
    names: tuple[str, ...]
    responses: tuple[str, ...]
    method: str
    cov: str
    seed: int

    @property
    def reps(self) -> int:
        """The number of draws, failed ones included."""
        return len(self.draws)

    @property
    def n_failed(self) -> np.ndarray:
        """``(..., p)``: the draws that have no b*, or no t where the fit has one."""
        failed = np.isnan(self.draws) | np.isnan(self.t_draws) & (self.fit_std_err > 0)
        return np.where(np.isnan(self.coef), 0, failed.sum(axis=0))

    @property
    def bias(self) -> np.ndarray:
        """``(..., p)``: the mean of b*, less b."""
        return _mean(self.draws - self.coef)

    @property
    def std_err(self) -> np.ndarray:
        """``(..., p)``: the standard deviation of b*."""
        deviations = self.draws - self.coef - self.bias
        peak = np.fmax.reduce(np.abs(deviations), axis=0)  # Their squares might overflow.
        return peak * np.sqrt(_mean((deviations / np.where(peak == 0, 1, peak)) ** 2, lost=1))

    def conf_int(self, level: float = 0.95, *, kind: Kind = "studentized") -> np.ndarray:
        """``(..., p, 2)``: equal-tailed limits, as ``boot.ci`` in R's boot.

        ``"studentized"`` limits take the quantiles of t* in place of Student's, and are the most
        accurate. ``"percentile"`` limits are quantiles of b*, and ``"basic"`` ones mirror those
        about b. They are NaN if too few draws succeeded to reach so far into the tails.
        """
        choice(kind, "kind", ("studentized", "percentile", "basic"))
        tail, coef = float(tail_of(level, self.coef)) / 2, self.coef[..., None]
        if kind == "studentized":
            std_err = self.fit_std_err[..., None]
            t = np.where(std_err == 0, 0, _quantiles(self.t_draws, tail))
            return coef - std_err * t[..., ::-1]
        limits = _quantiles(self.draws, tail)
        return limits if kind == "percentile" else 2 * coef - limits[..., ::-1]

    def _columns(self, level: float, kind: Kind) -> dict[str, np.ndarray]:
        lower, upper = np.moveaxis(self.conf_int(level, kind=kind), -1, 0)
        figures = {"coef": self.coef, "bias": self.bias, "std_err": self.std_err}
        return figures | {"lower": lower, "upper": upper}

    def to_frame(self, level: float = 0.95, *, kind: Kind = "studentized") -> pandas.DataFrame:
        """A pandas frame with a row for each coefficient of each response."""
        columns = self._columns(level, kind) | {"n_failed": self.n_failed}
        return tidy(columns, self.names, self.responses)

    def summary(self, level: float = 0.95, *, kind: Kind = "studentized") -> Table:
        """The table that is printed."""
        columns, count = self._columns(level, kind), len(self.responses)
        figures = np.stack(list(columns.values()), axis=-1).reshape(count, len(self.names), -1)
        labels = ["response", "term"][count == 1 :]
        rows = [
            [response, name, *map(number, row)][count == 1 :]
            for response, block in zip(self.responses[:MOST_RESPONSES], figures, strict=False)
            for name, row in zip(self.names, block, strict=True)
        ]
        notes = [f"{100 * level:g}% {kind} limits."]
        notes += run_notes(self.reps, self.seed, self.cov, self.n_failed)
        if count > MOST_RESPONSES:
            notes.append(f"The first {MOST_RESPONSES} of {count:,} responses. See to_frame().")
        return Table([*labels, *columns], rows, self.method, notes, len(labels))

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def _mean(draws: np.ndarray, lost: int = 0) -> np.ndarray:
    """The sum of the draws that are not NaN, over their number less `lost` df."""
    count = np.sum(~np.isnan(draws), axis=0) - lost
    return np.nansum(draws, axis=0) / np.where(count > 0, count, np.nan)


def _quantiles(draws: np.ndarray, tail: float) -> np.ndarray:
    """(..., 2): of the B draws that are not NaN, the ⌊(B + 1)·tail⌋-th from each end."""
    ordered = np.sort(np.moveaxis(draws, 0, -1), axis=-1)
    count = np.sum(~np.isnan(ordered), axis=-1, keepdims=True)
    # Rounding first keeps 1 - 0.9, which is just under 0.1, from costing a rank.
    rank = np.round((count + 1) * tail, 6).astype(int)
    positions = np.concatenate([rank - 1, count - rank], axis=-1) % len(draws)
    return np.where(rank > 0, np.take_along_axis(ordered, positions, axis=-1), np.nan)
