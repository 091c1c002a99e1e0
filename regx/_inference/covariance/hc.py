"""Heteroskedasticity-consistent covariances, as ``vcovHC`` in R's sandwich."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._backend import Array, namespace, passes, row_reduction
from ..._backend.rows import times_sqrt_w
from ..._solve.types import Rows
from ..._stored import stored
from ..estimate import Estimate, Sandwich
from ..residuals import error_unit, leverage_error, leverage_from, remainder
from .base import Groups, Robust, RowSource

KINDS = ("HC0", "HC1", "HC2", "HC3", "HC4", "HC5")


@row_reduction
def _maximum(h: Array, like: Array) -> Array:
    return namespace(h).max(h, axis=-1, keepdims=True)


def _largest_leverage(estimate: Estimate, rows: Rows) -> Array:
    solution = estimate.solution
    with np.errstate(all="ignore"):
        squares = passes.row_forms(rows, solution.shift, None, solution.factor.R_inv)[1]
        return _maximum(leverage_from(squares, rows.weights), estimate.rank)


@stored("HC")
@dataclass(frozen=True)
class HC(Robust):
    """The sum of the squared scores, each divided by a power of 1 - h."""

    @property
    def uses_leverage(self) -> bool:
        """Whether that power is other than 0."""
        return self.name not in ("HC0", "HC1")

    def deflation(
        self, h: Array, error: Array, mean_leverage: Array, largest: Array | None = None
    ) -> Array:
        """What a residual is divided by, given its leverage and the rounding `error` of that.

        HC5 needs the `largest` leverage of all the rows, which by default are those of `h`.
        """
        xp, rest = namespace(h), remainder(h, error)
        match self.name:
            case "HC2":
                return xp.sqrt(rest)
            case "HC3":
                return rest
            case "HC4":
                return xp.exp(xp.log(rest) * xp.minimum(h / mean_leverage, 4 + 0 * error) / 2)
            case "HC5":  # Cribari-Neto, Souza and Vasconcellos (2007), with their k = 0.7.
                largest = xp.max(h, axis=-1, keepdims=True) if largest is None else largest
                most = xp.maximum(0.7 * largest / mean_leverage, 4 + 0 * error)
                return xp.exp(xp.log(rest) * xp.minimum(h / mean_leverage, most) / 4)
        raise NotImplementedError(self.name)

    def __call__(
        self, e: Array, squares: Array, weights: Array, unit: Array, *more: Array
    ) -> Array:
        """The factor of each row, for `passes.score_products`."""
        e = times_sqrt_w(e, weights) / unit
        if self.uses_leverage:
            e = e / self.deflation(leverage_from(squares, weights), *more)
        return times_sqrt_w(e, weights)

    def sandwich(self, estimate: Estimate, source: RowSource, cluster: Any) -> Sandwich:
        if self.name != "HC5":
            return super().sandwich(estimate, source, cluster)
        maximum = namespace(estimate).maximum
        largest = source.reduce(functools.partial(_largest_leverage, estimate), maximum)
        partial = functools.partial(self._quietly, estimate, largest=largest)
        return self.from_sums(source.reduce(partial, self.combine), estimate)

    def partial(
        self, estimate: Estimate, rows: Rows, *groups: Groups, largest: Array | None = None
    ) -> Array:
        solution, operands = estimate.solution, [error_unit(estimate)]
        if self.uses_leverage:
            mean_leverage = estimate.real(estimate.rank) / estimate.real(estimate.nobs)
            operands += [leverage_error(solution), mean_leverage[..., None], largest]
        return passes.score_products(
            rows,
            solution.shift,
            solution.shifted,
            solution.factor.R_inv,
            tuple(operands),
            scale=self,
            quadratic=self.uses_leverage,
        )

    def small_sample_factor(self, n: Any, df_resid: Any) -> Any:
        """What the whole sum is multiplied by."""
        return n / df_resid if self.name == "HC1" else 1.0

    def finish(self, sums: Array, estimate: Estimate) -> Array:
        n, df = (estimate.real(v)[..., None, None] for v in (estimate.nobs, estimate.df_resid))
        return sums * self.small_sample_factor(n, df)

    def label(self, df: int | None) -> str:
        return f"heteroskedasticity-consistent ({self.name})"
