"""Frames and formulas to arrays: the one way in for labelled data."""

from __future__ import annotations

import dataclasses
import functools
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of
from .._inputs.arrays import checked_names
from .._inputs.columns import (
    EVERY_ROW,
    Column,
    RowIndex,
    first_device_array,
    floats_like,
    frame_library,
    size_of,
    take,
)
from .._inputs.frames import Frame, float_type, is_frame, is_labelled, surely_finite
from .._inputs.labels import Labels, combined, labels_of
from .._inputs.layout import INTERCEPT, Layout
from .._inputs.text import doubts
from .._solve.types import Rows
from .arguments import Arguments, Labelling, Named, gather, name_of
from .contrasts import FactorCoding
from .encoding import ColumnType, Effect, Encoding, numeric_encoding, sum_offsets
from .evaluate import Expression
from .methods import NEIGHBOURS
from .model_frame import ModelFrame, for_fitting, read_columns
from .model_matrix import describe, fill, learn_codings
from .operators import to_numbers
from .parse import Formula, Variable, parse, variables_of
from .scope import adopt_vectors, capture
from .values import Reach

_REFUSALS = {
    "offset": "An offset cannot be used here. Subtract it from the response, as in I(y - z) ~ x.",
    "effects": (
        "Absorbed effects, after `|`, cannot be used here. Write them as factors, as in "
        "y ~ x + C(firm). For the logical or, use brackets, as in I(a | b)."
    ),
    "instruments": "The formula has instruments, in square brackets. Fit it with regx.iv.",
}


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


def read(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    missing: str | None = None,
    names: Sequence[str] | None = None,
    extra: Mapping[str, Any] | None = None,
    allow: Collection[str] = (),
    context: Mapping[str, Any] | None = None,
    chunked: bool = False,
) -> FrameData:
    """Turn a formula and its data, or labelled X and y, into arrays.

    Parameters
    ----------
    X, y
        A formula and a frame; or predictors and responses, at least one of them labelled.
    weights, offset
        Column names or vectors. Rows in which they are missing are incomplete too.
    missing : {None, "drop", "raise"}
        What to do about incomplete rows. None drops them, and so does "drop", but that leaves
        NaN in a response if another response has a value in that row.
    names
        New names for the columns of X.
    extra
        Labels such as clusters: for each key, names (also "a^b"), vectors or a frame. The keys
        "by" and "time" also give `lag` its defaults.
    allow
        Which of "offset", "effects" and "instruments" the caller uses. The others are refused.
    context
        The variables and functions that a formula may use beside the columns.
    chunked
        Whether more rows will follow through `read_chunk`. Declared levels are then kept even if
        no row has them. `layout.encode.learned` says what was taken from these rows alone.
    """
    given = gather(X, y, weights, offset, extra)
    frame = given.frame
    named_offset = (Variable(offset, (offset,)),) if isinstance(offset, str) else ()
    if offset is not None and "offset" not in allow:
        raise ValueError(_REFUSALS["offset"])
    if isinstance(X, str):
        if names is not None:
            raise ValueError("`names` cannot be given with a formula, which names its own terms.")
        formula, scope = parse_with_scope(given, X, {} if context is None else context, allow)
        offsets = formula.offsets + named_offset
        formula = formula._replace(intercept=formula.intercept and intercept, offsets=offsets)
        data = _read_sum(given, formula) or _learn(given, formula, scope, missing, chunked)
        return _distinct(data)
    labels = frame.names if names is None else checked_names(names, len(frame.names))
    data = None if named_offset else _read_numbers(given, labels, intercept)
    if data is None:
        terms = tuple((Variable(a, (b,)),) for a, b in zip(labels, frame.names, strict=True))
        data = _learn(
            given, Formula(None, (), terms, intercept, named_offset), {}, missing, chunked
        )
    if not is_labelled(X):  # An array has no names by which new rows could be matched.
        data = data._replace(layout=data.layout._replace(encode=None))
    return _distinct(data)


def read_plain(
    X: Any, y: Any, weights: Any, cluster: Any, intercept: bool
) -> tuple[Rows, Any, Layout] | None:
    """The rows, clusters and layout of a frame and series that need no work, or else None.

    This is the commonest call, and a small fit takes no longer than the steps that it skips.
    """
    if frame_library(X) is None or not hasattr(type(X), "shape") or not is_frame(X):
        return None
    frame, vectors = Frame(X, "X"), {}
    for what, series in (("y", y), ("weights", weights), ("cluster", cluster)):
        if series is None and what != "y":
            continue
        if frame_library(series) is None or is_frame(series):
            return None
        column = frame.beside(series, what)
        if column.kind != "number" or not surely_finite(column.values):
            return None
        vectors[what] = column.values
    response, weights, cluster = vectors["y"], vectors.get("weights"), vectors.get("cluster")
    if (cluster is not None and cluster.dtype.kind != "i") or (
        matrix := frame.finite_matrix()
    ) is None:
        return None
    if matrix.dtype != response.dtype:
        matrix, response = matrix.astype(float, copy=False), response.astype(float, copy=False)
    if weights is not None and (weights := weights.astype(matrix.dtype)).min() < 0:
        return None
    layout = _plain_layout(frame.names, name_of(y), intercept, matrix.dtype)
    return None if layout is None else (Rows(matrix, response, weights), cluster, layout)


@functools.lru_cache(maxsize=64)
def _plain_layout(
    names: tuple[str, ...], response: str, intercept: bool, dtype: np.dtype
) -> Layout | None:
    responses, encoding = (response,) if response else (), numeric_encoding(names, names, dtype)
    return None if INTERCEPT in names else Layout(names, intercept, None, responses, None, encoding)


def parse_with_scope(
    given: Arguments, text: str, context: Mapping[str, Any], allow: Collection[str]
) -> tuple[Formula, dict[str, Any]]:
    """A formula over the given frame, and the caller's values that it uses."""
    frame = given.frame
    formula = parse(text, frame.names, adopt_vectors(frame, text, context))
    parts = {"offset": formula.offsets, "effects": formula.effects, "instruments": formula.n_endog}
    for part, present in parts.items():
        if present and part not in allow:
            raise ValueError(_REFUSALS[part])
    return formula, capture(formula.free, context, frame.names)


def read_chunk(
    layout: Layout,
    X: Any,
    y: Any,
    *,
    weights: Any = None,
    offset: Any = None,
    missing: str | None = None,
    extra: Mapping[str, Any] | None = None,
) -> FrameData:
    """Read more rows, given as to `read`, into the layout that it found. None need be complete."""
    given = gather(X, y, weights, offset, extra)
    encoding = layout.encode
    if not isinstance(encoding, Encoding):
        if len(given.frame.names) != len(layout.names):
            raise ValueError("In chunks, an array X must hold numbers. Pass factors in a frame.")
        encoding = numeric_encoding(layout.names, given.frame.names, np.dtype(np.float32))
    if isinstance(offset, str) and offset not in (e.variable.name for e in encoding.offsets):
        given = given._replace(offset=given.frame.column(offset))
    columns = read_columns(given.frame, encoding.expressions)
    dtype = float_type((encoding.dtype, _dtype(given, columns)))
    columns = encoding.as_fitted(columns)
    frame = _model_frame(given, encoding.expressions, encoding.responses, columns, missing, False)
    responses = _responses(given, encoding, frame)
    if layout.responses and (named := _names(responses)) != layout.responses and len(named) > 1:
        raise ValueError(f"y has the columns {named}, but had {layout.responses} at first.")
    design = encoding.design(frame, frame.rows, dtype)
    return _result(given, layout, design, responses, _offsets(encoding, frame), frame.rows, dtype)


def _model_frame(
    given: Arguments,
    expressions: Sequence[Expression],
    responses: Sequence[Expression],
    columns: Mapping[str, Column],
    missing: str | None,
    learning: bool,
) -> ModelFrame:
    keys: list[Any] = [e.variable for e in responses] or given.response_keys
    return for_fitting(
        given.frame, expressions, columns, given.beside, missing, learning=learning, responses=keys
    )


def _learn(
    given: Arguments, formula: Formula, scope: dict[str, Any], missing: str | None, chunked: bool
) -> FrameData:
    """Find the encoding that these rows call for, and apply it to them."""
    if not given.frame.rows and not chunked:
        raise ValueError(f"{given.frame.what} has no rows.")
    numeric = variables_of(
        (formula.responses, *formula.terms, formula.offsets, *formula.instruments)
    )
    found = {v: _expression(v, scope, given) for v in (*numeric, *variables_of(formula.effects))}

    def expressions(variables: Sequence[Variable]) -> tuple[Expression, ...]:
        return tuple(map(found.__getitem__, variables))

    columns = read_columns(given.frame, [*found.values()])
    responses = expressions(formula.responses)
    frame = _model_frame(given, [*found.values()], responses, columns, missing, True)
    dtype = _dtype(given, {name: columns[name] for v in numeric for name in v.columns})
    if "by" in given.extra:
        _refuse_across_groups(found.values())
    # Absorbed effects take the place of the intercept.
    constant, plain = formula.intercept or bool(formula.effects), formula.text is None
    codings, blocks = learn_codings(
        formula.terms, constant, frame, dtype, keep_levels=chunked, plain=plain
    )
    effects = tuple(
        _labels([(v.name, frame.values[v]) for v in parts], frame.rows) for parts in formula.effects
    )
    encoding = Encoding(
        expressions(variables_of(formula.terms)),
        responses,
        codings,
        blocks,
        {name: ColumnType.of(column) for name, column in columns.items()},
        dtype,
        expressions(formula.offsets),
        tuple(
            Effect(expressions(v), e.levels) for v, e in zip(formula.effects, effects, strict=True)
        ),
    )
    named = _responses(given, encoding, frame)
    names, terms = describe(blocks, codings)
    instruments, excluded = _instruments(formula, constant, frame, dtype)
    layout = Layout(
        names,
        formula.intercept and not effects,
        terms,
        _names(named),
        formula.text,
        encoding,
        effects=tuple(effect.name for effect in effects),
        n_endog=sum(len(term.columns) for term in terms[len(terms) - formula.n_endog :]),
        instruments=excluded,
    )
    design = encoding.design(frame, frame.rows, dtype)
    offsets = _offsets(encoding, frame)
    data = _result(given, layout, design, named, offsets, frame.rows, dtype, instruments)
    return data._replace(effects=effects, messages=data.messages + _doubts(encoding, frame))


def _expression(variable: Variable, scope: dict[str, Any], given: Arguments) -> Expression:
    """A variable to be learned. A `lag` in it follows the fit's `by` and `time`."""
    expression = Expression(variable, scope)
    for key in ("by", "time") if "lag" in expression.words else ():
        if key in given.extra and key not in expression.words:
            named = [part for labelling in given.extra[key] for part in labelling]
            for name, column in named:
                given.frame.add(name, column)
            expression.panel[key] = tuple(name for name, _ in named)
    return expression


def _refuse_across_groups(expressions: Iterable[Expression]) -> None:
    """Refuse a term such as `x.diff()`, which would take rows of one group into another's fit."""
    for expression in expressions:
        is_grouped = "groupby" in expression.words or expression.words & NEIGHBOURS == {"lag"}
        if expression.reach != Reach.ROW and not is_grouped:
            raise ValueError(
                f"{expression.variable.name} depends on other rows, which may be in another group "
                "of `by`. Use lag(x), which stays within each group, or a method after groupby, as "
                "in x.groupby(firm).diff()."
            )


def _instruments(
    formula: Formula, constant: bool, frame: ModelFrame, dtype: np.dtype
) -> tuple[Array | None, tuple[str, ...]]:
    """The excluded instruments and their names, coded as they are after the exogenous terms."""
    if not formula.n_endog:
        return None, ()
    count = len(formula.terms) - formula.n_endog
    terms = formula.terms[:count] + formula.instruments
    codings, blocks = learn_codings(terms, constant, frame, dtype, keep_levels=False)
    pairs = zip(codings, variables_of(terms), strict=True)
    values = [coding.prepare(frame.values[variable], frame.rows) for coding, variable in pairs]
    matrix = fill(blocks[count:], codings, values, frame.rows, frame.total, dtype)
    return matrix, describe(blocks[count:], codings)[0]


def _doubts(encoding: Encoding, frame: ModelFrame) -> tuple[str, ...]:
    """Warnings about the text that serves as factors and effects."""
    levels = {
        e.variable: coding.levels
        for e, coding in zip(encoding.predictors, encoding.codings, strict=True)
        if isinstance(coding, FactorCoding)
    }
    parts = (e.variable for effect in encoding.effects for e in effect.parts)
    levels |= {variable: frame.values[variable].levels for variable in parts}  # type: ignore[misc]
    texts = (variable for variable in levels if frame.values[variable].kind == "text")
    return tuple(message for v in texts for message in doubts(v.name, levels[v]))


def _lack_nothing(columns: Iterable[Column]) -> bool:
    """Whether columns are surely complete and finite, and are NumPy's."""
    return all(
        type(c.values) is np.ndarray
        and (not (c.values < 0).any() if c.is_coded else surely_finite(c.values))
        for c in columns
    )


def _read_sum(given: Arguments, formula: Formula) -> FrameData | None:
    """The short way for a formula such as `y ~ a + b`, on columns of finite numbers."""
    if (names := _summed_columns(formula)) is None or not given.frame.rows:
        return None
    response, *predictors = columns = list(map(given.frame.column, names))
    if not all(column.kind == "number" and column.values.ndim == 1 for column in columns):
        return None
    if not _lack_nothing([*columns, *given.beside.values()]):
        return None
    dtype = _dtype(given, dict(zip(names, columns, strict=True)))
    design = np.array([column.values for column in predictors], dtype).T
    layout = _sum_layout(formula, dtype)
    return _result(given, layout, design, [(names[0], response)], [], EVERY_ROW, dtype)


@functools.lru_cache(maxsize=64)
def _summed_columns(formula: Formula) -> tuple[str, ...] | None:
    """The response and the predictors, if the formula only adds columns."""
    variables = [*formula.responses, *(variable for term in formula.terms for variable in term)]
    is_sum = len(variables) == 1 + len(formula.terms) > 1 and not any(v.source for v in variables)
    has_more = formula.offsets or formula.effects or formula.n_endog
    return tuple(v.name for v in variables) if is_sum and not has_more else None


@functools.lru_cache(maxsize=64)
def _sum_layout(formula: Formula, dtype: np.dtype) -> Layout:
    names, (response,) = tuple(term[0].name for term in formula.terms), formula.responses
    plain = numeric_encoding(names, names, dtype)
    originals = {**plain.originals, response.name: ColumnType("number")}
    encoding = dataclasses.replace(plain, responses=(Expression(response),), originals=originals)
    terms = describe(plain.blocks, plain.codings)[1]
    return Layout(names, formula.intercept, terms, (response.name,), formula.text, encoding)


def _read_numbers(given: Arguments, names: tuple[str, ...], intercept: bool) -> FrameData | None:
    """The short way for a frame of finite numbers, which is the design as it stands."""
    if not _lack_nothing(given.beside.values()):
        return None
    if (design := given.frame.finite_matrix()) is None:
        return None
    dtype = _dtype(given, {"X": Column("number", design)})
    encoding = numeric_encoding(names, given.frame.names, dtype)
    layout = Layout(names, intercept, None, _names(given.responses), None, encoding)
    return _result(given, layout, design, given.responses, [], EVERY_ROW, dtype)


def _result(
    given: Arguments,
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
        extra[key] = tuple(_labels(labelling, rows) for labelling in labellings)
        for name, column in (part for labelling in labellings for part in labelling):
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


def _labels(labelling: Labelling, rows: RowIndex) -> Labels:
    parts = [labels_of(column, name, rows) for name, column in labelling]
    return combined(parts, "^".join(part.name for part in parts))


def _distinct(data: FrameData) -> FrameData:
    """The data, provided that tables and hypotheses can tell its coefficients apart."""
    names = data.layout.coefficients
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        remedy = "Drop that column, or pass intercept=False" if twice == INTERCEPT else "Rename one"
        raise ValueError(f"Two coefficients would be named {twice!r}. {remedy}.")
    return data


def _dtype(given: Arguments, columns: Mapping[str, Column]) -> np.dtype:
    used = [*columns.values(), *(column for _, column in given.responses)]
    used += [] if given.offset is None else [given.offset]
    return float_type(c.values.dtype for c in used if c.kind in ("number", "time"))


def _responses(given: Arguments, encoding: Encoding, frame: ModelFrame) -> list[Named]:
    written = [(e.variable.name, frame.values[e.variable]) for e in encoding.responses]
    for name, column in written:
        if column.values.ndim > 1:
            raise ValueError(f"The response {name} has several columns. List each in cbind(...).")
    return written or given.responses


def _offsets(encoding: Encoding, frame: ModelFrame) -> list[Named]:
    return [(e.variable.name, frame.values[e.variable]) for e in encoding.offsets]


def _names(responses: list[Named]) -> tuple[str, ...]:
    names = tuple(name for name, _ in responses)
    return names if any(names) else ()
