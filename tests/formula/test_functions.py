"""Each function and operator means what it does in R, with all its arguments and with gaps."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from regx._formula.design import read
from regx._formula.parse import parse

R = json.loads(Path(__file__).with_name("functions.json").read_text())
FRAMES = [pd.DataFrame(R["data"]), pl.DataFrame(R["data"], strict=False)]
# R's values are written with 13 decimals.
AS_R = {"rtol": 1e-11, "atol": 1e-11}


@pytest.mark.parametrize("case", R["designs"], ids=lambda case: case["formula"])
def test_design_and_rows_are_rs(case):
    rows = np.array(case["rows"]) - 1
    for data in FRAMES:
        got = read(case["formula"], data)
        assert_array_equal(
            np.arange(len(data))[slice(None) if got.kept is None else got.kept], rows
        )
        assert_allclose(got.X, case["X"], **AS_R)
    encode = pickle.loads(pickle.dumps(got.layout)).encode
    again = encode(FRAMES[0])
    assert_allclose(again[rows], case["X"], **AS_R)
    assert np.isnan(np.delete(again, rows, axis=0)).all()
    assert_allclose(encode(FRAMES[1][int(rows[-1])]), case["X"][-1:], **AS_R)
    if "new" in case:
        assert_allclose(encode(R["new"]), case["new"], **AS_R)


def test_random_formulas_have_rs_terms_or_are_refused():
    accepted = 0
    for case in R["notation"]:
        try:
            formula = parse(case["formula"], tuple(R["data"]))
        except ValueError as error:
            assert "crossed with itself" in str(error) or "no terms on one side" in str(error)  # noqa: PT017
            continue
        accepted += 1
        labels = [":".join(variable.name for variable in term) for term in formula.terms]
        assert (labels, formula.intercept) == (case["terms"], case["intercept"]), case["formula"]
    assert accepted > len(R["notation"]) / 2
