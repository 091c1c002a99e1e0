"""Arrays of results as pandas frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, backend_of
from .._inputs.members import Members

if TYPE_CHECKING:
    import pandas


def has_values(array: Any, ndim: int | None = None) -> bool:
    """Whether a field can be shown. JAX may have put a tracer, or any placeholder, in its place."""
    if not hasattr(array, "ndim") or ndim not in (None, array.ndim):
        return False
    return backend_of(array).is_concrete(array)


def on_host(array: Array) -> np.ndarray:
    """A result as a NumPy array, for display."""
    backend = backend_of(array)
    if not backend.is_concrete(array):
        raise TypeError(
            "Tables need values, which are not known under jit or vmap. Return the result from "
            "the traced function, and make the table outside it."
        )
    return backend.to_numpy(array)


def tidy(
    columns: Mapping[str, Array],
    terms: Sequence[str],
    responses: Sequence[str] = (),
    *,
    label: str | None = "term",
    members: Members | None = None,
) -> pandas.DataFrame:
    """A frame of arrays (..., terms), indexed by position in the batch, if any, and by term.

    `members` label the last axis of the batch.
    """
    import pandas

    values = {name: on_host(column) for name, column in columns.items()}
    *batch, _ = next(iter(values.values())).shape
    index = terms if isinstance(terms, pandas.Index) else pandas.Index(terms, name=label)
    if members is not None:
        index = _product(members.index, index.to_flat_index())
        batch = batch[:-1]
    if batch:
        names = ["fit"] if len(batch) == 1 else [f"fit_{axis}" for axis in range(len(batch))]
        levels = [
            pandas.RangeIndex(size, name=name) for size, name in zip(batch, names, strict=True)
        ]
        if len(responses) == batch[-1]:
            levels[-1] = pandas.Index(responses, name="response")
        index = _product(*levels, index.to_flat_index() if members is None else index)
    flat = {name: v.ravel() for name, v in values.items()}
    if members is not None and members.codes is not None:
        codes = np.resize(np.repeat(members.codes, len(terms)), len(index))
        for name in (name for name in members.groups.names if name not in (*index.names, *flat)):
            flat[name] = members.groups.get_level_values(name).array.take(codes, allow_fill=True)
    return pandas.DataFrame(flat, index=index)


def _product(*indexes: pandas.Index) -> pandas.MultiIndex:
    """Every combination of the labels, with each level of a MultiIndex kept as a level."""
    import pandas

    parts = [
        index if isinstance(index, pandas.MultiIndex) else pandas.MultiIndex.from_arrays([index])
        for index in indexes
    ]
    grid = np.indices([len(part) for part in parts]).reshape(len(parts), -1)
    return pandas.MultiIndex(
        [level for part in parts for level in part.levels],
        [codes[at] for part, at in zip(parts, grid, strict=True) for codes in part.codes],
        names=[name for part in parts for name in part.names],
        verify_integrity=False,
    )
