"""What the names in a formula stand for when they are not columns."""

from __future__ import annotations

import builtins
import copy
import importlib
from collections import ChainMap
from collections.abc import Container, Mapping
from types import FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .formulas import words
from .spelling import suggestion
from .tables import Table, is_frame, is_labelled


class _Module(NamedTuple):
    """A module by its name, since modules do not pickle."""

    name: str


def _storable(value: Any) -> Any:
    return _Module(value.__name__) if isinstance(value, ModuleType) else value


def caller_context(frame: FrameType, own: Mapping[str, Any]) -> Mapping[str, Any]:
    """The variables of the first frame, from this one outwards, whose globals are not `own`."""
    while frame.f_globals is own and frame.f_back is not None:
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


def mentioned(formula: str, context: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a context that a formula may use on data that has yet to arrive."""
    return {w: _storable(context[w]) for w in words(formula, calls=True) if w in context}


def adopt_vectors(table: Table, formula: str, context: Mapping[str, Any]) -> tuple[str, ...]:
    """Let the caller's variables that have a value for each row serve as columns; name them."""
    adopted = []
    for word in words(formula):
        if word in table.names or word not in context or is_frame(value := context[word]):
            continue
        is_vector = isinstance(value, list) or getattr(value, "ndim", is_labelled(value)) == 1
        if is_vector and len(value) == table.rows:
            table.add(word, value)
            adopted.append(word)
    return tuple(adopted)


def capture(
    free: tuple[str, ...], context: Mapping[str, Any], columns: tuple[str, ...]
) -> dict[str, Any]:
    """The caller's values for a formula's free names, as they are now."""
    from .transforms import NAMESPACE

    scope = {}
    for name in free:
        if name not in context:
            if name not in NAMESPACE and not hasattr(builtins, name):
                raise ValueError(
                    f"The formula uses {name!r}, which is not a column, a variable or a function. "
                    f"{suggestion(name, columns)}"
                )
            continue
        value = context[name]
        # C and I are part of the notation, and math's log and sqrt cannot take a column.
        if name in NAMESPACE and (name in ("C", "I") or _is_from_math(value)):
            continue
        if is_frame(value) and not isinstance(value, Mapping) and name not in NAMESPACE:
            raise ValueError(
                f"The formula uses the frame {name!r}, whose rows may not be those of the data. "
                "Write the bare names of columns, and pass their frame as the data."
            )
        if isinstance(value, list | dict | set | np.ndarray):
            value = copy.copy(value)
        scope[name] = _storable(value)
    return scope


def namespace(scope: Mapping[str, Any], called: Container[str]) -> dict[str, Any]:
    """The globals of an expression that calls the `called` names."""
    from .transforms import NAMESPACE

    names = dict(NAMESPACE)
    for name, value in scope.items():
        if isinstance(value, _Module):
            names[name] = importlib.import_module(value.name)
        # As in R, a variable named `scale` or `log` does not hide the function.
        elif callable(value) or name not in called:
            names[name] = value
    return names


def _is_from_math(value: Any) -> bool:
    return getattr(value, "__module__", None) == "math"
