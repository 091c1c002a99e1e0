"""A titled table of text cells, as plain text, HTML, Markdown or LaTeX.

Cells hold plain text, and each format escapes them, so a name is never read as markup.
"""

from __future__ import annotations

import html
import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

MOST_RESPONSES = 8
"""Up to so many named responses are shown one by one. More would not fit on a few screens."""

# pdfLaTeX has these only in mathematics.
_SYMBOLS = (  # noqa: SIM905
    "α alpha β beta γ gamma δ delta ε varepsilon ζ zeta η eta θ theta ι iota κ kappa λ lambda "
    "μ mu ν nu ξ xi π pi ρ rho σ sigma τ tau υ upsilon φ varphi χ chi ψ psi ω omega Γ Gamma "
    "Δ Delta Θ Theta Λ Lambda Ξ Xi Π Pi Σ Sigma Φ Phi Ψ Psi Ω Omega ≤ leq ≥ geq ≠ neq ∞ infty"
).split()
_LATEX = str.maketrans(
    {c: f"\\{c}" for c in "&%$#_{}"}
    | {c: f"$\\{name}$" for c, name in zip(_SYMBOLS[::2], _SYMBOLS[1::2], strict=True)}
    | {c: f"$_{digit}$" for digit, c in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    # At the start of a row these would be read as options of the line break before it.
    | {c: f"{{{c}}}" for c in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        "'": r"\textquotesingle{}",
        '"': r"\texttt{\char34}",
    }
)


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


def has_few_responses(batch: tuple[int, ...], responses: Sequence[str]) -> bool:
    """Whether a batch consists of named responses, few enough to be shown one by one."""
    return tuple(batch) == (len(responses),) and 0 < len(responses) <= MOST_RESPONSES


def _one_line(text: str) -> str:
    """Spell out control characters, so that a name can neither break a row nor steer a terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _width(text: str) -> int:
    """The columns that `text` takes in a terminal: a Chinese character two, an accent none."""
    if text.isascii():
        return len(text)
    shown = (c for c in text if not unicodedata.combining(c))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in shown)


def _markdown(text: str) -> str:
    # Not every dialect of Markdown reads a backslash before "<" as an escape.
    text = html.escape(_one_line(text), quote=False)
    return re.sub(r"[\\`*_\[\]|~^$#]", r"\\\g<0>", text)


def _markdown_paragraph(text: str) -> str:
    """As `_markdown`, for text at the start of a line, where "-" or "1." would begin a list."""
    return re.sub(r"^(\d*)([-+.)])(?=[ -]|$)", r"\1\\\2", _markdown(text.strip()))


def _latex(text: str) -> str:
    text = re.sub(r"([-,])(?=\1)", r"\1{}", _one_line(text).translate(_LATEX))  # No ligatures.
    return re.sub(r"(?<![^ (])-(?=\d)", "$-$", text)


@dataclass(frozen=True, repr=False)
class Table:
    """Rows of text under a header, with lines of prose above and below.

    It prints as text and shows as HTML in a notebook.
    """

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    notes: Sequence[str] = ()
    labels: int = 1
    """How many leading columns are labels, set flush left."""
    rules: Sequence[int] = ()
    """The positions of the rows that have a line above them. Markdown has no such lines."""

    def to_html(self) -> str:
        """The table as a fragment of HTML."""

        def line(tag: str, cells: Sequence[str], ruled: bool = False) -> str:
            rule = ";border-top:1px solid" if ruled else ""
            return "<tr>{}</tr>".format(
                "".join(
                    f'<{tag} style="text-align:{"left" if j < self.labels else "right"}{rule}">'
                    f"{html.escape(cell)}</{tag}>"
                    for j, cell in enumerate(cells)
                )
            )

        body = "".join(line("td", row, i in self.rules) for i, row in enumerate(self.rows))
        # The classes keep MathJax from reading the text between two dollar signs as TeX.
        return (
            '<div class="tex2jax_ignore mathjax_ignore">'
            f"<p><b>{html.escape(self.title)}</b></p>"
            f"<table><thead>{line('th', self.header)}</thead><tbody>{body}</tbody></table>"
            f"<p>{'<br>'.join(map(html.escape, self.notes))}</p></div>"
        )

    def to_markdown(self) -> str:
        """The table in GitHub's Markdown, with the title and each note as a paragraph."""
        header, *rows = self._padded(_markdown, least=3)
        dashes = ["-" * (_width(cell) - 1) for cell in header]
        rule = [f":{d}" if j < self.labels else f"{d}:" for j, d in enumerate(dashes)]
        body = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
        title = self.title and f"**{_markdown(self.title.strip())}**"
        return _paragraphs(title, body, *map(_markdown_paragraph, self.notes))

    def to_latex(self) -> str:
        """The table as a LaTeX ``tabular``, between its title and notes. It needs no package."""
        header, *rows = (" & ".join(row) + r" \\" for row in self._padded(_latex))
        sides = "".join("l" if j < self.labels else "r" for j in range(len(self.header)))
        lines = [rf"\begin{{tabular}}{{{sides}}}", r"\hline", header]
        for i, row in enumerate(rows):
            lines += [r"\hline", row] if i == 0 or i in self.rules else [row]
        body = "\n".join([*lines, r"\hline", r"\end{tabular}"])
        notes = (rf"{{\footnotesize {_latex(note)}}}" for note in self.notes if note)
        return _paragraphs(self.title and rf"\textbf{{{_latex(self.title)}}}", body, *notes)

    def __repr__(self) -> str:
        header, *rows = map("  ".join, self._padded(_one_line))
        lines = [header]
        for i, row in enumerate(rows):
            lines += ["-" * _width(header), row] if i in self.rules else [row]
        body, notes = "\n".join(map(str.rstrip, lines)), "\n".join(map(_one_line, self.notes))
        return _paragraphs(_one_line(self.title), body, notes)

    def _repr_html_(self) -> str:
        return self.to_html()

    def _padded(self, escape: Callable[[str], str], least: int = 0) -> list[list[str]]:
        """The header and the rows, escaped, with the cells of a column padded to one width."""
        grid = [[escape(cell) for cell in row] for row in (self.header, *self.rows)]
        widths = [max(least, *map(_width, column)) for column in zip(*grid, strict=True)]

        def pad(j: int, cell: str) -> str:
            space = " " * (widths[j] - _width(cell))
            return cell + space if j < self.labels else space + cell

        return [[pad(j, cell) for j, cell in enumerate(row)] for row in grid]


def _paragraphs(*parts: str) -> str:
    return "\n\n".join(part for part in parts if part)


@dataclass(frozen=True, repr=False)
class Tables:
    """Tables that are shown one after another."""

    parts: Sequence[Table]

    def to_html(self) -> str:
        """The tables as a fragment of HTML."""
        return "".join(part.to_html() for part in self.parts)

    def to_markdown(self) -> str:
        """The tables in GitHub's Markdown."""
        return _paragraphs(*(part.to_markdown() for part in self.parts))

    def to_latex(self) -> str:
        """The tables in LaTeX."""
        return _paragraphs(*(part.to_latex() for part in self.parts))

    def __repr__(self) -> str:
        return "\n\n\n".join(map(repr, self.parts))

    def _repr_html_(self) -> str:
        return self.to_html()


class ShownAsTable:
    """A result that prints as a table, or in one line if it is traced or too large for that."""

    def _table(self) -> Table | None:
        raise NotImplementedError

    def _in_brief(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(table) if (table := self._table()) else self._in_brief()

    def _repr_html_(self) -> str | None:
        return table.to_html() if (table := self._table()) else None
