"""Arrays that need care: sparse ones, and cluster labels with gaps."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO

import regx
from tests import libraries
from tests.reference.analyst import MODELS, close, numeric_arrays

X, Y = numeric_arrays()
CLUSTERED = MODELS["numeric"]["plain"]["cov"]["cluster"]["std_err"]
# R's rows, after one that has neither a response nor a label.
GAPPY_X, GAPPY_Y = np.vstack([X[:1], X]), np.r_[np.nan, Y]
LABELS = np.r_[np.nan, np.arange(len(Y)) % 17]


def as_bcoo(array):
    """`BCOO.fromdense` would compile dozens of programs."""
    host = np.asarray(array)
    return BCOO((host[host != 0], np.argwhere(host)), shape=host.shape)


@pytest.mark.parametrize(
    ("name", "sparse", "method"),
    [
        ("numpy", scipy.sparse.coo_array, "toarray"),
        ("jax", as_bcoo, "todense"),
        ("torch", lambda tensor: tensor.to_sparse(), "to_dense"),
    ],
)
def test_sparse_arrays_are_refused_with_the_remedy(name, sparse, method):
    library = libraries.load(name)
    x, y = library.asarray(X), library.asarray(Y)
    calls = [
        ("X", lambda: regx.ols(sparse(x), y)),
        ("X", lambda: regx.ols(sparse(x), pd.Series(Y))),
        ("X", lambda: regx.ols_stream([(sparse(x), y)])),
        ("new", lambda: regx.ols(X, Y).predict(sparse(x))),
        ("cluster", lambda: regx.ols(X, Y, cov="cluster", cluster=sparse(y))),
    ]
    for argument, call in calls:
        with pytest.raises(TypeError, match=rf"is a sparse array. Pass `{argument}.{method}\(\)`"):
            call()


def test_a_dropped_row_needs_no_cluster(xp):
    def errors(X, y, labels):
        fit = regx.ols(X, y, missing="drop")
        return [fit.with_cov("cluster", cluster=given).std_err for given in (labels, LABELS)]

    for std_err in xp.call(errors, GAPPY_X, GAPPY_Y, LABELS):
        xp.assert_close(std_err, CLUSTERED, rtol=1e-9)


def test_only_rows_with_weight_need_a_cluster():
    names = [None, *(f"firm {j:g}" for j in LABELS[1:])]
    y, weights = np.nan_to_num(GAPPY_Y), np.isfinite(LABELS)
    close(regx.ols(GAPPY_X, y, weights=weights, cov="cluster", cluster=names).std_err, CLUSTERED)
    with pytest.raises(ValueError, match="no label in row 0"):
        regx.ols(GAPPY_X, [GAPPY_Y, y], missing="drop", cov="cluster", cluster=names)
