"""Frames and formulas to arrays: parse, evaluate, make the model frame, then the model matrix."""
