"""What a formula may keep when a fit is shared without its rows.

An expression keeps the caller's variables and what it computed from the columns. Either may be
rows of the data, as `t[ok]` is. A term that needs such a value loses it, and cannot be predicted.
"""

from __future__ import annotations

import ast
import inspect
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from .._inputs.layout import Layout
from .._inputs.tokens import ALIAS, COLONS
from .encoding import ColumnType, Encoding
from .evaluate import FACTORS, STATE, Expression
from .methods import NEIGHBOURS
from .values import Reach

_FEW = 20
"""Up to this many values are taken for constants, such as bins or the labels of categories."""
_LONGEST_LABEL = 200
_BY_NAME = (FunctionType, BuiltinFunctionType, MethodType, type, np.ufunc)
"""A pickle holds only their names, and the object to which a method is bound."""
_SUMMARIES = frozenset(
    "mean median std sd var sum min max range count size nunique value_counts quantile percentile "  # noqa: SIM905
    "nanmean nanmedian nanstd nanmin nanmax nanquantile nanpercentile polyfit".split()
)
_DEFINE_COLUMNS = frozenset({"C", "factor", "ordered", "cut", "bs", "ns", "cr", "cc"})
"""Their levels, contrasts and knots are part of the model, however many there are."""
_READ_LABELS = frozenset({*FACTORS, "", "I", "c", "Treatment", "Sum", "levels", "ref"})


def layout_without_rows(layout: Layout, n: int) -> Layout:
    """The layout of a fit to n rows, without the values that may be some of those rows."""
    if not isinstance(encoding := layout.encode, Encoding):
        return layout
    originals = {name: _without_labels(column, n) for name, column in encoding.originals.items()}
    unordered = {
        name
        for name, column in encoding.originals.items()
        if column.kind == "category" and originals[name] is not column
    }

    def strip(expressions: tuple[Expression, ...]) -> tuple[Expression, ...]:
        return tuple(_without_rows(expression, unordered, n) for expression in expressions)

    stripped = replace(
        encoding,
        predictors=strip(encoding.predictors),
        responses=strip(encoding.responses),
        offsets=strip(encoding.offsets),
        effects=tuple(effect._replace(parts=strip(effect.parts)) for effect in encoding.effects),
        originals=originals,
    )
    return layout._replace(encode=stripped)


def _without_labels(column: ColumnType, n: int) -> ColumnType:
    """Text loses its examples, and categories lose their list if they may be IDs."""
    is_kept = column.kind == "category" and len(column.levels) <= max(_FEW, n // 2)
    return column if is_kept else column._replace(levels=())


def _without_rows(expression: Expression, unordered: set[str], n: int) -> Expression:
    """`unordered` names the columns of categories that have lost their list, and so their order."""
    if expression.variable.source is None:
        return expression
    if expression.reach == Reach.ALL:
        return replace(expression, scope={}, memory={})
    needed = list(_needed(ast.parse(expression.variable.source, mode="eval").body, expression))
    needs_order = unordered.intersection(expression.columns) and _may_read_order(expression)
    if needs_order or any(_may_be_rows(code, expression, n) for code, part in needed if not part):
        return replace(expression, scope={}, memory={}, withheld=True)
    codes = {code for code, _ in needed}
    return replace(
        expression,
        scope={name: value for name, value in expression.scope.items() if name in codes},
        memory={k: v for k, v in expression.memory.items() if k in codes or k.startswith(STATE)},
    )


def _may_read_order(expression: Expression) -> bool:
    """Whether a term may use more of a column's categories than their labels."""
    nodes = ast.walk(ast.parse(str(expression.variable.source)))
    compares = any(isinstance(node, ast.Lt | ast.LtE | ast.Gt | ast.GtE) for node in nodes)
    return compares or not expression.words <= _READ_LABELS


def _needed(node: ast.AST, expression: Expression) -> Iterator[tuple[str, bool]]:
    """The code of each kept value that new rows need, and whether it is a part of the model."""
    if (code := _kept_code(node, expression)) is not None:
        yield code, False
        return
    defining = []
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
        name = node.func.id
        if name.rpartition(COLONS)[2] in _DEFINE_COLUMNS and name not in expression.scope:
            defining = [*node.args[1:], *(keyword.value for keyword in node.keywords)]
    for child in ast.iter_child_nodes(node):
        child = child.value if isinstance(child, ast.keyword) else child
        if child in defining and (code := _kept_code(child, expression)) is not None:
            yield code, True
        else:
            yield from _needed(child, expression)


def _kept_code(node: ast.AST, expression: Expression) -> str | None:
    """A node's key in the `scope` or the `memory`, if it has one."""
    if not isinstance(node, ast.expr):
        return None
    code = str(expression.variable.source).encode()[node.col_offset : node.end_col_offset].decode()
    return code if code in expression.scope or code in expression.memory else None


def _may_be_rows(code: str, expression: Expression, n: int) -> bool:
    if code in expression.scope:
        return _count(expression.scope[code]) > max(1, min(_FEW, n // 2))
    is_summary = _is_summary(ast.parse(code, mode="eval").body)
    return _count(expression.memory[code]) > (max(1, n // 2) if is_summary else 1)


def _is_summary(node: ast.AST) -> bool:
    """Whether the columns enter a value only through statistics such as quantiles or means."""
    if isinstance(node, ast.Name):
        return not ALIAS.fullmatch(node.id)
    if isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in _SUMMARIES:
        words = {getattr(part, "attr", getattr(part, "arg", "")) for part in ast.walk(node)}
        return words.isdisjoint({*NEIGHBOURS, "axis"})  # Those give a statistic for each row.
    return all(map(_is_summary, ast.iter_child_nodes(node)))


def _count(value: Any) -> float:
    """How many values an object holds. That is infinite if there is no way to tell."""
    import pandas as pd

    if isinstance(value, str | bytes):
        return 1 + len(value) // _LONGEST_LABEL
    if isinstance(value, Number) or pd.api.types.is_scalar(value):
        return 1
    if isinstance(value, Mapping | list | tuple | set | frozenset | range):
        return sum(map(_count, value.values() if isinstance(value, Mapping) else value))
    if callable(value):  # `np.vectorize(table.get)` holds the table.
        value = inspect.unwrap(value)
    if isinstance(value, _BY_NAME):
        owner = getattr(value, "__self__", None)
        return 0 if isinstance(owner, ModuleType | None) else _count(owner)
    is_array = hasattr(value, "dtype") and hasattr(value, "shape")
    if is_array and value.dtype == object:
        return _count(np.ravel(value).tolist())
    return math.prod(value.shape) if is_array else math.inf
