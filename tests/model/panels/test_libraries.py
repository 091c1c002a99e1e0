"""Absorbed effects and instruments on each array library, in batches and in a trial."""
