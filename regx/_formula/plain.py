"""Fast paths for columns of finite numbers, which are the design as they stand."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from .._inputs.columns import EVERY_ROW, Column, frame_library
from .._inputs.frames import Frame, is_frame, surely_finite
from .._inputs.layout import INTERCEPT, Layout
from .._solve.types import Rows
from .arguments import Inputs, name_of
from .encoding import ColumnType, numeric_encoding
from .evaluate import Expression
from .frame_data import FrameData, frame_data, model_dtype, response_names
from .model_matrix import describe
from .parse import Formula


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
    matrix = frame.finite_matrix() if cluster is None or cluster.dtype.kind == "i" else None
    if matrix is None:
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


def read_numbers(given: Inputs, names: tuple[str, ...], intercept: bool) -> FrameData | None:
    """The data of a frame of finite numbers, or None for any other frame."""
    if not _lack_nothing(given.beside.values()) or (design := given.frame.finite_matrix()) is None:
        return None
    dtype = model_dtype(given, {"X": Column("number", design)})
    encoding = numeric_encoding(names, given.frame.names, dtype)
    layout = Layout(names, intercept, None, response_names(given.responses), None, encoding)
    return frame_data(given, layout, design, given.responses, [], EVERY_ROW, dtype)


def read_sum(given: Inputs, formula: Formula) -> FrameData | None:
    """The data of a formula such as `y ~ a + b` on finite numbers, or None for any other."""
    if (names := _summed_columns(formula)) is None or not given.frame.rows:
        return None
    response, *predictors = columns = list(map(given.frame.column, names))
    if not all(column.kind == "number" and column.values.ndim == 1 for column in columns):
        return None
    if not _lack_nothing([*columns, *given.beside.values()]):
        return None
    dtype = model_dtype(given, dict(zip(names, columns, strict=True)))
    design = np.array([column.values for column in predictors], dtype).T
    layout = _sum_layout(formula, dtype)
    return frame_data(given, layout, design, [(names[0], response)], [], EVERY_ROW, dtype)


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


def _lack_nothing(columns: Iterable[Column]) -> bool:
    """Whether columns are surely complete and finite, and are NumPy's."""
    return all(
        type(c.values) is np.ndarray
        and (not (c.values < 0).any() if c.is_coded else surely_finite(c.values))
        for c in columns
    )
