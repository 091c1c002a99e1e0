"""F tests of linear hypotheses and of nested models."""

from __future__ import annotations

import functools
from typing import Any

from .._backend import Array, backend_of, is_numpy, kernel, namespace, record, row_reduction
from .._backend.rows import times_sqrt_w
from .._distributions import f_tail
from .._solve.rank import coordinates, estimable, lies_within
from .._solve.submodel import restrict
from .._solve.types import Rows, Solution, epsilon, rounding
from .._stored import stored
from .combinations import departures, included, span_of
from .estimate import Estimate
from .prediction import residuals
from .residuals import design_and_errors
from .sums_of_squares import root_mse, sigma
from .uncertainty import f_reference, whiten

_MOST_COMPARED = 2**16


def one_line(result: Any) -> str:
    """A record's fields, with single numbers written plainly."""

    def shown(value: Any) -> str:
        if getattr(value, "shape", None) != () or not backend_of(value).is_concrete(value):
            return repr(value)
        number = backend_of(value).to_numpy(value).item()
        return f"{number:.5g}" if isinstance(number, float) else str(number)

    fields = ", ".join(f"{name}={shown(value)}" for name, value in vars(result).items())
    return f"{type(result).__name__}({fields})"


@stored("FTest")
@record
class FTest:
    """An F test. Each attribute has the shape of the batch.

    Attributes
    ----------
    f_stat, p_value
        The statistic and its upper tail; NaN for a hypothesis that the data cannot address.
    df_num, df_den
        The number of independent restrictions, and the df of the denominator.
    """

    f_stat: Array
    df_num: Array
    df_den: Array
    p_value: Array

    __repr__ = one_line


def f_test(
    length: Array, df_num: Array, estimate: Estimate, valid: Array, vectors: Array | None
) -> FTest:
    """The test against the residuals of a part of y with this length, along these vectors."""
    xp, zero_tol = namespace(length), estimate.solution.projection.zero_tol
    scale, df_den = f_reference(estimate, vectors, df_num, length)
    f = (xp.where(length < zero_tol, 0.0, length) / root_mse(estimate)) ** 2 / estimate.real(df_num)
    f = xp.where(valid & (df_num > 0), f * scale, xp.nan)
    num, den = (v if v.shape == f.shape else xp.broadcast_to(v, f.shape) for v in (df_num, df_den))
    return FTest(f, num, den, f_tail(f, df_num, df_den))


@kernel
def linear_test(estimate: Estimate, L: Array, value: Array) -> FTest:
    """Test L β = value, for `L` (..., q, p) and `value` (..., q). Redundant rows add no df."""
    backend = backend_of(L)
    xp, solution = backend.xp, estimate.solution
    D, departure = departures(included(L, solution), value, solution)
    (vectors, recipe, independent), sizes = span_of(D, solution)
    departure = backend.matvec(recipe, departure)
    length = backend.norm(whiten(estimate, vectors, xp.where(independent, departure, 0.0)))

    # Rows that combine to zero contradict each other unless their values do so too.
    largest = xp.max(xp.abs(value) / xp.where(sizes == 0, xp.inf, sizes), axis=-1, keepdims=True)
    slack = epsilon(xp, L.dtype) ** 0.5 * xp.abs(value) + 4 * rounding(L) * largest * sizes
    clash = xp.abs(backend.matvec(recipe, value)) > backend.matvec(xp.abs(recipe), slack)
    valid = xp.all(estimable(D, solution) & (independent | ~clash), axis=-1)
    return f_test(length, backend.count(independent), estimate, valid, vectors)


@row_reduction
def same_sample(both: tuple[Rows, Rows], like: Array) -> Array:
    """Whether two fits have the same response and weights in each row that either uses."""
    xp, (a, b) = namespace(both), both
    if a.weights is b.weights is None:
        return backend_of(both).count((a.y != b.y) & ~xp.isnan(a.y + b.y)) == 0
    w_a, w_b = (xp.ones_like(r.y) if r.weights is None else r.weights for r in (a, b))
    differs = (w_a != w_b) | ((a.y != b.y) & (w_a != 0))
    return ~xp.any(differs & ~xp.isnan(a.y * w_a + b.y * w_b) | (w_a == 0) & (w_b != 0), axis=-1)


@row_reduction
def _overlap(both: tuple[Rows, Rows], large: Estimate, small: Estimate) -> tuple[Array, Array]:
    """The smaller fit's basis and its residuals, in the basis of the larger."""
    backend = backend_of(both)

    def products(both: tuple[Rows, Rows], _: Any) -> tuple[Array, Array]:
        rows, weights = both[1], both[1].weights
        Q = coordinates(design_and_errors(both[0], large)[0], large.solution)
        D, e = design_and_errors(rows, small)
        weighted = Q if weights is None else Q * weights[..., None]
        overlap = coordinates(D, small.solution).mT @ weighted
        return overlap, backend.matvec(Q.mT, times_sqrt_w(e, weights))

    return backend.sum_rows(products, both, both[0].axis)


def _wald_length(large: Estimate, small: Estimate, both: tuple[Rows, Rows]) -> tuple[Array, Array]:
    """The length of what the larger fit adds, by its robust covariance; and the space of that."""
    backend, (overlap, added) = backend_of(large), _overlap(both, large, small)
    space = large.solution.factor.span - overlap.mT @ overlap
    return sigma(small) * backend.norm(whiten(large, space, added)), space


@kernel
def subset_test(estimate: Estimate, include: Array) -> FTest:
    """The partial F test of the model that has only the columns where `include` is true."""
    backend, full = backend_of(estimate), estimate.solution
    reduced = restrict(full, include).factor
    # The columns of this matrix are the smaller model's orthonormal basis, in the larger's.
    overlap = full.factor.R @ reduced.R_inv
    added = full.factor.span - overlap @ overlap.mT
    length = backend.norm(whiten(estimate, added, backend.matvec(added, full.projection.effects)))
    df = estimate.rank - backend.count(~reduced.absent)
    return f_test(length, df, estimate, df > 0, added)


@row_reduction
def residual_distance(both: tuple[Rows, Rows], large: Solution, small: Solution) -> Array:
    """√(SSE₀ - SSE), as the distance between the residuals, in which nothing cancels."""
    change = residuals(both[0], large) - residuals(both[1], small)
    return backend_of(change).norm(times_sqrt_w(change, both[0].weights))


def _has_every_column(large: Solution, small: Solution, both: tuple[Rows, Rows]) -> bool:
    """A quick proof of nesting for small data: each column of the smaller fit is in the larger."""
    backend, X, others = backend_of(both), both[0].X, both[1].X
    if not is_numpy(X) or X.ndim > 2 or X.size * others.shape[-1] > _MOST_COMPARED:
        return False
    if large.shift.include is not None or small.intercept > large.intercept:
        return False
    return backend.all((others.T[:, None, :] == X.T).all(axis=-1).any(axis=-1))


@kernel
def _within(large: Estimate, small: Estimate, both: tuple[Rows, Rows]) -> tuple[FTest, Array]:
    if _has_every_column(large.solution, small.solution, both):
        nested = large.rank >= small.rank
    else:
        nested = lies_within(both[1], small.solution, both[0], large.solution)
    if large.sandwich is None:
        length, space = residual_distance(both, large.solution, small.solution), None
    else:
        length, space = _wald_length(large, small, both)
    valid = nested & same_sample(both, nested)
    return f_test(length, large.rank - small.rank, large, valid, space), nested


def nested_test(a: Estimate, a_rows: Rows, b: Estimate, b_rows: Rows) -> tuple[FTest, Array]:
    """The partial F test of two fits in either order, and whether they are nested."""
    backend, a_larger = backend_of(a), a.rank >= b.rank
    if backend.surely_all(~a_larger):
        return _within(b, a, (b_rows, a_rows))
    first, b_in_a = _within(a, b, (a_rows, b_rows))
    if backend.surely_all(a_larger):
        return first, b_in_a
    second, a_in_b = _within(b, a, (b_rows, a_rows))
    either = functools.partial(backend.xp.where, a_larger)
    return FTest(*map(either, vars(first).values(), vars(second).values())), either(b_in_a, a_in_b)
