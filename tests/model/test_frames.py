"""Fits to frames: rows that line up with the input, clusters, new rows, and bad options."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import regx
from tests.reference.analyst import GENERATED, MODELS, close, numeric_arrays

X, Y = numeric_arrays()
N = len(Y)
CLUSTERED = MODELS["numeric"]["plain"]["cov"]["cluster"]["std_err"]


@pytest.fixture
def gappy():
    """The generated rows with labels and clusters, after an incomplete row."""
    data = GENERATED.assign(firm=[f"firm {i % 17}" for i in range(N)])
    data = pd.concat([data[:1].assign(z=np.nan, firm="other"), data])
    return data.set_axis([f"r{i}" for i in range(N + 1)])


def fit_to(data, **options):
    with pytest.warns(regx.RegxWarning, match="1 of 49 rows"):
        return regx.ols("y ~ x + z + v", data, **options)


def test_results_join_to_the_rows_they_came_from(gappy):
    fit = fit_to(gappy)
    assert fit.row_labels.equals(gappy.index[1:])
    assert fit.row_positions.tolist() == list(range(1, N + 1))
    joined = gappy.join(fit.influence().to_frame())
    close(joined.studentized[:4], [np.nan, *MODELS["numeric"]["plain"]["studentized"][:3]])
    assert fit_to(pl.from_pandas(gappy)).row_labels.tolist() == list(range(1, N + 1))


def test_clusters_however_they_are_given(gappy):
    close(fit_to(gappy, cov="cluster", cluster="firm").std_err, CLUSTERED)
    close(fit_to(gappy, cov="cluster", cluster=gappy.firm[::-1]).std_err, CLUSTERED)
    fit, firm = fit_to(gappy), gappy.firm
    shuffled = firm.sample(frac=1, random_state=0)
    for labels in (
        firm, shuffled, shuffled.drop("r0"), firm.astype("category"), firm.tolist(),
        firm.tolist()[1:], firm.to_numpy(str), pl.Series(firm.tolist()), pa.array(firm.tolist()),
    ):  # fmt: skip
        close(fit.with_cov("cluster", cluster=labels).std_err, CLUSTERED)


def test_large_integer_labels_stay_distinct():
    labels = 2**60 + np.arange(N) % 17
    close(regx.ols(X, Y, cov="cluster", cluster=labels).std_err, CLUSTERED)
    close(regx.ols("y ~ x + z + v", GENERATED, cov="cluster", cluster=labels).std_err, CLUSTERED)


def test_with_cov_leaves_the_fit_alone_and_can_go_back():
    fit = regx.ols(X, Y)
    classical, robust = fit.std_err, fit.with_cov("HAC")
    assert (fit.cov, robust.cov, robust.lags) == ("classical", "newey_west", 3)
    close(robust.std_err, MODELS["numeric"]["plain"]["cov"]["newey_west"]["std_err"])
    close(robust.with_cov("classical").std_err, classical, rtol=0)


def test_a_frame_is_matched_by_name_to_a_fit_of_named_arrays():
    fit = regx.ols(X, Y, names=["x", "z", "v"])
    close(fit.predict(GENERATED[["v", "a", "x", "z"]]).mean, fit.fitted)
    close(fit.predict(GENERATED[["v", "x", "z"]].iloc[2]).mean, fit.fitted[2:3])
    with pytest.raises(ValueError, match="no column 'z'"):
        fit.predict(GENERATED[["x", "total", "v"]])


def test_a_frame_is_read_by_position_if_the_fit_has_no_names():
    fit = regx.ols(X, Y)
    close(fit.predict(GENERATED[["x", "z", "v"]]).mean, fit.fitted)
    close(fit.predict({"x3": X[:, 2], "x1": X[:, 0], "x2": X[:, 1]}).mean, fit.fitted)
    with pytest.raises(ValueError, match="must have 3 columns"):
        fit.predict(GENERATED[["x", "z"]])


def test_a_constant_among_the_dummies_is_not_in_the_robust_f():
    data = {
        "g": list("uuuuuvvvvv"),
        "x": [1, 2, 4, 5, 7, 1, 3, 4, 6, 8],
        "y": [11.2, 11.9, 14.3, 14.8, 17.1, 12.4, 15.9, 17.2, 21.3, 24.6],
    }
    close(regx.ols("y ~ 0 + g + g:x", data, cov="HC3").f_stat, 1478.84390680141)


def test_nested_factors_add_only_their_rank():
    data = {
        "site": list("NNNNNNSSSSSS"),
        "plot": list("aaabbbcccddd"),
        "y": [5.1, 4.7, 5.4, 6.3, 6.0, 6.8, 7.9, 8.4, 8.1, 7.2, 6.9, 7.6],
    }
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        fit = regx.ols("y ~ site + site:plot", data)
    for table in (fit.anova(1), fit.anova(2)):
        assert table.df.tolist() == [1, 2, 8]
        close(table.p_value, [9.13303331537419e-06, 0.00165055267113615, np.nan])


def test_comparison_in_either_order_but_only_on_the_same_rows():
    data = {
        "a": [1, 2, 3, 4, 5, 6, 7, 8, 9, 10],
        "b": [2, 1, 4, 3, 7, 2, 6, 9, 4, 8],
        "y": [2.4, 2.9, 4.6, 5.0, 7.1, 6.6, 8.7, 10.3, 9.9, 16.0],
    }
    small, large = regx.ols("y ~ a", data), regx.ols("y ~ a + b", data)
    close([regx.compare(large, small).f_stat, regx.compare(small, large).f_stat], 2.48356809984996)
    with pytest.warns(regx.RegxWarning, match="dropped"):
        shorter = regx.ols("y ~ a + b", data | {"b": [*data["b"][:-1], None]})
    with pytest.raises(ValueError, match="not on the same rows"):
        regx.compare(small, shorter)
    with pytest.raises(ValueError, match="not nested"):
        regx.compare(small, regx.ols("y ~ b", data))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.with_cov("HC9"), "`cov` must be one of"),
        (lambda fit: regx.ols(X, Y, cov=3), "`cov` must be one of"),
        (lambda fit: regx.ols(X, Y, cov="classical", cluster=np.arange(N)), "`cluster` goes with"),
        (lambda fit: fit.with_cov("cluster"), "needs `cluster`"),
        (lambda fit: fit.with_cov("cluster", cluster="firm"), "Pass the labels themselves"),
        (lambda fit: fit.with_cov("cluster", cluster=[1, 2]), r"shape \(48,\)"),
        (lambda fit: fit.with_cov("cluster", cluster=np.ones((N, 2))), r"shape \(48,\)"),
        (lambda fit: fit.with_cov("cluster", cluster=["a", None] * 24), "no label in row 1"),
        (lambda fit: fit.with_cov("HC3", lags=2), "`lags` goes with"),
        (lambda fit: fit.with_cov("HAC", lags=N), "from 0 to 47"),
        (lambda fit: fit.with_cov("HAC", lags=1.5), "must be an integer"),
        (lambda fit: fit.anova("II"), "`kind` must be one of"),
        (lambda fit: fit.conf_int(simultaneous="tukey"), "`simultaneous` must be one of"),
        (lambda fit: fit.predict(X, simultaneous="scheffe"), "needs interval"),
        (lambda fit: fit.predict(X, "prediction", simultaneous="working_hotelling"), "the mean"),
        (lambda fit: fit.test("x9 = 0"), "x9"),
    ],
)
def test_bad_options(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(regx.ols(X, Y))


def test_the_weights_of_new_rows_may_name_a_column():
    fit = regx.ols("y ~ x", {"x": [-1, -1, 1, 1], "y": [0, 2, 3, 5]})  # MSE is 2.
    band = fit.predict({"x": [0, 0], "w": [1, 4]}, "prediction", weights="w")
    np.testing.assert_allclose(band.std_err**2, [2 * (1 / 4 + 1), 2 * (1 / 4 + 1 / 4)])
    with pytest.raises(TypeError, match="only if `new` is a frame"):
        fit.predict([0], "prediction", weights="w")


def test_a_gap_in_the_last_cell_of_a_large_frame_is_found():
    values = np.random.default_rng(0).normal(size=(400_000, 5))
    values[-1, -1] = np.nan
    with pytest.warns(regx.RegxWarning, match="1 of 400,000 rows"):
        fit = regx.ols(pd.DataFrame(values[:, 1:]), pd.Series(values[:, 0]))
    design = np.c_[np.ones(399_999), values[:-1, 1:]]
    np.testing.assert_allclose(fit.coef, np.linalg.lstsq(design, values[:-1, 0])[0])
