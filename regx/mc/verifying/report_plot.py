"""The picture of a `verify` report, drawn from its binned counts."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from ..._report.drawing import pyplot
from .checks import at_most
from .theory import PROBABILITIES, Law, Theory

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SHOWN = 0.999  # The densities are drawn up to this quantile...
_SHOWN_IF_HEAVY = 0.95  # ...or this one, where the former would leave all else in one corner:
_HEAVY = 10  # at over this many interquartile ranges.


def figure(theory: Theory, bins: np.ndarray, reps: int, title: str) -> Figure:
    """Densities above and QQ plots below, for F, the first slope's t, and MSE."""
    laws = theory.laws()
    mse_unit = theory.sigma**2 / theory.df
    panels = [
        (1, "overall F", laws[1].name, 1.0),
        (4, "t of the first slope", laws[4].name, 1.0),
        (0, "MSE", f"σ²{laws[0].name}/{theory.df}", mse_unit),
    ]
    picture, axes = pyplot().subplots(2, 3, figsize=(12, 7), layout="constrained")
    for (i, statistic, exact, unit), (above, below) in zip(panels, axes.T, strict=True):
        cdf = at_most(bins[i]) / reps
        _density(above, laws[i], cdf, unit, exact)
        _quantiles(below, laws[i], cdf, unit)
        above.set(xlabel=statistic, ylabel="density")
        below.set(xlabel=f"quantile of {exact}", ylabel=f"quantile of simulated {statistic}")
    picture.suptitle(title)
    return picture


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
