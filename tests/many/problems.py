"""Awkward tables for groups and windows, and the loop of `regx.ols` that they must equal."""

import warnings

import numpy as np

import regx

STATISTICS = ["coef", "std_err", "t_stat", "p_value", "sigma", "r2", "f_stat", "log_lik"]
COUNTS = ["nobs", "rank", "df_resid", "n_dropped", "status"]


def quietly(function, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", regx.RegxWarning)
        return function(*args, **options)


def table(seed, sizes, k=3, *, gaps=False, weights=False, shuffle=True, intercept=True):
    """X, y, labels and weights. Each group has its own level, and some are nearly collinear."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    X = rng.standard_normal((len(labels), k))
    closeness = rng.choice([1, 1, 1e-2, 1e-5], len(sizes))[labels]
    X[:, -1] = X[:, 0] + closeness * X[:, -1]
    y = X @ rng.uniform(0.5, 2, k) + rng.standard_normal(len(labels))
    # Without an intercept a level multiplies the condition number, and 1e11 leaves nine digits.
    X += (rng.choice([0, 1e3, -1e6 if intercept else -1e3], (len(sizes), k)))[labels]
    y += rng.choice([0, 1e5], len(sizes))[labels]
    w = rng.uniform(0.2, 3, len(y)) * (rng.random(len(y)) > 0.1) if weights else None
    if gaps:
        X[rng.random(X.shape) < 0.03], y[rng.random(len(y)) < 0.05] = np.nan, np.nan
    order = rng.permutation(len(y)) if shuffle else slice(None)
    return X[order], y[order], labels[order], None if w is None else w[order]


def alone(X, y, w, rows, **options):
    """The fit of some rows, as a batch of one so that it cannot raise."""
    w = None if w is None else w[None, rows]
    return quietly(regx.ols, X[None, rows], y[None, rows], weights=w, **options)


def assert_member(fit, member, expected, names=(*STATISTICS, *COUNTS)):
    """One member of a NumPy batch equals the batch of one `expected`, to 1e-9."""
    for name in names:
        wanted = getattr(expected, name)[0]
        # An estimate near zero is compared on the scale of its standard error.
        scale = {"coef": expected.std_err[0], "t_stat": 1, "r2": 1, "log_lik": 1}.get(name, 0)
        if name == "p_value":  # A relative error in t is t² times as large in its tail.
            scale = wanted * np.minimum(expected.t_stat[0] ** 2, 2000)
        found, slack = getattr(fit, name)[member], 1e-9 * np.nan_to_num(scale, posinf=0)
        same = np.isclose(found, wanted, 1e-9, slack, equal_nan=True)
        assert same.all(), (name, member, found, wanted)
