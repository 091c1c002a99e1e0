"""The argument `absorb`: the labels of the factors whose effects a fit absorbs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._backend import Array, backend_of, is_numpy, namespace, to_device
from .._solve.types import Rows
from .arrays import common_batch, with_axes
from .columns import to_column
from .conversion import refuse_sparse
from .frames import Frame, is_frame
from .groups import device_codes
from .labels import Labels, labels_of, positions_in


def _named(absorb: Any) -> list[tuple[str, Any]]:
    """Each factor's name, which is empty if it has none, and its labels."""
    if isinstance(absorb, Mapping):
        return [(str(name), values) for name, values in absorb.items()]
    if is_frame(absorb):
        frame = Frame(absorb, "`absorb`")
        return [(name, frame.column(name)) for name in frame.names]
    several = isinstance(absorb, list | tuple) and absorb and np.ndim(absorb[0]) > 0
    vectors = absorb if several else [absorb]
    return [("" if (name := getattr(v, "name", None)) is None else str(name), v) for v in vectors]


def _labels(name: str, values: Any, n: int) -> Labels:
    refuse_sparse(values, "absorb")
    if hasattr(values, "is_coded"):
        shape, column = tuple(values.values.shape), values
    else:
        shape = tuple(np.shape(values))
        if len(shape) > 1:
            values = values if hasattr(values, "shape") else np.asarray(values)
            values = namespace(values).reshape(values, (-1,))
        column = to_column(values, "`absorb`") if shape else None
    shape = (n,) if shape == (n, 1) else shape
    if shape[-1:] != (n,) or column is None:
        raise ValueError(
            f"Each factor in `absorb` must have a label for each row, in shape (..., {n}); "
            f"received shape {shape}. Pass several factors as a list. Names of columns work only "
            "with a frame."
        )
    labels = labels_of(column, name)
    return labels._replace(codes=namespace(labels.codes).reshape(labels.codes, shape))


def read_factors(absorb: Any, n: int) -> tuple[Labels, ...]:
    """Labels (..., n) that were given beside arrays: one vector, a list of them, or a frame."""
    named = _named(absorb)
    if not named:
        raise ValueError("`absorb` has no factors. Leave it out, or pass labels for the rows.")
    default = "absorb" if len(named) == 1 else "absorb{}"
    return tuple(
        _labels(name or default.format(j), values, n) for j, (name, values) in enumerate(named, 1)
    )


def _leave_out(rows: Rows, gaps: Array) -> Rows:
    backend = backend_of(rows)
    xp, gaps = backend.xp, to_device(gaps, rows.X)
    weights = backend.asarray(1.0, rows.y) if rows.weights is None else rows.weights
    complete = ~gaps if rows.complete is None else rows.complete & ~gaps
    return rows._replace(weights=xp.where(gaps, 0.0, weights), complete=complete)


def _codes(factor: Labels, rows: Rows, drop: bool) -> tuple[Array, int, Rows]:
    """A factor's codes and their bound, and the rows after the treatment of missing labels."""
    codes, xp = with_axes(factor.codes, rows.axis + 1), namespace(factor.codes)
    if factor.levels is None:
        if xp.isdtype(codes.dtype, "real floating"):
            gaps = xp.isnan(codes)
            spoiled = rows._replace(y=xp.where(gaps, xp.nan, rows.y))
            rows = _leave_out(rows, gaps) if drop else spoiled
        return device_codes(codes), codes.shape[-1], rows
    if codes.min() < 0:
        gaps = codes < 0
        if not drop:
            raise ValueError(
                f"{factor.name} has no label in row {np.nonzero(gaps)[-1][0]}. Pass missing='drop' "
                "to leave out incomplete rows."
            )
        codes, rows = np.where(gaps, 0, codes), _leave_out(rows, gaps)
    return codes, max(len(factor.levels), 1), rows


def arrange_factors(
    factors: Sequence[Labels], rows: Rows, *, drop: bool
) -> tuple[tuple[Array, ...], tuple[int, ...], Rows]:
    """The codes (..., n) of the factors, their bounds, and rows with the batch axes of all.

    The codes stay on the host unless they are traced. Rows without a label are refused or dropped.
    """
    shapes = {"X": rows.X.shape[:-2], "y": rows.y.shape[:-1]}
    shapes |= {f"absorb[{j}]": factor.codes.shape[:-1] for j, factor in enumerate(factors)}
    axes = len(common_batch(**shapes))
    vectors = (None if v is None else with_axes(v, axes + 1) for v in rows[1:])
    rows, codes, counts = Rows(with_axes(rows.X, axes + 2), *vectors), [], []
    for factor in factors:
        own, count, rows = _codes(factor, rows, drop)
        codes.append(own)
        counts.append(count)
    return tuple(codes), tuple(counts), rows


def new_codes(levels: Any, name: str, parts: Sequence[Labels]) -> np.ndarray:
    """The positions of new labels among a factor's levels, or -1."""
    if levels is None or not all(is_numpy(part.codes) for part in parts):
        raise ValueError(
            f"The labels of {name} are traced, so new rows cannot be matched with the fitted ones. "
            "Make the labels outside the traced function."
        )
    if len(parts) != levels.nlevels:
        raise ValueError(f"{name} combines columns. Pass them in the frame `new`.")
    return positions_in(levels, parts)
