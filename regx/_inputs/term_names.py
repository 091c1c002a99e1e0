"""Finding a term or a coefficient under the name that was typed, such as I(x^2) for I(x ** 2)."""

from __future__ import annotations

import functools
import re
import unicodedata
from collections.abc import Iterator, Sequence

from .tokens import reveal, to_source, tokenize

_PIECE = re.compile(r"""`[^`]*`|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|.""", re.DOTALL)
_LABEL = re.compile(r"\[.*?\](?![^\s:=+\-*/),;])", re.DOTALL)


def find_term(typed: object, names: Sequence[str]) -> int | None:
    """The position of the one name that `typed` spells. An interaction may be in any order."""
    if typed in names:
        return names.index(typed)
    return _standard_forms(tuple(names)).get(_standard(typed)) if isinstance(typed, str) else None


def term_at(text: str, start: int) -> str:
    """The text from `start` to the first space or arithmetic sign outside all brackets."""
    ends = (j for j, piece in _outside(text, start) if piece.isspace() or piece in "=+-*/),;")
    return text[start : next(ends, len(text))]


def _outside(text: str, start: int = 0) -> Iterator[tuple[int, str]]:
    """The pieces of a name that are outside round brackets, and where each starts."""
    depth = 0
    while start < len(text):
        # A level in square brackets may hold anything, a lone quote or bracket too.
        piece = ((not depth and _LABEL.match(text, start)) or _PIECE.match(text, start))[0]  # type: ignore[index]
        if not depth:
            yield start, piece
        depth += (piece in "({") - (piece in ")}" and depth > 0)
        start += len(piece)


@functools.lru_cache(maxsize=16)
def _standard_forms(names: tuple[str, ...]) -> dict[tuple[str, ...], int | None]:
    positions: dict[tuple[str, ...], int | None] = {}
    for j, form in enumerate(map(_standard, names)):
        positions[form] = None if form in positions else j
    return positions


def _standard(name: str) -> tuple[str, ...]:
    name, parts = unicodedata.normalize("NFC", name), []
    cuts = [j for j, piece in _outside(name) if piece == ":"]
    cuts = [j for j in cuts if "::" not in name[max(j - 1, 0) : j + 2]]
    for start, stop in zip([0, *(j + 1 for j in cuts)], [*cuts, len(name)], strict=True):
        part = name[start:stop].strip()
        label = next((j for j, piece in _outside(part) if j and piece[0] == "["), len(part))
        parts.append(_standard_code(part[:label]) + part[label:])
    return tuple(sorted(parts))


@functools.lru_cache(maxsize=1024)
def _standard_code(code: str) -> str:
    columns = re.findall(r"`([^`]+)`", code)
    try:
        text = reveal(
            to_source(tokenize(code.removeprefix("{").removesuffix("}"), columns)), columns
        )
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # It is a column's own name.
        return code
    return text[1:-1] if re.fullmatch(r"`[^`]+`", text) else text
