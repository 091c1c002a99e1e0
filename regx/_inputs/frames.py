"""Frames and formulas to arrays: the one way in for labelled data."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from regx._inputs import designs, formulas, samples
from regx._inputs.columns import EVERY_ROW, Column, frame_library
from regx._inputs.encoding import Encoding, learn_codings, read_columns
from regx._inputs.expressions import Expression, capture
from regx._inputs.factors import Numeric, to_numbers
from regx._inputs.formulas import Formula, Variable
from regx._inputs.layout import Layout
from regx._inputs.tables import Table, float_type, index_of, is_frame


class FrameData(NamedTuple):
    """The complete rows of labelled data, as NumPy arrays of one floating dtype."""

    X: np.ndarray
    """(n, k), without an intercept. It may be a view of the caller's frame."""
    y: np.ndarray
    """(n,), or (m, n) for several responses."""
    weights: np.ndarray | None
    extra: dict[str, np.ndarray]
    """(n,) each: numbers as they were given, text and categories as integer codes."""
    layout: Layout
    kept: np.ndarray | None
    """A mask over the input rows, or None if all were kept."""
    n_dropped: int


class _Inputs(NamedTuple):
    """A table, and the vectors given beside it in the order of its rows."""

    table: Table
    responses: list[tuple[str, Column]]
    weights: Column | None
    extra: dict[str, Column]
    stacked: bool = False
    """Whether y has an axis of responses even if there is only one."""


def is_labelled(obj: Any) -> bool:
    """Whether `obj` is a pandas, polars or Arrow frame or series, or a mapping of columns."""
    return frame_library(type(obj)) is not None or isinstance(obj, Mapping)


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
    scope: dict[str, Any] = {}
    if isinstance(X, str):
        if names is not None:
            raise ValueError("`names` cannot be given with a formula, which names its own terms.")
        table = Table(y, "data")
        context = {} if context is None else context
        formula = formulas.parse(X, table.names, _adopt_vectors(table, X, context))
        formula = formula._replace(intercept=formula.intercept and intercept)
        scope = capture(formula.free, context, table.names)
        inputs = _gather(table, None, weights, extra)
    else:
        table = _predictor_table(X)
        labels = _checked_names(names, table.names)
        inputs = _gather(table, y, weights, extra)
        if (direct := _read_numbers(inputs, labels, intercept)) is not None:
            return _without_encoder(direct, X)
        terms = tuple((Variable(a, (b,)),) for a, b in zip(labels, table.names, strict=True))
        formula = Formula((), terms, intercept)
    predictors = tuple(Expression(v, scope) for v in formula.predictors)
    responses = tuple(Expression(v, scope) for v in formula.responses)
    columns = read_columns(table, responses + predictors)
    sample = _sample(inputs, predictors + responses, columns, missing, True, chunked)
    dtype = _dtype(inputs, columns)
    codings, blocks = learn_codings(
        formula, sample.values[: len(predictors)], sample.rows, keep_levels=chunked, dtype=dtype
    )
    kinds = {name: column.kind for name, column in columns.items()}
    encoding = Encoding(predictors, responses, codings, blocks, kinds, dtype)
    labels, terms = designs.describe(blocks, codings)
    text = X if isinstance(X, str) else None
    targets = _responses(inputs, encoding, sample)
    layout = Layout(labels, formula.intercept, terms, _named(targets), text, encoding)
    return _without_encoder(_assemble(inputs, layout, encoding, sample, dtype), X)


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
    encoding = layout.encode
    if not isinstance(encoding, Encoding):
        return read(X, y, weights=weights, missing=missing, extra=extra, chunked=True)._replace(
            layout=layout
        )
    table, y = (Table(y, "data"), None) if layout.formula else (_predictor_table(X), y)
    inputs = _gather(table, y, weights, extra)
    expressions = encoding.predictors + encoding.responses
    columns = encoding.read(table, expressions)
    sample = _sample(inputs, expressions, columns, missing, False, True)
    dtype = float_type(map(np.dtype, (encoding.dtype, _dtype(inputs, columns))))
    return _assemble(inputs, layout, encoding, sample, dtype)


def _adopt_vectors(table: Table, formula: str, context: Mapping[str, Any]) -> tuple[str, ...]:
    """Let the caller's variables that have a value for each row serve as columns."""
    adopted = []
    for word in formulas.words(formula):
        if word in table.names or word not in context or is_frame(value := context[word]):
            continue
        is_vector = isinstance(value, list) or getattr(value, "ndim", is_labelled(value)) == 1
        if is_vector and len(value) == table.rows:
            table.add(word, value)
            adopted.append(word)
    return tuple(adopted)


def _predictor_table(X: Any) -> Table:
    if is_frame(X):
        return Table(X, "X")
    if is_labelled(X):
        return Table({_series_name(X) or "x1": X}, "X")
    array = np.asarray(X)
    if array.ndim not in (1, 2):
        raise ValueError(
            f"Beside a frame or a series, X must have shape (n,) or (n, k); received {array.shape}."
            " For a batch of designs, pass every input as an array."
        )
    return Table(array if array.ndim == 2 else array[:, None], "X")


def _series_name(series: Any) -> str:
    name = getattr(series, "name", None)
    return "" if name is None else str(name)


def _checked_names(names: Sequence[str] | None, own: tuple[str, ...]) -> tuple[str, ...]:
    if names is None:
        return own
    labels = (names,) if isinstance(names, str) else tuple(map(str, names))
    if not len(labels) == len(set(labels)) == len(own):
        raise ValueError(
            f"`names` must hold a different name for each of the {len(own)} columns of X; "
            f"received {names!r}."
        )
    return labels


def _gather(table: Table, y: Any, weights: Any, extra: Mapping[str, Any] | None) -> _Inputs:
    def vector(values: Any, what: str) -> Column:
        return table.column(values) if isinstance(values, str) else table.beside(values, what)

    responses, stacked = [], False
    if table.what == "X":
        responses, stacked = _read_y(table, y)
    return _Inputs(
        table,
        responses,
        None if weights is None else vector(weights, "weights"),
        {key: vector(values, key) for key, values in (extra or {}).items() if values is not None},
        stacked,
    )


def _read_y(table: Table, y: Any) -> tuple[list[tuple[str, Column]], bool]:
    if y is None or isinstance(y, str):
        raise TypeError(
            f"y must be a series, a frame or an array; received {y!r}. To name the response among "
            'the columns of a frame, write a formula: ols("y ~ .", data).'
        )
    if is_frame(y):
        if isinstance(y, Mapping):
            return [(str(name), table.beside(values, "y")) for name, values in y.items()], False
        given = Table(y, "y")
        if given.rows != table.rows or not given.names:
            raise ValueError(
                f"y must have columns with the {table.rows} rows of X; received shape "
                f"{given.rows, len(given.names)}."
            )
        if index_of(y) is not None:
            given = Table(table.aligned(y, "y"), "y")
        return [(name, given.column(name)) for name in given.names], False
    if is_labelled(y) or np.ndim(y) < 2:
        return [(_series_name(y), table.beside(y, "y"))], False
    y = np.asanyarray(y)
    if y.shape == (table.rows, 1):
        return [("", table.beside(y[:, 0], "y"))], False
    if y.shape[1:] != (table.rows,) or not len(y):
        raise ValueError(
            f"y must have shape ({table.rows},), or (m, {table.rows}) for m responses; received "
            f"{y.shape}.{' Transpose it.' if y.shape[0] == table.rows else ''}"
        )
    return [("", table.beside(row, "y")) for row in y], True


def _beside(inputs: _Inputs) -> dict[str, Column]:
    """The vectors that are not read from the table by name, by what errors call them."""
    many = len(inputs.responses) > 1
    responses = {
        f"y ({name!r})" if name else f"y[{j}]" if many else "y": column
        for j, (name, column) in enumerate(inputs.responses)
    }
    weights = {} if inputs.weights is None else {"weights": inputs.weights}
    return {**responses, **weights, **inputs.extra}


def _sample(
    inputs: _Inputs,
    expressions: Sequence[Expression],
    columns: Mapping[str, Column],
    missing: str,
    learning: bool,
    allow_empty: bool,
) -> samples.Sample:
    """Evaluate the expressions, and check that the complete rows can be fitted."""
    table, others = inputs.table, _beside(inputs)
    if not table.rows and not allow_empty:
        raise ValueError(f"{table.what} has no rows.")
    sample = samples.evaluate(expressions, columns, others, table.rows, learning=learning)
    samples.refuse_gaps(sample, missing, allow_empty=allow_empty and not learning)
    for expression, column in zip(expressions, sample.values, strict=True):
        name, used, source, _ = expression.variable
        sources = {n: columns[n] for n in used} if source else None
        samples.refuse_nonfinite(
            column, name if source else f"Column {name!r}", sample.rows, sources
        )
    for what, column in others.items():
        samples.refuse_nonfinite(column, what, sample.rows)
    return sample


def _dtype(inputs: _Inputs, columns: Mapping[str, Column]) -> type[np.floating]:
    used = (*columns.values(), *(column for _, column in inputs.responses))
    return float_type(c.values.dtype for c in used if c.kind in ("number", "time"))


def _responses(
    inputs: _Inputs, encoding: Encoding, sample: samples.Sample
) -> list[tuple[str, Column]]:
    values = sample.values[len(encoding.predictors) :]
    written = [(e.variable.name, c) for e, c in zip(encoding.responses, values, strict=True)]
    for name, column in written:
        if column.values.ndim > 1:
            raise ValueError(f"The response {name} has several columns. List each in cbind(...).")
    return written or inputs.responses


def _named(responses: Sequence[tuple[str, Column]]) -> tuple[str, ...]:
    names = tuple(name for name, _ in responses)
    return names if any(names) else ()


def _assemble(
    inputs: _Inputs,
    layout: Layout,
    encoding: Encoding,
    sample: samples.Sample,
    dtype: type[np.floating],
) -> FrameData:
    rows, values = sample.rows, sample.values[: len(encoding.predictors)]
    design = encoding.design(values, rows, rows, inputs.table.rows, dtype)
    return _finish(inputs, layout, design, _responses(inputs, encoding, sample), rows)


def _finish(
    inputs: _Inputs,
    layout: Layout,
    design: np.ndarray,
    responses: Sequence[tuple[str, Column]],
    rows: Any,
) -> FrameData:
    def floats(column: Column, name: str) -> np.ndarray:
        return to_numbers(column, name)[rows].astype(design.dtype, copy=False)

    ys = [floats(column, name or "y") for name, column in responses]
    return FrameData(
        X=design,
        y=np.stack(ys) if inputs.stacked or len(ys) > 1 else ys[0],
        weights=None if inputs.weights is None else floats(inputs.weights, "weights"),
        extra={key: column.values[rows] for key, column in inputs.extra.items()},
        layout=layout,
        kept=None if rows is EVERY_ROW else rows,
        n_dropped=inputs.table.rows - len(design),
    )


def _read_numbers(inputs: _Inputs, labels: tuple[str, ...], intercept: bool) -> FrameData | None:
    """The short way for a frame of finite numbers, which is the design as it stands."""
    for column in _beside(inputs).values():
        if column.gaps() is not None or np.isinf(column.values).any():
            return None
    design = inputs.table.matrix()
    if design is None or not design.size or not np.isfinite(design).all():
        return None
    given = (c.values.dtype for _, c in inputs.responses if c.kind != "boolean")
    dtype = float_type((design.dtype, *given))
    encoding = _numeric_encoding(labels, inputs.table.names, dtype)
    layout = Layout(labels, intercept, None, _named(inputs.responses), None, encoding)
    return _finish(inputs, layout, design.astype(dtype, copy=False), inputs.responses, EVERY_ROW)


@functools.lru_cache(maxsize=64)
def _numeric_encoding(
    labels: tuple[str, ...], columns: tuple[str, ...], dtype: type[np.floating]
) -> Encoding:
    predictors = tuple(Expression(Variable(a, (b,))) for a, b in zip(labels, columns, strict=True))
    codings = tuple(map(Numeric, labels))
    blocks = designs.plan([[j] for j in range(len(labels))], codings, intercept=True)
    return Encoding(predictors, (), codings, blocks, dict.fromkeys(columns, "number"), dtype)


def _without_encoder(data: FrameData, X: Any) -> FrameData:
    """An array has no names by which new rows could be matched."""
    if isinstance(X, str) or is_labelled(X):
        return data
    return data._replace(layout=data.layout._replace(encode=None))
