"""Checking the theory of least squares, and regx with it, by simulation."""

from __future__ import annotations

import collections
import functools
import time
from collections.abc import Sequence
from numbers import Real
from typing import Any

import jax
import numpy as np

import regx

from ..._model.ols import ols
from ..engine.blocks import Engine, require_memory, whole_number
from ..engine.tracing import CallArguments, trace_pure, trace_trial
from .checks import checks, wrong_p_values
from .replicates import SUMS, ErrorLaw, error_law, model_of, one_replicate
from .report import Report
from .theory import generated_design, theory

_DESIGN_COPIES = 8  # Held at once, between the exact theory and the fit.
_SIGMA_RANGE = (1e-100, 1e100)  # Variances, and their products with X, stay well inside float64.


def verify(
    n: int | None = None,
    k: int | None = None,
    *,
    reps: int = 1_000_000,
    seed: int = 0,
    X: Any = None,
    beta: Any = None,
    sigma: float = 1.0,
    errors: str | ErrorLaw = "normal",
    chunk: int | None = None,
    devices: Sequence[jax.Device] | None = None,
    progress: bool = True,
) -> Report:
    """Simulate Y = β₀ + Xβ + σε, fit it with `ols`, and compare the results with exact theory.

    The report covers the means and covariances of b, Ŷ and e; E(MSE) and E(MSR); the
    distributions of MSE, F and t; power; and the coverage of intervals. With normal errors it
    fails for at most 1 seed in 1,000, at any `reps`. Memory does not grow with `reps`.

    Parameters
    ----------
    n, k : int
        Rows and predictors of a generated design, by default 100 and 4.
    reps, seed : int
    X : (n, k), optional
        Your own predictors, without a column of ones.
    beta : (k + 1,), optional
        Intercept first. The default slopes give the F test a moderate power.
    sigma : float
    errors : str or callable
        "normal", "heavy-tailed", "skewed", "heteroskedastic", "autocorrelated", or a JAX
        function `(key, X) -> (n,)` of standardised errors.
    chunk, devices, progress
        As in `simulate`.

    Returns
    -------
    Report

    Examples
    --------
    >>> verify(n=100, k=4, reps=20_000).passed
    True
    """
    reps, seed = whole_number("reps", reps, 1), whole_number("seed", seed, 0, bits=64)
    law, engine = error_law(errors), Engine(chunk, devices, progress)
    least, most = _SIGMA_RANGE
    if not (isinstance(sigma, Real) and least <= float(sigma) <= most):
        raise ValueError(f"sigma must be a number from {least} to {most}; got {sigma!r}")
    X = _generated(n, k, seed) if X is None else _given(X, n, k)
    if beta is not None:
        beta = _finite("beta", beta)
        if beta.shape != (X.shape[1] + 1,):
            raise ValueError(
                f"beta must hold the intercept and then {X.shape[1]} slopes; got shape {beta.shape}"
            )
    exact = theory(X, beta, float(sigma), reps)

    arrays, functions = {"model": model_of(exact)}, {"ols": regx.ols, "errors": law}
    if isinstance(errors, str) and regx.ols is ols:  # Only regx's own code is known not to change.
        call = trace_pure(one_replicate, CallArguments(arrays, functions))
    else:
        function = functools.partial(one_replicate, **functions)
        (call,) = trace_trial(function, [CallArguments(arrays, {})], double=True)
    engine.prepare(call, SUMS)  # So that the time below is that of the replicates.
    start = time.perf_counter()
    totals = engine.collect(call, reps, seed, SUMS)
    seconds = time.perf_counter() - start

    with np.errstate(invalid="ignore", over="ignore"):  # Errors of inf or NaN fail their checks.
        rows = (*checks(exact, totals, reps), *wrong_p_values(regx.ols, exact))
    name = errors if isinstance(errors, str) else getattr(errors, "__name__", "custom")
    kinds = collections.Counter(device.device_kind for device in engine.devices)
    device = ", ".join(kind if count == 1 else f"{count} x {kind}" for kind, count in kinds.items())
    return Report(rows, exact, totals.bins, reps, seed, name, device, seconds)


def _finite(name: str, values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biufO" or not np.isfinite(array := array.astype(float)).all():
        raise ValueError(f"{name} must hold finite real numbers only; remove or replace the others")
    return array


def _require_size(n: int, k: int) -> None:
    if k < 1 or n < k + 2:
        raise ValueError(
            f"n must be at least k + 2, and k at least 1, for MSE and F to exist; got n={n}, k={k}"
        )
    row = jax.ShapeDtypeStruct((_DESIGN_COPIES, k + 1), float)
    require_memory(row, n, f"a design of n={n:,} by k={k:,}", "Lower n or k")


def _generated(n: int | None, k: int | None, seed: int) -> np.ndarray:
    n = 100 if n is None else whole_number("n", n, 1)
    k = 4 if k is None else whole_number("k", k, 1)
    _require_size(n, k)
    return generated_design(n, k, seed)


def _given(X: Any, n: int | None, k: int | None) -> np.ndarray:
    X = _finite("X", X)
    if X.ndim == 1:
        X = X[:, None]
    if X.ndim != 2:
        raise ValueError(f"X must have the shape (n, k); got {X.shape}")
    if n not in (None, X.shape[0]) or k not in (None, X.shape[1]):
        raise ValueError(f"X has the shape {X.shape}, but n={n} and k={k}; leave n and k out")
    _require_size(*X.shape)
    return X
