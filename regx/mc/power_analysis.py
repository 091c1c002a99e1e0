"""Planning a study: the size of an effect, the power to find it, and the sample size.

The power of an F or a t test is a Poisson mixture of central F tails. SciPy's noncentral functions
are wrong at zero noncentrality, and give NaN in the far tail that a two-sided t test adds.
"""

from __future__ import annotations

import bisect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import scipy

from .._distributions import f_quantile, f_tail
from .._inference import sums_of_squares
from .._inputs.arrays import choice
from .._model.fit import Fit
from .._report.table import ShownAsTable, Table, number
from .engine.blocks import whole_number
from .resampling.reduction import estimated_departure, reduce, restrict

if TYPE_CHECKING:
    import pandas

_MOST_ROWS = 2**40
"""Beyond this, one more row changes the power by less than its rounding error."""

_STEADY = 1e8
"""From this noncentrality on, F's numerator is taken as constant. Its relative variance is 4e-8,
and the power errs by about that times the denominator's df, where it is not 1 anyway."""


def _checked(name: str, values: Any, rule: str, valid: Callable[[np.ndarray], Any]) -> np.ndarray:
    """Numbers that obey a rule, as a float64 array."""
    array = np.asarray(values)
    if array.dtype.kind not in "iuf" or not np.all(valid(array)):
        raise ValueError(f"`{name}` must be {rule}; received {values!r}.")
    return array.astype(np.float64)


def _df(name: str, values: Any) -> np.ndarray:
    return _checked(name, values, "positive and finite", lambda df: (df > 0) & (df < np.inf))


def _level(alpha: Any, most: float) -> np.ndarray:
    return _checked("alpha", alpha, f"between 0 and {most:g}", lambda a: (a > 0) & (a < most))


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
    noncentrality = _checked("noncentrality", noncentrality, "at least 0", lambda x: x >= 0)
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
    shift = _checked("noncentrality", noncentrality, "a number", lambda x: ~np.isnan(x))
    df = _df("df", df)
    if alternative == "two-sided":
        return f_power(shift**2, 1, df, alpha=alpha)
    critical = f_quantile(2 * _level(alpha, 0.5), 1, df)
    both, excess = (_each_beyond(critical, shift**2, 1, df, odd) for odd in (False, True))
    side = np.sign(shift if alternative == "greater" else -shift)
    return np.maximum(both + side * excess, 0) / 2


@dataclass(frozen=True)
class Effect:
    """A departure from a hypothesis, in a form that does not depend on the number of rows.

    Attributes
    ----------
    f2
        Cohen's f², the noncentrality divided by n: the gain in the population's R² from the
        tested terms, over 1 - R² of the full model.
    df_num
        The number of restrictions.
    rank
        The number of coefficients in the full model, the intercept included.
    """

    f2: float
    df_num: int
    rank: int

    def __post_init__(self) -> None:
        _checked("f2", self.f2, "one number, at least 0", lambda x: x.ndim == 0 and x >= 0)
        whole_number("rank", self.rank, whole_number("df_num", self.df_num, 1))


@dataclass(frozen=True, eq=False, repr=False)
class Power(ShownAsTable):
    """The `power` of a test at `n` rows, which are numbers or NumPy arrays of one shape."""

    effect: Effect
    n: np.ndarray
    power: np.ndarray
    alpha: float
    sides: int

    def _columns(self) -> dict[str, np.ndarray]:
        n, effect = np.ravel(self.n), self.effect
        df = {"df_num": np.full_like(n, effect.df_num), "df_den": n - int(effect.rank)}
        return {"n": n, **df, "noncentrality": n * effect.f2, "power": np.ravel(self.power)}

    def to_frame(self) -> pandas.DataFrame:
        """A pandas frame with a row for each n."""
        import pandas

        return pandas.DataFrame(self._columns())

    def summary(self) -> Table:
        """The table that is printed."""
        columns = self._columns()
        figures = zip(*columns.values(), strict=True)
        rows = [[*map(str, row[:3]), *map(number, row[3:])] for row in figures]
        test = "F test" if self.sides == 2 else "one-sided t test"
        title = f"Power of the {test} at level {self.alpha:g}, for f2 = {number(self.effect.f2)}"
        return Table(list(columns), rows, title, labels=0)

    _table = summary


def effect_size(
    fit: Fit, hypothesis: Any, value: Any = 0, *, beta: Any = None, sigma: float | None = None
) -> Effect:
    """The size of a departure from the hypothesis Lβ = value, for designs like this fit's.

    Parameters
    ----------
    fit : Fit
        Of one response, with the classical covariance. Given `beta` and `sigma`, only its design
        and weights matter.
    hypothesis, value
        As in `Fit.test`.
    beta : (p,), optional
        The true coefficients, the intercept first. By default the estimates. Their sampling error
        tends to make the effect too large.
    sigma : float, optional
        The true standard deviation of an error of weight 1. By default the estimate.

    Examples
    --------
    >>> import regx
    >>> design = regx.ols([0, 0, 1, 1], [1, 2, 4, 3])
    >>> round(effect_size(design, "x1 = 0", beta=[0, 1], sigma=1).f2, 4)
    0.25
    """
    if isinstance(fit, Fit) and (fit.cov != "classical" or fit._like.shape):
        raise ValueError(
            f"`fit` must have one response and the classical covariance for power to be exact; "
            f"received {fit!r} with cov={fit.cov!r}. Use mc.simulate for the power of other tests."
        )
    reduced = reduce(fit)
    restriction, p = restrict(fit, reduced, hypothesis, value), len(fit.names)
    if beta is None:
        departure = estimated_departure(reduced, restriction)
    else:
        rule = f"{p} finite numbers, one for each of fit.names"
        beta = _checked("beta", beta, rule, lambda b: b.shape == (p,) and np.isfinite(b).all())
        departure = restriction.departure(beta)
    sigma = sums_of_squares.sigma(reduced.estimate).item() if sigma is None else sigma
    rule = "one positive number, and must be given for an exact fit"
    scale = _checked("sigma", sigma, rule, lambda s: s.ndim == 0 and 0 < s < np.inf)
    n, rank = reduced.basis.shape
    return Effect(float(np.sum((departure / scale) ** 2)) / n, len(restriction.directions), rank)


def _check(effect: Effect, alpha: float, sides: int) -> None:
    if not isinstance(effect, Effect):
        raise TypeError(
            f"`effect` must come from mc.effect_size(fit, hypothesis) or mc.Effect(f2, df_num, "
            f"rank); received {type(effect).__name__}."
        )
    _checked("alpha", alpha, "one number", lambda a: a.ndim == 0)
    choice(sides, "sides", (1, 2) if effect.df_num == 1 else (2,))


def power(effect: Effect, n: Any, *, alpha: float = 0.05, sides: Literal[1, 2] = 2) -> Power:
    """The exact power of the F test with `n` rows, for a fixed design and normal errors.

    The noncentrality is n·f². With one restriction this is the two-sided t test, and `sides=1`
    gives the one-sided test in the direction of the effect. `n` may be an array.

    Examples
    --------
    >>> power(Effect(f2=0.15, df_num=3, rank=4), [50, 77]).power.round(3)
    array([0.582, 0.802])
    """
    _check(effect, alpha, sides)
    rule = f"whole numbers above the rank, {effect.rank}, and at most {_MOST_ROWS:,}"
    n = _checked("n", n, rule, lambda n: (n > effect.rank) & (n <= _MOST_ROWS) & (n == n.round()))
    noncentrality, df = n * effect.f2, n - effect.rank
    if sides == 1:
        chance = t_power(np.sqrt(noncentrality), df, alpha=alpha, alternative="greater")
    else:
        chance = f_power(noncentrality, effect.df_num, df, alpha=alpha)
    return Power(effect, n.astype(np.int64)[()], chance, float(alpha), sides)


def sample_size(
    effect: Effect, wanted: float = 0.8, *, alpha: float = 0.05, sides: Literal[1, 2] = 2
) -> Power:
    """The smallest sample size with a power of at least `wanted`, and its exact power.

    Examples
    --------
    >>> print(sample_size(Effect(f2=0.15, df_num=3, rank=4), 0.8).n)
    77
    """
    _check(effect, alpha, sides)
    _checked("wanted", wanted, "one number between 0 and 1", lambda p: p.ndim == 0 and 0 < p < 1)

    def enough(n: int) -> bool:
        return bool(power(effect, n, alpha=alpha, sides=sides).power >= wanted)

    low = high = int(effect.rank) + 1
    while not enough(high):
        if high == _MOST_ROWS:
            raise ValueError(
                f"`effect` has f2 = {effect.f2:g}, too small for a power of {wanted:g} with up to "
                f"{_MOST_ROWS:,} rows. Check that the coefficients depart from the hypothesis."
            )
        low, high = high + 1, min(2 * high, _MOST_ROWS)
    n = low + bisect.bisect_left(range(low, high), True, key=enough)
    return power(effect, n, alpha=alpha, sides=sides)
