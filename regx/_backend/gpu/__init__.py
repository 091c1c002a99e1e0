"""What CuPy, PyTorch and JAX share on a GPU: Triton's kernels, and the passes that they serve."""

from .backend import GpuBackend as GpuBackend
from .cards import Card as Card
