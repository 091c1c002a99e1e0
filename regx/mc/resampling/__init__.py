"""Bootstraps and permutation tests of a fit. Start at `bootstraps.py`, then `schemes.py`."""
