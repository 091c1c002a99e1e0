"""What every covariance offers.

A robust covariance is a sum of outer products of scores qᵢeᵢ, where qᵢ is a row in the orthonormal
basis. There the "bread" of the sandwich is the identity, so the conditioning of X costs no digits.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..._backend import Array, backend_of, is_numpy, kernel
from ..._solve.types import Rows
from ..._stored import stored
from ..estimate import Estimate, Sandwich
from ..row_source import RowSource as RowSource
from .groups import Groups as Groups


@stored("Classical")
@dataclass(frozen=True)
class Covariance:
    """The classical covariance, MSE·(X'WX)⁻¹."""

    name: str = "classical"
    needs_clusters: ClassVar[bool] = False
    uses_time: ClassVar[bool] = False

    def with_lags(self, lags: Any) -> Covariance:
        """This covariance with a given number of lags."""
        raise ValueError(f'`lags` goes with cov="newey_west"; received cov={self.name!r}.')

    def with_ways(self, ways: int) -> Covariance:
        """This covariance with a given number of ways to cluster the rows."""
        return self

    def for_fit(self, estimate: Estimate, source: RowSource) -> Covariance:
        """This covariance, with the defaults that depend on the data filled in."""
        return self

    def sandwich(self, estimate: Estimate, source: RowSource, cluster: Any) -> Sandwich | None:
        """The covariance of a classical `estimate`."""
        return None

    def label(self, df: int | None) -> str | None:
        """What a summary says that the standard errors are, given the df of its tests."""
        return None


CLASSICAL = Covariance()


@kernel
def _classical_if_exact(meat: Array, estimate: Estimate) -> Array:
    """In an exact fit every covariance is zero, and the classical form says so without 0/0."""
    backend = backend_of(meat)
    exact = (estimate.solution.projection.residual_norm == 0)[..., None, None]
    if is_numpy(meat) and backend.all(~exact):  # The meats of a large batch are costly to copy.
        return meat
    return backend.xp.where(exact, backend.eye(meat.shape[-1], meat), meat)


def sandwich_of(meat: Array, df: Array, estimate: Estimate) -> Sandwich:
    """The covariance with this meat."""
    return Sandwich(_classical_if_exact(meat, estimate), df)


class Robust(Covariance):
    """A sandwich, made of a partial sum from each part of the rows."""

    def partial(self, estimate: Estimate, rows: Rows, *groups: Groups) -> Any:
        """The sums over some rows."""
        raise NotImplementedError

    def combine(self, a: Any, b: Any) -> Any:
        """The sums over the rows of `a` followed by those of `b`."""
        return a + b

    def finish(self, sums: Any, estimate: Estimate) -> Array:
        """The meat, with any small-sample factor, from the sums over all rows."""
        return sums

    def df(self, sums: Any, estimate: Estimate) -> Array:
        """The degrees of freedom of t tests."""
        return estimate.df_resid

    def sandwich(self, estimate: Estimate, source: RowSource, cluster: Any) -> Sandwich:
        partial, batch = functools.partial(self._quietly, estimate), estimate.batch
        with np.errstate(all="ignore"):
            return self.from_sums(source.reduce(partial, self.combine, cluster, batch), estimate)

    @np.errstate(all="ignore")
    def _quietly(self, *args: Any, **options: Any) -> Any:
        """`partial`, in which 0/0 is NaN without a warning, on a Dask worker too."""
        return self.partial(*args, **options)

    def from_sums(self, sums: Any, estimate: Estimate) -> Sandwich:
        """The covariance, given the sums over all rows."""
        return sandwich_of(self.finish(sums, estimate), self.df(sums, estimate), estimate)
