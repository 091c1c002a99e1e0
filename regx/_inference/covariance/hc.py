"""Heteroskedasticity-consistent covariances, as ``vcovHC`` in R's sandwich."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NamedTuple

from ..._backend import Array, backend_of, is_numpy, kernel, namespace, passes, row_reduction
from ..._backend.rows import times_sqrt_w
from ..._solve.types import Rows, Solution
from ..._stored import stored
from ..coefficients import directions
from ..estimate import Estimate, Sandwich
from ..high_leverage import HighLeverage, LeaveOneOut, analyse, evaluate, is_high, without
from ..residuals import (
    error_unit,
    hat_values,
    leverage_error,
    leverage_from,
    remainder,
    undefined_along,
)
from .base import Groups, Robust, RowSource, sandwich_of

KINDS = ("HC0", "HC1", "HC2", "HC3", "HC4", "HC5")


@row_reduction
def _maximum(h: Array, like: Array) -> Array:
    return namespace(h).max(h, axis=-1, keepdims=True)


def _largest_leverage(solution: Solution, rows: Rows) -> Array:
    return _maximum(hat_values(rows, solution), solution)


def _mean_leverage(estimate: Estimate) -> Array:
    return (estimate.real(estimate.rank) / estimate.real(estimate.nobs))[..., None]


class Meat(NamedTuple):
    """The fields of a `Sandwich` that depend on the leverages."""

    meat: Array
    undefined: Array | None = None
    far: tuple[Array, Array] | None = None


@kernel
def _with_high_leverage(
    meat: Array, estimate: Estimate, high: HighLeverage, largest: Array | None, *, hc: HC
) -> Meat:
    backend, q = backend_of(meat), high.along_effects
    xp, rest = backend.xp, high.rest
    scores = high.error * rest / hc.divisor(1 - rest, rest, _mean_leverage(estimate), largest)
    # The meat takes a score's square up to 1, so that it is not singular without the remainder.
    size = xp.abs(scores)[..., None]
    near = xp.where(size < 1, size, 1.0)
    far = xp.sqrt(size - near) * xp.sqrt(size + near)
    undefined = undefined_along(backend.gram(xp.where(high.exact[..., None], q, 0.0)), estimate)
    meat = meat + backend.gram(q * near)
    return Meat(meat, estimate.for_each(undefined, 2), (q * far, high.along_coefficients * far))


@stored("HC")
@dataclasses.dataclass(frozen=True)
class HC(Robust, LeaveOneOut[Meat]):
    """The sum of the squared scores, each divided by a power of 1 - h."""

    @property
    def uses_leverage(self) -> bool:
        """Whether that power is other than 0."""
        return self.name not in ("HC0", "HC1")

    @property
    def margins(self) -> tuple[float, float]:
        # A higher power of 1 - h makes one score swamp the others sooner.
        return (2.0**-7, 2.0**-4) if self.name in ("HC4", "HC5") else super().margins

    def deflation(
        self, h: Array, error: Array, mean_leverage: Array, largest: Array | None = None
    ) -> Array:
        """What a residual is divided by, given its leverage and the rounding `error` of that.

        HC5 needs the `largest` leverage of all the rows, which by default are those of `h`.
        """
        # Each response on a design has its own error. If none matters, they share the result.
        if is_numpy(error) and error.size > 1 and (1 - h > error.max()).all():
            return self.divisor(h, 1 - h, mean_leverage, largest)
        return self.divisor(h, remainder(h, error), mean_leverage, largest)

    def divisor(self, h: Array, rest: Array, mean_leverage: Array, largest: Array | None) -> Array:
        """`deflation`, given 1 - h."""
        xp = namespace(h)
        match self.name:
            case "HC2":
                return xp.sqrt(rest)
            case "HC3":
                return rest
            case "HC4":
                power = xp.minimum(h / mean_leverage, 4 + 0 * mean_leverage)
                return xp.exp(xp.log(rest) * power / 2)
            case "HC5":  # Cribari-Neto, Souza and Vasconcellos (2007), with their k = 0.7.
                largest = xp.max(h, axis=-1, keepdims=True) if largest is None else largest
                most = xp.maximum(0.7 * largest / mean_leverage, 4 + 0 * mean_leverage)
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
        if not self.uses_leverage:
            return super().sandwich(estimate, source, cluster)
        meat, undefined, far = evaluate(self, source, estimate)
        sandwich = sandwich_of(meat, estimate.df_resid, estimate)
        return sandwich._replace(undefined=undefined, far=far).without_zeros() if far else sandwich

    def _largest(self, source: RowSource, estimate: Estimate) -> Array | None:
        if self.name != "HC5":
            return None
        largest = functools.partial(_largest_leverage, estimate.solution)
        return source.reduce(largest, namespace(estimate).maximum)

    def plain(self, source: RowSource, estimate: Estimate, least: Array) -> Meat:
        largest = self._largest(source, estimate)
        partial = functools.partial(self._quietly, estimate, least=least, largest=largest)
        return Meat(source.reduce(partial, self.combine))

    def failed(self, source: RowSource, estimate: Estimate, result: Meat) -> Array:
        backend = backend_of(result)
        return backend.count(backend.xp.isnan(backend.diagonal(result.meat))) > 0

    def careful(
        self, source: RowSource, estimate: Estimate, margin: Array, places: int | None
    ) -> Meat:
        high, largest = analyse(source, estimate, margin, places), self._largest(source, estimate)
        others = functools.partial(self._of_others, estimate, high.estimate, margin, largest)
        meat = source.reduce(others, self.combine)
        return _with_high_leverage(meat, estimate, high, largest, hc=self)

    def _of_others(
        self, estimate: Estimate, recentred: Estimate, margin: Array, largest: Array, rows: Rows
    ) -> Array:
        rows = without(rows, is_high(rows, estimate.solution, margin))
        return self._quietly(recentred, rows, least=0 * _mean_leverage(estimate), largest=largest)

    def padded(self, result: Meat, places: int) -> Meat:
        filled = Sandwich(result.meat, None).filled(places)
        return Meat(filled.meat, filled.undefined, filled.far)

    def smooth(self, result: Meat, source: RowSource, estimate: Estimate) -> Meat:
        assert result.far is not None
        meat, scores = super().smooth(result, source, estimate).meat, result.far[0]
        return Meat(meat, result.undefined, (scores, scores @ directions(estimate.solution).mT))

    def partial(
        self,
        estimate: Estimate,
        rows: Rows,
        *groups: Groups,
        least: Array | None = None,
        largest: Array | None = None,
    ) -> Array:
        solution, operands = estimate.solution, [error_unit(estimate)]
        if self.uses_leverage:
            least = leverage_error(solution) if least is None else least
            operands += [least, _mean_leverage(estimate), largest]
        arrays = rows, solution.shift, solution.shifted, solution.factor.R_inv

        def factors(squares: Array) -> Array:
            one = namespace(squares).ones_like(squares)
            return self(one, squares, rows.weights, one, *operands[1:])

        sums = backend_of(rows).fused("response_scores", *arrays, operands[0], factors)
        if sums is not None:
            return sums
        options: dict[str, Any] = {"scale": self, "quadratic": self.uses_leverage}
        return passes.score_products(*arrays, tuple(operands), **options)

    def small_sample_factor(self, n: Any, df_resid: Any) -> Any:
        """What the whole sum is multiplied by."""
        return n / df_resid if self.name == "HC1" else 1.0

    def finish(self, sums: Array, estimate: Estimate) -> Array:
        if self.name != "HC1":
            return sums
        n, df = (estimate.real(v)[..., None, None] for v in (estimate.nobs, estimate.df_resid))
        return sums * self.small_sample_factor(n, df)

    def label(self, df: int | None) -> str:
        return f"heteroskedasticity-consistent ({self.name})"
