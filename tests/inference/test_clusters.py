"""Clusters in several ways, CR2 and CR3, against fixest, sandwich and clubSandwich."""

import contextlib
import json
import pickle
from decimal import Decimal
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

import regx
from tests.reference.analyst import close

pytestmark = pytest.mark.filterwarnings("ignore:.*dropped for missing:regx.RegxWarning")

HERE = Path(__file__).parent
GAPPY = pd.read_csv(HERE / "clusters.csv")
DATA = GAPPY.dropna()
R = json.loads((HERE / "clusters.json").read_text())
FIXEST = pd.read_csv(HERE / "clusters_fixest.csv").groupby(["weighting", "ways"])
FORMULA = "y ~ x + z + treated"
X, Y, W = (DATA[c].to_numpy() for c in (["x", "z", "treated"], "y", "w"))
FIRM, YEAR = DATA.firm.to_numpy(), DATA.year.to_numpy()
N = len(Y)


@pytest.fixture(params=["plain", "weighted"])
def weighting(request):
    return request.param


def fit_to(data, weighting, formula=FORMULA, **options):
    return regx.ols(formula, data, weights="w" if weighting == "weighted" else None, **options)


def two_way(weighting):
    return FIXEST.get_group((weighting, "firm+year")).std_err


def fields(test):
    return [test.f_stat, test.df_num, test.df_den, test.p_value]


@pytest.mark.parametrize("ways", ["firm+year", "firm+year+region", "firm^year+region"])
@pytest.mark.parametrize("lazy", [False, True])
def test_several_ways_as_fixest(weighting, ways, lazy):
    data = dd.from_pandas(GAPPY, npartitions=3) if lazy else GAPPY
    r = FIXEST.get_group((weighting, ways))
    negative = pytest.warns(regx.RegxWarning, match="negative variance for x")
    with negative if r.std_err.hasnans else contextlib.nullcontext():
        fit = fit_to(data, weighting, cluster=ways.split("+"))
    close(fit.std_err, r.std_err)
    close(fit.p_value, r.p_value)
    assert fit.df_test == r.df.iloc[0]
    assert np.isfinite(fit.std_err).sum() >= 3


def test_two_ways_as_sandwich(weighting):
    fit = fit_to(GAPPY, weighting, cluster=["firm", "year"])
    close(fit.vcov, np.array(R[weighting]["two_way"]) * 9 / 8 * (N - 1) / (N - 4))
    assert "clustered in 2 ways, from at least 9 clusters" in str(fit.summary())


def test_an_indefinite_covariance_keeps_its_positive_variances(weighting):
    variances = np.diag(R[weighting]["indefinite"]) * 9 / 8 * (N - 1) / (N - 11)
    assert (variances < 0).any()
    with pytest.warns(regx.RegxWarning, match="negative variance"):
        fit = fit_to(DATA, weighting, "y ~ x + z + C(year)", cluster=["firm", "year"])
    close(fit.std_err**2, np.where(variances < 0, np.nan, variances))
    assert np.isnan(fit.f_stat)
    assert "not positive definite" in str(fit.summary())


@pytest.mark.parametrize(
    "given",
    [
        lambda d: d[["firm", "year"]],
        lambda d: [d.firm, d.year.to_numpy()],
        lambda d: (d.firm.astype(str).tolist(), d.year.tolist()),
        lambda d: {"a": d.firm, "b": d.year},
        lambda d: pl.from_pandas(d[["firm", "year"]]),
        lambda d: pa.table(d[["firm", "year"]].to_dict("list")),
    ],
)
def test_ways_however_they_are_given(given):
    close(regx.ols(X, Y, cluster=given(DATA)).std_err, two_way("plain"))
    close(regx.ols(FORMULA, GAPPY, cluster=given(GAPPY)).std_err, two_way("plain"))
    fit = regx.ols(FORMULA + " + offset(0 * year)", GAPPY)
    for data in (GAPPY, DATA):
        close(fit.with_cov(cluster=given(data)).std_err, two_way("plain"))


def test_an_array_is_a_batch_of_labels_and_a_dict_is_ways():
    fits = regx.ols(X, np.stack([Y, Y]))
    close(fits.with_cov(cluster={"a": FIRM, "b": YEAR}).std_err, [two_way("plain")] * 2)
    assert fits.with_cov(cluster=np.stack([FIRM, YEAR])).df_test.tolist() == [11, 8]
    swapped = {"a": np.stack([FIRM, YEAR]), "b": np.stack([YEAR, FIRM])}
    close(fits.with_cov(cluster=swapped).std_err, [two_way("plain")] * 2)
    with pytest.raises(ValueError, match=r"pass a dict.*stack them"):
        fits.with_cov(cluster=[FIRM, YEAR])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cov": "CR2", "cluster": [FIRM, YEAR]}, "clusters in one way"),
        ({"cov": "CR3"}, "needs `cluster`"),
        ({"cluster": np.c_[FIRM, YEAR]}, "pass a list of its columns"),
        ({"cluster": [FIRM] * 7}, "from 1 to 6 columns"),
        ({"cluster": {}}, "from 1 to 6 columns"),
        ({"cluster": 1e17 + 64 * FIRM}, "too few digits"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        regx.ols(X, Y, **options)


LONG = [2**62 + int(firm) for firm in FIRM]


@pytest.mark.parametrize(
    "labels",
    [
        [None, *LONG],
        pd.Series([None, *LONG], dtype="Int64"),
        pd.DataFrame({"id": pd.array([None, *LONG], dtype="Int64")}),
        pd.Series([None, *(Decimal(10**24 + v) for v in LONG)]),
        pl.Series([None, *LONG]),
        pa.array([None, *LONG]),
        np.array([0, *LONG], np.uint64)[:, None],
    ],
)
def test_long_labels_stay_apart(labels):
    fit = regx.ols(np.r_[X[:1], X], np.r_[0, Y], weights=np.r_[0, W])
    close(fit.with_cov("CR3", cluster=labels).vcov, R["weighted"]["CR3"])


def test_long_labels_stay_apart_on_dask():
    data = pd.concat([DATA[:1].assign(w=0.0), DATA], ignore_index=True)
    data = dd.from_pandas(data.assign(id=pd.array([None, *LONG], dtype="Int64")), npartitions=3)
    fit = fit_to(data, "weighted")
    for labels in ("id", data.id, data[["id"]]):
        close(fit.with_cov("CR3", cluster=labels).vcov, R["weighted"]["CR3"])
    lazy = regx.ols(da.from_array(X, (30, 3)), Y, cluster=[da.from_array(np.array(LONG), 50), YEAR])
    close(lazy.std_err, two_way("plain"))


@pytest.mark.parametrize("model", ["CR2", "CR2_dummies"])
@pytest.mark.parametrize("lazy", [False, True])
def test_cr2_as_club_sandwich(weighting, model, lazy):
    formula, r = FORMULA + " + C(firm)" * (model != "CR2"), R[weighting][model]
    data = dd.from_pandas(DATA, npartitions=3) if lazy else DATA
    fit = fit_to(data, weighting, formula, cov="CR2", cluster="firm")
    close(fit.vcov, r["vcov"], 1e-8)
    close(fit.df_test, r["df"])
    close(fit.p_value, r["p_value"])
    close(fit.conf_int(0.9)[:, 0], r["lower"])
    close(fields(fit.test("z, treated")), r["two"])
    close(fields(fit.test("x, z, x + z, treated")), r["three"])
    band = fit.predict(DATA[:1], "confidence", 0.9)
    close([*band.lower, *band.upper], [r["contrasts"][c][2] for c in ("lower", "upper")])


def test_every_test_under_cr2_has_its_own_df(weighting):
    fit, r = fit_to(DATA, weighting, cov="CR2", cluster="firm"), R[weighting]["CR2"]
    f, q, df, p = r["three"]
    close([fit.f_stat, fit.f_p_value, fit.anova().p_value[0]], [f, p, p])
    close(fit.anova(3).p_value[:-1], r["p_value"][1:])
    close(fields(regx.compare(fit_to(DATA, weighting, "y ~ x"), fit)), r["two"])
    close(fit.to_frame().df, r["df"])
    width = (fit.conf_int(0.9, simultaneous="bonferroni")[:, 1] - fit.coef) / fit.std_err
    close(width, stats.t.isf(0.05 / 4, r["df"]))
    assert f"on {q} and {round(df, 2)} df" in str(fit.summary())
    assert "Satterthwaite" in str(fit.summary())

    small = pickle.loads(pickle.dumps(fit.without_rows()))
    close([*small.p_value, small.f_p_value], [*r["p_value"], p])
    assert small._estimate.sandwich.factors.stacks == ()
    with pytest.raises(RuntimeError, match="need the rows"):
        small.test("x = z")


def results(fit, firm, year):
    cr2 = fit.with_cov("CR2", cluster=firm)
    cr3, both = fit.with_cov("CR3", cluster=firm), fit.with_cov(cluster={1: firm, 2: year})
    return cr2.p_value, cr2.test("x2, x3").p_value, cr3.vcov, both.std_err


def expected(weighting):
    r = R[weighting]
    return r["CR2"]["p_value"], r["CR2"]["two"][3], r["CR3"], two_way(weighting)


def test_on_every_library(xp):
    fit = regx.ols(xp.asarray(X), xp.asarray(Y), weights=xp.asarray(W))
    values = xp.call(results, fit, FIRM, YEAR)
    for found, r in zip(values, expected("weighted"), strict=True):
        xp.assert_close(found, r, rtol=1e-9)


@pytest.mark.parametrize("firm", [FIRM, np.stack([FIRM, -FIRM])])
@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-9), (np.float32, 1e-3)])
def test_a_batch(firm, dtype, rtol):
    x, y, w = (a.astype(dtype) for a in (X, Y, np.stack([np.ones(N), W * 1e6])))
    fit = regx.ols(x, y, weights=w)
    for found, *r in zip(results(fit, firm, YEAR), *map(expected, R), strict=True):
        assert found.dtype == dtype
        close(found, r, rtol)


@pytest.mark.parametrize("seed", range(10))
def test_cr3_is_the_jackknife(seed):
    rng = np.random.default_rng(seed)
    groups, w = rng.geometric(0.15, 80), rng.uniform(0.1, 5, 80) * (rng.random(80) > 0.1)
    x, y = rng.normal(size=(80, 1 + seed)), rng.normal(size=80)
    fit = regx.ols(x, y, weights=w, cov="CR3", cluster=groups)
    moves = [regx.ols(x, y, weights=w * (groups != g)).coef - fit.coef for g in np.unique(groups)]
    close(fit.vcov, np.transpose(moves) @ moves, atol=1e-14)
    assert fit.df_test == len(set(groups[w > 0])) - 1


def test_cr3_with_a_dummy_for_each_cluster():
    """Without its cluster, a dummy has no coefficient. The slopes always have one."""
    formula = "y ~ x + z + C(firm)"
    fit = regx.ols(formula, DATA, cov="CR3", cluster="firm")
    moves = [regx.ols(formula, DATA[g != FIRM]).coef[1:3] - fit.coef[1:3] for g in set(FIRM)]
    close(fit.std_err, [np.nan, *np.linalg.norm(moves, axis=0), *[np.nan] * 11])
    assert np.isfinite(fit.test("x, z").f_stat)
    assert np.isnan(fit.f_stat)


@pytest.mark.parametrize("kind", "23")
def test_clusters_of_one_row_give_hc(kind):
    fit = regx.ols(X, Y, cov=f"CR{kind}", cluster=np.arange(N))
    P = np.linalg.pinv(D := np.c_[np.ones(N), X])
    scores = P * (Y - D @ P @ Y) / (1 - np.diag(D @ P)) ** ((int(kind) - 1) / 2)
    close(fit.vcov, scores @ scores.T)


def test_large_clusters_need_no_square_matrix():
    """With equal clusters and only an intercept, CR2 is the t test of their means."""
    y = np.random.default_rng(0).normal(size=300_000)
    fit = regx.ols(y[:, None][:, :0], y, cov="CR2", cluster=np.arange(len(y)) % 6)
    close([*fit.std_err, *fit.df_test], [stats.sem(y.reshape(-1, 6).mean(axis=0)), 5])


@pytest.mark.parametrize("cov", ["CR2", "CR3"])
def test_degenerate_fits(cov):
    assert regx.ols(X[:, :0], Y, intercept=False, cov=cov, cluster=FIRM).std_err.shape == (0,)
    assert np.isnan(regx.ols(X, Y, cov=cov, cluster=np.zeros(N)).std_err).all()
    assert (regx.ols(X, X @ [1, 2, 3], cov=cov, cluster=FIRM).std_err == 0).all()
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        fit = regx.ols(np.c_[X, X[:, 0]], Y, weights=W, cov=cov, cluster=FIRM)
    r = R["weighted"][cov]
    close(fit.vcov[:4, :4], r if cov == "CR3" else r["vcov"])
    with pytest.warns(regx.RegxWarning, match="1 of 2"):
        fits = regx.ols(np.stack([X, X * np.nan]), Y, weights=W, cov=cov, cluster=FIRM)
    close(fits.p_value, [fit.p_value[:4], [np.nan] * 4])


def test_cr2_with_absorbed_effects_and_weights():
    data = DATA[FIRM > 1].assign(even=lambda d: d.firm / 7)
    options = {"cov": "CR2", "cluster": "firm"}
    absorbed = regx.ols("y ~ x + z | firm", data, weights="even", **options)
    dummies = regx.ols("y ~ x + z + C(firm)", data, weights="even", **options)
    assert np.isfinite(absorbed.p_value).all()
    close(absorbed.p_value, dummies.p_value[1:3])
    with pytest.raises(ValueError, match="constant within each cluster"):
        regx.ols("y ~ x + z | firm", data, weights="w", **options)
