"""Name the GPU that each library sees, and fail if one sees none: `python -m benchmarks.cards`."""

import importlib
import sys

CARDS = {
    "cupy": lambda cupy: cupy.cuda.runtime.getDeviceProperties(0)["name"].decode(),
    "jax": lambda jax: jax.devices("gpu")[0].device_kind,
    "torch": lambda torch: torch.cuda.get_device_name(),
}


def card(library):
    """The library's version and GPU, or None."""
    try:
        module = importlib.import_module(library)
        return f"{library} {module.__version__} on {CARDS[library](module)}"
    except (ImportError, RuntimeError, AssertionError):  # PyTorch's CPU build asserts.
        return None


if __name__ == "__main__":
    found = {library: card(library) for library in CARDS}
    if missing := [library for library, name in found.items() if name is None]:
        sys.exit(f"No CUDA GPU was found by: {', '.join(missing)}.")
    print("; ".join(found.values()))
