"""Loops that Numba compiles. Importing one takes time, so `loading.worthwhile` decides first."""
