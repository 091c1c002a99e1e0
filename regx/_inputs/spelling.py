"""Looking names up, and quoting them in errors."""

from __future__ import annotations

import difflib
import unicodedata
from collections.abc import Iterable, Sequence


def find(name: str, names: Sequence[str]) -> str | None:
    """The entry of `names` that is `name`, however its accents are encoded."""
    if name in names:
        return name
    wanted = unicodedata.normalize("NFC", name)
    return next((n for n in names if unicodedata.normalize("NFC", n) == wanted), None)


def listing(items: Sequence[object], most: int = 8) -> str:
    """The first few items, quoted, and a count of the rest."""
    shown = ", ".join(repr(item) for item in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def suggestion(word: str, names: Iterable[str]) -> str:
    """A sentence with the names nearest to a word that is none of them."""
    names = list(names)
    folded = [name.casefold() for name in names]
    close = difflib.get_close_matches(word.casefold(), folded)
    near = [
        name
        for name, lower in zip(names, folded, strict=True)
        if lower in close or lower.startswith(word.casefold())
    ]
    return (
        f"Did you mean {listing(near)}?" if near else f"The names are: {listing(names) or 'none'}."
    )
