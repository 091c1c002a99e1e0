"""A study as frames and as a paper's table, with the names of a fit's coefficients."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import regx
from regx import mc
from regx.mc.studies.outcome import named_outputs
from tests.mc.trials import study_of, traced

AGE = np.arange(8.0) - 3.5


def grid_of(*cases):
    """A study from pairs of a scenario and its draws."""
    outcomes = (
        dataclasses.replace(study_of(**draws).outcomes[0], scenario=scenario)
        for scenario, draws in cases
    )
    return dataclasses.replace(study_of(x=[0]), outcomes=tuple(outcomes))


def rejecting(count):
    return np.repeat([0.01, 0.9], [count, 400 - count])


STUDY = grid_of(
    ({"n": 20, "errors": "a_b"}, {"HC1": rejecting(80), "HC3": rejecting(40)}),
    ({"n": 50, "errors": "a_b"}, {"HC1": rejecting(40), "HC3": rejecting(20)}),
)
RATES = mc.rejection_rate(STUDY, ["HC1", "HC3"])


def test_the_outputs_of_a_named_fit_keep_their_names(tmp_path, unoptimised):
    def trial(key):
        fit = regx.ols("y ~ age", {"age": AGE, "y": 2 * AGE + 9 * mc.normal(key, 8)})
        return {"b": fit.coef, "ci": fit.conf_int(), "scaled": 2 * fit.coef}

    mc.simulate(trial, 1000).save(tmp_path / "study.npz")
    study = mc.load(tmp_path / "study.npz", trial=trial).extend(1000)
    summary = study.summary().set_index("name")
    limits = [f"ci[{name},{side}]" for name in ("Intercept", "age") for side in ("lower", "upper")]
    assert list(summary.index) == ["b[Intercept]", "b[age]", *limits, "scaled[0]", "scaled[1]"]
    assert abs(summary.loc["b[age]", "mean"] - 2) < 5 * summary.loc["b[age]", "mcse"]
    assert list(study.to_frame()) == ["replicate", *summary.index]
    assert list(mc.coverage(study, "ci", [0, 2])["name"]) == ["ci[Intercept]", "ci[age]"]


def test_unnamed_columns_keep_their_positions():
    def trial(key):
        return {"b": regx.ols(jnp.asarray(AGE), mc.normal(key, 8)).coef}

    (name,) = traced(lambda key: named_outputs(trial, key)).code.outputs
    assert name.labels == ()


def test_the_draws_as_a_frame():
    study = grid_of(
        ({"b": 1, "w": (1.0, 2.0)}, {"b": [0.5, 1.5], "v": [[1, 2], [3, 4]], "ok": [True, False]}),
        ({"b": 2, "w": (3.0, 4.0)}, {"b": [2.5], "v": [[5, 6]], "ok": [True]}),
    )
    expected = {
        "grid_b": [1, 1, 2],
        "w": [(1.0, 2.0), (1.0, 2.0), (3.0, 4.0)],
        "replicate": [0, 1, 0],
        "b": [0.5, 1.5, 2.5],
        "v[0]": [1, 3, 5],
        "v[1]": [2, 4, 6],
        "ok": [True, False, True],
    }
    pd.testing.assert_frame_equal(study.to_frame(), pd.DataFrame(expected))
    assert list(study_of(replicate=[7]).to_frame().loc[0]) == [0, 7]


def test_the_wide_table():
    # The errors are sqrt(p(1 - p) / 400).
    assert str(mc.table(RATES)).splitlines() == [
        "n             HC1            HC3",
        "20  0.200 (0.020)  0.100 (0.015)",
        "50  0.100 (0.015)  0.050 (0.011)",
        "",
        "Cells: rejection_rate, errors = a_b. Monte Carlo standard errors are in parentheses.",
        "Replicates in each cell: 400.",
    ]
    turned = mc.table(RATES, columns="n", percent=True)
    assert turned.header == ["name", "n = 20", "n = 50"]
    assert turned.rows == [["HC1", "20.0 (2.0)", "10.0 (1.5)"], ["HC3", "10.0 (1.5)", "5.0 (1.1)"]]
    assert r"errors = a\_b" in turned.to_latex()
    assert "<td" in turned.to_html()


def test_several_measures_a_summary_failures_and_gaps():
    study = grid_of(({"n": 1}, {"b": [1, 3, np.nan]}), ({"n": 2}, {"b": [7.0, 7]}))
    table = mc.table([study, mc.bias(study.at(n=1), "b", 1)], decimals=1)
    assert table.header == ["n", "mean", "bias"]
    assert table.rows == [["1", "2.0 (1.0) [1]", "1.0 (1.0) [1]"], ["2", "7.0 (0.0)", ""]]
    assert "2 to 3. Failed replicates" in table.notes[1]
    assert mc.table(study_of(b=[np.inf, 1], c=[0.25, 0.25])).rows == [["inf (NaN)", "0.25 (0)"]]
    scales = mc.table(study_of(a=[0, 0.2], b=[0, 0.4], large=[0, 2000], tiny=[0, 2e-12]))
    assert scales.rows == [["0.10 (0.10)", "0.20 (0.20)", "1000 (1000)", "1e-12 (1e-12)"]]


@pytest.mark.parametrize(
    ("results", "options", "message"),
    [
        (RATES, {"rows": "m"}, "must name some of"),
        (RATES, {"rows": "n", "columns": "n"}, "once each"),
        (RATES, {"rows": "n", "columns": "errors"}, "several estimates"),
        (RATES, {"decimals": -1}, "decimals must be"),
        ([], {}, "rows from a measure"),
        (RATES[["n"]], {}, "rows from a measure"),
    ],
)
def test_bad_arguments(results, options, message):
    with pytest.raises(ValueError, match=message):
        mc.table(results, **options)
