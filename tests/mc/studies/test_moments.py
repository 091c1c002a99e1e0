from fractions import Fraction

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from regx import mc
from regx.mc.studies.moments import MOMENTS, moments_of


@given(st.lists(st.integers(-1000, 1000) | st.none(), max_size=30), st.integers(0, 30))
def test_merging_any_split_gives_the_exact_products(values, cut):
    draws = np.array(values, float)
    merged = MOMENTS.merge(moments_of(draws[:cut]), moments_of(draws[cut:]))
    used = [value for value in values if value is not None]
    assert merged.used == len(used)
    mean = Fraction(sum(used), len(used) or 1)
    for power, actual in (2, merged.m2), (3, merged.m3), (4, merged.m4):
        terms = [(value - mean) ** power for value in used]
        assert abs(actual - sum(terms)) <= 1e-11 * sum(map(abs, terms))


def test_a_large_offset_a_constant_and_infinities_on_the_device():
    def trial(key):
        z = mc.normal(key)
        return {"z": z, "offset": 1e9 + z, "constant": 0.1, "inf": 1 / (z > -3), "nan": z * np.nan}

    table = mc.simulate(trial, 300_000, keep=False).summary().set_index("name")
    # Adding 1e9 rounds each draw by up to 6e-8.
    np.testing.assert_allclose(table.loc["offset", "sd"], table.loc["z", "sd"], rtol=1e-8)
    assert abs(table.loc["offset", "mean"] - 1e9 - table.loc["z", "mean"]) < 1e-6
    np.testing.assert_array_equal(table.loc["constant"], [0.1, 0, 0, 300_000, 0])
    np.testing.assert_array_equal(table.loc["inf"], [np.inf, np.nan, np.nan, 300_000, 0])
    np.testing.assert_array_equal(table.loc["nan"], [np.nan, np.nan, np.nan, 0, 300_000])


def test_counts_and_spread_survive_past_two_to_the_32():
    total = moments_of(np.array([1e6 - 1, 1e6 + 1]))
    for _ in range(40):
        total = MOMENTS.merge(total, total)
    total = MOMENTS.merge(total, moments_of(np.array([1e6])))
    assert (total.used, total.mean, total.sd) == (2**41 + 1, 1e6, 1)


def test_outputs_of_any_shape_and_type_keep_their_own_moments():
    table = np.arange(6.0).reshape(2, 3)
    outputs = {"z": table, "empty": np.zeros((2, 0)), "flag": True, "a": np.int8([7, -8])}
    (outcome,) = mc.simulate(lambda key: outputs, 5, keep=False).extend(2).outcomes
    for name, value in outputs.items():
        moments = outcome.moments(name)
        np.testing.assert_array_equal(moments.mean, np.array(value, float), strict=True)
        assert np.all(moments.used == 7)
