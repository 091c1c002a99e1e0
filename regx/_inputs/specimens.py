"""A few rows of a partitioned frame that show every level of every factor."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from . import formulas, samples
from .arrays import MOST_COLUMNS
from .chunks import Reader
from .encoding import read_columns
from .expressions import Expression
from .formulas import Variable
from .layout import Layout
from .observations import gather
from .scopes import capture

_LEADING_ROWS = 64
"""Enough for an expression to show whether it depends on other rows."""


class Specimen(NamedTuple):
    """Complete rows of a pandas frame or series, or None if it has none."""

    rows: Any
    has_factors: bool


def sample(reader: Reader, X: Any, y: Any = None, weights: Any = None) -> Specimen:
    """The leading complete rows of X, and the first and last that have each level."""
    if reader.formula is None:
        given = gather(X, np.zeros(len(X)) if y is None else y, weights, None)
        variables = [Variable(name, (name,)) for name in given.table.names]
        scope = {}
    else:
        given = gather(reader.formula, X, weights, None)
        formula = formulas.parse(reader.formula, given.table.names)
        variables = [*formula.predictors, *formula.responses]
        scope = capture(formula.free, reader.context, given.table.names)
    if not len(X):
        return Specimen(None, False)
    expressions = [Expression(variable, scope) for variable in variables]
    columns = read_columns(given.table, expressions)
    try:
        found = samples.for_fitting(
            given, expressions, columns, reader.missing or "drop", learning=True
        )
    except samples.NoCompleteRows:
        return Specimen(None, False)
    complete = np.arange(len(X))[found.rows]
    factors = [column.values[complete] for column in found.values if column.is_coded]
    chosen = [complete[:_LEADING_ROWS]]
    for codes in factors:
        for order in (slice(None), slice(None, None, -1)):
            first = np.unique(codes[order], return_index=True)[1]
            # More levels than this are refused, so the rest need not travel.
            chosen.append(complete[order][first[: MOST_COLUMNS + 2]])
    return Specimen(X.iloc[np.unique(np.concatenate(chosen))], bool(factors))


def join(reader: Reader, a: Specimen, b: Specimen) -> Specimen:
    """The specimen of two partitions together."""
    import pandas

    if a.rows is None or b.rows is None:
        return b if a.rows is None else a
    return sample(reader, pandas.concat([a.rows, b.rows], ignore_index=True))


def layout_of(reader: Reader, specimen: Specimen, y: Any) -> Layout:
    """The layout that all the rows would give. Of `y`, only the names are used."""
    import pandas

    if (X := specimen.rows) is None:
        raise ValueError("No row is left to fit: the data is empty, or each row lacks a value.")
    if reader.formula is not None:
        return reader.learn(reader.formula, X).layout
    zeros = pandas.Series(0, X.index, np.float32, getattr(y, "name", None))
    if hasattr(y, "columns"):
        zeros = pandas.DataFrame(dict.fromkeys(y.columns, zeros))
    elif not hasattr(y, "index"):
        zeros = zeros.to_numpy()
    return reader.learn(X, zeros).layout
