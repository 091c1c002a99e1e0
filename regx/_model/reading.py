"""From the data arguments of a public function to rows and their layout."""

from __future__ import annotations

import re
from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping
from types import FrameType, MappingProxyType
from typing import Any, NamedTuple

from .._backend import Array, on_own_device
from .._formula import design
from .._formula.plain import read_plain
from .._inference.covariance import Covariance
from .._inputs import arrays
from .._inputs.columns import is_known
from .._inputs.conversion import to_floats
from .._inputs.frames import RowOrigin, index_of, is_labelled
from .._inputs.labels import Labels
from .._inputs.layout import Layout
from .._inputs.times import periods
from .._solve.types import Rows


class Reading(NamedTuple):
    """Data that is ready for the solver."""

    rows: Rows
    layout: Layout
    cluster: Any
    origin: RowOrigin | None
    removed: int
    """The rows of a frame that were dropped before it became arrays."""
    strict: bool
    """Whether a bad value in one member of a batch is an error."""
    effects: tuple[Labels, ...] = ()
    instruments: Array | None = None
    """(n, q): a formula's excluded instruments, beside the rows."""
    extra: Mapping[str, tuple[Labels, ...]] = MappingProxyType({})
    """For a frame, the labels of its kept rows. Beside arrays, labels are left to the caller."""
    doubts: tuple[str, ...] = ()
    """Warnings about the text in a frame."""
    template: Any = None
    """An empty array of the library in which the data was given, unless that is NumPy."""


@on_own_device
def read(
    X: Any,
    y: Any,
    caller: FrameType,
    *,
    intercept: bool,
    weights: Any,
    missing: str | None,
    names: Iterable[str] | None,
    xp: Any,
    device: Any,
    cluster: Any = None,
    offset: Any = None,
    extra: Mapping[str, Any] | None = None,
    allow: Collection[str] = (),
) -> Reading:
    """Read the arguments that `regx.ols` documents. A formula sees the variables of `caller`.

    `extra` and `allow` are those of `design.read`. Unless `allow` has "clusters", there may be
    only one column of them.
    """
    arrays.choice(intercept, "intercept", (True, False))
    arrays.choice(missing, "missing", (None, "raise", "drop"))
    if not (isinstance(X, str) or is_labelled(X) or is_labelled(y)):
        rows, _, template = _arrange(X, y, weights, offset, None, xp, device)
        layout = arrays.plain_layout(rows.X.shape[-1], names, bool(intercept))
        if offset is not None:
            layout = layout._replace(offset_vector=True)
        if missing == "drop":
            rows = arrays.drop_incomplete(rows)
        return Reading(rows, layout, cluster, None, 0, missing == "raise", template=template)
    index = index_of(y) if (own := index_of(X)) is None else own
    if all(v is None for v in (offset, names, xp, device, *(extra or {}).values())) and (
        plain := read_plain(X, y, weights, cluster, bool(intercept))
    ):
        return Reading(plain[0], plain[2], plain[1], RowOrigin(index, None), 0, True)
    data = design.read(
        X,
        y,
        intercept=bool(intercept),
        weights=weights,
        offset=offset,
        missing=missing,
        names=None if names is None else arrays.listed_names(names),
        extra={"cluster": cluster, **(extra or {})},
        allow=("offset", *allow),
        context=ChainMap(caller.f_locals, caller.f_globals) if isinstance(X, str) else None,
    )
    rows, instruments, template = _arrange(*data[:3], data.offset, data.instruments, xp, device)
    if missing == "drop" and (rows.axis or not (is_known(rows.X) and is_known(rows.y))):
        rows = arrays.drop_incomplete(rows)
    clusters = data.extra.get("cluster", ())
    if len(clusters) > 1 and "clusters" not in allow:
        raise ValueError(f"Here `cluster` must be one column; received {len(clusters)}.")
    return Reading(
        rows,
        data.layout._replace(offset_vector=not isinstance(offset, str | None)),
        clusters[0].codes if len(clusters) == 1 else clusters or None,
        RowOrigin(index, data.kept),
        data.n_dropped,
        True,
        data.effects,
        instruments,
        data.extra,
        data.messages,
        template,
    )


def _arrange(
    X: Any, y: Any, weights: Any, offset: Any, instruments: Any, xp: Any, device: Any
) -> tuple[Rows, Array | None, Array | None]:
    """The rows and the instruments, in one library and dtype; and the template."""
    if weights is offset is instruments is None:
        both, template = to_floats({"X": X, "y": y}, xp, device)
        return arrays.arrange(*both), None, template
    optional = {"weights": weights, "offset": offset, "instruments": instruments}
    inputs = {"X": X, "y": y} | {name: v for name, v in optional.items() if v is not None}
    converted, template = to_floats(inputs, xp, device)
    floats = dict(zip(inputs, converted, strict=True))
    rows = arrays.arrange(floats["X"], floats["y"], floats.get("weights"), floats.get("offset"))
    return rows, floats.get("instruments"), template


def with_time(data: Reading, time: Any, covariance: Covariance) -> Reading:
    """The data with each row's period in the place of its cluster, for a covariance over time."""
    if time is None or not covariance.uses_time:
        return data
    return data._replace(cluster=periods(data.extra.get("time", time), data.rows.y.shape[-1]))


def time_for_covariance(X: Any, time: Any) -> Any:
    """`time`, unless a formula has another use for it."""
    return None if isinstance(X, str) and re.search(r"\blag\s*\(", X) else time


def second_argument(X: Any, y: Any, data: Any) -> Any:
    """The responses, or the frame of a formula, which may have been passed as `data`."""
    if data is not None and (y is not None or not isinstance(X, str)):
        raise TypeError("`data` goes with a formula alone, as in regx.ols('y ~ x', data=frame).")
    if y is None and data is None:
        raise TypeError("Pass X and y, or a formula and its data; received only one argument.")
    return y if data is None else data
