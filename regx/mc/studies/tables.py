"""The wide table of a paper: estimates with their Monte Carlo errors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._report.table import Table
from ..engine.blocks import whole_number
from .outcome import tidy_columns
from .study import Study

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_DECIMALS = 8  # Smaller errors are shown with exponents.


def table(
    results: Study | DataFrame | Sequence[DataFrame],
    *,
    rows: str | Sequence[str] | None = None,
    columns: str | Sequence[str] | None = None,
    decimals: int | None = None,
    percent: bool = False,
    title: str = "",
) -> Table:
    """A wide table of estimates, with their Monte Carlo standard errors in parentheses.

    It prints as text and shows as HTML in a notebook. It has the methods `to_latex()`,
    `to_markdown()` and `to_html()`.

    Parameters
    ----------
    results : DataFrame, list of DataFrames, or Study
        Frames from measures such as `rejection_rate`. A study gives the means of its outputs.
    rows, columns : str or list of str, optional
        Which of the grid's parameters, `"name"` and `"measure"` label the rows and the columns.
        If you give one, the other takes the rest. By default each scenario is a row.
    decimals : int, optional
        By default, enough to show two digits of the standard errors.
    percent : bool
        Multiply the figures by 100.
    title : str

    Examples
    --------
    >>> from regx import mc
    >>> def trial(key, power):
    ...     return {"p": mc.uniform(key) ** power}
    >>> study = mc.simulate(trial, reps=100_000, grid={"power": [1.0, 2.0]})
    >>> mc.table(mc.rejection_rate(study, "p", alpha=[0.04, 0.25]), columns="alpha", decimals=2)
    power  alpha = 0.04  alpha = 0.25
    1       0.04 (0.00)   0.25 (0.00)
    2       0.20 (0.00)   0.50 (0.00)
    <BLANKLINE>
    Cells: rejection_rate of p. Monte Carlo standard errors are in parentheses.
    Replicates in each cell: 100,000.
    """
    frame, parameters = _stacked(results)
    keys = [*parameters, "name", "measure"]
    labels = {key: [_text(value) for value in frame[key]] for key in keys}
    rows, columns = _sides(labels, rows, columns)
    if decimals is not None:
        decimals = whole_number("decimals", decimals, 0, bits=5)
    texts = _cells(frame, decimals, 100 if percent else 1)

    cells: dict[tuple[str, ...], dict[tuple[str, ...], str]] = {}
    headings: dict[tuple[str, ...], None] = {}
    for i, text in enumerate(texts):
        row, column = (tuple(labels[key][i] for key in side) for side in (rows, columns))
        if column in cells.setdefault(row, {}):
            raise ValueError(
                f"several estimates belong in row {row} and column {column}. Name every parameter "
                f"that varies in rows= or columns=, from {keys}, and give each measure once"
            )
        cells[row][column], headings[column] = text, None

    header = [*rows, *(_phrase(columns, column) or "estimate" for column in headings)]
    body = [[*row, *(found.get(column, "") for column in headings)] for row, found in cells.items()]
    shared = {key: labels[key][0] for key in keys if key not in (*rows, *columns)}
    return Table(header, body, title, _notes(frame, shared, percent), labels=len(rows))


def _stacked(results: Any) -> tuple[DataFrame, list[str]]:
    """One frame in the form of a measure's, and its parameters."""
    import pandas as pd

    frames, parameters = [], []
    for part in results if isinstance(results, list | tuple) and results else [results]:
        frame = part.summary() if isinstance(part, Study) else part
        own, estimate = tidy_columns(frame)
        if estimate == "mean":
            frame = frame.rename(columns={"estimate": "grid_estimate", "measure": "grid_measure"})
            own = list(frame)[: len(own)]
            frame = frame[[*own, "name", "mcse", "n_used", "n_failed"]].assign(
                measure="mean", estimate=frame["mean"]
            )
        frames.append(frame)
        parameters += own
    return pd.concat(frames, ignore_index=True), list(dict.fromkeys(parameters))


def _text(value: Any) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.12g}"
    return str(value)


def _sides(labels: dict[str, list[str]], rows: Any, columns: Any) -> tuple[list[str], list[str]]:
    """What labels the rows, and what the columns. Whatever varies must be on one side."""
    down, across = (
        [side] if isinstance(side, str) else list(side or ()) for side in (rows, columns)
    )
    chosen = [*down, *across]
    if not set(chosen) <= set(labels) or len(set(chosen)) < len(chosen):
        raise ValueError(
            f"rows and columns must name some of {list(labels)}, once each; got {down} and {across}"
        )
    rest = [key for key, values in labels.items() if key not in chosen and len(set(values)) > 1]
    if rows is None and columns is None:
        across = [key for key in rest if key in ("name", "measure")] or ["name"]
        return [key for key in rest if key not in across], across
    return rest if rows is None else down, rest if columns is None else across


def _phrase(keys: Sequence[str], values: Sequence[str]) -> str:
    found = dict(zip(keys, values, strict=True))
    subject = " of ".join(found.pop(key) for key in ("measure", "name") if key in found)
    return ", ".join(filter(None, [subject, *(f"{k} = {v}" for k, v in found.items() if v)]))


def _cells(frame: DataFrame, decimals: int | None, scale: int) -> list[str]:
    """The figures of one measure have the same decimals, unless an output has another scale."""
    errors = scale * frame["mcse"]
    known = errors.where((errors > 0) & np.isfinite(errors))
    typical = known.groupby([frame["measure"], frame["name"]]).transform("median")
    places = (1 - np.floor(np.log10(typical))).clip(lower=0)
    common = np.floor(places.groupby(frame["measure"]).transform("median"))
    places = places.where(abs(places - common) > 1, common)
    cells = []
    for estimate, error, count, failed in zip(
        scale * frame["estimate"], errors, places, frame["n_failed"], strict=True
    ):
        count = count if decimals is None else decimals
        style = f"z.{int(count)}f" if count <= max(_MOST_DECIMALS, decimals or 0) else "z.4g"
        text = f"{estimate:{style}} ({error:{style}})".replace("nan", "NaN")
        cells.append(f"{text} [{failed:,}]" if failed else text)
    return cells


def _notes(frame: DataFrame, shared: dict[str, str], percent: bool) -> list[str]:
    subject = _phrase(list(shared), list(shared.values()))
    subject = ", ".join(filter(None, [subject, "in percent" if percent else ""]))
    reps = frame["n_used"] + frame["n_failed"]
    counts = " to ".join(f"{count:,}" for count in sorted({reps.min(), reps.max()}))
    failures = " Failed replicates, which are left out, are counted in square brackets."
    subject = subject and f"Cells: {subject}. "
    return [
        f"{subject}Monte Carlo standard errors are in parentheses.",
        f"Replicates in each cell: {counts}.{failures if frame['n_failed'].any() else ''}",
    ]
