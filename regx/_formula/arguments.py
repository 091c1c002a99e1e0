"""The arguments of a fit, lined up row by row: a frame, and the vectors given beside it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import Column, is_device_array
from .._inputs.conversion import refuse_sparse
from .._inputs.frames import Frame, index_of, is_frame, is_labelled
from .._inputs.labels import Labels, labels_of

Named = tuple[str, Column]
"""A column and its name, which is empty if it has none."""
Labelling = list[Named]
"""The columns whose combinations label the rows, as in `firm^year`."""


class Inputs(NamedTuple):
    """A frame, and other columns in the order of its rows."""

    frame: Frame
    responses: list[Named]
    """Those given as y. A formula's are computed from the frame instead."""
    stacked: bool
    """Whether y has an axis of responses even if there is only one."""
    weights: Column | None
    offset: Column | None
    """If it was given as a vector."""
    extra: dict[str, list[Labelling]]

    @property
    def response_keys(self) -> list[str]:
        """What errors call the responses."""
        keys = [f"y ({name!r})" if name else "y" for name, _ in self.responses]
        return keys if len(set(keys)) == len(keys) else [f"y[{j}]" for j in range(len(keys))]

    def labels(self, key: str) -> list[Named]:
        """Every column of one of the `extra` arguments."""
        return [part for labelling in self.extra[key] for part in labelling]

    @property
    def beside(self) -> dict[str, Column]:
        """The columns outside the terms, by what errors call them."""
        columns = {key: c for key, (_, c) in zip(self.response_keys, self.responses, strict=True)}
        if self.weights is not None:
            columns["weights"] = self.weights
        if self.offset is not None:
            columns["offset"] = self.offset
        for key in self.extra:
            named = self.labels(key)
            for j, (name, column) in enumerate(named):
                columns[key if len(named) == 1 else f"{key}[{j}] ({name!r})"] = column
        return columns


def gather(
    X: Any, y: Any, weights: Any = None, offset: Any = None, extra: Mapping[str, Any] | None = None
) -> Inputs:
    """Line up a formula's data, or X and y, with the vectors and column names beside them."""
    extra = {key: values for key, values in (extra or {}).items() if values is not None}
    for name, values in {"X": X, "y": y, "weights": weights, "offset": offset, **extra}.items():
        if values is not None and not is_labelled(values):
            refuse_sparse(values, name)
    if isinstance(X, str):
        frame, responses, stacked = Frame(y, "data"), [], False
    else:
        frame = _predictors(X)
        responses = _responses(frame, y)
        stacked = not is_labelled(y) and np.ndim(y) == 2 and np.shape(y)[1] > 1
    if isinstance(weights, str):
        weights = frame.column(weights)
    elif weights is not None:
        weights = frame.beside(weights, "weights")
    offset = None if offset is None or isinstance(offset, str) else frame.beside(offset, "offset")
    labellings = {key: _labellings(frame, values, key) for key, values in extra.items()}
    return Inputs(frame, responses, stacked, weights, offset, labellings)


def read_labels(frame: Frame, values: Any, key: str) -> tuple[Labels, ...]:
    """The labels of all rows of a frame in each column that `values` gives. -1 marks a gap."""
    named = (part for labelling in _labellings(frame, values, key) for part in labelling)
    return tuple(labels_of(column, name) for name, column in named)


def _labellings(frame: Frame, values: Any, key: str) -> list[Labelling]:
    """Labels given as a column's name, a vector, a frame, or a list of names and vectors."""
    if isinstance(values, str):
        return [frame.combination(values)]
    if is_frame(values):
        return [[named] for named in _columns_of(frame, values, key)]
    if isinstance(values, list | tuple) and values and _lists_columns(frame, values):
        parts = (
            _labellings(frame, part, key if len(values) == 1 else f"{key}{j + 1}")
            for j, part in enumerate(values)
        )
        return [labelling for part in parts for labelling in part]
    return [[(name_of(values) or key, frame.beside(values, key))]]


def _lists_columns(frame: Frame, values: Any) -> bool:
    """Whether a list holds names or vectors, and not a label for each row."""
    if len(values) == frame.rows and not any(np.shape(v) == (frame.rows,) for v in values[:2]):
        are_names = all(isinstance(v, str) and frame.has(v) for v in values)
        return are_names and len(set(values)) == len(values)
    is_short = len(values) <= len(frame.names) + len(frame.index_names)
    return all((isinstance(v, str) and is_short) or np.ndim(v) > 0 for v in values)


def _predictors(X: Any) -> Frame:
    if is_frame(X):
        return Frame(X, "X")
    if is_labelled(X):
        return Frame({name_of(X) or "x1": X}, "X")
    array = X if is_device_array(X) else np.asanyarray(X)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"Beside a frame or a series, X must have shape (n,) or (n, k); received "
            f"{tuple(array.shape)}. For a batch of designs, pass every input as an array."
        )
    array = array if array.ndim == 2 else array[:, None]
    if is_device_array(array):
        return Frame({f"x{j + 1}": array[:, j] for j in range(array.shape[1])}, "X")
    return Frame(array, "X")


def _columns_of(frame: Frame, values: Any, what: str) -> list[Named]:
    """The columns of another frame, in the order of this one's rows."""
    given = Frame(values, what)
    if given.rows != frame.rows or not given.names:
        raise ValueError(
            f"{what} must have a column or more, with the {frame.rows} rows of {frame.what}; "
            f"received shape {given.rows, len(given.names)}."
        )
    if isinstance(values, Mapping):
        return [(str(name), frame.beside(column, what)) for name, column in values.items()]
    if index_of(values) is not None:
        given = Frame(frame.aligned(values, what), what)
    return [(name, given.column(name)) for name in given.names]


def _responses(frame: Frame, y: Any) -> list[Named]:
    if y is None or isinstance(y, str):
        raise TypeError(
            f"y must be a series, a frame or an array; received {y!r}. To name the response among "
            'the columns of a frame, write a formula: ols("y ~ .", data).'
        )
    if is_frame(y):
        return _columns_of(frame, y, "y")
    if is_labelled(y) or np.ndim(y) < 2:
        return [(name_of(y), frame.beside(y, "y"))]
    y = y if is_device_array(y) else np.asanyarray(y)
    if y.shape == (frame.rows, 1):
        y = y.T
    if y.shape[1:] != (frame.rows,) or not y.shape[0]:
        raise ValueError(
            f"y must have shape ({frame.rows},), or (m, {frame.rows}) for m responses; received "
            f"{tuple(y.shape)}.{' Transpose it.' if y.shape[0] == frame.rows else ''}"
        )
    return [("", frame.beside(y[j, :], "y")) for j in range(y.shape[0])]


def name_of(series: Any) -> str:
    name = getattr(series, "name", None)
    return "" if name is None else str(name)
