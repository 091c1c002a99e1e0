"""When a progress bar is shown."""

from __future__ import annotations

from typing import Any

from .._inputs.arrays import choice

QUIET_SECONDS = 2
"""Work that ends sooner shows no progress unless it is asked to."""


def bar_options(progress: bool | None) -> dict[str, Any]:
    """tqdm's options for the argument `progress`. By default, only a terminal shows a bar."""
    choice(progress, "progress", (None, True, False))
    if progress is None:
        return {"disable": None, "delay": QUIET_SECONDS}
    return {"disable": not progress}
