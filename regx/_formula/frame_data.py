"""The arrays that a frame gives: its complete rows, in one library and dtype."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of
from .._inputs.columns import Column, RowIndex, first_device_array, floats_like, size_of, take
from .._inputs.frames import float_type
from .._inputs.labels import Labels, combined, labels_of
from .._inputs.layout import Layout
from .._inputs.text import doubts
from .arguments import Inputs, Labelling, Named
from .encoding import sum_offsets
from .operators import to_numbers


class FrameData(NamedTuple):
    """The complete rows of labelled data, as arrays of one floating dtype.

    They are NumPy's, unless a column was an array of another library.
    """

    X: Array
    """(n, k), without an intercept. It may be a view of the caller's frame, as may the vectors."""
    y: Array
    """(n,), or (m, n) for several responses. With missing="drop", those may hold NaN."""
    weights: Array | None
    extra: dict[str, tuple[Labels, ...]]
    layout: Layout
    kept: np.ndarray | None
    """A mask over the input rows, or None if all were kept."""
    n_dropped: int
    offset: Array | None = None
    """(n,): the sum of all offsets. It has not been subtracted from y."""
    effects: tuple[Labels, ...] = ()
    instruments: Array | None = None
    """(n, q): the excluded instruments."""
    messages: tuple[str, ...] = ()
    """Warnings about text that may be dirty."""


def frame_data(
    given: Inputs,
    layout: Layout,
    design: Array,
    responses: list[Named],
    offsets: list[Named],
    rows: RowIndex,
    dtype: np.dtype,
    instruments: Array | None = None,
) -> FrameData:
    """All the arrays for the chosen rows, in one library."""
    if given.offset is not None:
        offsets = [*offsets, ("offset", given.offset)]
    ys = [take(to_numbers(column, name or "y"), rows) for name, column in responses]
    offset = take(sum_offsets(offsets).values, rows) if offsets else None
    weights = None if given.weights is None else _weights(given.weights, rows)
    like = first_device_array([design, *ys, weights, offset, instruments])
    design, weights, offset, instruments, *ys = (
        None if array is None else floats_like(array, like, dtype)
        for array in (design, weights, offset, instruments, *ys)
    )
    extra, messages = {}, []
    for key, labellings in given.extra.items():
        extra[key] = tuple(kept_labels(labelling, rows) for labelling in labellings)
        for name, column in given.labels(key):
            messages += doubts(name, column.levels) if column.kind == "text" else []
    return FrameData(
        X=design,
        y=backend_of(ys[0]).xp.stack(ys) if given.stacked or len(ys) > 1 else ys[0],
        weights=weights,
        extra=extra,
        layout=layout,
        kept=rows if isinstance(rows, np.ndarray) else None,
        n_dropped=given.frame.rows - size_of(rows, given.frame.rows),
        offset=offset,
        instruments=instruments,
        messages=tuple(messages),
    )


def _weights(column: Column, rows: RowIndex) -> Array:
    weights = take(to_numbers(column, "weights"), rows)
    if weights.ndim > 1:
        raise ValueError("weights must have one number in each row.")
    if not column.is_traced and (negative := take(column.on_host().values, rows) < 0).any():
        row = np.arange(column.values.shape[0])[rows][np.argmax(negative)]
        raise ValueError(
            f"weights must not be negative; received {column.on_host().values[row]} in row {row}."
        )
    return weights


def kept_labels(labelling: Labelling, rows: RowIndex) -> Labels:
    parts = [labels_of(column, name, rows) for name, column in labelling]
    return combined(parts, "^".join(part.name for part in parts))


def model_dtype(given: Inputs, columns: Mapping[str, Column]) -> np.dtype:
    used = [*columns.values(), *(column for _, column in given.responses)]
    used += [] if given.offset is None else [given.offset]
    return float_type(c.values.dtype for c in used if c.kind in ("number", "time"))


def response_names(responses: list[Named]) -> tuple[str, ...]:
    names = tuple(name for name, _ in responses)
    return names if any(names) else ()
