"""What a fit holds, and the guarded way to its rows."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, record, static
from .._inference import sums_of_squares
from .._inference.estimate import Estimate
from .._inputs.frames import RowOrigin
from .._inputs.layout import Layout
from .._solve.checksum import Checksum, unchanged
from .._solve.types import Rows
from .partitions import Partitions


class Tally(NamedTuple):
    """What a fit that does not hold its rows knows of them."""

    log_weights: sums_of_squares.LogWeights
    incomplete: Array
    """(...): the number of rows of arrays that were dropped."""


def _why_no_rows(partitions: Partitions | None) -> str:
    """What to tell someone who asks a fit for rows that it does not hold."""
    if partitions is not None:
        return (
            "This result needs all the rows in memory, but they are in Dask partitions. Fit the "
            "computed data, or work from the lazy `residuals` and `leverage`."
        )
    return (
        "This result needs the rows, and this fit has none: a stream's are read once and not kept, "
        "nor are Dask's in a pickle. For residuals, read the chunks again and subtract "
        "`fit.predict(X).mean` from each y. For robust covariances, pass Dask data to regx.ols."
    )


@record
class Stored:
    """The fields of a `Fit`."""

    _estimate: Estimate
    _data: Rows | None
    """None if the rows were streamed or are in partitions."""
    _marks: Checksum | None
    _layout: Layout = static()
    _n_removed: int = static(default=0)
    """The rows of a frame that were dropped before it became arrays."""
    _origin: RowOrigin | None = static(default=None)
    cov: str = static(default="classical")
    """The kind of covariance behind the standard errors, tests and limits."""
    lags: int | None = static(default=None)
    """The number of lags of a Newey–West covariance."""
    _tally: Tally | None = None
    _partitions: Partitions | None = static(default=None)

    @property
    def _like(self) -> Array:
        """An array with the library, device and dtype of the results and the shape of the batch."""
        return self._estimate.solution.projection.residual_norm

    @property
    def _weights(self) -> Array | sums_of_squares.LogWeights | None:
        """The weights, or what the likelihood needs of them."""
        if self._tally is not None:
            return self._tally.log_weights
        return self._data and self._data.weights

    def _rows(self) -> Rows:
        """The data, after checking that the caller has not written over it."""
        if self._data is None:
            raise RuntimeError(_why_no_rows(self._partitions))
        if self._marks is not None and backend_of(self._data).mutable:
            same = unchanged(self._estimate.solution, self._data, self._marks)
            if backend_of(same).is_concrete(same) and not same:
                raise RuntimeError(
                    "X or y was changed after the fit, and this result needs the original rows. "
                    "Ask for it before changing them, or fit a copy."
                )
        return self._data
