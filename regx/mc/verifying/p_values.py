"""The link, in `verify`, from statistics to the p-values that a fit reports.

The simulation counts statistics beyond exact quantiles. That gives the size of a test if its
p-value is the exact tail of its statistic. This needs no replicates to check, and a million of
them could not tell 95 degrees of freedom from 96.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy

from ..._distributions import portable
from .checks import Check
from .theory import Theory

_RESPONSES = 3
_TOLERANCE = 1e-8  # Relative: ten times the error that regx allows its tails.


def wrong_p_values(ols: Callable[..., Any], theory: Theory) -> Iterator[Check]:
    """A failed row for each test whose p-values are not SciPy's for the same statistics."""
    k, q, df = theory.k, theory.q, theory.df
    (rng,) = np.random.default_rng(0).spawn(1)  # Not the stream of a generated design.
    fit = ols(theory.X, rng.standard_normal((_RESPONSES, len(theory.X))))
    partial = fit.test(np.eye(k + 1)[-q:])
    f, t = scipy.special.fdtrc(k, df, fit.f_stat), 2 * scipy.special.stdtr(df, -np.abs(fit.t_stat))
    num, den = np.array(k, float), np.array(df, float)
    tests = {
        "F": (f, fit.f_p_value),
        "partial F": (scipy.special.fdtrc(q, df, partial.f_stat), partial.p_value),
        "t": (t, fit.p_value),
        # A NumPy fit takes its tails from SciPy. These are JAX's, run here to save compiling them.
        "F on a device": (f, portable.f_tail(fit.f_stat, num, den)),
        "t on a device": (t, portable.t_tail(fit.t_stat, den)),
    }
    for name, pair in tests.items():
        exact, reported = map(np.ravel, pair)
        for i in np.flatnonzero(~np.isclose(reported, exact, rtol=_TOLERANCE, atol=0))[:1]:
            yield Check(f"p-value of {name}", float(exact[i]), float(reported[i]), 0.0, 0.0)
