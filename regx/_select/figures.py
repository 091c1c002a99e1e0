"""Pictures of a criterion along a path, and against the size of the best subsets."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._report.drawing import PLAIN, axes, caption, pyplot
from .._report.frames import on_host
from .criteria import LABELS, title
from .path import Path

_LABELLED_STEPS = 40
"""Beyond this many steps the names of the terms would overlap."""


def _line(values: np.ndarray, chosen: int, ax: Any) -> Any:
    """Values against their position, with a ring round the chosen one."""
    ax = axes(ax)
    ax.plot(values, marker="o", markersize=4)
    ring = {"marker": "o", "markersize": 11, "fillstyle": "none", "linestyle": "none"}
    ax.plot([chosen], [values[chosen]], color="C3", label="chosen", **ring)
    ax.xaxis.set_major_locator(pyplot().MaxNLocator(integer=True))
    ax.legend()
    return ax


def plot_path(path: Path, ax: Any) -> Any:
    """The criterion at the start and after each step."""
    steps, axis = list(path), LABELS[path._criterion]
    values = np.array([float(on_host(path.start)), *(step.criterion for step in steps)])
    if path._criterion == "p_value":
        values, axis = np.log10(np.maximum(values, 1e-300)), "log₁₀ of the term's p-value"
    ax = _line(values, len(steps), ax)
    caption(ax, "Step", axis, title(path._direction, path._criterion))
    if len(steps) <= _LABELLED_STEPS:
        names = ["start", *(f"{'+' if s.action == 'add' else '−'} {s.term}" for s in steps)]
        slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        ax.set_xticks(range(len(names)), names, **PLAIN, **slanted)
    return ax


def plot_sizes(values: np.ndarray, chosen: int, label: str, ax: Any) -> Any:
    """The criterion of the best subset of each size from 0."""
    return caption(_line(values, chosen, ax), "Number of terms", label, "Best subsets")
