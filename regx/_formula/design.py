"""Frames and formulas to arrays: the one way in for labelled data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from .._backend import Array
from .._inputs.arrays import checked_names
from .._inputs.columns import Column
from .._inputs.frames import Frame, float_type, is_labelled
from .._inputs.layout import INTERCEPT, Layout
from .._inputs.spelling import suggestion
from .._inputs.text import doubts
from .arguments import Inputs, Named, gather
from .contrasts import FactorCoding
from .encoding import ColumnType, EffectCoding, Encoding, numeric_encoding
from .evaluate import Expression
from .frame_data import FrameData, frame_data, kept_labels, model_dtype, response_names
from .methods import NEIGHBOURS
from .model_frame import ModelFrame, for_fitting, read_columns
from .model_matrix import describe, fill, learn_codings
from .parse import Formula, Variable, parse, variables_of
from .plain import read_numbers, read_sum
from .scope import BUILTINS, adopt_vectors, capture
from .values import Reach

_REFUSALS = {
    "offset": "An offset cannot be used here. Subtract it from the response, as in I(y - z) ~ x.",
    "effects": (
        "Absorbed effects, after `|`, cannot be used here. Write them as factors, as in "
        "y ~ x + C(firm). For the logical or, use brackets, as in I(a | b)."
    ),
    "instruments": "The formula has instruments, in square brackets. Fit it with regx.iv.",
}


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
        plain = read_sum(given, formula)
        return _distinct(plain or _learn(given, formula, scope, missing, chunked))
    labels = frame.names if names is None else checked_names(names, len(frame.names))
    data = None if named_offset else read_numbers(given, labels, intercept)
    if data is None:
        formula = Formula.of_columns(labels, frame.names, intercept)._replace(offsets=named_offset)
        data = _learn(given, formula, {}, missing, chunked)
    if not is_labelled(X):  # An array has no names by which new rows could be matched.
        data = data._replace(layout=data.layout._replace(encode=None))
    return _distinct(data)


def parse_with_scope(
    given: Inputs, text: str, context: Mapping[str, Any], allow: Collection[str]
) -> tuple[Formula, dict[str, Any]]:
    """A formula over the given frame, and the caller's values that it uses."""
    frame = given.frame
    formula = parse(text, frame.names, adopt_vectors(frame, text, context))
    parts = {"offset": formula.offsets, "effects": formula.effects, "instruments": formula.n_endog}
    for part, present in parts.items():
        if present and part not in allow:
            raise ValueError(_REFUSALS[part])
    for variable in variables_of((formula.responses, *formula.terms)) if formula.free else ():
        if variable.source in BUILTINS and (name := variable.name) not in context:
            raise ValueError(f"{name!r} is not a column. {suggestion(name, frame.names)}")
    return formula, capture(formula.free, text, context, frame.names)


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
    dtype = float_type((encoding.dtype, model_dtype(given, columns)))
    columns = encoding.as_fitted(columns)
    variables = [e.variable for e in encoding.responses]
    frame = for_fitting(given, encoding.expressions, columns, variables, missing, learning=False)
    responses = _responses(given, encoding, frame)
    names = response_names(responses)
    if layout.responses and len(names) > 1 and names != layout.responses:
        raise ValueError(f"y has the columns {names}, but had {layout.responses} at first.")
    design, offsets = encoding.design(frame, frame.rows, dtype), frame.named(encoding.offsets)
    return frame_data(given, layout, design, responses, offsets, frame.rows, dtype)


def _learn(
    given: Inputs, formula: Formula, scope: dict[str, Any], missing: str | None, chunked: bool
) -> FrameData:
    """Find the encoding that these rows call for, and apply it to them."""
    if not given.frame.rows and not chunked:
        raise ValueError(f"{given.frame.what} has no rows.")
    numeric = formula.variables
    found = {v: _expression(v, scope, given) for v in (*numeric, *variables_of(formula.effects))}

    def expressions(variables: Sequence[Variable]) -> tuple[Expression, ...]:
        return tuple(map(found.__getitem__, variables))

    columns = read_columns(given.frame, [*found.values()])
    frame = for_fitting(
        given, [*found.values()], columns, formula.responses, missing, learning=True
    )
    for expression in found.values():
        expression.forget_unused()
    dtype = model_dtype(given, {name: columns[name] for v in numeric for name in v.columns})
    if "by" in given.extra:
        _refuse_across_groups(found.values())
    # Absorbed effects take the place of the intercept.
    constant, plain = formula.intercept or bool(formula.effects), formula.text is None
    codings, blocks = learn_codings(
        formula.terms, constant, frame, dtype, keep_levels=chunked, plain=plain
    )
    parts = tuple(map(expressions, formula.effects))
    effects = tuple(kept_labels(frame.named(effect), frame.rows) for effect in parts)
    encoding = Encoding(
        expressions(variables_of(formula.terms)),
        expressions(formula.responses),
        codings,
        blocks,
        {name: ColumnType.of(column) for name, column in columns.items()},
        dtype,
        expressions(formula.offsets),
        tuple(map(EffectCoding, parts, (effect.levels for effect in effects))),
    )
    named = _responses(given, encoding, frame)
    names, terms = describe(blocks, codings)
    instruments, excluded = _instruments(formula, constant, frame, dtype)
    layout = Layout(
        names,
        formula.intercept and not effects,
        terms,
        response_names(named),
        formula.text,
        encoding,
        effects=tuple(effect.name for effect in effects),
        n_endog=sum(len(term.columns) for term in terms[len(terms) - formula.n_endog :]),
        instruments=excluded,
    )
    design, offsets = encoding.design(frame, frame.rows, dtype), frame.named(encoding.offsets)
    data = frame_data(given, layout, design, named, offsets, frame.rows, dtype, instruments)
    return data._replace(effects=effects, messages=data.messages + _doubts(encoding, frame))


def _expression(variable: Variable, scope: dict[str, Any], given: Inputs) -> Expression:
    """A variable to be learned. A `lag` in it follows the fit's `by` and `time`."""
    expression = Expression(variable, scope)
    for key in ("by", "time") if "lag" in expression.words else ():
        if key in given.extra and key not in expression.words:
            named = given.labels(key)
            expression.panel[key] = tuple(_as_column(given.frame, key, *part) for part in named)
    return expression


def _as_column(frame: Frame, key: str, name: str, labels: Column) -> str:
    """Add labels to a frame, and return their name there.

    A series such as `day.dt.year` has the name of its source column, so it needs another.
    """
    while frame.has(name) and not _is_same(frame.column(name), labels):
        name = f"{key}_{name}"
    frame.add(name, labels)
    return name


def _is_same(a: Column, b: Column) -> bool:
    if a.is_traced or b.is_traced:
        return a.values is b.values
    a, b = a.on_host(), b.on_host()
    return list(a.levels) == list(b.levels) and np.array_equal(a.values, b.values, equal_nan=True)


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


def _distinct(data: FrameData) -> FrameData:
    """The data, provided that tables and hypotheses can tell its coefficients apart."""
    names = data.layout.coefficients
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        remedy = "Drop that column, or pass intercept=False" if twice == INTERCEPT else "Rename one"
        raise ValueError(f"Two coefficients would be named {twice!r}. {remedy}.")
    return data


def _responses(given: Inputs, encoding: Encoding, frame: ModelFrame) -> list[Named]:
    written = frame.named(encoding.responses)
    for name, column in written:
        if column.values.ndim > 1:
            raise ValueError(f"The response {name} has several columns. List each in cbind(...).")
    return written or given.responses
