"""Data to cut into chunks, and the comparison with a fit in memory, which R's results hold."""

import itertools

import numpy as np
import pandas as pd

STATISTICS = [
    "coef",
    "std_err",
    "p_value",
    "ss_total",
    "ss_residual",
    "r2",
    "r2_adj",
    "f_stat",
    "log_lik",
    "aic",
    "vif",
    "nobs",
    "n_dropped",
    "rank",
    "df_model",
    "has_constant",
    "aliased",
    "status",
]


def arrays(n=6000, k=3, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n, k)) + rng.uniform(-3, 3, k)
    return X, 1 + X @ rng.uniform(0.5, 2, k) + rng.standard_normal(n)


def frame(n=600):
    """Sorted by `g`, whose baseline comes last."""
    rng = np.random.default_rng(0)
    level = np.arange(n) * 3 // n
    x, z, noise = rng.standard_normal((3, n))
    columns = {"x": x, "z": np.exp(z), "w": rng.uniform(0.5, 2, n), "noise": rng.standard_normal(n)}
    labels = {"g": np.array(["c", "b", "a"])[level], "firm": rng.choice(list("pqrstuvw"), n)}
    return pd.DataFrame({"y": 1 + x * level + z + noise, **columns, **labels})


def cut(edges, X, *vectors):
    """Chunks between consecutive `edges`, or that many equal ones."""
    if isinstance(edges, int):
        edges = np.linspace(0, X.shape[-2], edges + 1).astype(int).tolist()
    return [(X[..., a:b, :], *(v[..., a:b] for v in vectors)) for a, b in itertools.pairwise(edges)]


def cut_frame(data, size):
    return [data.iloc[i : i + size] for i in range(0, len(data), size)]


def assert_close(actual, expected, rtol=1e-10, message=""):
    np.testing.assert_allclose(
        np.asarray(actual), np.asarray(expected), rtol=rtol, atol=0, err_msg=message, strict=True
    )


def assert_same_fit(actual, expected, rtol=1e-10):
    assert actual.names == expected.names
    assert np.isfinite(np.asarray(expected.coef)).any()  # NaN = NaN alone would show nothing.
    for name in STATISTICS:
        # A tail's relative error is t² times that of t.
        loose = 1e3 if name == "p_value" else 1
        assert_close(getattr(actual, name), getattr(expected, name), rtol * loose, name)
