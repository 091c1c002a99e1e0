"""Two-stage least squares: its estimate, and the tests of its instruments."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, kernel
from .._solve.two_stage import ColumnCounts, reduced_form, residual_coordinates, second_stage
from .._solve.types import Solution, slopes
from .._stored import stored
from .estimate import Estimate, failed_where
from .hypotheses import FTest, subset_test
from .residual_tests import ChiSquareTest, chi2_test
from .status import Status


@stored("Instruments")
class Instruments(NamedTuple):
    """What a fit keeps of its instruments."""

    joint: Estimate
    """The regression of y on the exogenous predictors, the instruments and the endogenous ones."""
    first_stage: tuple[Array, ...] | None = None
    """The arrays of a robust `FirstStage`, in a fit that no longer has the rows to find them."""


@kernel
def _total(joint: Solution, second: Solution) -> Array:
    """The length of y: about its mean if the predictors span a constant."""
    backend, fit = backend_of(joint), joint.projection
    xp, effects = backend.xp, slopes(fit.effects, intercept=joint.intercept)
    length = xp.hypot(backend.norm(effects), fit.residual_norm)
    if joint.centre is None or second.centre is None:
        return length
    return xp.where(second.centre.spanned, joint.centre.deviation, length)


def two_stage(
    joint: Estimate, errors: tuple[Array, Array] | None, blocks: ColumnCounts
) -> Estimate:
    """The estimate of the model's own coefficients. See `second_stage`."""
    solution, identified = second_stage(joint.solution, errors, blocks)
    total = _total(joint.solution, solution) if joint.total is None else joint.total
    rank = backend_of(solution).count(~solution.factor.absent)
    result = joint._replace(solution=solution, rank=rank, total=total)
    return failed_where(~identified, result, Status.NOT_IDENTIFIED)


def on_instruments(joint: Estimate, of_y: Array, of_x: Array, blocks: ColumnCounts) -> Estimate:
    """The classical estimate of a `reduced_form`."""
    solution = reduced_form(joint.solution, of_y, of_x, blocks=blocks)
    rank = backend_of(solution).count(~solution.factor.absent)
    return Estimate(solution, joint.nobs, rank, absorbed_df=joint.absorbed_df)


def exclusion_test(reduced: Estimate, blocks: ColumnCounts) -> FTest:
    """The F test that the excluded instruments add nothing to a reduced form."""
    backend, x = backend_of(reduced), reduced.solution.shift.x
    kept = backend.xp.arange(x.shape[-1], device=backend.device(x)) < blocks.exogenous
    return subset_test(reduced, backend.xp.reshape(kept, (*[1] * (x.ndim - 1), x.shape[-1])))


@kernel
def partial_r2(reduced: Estimate, *, blocks: ColumnCounts) -> Array:
    """The share that the excluded instruments explain of what the exogenous predictors leave."""
    backend, fit = backend_of(reduced), reduced.solution.projection
    added = backend.norm(fit.effects[..., fit.effects.shape[-1] - blocks.instruments :])
    return (added / backend.xp.hypot(added, fit.residual_norm)) ** 2


@kernel
def sargan(estimate: Estimate, joint: Estimate, *, blocks: ColumnCounts) -> ChiSquareTest:
    """n times the share of the residuals' sum of squares that lies in the instruments' span."""
    backend, solution = backend_of(estimate), estimate.solution
    within = residual_coordinates(joint.solution, solution, blocks)[0]
    df = backend.count(~joint.solution.factor.absent[..., : within.shape[-1]]) - estimate.rank
    share = (backend.norm(within) / solution.projection.residual_norm) ** 2
    return chi2_test(estimate.real(estimate.nobs) * share, df, estimate)
