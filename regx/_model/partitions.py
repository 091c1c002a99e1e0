"""Rows that stay in Dask partitions, and further passes over them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .._backend import Array, backend_of, library_name, on_dask
from .._backend.on_dask import Part, is_dask
from .._formula.chunks import Chunk, Reader, numbered
from .._inputs import arrays
from .._inputs.frames import is_labelled
from .._inputs.layout import Layout
from .._solve import streaming
from .._solve.checksum import PartitionChecksum, matches, partition_checksum
from .._solve.types import Rows

T = TypeVar("T")


def _row_axis(vector: Any) -> int:
    return -2 if len(vector.shape) > 1 and vector.shape[-1] == 1 else -1


def split(X: Any, **beside: Any) -> list[Part]:
    """For each partition of X, its rows and the same rows of the others, which may be names."""
    data = {k: v for k, v in {"X": X, **beside}.items() if not isinstance(v, str | None)}
    for name, values in data.items():
        if not is_dask(values):
            if is_labelled(values):
                raise TypeError(
                    f"`{name}` is in memory, but other inputs are in Dask. Convert it with "
                    "dask.dataframe.from_pandas."
                )
            data[name] = on_dask.as_array(values)
    X, alone = data["X"], len(data) == 1
    axis = max(X.ndim - 2, 0)
    if all(on_dask.is_array(a) and not np.isnan(a.size) for a in data.values()):
        if "y" in data:
            arrays.arrange(X, data["y"], data.get("weights"))
        if (labels := data.get("cluster")) is not None and labels.shape != (X.shape[axis],):
            raise ValueError(
                f"`cluster` must have a label for each of the {X.shape[axis]} rows; received "
                f"shape {labels.shape}."
            )
    rows, columns = on_dask.row_chunks(X, axis), {}
    for name, values in data.items():
        along = axis if name == "X" or not on_dask.is_array(values) else _row_axis(values)
        columns[name] = on_dask.partitions(values, along, rows, alone=alone)
        if len(columns[name]) != len(columns["X"]):
            raise ValueError(
                f"`{name}` has {len(columns[name])} partitions, but the data has "
                f"{len(columns['X'])}. Take them from one frame, or give them the same chunks."
            )
    return [
        (part, *(columns[name][i] if name in columns else beside[name] for name in beside))
        for i, part in enumerate(columns["X"])
    ]


def as_block(values: Array) -> Array:
    """An array in a library that Dask can hold."""
    backend = backend_of(values)
    return values if library_name(backend.xp) == "cupy" else backend.to_numpy(values)


class Visit(NamedTuple):
    """What the first pass found in a partition that has usable rows."""

    number: int
    rows: int
    partition_checksum: PartitionChecksum


def _revisit(
    reader: Reader,
    layout: Layout,
    names: tuple[str, ...],
    function: Callable[..., T],
    visit: Visit,
    X: Any,
    y: Any,
    weights: Any,
    cluster: Any,
    *labels: Any,
) -> T:
    with numbered("Partition", visit.number):
        chunk = reader.read(layout, X, y, weights, cluster)
        rows = chunk.rows
        if rows is None or not matches(
            partition_checksum(streaming.sufficient_stats(rows)), visit.partition_checksum
        ):
            raise RuntimeError(
                f"Partition {visit.number} has changed since the fit, and this result needs the "
                "original rows. Fit again, or persist the data first."
            )
        if names != layout.names:  # A selection keeps only some of the columns.
            backend = backend_of(rows)
            chosen = np.array([layout.names.index(name) for name in names], np.int64)
            chosen = backend.convert(chosen, None, backend.device(rows.X))
            rows = rows._replace(X=backend.xp.take(rows.X, chosen, axis=-1))
        return function(rows, *(_labels(values, X, chunk) for values in labels))


def _labels(values: Any, X: Any, chunk: Chunk) -> np.ndarray:
    """The cluster of each usable row of a partition."""
    import pandas

    if isinstance(values, str):
        if values not in getattr(X, "columns", ()):
            raise ValueError(f"`cluster` names {values!r}, which is not a column of the data.")
        values = X[values]
    values = values.to_numpy() if is_labelled(values) else backend_of(values).to_numpy(values)
    assert chunk.rows is not None
    if values.shape != (given := chunk.rows.y.shape[-1] + chunk.removed,):
        raise ValueError(f"`cluster` must have {given} labels; received shape {values.shape}.")
    values = values if chunk.kept is None else values[chunk.kept]
    gaps, weights = pandas.isna(values), chunk.rows.weights
    if weights is not None and gaps.any():
        gaps = gaps & (backend_of(weights).to_numpy(weights) != 0)
    if gaps.any():
        raise ValueError("`cluster` lacks the label of a row. Give it one, or remove the row.")
    return values


@dataclasses.dataclass(frozen=True, eq=False)
class Partitions:
    """The Dask collections that were fitted. A pickled fit leaves them behind."""

    reader: Reader
    layout: Layout
    X: Any
    beside: dict[str, Any]
    """y, the weights and the clusters, each a collection, a column's name or None."""
    visits: tuple[Visit, ...]

    @property
    def rows(self) -> list[int]:
        """The number of usable rows in each partition that has any."""
        return [visit.rows for visit in self.visits]

    def reduce(
        self,
        function: Callable[..., T],
        combine: Callable[[T, T], T],
        names: tuple[str, ...],
        labels: Any = None,
    ) -> T:
        """Combine `function(rows)` or `function(rows, labels)`, on the columns with these names."""
        return on_dask.reduce(self._task(function, names), combine, self._parts(labels))

    def map(
        self, function: Callable[[Rows], Sequence[Array]], names: tuple[str, ...], *examples: Array
    ) -> list[Any]:
        """Lazy arrays (..., n), each like an example, of the results of `function(rows)`."""
        return on_dask.assemble(self._task(function, names), self._parts(), self.rows, examples)

    def _task(self, function: Callable[..., T], names: tuple[str, ...]) -> Callable[..., T]:
        return functools.partial(_revisit, self.reader, self.layout, names, function)

    def _parts(self, labels: Any = None) -> list[Part]:
        parts = split(self.X, **self.beside)
        if labels is not None:
            found = [(None, labels)] * len(parts)
            if not isinstance(labels, str):
                found = split(self.X, cluster=labels)
            if len(found) != len(parts):
                raise ValueError(
                    "The partitions of `cluster` differ from the data's. Name a column."
                )
            parts = [(*part, own) for part, (_, own) in zip(parts, found, strict=True)]
        return [(visit, *parts[visit.number]) for visit in self.visits]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()
