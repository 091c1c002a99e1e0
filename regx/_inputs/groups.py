"""Labels of groups of rows, such as clusters, as integer codes."""

from __future__ import annotations

from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of, is_numpy, kernel, namespace
from .._inference.covariance import Groups
from .._solve.types import Rows
from .arrays import with_axes
from .columns import to_column
from .conversion import refuse_sparse
from .placement import to_host


def _host_codes(labels: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """Numbers, text, dates or categories as codes below n, and where there are none, if at all."""
    shape = np.shape(labels)
    column = to_column(labels if len(shape) == 1 else np.ravel(labels), "`cluster`")
    codes, gaps = column.values, column.gaps()
    if codes.dtype.kind not in "iu" or codes.min() < 0 or codes.max() >= shape[-1]:
        codes = np.unique(codes, return_inverse=True)[1]
    codes = codes.astype(np.int64, copy=False).reshape(shape)
    if codes.max() >= shape[-1]:
        codes = _ranks(codes)
    return codes, None if gaps is None else gaps.reshape(shape)


def _ranks(labels: Array) -> Array:
    """Numbers as integers from 0 along the last axis."""
    xp = namespace(labels)
    if labels.dtype == xp.bool:
        labels = xp.astype(labels, xp.int8)
    order = xp.argsort(labels, axis=-1)
    ordered = xp.take_along_axis(labels, order, axis=-1)
    starts = xp.concat([ordered[..., :1], ordered], axis=-1)[..., :-1] != ordered
    ranks = xp.cumulative_sum(xp.astype(starts, order.dtype), axis=-1)
    return xp.take_along_axis(ranks, xp.argsort(order, axis=-1), axis=-1)


@kernel
def _device_codes(labels: Array) -> Array:
    """Numbers as codes below n. Sorting them takes longer than the fit, and integers may do."""
    backend, n = backend_of(labels), labels.shape[-1]
    xp = backend.xp
    if not xp.isdtype(labels.dtype, "signed integer"):
        return _ranks(labels)
    labels = xp.astype(labels, xp.result_type(labels.dtype, xp.argsort(labels[..., :1]).dtype))
    return backend.repair(xp.any((labels < 0) | (labels >= n)), _ranks, labels, labels)


def refuse_unlabelled(gaps: Array, weights: Array | None) -> Array | None:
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
            f"`cluster` has no label in row {row} of the fit. Give it one, or remove the row."
        )
    return None


def cluster_codes(cluster: Any, rows: Rows, batch: tuple[int, ...]) -> Groups:
    """Cluster labels as codes beside the rows.

    A row with weight must have a label. Under tracing, one that lacks it gets the code -1.
    """
    refuse_sparse(cluster, "cluster")
    backend, n = backend_of(rows), rows.y.shape[-1]
    if isinstance(cluster, str):
        raise TypeError(
            f"`cluster` can name a column only when regx.ols is given the frame; received "
            f"{cluster!r}. Pass the labels themselves, as in cluster=data[{cluster!r}]."
        )
    shape = tuple(np.shape(cluster))
    fits = all(a in (1, b) for a, b in zip(shape[-2::-1], batch[::-1], strict=False))
    if shape[-1:] != (n,) or len(shape) > len(batch) + 1 or not fits:
        raise ValueError(
            f"`cluster` must have a label for each row, in shape {(n,)}"
            f"{f' or {(*batch, n)}' if batch else ''}; received shape {shape}."
        )
    if is_numpy(rows.X) and is_array_api_obj(cluster):
        cluster = to_host(cluster)
    if isinstance(cluster, np.ndarray) or not is_array_api_obj(cluster):
        codes, gaps = _host_codes(cluster)
    elif backend_of(cluster) is backend:
        may_lack = backend.xp.isdtype(cluster.dtype, "real floating")
        codes, gaps = _device_codes(cluster), backend.xp.isnan(cluster) if may_lack else None
    else:
        raise TypeError("`cluster` must be a list, a NumPy array or an array of the library of X.")
    xp, unlabelled = namespace(codes), None
    if gaps is not None:  # A row without weight adds nothing to the cluster that it is put in.
        codes, unlabelled = xp.where(gaps, 0, codes), refuse_unlabelled(gaps, rows.weights)
    largest = xp.max(codes)
    count = int(largest) + 1 if backend_of(largest).is_concrete(largest) else n
    codes = backend.convert(codes, None, backend.device(rows.y))
    if unlabelled is not None:
        codes = backend.xp.where(unlabelled, -1, codes)
    return Groups(with_axes(codes, rows.axis + 1), count)
