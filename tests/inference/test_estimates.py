"""Linear combinations, lack of fit and the Brown-Forsythe test, against R."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import regx
from tests.reference.analyst import close

pytestmark = pytest.mark.filterwarnings("ignore:.*dropped for missing:regx.RegxWarning")

HERE = Path(__file__).parent
GAPPY = pd.read_csv(HERE / "clusters.csv").assign(dose=lambda d: d.z.round())
GAPPY = GAPPY.assign(y=GAPPY.y.where(GAPPY.notna().all(axis=1)))
DATA = GAPPY.dropna()
R, CLUB = (json.loads((HERE / f"{name}.json").read_text()) for name in ("estimates", "clusters"))
FORMULA = "y ~ x + z + treated"
TEXTS = ["x + 12 * z", "Intercept + x / 2 - 2 z + treated", "z - treated"]
X, Y, W = (DATA[c].to_numpy() for c in (["x", "z", "treated"], "y", "w"))
DOSES = DATA[["dose", "treated"]].to_numpy()
N = len(Y)


@pytest.fixture(params=["plain", "weighted"])
def weighting(request):
    return request.param


def fit_to(weighting, formula=FORMULA, **options):
    return regx.ols(formula, GAPPY, weights="w" if weighting == "weighted" else None, **options)


def fields(test):
    return [test.f_stat, test.df_num, test.df_den, test.p_value]


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
def test_combinations(weighting, cov):
    fit = fit_to(weighting, cov=cov, cluster="firm" if cov == "cluster" else None)
    for given in TEXTS, ", ".join(TEXTS), R["L"]:
        found = fit.estimate(given, level=0.9)
        for name, expected in R[weighting][cov].items():
            close(getattr(found, name), expected)
        close(found.upper - found.estimate, found.estimate - R[weighting][cov]["lower"])
        close(found.t_stat * found.std_err, R[weighting][cov]["estimate"])


def test_combinations_under_cr2(weighting):
    r, fit = CLUB[weighting]["CR2"], fit_to(weighting, cov="CR2", cluster="firm")
    found = fit.estimate(r["L"], 0.9)
    for name, expected in r["contrasts"].items():
        close(getattr(found, name), expected)
    _, q, df, _ = r["two"]
    width = np.sqrt(q * stats.f.isf(0.1, q, df) * (df + q - 1) / df)
    both = fit.estimate("z, treated", 0.9, simultaneous="scheffe")
    close((both.upper - both.estimate) / both.std_err, [width] * 2)
    close(fit.conf_int(0.9, simultaneous="scheffe", coefs=[2, 3])[:, 1], both.upper)


def test_constants_and_equations():
    fit, r = fit_to("plain"), R["plain"]["classical"]
    found = fit.estimate("x + 12 * z + 3, z = treated + 1")
    close(found.estimate, [r["estimate"][0] + 3, r["estimate"][2] - 1])
    close(found.std_err, r["std_err"][::2])
    assert found.names == ("x + 12 * z + 3", "z - treated - 1")


def test_the_table():
    fit = fit_to("plain", cov="HC3")
    found = pickle.loads(pickle.dumps(fit.estimate(TEXTS, 0.9)))
    assert found.to_frame().index.tolist() == TEXTS
    close(found.to_frame().lower, R["plain"]["HC3"]["lower"])
    assert all(text in str(found) for text in (*TEXTS, "90% limits; HC3 covariance", " 82 "))
    assert fit.estimate([0, -1, 0.5, 0]).names == ("-x + 0.5 * z",)
    marked = regx.ols(X, Y, names=["<b>", "z", "t"]).estimate([0, 1, 1, 0])
    assert "&lt;b&gt; + z" in marked._repr_html_()
    by_group = regx.ols("y ~ x", DATA, by="region").estimate("2 * x")
    own = np.polyfit(*DATA.query("region == 'b'")[["x", "y"]].T.to_numpy(), 1)[0]
    close(by_group.to_frame().loc[("b", "2 * x"), "estimate"], 2 * own)
    assert str(by_group).count("2 * x") == 6


def test_what_aliasing_leaves_estimable():
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        fit = regx.ols(np.c_[X, 2 * X[:, 0]], Y)
    with pytest.warns(regx.RegxWarning, match="x1 is not estimable"):
        found = fit.estimate(["x1 + 2 * x4 + 12 * x2", "x1"], 0.9, simultaneous="bonferroni")
    for name, expected in R["plain"]["classical"].items():
        close(getattr(found, name), [expected[0], np.nan])


def test_an_exact_fit_and_a_large_origin():
    exact = regx.ols(X, X @ [0.1, 0.3, 0.7]).estimate("3 * x1 - x2, x3")
    close([exact.std_err, exact.t_stat], [[0, 0], [np.nan, np.inf]])
    years = np.arange(N) + 1.7e12
    at = regx.ols(years, Y).estimate([1, years.mean()])
    close([*at.estimate, *at.std_err], [Y.mean(), regx.ols(np.arange(N), Y).sigma / N**0.5])


def test_simultaneous_limits_for_a_chosen_set(weighting):
    fit, df = fit_to(weighting), N - 4
    for coefs in ["z", "x"], [2, -3]:
        close(fit.conf_int(0.9, simultaneous="bonferroni", coefs=coefs), R[weighting]["bonferroni"])
    close(fit.conf_int(coefs="z"), R[weighting]["bonferroni"][:1])
    for method, width in [
        ("bonferroni", stats.t.isf(0.05 / 3, df)),
        ("scheffe", np.sqrt(2 * stats.f.isf(0.1, 2, df))),
    ]:
        found = fit.estimate("x, z, x - z", 0.9, simultaneous=method)
        close((found.upper - found.estimate) / found.std_err, [width] * 3)
    close(fit.conf_int(0.9, simultaneous="scheffe", coefs=["x", "z"])[:, 1], found.upper[:2])
    assert fit_to(weighting, "y ~ x + region").conf_int(coefs="region").shape == (5, 2)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda fit: fit.estimate([1, 2]), r"`combination` must be text or a matrix"),
        (lambda fit: fit.estimate("x * z"), "must be linear"),
        (lambda fit: fit.estimate("x", 0.05), "not alpha"),
        (lambda fit: fit.conf_int(coefs=["x", 1]), "each once"),
        (lambda fit: fit.conf_int(coefs="treatd"), "neither a coefficient nor a term"),
        (lambda fit: fit.conf_int(coefs=4), "position 4"),
        (lambda fit: fit.lack_of_fit(), "needs replicates"),
        (lambda fit: fit.brown_forsythe([1, 2]), "`groups` must have a label for each row"),
    ],
)
def test_refusals(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(fit_to("plain"))


def test_lack_of_fit_and_brown_forsythe(weighting):
    r, fit = R[weighting], fit_to(weighting)
    close(fields(fit_to(weighting, "y ~ dose + treated").lack_of_fit()), r["lack_of_fit"])
    close(fields(fit.brown_forsythe(GAPPY.region)), r["by_region"])
    close(fields(fit.brown_forsythe()), r["by_fitted"])


def test_toluca(data_dir):
    data = pd.read_csv(data_dir / "textbook" / "Toluca.csv")
    fit = regx.ols("work_hours ~ lot_size", data)
    for test in fit.brown_forsythe(), fit.brown_forsythe(data.lot_size > 70):
        close(fields(test), R["toluca"]["brown_forsythe"])
    assert round(test.f_stat**0.5, 2) == 1.32  # Kutner and others, section 3.6.
    close(fields(fit.lack_of_fit()), R["toluca"]["lack_of_fit"])


def results(fit, line, regions):
    tests = line.lack_of_fit(), fit.brown_forsythe(), fit.brown_forsythe(regions)
    return fit.estimate(R["L"]).p_value, *(test.p_value for test in tests)


def expected(weighting):
    r = R[weighting]
    return r["classical"]["p_value"], *(r[n][3] for n in ("lack_of_fit", "by_fitted", "by_region"))


REGIONS = DATA.region.factorize()[0]


def test_on_every_library(xp):
    fits = (regx.ols(*map(xp.asarray, (design, Y)), weights=xp.asarray(W)) for design in (X, DOSES))
    for found, r in zip(xp.call(results, *fits, REGIONS), expected("weighted"), strict=True):
        xp.assert_close(found, r, rtol=1e-9)


@pytest.mark.parametrize("shared", [False, True])
def test_a_batch_with_rows_that_have_no_weight(shared):
    def longer(values, more=9):
        return np.concatenate([values[:5] * more, values])

    w = np.stack([longer(np.ones(N), 0), longer(W, 0)])
    designs = (
        longer(design) if shared else np.stack([longer(design)] * 2) for design in (X, DOSES)
    )
    found = results(
        *(regx.ols(design, longer(Y), weights=w) for design in designs), longer(REGIONS)
    )
    for values, *r in zip(found, expected("plain"), expected("weighted"), strict=True):
        close(values, r)


def test_within_groups():
    data = pd.concat([DATA.assign(g="a", w=1.0), DATA.assign(g="b")], ignore_index=True)
    line, fit = (regx.ols(f, data, by="g", weights="w") for f in ("y ~ dose + treated", FORMULA))
    for test, name in (line.lack_of_fit(), "lack_of_fit"), (fit.brown_forsythe(), "by_fitted"):
        close(np.transpose(fields(test)), [R[w][name] for w in ("plain", "weighted")])


def test_replicates_that_agree_and_a_model_that_fits_their_means():
    x = np.repeat([0.1, 0.4, 0.7, 1.9], 3)
    assert regx.ols(x, x**2).lack_of_fit().f_stat == np.inf
    assert np.isnan(regx.ols(x, 3 * x).lack_of_fit().f_stat)
    saturated = regx.ols(x[:6], np.cos(np.arange(6))).lack_of_fit()
    close(fields(saturated), [np.nan, 0, 4, np.nan])
    assert np.isnan(regx.ols(x, 3 * x).brown_forsythe().f_stat)
    most = np.arange(N) > 9
    close(
        regx.ols(most, Y + 9 * most).brown_forsythe().p_value, stats.levene(Y[:10], Y[10:]).pvalue
    )
