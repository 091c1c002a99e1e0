"""Performance measures, each with its Monte Carlo standard error.

The measures are those of Morris, White and Crowther (2019). Where their standard errors assume
normal estimates, the delta method is used with the observed fourth moments instead.

Each function names outputs of the trial, and returns a frame with the scenario's parameters,
`name`, `measure`, `estimate`, `mcse`, `n_used` and `n_failed`. Arrays get a row for each element.
A replicate fails where any output that the measure reads is NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .moments import CentralMoments, moments_of
from .outcome import ScenarioOutcome, tidy_frame, tidy_rows
from .study import Study

if TYPE_CHECKING:
    from pandas import DataFrame

Truth: TypeAlias = ArrayLike | str
_Figures: TypeAlias = tuple[Any, Any, Any]  # Replicates used, estimate, standard error.


def _table(
    study: Study, name: str, measure: str, figures: Callable[[ScenarioOutcome], _Figures]
) -> DataFrame:
    rows: list[dict[str, Any]] = []
    for outcome in study.outcomes:
        with np.errstate(all="ignore"):
            used, estimate, mcse = figures(outcome)
        used = np.broadcast_to(used, np.shape(estimate))
        rows += tidy_rows(outcome, name, used, measure=measure, estimate=estimate, mcse=mcse)
    return tidy_frame(rows)


def _mean(moments: CentralMoments) -> _Figures:
    return moments.used, moments.mean, moments.mcse


def _root(used: Any, square: Any, mcse: Any) -> _Figures:
    """From the figures of a quantity to those of its square root."""
    return used, np.sqrt(square), np.where(mcse == 0, 0, mcse / (2 * np.sqrt(square)))


def _mean_square(m: CentralMoments, offset: Any) -> _Figures:
    """The mean of (x − mean + offset)²."""
    spread = m.m4 - m.m2**2 / m.used + 4 * offset * (m.m3 + offset * m.m2)
    mcse = np.sqrt(np.maximum(spread, 0) / (m.used * (m.used - 1))) + 0 * m.sd
    # Infinities of both signs leave no mean, but a mean square all the same.
    return m.used, np.where(m.infinite == 0, m.m2 / m.used + offset**2, np.inf), mcse


def _paired(outcome: ScenarioOutcome, *names: str) -> list[np.ndarray]:
    """Outputs of one shape, with NaN in all wherever one has it."""
    draws = [outcome.draws(name) for name in names]
    if len({x.shape for x in draws}) > 1:
        raise ValueError(f"{names} must have one shape; got {[x.shape[1:] for x in draws]}")
    failed = np.any([np.isnan(x) for x in draws], axis=0)
    return [np.where(failed, np.nan, x.astype(float)) for x in draws]


def _truth(outcome: ScenarioOutcome, truth: Truth, shape: tuple[int, ...]) -> np.ndarray:
    """The true value: of this shape, or with replicates first if it is an output."""
    values: Any = outcome.scenario.get(truth, truth) if isinstance(truth, str) else truth
    random = isinstance(values, str)
    if random:
        if values not in outcome.outputs:
            raise KeyError(f"truth={truth!r} names neither a grid parameter nor an output")
        # With the replicates last, a number for each broadcasts against an array for each.
        values, shape = np.moveaxis(outcome.draws(values), 0, -1), (*shape, outcome.reps)
    try:
        values = np.broadcast_to(np.asarray(values, float), shape)
        valid = random or not np.isnan(values).any()
    except (TypeError, ValueError):
        valid = False
    if not valid:
        raise ValueError(f"truth must be a number or have its estimate's shape; got {truth!r}")
    return np.moveaxis(values, -1, 0) if random else values


def _error(outcome: ScenarioOutcome, name: str, truth: Truth) -> CentralMoments:
    """The moments of an estimate minus the truth."""
    moments = outcome.moments(name)
    true = _truth(outcome, truth, np.shape(moments.used))
    if true.ndim > np.ndim(moments.used):
        return moments_of(outcome.draws(name) - true)
    return moments._replace(centre=moments.centre - true)


def _variance_terms(draws: np.ndarray) -> np.ndarray:
    """Terms whose mean is the sample variance; all NaN if there is none."""
    moments = moments_of(draws)
    factor = np.where(np.isnan(moments.sd), np.nan, moments.used / (moments.used - 1))
    return (draws - moments.mean) ** 2 * factor


def _ratio(above: np.ndarray, below: np.ndarray, draws: np.ndarray) -> _Figures:
    """The ratio of two means, over the replicates in which the paired `draws` are not NaN."""
    top, bottom = moments_of(above), moments_of(below)
    ratio = top.mean / bottom.mean
    used = np.sum(~np.isnan(draws), axis=0)
    return used, ratio, moments_of(above - ratio * below).mcse / bottom.mean


def _rate(happened: np.ndarray, failed: np.ndarray) -> _Figures:
    used = np.sum(~failed, axis=0)
    rate = np.sum(happened & ~failed, axis=0) / used
    return used, rate, np.sqrt(rate * (1 - rate) / used)


def bias(study: Study, estimate: str, truth: Truth) -> DataFrame:
    """The mean of an estimate, minus the truth.

    `truth` is a number, an array, or the name of a grid parameter or of an output.

    Examples
    --------
    >>> from regx import mc
    >>> study = mc.simulate(lambda key: {"variance": mc.normal(key, 10).var()}, reps=100_000)
    >>> mc.bias(study, "variance", truth=1).round(2)
           name measure  estimate  mcse  n_used  n_failed
    0  variance    bias      -0.1   0.0  100000         0
    """
    return _table(study, estimate, "bias", lambda o: _mean(_error(o, estimate, truth)))


def rmse(study: Study, estimate: str, truth: Truth) -> DataFrame:
    """The root mean squared error of an estimate. `truth` is as in `bias`."""

    def figures(outcome: ScenarioOutcome) -> _Figures:
        error = _error(outcome, estimate, truth)
        return _root(*_mean_square(error, error.mean))

    return _table(study, estimate, "rmse", figures)


def empirical_se(study: Study, estimate: str) -> DataFrame:
    """The standard deviation of an estimate over the replicates."""

    def figures(outcome: ScenarioOutcome) -> _Figures:
        moments = outcome.moments(estimate)
        used, _, mcse = _mean_square(moments, 0)
        return _root(used, moments.sd**2, mcse * used / (used - 1))

    return _table(study, estimate, "empirical_se", figures)


def model_se(study: Study, std_err: str) -> DataFrame:
    """The root mean square of a reported standard error."""
    return rmse(study, std_err, 0).assign(measure="model_se")


def se_ratio(study: Study, estimate: str, std_err: str) -> DataFrame:
    """`model_se` over `empirical_se`: below 1, the reported standard errors are too small."""

    def figures(outcome: ScenarioOutcome) -> _Figures:
        values, reported = _paired(outcome, estimate, std_err)
        return _root(*_ratio(reported**2, _variance_terms(values), values))

    return _table(study, estimate, "se_ratio", figures)


def relative_precision(study: Study, estimate: str, baseline: str) -> DataFrame:
    """The variance of `baseline` over that of `estimate`: above 1, `estimate` is more precise."""

    def figures(outcome: ScenarioOutcome) -> _Figures:
        values, others = _paired(outcome, estimate, baseline)
        return _ratio(_variance_terms(others), _variance_terms(values), values)

    return _table(study, estimate, "relative_precision", figures)


def _limits(outcome: ScenarioOutcome, interval: str) -> tuple[np.ndarray, np.ndarray]:
    limits = outcome.draws(interval).astype(float)
    if limits.ndim < 2 or limits.shape[-1] != 2:
        raise ValueError(
            f"{interval!r} must have the lower and upper limits on its last axis, as "
            f"fit.conf_int() and jnp.stack([lower, upper], -1) do; got shape {limits.shape[1:]}"
        )
    return limits[..., 0], limits[..., 1]


def coverage(study: Study, interval: str, truth: Truth) -> DataFrame:
    """How often an interval `(..., 2)` holds the truth, which is given as in `bias`."""

    def figures(outcome: ScenarioOutcome) -> _Figures:
        lower, upper = _limits(outcome, interval)
        true = _truth(outcome, truth, lower.shape[1:])
        failed = np.isnan(lower) | np.isnan(upper) | np.isnan(true)
        return _rate((lower <= true) & (true <= upper), failed)

    return _table(study, interval, "coverage", figures)


def interval_width(study: Study, interval: str) -> DataFrame:
    """The mean width of an interval `(..., 2)`."""

    def figures(outcome: ScenarioOutcome) -> _Figures:
        lower, upper = _limits(outcome, interval)
        return _mean(moments_of(upper - lower))

    return _table(study, interval, "interval_width", figures)


def p_values(outcome: ScenarioOutcome, name: str) -> np.ndarray:
    """The draws of an output that must be p-values."""
    p = outcome.draws(name)
    if p.dtype.kind != "f" or np.any((p < 0) | (p > 1)):
        raise ValueError(
            f"{name!r} must hold p-values, from 0 to 1. The rate of a true-or-false output is "
            "its mean in summary()"
        )
    return p


def rejection_rate(study: Study, p_value: str, *, alpha: float = 0.05) -> DataFrame:
    """How often a p-value is at most `alpha`: the size or the power of a test."""
    _require_probability("alpha", alpha)

    def figures(outcome: ScenarioOutcome) -> _Figures:
        p = p_values(outcome, p_value)
        return _rate(p <= alpha, np.isnan(p))

    return _table(study, p_value, "rejection_rate", figures)


def _quantiles(draws: np.ndarray, q: np.ndarray) -> np.ndarray:
    """R's default quantiles. NumPy's are the same, but turn to NaN beside an infinity."""
    lower, upper = (np.quantile(draws, q, method=method) for method in ("lower", "higher"))
    share = q * (len(draws) - 1) % 1
    return np.where(lower == upper, lower, (1 - share) * lower + share * upper)


def quantile(study: Study, name: str, q: float) -> DataFrame:
    """A quantile of an output.

    The standard error is read from the width of the 95% interval between order statistics. It
    is NaN if there are too few replicates beyond the quantile for that interval to exist.
    """
    _require_probability("q", q)
    z = scipy.special.ndtri(0.975)

    def of_element(draws: np.ndarray) -> _Figures:
        draws = draws[~np.isnan(draws)]
        if not len(draws):
            return 0, np.nan, np.nan
        reach = z * np.sqrt(q * (1 - q) / len(draws))
        low, middle, high = _quantiles(draws, np.clip([q - reach, q, q + reach], 0, 1))
        return len(draws), middle, (high - low) / (2 * z) if reach < min(q, 1 - q) else np.nan

    def figures(outcome: ScenarioOutcome) -> _Figures:
        draws = np.moveaxis(outcome.draws(name), 0, -1)
        each = np.vectorize(of_element, otypes=[float] * 3, signature="(reps)->(),(),()")
        used, estimate, mcse = each(draws.astype(float))
        return used, estimate, mcse

    return _table(study, name, f"quantile {q:g}", figures)


def _require_probability(name: str, value: float) -> None:
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind != "f" or not 0 < value < 1:
        raise ValueError(f"{name} must be one number between 0 and 1, such as 0.05; got {value!r}")
