"""Solutions of columns that were computed from the data, and so carry errors beyond their rounding.

The solver judges dependence against a column's own length. After a projection, little may be left
of a column but the error of that step, so it is judged again, on the triangle, against that error.
"""

from __future__ import annotations

from .._backend import Array, backend_of, kernel, namespace, select
from .._backend.dummies import cut
from .rank import aliased
from .submodel import refit
from .types import Centre, CholeskyFactor, Shift, Solution, epsilon, rounding


def _holds(flags: Array) -> bool:
    """Whether all are true; or whether a simulation may assume so, and will check."""
    backend = backend_of(flags)
    if backend.is_concrete(flags) or (assumptions := backend.assumptions()) is None:
        return backend.surely_all(flags)
    assumptions.append(flags)
    return True


@kernel
def without_intercept(solution: Solution) -> Solution:
    """The solution of columns whose means are zero, from one that has an intercept as well."""
    shift, factor, fit, _ = solution
    xp, k = namespace(solution), shift.x.shape[-1]

    def rest(array: Array, axis: int = -1) -> Array:
        return cut(array, (1, k), axis)[1]

    R, R_inv = (rest(rest(square), -2) for square in factor[:2])
    factor = CholeskyFactor(R, R_inv, rest(factor.unscaled_se), rest(factor.absent))
    zero = xp.zeros_like(fit.level)
    fit = fit._replace(coef=rest(fit.coef), level=zero, effects=rest(fit.effects))
    nowhere = xp.zeros_like(factor.unscaled_se)
    centre = Centre(xp.any(nowhere != 0, axis=-1), nowhere, zero, fit.y_length)
    shift = Shift(xp.zeros_like(shift.x), xp.zeros_like(shift.y), shift.include)
    return Solution(shift, factor, fit, centre)


def _is_clear(solution: Solution, errors: Array) -> Array:
    """(...): whether no column is aliased, or could be if the columns had these `errors`."""
    backend = backend_of(solution)
    xp = backend.xp
    doubt = backend.matvec(xp.abs(solution.factor.R_inv).mT, errors)
    return xp.all((doubt < 1) & ~aliased(solution), axis=-1)


@kernel
def _careful(solution: Solution, shift: Shift, columns: Array, errors: Array) -> Solution:
    backend = backend_of(solution)
    xp = backend.xp
    new = refit(solution, shift, columns, regular=False, sizes=errors / (4 * rounding(errors)))
    # What an aliased column takes from another by error alone would make that one not estimable.
    R, R_inv, _, absent = new.factor
    multiples = R_inv @ R
    allowed = (errors + backend.matvec(xp.abs(multiples).mT, errors))[..., None, :]
    slight = xp.abs(multiples) <= allowed * backend.norm(R_inv)[..., None]
    cleaned = R @ xp.where(slight, 0.0, multiples)
    return new._replace(factor=new.factor._replace(R=xp.where(absent[..., None, :], cleaned, R)))


@kernel
def _quick(
    solution: Solution, shift: Shift, columns: Array, errors: Array
) -> tuple[Solution, Array]:
    backend, new = backend_of(solution), refit(solution, shift, columns, regular=True)
    xp = backend.xp
    # CholeskyQR2 needs a condition number well below 1/√ε.
    needed = xp.maximum(errors, backend.norm(columns) * epsilon(xp, errors.dtype) ** 0.4)
    return new, _is_clear(new, needed) | xp.any(xp.isnan(errors), axis=-1)


def regress(solution: Solution, shift: Shift, columns: Array, errors: Array) -> Solution:
    """Regress the effects on `columns` (..., q, p) of the triangle, with `errors` (..., q)."""
    new, clear = _quick(solution, shift, columns, errors)
    return new if _holds(clear) else _careful(solution, shift, columns, errors)


_clear = kernel(_is_clear)


@kernel
def _rejudged(solution: Solution, clear: Array, errors: Array) -> Solution:
    xp, old = namespace(solution), solution.factor
    new = _careful(solution, solution.shift, old.R.mT, errors)
    kept = clear | xp.any(xp.isnan(old.unscaled_se), axis=-1)
    return solution._replace(
        factor=select(xp, kept, old, new.factor),
        projection=select(xp, kept, solution.projection, new.projection),
    )


def judge_columns(solution: Solution, errors: Array) -> Solution:
    """Alias each column that earlier ones explain to within the `errors` (..., p) of all."""
    clear = _clear(solution, errors)
    return solution if _holds(clear) else _rejudged(solution, clear, errors)


@kernel
def judge_residuals(solution: Solution, errors: Array, y_error: Array) -> Solution:
    """Call a fit exact if its residuals are within the errors of y and of its terms."""
    backend, fit = backend_of(solution), solution.projection
    xp = backend.xp
    zero_tol = y_error + backend.dot(xp.abs(solution.shifted), errors)
    exact = fit.residual_norm <= zero_tol
    zero_tol = xp.where(exact, zero_tol, 0.0)
    slight = xp.abs(fit.coef) < zero_tol[..., None] * solution.factor.unscaled_se
    fit = fit._replace(
        coef=xp.where(slight, 0.0, fit.coef),
        effects=xp.where(xp.abs(fit.effects) < zero_tol[..., None], 0.0, fit.effects),
        residual_norm=xp.where(exact, 0.0, fit.residual_norm),
        zero_tol=zero_tol,
    )
    return solution._replace(projection=fit)
