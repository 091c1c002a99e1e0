"""Planning a study: the size of an effect, the power to find it, and the rows that takes."""

from __future__ import annotations

import bisect
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._inference import sums_of_squares
from .._inputs.arrays import choice
from .._model.fit import Fit
from .._report.table import Table, number
from .engine import whole_number
from .noncentral import checked, f_power, t_power
from .resampling.reduction import estimated_departure, reduce, restrict

if TYPE_CHECKING:
    import pandas

_MOST_ROWS = 2**40
"""Beyond this, one more row changes the power by less than its rounding error."""


@dataclass(frozen=True)
class Effect:
    """A departure from a hypothesis, in a form that does not depend on the number of rows.

    Attributes
    ----------
    f2
        Cohen's f², the noncentrality for each row: the gain in the population's R² from the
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
        checked("f2", self.f2, "one number, at least 0", lambda x: x.ndim == 0 and x >= 0)
        whole_number("rank", self.rank, whole_number("df_num", self.df_num, 1))


@dataclass(frozen=True, eq=False, repr=False)
class Power:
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
        rows = [
            [*map(str, row[:3]), *map(number, row[3:])]
            for row in zip(*columns.values(), strict=True)
        ]
        test = "F test" if self.sides == 2 else "one-sided t test"
        title = f"Power of the {test} at level {self.alpha:g}, for f² = {number(self.effect.f2)}"
        return Table(list(columns), rows, title, labels=0)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


def effect_size(
    fit: Fit, hypothesis: Any, value: Any = 0, *, beta: Any = None, sigma: float | None = None
) -> Effect:
    """How far coefficients are from Lβ = value, in data whose design is like this fit's.

    Parameters
    ----------
    fit : Fit
        Of one response, with the classical covariance. Given `beta` and `sigma`, only its design
        and weights matter.
    hypothesis, value
        As in `Fit.test`.
    beta : (p,), optional
        The true coefficients, the intercept first. By default the estimates, whose noise tends to
        exaggerate an effect.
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
        beta = checked("beta", beta, rule, lambda b: b.shape == (p,) and np.isfinite(b).all())
        departure = restriction.departure(beta)
    sigma = sums_of_squares.sigma(reduced.estimate).item() if sigma is None else sigma
    rule = "one positive number, and must be given for an exact fit"
    scale = checked("sigma", sigma, rule, lambda s: s.ndim == 0 and 0 < s < np.inf)
    n, rank = reduced.basis.shape
    return Effect(float(np.sum((departure / scale) ** 2)) / n, len(restriction.directions), rank)


def _check(effect: Effect, alpha: float, sides: int) -> None:
    if not isinstance(effect, Effect):
        raise TypeError(
            f"`effect` must come from mc.effect_size(fit, hypothesis) or mc.Effect(f2, df_num, "
            f"rank); received {type(effect).__name__}."
        )
    checked("alpha", alpha, "one number", lambda a: a.ndim == 0)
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
    n = checked("n", n, rule, lambda n: (n > effect.rank) & (n <= _MOST_ROWS) & (n == n.round()))
    noncentrality, df = n * effect.f2, n - effect.rank
    if sides == 1:
        chance = t_power(np.sqrt(noncentrality), df, alpha=alpha, alternative="greater")
    else:
        chance = f_power(noncentrality, effect.df_num, df, alpha=alpha)
    return Power(effect, n.astype(np.int64)[()], chance, float(alpha), sides)


def sample_size(
    effect: Effect, wanted: float = 0.8, *, alpha: float = 0.05, sides: Literal[1, 2] = 2
) -> Power:
    """The fewest rows at which `power` is at least `wanted`, and the power that they give.

    Examples
    --------
    >>> print(sample_size(Effect(f2=0.15, df_num=3, rank=4), 0.8).n)
    77
    """
    _check(effect, alpha, sides)
    checked("wanted", wanted, "one number between 0 and 1", lambda p: p.ndim == 0 and 0 < p < 1)

    def enough(n: int) -> bool:
        return bool(power(effect, n, alpha=alpha, sides=sides).power >= wanted)

    low = high = int(effect.rank) + 1
    while not enough(high):
        if high == _MOST_ROWS:
            raise ValueError(
                f"`effect` has f² = {effect.f2:g}, too small for a power of {wanted:g} with up to "
                f"{_MOST_ROWS:,} rows. Check that the coefficients depart from the hypothesis."
            )
        low, high = high + 1, min(2 * high, _MOST_ROWS)
    n = low + bisect.bisect_left(range(low, high), True, key=enough)
    return power(effect, n, alpha=alpha, sides=sides)
