"""Means and central moments that merge without cancellation (Pébay 2008)."""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._backend import Array
from ..engine.schedule import Fold

_SLICE = 2**18  # Numbers summarised at once on the host, so that temporaries stay small.


class CentralMoments(NamedTuple):
    """Of each element of an output, over the replicates in which it is not NaN."""

    used: Array
    centre: Array
    m2: Array
    """With `m3` and `m4`, sums of powers of the deviations from `centre`."""
    m3: Array
    m4: Array
    infinite: Array
    """The sum of the infinite values. The other fields take those as zeros."""

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.used > 0, self.centre + self.infinite, np.nan)

    @property
    def sd(self) -> np.ndarray:
        defined = (self.used > 1) & (self.infinite == 0)
        return np.sqrt(self.m2 / np.where(defined, self.used - 1, np.nan))

    @property
    def mcse(self) -> np.ndarray:
        """The Monte Carlo standard error of the mean."""
        return self.sd / np.sqrt(self.used)


@np.errstate(invalid="ignore", over="ignore")
def _of(values: Array, live: Array) -> CentralMoments:
    xp = values.__array_namespace__()
    values = values.astype(float)
    counts = live.reshape(-1, *[1] * (values.ndim - 1)) & ~xp.isnan(values)
    infinite = xp.isinf(values)
    used = counts.sum(axis=0, dtype=values.dtype)
    finite = xp.where(infinite, 0, values)

    def deviations(centre: Array) -> Array:
        return xp.where(counts, finite - centre, 0)

    centre = deviations(0).sum(axis=0) / xp.maximum(used, 1)
    centre += deviations(centre).sum(axis=0) / xp.maximum(used, 1)  # The first pass's rounding.
    d = deviations(centre)
    powers = d * d, d * d * d, (d * d) * (d * d), xp.where(counts & infinite, values, 0)
    return CentralMoments(used, centre, *(power.sum(axis=0) for power in powers))


@np.errstate(invalid="ignore", over="ignore")
def _merged(a: CentralMoments, b: CentralMoments) -> CentralMoments:
    used = a.used + b.used
    share_a, share_b = a.used / (used + (used == 0)), b.used / (used + (used == 0))
    gap = b.centre - a.centre

    def about(part: CentralMoments, shift: Array) -> tuple[Array, Array, Array]:
        """A part's sums of powers about the joint centre, which lies `shift` below its own."""
        n, m2, m3, m4 = part.used, part.m2, part.m3, part.m4
        return (
            m2 + shift * (shift * n),
            m3 + shift * (3 * m2 + shift * (shift * n)),
            m4 + shift * (4 * m3 + shift * (6 * m2 + shift * (shift * n))),
        )

    sums = zip(about(a, -share_b * gap), about(b, share_a * gap), strict=True)
    m2, m3, m4 = (x + y for x, y in sums)
    return CentralMoments(used, a.centre + share_b * gap, m2, m3, m4, a.infinite + b.infinite)


def _summarise(outputs: Any, live: Array) -> Any:
    return jax.tree.map(lambda values: _of(values, live), outputs)


def _merge(a: Any, b: Any) -> Any:
    return jax.tree.map(_merged, a, b, is_leaf=lambda node: isinstance(node, CentralMoments))


MOMENTS = Fold(_summarise, _merge)


def moments_of(draws: np.ndarray) -> CentralMoments:
    """The moments of `(reps, ...)` draws on the host."""
    rows = max(1, _SLICE // max(1, math.prod(draws.shape[1:])))
    slices = (draws[start : start + rows] for start in range(0, max(1, len(draws)), rows))
    return functools.reduce(_merged, (_of(part, np.ones(len(part), bool)) for part in slices))
