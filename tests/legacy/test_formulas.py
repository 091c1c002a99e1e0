"""Fits and accumulators of formulas that regx 0.1.0 pickled keep the meaning that they had."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import regx
from tests.legacy.write_formulas import DATA, KNOT, NEW, PREDICTED, UNPREDICTABLE, softened

HERE = Path(__file__).parent
EXPECTED = json.loads((HERE / "expected.json").read_text())
STORED = pd.read_csv(HERE / "data.csv")
pytestmark = pytest.mark.filterwarnings("ignore:.*rows were dropped")


@pytest.fixture(scope="module")
def old():
    return regx.load(HERE / "formulas.pickle")


@pytest.mark.parametrize("terms", [*PREDICTED, "plain"])
def test_predictions_are_those_of_that_release(old, terms):
    fit, expected = old["predicted"][terms]
    assert np.isfinite(expected).sum() > 4
    again = pickle.dumps(fit)
    assert b"regx._" not in again
    for one in (fit, pickle.loads(again)):
        assert_allclose(one.predict(NEW).mean, expected, rtol=1e-10)
    assert_allclose(fit.predict(DATA).mean[fit.row_positions], fit.fitted, atol=1e-12)
    if "lag" not in terms:
        assert_allclose(fit.predict(NEW[2:3]).mean, expected[2:3], rtol=1e-10)


@pytest.mark.parametrize("terms", UNPREDICTABLE)
def test_terms_that_read_other_rows_are_no_longer_predicted_wrongly(old, terms):
    fit = old["unpredictable"][terms]
    assert_allclose(fit.fitted + fit.residuals, DATA.y)
    for new in (DATA[10:], DATA[10:11]):
        with pytest.raises(ValueError, match="depends on other rows"):
            fit.predict(new)


def test_accumulators_go_on(old):
    total, expected = old["accumulator"]
    assert_allclose(total.update(DATA[16:]).fit().coef, expected, rtol=1e-9)
    columns = np.column_stack([softened(DATA.x), np.sin(KNOT * DATA.z)])
    fit = old["empty accumulator"].update(DATA).fit()
    assert_allclose(fit.coef, regx.ols(columns, DATA.y).coef)


@pytest.mark.parametrize("name", ["formula_fit", "streamed_fit", "accumulator"])
def test_the_stored_numbers(name):
    fit, expected = regx.load(HERE / f"{name}.pickle"), EXPECTED[name]
    if name == "accumulator":
        fit = fit.update(STORED[30:]).fit()
    assert_allclose([fit.coef, fit.std_err], [expected["coef"], expected["std_err"]], rtol=1e-11)
    if name == "formula_fit":
        assert_allclose(fit.predict(STORED[:3]).mean, expected["predict_first_3"], rtol=1e-11)
        assert_allclose(fit.residuals[:3], expected["residuals_first_3"], rtol=1e-11)
