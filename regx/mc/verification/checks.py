"""The rows of a `verify` report: simulated sums and reported p-values, compared with theory."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..._distributions import portable
from . import nulls
from .replicates import DeviationSums, ReplicateSums
from .theory import ALPHA, PROBABILITIES, Gaussian, Law, Theory

_SIZES = (0.05, 0.01, 0.001)
_SUSPECTS = 16  # Covariances that get a p-value. Taking the others' as 1 can only prevent alarms.
_RESPONSES = 3  # Whose p-values are compared with SciPy's.
_TOLERANCE = 1e-8  # Relative: ten times the error that regx allows its tails.


class Check(NamedTuple):
    check: str
    expected: float
    estimate: float
    mcse: float
    p_value: float


def checks(theory: Theory, totals: ReplicateSums, reps: int) -> list[Check]:
    """Every row of the report."""
    rows: list[Check] = []
    for name, exact in theory.vectors.items():
        rows += _vector(name, exact, totals.sums[name], reps)
    rows += _mean_squares(theory, totals.sums["mean squares"], reps)
    for law, counts in zip(theory.laws(), totals.bins, strict=True):
        rows += _distribution(law, counts, reps)
    rejected, *covered = totals.events
    rows.append(_rate(f"power of F at {ALPHA:.0%}", rejected, theory.power(), reps))
    targets = [*(f"β[{j}]" for j in range(theory.k + 1)), "a mean response", "a new observation"]
    for target, count in zip(targets, covered, strict=True):
        rows.append(_rate(f"coverage of {target}", count, 1 - ALPHA, reps))
    return rows


def _worst(name: str, *columns: Any, among: int | None = None) -> Check:
    """The comparison with the least p-value, which is multiplied by the number compared."""
    expected, estimate, mcse, p = columns
    i, among = np.argmin(p), among or len(p)
    adjusted = np.minimum(1, among * p[i])
    return Check(name, *map(float, (expected[i], estimate[i], mcse[i], adjusted)))


def _spread(mean: Any, mean_square: Any, exact_sd: Any) -> tuple[Any, Any]:
    """The standard deviation of one replicate, and the exact one as a share of it.

    E(MSE) = σ² holds for heavy-tailed errors too, but its estimate is noisier. So the larger of
    the exact and the observed spread is used, which can only raise a p-value.
    """
    sd = np.maximum(exact_sd, np.sqrt(np.maximum(mean_square - mean**2, 0)))
    return sd, exact_sd / sd


def _vector(name: str, exact: Gaussian, sums: DeviationSums, reps: int) -> Iterator[Check]:
    """The mean and the covariance matrix of b, Ŷ or e."""
    mean, products, squares = (total / reps for total in sums)
    root, scale = math.sqrt(reps), np.outer(exact.sd, exact.sd)

    sd, shrink = _spread(mean, products.diagonal(), 1)
    p = nulls.normal(mean * shrink * root)
    means = exact.mean, exact.mean + mean * exact.sd, sd * exact.sd / root, p

    rho = exact.cov / scale
    sd, shrink = _spread(products, squares, np.sqrt(1 + rho**2))
    totals = reps * (rho + (products - rho) * shrink)
    moments = exact.cov, products * scale, sd * scale / root
    variances = *map(np.diagonal, moments), nulls.chi_square(totals.diagonal(), reps)

    for moment, columns in ("E", means), ("Var", variances):
        if name == "b":
            rows = enumerate(np.transpose(columns).tolist())
            yield from (Check(f"{moment}(b[{j}])", *row) for j, row in rows)
        else:
            yield _worst(f"{moment}({name}), worst of {len(mean)}", *columns)

    i, j = np.triu_indices(len(mean), 1)
    if pairs := len(i):
        suspects = np.argsort(np.abs((products - rho) / sd)[i, j])[-_SUSPECTS:]
        at = i[suspects], j[suspects]
        p = nulls.sum_of_products(totals[at], rho[at], reps)
        yield _worst(f"Cov({name}), worst of {pairs}", *(m[at] for m in moments), p, among=pairs)


def _mean_squares(theory: Theory, sums: DeviationSums, reps: int) -> Iterator[Check]:
    """Each is σ²χ²(df, λ)/df, so its sum over replicates is a multiple of χ²(reps·df, reps·λ)."""
    cases = [
        ("E(MSE)", theory.df, 0.0),
        ("E(MSR), null", theory.k, 0.0),
        ("E(MSR), alternative", theory.k, theory.noncentrality),
    ]
    for i, (name, df, shift) in enumerate(cases):
        expected, deviation = 1 + shift / df, sums.values[i] / reps
        sd, shrink = _spread(
            deviation, sums.products[i, i] / reps, math.sqrt(2 * df + 4 * shift) / df
        )
        p = nulls.chi_square(reps * df * (expected + deviation * shrink), reps * df, reps * shift)
        figures = theory.sigma**2 * np.array([expected, expected + deviation, sd / math.sqrt(reps)])
        yield Check(name, *map(float, (*figures, p)))


def _rate_columns(count: Any, probability: Any, reps: int) -> tuple[Any, ...]:
    mcse = np.sqrt(probability * (1 - probability) / reps)
    return probability, count / reps, mcse, nulls.binomial(count, reps, probability)


def _rate(name: str, count: float, probability: float, reps: int) -> Check:
    return Check(name, *map(float, _rate_columns(count, probability, reps)))


def at_most(counts: np.ndarray) -> np.ndarray:
    """From a law's bins, the replicates at or below each quantile; NaN if any statistic was."""
    return np.cumsum(counts[:-2]) + (np.nan if counts[-1] else 0)


def _distribution(law: Law, counts: np.ndarray, reps: int) -> Iterator[Check]:
    """The distribution function where it strays most, and for a test statistic its sizes."""
    below = at_most(counts)
    yield _worst(f"{law.statistic} ~ {law.name}", *_rate_columns(below, PROBABILITIES, reps))

    def under(probability: float) -> float:
        return below[np.argmin(np.abs(PROBABILITIES - probability))]

    for size in _SIZES if law.tails else ():
        lower = under(size / 2) if law.tails == 2 else 0
        rejected = lower + reps - under(1 - size / law.tails)
        yield _rate(f"size of {law.statistic} at {100 * size:g}%", rejected, size, reps)


def wrong_p_values(ols: Callable[..., Any], theory: Theory) -> Iterator[Check]:
    """A failed row for each test whose p-values are not SciPy's for the same statistics.

    The simulation counts statistics beyond exact quantiles. That gives the size of a test only if
    its p-value is the exact tail of its statistic, which needs no replicates to check.
    """
    k, q, df = theory.k, theory.q, theory.df
    (rng,) = np.random.default_rng(0).spawn(1)  # Not the stream of a generated design.
    fit = ols(theory.X, rng.standard_normal((_RESPONSES, len(theory.X))))
    partial = fit.test(np.eye(k + 1)[-q:])
    f, t = scipy.special.fdtrc(k, df, fit.f_stat), 2 * scipy.special.stdtr(df, -np.abs(fit.t_stat))
    num, den = np.array(k, float), np.array(df, float)
    tests = {
        "F": (f, fit.f_p_value),
        "partial F": (scipy.special.fdtrc(q, df, partial.f_stat), partial.p_value),
        "t": (t, fit.p_value),
        # A NumPy fit takes its tails from SciPy. These are JAX's, run here to save compiling them.
        "F on a device": (f, portable.f_tail(fit.f_stat, num, den)),
        "t on a device": (t, portable.t_tail(fit.t_stat, den)),
    }
    for name, pair in tests.items():
        exact, reported = map(np.ravel, pair)
        for i in np.flatnonzero(~np.isclose(reported, exact, rtol=_TOLERANCE, atol=0))[:1]:
            yield Check(f"p-value of {name}", float(exact[i]), float(reported[i]), 0.0, 0.0)
