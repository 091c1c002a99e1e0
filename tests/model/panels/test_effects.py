"""Absorbed effects on awkward data, and each thing that such a fit offers or refuses."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest

import regx
from regx import mc, plot

quiet = pytest.mark.filterwarnings("ignore::regx.RegxWarning")


def panel(n=120, seed=0, counts=(12, 5, 3)):
    rng = np.random.default_rng(seed)
    factors = [rng.permutation(n) % count for count in counts]
    X = rng.standard_normal((n, 2)) + np.sin(factors[0])[:, None]
    y = X @ [1.0, -2] + sum(np.cos(codes) for codes in factors) + rng.standard_normal(n)
    return X, y, factors


def frame(seed=0):
    X, y, (unit, year, kind) = panel(seed=seed)
    columns = {"y": y, "x": X[:, 0], "w": X[:, 1], "year": year + 2000, "kind": kind}
    return pd.DataFrame(columns | {"unit": [f"u{code:02}" for code in unit]})


def dummies(factors):
    return np.hstack([codes[:, None] == np.unique(codes) for codes in factors]).astype(float)


def by_lapack(X, y, factors, weights=None):
    """The slopes, residuals, classical errors and residual df of the fit with dummies."""
    root = np.ones(len(y)) if weights is None else np.sqrt(weights)
    design = np.c_[X, dummies(factors)]
    inverse = np.linalg.pinv(design * root[:, None], rcond=1e-11)
    coef, k = inverse @ (y * root), X.shape[1]
    residuals = y - design @ coef
    df = np.count_nonzero(root) - np.linalg.matrix_rank(design * root[:, None], 1e-9)
    sigma = np.linalg.norm(residuals * root) / np.sqrt(df)
    return coef[:k], residuals, sigma * np.linalg.norm(inverse[:k], axis=1), df


def chain(links, seed=0):
    """Two factors whose levels form one long path, with two rows on each link."""
    rng, step = np.random.default_rng(seed), np.repeat(np.arange(links), 2)
    X = rng.standard_normal((2 * links, 2)) + step[:, None] / 10
    return X, X.sum(axis=1) + rng.standard_normal(2 * links), [step // 2, (step + 1) // 2]


@pytest.fixture(params=["portable", "compiled"])
def passes(request, monkeypatch):
    limit = 0 if request.param == "compiled" else 2**60
    for name in ("LEAST", "LARGE"):
        monkeypatch.setattr(f"regx._backend.on_numpy.loading.{name}", limit)


@quiet
@pytest.mark.usefixtures("passes")
def test_sparse_and_disconnected_factors_give_the_fit_with_dummies():
    for seed in range(40):
        rng, n = np.random.default_rng(seed), 90
        blocks = rng.integers(rng.integers(1, 4), size=n)
        factors = [
            rng.integers(rng.integers(2, 14), size=n) + 100 * blocks for _ in range(seed % 2 + 1)
        ]
        factors[0] = np.sort(factors[0]) if seed % 5 == 0 else factors[0]
        X, y = rng.standard_normal((n, 10 if seed % 7 == 0 else 2)), rng.standard_normal(n)
        weights = None if seed % 3 == 0 else rng.lognormal(0, 2, n) * (rng.random(n) < 0.9)
        fit = regx.ols(X, y, absorb=factors, weights=weights)
        coef, residuals, std_err, df = by_lapack(X, y, factors, weights)
        used = slice(None) if weights is None else weights > 0
        assert fit.df_resid == df
        np.testing.assert_allclose([fit.coef, fit.std_err], [coef, std_err], rtol=1e-9)
        np.testing.assert_allclose(fit.residuals[used], residuals[used], atol=1e-9)
        effects = zip(fit.fixed_effects().values(), factors, strict=True)
        level = sum(own.values[own.levels.get_indexer(codes)] for own, codes in effects)
        np.testing.assert_allclose((X @ coef + level)[used], (y - residuals)[used], atol=1e-8)


@pytest.mark.usefixtures("passes")
@pytest.mark.parametrize("missing", [None, "_banded_solver", "_complement"])
def test_a_long_chain_of_levels_converges(missing, monkeypatch):
    if missing:  # As if the factors were too large for it.
        monkeypatch.setattr(f"regx._backend.on_numpy.sparse.{missing}", lambda *_: None)
    X, y, factors = chain(120)
    factors.append(np.random.default_rng(1).integers(3, size=len(y)))
    for own in factors[:2], factors:
        fit, (coef, residuals, _, df) = regx.ols(X, y, absorb=own), by_lapack(X, y, own)
        assert fit.df_resid == df
        np.testing.assert_allclose(fit.coef, coef, rtol=1e-10)
        np.testing.assert_allclose(fit.residuals, residuals, atol=1e-9)


def test_a_long_chain_in_float32():
    X, y, factors = chain(120)
    fit = regx.ols(X.astype("f4"), y.astype("f4"), absorb=factors)
    assert fit.coef.dtype == np.float32
    np.testing.assert_allclose(fit.coef, by_lapack(X, y, factors)[0], rtol=1e-5)


def test_a_fit_that_does_not_converge_gives_no_numbers(monkeypatch):
    monkeypatch.setattr("regx._solve.demeaning.MOST_ITERATIONS", 30)
    monkeypatch.setattr("regx._backend.on_numpy.sparse._complement", lambda *_: None)
    X, y, factors = chain(120)
    with pytest.raises(RuntimeError, match="did not converge"):
        regx.ols(X, y, absorb=factors)
    easy = [np.arange(240) % 60, np.arange(240) // 4]
    with pytest.warns(regx.RegxWarning, match="1 of 2 fits.*did not converge"):
        fit = regx.ols(X, y, absorb=list(np.stack([factors, easy], axis=1)))
    assert fit.status.tolist() == [regx.Status.NOT_CONVERGED, 0]
    effects = fit.fixed_effects()["absorb1"].values
    for values in fit.coef, fit.std_err, fit.residuals, fit.fitted, fit.r2, fit.ss_total, effects:
        assert np.isnan(values[0]).all()
    np.testing.assert_allclose(fit.coef[1], by_lapack(X, y, easy)[0], rtol=1e-10)


@pytest.mark.usefixtures("passes")
@pytest.mark.parametrize("count", [1, 2, 3])
def test_absorbed_predictors_are_aliased_and_named(count):
    for seed in range(8):
        X, y, factors = panel(seed=seed)
        rng, factors = np.random.default_rng(seed), factors[:count]
        level = sum(rng.standard_normal(12)[codes] for codes in factors) * 10.0**seed + 1e4
        design = np.c_[level, X[:, 0], level - 3 * X[:, 0], X[:, 1]]
        message = "x1 is a combination of the absorbed effects; x3 is a combination of x2 and the"
        with pytest.warns(regx.RegxWarning, match=message):
            fit = regx.ols(design, y, absorb=factors)
        coef, residuals, std_err, df = by_lapack(X, y, factors)
        assert (fit.aliased.tolist(), fit.df_resid) == ([True, False, True, False], df)
        np.testing.assert_allclose([fit.coef[1::2], fit.std_err[1::2]], [coef, std_err], rtol=1e-9)
        np.testing.assert_allclose(fit.test("x4 = 0").f_stat, (coef / std_err)[1] ** 2, rtol=1e-8)
        np.testing.assert_allclose(
            fit.predict(design, absorb=factors).mean, y - residuals, atol=1e-8
        )
        with pytest.warns(regx.RegxWarning, match="not estimable"):
            assert np.isnan(fit.predict(design + np.eye(4)[0], absorb=factors).mean).all()


@pytest.mark.usefixtures("passes")
@pytest.mark.parametrize(("unit", "origin"), [(1e-180, 0), (1e180, 0), (1, 2.0**30)])
def test_units_and_origin_do_not_matter(unit, origin):
    X, y, factors = panel()
    X = np.round(X * 1024) / 1024  # So that adding the origin rounds nothing.
    for own in factors[:1], factors:
        fit, (coef, _, std_err, _) = (
            regx.ols(X * unit + origin, y, absorb=own),
            by_lapack(X, y, own),
        )
        np.testing.assert_allclose(
            [fit.coef * unit, fit.std_err * unit], [coef, std_err], rtol=1e-11
        )
        scaled = regx.ols(X, y * unit, absorb=own, cluster=factors[0])
        plain = regx.ols(X, y, absorb=own, cluster=factors[0])
        np.testing.assert_allclose(
            [scaled.r2, *scaled.t_stat], [plain.r2, *plain.t_stat], equal_nan=False
        )


def test_exact_fits_and_models_with_no_predictor():
    X, y, factors = panel()
    level = np.cos(factors[0]) + np.sin(factors[1])
    exact = regx.ols(X, X[:, 0] / 3 + level, absorb=factors)
    assert (exact.status, exact.sigma, exact.r2, exact.coef[1]) == (regx.Status.EXACT_FIT, 0, 1, 0)
    explained = regx.ols(X, level, absorb=factors)
    assert (explained.status, explained.r2) == (regx.Status.EXACT_FIT, 1)
    assert np.isnan([explained.r2_within, *explained.t_stat]).all()
    constant = regx.ols(X, np.full(len(y), 0.1), absorb=factors)
    assert constant.status & regx.Status.CONSTANT_RESPONSE
    assert np.isnan(constant.r2)
    only = regx.ols("y ~ 1 | unit + year", frame(), cluster="unit")
    np.testing.assert_allclose(only.residuals, by_lapack(X[:, :0], y, factors[:2])[1], atol=1e-10)
    assert "Absorbed effects: unit (12 levels), year (5 levels)" in str(only)


def test_singletons_are_removed_in_turn_and_counted():
    X, y, (unit, year, _) = panel()
    unit[:3], year[:3] = [20, 21, 21], [7, 7, 0]  # Each removal leaves the next row alone.
    with pytest.warns(regx.RegxWarning, match="Singletons were left out: 3 rows"):
        fit = regx.ols(X, y, absorb=[unit, year], cluster=unit)
    rest = regx.ols(X[3:], y[3:], absorb=[unit[3:], year[3:]], cluster=unit[3:])
    assert (fit.nobs, fit.n_singletons, fit.n_dropped, fit.df_test) == (117, 3, 0, 11)
    np.testing.assert_allclose([*fit.std_err, fit.r2], [*rest.std_err, rest.r2], equal_nan=False)
    np.testing.assert_allclose(fit.fitted[:3], y[:3])
    with pytest.raises(ValueError, match="each is a singleton"):
        regx.ols(X, y, absorb=np.arange(120))


def test_every_way_to_give_the_factors():
    data, (X, y, factors) = frame(), panel()
    expected, names = by_lapack(X, y, factors[:2]), ["unit", "year"]
    typed = data.astype({"unit": "category"}).assign(year=pd.to_datetime(data.year.astype(str)))
    fits = [
        regx.ols("y ~ x + w | unit + year", own)
        for own in (data, typed, pl.DataFrame(data.to_dict("list")), data.set_index(names))
    ]
    fits += [
        regx.ols("y ~ x + w | unit", data, absorb="year"),
        regx.ols("y ~ x + w", data, absorb=names, intercept=False),
        regx.ols(data[["x", "w"]], data.y, absorb=data[names]),
        regx.ols(X, y, absorb=data[names]),
        regx.ols(X, y, absorb=[data.unit, data.year]),
        regx.ols(X, y, absorb={"unit": list(data.unit), "year": data.year.to_numpy() + 2**62}),
    ]
    for fit in fits:
        assert list(fit.fixed_effects()) == names
        np.testing.assert_allclose([fit.coef, fit.std_err], expected[::2])
    for fit in fits[0], *fits[4:8]:
        new = data.rename(columns={"x": "x1", "w": "x2"}) if fit.names[0] == "x1" else data
        np.testing.assert_allclose(fit.predict(new).mean, y - expected[1])


def test_factors_as_predictors_offsets_and_lags():
    data, (X, y, (unit, _, kind)) = frame(), panel()
    coef, residuals, *_ = by_lapack(np.c_[X[:, 0], dummies([kind])[:, 1:]], y - X[:, 1], [unit])
    for formula in "y ~ x + C(kind) + offset(w) | unit", "y ~ 0 + x + C(kind) + offset(w) | unit":
        fit = regx.ols(formula, data)
        np.testing.assert_allclose(fit.coef, coef)
        np.testing.assert_allclose([fit.fitted, fit.predict(data).mean], [y - residuals] * 2)
    data = data.assign(unit=np.arange(120) // 10)
    with pytest.warns(regx.RegxWarning, match="12 of 120 rows were dropped"):
        fit = regx.ols("y ~ lag(x, by=unit) | unit", data)
    later = np.flatnonzero(np.arange(120) % 10)
    np.testing.assert_allclose(fit.coef, by_lapack(X[later - 1, :1], y[later], [later // 10])[0])


def test_new_unconnected_and_missing_levels_give_nan():
    data = frame().assign(plant=lambda d: d.kind + 3 * (d.unit > "u05"))
    fit = regx.ols("y ~ x | unit + plant", data)
    new = {"x": 0, "unit": ["u00", "u00", "other", None], "plant": [1, 4, 1, 1]}
    with pytest.warns(regx.RegxWarning, match=r"3 of 4 predictions are NaN \(the first is row 1"):
        mean = fit.predict(new).mean
    effects = fit.fixed_effects()
    np.testing.assert_allclose(mean, [effects["unit"]["u00"] + effects["plant"][1], *[np.nan] * 3])
    assert effects["plant"][0] == effects["plant"][3] == 0
    combined = regx.ols("y ~ x | unit^kind", pd.concat([data, data]))
    table = combined.fixed_effects()["unit^kind"].to_frame()
    assert table.index.names == ["unit", "kind"]
    row = {"x": [0], "unit": "u03", "kind": 2}
    np.testing.assert_allclose(combined.predict(row).mean, table.effect["u03", 2], equal_nan=False)


def test_gaps_and_bad_input():
    X, y, (unit, year, _) = panel()
    labels, spoiled = np.where(np.arange(120) == 7, np.nan, unit), X.copy()
    spoiled[9, 1] = np.nan
    kept = np.delete(np.arange(120), [7, 9])
    fit = regx.ols(spoiled, y, absorb=[labels, year], missing="drop")
    np.testing.assert_allclose(fit.coef, by_lapack(X[kept], y[kept], [unit[kept], year[kept]])[0])
    assert fit.n_dropped == 2
    for values in fit.residuals, fit.fitted, fit.leverage, fit.predict().mean:
        assert np.flatnonzero(np.isnan(values)).tolist() == [7, 9]
    for message, design, options in [
        ("no label in row 7", X, {"absorb": labels}),
        ("NaN in row 9, column 1", spoiled, {"absorb": [unit, year]}),
        ("must not be negative", X, {"absorb": [unit, year], "weights": np.cos(unit)}),
        ("several factors as a list", X, {"absorb": np.c_[unit, year]}),
        ("Names of columns work only with a frame", X, {"absorb": "unit"}),
        ("a label for each row", X, {"absorb": []}),
    ]:
        with pytest.raises(ValueError, match=message):
            regx.ols(design, y, **options)
    with pytest.raises(ValueError, match="Pass them as `absorb`"):
        fit.predict(X)


def test_the_fit_keeps_its_own_copy_of_everything():
    X, y, (unit, *_) = panel()
    expected = by_lapack(X, y, [unit])[1]
    fit, fitted = regx.ols(X, y, absorb=unit), y - expected
    X[:], y[:], unit[:] = 0, 0, 0
    np.testing.assert_allclose([fit.residuals, fit.fitted], [expected, fitted])


def test_sums_of_squares_and_nested_fits():
    data, (X, y, factors) = frame(), panel()
    fit = regx.ols("y ~ x + w | unit + year", data)
    sse = [np.sum(by_lapack(X[:, :k], y, factors[:2])[1] ** 2) for k in (0, 1, 2)]
    total, table = 120 * y.var(), fit.anova()
    assert table.terms == ("Absorbed effects", "Regression", "Residual", "Total")
    assert table.df.tolist() == [15, 2, 102, 119]
    np.testing.assert_allclose(table.sum_sq, [total - sse[0], sse[0] - sse[2], sse[2], total])
    np.testing.assert_allclose([fit.ss_total, fit.ss_regression], [total, total - sse[2]])
    np.testing.assert_allclose([fit.f_stat, fit.msr / fit.mse], (sse[0] / sse[2] - 1) * 51)
    smaller = regx.ols("y ~ x | year + unit", data)
    np.testing.assert_allclose(regx.compare(smaller, fit).f_stat, (sse[1] / sse[2] - 1) * 102)
    written = regx.ols("y ~ x + unit", data)
    assert regx.compare(fit, written).df_num == 5
    robust = fit.with_cov(cluster=data.unit)
    np.testing.assert_allclose(
        regx.compare(smaller, robust).f_stat, robust.t_stat[1] ** 2, equal_nan=False
    )
    for other, message in [
        (regx.ols("y ~ x | kind", data), "not nested"),
        (regx.ols("y ~ I(x**2) | unit", data), "not nested"),
        (regx.ols("I(y + kind) ~ x | unit", data), "not on the same rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            regx.compare(other, fit)
    with pytest.raises(ValueError, match="absorb different effects"):
        regx.compare(written, robust)


def test_what_would_be_wrong_is_refused(monkeypatch):
    data = frame()
    fit = regx.ols("y ~ x + w | unit + year", data)
    for call in [
        fit.hat_matrix,
        fit.breusch_pagan,
        fit.lack_of_fit,
        fit.influence,
        lambda: plot.residuals(fit),
        lambda: mc.bootstrap(fit, reps=9),
        lambda: mc.bootstrap_test(fit, "x = 0", reps=9),
        lambda: mc.permutation_test(fit, "x = 0", reps=9),
        lambda: plot.added_variable(fit),
        lambda: regx.stepwise("y ~ x + w | unit", data),
        lambda: regx.ols_stream("y ~ x | unit", [data]),
    ]:
        with pytest.raises(ValueError, match="bsorbed effects"):
            call()
    with pytest.raises(ValueError, match="within one cluster"):
        fit.with_cov("CR2", cluster=data.unit)
    with pytest.raises(ValueError, match="robust covariance does not estimate"):
        fit.with_cov("HC1").predict(data, "confidence")
    assert np.isnan(fit.with_cov("HC1").predict(data).std_err).all()
    monkeypatch.setattr("regx._inference.effects.MOST_INVERTED", 4)
    for call in lambda: fit.leverage, lambda: fit.with_cov("HC3"):
        with pytest.raises(ValueError, match="needs each row's leverage"):
            call()
    with pytest.raises(ValueError, match="needs absorbed effects"):
        regx.ols("y ~ x", data).fixed_effects()


def test_pickles_with_and_without_rows():
    data = pd.concat([frame(seed) for seed in range(20)], ignore_index=True)
    fit = regx.ols("y ~ x + w | unit + year", data, cluster="unit")
    whole, small = pickle.dumps(fit), pickle.dumps(fit.without_rows())
    assert len(small) < len(data) * 4
    assert b"regx._" not in whole.replace(b"_restore", b"")
    for copy in map(pickle.loads, (whole, small)):
        assert str(copy) == str(fit)
        np.testing.assert_allclose(copy.predict(data).mean, fit.fitted, equal_nan=False)
        assert repr(copy.fixed_effects()) == repr(fit.fixed_effects())
    assert str(fit).isascii()
    with pytest.raises(RuntimeError, match="needs the rows"):
        _ = pickle.loads(small).residuals


@quiet
@pytest.mark.usefixtures("passes")
@pytest.mark.parametrize("absorbed", [False, True])
def test_the_sums_of_scores_by_cluster(absorbed):
    X, y, (unit, year, _) = panel()
    weights, X[3, 0] = np.where(unit == 0, 0, 1 + year), np.nan
    used = (weights > 0) & (np.arange(120) != 3)
    design = np.c_[X, dummies([year]) if absorbed else np.ones(120)][used] * np.sqrt(
        weights[used, None]
    )
    inverse, response = np.linalg.pinv(design), (y * np.sqrt(weights))[used]
    sums = (inverse * (response - design @ inverse @ response)) @ dummies([unit[used]])
    n, p = design.shape
    expected = np.linalg.norm(sums[:2], axis=1) * np.sqrt(11 / 10 * (n - 1) / (n - p))
    options = {"weights": weights, "cluster": unit, "missing": "drop"}
    fit = regx.ols(X + 1000, y, absorb=year if absorbed else None, **options)
    np.testing.assert_allclose(fit.std_err[-2:], expected, rtol=1e-10)
    assert fit.df_test == 10


def test_limits_for_new_rows_with_weights_and_in_a_batch():
    X, y, factors = panel()
    fit, design = regx.ols(X, y, absorb=factors), np.c_[X, dummies(factors)]
    _, residuals, _, df = by_lapack(X, y, factors)
    weights, h = np.array([1.0, 2, 4]), np.diag(design @ np.linalg.pinv(design, 1e-11))[:3]
    new, levels = np.stack([X[:3]] * 2), [codes[:3] for codes in factors]
    band = fit.predict(new, "prediction", absorb=levels, weights=weights)
    expected = np.sqrt(residuals @ residuals / df * (h + 1 / weights))
    np.testing.assert_allclose(band.std_err, [expected] * 2)
    np.testing.assert_allclose(band.mean, [(y - residuals)[:3]] * 2)
