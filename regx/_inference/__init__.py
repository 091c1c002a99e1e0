"""Statistics, as plain functions of a solution and arrays."""
