"""Checks, names and terms; frames and formulas to arrays."""
