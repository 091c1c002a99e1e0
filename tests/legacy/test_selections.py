"""Selections that regx 0.1.0 pickled open whole, and give the results that they gave then."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

import regx
from tests.legacy.write_selections import FOLDER, results

EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_results(name):
    old = regx.load(FOLDER / f"{name}.pickle")
    for result in (old, pickle.loads(pickle.dumps(old))):
        found = results(name, result)
        assert found.keys() == EXPECTED[name].keys()
        for key, expected in EXPECTED[name].items():
            np.testing.assert_allclose(found[key], expected, 1e-9, err_msg=key)
        assert np.isfinite(found["upper" if "upper" in found else "move"]).all()
        assert repr(result)


def test_a_selection_from_a_frame_with_gaps():
    sel, data = (
        regx.load(FOLDER.parent / "selection.pickle"),
        pd.read_csv(FOLDER.parent / "data.csv"),
    )
    expected = json.loads((FOLDER.parent / "expected.json").read_text())["selection"]
    np.testing.assert_allclose(sel.fit.coef, expected["coef"], 1e-12)
    np.testing.assert_allclose(sel.fit.std_err, expected["std_err"], 1e-12)
    rows = data.loc[sel.fit.row_labels]
    np.testing.assert_allclose(sel.fit.predict(rows).mean + sel.fit.residuals, rows.y)
    np.testing.assert_allclose(sel.path.ss_residual[-1], sel.fit.ss_residual)
    assert all(term in repr(sel.summary()) for term in sel.terms)
