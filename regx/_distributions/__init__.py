"""Upper tails of t, F and χ², and quantiles of t and F, on every backend."""

from .tails import chi2_tail, f_log_tail, f_quantile, f_tail, t_quantile, t_tail

__all__ = ["chi2_tail", "f_log_tail", "f_quantile", "f_tail", "t_quantile", "t_tail"]
