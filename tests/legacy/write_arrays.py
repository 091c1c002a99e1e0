"""Writes arrays.pickle. Run it with regx 0.1.0 installed: python write_arrays.py"""

import pickle
from pathlib import Path

import numpy as np

rng = np.random.default_rng(0)
X, Y = 100 + rng.normal(size=(30, 2)), rng.normal(size=(2, 30))
WEIGHTS, CLUSTER = rng.uniform(0.5, 2, 30), np.arange(30) % 6
GAPS = np.where(np.arange(30) == [[3], [7]], np.nan, Y)


def results(regx):
    """Results of every kind that arrays can give."""
    import dask.array
    import jax.numpy

    fit, chunk = regx.ols(X, Y[0], weights=WEIGHTS), (X[:20], GAPS[:, :20], WEIGHTS[:20])
    return {
        "weighted": fit,
        "clustered": fit.with_cov("cluster", cluster=CLUSTER),
        "newey_west": fit.with_cov("HAC", lags=2),
        "no intercept": regx.ols(X, Y[0], intercept=False),
        "included": regx.ols(X, Y[0], include=[True, False]),
        "batch with gaps": regx.ols(X, GAPS, missing="drop"),
        "float32 in JAX": regx.ols(*(jax.numpy.asarray(a, "float32") for a in (X, Y[0]))),
        "dask": regx.ols(dask.array.from_array(X, (15, 2)), Y[0], weights=WEIGHTS, cov="HC1"),
        "stream": regx.ols_stream([chunk], missing="drop"),
        "accumulator": regx.Accumulator(missing="drop").update(*chunk),
        "empty accumulator": regx.Accumulator(),
        "tables": (
            fit.anova(1),
            fit.influence(),
            fit.predict(X),
            fit.test("x1"),
            fit.jarque_bera(),
        ),
    }


if __name__ == "__main__":
    import regx

    made = results(regx)
    old_protocol = pickle.dumps(made["clustered"], protocol=0)
    Path(__file__).with_name("arrays.pickle").write_bytes(pickle.dumps((made, old_protocol)))
