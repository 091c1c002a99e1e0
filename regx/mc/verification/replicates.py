"""One replicate of `verify`: its errors, its fit, and the sums that are kept of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..engine.schedule import Fold
from ..samplers import distributions
from .theory import ALPHA, PROBABILITIES, Theory

ErrorLaw: TypeAlias = Callable[[Array, Array], Array]
"""From a key and the predictors `(n, k)` to standardised errors `(n,)`."""


def _normal(key: Array, X: Array) -> Array:
    return distributions.normal(key, len(X))


def _heavy_tailed(key: Array, X: Array) -> Array:
    return distributions.student_t(key, len(X), df=5, standardize=True)


def _skewed(key: Array, X: Array) -> Array:
    return distributions.lognormal(key, len(X), sigma=0.5, standardize=True)


def _heteroskedastic(key: Array, X: Array) -> Array:
    variance = len(X) * jax.nn.softmax((X[:, 0] - X[:, 0].mean()) / X[:, 0].std())
    return jnp.sqrt(variance) * distributions.normal(key, len(X))


def _autocorrelated(key: Array, X: Array) -> Array:
    return distributions.ar1(key, len(X), rho=0.5, standardize=True)


NAMED: dict[str, ErrorLaw] = {
    "normal": _normal,
    "heavy-tailed": _heavy_tailed,
    "skewed": _skewed,
    "heteroskedastic": _heteroskedastic,
    "autocorrelated": _autocorrelated,
}


def error_law(errors: str | ErrorLaw) -> ErrorLaw:
    """The function that `errors=` stands for."""
    law = NAMED.get(errors.replace("_", "-")) if isinstance(errors, str) else errors
    if not callable(law):
        raise ValueError(
            f"errors must be one of {', '.join(NAMED)}, or a function (key, X) -> (n,); "
            f"got {errors!r}"
        )
    return law


class TrueModel(NamedTuple):
    """What a replicate needs of the theory."""

    X: Any
    beta: Any
    sigma: Any
    mean: Any
    rows: dict[str, Any]
    vectors: dict[str, tuple[Any, Any]]
    """The exact means and standard deviations of b, Ŷ and e."""
    tested: Any
    """The matrix of the partial F test, `(q, p)`."""
    mean_squares: Any
    """In units of σ²: E(MSE), and E(MSR) under the null and under the alternative."""
    quantiles: Any
    """Of each law at `PROBABILITIES`."""


def model_of(theory: Theory) -> TrueModel:
    k = theory.k
    return TrueModel(
        theory.X,
        theory.beta,
        np.array(theory.sigma),
        theory.mean,
        theory.rows,
        {name: (exact.mean, exact.sd) for name, exact in theory.vectors.items()},
        tested=np.eye(k + 1)[-theory.q :],
        mean_squares=np.array([1, 1, 1 + theory.noncentrality / k]),
        quantiles=np.array([law.quantile(PROBABILITIES) for law in theory.laws()]),
    )


class Replicate(NamedTuple):
    deviations: dict[str, Array]
    """From the exact means: of b, Ŷ and e in standard deviations; of mean squares in σ²."""
    bins: Array
    """For each law, how many of its quantiles the statistic exceeds."""
    events: Array
    """F rejects; then the intervals cover each coefficient, the mean and a new observation."""


class DeviationSums(NamedTuple):
    """Over replicates, of a vector u of deviations."""

    values: Any
    products: Any
    """Of uᵢuⱼ."""
    squared_products: Any


class ReplicateSums(NamedTuple):
    sums: dict[str, DeviationSums]
    bins: Any
    """Counts, `(laws, len(PROBABILITIES) + 2)`. The last is of NaN."""
    events: Any


_NAN_BIN = len(PROBABILITIES) + 1


def one_replicate(
    key: Array, model: TrueModel, ols: Callable[..., Any], errors: ErrorLaw
) -> Replicate:
    """Draw n errors and fit two responses to them: without the slopes, and with them."""
    X, beta, sigma, rows = model.X, model.beta, model.sigma, model.rows
    n, k = X.shape
    at, keys = rows["Ŷ"][0], jax.random.split(key)
    if errors in (_normal, _heavy_tailed, _skewed):  # Any row's error will do for a new one.
        noise, future = sigma * errors(keys[0], X), sigma * errors(keys[1], X[:1])[0]
    else:
        noise, others = sigma * jax.vmap(lambda key: _drawn(errors, key, X))(keys)
        future = others[at]
    fit = ols(X, jnp.stack([jnp.full(n, beta[0]), model.mean]) + noise)
    null, full = 0, 1

    observed = {"b": fit.coef, "Ŷ": fit.fitted, "e": fit.residuals}
    deviations = {
        name: (observed[name][full, rows[name]] - mean) / sd
        for name, (mean, sd) in model.vectors.items()
    }
    mean_squares = jnp.stack([fit.mse[full], fit.msr[null], fit.msr[full]]) / sigma**2
    deviations["mean squares"] = mean_squares - model.mean_squares

    # The partial F tests true values, with the other slopes present.
    partial = fit.test(model.tested, value=model.tested @ beta).f_stat[full]
    t = fit.t_stat[null].at[0].subtract(beta[0] / fit.std_err[null, 0])
    statistics = jnp.hstack([(n - k - 1) * mean_squares[0], fit.f_stat[null], partial, t])
    bins = jax.vmap(jnp.searchsorted)(model.quantiles, statistics)

    limits = fit.conf_int(1 - ALPHA)[full]
    covered = [(limits[:, 0] <= beta) & (beta <= limits[:, 1])]
    for kind, truth in ("confidence", model.mean[at]), ("prediction", model.mean[at] + future):
        band = fit.predict(X[at][None], interval=kind, level=1 - ALPHA)
        covered.append((band.lower[full] <= truth) & (truth <= band.upper[full]))
    events = jnp.hstack([fit.f_p_value[full] < ALPHA, *covered])
    return Replicate(deviations, jnp.where(jnp.isnan(statistics), _NAN_BIN, bins), events)


def _drawn(errors: ErrorLaw, key: Array, X: Array) -> Array:
    values = jnp.asarray(errors(key, X), float)
    if values.shape != X.shape[:1]:
        raise ValueError(f"errors must return one value a row, {X.shape[:1]}; got {values.shape}")
    return values


def _summarise(chunk: Replicate, live: Array) -> ReplicateSums:
    def sums(deviations: Array) -> DeviationSums:
        u = jnp.where(live[:, None], deviations, 0)
        return DeviationSums(u.sum(axis=0), u.T @ u, (u * u).T @ (u * u))

    def counts(bins: Array) -> Array:
        return jnp.bincount(bins, live.astype(float), length=_NAN_BIN + 1)

    return ReplicateSums(
        {name: sums(deviations) for name, deviations in chunk.deviations.items()},
        jax.vmap(counts, 1)(chunk.bins),
        live.astype(float) @ chunk.events.astype(float),
    )


SUMS = Fold(_summarise)
