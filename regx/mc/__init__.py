"""Monte Carlo studies on JAX: samplers, `simulate`, its measures and plots, and `verify`."""

from .measures import (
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
from .plots import plot_measure, plot_p_values, plot_power
from .report import Report
from .samplers import (
    ar1,
    chi_square,
    contaminated_normal,
    correlated_normal,
    lognormal,
    normal,
    student_t,
    uniform,
)
from .simulation import simulate
from .study import Study, load
from .verification import verify

__all__ = [
    "Report",
    "Study",
    "ar1",
    "bias",
    "chi_square",
    "contaminated_normal",
    "correlated_normal",
    "coverage",
    "empirical_se",
    "interval_width",
    "load",
    "lognormal",
    "model_se",
    "normal",
    "plot_measure",
    "plot_p_values",
    "plot_power",
    "quantile",
    "rejection_rate",
    "relative_precision",
    "rmse",
    "se_ratio",
    "simulate",
    "student_t",
    "uniform",
    "verify",
]
