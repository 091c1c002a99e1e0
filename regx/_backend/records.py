"""Immutable records of arrays, and maps over them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias, TypeVar, dataclass_transform

Array: TypeAlias = Any
"""An array of any supported library. The standard defines no type for it."""

T = TypeVar("T")

_records: list[type] = []
_registrars: list[Callable[[type], object]] = []


def static(**options: Any) -> Any:
    """Mark a field of a record as hashable metadata, which JAX does not trace."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(static,))
def record(cls: type[T]) -> type[T]:
    """Make a frozen dataclass that is also a JAX pytree, without importing JAX.

    A record's constructor must do no arithmetic: JAX rebuilds records around placeholders.
    A record with no static fields and no public face can be a plain `NamedTuple` instead.
    """
    cls = dataclasses.dataclass(frozen=True, eq=False, repr=cls.__repr__ is object.__repr__)(cls)
    _records.append(cls)
    for register in _registrars:
        register(cls)
    return cls


def register_records(register: Callable[[type], object]) -> None:
    """Pass every record class, present and future, to `register`."""
    _registrars.append(register)
    for cls in _records:
        register(cls)


def tree_map(function: Callable[..., Any], tree: T, *others: Any) -> T:
    """Apply `function` to corresponding leaves of nested tuples. None stays None."""
    if tree is None:
        return tree
    if not isinstance(tree, tuple):
        return function(tree, *others)
    if others:
        parts = [tree_map(function, *nodes) for nodes in zip(tree, *others, strict=True)]
    else:  # This takes half the time.
        parts = [tree_map(function, node) for node in tree]
    return getattr(tree, "_make", tuple)(parts)  # type: ignore[return-value]


def first_leaf(tree: Any) -> Any:
    """The leftmost leaf of nested tuples."""
    while isinstance(tree, tuple):
        tree = tree[0]
    return tree


def leaves(tree: Any) -> Iterator[Any]:
    """Yield the leaves of nested tuples, from the left."""
    if isinstance(tree, tuple):
        for node in tree:
            if isinstance(node, tuple):
                yield from leaves(node)
            elif node is not None:  # A generator for each leaf would double the time.
                yield node
    elif tree is not None:
        yield tree


def map_arrays(function: Callable[[Array], Array], tree: T) -> T:
    """`tree_map` for one tree that may hold records too. Their static fields stay as they are."""
    if not dataclasses.is_dataclass(tree):
        nested = isinstance(tree, tuple)
        return tree_map(functools.partial(map_arrays, function) if nested else function, tree)
    names = [field.name for field in dataclasses.fields(tree) if not field.metadata]
    changes = {name: map_arrays(function, getattr(tree, name)) for name in names}
    return dataclasses.replace(tree, **changes)  # type: ignore[type-var]
