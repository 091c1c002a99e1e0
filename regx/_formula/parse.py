"""The text of a formula, parsed into responses and terms in R's order."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._inputs.spelling import find, suggestion
from .._stored import stored

# Columns are swapped for aliases before anything is parsed, so that no column's name is ever code.
ALIAS = re.compile(r"_regx_(\d+)_")
_NAME = r"[^\W\d][\w\u0300-\u036f]*"
_PIECE = re.compile(
    rf"""`(?P<ticked>[^`]+)`
    | \bQ\(\s*(?P<quote>["'])(?P<quoted>.+?)(?P=quote)\s*\)
    | (?P<text>(?:\b[rR])?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')) | %in%
    | (?<![\w.])(?P<word>{_NAME}(?:\.\w+)*)(?P<use>\s*(?:\(|=(?!=)))?
    | (?P<sign>[~^\n])""",
    re.VERBOSE,
)
_SEPARATOR = "\0"


@stored("Variable")
class Variable(NamedTuple):
    """A column, or an expression in columns, such as `log(price)`."""

    name: str
    columns: tuple[str, ...]
    source: str | None = None
    """Python code in which `aliases` stand for `columns`. None for a column by itself."""
    aliases: tuple[str, ...] = ()


class Formula(NamedTuple):
    """A parsed formula. Each term is the product of its variables."""

    text: str | None
    """None for the model of a plain X, in which each column is a term."""
    responses: tuple[Variable, ...]
    terms: tuple[tuple[Variable, ...], ...]
    intercept: bool
    free: tuple[str, ...] = ()
    """The names in it that are not columns: functions and constants."""

    @property
    def predictors(self) -> tuple[Variable, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))


@functools.lru_cache(maxsize=256)
def words(text: str, *, calls: bool = False) -> tuple[str, ...]:
    """The names that a formula may use as variables and, with `calls`, as functions."""
    found = (m["word"] for m in _PIECE.finditer(text) if m["word"] and (calls or not m["use"]))
    return tuple(dict.fromkeys(word.partition(".")[0] for word in found))


@functools.lru_cache(maxsize=256)
def parse(text: str, columns: tuple[str, ...], outside: tuple[str, ...] = ()) -> Formula:
    """Parse a formula over `columns`, and over vectors from `outside` that `.` leaves out."""
    from formulaic.errors import FormulaicError

    names = columns + outside
    try:
        disguised = _PIECE.sub(lambda piece: _disguise(piece, names), text)
        # Any later `~` is Python's "not".
        sides = [side.replace(_SEPARATOR, "~") for side in disguised.split(_SEPARATOR, 1)]
        if len(sides) != 2 or not all(side.strip() for side in sides):
            raise ValueError(
                f"A formula has a response, one `~` and terms, as in 'y ~ a + b'; got {text!r}."
            )
        left = [ast.unparse(node) for node in _responses(sides[0])]
        taken = set(ALIAS.findall(sides[0]))
        others = [f"_regx_{j}_" for j in range(len(columns)) if str(j) not in taken]
        terms, mentioned = expand(sides[1], others, lambda source: _reveal(source, names))
        variables = {source: _variable(source, names) for source in (*left, *mentioned)}
    except (SyntaxError, FormulaicError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else str(error).partition("\n")[0]
        raise ValueError(
            f"Cannot read the formula {text!r}: {_reveal(cause, names).rstrip('.')}. Put names "
            "with spaces or signs between backticks, and arithmetic inside I(...)."
        ) from None
    for source in left:
        if variables[source].columns and [source] in terms:
            raise ValueError(f"{variables[source].name!r} is on both sides of {text!r}.")
    # As R orders them: terms by degree, and a term's variables as they first appear.
    place = {source: j for j, source in enumerate(mentioned)}
    ordered = sorted((sorted(t, key=place.__getitem__) for t in terms if t != ["1"]), key=len)
    sources = (v.source for v in variables.values() if v.source)
    return Formula(
        text=text,
        responses=tuple(variables[source] for source in left),
        terms=tuple(tuple(variables[source] for source in term) for term in ordered),
        intercept=["1"] in terms,
        free=tuple(dict.fromkeys(name for source in sources for name in _free_names(source))),
    )


def _disguise(piece: re.Match[str], names: tuple[str, ...]) -> str:
    """One piece of a formula, with an alias for a column and Python's spelling for R's."""
    if piece["sign"]:
        return {"~": _SEPARATOR, "^": "**", "\n": " "}[piece["sign"]]
    if name := piece["ticked"] or piece["quoted"]:
        if (column := find(name, names)) is None:
            raise ValueError(f"The data has no column {name!r}. {suggestion(name, names)}")
        return f"_regx_{names.index(column)}_"
    if piece["text"]:
        # formulaic's tokeniser would count the brackets and backticks in text as the formula's.
        content = ast.literal_eval(piece["text"])
        return "'" + re.sub(r"\W", lambda sign: f"\\U{ord(sign[0]):08x}", content) + "'"
    if not piece["word"]:
        return piece[0]
    if piece["word"] == "as.factor":
        return piece[0].removeprefix("as.")
    # A name may hold dots, so the longest that is a column wins; what is called is not a column.
    parts = piece["word"].split(".")
    for count in range(len(parts) - bool(piece["use"]), 0, -1):
        name = ".".join(parts[:count])
        if (column := find(name, names)) is not None:
            return f"_regx_{names.index(column)}_{piece[0][len(name) :]}"
    return piece[0]


def _reveal(source: str, names: tuple[str, ...]) -> str:
    def spelled(alias: re.Match[str]) -> str:
        name = names[int(alias[1])]
        return name if name.replace(".", "_").isidentifier() else f"`{name}`"

    return ALIAS.sub(spelled, source)


def _variable(source: str, names: tuple[str, ...]) -> Variable:
    if alias := ALIAS.fullmatch(source):
        name = names[int(alias[1])]
        return Variable(name, (name,))
    ast.parse(source, mode="eval")
    used = {alias[0]: names[int(alias[1])] for alias in ALIAS.finditer(source)}
    return Variable(_reveal(source, names), tuple(used.values()), source, tuple(used))


def _free_names(source: str) -> list[str]:
    nodes = list(ast.walk(ast.parse(source, mode="eval")))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return [node.id for node in names if node.id not in bound and not ALIAS.fullmatch(node.id)]


def _responses(side: str) -> list[ast.expr]:
    """Several responses for `a + b`, `(a, b)` or `cbind(a, b)`; anything else is arithmetic."""

    def summands(node: ast.expr) -> list[ast.expr]:
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            return [*summands(node.left), node.right]
        return [node]

    node = ast.parse(side.strip(), mode="eval").body
    if isinstance(node, ast.Tuple | ast.Set) and node.elts:
        return node.elts
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "cbind" and node.args:
        return [*node.args, *(keyword.value for keyword in node.keywords)]
    parts = summands(node)
    return parts if all(isinstance(part, ast.Name | ast.Call) for part in parts) else [node]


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
