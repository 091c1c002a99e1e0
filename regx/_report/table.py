"""A titled table of text cells, shown as text in a terminal and as HTML in a notebook."""

from __future__ import annotations

import html
import math
from collections.abc import Sequence
from dataclasses import dataclass

MOST_RESPONSES = 8
"""Up to so many named responses are shown one by one. More would not fit on a few screens."""


def number(value: float, digits: int = 5) -> str:
    """Format a number to `digits` significant digits."""
    return "NaN" if math.isnan(value) else f"{value + 0.0:.{digits}g}"


def probability(value: float) -> str:
    """Format a p-value."""
    return "<1e-300" if value < 1e-300 else number(value, 3)


def listing(names: Sequence[str], most: int = 20) -> str:
    """Names in a sentence, cut short if there are many."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def _one_line(text: str) -> str:
    """Spell out control characters, so that a name can neither break a row nor steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of text under a header, with lines of prose above and below."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    notes: Sequence[str] = ()
    labels: int = 1
    """How many leading columns are labels, set flush left."""

    def __repr__(self) -> str:
        grid = [[_one_line(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(map(len, column)) for column in zip(*grid, strict=True)]
        lines = (
            "  ".join(
                cell.ljust(width) if j < self.labels else cell.rjust(width)
                for j, (cell, width) in enumerate(zip(row, widths, strict=True))
            ).rstrip()
            for row in grid
        )
        parts = (_one_line(self.title), "\n".join(lines), "\n".join(map(_one_line, self.notes)))
        return "\n\n".join(part for part in parts if part)

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{"left" if j < self.labels else "right"}">'
                    f"{html.escape(cell)}</{tag}>"
                    for j, cell in enumerate(cells)
                )
            )

        body = "".join(line("td", row) for row in self.rows)
        # The classes keep MathJax from reading the text between two dollar signs as TeX.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{html.escape(self.title)}</b></p>"
            f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, self.notes))}</p></div>"
        )


@dataclass(frozen=True, repr=False)
class Tables:
    """Tables that are shown one after another."""

    parts: Sequence[Table]

    def __repr__(self) -> str:
        return "\n\n\n".join(map(repr, self.parts))

    def _repr_html_(self) -> str:
        return "".join(part._repr_html_() for part in self.parts)
