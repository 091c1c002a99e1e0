"""What a statistic needs of the place where a fit's rows are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from .._solve.types import Rows


class RowSource(Protocol):
    """Rows in memory, or in partitions."""

    @property
    def n_rows(self) -> int:
        """The number of rows, with those that have no weight."""

    @property
    def is_in_memory(self) -> bool:
        """Whether `in_memory` will succeed."""

    def in_memory(self) -> Rows:
        """All the rows at once."""

    def reduce(
        self,
        function: Callable[..., Any],
        combine: Callable[[Any, Any], Any],
        cluster: Any = None,
        batch: tuple[int, ...] = (),
    ) -> Any:
        """Combine `function(rows)`, or `function(rows, *groups)`, over the parts of the rows."""
