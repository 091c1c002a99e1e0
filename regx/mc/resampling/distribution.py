"""The bootstrap distribution of the coefficients, and the limits that follow from it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

import numpy as np

from ..._backend import Array, namespace, record, static
from ..._inputs.arrays import choice, tail_of
from ..._model.habits import refuse_alpha
from ..._report.frames import has_values, on_host, tidy
from ..._report.table import MOST_RESPONSES, ShownAsTable, Table, number
from .significance import run_notes

if TYPE_CHECKING:
    import pandas

Kind = Literal["studentized", "percentile", "basic"]


@record
class Bootstrap(ShownAsTable):
    """The result of `bootstrap`, in which a coefficient that was not estimated has NaN.

    Its arrays are NumPy's, or JAX's if a `key` was given.

    Attributes
    ----------
    coef, fit_std_err
        ``(..., p)``: the fit's b and s(b).
    draws, t_draws
        ``(reps, ..., p)``: each resample's b* and (b* - b) / s(b*); NaN where it failed.
    """

    coef: Array
    fit_std_err: Array
    draws: Array
    t_draws: Array
    names: tuple[str, ...] = static()
    responses: tuple[str, ...] = static()
    method: str = static()
    cov: str = static()
    seed: int | None = static()

    @property
    def reps(self) -> int:
        """The number of draws, failed ones included."""
        return len(self.draws)

    @property
    def n_failed(self) -> Array:
        """``(..., p)``: the draws that have no b*, or no t where the fit has one."""
        xp = namespace(self.draws)
        failed = xp.isnan(self.draws) | xp.isnan(self.t_draws) & (self.fit_std_err > 0)[None]
        return xp.where(xp.isnan(self.coef), 0, failed.sum(axis=0))

    @property
    def bias(self) -> Array:
        """``(..., p)``: the mean of b*, less b."""
        return _mean(self.draws - self.coef[None])

    @property
    def std_err(self) -> Array:
        """``(..., p)``: the standard deviation of b*."""
        xp, deviations = namespace(self.draws), self.draws - self.coef[None] - self.bias[None]
        # Their squares might overflow.
        peak = xp.max(xp.where(xp.isnan(deviations), 0.0, abs(deviations)), axis=0)
        return peak * xp.sqrt(_mean((deviations / xp.where(peak == 0, 1, peak)[None]) ** 2, lost=1))

    @refuse_alpha
    def conf_int(self, level: float = 0.95, *, kind: Kind = "studentized") -> Array:
        """``(..., p, 2)``: equal-tailed limits, as ``boot.ci`` in R's boot.

        ``"studentized"`` limits take the quantiles of t* in place of Student's, and are the most
        accurate. ``"percentile"`` limits are quantiles of b*, and ``"basic"`` ones mirror those
        about b. They are NaN if too few draws succeeded to reach so far into the tails.
        """
        choice(kind, "kind", ("studentized", "percentile", "basic"))
        tail, coef = float(tail_of(level, np.zeros(()))) / 2, self.coef[..., None]
        if kind == "studentized":
            std_err = self.fit_std_err[..., None]
            t = namespace(std_err).where(std_err == 0, 0, _quantiles(self.t_draws, tail))
            return coef - std_err * t[..., ::-1]
        limits = _quantiles(self.draws, tail)
        return limits if kind == "percentile" else 2 * coef - limits[..., ::-1]

    def _columns(self, level: float, kind: Kind) -> dict[str, Array]:
        lower, upper = np.moveaxis(on_host(self.conf_int(level, kind=kind)), -1, 0)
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

    def _table(self) -> Table | None:
        return self.summary() if has_values(self.draws) else None

    def _in_brief(self) -> str:
        return f"Bootstrap({self.method})"


def _mean(draws: Array, lost: int = 0) -> Array:
    """The sum of the draws that are not NaN, over their number less `lost` df."""
    xp = namespace(draws)
    count = xp.sum(~xp.isnan(draws), axis=0, dtype=draws.dtype) - lost
    return xp.nansum(draws, axis=0) / xp.where(count > 0, count, xp.nan)


def _quantiles(draws: Array, tail: float) -> Array:
    """(..., 2): of the B draws that are not NaN, the ⌊(B + 1)·tail⌋-th from each end."""
    xp = namespace(draws)
    ordered = xp.sort(xp.moveaxis(draws, 0, -1), axis=-1)
    count = xp.sum(~xp.isnan(ordered), axis=-1, keepdims=True)
    # The margin keeps 1 - 0.9, which is just under 0.1, from costing a rank, in float32 too.
    rank = ((count + 1) * (tail * (1 + 4e-7))).astype(count.dtype)
    positions = xp.concat([rank - 1, count - rank], axis=-1) % len(draws)
    return xp.where(rank > 0, xp.take_along_axis(ordered, positions, axis=-1), xp.nan)
