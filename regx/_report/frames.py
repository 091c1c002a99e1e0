"""Arrays of results as pandas frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from .._backend import Array, backend_of

if TYPE_CHECKING:
    import pandas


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
) -> pandas.DataFrame:
    """A frame of arrays (..., terms), indexed by position in the batch, if any, and by term."""
    import pandas

    values = {name: on_host(column) for name, column in columns.items()}
    *batch, _ = next(iter(values.values())).shape
    index = terms if isinstance(terms, pandas.Index) else pandas.Index(terms, name=label)
    if batch:
        names = ["fit"] if len(batch) == 1 else [f"fit_{axis}" for axis in range(len(batch))]
        levels = [
            pandas.RangeIndex(size, name=name) for size, name in zip(batch, names, strict=True)
        ]
        if len(responses) == batch[-1]:
            levels[-1] = pandas.Index(responses, name="response")
        index = pandas.MultiIndex.from_product([*levels, index.to_flat_index()])
    return pandas.DataFrame({name: v.ravel() for name, v in values.items()}, index=index)
