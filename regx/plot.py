"""Pictures of one fit. They need matplotlib: ``pip install ".[plot]"`` in a clone.

A function for one panel draws on `ax`, or on a new figure, and returns the axes. A function for
several returns a new figure. Rows without weight are left out.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtri

from ._backend.rows import times_sqrt_w
from ._inference.influence import unexplained_column
from ._inputs.conversion import beside
from ._inputs.members import Members
from ._inputs.placement import to_host
from ._model.fit import Fit
from ._model.slices import position, slice_along, used_rows
from ._report import drawing
from ._report.frames import on_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = [
    "added_variable",
    "bands",
    "coefficients",
    "normal_qq",
    "residuals",
    "residuals_vs_fitted",
    "residuals_vs_leverage",
    "rolling",
    "scale_location",
]

_MOST_PANELS = 36
_MOST_LINES = 10


def _check(fit: Fit) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"`fit` must be a result of regx.ols; received {type(fit).__name__}.")
    if batch := on_host(fit.status).shape:
        raise ValueError(f"A plot shows one fit; received a batch of shape {batch}. Fit one alone.")


def _by_row(fit: Fit, *columns: Any) -> list[Any]:
    """The labels of the rows that have weight, and those rows of some columns."""
    used = used_rows(fit)
    return [fit.row_labels[used], *(on_host(column)[used] for column in columns)]


def residuals_vs_fitted(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Residuals, times the roots of any weights, against fitted values. A bend is a lack of fit."""
    _check(fit)
    weighted = times_sqrt_w(on_host(fit.residuals), to_host(fit._rows().weights))
    labels, x, e = _by_row(fit, fit.fitted, weighted)
    ax = drawing.axes(ax)
    drawing.cloud(ax, x, e, labels, np.abs(e))
    drawing.trend(ax, x, e)
    ax.axhline(0, **drawing.GUIDE)
    kind = "Residual" if fit._rows().weights is None else "Weighted residual"
    return drawing.caption(ax, "Fitted value", kind, "Residuals against fitted values")


def normal_qq(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Standardized residuals against normal quantiles. Normal errors follow the line."""
    _check(fit)
    labels, r = _by_row(fit, fit.influence().standardized)
    order = np.argsort(r)[: np.count_nonzero(np.isfinite(r))]
    labels, r, n = labels[order], r[order], len(order)
    offset = 3 / 8 if n <= 10 else 1 / 2  # Blom's positions, as in R.
    ax = drawing.axes(ax)
    drawing.cloud(
        ax, ndtri((np.arange(1, n + 1) - offset) / (n + 1 - 2 * offset)), r, labels, abs(r)
    )
    if n > 1:
        ax.axline(
            *zip(ndtri([0.25, 0.75]), np.quantile(r, [0.25, 0.75]), strict=True), **drawing.GUIDE
        )
    return drawing.caption(ax, "Normal quantile", "Standardized residual", "Normal Q–Q")


def scale_location(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """The size of the residuals against fitted values. A slope is a variance that changes."""
    _check(fit)
    labels, x, r = _by_row(fit, fit.fitted, fit.influence().standardized)
    ax, size = drawing.axes(ax), np.sqrt(np.abs(r))
    drawing.cloud(ax, x, size, labels, size)
    drawing.trend(ax, x, size)
    ax.set_ylim(bottom=0)
    return drawing.caption(ax, "Fitted value", "√|standardized residual|", "Scale and location")


def residuals_vs_leverage(fit: Fit, *, ax: Axes | None = None) -> Axes:
    """Standardized residuals against leverage, with the contours of Cook's distance 0.5 and 1."""
    _check(fit)
    influence = fit.influence()
    labels, h, r, cook = _by_row(
        fit, fit.leverage, influence.standardized, influence.cooks_distance
    )
    ax = drawing.axes(ax)
    drawing.cloud(ax, h, r, labels, cook)
    ax.axhline(0, **drawing.GUIDE)
    drawing.cook_contours(ax, int(fit.rank))
    return drawing.caption(ax, "Leverage", "Standardized residual", "Residuals against leverage")


def residuals(fit: Fit) -> Figure:
    """The four residual plots of R's ``plot(lm(...))``, with the most extreme rows labelled.

    Examples
    --------
    >>> import regx, matplotlib.pyplot as plt
    >>> figure = regx.plot.residuals(regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1]))
    >>> len(figure.axes)
    4
    >>> plt.close(figure)
    """
    _check(fit)
    figure, axes = drawing.pyplot().subplots(2, 2, figsize=(10, 7.5), layout="constrained")
    panels = (residuals_vs_fitted, normal_qq, scale_location, residuals_vs_leverage)
    for panel, ax in zip(panels, axes.flat, strict=True):
        panel(fit, ax=ax)
    return figure


def _columns(fit: Fit, names: str | Sequence[str] | None) -> list[int]:
    """The positions of some coefficients: by default, all but the intercept."""
    if names is None:
        start = fit._layout.intercept and len(fit.names) > 1
        return list(range(start, len(fit.names)))
    return [position(n, fit.names, "names") for n in ([names] if isinstance(names, str) else names)]


def coefficients(
    fit: Fit,
    names: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Estimates with their confidence limits: those in `names`, or all but the intercept."""
    _check(fit)
    chosen = _columns(fit, names)
    b, limits = on_host(fit.coef)[chosen], on_host(fit.conf_int(level=level))[chosen]
    ax, places = drawing.axes(ax, min(1.4 + 0.3 * len(chosen), 40)), np.arange(len(chosen))
    ax.hlines(places, limits[:, 0], limits[:, 1], color="C0", linewidth=2)
    ax.plot(b, places, "o", color="C0")
    ax.axvline(0, **drawing.GUIDE)
    aliased = on_host(fit.aliased)
    labels = [fit.names[j] + " (aliased)" * bool(aliased[j]) for j in chosen]
    ax.set_yticks(places, labels, **drawing.PLAIN)
    ax.set_ylim(len(chosen) - 0.5, -0.5)
    kind = "" if fit.cov == "classical" else f" ({fit.cov})"
    return drawing.caption(ax, f"Estimate and {100 * level:g}% limits{kind}", "", "Coefficients")


def rolling(
    fit: Fit,
    name: str | None = None,
    *,
    group: Any = None,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """One coefficient of `regx.rolling` against the end of its window, with confidence limits.

    Parameters
    ----------
    name
        The coefficient. By default, the first that is not the intercept.
    group
        For a fit with `by`: the label of the group to draw. By default, up to ten are all drawn.
    level
        The probability that the limits cover in one window.
    """
    members = fit._members if isinstance(fit, Fit) else None
    if members is None or members.windows is None or on_host(fit.sigma).ndim > 1:
        raise ValueError("`fit` must be a result of regx.rolling, with one response.")
    j = _columns(fit, name)[0]
    b, limits = on_host(fit.coef)[:, j], on_host(fit.conf_int(level=level))[:, j]
    times = members.windows
    if times.nlevels > 1:  # The time is the last level that does not name the group.
        by = () if members.groups is None else members.groups.names
        others = [i for i, level_name in enumerate(times.names) if level_name not in by]
        times = times.get_level_values(others[-1] if others else -1)
    x = np.asarray(times.to_timestamp() if hasattr(times, "to_timestamp") else times)
    lines, ax = _window_rows(members, group), drawing.axes(ax)
    for rows in lines.values():
        (line,) = ax.plot(x[rows], b[rows])
        ax.fill_between(x[rows], *limits[rows].T, color=line.get_color(), alpha=0.25, linewidth=0)
    if members.groups is not None:
        # The names are set afterwards, since a legend leaves out those that begin with "_".
        legend = ax.legend(
            ax.lines[-len(lines) :], [" "] * len(lines), loc="upper left", frameon=False
        )
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set(text=label, **drawing.PLAIN)
    title = f"Estimate and {100 * level:g}% limits"
    return drawing.caption(ax, str(times.name or "End of the window"), fit.names[j], title)


def _window_rows(members: Members, group: Any) -> dict[str, Any]:
    """The windows of each group that is to be drawn."""
    groups = members.groups
    if groups is None:
        if group is not None:
            raise ValueError("`group` goes with a fit that has `by`.")
        return {"": slice(None)}
    labels = groups.tolist()
    if group is None and len(labels) > _MOST_LINES:
        raise ValueError(f"The fit has {len(labels):,} groups. Choose one with `group`.")
    if group is not None and group not in groups:
        raise ValueError(f"`group` must be one of `fit.groups`; received {group!r}.")
    chosen = range(len(labels)) if group is None else np.arange(len(labels))[groups.get_loc(group)]
    return {str(labels[g]): members.codes == g for g in np.atleast_1d(chosen)}


def _response(fit: Fit) -> str:
    return next(iter(fit._layout.responses), "y")


def added_variable(fit: Fit, names: str | Sequence[str] | None = None) -> Figure:
    """For each column, y against it, both adjusted for the others, as ``avPlots`` in R's car.

    The slope in each panel is the column's coefficient. `names` picks the columns; by default,
    all that were estimated but the intercept.
    """
    _check(fit)
    absent = on_host(fit._estimate.solution.factor.absent)
    chosen = [j for j in _columns(fit, names) if not absent[j]]
    if not 0 < len(chosen) <= _MOST_PANELS:
        raise ValueError(
            f"`names` must pick 1 to {_MOST_PANELS} estimated coefficients; it picks {len(chosen)}."
        )
    wide = min(len(chosen), max(3, math.isqrt(len(chosen))))
    high = math.ceil(len(chosen) / wide)
    figure = drawing.pyplot().figure(figsize=(3.8 * wide, 3.2 * high), layout="constrained")
    for panel, j in enumerate(chosen, 1):
        unit = beside(np.arange(len(absent)) == j, "names", fit._like, constant=True)
        column = unexplained_column(fit._rows(), fit._estimate, unit)
        (labels, x, e), slope = _by_row(fit, column, fit.residuals), on_host(fit.coef)[j]
        ax = figure.add_subplot(high, wide, panel)
        drawing.cloud(ax, x, slope * x + e, labels, np.abs(x * e))
        ends = np.array([x.min(), x.max()])
        ax.plot(ends, slope * ends, **drawing.CURVE)
        drawing.caption(ax, f"{fit.names[j]} | others", f"{_response(fit)} | others")
    return figure


def bands(
    fit: Fit,
    along: str | None = None,
    data: Any = None,
    *,
    level: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """The fitted curve, with confidence limits for the mean and prediction limits for a new row.

    Parameters
    ----------
    along
        The numeric variable to plot against, if the model has several. The others are held at
        their means or commonest levels, and the points are moved to match: each is the curve
        plus its residual.
    data
        The frame that was fitted, if the formula has factors, transforms or interactions.
    level
        The probability that each band covers at one place, for a new row of weight 1.
    """
    _check(fit)
    path = slice_along(fit, along, data)
    _, x, e = _by_row(fit, path.values, fit.residuals)
    grid = np.linspace(x.min(), x.max(), 200)
    new = path.rows_at(grid)
    outer, inner = (fit.predict(new, kind, level=level) for kind in ("prediction", "confidence"))
    ax = drawing.axes(ax)
    for band, kind, alpha in ((outer, "prediction", 0.15), (inner, "confidence", 0.4)):
        limits, label = (on_host(band.lower), on_host(band.upper)), f"{100 * level:g}% {kind}"
        ax.fill_between(grid, *limits, color="C1", alpha=alpha, linewidth=0, label=label)
    drawing.cloud(ax, x, on_host(fit.predict(path.rows_at(x)).mean) + e)
    ax.plot(grid, on_host(inner.mean), label="Fit", **drawing.CURVE)
    # The default search for an empty corner takes time in proportion to the points.
    ax.legend(loc="upper left" if inner.mean[-1] > inner.mean[0] else "upper right", frameon=False)
    held = "" if path.alone else ", others held fixed"
    return drawing.caption(ax, path.name, _response(fit) + held)
