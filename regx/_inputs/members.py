"""The members of a batch that are groups or windows of one table: their rows and their labels."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._backend.segments import Segments
from .._backend.windows import Blocks
from .._stored import stored
from .equality import ComparedByValue


def sort_codes(codes: np.ndarray, count: int) -> tuple[np.ndarray | None, np.ndarray]:
    """The stable order of codes from -1 to `count` - 1, and where each code from 0 then begins.

    The order is None if they are sorted already. The last bound is the number of codes.
    """
    if (codes[1:] >= codes[:-1]).all():
        return None, np.searchsorted(codes, np.arange(count + 1))
    # Sorting one number that holds both code and position is several times as fast as `argsort`.
    bits = len(codes).bit_length()
    keys = np.left_shift(codes, bits, dtype=np.int64)
    keys |= np.arange(len(codes))
    keys.sort()
    bounds = np.searchsorted(keys, np.arange(count + 1) << bits)
    keys &= (1 << bits) - 1
    return keys, bounds


@stored("Grouping")
@dataclass(frozen=True, eq=False)
class Grouping(ComparedByValue):
    """Which rows each member has, once the rows are sorted by group."""

    order: np.ndarray | None
    """The given position of each sorted row, or None if no row moved."""
    bounds: np.ndarray
    """Where each group begins, and then the number of rows. Rows without a label come first."""
    window: int | None = None
    """For windows, their greatest length. The members are then in the given order of the rows."""

    @functools.cached_property
    def inverse(self) -> np.ndarray | slice:
        """The sorted position of each given row."""
        if self.order is None:
            return slice(None)
        inverse = np.empty_like(self.order)
        inverse[self.order] = np.arange(len(self.order))
        return inverse

    def blocks(self) -> Blocks:
        assert self.window is not None
        return Blocks.of(np.append(0, self.bounds), self.window)

    def segments(self) -> Segments:
        """The sorted rows of each member."""
        if self.window is None:
            return Segments.between(self.bounds)
        return self.blocks().windows().take(self.inverse)

    def codes(self) -> np.ndarray:
        """The group of each sorted row, or -1."""
        return np.repeat(np.arange(-1, len(self.bounds) - 1), np.diff(self.bounds, prepend=0))

    def owners(self) -> np.ndarray:
        """The member of each given row: its group or -1, or the window that ends at it."""
        return self.codes()[self.inverse] if self.window is None else np.arange(self.bounds[-1])

    def previous(self) -> np.ndarray:
        """For each given row, the given position of the one before it in its group, or -1."""
        n = int(self.bounds[-1])
        before = np.append(-1, (np.arange(n) if self.order is None else self.order)[:-1])
        before[self.bounds[self.bounds < n]] = before[: self.bounds[0]] = -1
        return before[self.inverse]


@stored("Members")
@dataclass(frozen=True, eq=False)
class Members(ComparedByValue):
    """What the last batch axis of a fit stands for."""

    groups: Any = None
    """A pandas index of the groups' labels, or None for windows without `by`."""
    columns: tuple[str, ...] = ()
    """The columns of the frame that held those labels, if `by` named them."""
    windows: Any = None
    """For windows, a pandas index of the rows at which they end."""
    codes: np.ndarray | None = None
    """For windows within groups, the group of each."""
    length: int | None = None
    """The length of a moving window."""

    @property
    def index(self) -> Any:
        """A label for each member."""
        return self.groups if self.windows is None else self.windows

    @property
    def noun(self) -> str:
        return "groups" if self.windows is None else "windows"

    def name(self, member: int) -> str:
        """What a message calls one member."""
        (label,) = self.index[member : member + 1].tolist()
        text = ", ".join(map(str, label)) if isinstance(label, tuple) else str(label)
        return text if self.windows is None else f"the one that ends at {text}"

    def phrase(self) -> str:
        """What a title says of the batch, such as "by firm"."""
        parts = [] if self.groups is None else [f"by {' and '.join(self.groups.names)}"]
        if self.windows is not None:
            kind = f"windows of {self.length:,} rows" if self.length else "expanding windows"
            parts.insert(0, f"in {kind}")
        return ", ".join(parts)
