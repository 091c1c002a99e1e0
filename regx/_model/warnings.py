"""Turning status bits into one error or one warning, at the public boundary."""

from __future__ import annotations

import itertools
import sys
import warnings
from traceback import walk_stack
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, backend_of, is_numpy, tree_map
from .._inference.status import Status
from .._inputs.arrays import refuse_bad_values
from .._inputs.placement import to_host
from .._report.table import listing
from .._solve.rank import aliased, dependent_set
from .._solve.types import Rows

if TYPE_CHECKING:
    from .fit import Fit

_FAILURES = {
    Status.NOT_FINITE: "NaN or infinite values",
    Status.NEGATIVE_WEIGHT: "negative weights",
    Status.NO_ROWS: "no usable rows",
    Status.NOT_CONVERGED: "absorbed effects that did not converge",
    Status.NOT_IDENTIFIED: "too few useful instruments",
}
_UNTESTED = {
    Status.NO_RESIDUAL_DF: "too few rows for standard errors, which are NaN",
    Status.CONSTANT_RESPONSE: "a constant response, so their tests of slopes are NaN",
}
NOT_ESTIMABLE = (
    "The fitted columns depend on each other (see `fit.aliased`), and a row that does not follow "
    "the same relation is not estimable."
)
_MOST_EXPLAINED = 3


class RegxWarning(UserWarning):
    """A fit succeeded, but rows were dropped, columns aliased, or members of a batch failed."""


def dropped(count: int, total: int) -> list[str]:
    """The message about the rows of a frame that were dropped, if any were."""
    return [f"{count:,} of {total:,} rows were dropped for missing values."] if count else []


def negative_variances(fit: Fit) -> list[str]:
    """The message about the standard errors that clustering in several ways leaves undefined."""
    if getattr(fit._covariance, "ways", 1) == 1:
        return []
    fit = fit._as_computed()
    backend = backend_of(fit.std_err)
    if not backend.is_concrete(fit.std_err):
        return []
    absent, s = fit._estimate.solution.factor.absent, fit.sigma[..., None]
    flags = backend.to_numpy(backend.xp.isnan(fit.std_err) & ~absent & (s > 0))
    names = [name for j, name in enumerate(fit.names) if flags[..., j].any()]
    if not names:
        return []
    return [
        f"Clustering in several ways gives a zero or negative variance for {listing(names)}, so "
        "the standard error is NaN. This is common with few clusters, and with dummies for the "
        "clusters. Cluster in fewer ways, or absorb the dummies."
    ]


def not_estimable(known: np.ndarray) -> list[str]:
    """The message about the predictions (..., m) that are not estimable, if any are not."""
    if known.all():
        return []
    count, first = known.size - np.count_nonzero(known), np.argwhere(~known)[0][-1]
    return [
        f"{count:,} of {known.size:,} predictions are NaN (the first is row {first}). "
        + NOT_ESTIMABLE
    ]


def _dependences(fit: Fit, member: tuple[Any, ...]) -> str:
    """What the first few aliased columns of one member of a batch are combinations of."""

    def of_member(array: Array) -> np.ndarray:
        index = tuple(
            i if length > 1 else 0 for i, length in zip(member, array.shape, strict=False)
        )
        return backend_of(array).to_numpy(array[(*index, ...)])

    solution = fit._estimate.solution
    if member or not is_numpy(fit._like):
        solution = tree_map(of_member, solution)
    columns, names = np.flatnonzero(aliased(solution)), np.array(fit.names, object)
    parts = []
    for j in columns[:_MOST_EXPLAINED]:
        others = listing(names[dependent_set(solution, j)].tolist())
        if fit._layout.effects:
            others = f"{others} and the absorbed effects" if others else "the absorbed effects"
        parts.append(f"{names[j]} is {f'a combination of {others}' if others else 'all zeros'}")
    return "; ".join(parts) + "; and so on" * (len(columns) > _MOST_EXPLAINED)


def describe_problems(
    fit: Fit, rows: Rows | None = None, *, strict: bool = False, aliasing: bool = True
) -> list[str]:
    """What to warn of. Bad values in the `rows` raise instead, unless they spoil only some fits.

    With `strict`, they raise then too.
    """
    fit = fit._as_computed()
    status = to_host(fit.status)
    if not (found := Status(int(np.bitwise_or.reduce(status, axis=None)))):
        return []
    if rows is not None and found & (Status.NOT_FINITE | Status.NEGATIVE_WEIGHT):
        refuse_bad_values(rows, fit._layout.names, in_batches=strict)
    if status.ndim == 0 and Status.NO_ROWS in found:
        raise ValueError("No row is left to fit: each has a missing value or zero weight.")
    if status.ndim == 0 and Status.NOT_FINITE in found:
        raise OverflowError("The data is too near the limits of its dtype to fit. Rescale it.")

    if fit._members is not None and fit._members.windows is not None:
        found &= ~Status.NO_ROWS  # The first windows are always too short.

    def among(bit: Status) -> str:
        members = np.argwhere(status & bit)
        if (named := fit._members) is not None:
            count, first = len(np.unique(members[:, -1])), named.name(members[:, -1].min())
            return f"{count:,} of {status.shape[-1]:,} {named.noun} (the first is {first})"
        first = ", ".join(map(str, members[0]))
        return f"{len(members):,} of {status.size:,} fits (the first is [{first}])"

    messages = [
        f"{among(bit)} have {cause}, so their results are NaN. See `fit.status`."
        for bit, cause in _FAILURES.items()
        if bit in found
    ]
    if fit._members is not None:
        messages += [
            f"{among(bit)} have {cause}." for bit, cause in _UNTESTED.items() if bit in found
        ]
    if aliasing and Status.ALIASED in found:
        affected = status & int(Status.ALIASED) != 0
        flags = to_host(fit.aliased)[affected].any(axis=0)
        columns = listing([name for name, flag in zip(fit.names, flags, strict=True) if flag])
        where = f" in {among(Status.ALIASED)}" if status.ndim else ""
        messages.append(
            f"Aliased{where}: {columns}. The coefficient of such a column is NaN, because "
            f"{_dependences(fit, np.unravel_index(affected.argmax(), status.shape))}."
        )
    return messages


def warn(messages: list[str]) -> None:
    """Issue one warning, attributed to the nearest caller outside regx."""
    if messages:
        modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
        inside = itertools.takewhile(lambda name: name.startswith("regx."), modules)
        warnings.warn(" ".join(messages), RegxWarning, stacklevel=len(list(inside)) + 1)
