"""Evaluating a formula's variables, and evaluating them the same way on new rows."""

from __future__ import annotations

import ast
import builtins
import copy
import functools
import importlib
from collections import ChainMap
from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import EVERY_ROW, Column, RowIndex, size_of, to_column
from .._inputs.frames import Frame, is_frame, is_labelled
from .._inputs.spelling import suggestion
from .._inputs.text import refuse_disguised
from .._stored import stored
from .contrasts import to_numbers
from .parse import ALIAS, Variable, words

# Calls that must see incomplete rows too: to find a row's true neighbours, or to fill its gaps.
_NEIGHBOURS = frozenset({"lag", "shift", "diff", "pct_change", "rolling", "cumsum"})
_FILLS = frozenset({"fillna", "ffill", "isna", "isnull", "notna", "notnull", "isnan", "nan_to_num"})
# Enough rows that an expression which looks at other rows will hardly agree on them by chance.
_PROBE_ROWS = 32


@stored("Expression")
@dataclass
class Expression:
    """A variable, the caller's values that it uses, and what it learned from the first rows."""

    variable: Variable
    scope: dict[str, Any] = field(default_factory=dict)
    memory: dict[int, Any] = field(default_factory=dict)
    """By call: a summary such as `x.mean()`, or the state of a transform such as `poly`."""
    portable: bool = True
    """False if it was seen to depend on other rows in a way that `memory` does not hold."""

    @property
    def uses_neighbours(self) -> bool:
        return self._calls(_NEIGHBOURS)

    @property
    def fills_gaps(self) -> bool:
        return self._calls(_FILLS)

    def learn(self, columns: Mapping[str, Column], rows: RowIndex, count: int) -> Column:
        """The value in each of `count` rows, learning from the complete `rows`."""
        result = self._evaluate(columns, rows, count, learning=True)
        if self.variable.source and not self.uses_neighbours:
            self.portable = bool(self.variable.columns) and self._repeats(result, columns, rows)
        return result

    def apply(self, columns: Mapping[str, Column], rows: RowIndex, count: int) -> Column:
        """The value in each of `count` new rows."""
        if not self.portable:
            raise ValueError(
                f"{self.variable.name} is not a function of one row's columns, so it cannot be "
                "computed for new rows. Make it a column of the data, or use center, scale or poly."
            )
        return self._evaluate(columns, rows, count, learning=False)

    def _calls(self, functions: frozenset[str]) -> bool:
        source = self.variable.source
        return source is not None and bool(compiled(source).called & functions)

    def _repeats(self, result: Column, columns: Mapping[str, Column], rows: RowIndex) -> bool:
        """Whether a few rows, taken by themselves, get the values that they had among all."""
        count = len(result.values)
        few = np.arange(count)[rows]
        few = few[: min(_PROBE_ROWS, (len(few) + 1) // 2)]
        part = {name: columns[name].take(few) for name in self.variable.columns}
        try:
            again = self._evaluate(part, EVERY_ROW, len(few), learning=False)
        except ValueError:
            return False
        first, second = _comparable(result.take(few)), _comparable(again)
        if result.is_coded or again.is_coded or first.shape != second.shape:
            return first.tolist() == second.tolist()
        # Vectorised functions may round differently at another length: allow half the digits.
        tolerance = np.sqrt(np.finfo(np.result_type(first, np.float32)).eps)
        scale = np.max(np.abs(first), initial=0, where=np.isfinite(first))
        return np.allclose(first, second, rtol=0, atol=tolerance * scale, equal_nan=True)

    def _evaluate(
        self, columns: Mapping[str, Column], rows: RowIndex, count: int, *, learning: bool
    ) -> Column:
        variable = self.variable
        if variable.source is None:
            return columns[variable.columns[0]]
        if self.uses_neighbours or self.fills_gaps or not variable.columns:
            rows = EVERY_ROW
        size = size_of(rows, count)
        if size == 0 and not learning:
            return Column("number", np.full(count, np.nan))
        program = compiled(variable.source)
        scope = namespace(self.scope, program.called)
        scope["_float_"] = _to_float
        scope["_call_"] = functools.partial(self._call, size, learning)
        for alias, name in zip(variable.aliases, variable.columns, strict=True):
            scope[alias + RAW] = column = columns[name].take(rows)
            if alias in program.names:
                scope[alias] = _to_series(column)
        try:
            with np.errstate(all="ignore"):
                result = _to_result(eval(program.code, scope), variable.name, size)
        except Exception as error:
            for alias, name in zip(variable.aliases, variable.columns, strict=True):
                if alias in program.names:
                    refuse_disguised(columns[name], name)
            raise ValueError(f"Cannot compute {variable.name}: {error}") from error
        return _spread(result, rows, count)

    def _call(
        self, size: int, learning: bool, key: int, function: Any, /, *args: Any, **options: Any
    ) -> Any:
        """Make one call of the expression, keeping what it learns from the rows as a whole."""
        import pandas as pd

        if getattr(function, "__is_stateful_transform__", False):
            x = to_numbers(to_column(args[0], "x"), "x").astype(float)
            finite = np.isfinite(x)
            rows = EVERY_ROW if finite.all() else finite
            state = self.memory.get(key, {})
            values = _to_array(function(x[rows], *args[1:], _state=state, **options))
            if learning and state:
                self.memory[key] = state
            return _spread(Column("number", values), rows, len(x)).values
        if key in self.memory:
            return self.memory[key]
        result = function(*args, **options)
        is_array = isinstance(result, np.ndarray | pd.Series)
        if learning and (
            result.shape[:1] != (size,) if is_array else pd.api.types.is_scalar(result)
        ):
            self.memory[key] = result
        return result


def _to_float(value: Any) -> Any:
    is_whole = getattr(getattr(value, "dtype", None), "kind", "O") in "iub"
    return value.astype(float) if is_whole and value.ndim else value


def _to_series(column: Column) -> Any:
    """What an expression sees, whatever the frame's library: a pandas series of its own."""
    import pandas as pd

    if column.kind == "category":
        return pd.Series(pd.Categorical.from_codes(column.values, column.levels, ordered=True))
    if column.kind == "text":
        return pd.Series(np.array([*column.levels, None], object)[column.values], dtype=object)
    if column.kind == "time":
        return pd.Series(column.times.as_unit("us"), copy=True)
    is_mask = column.kind == "boolean" and column.gaps() is None
    return pd.Series(column.values.astype(bool if is_mask else float), copy=False)


def _to_array(value: Any) -> np.ndarray:
    value = getattr(value, "__wrapped__", value)
    return np.column_stack(list(value.values())) if isinstance(value, dict) else np.asarray(value)


def _to_result(value: Any, name: str, size: int) -> Column:
    if not isinstance(value, Column):
        if np.ndim(value) == 2:
            value = Column("number", np.asarray(value, dtype=float))
        elif np.ndim(value) == 1:
            value = to_column(value, name)
        else:
            raise ValueError(f"it is one {type(value).__name__}, not a column of the data")
    if value.values.shape[1:] == (0,):
        raise ValueError("it has no columns")
    if len(value.values) != size:
        raise ValueError(f"it has {len(value.values)} values for {size} rows")
    return value


def _spread(column: Column, rows: RowIndex, count: int) -> Column:
    """Values of the chosen rows, put back among all the rows."""
    if rows is EVERY_ROW:
        return column
    gap = np.array(-1, column.values.dtype) if column.is_coded else np.nan
    values = np.full((count, *column.values.shape[1:]), gap)
    values[rows] = column.values
    return column._replace(values=values, times=None)


def _comparable(column: Column) -> np.ndarray:
    if column.is_coded:
        return np.array([column.levels[j] if j >= 0 else None for j in column.values], object)
    return _to_float(column.values)


RAW = "raw"
"""Follows a column's alias where it is made a factor, which needs its codes and not a series."""


class CompiledSource(NamedTuple):
    code: CodeType
    names: frozenset[str]
    """The names that it reads."""
    called: frozenset[str]
    """The names of the functions and methods that it calls."""


@functools.lru_cache(maxsize=1024)
def compiled(source: str) -> CompiledSource:
    tree = ast.parse(source, mode="eval")
    calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    called = frozenset(ast.unparse(function).rpartition(".")[2] for function in calls)
    tree = ast.fix_missing_locations(_Rewriter().visit(tree))
    names = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    return CompiledSource(compile(tree, "<formula>", "eval"), names, called)


class _Rewriter(ast.NodeTransformer):
    def __init__(self) -> None:
        self.calls = 0

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if not ALIAS.search(ast.unparse(node)):
            return node
        first = node.args[0] if node.args else None
        makes_factor = ast.unparse(node.func) in ("C", "factor", "relevel")
        if makes_factor and isinstance(first, ast.Name) and ALIAS.fullmatch(first.id):
            first.id += RAW
        self.generic_visit(node)
        self.calls += 1
        arguments = [ast.Constant(self.calls), node.func, *node.args]
        return ast.Call(ast.Name("_call_", ast.Load()), arguments, node.keywords)

    def visit_BinOp(self, node: ast.BinOp) -> ast.expr:
        self.generic_visit(node)
        if not isinstance(node.op, ast.BitAnd | ast.BitOr):
            node.left, node.right = _floated(node.left), _floated(node.right)
        return node

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.expr:
        self.generic_visit(node)
        if isinstance(node.op, ast.USub):
            node.operand = _floated(node.operand)
        return node

    def _leave(self, node: ast.expr) -> ast.expr:
        """A call that is made once for each value summarises nothing."""
        return node

    visit_Lambda = visit_ListComp = visit_GeneratorExp = visit_DictComp = visit_SetComp = _leave


def _floated(operand: ast.expr) -> ast.Call:
    return ast.Call(ast.Name("_float_", ast.Load()), [operand], [])


@stored("Module")
class _Module(NamedTuple):
    """A module by its name, since modules do not pickle."""

    name: str


def _storable(value: Any) -> Any:
    return _Module(value.__name__) if isinstance(value, ModuleType) else value


def caller_context(frame: FrameType, own: Mapping[str, Any]) -> Mapping[str, Any]:
    """The variables of the first frame, from this one outwards, whose globals are not `own`."""
    while frame.f_globals is own and frame.f_back is not None:
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


def mentioned(formula: str, context: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a context that a formula may use on data that has yet to arrive."""
    return {w: _storable(context[w]) for w in words(formula, calls=True) if w in context}


def adopt_vectors(table: Frame, formula: str, context: Mapping[str, Any]) -> tuple[str, ...]:
    """Let the caller's variables that have a value for each row serve as columns; name them."""
    adopted = []
    for word in words(formula):
        if word in table.names or word not in context or is_frame(value := context[word]):
            continue
        is_vector = isinstance(value, list) or getattr(value, "ndim", is_labelled(value)) == 1
        if is_vector and len(value) == table.rows:
            table.add(word, value)
            adopted.append(word)
    return tuple(adopted)


def capture(
    free: tuple[str, ...], context: Mapping[str, Any], columns: tuple[str, ...]
) -> dict[str, Any]:
    """The caller's values for a formula's free names, as they are now."""
    from .transforms import NAMESPACE

    scope = {}
    for name in free:
        if name not in context:
            if name not in NAMESPACE and not hasattr(builtins, name):
                raise ValueError(
                    f"The formula uses {name!r}, which is not a column, a variable or a function. "
                    f"{suggestion(name, columns)}"
                )
            continue
        value = context[name]
        # C and I are part of the notation, and math's log and sqrt cannot take a column.
        if name in NAMESPACE and (name in ("C", "I") or _is_from_math(value)):
            continue
        if is_frame(value) and not isinstance(value, Mapping) and name not in NAMESPACE:
            raise ValueError(
                f"The formula uses the frame {name!r}, whose rows may not be those of the data. "
                "Write the bare names of columns, and pass their frame as the data."
            )
        if isinstance(value, list | dict | set | np.ndarray):
            value = copy.copy(value)
        scope[name] = _storable(value)
    return scope


def namespace(scope: Mapping[str, Any], called: Container[str]) -> dict[str, Any]:
    """The globals of an expression that calls the `called` names."""
    from .transforms import NAMESPACE

    names = dict(NAMESPACE)
    for name, value in scope.items():
        if isinstance(value, _Module):
            names[name] = importlib.import_module(value.name)
        # As in R, a variable named `scale` or `log` does not hide the function.
        elif callable(value) or name not in called:
            names[name] = value
    return names


def _is_from_math(value: Any) -> bool:
    return getattr(value, "__module__", None) == "math"
