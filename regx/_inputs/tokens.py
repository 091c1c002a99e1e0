"""The text of a formula as tokens, and its expressions, with R's spellings, as Python code.

A column becomes an alias before anything is parsed, so that no column's name is ever code.
"""

from __future__ import annotations

import ast
import functools
import itertools
import keyword
import re
from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from .spelling import find, suggestion

ALIAS = re.compile(r"_regx_(\d+)_")
DOT, COLONS = "_dot_", "_colons_"
"""What stands in Python code for the signs in R's names `is.na` and `splines::ns`."""
COMPARISONS = frozenset({"<", ">", "<=", ">=", "==", "!="})
LOGIC = frozenset({"&", "|", "&&", "||", "!"})

_NAME = r"[^\W\d][\w\u0300-\u036f]*"
_TEXT = r"""(?:\b[rR])?(?:"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
_TOKEN = re.compile(
    rf"""`(?P<ticked>[^`]+)`
    | Q\(\s*(?P<quote>["'])(?P<quoted>.+?)(?P=quote)\s*\)
    | {_TEXT} | (?P<comment>\#[^\n]*)
    | (?P<number>(?:\d[\d_]*\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)L?
    | (?P<package>(?:base|stats|splines|dplyr|{_NAME}(?=::{_NAME}(?:\.\w+)*\())::)?
      (?P<word>{_NAME}(?:\.\w+)*)(?=(?P<use>\s*(?:\(|=(?!=)))?)
    | (?<=[)\]}}`'"])(?P<attribute>(?:\.{_NAME})+)
    | %in% | %% | %/% | \*\* | // | [<>=!]= | && | \|\| | \S""",
    re.VERBOSE,
)
_R_NAME = re.compile(
    r"(?:is|as)\.\w+|na\.rm|Boundary\.knots|how\.many|length\.out|include\.lowest|dig\.lab"
)
R_CONTRASTS = ("treatment", "sum", "helmert", "poly", "SAS")
_R_SIGNS = {"%%": "%", "%/%": "//", "%in%": "in"}
_SEPARATORS = frozenset({",", "=", ":", *keyword.kwlist} - {"True", "False", "None"})
_BINARY = frozenset({"+", "-", "*", "/", "//", "%", "@", *COMPARISONS, *_R_SIGNS})
_CLOSING = {"(": ")", "[": "]", "{": "}"}
_LONGEST_CHAIN = 50
"""Python's parser and `ast` recurse once for each operator in a sum, so longer ones are grouped."""


class Brackets(NamedTuple):
    """The tokens between a pair of brackets."""

    opening: str
    tokens: list[Token]


Token = str | Brackets


@functools.lru_cache(maxsize=256)
def words(text: str, *, calls: bool = False) -> tuple[str, ...]:
    """The names that a formula may use as variables and, with `calls`, as functions."""
    found = (m for m in _TOKEN.finditer(text) if m["word"])
    # `x.clip(...)` calls a method of a variable.
    used = (m["word"] for m in found if calls or not m["use"] or "." in m["word"])
    return tuple(dict.fromkeys(word.partition(".")[0] for word in used))


def tokenize(text: str, names: Sequence[str]) -> list[Token]:
    """The tokens of a formula, with an alias for each of the `names`."""
    positions = {name: j for j, name in reversed(list(enumerate(names)))}

    def alias(name: str) -> str | None:
        found = name if name in positions or name.isascii() else find(name, names)
        return f"_regx_{positions[found]}_" if found in positions else None

    stack = [Brackets("", [])]
    for match in _TOKEN.finditer(text):
        token, tokens = match[0], stack[-1].tokens
        if name := match["ticked"] or match["quoted"]:
            if (column := alias(name)) is None:
                raise ValueError(f"The data has no column {name!r}. {suggestion(name, names)}")
            tokens.append(column)
        elif match["word"]:
            # In C(g, sum), the second argument is R's contr.sum.
            in_c = len(stack) > 1 and stack[-2].tokens[-2:-1] == ["C"]
            is_argument = len(tokens) > 1 and tokens[-1] in (",", "=") and not match["use"]
            is_contrast = token in R_CONTRASTS and in_c and is_argument
            tokens.append(f"contr.{token}" if is_contrast else _word(match, alias))
        elif token in _CLOSING:
            stack.append(Brackets(token, []))
            tokens.append(stack[-1])
        elif token in _CLOSING.values():
            if _CLOSING.get(stack.pop().opening) != token:
                raise SyntaxError(f"`{token}` closes no bracket")
        elif not match["comment"]:
            tokens.append(match["number"] or ("**" if token == "^" else token))
    if len(stack) > 1:
        raise SyntaxError(f"`{stack[-1].opening}` is never closed")
    return stack[0].tokens


def _word(match: re.Match[str], alias: Callable[[str], str | None]) -> str:
    word = "factor" if match["word"] == "as.factor" else match["word"]
    if not match["package"]:
        # A name may hold dots, so the longest that is a column wins; what is called is no column.
        parts = word.split(".")
        for count in range(len(parts) - bool(match["use"]), 0, -1):
            if column := alias(name := ".".join(parts[:count])):
                return column + word[len(name) :]
    word = word.replace(".", DOT) if _R_NAME.fullmatch(word) else word
    return (match["package"] or "").replace("::", COLONS) + word


def reveal(source: str, names: Sequence[str]) -> str:
    """Python code as the formula spells it."""

    def spelled(match: re.Match[str]) -> str:
        if match[1] is None:
            return {DOT: ".", COLONS: "::", "not ": "!"}.get(match[0], match[0])
        return quoted(names[int(match[1])])

    return re.sub(
        rf"{ALIAS.pattern}|{_TEXT}|{DOT}|{COLONS}|(?<!is )\bnot (?!in\b)", spelled, source
    )


def quoted(name: str) -> str:
    """A column's name, between backticks if a formula needs them."""
    return name if name.replace(".", "_").isidentifier() else f"`{name}`"


def split(tokens: Sequence[Token], signs: Container[str]) -> list[list[Token]]:
    """The runs of tokens between the `signs` that are outside all brackets."""
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if is_sign(token, signs):
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def is_sign(token: Token, signs: Container[str]) -> bool:
    return isinstance(token, str) and token in signs


def has_sign(tokens: Iterable[Token], signs: Container[str]) -> bool:
    return any(is_sign(token, signs) for token in tokens)


def to_source(tokens: Sequence[Token]) -> str:
    """An expression as Python code in its standard form."""
    return ast.unparse(ast.parse(_code(tokens, "("), mode="eval"))


def _code(tokens: Sequence[Token], opening: str) -> str:
    """Python code for the tokens inside a bracket."""
    flat = [
        t if isinstance(t, str) else t.opening + _code(t.tokens, t.opening) + _CLOSING[t.opening]
        for t in tokens
    ]
    if opening == "(" and "lambda" not in flat:
        flat = _ranges(flat)
    runs = itertools.groupby(flat, _SEPARATORS.__contains__)
    return " ".join(" ".join(run) if apart else _logic(list(run)) for apart, run in runs)


def _ranges(flat: list[str]) -> list[str]:
    """R's `1:3`."""
    for j in range(len(flat) - 2, 0, -1):
        if flat[j : j + 1] == [":"] and flat[j - 1].isdecimal() and flat[j + 1].isdecimal():
            before = flat[j - 3] if j > 2 else ","
            start = j - 1 - (j > 1 and flat[j - 2] == "-" and before in (",", "=", *_BINARY))
            if "**" in flat[max(start - 1, 0) : j + 3]:
                raise SyntaxError("in R, `^` binds more tightly than `:`; write (1:3)^2")
            flat[start : j + 2] = [f"seq({''.join(flat[start:j])}, {flat[j + 1]})"]
    return flat


def _logic(flat: list[str]) -> str:
    """In R, comparisons bind more tightly than `!`, `&` and `|`. In Python, the last two win."""
    for sign in "|&":
        if len(parts := split(flat, (sign, 2 * sign))) > 1:
            return _chain([f"({_logic(list(map(str, part)))})" for part in parts], sign)
    if "!" in flat:
        j = flat.index("!")
        flat = [*flat[:j], f"(not {_logic(flat[j + 1 :])})"]
    return _arithmetic(_special_operators(flat))


def _special_operators(flat: list[str]) -> list[str]:
    """R's `%%`, `%/%` and `%in%`, which bind more tightly than `*`, and less than a sign."""

    def is_operator(j: int) -> bool:
        unary = flat[j] in ("+", "-") and (j == 0 or flat[j - 1] in _BINARY or flat[j - 1] == "**")
        return flat[j] in _BINARY and not unary

    while at := next((j for j, token in enumerate(flat) if token in _R_SIGNS), 0):
        start = next((j + 1 for j in range(at - 1, -1, -1) if is_operator(j)), 0)
        stop = next((j for j in range(at + 1, len(flat)) if is_operator(j)), len(flat))
        inner = " ".join([*flat[start:at], _R_SIGNS[flat[at]], *flat[at + 1 : stop]])
        flat[start:stop] = [f"({inner})"]
    return flat


def _arithmetic(flat: list[str]) -> str:
    if len(flat) <= 2 * _LONGEST_CHAIN:
        return " ".join(flat)
    follows_value = [j > 0 and flat[j - 1] not in (*_BINARY, "**") for j in range(len(flat))]
    for signs in (COMPARISONS, ("+", "-"), ("*", "/")):
        cuts = [j for j, token in enumerate(flat) if token in signs and follows_value[j]]
        if not cuts:
            continue
        bounds = zip([0, *(j + 1 for j in cuts)], [*cuts, len(flat)], strict=True)
        first, *rest = (_arithmetic(flat[start:stop]) for start, stop in bounds)
        parts = [first, *(f"{flat[j]} {part}" for j, part in zip(cuts, rest, strict=True))]
        if len(parts) <= _LONGEST_CHAIN or "%" in flat or "//" in flat:
            return " ".join(parts)
        sign, unit = ("+", "0") if "+" in signs else ("*", "1")
        starts = range(0, len(parts), _LONGEST_CHAIN)
        groups = (" ".join([unit] * bool(j) + parts[j : j + _LONGEST_CHAIN]) for j in starts)
        return _chain([f"({group})" for group in groups], sign)
    return " ".join(flat)


def _chain(parts: list[str], sign: str) -> str:
    """The parts joined by an associative operator."""
    while len(parts) > _LONGEST_CHAIN:
        starts = range(0, len(parts), _LONGEST_CHAIN)
        parts = [f"({f' {sign} '.join(parts[j : j + _LONGEST_CHAIN])})" for j in starts]
    return f" {sign} ".join(parts)
