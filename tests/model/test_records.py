"""A fit with a formula and a robust covariance pickles, and is a pytree."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import regx
from tests.reference.analyst import GENERATED, MODELS, close, numeric_arrays

R = MODELS["numeric"]["plain"]
FORMULA = "y ~ center(x) + z + v"


def test_pickling():
    fit = pickle.loads(pickle.dumps(regx.ols(FORMULA, GENERATED, cov="HC3")))
    close(fit.std_err[1:], R["cov"]["HC3"]["std_err"][1:])
    close(fit.predict(GENERATED[:3]).std_err, R["cov"]["HC3"]["mean_std_err"])
    assert fit.cov == "HC3"
    assert fit.row_labels.equals(GENERATED.index)
    for table in (fit.anova(2), fit.influence()):
        assert pickle.loads(pickle.dumps(table)).to_frame().equals(table.to_frame())


def test_fits_of_one_model_pass_through_one_compiled_function():
    traces = []

    @jax.jit
    def analyse(fit):
        traces.append(fit.names)
        return fit.with_cov("HC3"), fit.influence(), fit.anova(1)

    for data in (GENERATED.assign(y=GENERATED.total**2), GENERATED.copy()):
        robust, influence, table = analyse(regx.ols(FORMULA, data, xp=jnp))
    assert len(traces) == 1
    close(robust.predict(GENERATED[:3]).std_err, R["cov"]["HC3"]["mean_std_err"])
    close(influence.to_frame().dffits[:3], R["dffits"][:3])
    close(table.to_frame().sum_sq, R["anova"][0]["sum_sq"])


def test_statistics_of_the_rows_refuse_overwritten_data(uncopied):
    X, y = numeric_arrays()
    fit, robust = regx.ols(X, y), regx.ols(X, y, cov="HC3")
    X[:] = np.roll(X, 1, axis=0)
    close(robust.std_err, R["cov"]["HC3"]["std_err"])
    for call in (fit.influence, fit.breusch_pagan, lambda: fit.press, lambda: fit.with_cov("HC0")):
        with pytest.raises(RuntimeError, match="changed after the fit"):
            call()
