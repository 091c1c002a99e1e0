"""Pickles that survive a rename.

A pickle names only `regx._restore`. Each stored class has a label and a version, which stay as
they are when the class moves or is renamed. When its fields change, its version goes up, and an
upgrade turns the old fields into the new ones.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")
State = dict[str, Any]
Upgrade = Callable[[State], State]

_classes: dict[str, tuple[Any, Sequence[Upgrade]]] = {}

before_restoring: list[Callable[[], object]] = []
"""What must be set up first, since opening a pickle may be a process's first use of regx."""


def _state(instance: Any) -> State:
    if isinstance(instance, tuple):
        return instance._asdict()  # type: ignore[attr-defined]
    if dataclasses.is_dataclass(instance):
        return {field.name: getattr(instance, field.name) for field in dataclasses.fields(instance)}
    return dict(instance.__getstate__() or {})


def stored(label: str, *upgrades: Upgrade) -> Callable[[type[T]], type[T]]:
    """Let a class pickle as its fields, under a `label` that must never change.

    The version is 1 plus the number of `upgrades`, each of which takes the fields of one version
    to those of the next. A new field with a default needs none. A class that is neither a named
    tuple nor a dataclass stores its `__getstate__()`, and may define `__setstate__`.
    """

    def register(cls: type[T]) -> type[T]:
        _classes[label] = cls, upgrades
        cls.__reduce__ = lambda self: (_restore, (label, 1 + len(upgrades), _state(self)))  # type: ignore[method-assign]
        return cls

    return register


def _restore(label: str, version: int, state: State) -> Any:
    for prepare in before_restoring:
        prepare()
    cls, upgrades = _classes.get(label, (None, ()))
    if cls is None or version > 1 + len(upgrades):
        raise ValueError(
            f"This pickle was written by a newer regx (it holds {label!r}, version {version}). "
            "Upgrade regx to open it."
        )
    for upgrade in upgrades[version - 1 :]:
        state = upgrade(state)
    if issubclass(cls, tuple) or dataclasses.is_dataclass(cls):
        return cls(**state)
    instance = cls.__new__(cls)
    getattr(instance, "__setstate__", vars(instance).update)(state)
    return instance


_restore.__module__ = "regx"
