"""The notation of a formula, expanded into responses and terms in R's order."""

from __future__ import annotations

import ast
import functools
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .._inputs.tokens import (
    ALIAS,
    COMPARISONS,
    LOGIC,
    Brackets,
    Token,
    has_sign,
    is_sign,
    reveal,
    split,
    to_source,
    tokenize,
)
from .._stored import stored

# The triangle of a fit with more columns than this would by itself take 80 GB.
_MOST_TERMS = 100_000
_OPERATORS = frozenset({"+", "-", "*", "/", ":", "**", "%in%", "~"})

Terms = dict[frozenset[str], None]
"""An ordered set of terms, each the sources of its variables."""


@stored("Variable")
class Variable(NamedTuple):
    """A column, or an expression in columns, such as `log(price)`."""

    name: str
    columns: tuple[str, ...]
    source: str | None = None
    """Python code in which `aliases` stand for `columns`. None for a column by itself."""
    aliases: tuple[str, ...] = ()


Product = tuple[Variable, ...]


class Formula(NamedTuple):
    """A parsed formula. Each term is the product of its variables."""

    text: str | None
    """None for a plain X."""
    responses: tuple[Variable, ...]
    terms: tuple[Product, ...]
    intercept: bool
    offsets: tuple[Variable, ...] = ()
    effects: tuple[Product, ...] = ()
    """The effects after `|`."""
    n_endog: int = 0
    """How many of the terms are endogenous. They come last."""
    instruments: tuple[Product, ...] = ()
    free: tuple[str, ...] = ()
    """The names in it that are not columns: functions and constants."""

    @classmethod
    def of_columns(cls, names: Sequence[str], columns: Sequence[str], intercept: bool) -> Formula:
        """The model of a plain X, in which each of the columns is a term under one of the names."""
        terms = tuple((Variable(a, (b,)),) for a, b in zip(names, columns, strict=True))
        return cls(None, (), terms, intercept)

    @property
    def variables(self) -> tuple[Variable, ...]:
        """All its variables but the absorbed effects."""
        return variables_of((self.responses, *self.terms, self.offsets, *self.instruments))


def variables_of(terms: Iterable[Product]) -> tuple[Variable, ...]:
    return tuple(dict.fromkeys(itertools.chain.from_iterable(terms)))


@functools.lru_cache(maxsize=256)
def parse(text: str, columns: tuple[str, ...], outside: tuple[str, ...] = ()) -> Formula:
    """Parse a formula over `columns`, and over vectors from `outside` that `.` leaves out."""
    names = columns + outside
    try:
        return _FormulaParser(text, names, len(columns)).formula()
    except SyntaxError as error:
        raise ValueError(
            f"Cannot read the formula {text!r}: {reveal(error.msg, names).rstrip('.')}. Put names "
            "with spaces or signs between backticks, and arithmetic inside I(...)."
        ) from None
    except (RecursionError, MemoryError):
        raise ValueError(
            "The formula is nested too deeply to read. Compute its longest expression as a column."
        ) from None


class _FormulaParser:
    """Recursive descent. From loosest to tightest: `+ -`, `* /`, `%in%`, `:`, `^`."""

    def __init__(self, text: str, names: tuple[str, ...], width: int) -> None:
        self.text, self.names, self.width = text, names, width
        self.intercept = True
        self.variables: dict[str, Variable] = {}
        """By their sources, in order of first mention."""
        self.offsets: list[Variable] = []
        self.taken: set[str] = set()
        """The aliases of the columns that `.` leaves out."""
        self.endog: Terms = {}
        self.instruments: Terms = {}

    def formula(self) -> Formula:
        tokens = tokenize(self.text, self.names)
        at = tokens.index("~") if "~" in tokens else 0
        if not 0 < at < len(tokens) - 1:
            raise ValueError(
                "A formula has a response, one `~` and terms, as in 'y ~ a + b'; got "
                f"{self.text!r}."
            )
        left = _responses(tokens[:at])
        right, *bars = split(tokens[at + 1 :], "|")
        if len(bars) > 1 or (bars and has_sign(bars[0], "~")):
            raise ValueError(
                "A formula has one `|`, before the absorbed effects. Instruments go in square "
                "brackets, as in 'y ~ w + [x ~ z] | firm + year'."
            )
        effects = [split(effect, ("**", ":")) for bar in bars for effect in split(bar, "+")]
        effect_sources = [tuple(map(self.effect, parts)) for parts in effects if parts != [["0"]]]
        iv_parts = [part for part in split(right, "+-") if _is_iv_part(part)]
        others = [*left, *itertools.chain(*effect_sources), str(iv_parts)]
        self.taken = set(ALIAS.findall(" ".join(others)))
        if has_sign(right, COMPARISONS) and not (bars or has_sign(right, _OPERATORS)):
            right = [Brackets("(", right)]
        terms = self.sum(right, top=True)
        if twice := [t for t in self.endog if t in terms or t in self.instruments]:
            raise ValueError(
                f"{self.spelled(twice[0])} is endogenous, so it cannot also be an ordinary term "
                "or an instrument. Write it only before the `~` in the square brackets."
            )
        instruments = {term: None for term in self.instruments if term not in terms}
        exogenous, endogenous, excluded = map(self.ordered, (terms, self.endog, instruments))
        responses = tuple(map(self.variable, left))
        for response in responses:
            if response.columns and (response,) in exogenous + endogenous + excluded:
                raise ValueError(f"{response.name!r} is on both sides of {self.text!r}.")
        absorbed = {frozenset(e): tuple(map(self.variable, e)) for e in effect_sources}
        sources = [v.source for v in (*self.variables.values(), *self.offsets) if v.source]
        return Formula(
            text=self.text,
            responses=responses,
            terms=exogenous + endogenous,
            intercept=self.intercept,
            offsets=tuple(dict.fromkeys(self.offsets)),
            effects=tuple(absorbed.values()),
            n_endog=len(endogenous),
            instruments=excluded,
            free=tuple(dict.fromkeys(name for source in sources for name in _free_names(source))),
        )

    def ordered(self, terms: Terms) -> tuple[Product, ...]:
        """As R orders them: terms by degree, and a term's variables as they first appear."""
        place = {source: j for j, source in enumerate(self.variables)}
        sources = (sorted(term, key=place.__getitem__) for term in sorted(terms, key=len))
        return tuple(tuple(map(self.variables.__getitem__, term)) for term in sources)

    def variable(self, source: str) -> Variable:
        if source not in self.variables:
            self.variables[source] = _variable(source, self.names)
        return self.variables[source]

    def spelled(self, term: frozenset[str], sign: str = ":") -> str:
        return sign.join(reveal(source, self.names) for source in self.variables if source in term)

    def effect(self, tokens: list[Token]) -> str:
        if not tokens or has_sign(tokens, _OPERATORS | {"."}) or _is_literal(tokens[0]):
            raise ValueError(
                f"After `|`, list the effects with `+`, and combine them with `^`, as in "
                f"'y ~ x | firm + state^year'; got {self.text!r}."
            )
        if any(isinstance(token, Brackets) and token.opening == "[" for token in tokens[:2]):
            raise ValueError(
                "Square brackets cannot follow `|`. Instruments go before it, and a slope for each "
                "level is an ordinary term, as in C(firm):x."
            )
        return to_source(tokens)

    def sum(self, tokens: list[Token], *, top: bool = False) -> Terms:
        if has_sign(tokens, COMPARISONS | LOGIC - {"!"}):
            raise SyntaxError("a comparison beside other terms needs brackets, as in x + (k == 1)")
        terms: Terms = {}
        signs = ["+", *(token for token in tokens if is_sign(token, "+-"))]
        parts, adds = split(tokens, "+-"), True
        for j, (sign, part) in enumerate(zip(signs, parts, strict=True)):
            adds ^= sign == "-"
            if not part and j < len(parts) - 1:
                continue
            if "!" in part and j < len(parts) - 1:
                raise SyntaxError("in R, `!` negates all that follows it; write (!flag) + x")
            if part in (["0"], ["1"]):
                if not top and (part == ["0"] or not adds):
                    raise ValueError("In a formula, write `0 +` or `- 1` outside all brackets.")
                self.intercept = adds == (part == ["1"])
            elif top and adds and _is_iv_part(part):
                self.iv_part(part[0])
            elif adds and part[:1] == ["offset"] and len(part) == 2 and top:
                self.offsets.append(_variable(to_source(part), self.names))
            elif adds:
                terms |= self.product(part)
            else:
                for term in self.product(part):
                    terms.pop(term, None)
            adds = True
        return terms

    def iv_part(self, brackets: Token) -> None:
        sides = split(brackets.tokens, "~") if isinstance(brackets, Brackets) else []
        if len(sides) != 2 or not all(sides):
            raise SyntaxError("square brackets hold endogenous terms, `~` and instruments")
        self.endog |= self.sum(sides[0])
        self.instruments |= self.sum(sides[1])

    def product(self, tokens: list[Token]) -> Terms:
        first, *rest = map(self.nesting, split(tokens, ("*", "/")))
        for sign, right in zip((t for t in tokens if is_sign(t, ("*", "/"))), rest, strict=True):
            if sign == "*":
                first = first | right | self.crossed(first, right, "*")
            else:
                first = first | self.crossed(_merged(first), right, "/")
        return first

    def nesting(self, tokens: list[Token]) -> Terms:
        _, *outer = runs = split(tokens, ("%in%",))
        if len(outer) == 1 and outer[0] not in ([], ["."]) and not ALIAS.search(str(outer)):
            # Nothing can be nested in constants, so this is a condition: g %in% c("a", "b").
            return self.atom([Brackets("{", [Brackets("(", tokens)])])
        parts = map(self.interaction, runs)
        return functools.reduce(lambda a, b: self.crossed(a, _merged(b), "%in%"), parts)

    def interaction(self, tokens: list[Token]) -> Terms:
        if "!" in tokens[:-1] and has_sign(tokens[tokens.index("!") :], _OPERATORS):
            raise SyntaxError("in R, `!` negates all that follows it; write (!flag):x")
        parts = map(self.power, split(tokens, ":"))
        return functools.reduce(lambda a, b: self.crossed(a, b, ":"), parts)

    def power(self, tokens: list[Token]) -> Terms:
        base, *exponents = split(tokens, ("**",))
        terms = crossed = self.atom(base)
        if not exponents:
            return terms
        if len(terms) == 1:
            raise self.not_a_power(terms, reveal(to_source(exponents[0]), self.names))
        order = to_source(exponents[0])
        if len(exponents) > 1 or not order.isdecimal() or not int(order):
            raise SyntaxError("the order of interactions after `^` must be a positive integer")
        orders = range(1, min(int(order), len(terms)) + 1)
        distinct = len(frozenset().union(*terms))
        _check_count(min(2**distinct, sum(math.comb(len(terms), j) for j in orders)))
        for _ in orders[1:]:
            crossed = dict.fromkeys(left | right for left in terms for right in crossed)
        return crossed

    def crossed(self, left: Terms, right: Terms, sign: str) -> Terms:
        if not left or not right:
            raise SyntaxError(f"`{sign}` has no terms on one side")
        if len(left) == 1 and left == right and sign in "*:":
            raise self.not_a_power(left, "2")
        _check_count(len(left) * len(right))
        return dict.fromkeys(a | b for a in left for b in right)

    def not_a_power(self, terms: Terms, power: str) -> ValueError:
        (term,) = terms
        name = self.spelled(term, "*")
        return ValueError(
            f"In a formula, {name} crossed with itself is just {name}. "
            f"For a power, write I({name if len(term) == 1 else f'({name})'}**{power})."
        )

    def atom(self, tokens: list[Token]) -> Terms:
        if not tokens:
            raise SyntaxError("a term is missing beside a sign")
        first = tokens[0]
        if tokens == ["."]:
            sources = [f"_regx_{j}_" for j in range(self.width) if str(j) not in self.taken]
        elif _is_literal(first):
            raise SyntaxError(f"a term holds a number or text, {first}")
        elif first == "offset" and len(tokens) == 2:
            raise SyntaxError("offset(...) must be added by itself, outside all brackets")
        elif isinstance(first, str) or len(tokens) > 1:
            sources = [to_source(tokens)]
        elif first.opening == "[":
            raise SyntaxError("[x ~ z] must be added by itself, outside all other brackets")
        elif first.opening == "{" or _is_logical(first.tokens):
            sources = [to_source(first.tokens)]
        else:
            return self.sum(first.tokens)
        for source in sources:
            self.variable(source)
        return dict.fromkeys(frozenset([source]) for source in sources)


def _is_logical(tokens: list[Token]) -> bool:
    """Whether round brackets hold a condition, and not terms."""
    if "|" in tokens and tokens[0] in ("0", "1") and not has_sign(tokens, COMPARISONS):
        raise ValueError(
            "regx does not fit random effects such as (1 | g). For fixed effects, write "
            "'y ~ x | g'."
        )
    return has_sign(tokens, COMPARISONS | LOGIC - {"!"})


def _is_literal(token: Token) -> bool:
    return isinstance(token, str) and re.match(r"""\.?\d|["']""", token) is not None


def _is_iv_part(tokens: list[Token]) -> bool:
    return len(tokens) == 1 and isinstance(tokens[0], Brackets) and tokens[0].opening == "["


def _merged(terms: Terms) -> Terms:
    """The one term that has all the variables of these."""
    return {frozenset().union(*terms): None} if terms else {}


def _check_count(count: int) -> None:
    if count > _MOST_TERMS:
        raise ValueError(f"The formula has more than {_MOST_TERMS:,} terms. Cross fewer variables.")


def _variable(source: str, names: Sequence[str]) -> Variable:
    if alias := ALIAS.fullmatch(source):
        name = names[int(alias[1])]
        return Variable(name, (name,))
    used = {alias[0]: names[int(alias[1])] for alias in ALIAS.finditer(source)}
    name, node = reveal(source, names), ast.parse(source, mode="eval").body
    name = f"({name})" if is_condition(node) else name
    return Variable(name, tuple(used.values()), source, tuple(used))


def is_condition(node: ast.expr) -> bool:
    """Whether an expression is a comparison or logic. Its name is then put in brackets."""
    is_logic = isinstance(getattr(node, "op", None), ast.Not | ast.BitAnd | ast.BitOr)
    return is_logic or isinstance(node, ast.Compare)


def _free_names(source: str) -> list[str]:
    nodes = list(ast.walk(ast.parse(source, mode="eval")))
    names = [node for node in nodes if isinstance(node, ast.Name)]
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return [node.id for node in names if node.id not in bound and not ALIAS.fullmatch(node.id)]


def _responses(tokens: list[Token]) -> list[str]:
    """Several responses for `a + b`, `(a, b)` or `cbind(a, b)`; anything else is arithmetic."""
    parts = split(tokens, "+")
    if len(parts) > 1 and all(parts):
        sources = list(map(to_source, parts))
        if all(isinstance(ast.parse(s, mode="eval").body, ast.Name | ast.Call) for s in sources):
            return sources
    node = ast.parse(to_source(tokens), mode="eval").body
    listed = [node]
    if isinstance(node, ast.Tuple | ast.Set) and node.elts:
        listed = node.elts
    elif isinstance(node, ast.Call) and ast.unparse(node.func) == "cbind" and node.args:
        listed = [*node.args, *(keyword.value for keyword in node.keywords)]
    return list(map(ast.unparse, listed))
