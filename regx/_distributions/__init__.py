"""Tails and quantiles of t, F and χ², on the device."""
