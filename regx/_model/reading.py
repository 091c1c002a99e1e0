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
from .._inference.covariance import CLASSICAL, Covariance, parse
from .._inputs import arrays, times
from .._inputs.columns import is_known
from .._inputs.conversion import to_floats
from .._inputs.frames import RowOrigin, index_of, is_labelled
from .._inputs.labels import Labels
from .._inputs.layout import Layout
from .._solve.types import Rows
from .warnings import dropped


class Options(NamedTuple):
    """The arguments of `regx.ols` that say how to read the data, and what goes with each row."""

    intercept: bool = True
    weights: Any = None
    offset: Any = None
    missing: str | None = None
    names: Iterable[str] | None = None
    cluster: Any = None
    time: Any = None
    absorb: Any = None
    by: Any = None
    covariance: Covariance = CLASSICAL

    def check(self) -> None:
        arrays.choice(self.intercept, "intercept", (True, False))
        arrays.choice(self.missing, "missing", (None, "raise", "drop"))

    def numbers(self) -> dict[str, Any]:
        """The options that give each row a number. They become fields of `Rows`."""
        return {"weights": self.weights, "offset": self.offset}

    def labels(self) -> dict[str, Any]:
        """The options that give each row a label."""
        return {"cluster": self.cluster, "absorb": self.absorb, "by": self.by, "time": self.time}

    def refuse_in_dask(self) -> None:
        """Raise for those that Dask partitions cannot take."""
        for name, message in _NOT_IN_DASK.items():
            if getattr(self, name) is not None:
                raise ValueError(message)


_NOT_IN_DASK = {
    "by": "`by` cannot be given with Dask data. Call `.compute()` first.",
    "absorb": "`absorb` needs the rows in memory. Call `.compute()` on Dask data.",
    "time": times.NOT_IN_DASK,
    "offset": (
        "`offset` cannot be given with Dask data. Write offset(z) in a formula, or subtract it "
        "from y."
    ),
}


class Reading(NamedTuple):
    """Data that is ready for the solver."""

    rows: Rows
    layout: Layout
    options: Options
    cluster: Any
    """The cluster of each row or, for a covariance over time, its period."""
    template: Any = None
    """An empty array of the library in which the data was given, unless that is NumPy."""
    origin: RowOrigin | None = None
    """None for arrays. The other fields are for frames too."""
    removed: int = 0
    """The rows that were dropped before the frame became arrays."""
    effects: tuple[Labels, ...] = ()
    instruments: Array | None = None
    """(n, q): a formula's excluded instruments, beside the rows."""
    extra: Mapping[str, tuple[Labels, ...]] = MappingProxyType({})
    """The `Options.labels` of the kept rows. Beside arrays, labels are left to the estimator."""
    doubts: tuple[str, ...] = ()
    """Warnings about the text in the frame."""

    @property
    def messages(self) -> list[str]:
        """What to warn of."""
        if self.origin is None:
            return []
        return [*dropped(self.removed, self.removed + self.rows.y.shape[-1]), *self.doubts]

    @property
    def strict(self) -> bool:
        """Whether a bad value in one member of a batch is an error."""
        return self.origin is not None or self.options.missing == "raise"


@on_own_device
def read(
    X: Any,
    y: Any,
    caller: FrameType,
    options: Options,
    allow: Collection[str] = (),
    *,
    xp: Any = None,
    device: Any = None,
) -> Reading:
    """Read arrays, frames or a formula. A formula sees the variables of `caller`.

    `allow` names the parts of a formula that the estimator uses, as in `design.read`.
    """
    options.check()
    if not (isinstance(X, str) or is_labelled(X) or is_labelled(y)):
        floats, template = convert({"X": X, "y": y}, options.numbers(), xp, device)
        return of_arrays(floats["X"], floats, template, options)
    intercept, weights, offset, missing, names, cluster, time, absorb, by, _ = options
    index = index_of(y) if (own := index_of(X)) is None else own
    if all(v is None for v in (offset, names, time, absorb, by, xp, device)) and (
        plain := read_plain(X, y, weights, cluster, bool(intercept))
    ):
        return Reading(plain[0], plain[2], options, plain[1], None, RowOrigin(index, None))
    data = design.read(
        X,
        y,
        intercept=bool(intercept),
        **options.numbers(),
        missing=missing,
        names=None if names is None else arrays.listed_names(names),
        extra=options.labels(),
        allow=("offset", *allow),
        context=ChainMap(caller.f_locals, caller.f_globals) if isinstance(X, str) else None,
    )
    optional = {name: getattr(data, name) for name in (*options.numbers(), "instruments")}
    floats, template = convert({"X": data.X, "y": data.y}, optional, xp, device)
    rows = _arrange(floats["X"], floats)
    if missing == "drop" and (rows.axis or not (is_known(rows.X) and is_known(rows.y))):
        rows = arrays.drop_incomplete(rows)
    clusters = data.extra.get("cluster", ())
    cluster = clusters[0].codes if len(clusters) == 1 else clusters or None
    return Reading(
        rows,
        data.layout._replace(offset_vector=not isinstance(offset, str | None)),
        options,
        _for_covariance(options, cluster, data.extra.get("time", time), rows),
        template,
        RowOrigin(index, data.kept),
        data.n_dropped,
        data.effects,
        floats.get("instruments"),
        data.extra,
        data.messages,
    )


def convert(
    data: dict[str, Any], optional: dict[str, Any], xp: Any, device: Any
) -> tuple[dict[str, Array], Array | None]:
    """The data and the `optional` arrays that are given, in one library and dtype; the template."""
    for name, values in optional.items():
        if values is not None:
            data = data | {name: values}
    converted, template = to_floats(data, xp, device)
    return dict(zip(data, converted, strict=True)), template


def _arrange(X: Array, floats: dict[str, Array]) -> Rows:
    return arrays.arrange(X, floats["y"], floats.get("weights"), floats.get("offset"))


def of_arrays(
    X: Array, floats: dict[str, Array], template: Any, options: Options, instruments: int = 0
) -> Reading:
    """The reading of X, and of the vectors from `convert`. Some columns may be `instruments`."""
    rows = _arrange(X, floats)
    k = rows.X.shape[-1] - instruments
    layout = arrays.plain_layout(k, options.names, bool(options.intercept))
    if rows.offset is not None:
        layout = layout._replace(offset_vector=True)
    if options.missing == "drop":
        rows = arrays.drop_incomplete(rows)
    cluster = _for_covariance(options, options.cluster, options.time, rows)
    return Reading(rows, layout, options, cluster, template)


def _for_covariance(options: Options, cluster: Any, time: Any, rows: Rows) -> Any:
    if time is None or not options.covariance.uses_time:
        return cluster
    return times.periods(time, rows.y.shape[-1])


def covariance_of(X: Any, cov: Any, cluster: Any, lags: Any, time: Any) -> Covariance:
    """The covariance that the options name. A `time` that serves a formula's lag() implies none."""
    has_lags = time is not None and isinstance(X, str) and re.search(r"\blag\s*\(", X)
    return parse(cov, cluster, lags, None if has_lags else time)


def second_argument(X: Any, y: Any, data: Any) -> Any:
    """The responses, or the frame of a formula, which may have been passed as `data`."""
    if data is not None and (y is not None or not isinstance(X, str)):
        raise TypeError("`data` goes with a formula alone, as in regx.ols('y ~ x', data=frame).")
    if y is None and data is None:
        raise TypeError("Pass X and y, or a formula and its data; received only one argument.")
    return y if data is None else data
