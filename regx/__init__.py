"""Multiple linear regression on NumPy, CuPy, JAX and PyTorch."""
