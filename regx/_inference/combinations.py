"""Linear combinations of the coefficients: their estimates, t tests and limits."""

from __future__ import annotations

from typing import NamedTuple

from .._backend import Array, backend_of, kernel, namespace
from .._distributions import t_tail
from .._solve.rank import Basis, coordinates, estimable, orthonormalise
from .._solve.types import Solution, left_out, prepend
from .estimate import Estimate
from .sums_of_squares import sigma
from .uncertainty import f_reference, scheffe_multiplier, t_df, t_multiplier, variances


def included(L: Array, solution: Solution) -> Array:
    """L (..., q, p) with zeros for the coefficients that are held at 0."""
    if solution.shift.include is None:
        return L
    held = left_out(solution.shift, intercept=solution.intercept)
    return namespace(L).where(held[..., None, :], 0.0, L)


def departures(L: Array, value: Array, solution: Solution) -> tuple[Array, Array]:
    """The `included` L as rows of the shifted design D, and Lb - value."""
    D, shift = L, solution.shift
    if solution.intercept:  # A row of L is a point at which to predict, and moves as rows of X do.
        D = L - L[..., :1] * prepend(0.0, shift.x)[..., None, :]
        value = value - L[..., 0] * shift.y[..., None]
    return D, backend_of(L).matvec(D, solution.shifted) - value


def span_of(D: Array, solution: Solution) -> tuple[Basis, Array]:
    """An orthonormal basis of the effects that rows of D measure, and the size of each row."""
    backend = backend_of(D)
    sizes = backend.norm(backend.xp.abs(D) @ backend.xp.abs(solution.factor.R_inv))
    return orthonormalise(coordinates(D, solution), sizes), sizes


class Columns(NamedTuple):
    """The arrays of a `Combinations`, each (..., q)."""

    estimate: Array
    std_err: Array
    t_stat: Array
    df: Array
    p_value: Array
    lower: Array
    upper: Array


@kernel
def combine(
    estimate: Estimate, L: Array, value: Array, tail: Array, *, simultaneous: str | None
) -> tuple[Columns, Array]:
    """Estimate Lβ - value, with limits that miss with probability `tail`; and say where one can."""
    backend, solution = backend_of(L), estimate.solution
    xp, L = backend.xp, included(L, solution)
    D, centre = departures(L, value, solution)
    vectors, known = coordinates(D, solution), estimable(D, solution)
    length, s = backend.norm(vectors), sigma(estimate)[..., None]
    tested = known & (length > 0)
    units = vectors / xp.where(tested, length, xp.inf)[..., None]
    if estimate.sandwich is not None:
        # In terms of the coefficients' directions, the parts of any far scores keep their digits.
        shares = L * solution.factor.unscaled_se[..., None, :] / length[..., None]
        s = s * xp.sqrt(variances(estimate, units, shares))
    centre, std_err = xp.where(known, centre, xp.nan), xp.where(tested, s * length, xp.nan)
    # In an exact fit, an estimate that is only rounding error gives 0/0.
    noise = xp.abs(centre) < solution.projection.zero_tol[..., None] * length
    t, df = xp.where(noise, xp.nan, centre / std_err), t_df(estimate, units)
    if simultaneous == "scheffe":
        basis = span_of(xp.where(tested[..., None], D, 0.0), solution)[0]
        size = backend.count(basis.independent)
        reference = f_reference(estimate, basis.vectors, size, sigma(estimate))
        width = scheffe_multiplier(tail, estimate.real(size), reference)
    else:
        size = estimate.real(backend.count(tested)) if simultaneous else None
        width = t_multiplier(tail, df, size)
    margin = width * std_err
    columns = centre, std_err, t, df, t_tail(t, df), centre - margin, centre + margin
    return Columns(*xp.broadcast_arrays(*columns)), known
