import io
import sys

import numpy as np
import pytest

from regx import mc
from tests.mc.trials import study_of

NAMES = ["_plain", r"$\cost$"]


def trial(key, effect, name):
    return {"p": mc.uniform(key) ** (1 + effect)}


@pytest.fixture(scope="module")
def study():
    return mc.simulate(trial, 4000, grid={"effect": [2.0, 0.0, 1.0], "name": NAMES})


def test_a_measure_has_a_line_and_a_band_for_each_other_value(study, pyplot):
    table = mc.bias(study, "p", 0)
    axes = mc.plot_measure(table, "effect")
    rows = table[table["grid_name"] == NAMES[0]].sort_values("effect")
    assert len(axes.lines) == len(axes.collections) == 2
    np.testing.assert_array_equal(axes.lines[0].get_xydata(), rows[["effect", "estimate"]])
    top = axes.collections[0].get_paths()[0].vertices[:, 1].max()
    assert top == pytest.approx((rows["estimate"] + 1.96 * rows["mcse"]).max())
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("effect", "bias of p")
    axes.figure.savefig(io.BytesIO())  # Would fail if a name were read as TeX.


def test_a_summary_against_a_text_parameter(study, pyplot):
    given = pyplot.subplots()[1]
    assert mc.plot_measure(study.summary(), "grid_name", ax=given) is given
    assert len(given.lines) == 3


def test_power_curves(study, pyplot):
    effect, power = mc.plot_power(study, "p", "effect", alpha=0.1).lines[0].get_data()
    np.testing.assert_allclose(power, 0.1 ** (1 / (1 + effect)), atol=4.5 * 0.5 / np.sqrt(4000))


def test_p_value_discrepancy(study, pyplot):
    axes = mc.plot_p_values(study.at(effect=1), "p", up_to=0.5)
    level, gap = axes.lines[0].get_data()
    assert (len(axes.lines), level[-1]) == (2, 0.5)
    np.testing.assert_allclose(gap, np.sqrt(level) - level, atol=5 * 0.5 / np.sqrt(4000))


def test_bad_arguments_and_a_missing_matplotlib(study, monkeypatch):
    with pytest.raises(ValueError, match="x must be one of"):
        mc.plot_measure(study.summary(), "n")
    with pytest.raises(ValueError, match="at least one output"):
        mc.plot_p_values(study)
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"\.\[plot\]"):
        mc.plot_p_values(study, "p")


def test_a_scenario_not_yet_started_has_an_empty_curve(pyplot):
    (line,) = mc.plot_p_values(study_of(p=np.empty(0)), "p").lines
    assert np.isnan(line.get_ydata()).all()
