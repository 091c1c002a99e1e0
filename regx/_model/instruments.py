"""The tests of a two-stage fit's instruments."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from .._backend import Array, backend_of
from .._inference import coefficients, instruments
from .._inference.covariance import CLASSICAL
from .._inference.estimate import Estimate
from .._inference.hypotheses import FTest
from .._inference.instruments import Instruments
from .._inference.residual_tests import ChiSquareTest
from .._inputs.arrays import common_batch, with_axes, with_more_axes
from .._inputs.conversion import beside
from .._inputs.groups import Ways
from .._inputs.placement import hand_back
from .._report.effects import FirstStage
from .._solve.two_stage import reduced_form_rows
from .prepared import blocks_of, sandwich_of

if TYPE_CHECKING:
    from .fit import Fit


def _instruments_of(fit: Fit, what: str) -> Instruments:
    if fit._instruments is None:
        raise ValueError(f"`{what}` needs instruments, and this fit has none. See regx.iv.")
    return fit._instruments


def _reduced_form(fit: Fit, joint: Estimate, of_y: float, of_x: Array) -> Estimate:
    """The regression of `of_y` times y plus X times `of_x` on all instruments, as the fit's."""
    blocks, axes = blocks_of(fit._layout), max(fit._like.ndim, of_x.ndim - 1)

    widened = functools.partial(with_more_axes, count=axes - fit._like.ndim)
    factors = with_axes(backend_of(of_x).asarray(of_y, of_x), axes), with_axes(of_x, axes + 1)
    reduced = instruments.on_instruments(widened(joint), *factors, blocks)
    if fit._covariance == CLASSICAL:
        return reduced
    rows = reduced_form_rows(widened(fit._source.with_all_columns()), *factors, blocks=blocks)
    labels, absorbed = widened((fit._estimate.sandwich.codes, fit._absorbed))  # type: ignore[union-attr]
    labels = Ways(labels) if isinstance(labels, tuple) else labels
    return reduced._replace(sandwich=sandwich_of(fit._covariance, reduced, rows, labels, absorbed))


def _first_stage(fit: Fit) -> tuple[Array, ...]:
    """The arrays of `FirstStage`."""
    joint, kept = _instruments_of(fit, "first_stage")
    if kept is not None:
        return kept
    backend, blocks = backend_of(fit._like), blocks_of(fit._layout)
    identity, for_each = backend.eye(blocks.endogenous, fit._like), fit._estimate.for_each

    def results(j: int) -> list[Array]:
        stage = _reduced_form(fit, joint, 0.0, identity[j, :])
        test = instruments.exclusion_test(stage, blocks)
        numbers = (*vars(test).values(), instruments.partial_r2(stage, blocks=blocks))
        vectors = coefficients.coef(stage), coefficients.std_err(stage)
        excluded = (for_each(vector[..., -blocks.instruments :], 1) for vector in vectors)
        return [*map(for_each, numbers), *excluded]

    columns = zip(*map(results, range(blocks.endogenous)), strict=True)
    return tuple(backend.xp.stack(column, axis=fit._like.ndim) for column in columns)


def first_stage(fit: Fit) -> FirstStage:
    """`Fit.first_stage`."""
    layout, arrays = fit._layout, hand_back(_first_stage(fit), fit._template)
    labels = layout.names[-layout.n_endog :], layout.instruments, layout.responses
    return FirstStage(*arrays, *labels)  # type: ignore[call-arg]


def without_rows(fit: Fit) -> Instruments | None:
    """The instruments, with the first stage if its covariance needs the rows."""
    if fit._instruments is None or fit._covariance == CLASSICAL:
        return fit._instruments
    return fit._instruments._replace(first_stage=_first_stage(fit))


def anderson_rubin(fit: Fit, value: Any) -> FTest:
    """`Fit.anderson_rubin`."""
    fit, (value,) = fit._meet(value=value)
    joint, m = _instruments_of(fit, "anderson_rubin").joint, fit._layout.n_endog
    value = beside(value, "value", fit._like, constant=True)
    xp = backend_of(value).xp
    if value.ndim == 0:
        value = xp.broadcast_to(value, (m,))
    elif m == 1 and value.shape[-1] != 1:
        value = value[..., None]
    if value.shape[-1] != m:
        raise ValueError(
            f"`value` must be a number or have shape (..., {m}), with an entry for each endogenous "
            f"predictor; received shape {tuple(value.shape)}."
        )
    common_batch(fit=fit._like.shape, value=value.shape[:-1])
    test = instruments.exclusion_test(
        _reduced_form(fit, joint, 1.0, -value), blocks_of(fit._layout)
    )
    return hand_back(test, fit._template)


def sargan(fit: Fit) -> ChiSquareTest:
    """`Fit.sargan`."""
    joint, blocks = _instruments_of(fit, "sargan").joint, blocks_of(fit._layout)
    classical = fit._estimate._replace(sandwich=None)
    return hand_back(instruments.sargan(classical, joint, blocks=blocks), fit._template)
