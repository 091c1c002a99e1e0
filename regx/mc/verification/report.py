"""The result of `verify`, as a table and as a picture."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..._report.drawing import pyplot
from ..._report.table import Table, number, probability
from .checks import Check, at_most
from .theory import PROBABILITIES, Law, Theory

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FALSE_ALARMS = 1e-3
"""The most that a correct model may fail a whole report. It is shared equally among the rows."""

_SHOWN = 0.999  # A density is drawn up to this quantile.
_HEAVY = 10  # A tail is heavy if that lies so many interquartile ranges above the median.
_SHOWN_IF_HEAVY = 0.95
_ASCII = str.maketrans({"β": "beta", "σ": "sigma", "χ": "chi", "²": "^2", "Ŷ": "Yhat"})


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Theory compared with simulation, with a row for each check. Print it, or use `to_frame()`."""

    checks: tuple[Check, ...]
    theory: Theory
    bins: np.ndarray
    reps: int
    seed: int
    errors: str
    device: str
    seconds: float
    """Spent on the replicates, apart from compiling."""

    @property
    def threshold(self) -> float:
        """The p-value below which a row fails."""
        return FALSE_ALARMS / len(self.checks)

    @property
    def failures(self) -> list[str]:
        """The names of the checks that failed."""
        return [row.check for row in self.checks if not self._passes(row)]

    @property
    def passed(self) -> bool:
        """Whether every check passed."""
        return not self.failures

    def to_frame(self) -> pd.DataFrame:
        """The columns `check`, `expected`, `estimate`, `mcse`, `p_value` and `passed`."""
        import pandas as pd

        return pd.DataFrame(self.checks).assign(passed=list(map(self._passes, self.checks)))

    def plot(self, path: str | os.PathLike[str] | None = None) -> Figure:
        """Draw the simulated F, t and MSE over their densities, with QQ plots; save to `path`."""
        laws, df = self.theory.laws(), self.theory.df
        panels = [
            (1, "overall F", laws[1].name, 1.0),
            (4, "t of the first slope", laws[4].name, 1.0),
            (0, "MSE", f"σ²{laws[0].name}/{df}", self.theory.sigma**2 / df),
        ]
        picture, axes = pyplot().subplots(2, 3, figsize=(12, 7), layout="constrained")
        for (i, statistic, exact, unit), (above, below) in zip(panels, axes.T, strict=True):
            cdf = at_most(self.bins[i]) / self.reps
            _density(above, laws[i], cdf, unit, exact)
            _quantiles(below, laws[i], cdf, unit)
            above.set(xlabel=statistic, ylabel="density")
            below.set(xlabel=f"quantile of {exact}", ylabel=f"quantile of simulated {statistic}")
        picture.suptitle(self._title())
        if path is not None:
            picture.savefig(path, dpi=150)
        return picture

    def _passes(self, row: Check) -> bool:
        return row.p_value >= self.threshold  # NaN fails.

    def _title(self) -> str:
        n, k = self.theory.X.shape
        model = f"n = {n}, k = {k}, {self.errors} errors"
        return f"{self.reps:,} regressions: {model}, seed {self.seed}"

    def _cells(self, row: Check, ascii: bool) -> list[str]:
        # Enough digits to show a difference of a tenth of the standard error.
        ratio = abs(row.estimate) / row.mcse if row.mcse > 0 else 1
        digits = min(15, 2 + math.ceil(math.log10(ratio))) if 10 < ratio < math.inf else 3
        figures = number(row.expected, digits), number(row.estimate, digits), number(row.mcse, 2)
        name = row.check.translate(_ASCII) if ascii else row.check
        return [name, *figures, probability(row.p_value), "ok" if self._passes(row) else "FAIL"]

    def _table(self, ascii: bool) -> Table:
        total, failed = len(self.checks), len(self.failures)
        notes = [
            f"FAILED: {failed} of {total} checks." if failed else f"All {total} checks passed.",
            f"A check fails at p < {self.threshold:.2g}, so a correct model fails at most 1 report "
            f"in {1 / FALSE_ALARMS:,.0f}.",
            f"Device: {self.device}; {self.reps / self.seconds:,.0f} replicates per second.",
        ]
        header = [*Check._fields, "verdict"]
        rows = [self._cells(row, ascii) for row in self.checks]
        return Table(header, rows, self._title(), notes)

    def __repr__(self) -> str:
        return repr(self._table(ascii=True))

    def _repr_html_(self) -> str:
        return self._table(ascii=False)._repr_html_()


def _is_heavy(law: Law) -> bool:
    first, median, third, far = law.quantile(np.array([0.25, 0.5, 0.75, _SHOWN]))
    return far - median > _HEAVY * (third - first)


def _density(axes: Axes, law: Law, cdf: np.ndarray, unit: float, label: str) -> None:
    reach = _SHOWN_IF_HEAVY if _is_heavy(law) else _SHOWN
    shown = np.abs(PROBABILITIES - 0.5) <= reach - 0.5 + PROBABILITIES[0]
    edges = unit * law.quantile(PROBABILITIES[shown])
    heights = np.diff(cdf[shown]) / np.diff(edges)
    levels = np.linspace(1 - reach, reach, 2000)
    x = unit * law.quantile(levels)
    density = np.gradient(levels, x)
    axes.stairs(heights, edges, fill=True, alpha=0.5, label="simulated")
    axes.plot(x, density, color="black", linewidth=1, label=label)
    # A density with a pole at 0 would flatten everything else.
    axes.set_ylim(0, 1.3 * np.nanquantile(np.append(heights, np.median(density)), 0.8))
    axes.legend(frameon=False, loc="upper right")


def _quantiles(axes: Axes, law: Law, cdf: np.ndarray, unit: float) -> None:
    """The share of replicates below each edge makes that edge a simulated quantile."""
    inside = (cdf > 0) & (cdf < 1)
    exact = unit * law.quantile(cdf[inside])
    simulated = unit * law.quantile(PROBABILITIES[inside])
    axes.plot(exact, simulated, ".", markersize=6)
    axes.plot(exact, exact, color="black", linewidth=1)
    if _is_heavy(law):
        axes.set(xscale="symlog", yscale="symlog")
        axes.locator_params(numticks=5)
