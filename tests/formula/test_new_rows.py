"""New rows are encoded as the fitted ones were, for prediction and in chunks."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from regx._formula.design import read, read_chunk

NAN = np.nan


def test_columns_match_by_name(frame, data):
    new = frame({"other": ["?"], "z": [2.0], "b": ["v"], "x": [1]})
    assert_array_equal(read("y ~ x + z + b", data).layout.encode(new), [[1, 2, 1]])
    assert_array_equal(read(data[["x", "z"]], data.y).layout.encode(new), [[1, 2]])
    with pytest.raises(ValueError, match="new has no column 'k'"):
        read("y ~ k", data).layout.encode(new)


def test_every_row_gets_a_row(frame, data):
    encode = read("y ~ log(x) + b + center(z)", data).layout.encode
    new = {"x": [1.0, None, -1.0, 1.0, 0.0], "b": ["v", "u", "u", None, "u"], "z": [0.0] * 5}
    assert_allclose(encode(frame(new)), [[0, 1, -data.z.mean()]] + [[NAN] * 3] * 4)
    assert_array_equal(encode(frame({"x": [None], "b": [None], "z": [None]})), [[NAN] * 3])
    assert encode(data[:0]).shape == (0, 3)
    assert read("y ~ 1", data).layout.encode(frame(new)).shape == (5, 0)


def test_scalars_and_series(data):
    encode = read("y ~ x + b", data).layout.encode
    assert_array_equal(encode({"x": 2, "b": "v"}), [[2, 1]])
    assert_array_equal(encode({"b": "v", "z": np.array(1), "x": [2, 3]}), [[2, 1], [3, 1]])
    assert_array_equal(encode(data.iloc[3]), encode(data[3:4]))
    assert_array_equal(read(data.x, data.y).layout.encode(pd.Series([1, 2])), [[1], [2]])


@pytest.mark.parametrize(
    ("formula", "new", "message"),
    [
        ("y ~ a", {"a": ["lo", "peat"]}, "'a' has the new level 'peat'"),
        ("y ~ x:C(k)", {"k": [3], "x": [1]}, r"'C\(k\)' has the new level 3"),
        ("y ~ flag", {"flag": [2]}, "new level 2"),
        ("y ~ a", {"a": [1, 2]}, "'a' held text.*now holds numbers"),
        ("y ~ I(a == 'lo')", {"a": [1]}, "'a' held text.*now holds numbers"),
        ("y ~ x", {"x": ["high"]}, "'x' held numbers.*now holds text"),
        ("y ~ x", {"x": ["1,5"]}, r"now holds text \('1,5'\)"),
    ],
)
def test_what_the_model_never_saw_is_refused(frame, data, formula, new, message):
    with pytest.raises(ValueError, match=message):
        read(formula, data).layout.encode(frame(new))


def test_levels_match_by_value_and_not_by_code(data):
    data["k"] = pd.Categorical(data.k)
    encode = read("y ~ k + b + flag", data).layout.encode
    new = {"k": [11.0, 2], "b": pd.Categorical(["v", "u"], ["unused", "v", "u"]), "flag": [0, 1]}
    assert_array_equal(encode(new), [[0, 1, 1, 0], [0, 0, 0, 1]])


def test_the_order_of_categories_holds_for_new_text(data):
    data["a"] = pd.Categorical(data.a, ["lo", "mid", "hi"], ordered=True)
    encode = read("y ~ I(a >= 'mid')", data).layout.encode
    assert_array_equal(encode({"a": ["hi", "lo"]}), [[1], [0]])


def test_the_unit_of_a_date_does_not_matter():
    days = pd.Series(np.array([0, 2, 4], "datetime64[D]"))
    encode = read("y ~ t + center(t)", {"y": [1, 2, 3], "t": days.dt.as_unit("ns")}).layout.encode
    assert_array_equal(encode({"t": days.dt.as_unit("s")}), [[0, -2], [2, 0], [4, 2]])


def test_the_fitted_data_can_be_encoded_though_a_level_was_dropped():
    columns = {"y": [1, 2, 3], "x": [1, 2, None], "g": ["a", "b", "c"]}
    encode = read("y ~ x + g", columns).layout.encode
    assert_array_equal(encode(columns), [[1, 0], [2, 1], [NAN, NAN]])


@pytest.mark.parametrize(
    "term",
    [
        "I((x - x.mean()) / np.std(x))",
        "I(x > median(x))",
        "bs(x, knots=np.quantile(x, [0.3, 0.6]))",
        "pd.cut(x, [0, 2, 4, 6])",
        "x.apply(lambda v: max(v, 2))",
        "cr(x, df=3)",
        "a.map({'lo': 1, 'mid': 2, 'hi': 5})",
    ],
)
def test_a_row_is_encoded_alone_as_it_was_among_all(data, term):
    got = read(f"y ~ {term}", data, context={"pd": pd})
    for row in (0, 20, 35):
        assert_allclose(got.layout.encode(data[row : row + 1])[0], got.X[row], atol=1e-14)


@pytest.mark.parametrize("term", ["x.rank()", "standardise(x)", "np.arange(36)", "pd.qcut(x, 3)"])
def test_what_depends_on_other_rows_fits_but_does_not_predict(data, term):
    context = {"standardise": lambda x: x - x.mean(), "pd": pd}
    layout = read(f"y ~ {term}", data, context=context).layout
    with pytest.raises(ValueError, match="cannot be computed for new rows"):
        layout.encode(data)


def test_layouts_are_equal_when_they_encode_alike(data):
    formula = "y ~ C(a, Sum) * poly(x, 2)"
    layout = read(formula, data).layout
    assert len({layout, read(formula, data).layout, pickle.loads(pickle.dumps(layout))}) == 1
    assert layout != read(formula, data[1:]).layout


def test_chunks_add_up_to_the_whole(data):
    data["a"] = pd.Categorical(data.a, ["lo", "mid", "hi"])
    data = data.sort_values("a", ignore_index=True)
    data.loc[[1, 8, 9, 10, 11], "z"] = NAN
    formula, options = "log(y) ~ a * z + C(k, levels=[2, 5, 11]) + flag", {"weights": "x"}
    first = read(formula, data[:4], chunked=True, **options)
    chunks = [first] + [
        read_chunk(first.layout, formula, data[j : j + 4], **options) for j in range(4, 40, 4)
    ]
    whole = read(formula, data, **options)
    assert first.layout.names == whole.layout.names
    assert first.layout.encode.learned == {}
    for field in ("X", "y", "weights"):
        assert_array_equal(
            np.concatenate([getattr(c, field) for c in chunks]), getattr(whole, field)
        )
    assert sum(chunk.n_dropped for chunk in chunks) == 5


def test_chunks_without_a_formula(data):
    layout = read(data[["x", "b"]], data.y, chunked=True).layout
    later = read_chunk(layout, data[["b", "x"]][:1], data.y[:1])
    assert_array_equal(later.X, [[data.x[0], data.b[0] == "v"]])
    with pytest.raises(ValueError, match="new level 'w'"):
        read_chunk(layout, {"x": [1], "b": ["w"]}, [1])
    with pytest.raises(ValueError, match="'x' is infinite"):
        read_chunk(layout, {"x": [np.inf], "b": ["u"]}, [1])


def test_what_was_learned_from_the_rows_is_known(data):
    formula = "center(y) ~ a + poly(x, 2) + poly(z, 2, raw=True) + I(k / k.max()) + lag(z) + log(x)"
    assert read(formula, data).layout.encode.learned == {
        "a": "levels",
        "poly(x, 2)": "state",
        "I(k / k.max())": "state",
        "center(y)": "state",
        "lag(z)": "rows",
    }
