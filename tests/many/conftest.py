import pytest


def _use_kernels_from(size, monkeypatch):
    for name in ("LEAST", "LARGE"):
        monkeypatch.setattr(f"regx._backend.on_numpy.loading.{name}", size)


@pytest.fixture(autouse=True)
def _portable(monkeypatch):
    """Compiling a kernel for every dtype would take longer than all these tests."""
    _use_kernels_from(2**62, monkeypatch)


@pytest.fixture(params=["numpy", "numba"])
def route(request, monkeypatch):
    """The portable passes, and then the compiled ones."""
    _use_kernels_from(0 if request.param == "numba" else 2**62, monkeypatch)
