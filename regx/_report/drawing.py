"""The strokes from which plots are made. matplotlib is loaded only once one is drawn."""

from __future__ import annotations

from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 1, "linestyle": ":"}
CURVE: dict[str, Any] = {"color": "C3", "linewidth": 1.6}
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For users' names, in which a pair of dollar signs is not TeX."""

_LABELLED = 3
_NEAR = 0.08
"""The distance, as a share of the axes, within which two labels may collide."""

_CROWD = 2000
"""From so many points on, they are drawn small and as an image, which keeps a PDF light."""

_SPAN = 0.5
_KNOTS = 40
_MOST_SMOOTHED = 20_000


def pyplot() -> ModuleType:
    """`matplotlib.pyplot`, or an error that says how to get it."""
    try:
        import matplotlib.pyplot
    except ImportError as error:
        raise ImportError(
            'plots need matplotlib: run pip install ".[plot]" in a clone of regx'
        ) from error
    return matplotlib.pyplot


def axes(ax: Axes | None, height: float = 4.2) -> Axes:
    """The caller's axes, or those of a new figure."""
    return pyplot().subplots(figsize=(6, height), layout="constrained")[1] if ax is None else ax


def caption(ax: Axes, x: str, y: str, title: str = "") -> Axes:
    """Label the axes."""
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    ax.set_title(title, loc="left", fontsize="medium", fontweight="bold")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def cloud(
    ax: Axes, x: np.ndarray, y: np.ndarray, labels: Any = None, size: np.ndarray | None = None
) -> None:
    """Draw points, and label the few whose `size` is greatest."""
    crowded = len(x) > _CROWD
    diameter, alpha = (2, 0.3) if crowded else (4.5, 0.6)
    ax.plot(
        x,
        y,
        "o",
        color="C0",
        markersize=diameter,
        alpha=alpha,
        markeredgewidth=0,
        rasterized=crowded,
    )
    if size is None:
        return
    largest = [i for i in np.argsort(-size)[:_LABELLED] if size[i] > 0]
    (left, right), (low, high) = ax.get_xlim(), ax.get_ylim()
    spots = (x[largest] - left) / (right - left) + 1j * (y[largest] - low) / (high - low)
    for rank, (i, spot) in enumerate(zip(largest, spots, strict=True)):
        # A label leans towards the middle, and by a further line for each that is in its way.
        lines = np.count_nonzero(np.abs(spots[:rank] - spot) < _NEAR)
        offset = (4 if spot.real < 0.5 else -4, lines * (10 if spot.imag < 0.5 else -10))
        ax.annotate(
            str(labels[i]),
            (x[i], y[i]),
            offset,
            textcoords="offset points",
            ha="left" if spot.real < 0.5 else "right",
            va="center",
            fontsize="small",
            **PLAIN,
        )


def trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Draw a smooth curve through points: local lines, with tricube weights on the nearest half."""
    known = np.isfinite(x + y)
    x, y = (v[known][:: 1 + len(v) // _MOST_SMOOTHED].astype(float) for v in (x, y))
    if len(x) < 10 or np.ptp(x) == 0:
        return
    knots = np.linspace(x.min(), x.max(), _KNOTS)
    offsets = (x - knots[:, None]) / np.ptp(x)
    # The margins keep ties from leaving a neighbourhood empty, or a slope undetermined.
    reach = 1.01 * np.quantile(np.abs(offsets), _SPAN, axis=1, keepdims=True) + 1e-6
    weights = np.clip(1 - np.abs(offsets / reach) ** 3, 0, None) ** 3
    weights /= weights.sum(axis=1, keepdims=True)
    centre = np.sum(weights * offsets, axis=1)
    deviations = offsets - centre[:, None]
    slope = (weights * deviations) @ y / (np.sum(weights * deviations**2, axis=1) + 1e-6)
    ax.plot(knots, weights @ y - slope * centre, **CURVE)


def cook_contours(ax: Axes, rank: int) -> None:
    """On axes of leverage and standardized residual, draw Cook's distance 0.5 and 1 if in view."""
    right, (low, high) = ax.get_xlim()[1], ax.get_ylim()
    h = np.linspace(0, min(right, 1), 200)[1:]
    for distance, dashes in ((0.5, "--"), (1, "-")):
        r = np.sqrt(distance * rank * (1 - h) / h)
        if r[-1] < max(high, -low):
            style: dict[str, Any] = CURVE | {"linewidth": 1, "linestyle": dashes}
            ax.plot(h, r, label=f"Cook's distance {distance}", **style)
            ax.plot(h, -r, **style)
            ax.legend(loc="center right", framealpha=0.8, edgecolor="none", fontsize="small")
    ax.set(xlim=(0, right), ylim=(low, high))
