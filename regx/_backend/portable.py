"""The primitives that the array API standard lacks, written in the standard."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .records import Array

T = TypeVar("T")


class Backend:
    """Primitives for any conforming library. A subclass overrides what its library does better."""

    def __init__(self, xp: Any) -> None:
        self.xp = xp

    def run(self, function: Callable[..., T], args: tuple[Any, ...], options: dict[str, Any]) -> T:
        """Call a `kernel`."""
        with np.errstate(all="ignore"):
            return function(*args, **options)

    def device(self, array: Array) -> Any:
        """What to pass as `device=` to create an array that can meet this one."""
        return array.device

    def asarray(self, values: Any, like: Array, dtype: Any = None) -> Array:
        """Numbers or an array of this library, with the device and by default the dtype of `like`."""
        return self.xp.asarray(values, dtype=dtype or like.dtype, device=self.device(like))

    def readable(self, array: Array) -> bool:
        """Whether the array has values now, as opposed to being traced."""
        return True

    def to_numpy(self, array: Array) -> np.ndarray:
        """Bring a readable array to the host."""
        return np.from_dlpack(array, device="cpu")

    def loop(self, count: Any, step: Callable[[Any, T], T], state: T) -> T:
        """Replace `state` by `step(i, state)` for i from 0 to `count` - 1. Both may be traced."""
        for i in range(int(count)):
            state = step(i, state)
        return state

    def while_any(self, live: Callable[[T], Array], step: Callable[[T], T], state: T) -> T:
        """Step while `live(state)` has a true element. `step` must leave the others as they are."""
        while self.xp.any(live(state)):
            state = step(state)
        return state

    def with_derivative(
        self, function: Callable[..., T], smooth: Callable[..., T], *args: Any
    ) -> T:
        """Return `result = function(*args)`, differentiated as `smooth(result, *args)` is.

        `function` may loop, branch and round, since it is never differentiated. `smooth` runs
        only when a derivative is wanted, and sees `result` as a constant.
        """
        return function(*args)
