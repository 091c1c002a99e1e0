"""Hypothesis text becomes L and its value, whatever the coefficients are called."""

import unicodedata

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from regx._inputs.hypothesis import parse

NAMES = ("Intercept", "tv", "radio", "news")


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("tv = 0, radio = 2 * news", [[0, 1, 0, 0, 0], [0, 0, 1, -2, 0]]),
        ("tv = radio = 1", [[0, 1, -1, 0, 0], [0, 0, 1, 0, 1]]),
        ("tv", [[0, 1, 0, 0, 0]]),
        ("tv; radio\n news,", [[0, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 1, 0]]),
        ("(tv + radio) / 2 - 1 == -news * .5 + 1e1", [[0, 0.5, 0.5, 0.5, 11]]),
        ("3 = 2 tv - -(radio - tv)", [[0, -1, -1, 0, -3]]),
        ("(Intercept) + Intercept = 1/4", [[2, 0, 0, 0, 0.25]]),
        ("(tv = 0), (radio = 1)", [[0, 1, 0, 0, 0], [0, 0, 1, 0, 1]]),
    ],
)
def test_equations(text, rows):
    assert_array_equal(np.column_stack(parse(text, NAMES)), rows)


AWKWARD = (
    *("x", "x2", "x:z", "unit price", "unit", "a-b", "a", "b", "g[T.a, b]", "g[T.>=5]", "2x"),
    *("I(x ** 2)", "C(`my col`, Treatment('a'))[T. b]", "tick`s", "é", "(%)", "print(1)"),
)


@pytest.mark.parametrize("name", AWKWARD)
@pytest.mark.parametrize("form", ["{} = 3", "`{}`=3", "2*({})-6", "3 = 0 + 2 * {0} - {0}"])
def test_names_as_printed(name, form):
    L, value = parse(form.format(name), AWKWARD)
    assert np.flatnonzero(L).tolist() == [AWKWARD.index(name)]
    assert value / L.sum() == 3


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("I(x^2)", "I(x ** 2)"),
        ("I(x**2)", "I(x ** 2)"),
        ("x : z", "x:z"),
        ('C(`my col`,Treatment("a"))[T. b]', "C(`my col`, Treatment('a'))[T. b]"),
        ("e\u0301", "é"),
    ],
)
def test_names_as_typed_in_a_formula(typed, name):
    assert np.flatnonzero(parse(typed, AWKWARD)[0]).tolist() == [AWKWARD.index(name)]


def test_spaces_tell_a_difference_from_a_name():
    assert_array_equal(parse("a - b, a-b", ["a", "b", "a-b"])[0], [[1, -1, 0], [0, 0, 1]])


def test_a_name_that_is_a_number_needs_backticks():
    assert_array_equal(np.column_stack(parse("`1` = 1", ["0", "1"])), [[0, 1, 1]])
    with pytest.raises(ValueError, match="both a number and a name"):
        parse("1 = 0", ["0", "1"])


@given(
    st.lists(
        st.text(st.characters(exclude_categories=["Cs"], exclude_characters="`"), min_size=1).map(
            lambda name: unicodedata.normalize("NFC", name)
        ),
        min_size=1,
        max_size=4,
        unique=True,
    )
)
def test_any_names_work_between_backticks(names):
    L, value = parse(", ".join(f"`{name}` = {j}" for j, name in enumerate(names)), names)
    assert_array_equal(L, np.eye(len(names)))
    assert_array_equal(value, range(len(names)))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("raido = 0", "'raido', which is not a coefficient. Did you mean 'radio'"),
        ("TV = 0", "Did you mean 'tv'"),
        ("tv2 = 0", "'tv2'"),
        ("tv:radio", "'tv:radio'"),
        ("`tv set` = 0", "'tv set'"),
        ("exit() = 0", r"'exit\(\)'"),
        ("tv > 0", "'>'"),
        ("tv * radio = 0", "must be linear"),
        ("1 / tv = 2", "must be linear"),
        ("tv / 0 = 1", "divides by zero"),
        ("tv = 1e999", "too large"),
        ("tv = tv", "involves no coefficient"),
        ("tv radio", "missing or misplaced"),
        ("tv = 1,5", "involves no coefficient"),
        ("tv =", "is missing"),
        ("(tv", "is missing"),
        (" ", "empty"),
        ("(" * 5000 + "tv", "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals_give_the_cause(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text, NAMES)


def test_a_factors_name_suggests_its_coefficients():
    with pytest.raises(ValueError, match=r"Did you mean 'g\[T.b\]', 'g\[T.c\]'"):
        parse("g = 0", ["x", "g[T.b]", "g[T.c]"])
