"""The plots draw the right numbers, and render."""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import regx
from tests.reference.analyst import GENERATED, MODELS, close, numeric_arrays, weights

X, Y = numeric_arrays()
plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_the_four_residual_plots(eager):
    w, r = weights("zeros", len(Y)), MODELS["numeric"]["zeros"]
    figure = regx.plot.residuals(eager.call(lambda X, y, w: regx.ols(X, y, weights=w), X, Y, w))
    fitted, qq, scale, leverage = (ax.lines[0].get_xydata() for ax in figure.axes)
    mean = r["coef"][0] + X @ r["coef"][1:]
    close(fitted, np.column_stack([mean, np.sqrt(w) * (Y - mean)])[w > 0])
    close(leverage[:3, 1], r["standardized"][:3])
    close(scale[:, 1] ** 2, abs(leverage[:, 1]))
    close(qq[:, 1], np.sort(leverage[:, 1]))
    assert figure.axes[3].texts[0].get_text() == str(r["rows"][4])


def test_added_variables_are_residuals_on_the_other_columns(eager):
    (ax,) = regx.plot.added_variable(eager.call(regx.ols, X, Y), "x2").axes
    others = np.column_stack([np.ones(len(Y)), X[:, [0, 2]]])
    both = np.column_stack([X[:, 1], Y])
    close(ax.lines[0].get_xydata(), both - others @ np.linalg.lstsq(others, both)[0])


def test_coefficients_show_the_fits_own_limits():
    ax = regx.plot.coefficients(regx.ols(X, Y, cov="HC3"), level=0.9)
    lower = [segment[0, 0] for segment in ax.collections[0].get_segments()]
    close(lower, MODELS["numeric"]["plain"]["cov"]["HC3"]["lower"][1:])


def test_bands_of_a_formula_hold_the_other_variables_fixed():
    data = GENERATED.assign(k=np.arange(len(Y)) % 5 // 3)
    fit = regx.ols("y ~ x + I(x**2) + b + C(k) + np.log(z)", data)
    ax = regx.plot.bands(fit, "x", data)
    grid, curve = ax.lines[1].get_data()
    new = {"x": grid, "b": data.b.mode()[0], "k": 0, "z": data.z.mean()}
    close(curve, fit.predict(new).mean)
    for band, interval in zip(ax.collections, ("prediction", "confidence"), strict=True):
        close(band.get_paths()[0].vertices[:, 1].max(), fit.predict(new, interval).upper.max())


def test_bands_of_one_predictor_show_the_data(eager):
    ax = regx.plot.bands(eager.call(regx.ols, X[:, 0], Y))
    close(ax.lines[0].get_xydata(), np.column_stack([X[:, 0], Y]))


def test_a_level_below_one_half():
    fit, line = regx.ols(X[:, 0], Y), stats.linregress(X[:, 0], Y)
    margin = stats.t.ppf(0.7, len(Y) - 2) * line.stderr
    (segment,) = regx.plot.coefficients(fit, level=0.4).collections[0].get_segments()
    close(segment[:, 0], [line.slope - margin, line.slope + margin])
    assert regx.plot.bands(fit, level=0.4).collections[1].get_label() == "40% confidence"


@pytest.mark.parametrize("y", [Y, 2 * X[:, 0]], ids=["noisy", "exact"])
def test_awkward_fits_and_names_render(y):
    design = np.column_stack([X[:, 0], X[:, 0], np.arange(len(Y)) == 3])
    with pytest.warns(regx.RegxWarning, match="Aliased"):
        fit = regx.ols(design, y, names=[r"$\nope$", "copy", "lone"])
    figures = [regx.plot.residuals(fit), regx.plot.added_variable(fit)]
    figures += [regx.plot.coefficients(fit).figure, regx.plot.bands(fit, "lone").figure]
    for figure in figures:
        figure.canvas.draw()
    assert [len(figure.axes) for figure in figures] == [4, 2, 1, 1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: regx.plot.residuals(regx.ols(X, [Y, Y])), "one fit"),
        (lambda: regx.plot.bands(regx.ols(X, Y)), "`along` must name"),
        (lambda: regx.plot.bands(regx.ols("y ~ x * z", GENERATED), "x"), "as `data`"),
        (lambda: regx.plot.bands(regx.ols("y ~ x + a", GENERATED), "a", GENERATED), "numeric"),
        (lambda: regx.plot.coefficients(regx.ols(X, Y), "x4"), "the fit lacks"),
    ],
)
def test_refusals_leave_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call()
    assert not plt.get_fignums()


def test_a_missing_matplotlib_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    fit = regx.ols([1, 2, 3, 4], [1, 3, 2, 5])
    for draw in (lambda: regx.plot.residuals(fit), regx.stepwise(fit).plot):
        with pytest.raises(ImportError, match=r"\.\[plot\]"):
            draw()


def test_a_rolling_coefficient_with_its_limits():
    labels = np.arange(len(Y)) % 2
    fit = regx.rolling(X[:, 0], Y, 8, by=labels)
    ax = regx.plot.rolling(fit, "x1", group=1, level=0.9)
    (line,), rows = ax.lines, np.flatnonzero(labels)
    np.testing.assert_array_equal(line.get_xydata(), np.column_stack([rows, fit.coef[rows, 1]]))
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert band.max() == fit.conf_int(0.9)[rows[7:], 1, 1].max()
    both = regx.plot.rolling(regx.rolling(X[:, 0], Y, 8, by=np.where(labels, "_a", "$b$")))
    assert [text.get_text() for text in both.get_legend().get_texts()] == ["$b$", "_a"]
    ax.figure.canvas.draw()
    with pytest.raises(ValueError, match="must be one of"):
        regx.plot.rolling(fit, group=2)
    with pytest.raises(ValueError, match="with one response"):
        regx.plot.rolling(regx.ols(X, Y))
