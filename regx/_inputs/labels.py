"""Columns that label rows: the levels of a factor, clusters, groups, effects and times."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array
from .._stored import stored
from .columns import EVERY_ROW, Column, RowIndex, narrow, plain_levels


@stored("Labels")
class Labels(NamedTuple):
    """A label for each row."""

    name: str
    codes: Array
    """(n,) NumPy integers: positions in `levels`. For a traced array, the labels themselves."""
    levels: Any
    """A pandas index of the labels that occur, sorted or in declared order. None if traced."""


def labels_of(column: Column, name: str, rows: RowIndex = EVERY_ROW) -> Labels:
    """The labels of the chosen rows. A missing one has the code -1."""
    import pandas as pd

    column = column.take(rows)
    if column.is_traced:
        return Labels(name, column.values, None)
    if column.is_coded:
        codes, used = _renumber(column.on_host().values, len(column.levels))
        levels = pd.Index(column.levels, object if column.kind == "text" else None)
        return Labels(name, codes, levels[used])
    codes, levels = _factorize(column.on_host(), name)
    return Labels(name, codes, levels.astype(bool) if column.kind == "boolean" else levels)


def combined(parts: Sequence[Labels], name: str) -> Labels:
    """A label for each combination that occurs, as in `firm^year`."""
    if len(parts) == 1:
        return parts[0]._replace(name=name)
    if any(part.levels is None for part in parts):
        raise ValueError(f"{name} combines labels that are being traced. Combine them yourself.")
    import pandas as pd

    codes = parts[0].codes
    for part in parts[1:]:
        codes = _factorize(Column("number", codes * len(part.levels) + part.codes), name)[0]
    example = np.empty(codes.max(initial=-1) + 1, np.intp)
    example[codes] = np.arange(len(codes))
    levels = pd.MultiIndex(
        [part.levels for part in parts],
        [part.codes[example] for part in parts],
        names=[part.name for part in parts],
        verify_integrity=False,
    )
    return Labels(name, codes, levels)


def positions_in(levels: Any, parts: Sequence[Labels]) -> np.ndarray:
    """Each new row's position among the `levels` of `combined` labels, or -1."""
    import pandas as pd

    def among(known: Any, part: Labels) -> np.ndarray:
        new = part.levels
        if "f" in known.dtype.kind + new.dtype.kind:
            known, new = (pd.Index(plain_levels(index), object) for index in (known, new))
        return np.append(known.get_indexer(new), -1)[part.codes]

    if len(parts) == 1:
        return among(levels, parts[0])
    codes = [among(known, part) for known, part in zip(levels.levels, parts, strict=True)]
    return levels.get_indexer(pd.MultiIndex(levels.levels, codes, verify_integrity=False))


def to_factor(column: Column, name: str) -> Column:
    """The column as a factor, with a level for each distinct value."""
    if column.is_coded:
        return column._replace(kind="category")
    if column.kind == "boolean":
        codes = column.values
        if not column.is_traced:
            codes = np.nan_to_num(column.on_host().values, nan=-1).astype(np.int8)
        return Column("category", codes, (False, True), True, known_gaps=column.known_gaps)
    codes, levels = _factorize(column.on_host(), name)
    return Column("category", narrow(codes, len(levels)), plain_levels(levels))


def _renumber(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Codes from -1 to `count` - 1 without the numbers that no row has, and those that remain."""
    codes = codes.astype(np.intp, copy=False)
    used = np.zeros(count + 1, bool)
    used[codes] = True
    kept = np.flatnonzero(used[:-1])
    if len(kept) == count:
        return codes, kept
    lookup = np.full(count + 1, -1)
    lookup[kept] = np.arange(len(kept))
    return lookup[codes], kept


def _factorize(column: Column, name: str) -> tuple[np.ndarray, Any]:
    """Codes, and a pandas index of the distinct values in order."""
    import pandas as pd

    values = column.values
    if values.ndim > 1:
        raise ValueError(f"{name} has several columns, so it cannot label rows.")
    if values.dtype.kind == "i" and len(values):
        low = int(values.min())
        if (span := int(values.max()) - low + 1) <= 4 * len(values) + 1024:  # Faster than hashing.
            codes, used = _renumber(np.subtract(values, low, dtype=np.intp), span)
            return codes, pd.Index(used + low)
    values = values if column.original is None else column.original
    if values.dtype.kind == "O" and column.kind == "number":  # Integers of over 64 bits.
        values = np.asarray(values)
    codes, found = pd.factorize(values, sort=True)
    if hasattr(found.dtype, "numpy_dtype"):
        found = found.to_numpy(found.dtype.numpy_dtype)
    if found.dtype.kind == "f" and len(found) > 1:
        largest = max(-found[0], found[-1])
        if 2.0 ** (np.finfo(found.dtype).nmant + 1) <= largest < np.inf:
            raise ValueError(
                f"{name} holds labels such as {largest:.0f} as {found.dtype}, which has too few "
                "digits to keep them apart. Load the column as text or as integers (dtype 'Int64' "
                "in pandas allows gaps)."
            )
    if found.dtype == np.float16:  # An index cannot hold that type.
        found = found.astype(np.float32)
    return codes, pd.Index(found)
