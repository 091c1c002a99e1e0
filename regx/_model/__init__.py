"""The public fitting functions and their results."""
