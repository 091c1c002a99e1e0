"""Finding the columns of one solution among another's, without the rows.

Sums cannot prove that two columns are the same, but different data does not share them by chance.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backend import backend_of, tree_map
from .problem import Solution, epsilon, rounding


class Profile(NamedTuple):
    """The k predictors and then y. Without an intercept, their means are taken to be zero."""

    mean: np.ndarray
    """(..., k + 1)"""
    length: np.ndarray
    """(..., k + 1): about the mean, and per unit of weight if there is an intercept."""
    correlation: np.ndarray
    """(..., k + 1, k + 1)"""


@np.errstate(all="ignore")
def profile(solution: Solution) -> Profile:
    """What a solution says of its data, on the host."""
    origin, factor, fit, _ = tree_map(backend_of(solution).to_numpy, solution)
    *batch, p = fit.effects.shape
    triangle = np.zeros((*batch, p + 1, p + 1), fit.effects.dtype)
    triangle[..., :p, :p], triangle[..., :p, p] = factor.root, fit.effects
    triangle[..., p, p] = fit.residual
    mean = np.zeros_like(triangle[..., 0, int(solution.intercept) :])
    if solution.intercept:
        triangle = triangle / triangle[..., :1, :1]
        mean[..., :-1], mean[..., -1] = origin.x, origin.y
        mean, triangle = mean + triangle[..., 0, 1:], triangle[..., 1:, 1:]
    length = np.hypot.reduce(triangle, axis=-2)
    units = np.nan_to_num(triangle / length[..., None, :])
    return Profile(mean, length, units.mT @ units)


@np.errstate(all="ignore")
def find_columns(small: Profile, large: Profile) -> np.ndarray | None:
    """Where each predictor of `small` is in `large`, or None unless they and y all are."""
    # Half the digits separate rounding from a real difference.
    slack = epsilon(np, small.mean.dtype) ** 0.5
    batch = tuple(range(max(small.mean.ndim, large.mean.ndim) - 1))
    margin = (slack * small.length + rounding(small.mean) * abs(small.mean))[..., None]

    def near(a: np.ndarray, b: np.ndarray, margin: np.ndarray | float) -> np.ndarray:
        return (abs(a[..., None] - b[..., None, :]) <= margin).all(axis=batch)

    alike = near(small.mean, large.mean, margin) & near(small.length, large.length, margin)
    alike &= near(small.correlation[..., -1], large.correlation[..., -1], slack)
    if not (alike[-1, -1] and alike[:-1, :-1].any(axis=1).all()):
        return None
    places = np.append(alike[:-1].argmax(axis=1), alike.shape[1] - 1)
    among = large.correlation[..., places[:, None], places]
    return places[:-1] if (abs(among - small.correlation) <= slack).all() else None
