"""A pickle names one function of regx, and the fields that it holds stay readable."""

import dataclasses
import io
import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import regx
from regx import _stored
from tests.reference.analyst import GENERATED, MODELS, close

RELEASED = json.loads(Path(__file__).with_name("stored_fields.json").read_text())
"""For each label, the version and the fields that released pickles hold. Only ever add to it."""


def results():
    data, formula = GENERATED.assign(t=np.arange(48), g=np.arange(48) % 6), "y ~ x + z + v"
    fit = regx.ols("y ~ poly(x, 2) + bs(z, df=4) + C(a, Sum) * b + offset(v)", data, cov="HC3")
    return [
        regx.ols(formula, data),
        *(fit, fit.without_rows(), fit.with_cov("CR2", cluster=data.g), fit.with_cov("HAC")),
        *(fit.anova(2), fit.influence(), fit.predict(data), fit.jarque_bera()),
        regx.ols("y ~ lag(x) + scale(z) | g + b", data, cluster="g", missing="drop"),
        regx.iv("y ~ v + [total ~ z]", data),
        regx.ols(formula, data, by="b"),
        regx.rolling(formula, data, window=20),
        regx.scan(data[["x", "z"]], data.y),
        regx.stepwise("y ~ x + z + a", data),
        regx.best_subsets(formula, data),
        regx.Accumulator("y ~ log(x) + a").update(data),
    ]


class Recorder(pickle.Unpickler):
    """Notes the names from regx, and the fields of each label."""

    def __init__(self, data):
        super().__init__(io.BytesIO(data))
        self.names, self.fields = set(), {}

    def find_class(self, module, name):
        if not module.startswith("regx"):
            return super().find_class(module, name)
        self.names.add(f"{module}.{name}")

        def restore(label, version, state):
            self.fields[label] = list(state)
            return regx._restore(label, version, state)

        return restore


@pytest.fixture(scope="module")
def pickled():
    with pytest.warns(regx.RegxWarning, match="dropped"):
        return pickle.dumps(results())


def present_fields(pickled):
    (recorder := Recorder(pickled)).load()
    found = {}
    for label, (cls, upgrades) in _stored._classes.items():
        own = [f.name for f in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else None
        fields = own or getattr(cls, "_fields", None) or recorder.fields.get(label, [])
        found[label] = [1 + len(upgrades), list(fields)]
    return found


def test_a_pickle_names_only_the_stable_function(pickled):
    (recorder := Recorder(pickled)).load()
    assert recorder.names == {"regx._restore"}


def test_no_field_changes_without_an_upgrade(pickled):
    present = present_fields(pickled)
    assert present.keys() == RELEASED.keys()
    for label, (version, fields) in RELEASED.items():
        assert present[label][0] > version or set(fields) <= set(present[label][1]), label


def test_plain_pickle_opens_them_in_a_new_process(pickled):
    code = "import pickle, sys; print(*pickle.load(sys.stdin.buffer)[0].std_err)"
    printed = subprocess.check_output([sys.executable, "-c", code], input=pickled)
    close(
        list(map(float, printed.split())), MODELS["numeric"]["plain"]["cov"]["classical"]["std_err"]
    )


def test_upgrades_and_later_versions(monkeypatch):
    monkeypatch.setattr(_stored, "_classes", {})

    @_stored.stored("Point", lambda old: {"y": old["x"]})
    @dataclasses.dataclass
    class Point:
        y: int

    assert regx._restore("Point", 1, {"x": 3}) == pickle.loads(pickle.dumps(Point(3))) == Point(3)
    with pytest.raises(ValueError, match="newer regx"):
        regx._restore("Point", 3, {})
