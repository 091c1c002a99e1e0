"""A fit without its rows holds none of them in its formula, and predicts or says why it cannot."""

import functools
import pickle
import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import make_interp_spline

import regx

N = 60
_rng = np.random.default_rng(0)
DATA = pd.DataFrame(_rng.normal(size=(N, 3)), columns=list("xzy")).assign(
    t=np.arange(N) / 7,
    ok=np.arange(N) % 9 != 4,
    g=np.resize(list("abc"), N),
    name=[f"patient {j:02}{'!' * (j % 4)}" for j in range(N)],
)
DATA["id"] = DATA.name.astype("category")
DATA["site"] = pd.Categorical(DATA.g, [*DATA.name, "c", "b", "a"])
DATA["grade"] = pd.Categorical(DATA.g, list("cba"), ordered=True)

# The variables that the formulas read.
ts, zs = DATA.t[DATA.ok].to_numpy(), DATA.z[DATA.ok].to_numpy()
columns = {"z": DATA.z.to_numpy()}
by_name = dict(zip(DATA.name, DATA.z, strict=True))
spline = make_interp_spline(ts, zs, k=1)
smooth, lookup = functools.partial(np.interp, xp=ts, fp=zs), by_name.get
vectorized = np.vectorize(lookup)
bins, table, knots = [-1, 0, 1], {"a": 1, "b": 4, "c": 9}, np.linspace(1, 7, 25)


def halved(x):
    return x / 2


def shared(result):
    """A result after a round trip without its rows, once it is shown to hold none."""
    stored = pickle.dumps(result.without_rows())
    assert b"patient" not in stored
    for order in "<>":  # Python's own floats are pickled big-endian.
        assert not any(np.array(z, f"{order}f8").tobytes() in stored for z in DATA.z)
    return pickle.loads(stored)


@pytest.mark.parametrize(
    "term",
    [
        *("np.interp(t, t[ok], z[ok])", "np.interp(t, t[:3], z[:3])", "np.interp(t, ts, zs)"),
        *("np.searchsorted(np.sort(z[ok]), x)", "x.clip(upper=0).isin(z[ok]) + x:spline(t)"),
        *("name.map(by_name)", "name.map(lookup)", "smooth(t)", "offset(spline(t))"),
        *("np.interp(t, t[ok], z[ok].rolling(1).mean())", "id.cat.codes", "vectorized(name)"),
    ],
)
@pytest.mark.filterwarnings("ignore::regx.RegxWarning")
def test_a_term_that_needs_rows_loses_them_and_is_refused_by_name(term):
    fit = regx.ols(f"y ~ x + {term}", DATA)
    assert_allclose(fit.predict(DATA).mean, fit.fitted, atol=1e-12, equal_nan=False)
    small = shared(fit)
    assert_allclose(small.coef, fit.coef)
    with pytest.raises(ValueError, match=re.escape(term.split(" + ")[0]) + " needs values that"):
        small.predict(DATA)


@pytest.mark.parametrize(
    "formula",
    [
        *("y ~ poly(x, 2) + scale(z) + halved(t)", "y ~ bs(t, knots=knots)", "y ~ 0 + cr(t, 3)"),
        *("y ~ np.digitize(x, bins) + g.map(table)", "y ~ g.map(z.groupby(g).mean())"),
        *("y ~ pd.cut(t, [-1, t.median(), 9])", "y ~ np.digitize(x, x.quantile([0.3, 0.6]))"),
        *("y ~ name.str.len()", "y ~ site", "y ~ C(site, Sum)", "y ~ I(site == 'a')"),
        *("y ~ I(grade > 'c')", "y ~ I(x - np.average(x, weights=abs(columns['z'])))"),
        *("I(y - spline(t)) ~ x", "y ~ x | site"),
    ],
)
def test_what_holds_no_rows_still_predicts(formula):
    fit = regx.ols(formula, DATA)
    new = DATA[5:7].astype({"site": str, "grade": str})
    assert_allclose(shared(fit).predict(new).mean, fit.fitted[5:7], atol=1e-12, equal_nan=False)


def test_a_term_that_is_never_computed_again_keeps_none_of_the_callers_data():
    shared(regx.ols("y ~ t + I(x * columns['z'])", DATA))


def test_effects_streams_and_selections_hold_none_either():
    term = "np.interp(t, t[ok], z[ok])"
    shared(regx.ols(f"y ~ x | I({term} > 0)", DATA))
    shared(regx.ols_stream("y ~ smooth(t)", [DATA[:30], DATA[30:]]))
    selection = regx.stepwise(f"I(x + y / 99) ~ x + {term}", DATA, criterion="bic")
    assert selection.terms == ("x",)
    shared(regx.best_subsets(f"y ~ x + {term}", DATA))
    for fit in (shared(selection).fit, shared(selection.fit)):
        assert_allclose(fit.predict(DATA).mean, selection.fit.fitted)


def test_a_whole_fit_predicts_dask_rows_with_a_table_that_sharing_would_remove():
    fit, new = regx.ols("y ~ name.map(by_name)", DATA), dd.from_pandas(DATA[["name"]], 2)
    expected = np.polyval(np.polyfit(DATA.z, DATA.y, 1), DATA.z)
    assert_allclose(fit.predict(new).mean.compute(), expected)
