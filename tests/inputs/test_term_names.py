"""A term is found under the name that was typed, wherever a name is looked up."""

import pytest
from numpy.testing import assert_allclose

import regx
import regx.plot

TYPED = [
    ("I(x^2)", ""),
    ("I(1e-1*x^3+.5)", ""),
    ("I((k)%%3*z)", ""),
    ('I(a=="lo"&x>2)', "[T.True]"),
    ("(z>0)", "[T.True]"),
    ("!flag", "[T.True]"),
    ("as.factor(b)", "[T.v]"),
    ("splines::ns(`unit price`,df=1)", "[1]"),
    ("z:I(x^2)", ""),
    ("{x-z}", ""),
]


@pytest.mark.parametrize(("term", "label"), TYPED)
def test_tests_tables_and_selection(data, term, label):
    data = data.assign(**{"unit price": data.x**0.5})
    formula = f"y ~ I(x^2) + sin(z) + {term}" if ":I" in term else f"y ~ sin(z) + {term}"
    fit, name = regx.ols(formula, data), term + label
    if "{" not in term:
        assert_allclose(fit.test(f"2 * {name} = 0").f_stat, fit.t_stat[-1] ** 2)
    for key in (term, name):
        shown = repr(regx.table([fit], keep=key))
        assert fit.names[-1] in shown
        assert "sin(z)" not in shown
    assert fit.names[-1] in regx.stepwise(formula, data, keep=term).fit.names


def test_an_interaction_in_either_order_with_any_levels(data):
    data["b"] = data.b.map({"u": "a", "v": "o'clock (1:2]"})
    fit = regx.ols("y ~ I(x^2) * b", data)
    assert_allclose(fit.test("b[T.o'clock (1:2]]:I(x^2)").f_stat, fit.t_stat[3] ** 2)


def test_plots(data):
    fit = regx.ols("y ~ I(x^2) + z", data)
    assert regx.plot.position("I(x^2)", fit.names, "names") == 1
