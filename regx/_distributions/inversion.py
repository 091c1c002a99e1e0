"""F quantiles, by Halley's method on the log of the smaller tail against log f.

In those coordinates the tail is concave and nearly straight far out, so a fixed number of steps
from a rough start suffices, and the quantile itself may lie beyond the range of the dtype.
"""

from __future__ import annotations

from .._backend import Array, backend_of, namespace
from .density import fold, log_drop, log_peak
from .fraction import near_side

# By bits of precision: the steps that bring any quantile, for df from 0.1 up, to its last digits.
_STEPS = {64: 4, 32: 3}


def _start(log_target: Array, upper: Array, a: Array, b: Array) -> Array:
    """A first log f: that of the normal approximation, plus the skew of a gamma distribution."""
    xp = namespace(log_target)
    # Roughly half the square of the normal quantile: 0.43 = 2 - π/2 gives the slope at the median.
    depth = xp.abs(log_target + xp.log(4 - 4 * xp.exp(log_target)))
    depth = depth - xp.log1p(0.43 * depth) / 2
    distance = xp.log1p(xp.sqrt(2 * depth * (1 / a + 1 / b)) + depth / xp.where(upper, b, a))
    return xp.where(upper, distance, -distance)


def log_quantile(tail: Array, a: Array, b: Array, *, is_t: bool) -> Array:
    """The log of the f with this upper tail, for `tail` strictly between 0 and 1."""
    backend = backend_of(tail)
    xp = backend.xp
    upper = tail <= 0.5
    log_target = xp.log(xp.minimum(tail, 1 - tail))
    peak = log_peak(a, b)

    def improve(_: Array, log_f: Array) -> Array:
        f, lost = fold(log_f, a, b)
        side = near_side(f, a, b, is_t=is_t)
        log_near = peak - lost + side.drop + xp.log(side.ratio)
        log_tail = xp.where(side.upper == upper, log_near, xp.log1p(-xp.exp(log_near)))
        drop = side.drop if is_t else log_drop(f, a, b)
        hazard = xp.exp(peak - lost + drop - log_tail)
        slope = xp.where(upper, -hazard, hazard)
        newton = (log_target - log_tail) / slope
        bend = a * ((1 - f) / (a / b + f)) - slope
        # Far from the root the curvature is no guide, so it may at most halve or double the step.
        return log_f + newton / xp.clip(1 + newton * bend / 2, 0.5, 2.0)

    return backend.loop(_STEPS[xp.finfo(tail.dtype).bits], improve, _start(log_target, upper, a, b))
