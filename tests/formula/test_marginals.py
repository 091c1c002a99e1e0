"""Type 3 hypotheses are car's under sum contrasts, whatever coding the model has."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from regx._formula.design import read
from regx._formula.marginals import marginal_hypotheses
from regx._inputs.layout import Layout


@pytest.mark.parametrize(
    "coding", ["a", "C(a, Treatment('mid'))", "C(a, Sum)", "C(a, Helmert)", "C(a, Poly)"]
)
def test_sums_of_squares_are_cars(data, reference, coding):
    for case in reference["type3"]:
        got = read(re.sub(r"\ba\b", coding, case["formula"]), data)
        X = np.column_stack([np.ones(len(got.y)), got.X]) if got.layout.intercept else got.X
        inverse = np.linalg.pinv(X)
        hypotheses = marginal_hypotheses(got.layout)
        # The sum of squares for Lβ = 0 is that of y's projection on the columns of (L X⁺)'.
        bases = [np.linalg.qr((L @ inverse).T).Q for L in hypotheses.values()]
        assert [len(L) for L in hypotheses.values()] == case["df"]
        assert_allclose([np.sum((got.y @ Q) ** 2) for Q in bases], case["sum_sq"], rtol=1e-9)
        assert list(hypotheses)[got.layout.intercept :] == [t.name for t in got.layout.terms]


def test_without_factors_each_term_tests_its_own_columns(data):
    for layout in (Layout(("x", "z"), True), read(data[["x", "z"]], data.y).layout):
        hypotheses = marginal_hypotheses(layout)
        assert list(hypotheses) == ["Intercept", "x", "z"]
        assert_array_equal(np.vstack(list(hypotheses.values())), np.eye(3))
