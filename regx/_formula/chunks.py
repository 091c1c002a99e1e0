"""Reading data a chunk at a time, so that a column means the same in every chunk."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from .._inputs import arrays
from .._inputs.conversion import to_floats
from .._inputs.equality import same
from .._inputs.frames import is_labelled
from .._inputs.layout import Layout
from .._solve.types import Rows
from .._stored import stored
from .arguments import gather
from .contrasts import LevelError
from .design import parse_with_scope, read, read_chunk
from .encoding import Encoding
from .evaluate import Expression
from .frame_data import FrameData
from .model_frame import NoCompleteRows, for_fitting, read_columns
from .parse import Formula
from .scope import mentioned
from .values import Reach

_ALLOWED = ("offset",)
"""The parts of a formula that chunks can have."""
_DECLARE_LEVELS = (
    "To read chunks, list every level in the formula, as in C(g, levels=['a', 'b']), or give the "
    "column a categorical dtype that has them all."
)
_REMEDIES = {
    "state": (
        "learns from the data, and would mean something different in each chunk. Give it fixed "
        "numbers, as in I((x - 50) / 10), poly(x, 2, raw=True) or "
        "bs(x, knots=[2, 5], lower_bound=0, upper_bound=10)."
    ),
    "rows": "depends on other rows, which may be in another chunk. Make it a column of the data.",
}


class Chunk(NamedTuple):
    """The usable rows of one chunk, if it has any."""

    rows: Rows | None
    layout: Layout | None
    removed: int = 0
    """The number of a frame's rows that were incomplete."""
    kept: np.ndarray | None = None
    """A mask over a frame's rows, or None if all were kept."""
    messages: tuple[str, ...] = ()
    """Warnings about a frame's text."""
    template: Any = None
    """An empty array of the library in which the rows were given, unless that is NumPy."""


@stored("Reader")
@dataclasses.dataclass(frozen=True)
class Reader:
    """The options of `ols` that say how to read data, in a form that pickles."""

    formula: str | None
    intercept: bool
    missing: str | None
    names: tuple[str, ...] | None
    module: str | None
    device: Any
    context: Mapping[str, Any]

    def read(
        self, layout: Layout | None, X: Any, y: Any, weights: Any, cluster: Any = None
    ) -> Chunk:
        """Read X and y, or the formula's frame X, into the `layout` of earlier chunks."""
        if self.formula is not None:
            X, y = self.formula, X
        if self.formula is None and not (is_labelled(X) or is_labelled(y)):
            return self._read_arrays(layout, X, y, weights)
        frame = gather(X, y).frame
        if not (count := frame.rows):
            return Chunk(None, layout)
        if self.formula is None and layout is not None:
            _check_width(len(frame.names), len(layout.terms))
        try:
            data = self._read_frame(layout, X, y, weights=weights, extra={"cluster": cluster})
        except NoCompleteRows as error:
            for e in error.expressions:  # Later rows would need these, incomplete as they are.
                if e.reach != Reach.ROW or (e.memory and e.sees_every_row):
                    raise _unchunkable(e.variable.name, "rows") from None
            return Chunk(None, layout, count)
        except LevelError as error:
            raise ValueError(f"{error} {_DECLARE_LEVELS}") from None
        if not data.X.shape[0]:
            return Chunk(None, data.layout, data.n_dropped, data.kept)
        rows, template = self._arrange(data.X, data.y, data.weights, data.offset)
        if self.missing == "drop" and data.y.ndim > 1:
            rows = arrays.drop_incomplete(rows)
        return Chunk(rows, data.layout, data.n_dropped, data.kept, data.messages, template)

    def _read_frame(self, layout: Layout | None, X: Any, y: Any, **options: Any) -> FrameData:
        options["missing"] = self.missing
        if layout is None:
            return self.learn(X, y, chunked=True, **options)
        learned = layout.encode.learned if isinstance(layout.encode, Encoding) else {}
        _refuse_other_rows(learned)
        data = read_chunk(layout, X, y, **options)
        if "state" in learned.values():
            _check_state(data, X, y)
        return data

    def without_context(self) -> Reader:
        """The reader for later chunks, whose layout holds what it needs of the context."""
        return dataclasses.replace(self, context={})

    def learn(self, X: Any, y: Any, **options: Any) -> FrameData:
        """`read`, with the names and variables that this reader holds."""
        options |= {"intercept": self.intercept, "names": self.names, "context": self.context}
        return read(X, y, allow=_ALLOWED, **options)

    def _read_arrays(self, layout: Layout | None, X: Any, y: Any, weights: Any) -> Chunk:
        if np.shape(X)[-2:][:1] == (0,) and 0 in np.shape(y):
            return Chunk(None, layout)
        rows, template = self._arrange(X, y, weights)
        k = rows.X.shape[-1]
        if layout is None:
            layout = arrays.plain_layout(k, self.names, self.intercept)
        _check_width(k, len(layout.names))
        rows = arrays.drop_incomplete(rows) if self.missing == "drop" else rows
        return Chunk(rows, layout, template=template)

    def _arrange(self, X: Any, y: Any, weights: Any, offset: Any = None) -> tuple[Rows, Any]:
        given = {"weights": weights, "offset": offset}
        inputs = {"X": X, "y": y} | {name: v for name, v in given.items() if v is not None}
        xp = None if self.module is None else importlib.import_module(self.module)
        (X, *vectors), template = to_floats(inputs, xp, self.device)
        if X.ndim > 1 and X.shape[-1] > arrays.MOST_COLUMNS:
            arrays.check_width(X)
        # One row of a column is not a batch of one.
        vectors = [v[:, 0] if v.shape == (1, 1) else v for v in vectors]
        return arrays.arrange(**dict(zip(inputs, (X, *vectors), strict=True))), template


def reader(
    formula: Any,
    context: Mapping[str, Any],
    *,
    intercept: bool,
    missing: str | None,
    names: Iterable[str] | None,
    xp: Any,
    device: Any,
) -> Reader:
    """Check the options. Of the caller's `context`, only what the formula mentions is kept."""
    arrays.choice(intercept, "intercept", (True, False))
    arrays.choice(missing, "missing", (None, "raise", "drop"))
    if not isinstance(formula, str | None):
        raise TypeError(f"`formula` must be text such as 'y ~ x'; received {formula!r}.")
    if xp is not None:
        to_floats({"X": [0.0]}, xp, device)  # Refuses a wrong module or device before any data.
    labels = None if names is None else arrays.listed_names(names)
    scope = mentioned(formula or "", context)
    return Reader(formula, bool(intercept), missing, labels, xp and xp.__name__, device, scope)


@contextlib.contextmanager
def numbered(what: str, number: int) -> Iterator[None]:
    """Say which chunk an error in the data belongs to."""
    kinds = (ValueError, TypeError, OverflowError)
    try:
        yield
    except kinds as error:
        kind = next(kind for kind in kinds if isinstance(error, kind))
        raise kind(f"{what} {number} (counting from 0): {error}") from error


def _check_width(now: int, first: int) -> None:
    if now != first:
        raise ValueError(f"X has {now} columns, but had {first} at first. Give it the same ones.")


def _unchunkable(name: str, reason: str) -> ValueError:
    return ValueError(f"The term {name} {_REMEDIES[reason]}")


def _refuse_other_rows(learned: Mapping[str, str]) -> None:
    for name, reason in learned.items():
        if reason == "rows":
            raise _unchunkable(name, reason)


def _check_state(data: FrameData, X: Any, y: Any) -> None:
    """Refuse a transform that would learn something else from this chunk than from the first.

    The chunk is also taken twice over: a sum that is the same in each chunk is not the whole's.
    """
    frame, encoding = gather(X, y).frame, data.layout.encode
    for first in encoding.expressions:
        every = first.sees_every_row or data.kept is None
        rows = np.arange(frame.rows) if every else np.flatnonzero(data.kept)  # type: ignore[arg-type]
        if not first.memory or not len(rows):
            continue
        columns = encoding.as_fitted(read_columns(frame, [first]))
        for chosen in (rows, np.repeat(rows, 2)):
            fresh = Expression(first.variable, first.scope)
            with contextlib.suppress(ValueError):  # Too few rows to learn from leave it empty.
                taken = {name: column.take(chosen) for name, column in columns.items()}
                fresh.evaluate(taken, None, len(chosen), learning=True)
            if not same(fresh.memory, first.memory):
                raise _unchunkable(first.variable.name, "state")


def check_alike(a: Layout, b: Layout) -> None:
    """Refuse layouts that were found separately, unless their columns mean the same."""
    if a is b:
        return
    if (a.formula, a.intercept, a.responses) != (b.formula, b.intercept, b.responses):
        raise ValueError("The models differ in their formula, their intercept or their responses.")
    if isinstance(a.encode, Encoding) and isinstance(b.encode, Encoding):
        for mine, theirs in zip(a.encode.codings, b.encode.codings, strict=False):
            if mine.name == theirs.name and not same(mine, theirs):
                raise ValueError(f"The levels of {mine.name!r} differ. {_DECLARE_LEVELS}")
        _refuse_other_rows(a.encode.learned | b.encode.learned)
        for first, second in zip(a.encode.expressions, b.encode.expressions, strict=False):
            if not same(first.memory, second.memory):
                raise _unchunkable(first.variable.name, "state")
    if a.names != b.names:
        raise ValueError(f"The columns differ: {list(a.names)} against {list(b.names)}.")


_LEADING_ROWS = 64
"""Enough for an expression to show whether it depends on other rows."""


class LevelSample(NamedTuple):
    """Complete rows of a pandas frame or series, or None if it has none."""

    rows: Any
    has_factors: bool


def sample_levels(reader: Reader, X: Any, y: Any = None, weights: Any = None) -> LevelSample:
    """The leading complete rows of X, and the first and last that have each level."""
    if reader.formula is None:
        given = gather(X, np.zeros(len(X)) if y is None else y, weights)
        scope: dict[str, Any] = {}
        formula = Formula.of_columns(given.frame.names, given.frame.names, reader.intercept)
    else:
        given = gather(reader.formula, X, weights)
        formula, scope = parse_with_scope(given, reader.formula, reader.context, _ALLOWED)
    if not len(X):
        return LevelSample(None, False)
    expressions = [Expression(variable, scope) for variable in formula.variables]
    columns = read_columns(given.frame, expressions)
    try:
        found = for_fitting(
            given, expressions, columns, formula.responses, reader.missing, learning=True
        )
    except NoCompleteRows:
        return LevelSample(None, False)
    complete = np.arange(len(X))[found.rows]
    factors = [column.values[complete] for column in found.values.values() if column.is_coded]
    chosen = [complete[:_LEADING_ROWS]]
    for codes in factors:
        for order in (slice(None), slice(None, None, -1)):
            first = np.unique(codes[order], return_index=True)[1]
            # More levels than this are refused, so the rest need not be sent.
            chosen.append(complete[order][first[: arrays.MOST_COLUMNS + 2]])
    return LevelSample(X.iloc[np.unique(np.concatenate(chosen))], bool(factors))


def join_samples(reader: Reader, a: LevelSample, b: LevelSample) -> LevelSample:
    """The sample of two partitions together."""
    import pandas

    if a.rows is None or b.rows is None:
        return b if a.rows is None else a
    return sample_levels(reader, pandas.concat([a.rows, b.rows]))


def layout_of(reader: Reader, sample: LevelSample, y: Any) -> Layout:
    """The layout that all the rows would give. Of `y`, only the names are used."""
    import pandas

    if (X := sample.rows) is None:
        raise ValueError("No row is left to fit: the data is empty, or each row lacks a value.")
    if reader.formula is not None:
        return reader.learn(reader.formula, X, missing=reader.missing).layout
    zeros = pandas.Series(0, X.index, np.float32, getattr(y, "name", None))
    if hasattr(y, "columns"):
        zeros = pandas.DataFrame(dict.fromkeys(y.columns, zeros))
    elif not hasattr(y, "index"):
        zeros = zeros.to_numpy()
    return reader.learn(X, zeros).layout
