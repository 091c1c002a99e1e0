"""The scenarios of a grid: their values, how each reaches the trial, and its random stream."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from ..engine.tracing import CallArguments

Scenario: TypeAlias = dict[str, Any]
"""Parameters by name. A value is None, a bool, an int, a float, a str or a tuple of them."""

Grid: TypeAlias = Mapping[str, Iterable[Any]] | Iterable[Mapping[str, Any]]

_SAME = 1e-12  # Relative: finds 0.3 in a grid that computed it as 3 * 0.1.
_EXACT = 2**53  # Every integer up to this is a float64.


def plain(name: str, value: Any) -> Any:
    """A parameter as plain Python values, which JSON can store."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return tuple(plain(name, item) for item in value)
    if value is None or (isinstance(value, int | float | str) and value == value):
        return value
    raise TypeError(
        f"grid values must be numbers other than NaN, strings, None or arrays; {name!r} has "
        f"{value!r}. To vary a function, put its name in the grid and look it up in the trial"
    )


def _is_float(value: Any) -> bool:
    """Whether a value is a float, or a rectangular array of numbers with a float among them."""
    items = np.array(value, dtype=object).ravel()
    kinds = set(map(type, items))
    return float in kinds and kinds <= {int, float}


def _floated(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_floated, value))
    # An integer that a float cannot hold would change its value, and with it its draws.
    return float(value) if type(value) is int and abs(value) <= _EXACT else value


def expand(grid: Grid | None) -> list[Scenario]:
    """The scenarios of a mapping's product or of a list; one empty scenario for no grid."""
    rows: list[Any] = [{}]
    if isinstance(grid, Mapping):
        for name, values in grid.items():
            if isinstance(values, str) or not np.iterable(values):
                raise TypeError(f"grid[{name!r}] must list values; write [{values!r}] for one")
        rows = [dict(zip(grid, row, strict=True)) for row in itertools.product(*grid.values())]
    elif grid is not None:
        rows = list(grid) if np.iterable(grid) else []
    named = all(isinstance(row, Mapping) and all(isinstance(k, str) for k in row) for row in rows)
    if not (rows and named):
        raise ValueError(
            'grid must give at least one scenario, as {"n": [20, 50]} or [{"n": 20}, {"n": 50}]; '
            f"got {grid!r}"
        )
    scenarios = [{name: plain(name, value) for name, value in row.items()} for row in rows]
    # In [0, 0.5, 1] all three are meant as floats, and should share one compilation.
    floats = {name for row in scenarios for name, value in row.items() if _is_float(value)}
    scenarios = [{k: _floated(v) if k in floats else v for k, v in s.items()} for s in scenarios]
    if len(set(map(label, scenarios))) < len(scenarios):
        raise ValueError("grid repeats a scenario, which would repeat its draws; list each once")
    return scenarios


def arguments(scenario: Scenario) -> CallArguments:
    """Floats and arrays of them are traced; everything else is static."""
    traced = {
        name: np.array(value, float) if isinstance(value, tuple) else value
        for name, value in scenario.items()
        if _is_float(value)
    }
    return CallArguments(traced, {name: v for name, v in scenario.items() if name not in traced})


def label(scenario: Scenario) -> str:
    """Text that depends on a scenario's values alone: not on their order, nor on 1 against 1.0."""

    def canonical(value: Any) -> Any:
        if isinstance(value, tuple):
            return [canonical(item) for item in value]
        return int(value) if isinstance(value, float) and value.is_integer() else value

    values = {name: canonical(value) for name, value in scenario.items()}
    return json.dumps(values, sort_keys=True) if values else ""


def matches(value: Any, wanted: Any) -> bool:
    """Whether two plain values are equal, floats up to rounding."""
    if isinstance(value, tuple) and isinstance(wanted, tuple):
        return len(value) == len(wanted) and all(map(matches, value, wanted))
    if isinstance(value, float) and isinstance(wanted, int | float):
        return math.isclose(value, wanted, rel_tol=_SAME)
    return bool(value == wanted)
