"""The models of analyst.R, with R's results."""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import regx

_STORED = json.loads(Path(__file__).with_suffix(".json").read_text())
MODELS = _STORED["models"]
GENERATED = pd.DataFrame(_STORED["generated"])
CASES = [(name, w) for name in MODELS for w in ("plain", "weighted", "zeros") if w in MODELS[name]]
COVARIANCES = ["classical", "HC0", "HC1", "HC2", "HC3", "HC4", "cluster", "newey_west"]


def weights(weighting, n):
    i = np.arange(n)
    w = 0.5 + i * 7 % 5
    return {"plain": None, "weighted": w, "zeros": w * (i % 11 != 3)}[weighting]


def options(cov, n):
    """What goes with `cov` in R's results."""
    return {"cluster": {"cluster": np.arange(n) % 17}, "newey_west": {"lags": 3}}.get(cov, {})


def load(name, weighting, request):
    """A model's fit, its data, and R's results."""
    model, data = MODELS[name], GENERATED
    if model["data"] != "generated":
        path = request.getfixturevalue("data_dir") / "textbook" / f"{model['data']}.csv"
        data = pd.read_csv(path, na_values="?").dropna()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Aliased", regx.RegxWarning)
        fit = regx.ols(model["formula"], data, weights=weights(weighting, len(data)))
    return fit, data, model[weighting]


def numeric_arrays():
    """X and y of the model "numeric"."""
    return GENERATED[["x", "z", "v"]].to_numpy(copy=True), GENERATED["y"].to_numpy(copy=True)


def close(actual, expected, rtol=1e-9, atol=0.0):
    np.testing.assert_allclose(actual, np.asarray(expected, float), rtol=rtol, atol=atol)
