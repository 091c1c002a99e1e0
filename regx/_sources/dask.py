"""Rows that stay in Dask partitions: the first pass over them, and further ones."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from .._backend import Array, backend_of, library_name, record, static
from .._formula import chunks
from .._formula.chunks import LevelSample, Reader, numbered
from .._inference.estimate import Estimate
from .._inputs import arrays, times
from .._inputs.frames import RowOrigin, is_labelled
from .._inputs.groups import Ways, partition_groups, ways_of
from .._inputs.layout import Layout
from .._inputs.placement import hand_back
from .._solve import streaming
from .._solve.checksum import PartitionChecksum, matches, partition_checksum
from .._solve.types import Rows
from . import graphs
from .base import NoRows, Statistic
from .graphs import Part, is_dask
from .memory import chain, take_columns
from .stream import Accumulated, accumulate, merge, solve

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
            data[name] = graphs.as_array(values)
    X, alone = data["X"], len(data) == 1
    axis = max(X.ndim - 2, 0)
    if all(graphs.is_array(a) and not np.isnan(a.size) for a in data.values()):
        if "y" in data:
            arrays.arrange(X, data["y"], data.get("weights"))
        for name, labels in data.items():
            if name.startswith("cluster") and labels.shape != (X.shape[axis],):
                raise ValueError(
                    f"`cluster` must have a label for each of the {X.shape[axis]} rows; received "
                    f"shape {labels.shape}."
                )
    rows, columns = graphs.row_chunks(X, axis), {}
    for name, values in data.items():
        along = axis if name == "X" or not graphs.is_array(values) else _row_axis(values)
        columns[name] = graphs.partitions(values, along, rows, alone=alone)
        if len(columns[name]) != len(columns["X"]):
            raise ValueError(
                f"`{name}` has {len(columns[name])} partitions, but the data has "
                f"{len(columns['X'])}. Take them from one frame, or give them the same chunks."
            )
    return [
        (part, *(columns[name][i] if name in columns else beside[name] for name in beside))
        for i, part in enumerate(columns["X"])
    ]


def _split_with_clusters(X: Any, cluster: Ways, **beside: Any) -> list[Part]:
    """`split`, with a list of each partition's labels, or None, as the last item."""
    ways = {f"cluster{j + 1 if j else ''}": way for j, way in enumerate(cluster)}
    first = 1 + len(beside)
    return [(*part[:first], list(part[first:]) or None) for part in split(X, **beside, **ways)]


def as_block(values: Array, template: Array | None) -> Array:
    """An array in a library that Dask can hold: CuPy's if that is the caller's, or NumPy's."""
    if template is not None and library_name(backend_of(template).xp) == "cupy":
        return hand_back(values, template)
    return backend_of(values).to_numpy(values)


def empty_block(estimate: Estimate, template: Array | None) -> Array:
    """A block of results for no rows, which tells Dask their form."""
    like = estimate.solution.projection.residual_norm
    return as_block(np.empty((*like.shape, 0), like.dtype), template)


class Visit(NamedTuple):
    """What the first pass found in a partition that has usable rows."""

    number: int
    rows: int
    partition_checksum: PartitionChecksum


def _revisit(
    reader: Reader,
    layout: Layout,
    columns: tuple[int, ...] | None,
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
        groups = (partition_groups(values, X, rows, chunk.kept) for values in labels)
        return function(take_columns(rows, columns), *groups)


@dataclasses.dataclass(frozen=True, eq=False)
class _Collections:
    """The Dask collections that were fitted, and how they were read."""

    reader: Reader
    layout: Layout
    X: Any
    beside: dict[str, Any]
    """y, the weights and the clusters, as `_split_with_clusters` takes them."""
    visits: tuple[Visit, ...]

    def parts(self, labels: Any = None) -> list[Part]:
        """The arguments of `_revisit` for each partition that has usable rows."""
        parts = _split_with_clusters(self.X, **self.beside)
        for way in ways_of(labels):
            found = [(None, way)] * len(parts)
            if not isinstance(way, str):
                found = split(self.X, cluster=way)
            if len(found) != len(parts):
                raise ValueError(
                    "The partitions of `cluster` differ from the data's. Name a column."
                )
            parts = [(*part, own) for part, (_, own) in zip(parts, found, strict=True)]
        return [(visit, *parts[visit.number]) for visit in self.visits]


def _as_blocks(
    function: Statistic[Sequence[Array]], estimate: Estimate, template: Array, rows: Rows
) -> list[Array]:
    return [as_block(values, template) for values in function(rows, estimate)]


@record
class Partitioned(NoRows):
    """Rows in Dask partitions, which each pass reads again. A pickle leaves them behind."""

    data: _Collections = static()
    columns: tuple[int, ...] | None = static(default=None)
    is_lazy = True

    def in_memory(self) -> NoReturn:
        raise RuntimeError(
            "This result needs all the rows in memory, but they are in Dask partitions. Fit the "
            "computed data, or work from the lazy `residuals` and `leverage`."
        )

    def reduce(
        self,
        function: Callable[..., T],
        combine: Callable[[T, T], T],
        cluster: Any = None,
        batch: tuple[int, ...] = (),
    ) -> T:
        return graphs.reduce(self._task(function), combine, self.data.parts(cluster))

    def map(
        self, function: Statistic[Sequence[Array]], estimate: Estimate, template: Array, count: int
    ) -> list[Any]:
        example = empty_block(estimate, template)
        task = self._task(functools.partial(_as_blocks, function, estimate, example))
        rows = [visit.rows for visit in self.data.visits]
        return graphs.assemble(task, self.data.parts(), rows, example, count)

    def is_unsorted(self, origin: RowOrigin) -> bool:
        return times.is_unsorted_in_dask(getattr(self.data.X, "index", None))

    def take(self, columns: tuple[int, ...]) -> Partitioned:
        return dataclasses.replace(self, columns=chain(self.columns, columns))

    def _task(self, function: Callable[..., T]) -> Callable[..., T]:
        data = self.data
        return functools.partial(_revisit, data.reader, data.layout, self.columns, function)

    def __reduce__(self) -> Any:
        return NoRows(self.summary, self.n_rows).__reduce__()


_Found = tuple[Accumulated, tuple[Visit, ...]]


def _sample(reader: Reader, number: int, X: Any, y: Any, weights: Any, _: Any) -> LevelSample:
    with numbered("Partition", number):
        return chunks.sample_levels(reader, X, y, weights)


def _find_layout(reader: Reader, parts: list[graphs.Part], y: Any) -> Layout:
    """The layout of a frame. Only factors call for a look at more than its first partition."""
    sample, join = (
        functools.partial(_sample, reader),
        functools.partial(chunks.join_samples, reader),
    )
    found = graphs.reduce(sample, join, parts[:1])
    if len(parts) > 1 and (found.rows is None or found.has_factors):
        found = join(found, graphs.reduce(sample, join, parts[1:]))
    return chunks.layout_of(reader, found, y)


def _visit(reader: Reader, layout: Layout | None, number: int, *data: Any) -> _Found:
    with numbered("Partition", number):
        found = accumulate(reader.read(layout, *data))
    if found.stats is None:
        return found, ()
    return found, (Visit(number, found.counts.rows, partition_checksum(found.stats)),)


def _join(a: _Found, b: _Found) -> _Found:
    return merge(a[0], b[0]), a[1] + b[1]


def first_pass(
    reader: Reader, X: Any, y: Any, weights: Any, cluster: Any
) -> tuple[Accumulated, Estimate, Partitioned]:
    """The classical estimate from X and y, or from the formula's frame X."""
    is_frame = graphs.is_dask(X) and not graphs.is_array(X)
    if reader.formula is not None and not (is_frame and X.ndim == 2):
        raise TypeError(
            "Beside Dask inputs, a formula's data must be a Dask frame; received "
            f"{type(X).__name__}."
        )
    # Later assignments to a collection must not reach the fit, and a copy shares its data.
    X, y, weights, *ways = (
        v.copy() if graphs.is_dask(v) else v for v in (X, y, weights, *ways_of(cluster))
    )
    beside = {"y": y, "weights": weights, "cluster": Ways(ways)}
    parts = [(number, *part) for number, part in enumerate(_split_with_clusters(X, **beside))]
    # A caller's variable that a column hides may be large, and must not go to the workers.
    context = {k: v for k, v in reader.context.items() if k not in X.columns}
    reader = dataclasses.replace(reader, context=context)
    layout = _find_layout(reader, parts, y) if is_frame else None
    reader = reader.without_context()
    whole, visits = graphs.reduce(functools.partial(_visit, reader, layout), _join, parts)
    estimate, known = solve(whole)
    assert whole.layout is not None
    data = _Collections(reader, whole.layout, X, beside, visits)
    return whole, estimate, Partitioned(known.summary, known.n_rows, data)
