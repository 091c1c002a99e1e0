"""Evaluating a formula's variables, and evaluating them the same way on new rows.

regx walks each expression itself. It computes what it knows on the columns, in their own library,
and so it knows which rows each value depends on. The rest goes to pandas and Python.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import Column, TracedColumn, is_device_array
from .._inputs.frames import is_default_index
from .._inputs.text import refuse_disguised
from .._stored import stored
from . import operators, transforms
from .methods import FILLS, NEIGHBOURS, OWN_METHODS, Reach, classify
from .operators import elementwise, is_numeric
from .parse import Variable
from .scope import BUILTINS, ON_COLUMNS, Builtin, namespace
from .tokens import ALIAS, COLONS, DOT

_OPERATORS: dict[type, tuple[Any, Callable[..., Any]]] = {
    ast.Add: (np.add, operator.add),
    ast.Sub: (np.subtract, operator.sub),
    ast.Mult: (np.multiply, operator.mul),
    ast.Div: (np.divide, operator.truediv),
    ast.FloorDiv: (np.floor_divide, operator.floordiv),
    ast.Mod: (np.remainder, operator.mod),
    ast.Pow: (np.power, operator.pow),
    ast.MatMult: (None, operator.matmul),
    ast.USub: (np.negative, operator.neg),
    ast.UAdd: (np.positive, operator.pos),
    ast.Lt: (np.less, operator.lt),
    ast.LtE: (np.less_equal, operator.le),
    ast.Gt: (np.greater, operator.gt),
    ast.GtE: (np.greater_equal, operator.ge),
    ast.Eq: (np.equal, operator.eq),
    ast.NotEq: (np.not_equal, operator.ne),
    **dict.fromkeys((ast.BitAnd, ast.And), (np.logical_and, operator.and_)),
    **dict.fromkeys((ast.BitOr, ast.Or), (np.logical_or, operator.or_)),
    **dict.fromkeys((ast.Invert, ast.Not), (np.logical_not, operator.invert)),
}
_MAKES_GAPS = frozenset({"NA", "NaN", "nan", "None", "where", "mask", "replace", "extrapolation"})
_FACTORS = tuple(BUILTINS[name] for name in ("C", "factor", "relevel", "dummy"))


@stored("Expression")
@dataclass
class Expression:
    """A variable, the caller's values that it uses, and what it learned from the first rows."""

    variable: Variable
    scope: dict[str, Any] = field(default_factory=dict)
    memory: dict[str, Any] = field(default_factory=dict)
    """By its code: a summary such as `x.mean()`, or the state of a transform such as `poly`."""
    reach: int = Reach.ROW
    """Which rows a value depends on, apart from what `memory` holds."""
    panel: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The columns that `lag` takes for `by` and `time` if it is not given them."""

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.variable.columns, *(name for names in self.panel.values() for name in names))

    @property
    def words(self) -> frozenset[str]:
        """The names of its functions, methods, constants and keywords."""
        return _parsed(self.variable.source).words if self.variable.source else frozenset()

    @property
    def sees_every_row(self) -> bool:
        """Whether it must see incomplete rows too: to find a row's neighbours, or to fill gaps."""
        return self.reach != Reach.ROW or not self.words.isdisjoint(FILLS | NEIGHBOURS)

    @property
    def makes_gaps(self) -> bool:
        """Whether NaN from complete inputs is a missing value, rather than a fault."""
        return self.reach != Reach.ROW or not self.words.isdisjoint(_MAKES_GAPS)

    def evaluate(
        self, columns: Mapping[str, Column], index: Any, size: int, *, learning: bool
    ) -> Column:
        """The value in each of `size` rows, which have this pandas `index` or None."""
        variable = self.variable
        if variable.source is None:
            return columns[variable.columns[0]]
        if learning:
            self.memory = {}
        walk = _Evaluation(self, columns, index, size, learning)
        try:
            with np.errstate(all="ignore"):
                result = walk.result()
        except Exception as error:
            for name in variable.columns if not walk.makes_factor else ():
                refuse_disguised(columns[name], name)
            traced = [name for name in variable.columns if columns[name].is_traced]
            cause = str(error).partition("\n")[0].rstrip(".")
            remedy = " Compute it outside the formula, or from fixed columns." if traced else ""
            raise ValueError(f"Cannot compute {variable.name}: {cause}.{remedy}") from error
        if learning:
            self.reach = walk.reach if variable.columns else Reach.ALL
        return result


class _Parsed(NamedTuple):
    tree: ast.expr
    words: frozenset[str]
    names: frozenset[str]
    """Those that it looks up."""
    called: frozenset[str]
    aliases: dict[ast.AST, tuple[str, ...]]
    """The columns in each node."""
    code: dict[ast.AST, CodeType]
    """Filled as nodes are left to Python."""


@functools.lru_cache(maxsize=1024)
def _parsed(source: str) -> _Parsed:
    tree = ast.parse(source, mode="eval").body
    nodes, aliases = list(ast.walk(tree)), dict[ast.AST, tuple[str, ...]]()
    for node in reversed(nodes):
        own = [node.id] if isinstance(node, ast.Name) and ALIAS.fullmatch(node.id) else []
        inner = (alias for child in ast.iter_child_nodes(node) for alias in aliases.get(child, ()))
        aliases[node] = tuple(dict.fromkeys([*own, *inner]))
    names = frozenset(n.id for n in nodes if isinstance(n, ast.Name) and not aliases[n])
    called = frozenset(getattr(n.func, "id", "") for n in nodes if isinstance(n, ast.Call))
    words = {name.rpartition(COLONS)[2] for name in names}
    words |= {getattr(n, "attr", None) or getattr(n, "arg", "") for n in nodes}
    words |= {"None" for n in nodes if isinstance(n, ast.Constant) and n.value is None}
    return _Parsed(tree, frozenset(words), names, called, aliases, {})


@dataclass
class _Derived:
    """A Python object that was computed from the rows, such as a series of text or a `GroupBy`."""

    value: Any


def _has_rows(value: Any) -> bool:
    return isinstance(value, Column | _Derived)


class _Evaluation:
    """One walk over an expression. A value is a `Column`, `_Derived`, or a constant."""

    def __init__(
        self,
        expression: Expression,
        columns: Mapping[str, Column],
        index: Any,
        size: int,
        learning: bool,
    ) -> None:
        variable = expression.variable
        self.source, self.parsed = str(variable.source).encode(), _parsed(variable.source)
        self.memory, self.learning, self.size = expression.memory, learning, size
        self.columns = {
            a: columns[n] for a, n in zip(variable.aliases, variable.columns, strict=True)
        }
        self.panel = {key: [columns[n] for n in names] for key, names in expression.panel.items()}
        self.names = namespace(self.parsed.names, expression.scope, self.parsed.called)
        self.given_index, self.makes_factor = index, False
        self.reach = Reach.ROW
        """That of the parts of the present node that have been evaluated."""

    @functools.cached_property
    def index(self) -> Any:
        import pandas as pd

        return pd.RangeIndex(self.size) if self.given_index is None else self.given_index

    def result(self) -> Column:
        value = self.visit(self.parsed.tree, wide=True)
        if not _has_rows(value):
            self.reach = Reach.ALL
        column = self.column(value)
        if column.values.shape[1:] == (0,):
            raise ValueError("it has no columns")
        return column

    def column(self, value: Any) -> Column:
        if isinstance(value, Column):
            return value
        from .python_calls import as_column

        value = value.value if isinstance(value, _Derived) else value
        if (value.ndim if hasattr(value, "ndim") else np.ndim(value)) not in (1, 2):
            raise ValueError(f"it is one {type(value).__name__}, not a column of the data")
        if (count := np.shape(value)[0]) != self.size:
            raise ValueError(f"it has {count} values for {self.size} rows")
        return as_column(value, "it")

    def key(self, node: ast.expr) -> str:
        return self.source[node.col_offset : node.end_col_offset].decode()

    def visit(self, node: ast.expr, wide: bool) -> Any:
        """A node's value. Arithmetic is in float64 if `wide`, and else in the columns' precision."""
        if isinstance(node, ast.Constant):
            return node.value
        if not self.parsed.aliases[node]:
            return self.python(node)
        if isinstance(node, ast.Name):
            return self.columns[node.id]
        if self.memory and (key := self.key(node)) in self.memory:
            return self.memory[key]
        outer, self.reach, known = self.reach, Reach.ROW, len(self.memory)
        value = getattr(self, f"_{type(node).__name__.lower()}", self._opaque)(node, wide)
        if not _has_rows(value):
            self.reach = Reach.ROW
            if self.learning:  # A summary stands for all that was learned on the way to it.
                for key in list(self.memory)[known:]:
                    del self.memory[key]
                self.memory[self.key(node)] = value
        self.reach = max(outer, self.reach)
        return value

    def python(self, node: ast.expr, /, **columns: Any) -> Any:
        if isinstance(node, ast.Name) and node.id in self.names:
            return self.names[node.id]
        if node not in self.parsed.code:
            self.parsed.code[node] = compile(ast.Expression(node), "<formula>", "eval")
        return eval(self.parsed.code[node], self.names | columns)

    def _opaque(self, node: ast.expr, wide: bool) -> Any:
        """A node that Python evaluates, such as a comprehension, as a function of its columns."""
        aliases = self.parsed.aliases[node]

        def function(*values: Any) -> Any:
            return self.python(node, **dict(zip(aliases, values, strict=True)))

        return self.outside(function, [self.columns[alias] for alias in aliases], {}, None)

    def _binop(self, node: ast.BinOp, wide: bool) -> Any:
        return self.operation(node, node.op, [node.left, node.right], wide)

    def _unaryop(self, node: ast.UnaryOp, wide: bool) -> Any:
        return self.operation(node, node.op, [node.operand], wide)

    def _boolop(self, node: ast.BoolOp, wide: bool) -> Any:
        values = (self.visit(part, wide) for part in node.values)
        return functools.reduce(lambda *v: self.apply(*_OPERATORS[type(node.op)], v, wide), values)

    def _compare(self, node: ast.Compare, wide: bool) -> Any:
        values = [self.visit(part, False) for part in (node.left, *node.comparators)]
        results = map(self.comparison, node.ops, values, values[1:])
        return functools.reduce(lambda *v: self.apply(*_OPERATORS[ast.And], v, wide), results)

    def comparison(self, op: ast.cmpop, a: Any, b: Any) -> Any:
        if isinstance(op, ast.In | ast.NotIn):
            if not _has_rows(a):
                raise ValueError("the column goes before `%in%`")
            if _has_rows(b):
                self.reach, b = Reach.ALL, self.column(b).to_series()
            self.fill()
            found = operators.is_in(self.column(a), b)
            return found if isinstance(op, ast.In) else elementwise(np.logical_not, found)
        if type(op) not in _OPERATORS:
            raise ValueError("to test for a missing value, write is.na(x)")
        return self.apply(*_OPERATORS[type(op)], (a, b), False)

    def _list(self, node: ast.List | ast.Tuple, wide: bool) -> Any:
        if any(isinstance(item, ast.Starred) for item in node.elts):
            return self._opaque(node, wide)
        items = [self.visit(item, wide) for item in node.elts]
        container = list if isinstance(node, ast.List) else tuple
        if not any(map(_has_rows, items)):
            return container(items)
        return _Derived(container(map(self.plain, items)))

    _tuple = _list

    def operation(self, node: ast.expr, op: ast.AST, parts: list[ast.expr], wide: bool) -> Any:
        if type(op) not in _OPERATORS:
            return self._opaque(node, wide)
        ufunc, function = _OPERATORS[type(op)]
        wide = wide and ufunc not in operators.STEPS
        return self.apply(ufunc, function, [self.visit(part, wide) for part in parts], wide)

    def apply(self, ufunc: Any, function: Callable[..., Any], values: Any, wide: bool) -> Any:
        """An operator, or a NumPy function of each value."""
        if not any(map(_has_rows, values)):
            return function(*values)
        if ufunc is None or not all(_has_rows(v) or np.ndim(v) == 0 for v in values):
            return self.outside(function, values, {}, None)
        values = [self.as_operand(value) for value in values]
        columns = [value for value in values if isinstance(value, Column)]
        is_equality = ufunc in (np.equal, np.not_equal)
        if (
            is_equality
            and columns
            and all(c.is_coded for c in columns)
            and _Derived not in map(type, values)
        ):
            same = operators.equals(*values)
            return same if ufunc is np.equal else elementwise(np.logical_not, same)
        if ufunc in operators.COMPARISONS and columns and all(map(is_numeric, columns)):
            values = list(map(operators.as_number, values))
        if all(map(is_numeric, values)):
            if ufunc in (np.isnan, np.isfinite, np.fmin, np.fmax):
                self.fill()
            return elementwise(ufunc, *values, wide=wide)
        if any(column.kind == "text" for column in columns) and any(map(is_numeric, values)):
            raise ValueError("it mixes text with numbers")
        return self.outside(function, values, {}, Reach.ROW, strict=True)

    def as_operand(self, value: Any) -> Any:
        """A NumPy array of numbers as a column."""
        array = getattr(value, "value", None) if isinstance(value, _Derived) else None
        if isinstance(array, np.ndarray) and array.dtype.kind in "fiub" and array.ndim == 1:
            return self.column(array)
        return value[()] if isinstance(value, np.ndarray) else value

    def fill(self) -> None:
        """Note that gaps become values. A lag can then no longer show that it lacks earlier rows."""
        if self.reach == Reach.WINDOW:
            self.reach = Reach.ALL

    def _attribute(self, node: ast.Attribute | ast.Subscript, wide: bool) -> Any:
        return self.method(node, node, None, wide)

    _subscript = _attribute

    def _call(self, node: ast.Call, wide: bool) -> Any:
        parts = [*node.args, *(keyword.value for keyword in node.keywords)]
        for part in parts:
            if isinstance(part, ast.Starred) or (
                isinstance(part, ast.Lambda | ast.GeneratorExp) and self.parsed.aliases[part]
            ):
                return self._opaque(node, wide)
        if any(keyword.arg is None for keyword in node.keywords):
            return self._opaque(node, wide)
        if self.parsed.aliases[node.func]:
            return self.method(node, node.func, node, wide)
        given = self.python(node.func)
        function = _known(given)
        self.makes_factor |= any(function is factor for factor in _FACTORS)
        is_smooth = isinstance(function, Builtin | np.ufunc) and function not in operators.STEPS
        args, options = self.arguments(node, wide and is_smooth and function not in _FACTORS)
        if not any(map(_has_rows, (*args, *options.values()))):
            return given(*args, **options)
        if isinstance(function, np.ufunc) and not options:
            if len(args) != function.nin:
                raise ValueError(f"{function.__name__} takes {function.nin} argument(s)")
            return self.apply(function, function, args, wide and is_smooth)
        is_list = isinstance(getattr(args[0] if args else 0, "value", 0), list | tuple)
        if isinstance(function, Builtin) and (function is given or not is_list):
            return self.builtin(node, function, args, options)
        if function is round and isinstance(args[0], Column):
            return self.outside(np.round, args + [*options.values()], {}, Reach.ROW, strict=True)
        return self.outside(given, args, options, None)

    def arguments(self, call: ast.Call, wide: bool) -> tuple[list[Any], dict[str, Any]]:
        options = {str(keyword.arg): self.visit(keyword.value, wide) for keyword in call.keywords}
        return [self.visit(arg, wide) for arg in call.args], options

    def builtin(self, node: ast.expr, builtin: Builtin, args: Any, options: dict[str, Any]) -> Any:
        function = builtin.function
        if builtin is BUILTINS["I"] and len(args) == 1:
            return args[0]
        by = options.get("by")
        if function is transforms.lag and isinstance(getattr(by, "value", 0), list | tuple):
            options["by"] = list(map(self.column, options["by"].value))
        for j, value in enumerate(args[: builtin.vectors]):
            if not _has_rows(value) and np.ndim(value):
                self.reach, args[j] = Reach.ALL, self.column(value)
        args = [self.column(v) if _has_rows(v) else v for v in args]
        options = {
            k.replace(DOT, "_"): self.column(v) if _has_rows(v) else v for k, v in options.items()
        }
        if function is transforms.lag:
            self.reach = max(self.reach, Reach.WINDOW)
            defaults = {key: v if key == "by" else v[0] for key, v in self.panel.items()}
            options = defaults | options | {"index": self.given_index}
        if function is operators.is_na or options.keys() & {"na_rm", "default", "exclude"}:
            self.fill()
        if not builtin.learns:
            return function(*args, **options)
        key = f"state of {self.key(node)}"
        state = self.memory.get(key, {})
        result = function(*args, **options, state=state)
        if self.learning and state:
            self.memory[key] = state
        return result

    def method(self, node: ast.expr, target: ast.expr, call: ast.Call | None, wide: bool) -> Any:
        """`x.name`, `x[item]`, `x.dt.name` or `x.str[item]`, and a `call` of any of them."""
        path: list[str] = []
        item = target.slice if isinstance(target, ast.Subscript) else None
        if item is not None and (
            call or (isinstance(item, ast.Slice | ast.Tuple) and self.parsed.aliases[item])
        ):
            return self._opaque(node, wide)
        if not isinstance(target, ast.Attribute | ast.Subscript):
            return self._opaque(node, wide)
        path, target = [getattr(target, "attr", "__getitem__")], target.value
        if (
            isinstance(target, ast.Attribute)
            and target.attr in ("dt", "str", "cat")
            and self.parsed.aliases[target]
        ):
            path, target = [target.attr, *path], target.value
        owner, name = (
            self.visit(target, wide and path[0] not in ("round", "astype")),
            ".".join(path),
        )
        args, options = self.arguments(call, False) if call else ([], {})
        if item is not None:
            args = [self.subscript(item)]
            self.refuse_r_subscript(owner, name, args[0])

        def function(value: Any, *args: Any, **options: Any) -> Any:
            found = functools.reduce(getattr, path, value)
            return found(*args, **options) if call or item else found

        if not any(map(_has_rows, (owner, *args, *options.values()))):
            return function(owner, *args, **options)
        if call and isinstance(owner, Column) and is_numeric(owner) and owner.values.ndim == 1:
            values = [self.as_operand(value) for value in args]
            own, reach, fills = OWN_METHODS.get(name, (None, 0, False))
            if (
                own
                and all(map(is_numeric, values))
                and (result := _attempt(own, owner, values, options))
            ):
                self.reach = max(self.reach, reach)
                if fills:
                    self.fill()
                return result[0]
        if (
            isinstance(owner, Column)
            and name in ("where", "mask")
            and len(args) > 0
            and _has_rows(args[0])
            and not callable(other := [*args[1:], *options.values(), None][0])
            and set(options) <= {"other"}
        ):
            other = self.column(other) if _has_rows(other) else other
            return operators.ifelse(
                self.column(args[0]), *((owner, other) if name == "where" else (other, owner))
            )
        if isinstance(owner, Column) and owner.is_traced and name not in ("shape", "size"):
            raise TracedColumn(
                f"the method {name} needs the values of an array that is being traced"
            )
        receiver = (
            "Series"
            if isinstance(owner, Column) and owner.values.ndim == 1
            else type(getattr(owner, "value", None)).__name__
        )
        has_rows = any(map(_has_rows, (*args, *options.values())))
        is_plain = self.parsed.words.isdisjoint(FILLS)
        reach, strict = classify(
            receiver, name, args, options, has_rows=has_rows, is_plain=is_plain
        )
        if reach == Reach.ROW and not strict:
            self.fill()
        return self.outside(function, [owner, *args], options, reach, strict=strict, pandas=True)

    def subscript(self, item: ast.expr) -> Any:
        if self.parsed.aliases[item]:
            return self.visit(item, False)
        return (
            self.python(item)
            if not isinstance(item, ast.Slice | ast.Tuple)
            else eval(f"s_[{self.key(item)}]", self.names | {"s_": np.s_})
        )

    def refuse_r_subscript(self, owner: Any, name: str, item: Any) -> None:
        is_position = isinstance(owner, Column) and name == "__getitem__" and type(item) is int
        if is_position and item > 0 and is_default_index(self.index):
            raise ValueError(
                f"R counts rows from 1, and Python from 0; for R's x[{item}], write "
                f"x.iloc[{item - 1}]"
            )

    def plain(self, value: Any, *, pandas: bool = False) -> Any:
        """A value as Python code sees it: a column is a series, unless it is on a device."""
        if not isinstance(value, Column):
            return value.value if isinstance(value, _Derived) else value
        if value.values.ndim > 1 or (is_device_array(value.values) and not pandas):
            return value.values
        operators.host_floats(value.values)
        return value.to_series(self.index)

    def outside(
        self,
        function: Callable[..., Any],
        args: Any,
        options: dict[str, Any],
        reach: int | None,
        *,
        strict: bool = False,
        pandas: bool = False,
    ) -> Any:
        """Call Python code with this `reach`, or None if that is unknown.

        A `strict` function is missing wherever an argument is.
        """
        from . import python_calls as calls

        given = dict(enumerate(args)) | options
        places = [place for place, value in given.items() if _has_rows(value)]
        values = [self.plain(given[place], pandas=pandas) for place in places]

        def of_rows(*values: Any) -> Any:
            filled = given | dict(zip(places, values, strict=True))
            return function(*map(filled.get, range(len(args))), **{k: filled[k] for k in options})

        if strict:
            result = calls.call_on_present(of_rows, values, self.index)
        elif reach is not None:
            result = calls.in_row_order(calls.call(of_rows, values, self.size), self.index)
        else:
            values, result = self.call_unknown(of_rows, values, [given[place] for place in places])
        if calls.is_summary(result, self.size) or calls.is_lookup(result, self.index):
            return result
        if reach is None and self.learning and self.reach != Reach.ALL:
            if not calls.is_row_wise(of_rows, values, result, self.index):
                reach = Reach.ALL
            elif self.reach == Reach.WINDOW and calls.fills_gaps(values, result, self.size):
                reach = Reach.ALL
        self.reach = max(self.reach, reach or Reach.ROW)
        if not calls.is_numeric_series(result):
            return _Derived(result)
        column = self.column(result)
        if column.is_traced:
            gaps = (given[place].gaps() for place in places if isinstance(given[place], Column))
            column = column._replace(known_gaps=operators.union(*gaps))
        return column

    def call_unknown(self, function: Any, values: list[Any], given: list[Any]) -> tuple[Any, Any]:
        """Beside an array of JAX or PyTorch, the function gets all numbers in that library."""
        from .python_calls import call_unknown

        if any(map(is_device_array, values)):
            numeric = [j for j, value in enumerate(given) if is_numeric(value)]
            moved = dict(
                zip(numeric, operators.together([given[j].values for j in numeric]), strict=True)
            )
            on_device = [moved.get(j, value) for j, value in enumerate(values)]
            try:
                return on_device, call_unknown(function, on_device, self.index)
            except Exception:
                if any(isinstance(value, Column) and value.is_traced for value in given):
                    raise
                values = [self.plain(value, pandas=True) for value in given]
        return values, call_unknown(function, values, self.index)


def _known(function: Any) -> Any:
    """regx's or NumPy's own version of a function, if there is one."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if module.partition(".")[0] in ("jax", "torch", "cupy"):
        own = getattr(np, name, None)
        function = own if isinstance(own, np.ufunc) or name == "where" else function
    if isinstance(function, np.ufunc):
        return function if function.signature is None and function.nout == 1 else None
    return next((own for python, own in ON_COLUMNS.items() if function is python), function)


def _attempt(method: Callable[..., Any], x: Column, args: list[Any], options: Any) -> list[Any]:
    """The result of regx's version of a pandas method, in a list, if it takes these arguments."""
    import inspect

    try:
        inspect.signature(method).bind(x, *args, **options)
    except TypeError:
        return []
    return [method(x, *args, **options)] if all(map(is_numeric, options.values())) else []
