"""Tidy frames of figures: one row for each scenario and each element of an output."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .outcome import Outcome

if TYPE_CHECKING:
    import pandas as pd


def element_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """`mse` for a number; `coef[0]`, `coef[1]` and so on for an array."""
    return [f"{name}[{','.join(map(str, at))}]" if at else name for at in np.ndindex(shape)]


def rows(outcome: Outcome, name: str, used: Any, **figures: Any) -> Iterator[dict[str, Any]]:
    """The rows of one output. `used` counts replicates, in its shape; the figures broadcast."""
    used = np.asarray(used).astype(np.int64)
    figures |= {"n_used": used, "n_failed": outcome.reps - used}
    columns: dict[str, Any] = {"name": element_names(name, used.shape)}
    columns |= {k: np.broadcast_to(v, used.shape).ravel().tolist() for k, v in figures.items()}
    # A parameter may well be called `mean` or `sd`.
    scenario = {f"grid_{k}" if k in columns else k: v for k, v in outcome.scenario.items()}
    for values in zip(*columns.values(), strict=True):
        yield scenario | dict(zip(columns, values, strict=True))


def frame(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """A frame of the rows, with all the scenario's columns before `name`."""
    import pandas as pd

    table = pd.DataFrame(list(rows))
    if table.empty:
        return table
    # In a list of scenarios, a parameter that the first one lacks comes last.
    figures = list(table.loc[:, "name":"n_failed"])
    return table[[column for column in table if column not in figures] + figures]
