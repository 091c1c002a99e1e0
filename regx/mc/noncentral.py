"""The exact power of F and t tests, from their noncentral distributions.

Each is a Poisson mixture of central F tails. SciPy's own noncentral functions are wrong at zero
noncentrality, and give NaN in the far tail that a two-sided t test adds.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
import scipy

from .._distributions import f_quantile, f_tail
from .._inputs.arrays import choice

_STEADY = 1e8
"""From this noncentrality on, F's numerator is taken as constant. Its relative variance is 4e-8,
and the power errs by about that times the denominator's df, where it is not 1 anyway."""


def checked(name: str, values: Any, rule: str, valid: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Numbers that obey a rule, as a float64 array."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.all(valid(array)):
        raise ValueError(f"`{name}` must be {rule}; received {values!r}.")
    return array.astype(np.float64)


def _df(name: str, values: Any) -> np.ndarray:
    return checked(name, values, "positive and finite", lambda df: (df > 0) & (df < np.inf))


def _level(alpha: Any, most: float) -> np.ndarray:
    return checked("alpha", alpha, f"between 0 and {most:g}", lambda a: (a > 0) & (a < most))


def poisson_terms(noncentrality: float) -> tuple[np.ndarray, np.ndarray]:
    """A noncentral χ² is a mixture of central ones: their extra df, and their weights."""
    mean = noncentrality / 2
    reach = 10 * np.sqrt(mean) + 40  # Leaves out a probability under 1e-20, by Bernstein's bound.
    j = np.arange(np.floor(max(0, mean - reach)), mean + reach if mean else 1)
    weights = np.exp(scipy.special.xlogy(j, mean) - mean - scipy.special.gammaln(j + 1))
    return 2 * j, weights / weights.sum()


def _beyond(
    critical: float, noncentrality: float, df_num: float, df_den: float, odd: bool
) -> float:
    """P(F > critical), or with `odd` P(T > √critical) - P(T < -√critical) for T = √F."""
    if noncentrality > _STEADY:
        return scipy.special.chdtr(df_den, df_den * (1 + noncentrality / df_num) / critical)
    extra, weights = poisson_terms(noncentrality)
    if odd:  # The same series at half-integers.
        weights = weights * np.sqrt(noncentrality / 2) / scipy.special.poch(extra / 2 + 1, 0.5)
    df = df_num + extra + odd
    return min(1.0, weights @ f_tail(critical * df_num / df, df, df_den))


_each_beyond = np.vectorize(_beyond, [float])


def f_power(noncentrality: Any, df_num: Any, df_den: Any, *, alpha: Any = 0.05) -> np.ndarray:
    """The probability that an F test at level `alpha` rejects. The arguments broadcast.

    The noncentrality of a test of Lβ = c is (Lβ - c)'[L(X'X)⁻¹L']⁻¹(Lβ - c) / σ², which is
    ``ncp`` in R's ``pf``.

    Examples
    --------
    >>> f_power([0, 5, 15], 3, 40).round(4)
    array([0.05  , 0.4031, 0.8864])
    """
    noncentrality = checked("noncentrality", noncentrality, "at least 0", lambda x: x >= 0)
    df = _df("df_num", df_num), _df("df_den", df_den)
    return _each_beyond(f_quantile(_level(alpha, 1), *df), noncentrality, *df, False)[()]


def t_power(
    noncentrality: Any,
    df: Any,
    *,
    alpha: Any = 0.05,
    alternative: Literal["two-sided", "greater", "less"] = "two-sided",
) -> np.ndarray:
    """The probability that a t test at level `alpha` rejects. The arguments broadcast.

    The noncentrality is (β - β₀) / σ(b), which is ``ncp`` in R's ``pt``. A two-sided test may
    reject in either tail.

    Examples
    --------
    >>> t_power([0, 2, 3], 20, alternative="greater").round(4)
    array([0.05  , 0.6129, 0.8946])
    """
    choice(alternative, "alternative", ("two-sided", "greater", "less"))
    shift = checked("noncentrality", noncentrality, "a number", lambda x: ~np.isnan(x))
    df = _df("df", df)
    if alternative == "two-sided":
        return f_power(shift**2, 1, df, alpha=alpha)
    critical = f_quantile(2 * _level(alpha, 0.5), 1, df)
    both, excess = (_each_beyond(critical, shift**2, 1, df, odd) for odd in (False, True))
    side = np.sign(shift if alternative == "greater" else -shift)
    return np.maximum(both + side * excess, 0) / 2
