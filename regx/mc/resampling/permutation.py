"""Freedman and Lane's permutation test."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from ..._model.fit import Fit
from ..engine.blocks import Engine
from .reduction import null_errors, observed_test, reduce, restrict
from .schemes import Pool, Scheme
from .significance import ResampledTest, resampled_test

_SPANNED = 1e-6
"""The share of the constant that may lie outside a model which is still said to contain it."""


def permutation_test(
    fit: Fit,
    hypothesis: Any,
    value: Any = 0,
    *,
    reps: int = 9_999,
    seed: int = 0,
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
    engine = Engine(chunk, devices, progress)
    if isinstance(fit, Fit) and fit.cov in ("cluster", "newey_west"):
        raise ValueError(
            f"`fit` has cov={fit.cov!r}, and correlated rows cannot be permuted. For clusters, "
            "use mc.bootstrap_test."
        )
    reduced = reduce(fit)
    restriction = restrict(fit, reduced, hypothesis, value)
    constant = reduced.basis.sum(axis=0) / np.sqrt(len(reduced.basis))
    inside = np.sum(constant**2) - np.sum((restriction.directions @ constant) ** 2)
    scheme = Scheme("permutation" if inside > 1 - _SPANNED else "signed permutation", fit.cov)
    pool = Pool(restriction.directions, reduced.basis, null_errors(reduced, restriction))
    f_stat = observed_test(reduced, restriction).f_stat
    return resampled_test(fit, f_stat, pool, scheme, reps, seed, engine)
