"""The rule for stopping at a requested Monte Carlo standard error."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from .outcome import Outcome

Precision: TypeAlias = float | Mapping[str, float]

_FIRST_LOOK = 1000  # Enough for a standard error that can itself be trusted.
_UNSEEN = 3  # An event never seen in n trials has a probability under 3/n, with 95% confidence.


def targets(precision: Precision | None, names: list[str]) -> dict[str, float]:
    """The largest acceptable standard error, for each output that has one."""
    if precision is None:
        return {}
    wanted: Any = precision if isinstance(precision, Mapping) else dict.fromkeys(names, precision)
    valid = all(isinstance(value, Real) and float(value) > 0 for value in wanted.values())
    if not (wanted and valid and set(wanted) <= set(names)):
        raise ValueError(
            f"precision must be a positive number, or a dict of them for some of {names}; "
            f"got {precision!r}"
        )
    return dict(wanted)


def looks(done: int, most: int) -> Iterator[int]:
    """The counts from `done` on at which to look: fixed ones, a quarter apart, and then `most`.

    They depend on nothing else, so a study stops at one count however it is chunked or resumed.
    """
    count = _FIRST_LOOK
    while count < most:
        if count >= done:
            yield count
        count += math.ceil(count / 4)
    yield most


def unmet(outcome: Outcome, targets: Mapping[str, float]) -> list[str]:
    """The outputs whose means are not yet known well enough."""

    def met(name: str) -> bool:
        moments = outcome.moments(name)
        # A rate that has been 0 or 1 throughout has a standard error of 0, and proves nothing.
        unseen = (moments.m2 == 0) & np.isin(moments.centre, (0, 1))
        doubt = unseen * math.sqrt(_UNSEEN) / np.maximum(moments.used, 1)
        return bool(np.all(moments.mcse + doubt <= targets[name]))

    return [name for name in targets if not met(name)]
