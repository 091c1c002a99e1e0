"""Choosing among predictors: stepwise searches and exact best subsets.

Start at `stepwise.py` or `subsets.py`. Both read their data with `candidates.py`, and return the
classes of `results.py`.
"""
