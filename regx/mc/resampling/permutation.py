"""Freedman and Lane's permutation test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..._model.fit import Fit
from ..._solve.types import epsilon
from .reduction import null_errors, observed_test, reduce, restrict
from .runs import Run
from .schemes import Scheme, row_population
from .significance import ResampledTest, resampled_test


def permutation_test(
    fit: Fit,
    hypothesis: Any,
    value: Any = 0,
    *,
    reps: int = 9_999,
    seed: int | None = None,
    key: jax.Array | None = None,
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    progress: bool = True,
) -> ResampledTest:
    """Test Lβ = value by permuting the residuals of the model in which it holds.

    Every response gets the same permutations, so `p_adjusted` allows for their correlation. The
    test is exact when only the intercept is left free, and very nearly so otherwise. Permuting
    cannot move a mean, so if that model lacks the constant, as when the intercept is tested or
    the weights differ, the residuals' signs are flipped at random too.

    Parameters
    ----------
    fit : Fit
        One design, with one response or many. With an HC covariance the statistic is robust,
        which keeps the test valid in large samples whose errors differ in variance.
    hypothesis, value
        As in `Fit.test`.
    reps, seed : int
        The number of draws, and their seed, which is 0 by default.
    key : JAX key, optional
        In place of `seed`, for use inside a trial, ``jit`` or ``vmap``.
    chunk, devices, progress
        As in `simulate`.

    Returns
    -------
    ResampledTest

    Examples
    --------
    >>> import regx
    >>> rng = np.random.default_rng(0)
    >>> X, Y = rng.normal(size=(40, 2)), rng.normal(size=(5, 40))
    >>> Y[3] += 2 * X[:, 0]
    >>> permutation_test(regx.ols(X, Y), "x1 = 0").p_adjusted < 0.01
    array([False, False, False,  True, False])
    """
    run = Run(fit, reps, seed, key, chunk, devices, progress)
    if isinstance(fit, Fit) and (fit._covariance.needs_clusters or fit.cov == "newey_west"):
        raise ValueError(
            f"`fit` has cov={fit.cov!r}, and correlated rows cannot be permuted. For clusters, "
            "use mc.bootstrap_test."
        )
    reduced = reduce(fit)
    restriction = restrict(fit, reduced, hypothesis, value)
    population = row_population(reduced, restriction.directions, null_errors(reduced, restriction))
    constant = reduced.basis.sum(axis=0) / reduced.nobs**0.5
    inside = (constant**2).sum() - ((restriction.directions @ constant) ** 2).sum()
    # Over a third of the digits tell a model that contains the constant from one that does not.
    signed = inside <= 1 - epsilon(np, constant.dtype) ** 0.38
    if reduced.traced:
        population, signed = population._replace(signed=signed), False
    scheme = Scheme("signed permutation" if signed else "permutation", reduced.cov)
    return resampled_test(fit, observed_test(reduced, restriction), population, scheme, run)
