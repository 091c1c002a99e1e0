import jax
import pytest

from regx.mc.engine import compilation

_USUAL_LEVEL = compilation._CPU_OPTIONS["xla_backend_optimization_level"]


@pytest.fixture
def optimised(unoptimised, monkeypatch):
    """The usual options again, for a test with many replicates in a file that is unoptimised."""
    monkeypatch.setitem(compilation._CPU_OPTIONS, "xla_backend_optimization_level", _USUAL_LEVEL)


@pytest.fixture
def compilations():
    """The names of the functions that XLA compiles during a test, as a list that grows."""
    names = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def pyplot():
    """Matplotlib with no display, and with no figures left open afterwards."""
    pyplot = pytest.importorskip("matplotlib.pyplot")
    pyplot.switch_backend("agg")
    yield pyplot
    pyplot.close("all")
