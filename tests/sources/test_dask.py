"""Dask arrays and frames, on the local scheduler and on a cluster."""

import os
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster

import regx
from tests.problems import digits, nist, truth

from .checks import arrays, assert_close, assert_same_fit, frame

N = 3000
X, Y = arrays(N)
X[:, 0] = 1.7e9 + np.arange(N)
WEIGHTS = np.where(abs(np.arange(N) - 1000) < 9, 0, np.random.default_rng(1).uniform(0.1, 3, N))
LABELS = np.random.default_rng(2).integers(0, 30, N)
LAZY = da.from_array(X, ((1000, 2, 0, 3, 20, 1500, *[95] * 5), 2))
DATA = frame().assign(x=lambda data: data.x.mask(data.index < 70))
FRAME = dd.from_pandas(DATA, npartitions=10)

dropping = pytest.mark.filterwarnings("ignore:70 of 600 rows:regx.RegxWarning")


@pytest.mark.parametrize("y", [Y, np.stack([Y, Y[::-1]])], ids=["one", "two"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"intercept": False},
        {"cov": "HC1", "weights": WEIGHTS},
        {"cov": "HC4"},
        {"cov": "cluster", "cluster": np.where(WEIGHTS == 0, np.nan, LABELS), "weights": WEIGHTS},
        {"cov": "newey_west", "lags": 0},
        {"cov": "newey_west", "lags": 40},
        {"cov": "newey_west", "weights": WEIGHTS},
    ],
    ids=lambda options: "-".join(map(str, [*options, options.get("cov", "")])),
)
def test_arrays(y, options):
    fit, expected = regx.ols(LAZY, da.from_array(y, 700), **options), regx.ols(X, y, **options)
    if options.get("intercept", True):
        assert_same_fit(fit, expected)
    else:
        assert_close(fit.std_err, expected.std_err)


def test_nist(data_dir):
    for name, X, y, intercept, certified in nist(data_dir):
        fit = regx.ols(da.from_array(X, (5, -1)), y, intercept=intercept)
        best = digits(truth(X, y, intercept=intercept).coef, certified["estimates"])
        assert digits(fit.coef, certified["estimates"]) >= best - 1, name


def test_results_for_rows_are_lazy():
    fit, expected = regx.ols(LAZY, Y[:, None]), regx.ols(X, Y)

    def results(fit, new):
        band = fit.predict(interval="prediction")
        return [fit.fitted, fit.residuals + 100, fit.leverage, band.lower, fit.predict(new).std_err]

    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed too soon")):
        lazy = results(fit, LAZY)
    for actual, values in zip(dask.compute(*lazy), results(expected, X), strict=True):
        assert_close(actual, values)
    assert_close(expected.predict(LAZY).mean.compute(), expected.fitted)
    with pytest.raises(RuntimeError, match="Dask partitions"):
        fit.influence()
    with pytest.raises(ValueError, match="number of rows"):
        fit.predict(LAZY, "confidence", simultaneous="bonferroni")


@dropping
@pytest.mark.parametrize("options", [{}, {"weights": "w", "cov": "cluster", "cluster": "firm"}])
def test_formulas_find_levels_in_every_partition(options):
    formula = "y ~ x * g + np.log(z)"
    fit, expected = regx.ols(formula, FRAME, **options), regx.ols(formula, DATA, **options)
    assert_same_fit(fit, expected)
    assert_close(fit.residuals.compute(), expected.residuals)
    assert_close(fit.predict(FRAME).mean.compute(), expected.predict(DATA).mean)
    smaller = "y ~ x + g"
    assert_close(
        regx.compare(regx.ols(smaller, FRAME, **options), fit).f_stat,
        regx.compare(regx.ols(smaller, DATA, **options), expected).f_stat,
    )


@dropping
def test_frames_series_and_arrays_of_unknown_length():
    for take in (
        lambda d: regx.ols(d[["x", "g"]], d.y, weights=d.w),
        lambda d: regx.ols(d.z, d[["y", "noise"]]),
        lambda d: regx.ols(d[["z", "w"]].values, d.y.values),
        lambda d: regx.ols("y ~ x", d).with_cov("cluster", cluster=d.firm),
    ):
        assert_same_fit(take(FRAME), take(DATA))


@dropping
def test_selection():
    formula = "y ~ noise + x * g + np.log(z)"
    chosen, expected = (regx.stepwise(regx.ols(formula, data)).fit for data in (FRAME, DATA))
    assert "noise" not in chosen.names
    assert_same_fit(chosen.with_cov("HC3"), expected.with_cov("HC3"))
    assert_close(chosen.residuals.compute(), expected.residuals)
    assert_close(chosen.predict(FRAME).mean.compute(), expected.predict(DATA).mean)


def test_a_pickle_leaves_the_data_behind():
    fit = regx.ols(LAZY, Y)
    stored = pickle.dumps(fit)
    assert len(stored) < Y.nbytes / 4
    assert_same_fit(pickle.loads(stored), fit)
    with pytest.raises(RuntimeError, match="pickle"):
        pickle.loads(stored).predict()


def test_changed_data_is_noticed(tmp_path):
    np.save(path := tmp_path / "y.npy", Y)
    lazy_X, y = LAZY.copy(), da.from_delayed(dask.delayed(np.load)(path), (N,), float)
    fit = regx.ols(lazy_X, y)
    lazy_X[5, 1] = 100.0
    assert_close(fit.fitted.compute(), regx.ols(X, Y).fitted)
    np.save(path, Y + (np.arange(N) == 1500))
    with pytest.raises(RuntimeError, match="Partition 5 has changed"):
        fit.residuals.compute()


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((LAZY, np.where(np.arange(N) == 1003, np.nan, Y)), {}, ValueError, "Partition 3 .*row 1"),
        ((LAZY, Y[1:]), {}, ValueError, "must have shape"),
        ((LAZY, Y), {"cov": "cluster", "cluster": LABELS[1:]}, ValueError, "label for each"),
        ((LAZY, Y), {"include": [True] * 3}, ValueError, "`include`"),
        ((FRAME[["z"]], DATA.y), {}, TypeError, "`y` is in memory"),
        ((FRAME[["z"]], FRAME.y.repartition(npartitions=2)), {}, ValueError, "2 partitions"),
        (("y ~ x", LAZY), {}, TypeError, "Dask frame"),
        (("y ~ center(z)", FRAME), {}, ValueError, r"center\(z\) learns"),
        (("y ~ x", FRAME[FRAME.z < 0]), {}, ValueError, "No row"),
    ],
)
def test_bad_input(arguments, options, error, message):
    with pytest.raises(error, match=message):
        regx.ols(*arguments, **options)


def test_a_cluster_survives_the_death_of_a_worker(tmp_path):
    parent, flag = os.getpid(), tmp_path / "died"

    def load(block, block_id=None):
        assert os.getpid() != parent
        if block_id[0] == 5 and not flag.exists():
            flag.touch()
            os._exit(1)
        return block

    # The scheduler serves HTTP even without a dashboard, by default on a fixed port.
    http = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": http}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, local_directory=tmp_path, **local
        ) as cluster,
        Client(cluster),
    ):
        lazy = LAZY.rechunk((300, -1)).map_blocks(load, meta=X[:0])
        fit = regx.ols(lazy, Y, cov="HC3")
        fitted = fit.fitted.compute()
    assert flag.exists()
    expected = regx.ols(X, Y, cov="HC3")
    assert_same_fit(fit, expected)
    assert_close(fitted, expected.fitted)
