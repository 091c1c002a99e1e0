"""Performance measures, each with its Monte Carlo standard error.

The measures are those of Morris, White and Crowther (2019). Where their standard errors assume
normal estimates, the delta method is used with the observed fourth moments instead.

Each function takes the name of an output, or a list of names. It returns a frame with the
scenario's parameters, `name`, `measure`, `estimate`, `mcse`, `n_used` and `n_failed`. Arrays get a
row for each element. A replicate fails where any output that the measure reads is NaN.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, cast

import numpy as np
import scipy
from numpy.typing import ArrayLike

from .moments import CentralMoments, moments_of
from .outcome import ScenarioOutcome, tidy_frame, tidy_rows
from .study import Study

if TYPE_CHECKING:
    from pandas import DataFrame

Names: TypeAlias = str | Sequence[str]
Truth: TypeAlias = ArrayLike | str | Mapping[str, ArrayLike | str]
_Figures: TypeAlias = tuple[Any, Any, Any]  # Replicates used, estimate, standard error.


def _names(given: Names) -> list[str]:
    names = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not (names and all(isinstance(name, str) for name in names)):
        raise ValueError(f"give the name of an output, or a list of names; got {given!r}")
    return cast(list[str], names)


def _pairs(first: Names, second: Names) -> list[tuple[str, str]]:
    """Each of the first names with its partner. One partner serves them all."""
    names, partners = _names(first), _names(second)
    if len(partners) not in (1, len(names)):
        raise ValueError(f"give one name, or one for each of {names}; got {partners}")
    return list(zip(names, itertools.cycle(partners)))


class _Request(NamedTuple):
    """One measure of one output."""

    name: str
    measure: str
    argument: Any = None
    columns: Mapping[str, Any] = MappingProxyType({})


def _measured(
    study: Study,
    requests: Sequence[_Request],
    figures: Callable[[ScenarioOutcome, str, Any], _Figures],
) -> DataFrame:
    rows: list[dict[str, Any]] = []
    for outcome, (name, measure, argument, columns) in itertools.product(study.outcomes, requests):
        with np.errstate(all="ignore"):
            used, estimate, mcse = figures(outcome, name, argument)
        used = np.broadcast_to(used, np.shape(estimate))
        rows += tidy_rows(
            outcome, name, used, columns, measure=measure, estimate=estimate, mcse=mcse
        )
    return tidy_frame(rows)


def _against_truth(names: Names, measure: str, truth: Truth) -> list[_Request]:
    truths = truth if isinstance(truth, Mapping) else dict.fromkeys(_names(names), truth)
    if missing := [name for name in _names(names) if name not in truths]:
        raise KeyError(f"truth is a dict by the names of outputs, and lacks {missing}")
    return [_Request(name, measure, truths[name]) for name in _names(names)]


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


def _truth(outcome: ScenarioOutcome, truth: Any, shape: tuple[int, ...]) -> np.ndarray:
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


def _error(outcome: ScenarioOutcome, name: str, truth: Any) -> CentralMoments:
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


def bias(study: Study, estimate: Names, truth: Truth) -> DataFrame:
    """The mean of an estimate, minus the truth.

    `truth` is a number, an array, or the name of a grid parameter or of an output. With a list
    of estimates, it may also be a dict that gives one of those for each.

    Examples
    --------
    >>> from regx import mc
    >>> study = mc.simulate(lambda key: {"variance": mc.normal(key, 10).var()}, reps=100_000)
    >>> mc.bias(study, "variance", truth=1).round(2)
           name measure  estimate  mcse  n_used  n_failed
    0  variance    bias      -0.1   0.0  100000         0
    """
    requests = _against_truth(estimate, "bias", truth)
    return _measured(study, requests, lambda *args: _mean(_error(*args)))


def rmse(study: Study, estimate: Names, truth: Truth) -> DataFrame:
    """The root mean squared error of an estimate. `truth` is as in `bias`."""

    def figures(outcome: ScenarioOutcome, name: str, truth: Any) -> _Figures:
        error = _error(outcome, name, truth)
        return _root(*_mean_square(error, error.mean))

    return _measured(study, _against_truth(estimate, "rmse", truth), figures)


def empirical_se(study: Study, estimate: Names) -> DataFrame:
    """The standard deviation of an estimate over the replicates."""

    def figures(outcome: ScenarioOutcome, name: str, _: None) -> _Figures:
        moments = outcome.moments(name)
        used, _, mcse = _mean_square(moments, 0)
        return _root(used, moments.sd**2, mcse * used / (used - 1))

    return _measured(study, [_Request(name, "empirical_se") for name in _names(estimate)], figures)


def model_se(study: Study, std_err: Names) -> DataFrame:
    """The root mean square of a reported standard error."""
    return rmse(study, std_err, 0).assign(measure="model_se")


def se_ratio(study: Study, estimate: Names, std_err: Names) -> DataFrame:
    """`model_se` over `empirical_se`: below 1, the reported standard errors are too small.

    Lists of estimates and of standard errors are paired in order.
    """

    def figures(outcome: ScenarioOutcome, name: str, partner: str) -> _Figures:
        values, reported = _paired(outcome, name, partner)
        return _root(*_ratio(reported**2, _variance_terms(values), values))

    requests = [_Request(name, "se_ratio", partner) for name, partner in _pairs(estimate, std_err)]
    return _measured(study, requests, figures)


def relative_precision(study: Study, estimate: Names, baseline: Names) -> DataFrame:
    """The variance of `baseline` over that of `estimate`: above 1, `estimate` is more precise."""

    def figures(outcome: ScenarioOutcome, name: str, partner: str) -> _Figures:
        values, others = _paired(outcome, name, partner)
        return _ratio(_variance_terms(others), _variance_terms(values), values)

    requests = [_Request(name, "relative_precision", b) for name, b in _pairs(estimate, baseline)]
    return _measured(study, requests, figures)


def _limits(outcome: ScenarioOutcome, interval: str) -> tuple[np.ndarray, np.ndarray]:
    limits = outcome.draws(interval).astype(float)
    if limits.ndim < 2 or limits.shape[-1] != 2:
        raise ValueError(
            f"{interval!r} must have the lower and upper limits on its last axis, as "
            f"fit.conf_int() and jnp.stack([lower, upper], -1) do; got shape {limits.shape[1:]}"
        )
    return limits[..., 0], limits[..., 1]


def coverage(study: Study, interval: Names, truth: Truth) -> DataFrame:
    """How often an interval `(..., 2)` contains the true value, which is given as in `bias`."""

    def figures(outcome: ScenarioOutcome, name: str, truth: Any) -> _Figures:
        lower, upper = _limits(outcome, name)
        true = _truth(outcome, truth, lower.shape[1:])
        failed = np.isnan(lower) | np.isnan(upper) | np.isnan(true)
        return _rate((lower <= true) & (true <= upper), failed)

    return _measured(study, _against_truth(interval, "coverage", truth), figures)


def interval_width(study: Study, interval: Names) -> DataFrame:
    """The mean width of an interval `(..., 2)`."""

    def figures(outcome: ScenarioOutcome, name: str, _: None) -> _Figures:
        lower, upper = _limits(outcome, name)
        return _mean(moments_of(upper - lower))

    requests = [_Request(name, "interval_width") for name in _names(interval)]
    return _measured(study, requests, figures)


def p_values(outcome: ScenarioOutcome, name: str) -> np.ndarray:
    """The draws of an output that must be p-values."""
    p = outcome.draws(name)
    if p.dtype.kind != "f" or np.any((p < 0) | (p > 1)):
        raise ValueError(
            f"{name!r} must hold p-values, from 0 to 1. The rate of a true-or-false output is "
            "its mean in summary()"
        )
    return p


def rejection_rate(
    study: Study, p_value: Names, *, alpha: float | Sequence[float] = 0.05
) -> DataFrame:
    """How often a p-value is at most `alpha`: the size or the power of a test.

    If `alpha` is a list of levels, the frame has a column `alpha` after the scenario's parameters.
    """

    def figures(outcome: ScenarioOutcome, name: str, level: float) -> _Figures:
        p = p_values(outcome, name)
        return _rate(p <= level, np.isnan(p))

    requests = [
        _Request(name, "rejection_rate", level, {"alpha": level} if np.ndim(alpha) else {})
        for level in _probabilities("alpha", alpha)
        for name in _names(p_value)
    ]
    return _measured(study, requests, figures)


def _quantiles(draws: np.ndarray, q: np.ndarray) -> np.ndarray:
    """R's default quantiles. NumPy's are the same, but turn to NaN beside an infinity."""
    lower, upper = (np.quantile(draws, q, method=method) for method in ("lower", "higher"))
    share = q * (len(draws) - 1) % 1
    return np.where(lower == upper, lower, (1 - share) * lower + share * upper)


def quantile(study: Study, name: Names, q: float | Sequence[float]) -> DataFrame:
    """A quantile of an output, or several if `q` is a list.

    The standard error is read from the width of the 95% interval between order statistics. It
    is NaN if there are too few replicates beyond the quantile for that interval to exist.
    """
    z = scipy.special.ndtri(0.975)

    def of_element(draws: np.ndarray, q: float) -> _Figures:
        draws = draws[~np.isnan(draws)]
        if not len(draws):
            return 0, np.nan, np.nan
        reach = z * np.sqrt(q * (1 - q) / len(draws))
        low, middle, high = _quantiles(draws, np.clip([q - reach, q, q + reach], 0, 1))
        return len(draws), middle, (high - low) / (2 * z) if reach < min(q, 1 - q) else np.nan

    def figures(outcome: ScenarioOutcome, name: str, q: float) -> _Figures:
        draws = np.moveaxis(outcome.draws(name), 0, -1)
        each = np.vectorize(of_element, otypes=[float] * 3, signature="(reps),()->(),(),()")
        used, estimate, mcse = each(draws.astype(float), q)
        return used, estimate, mcse

    wanted = itertools.product(_names(name), _probabilities("q", q))
    return _measured(study, [_Request(n, f"quantile {p:.12g}", p) for n, p in wanted], figures)


def _probabilities(name: str, given: Any) -> list[float]:
    values = np.atleast_1d(given)
    listed = values.ndim == 1 and values.size and values.dtype.kind == "f"
    if not (listed and np.all((values > 0) & (values < 1))):
        raise ValueError(
            f"{name} must be a number between 0 and 1, such as 0.05, or a list of them; "
            f"got {given!r}"
        )
    return values.tolist()
