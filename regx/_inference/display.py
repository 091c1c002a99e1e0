"""How the result of a test prints."""

from __future__ import annotations

from typing import Any

from .._backend import backend_of


def one_line(result: Any) -> str:
    """A record's fields, with single numbers written plainly."""

    def shown(value: Any) -> str:
        if getattr(value, "shape", None) != () or not backend_of(value).readable(value):
            return repr(value)
        number = backend_of(value).to_numpy(value).item()
        return f"{number:.5g}" if isinstance(number, float) else str(number)

    fields = ", ".join(f"{name}={shown(value)}" for name, value in vars(result).items())
    return f"{type(result).__name__}({fields})"
