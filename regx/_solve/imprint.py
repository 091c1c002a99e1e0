"""Telling from their totals whether rows that are read again are those that were fitted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from .._backend import kernel, tree_map
from .totals import Totals, offsets

_HALF_DIGITS = 2.0**-26


class Imprint(NamedTuple):
    """A few numbers for each column, which change if the rows do, but not with their order."""

    values: np.ndarray
    slack: np.ndarray


@kernel
def imprint(totals: Totals) -> Imprint:
    """The total weight, and each column's mean, deviation and covariation with y."""
    (xx, xy, yy), scales, (offset, spread) = totals.rounded, totals.scales, offsets(totals)

    def with_y(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        both = np.empty_like(xy)
        both[..., :-1], both[..., -1] = x, y
        return both

    with_response = np.nan_to_num(xy[..., 1:] / np.sqrt(yy * xx[..., 0, 0])[..., None]) * scales.x
    mean, deviation = with_y(*tree_map(np.add, totals.origin, offset)[:2]), with_y(*spread[:2])
    weight = np.sqrt(xx[..., 0, 0]) * scales.weight
    # Data that is computed again may be rounded differently. Half the digits allow for that.
    slack = _HALF_DIGITS * deviation + _HALF_DIGITS**2 * 16 * abs(mean)
    return Imprint(
        np.stack([mean, deviation, with_y(with_response, weight)]),
        np.stack([slack, slack, with_y(slack[..., :-1], _HALF_DIGITS * weight)]),
    )


def matches(a: Imprint, b: Imprint) -> bool:
    """Whether two imprints are of the same rows."""
    return a.values.shape == b.values.shape and bool((abs(a.values - b.values) <= b.slack).all())
