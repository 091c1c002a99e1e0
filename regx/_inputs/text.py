"""Telling text that names categories from numbers, dates and IDs that arrived as text."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence

from .columns import Column
from .spelling import listing
from .tokens import quoted

_DIGITS = r"(?:\d[\d.,'’\s]*|[.,]\d+)(?:[eE][-+]?\d+)?"
_AMOUNT = rf"[\s'(=+\-−–$€£¥₹]*{_DIGITS}[\s)%\-$€£¥₹]*"
_NUMBER = re.compile(_AMOUNT)
_MEASURE = re.compile(rf"(?:[A-Z]{{3}}\s)?[<>≤≥]?{_AMOUNT}(?:[^\W\d_]|[°/]){{0,6}}\s*")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\s*(?:\d{{1,4}}[-/. ](?:\d\d?|{_MONTH})[-/. ]|{_MONTH} \d\d?,? )\d{{2,4}}(?:[T ].*)?",
    re.IGNORECASE,
)
# Up to this many values such as "3 months" are doses or grades. More are measurements or IDs.
_MANY_LEVELS = 20
# Levels examined, spread evenly over all of them, so that a million IDs are refused at once.
_SAMPLE = 500
# Looking for misspellings among more levels than this would take longer than the fit.
_MOST_WORDS = 10_000
# pandas reads these as missing, and polars and Arrow leave them as text.
_MISSING_MARKS = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null"})
# Control characters, soft hyphens, marks of zero width or direction, and the byte-order mark.
_INVISIBLE = re.compile(r"[\x00-\x08\x0e-\x1b\x7f\xad\u200b-\u200f\u2060\ufeff]")


def refuse_disguised(column: Column, name: str) -> None:
    """Raise if most of a text column's values are numbers or dates."""
    if column.kind != "text":
        return
    levels = column.levels
    sample = [v for v in levels[:: 1 + len(levels) // _SAMPLE] if v.strip() not in _MISSING_MARKS]
    number = _MEASURE if len(levels) > _MANY_LEVELS else _NUMBER
    for pattern, content in ((_DATE, "dates"), (number, "numbers")):
        if 2 * sum(pattern.fullmatch(level) is not None for level in sample) <= len(sample):
            continue
        culprits = [level for level in levels[: 100 * _SAMPLE] if not _is_float(level)]
        odd = [level for level in culprits if not pattern.fullmatch(level)] or culprits
        because = f"because of {listing(odd, 3)}" if odd else f"such as {listing(levels[:3])}"
        raise ValueError(
            f"Column {name!r} holds {content} as text, {because}. Convert it to {content} (when "
            "loading, name the marks for missing values and for decimals). If its "
            f"{len(levels):,} values are categories, {_as_factor(name)}."
        )


def refuse_ids(name: str, levels: Sequence[str], rows: int) -> None:
    """Raise if a text column, with these `levels` in `rows` rows, never repeats a value."""
    if len(levels) == rows > _MANY_LEVELS:
        raise ValueError(
            f"Column {name!r} has a different value in each of its {rows:,} rows, like an ID, so "
            "as a factor it would fit every row exactly. Leave it out of the model."
        )


def doubts(name: str, levels: Sequence[str]) -> list[str]:
    """Warnings of levels that may be gaps or misspellings. Too many levels are IDs, not words."""
    remedy = f"{_as_factor(name)} to silence this warning"
    messages = [
        f"Column {name!r} has the level {mark!r}, which often marks a missing value. It was kept "
        f"as a level. If it is missing, name that mark when loading; if not, {remedy}."
        for mark in sorted(_MISSING_MARKS.intersection(levels))[:1]
    ]
    seen: dict[str, str] = {}
    for level in levels if len(levels) <= _MOST_WORDS else ():
        if (twin := seen.setdefault(_as_read(level), level)) != level:
            messages.append(
                f"Column {name!r} has the levels {twin!a} and {level!a}, which differ only in "
                "case, spaces, a full stop or encoding. They were kept apart. If they are the "
                f"same, make them one; if not, {remedy}."
            )
            break
    return messages


def _as_read(level: str) -> str:
    """A level without what a reader would overlook."""
    visible = unicodedata.normalize("NFKC", _INVISIBLE.sub("", level))
    return " ".join(visible.casefold().split()).removesuffix(".")


def _as_factor(name: str) -> str:
    return f"give the column a categorical dtype or write C({quoted(name)})"


def _is_float(text: str) -> bool:
    """Whether a file reader would take it. Python also allows padding and any script's digits."""
    try:
        float(text)
    except ValueError:
        return False
    return text.isascii() and text == text.strip()
