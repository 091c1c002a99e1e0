"""NumPy."""

from .backend import NumPyBackend as NumPyBackend
