"""What theory says of a normal linear model. It is worked out by NumPy and SciPy, not by regx."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy

from ..power_analysis import poisson_terms

ALPHA = 0.05
"""The level of the test whose power is checked, and one minus that of the intervals."""

_TAILS = np.array([1e-5, 1e-4, 5e-4, 1e-3, 5e-3, 0.025])
PROBABILITIES = np.sort(np.concatenate([_TAILS, np.arange(1, 100) / 100, 1 - _TAILS]))
"""Where each simulated distribution function is compared with the exact one."""

_WATCHED = 32  # Rows whose fitted values and residuals are followed.
_NONCENTRALITY = 8.0  # Of the default slopes: a power of 0.6 at the default size.
_EPS = float(np.finfo(float).eps)
_LEAST_VARIANCE = math.sqrt(_EPS)  # 1 - h has lost half its digits; the residual is all but fixed.
_ROUNDING_SHARE = 0.1  # Of a Monte Carlo standard error: the most that rounding may move a result.

# Past this multiple of the critical value a miss needs MSE > 100σ², or a numerator 10 or more
# standard deviations low: under 1e-20 together. The series would be long there.
_CERTAIN = 400


class Gaussian(NamedTuple):
    """A normal vector."""

    mean: np.ndarray
    cov: np.ndarray

    @property
    def sd(self) -> Any:
        return self.cov.diagonal() ** 0.5


class Law(NamedTuple):
    """A statistic and its null distribution."""

    statistic: str
    name: str
    quantile: Callable[[Any], Any]
    tails: int
    """In how many its test rejects; 0 if it is not a test statistic."""


@dataclass(frozen=True, eq=False)
class Theory:
    """A model, and the exact moments of its fit."""

    X: np.ndarray
    beta: np.ndarray
    sigma: float
    noncentrality: float
    mean: np.ndarray
    """E(Y), `(n,)`."""
    rows: dict[str, np.ndarray]
    """For each vector, the elements that are followed. Rows of highest leverage come first."""
    vectors: dict[str, Gaussian]
    """Those elements of b, Ŷ and e."""

    @property
    def k(self) -> int:
        return self.X.shape[1]

    @property
    def df(self) -> int:
        return len(self.X) - self.k - 1

    @property
    def q(self) -> int:
        """The partial F tests the last q slopes."""
        return -(-self.k // 2)

    def laws(self) -> list[Law]:
        """The laws of the scaled MSE, of the overall and the partial F, and of each t."""
        k, q, df = self.k, self.q, self.df
        t = partial(scipy.special.stdtrit, df)
        return [
            Law("(n-p)MSE/σ²", f"χ²({df})", lambda p: scipy.special.chdtri(df, 1 - p), tails=0),
            Law("F", f"F({k}, {df})", partial(scipy.special.fdtri, k, df), tails=1),
            Law("partial F", f"F({q}, {df})", partial(scipy.special.fdtri, q, df), tails=1),
            *(Law(f"t[{j}]", f"t({df})", t, tails=2) for j in range(k + 1)),
        ]

    def power(self) -> float:
        """The probability that the overall F test rejects."""
        critical = self.k * scipy.special.fdtri(self.k, self.df, 1 - ALPHA)
        if self.noncentrality > _CERTAIN * critical:
            return 1.0
        extra, weights = poisson_terms(self.noncentrality)
        share = critical / (critical + self.df)
        return float(1 - scipy.special.betainc((self.k + extra) / 2, self.df / 2, share) @ weights)


def generated_design(n: int, k: int, seed: int) -> np.ndarray:
    """Normal predictors that share a factor, so that their coefficients are correlated."""
    draws = np.random.default_rng(seed).standard_normal((n, k + 1))
    return draws[:, 1:] + draws[:, :1]


def theory(X: np.ndarray, beta: np.ndarray | None, sigma: float, reps: int) -> Theory:
    """The theory of Y = β₀ + Xβ + σε, or an error if float64 could not confirm it."""
    n, k = X.shape
    centre = X.mean(axis=0)
    centre += (X - centre).mean(axis=0)
    centred = X - centre
    Q, R = np.linalg.qr(centred)
    # A rounding error in X moves the hat matrix by about this much.
    singular = np.any(R.diagonal() == 0)
    inverse = np.full_like(R, np.inf) if singular else np.linalg.inv(R)
    with np.errstate(all="ignore"):
        blur = _EPS * np.linalg.norm(np.linalg.norm(X, axis=0)[:, None] * inverse)
    room = _ROUNDING_SHARE / math.sqrt(reps)
    if not blur < room:
        raise ValueError(
            "X must have independent columns, and these are collinear or nearly so. Drop the "
            "redundant ones, and any constant column: the intercept is added for you"
        )
    if beta is None:
        slopes = (-1.0) ** np.arange(k) / centred.std(axis=0)
        slopes *= sigma * math.sqrt(_NONCENTRALITY) / np.linalg.norm(R @ slopes)
        beta = np.concatenate([[sigma], slopes])
    size = abs(beta[0]) + np.abs(X) @ np.abs(beta[1:])
    if not _EPS * np.linalg.norm(size) < room * sigma:
        raise ValueError(
            f"sigma={sigma:g} is so small, compared with means of up to {size.max():.3g}, that "
            "rounding would show in the errors. Raise sigma, or lower beta"
        )

    Q = np.column_stack([np.full(n, n**-0.5), Q])
    root = np.block([[n**-0.5, -centre @ inverse], [np.zeros((k, 1)), inverse]])
    leverage = np.einsum("ij,ij->i", Q, Q)
    fitted = _watched(leverage)
    free = fitted[1 - leverage[fitted] > _LEAST_VARIANCE]
    mean = beta[0] + X @ beta[1:]
    vectors = {
        "b": Gaussian(beta, sigma**2 * root @ root.T),
        "Ŷ": Gaussian(mean[fitted], sigma**2 * Q[fitted] @ Q[fitted].T),
        "e": Gaussian(np.zeros(len(free)), sigma**2 * (np.eye(len(free)) - Q[free] @ Q[free].T)),
    }
    noncentrality = float(np.sum((R @ beta[1:] / sigma) ** 2))
    rows = {"b": np.arange(k + 1), "Ŷ": fitted, "e": free}
    return Theory(X, beta, sigma, noncentrality, mean, rows, vectors)


def _watched(leverage: np.ndarray) -> np.ndarray:
    """The rows of highest and of lowest leverage, then a run of neighbours."""
    order, some = np.argsort(-leverage), _WATCHED // 4
    rows = [*order[:some], *order[-some:], *range(min(len(order), _WATCHED))]
    return np.array(list(dict.fromkeys(rows))[:_WATCHED])
