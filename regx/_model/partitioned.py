"""The first pass over Dask collections: a digest of each partition, merged as a tree."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any

from .._backend import on_dask
from .._formula import chunks
from .._formula.chunks import LevelSample, Reader, numbered
from .._inputs.layout import Layout
from .._solve.checksum import partition_checksum
from .digest import Digest, digest, merge, to_fit
from .fit import Fit
from .partitions import Partitions, Visit, split

_Found = tuple[Digest, tuple[Visit, ...]]


def _sample(reader: Reader, number: int, X: Any, y: Any, weights: Any, _: Any) -> LevelSample:
    with numbered("Partition", number):
        return chunks.sample_levels(reader, X, y, weights)


def _find_layout(reader: Reader, parts: list[on_dask.Part], y: Any) -> Layout:
    """The layout of a frame. Only factors call for a look at more than its first partition."""
    sample, join = (
        functools.partial(_sample, reader),
        functools.partial(chunks.join_samples, reader),
    )
    found = on_dask.reduce(sample, join, parts[:1])
    if len(parts) > 1 and (found.rows is None or found.has_factors):
        found = join(found, on_dask.reduce(sample, join, parts[1:]))
    return chunks.layout_of(reader, found, y)


def _visit(reader: Reader, layout: Layout | None, number: int, *data: Any) -> _Found:
    with numbered("Partition", number):
        found = digest(reader.read(layout, *data))
    if found.totals is None:
        return found, ()
    return found, (Visit(number, found.counts.rows, partition_checksum(found.totals)),)


def _join(a: _Found, b: _Found) -> _Found:
    return merge(a[0], b[0]), a[1] + b[1]


def fit_partitions(
    reader: Reader, X: Any, y: Any, weights: Any, cluster: Any
) -> tuple[Fit, list[str]]:
    """The classical fit of X and y, or of the formula's frame X; and what to warn of."""
    is_frame = on_dask.is_dask(X) and not on_dask.is_array(X)
    if reader.formula is not None and not (is_frame and X.ndim == 2):
        raise TypeError(
            "Beside Dask inputs, a formula's data must be a Dask frame; received "
            f"{type(X).__name__}."
        )
    # Later assignments to a collection must not reach the fit, and a copy shares its data.
    X, y, weights, cluster = (
        v.copy() if on_dask.is_dask(v) else v for v in (X, y, weights, cluster)
    )
    beside = {"y": y, "weights": weights, "cluster": cluster}
    parts = [(number, *part) for number, part in enumerate(split(X, **beside))]
    # A caller's variable that a column hides may be large, and must not go to the workers.
    context = {k: v for k, v in reader.context.items() if k not in X.columns}
    reader = dataclasses.replace(reader, context=context)
    layout = _find_layout(reader, parts, y) if is_frame else None
    reader = reader.without_context()
    whole, visits = on_dask.reduce(functools.partial(_visit, reader, layout), _join, parts)
    fit, messages = to_fit(whole)
    partitions = Partitions(reader, fit._layout, X, beside, visits)
    return dataclasses.replace(fit, _partitions=partitions), messages
