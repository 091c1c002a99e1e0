"""Variance inflation factors, and tests of terms with many columns."""

import numpy as np
import pandas as pd
import pytest

import regx
from tests.reference.analyst import close

N = 42


@pytest.mark.parametrize("constant", [np.ones((N, 1)), np.eye(3)[np.arange(N) % 3]])
@pytest.mark.parametrize(
    ("dtype", "offset", "rtol"),
    [(np.float64, 1.7e9, 1e-6), (np.float64, 1.7e12, 1e-3), (np.float32, 2000, 1e-3)],
)
def test_vif_beside_the_users_own_constant(constant, dtype, offset, rtol):
    """Without a shift, the triangle holds the spread of a column to within ε times its offset."""
    for seed in range(20):
        a, b, y = np.random.default_rng(seed).normal(size=(3, N))
        X = np.c_[offset + a, a + b].astype(dtype)
        centred = np.c_[X - np.array([offset, 0]), constant[:, 1:]]
        expected = np.diag(np.linalg.inv(np.corrcoef(centred.T)))[:2]
        for parts, own in ((constant, X), slice(-2, None)), ((X, constant), slice(2)):
            fit = regx.ols(np.hstack(parts).astype(dtype), y.astype(dtype), intercept=False)
            close(fit.vif[own], expected, rtol)


def fox_and_monette(X, own):
    R, log_det = np.corrcoef(X.T), lambda A: np.linalg.slogdet(A)[1]
    return np.exp(log_det(R[own][:, own]) + log_det(R[~own][:, ~own]) - log_det(R))


def test_gvif_beside_the_users_own_constant():
    for seed in range(20):
        a, y = np.random.default_rng(seed).normal(size=(2, N))
        g = np.arange(N) % 3
        data = {"one": np.ones(N), "t": 1.7e9 + a + g, "u": g == 1, "y": y}
        data["B"] = np.c_[data["t"], a * a]
        X = np.c_[data["u"], data["t"] - 1.7e9, a * a]
        fit = regx.ols("y ~ 0 + one + I(1 * u) + B", data)
        close(fit.gvif[2], fox_and_monette(X, np.arange(3) > 0), 1e-6)


def sse(X, y):
    return np.sum((y - X @ np.linalg.lstsq(X, y)[0]) ** 2), np.linalg.matrix_rank(X)


@pytest.mark.filterwarnings("ignore:Aliased")
@pytest.mark.parametrize("seed", range(3))
def test_a_factor_of_many_levels_with_empty_cells(seed):
    rng, n = np.random.default_rng(seed), 300
    data = pd.DataFrame({"g": np.arange(n) % 70, "h": rng.random(n) < 0.3, "y": rng.normal(size=n)})
    data["x"] = rng.normal(size=n) + data.g / 20
    G, h, x = np.eye(70)[data.g], data[["h"]].to_numpy(float), data[["x"]].to_numpy()
    table = regx.ols("y ~ C(g) * h + x", data).anova(2).to_frame()
    for term, small, large in [
        ("C(g)", np.c_[h, 1 - h, x], np.c_[G, h, x]),
        ("h", np.c_[G, x], np.c_[G, h, x]),
        ("C(g):h", np.c_[G, h, x], np.c_[G, G * h, x]),
    ]:
        drop, df = np.subtract(sse(small, data.y), sse(large, data.y))
        close(table.loc[term, ["sum_sq", "df"]], [drop, -df])

    fit = regx.ols("y ~ C(g) + x", data)
    close(fit.gvif[0], fox_and_monette(np.c_[G[:, 1:], x], np.arange(70) < 69))
    dummies = list(fit.names[1:70])
    expected = (sse(np.c_[x, x**0], data.y)[0] - fit.ss_residual) / 69 / fit.mse
    for hypothesis in dummies, [*dummies[:30], *dummies, " = ".join(dummies[:9])]:
        test = fit.test(hypothesis)
        close([test.f_stat, test.df_num], [expected, 69])
