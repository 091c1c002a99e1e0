"""Simulation studies: scenarios, their results and files, and the measures of performance."""
