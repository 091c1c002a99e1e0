"""A formula's Python expressions, compiled with two hooks that the evaluation supplies.

`_call_(key, function, ...)` makes each call that involves a column, so that what the call learns
from the rows can be kept. `_float_(operand)` wraps each operand of arithmetic.
"""

from __future__ import annotations

import ast
import functools
from types import CodeType
from typing import NamedTuple

from .formulas import ALIAS

RAW = "raw"
"""Follows a column's alias where it is made a factor, which needs its codes and not a series."""


class Program(NamedTuple):
    code: CodeType
    names: frozenset[str]
    """The names that it reads."""
    called: frozenset[str]
    """The names of the functions and methods that it calls."""


@functools.lru_cache(maxsize=1024)
def compiled(source: str) -> Program:
    tree = ast.parse(source, mode="eval")
    calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call))
    called = frozenset(ast.unparse(function).rpartition(".")[2] for function in calls)
    tree = ast.fix_missing_locations(_Rewriter().visit(tree))
    names = frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
    return Program(compile(tree, "<formula>", "eval"), names, called)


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
