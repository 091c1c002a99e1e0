"""p-values adjusted for the number of tests."""

from __future__ import annotations

import math

import numpy as np

from .._backend import Array, backend_of, kernel


def _harmonic(n: int) -> float:
    """1 + 1/2 + ... + 1/n. Past 1,000 terms, the error of the expansion is below 1e-14."""
    if n <= 1000:
        return math.fsum(1 / i for i in range(1, n + 1))
    return math.log(n) + np.euler_gamma + 1 / (2 * n) - 1 / (12 * n * n)


@kernel
def adjusted(p: Array, *, method: str, n: int | None) -> Array:
    """(..., m): for each family along the last axis. A value that is no probability gives NaN."""
    backend = backend_of(p)
    xp, tested = backend.xp, (p >= 0) & (p <= 1)
    count = xp.astype(backend.count(tested), p.dtype)[..., None] if n is None else float(n)
    if method == "bonferroni":
        values = count * p
    else:
        key = xp.where(tested, p, xp.inf)
        order = xp.argsort(key, axis=-1, stable=False)
        rank = xp.arange(1, p.shape[-1] + 1, dtype=p.dtype, device=backend.device(p))
        factor = count / rank if method in ("BH", "BY") else xp.abs(count - rank) + 1
        if method == "BY" and n is None:
            factor = factor * xp.sum(xp.where(rank <= count, 1 / rank, 0.0), axis=-1, keepdims=True)
        elif method == "BY" and n is not None:
            factor = factor * _harmonic(n)
        scaled = factor * xp.take_along_axis(key, order, axis=-1)
        if method == "holm":
            scaled = -backend.cumulative_min(-scaled)
        else:
            scaled = xp.flip(backend.cumulative_min(xp.flip(scaled, axis=-1)), axis=-1)
        values = backend.unsort(scaled, order)
    return xp.where(tested, xp.minimum(values, backend.asarray(1.0, p)), xp.nan)
