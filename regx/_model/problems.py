"""Turning status bits into one error or one warning, at the public boundary."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

import numpy as np

from .._backend import Array, backend_of
from .._inference.status import Status
from .._report.table import listing
from .._solve.types import Rows
from .fit import Fit

_FAILURES = {
    Status.NOT_FINITE: "NaN or infinite values",
    Status.NEGATIVE_WEIGHT: "negative weights",
    Status.NO_ROWS: "no usable rows",
}


class RegxWarning(UserWarning):
    """A fit succeeded, but rows were dropped, columns aliased, or members of a batch failed."""


def _first(flags: Array) -> tuple[int, ...] | None:
    """The index of the first true element. Only that leaves the device."""
    xp = backend_of(flags).xp
    if not xp.any(flags):
        return None
    position = xp.argmax(xp.astype(xp.reshape(flags, (-1,)), xp.int8))
    return tuple(map(int, np.unravel_index(int(position), flags.shape)))


def refuse_bad_values(rows: Rows, names: Sequence[str], *, in_batches: bool) -> None:
    """Raise for the first bad value in an input that the whole batch shares, or else in any."""
    backend = backend_of(rows)
    xp, axis = backend.xp, rows.axis
    for name, array in (("X", rows.X), ("y", rows.y), ("weights", rows.weights)):
        if array is None or not backend.is_concrete(array):
            continue
        shared = all(length == 1 for length in array.shape[:axis]) and not _one_member(array, rows)
        if not (shared or in_batches):
            continue
        bad = ~xp.isfinite(array) if rows.complete is None else xp.isinf(array)
        if (index := _first(bad | (array < 0) if name == "weights" else bad)) is None:
            continue
        value = float(backend.to_numpy(array[index]))
        place = f"row {index[axis]}"
        if name == "X":
            place += f", column {index[-1]} ({names[index[-1]]})"
        if not shared:
            place += f" of problem {index[:axis]}"
        if np.isnan(value):
            cause = f"has NaN in {place}. Pass missing='drop' to leave out incomplete rows."
        elif np.isinf(value):
            cause = f"has an infinite value in {place}. Correct it or remove the row."
        else:
            cause = f"must not be negative, but has {value:g} in {place}."
        raise ValueError(f"`{name}` {cause}")


def _one_member(array: Array, rows: Rows) -> bool:
    """Whether an array belongs to a batch of one, which behaves as any other batch does."""
    return rows.axis > 0 and all(v.shape[: rows.axis] == (1,) * rows.axis for v in rows[:2])


def describe_problems(fit: Fit, *, strict: bool, aliasing: bool = True) -> list[str]:
    """What to warn of. Bad values raise instead, unless they spoil only part of a batch."""
    backend = backend_of(fit.status)
    xp, status = backend.xp, backend.to_numpy(fit.status)
    if fit._data is not None and np.any(status & (Status.NOT_FINITE | Status.NEGATIVE_WEIGHT)):
        refuse_bad_values(fit._data, fit._layout.names, in_batches=strict)
    if status.ndim == 0 and status & Status.NO_ROWS:
        raise ValueError("No row is left to fit: each has a missing value or zero weight.")
    if status.ndim == 0 and status & Status.NOT_FINITE:
        raise OverflowError("The data is too near the limits of its dtype to fit. Rescale it.")

    def among(bit: Status) -> str:
        members = np.argwhere(status & bit)
        first = ", ".join(map(str, members[0]))
        return f"{len(members):,} of {status.size:,} fits (the first is [{first}])"

    messages = [
        f"{among(bit)} have {cause}, so their results are NaN. See `fit.status`."
        for bit, cause in _FAILURES.items()
        if np.any(status & bit)
    ]
    if aliasing and np.any(status & Status.ALIASED):
        flags = fit.aliased & (fit.status & int(Status.ALIASED) != 0)[..., None]
        flags = backend.to_numpy(xp.any(xp.reshape(flags, (status.size, -1)), axis=0))
        columns = listing([name for name, flag in zip(fit.names, flags, strict=True) if flag])
        where = f" in {among(Status.ALIASED)}" if status.ndim else ""
        messages.append(
            f"Aliased{where}: {columns}. Such a column is a combination of those before it, "
            "so its coefficient is NaN."
        )
    return messages


def warn(messages: list[str]) -> None:
    """Issue one warning, attributed to the caller of the public function that calls this."""
    if messages:
        warnings.warn(" ".join(messages), RegxWarning, stacklevel=3)
