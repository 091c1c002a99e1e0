"""Linear hypotheses written as text, such as "tv = 0, radio = 2 * news". Nothing is evaluated."""

from __future__ import annotations

import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._backend import Array, backend_of
from . import arrays
from .conversion import beside
from .layout import INTERCEPT
from .spelling import listing, suggestion
from .term_names import find_term, term_at

_NUMBER = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?![\w.])")
_SIGN = re.compile(r"==?|[-+*/(),;\n]")
_SIGNS = re.compile(r"[-+*/(),;=\s]+")
_QUOTED = re.compile(r"`([^`]+)`")
_WORD = re.compile(r"(?:\[[^\]]*\]|(?<=\w)\([^)]*\)|[^\s=+\-*/(),;])+")
# What may follow a name, so that "x" is not read out of "x2", "x:z" or "x[T.b]".
_BOUNDARY = re.compile(r"\s*(?:[-+*/=),;\n]|$)|\s")
# What marks a term of a formula, as opposed to arithmetic on coefficients.
_CODE = re.compile(r"\w\(|\)\[|[!:]")
_DEEPEST = 50
_LONGEST_LABEL = 60

Token = str | int | float
"""A sign, the position of a coefficient, or a number."""
_Index = dict[int, dict[str, list[tuple[int, str]]]]
"""The coefficients' positions and names, by the length of their `_bare` form and by that form."""


def parse(text: str, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Read equations about the coefficients as Lβ = value.

    Equations are separated by commas, semicolons or line breaks. `a = b = 0` is two equations,
    and a bare `a` means `a = 0`. Names are written as they are printed, or between backticks.

    Returns
    -------
    L : (q, p) array
    value : (q,) array

    Examples
    --------
    >>> parse("tv = 1, radio = 2 * news", ["tv", "radio", "news"])
    (array([[ 1.,  0.,  0.],
           [ 0.,  1., -2.]]), array([1., 0.]))
    """
    with np.errstate(all="ignore"):
        rows = np.array(_Equations(text, tuple(names)).equations())
    if not np.isfinite(rows).all():
        raise ValueError(f"The hypothesis {text!r} divides by zero or holds too large a number.")
    if not rows[:, :-1].any(axis=1).all():
        raise ValueError(f"An equation in the hypothesis {text!r} involves no coefficient.")
    return rows[:, :-1] + 0.0, 0.0 - rows[:, -1]


class _Equations:
    """Recursive descent. A linear form is its p multipliers followed by its constant."""

    def __init__(self, text: str, names: tuple[str, ...]) -> None:
        self.text = text
        self.size = len(names) + 1
        self.pending = _tokens(unicodedata.normalize("NFC", text), names)[::-1]

    def equations(self) -> list[np.ndarray]:
        rows: list[np.ndarray] = []
        while self.pending:
            if self.take(",", ";", "\n"):
                continue
            bracketed = self.is_bracketed() and self.take("(")
            sides = [self.sum(0)]
            while self.take("=", "=="):
                sides.append(self.sum(0))
            if bracketed:
                self.close()
            if self.pending and self.pending[-1] not in (",", ";", "\n"):
                raise self.fault("a sign such as `*`, `+`, `=` or `,` is missing or misplaced")
            rows += [left - right for left, right in itertools.pairwise(sides)] or sides
        if not rows:
            raise self.fault("it is empty")
        return rows

    def sum(self, depth: int) -> np.ndarray:
        total = self.product(depth)
        while sign := self.take("+", "-"):
            total = total + self.product(depth) * (1 if sign == "+" else -1)
        return total

    def product(self, depth: int) -> np.ndarray:
        left = self.atom(depth)
        while sign := self.take("*", "/"):
            right = self.atom(depth)
            if sign == "*" and not left[:-1].any():
                left, right = right, left
            if right[:-1].any():
                raise self.fault("it must be linear, and an interaction is named with `:`")
            left = left * right[-1] if sign == "*" else left / right[-1]
        return left

    def atom(self, depth: int) -> np.ndarray:
        if depth > _DEEPEST:
            raise self.fault("it is nested too deeply")
        if sign := self.take("+", "-"):
            return self.atom(depth + 1) * (1 if sign == "+" else -1)
        if self.take("("):
            inner = self.sum(depth + 1)
            self.close()
            return inner
        if not self.pending or isinstance(token := self.pending.pop(), str):
            raise self.fault("a name or a number is missing")
        form = np.zeros(self.size)
        if isinstance(token, int):
            form[token] = 1
            return form
        form[-1] = token
        # "2 news" is a product, as in car.
        if self.pending and isinstance(self.pending[-1], int):
            self.pending.append("*")
        return form

    def is_bracketed(self) -> bool:
        """Whether the next equation is written as "(a = b)", as statsmodels allows."""
        ends = ("=", "==", ",", ";", "\n")
        left = list(itertools.takewhile(lambda token: token not in ends, reversed(self.pending)))
        return left.count("(") > left.count(")")

    def close(self) -> None:
        if not self.take(")"):
            raise self.fault("a `)` is missing")

    def take(self, *signs: str) -> Token | None:
        return self.pending.pop() if self.pending and self.pending[-1] in signs else None

    def fault(self, cause: str) -> ValueError:
        return ValueError(
            f"Cannot read the hypothesis {self.text!r}: {cause}. Write it like 'a = 0, b = 2 * c'."
        )


def _tokens(text: str, names: tuple[str, ...]) -> list[Token]:
    tokens: list[Token] = []
    at, depth, index = 0, 0, _index(names)
    while at < len(text):
        # After a name or a number, a sign is a sign even if some name begins with it.
        follows = bool(tokens) and (tokens[-1] == ")" or not isinstance(tokens[-1], str))
        is_sign = follows and _SIGNS.match(text, at)
        end, found = (at, []) if is_sign else _name_at(text, at, index)
        typed = "" if is_sign or depth > _DEEPEST else term_at(text, at)
        if len(typed) > end - at and _CODE.search(typed):
            position = find_term(typed, names)
            end, found = (end, found) if position is None else (at + len(typed), [position])
        number = _NUMBER.match(text, at)
        if number and number.end() >= end:
            if number.end() == end and "`" not in text:
                raise ValueError(
                    f"In the hypothesis {text!r}, {number[0]} is both a number and a name. "
                    f"Write the name as `{number[0]}`."
                )
            tokens.append(float(number[0]))
            end = number.end()
        elif len(found) > 1:
            raise ValueError(
                f"{text[at:end]!r} could be any of {listing([names[j] for j in found])}. "
                "Rename the columns, or give the hypothesis as a matrix."
            )
        elif found:
            tokens.append(found[0])
        elif sign := _SIGN.match(text, at):
            tokens.append(sign[0])
            end, depth = sign.end(), depth + (sign[0] == "(") - (sign[0] == ")")
        elif text[at].isspace():
            end = at + 1
        else:
            match = _QUOTED.match(text, at) or _WORD.match(text, at)
            word = match[0].strip("`") if match else text[at:]
            raise ValueError(
                f"The hypothesis names {word!r}, which is not a coefficient. "
                f"{suggestion(word, names)}"
            )
        at = end
    return tokens


def _name_at(text: str, at: int, index: _Index) -> tuple[int, list[int]]:
    """Where the longest name that starts here ends, and the coefficients that it may mean."""
    best = (at, False)
    found: list[int] = []
    ahead = _bare(text[at : at + 4 * max(index, default=0) + 64])
    candidates = (entry for size, keys in index.items() for entry in keys.get(ahead[:size], ()))
    for position, name in sorted(candidates):
        end = _end_of(name, text, at)
        if end is not None and _BOUNDARY.match(text, end):
            rank = (end, text[at:end] in (name, f"`{name}`"))
            if rank > best:
                best, found = rank, []
            if rank == best:
                found.append(position)
    return best[0], found


def _bare(text: str) -> str:
    """Text without what may differ between the spellings of a name."""
    return text.replace(" ", "").replace("`", "").replace("^", "**").replace('"', "'")


@functools.lru_cache(maxsize=32)
def _index(names: tuple[str, ...]) -> _Index:
    index: _Index = {}
    listed = [(j, unicodedata.normalize("NFC", name)) for j, name in enumerate(names) if name]
    if INTERCEPT in names and "(Intercept)" not in names:
        listed.append((names.index(INTERCEPT), "(Intercept)"))
    for position, name in listed:
        key = _bare(name)
        index.setdefault(len(key), {}).setdefault(key, []).append((position, name))
    return index


def _end_of(name: str, text: str, at: int) -> int | None:
    """Where the name ends, if it is written here."""
    if text.startswith(f"`{name}`", at):
        return at + len(name) + 2
    if text.startswith(name, at) and not _SIGNS.fullmatch(name):
        return at + len(name)
    if not re.search(r"\w[(:]", name):
        return None
    # A term is printed in a standard form: I(x^2) as I(x ** 2), and "a" as 'a'.
    pieces, loose = re.findall(r"\*\*|\w+|[^\s`]", name), {"**": r"(?:\*\*|\^)", "'": "['\"]"}
    pattern = "`?" + r"[ `]*".join(loose.get(p, re.escape(p)) for p in pieces) + "`?"
    return match.end() if (match := re.compile(pattern).match(text, at)) else None


def restrictions(
    hypothesis: Any, value: Any, names: tuple[str, ...], like: Array, what: str = "hypothesis"
) -> tuple[Array, Array]:
    """A hypothesis in text or as a matrix, as L (..., q, p) and its right side (..., q)."""
    texts = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
    written = None
    if texts and all(isinstance(text, str) for text in texts):
        hypothesis, written = parse("\n".join(texts), names)
    L = beside(hypothesis, what, like, constant=True)
    value = beside(value, "value", like, constant=True)
    L, value = arrays.arrange_hypothesis(L, value, len(names), like.shape, what)
    return L, value if written is None else value + beside(written, "value", like, constant=True)


def _written(row: np.ndarray, constant: float, names: tuple[str, ...]) -> str:
    """A linear form as text."""
    parts = [
        (row[j], f"{abs(row[j]):g} * ".removeprefix("1 * ") + names[j]) for j in row.nonzero()[0]
    ]
    parts += [(constant, f"{abs(constant):g}")] * bool(constant)
    text = "".join(f" {'-' if factor < 0 else '+'} {part}" for factor, part in parts)
    return ("-" + text[3:] if text.startswith(" -") else text[3:]) or "0"


def labels_of_rows(given: Any, L: Array, names: tuple[str, ...]) -> tuple[str, ...]:
    """A name for each row of the `restrictions`: its text as it was typed, or as it reads."""
    backend, q = backend_of(L), L.shape[-2]
    texts = list(given) if isinstance(given, list | tuple) else [given]
    if all(isinstance(text, str) for text in texts):
        if len(texts) == q and not any("=" in text for text in texts):
            return tuple(text.strip() for text in texts)
        rows, constants = parse("\n".join(texts), names)
    elif backend.is_concrete(L) and math.prod(L.shape[:-2]) == 1:
        rows, constants = backend.to_numpy(L).reshape(q, -1), np.zeros(q)
    else:
        return tuple(f"c{j + 1}" for j in range(q))
    labels = (
        _written(row, -constant, names) for row, constant in zip(rows, constants, strict=True)
    )
    return tuple(
        text if len(text) <= _LONGEST_LABEL else f"c{j + 1}" for j, text in enumerate(labels)
    )
