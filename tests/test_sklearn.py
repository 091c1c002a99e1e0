"""The estimators against scikit-learn's own checks and its `LinearRegression`."""

import numpy as np
import pandas as pd
import pytest
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

import regx
from regx.sklearn import LinearRegression, Stepwise


@pytest.mark.filterwarnings("ignore:No features were selected")
@pytest.mark.parametrize("estimator", [LinearRegression(), Stepwise()], ids=repr)
def test_estimator_checks(estimator):
    # Only the check that needs SciPy's array API switch may skip itself.
    statuses = [result["status"] for result in check_estimator(estimator, on_skip=None)]
    assert statuses.count("passed") >= max(len(statuses) - 1, 40)


@pytest.mark.parametrize("seed", range(16))
def test_coefficients_are_those_of_least_norm(seed):
    rng = np.random.default_rng(seed)
    n, intercept = (5, 40)[seed % 2], seed % 4 < 2
    X = rng.normal(size=(n, 8)) + 3
    if seed % 3:
        X[:, 2], X[:, 4], X[:, 7] = X[:, 0] - 2 * X[:, 1], 0, 5
    y, w = rng.normal(size=(n, 2) if seed < 8 else n), rng.random(n)
    ours = LinearRegression(fit_intercept=intercept).fit(X, y, w)
    x_mean, y_mean = (np.average(a, 0, w) * intercept for a in (X, y))
    root = np.sqrt(w)
    coef = (np.linalg.pinv((X - x_mean) * root[:, None], rcond=1e-10) * root @ (y - y_mean)).T
    np.testing.assert_allclose(ours.coef_, coef, atol=1e-10, strict=True)
    np.testing.assert_allclose(ours.intercept_, y_mean - coef @ x_mean, atol=1e-9, strict=True)


def test_full_one_hot_columns_in_cross_validation():
    """The level "z" has one row, so one fold has not seen it."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"g": [*rng.choice([*"abc"], 59), "z"], "h": rng.choice([*"uv"], 60)})
    y = (frame.g == "a") * 3.0 + rng.normal(size=60)

    def predictions(estimator, sparse):
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=sparse)
        return cross_val_predict(make_pipeline(encoder, estimator), frame, y, cv=KFold(4))

    expected = predictions(linear_model.Ridge(alpha=1e-8, solver="svd"), False)
    np.testing.assert_allclose(predictions(LinearRegression(), True), expected, atol=1e-6)
    for direction in ("forward", "backward"):
        found = predictions(Stepwise(direction=direction), True)
        assert np.mean((found - y) ** 2) < np.mean((expected - y) ** 2) * 1.2


def test_the_whole_fit_is_kept_with_the_names_of_a_frame():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(200, 4)), columns=[*"abcd"])
    y = 2 * X.b - X.d + rng.normal(size=200)
    fit = LinearRegression().fit(X, y).fit_
    assert fit.names == ("Intercept", *"abcd")
    np.testing.assert_allclose(fit.std_err, regx.ols(X, y).std_err, equal_nan=False)
    model = GridSearchCV(Stepwise(keep="a"), {"max_terms": [1, 2, 3]}).fit(X, y).best_estimator_
    assert model.selection_.terms == (*model.get_feature_names_out(),) == ("a", "b", "d")
    reference = linear_model.LinearRegression().fit(X[[*"abd"]], y)
    np.testing.assert_allclose(model.coef_, np.insert(reference.coef_, 2, 0))
    np.testing.assert_allclose(model.predict(X), model.fit_.predict(X).mean)


def test_a_column_of_ones_called_intercept():
    X = pd.DataFrame({"Intercept": 1.0, "x": [1.0, 2, 3, 4]})
    model = LinearRegression().fit(X, [3, 5, 7, 9.0])
    np.testing.assert_allclose([model.intercept_, *model.coef_], [1, 0, 2], atol=1e-12)


def test_stepwise_with_many_more_columns_than_rows():
    X = np.random.default_rng(0).normal(size=(40, 3000))
    model = Stepwise(max_terms=2).fit(X, 5 * X[:, 7] - 3 * X[:, 2500])
    np.testing.assert_allclose(model.coef_[[7, 2500]], [5, -3])
