"""Labels of groups of rows, such as clusters, as integer codes."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._backend import Array, backend_of, is_numpy, kernel, namespace
from .._inference.covariance.groups import Groups, count_of, intersect, ranks
from .._solve.types import Rows
from .arrays import with_axes
from .columns import Column, frame_library, is_device_array, to_column
from .conversion import refuse_sparse
from .frames import Frame, is_frame
from .labels import Labels, labels_of
from .placement import to_host

MOST_WAYS = 6
"""Each further way to cluster doubles the number of passes over the rows."""


class Ways(tuple[Any, ...]):
    """For each way to cluster the rows, its labels or the name of their column."""


def _fits_batch(shape: tuple[int, ...], batch: tuple[int, ...]) -> bool:
    """Whether labels of this shape have leading axes that a batch can take."""
    alike = (a in (1, b) for a, b in zip(shape[-2::-1], batch[::-1], strict=False))
    return len(shape) <= len(batch) + 1 and all(alike)


def _listed(cluster: Any, n: int | None, batch: tuple[int, ...]) -> list[Any]:
    if isinstance(cluster, Labels):
        return [cluster.codes]
    if isinstance(cluster, Mapping) or (frame_library(cluster) == "pandas" and is_frame(cluster)):
        return [column for _, column in cluster.items()]
    if hasattr(type(cluster), "column_names"):
        return list(cluster.columns)
    if hasattr(type(cluster), "columns") and getattr(cluster, "ndim", 2) == 2:
        return [cluster[name] for name in cluster.columns]
    if not isinstance(cluster, list | tuple) or not cluster:
        return [cluster]
    if all(isinstance(way, Labels) for way in cluster):
        return [way.codes for way in cluster]
    if len(cluster) == n and not hasattr(cluster[0], "__len__"):
        return [cluster]
    if all(isinstance(way, str) for way in cluster):
        return [cluster] if len(cluster) == n or len(cluster) > MOST_WAYS else list(cluster)
    if not all(isinstance(way, str) or np.shape(way) for way in cluster):
        return [cluster]
    if len(cluster) > 1 and _fits_batch((len(cluster), *(np.shape(cluster[0]) or (0,))), batch):
        raise ValueError(
            f"`cluster` is a list of {len(cluster)} vectors, as long as the batch. "
            "To cluster each fit in several ways, pass a dict of the vectors. To give each fit its "
            "own labels, stack them into one array."
        )
    return list(cluster)


def ways_of(cluster: Any, n: int | None = None, batch: tuple[int, ...] = ()) -> Ways:
    """The argument `cluster` of a fit to n rows. A frame, dict or list holds several ways."""
    if isinstance(cluster, Ways):
        return cluster
    if type(cluster) is np.ndarray:
        return Ways((cluster,))
    ways = Ways(() if cluster is None else _listed(cluster, n, batch))
    if cluster is not None and not 0 < len(ways) <= MOST_WAYS:
        raise ValueError(
            f"`cluster` must have from 1 to {MOST_WAYS} columns of labels; received {len(ways)}."
        )
    return ways


def _host_codes(
    labels: Any, shape: tuple[int, ...], what: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """Numbers, text, dates or categories as codes below n, and where there are none, if at all."""
    column = to_column(labels if len(shape) == 1 else np.ravel(labels), what)
    codes, gaps = column.values, column.gaps()
    if codes.dtype.kind not in "iu" or codes.min() < 0 or codes.max() >= shape[-1]:
        codes = labels_of(column, what).codes
    codes = codes.astype(np.int64, copy=codes is column.values).reshape(shape)
    if len(shape) > 1 and codes.max() >= shape[-1]:
        codes = ranks(codes)
    return codes, None if gaps is None else gaps.reshape(shape)


@kernel
def device_codes(labels: Array) -> Array:
    """Numbers as codes below n. Sorting them takes longer than the fit, and integers may do."""
    backend, n = backend_of(labels), labels.shape[-1]
    xp = backend.xp
    if not xp.isdtype(labels.dtype, "signed integer"):
        return ranks(labels)
    labels = xp.astype(labels, xp.result_type(labels.dtype, xp.argsort(labels[..., :1]).dtype))
    return backend.repair(xp.any((labels < 0) | (labels >= n)), ranks, labels, labels)


def _refuse_unlabelled(gaps: Array, weights: Array | None, what: str = "`cluster`") -> Array | None:
    """Refuse gaps in the labels of rows that have weight. Under tracing, return where they are."""
    if weights is not None:
        backend = backend_of(weights)
        gaps = backend.asarray(gaps, weights, backend.xp.bool) & (weights != 0)
    backend = backend_of(gaps)
    if not backend.is_concrete(gaps):
        return gaps
    if backend.xp.any(gaps):
        row = int(backend.xp.nonzero(gaps)[-1][0])
        raise ValueError(
            f"{what} has no label in row {row} of the fit. Give it one, or remove the row."
        )
    return None


def cluster_codes(cluster: Any, rows: Rows, batch: tuple[int, ...]) -> list[Groups]:
    """For each way to cluster, its labels as codes beside the rows.

    A row with weight must have a label. Under tracing, one that lacks it gets the code -1.
    """
    return [_codes(way, rows, batch) for way in ways_of(cluster, rows.y.shape[-1], batch)]


def group_codes(labels: Ways, rows: Rows, batch: tuple[int, ...], what: str) -> Groups:
    """`cluster_codes` with a group for each combination of the labels. `what` names them."""
    return functools.reduce(intersect, (_codes(way, rows, batch, what) for way in labels))


def _codes(cluster: Any, rows: Rows, batch: tuple[int, ...], what: str = "`cluster`") -> Groups:
    backend, n = backend_of(rows), rows.y.shape[-1]
    plain = type(cluster) is np.ndarray and cluster.shape == (n,) and cluster.dtype == np.int64
    # Such labels are often codes already. As unsigned numbers, negative ones are large.
    if plain and is_numpy(rows.X) and (largest := int(cluster.view(np.uint64).max())) < n:
        return Groups(with_axes(cluster.copy(), rows.axis + 1), largest + 1)
    refuse_sparse(cluster, argument := what.strip("`"))
    if isinstance(cluster, str):
        raise TypeError(
            f"{what} cannot name a column here, since there is no frame; received "
            f"{cluster!r}. Pass the labels themselves, as in {argument}=data[{cluster!r}]."
        )
    shape = tuple(np.shape(cluster))
    if shape == (n, 1) and n > 1:
        cluster, shape = (cluster if hasattr(cluster, "shape") else np.array(cluster))[:, 0], (n,)
    if shape[-1:] != (n,) or not _fits_batch(shape, batch):
        remedy = " For several columns of labels, pass a list of its columns."
        raise ValueError(
            f"{what} must have a label for each row, in shape {(n,)}"
            f"{f' or {(*batch, n)}' if batch else ''}; received shape {shape}."
            f"{remedy if shape[:-1] == (n,) else ''}"
        )
    if is_numpy(rows.X) and is_device_array(cluster):
        cluster = to_host(cluster)
    if not is_device_array(cluster):
        codes, gaps = _host_codes(cluster, shape, what)
    elif backend_of(cluster) is backend:
        may_lack = backend.xp.isdtype(cluster.dtype, "real floating")
        codes, gaps = device_codes(cluster), backend.xp.isnan(cluster) if may_lack else None
    else:
        raise TypeError(f"{what} must be a list, a NumPy array or an array of the library of X.")
    xp, unlabelled = namespace(codes), None
    if gaps is not None:  # A row without weight adds nothing to the cluster that it is put in.
        codes, unlabelled = xp.where(gaps, 0, codes), _refuse_unlabelled(gaps, rows.weights, what)
    count = count_of(codes)
    codes = backend.convert(codes, None, backend.device(rows.y))
    if unlabelled is not None:
        codes = backend.xp.where(unlabelled, -1, codes)
    return Groups(with_axes(codes, rows.axis + 1), count)


def _partition_columns(values: Any, X: Any) -> list[Column]:
    if not isinstance(values, str):
        return [to_column(values, "`cluster`")]
    if not is_frame(X):
        raise ValueError(f"`cluster` names {values!r}, which is not a column of the data.")
    return [column for _, column in Frame(X, "The data").combination(values)]


def partition_groups(values: Any, X: Any, rows: Rows, kept: np.ndarray | None) -> Groups:
    """The clusters of the `kept` rows of a partition X, with labels that other partitions share."""
    given, parts = rows.y.shape[-1] if kept is None else len(kept), []
    for column in _partition_columns(values, X):
        if (shape := tuple(column.values.shape)) != (given,):
            raise ValueError(f"`cluster` must have {given} labels; received shape {shape}.")
        _, codes, levels = labels_of(column if kept is None else column.take(kept), "`cluster`")
        levels = np.asarray(levels)
        if (gaps := codes < 0).any():  # These rows have no weight, and form an empty cluster.
            _refuse_unlabelled(gaps, rows.weights)
            codes, levels = np.where(gaps, len(levels), codes), np.append(levels, np.array([None]))
        parts.append(Groups(with_axes(codes, rows.axis + 1), len(levels), (levels,)))
    return functools.reduce(intersect, parts)
