"""`verify`: exact theory, a simulation of it, and the report that compares the two."""
