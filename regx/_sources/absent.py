"""Rows that were read once and are no longer held."""

from __future__ import annotations

from typing import Any, NoReturn, Self

from .._backend import Array, record, static
from .._stored import stored
from .memory import WeightSummary


@stored("NoRows")
@record
class NoRows:
    """What is known of the rows of a stream, or of a fit that has let go of them."""

    summary: WeightSummary
    n_rows: int = static()
    is_in_memory = False

    def in_memory(self) -> NoReturn:
        raise RuntimeError(
            "This result needs the rows, and this fit has none. A stream's rows are read once and "
            "not kept, `without_rows()` removes them, and a pickle leaves Dask data behind. For "
            "residuals, read the data again and subtract `fit.predict(X).mean` from y. For robust "
            "covariances of large data, pass Dask data to regx.ols."
        )

    def reduce(self, *args: Any, **options: Any) -> Any:
        self.in_memory()

    def map(self, *args: Any, **options: Any) -> Any:
        self.in_memory()

    def take(self, columns: tuple[int, ...]) -> Self:
        return self

    def weights(self, like: Array) -> WeightSummary:
        return self.summary
