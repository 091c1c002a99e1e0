"""What users of statsmodels, scikit-learn and R type first, and what regx tells them."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")

_WORDS = {
    "coef": "params coef_ coefs coefficients beta",
    "coef[0]": "intercept intercept_",
    "std_err": "bse se stderr std_error std_errors",
    "t_stat": "tvalues tvalue tstat tstats t_value t_values",
    "p_value": "pvalues pvalue p_values pval pvals",
    "residuals": "resid resids residual",
    "fitted": "fittedvalues fitted_values",
    "r2": "rsquared r_squared score",
    "r2_adj": "rsquared_adj adj_r2 adj_r_squared",
    "f_stat": "fvalue fstatistic f_statistic",
    "f_p_value": "f_pvalue",
    "log_lik": "llf loglik logLik",
    "vcov": "cov_params",
    "ss_residual": "ssr sse rss deviance",
    "ss_regression": "ess",
    "ss_total": "centered_tss tss",
    "mse": "scale mse_resid",
    "msr": "mse_model",
    "cov": "cov_type",
    "conf_int()": "confint",
    "predict(new, interval=...)": "get_prediction",
    "influence()": "get_influence",
    "leverage": "hatvalues hat_matrix_diag",
    "with_cov(...)": "get_robustcov_results",
    'with_cov("HC3").std_err': "HC3_se",
    "test(...)": "f_test wald_test",
    "estimate(...)": "t_test contrast lincom",
    "to_frame()": "tidy summary2",
}
_OURS = {theirs: ours for ours, words in _WORDS.items() for theirs in words.split()}


def missing_attribute(fit: Any, name: str) -> AttributeError:
    """The error for an attribute that a fit lacks, with regx's word for it if there is one."""
    advice = f" In regx, use `fit.{_OURS[name]}`." if name in _OURS else ""
    if name == "fit":
        advice = " regx.ols has fitted the model already: leave out `.fit()`."
    return AttributeError(f"A {type(fit).__name__} has no attribute {name!r}.{advice}", name=name)


def refuse_alpha(method: Callable[P, T]) -> Callable[P, T]:
    """Refuse a positional `level` below 0.5, which in statsmodels is α and here would be 1 - α."""
    position = list(inspect.signature(method).parameters).index("level")

    @functools.wraps(method)
    def checked(*args: P.args, **options: P.kwargs) -> T:
        level = args[position] if len(args) > position else None
        if isinstance(level, numbers.Real) and 0 < float(level) < 0.5:
            raise ValueError(
                f"`level` is the coverage, not alpha; received {float(level):g}. Pass "
                f"{1 - float(level):g}, or write level={float(level):g} if that is meant."
            )
        return method(*args, **options)

    return checked
