"""Two-sided p-values for sums over replicates, from their exact distributions.

A normal approximation would raise false alarms with few replicates, or in the far tails that a
report of many rows must look at.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import scipy

from ..power_analysis import poisson_terms

# From this mean on, SciPy's series for χ² tails are slow or cut short, while a power of χ² is
# normal to within 0.1% of a tail probability, down to 1e-10.
_LARGE = 1e6

_REACH = 8  # Of the normal scores in an integral: it leaves out a probability of 1e-15.


def _two_sided(lower: Any, upper: Any) -> Any:
    return np.minimum(1, 2 * np.minimum(lower, upper))


def normal(z: Any) -> Any:
    """For a standard normal."""
    return 2 * scipy.special.ndtr(-np.abs(z))


def binomial(count: Any, reps: int, probability: Any) -> Any:
    """For the number of replicates in which an event happened."""
    lower = np.where(count == reps, 1, scipy.special.betaincc(count + 1, reps - count, probability))
    upper = np.where(count == 0, 1, scipy.special.betainc(count, reps - count + 1, probability))
    return _two_sided(lower, upper)


def _chi_square_tails(x: Any, df: float, noncentrality: float = 0) -> tuple[Any, Any]:
    mean, half_variance = df + noncentrality, df + 2 * noncentrality
    if mean < _LARGE:
        extra, weights = poisson_terms(noncentrality)
        terms = df + extra, np.maximum(x, 0)[..., None]
        return scipy.special.chdtr(*terms) @ weights, scipy.special.chdtrc(*terms) @ weights
    # Sankaran (1959). With no noncentrality this is Wilson and Hilferty's cube root.
    h = 1 - 2 / 3 * (mean / half_variance) * ((df + 3 * noncentrality) / half_variance)
    p, m = half_variance / mean / mean, (h - 1) * (1 - 3 * h)
    centre = h * p * (h - 1 - (2 - h) * m * p / 2)
    z = ((np.maximum(x, 0) / mean) ** h - 1 - centre) / (h * np.sqrt(2 * p) * (1 + m * p / 2))
    return scipy.special.ndtr(z), scipy.special.ndtr(-z)


def chi_square(x: Any, df: float, noncentrality: float = 0) -> Any:
    """For a χ², central or not."""
    return _two_sided(*_chi_square_tails(x, float(df), noncentrality))


def sum_of_products(total: np.ndarray, rho: np.ndarray, reps: int) -> np.ndarray:
    """For Σuv over independent pairs of standard normals with the correlation ρ.

    For ρ ≥ 0 the sum is ((1+ρ)A − (1−ρ)B)/2, where A and B are independent χ²(reps). Its tails
    are those of A, averaged over B.
    """
    total, rho = np.where(rho < 0, -total, total)[:, None], np.minimum(np.abs(rho), 1)[:, None]
    # The trapezoid rule is good to 1% with these steps. For few replicates A's tail has a corner.
    scores = np.linspace(-_REACH, _REACH, 200 + 2000 // reps)
    weights = scipy.special.softmax(-(scores**2) / 2)
    if reps < _LARGE:
        b = scipy.special.chdtri(reps, scipy.special.ndtr(scores))
    else:
        b = reps * (1 - 2 / (9 * reps) + scores * np.sqrt(2 / (9 * reps))) ** 3
    lower, upper = _chi_square_tails((2 * total + (1 - rho) * b) / (1 + rho), float(reps))
    return _two_sided(lower @ weights, upper @ weights)
