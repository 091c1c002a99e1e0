"""The array libraries under test, each behind one small interface."""

import importlib
import os
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pytest

from regx._backend import backend_of

ON_GPU = os.environ.get("REGX_TEST_DEVICE", "cpu") == "gpu"
NO_SKIPS = "REGX_TEST_NO_SKIPS" in os.environ
"""Whether a missing library or data folder fails the tests that need it."""
NAMES = ["numpy", "jax", "jit", "strict", "split", "torch", "cupy"]
"""On "jax", arrays on a CPU are read in place, as by default. On "split", the rows stay on a device
and the algebra runs on the host. On the others, the library itself does all of the algebra."""

# XLA's options on a CPU: each with its default, and a value that compiles four times as fast.
_OPTIONS = {
    "xla_backend_optimization_level": (3, 0),
    "xla_cpu_parallel_codegen_split_count": (32, 1),
    "xla_cpu_use_fusion_emitters": (True, False),
}
if jax.__version_info__ >= (0, 11):
    del _OPTIONS["xla_cpu_use_fusion_emitters"]
if ON_GPU:
    _OPTIONS.clear()
QUICK_XLA_FLAGS = " ".join(f"--{name}={quick}".lower() for name, (_, quick) in _OPTIONS.items())


def optimised_jit(function):
    """`jax.jit` as users have it, for tests of rounding. Optimised code rounds differently."""
    return jax.jit(function, compiler_options={name: both[0] for name, both in _OPTIONS.items()})


@dataclass(frozen=True)
class Library:
    """Makes arrays of one library, and calls functions on them as its users would."""

    name: str
    module: Any
    device: Any = None

    def asarray(self, values, dtype="float64"):
        host = np.array(values, dtype=dtype)
        if self.name == "numpy":
            host.flags.writeable = False  # Any write to an input fails.
            return host
        return self.module.asarray(host, device=self.device)

    def call(self, function, *arrays, quickly=True):
        """Return `function(*arrays)`, compiled on "jit". NumPy arguments move to this library.

        Only tests of rounding need XLA's optimised code, and ask for it with `quickly=False`.
        """
        arrays = [self.asarray(a, a.dtype) if isinstance(a, np.ndarray) else a for a in arrays]
        if self.name == "jit":
            function = (jax.jit if quickly else optimised_jit)(function)
        return function(*arrays)

    def to_numpy(self, array):
        """Bring a result to the host, after checking that it is on this library and device."""
        example = self.asarray(0.0)
        assert backend_of(array) is backend_of(example)
        assert array.device == example.device
        return backend_of(array).to_numpy(array)

    def assert_close(self, actual, expected, rtol=1e-10, atol=0.0, dtype="float64"):
        """Check library, device, dtype, shape and values."""
        np.testing.assert_allclose(
            self.to_numpy(actual), np.asarray(expected, dtype), rtol=rtol, atol=atol, strict=True
        )


def place_algebra(library, monkeypatch):
    """Make small test problems take the route that `NAMES` describes."""
    if library.name == "split":
        monkeypatch.setattr("regx._inputs.placement.MOST_FETCHED", 0)
    elif library.name in ("strict", "torch", "cupy"):
        monkeypatch.setattr(backend_of(library.asarray(0.0)), "most_host_columns", -1)
    return library


def load(name):
    """The library called `name`, or a skip where it cannot run. On a GPU, none may be missing."""
    need = importlib.import_module if ON_GPU or NO_SKIPS else pytest.importorskip
    if name == "numpy":
        return Library(name, np)
    if name in ("jax", "jit"):
        return Library(name, need("jax.numpy"))
    if name in ("strict", "split"):
        strict = need("array_api_strict")
        return Library(name, strict, strict.Device("device1"))
    if name == "torch":
        return Library(name, need("torch"), "cuda" if ON_GPU else "cpu")
    if not ON_GPU:
        pytest.skip("CuPy needs a GPU: run ci/gpu")
    return Library(name, need("array_api_compat.cupy"))
