"""Means and central moments that merge without cancellation (Pébay 2008)."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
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
    """The moments along the last axis, of the replicates that are `live`."""
    xp = values.__array_namespace__()
    values = values.astype(float)
    counts, infinite = live & ~xp.isnan(values), xp.isinf(values)
    used = counts.sum(axis=-1, dtype=values.dtype)
    finite = xp.where(infinite, 0, values)

    def deviations(centre: Array) -> Array:
        return xp.where(counts, finite - centre[..., None], 0)

    centre = xp.zeros_like(used)
    for _ in range(2):  # The second pass corrects the rounding of the first.
        centre += deviations(centre).sum(axis=-1) / xp.maximum(used, 1)
    d = deviations(centre)
    powers = d * d, d * d * d, (d * d) * (d * d), xp.where(counts & infinite, values, 0)
    return CentralMoments(used, centre, *(power.sum(axis=-1) for power in powers))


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


def _summarise(outputs: Any, live: Array) -> CentralMoments:
    """The elements of all outputs go in one array. Code for each output is slow to compile."""
    rows = [x.reshape(len(x), math.prod(x.shape[1:])).T for x in jax.tree.leaves(outputs)]
    return _of(jnp.concatenate(rows, dtype=float), live[None])


MOMENTS = Fold(_summarise, _merged)


def with_block(
    earlier: Mapping[str, CentralMoments], block: CentralMoments
) -> dict[str, CentralMoments]:
    """The moments of each output, after adding a block that `MOMENTS` has summarised."""
    merged, stop = {}, 0
    for name, moments in earlier.items():
        start, stop = stop, stop + moments.used.size
        own = CentralMoments(*(field[start:stop].reshape(moments.used.shape) for field in block))
        merged[name] = _merged(moments, own)
    return merged


def moments_of(draws: np.ndarray) -> CentralMoments:
    """The moments of `(reps, ...)` draws on the host."""
    rows = max(1, _SLICE // max(1, math.prod(draws.shape[1:])))
    slices = (draws[start : start + rows] for start in range(0, max(1, len(draws)), rows))
    return functools.reduce(_merged, (_of(np.moveaxis(x, 0, -1), True) for x in slices))
