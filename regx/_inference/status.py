"""What is unusual about a fit, as bits."""

from __future__ import annotations

import enum

from .._backend import Array, backend_of, kernel
from .._solve.rank import aliased
from .estimate import Estimate
from .sums_of_squares import explained


class Status(enum.IntFlag):
    """The bits of `Fit.status`, which is 0 for an ordinary fit.

    >>> import regx
    >>> regx.Status(int(regx.ols([1, 2, 3], [2, 4, 6]).status))
    <Status.EXACT_FIT: 8>
    """

    NOT_FINITE = 1
    """X, y or the weights hold NaN or infinity. The estimates are NaN."""
    NEGATIVE_WEIGHT = 2
    """A weight is negative. The estimates are NaN."""
    ALIASED = 4
    """A column depends on those before it. Its coefficient is NaN."""
    EXACT_FIT = 8
    """The residuals are zero, up to the rounding of the data."""
    CONSTANT_RESPONSE = 16
    """y does not vary, so R², F and the slopes' tests are NaN."""
    NO_RESIDUAL_DF = 32
    """There are as many coefficients as rows, so σ² cannot be estimated."""
    NO_ROWS = 64
    """Every row is incomplete or has zero weight, or a window is too short. Estimates are NaN."""
    NOT_CONVERGED = 256
    """The absorbed effects did not converge. The estimates are NaN."""
    NOT_IDENTIFIED = 512
    """The instruments do not determine the coefficients. The estimates are NaN."""


@kernel
def status(estimate: Estimate, negative: Array | None) -> Array:
    """The `Status` bits of each problem, given those that have a `negative` weight."""
    backend = backend_of(estimate)
    xp, residual_norm = backend.xp, estimate.solution.projection.residual_norm
    failed, empty = xp.isnan(residual_norm), estimate.nobs == 0
    negative = xp.zeros_like(empty) if negative is None else negative
    sound = ~failed & ~empty
    varies = explained(estimate) if estimate.total is None else estimate.total
    flags = {
        Status.NOT_FINITE: failed & ~negative & ~empty,
        Status.NEGATIVE_WEIGHT: negative,
        Status.ALIASED: sound & (backend.count(aliased(estimate.solution)) > 0),
        Status.EXACT_FIT: sound & (residual_norm == 0),
        Status.CONSTANT_RESPONSE: sound & (residual_norm == 0) & (varies == 0),
        Status.NO_RESIDUAL_DF: sound & (estimate.df_resid == 0),
        Status.NO_ROWS: empty,
    }
    bits = sum(xp.astype(flag, xp.int32) * int(bit) for bit, flag in flags.items())
    if estimate.failure is None:
        return bits
    return xp.where((estimate.failure == 0) | empty | negative, bits, estimate.failure)
