"""Fixtures and settings shared by the tests and the docstring examples."""

import gc
import os
import shutil
import tempfile
from pathlib import Path

import hypothesis
import jax
import pytest

from regx.mc.engine import compilation
from tests import libraries

# These import PyTorch and Triton, which are optional, and have no examples.
collect_ignore = ["regx/_backend/on_torch", "regx/_backend/gpu/kernels.py"]

jax.config.update("jax_enable_x64", True)
# An empty XLA_FLAGS runs every test on the code that XLA gives users.
os.environ.setdefault("XLA_FLAGS", libraries.QUICK_XLA_FLAGS)
# The tests of the cache turn it on, each in a folder of its own.
os.environ["REGX_NO_CACHE"] = "1"
gc.set_threshold(100_000)  # Imports and traces make millions of objects, and few are garbage.
hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=40
)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Let all workers share what JAX compiles, in a folder that lasts for this run."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="regx-jax-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(autouse=True)
def _small_heap():
    """Hide what earlier tests left from the garbage collector, and from a study's search of it."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(params=libraries.NAMES)
def xp(request, monkeypatch):
    """Each array library in turn."""
    return libraries.place_algebra(libraries.load(request.param), monkeypatch)


@pytest.fixture(params=[name for name in libraries.NAMES if name != "jit"])
def eager(request, monkeypatch):
    """Each array library whose values can be read, so that it can warn and raise."""
    return libraries.place_algebra(libraries.load(request.param), monkeypatch)


@pytest.fixture
def uncopied(monkeypatch):
    """Fits treat small data as they do large, and keep a checksum in place of a copy."""
    monkeypatch.setattr("regx._sources.memory.MOST_COPIED", 0)


@pytest.fixture
def unoptimised(monkeypatch):
    """Studies compile as the rest does, for tests with much code and few replicates."""
    if os.environ["XLA_FLAGS"] == libraries.QUICK_XLA_FLAGS:
        monkeypatch.setitem(compilation._CPU_OPTIONS, "xla_backend_optimization_level", 0)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of NIST and textbook data that `REGX_DATA` names."""
    if "REGX_DATA" not in os.environ:
        (pytest.fail if libraries.NO_SKIPS else pytest.skip)("REGX_DATA is not set")
    return Path(os.environ["REGX_DATA"])
