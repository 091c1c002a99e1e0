"""The estimators that prepare their rows: with absorbed effects, with instruments, or with both."""

from __future__ import annotations

import dataclasses
from typing import Any

import numpy as np

from .._backend import Array, backend_of, is_numpy, on_own_device, to_device, tree_map
from .._inference.absorbed import Absorbed, absorb
from .._inference.covariance import CLASSICAL, Covariance
from .._inference.estimate import Estimate, estimate
from .._inference.instruments import Instruments, two_stage
from .._inference.status import Status
from .._inputs import arrays
from .._inputs.conversion import is_tracked
from .._inputs.effects import arrange_factors, read_factors
from .._inputs.labels import Labels
from .._inputs.placement import hand_back
from .._report.effects import Levels
from .._report.frames import on_host
from .._solve.connections import connect
from .._solve.two_stage import of_predictors
from .._solve.types import Rows
from .._sources.memory import InMemory
from .covariances import with_covariance
from .estimator import assemble
from .fit import Fit
from .prepared import blocks_of
from .reading import Reading
from .warnings import describe_problems, negative_variances


def with_factors(data: Reading, absorb: Any) -> Reading:
    """The data with all its absorbed factors: those of a formula, and then those of `absorb`."""
    given = data.extra.get("absorb") or (
        () if absorb is None else read_factors(absorb, data.rows.y.shape[-1])
    )
    factors, layout = (*data.effects, *given), data.layout
    if not factors:
        return data
    names = tuple(factor.name for factor in factors)
    if len(set(names)) < len(names):
        raise ValueError(f"Each absorbed factor must have a name of its own; received {names}.")
    levels = tuple(Levels(factor.levels) for factor in factors)
    layout = layout._replace(intercept=False, effects=names, levels=levels)
    rows = data.rows
    if any(is_tracked(data.template, absorb=factor.codes) for factor in factors):
        rows = hand_back(rows, data.template)
    elif traced := [factor.codes for factor in factors if factor.levels is None]:
        rows = to_device(rows, traced[0])
    return data._replace(rows=rows, layout=layout, effects=factors)


def _absorbing(
    rows: Rows, factors: tuple[Labels, ...], include: Array | None, drop: bool
) -> tuple[Estimate, Rows, Absorbed, tuple[Array, Array]]:
    codes, counts, rows = arrange_factors(factors, rows, drop=drop)
    if include is not None:
        include = arrays.with_axes(include, rows.axis + 1)
    like = backend_of(rows).asarray(0.0, rows.y)
    if rows.weights is None and all(map(is_numpy, codes)):  # Then the host finds the pattern.
        like = np.zeros((), f"float{backend_of(like).xp.finfo(like.dtype).bits}")
    codes = to_device(codes, like)
    pattern = connect(codes, rows.weights, like, counts=counts)
    return absorb(rows, *to_device((codes, *pattern), rows.X), include)


def _singletons(fit: Fit) -> list[str]:
    if fit._absorbed is None or not (counts := on_host(fit.n_singletons)).any():
        return []
    if counts.ndim == 0 and not on_host(fit.nobs):
        raise ValueError(
            "No row is left to fit: each is a singleton, which is alone in a level of an absorbed "
            "factor. Absorb factors with fewer levels."
        )
    where = f" in {np.count_nonzero(counts):,} of {counts.size:,} fits" if counts.ndim else ""
    return [
        f"Singletons were left out{where}: {'up to ' if where else ''}{counts.max():,} rows. "
        "Such a row is alone in a level of an absorbed factor, so it says nothing of the slopes."
    ]


def _inexact_rank(fit: Fit) -> list[str]:
    exact = fit._absorbed and fit._absorbed.connections.is_exact
    if exact is None or on_host(exact).all():
        return []
    return [
        "The absorbed factors are too large and too sparse to find every dependence among three "
        "or more of them. If they have one, `df_resid` is too small, and a prediction that is not "
        "estimable is not NaN."
    ]


def _refuse_failure(fit: Fit, status: np.ndarray) -> None:
    """For a single fit, raise the error that a batch would give as a status."""
    if status.ndim == 0 and status & Status.NOT_CONVERGED:
        raise RuntimeError(
            "The absorbed effects did not converge, so there are no estimates. Too few rows "
            "connect the levels of the factors. Absorb fewer factors, or merge small levels."
        )
    if status.ndim == 0 and status & Status.NOT_IDENTIFIED and fit._instruments is not None:
        absent = on_host(fit._instruments.joint.solution.factor.absent)
        _, q, m = blocks_of(fit._layout)
        useful = np.count_nonzero(~absent[-q - m : -m])
        others = "the exogenous predictors" + " and the absorbed effects" * bool(
            fit._layout.effects
        )
        cause = (
            f"only {useful} of the {q} excluded instruments vary beyond {others} and each other"
            if useful < m
            else f"the {q} excluded instruments have no effect on one of them, or on a combination"
        )
        raise ValueError(
            f"The model is not identified. It has {m} endogenous predictors, and {cause}. "
            "Add an instrument, or remove a predictor."
        )


@on_own_device
def fit_prepared(
    data: Reading, include: Any, covariance: Covariance, *, drop: bool
) -> tuple[Fit, list[str]]:
    """The fit of rows in memory, and what to warn of.

    With instruments, the rows are those of the joint regression. `drop` is for missing labels.
    """
    rows, layout, absorbed, errors = data.rows, data.layout, None, None
    arrays.check_width(rows.X)
    if data.effects:
        result, rows, absorbed, errors = _absorbing(rows, data.effects, include, drop)
    else:
        result = estimate(rows, None, intercept=layout.intercept)[0]
        rows = rows._replace(y=rows.y * 1)  # The caller could overwrite it. X is a copy already.
    source, instruments, names = InMemory(rows), None, layout.names
    if layout.n_endog:
        blocks = blocks_of(layout)
        instruments, result = Instruments(result), two_stage(result, errors, blocks)
        source = source.take(blocks.predictors)
        if absorbed is not None:
            own = tree_map(
                lambda a: of_predictors(a, blocks), (absorbed.x_effects, absorbed.x_errors)
            )
            absorbed = absorbed._replace(x_effects=own[0], x_errors=own[1])
        names = (*names[: blocks.exogenous], *layout.instruments, *names[blocks.exogenous :])
    fit = assemble(result, source, layout, data.template, data.removed, data.origin)
    fit = dataclasses.replace(fit, _absorbed=absorbed, _instruments=instruments)
    messages = data.messages
    if backend_of(fit._like).is_concrete(fit._like):
        plain = fit._as_computed()
        messages += _singletons(plain) + _inexact_rank(plain)
        if (status := on_host(plain.status)).any():
            if np.any(status & (Status.NOT_FINITE | Status.NEGATIVE_WEIGHT)):
                arrays.refuse_bad_values(data.rows, names, in_batches=data.strict)
            _refuse_failure(fit, status)
            messages += describe_problems(fit)
    if covariance is not CLASSICAL:
        fit = with_covariance(fit, covariance, data.cluster, source)
    return fit, messages + negative_variances(fit)
