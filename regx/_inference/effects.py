"""The effects of absorbed factors, and their share of fitted values, leverage and predictions."""

from __future__ import annotations

import functools

from .._backend import Array, backend_of, kernel, namespace, row_map
from .._backend.dummies import Dummies, cut, gather, gather_all, group_minimum, lookup
from .._solve.connections import Connections, count_sets, is_orthogonal, pairs
from .._solve.rank import aliased
from .._solve.types import Rows, Solution, epsilon, rounding
from . import prediction
from .absorbed import Absorbed
from .estimate import Estimate
from .prediction import Limits
from .sums_of_squares import explained

MOST_INVERTED = 2000
"""Leverage needs the inverse of a matrix with a row for each level outside the largest factor."""

MOST_PRODUCTS = 2**24
"""It also needs this many numbers: the rows times those levels."""


def _counts(connections: Connections) -> list[int]:
    return [total.shape[-1] for total in connections.totals]


@row_map
def identified(connections: Connections, codes: tuple[Array, ...]) -> Array:
    """(..., m): whether the data determines the sum of each row's effects. A new level is -1."""
    xp, counts = namespace(connections), _counts(connections)
    flags = [own >= 0 for own in codes]
    codes = tuple(xp.where(own < 0, 0, own) for own in codes)
    flags += [lookup(total, own) != 0 for total, own in zip(connections.totals, codes, strict=True)]
    for (f, g), labels in zip(pairs(len(codes)), connections.sets, strict=True):
        flags.append(lookup(labels, codes[f]) == lookup(labels, codes[g] + counts[f]))
    if connections.null:
        flags.append(is_orthogonal(connections.null, codes))
    return functools.reduce(xp.logical_and, flags)


@row_map
def level_effects(absorbed: Absorbed, solution: Solution) -> tuple[Array, ...]:
    """(..., levels) for each factor, NaN for a level that has no weight.

    As in fixest, the first factor holds the constant. Each other factor is 0 at the first of its
    levels in every set that is connected with the first factor.
    """
    backend, connections = backend_of(absorbed), absorbed.connections
    xp, counts, fit = backend.xp, _counts(connections), solution.projection
    effects = [
        y[..., 0] - backend.matvec(x, fit.coef) + 0 * fit.residual_norm[..., None]
        for x, y in zip(absorbed.x_effects, absorbed.y_effects, strict=True)
    ]
    for g in range(1, len(counts)):
        labels, size = connections.sets[g - 1], counts[0] + counts[g]
        of_first, own = cut(labels, (counts[0], counts[g]), -1)
        levels = xp.arange(counts[g], dtype=own.dtype, device=backend.device(own))
        reference = lookup(effects[g], group_minimum(levels, own, size, counts[g] - 1))
        effects[0] = effects[0] + lookup(reference, of_first)
        effects[g] = effects[g] - lookup(reference, own)
    return tuple(
        xp.where(total == 0, xp.nan, values)
        for values, total in zip(effects, connections.totals, strict=True)
    )


@row_map
def has_arbitrary_effects(connections: Connections) -> Array:
    """(...): whether the dummies have more dependences than `level_effects` has references."""
    present = [total != 0 for total in connections.totals]
    with_first = connections.sets[: len(present) - 1]
    references = sum(count_sets(labels, present[0]) for labels in with_first)
    levels = sum(map(backend_of(connections).count, present))
    return levels - references > connections.rank + connections.n_singletons


def _only_identified(values: Array, absorbed: Absorbed) -> Array:
    """NaN for the rows without weight whose effects the others do not determine."""
    if absorbed.weights is None:
        return values
    xp = namespace(values)
    return xp.where(identified(absorbed.connections, absorbed.codes), values, xp.nan)


def fitted(rows: Rows, solution: Solution, absorbed: Absorbed) -> Array:
    """Xb plus the effects."""
    rows = with_levels(absorbed, rows, absorbed.codes)
    return _only_identified(prediction.fitted(rows, solution), absorbed)


def residuals(rows: Rows, solution: Solution, absorbed: Absorbed) -> Array:
    """y less `fitted`."""
    return _only_identified(prediction.residuals(rows, solution), absorbed)


def has_variances(absorbed: Absorbed, rows: int = 0) -> bool:
    """Whether `variances` can be had, for the fitted rows or for so many new ones."""
    counts = _counts(absorbed.connections)
    if not (inverted := sum(counts) - max(counts)):
        return True
    if not absorbed.codes or inverted > MOST_INVERTED:
        return False
    return inverted * max(absorbed.codes[0].shape[-1], rows) <= MOST_PRODUCTS


@row_map
def variances(absorbed: Absorbed, codes: tuple[Array, ...]) -> Array:
    """(..., m): d'(D'WD)⁻d for rows of dummies d that are `identified`."""
    backend, totals = backend_of(absorbed), absorbed.connections.totals
    xp = backend.xp
    if len(codes) == 1:
        return 1 / lookup(totals[0], codes[0])
    order = sorted(range(len(codes)), key=lambda f: -totals[f].shape[-1])
    fitted_codes, totals, codes = (
        tuple(a[f] for f in order) for a in (absorbed.codes, totals, codes)
    )
    D = Dummies(fitted_codes, absorbed.weights, totals)
    (first, _), (_, own) = D.split(D.inverse), D.split(D.totals)
    identity = backend.eye(own.shape[-2], own)
    means, complement = D.complement(xp.reshape(identity, (*[1] * (own.ndim - 2), *identity.shape)))
    # A ridge makes the complement regular. The second term undoes it, but for its square.
    ridge = epsilon(xp, own.dtype) ** 0.55 * xp.where(own == 0, 1.0, own)
    R_inv = backend.cholesky(complement + ridge * identity)[1]
    u = gather_all(cut(R_inv, D.counts[1:], -2), codes[1:]) - gather(means @ R_inv, codes[0])
    undone = backend.sum_squares(u @ (R_inv * xp.sqrt(ridge)).mT)
    return gather(first, codes[0])[..., 0] + backend.sum_squares(u) + undone


@row_map
def leverage(absorbed: Absorbed, weights: Array | None) -> Array:
    """(..., n): the diagonal of the dummies' own hat matrix, and 0 for a row without `weights`."""
    h = variances(absorbed, absorbed.codes)
    return h if weights is None else namespace(h).where(weights == 0, 0.0, h * weights)


@row_map
def demeaned(absorbed: Absorbed, new: Rows, codes: tuple[Array, ...], solution: Solution) -> Rows:
    """New predictors less the effects of their levels."""
    backend, (R, R_inv, _, _) = backend_of(absorbed), solution.factor
    xp = backend.xp
    X = new.X - gather_all(absorbed.x_effects, codes)
    if not backend.surely_all(~aliased(solution)):
        # A row that follows a dependence to within the error of demeaning follows it.
        multiples = R_inv @ R
        errors = absorbed.x_errors[..., None, :] + 4 * rounding(X) * xp.abs(new.X)
        implied, allowed = X @ multiples, errors + errors @ xp.abs(multiples)
        X = xp.where(aliased(solution)[..., None, :] & (xp.abs(X - implied) <= allowed), implied, X)
    return new._replace(X=X)


@row_map
def with_levels(absorbed: Absorbed, rows: Rows, codes: tuple[Array, ...]) -> Rows:
    """Demeaned rows, with what was subtracted from their y as an offset."""
    level = gather_all(absorbed.y_effects, codes)[..., 0]
    return rows._replace(offset=level if rows.offset is None else level + rows.offset)


@kernel
def r2_within(estimate: Estimate, within: Array | None) -> Array:
    """1 - SSE over the squared length of the demeaned y, which by default the solution shows."""
    fit = estimate.solution.projection
    if within is not None:
        return 1 - (fit.residual_norm / within) ** 2
    model = explained(estimate)
    return (model / namespace(model).hypot(model, fit.residual_norm)) ** 2


@row_map
def limits(
    within: Limits,
    known: Array,
    variance: Array | None,
    weights: Array | None,
    s: Array,
    width: Array | None,
) -> Limits:
    """Predictions at demeaned rows, with the `variance` of the effects and of new observations."""
    xp = namespace(within)
    mean = xp.where(known, within.mean, xp.nan)
    if variance is None:
        return Limits(mean, xp.full_like(mean, xp.nan), None, None)
    added = s[..., None] * xp.sqrt(variance if weights is None else variance + 1 / weights)
    std_err = xp.where(known, xp.hypot(within.std_err, added), xp.nan)
    if width is None:
        return Limits(mean, std_err, None, None)
    return Limits(mean, std_err, mean - width * std_err, mean + width * std_err)
