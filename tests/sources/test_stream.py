"""Streams of arrays."""

import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import regx
from regx._solve import streaming
from tests.problems import conditioned, digits, nist, scaled_error, truth

from .checks import arrays, assert_close, assert_same_fit, cut

pytestmark = pytest.mark.filterwarnings("ignore:Aliased:regx.RegxWarning")

N = 6000
X, Y = arrays(N)
TIME = 1.7e9 + np.arange(N)
LEVEL = np.arange(N) * 4 // N
DUMMIES = (LEVEL[:, None] == np.arange(4)) * 1.0
WEIGHTS = np.where(np.arange(N) < 1500, 0, np.random.default_rng(1).uniform(0.1, 3, N))
GAPS = np.where(np.random.default_rng(2).random(X.shape) < 0.05, np.nan, X + 1e6)
PLANE = X @ [1.0, -2.0, 0.5]

CASES = {
    "plain": (X, Y, {}),
    "no predictors": (X[:, :0], Y, {}),
    "wide": (*arrays(N, 20), {}),
    "wide, no intercept": (*arrays(N, 20), {"intercept": False}),
    "sorted, with an offset": (np.c_[TIME, X], Y + 1e-3 * TIME, {}),
    "a jump": (np.c_[X, 1e9 * (LEVEL > 1) + X[::-1, 0]], Y + LEVEL, {}),
    "sorted dummies": (np.c_[X, DUMMIES[:, 1:]], Y + LEVEL, {}),
    "every dummy": (np.c_[X, DUMMIES], Y + LEVEL, {"intercept": False}),
    "a dummy too many": (np.c_[X, DUMMIES], Y + LEVEL, {}),
    "no intercept": (X, Y, {"intercept": False}),
    "a constant for an intercept": (np.c_[X, np.full(N, 0.3)], Y, {"intercept": False}),
    "a constant beside the intercept": (np.c_[X, np.full(N, 0.3)], Y, {}),
    "aliased beside an offset": (np.c_[X, PLANE / 3 + 1e7], Y, {}),
    "aliased only at first": (np.c_[X, PLANE + (LEVEL == 3) * X[::-1, 0]], Y, {}),
    "correlated": (X[:, :1] + 1e-3 * X, Y, {}),
    "nearly exact": (X, PLANE + 1e-3 * Y, {}),
    "exact": (X, 2 + PLANE, {}),
    "constant response": (X, np.full(N, 0.1), {}),
    "huge": (X * 1e200, Y * 1e100, {}),
    "tiny": (np.c_[X, DUMMIES[:, 1:]] * 1e-200, (Y + LEVEL) * 1e-100, {}),
    "weights": (X, Y, {"weights": WEIGHTS}),
    "tiny weights": (X, Y, {"weights": WEIGHTS * 1e-200}),
    "gaps": (GAPS, Y, {"missing": "drop"}),
    "responses": (X, np.stack([Y, PLANE + Y[::-1]]), {}),
    "a gap in one response": (
        X,
        np.stack([Y, np.where(TIME % 2500, Y, np.nan)]),
        {"missing": "drop"},
    ),
    "designs": (np.stack([X, X**3]), Y, {"weights": np.stack([WEIGHTS, WEIGHTS[::-1]])}),
}


def stream(edges, X, y, weights=None, **options):
    return regx.ols_stream(cut(edges, X, y, *([] if weights is None else [weights])), **options)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("edges", [1, 3, 41, [0, 0, 1, 3, 3, 2000, 2001, N]], ids=str)
def test_equals_the_fit_in_memory(case, edges):
    X, y, options = CASES[case]
    assert_same_fit(stream(edges, X, y, **options), regx.ols(X, y, **options))


@given(st.lists(st.integers(0, N), max_size=6), st.sampled_from(list(CASES)), st.randoms())
def test_any_chunks_merge_in_any_order(edges, case, random):
    X, y, options = CASES[case]
    vectors = [y, options["weights"]] if "weights" in options else [y]
    settings = {key: value for key, value in options.items() if key != "weights"}
    parts = [
        regx.Accumulator(**settings).update(*c) for c in cut([0, *sorted(edges), N], X, *vectors)
    ]
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(parts.pop().merge(pickle.loads(pickle.dumps(parts.pop()))))
    assert parts[0].n_rows == N
    assert_same_fit(parts[0].fit(), regx.ols(X, y, **options))


@pytest.mark.parametrize("size", [1, 5, 1000])
def test_nist(data_dir, size):
    for name, X, y, intercept, certified in nist(data_dir):
        fit = stream([*range(0, len(y), size), len(y)], X, y, intercept=intercept)
        limit = truth(X, y, intercept=intercept)
        for statistic, key in (("coef", "estimates"), ("std_err", "standard_errors")):
            ours, best = (digits(getattr(f, statistic), certified[key]) for f in (fit, limit))
            assert ours >= best - 1, name


@pytest.mark.parametrize("condition", [1, 1e2, 1e3, 1e4, 1e5, 1e9])
@pytest.mark.parametrize("noise", [1e-8, 1e-3, 1])
def test_any_condition(condition, noise):
    """Repeating the rows keeps the answer, and leaves the exact products of small data behind."""
    X, y = conditioned(condition, noise, n=40, k=4)
    fit, expected = stream(5, np.tile(X, (200, 1)), np.tile(y, 200)), truth(X, y)
    assert scaled_error(X, fit.coef, expected.coef) < 1e-10
    assert_close(fit.ss_residual, 200 * expected.ss_residual)


@pytest.mark.parametrize(
    "case",
    ["sorted, with an offset", "sorted dummies", "every dummy", "a constant beside the intercept"],
)
def test_constant_and_absent_columns_need_no_exact_products(case, monkeypatch):
    X, y, options = CASES[case]
    monkeypatch.delattr(streaming, "_exactly")
    parts = [regx.Accumulator(**options).update(*chunk) for chunk in cut(3, X, y)]
    assert_same_fit(parts[0].merge(parts[1]).merge(parts[2]).fit(), stream(5, X, y, **options))


def test_every_library(eager):
    X, y = arrays(N)
    # The second chunk alone is ill-conditioned, and the first is small.
    X[3000:, 1] = 1e3 * X[3000:, 0] + X[3000:, 1]
    chunks = cut([0, 10, 3000, N], X, y, WEIGHTS + 1)
    expected = regx.ols(X, y, weights=WEIGHTS + 1)
    on_device = regx.ols_stream([tuple(map(eager.asarray, chunk)) for chunk in chunks])
    moved = regx.ols_stream(chunks, xp=eager.module, device=eager.device)
    for fit in (on_device, moved):
        eager.assert_close(fit.coef, expected.coef)
        eager.assert_close(fit.log_lik, expected.log_lik)


def test_gradients_are_refused_rather_than_lost():
    with pytest.raises(TypeError, match="differentiated"):
        jax.grad(lambda y: regx.ols_stream([(X, y)]).r2)(Y)


def test_float32_is_summed_in_float64():
    narrow = np.c_[X, PLANE / 3].astype(np.float32), Y.astype(np.float32)
    fit, wide = stream(3, *narrow), regx.ols(narrow[0][:, :3].astype(float), narrow[1])
    assert fit.aliased.tolist() == [False] * 4 + [True]
    assert_close(fit.coef[:4], wide.coef.astype(np.float32), 1e-6)
    assert regx.ols_stream([narrow, (narrow[0], Y)]).coef.dtype == np.float64


def test_what_needs_no_rows():
    data = np.c_[X, Y[::-1]], Y, WEIGHTS
    fit, expected = (
        pickle.loads(pickle.dumps(stream(4, *data))),
        regx.ols(*data[:2], weights=WEIGHTS),
    )
    new = data[0][:5]
    assert_close(fit.predict(new, "prediction").upper, expected.predict(new, "prediction").upper)
    assert_close(fit.test("x1 = x2").f_stat, expected.test("x1 = x2").f_stat)
    for kind in (None, 1, 2, 3):
        assert_close(fit.anova(kind).sum_sq, expected.anova(kind).sum_sq)
    assert str(fit.summary()) == str(expected.summary())
    chosen, reference = regx.stepwise(fit), regx.stepwise(expected)
    assert chosen.terms == reference.terms == ("x1", "x2", "x3")
    assert_same_fit(chosen.fit, reference.fit)
    assert str(chosen.path) == str(reference.path)


@pytest.mark.parametrize("intercept", [True, False])
def test_compare(intercept):
    large = np.c_[X, Y[::-1], PLANE]
    fits = [stream(3, A, Y, intercept=intercept) for A in (X[:, [2, 0]], large)]
    references = [regx.ols(A, Y, intercept=intercept) for A in (X[:, [2, 0]], large)]
    expected = regx.compare(*references)
    for pair in (fits, fits[::-1], (references[0], fits[1])):
        test = regx.compare(*pair)
        assert (test.df_num, test.df_den) == (2, expected.df_den)
        assert_close(test.f_stat, expected.f_stat)
    for other in ((X[::-1, :1], Y), (X[:, :1], Y + 1), (X[:, :1], Y, WEIGHTS + 1)):
        with pytest.raises(ValueError, match="each column of one"):
            regx.compare(stream(2, *other, intercept=intercept), fits[1])
    with pytest.raises(ValueError, match="same rows"):
        regx.compare(stream(2, X[1:, :1], Y[1:], intercept=intercept), fits[1])


@pytest.mark.parametrize(
    "ask",
    [
        lambda fit: fit.residuals,
        lambda fit: fit.predict(),
        lambda fit: fit.influence(),
        lambda fit: fit.with_cov("HC1"),
        lambda fit: regx.stepwise(fit).fit.fitted,
    ],
)
def test_says_why_it_has_no_rows(ask):
    with pytest.raises(RuntimeError, match="read once and not kept"):
        ask(stream(2, X, Y))


def spoiled(values, row, value):
    values = values.copy()
    values[row] = value
    return values


@pytest.mark.parametrize(
    ("chunk", "error", "message"),
    [
        ((spoiled(X, (7, 1), np.nan), Y), ValueError, "NaN in row 7, column 1"),
        ((X[:9], spoiled(Y, 3, np.inf)[:9]), ValueError, "infinite value in row 3"),
        ((X, Y, spoiled(WEIGHTS, 5, -1)), ValueError, "negative"),
        ((X[:, :2], Y), ValueError, "2 columns, but had 3"),
        ((X, Y[1:]), ValueError, "must have shape"),
        ((X[:0], Y), ValueError, "no rows"),
        ((X, np.stack([Y, Y])), ValueError, "leading axes"),
        ((X, ["a"] * N), TypeError, "real numbers"),
        ((X,), TypeError, "X and y"),
    ],
)
def test_a_bad_chunk_changes_nothing(chunk, error, message):
    total = regx.Accumulator().update(X[:2000], Y[:2000]).update(X[:0], Y[:0])
    with pytest.raises(error, match=f"Chunk 2 .*{message}"):
        total.update(*chunk)
    assert (total.n_chunks, total.n_rows) == (2, 2000)
    assert_same_fit(total.update(X[2000:], Y[2000:]).fit(), regx.ols(X, Y))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (([],), ValueError, "No row"),
        (([(X, Y, 0 * Y)],), ValueError, "No row"),
        ((X, Y), TypeError, "use regx.ols"),
        (((X, Y),), TypeError, "Chunk 0 .*tuple"),
        (("y ~ x",), TypeError, "iterable of frames"),
    ],
)
def test_bad_streams(arguments, error, message):
    with pytest.raises(error, match=message):
        regx.ols_stream(*arguments)


def test_a_column_of_responses_and_a_reused_buffer():
    def rows():
        buffer = np.empty((1, 4))
        for buffer[0] in np.c_[X, Y][:20]:
            yield buffer[:, :3], buffer[:, 3:]

    assert_same_fit(regx.ols_stream(rows()), regx.ols(X[:20], Y[:20]))


def test_memory_does_not_grow():
    def peak(count):
        tracemalloc.start()
        try:
            regx.ols_stream((X.copy(), Y.copy()) for _ in range(count))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)
    assert peak(100) < peak(10) + X.nbytes / 2


def test_progress(capsys):
    stream(3, X, Y)
    assert capsys.readouterr().err == ""
    stream(3, X, Y, progress=True)
    assert "6.00k rows" in capsys.readouterr().err


def test_threads_lose_no_chunk():
    rng, total = np.random.default_rng(0), regx.Accumulator()
    X, y = rng.normal(size=(40, 5000, 3)), rng.normal(size=(40, 5000))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(total.update, X, y))
    assert (total.n_chunks, total.n_rows) == (40, 200_000)
    expected = np.linalg.lstsq(np.c_[np.ones(200_000), X.reshape(-1, 3)], y.ravel())[0]
    np.testing.assert_allclose(total.fit().coef, expected, 1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_the_shift_follows_the_data_away_from_a_first_chunk_of_outliers(seed):
    X, y = arrays(60_000, 2, seed)
    X[:1500], y[:1500] = X[:1500] + 1e6, y[:1500] + 3e6
    total = regx.Accumulator()
    for chunk in cut(40, X, y):
        total.update(*chunk)
    assert np.all(total._whole.stats.shift.x < 5e5)
    assert_close(total.fit().std_err, regx.ols(X, y).std_err)
