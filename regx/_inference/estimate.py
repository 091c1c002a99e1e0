"""A solution with its counts, from which every statistic follows."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, kernel, namespace, row_reduction, tree_map
from .._solve.tiers import Solved, solve
from .._solve.types import Rows, Solution, blanked
from .._stored import stored
from .satterthwaite import ClusterFactors


@stored("Sandwich")
class Sandwich(NamedTuple):
    """A robust covariance."""

    meat: Array
    """(..., p, p): the covariance of the effects over MSE, which classically is the identity."""
    df: Array
    """(...): the df of the t and F distributions to which tests are referred."""
    codes: Array | None = None
    """(..., n): the cluster of each row, if there are clusters; a tuple for several ways."""
    undefined: Array | None = None
    """(..., p, p): v'·this·v exceeds v'v if the variance along v is 0/0, as at leverage 1."""
    factors: ClusterFactors | None = None
    """If each test has df of its own, in place of `df`."""
    far: tuple[Array, Array] | None = None
    """Scores (..., m, p) so large that their squares would swamp the meat, to which they belong:
    along the effects, and along the directions of the coefficients."""
    sizes: Array | None = None
    """(..., G): the number of rows with weight that have each of the first `codes`."""

    def filled(self, places: int) -> Sandwich:
        """This covariance with zeros for a missing `undefined`, and for m = `places` in `far`."""
        backend, meat = backend_of(self.meat), self.meat
        xp, far = backend.xp, self.far or (meat[..., :0, :],) * 2
        shape = (*meat.shape[:-2], places - far[0].shape[-2], meat.shape[-1])
        zeros = xp.zeros(shape, dtype=meat.dtype, device=backend.device(meat))
        undefined = xp.zeros_like(meat) + (0 if self.undefined is None else self.undefined)
        far = tree_map(lambda scores: xp.concat([scores, zeros], axis=-2), far)
        return self._replace(undefined=undefined, far=far)

    def without_zeros(self) -> Sandwich:
        """This covariance without an `undefined` or a `far` that is known to be all zeros."""
        backend, far, undefined = backend_of(self.meat), self.far, self.undefined
        if undefined is not None and backend.surely_all(undefined == 0):
            undefined = None
        if far is not None and backend.surely_all(far[0] == 0):
            far = None
        return self._replace(undefined=undefined, far=far)


@stored("Estimate")
class Estimate(NamedTuple):
    """A solution, the number of rows that have weight in it, and the rank of its design.

    The counts keep length 1 along the batch axes over which they cannot vary.
    """

    solution: Solution
    nobs: Array
    rank: Array
    sandwich: Sandwich | None = None
    absorbed_df: Array | None = None
    """(...): the rank of what an estimator projected out of the rows before they were solved."""
    total: Array | None = None
    """(...): √SSTO, if the rows were prepared so that the solution does not show it."""
    failure: Array | None = None
    """(...): the `Status` bits of what went wrong in preparing the rows."""

    @property
    def batch(self) -> tuple[int, ...]:
        """The shape of the batch."""
        return tuple(self.solution.projection.residual_norm.shape)

    @property
    def df_test(self) -> Array:
        """The degrees of freedom of t, and of the denominator of F."""
        return self.df_resid if self.sandwich is None else self.sandwich.df

    @property
    def df_resid(self) -> Array:
        """The residual degrees of freedom."""
        df = self.nobs - self.rank
        return df if self.absorbed_df is None else df - self.absorbed_df

    @property
    def has_constant(self) -> Array | bool:
        """Whether a constant lies in the span of the design."""
        centre = self.solution.centre
        return True if centre is None else centre.spanned

    def real(self, count: Array) -> Array:
        """A count in the floating dtype of the data."""
        return backend_of(count).cast(count, self.solution.factor.R.dtype)

    def for_each(self, values: Array, core: int = 0) -> Array:
        """Values that a batch shares, with `core` axes of their own, repeated for each problem."""
        residual_norm = self.solution.projection.residual_norm
        shape = (*residual_norm.shape, *values.shape[values.ndim - core :])
        return values if values.shape == shape else namespace(values).broadcast_to(values, shape)


@kernel
def _counts(absent: Array, *, n: int) -> tuple[Array, Array]:
    rank = backend_of(absent).count(~absent)
    return rank * 0 + n, rank


@row_reduction
def _used_rows(weights: Array, like: Array) -> Array:
    return backend_of(weights).count(weights != 0)


@kernel
def void_if_empty(solution: Solution, nobs: Array) -> Solution:
    """NaN for the problems that have no rows."""
    return solution._replace(projection=blanked(solution.projection, nobs == 0))


@kernel
def _failed(failed: Array, estimate: Estimate, *, bit: int) -> Estimate:
    xp, void = namespace(failed), blanked(estimate.solution.projection, failed)
    bits = xp.astype(failed, xp.int32) * bit
    return estimate._replace(
        solution=estimate.solution._replace(projection=void),
        failure=bits if estimate.failure is None else bits | estimate.failure,
    )


def failed_where(failed: Array, estimate: Estimate, bit: int) -> Estimate:
    """The estimate with NaN, and with a `Status` bit, for the problems that `failed`."""
    if backend_of(failed).surely_all(~failed):
        return estimate
    return _failed(failed, estimate, bit=int(bit))


def estimate(rows: Rows, include: Array | None, *, intercept: bool) -> tuple[Estimate, Solved]:
    """Fit by least squares."""
    solved = solve(rows, include, intercept=intercept)
    nobs, rank = _counts(solved.solution.factor.absent, n=rows.y.shape[-1])
    solution = solved.solution
    if rows.weights is not None:
        nobs = _used_rows(rows.weights, rank)
        # A problem without rows never passes the first tier.
        if not backend_of(nobs).surely_all(solved.first_tier_ok):
            solution = void_if_empty(solution, nobs)
    return Estimate(solution, nobs, rank), solved
