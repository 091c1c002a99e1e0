"""Turning status bits into one error or one warning, at the public boundary."""

from __future__ import annotations

import warnings

import numpy as np

from .._backend import backend_of
from .._inference.status import Status
from .._inputs.arrays import refuse_bad_values
from .._report.table import listing
from .._sources.memory import InMemory
from .fit import Fit

_FAILURES = {
    Status.NOT_FINITE: "NaN or infinite values",
    Status.NEGATIVE_WEIGHT: "negative weights",
    Status.NO_ROWS: "no usable rows",
}


class RegxWarning(UserWarning):
    """A fit succeeded, but rows were dropped, columns aliased, or members of a batch failed."""


def dropped(fit: Fit) -> list[str]:
    """The message about the rows of a frame that were dropped, if any were."""
    if not (removed := fit._n_removed):
        return []
    return [
        f"{removed:,} of {removed + fit._source.n_rows:,} rows were dropped for missing values."
    ]


def describe_problems(fit: Fit, *, strict: bool, aliasing: bool = True) -> list[str]:
    """What to warn of. Bad values raise instead, unless they spoil only part of a batch."""
    fit, source = fit._as_computed(), fit._source
    backend = backend_of(fit.status)
    xp, status = backend.xp, backend.to_numpy(fit.status)
    if isinstance(source, InMemory) and np.any(
        status & (Status.NOT_FINITE | Status.NEGATIVE_WEIGHT)
    ):
        refuse_bad_values(source.rows, fit._layout.names, in_batches=strict)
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
