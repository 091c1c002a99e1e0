"""What a fit can ask of its rows, and the source that has none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from .._backend import Array, record, static
from .._inference import influence
from .._inference.covariance import Covariance
from .._inference.estimate import Estimate, Sandwich
from .._inputs import times
from .._inputs.frames import RowOrigin
from .._inputs.groups import cluster_codes
from .._solve.types import Rows
from .._stored import stored

T = TypeVar("T")
Statistic = Callable[[Rows, Estimate], T]

_NO_ROWS = (
    "This result needs the rows, and this fit has none. A stream's rows are read once and "
    "not kept, `without_rows()` removes them, and a pickle leaves Dask data behind. For "
    "residuals, read the data again and subtract `fit.predict(X).mean` from y. For robust "
    "covariances of large data, pass Dask data to regx.ols."
)


@stored("WeightSummary")
class WeightSummary(NamedTuple):
    """What a fit's statistics need of its weights. Each is (...), or None if there is nothing."""

    log_weights: Array | None = None
    """The sum of the logarithms of those that are not zero."""
    incomplete: Array | None = None
    """The number of rows of arrays that were dropped for missing values."""
    negative: Array | None = None
    """Whether any is negative."""


class Source:
    """Where a fit's rows are.

    The methods here go through `in_memory`. A source whose rows are not in one piece raises there,
    with the reason, and overrides those methods that it can serve in another way.
    """

    is_in_memory = False
    """Whether `in_memory` succeeds."""
    is_lazy = False
    """Whether `map` gives Dask arrays."""

    n_rows: Any
    """The number of rows, with those that have no weight."""

    def weights(self, like: Array) -> WeightSummary:
        """The summary of the weights, on the host if `like` is there."""
        raise NotImplementedError

    def in_memory(self) -> Rows:
        """All the rows at once."""
        raise RuntimeError(_NO_ROWS)

    def with_members(self, *, previous: bool = False) -> tuple[Rows, np.ndarray]:
        """For groups or windows: the rows as given, and each one's member or the `previous` one."""
        raise RuntimeError(_NO_ROWS)

    def with_all_columns(self) -> Rows:
        """`in_memory`, with the columns that `take` left out."""
        return self.in_memory()

    def n_held(self) -> int:
        """`n_rows`, for a result that needs them to be held."""
        return self.in_memory().y.shape[-1]

    def take(self, columns: tuple[int, ...]) -> Self:
        """The source of only these columns of X."""
        return self

    def without_rows(self, like: Array) -> NoRows:
        return NoRows(self.weights(like), self.n_rows)

    def is_unsorted(self, origin: RowOrigin) -> bool:
        """Whether the index of the rows holds times that are out of order."""
        return origin.index is not None and times.is_unsorted(origin.labels(self.n_rows))

    def reduce(
        self,
        function: Callable[..., T],
        combine: Callable[[T, T], T],
        cluster: Any = None,
        batch: tuple[int, ...] = (),
    ) -> T:
        """Combine `function(rows)`, or `function(rows, *groups)`, over the parts of the rows."""
        rows = self.in_memory()
        if cluster is None:
            return function(rows)
        return function(rows, *cluster_codes(cluster, rows, batch))

    def map(
        self, function: Statistic[Sequence[Array]], estimate: Estimate, template: Array, count: int
    ) -> Sequence[Array]:
        """The `count` arrays (..., n) that `function` finds, treating each row on its own."""
        return function(self.in_memory(), estimate)

    def by_member(self, function: Statistic[T], estimate: Estimate) -> T:
        """What `function` finds from all the rows of each member of the batch."""
        return function(self.in_memory(), estimate)

    def of_estimate(self, function: Callable[..., T], estimate: Estimate, *more: Array) -> T:
        """A statistic that needs no rows, but may be large for the number of members."""
        return function(estimate, *more)

    def influence(self, estimate: Estimate) -> influence.Measures:
        return influence.measures(self.in_memory(), estimate)

    def sandwich(self, chosen: Covariance, estimate: Estimate, cluster: Any) -> Sandwich | None:
        """The covariance of each member. `cluster` has labels for the rows as they were given."""
        return chosen.sandwich(estimate, self, cluster)


@stored("NoRows")
@record
class NoRows(Source):
    """What is known of the rows of a stream, or of a fit that has let go of them."""

    summary: WeightSummary
    n_rows: int = static()

    def weights(self, like: Array) -> WeightSummary:
        return self.summary
