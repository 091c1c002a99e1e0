"""`regx.scan`."""

import pickle
import tracemalloc

import dask.array as da
import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest

import regx
from regx import Status

from .problems import alone, quietly

NAMES = ["coef", "std_err", "t_stat", "nobs", "df_resid"]


def genotypes(seed=0, n=60, m=12, k=2):
    rng = np.random.default_rng(seed)
    G, C = rng.binomial(2, 0.4, (n, m)).astype(np.int8), rng.standard_normal((n, k))
    return G, C.sum(axis=1) + G[:, 0] + rng.standard_normal(n), C


def awkward(seed, near=1e-4):
    """Columns that are ordinary, far from zero, nearly or wholly aliased, or have gaps."""
    G, y, C = genotypes(seed, m=14, k=3)
    G, rng = G.astype(float), np.random.default_rng(seed + 100)
    C[:, 2] = C[:, 1] + (1, 1e-4, near, 0)[seed % 4] * C[:, 2]
    noise = rng.standard_normal(len(y))
    G[:, 1] += 1e9
    G[:, 2], G[:, 3], G[:, 4] = C[:, 0] + 1e-6 * noise, y + max(near, 1e-7) * noise, 1e200 * noise
    G[:, 5], G[:, 6], G[:, 7] = 2.0, C[:, 0] - C[:, 1], np.nan
    G[:, 8:12][rng.random((len(y), 4)) < [0.02, 0.1, 0.5, 0.95]] = np.nan
    G[5, 12] = np.inf
    return G, y + 1e4, C


def assert_same(a, b, rtol=1e-9):
    assert np.isfinite(b.t_stat).any()
    for name in NAMES:
        np.testing.assert_allclose(getattr(a, name), getattr(b, name), rtol)


@pytest.mark.parametrize("seed", range(12))
def test_each_column_equals_its_own_fit(seed):
    # The residuals in a robust covariance are found in working precision, by any route.
    G, y, C = awkward(seed, 1e-4 if seed % 3 else 1e-9)
    w = np.random.default_rng(seed).uniform(0, 2, len(y)).round(1) if seed % 2 else None
    y[:2] = np.nan if seed % 5 == 0 else y[:2]
    options = {"cov": (None, "HC0", "HC1")[seed % 3], "intercept": seed < 9, "missing": "drop"}
    hits = quietly(regx.scan, G, y, C, weights=w, **options)
    assert np.isfinite(hits.t_stat[[0, 2, 8, 9, 10, 13]]).all()
    for j in range(G.shape[1]):
        one = alone(np.column_stack([C, G[:, j]]), y, w, slice(None), **options)
        for name in ("coef", "std_err", "t_stat", "p_value"):
            np.testing.assert_allclose(getattr(hits, name)[j], getattr(one, name)[0, -1], 1e-9)
        assert (hits.nobs[j], hits.df_resid[j]) == (one.nobs[0], one.df_resid[0])
        assert hits.status[j] | Status.ALIASED == one.status[0] | Status.ALIASED
        np.testing.assert_allclose(hits.conf_int(0.9)[j], one.conf_int(0.9)[0, -1], 1e-9)


@pytest.mark.parametrize("cov", [None, "HC1"])
@pytest.mark.parametrize("missing", [None, "drop"])
def test_many_responses(cov, missing, route):
    G, y, C = awkward(0)
    Y = np.stack([y, y[::-1], np.full_like(y, 3), y**2])
    Y[3, 7] = np.nan
    hits = quietly(regx.scan, G, Y, C, cov=cov, missing=missing)
    for i in (0, 1, 3) if missing else (0, 1):
        one = quietly(regx.scan, G, Y[i], C, cov=cov, missing=missing)
        for name in NAMES:
            np.testing.assert_allclose(getattr(hits, name)[i], getattr(one, name), 1e-9)
    assert (hits.coef[2, 0], hits.status[2, 0]) == (0, Status.CONSTANT_RESPONSE | Status.EXACT_FIT)
    assert np.isnan(hits.t_stat[2]).all()
    assert missing or np.isnan(hits.coef[3]).all()


def test_a_few_gaps_need_no_fit_of_their_own(monkeypatch):
    monkeypatch.setattr("regx._inference.scan._from_rows", None)
    G, y, C = genotypes(n=5000, k=3)
    G, C[:, 2] = np.where(np.random.default_rng(1).random(G.shape) < 0.1, np.nan, G), C[:, 0]
    hits = quietly(regx.scan, G, y, C)
    for j in (0, 11):
        one = alone(np.column_stack([C, G[:, j]]), y, None, slice(None), missing="drop")
        np.testing.assert_allclose(hits.t_stat[j], one.t_stat[0, -1], 1e-9, equal_nan=False)
        assert hits.df_resid[j] == one.df_resid[0] < 4600


def test_one_warning_names_the_bad_columns():
    G, y, C = awkward(0)
    with pytest.warns(regx.RegxWarning) as caught:
        hits = regx.scan(G, y, C, names=list("abcdefghijklmn"))
    assert len(caught) == 1
    for part in (
        "(the first is m) have infinite",
        "(the first is h) have no",
        "is f) are constant",
    ):
        assert part in str(caught[0].message)
    assert hits.status[[0, 5, 6, 7, 12]].tolist() == [0, 4, 4, Status.NO_ROWS, Status.NOT_FINITE]


def test_every_form_of_the_matrix(tmp_path, monkeypatch):
    monkeypatch.setattr("regx._model.scan._HOST_BLOCK", 1)
    G, y, C = genotypes(n=1100, m=150)
    expected = regx.scan(G.astype(float), y, C)
    np.save(tmp_path / "G.npy", G)
    frame = pd.DataFrame(G).add_prefix("rs")
    for form in [
        G,
        np.asfortranarray(G, np.float32),
        G.astype(">f2"),
        G.tolist(),
        np.load(tmp_path / "G.npy", mmap_mode="r"),
        da.from_array(G, (1100, 40)),
        da.from_array(G, (300, 70)),
        frame,
        frame.astype("Int8"),
        pl.from_numpy(G),
    ]:
        hits = regx.scan(form, y, C)
        assert hits.coef.dtype == np.float64
        assert_same(hits, expected)
    gaps = np.random.default_rng(0).random(G.shape) < 0.001
    expected = regx.scan(np.where(gaps, np.nan, G), y, C)
    for form in (np.ma.masked_array(G, gaps), frame.astype("Int8").mask(gaps)):
        assert_same(regx.scan(form, y, C), expected)
    single = regx.scan(G, y.astype(np.float32))
    assert single.p_value.dtype == np.float32
    np.testing.assert_allclose(single.t_stat, regx.scan(G, y).t_stat, 1e-4, 1e-4)


def test_each_chunk_of_a_dask_array_is_computed_once(capsys):
    (G, y, C), calls = genotypes(), []

    def load(block):
        calls.append(block.shape)
        return block

    lazy = da.from_array(G, (20, 4)).map_blocks(load, meta=G[:0, :0])
    assert_same(regx.scan(lazy, y, C, cov="HC0"), regx.scan(G, y, C, cov="HC0", progress=True))
    assert len(calls) == 9
    assert "12.0/12.0" in capsys.readouterr().err


def test_frames_line_up_by_their_index():
    G, y, C = genotypes()
    people = pd.DataFrame({"y": y, "z": -y, "age": C[:, 0], "sex": list("mf") * 30})
    people.index = [f"id{i}" for i in range(60)]
    people.loc["id3", "age"] = np.nan
    snps = pd.DataFrame(G, people.index).add_prefix("rs")
    with pytest.warns(regx.RegxWarning, match="1 of 60 rows were dropped"):
        hits = regx.scan(snps.iloc[::-1], people[["y", "z"]], people[["age", "sex"]])
    hits = pickle.loads(pickle.dumps(hits))
    expected = quietly(regx.ols, "z ~ age + sex + rs5", people.join(snps)).to_frame().loc["rs5"]
    found = hits.to_frame().loc["z", "rs5"][expected.index]
    np.testing.assert_allclose(found, expected, 1e-9, equal_nan=False)
    assert str(hits).splitlines()[0] == "Scan of 12 columns"
    assert hits.summary(1).rows[0][1] == "rs0"
    assert regx.scan(snps, people.y).df_resid[0] == 58


def test_log_p_values_do_not_underflow():
    G, y, _ = genotypes(n=2000, m=2)
    hits = regx.scan(G, y + 20.0 * G[:, 0])
    assert hits.p_value[0] == 0
    for t, found in zip(hits.t_stat, hits.log_p_value, strict=True):
        tail = mpmath.betainc(999, 0.5, 0, 1998 / (1998 + mpmath.mpf(t) ** 2), regularized=True)
        assert found == pytest.approx(float(mpmath.log(tail)), 1e-10)


def test_on_every_library(eager):
    G, y, C = genotypes()
    G = G.astype(float)
    G[3, 1], G[:, 2] = np.nan, 1

    def results(G, y, C, **options):
        hits = quietly(regx.scan, G, y, C, cov="HC1", **options)
        return hits.coef, hits.std_err, hits.log_p_value

    expected = results(G, y, C)
    on_host = results(G, y, C, xp=eager.module, device=eager.device)
    for found in (eager.call(results, G, y, C), on_host):
        for values, wanted in zip(found, expected, strict=True):
            eager.assert_close(values, wanted, 1e-9)
    small = eager.asarray(G[:, 3:], "int8")
    eager.assert_close(regx.scan(small, eager.asarray(y)).t_stat, regx.scan(G[:, 3:], y).t_stat)


def test_gradients_pass_over_gaps():
    torch = pytest.importorskip("torch")
    G, y, C = (torch.tensor(values, dtype=torch.float64) for values in genotypes())
    G[0, 1], y = torch.nan, y.requires_grad_()
    own = regx.ols(torch.column_stack([C, G[:, 1]])[1:], y[1:]).t_stat[-1]
    found, expected = (torch.autograd.grad(t, y)[0] for t in (regx.scan(G, y, C).t_stat[1], own))
    np.testing.assert_allclose(found, expected, 1e-9, 1e-12, equal_nan=False)


def test_the_matrix_is_never_converted_whole():
    G, y, C = genotypes(n=2000, m=1)
    G = np.broadcast_to(G, (2000, 10_000))
    regx.scan(G[:, :2], y, C)
    tracemalloc.start()
    assert np.isfinite(regx.scan(G, y, C).t_stat).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < G.size  # One byte for each of its numbers.


def test_bad_arguments():
    G, y, C = genotypes()
    for call, message in [
        (lambda: regx.scan(G.T, y), "Transpose it"),
        (lambda: regx.scan(G.T, y, C), "Transpose it"),
        (lambda: regx.scan(G[:, :0], y), "not be empty"),
        (lambda: regx.scan(G.astype(str), y), "real numbers"),
        (lambda: regx.scan(pd.DataFrame(G).assign(id="a"), y), "column 'id'"),
        (lambda: regx.scan(G, y, cov="HC3"), "'HC0' or 'HC1'"),
        (lambda: regx.scan(G, y, names=["a"]), "12 columns"),
        (lambda: regx.scan(G, np.where(y > 2, np.nan, y), C), "missing='drop'"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            call()


def test_a_polars_frame_with_a_gap_and_a_boolean():
    G, y, _ = genotypes()
    frame = pl.DataFrame({"gap": [None, *G[1:, 0].tolist()], "flag": G[:, 1] > 0})
    expected = np.polyfit(G[1:, 0], y[1:], 1)[0], np.polyfit(G[:, 1] > 0, y, 1)[0]
    np.testing.assert_allclose(regx.scan(frame, y, missing="drop").coef, expected)


def test_float64_columns_keep_their_digits_beside_a_float32_response():
    G, y, _ = genotypes()
    y = y.astype(np.float32)
    expected = np.polyfit(G[:, 0], y.astype(float), 1)[0]
    np.testing.assert_allclose(regx.scan(G + 1e8, y).coef[0], expected, rtol=1e-9)
