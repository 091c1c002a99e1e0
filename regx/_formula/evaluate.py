"""Evaluating a formula's variables, and evaluating them the same way on new rows.

regx walks each expression itself. It computes what it knows on the columns, in their own library,
and so it knows which rows each value depends on. The rest goes to pandas and Python.
"""

from __future__ import annotations

import ast
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

import numpy as np

from .._inputs.columns import Column
from .._inputs.text import refuse_disguised
from .._inputs.tokens import ALIAS, COLONS, DOT
from .._stored import stored
from . import operators
from .methods import FILLS, NEIGHBOURS, call_method
from .operators import elementwise, is_numeric
from .parse import Variable
from .scope import BUILTINS, ON_COLUMNS, Builtin, namespace
from .values import Derived, Reach, RowSet, Step, has_rows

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
_MAKES_GAPS = frozenset(
    {"NA", "NaN", "nan", "None", "where", "mask", "replace", "extrapolation", "cut"}
)
FACTORS = ("C", "factor", "ordered", "relevel", "dummy", "interaction", f"as{DOT}character")
_STEPS = (*operators.STEPS, *map(BUILTINS.get, (*FACTORS, "cut", f"as{DOT}integer")))
STATE = "state of "
"""What precedes a transform's code in the key of its state."""
_TAKE_GAPS = (np.isnan, np.isfinite, np.fmin, np.fmax)
_FILLING_OPTIONS = ("na_rm", "default", "exclude")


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
    withheld: bool = False
    """Whether it needs values that `without_rows` removed."""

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

    def forget_unused(self) -> None:
        """Keep only what new rows need, since the caller's values may hold data."""
        if self.reach == Reach.ALL or self.variable.source is None:
            self.scope, self.memory = {}, {}
        elif self.scope:
            names = _parsed(self.variable.source).names
            self.scope = {name: value for name, value in self.scope.items() if name in names}

    def evaluate(
        self, columns: Mapping[str, Column], index: Any, size: int, *, learning: bool
    ) -> Column:
        """The value in each of `size` rows, which have this pandas `index` or None.

        If `learning`, this finds the `reach`, and adds to the `memory` what that lacks.
        """
        variable = self.variable
        if variable.source is None:
            return columns[variable.columns[0]]
        walk = _Evaluation(self, columns, RowSet(size, index, learning))
        try:
            with np.errstate(all="ignore"):
                result = walk.result()
        except Exception as error:
            for name in variable.columns if self.words.isdisjoint(FACTORS) else ():
                refuse_disguised(columns[name], name)
            traced = [name for name in variable.columns if columns[name].is_traced]
            cause = str(error).partition("\n")[0].rstrip(".")
            remedy = " Compute it outside the formula, or from fixed columns." if traced else ""
            if type(error).__name__ == "UnexpectedTracerError":
                cause, remedy = "it learned from traced arrays", " Predict where the fit is made."
            raise ValueError(f"Cannot compute {variable.name}: {cause}.{remedy}") from error
        if learning:
            self.reach = walk.reach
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


class _Evaluation:
    """One walk over an expression."""

    def __init__(self, expression: Expression, columns: Mapping[str, Column], rows: RowSet) -> None:
        _, names, source, aliases = expression.variable
        self.source, self.parsed = str(source).encode(), _parsed(source)
        self.memory, self.rows = expression.memory, rows
        self.columns = {alias: columns[name] for alias, name in zip(aliases, names, strict=True)}
        self.panel = {key: [columns[n] for n in names] for key, names in expression.panel.items()}
        self.names = namespace(self.parsed.names, expression.scope, self.parsed.called)
        self.reach = Reach.ROW
        """That of the parts of the present node that have been evaluated."""

    def result(self) -> Column:
        value = self.visit(self.parsed.tree, wide=True)
        column = self.rows.column(value)
        self.reach = self.reach if has_rows(value) else Reach.ALL
        if column.values.shape[1:] == (0,):
            raise ValueError("it has no columns")
        # Text that is made from numbers or dates is meant as a factor, however it looks.
        if column.kind == "text" and all(c.kind != "text" for c in self.columns.values()):
            return column._replace(kind="category")
        return column

    def key(self, node: ast.expr) -> str:
        return self.source[node.col_offset : node.end_col_offset].decode()

    def visit(self, node: ast.expr, wide: bool) -> Any:
        """A node's value. Unless `wide`, arithmetic on float32 stays in float32."""
        if isinstance(node, ast.Constant):
            return node.value
        if not self.parsed.aliases[node]:
            return self.python(node)
        if isinstance(node, ast.Name):
            return self.columns[node.id]
        if self.memory and (key := self.key(node)) in self.memory:
            return self.memory[key]
        outer, self.reach, known = self.reach, Reach.ROW, len(self.memory)
        value = self.record(self.step(node, wide))
        if not has_rows(value):
            self.reach = Reach.ROW
            if self.rows.learning:  # A summary stands for all that was learned on the way to it.
                for key in list(self.memory)[known:]:
                    del self.memory[key]
                self.memory[self.key(node)] = value
        self.reach = max(outer, self.reach)
        return value

    def record(self, step: Step) -> Any:
        # Once its gaps are filled, a lag can no longer show that it lacks the earlier rows.
        hides_gaps = step.fills and self.reach == Reach.WINDOW
        self.reach = Reach.ALL if hides_gaps else max(self.reach, step.reach)
        return step.value

    def step(self, node: ast.expr, wide: bool) -> Step:
        match node:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self.operation(op, [left, right], wide)
            case ast.UnaryOp(op, operand):
                return self.operation(op, [operand], wide)
            case ast.BoolOp(op, parts):
                return self.fold(op, [self.visit(part, wide) for part in parts])
            case ast.Compare(left, ops, comparators):
                sides = [self.visit(part, False) for part in (left, *comparators)]
                steps = map(self.comparison, ops, sides, sides[1:])
                return self.fold(ast.And(), list(map(self.record, steps)))
            case ast.List(items) | ast.Tuple(items) if not self.binds_columns(items):
                values = [self.visit(item, wide) for item in items]
                made = (list if isinstance(node, ast.List) else tuple)(map(self.rows.plain, values))
                return Step(Derived(made) if has_rows(*values) else made)
            case ast.Attribute():
                return self.method(node, None, {}, wide)
            case ast.Subscript(
                ast.Call(ast.Name("range" | "quantile" as name)), ast.Constant()
            ) if isinstance(_known(self.names.get(name, range)), Builtin):
                raise ValueError(
                    "R counts from 1, and Python from 0; write min(x), max(x) or quantile(x, p)"
                )
            case ast.Subscript(owner, item) if not self.binds_columns([item]):
                getitem = ast.Attribute(owner, "__getitem__")
                return self.method(getitem, [self.visit(item, False)], {}, wide)
            case ast.Call(target, args, keywords) if not self.binds_columns([*args, *keywords]):
                if not self.parsed.aliases[target]:
                    return self.call(node, wide)
                if isinstance(target, ast.Attribute):
                    return self.method(target, *self.arguments(node, False), wide)
        return self.in_python(node)

    def in_python(self, node: ast.expr) -> Step:
        """A whole node as one unknown function of its columns."""
        aliases = self.parsed.aliases[node]
        return self.call_python(
            lambda *values: self.python(node, dict(zip(aliases, values, strict=True))),
            [self.columns[alias] for alias in aliases],
        )

    def binds_columns(self, parts: Sequence[Any]) -> bool:
        """Whether only Python can evaluate the node that has these parts, as with `f(*columns)`."""
        for part in parts:
            value = part.value if isinstance(part, ast.keyword) else part
            if isinstance(value, ast.Starred) or getattr(part, "arg", "") is None:
                return True
            if isinstance(value, ast.Lambda | ast.GeneratorExp) and self.parsed.aliases[value]:
                return True
        return False

    def python(self, node: ast.expr, columns: Mapping[str, Any] = {}) -> Any:
        if isinstance(node, ast.Name) and node.id in self.names:
            return self.names[node.id]
        if node not in self.parsed.code:
            self.parsed.code[node] = compile(ast.Expression(node), "<formula>", "eval")
        return eval(self.parsed.code[node], {**self.names, **columns})

    def call_python(
        self, function: Any, args: Any, options: Any = None, reach: int | None = None
    ) -> Step:
        """Call Python code. If its `reach` is a row's own, it is missing where an argument is."""
        from .python_calls import call_python

        strict = reach == Reach.ROW
        return call_python(self.rows, function, args, options or {}, reach, strict=strict)

    def operation(self, op: ast.AST, parts: list[ast.expr], wide: bool) -> Step:
        ufunc, function = _OPERATORS[type(op)]
        wide = wide and ufunc not in operators.STEPS
        return self.apply(ufunc, function, [self.visit(part, wide) for part in parts], wide)

    def fold(self, op: ast.AST, values: list[Any]) -> Step:
        def pair(a: Any, b: Any) -> Any:
            return self.record(self.apply(*_OPERATORS[type(op)], [a, b], False))

        return Step(functools.reduce(pair, values))

    def comparison(self, op: ast.cmpop, a: Any, b: Any) -> Step:
        if type(op) in _OPERATORS:
            return self.apply(*_OPERATORS[type(op)], [a, b], False)
        if isinstance(op, ast.Is | ast.IsNot):
            raise ValueError("to test for a missing value, write is.na(x)")
        if not has_rows(a):
            raise ValueError("the column goes before `%in%`")
        found = operators.is_in(self.rows.column(a), self.rows.plain(b, pandas=True))
        found = found if isinstance(op, ast.In) else elementwise(np.logical_not, found)
        return Step(found, Reach.ALL if has_rows(b) else Reach.ROW, fills=True)

    def apply(self, ufunc: Any, function: Any, values: list[Any], wide: bool) -> Step:
        """An operator, or a NumPy function of each value."""
        if not has_rows(*values):
            return Step(function(*values))
        if ufunc is None or not all(has_rows(v) or np.ndim(v) == 0 for v in values):
            return self.call_python(function, values)
        values = list(map(self.rows.operand, values))
        kinds = {getattr(value, "kind", "derived") for value in values if has_rows(value)}
        if ufunc in (np.equal, np.not_equal) and kinds <= {"text", "category"}:
            same = operators.equals(*values)
            return Step(same if ufunc is np.equal else elementwise(np.logical_not, same))
        if ufunc in operators.COMPARISONS and kinds <= {"number", "boolean"}:
            values = list(map(operators.as_number, values))
        if all(map(is_numeric, values)):
            return Step(elementwise(ufunc, *values, wide=wide), fills=ufunc in _TAKE_GAPS)
        if "text" in kinds and any(map(is_numeric, values)):
            raise ValueError("it mixes text with numbers")
        return self.call_python(function, values, reach=Reach.ROW)

    def arguments(self, call: ast.Call, wide: bool) -> tuple[list[Any], dict[str, Any]]:
        args = [self.visit(arg, wide) for arg in call.args]
        return args, {str(word.arg): self.visit(word.value, wide) for word in call.keywords}

    def call(self, node: ast.Call, wide: bool) -> Step:
        given = self.python(node.func)
        function = _known(given)
        is_smooth = isinstance(function, Builtin | np.ufunc) and function not in _STEPS
        args, options = self.arguments(node, wide and is_smooth)
        if not has_rows(*args, *options.values()):
            return Step(given(*args, **options))
        if isinstance(function, np.ufunc) and not options:
            if len(args) != function.nin:
                raise ValueError(f"{function.__name__} takes {function.nin} argument(s)")
            return self.apply(function, function, args, wide and is_smooth)
        # Python's sum([a, b]) adds two columns.
        takes_list = args and isinstance(getattr(args[0], "value", None), list | tuple)
        if isinstance(function, Builtin) and (function is given or not takes_list):
            return self.builtin(node, function, args, options)
        if function is round:
            return self.call_python(np.round, [*args, *options.values()], reach=Reach.ROW)
        if function is np.digitize and not has_rows(*args[1:], *options.values()):
            # It would put NaN in the last bin.
            return self.call_python(given, args, options, Reach.ROW)
        is_lookup = function is np.isin and has_rows(*args[1:], *options.values())
        return self.call_python(given, args, options, Reach.ALL if is_lookup else None)

    def builtin(self, node: ast.expr, builtin: Builtin, args: Any, options: dict[str, Any]) -> Step:
        if builtin is BUILTINS["I"] and len(args) == 1:
            return Step(args[0])
        is_lag, column = builtin is BUILTINS["lag"], self.rows.column
        reach = Reach.WINDOW if is_lag else Reach.ROW
        if is_lag and isinstance(getattr(options.get("by"), "value", None), list | tuple):
            options["by"] = list(map(column, options["by"].value))
        for j, value in enumerate(args[: builtin.vectors]):
            if not has_rows(value) and np.ndim(value):  # New rows will not have such a vector.
                reach, args[j] = Reach.ALL, column(value)
        args = [column(value) if has_rows(value) else value for value in args]
        options = {k.replace(DOT, "_"): column(v) if has_rows(v) else v for k, v in options.items()}
        if is_lag:
            defaults = {key: v if key == "by" else v[0] for key, v in self.panel.items()}
            options = defaults | options | {"index": self.rows.given_index}
        key = STATE + self.key(node)
        state = self.memory.get(key, {})
        value = builtin.function(*args, **options, **({"state": state} if builtin.learns else {}))
        if state and self.rows.learning:
            self.memory[key] = state
        fills = builtin.function is operators.is_na or bool(options.keys() & _FILLING_OPTIONS)
        return Step(value, Reach.ALL if is_lag and fills else reach, fills)

    def method(self, node: ast.Attribute, args: Any, options: dict[str, Any], wide: bool) -> Step:
        """`x.name` or `x.dt.name`, called with `args` unless they are None."""
        path, owner = [node.attr], node.value
        is_accessor = isinstance(owner, ast.Attribute) and owner.attr in ("dt", "str", "cat")
        if is_accessor and self.parsed.aliases[owner]:
            path, owner = [owner.attr, *path], owner.value  # type: ignore[attr-defined]
        value = self.visit(owner, wide and path[0] not in ("round", "astype"))
        fills = not self.parsed.words.isdisjoint(FILLS)
        step = call_method(self.rows, path, value, args, options, fills)
        if path[-1] == "codes" and self.rows.learning and not isinstance(owner, ast.Name):
            # The codes depend on other rows if the categories were found in them.
            step = step._replace(reach=self.in_python(node).reach)
        return step


def _known(function: Any) -> Any:
    """regx's or NumPy's own version of a function, if there is one."""
    name, module = getattr(function, "__name__", ""), getattr(function, "__module__", None) or ""
    if module.partition(".")[0] in ("jax", "torch", "cupy"):
        own = getattr(np, name, None)
        function = own if isinstance(own, np.ufunc) or name == "where" else function
    if isinstance(function, np.ufunc):
        return function if function.signature is None and function.nout == 1 else None
    return next((own for python, own in ON_COLUMNS.items() if function is python), function)
