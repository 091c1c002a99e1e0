"""Pictures of a study. Each function returns matplotlib axes, and draws on `ax` if given one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._report.drawing import pyplot
from . import measures
from .outcome import tidy_columns
from .study import Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_BAND = 1.96  # Standard errors on each side of a 95% band.
_LEVELS = 200  # Points on a p-value discrepancy curve.


def _axes(ax: Axes | None) -> Axes:
    return ax or pyplot().subplots(layout="constrained")[1]


def _literal(text: object) -> str:
    """Keep matplotlib from reading a user's text as TeX, or hiding it for a leading underscore."""
    escaped = str(text).replace("$", r"\$")
    return f" {escaped}" if escaped.startswith("_") else escaped


def _label(values: Mapping[str, Any]) -> str:
    parts = (str(v) if k in ("name", "measure") else f"{k} = {v}" for k, v in values.items())
    return _literal(", ".join(parts))


def plot_measure(table: DataFrame, x: str, *, ax: Axes | None = None) -> Axes:
    """Plot a measure against a grid parameter, with a 95% band for its Monte Carlo error.

    Parameters
    ----------
    table : DataFrame
        From a measure such as `bias`, or from `Study.summary`; or some of its rows.
    x : str
        The parameter on the horizontal axis. There is a line for each combination of the others.
    """
    parameters, y = tidy_columns(table)
    if x not in parameters:
        raise ValueError(f"x must be one of the grid's parameters {parameters}; got {x!r}")
    titles = ["measure", "name"] if y == "estimate" else ["name"]
    labels = [c for c in (*parameters, *reversed(titles)) if c != x]
    # A parameter that moves in step with x, as in a list of scenarios, does not split the lines.
    by = [c for c in labels if table.groupby(x)[c].nunique(dropna=False).max() > 1]
    axes, numeric = _axes(ax), table[x].dtype.kind in "iuf"
    for values, line in table.groupby(by, sort=False, dropna=False) if by else [((), table)]:
        line = line.sort_values(x) if numeric else line
        where = line[x] if numeric else line[x].map(_literal)
        label = _label(dict(zip(by, values, strict=True)))
        (drawn,) = axes.plot(where, line[y], marker="o", markersize=4, label=label)
        limits = line[y] - _BAND * line["mcse"], line[y] + _BAND * line["mcse"]
        axes.fill_between(where, *limits, color=drawn.get_color(), alpha=0.2, linewidth=0)
    shared = [table[c].iloc[0] for c in titles if c not in by]
    axes.set(xlabel=_literal(x), ylabel=_literal(" of ".join(shared) or y))
    if by:
        axes.legend(frameon=False)
    return axes


def plot_power(
    study: Study, p_value: measures.Names, x: str, *, alpha: float = 0.05, ax: Axes | None = None
) -> Axes:
    """Draw power curves: the rejection rate at `alpha` against the grid parameter `x`."""
    axes = plot_measure(measures.rejection_rate(study, p_value, alpha=alpha), x, ax=ax)
    axes.axhline(alpha, color="grey", linestyle=":", linewidth=1)
    axes.set(ylim=(0, 1.02), ylabel=f"rejection rate at {100 * alpha:g}%")
    return axes


def plot_p_values(study: Study, *p_values: str, up_to: float = 1, ax: Axes | None = None) -> Axes:
    """Draw p-value discrepancy curves: the actual minus the nominal size, for levels to `up_to`.

    There is a curve for each scenario and each element of the named outputs. The grey area is a
    pointwise 95% band, so the curve of an exact test is inside it at most levels.
    """
    if not p_values or not 0 < up_to <= 1:
        raise ValueError(
            f"name at least one output, and give up_to in (0, 1]; got {p_values} and {up_to!r}"
        )
    axes, levels, fewest = _axes(ax), np.linspace(0, up_to, _LEVELS + 1), study.reps
    for outcome in study.outcomes:
        for name in p_values:
            draws = measures.p_values(outcome, name)
            elements = outcome.element_names(name, draws.shape[1:])
            columns = draws.reshape(len(draws), len(elements)).T
            for element, p in zip(elements, columns, strict=True):
                p = np.sort(p[~np.isnan(p)])
                fewest = min(fewest, len(p) or fewest)
                actual = np.searchsorted(p, levels, side="right") / (len(p) or np.nan)
                failed = f" ({len(draws) - len(p):,} failed)" if len(p) < len(draws) else ""
                label = ", ".join(filter(None, [_literal(element), _label(outcome.scenario)]))
                axes.plot(levels, actual - levels, label=label + failed)
    band = _BAND * np.sqrt(levels * (1 - levels) / max(fewest, 1))
    axes.fill_between(levels, -band, band, color="grey", alpha=0.25, linewidth=0)
    axes.set(xlabel="nominal size", ylabel="actual − nominal size", xlim=(0, up_to))
    axes.legend(frameon=False, loc="upper right")
    return axes
