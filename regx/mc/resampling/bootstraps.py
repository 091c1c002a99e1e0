"""The wild, residual and pairs bootstraps of a fit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import jax
import numpy as np
from jax import Array

from ..._backend import namespace
from ..._inference import coefficients
from ..._inference.sums_of_squares import sigma
from ..._model.fit import Fit
from .distribution import Bootstrap
from .reduction import for_all_columns, null_errors, observed_test, reduce, restrict
from .runs import Run
from .schemes import (
    Population,
    Scheme,
    bootstrap_population,
    bootstrap_scheme,
    coefficient_directions,
    resample,
)
from .significance import ResampledTest, resampled_test, response_names

Method = Literal["wild", "residual", "pairs"]
Multipliers = Literal["rademacher", "webb", "mammen", "normal"]


def _draw(
    key: Array, population: Population, coef: Array, unit: Array, *, scheme: Scheme
) -> tuple[Any, Any]:
    refit = resample(key, population, scheme, joint=False)
    return coef + unit * refit.shift, refit.t_stat()


def bootstrap(
    fit: Fit,
    method: Method = "wild",
    *,
    reps: int = 9_999,
    seed: int | None = None,
    key: Array | None = None,
    multipliers: Multipliers | None = None,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    progress: bool = True,
) -> Bootstrap:
    """Bootstrap the coefficients, for their standard errors and confidence limits.

    Parameters
    ----------
    fit : Fit
        One design, with one response or many. Each draw is studentised with the fit's `cov`, and
        the clusters of a clustered fit are resampled whole.
    method : "wild", "residual" or "pairs"
        Multiply each residual by a random number, which keeps unequal variances; draw the
        residuals with replacement, which assumes equal ones; or draw whole rows.
    reps, seed : int
        The number of draws, and their seed, which is 0 by default.
    key : JAX key, optional
        In place of `seed`, for use inside a trial, ``jit`` or ``vmap``.
    multipliers : "rademacher", "webb", "mammen" or "normal", optional
        For the wild bootstrap. By default signs, or with under 12 rows or clusters Webb's six
        points.
    chunk, devices, progress
        As in `simulate`.

    Returns
    -------
    Bootstrap

    Examples
    --------
    >>> import regx
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=100)
    >>> fit = regx.ols(x, 2 * x + x * rng.normal(size=100), cov="HC3")
    >>> lower, upper = bootstrap(fit).conf_int()[1]
    >>> print(lower < 2 < upper)
    True
    """
    run, reduced = Run(fit, reps, seed, key, chunk, devices, progress), reduce(fit)
    scheme, estimate = bootstrap_scheme(reduced, method, multipliers), reduced.estimate
    coef, solution = coefficients.coef(estimate), estimate.solution
    population = bootstrap_population(reduced, scheme, coefficient_directions(reduced, scheme))
    unit = sigma(estimate)[:, None] * solution.factor.unscaled_se
    draws = run(_draw, scheme, population=population, coef=coef, unit=unit)

    def shaped(values: Any) -> Any:
        whole = for_all_columns(reduced, namespace(draws).asarray(values), np.nan)
        return whole.reshape(*values.shape[:-2], *fit._like.shape, len(reduced.kept))

    figures = map(shaped, (coef, coefficients.std_err(estimate), *draws))
    coef, std_err, coef_draws, t_draws = figures
    labels = fit.names, response_names(fit)
    return Bootstrap(coef, std_err, coef_draws, t_draws, *labels, str(scheme), fit.cov, run.seed)


def bootstrap_test(
    fit: Fit,
    hypothesis: Any,
    value: Any = 0,
    *,
    method: Method = "wild",
    reps: int = 9_999,
    seed: int | None = None,
    key: Array | None = None,
    multipliers: Multipliers | None = None,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    progress: bool = True,
) -> ResampledTest:
    """Test Lβ = value, referring the F of `Fit.test` to its bootstrap distribution.

    The wild and residual bootstraps draw from the fit in which the hypothesis holds. Rows cannot
    be made to obey it, so the pairs bootstrap tests Lβ = Lb in each resample, and its size is
    less accurate. `hypothesis` and `value` are as in `Fit.test`, and the rest as in `bootstrap`.

    Returns
    -------
    ResampledTest

    Examples
    --------
    >>> import regx
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=100)
    >>> fit = regx.ols(x, 2 * x + x * rng.normal(size=100), cov="HC3")
    >>> print(bootstrap_test(fit, "x1 = 0").p_value)
    0.0001
    """
    run, reduced = Run(fit, reps, seed, key, chunk, devices, progress), reduce(fit)
    scheme = bootstrap_scheme(reduced, method, multipliers)
    restriction = restrict(fit, reduced, hypothesis, value)
    null = None if method == "pairs" else null_errors(reduced, restriction)
    population = bootstrap_population(reduced, scheme, restriction.directions, null)
    return resampled_test(fit, observed_test(reduced, restriction), population, scheme, run)
