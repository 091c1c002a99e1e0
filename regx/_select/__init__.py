"""Choosing among predictors: stepwise searches and exact best subsets."""
