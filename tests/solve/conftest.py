"""The solver is also tested with its compiled kernels, which small problems would not load."""

import pytest

from regx._backend.on_numpy import loading
from tests import calls, libraries
from tests.problems import K, N


class Sparing(libraries.Library):
    """XLA's optimised code is tested on the plain fit of the usual shape, in every tier."""

    def call(self, function, *arrays):
        usual = function is calls.plain and [a.shape for a in arrays] == [(N, K), (N,)]
        return super().call(function, *arrays, quickly=not usual)


@pytest.fixture(params=[*libraries.NAMES, "numba"])
def xp(request, monkeypatch):
    compiled = request.param == "numba"
    monkeypatch.setattr(loading, "LEAST", 0 if compiled else float("inf"))
    monkeypatch.setattr(loading, "LARGE", 0)
    library = libraries.load("numpy" if compiled else request.param)
    return libraries.place_algebra(Sparing(**vars(library)), monkeypatch)
