"""What CuPy needs of the code, held on the stand-in: few launches and waits, on the right card."""

import dataclasses

import numpy as np
import pytest

import regx
from regx._backend import backend_of, passes, survey
from regx._backend.rows import Rows
from regx._distributions import t_tail
from regx._report.table import Table, Tables
from regx._solve.extended import solve_exactly
from tests import libraries
from tests.backend import stand_in
from tests.backend.stand_in import counts
from tests.distributions import exact
from tests.problems import N, conditioned, ordinary, scaled_error, truth


def inference(X, y):
    fit = regx.ols(X, y)
    return fit.coef, fit.std_err, fit.p_value, fit.f_p_value, fit.r2, fit.conf_int()


def counted(function, library, *arrays):
    """The result of a call on the stand-in, and its launches, waits and copies from the host."""
    arrays = [library.asarray(array, array.dtype) for array in arrays]
    counts.clear()
    stand_in.compiled.clear()
    return function(*arrays), counts.copy()


@pytest.fixture
def current(cupy):
    """The stand-in, with the card of its arrays current."""
    with cupy.device:
        yield cupy


def inference_is_cheap(library):
    found = []
    for n in (200, 1500):
        X, y = ordinary(n=n, k=7)
        counted(inference, library, X, y)  # The first use of a kernel tries it on a small problem.
        results, launches = counted(inference, library, X, y)
        for actual, expected in zip(results, inference(X, y), strict=True):
            library.assert_close(actual, expected, rtol=1e-9)
        assert launches["launch"] <= 20
        assert launches["wait"] <= 3
        assert len(stand_in.compiled) <= 6
        found.append(launches)
    return found


def test_a_tiny_fit_launches_nothing(cupy):
    assert [launches["launch"] for launches in inference_is_cheap(cupy)] == [0, 0]


def test_one_fit_takes_few_launches_without_triton(cupy, nothing_is_tiny):
    assert all(launches["launch"] for launches in inference_is_cheap(cupy))
    # From here on the checksum's weights repeat, which is the last launch to be added.
    assert counted(inference, cupy, *ordinary(n=200_000, k=8))[1]["launch"] <= 20


@pytest.mark.skipif(libraries.ON_GPU, reason="The stand-in cannot run compiled kernels")
@pytest.mark.parametrize("gpu", ["cupy"], indirect=True)
def test_one_fit_takes_few_launches_with_triton(gpu, nothing_is_tiny):
    few, many = inference_is_cheap(gpu.library)
    assert few == many
    assert len(gpu.launches) == 4


def everything(fit, new, groups, L):
    """The result of each public attribute and method of a fit, by name."""
    calls = {
        "predict": lambda: (fit.predict(), fit.predict(new, "prediction", weights=2.0)),
        "test": lambda: (fit.test("x1 = x2"), fit.test(L, value=L[:, 0])),
        "anova": lambda: [fit.anova(kind) for kind in (None, 1, 2, 3)],
        "estimate": lambda: (fit.estimate("x1 + x2"), fit.estimate(L)),
        "with_cov": lambda: [
            *(fit.with_cov(cov).std_err for cov in ("HC1", "HC4", "newey_west")),
            fit.with_cov("cluster", cluster=groups).p_value,
        ],
        "without_rows": lambda: fit.without_rows().aic,
    }
    results = {}
    for name in (name for name in dir(regx.Fit) if not name.startswith("_")):
        try:
            value = calls[name]() if name in calls else getattr(fit, name)
            results[name] = value() if callable(value) else value
        except (ValueError, AttributeError) as refusal:  # As for the summary of a batch.
            results[name] = str(refusal)
    return results


def assert_same(library, actual, expected, name):
    if isinstance(expected, (list, tuple)):
        for pair in zip(actual, expected, strict=True):
            assert_same(library, *pair, name)
    elif dataclasses.is_dataclass(expected) and not isinstance(expected, (Table, Tables)):
        for field in dataclasses.fields(expected):
            if not field.metadata.get("static"):
                assert_same(library, *(getattr(r, field.name) for r in (actual, expected)), name)
    elif isinstance(expected, (np.ndarray, np.generic)) and not name.startswith("row_"):
        found = library.to_numpy(actual)
        np.testing.assert_allclose(found, expected, 1e-7, 1e-10, err_msg=name, strict=True)
    elif isinstance(expected, str):
        assert actual == expected


@pytest.mark.filterwarnings("ignore::regx.RegxWarning")
@pytest.mark.parametrize("route", ["copied", "split", "on the card", "batch"])
@pytest.mark.parametrize("awkward", [False, True])
def test_every_result_comes_back_on_the_card_of_the_data(cupy, monkeypatch, route, awkward):
    """The stand-in refuses a NumPy operand, and any work on the current card."""
    X, y = ordinary(batch=(2,) * (route == "batch"))
    arrays = {"new": X[..., :5, :].copy(), "groups": np.arange(N) % 7, "L": np.eye(4)[1:3]}
    options = {}
    if awkward:
        X[..., 2], y[..., 3] = X[..., 0] + 1e-7 * X[..., 2], np.nan
        options = {"weights": np.arange(N) % 4.0, "include": np.array([True, True, True])}
    missing = "drop" if awkward else None
    expected = everything(regx.ols(X, y, missing=missing, **options), **arrays)

    if route != "copied":
        monkeypatch.setattr("regx._inputs.placement.MOST_FETCHED", 0)
        monkeypatch.setattr("regx._sources.memory.MOST_COPIED", 0)
    if route == "on the card":
        libraries.place_algebra(cupy, monkeypatch)
    arrays, options = (
        {k: cupy.asarray(a, a.dtype) for k, a in d.items()} for d in (arrays, options)
    )
    fit = regx.ols(cupy.asarray(X), cupy.asarray(y), missing=missing, **options)
    for name, actual in everything(fit, **arrays).items():
        assert_same(cupy, actual, expected[name], name)
    assert stand_in.Device.current == 0


CALLS = {
    "formula": lambda X, y, **where: regx.ols("y ~ a", {"a": X[:, 0], "y": y}, **where).p_value,
    "compare": lambda X, y: regx.compare(regx.ols(X[:, :1], y), regx.ols(X, y)).p_value,
    "CR2": lambda X, y: regx.ols(X, y, cov="CR2", cluster=np.arange(len(y)) % 9).p_value,
    "estimate": lambda X, y: regx.ols(X, y, cov="HC3").estimate("x1 + x2").p_value,
    "brown_forsythe": lambda X, y: regx.ols(X, y).brown_forsythe().p_value,
    "time": lambda X, y: regx.ols(X, y, time=np.arange(len(y)) * 3 // 2).std_err,
    "adjust": lambda X, y: regx.adjust(regx.ols(X, y).p_value, "BH"),
    "by": lambda X, y: regx.ols(X, y, by=np.arange(len(y)) % 2, cov="HC1").predict().std_err,
    "rolling": lambda X, y: regx.rolling(X, y, 12).forecast().mean,
    "scan": lambda X, y: regx.scan(X[:, 1:], y, X[:, :1]).p_value,
    "stream": lambda X, y: regx.ols_stream([(X[:20], y[:20]), (X[20:], y[20:])]).t_stat,
    "stepwise": lambda X, y: regx.stepwise(X, y).fit.t_stat,
    "wide stepwise": lambda X, y: regx.stepwise(X[:4], y[:4], direction="forward").fit.coef,
    "wide batch": lambda X, y: (
        regx.stepwise(X[None, :4], y[None, :4], direction="forward").fit.coef
    ),
    "groups": lambda X, y: regx.ols(X, y, by=np.arange(len(y)) % 5 < 2).t_stat,
    "robust groups": lambda X, y: regx.ols(X, y, by=np.arange(len(y)) % 5 < 2, cov="HC3").t_stat,
    "residuals of groups": lambda X, y: regx.ols(X, y, by=np.arange(len(y)) % 5 < 2).residuals,
    "windows": lambda X, y: regx.rolling(X, y, window=12).t_stat[11:],
    "effects": lambda X, y: regx.ols(X, y, absorb=[np.arange(len(y)) % m for m in (4, 7)]).t_stat,
    "instruments": lambda X, y: regx.iv(X[:, :1], y, endog=X[:, 1], instruments=X[:, 2]).t_stat,
    "first stage": lambda X, y: (
        regx.iv(X[:, :1], y, endog=X[:, 1], instruments=X[:, 2]).first_stage.f_stat
    ),
    "best subsets": lambda X, y: regx.best_subsets(X, y).select().fit.t_stat,
}


@pytest.mark.parametrize("name", CALLS)
def test_other_functions_work_on_the_card_of_the_data(cupy, nothing_is_tiny, name):
    X, y = ordinary()
    if name == "formula":
        actual = CALLS[name](X, y, xp=stand_in.cupy, device=1)
    else:
        actual = cupy.call(CALLS[name], X, y)
    cupy.assert_close(actual, CALLS[name](X, y), rtol=1e-8)


@pytest.mark.parametrize("k", [3, 9])
def test_a_failed_cholesky_is_never_believed(current, k):
    problems = [conditioned(10.0**power, seed=seed) for power in (0, 9, 10) for seed in range(3)]
    X, y = map(np.stack, zip(*problems, strict=True))
    extra = np.random.default_rng(0).standard_normal((*y.shape, k))
    X = np.concatenate([X, extra], axis=-1)[..., : max(k, X.shape[-1])]
    coef = current.call(regx.ols, X, y).coef.get()
    for found, (X, y) in zip(coef, zip(X, y, strict=True), strict=True):  # noqa: B020
        assert scaled_error(X, found, truth(X, y).coef) < 1e-10


def test_the_inverse_of_an_indefinite_matrix_is_not_finite(current):
    for batch in ([[4.0, 2], [2, 2]], [[1, 2], [2, 1]]), ([[1, 2], [2, 1]],):
        G = current.asarray(batch)
        inverse = backend_of(G).cholesky(G)[1].get()
        assert not np.isfinite(inverse[-1]).all()
        assert len(batch) == 1 or np.allclose(inverse[0], [[0.5, -0.5], [0, 1]])


@pytest.mark.parametrize("shared", [False, True])
def test_a_larger_batch_takes_no_more_launches(current, shared):
    found = []
    for size in (100, 2000):
        X, y = ordinary(batch=(size,))
        found.append(counted(inference, current, X[0] if shared else X, y)[1])
    assert found[1] <= found[0]
    # Two for the guards and warnings, and one for each of the three tails and quantiles.
    assert 0 < found[0]["wait"] <= 5


@pytest.mark.parametrize(("size", "most"), [(10, 4), (20_000, 47)])
def test_the_p_values_of_a_batch_take_few_launches_and_one_wait(current, size, most):
    p, found = counted(t_tail, current, np.full((size, 5), 2.0), np.resize([95, 94, 96], (size, 1)))
    assert found["launch"] <= most
    assert found["wait"] == 1
    np.testing.assert_allclose(p.get()[0], float(exact.t_tail(2, 95)), rtol=1e-12)


def test_work_on_the_host_for_a_batch_raises_no_warning_of_numpy(current):
    p = current.call(t_tail, np.full((20_000, 2), 2.0), np.array([0, 3])).get()
    np.testing.assert_allclose(p[0], [np.nan, float(exact.t_tail(2, 3))], rtol=1e-12)


def test_clip_does_not_wait_as_that_of_array_api_compat_does(current):
    values = np.float32([-1, 0.5, np.nan, 3])
    theirs, slow = counted(lambda x: current.module.clip(x, 0, 2), current, values)
    ours, found = counted(lambda x: backend_of(x).xp.clip(x, 0, 2), current, values)
    assert slow["wait"] > 0 == found["wait"]
    for clipped in ours, theirs:
        current.assert_close(clipped, [0, 0.5, np.nan, 2], dtype="float32")


@pytest.mark.parametrize("weighted", [False, True])
def test_the_third_tier_takes_no_more_launches_for_more_rows(current, weighted):
    def solve(X, y, weights):
        rows = Rows(X, y, weights if weighted else None)
        return solve_exactly(rows, passes.find_shift(rows, None, intercept=True), intercept=True)[1]

    found = []
    for n in (9_000, 50_000):
        # The data are exact, and y's error is orthogonal to X within each pair of equal rows.
        rng = np.random.default_rng(n)
        x, small, weights = rng.integers(1, 1000, (3, n // 2)).repeat(2, axis=1).astype(float)
        X = np.c_[x, x + small * 2.0**-26]  # The error is about (κε)².
        y = 5 + X @ [3, -2] + np.resize([1, -1], n)
        projection, launches = counted(solve, current, X, y, weights)
        current.assert_close(projection.coef, [5, 3, -2], rtol=1e-13)
        found.append(launches)
    assert found[0] == found[1]


def test_the_rows_of_a_few_groups_are_spread_over_many_totals(current, monkeypatch):
    values, codes = ordinary(n=5000)[0], np.arange(5000) // 2000
    backend, targets = backend_of(current.asarray(0.0)), []

    def add_at(terms, codes, count, original=backend.add_at):
        targets.append(codes.get())
        return original(terms, codes, count)

    monkeypatch.setattr(backend, "add_at", add_at)
    sums = current.call(lambda v, c: passes.group_sums(v, v[:, 0], c, 4), values, codes)
    current.assert_close(sums, (codes == np.arange(4)[:, None]) @ (values * values[:, :1]))
    assert np.bincount(targets[0]).max() <= 32


@pytest.mark.parametrize("free", [70, 2, 0])
def test_blocks_are_large_unless_memory_is_short(current, monkeypatch, free):
    X = stand_in.ndarray(np.broadcast_to(0.0, (10**8, 50)), 1)
    backend = backend_of(X)
    monkeypatch.setattr(backend, "free_memory", lambda like: free * 2**30)
    size = backend.roomy(X).block_rows(X, 0, None)[1] * 50 * 8
    assert size <= max(free * 2**30 / 4, 2**28 + 400)
    assert size >= min(free * 2**30 / 16, 2**32)


@pytest.mark.skipif(libraries.ON_GPU, reason="The stand-in cannot run compiled kernels")
@pytest.mark.parametrize("gpu", ["cupy"], indirect=True)
def test_the_survey_tries_the_kernels_on_each_card(gpu, monkeypatch):
    monkeypatch.setattr(survey, "LEAST_FUSED", 64)
    monkeypatch.setattr(survey, "_DEVICES", {"cupy": survey._DEVICES["cupy"]})
    without, working = survey.routes()
    assert without == ("cupy", "cuda:0 (stand-in)", "portable", "Triton is not installed")
    assert working[1:3] == ("cuda:1 (stand-in)", "Triton")
    assert len(gpu.launches) == 1
