"""The result of `verify`."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ..._report.table import Table, number, probability
from .checks import Check
from .report_plot import figure
from .theory import Theory

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

FALSE_ALARMS = 1e-3
"""The most that a correct model may fail a whole report. It is shared equally among the rows."""


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """Theory beside simulation, one row a check. Print it, or take `to_frame()`."""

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
        picture = figure(self.theory, self.bins, self.reps, self._title())
        if path is not None:
            picture.savefig(path, dpi=150)
        return picture

    def _passes(self, row: Check) -> bool:
        return row.p_value >= self.threshold  # NaN fails.

    def _title(self) -> str:
        n, k = self.theory.X.shape
        return (
            f"{self.reps:,} regressions: n = {n}, k = {k}, {self.errors} errors, seed {self.seed}"
        )

    def _cells(self, row: Check) -> list[str]:
        # Enough digits to show a difference of a tenth of the standard error.
        ratio = abs(row.estimate) / row.mcse if row.mcse > 0 else 1
        digits = min(15, 2 + math.ceil(math.log10(ratio))) if 10 < ratio < math.inf else 3
        figures = number(row.expected, digits), number(row.estimate, digits), number(row.mcse, 2)
        verdict = "ok" if self._passes(row) else "FAIL"
        return [row.check, *figures, probability(row.p_value), verdict]

    def _table(self) -> Table:
        total, failed = len(self.checks), len(self.failures)
        notes = [
            f"FAILED: {failed} of {total} checks." if failed else f"All {total} checks passed.",
            f"A check fails at p < {self.threshold:.2g}, so a correct model fails at most 1 report "
            f"in {1 / FALSE_ALARMS:,.0f}.",
            f"Device: {self.device}; {self.reps / self.seconds:,.0f} replicates per second.",
        ]
        header = [*Check._fields, "verdict"]
        return Table(header, list(map(self._cells, self.checks)), self._title(), notes)

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()
