"""The solver is also tested with its compiled kernels, which small problems would not load."""

import pytest

from regx._backend.on_numpy import loading
from tests import libraries


@pytest.fixture(params=[*libraries.NAMES, "numba"])
def xp(request, monkeypatch):
    compiled = request.param == "numba"
    monkeypatch.setattr(loading, "LEAST", 0 if compiled else float("inf"))
    monkeypatch.setattr(loading, "LARGE", 0)
    library = libraries.load("numpy" if compiled else request.param)
    return libraries.place_algebra(library, monkeypatch)
