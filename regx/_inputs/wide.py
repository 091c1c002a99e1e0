"""A matrix that is too wide to convert at once, and is read in blocks of columns."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of
from .arrays import listed_names
from .conversion import refuse_sparse
from .frames import Frame, index_of, is_frame, is_labelled, matching_rows

_NUMBERS = "`G` must hold real numbers, with NaN for a gap"


class Wide(NamedTuple):
    """The matrix G of a scan."""

    values: Any
    """An array of any library or of Dask, or a pandas frame."""
    names: tuple[str, ...] | None
    is_double: bool
    """Whether it holds float64, which the results then have too."""

    @property
    def shape(self) -> tuple[int, int]:
        return tuple(self.values.shape)

    @property
    def on_host(self) -> bool:
        """Whether its blocks come as NumPy arrays, or from Dask."""
        values = self.values
        return isinstance(values, np.ndarray) or is_frame(values) or hasattr(values, "dask")

    def block(self, columns: slice) -> Array:
        if not is_frame(self.values):
            return self.values[:, columns]
        part = self.values.iloc[:, columns]
        plain = all(isinstance(dtype, np.dtype) for dtype in set(part.dtypes))
        values = part.to_numpy() if plain else None
        if values is None or values.dtype == object:
            values = part.to_numpy(np.float64, na_value=np.nan)
        return values

    def check_rows(self, n: int) -> None:
        """Refuse a response that has another number of rows."""
        if self.shape[0] != n:
            raise ValueError(
                f"`y` has {n} rows, so `G` must have shape ({n}, m); received {self.shape}."
                f"{' Transpose it.' if self.shape[1] == n else ''}"
            )


def _from_frame(G: Any, others: tuple[Any, ...]) -> Wide:
    import pandas

    if not isinstance(G, pandas.DataFrame):
        frame = Frame(G, "G")
        if (matrix := frame.finite_matrix()) is not None:
            return Wide(matrix, frame.names, matrix.dtype == np.float64)
        columns = {name: frame.column(name) for name in frame.names}
        coded = [name for name, column in columns.items() if column.is_coded]
        if coded:
            raise TypeError(f"{_NUMBERS}, but its column {coded[0]!r} does not.")
        G = pandas.DataFrame({name: c.values for name, c in columns.items()}, copy=False)
    else:
        target = next((index for index in map(index_of, others) if index is not None), None)
        if target is not None and not G.index.equals(target):
            G = G.iloc[matching_rows(G.index, target, "G")]
    dtypes = set(G.dtypes)
    if bad := [dtype for dtype in dtypes if dtype.kind not in "biuf"]:
        name = G.columns[list(G.dtypes).index(bad[0])]
        raise TypeError(f"{_NUMBERS}, but its column {name!r} has dtype {bad[0]}.")
    double = any(str(dtype).lower().startswith(("float64", "double")) for dtype in dtypes)
    return Wide(G, tuple(map(str, G.columns.tolist())), double)


def _from_array(G: Any) -> Wide:
    if not hasattr(G, "dask") and (is_labelled(G) or not is_array_api_obj(G)):
        G = np.asarray(G)
    G = np.asarray(G) if isinstance(G, np.matrix) else G
    if not hasattr(G, "dtype"):
        raise TypeError("`G` cannot be a Dask frame. Pass `G.to_dask_array(lengths=True)`.")
    G = G[:, None] if G.ndim == 1 else G
    host = isinstance(G, np.ndarray) or hasattr(G, "dask")
    real = ("bool", "integral", "real floating")
    if not (G.dtype.kind in "biuf" if host else backend_of(G).xp.isdtype(G.dtype, real)):
        raise TypeError(f"{_NUMBERS}, but its dtype is {G.dtype}.")
    return Wide(G, None, "float64" in str(G.dtype) or "f8" in str(G.dtype))


def read_wide(G: Any, names: Any, y: Any, covariates: Any) -> Wide:
    """Check G. The rows of a pandas frame are put in the order of the other arguments' index."""
    if not is_labelled(G):
        refuse_sparse(G, "G")
    wide = _from_frame(G, (covariates, y)) if is_frame(G) else _from_array(G)
    shape = wide.shape
    if len(shape) != 2 or not all(length > 0 for length in shape):
        unknown = " Call `G.compute_chunk_sizes()`." if np.isnan(shape).any() else ""
        raise ValueError(
            f"`G` must have shape (n, m), and not be empty; received {shape}.{unknown}"
        )
    if names is None:
        return wide
    if len(names := listed_names(names)) != shape[1]:
        raise ValueError(f"`G` has {shape[1]} columns, but `names` has {len(names)} names.")
    return wide._replace(names=names)
