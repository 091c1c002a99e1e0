"""Problems to fit, and their answers in 80-digit arithmetic."""

import copy
import json
from typing import NamedTuple

import mpmath
import numpy as np

N, K = 24, 3
"""The shape that most tests share, so that JAX compiles once for all of them."""


def ordinary(seed=0, n=N, k=K, batch=()):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((*batch, n, k)) + rng.uniform(-3, 3, k)
    return X, 1 + X @ rng.uniform(0.5, 2, k) + rng.standard_normal((*batch, n))


def conditioned(condition, noise=1.0, seed=0, n=N, k=K):
    """A design whose centred columns have about this condition number."""
    rng = np.random.default_rng(seed)
    U = np.linalg.qr(np.column_stack([np.ones(n), rng.standard_normal((n, k))]))[0][:, 1:]
    V = np.linalg.qr(rng.standard_normal((k, k)))[0]
    X = np.sqrt(n) * (U * np.geomspace(1, 1 / condition, k)) @ V + rng.uniform(-1, 1, k)
    return X, 1 + X @ rng.uniform(0.5, 2, k) + noise * rng.standard_normal(n)


class Truth(NamedTuple):
    coef: np.ndarray
    std_err: np.ndarray
    ss_residual: float
    f_stat: float


def truth(X, y, weights=None, intercept=True):
    """The exact answer for the numbers as they are stored."""
    key = [None if a is None else (a.dtype.str, a.shape, a.tobytes()) for a in (X, y, weights)]
    if (key := (*key, intercept)) not in _known:
        _known[key] = _solved(X, y, weights, intercept)
    return copy.deepcopy(_known[key])


_known = {}
"""Each library asks for the same answers."""


def _solved(X, y, weights, intercept):
    with mpmath.workdps(80):
        rows = np.column_stack([np.ones(len(y)), X] if intercept else [X]).astype(float)
        (n, p), w = rows.shape, [1] * len(y) if weights is None else weights.tolist()
        D, v = mpmath.matrix(rows.tolist()), mpmath.matrix(y.tolist())
        DW = mpmath.matrix([[w[i] * D[i, j] for i in range(n)] for j in range(p)])
        inverse = (DW * D) ** -1
        b = inverse * (DW * v)
        sse = mpmath.fdot(w, [e**2 for e in v - D * b])
        mean = mpmath.fdot(w, v) / mpmath.fsum(w) if intercept else 0
        mse = sse / (np.count_nonzero(w) - p)
        msr = (mpmath.fdot(w, [(value - mean) ** 2 for value in v]) - sse) / max(p - intercept, 1)
        std_err = [mpmath.sqrt(mse * inverse[j, j]) for j in range(p)]
        f_stat = float(msr / mse) if mse else np.inf
        return Truth(np.array(list(b), float), np.array(std_err, float), float(sse), f_stat)


def scaled_error(X, coef, expected):
    """The relative error of the coefficients when every column is scaled to length one."""
    lengths = np.linalg.norm(np.column_stack([np.ones(len(X)), X]), axis=0)[-len(coef) :]
    return np.linalg.norm(lengths * (coef - expected)) / np.linalg.norm(lengths * expected)


def digits(actual, expected):
    """The correct digits of the worst entry, at most 15. Where 0 is expected, decimal places."""
    expected = np.array(expected, float)
    error = np.max(np.abs(actual - expected) / np.where(expected == 0, 1, np.abs(expected)))
    return -np.log10(max(error, 1e-15)) if np.isfinite(error) else 0.0


def nist(data_dir):
    """Yield each of NIST's linear problems as name, X, y, intercept and certified values."""
    folder = data_dir / "nist"
    for name, certified in json.loads((folder / "certified.json").read_text()).items():
        data = np.loadtxt(folder / certified["csv"], delimiter=",", skiprows=1)
        X, model = data[:, 1:], certified["model"]
        if model["type"] == "polynomial":
            X = np.column_stack([X[:, 0] ** j for j in range(1, model["degree"] + 1)])
        yield name, X, data[:, 0], model["intercept"], certified
