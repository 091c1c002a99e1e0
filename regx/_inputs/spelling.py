"""Names and values as error messages quote them."""

from __future__ import annotations

import difflib
from collections.abc import Iterable, Sequence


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
    return f"Did you mean {listing(near)}?" if near else f"There are: {listing(names)}."
