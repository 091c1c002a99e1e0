"""The right side of a formula, expanded into terms by formulaic's operators."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any

Terms = list[list[str]]
"""The source of each variable in each term. The intercept is ["1"]."""

# The triangle of a fit with more columns than this would by itself take 80 GB.
_MOST_TERMS = 100_000


def expand(side: str, others: list[str], reveal: Callable[[str], str]) -> tuple[Terms, list[str]]:
    """The terms, and every variable that is mentioned, in written order.

    `.` stands for the `others`. `reveal` spells a source as the user wrote it, for errors.
    """
    from formulaic.parser import DefaultFormulaParser
    from formulaic.parser.types import Operator

    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    operators = parser.operator_resolver.operator_table
    operators["**"] = [
        Operator("**", arity=2, precedence=500, associativity="right", to_terms=_crossed)
    ]
    # As in R, %in% binds less tightly than `:`, and more tightly than `*` and `/`.
    operators["in"] = [
        Operator("in", arity=2, precedence=250, associativity="left", to_terms=_within)
    ]
    context: dict[str, Any] = {"__formulaic_variables_available__": others}
    tree = parser.get_ast(side, context=context)
    context["__formulaic_variables_used_lhs__"] = []

    def terms_of(node: Any) -> Terms:
        return [[f.expr for f in term.factors] for term in node.to_terms(context=context)]

    nodes = [(node, getattr(getattr(node, "operator", 0), "symbol", "")) for node in _nodes(tree)]
    # Inner operators first, since checking one expands its operands.
    for node, symbol in reversed(nodes):
        if symbol in ("**", "*", ":", "/", "in"):
            left, right = map(terms_of, node.args)
            _check_operands(symbol, left, right, reveal)
    # The sum at the top leans left, so the nodes before the first other one are its signs.
    for node, symbol in itertools.dropwhile(lambda pair: pair[1] in ("+", "-"), nodes):
        if symbol == "-" and terms_of(node.args[-1]) == [["1"]]:
            raise ValueError("In a formula, write `0 +` or `- 1` outside all brackets.")
    leaves = (term[0] for node, symbol in nodes if symbol in ("", ".") for term in terms_of(node))
    mentioned = dict.fromkeys(leaf for leaf in leaves if not _is_literal(leaf))
    terms = terms_of(tree)
    for term in terms:
        if term != ["1"] and any(map(_is_literal, term)):
            raise SyntaxError(f"the term {':'.join(term)} holds a number, text or an unknown name")
    return terms, list(mentioned)


def _is_literal(source: str) -> bool:
    return source[0] in "0123456789.'" and "(" not in source


def _check_operands(symbol: str, left: Terms, right: Terms, reveal: Callable[[str], str]) -> None:
    """Refuse arithmetic that the notation would silently read as something else."""
    if not left or not right:
        raise SyntaxError(f"`{symbol}` has no terms on one side")
    if len(left) == 1 and (symbol == "**" or (symbol in "*:" and left == right)):
        name = reveal("*".join(left[0]))
        base = name if len(left[0]) == 1 else f"({name})"
        power = reveal(right[0][0]) if symbol == "**" else 2
        raise ValueError(
            f"In a formula, {name} crossed with itself is just {name}. "
            f"For a power, write I({base}**{power})."
        )
    count = len(left) * len(right)
    if symbol == "**":
        if len(right) > 1 or not (order := ":".join(right[0])).isdecimal() or not int(order):
            raise SyntaxError("the order of interactions after `**` must be a positive integer")
        distinct = len({source for term in left for source in term})
        orders = range(1, min(int(order), len(left)) + 1)
        count = min(2**distinct, sum(math.comb(len(left), j) for j in orders))
    if count > _MOST_TERMS:
        raise ValueError(f"The formula has more than {_MOST_TERMS:,} terms. Cross fewer variables.")


def _crossed(terms: Any, power: Any) -> Any:
    """(a + b + c)**2, merging repeats at each step: formulaic's own takes exponential time."""
    crossed = terms
    for _ in range(min(int(str(next(iter(power)))), len(terms)) - 1):
        crossed = type(terms)(left * right for left in terms for right in crossed)
    return crossed


def _within(terms: Any, outer: Any) -> Any:
    """R's `a %in% b`, which is a:b. formulaic's own adds b as well."""
    common = functools.reduce(operator.mul, outer)
    return type(terms)(term * common for term in terms)


def _nodes(tree: Any) -> Iterator[Any]:
    """The nodes of a tree from left to right. A sum of many terms is too deep for recursion."""
    stack = [tree]
    while stack:
        yield (node := stack.pop())
        stack.extend(reversed(list(getattr(node, "args", ()))))
