"""A fit's results that involve its absorbed effects: their values, and predictions."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .._backend import Array, backend_of, namespace, to_device
from .._inference import effects, prediction, sums_of_squares
from .._inference.absorbed import Absorbed, beside
from .._inputs import arrays
from .._inputs.effects import new_codes, read_factors
from .._inputs.frames import Frame, is_frame
from .._inputs.labels import labels_of
from .._inputs.placement import hand_back
from .._report.effects import FixedEffects
from .._solve.types import Rows
from .prepared import leverage
from .warnings import not_estimable, warn

if TYPE_CHECKING:
    from .fit import Fit

_ARBITRARY = (
    "The absorbed factors depend on each other, as age, year and year of birth do. These effects "
    "are one of many solutions that give the same fitted values, so do not compare their levels."
)


def absorbed_by(fit: Fit, what: str) -> Absorbed:
    """The absorbed factors of a fit that must have some."""
    if fit._absorbed is None:
        raise ValueError(
            f"`{what}` needs absorbed effects, and this fit has none. Write y ~ x | firm, or pass "
            "`absorb`."
        )
    return fit._absorbed


def fixed_effects(fit: Fit) -> dict[str, FixedEffects]:
    """`Fit.fixed_effects`."""
    layout, absorbed = fit._layout, absorbed_by(fit, "fixed_effects")
    values = effects.level_effects(absorbed, fit._estimate.solution)
    if len(values) > 2:
        arbitrary = effects.has_arbitrary_effects(absorbed.connections)
        if backend_of(arbitrary).is_concrete(arbitrary) and namespace(arbitrary).any(arbitrary):
            warn([_ARBITRARY])
    return {
        name: FixedEffects(hand_back(own, fit._template), name, levels, layout.responses)
        for name, levels, own in zip(layout.effects, layout.levels, values, strict=True)
    }


def r2_within(fit: Fit) -> Array:
    """`Fit.r2_within`."""
    absorbed_by(fit, "r2_within")
    centre = fit._instruments and fit._instruments.joint.solution.centre
    return effects.r2_within(fit._estimate, centre.deviation if centre else None)


def n_singletons(fit: Fit) -> Array:
    """`Fit.n_singletons`."""
    estimate, count = fit._estimate, fit._estimate.nobs * 0
    if fit._absorbed is not None:
        (count,) = beside((fit._absorbed.connections.n_singletons,), count)
    return estimate.for_each(count)


def row_statistic(fit: Fit, name: str) -> Callable[..., Array]:
    """The function of the rows and the solution that gives `fitted`, `residuals` or `leverage`."""
    if name == "leverage" and (fit._absorbed or fit._instruments):
        return functools.partial(leverage, fit)
    if fit._absorbed is None:
        return getattr(prediction, name)
    return functools.partial(getattr(effects, name), absorbed=fit._absorbed)


def _new_codes(fit: Fit, new: Any, absorb: Any, m: int) -> list[np.ndarray]:
    """For each factor, the levels of the m new rows: from `absorb`, or from columns of `new`."""
    layout = fit._layout
    known = list(zip((levels.index for levels in layout.levels), layout.effects, strict=True))
    if absorb is not None:
        given = read_factors(absorb, m)
        if len(given) != len(known):
            raise ValueError(
                f"`absorb` must have labels for {', '.join(layout.effects)}, in that order; "
                f"received {len(given)} factors."
            )
        return [new_codes(*own, [labels]) for own, labels in zip(known, given, strict=True)]
    frame = Frame(new, "new") if is_frame(new) else None
    in_formula = frame is not None and bool(getattr(layout.encode, "effects", None))
    codes = list(layout.encode.effect_codes(new)) if in_formula else []
    for levels, name in known[len(codes) :]:
        names = [name] if levels is None or levels.nlevels == 1 else levels.names
        if frame is None or not all(map(frame.has, names)):
            raise ValueError(
                f"This fit absorbs the effects of {name}, so a prediction needs each new row's "
                "label. Pass them as `absorb`."
            )
        codes.append(new_codes(levels, name, [labels_of(frame.column(n), n) for n in names]))
    return codes


def _refuse_limits(fit: Fit) -> None:
    if fit._estimate.sandwich is not None:
        raise ValueError(
            "Limits need the variances of the absorbed effects, which a robust covariance does not "
            'estimate. Use `with_cov("classical")`, or leave out `interval`.'
        )
    raise ValueError(
        "Limits need the variances of the absorbed effects. With several factors, these need the "
        f"fitted rows, at most {effects.MOST_INVERTED:,} levels beside the largest factor, and at "
        f"most {effects.MOST_PRODUCTS:,} of those levels times rows. Leave out `interval`."
    )


def predict(
    fit: Fit,
    new: Any,
    absorb: Any,
    weights: Any,
    tail: Array,
    options: dict[str, Any],
    notes: list[str],
    rows: Rows,
) -> list[Array]:
    """The parts of a `Prediction` at the `rows` of `new`, or at the fitted rows."""
    absorbed, estimate = absorbed_by(fit, "absorb"), fit._estimate
    interval, simultaneous = options["interval"], options["simultaneous"]
    if new is None:
        if absorb is not None:
            raise ValueError("`absorb` goes with `new` rows.")
        rows, codes = rows._replace(weights=absorbed.weights), absorbed.codes
    else:
        absorbed = to_device(absorbed, rows.X)
        like, axes = absorbed.x_errors, rows.axis + 1 - absorbed.x_errors.ndim
        if axes:
            absorbed, estimate = arrays.with_more_axes((absorbed, estimate), axes)
        found = _new_codes(fit, new, absorb, rows.X.shape[-2])
        codes = to_device(tuple(arrays.with_axes(own, rows.axis + 1) for own in found), like)
        rows = to_device(rows, like)
    known = effects.identified(absorbed.connections, codes)
    codes = tuple(namespace(own).where(own < 0, 0, own) for own in codes)
    if new is not None:
        rows = effects.demeaned(absorbed, rows, codes, estimate.solution)
    elif rows.complete is not None:
        known = known & rows.complete
    within = effects.with_levels(absorbed, rows, codes)
    limits, estimable = prediction.predict(estimate, within, tail, interval=None, simultaneous=None)

    variance = width = None
    if estimate.sandwich is None and effects.has_variances(absorbed, rows.X.shape[-2]):
        variance = effects.variances(absorbed, codes)
    elif interval is not None:
        _refuse_limits(fit)
    if interval is not None:
        whole = estimate._replace(rank=estimate.nobs - estimate.df_resid, absorbed_df=None)
        width = prediction.multiplier(whole, rows.X, tail, interval, simultaneous)
    if interval != "prediction":
        weights = None
    elif weights is not None:
        weights = arrays.new_weights(weights, rows.X, estimate.batch)
    else:
        weights = 1.0 if rows.weights is None else rows.weights
    if new is not None and (backend := backend_of(known)).is_concrete(known):
        notes += _unknown_levels(backend.to_numpy(known))
        if estimable is not None and backend.is_concrete(estimable):
            notes += not_estimable(backend.to_numpy(estimable | ~known))
    parts = effects.limits(limits, known, variance, weights, sums_of_squares.sigma(estimate), width)
    return [part for part in parts if part is not None]


def _unknown_levels(known: np.ndarray) -> list[str]:
    if known.all():
        return []
    count, first = known.size - np.count_nonzero(known), np.argwhere(~known)[0][-1]
    return [
        f"{count:,} of {known.size:,} predictions are NaN (the first is row {first}). Their levels "
        "of the absorbed factors are missing or new, or the fitted rows do not determine the sum "
        "of their effects."
    ]
