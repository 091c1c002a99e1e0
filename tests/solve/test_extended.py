"""The third tier's sums and decisions, in NumPy and by the compiled kernels."""

from fractions import Fraction

import numpy as np
import pytest

import regx
from regx import Status
from regx._solve.extended import Scales, exact_products
from regx._solve.types import Rows, Shift

pytestmark = pytest.mark.parametrize("xp", ["numpy", "numba"], indirect=True)

exactly = np.vectorize(Fraction, otypes=[object])


@pytest.mark.parametrize(("n", "weighted"), [(1, False), (150, True), (5000, False)])
def test_the_products_have_doubled_precision(xp, n, weighted):
    rng = np.random.default_rng(n)
    A, at = rng.uniform(1, 2, (n, 3)), rng.uniform(0, 0.1, 3)
    A[:, 1] = 1.1  # Equal rounding errors add up fastest.
    w = rng.uniform(0, 2, n) if weighted else None
    scales = Scales(np.array([1.0, 2.0]), np.float64(0.5), np.float64(1))
    found = exact_products(Rows(A[:, :2], A[:, 2], w), Shift(at[:2], at[2]), scales, intercept=True)
    D = exactly(np.column_stack([np.ones(n), A / [1, 2, 0.5]])) - exactly([0, *at])
    G = D.T @ (D * exactly(w)[:, None] if weighted else D)
    for (hi, lo), expected in zip(found, (G[:-1, :-1], G[:-1, -1], G[-1, -1]), strict=True):
        assert np.all(abs(exactly(hi) + exactly(lo) - expected) <= expected / 2**104)


@pytest.mark.filterwarnings("ignore::regx.RegxWarning")
@pytest.mark.parametrize(("n", "k"), [(12, 2), (300, 9), (60, 40)])
def test_exact_fits_and_aliased_columns_are_found_for_any_seed(xp, n, k):
    rng = np.random.default_rng(k)
    X = rng.standard_normal((60, n, k)) * 10.0 ** rng.integers(-3, 4, (60, 1, k))
    X[::2, :, -1] = X[::2, :, 0] / 3 + 7
    y = np.vecdot(X.astype(np.longdouble), rng.standard_normal((60, 1, k))).astype(float)
    fit = regx.ols(X, y)
    assert fit.status.tolist() == [Status.EXACT_FIT | Status.ALIASED, Status.EXACT_FIT] * 30
    assert fit.rank.tolist() == [k, k + 1] * 30


@pytest.mark.filterwarnings("ignore::regx.RegxWarning")
def test_more_columns_than_rows(xp):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((20, 30)), rng.standard_normal(20)
    expected = np.linalg.solve(np.column_stack([np.ones(20), X[:, :19]]), y)
    xp.assert_close(regx.ols(X, y).coef, [*expected, *[np.nan] * 11])
