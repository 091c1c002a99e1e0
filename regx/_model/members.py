"""One regression for each group, and the steps that it shares with `regx.rolling`."""

from __future__ import annotations

import dataclasses
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of, on_own_device, to_device
from .._backend.segments import segment_sums, take
from .._formula.arguments import gather, read_labels
from .._inference.covariance import CLASSICAL
from .._inference.estimate import Estimate, void_if_empty
from .._inputs import arrays
from .._inputs.frames import Frame, RowOrigin
from .._inputs.groups import Ways, ways_of
from .._inputs.labels import Labels, combined
from .._inputs.members import Grouping, Members, sort_codes
from .._solve.segments import solve_groups
from .._solve.types import Rows, Solution
from .._sources.segmented import Segmented, private_copy
from .covariances import with_covariance
from .estimator import assemble
from .fit import Fit
from .reading import Reading
from .warnings import describe_problems, negative_variances


class Sorted(NamedTuple):
    """Every row that was given, sorted by group. Incomplete ones have no weight."""

    rows: Rows
    grouping: Grouping
    members: Members
    codes: np.ndarray
    """The group of each given row, or -1."""


def _without(rows: Rows, kept: np.ndarray) -> Rows:
    """The rows with no weight in those that are not `kept`."""
    backend = backend_of(rows)
    complete = arrays.with_axes(to_device(kept, rows.X), rows.axis + 1)
    complete = complete if rows.complete is None else complete & rows.complete
    weights = backend.asarray(1.0, rows.y) if rows.weights is None else rows.weights
    return rows._replace(weights=backend.xp.where(complete, weights, 0.0), complete=complete)


def _nearest_kept(kept: np.ndarray) -> np.ndarray:
    """For each given row, a position among those that were kept: its own, if it has one."""
    return np.maximum(np.cumsum(kept) - 1, 0)


def all_rows(data: Reading) -> Rows:
    """The rows, with those that a frame dropped back in their places, as NaN without weight."""
    if data.origin is None or (kept := data.origin.kept) is None:
        return data.rows
    rows = _without(take(data.rows, _nearest_kept(kept), data.rows.axis), kept)
    xp, known = backend_of(rows).xp, to_device(kept, rows.X)
    X = xp.where(known[:, None], rows.X, xp.nan)
    return rows._replace(X=X, y=xp.where(known, rows.y, xp.nan))


def _labels(data: Reading, given: tuple[Any, Any], by: Any) -> Labels:
    """The group of every given row. A group keeps its label even if all its rows were dropped."""
    if data.origin is None:
        if isinstance(by, str):
            raise TypeError(
                f"`by` can name a column only when the data is a frame; received {by!r}. Pass a "
                "label for each row."
            )
        parts = read_labels(Frame(np.empty((data.rows.y.shape[-1], 0)), "X"), by, "by")
    elif data.removed or any(getattr(part.levels, "nlevels", 1) > 1 for part in data.extra["by"]):
        parts = read_labels(gather(*given).frame, by, "by")
    else:
        parts = data.extra["by"]
    if any(part.levels is None for part in parts):
        raise ValueError(
            "`by` is being traced, but the groups decide the shapes of the results. Under jit, "
            "use labels that are fixed data, such as a NumPy array from outside the function."
        )
    if len(parts) == 1:
        return parts[0]._replace(levels=parts[0].levels.rename(parts[0].name))
    labelled = np.min([part.codes for part in parts], axis=0) >= 0
    both = combined([part._replace(codes=part.codes[labelled]) for part in parts], "by")
    codes = np.full(len(labelled), -1)
    codes[labelled] = both.codes
    return both._replace(codes=codes)


def sort_rows(data: Reading, rows: Rows, given: tuple[Any, Any]) -> Sorted:
    """Sort `all_rows` by group. `given` holds the first two arguments of the public function."""
    arrays.check_width(rows.X)
    by, missing = data.options.by, data.options.missing
    if missing == "raise" and data.origin is None:
        arrays.refuse_bad_values(rows, data.layout.names, in_batches=True)
    n = rows.y.shape[-1]
    if by is None:
        grouping = Grouping(None, np.array([0, n]))
        return Sorted(private_copy(rows, None), grouping, Members(), np.zeros(n, np.intp))
    _, codes, levels = _labels(data, given, by)
    order, bounds = sort_codes(codes, len(levels))
    if bounds[0] and data.origin is None:
        if missing != "drop" or not len(levels):
            raise ValueError(
                f"`by` has no label in row {np.argmin(codes)}. Give it one, or pass "
                "missing='drop' to leave out such rows."
            )
        rows = _without(rows, codes >= 0)
    names = [by] if isinstance(by, str) else by
    named = data.origin is not None and isinstance(names, list | tuple) and len(names) < n
    columns = tuple(names) if named and all(isinstance(name, str) for name in names) else ()
    members = Members(levels, columns)
    return Sorted(private_copy(rows, order), Grouping(order, bounds), members, codes)


def used_rows(rows: Rows, grouping: Grouping) -> Array:
    """(..., members): the number of rows that have weight."""
    if rows.weights is not None:
        return segment_sums(rows.weights != 0, grouping.segments())
    return arrays.with_axes(to_device(grouping.segments().sizes, rows.X), rows.axis + 1)


def finish(
    data: Reading, source: Segmented, members: Members, solved: tuple[Solution, Array], nobs: Array
) -> tuple[Fit, list[str]]:
    """The fit of some members, and what to warn of. `solved` says which of them are ordinary."""
    (solution, ordinary), origin, cluster = solved, data.origin, data.cluster
    backend, messages = backend_of(solution), data.messages
    rank = backend.count(~solution.factor.absent)
    nobs = backend.xp.astype(nobs, rank.dtype, copy=False)
    result = Estimate(solution, nobs, backend.xp.where(nobs == 0, nobs, rank))
    if origin is not None and (kept := origin.kept) is not None:
        if cluster is not None:
            ways = ways_of(cluster, data.rows.y.shape[-1])
            cluster = Ways(take(way, _nearest_kept(kept), 0) for way in ways)
        origin = RowOrigin(origin.index, None)
    fit = assemble(result, source, data.layout, data.template, 0, origin)
    fit = dataclasses.replace(fit, _members=members)
    if (covariance := data.options.covariance) is not CLASSICAL:
        fit = with_covariance(fit, covariance, cluster, source)
    if backend.is_concrete(ordinary) and not backend.all(ordinary):
        messages += describe_problems(fit)
    return fit, messages + negative_variances(fit)


@on_own_device
def fit_groups(data: Reading, given: tuple[Any, Any]) -> tuple[Fit, list[str]]:
    """The fit of each group, and what to warn of."""
    rows, grouping, members, _ = sort_rows(data, all_rows(data), given)
    solution, sound = solve_groups(rows, grouping.bounds, intercept=data.layout.intercept)
    nobs = used_rows(rows, grouping)
    if rows.weights is not None and not backend_of(sound).surely_all(sound):
        solution = void_if_empty(solution, nobs)
    return finish(data, Segmented(rows, grouping), members, (solution, sound), nobs)
