"""Frames and formulas to arrays: the one way in for labelled data."""

from __future__ import annotations

import math
import operator
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import backend_of, kernel
from .._inputs.arrays import checked_names
from .._inputs.columns import EVERY_ROW, Column, RowIndex
from .._inputs.frames import float_type, is_labelled
from .._inputs.layout import INTERCEPT, Layout
from .contrasts import to_numbers
from .evaluate import Expression, adopt_vectors, capture
from .model_frame import Arguments, ModelFrame, Named, for_fitting, gather
from .model_matrix import Encoding, describe, learn_codings, numeric_encoding, read_columns
from .parse import Formula, Variable, parse

_PIECE = 2**19
"""The numbers that one thread checks at a time."""


class FrameData(NamedTuple):
    """The complete rows of labelled data, as NumPy arrays of one floating dtype."""

    X: np.ndarray
    """(n, k), without an intercept. It may be a view of the caller's frame, as may the vectors."""
    y: np.ndarray
    """(n,), or (m, n) for several responses."""
    weights: np.ndarray | None
    extra: dict[str, np.ndarray]
    """(n,) each: numbers as they were given, text and categories as integer codes."""
    layout: Layout
    kept: np.ndarray | None
    """A mask over the input rows, or None if all were kept."""
    n_dropped: int


def read(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    missing: str = "drop",
    names: Sequence[str] | None = None,
    extra: Mapping[str, Any] | None = None,
    context: Mapping[str, Any] | None = None,
    chunked: bool = False,
) -> FrameData:
    """Turn a formula and its data, or labelled X and y, into arrays.

    Parameters
    ----------
    X, y
        A formula and a frame; or predictors and responses, at least one of them labelled.
    weights, extra
        Column names or vectors. Rows in which they are missing are incomplete too.
    missing : {"drop", "raise"}
        What to do about incomplete rows.
    names
        New names for the columns of X.
    context
        The variables and functions that a formula may use beside the columns.
    chunked
        Whether more rows will follow through `read_chunk`. Declared levels are then kept even if
        no row has them. `layout.encode.learned` says what was taken from these rows alone.
    """
    given = gather(X, y, weights, extra)
    table = given.table
    if isinstance(X, str):
        if names is not None:
            raise ValueError("`names` cannot be given with a formula, which names its own terms.")
        context = {} if context is None else context
        formula = parse(X, table.names, adopt_vectors(table, X, context))
        formula = formula._replace(intercept=formula.intercept and intercept)
        scope = capture(formula.free, context, table.names)
        return _distinct(_learn(given, formula, scope, missing, chunked))
    labels = table.names if names is None else checked_names(names, len(table.names))
    data = _read_numbers(given, labels, intercept)
    if data is None:
        terms = tuple((Variable(a, (b,)),) for a, b in zip(labels, table.names, strict=True))
        data = _learn(given, Formula(None, (), terms, intercept), {}, missing, chunked)
    if not is_labelled(X):  # An array has no names by which new rows could be matched.
        data = data._replace(layout=data.layout._replace(encode=None))
    return _distinct(data)


def read_chunk(
    layout: Layout,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    missing: str = "drop",
    extra: Mapping[str, Any] | None = None,
) -> FrameData:
    """Read more rows, given as to `read`, into the layout that it found. None need be complete."""
    given = gather(X, y, weights, extra)
    encoding = layout.encode
    if not isinstance(encoding, Encoding):
        if len(given.table.names) != len(layout.names):
            raise ValueError("In chunks, an array X must hold numbers. Pass factors in a frame.")
        encoding = numeric_encoding(layout.names, given.table.names, np.dtype(np.float32))
    columns = encoding.read(given.table, encoding.expressions)
    sample = for_fitting(given, encoding.expressions, columns, missing, learning=False)
    dtype = float_type((encoding.dtype, _dtype(given, columns)))
    design = encoding.design(sample, sample.rows, dtype)
    responses = _responses(given, encoding, sample)
    if layout.responses and (named := _names(responses)) != layout.responses and len(named) > 1:
        raise ValueError(f"y has the columns {named}, but had {layout.responses} at first.")
    return _result(given, layout, design, responses, sample.rows)


def _learn(
    given: Arguments, formula: Formula, scope: dict[str, Any], missing: str, chunked: bool
) -> FrameData:
    """Find the encoding that these rows call for, and apply it to them."""
    table = given.table
    if not table.rows and not chunked:
        raise ValueError(f"{table.what} has no rows.")
    predictors = tuple(Expression(variable, scope) for variable in formula.predictors)
    written = tuple(Expression(variable, scope) for variable in formula.responses)
    columns = read_columns(table, written + predictors)
    sample = for_fitting(given, predictors + written, columns, missing, learning=True)
    dtype = _dtype(given, columns)
    codings, blocks = learn_codings(formula, sample, keep_levels=chunked, dtype=dtype)
    originals = {name: (column.kind, column.levels) for name, column in columns.items()}
    encoding = Encoding(predictors, written, codings, blocks, originals, dtype)
    responses = _responses(given, encoding, sample)
    names, terms = describe(blocks, codings)
    layout = Layout(names, formula.intercept, terms, _names(responses), formula.text, encoding)
    design = encoding.design(sample, sample.rows, dtype)
    return _result(given, layout, design, responses, sample.rows)


def _read_numbers(given: Arguments, names: tuple[str, ...], intercept: bool) -> FrameData | None:
    """The short way for a frame of finite numbers, which is the design as it stands."""
    for column in given.beside.values():
        if (column.values < 0).any() if column.is_coded else not _surely_finite(column.values):
            return None
    design = given.table.matrix()
    if design is None or not design.size or not _surely_finite(design):
        return None
    dtype = _dtype(given, {"X": Column("number", design)})
    encoding = numeric_encoding(names, given.table.names, dtype)
    layout = Layout(names, intercept, None, _names(given.responses), None, encoding)
    return _result(given, layout, design.astype(dtype, copy=False), given.responses, EVERY_ROW)


def _surely_finite(values: np.ndarray) -> bool:
    """A sum of squares is the quickest pass. If it overflows, the long way finds nothing wrong."""
    return values.dtype.kind != "f" or math.isfinite(_squares(values.ravel("K")))


@kernel
def _squares(flat: np.ndarray) -> float:
    def piece(i: int) -> float:
        part = flat[i * _PIECE : (i + 1) * _PIECE]
        return part.dot(part)

    return backend_of(flat).reduce(operator.add, piece, flat.size // _PIECE + 1, flat)


def _result(
    given: Arguments, layout: Layout, design: np.ndarray, responses: list[Named], rows: RowIndex
) -> FrameData:
    def floats(column: Column, name: str) -> np.ndarray:
        return to_numbers(column, name)[rows].astype(design.dtype, copy=False)

    ys = [floats(column, name or "y") for name, column in responses]
    weights = None
    if given.weights is not None:
        weights = floats(given.weights, "weights")
        if (weights < 0).any():
            row = np.arange(given.table.rows)[rows][np.argmax(weights < 0)]
            raise ValueError(
                f"weights must not be negative; received {given.weights.values[row]} in row {row}."
            )
    return FrameData(
        X=design,
        y=np.stack(ys) if given.stacked or len(ys) > 1 else ys[0],
        weights=weights,
        extra={key: column.values[rows] for key, column in given.extra.items()},
        layout=layout,
        kept=rows if isinstance(rows, np.ndarray) else None,
        n_dropped=given.table.rows - len(design),
    )


def _distinct(data: FrameData) -> FrameData:
    """The data, provided that tables and hypotheses can tell its coefficients apart."""
    names = data.layout.coefficients
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        remedy = "Drop that column, or pass intercept=False" if twice == INTERCEPT else "Rename one"
        raise ValueError(f"Two coefficients would be named {twice!r}. {remedy}.")
    return data


def _dtype(given: Arguments, columns: Mapping[str, Column]) -> np.dtype:
    used = (*columns.values(), *(column for _, column in given.responses))
    return float_type(c.values.dtype for c in used if c.kind in ("number", "time"))


def _responses(given: Arguments, encoding: Encoding, sample: ModelFrame) -> list[Named]:
    values = sample.values[len(encoding.predictors) :]
    written = [(e.variable.name, c) for e, c in zip(encoding.responses, values, strict=True)]
    for name, column in written:
        if column.values.ndim > 1:
            raise ValueError(f"The response {name} has several columns. List each in cbind(...).")
    return written or given.responses


def _names(responses: list[Named]) -> tuple[str, ...]:
    names = tuple(name for name, _ in responses)
    return names if any(names) else ()
