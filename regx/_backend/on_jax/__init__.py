"""JAX, eager or under jit, vmap and grad."""

from .backend import JaxBackend as JaxBackend
