"""What a model keeps of its data, so that it reads new rows as it read the fitted ones."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of
from .._inputs.columns import EVERY_ROW, Column, Kind, RowIndex, recode, to_column
from .._inputs.equality import ComparedByValue
from .._inputs.frames import Frame, index_of, is_frame, is_labelled
from .._inputs.labels import labels_of, positions_in, to_factor
from .._inputs.spelling import listing
from .._stored import stored
from .contrasts import Coding, FactorCoding, NumericCoding
from .evaluate import Expression
from .model_frame import ModelFrame, for_predicting, read_columns
from .model_matrix import Block, TermPart, fill
from .operators import elementwise, to_numbers
from .parse import Variable
from .values import Reach

_CONTENT = {"number": "numbers", "boolean": "numbers", "time": "dates or durations", "text": "text"}


@stored("ColumnType")
class ColumnType(NamedTuple):
    """What a column was when the model was fitted."""

    kind: Kind
    levels: Sequence[Any] = ()
    dtype: str = ""

    @classmethod
    def of(cls, column: Column) -> ColumnType:
        dtype = (column.values if column.original is None else column.original).dtype
        # Three levels of text serve as examples in errors; a factor's coding has them all.
        levels = column.levels[:3] if column.kind == "text" else column.levels
        return cls(column.kind, levels, "" if column.is_coded else _dtype_name(dtype))


def _dtype_name(dtype: Any) -> str:
    is_plain = isinstance(dtype, np.dtype) and dtype.kind in "fiu"
    return f"{dtype.kind}{dtype.itemsize}" if is_plain else str(dtype)


@stored("EffectCoding")
class EffectCoding(NamedTuple):
    """An absorbed effect: the variables that it combines, and its levels in the fitted rows."""

    parts: tuple[Expression, ...]
    levels: Any


@stored("Encoding")
@dataclass(frozen=True, eq=False)
class Encoding(ComparedByValue):
    """Levels, contrasts and transforms' state. Called on a frame, it gives (m, k) predictors."""

    predictors: tuple[Expression, ...]
    responses: tuple[Expression, ...]
    codings: tuple[Coding, ...]
    """One for each predictor."""
    blocks: tuple[Block, ...]
    """One for each term."""
    originals: Mapping[str, ColumnType]
    dtype: np.dtype
    offsets: tuple[Expression, ...] = ()
    """The `offset()` terms, and the column that `offset=` named."""
    effects: tuple[EffectCoding, ...] = ()

    def __call__(self, new: Any) -> Array:
        """One row for each of `new`, all NaN where a value is missing or a term is not finite."""
        given = self._frame(new)
        if given.names == self._plain_columns and (matrix := given.finite_matrix()) is not None:
            return matrix.astype(self.dtype, copy=False)
        frame = self._evaluate(given, self.predictors)
        design = self.design(frame, EVERY_ROW, self.dtype)
        backend = backend_of(design)
        usable = backend.xp.all(backend.xp.isfinite(design), axis=1)
        if isinstance(frame.rows, np.ndarray):
            usable = usable & backend.asarray(frame.rows, design, backend.xp.bool)
        if not isinstance(design, np.ndarray):
            return backend.xp.where(usable[:, None], design, np.nan)
        design[~usable] = np.nan
        return design

    def offset(self, new: Any) -> Array | None:
        """(m,): the sum of the offsets in new rows, NaN where one is missing. None without any."""
        if not self.offsets:
            return None
        return sum_offsets(
            self._evaluate(self._frame(new), self.offsets).named(self.offsets)
        ).values

    def effect_codes(self, new: Any) -> tuple[np.ndarray, ...]:
        """For each effect, (m,) positions among its levels: -1 if the label is missing or new."""
        expressions = [e for effect in self.effects for e in effect.parts]
        values = self._evaluate(self._frame(new), expressions).values
        if any(effect.levels is None for effect in self.effects):
            raise ValueError(
                "The labels of the effects were traced, so new rows cannot be matched."
            )
        return tuple(
            positions_in(levels, [labels_of(values[e.variable].on_host(), "") for e in parts])
            for parts, levels in self.effects
        )

    @property
    def expressions(self) -> tuple[Expression, ...]:
        """The predictors, the responses and the offsets."""
        return self.predictors + self.responses + self.offsets

    @property
    def learned(self) -> dict[str, str]:
        """The variables that other rows would have encoded differently, each with the reason.

        The reason is "levels" (found in the rows, not declared), "state" (such as the mean in
        `center(x)`) or "rows" (the value depends on other rows, as in `lag(x)`).
        """
        factors = (coding for coding in self.codings if isinstance(coding, FactorCoding))
        reasons = {factor.name: "levels" for factor in factors if not factor.declared}
        for expression in self.expressions:
            if expression.reach != Reach.ROW:
                reasons[expression.variable.name] = "rows"
            elif expression.memory:
                reasons[expression.variable.name] = "state"
        return reasons

    def as_fitted(self, columns: Mapping[str, Column]) -> dict[str, Column]:
        """New columns in the form that they had at first."""
        return {name: _like(column, name, self.originals[name]) for name, column in columns.items()}

    def design(self, frame: ModelFrame, rows: RowIndex, dtype: np.dtype) -> Array:
        """The chosen rows of the design."""
        pairs = zip(self.codings, self.predictors, strict=True)
        values = [coding.prepare(frame.values[e.variable], frame.rows) for coding, e in pairs]
        return fill(self.blocks, self.codings, values, rows, frame.total, dtype)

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

    @functools.cached_property
    def _plain_columns(self) -> tuple[str, ...] | None:
        """The columns that are the design as they stand, or None if it needs any work."""
        names = column_names(self.predictors)
        is_sum = self.blocks == tuple((TermPart(j, False),) for j in range(len(self.predictors)))
        is_bare = all(e.variable.source is None for e in self.predictors)
        is_numbers = all(self.originals[name].kind == "number" for name in names)
        is_narrow = all(coding.width(True) == 1 for coding in self.codings)
        return names if is_sum and is_bare and is_numbers and is_narrow else None

    def _evaluate(self, frame: Frame, expressions: Sequence[Expression]) -> ModelFrame:
        return for_predicting(frame, expressions, self.as_fitted(read_columns(frame, expressions)))

    def _frame(self, new: Any) -> Frame:
        """A series is one row if it is indexed by the columns' names, or else the one column."""
        if not is_frame(new) and (names := column_names(self.predictors)):
            index, name = index_of(new), getattr(new, "name", None)
            if index is not None and index.dtype.kind == "O" and names[0] in index:
                new = new.to_dict()
            elif len(names) == 1 and is_labelled(new):
                new = {names[0] if name in (None, "") else name: new}
        return Frame(new, "new")


def column_names(expressions: Sequence[Expression]) -> tuple[str, ...]:
    """The columns that the expressions use, in order of first use."""
    return tuple(dict.fromkeys(name for e in expressions for name in e.columns))


def sum_offsets(offsets: Sequence[tuple[str, Column]]) -> Column:
    total = 0.0
    for name, column in offsets:
        if to_numbers(column, name).ndim > 1:
            raise ValueError(f"The offset {name} must have one number in each row.")
        total = elementwise(np.add, total, column._replace(kind="number", original=None))
    return total  # type: ignore[return-value]


@functools.lru_cache(maxsize=64)
def numeric_encoding(names: tuple[str, ...], columns: tuple[str, ...], dtype: np.dtype) -> Encoding:
    """The encoding that takes columns of numbers as they are."""
    predictors = tuple(Expression(Variable(a, (b,))) for a, b in zip(names, columns, strict=True))
    blocks = tuple((TermPart(j, False),) for j in range(len(names)))
    originals = dict.fromkeys(columns, ColumnType("number"))
    return Encoding(predictors, (), tuple(map(NumericCoding, names)), blocks, originals, dtype)


def _like(column: Column, name: str, original: ColumnType) -> Column:
    """A new column in the form of the original, so that expressions treat the two alike."""
    kind, levels, dtype = original
    if column.is_traced:
        return column
    if kind == "category":
        column = to_factor(column, name)
        ordered = list(dict.fromkeys((*levels, *column.levels)))
        return Column(kind, recode(column.values, column.levels, ordered), ordered)
    if column.kind == "category":
        if kind == "text" or not len(column.levels):
            is_text = all(isinstance(level, str) for level in column.levels)
            return column._replace(kind="text") if is_text else column
        column = to_column(column.levels, name).gather(column.values)
    was, now = _CONTENT[kind], _CONTENT[column.kind]
    if was == now:
        return _with_dtype(column, name, dtype)
    if not column.is_coded and np.isnan(column.on_host().values).all():
        codes = np.full(column.values.shape[0], -1, np.int8)
        return Column(kind, codes) if kind == "text" else column
    was, now = (
        f"{content} ({listing(examples[:3])})" if examples else content
        for content, examples in ((was, levels), (now, column.levels))
    )
    raise ValueError(
        f"Column {name!r} held {was} when the model was fitted, but now holds {now}. Convert it."
    )


def _with_dtype(column: Column, name: str, dtype: str) -> Column:
    """The column in the fitted dtype, if that holds its values exactly.

    That matters to the hour of a time, the text of an integer, and 0.2 as a float32.
    """
    if column.kind == "time" and dtype and _dtype_name(column.original.dtype) != dtype:
        given = column.to_series()
        if dtype.startswith("timedelta") != (given.dtype.kind == "m"):
            raise ValueError(f"Column {name!r} had the dtype {dtype}, but now has {given.dtype}.")
        with contextlib.suppress(TypeError, ValueError):
            converted = to_column(given.astype(dtype), name)
            if np.array_equal(converted.values, column.values, equal_nan=True):
                return converted
    values = column.values
    if column.kind != "number" or type(values) is not np.ndarray or column.original is not None:
        return column
    target = "i8" if dtype.lower().startswith(("i", "u")) else dtype
    if target not in ("i8", "f2", "f4", "f8") or values.dtype == target:
        return column
    gaps = column.gaps()
    filled = values if gaps is None else np.nan_to_num(values, posinf=np.inf, neginf=-np.inf)
    with np.errstate(all="ignore"):
        narrowed = filled.astype(target)
        is_exact = all(np.array_equal(v, filled) for v in (narrowed, narrowed.astype(filled.dtype)))
    return Column("number", narrowed).without(gaps) if is_exact else column
