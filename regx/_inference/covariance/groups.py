"""Groups of rows as integer codes: their intersections, and their union over partitions."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..._backend import Array, backend_of, is_numpy, kernel, namespace


class Groups(NamedTuple):
    """The group of each row."""

    codes: Array
    """(..., n): integers below `n_groups`. Under tracing, -1 stands for a missing label."""
    n_groups: int
    labels: tuple[np.ndarray, ...] | None = None
    """If these rows are one partition of several: each group's value in each column of labels."""


@kernel
def ranks(*keys: Array) -> Array:
    """Integers from 0 along the last axis, which are equal where all the `keys` are."""
    xp = namespace(keys)
    keys = xp.broadcast_arrays(*(xp.astype(k, xp.int8) if k.dtype == xp.bool else k for k in keys))
    order = xp.argsort(keys[0], axis=-1)
    for key in keys[1:]:
        then = xp.argsort(xp.take_along_axis(key, order, axis=-1), axis=-1, stable=True)
        order = xp.take_along_axis(order, then, axis=-1)
    ordered = (xp.take_along_axis(key, order, axis=-1) for key in keys)
    changes = (xp.concat([k[..., :1], k], axis=-1)[..., :-1] != k for k in ordered)
    starts = xp.astype(functools.reduce(xp.logical_or, changes), order.dtype)
    return backend_of(order).unsort(xp.cumulative_sum(starts, axis=-1), order)


def count_of(codes: Array) -> int:
    """A number above all the codes, which are below n."""
    largest = namespace(codes).max(codes)
    return int(largest) + 1 if backend_of(largest).is_concrete(largest) else codes.shape[-1]


def intersect(a: Groups, b: Groups) -> Groups:
    """A group for each pair of a group of `a` and one of `b`."""
    backend, count = backend_of(a.codes), a.n_groups * b.n_groups
    xp, n = backend.xp, a.codes.shape[-1]
    if a.labels is not None and b.labels is not None:
        first, second = (backend.to_numpy(g.codes).ravel().astype(np.int64) for g in (a, b))
        codes, pairs = _factorize(first * b.n_groups + second)
        first, second = np.divmod(pairs, b.n_groups)
        labels = (*(v[first] for v in a.labels), *(v[second] for v in b.labels))
        return Groups(backend.from_host(codes.reshape(a.codes.shape), a.codes), len(pairs), labels)
    if count <= 2 * n:
        return Groups(xp.abs(a.codes) * b.n_groups + xp.abs(b.codes), count)
    if is_numpy(a.codes) and a.codes.size == b.codes.size == n:
        codes, pairs = _factorize((a.codes * b.n_groups + b.codes).ravel())
        return Groups(codes.reshape(a.codes.shape), len(pairs))
    codes = ranks(a.codes, b.codes)
    return Groups(codes, count_of(codes))


def intersections(ways: Sequence[Groups]) -> Iterator[tuple[int, Groups]]:
    """For each set of the `ways` to group the rows, smallest first: its size and its groups."""
    for size in range(1, len(ways) + 1):
        for chosen in itertools.combinations(ways, size):
            yield size, functools.reduce(intersect, chosen)


def _factorize(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    import pandas

    return pandas.factorize(values, use_na_sentinel=False)


def equal_rows(X: Array) -> Groups:
    """A group for each distinct row of X (..., n, k)."""
    *batch, n, k = X.shape
    if not is_numpy(X) or math.prod(batch) > 1:
        codes = _ranks_of_rows(X)
        return Groups(codes, count_of(codes))
    groups = Groups(np.zeros(n, np.intp), 1)
    for column in X.reshape(n, k).T:
        if groups.n_groups < n:
            codes, values = _factorize(column)
            codes, values = _factorize(groups.codes * len(values) + codes)
            groups = Groups(codes, len(values))
    return groups._replace(codes=groups.codes.reshape(*batch, n))


@kernel
def _ranks_of_rows(X: Array) -> Array:
    backend = backend_of(X)
    start = 0 * ranks(backend.xp.sum(X[..., :0], axis=-1))
    return backend.loop(X.shape[-1], lambda j, codes: ranks(codes, X[..., j]), start)


def union(a: Groups, b: Groups) -> tuple[Groups, np.ndarray, np.ndarray]:
    """The groups of two partitions, and where those of each are among them."""
    assert a.labels is not None
    assert b.labels is not None
    columns = []
    for pair in zip(a.labels, b.labels, strict=True):
        # Beside floats, NumPy would round long integers.
        alike = pair[0].dtype == pair[1].dtype
        codes, values = _factorize(np.concatenate(pair, dtype=None if alike else object))
        columns.append(Groups(codes, len(values), (values,)))
    both = functools.reduce(intersect, columns)
    return both._replace(codes=None), both.codes[: a.n_groups], both.codes[a.n_groups :]
