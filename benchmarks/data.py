"""Generated problems, and the work that counts as a fit with full inference."""

import numpy as np

import regx


def problem(n, k, batch=(), correlation=0.0, noise=1.0, dtype=np.float64, order="C"):
    """Predictors away from zero, as in real data, and a response that they partly explain."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((*batch, n, k))
    if correlation:
        X *= np.sqrt(1 - correlation)
        X += np.sqrt(correlation) * rng.standard_normal((*batch, n, 1))
    X += rng.uniform(-5, 5, k)
    y = 1 + X @ rng.standard_normal(k) + noise * rng.standard_normal((*batch, n))
    return np.asarray(X, dtype, order=order), y.astype(dtype)


def inference(X, y):
    fit = regx.ols(X, y)
    return fit.t_stat, fit.coef, fit.std_err, fit.p_value, fit.f_stat, fit.f_p_value, fit.r2


def agree(a, b, rtol=1e-6):
    return np.allclose(np.asarray(a), np.asarray(b), rtol=rtol, atol=rtol)


def size(n, k):
    return f"{n:,} × {k}"
