"""From the data arguments of a public function to rows and their layout."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from types import FrameType
from typing import Any, NamedTuple

from .._formula.design import read as read_frame
from .._inputs import arrays
from .._inputs.conversion import to_floats
from .._inputs.frames import RowOrigin, index_of, is_labelled
from .._inputs.layout import Layout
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

    @property
    def messages(self) -> list[str]:
        """What to warn of."""
        if not self.removed:
            return []
        total = self.removed + self.rows.y.shape[-1]
        return [f"{self.removed:,} of {total:,} rows were dropped for missing values."]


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
) -> Reading:
    """Read the arguments that `regx.ols` documents. A formula sees the variables of `caller`."""
    arrays.choice(intercept, "intercept", (True, False))
    arrays.choice(missing, "missing", (None, "raise", "drop"))
    layout, origin, removed = None, None, 0
    if isinstance(X, str) or is_labelled(X) or is_labelled(y):
        data = read_frame(
            X,
            y,
            intercept=bool(intercept),
            weights=weights,
            missing=missing or "drop",
            names=None if names is None else arrays.listed_names(names),
            extra={"cluster": cluster},
            context=ChainMap(caller.f_locals, caller.f_globals),
        )
        index = index_of(y) if index_of(X) is None else index_of(X)
        origin, cluster = RowOrigin(index, data.kept), data.extra.get("cluster")
        X, y, weights, layout, removed = data.X, data.y, data.weights, data.layout, data.n_dropped
        missing = "raise"

    inputs = {"X": X, "y": y} if weights is None else {"X": X, "y": y, "weights": weights}
    rows = arrays.arrange(*to_floats(inputs, xp, device))
    if layout is None:
        layout = arrays.plain_layout(rows.X.shape[-1], names, bool(intercept))
    if missing == "drop":
        rows = arrays.drop_incomplete(rows)
    return Reading(rows, layout, cluster, origin, removed, missing == "raise")
