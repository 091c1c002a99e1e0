"""The devices that each array library sees, and the version of the passes that runs on each."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from . import passes
from .dispatch import backend_of
from .gpu.backend import LEAST_FUSED, cause
from .gpu.launch import MOST_COLUMNS
from .on_numpy import loading
from .records import Array
from .rows import Rows


class Route(NamedTuple):
    """How one library's arrays on one device are read."""

    library: str
    device: str
    version: str
    """"Numba", "Triton" or "portable"; or empty if the library cannot be used."""
    reason: str


def _on_cupy(cupy: Any, values: np.ndarray) -> Iterator[tuple[str, Array]]:
    for index in range(cupy.cuda.runtime.getDeviceCount()):
        with cupy.cuda.Device(index):
            array = cupy.asarray(values)
        yield f"cuda:{index}", array


def _on_torch(torch: Any, values: np.ndarray) -> Iterator[tuple[str, Array]]:
    names = ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    for name in names + ["mps"] * torch.backends.mps.is_available():
        yield name, torch.from_numpy(values).to(name)


def _on_jax(jax: Any, values: np.ndarray) -> Iterator[tuple[str, Array]]:
    for device in jax.local_devices():
        yield f"{device.platform}:{device.id}", jax.device_put(values, device)


_DEVICES: dict[str, Callable[[Any, np.ndarray], Iterator[tuple[str, Array]]]] = {
    "numpy": lambda _, values: iter([("cpu", values)]),
    "jax": _on_jax,
    "torch": _on_torch,
    "cupy": _on_cupy,
}


def _route(library: str, device: str, X: Array) -> Route:
    backend: Any = backend_of(X)
    if library == "numpy" or backend.on_host(X):
        if not loading.numba_runs():
            return Route(library, device, "portable", "Numba is switched off or cannot be loaded")
        return Route(library, device, "Numba", "for large or repeated work; otherwise portable")
    if (card := backend.card(X)) is None:
        return Route(library, device, "portable", "the kernels need a CUDA GPU")
    # Only a launch shows whether Triton can compile for this card.
    backend.to_host(passes.shift_and_products(Rows(X, X[:, 0]), None, intercept=True))
    device = f"{device} ({card.name})"
    if card.obstacle:
        return Route(library, device, "portable", card.obstacle)
    return Route(library, device, "Triton", f"for up to {MOST_COLUMNS} columns; otherwise portable")


def routes() -> Iterator[Route]:
    """Try a small pass on every device of every library that is installed."""
    values = np.ones((LEAST_FUSED // 4, 4), np.float32)
    for library, devices in _DEVICES.items():
        try:
            for device, X in devices(importlib.import_module(library), values):
                yield _route(library, device, X)
        except Exception as error:  # A broken driver is what the reader is looking for.
            absent = isinstance(error, ModuleNotFoundError) and error.name == library
            yield Route(library, "", "", "not installed" if absent else cause(error))
