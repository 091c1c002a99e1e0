"""The model matrix: how each term is coded, the names of its columns, and their values."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._inputs.arrays import MOST_COLUMNS
from .._inputs.columns import EVERY_ROW, Column, Kind, RowIndex, recode, size_of, to_labels
from .._inputs.frames import Frame, index_of, is_frame, is_labelled
from .._inputs.layout import Term
from .._inputs.spelling import listing
from .._stored import stored
from .contrasts import Coding, FactorCoding, NumericCoding, find_factor, with_contrasts
from .evaluate import Expression
from .model_frame import ModelFrame, for_predicting
from .parse import Formula, Variable

# A fit holds the design and at most one working copy of it, and a few k × k matrices.
_COPIES, _SQUARES = 2, 4
# Bytes that any machine can spare, so that small fits need not ask the system.
_TRIFLE = 2**27


@stored("TermPart")
class TermPart(NamedTuple):
    """One variable in one term."""

    variable: int
    full: bool
    """Whether a factor has a column for each level, rather than contrasts."""


Block = tuple[TermPart, ...]


def plan(
    terms: Sequence[Sequence[int]], codings: Sequence[Coding], intercept: bool
) -> tuple[Block, ...]:
    """Choose each factor's coding in each term by R's rule.

    A factor gets contrasts where the rest of the term lies within an earlier term. Without an
    intercept, the first factor gets a column for each level.
    """
    blocks = []
    earlier: list[set[int]] = [set()]
    lacks_constant = not intercept
    for term in terms:
        parts = []
        for variable in term:
            full = False
            if isinstance(codings[variable], FactorCoding):
                rest = set(term) - {variable}
                full = lacks_constant or not any(rest <= other for other in earlier)
                lacks_constant = False
            parts.append(TermPart(variable, full))
        blocks.append(tuple(parts))
        earlier.append(set(term))
    return tuple(blocks)


def width(block: Block, codings: Sequence[Coding]) -> int:
    return math.prod(codings[variable].width(full) for variable, full in block)


def describe(
    blocks: Sequence[Block], codings: Sequence[Coding]
) -> tuple[tuple[str, ...], tuple[Term, ...]]:
    """The names of the columns, and the terms that they belong to."""
    names: list[str] = []
    terms = []
    for block in blocks:
        start = len(names)
        labels = [codings[variable].labels(full) for variable, full in block]
        names += map(":".join, _combinations(labels))
        factors = [codings[variable].name for variable, _ in block]
        terms.append(Term(":".join(factors), tuple(range(start, len(names))), frozenset(factors)))
    return tuple(names), tuple(terms)


def fill(
    blocks: Sequence[Block],
    codings: Sequence[Coding],
    values: Sequence[np.ndarray],
    rows: RowIndex,
    count: int,
    dtype: np.dtype,
) -> np.ndarray:
    """The (n, k) design of the chosen rows among `count`, written once, a column at a time."""
    size = size_of(rows, count)
    refuse_oversized(blocks, codings, size, dtype)
    design = np.empty((sum(width(block, codings) for block in blocks), size), dtype)
    targets = iter(design)
    with np.errstate(all="ignore"):
        for block in blocks:
            parts = [(codings[v], values[v][rows], full) for v, full in block]
            for choice in _combinations([range(c.width(full)) for c, _, full in parts]):
                first, *others = (
                    coding.column(x, j, full)
                    for (coding, x, full), j in zip(parts, choice, strict=True)
                )
                target = next(targets)
                target[...] = first
                for other in others:
                    target *= other
    return design.T


def refuse_oversized(
    blocks: Sequence[Block], codings: Sequence[Coding], rows: int, dtype: np.dtype
) -> None:
    """Raise, naming the widest term, if the fit would need too many columns or too much memory."""
    widths = [width(block, codings) for block in blocks]
    columns = sum(widths)
    needed = (_COPIES * rows + _SQUARES * min(rows, columns)) * columns * dtype.itemsize
    size = (
        f"A design of {rows:,} rows and {columns:,} columns needs {needed / 1e9:,.1f} GB of memory"
    )
    if sum(count for count in widths if count > 1) > MOST_COLUMNS:
        limit = f"a fit takes at most {MOST_COLUMNS:,} columns."
    elif needed > _TRIFLE and needed > (free := _free_memory()):
        limit = f"{free / 1e9:,.1f} GB are free. ols_stream can fit it in chunks."
    else:
        return
    widest = ":".join(codings[part.variable].name for part in blocks[int(np.argmax(widths))])
    cause = (
        f" The term {widest!r} alone has {max(widths):,} columns: leave it out if it is an ID, "
        "or merge its levels."
    )
    raise ValueError(f"{size}, and {limit}{cause if max(widths) > 1 else ''}")


def _free_memory() -> int:
    import psutil

    return psutil.virtual_memory().available


def _combinations(options: Sequence[Sequence]) -> Iterator[tuple]:
    """Every choice of one from each, the first varying fastest, as in R."""
    return (choice[::-1] for choice in itertools.product(*reversed(options)))


_CONTENT = {"number": "numbers", "boolean": "numbers", "time": "dates or durations", "text": "text"}


@stored("Encoding")
@dataclass(frozen=True, eq=False)
class Encoding:
    """Levels, contrasts and transforms' state. Called on a frame, it gives (m, k) predictors."""

    predictors: tuple[Expression, ...]
    responses: tuple[Expression, ...]
    codings: tuple[Coding, ...]
    """One for each predictor."""
    blocks: tuple[Block, ...]
    """One for each term."""
    originals: Mapping[str, tuple[Kind, Sequence[Any]]]
    """The kind and levels of each column when the model was fitted."""
    dtype: np.dtype

    def __call__(self, new: Any) -> np.ndarray:
        """One row for each of `new`, all NaN where a value is missing or a term is not finite."""
        table = Frame(self._as_frame(new), "new")
        columns = self.read(table, self.predictors)
        sample = for_predicting(self.predictors, columns, table.rows)
        design = self.design(sample, EVERY_ROW, self.dtype)
        usable = np.isfinite(design).all(axis=1)
        if isinstance(sample.rows, np.ndarray):
            usable &= sample.rows
        design[~usable] = np.nan
        return design

    def __eq__(self, other: object) -> bool:
        """Equal encodings let fits of one model share a pytree structure and compiled code."""
        return isinstance(other, Encoding) and same(vars(self), vars(other))

    def __hash__(self) -> int:
        return hash(self.blocks)

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The predictors, and then the responses."""
        return self.predictors + self.responses

    @property
    def learned(self) -> dict[str, str]:
        """The variables that other rows would have encoded differently, each with the reason.

        The reason is "levels" (found in the rows, not declared), "state" (such as the mean in
        `center(x)`) or "rows" (the value depends on other rows, as in `lag(x)`).
        """
        factors = (coding for coding in self.codings if isinstance(coding, FactorCoding))
        reasons = {factor.name: "levels" for factor in factors if not factor.declared}
        for expression in self.expressions:
            if expression.uses_neighbours or not expression.portable:
                reasons[expression.variable.name] = "rows"
            elif expression.memory:
                reasons[expression.variable.name] = "state"
        return reasons

    def read(self, table: Frame, expressions: Sequence[Expression]) -> dict[str, Column]:
        """The columns that the expressions use, in the form that they had at first."""
        columns = read_columns(table, expressions)
        return {name: _like(c, name, *self.originals[name]) for name, c in columns.items()}

    def design(self, sample: ModelFrame, rows: RowIndex, dtype: np.dtype) -> np.ndarray:
        """The chosen rows of the design. The predictors come first among the sample's values."""
        pairs = zip(self.codings, sample.values, strict=False)
        values = [coding.prepare(column, sample.rows) for coding, column in pairs]
        return fill(self.blocks, self.codings, values, rows, sample.total, dtype)

    def of_terms(self, terms: Sequence[int]) -> Encoding:
        """An encoding of these terms alone, so that new data may lack the other variables."""
        blocks = [self.blocks[term] for term in terms]
        used = sorted({part.variable for block in blocks for part in block})
        place = {variable: j for j, variable in enumerate(used)}
        return replace(
            self,
            predictors=tuple(self.predictors[j] for j in used),
            codings=tuple(self.codings[j] for j in used),
            blocks=tuple(tuple(p._replace(variable=place[p.variable]) for p in b) for b in blocks),
        )

    def _as_frame(self, new: Any) -> Any:
        """A series is one row if it is indexed by the columns' names, or else the one column."""
        names = column_names(self.predictors)
        if is_frame(new) or not names:
            return new
        if (index := index_of(new)) is not None and index.dtype.kind == "O" and names[0] in index:
            return new.to_dict()
        if len(names) == 1 and is_labelled(new):
            name = getattr(new, "name", None)
            return {names[0] if name in (None, "") else name: new}
        return new


def column_names(expressions: Sequence[Expression]) -> tuple[str, ...]:
    """The columns that the expressions use, in order of first use."""
    return tuple(dict.fromkeys(name for e in expressions for name in e.variable.columns))


def read_columns(table: Frame, expressions: Sequence[Expression]) -> dict[str, Column]:
    return {name: table.column(name) for name in column_names(expressions)}


def learn_codings(
    formula: Formula, sample: ModelFrame, *, keep_levels: bool, dtype: np.dtype
) -> tuple[tuple[Coding, ...], tuple[Block, ...]]:
    """How each predictor is coded, given its values, and the blocks that the terms make."""
    predictors = formula.predictors
    codings: list[Coding] = []
    for variable, column in zip(predictors, sample.values, strict=False):
        # In a formula a boolean is a factor, as in R; in a plain X it is a column of 0 and 1.
        if column.is_coded or (column.kind == "boolean" and formula.text):
            codings.append(find_factor(variable.name, column, sample.rows, keep_levels=keep_levels))
        else:
            codings.append(NumericCoding(variable.name, *column.values.shape[1:]))
    position = {variable: j for j, variable in enumerate(predictors)}
    terms = [[position[variable] for variable in term] for term in formula.terms]
    blocks = plan(terms, codings, formula.intercept)
    # Before any matrix of contrasts or list of names, which for an ID are themselves too large.
    refuse_oversized(blocks, codings, size_of(sample.rows, sample.total), dtype)
    for j, (coding, column) in enumerate(zip(codings, sample.values, strict=False)):
        if isinstance(coding, FactorCoding) and column.contrasts is not None:
            codings[j] = with_contrasts(coding, column.contrasts)
    return tuple(codings), blocks


@functools.lru_cache(maxsize=64)
def numeric_encoding(names: tuple[str, ...], columns: tuple[str, ...], dtype: np.dtype) -> Encoding:
    """The encoding that takes columns of numbers as they are."""
    predictors = tuple(Expression(Variable(a, (b,))) for a, b in zip(names, columns, strict=True))
    blocks = tuple((TermPart(j, False),) for j in range(len(names)))
    originals: dict[str, Any] = dict.fromkeys(columns, ("number", ()))
    return Encoding(predictors, (), tuple(map(NumericCoding, names)), blocks, originals, dtype)


def _like(column: Column, name: str, kind: Kind, levels: Sequence[Any]) -> Column:
    """A new column in the form of the original, so that expressions treat the two alike."""
    if kind == "category":
        column = to_labels(column)
        ordered = list(dict.fromkeys((*levels, *column.levels)))
        return Column(kind, recode(column.values, column.levels, ordered), ordered)
    if column.kind == "category":
        is_text = kind == "text" and all(isinstance(level, str) for level in column.levels)
        return column._replace(kind="text") if is_text else column
    was, now = _CONTENT[kind], _CONTENT[column.kind]
    if was == now or (not column.is_coded and np.isnan(column.values).all()):
        return column
    was, now = (
        f"{content} ({listing(examples, 3)})" if examples else content
        for content, examples in ((was, levels), (now, column.levels))
    )
    raise ValueError(
        f"Column {name!r} held {was} when the model was fitted, but now holds {now}. Convert it."
    )


def same(a: Any, b: Any) -> bool:
    """Equality of nested records that hold arrays. What cannot be compared is taken to differ."""
    if a is b or type(a) is not type(b):
        return a is b
    if isinstance(a, Expression):
        return same(vars(a), vars(b))
    if isinstance(a, dict):
        return same(list(a.items()), list(b.items()))
    if isinstance(a, tuple | list):
        return len(a) == len(b) and all(map(same, a, b))
    if isinstance(a, np.ndarray):
        return np.array_equal(a, b)
    return (np.isscalar(a) or not hasattr(a, "__array__")) and bool(a == b)
