"""Least squares as linear algebra, with no statistics."""
