"""Checks of the options that choose a covariance."""

from __future__ import annotations

import numbers
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of
from .._solve.problem import Rows
from .arrays import choice, with_axes
from .columns import to_column

Covariance: TypeAlias = Literal[
    "classical", "HC0", "HC1", "HC2", "HC3", "HC4", "cluster", "newey_west", "HAC"
]
_KINDS = get_args(Covariance)


def check_covariance(cov: Any, cluster: Any, lags: Any) -> None:
    """Refuse options that do not go together."""
    choice(cov, "cov", _KINDS)
    if cov == "cluster" and cluster is None:
        raise ValueError('cov="cluster" needs `cluster`, with a label for each row.')
    if cov != "cluster" and cluster is not None:
        raise ValueError(f'`cluster` goes with cov="cluster"; received cov={cov!r}.')
    if lags is not None and cov not in ("newey_west", "HAC"):
        raise ValueError(f'`lags` goes with cov="newey_west"; received cov={cov!r}.')


def checked_lags(lags: Any, n: int) -> int:
    """The number of lags for n rows, by default Newey and West's ⌊4 (n/100)^(2/9)⌋."""
    if lags is None:
        return min(int(4 * (n / 100) ** (2 / 9)), n - 1)
    if isinstance(lags, bool) or not isinstance(lags, numbers.Integral) or not 0 <= int(lags) < n:
        raise ValueError(
            f"`lags` must be an integer from 0 to {n - 1}, one less than the number of rows; "
            f"received {lags!r}."
        )
    return int(lags)


def _unlabelled(row: Any) -> ValueError:
    return ValueError(f"`cluster` has no label in row {row}. Give it one, or remove the row.")


def _host_codes(labels: Any) -> np.ndarray:
    """Numbers, text, dates or categories as integers from 0, numbered over the whole array."""
    shape = np.shape(labels)
    column = to_column(labels if len(shape) == 1 else np.ravel(labels), "`cluster`")
    if (gaps := column.gaps()) is not None:
        raise _unlabelled(np.argmax(gaps) % shape[-1])
    codes = column.values
    if codes.dtype.kind not in "iu" or codes.min() < 0 or codes.max() >= shape[-1]:
        codes = np.unique(codes, return_inverse=True)[1]
    return codes.astype(np.int64, copy=False).reshape(shape)


def _ranks(labels: Array) -> Array:
    """Numbers as integers from 0 along the last axis. Under tracing, NaN becomes -1."""
    backend = backend_of(labels)
    xp = backend.xp
    if labels.dtype == xp.bool:
        labels = xp.astype(labels, xp.int8)
    gaps = xp.isnan(labels)
    if backend.readable(gaps) and xp.any(gaps):
        raise _unlabelled(int(xp.nonzero(gaps)[-1][0]))
    order = xp.argsort(labels, axis=-1)
    ordered = xp.take_along_axis(labels, order, axis=-1)
    starts = xp.concat([ordered[..., :1], ordered], axis=-1)[..., :-1] != ordered
    ranks = xp.cumulative_sum(xp.astype(starts, order.dtype), axis=-1)
    return xp.where(gaps, -1, xp.take_along_axis(ranks, xp.argsort(order, axis=-1), axis=-1))


def cluster_codes(cluster: Any, rows: Rows, batch: tuple[int, ...]) -> tuple[Array, int]:
    """Cluster labels as codes (..., n) beside the rows, and a bound on those codes."""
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
    if isinstance(cluster, np.ndarray) or not is_array_api_obj(cluster):
        codes = _host_codes(cluster)
        if codes.max() >= n:
            codes = _ranks(codes)
        count = int(codes.max()) + 1
        codes = backend.convert(codes, None, backend.device(rows.y))
    elif backend_of(cluster) is backend:
        codes = _ranks(cluster)
        largest = backend.xp.max(codes)
        count = int(largest) + 1 if backend.readable(largest) else n
    else:
        raise TypeError("`cluster` must be a list, a NumPy array or an array of the library of X.")
    return with_axes(codes, rows.axis + 1), count
