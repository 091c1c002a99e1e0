"""The paths of R's step() and the subsets of leaps, on textbook data."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import regx

MODELS = json.loads((Path(__file__).parents[1] / "reference" / "selection.json").read_text())


@pytest.fixture(params=MODELS, ids=lambda model: model["formula"][:24])
def case(request, data_dir):
    model = request.param
    return model, pd.read_csv(data_dir / "textbook" / f"{model['data']}.csv").dropna()


def unordered(term):
    return set(term.split(":"))


def test_paths(case):
    model, data = case
    for r in model["paths"]:
        options = {name: r[name] for name in ("direction", "start", "criterion")}
        sel = regx.stepwise(model["formula"], data, weights=model.get("weights"), **options)
        expected = [({"+": "add", "-": "drop"}[s[0]], unordered(s[2:])) for s in r["steps"]]
        assert [(step.action, unordered(step.term)) for step in sel.path] == expected
        np.testing.assert_allclose(sel.path.ss_residual, r["sse"], rtol=1e-11)
        last = [sel.path.start, *sel.path.criterion][-1]
        np.testing.assert_allclose([last, getattr(sel.fit, r["criterion"])], r["value"], rtol=1e-12)
        np.testing.assert_allclose(np.sort(sel.fit.coef), sorted(r["coef"].values()), rtol=1e-9)
        np.testing.assert_allclose(sel.fit.predict(data[:3]).mean, r["fitted"], rtol=1e-10)
        np.testing.assert_allclose(sel.fit.fitted[:3], r["fitted"], rtol=1e-10)


@pytest.mark.parametrize("model", MODELS[:4], ids=lambda model: model["data"])
def test_subsets(model, data_dir):
    data = pd.read_csv(data_dir / "textbook" / f"{model['data']}.csv").dropna()
    response, terms = model["formula"].split(" ~ ")
    # leaps takes each dummy as a candidate of its own.
    columns = [pd.get_dummies(data[[term]], drop_first=True) for term in terms.split(" + ")]
    best = regx.best_subsets(pd.concat(columns, axis=1).to_numpy(float), data[response].to_numpy())
    r = model["subsets"]
    assert ["".join(str(int(flag)) for flag in mask) for mask in best.masks] == r["masks"]
    np.testing.assert_allclose(best.ss_residual, r["sse"], rtol=1e-11)
    for name, pick in (("cp", np.argmin), ("r2_adj", np.argmax)):
        np.testing.assert_allclose(getattr(best, name), r[name], rtol=1e-10)
        np.testing.assert_array_equal(best.select(name).mask, best.masks[pick(r[name])])
