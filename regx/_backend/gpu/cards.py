"""A GPU as one array library sees it, and whether Triton's kernels can run on it."""

from __future__ import annotations

import dataclasses
import importlib.util
from typing import Any

_SUITED = ((8, 0), (9, 0))
"""The A100's and the H100's. For most others, Triton has no float64 matrix instructions."""


@dataclasses.dataclass(eq=False)
class Card:
    """There is one for each library and device, which remembers what has been tried on it."""

    device: Any
    """The library's own name for it."""
    name: str
    capability: tuple[int, int] | None
    """CUDA's compute capability. None for a card of another maker."""
    multiprocessors: int
    memory: int
    """In bytes."""
    obstacle: str | None = dataclasses.field(init=False)
    """Why the kernels do not run here, or None if they may."""
    checked: set[Any] = dataclasses.field(default_factory=set)
    """The forms of the kernels that have given the right answer to a small problem."""
    constants: dict[str, Any] = dataclasses.field(default_factory=dict)
    """Arrays that are copied to the card once."""

    def __post_init__(self) -> None:
        self.obstacle = None
        if self.capability not in _SUITED:
            self.obstacle = "the kernels need CUDA compute capability 8.0 or 9.0"
        elif importlib.util.find_spec("triton") is None:
            self.obstacle = "Triton is not installed"
