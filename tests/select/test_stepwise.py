"""Stepwise searches against refitting, on ordinary and awkward data."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import regx
from benchmarks.harness import peak_bytes
from regx._select import stepwise
from regx._select.criteria import NextMove
from tests.select.refitting import LETTERS, Refits, noisy, with_factors

seeds = st.integers(0, 10**6)
directions = st.sampled_from(["forward", "backward", "mixed"])
criteria = st.sampled_from(["aic", "bic", "cp", "r2_adj", "p_value"])
DIRECTIONS = pytest.mark.parametrize("direction", ["forward", "backward", "mixed"])


def moves(*data, **options):
    return regx.stepwise(*data, **options).path.move.tolist()


@settings(max_examples=200)
@given(seeds, directions, criteria, st.booleans(), st.booleans(), st.booleans(), st.integers(1, 8))
def test_single_columns(seed, direction, criterion, weighted, intercept, redundant, most):
    X, y = noisy(seed, k=8)
    if redundant:
        X[:, 3], X[:, 6] = X[:, 0] - 2 * X[:, 1], 3 * X[:, 2]
    weights = np.random.default_rng(seed).integers(0, 9, len(y)) / 3 if weighted else None
    keep = [seed % 8] * (seed % 2)
    expected = Refits(X, y, weights=weights, intercept=intercept).path(
        direction, criterion, keep=keep, most=most
    )
    options = {"weights": weights, "intercept": intercept, "keep": keep, "max_terms": most}
    assert moves(X, y, direction=direction, criterion=criterion, **options) == expected


@given(seeds, directions, st.floats(0.01, 0.6), st.floats(0, 0.3))
def test_levels_and_reported_p_values(seed, direction, enter, gap):
    X, y = noisy(seed)
    refits = Refits(X, y)
    path = regx.stepwise(
        X, y, direction=direction, alpha_enter=enter, alpha_remove=enter + gap
    ).path
    assert path.move.tolist() == refits.path(direction, "p_value", enter, enter + gap)
    model = frozenset(range(6) if direction == "backward" else ())
    for move, p in zip(path.move, path.criterion, strict=True):
        term = {abs(move) - 1}
        assert p == pytest.approx(refits.p_value(model - term, model | term), rel=1e-8)
        model ^= term


@settings(max_examples=120)
@given(seeds, directions, criteria, st.booleans())
def test_factors_and_interactions(seed, direction, criterion, nested):
    formula, data, refits = with_factors(seed, nested=nested)
    levels = {"alpha_enter": 0.3, "alpha_remove": 0.3} if criterion == "p_value" else {}
    expected = refits.path(direction, criterion, 0.3, 0.3)
    assert moves(formula, data, direction=direction, criterion=criterion, **levels) == expected


@given(seeds, st.sampled_from(["forward", "mixed"]), st.sampled_from(["bic", "p_value"]))
def test_more_columns_than_rows(seed, direction, criterion):
    X, y = noisy(seed, n=15, k=30)
    X[:, 20] = 7 - 3 * X[:, 4]
    weights = np.random.default_rng(seed).random(15) if seed % 2 else None
    expected = Refits(X, y, weights=weights).path(direction, criterion, most=7)
    assert (
        moves(X, y, direction=direction, criterion=criterion, max_terms=7, weights=weights)
        == expected
    )


def test_wide_factors_and_the_last_degree_of_freedom():
    formula, data, refits = with_factors(3, n=11)
    assert moves(formula, data, alpha_enter=1) == refits.path("forward", "p_value", 1)
    assert regx.stepwise(*noisy(0, n=8, k=30), alpha_enter=1).fit.df_resid == 1


def test_twenty_thousand_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 20_000))
    y = X[:, [19_999, 5, 777]] @ [4, 3, 2] + rng.normal(size=200)
    found = []
    assert peak_bytes(lambda: found.append(regx.stepwise(X, y, max_terms=3))) < 3 * X.nbytes
    expected = np.c_[np.ones(200), X[:, [5, 777, 19_999]]]
    expected = expected @ np.linalg.lstsq(expected, y)[0]
    assert found[0].fit.names == ("Intercept", "x6", "x778", "x20000")
    np.testing.assert_allclose(found[0].fit.predict(X).mean, expected, atol=1e-12)
    X[:] = 0
    np.testing.assert_allclose(found[0].fit.fitted, expected, atol=1e-12)


@DIRECTIONS
@pytest.mark.parametrize("seed", range(3))
def test_ill_conditioned_powers(direction, seed):
    rng = np.random.default_rng(seed)
    x = rng.uniform(3, 9, 30)
    X, y = x[:, None] ** np.arange(1, 10), np.sin(x) + 0.003 * rng.normal(size=30)
    expected = Refits(X, y, exact=True).path(direction, "aic")
    assert moves(X, y, direction=direction, criterion="aic") == expected


@DIRECTIONS
@pytest.mark.parametrize("criterion", ["bic", "cp", "p_value"])
def test_near_copies_of_a_near_exact_predictor(direction, criterion):
    signal, *noise = np.random.default_rng(1).normal(size=(5, 25))
    X = signal[:, None] + np.transpose(noise[:3]) * [1e-8, 3e-9, 1e-9]
    y = signal + 1e-10 * noise[3]
    assert moves(X, y, direction=direction, criterion=criterion) == Refits(X, y, exact=True).path(
        direction, criterion
    )


def test_p_values_that_underflow():
    i = np.arange(600)
    best = 37 * i % 101
    X, y = np.c_[best + 5 * i % 7 - 3, best], best + (3 * i % 11 - 5) / 10
    first = regx.stepwise(X, y, criterion="p_value", names=["near", "best"]).path[0]
    assert first == ("best", "add", 0)
    data = {"y": y, "near": X[:, 0], "best": best, "g": LETTERS[i % 3]}
    assert regx.stepwise("y ~ g + near + best", data, criterion="p_value").path[0].term == "best"


@DIRECTIONS
def test_units_and_origins_change_nothing(direction):
    X, y = noisy(5)
    moved = np.add(X, [0, 1e6, 0, -1e5, 0, 0]) * [1e-150, 1, 1e150, 1e-7, 1, 1e9]
    expected = Refits(X, y).path(direction, "aic")
    assert moves(moved, 1e100 * (y + 1e5), direction=direction, criterion="aic") == expected


@DIRECTIONS
@pytest.mark.parametrize("criterion", ["aic", "cp", "r2_adj", "p_value"])
def test_exact_fits_and_constants(direction, criterion):
    X = np.c_[noisy(2)[0], np.full(40, 0.1)]
    options = {"direction": direction, "criterion": criterion}
    sel = regx.stepwise(X, 0.1 + X[:, 1] / 3 - 7 * X[:, 4], **options)
    assert sel.terms == ("x2", "x5")
    assert sel.fit.ss_residual == sel.path.ss_residual[-1] == 0
    assert regx.stepwise(X, np.full(40, 0.3), **options).terms == ()


def test_ties_go_to_the_earlier_term():
    levels = np.array(np.meshgrid(*[[-1.0, 1.0]] * 4)).reshape(4, -1).T
    X, y = levels * [0.1, 7, 1 / 3, 11], levels.sum(axis=1) + 0.1 * levels.prod(axis=1)
    assert moves(X, y) == [1, 2, 3, 4]


@pytest.mark.parametrize("seed", range(8))
def test_a_copy_rounded_by_an_offset_is_still_a_tie(seed):
    X, y = noisy(seed, k=3)
    expected = Refits(X, y).path("forward", "p_value", 1)
    assert moves(np.c_[X, X + 1e7], y, alpha_enter=1) == expected
    assert moves(np.c_[X + 1e7, X], y, alpha_enter=1) == expected


@DIRECTIONS
def test_float32_tells_small_effects_apart(direction):
    for seed in (12, 96):
        X, y = noisy(seed, n=200, k=10)
        found = moves(X.astype("f4"), y.astype("f4"), direction=direction, criterion="aic")
        assert found == Refits(X, y).path(direction, "aic")


def test_a_search_that_never_settles_ends_and_says_so(monkeypatch):
    """A rule that always moves the first free term stands in for data that would cycle."""

    def restless(moves, mask, free, *_):
        return NextMove(free.argmax(), free.any(), np.float64(0.5))

    monkeypatch.setattr(stepwise, "choose", restless)
    with pytest.warns(regx.RegxWarning, match="limit of steps"):
        assert not regx.stepwise(*noisy(0), direction="mixed").converged
    data = with_factors(0)[1]
    assert moves("y ~ g + x", data, direction="mixed", criterion="p_value") == [1, 2, -1]


def test_a_kept_interaction_keeps_its_main_effects():
    formula, data, _ = with_factors(0)
    assert regx.stepwise(formula, data, keep="x:g", max_terms=3).terms == ("g", "x", "g:x")


def test_all_candidates_are_compared_on_the_same_rows():
    X, y = noisy(4)
    expected = Refits(X[1:], y[1:]).path("forward", "aic")
    X[0, 5] = np.nan
    assert moves(X, y, criterion="aic", missing="drop") == expected
    with pytest.warns(regx.RegxWarning, match="1 of 40 rows"):
        sel = regx.stepwise(
            "y ~ a + b", {"y": y, "a": y + X[:, 0] / 100, "b": X[:, 5]}, max_terms=1
        )
    assert (sel.terms, sel.fit.nobs, sel.fit.n_dropped) == (("a",), 39, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"direction": "both"}, "`direction` must be one of"),
        ({"criterion": "AIC"}, "`criterion` must be one of"),
        ({"start": "full"}, "`start` must be one of"),
        ({"direction": "mixed", "alpha_enter": 0.2, "alpha_remove": 0.1}, "must not exceed"),
        ({"alpha_enter": 5}, "`alpha_enter` must be a number"),
        ({"alpha_remove": 0.1, "criterion": "aic"}, "no meaning"),
        ({"keep": ["x9"]}, "received 'x9'"),
        ({"keep": 6}, "received 6"),
        ({"keep": [0, 1], "max_terms": 1}, "at least 2"),
        ({"max_terms": 1.5}, "`max_terms`"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        regx.stepwise(*noisy(0), **options)


def test_bad_data():
    for options in ({"direction": "backward"}, {"criterion": "cp"}):
        with pytest.raises(ValueError, match="7 rows and 7 coefficients"):
            regx.stepwise(*noisy(0, n=7), **options)
    for n in (5, 40):
        X, y = noisy(0, n=n)
        X[3, 2] = np.nan
        with pytest.raises(ValueError, match="row 3, column 2"):
            regx.stepwise(X, y)
    with pytest.raises(ValueError, match="no terms"):
        regx.stepwise(X[:, :0], y)
    with pytest.raises(TypeError, match="received only one argument"):
        regx.stepwise(X)
