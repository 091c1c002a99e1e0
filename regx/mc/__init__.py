"""Monte Carlo studies on JAX: samplers, `simulate`, its measures and plots, and `verify`."""

from .power_analysis import Effect, Power, effect_size, f_power, power, sample_size, t_power
from .resampling.bootstraps import bootstrap, bootstrap_test
from .resampling.distribution import Bootstrap
from .resampling.permutation import permutation_test
from .resampling.significance import ResampledTest
from .samplers.distributions import (
    ar1,
    chi_square,
    contaminated_normal,
    correlated_normal,
    lognormal,
    normal,
    student_t,
    uniform,
)
from .studies.measures import (
    bias,
    coverage,
    empirical_se,
    interval_width,
    model_se,
    quantile,
    rejection_rate,
    relative_precision,
    rmse,
    se_ratio,
)
from .studies.plots import plot_measure, plot_p_values, plot_power
from .studies.study import Study, load, simulate
from .studies.tables import table
from .verification.report import Report
from .verification.verify import verify

__all__ = [
    "Bootstrap",
    "Effect",
    "Power",
    "Report",
    "ResampledTest",
    "Study",
    "ar1",
    "bias",
    "bootstrap",
    "bootstrap_test",
    "chi_square",
    "contaminated_normal",
    "correlated_normal",
    "coverage",
    "effect_size",
    "empirical_se",
    "f_power",
    "interval_width",
    "load",
    "lognormal",
    "model_se",
    "normal",
    "permutation_test",
    "plot_measure",
    "plot_p_values",
    "plot_power",
    "power",
    "quantile",
    "rejection_rate",
    "relative_precision",
    "rmse",
    "sample_size",
    "se_ratio",
    "simulate",
    "student_t",
    "t_power",
    "table",
    "uniform",
    "verify",
]


def __dir__() -> list[str]:
    return list(__all__)
