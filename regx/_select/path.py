"""The steps of a stepwise search, as arrays, as a table and as a frame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, record, static
from .._report.frames import on_host, tidy
from .._report.table import Table, number, probability
from .criteria import LABELS, title

if TYPE_CHECKING:
    import pandas


class Step(NamedTuple):
    """One step of a path."""

    term: str
    action: str
    criterion: float


@record
class Path:
    """The steps of a search. For one problem it is also a sequence of (term, action, criterion).

    A batch, or a search under ``jit``, has room for the longest possible path. Its unused steps
    have `move` 0, an empty `term` and `action`, and NaN elsewhere.

    Attributes
    ----------
    move
        ``(..., steps)``: the position of the term, counted from 1, and negated if it was dropped.
    criterion
        ``(..., steps)``: its value after each step; for ``"p_value"``, that of the term's F test.
    ss_residual
        ``(..., steps)``: SSE after each step.
    start
        ``(...)``: the criterion before the first step.
    """

    move: Array
    criterion: Array
    ss_residual: Array
    start: Array
    _names: tuple[str, ...] = static()
    _responses: tuple[str, ...] = static()
    _criterion: str = static()
    _direction: str = static()

    @property
    def term(self) -> np.ndarray:
        """``(..., steps)``: the name of the term that moved."""
        return np.array(("", *self._names), object)[np.abs(on_host(self.move))]

    @property
    def action(self) -> np.ndarray:
        """``(..., steps)``: ``"add"`` or ``"drop"``."""
        return np.array(("", "add", "drop"), object)[np.sign(on_host(self.move))]

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with a row for each step of each problem."""
        values = {"criterion": self.criterion, "ss_residual": self.ss_residual}
        steps: Any = range(1, self.move.shape[-1] + 1)
        frame = tidy(values, steps, self._responses, label="step")
        frame.insert(0, "action", self.action.ravel())
        frame.insert(0, "term", self.term.ravel())
        return frame[on_host(self.move).ravel() != 0]

    def __len__(self) -> int:
        return len(self._steps())

    def __iter__(self) -> Iterator[Step]:
        return iter(self._steps())

    def __getitem__(self, index: Any) -> Any:
        return self.to_frame()[index] if isinstance(index, str) else self._steps()[index]

    def _steps(self) -> list[Step]:
        if self.move.ndim > 1:
            raise TypeError("A batch has a path for each problem. Use `to_frame()` to list them.")
        steps = map(Step, self.term, self.action, on_host(self.criterion).tolist())
        return [step for step in steps if step.action]

    def _table(self) -> Table | None:
        if getattr(self.move, "ndim", 0) != 1 or not backend_of(self.move).is_concrete(self.move):
            return None
        tested = self._criterion == "p_value"
        rows = [["0", "start", "", "" if tested else number(float(on_host(self.start)), 7), ""]]
        for i, (step, sse) in enumerate(zip(self, on_host(self.ss_residual), strict=False), 1):
            value = probability(step.criterion) if tested else number(step.criterion, 7)
            rows.append([str(i), step.action, step.term, value, number(sse, 7)])
        header = ("Step", "Action", "Term", LABELS[self._criterion], "SSE")
        return Table(header, rows, title(self._direction, self._criterion), labels=3)

    def __repr__(self) -> str:
        return repr(table) if (table := self._table()) else f"Path(by={self._criterion!r})"

    def _repr_html_(self) -> str | None:
        return table._repr_html_() if (table := self._table()) else None
