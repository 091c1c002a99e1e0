"""The libraries and hand-written code that regx is timed against. Each gives t statistics."""

import numpy as np


def with_ones(X, xp=np):
    return xp.concatenate([xp.ones((*X.shape[:-1], 1), dtype=X.dtype), X], axis=-1)


def polars_ds(X, y):
    """Like the next three, prepares its input untimed and returns the function to time."""
    import polars as pl
    import polars_ds as pds

    frame = pl.DataFrame(X, orient="row")
    columns, frame = frame.columns, frame.with_columns(y=y)

    def fit():
        report = frame.select(pds.lin_reg_report(*columns, target="y", add_bias=True).alias("r"))
        return np.roll(report["r"].struct.field("t").to_numpy(), 1)

    return fit


def statsmodels(X, y):
    from statsmodels.regression.linear_model import OLS

    design = with_ones(X)

    def fit():
        result = OLS(y, design).fit()
        return (result.tvalues, result.bse, result.pvalues, result.f_pvalue, result.rsquared)[0]

    return fit


def statgpu(X, y):
    from statgpu.linear_model import LinearRegression

    return lambda: LinearRegression(device="cpu").fit(X, y)._tvalues


def pystatistics(X, y):
    from pystatistics.regression import fit as regress

    design = with_ones(X)

    def fit():
        result = regress(design, y, backend="cpu")
        return (result.t_values, result.p_values, result.r_squared)[0]

    return fit


def normal_equations(X, y, xp=np):
    """Stacked designs, which already hold their column of ones."""
    inverse = xp.linalg.inv(X.mT @ X)
    coef = inverse @ (X.mT @ y[..., None])
    residuals = y - (X @ coef)[..., 0]
    mse = (residuals * residuals).sum(-1) / (X.shape[-2] - X.shape[-1])
    return coef[..., 0] / xp.sqrt(mse[..., None] * xp.einsum("...ii->...i", inverse))


def hc3(X, y, xp=np):
    """One design, which already holds its column of ones."""
    inverse = xp.linalg.inv(X.T @ X)
    coef = inverse @ (X.T @ y)
    leverage = ((X @ inverse) * X).sum(1)
    scores = X * ((y - X @ coef) / (1 - leverage))[:, None]
    return coef / xp.sqrt(xp.diagonal(inverse @ (scores.T @ scores) @ inverse))


def pseudoinverse(X, Y):
    """Many responses on one design, which already holds its column of ones."""
    P = np.linalg.pinv(X)
    coef = Y @ P.T
    residuals = Y - coef @ X.T
    mse = np.einsum("mn,mn->m", residuals, residuals) / (X.shape[0] - X.shape[1])
    return coef / np.sqrt(mse[:, None] * np.einsum("pn,pn->p", P, P))


def pseudoinverse_hc3(X, Y):
    """`pseudoinverse` with HC3 standard errors. It forms the variances alone, no covariances."""
    P = np.linalg.pinv(X)
    coef = Y @ P.T
    scaled = (Y - coef @ X.T) / (1 - np.einsum("np,pn->n", X, P))
    return coef / np.sqrt((scaled * scaled) @ (P * P).T)


def scan_by_hand(G, y, C, xp=np):
    """t statistics and their df, from the residuals of G and y on the covariates."""
    Q = xp.linalg.qr(xp.concatenate([xp.ones((len(y), 1)), C], axis=1))[0]
    G, e, df = G - Q @ (Q.T @ G), y - Q @ (Q.T @ y), len(y) - Q.shape[1] - 1
    squares, cross = xp.einsum("ij,ij->j", G, G), e @ G
    return cross / xp.sqrt(squares * (e @ e - cross**2 / squares) / df), df
