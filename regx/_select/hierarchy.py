"""The hierarchy of terms: which columns move together, which terms need which, and which stay."""

from __future__ import annotations

import numbers
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of
from .._inputs.layout import Layout
from .._inputs.term_names import find_term
from .._report.table import listing
from .._stored import stored
from .indexing import take


@stored("Hierarchy")
class Hierarchy(NamedTuple):
    """The rules on T terms. It is hashable, so compiled searches are cached by it."""

    total: int
    groups: tuple[tuple[int, ...], ...] | None
    """The columns of each term, or None if every term is one column and needs no other."""
    needs: tuple[tuple[int, int], ...]
    """Pairs of an interaction and a term that it contains."""
    keep: tuple[int, ...]

    @property
    def columns(self) -> tuple[tuple[int, ...], ...]:
        """The columns of each term."""
        return self.groups or tuple((j,) for j in range(self.total))

    @property
    def kept(self) -> np.ndarray:
        """(T,): the terms that are in every model."""
        flags = np.zeros(self.total, bool)
        flags[list(self.keep)] = True
        return flags

    @property
    def contains(self) -> np.ndarray:
        """(T, T): true where the row's term needs the column's."""
        matrix = np.zeros((self.total, self.total), bool)
        for pair in self.needs:
            matrix[pair] = True
        return matrix

    def to_columns(self, terms: Array) -> Array:
        """Values (..., T) for the terms, repeated for their columns (..., k)."""
        if self.groups is None:
            return terms
        owner = {j: term for term, group in enumerate(self.groups) for j in group}
        return take(terms, [owner[j] for j in range(len(owner))])

    def movable(self, mask: Array) -> Array:
        """(..., T): the terms whose move from the model `mask` leaves no interaction alone."""
        backend = backend_of(mask)
        xp, contains = backend.xp, backend.asarray(self.contains, mask)
        lacking = xp.any(contains & ~mask[..., None, :], axis=-1)
        needed = xp.any(contains & mask[..., None], axis=-2)
        return ~xp.where(mask, needed, lacking)


def term_names(layout: Layout) -> tuple[str, ...]:
    """The names of the terms, without making a `Term` of each column of a wide array."""
    return layout.names if layout.formula_terms is None else tuple(t.name for t in layout.terms)


def _positions(keep: Any, names: tuple[str, ...]) -> set[int]:
    """The terms that `keep` gives by name, by position or as a mask."""
    items = keep.tolist() if hasattr(keep, "tolist") else keep
    items = list(items) if hasattr(items, "__iter__") and not isinstance(items, str) else [items]
    if len(items) == len(names) and all(isinstance(item, bool | np.bool_) for item in items):
        return set(np.flatnonzero(items).tolist())

    def position(item: Any) -> int:
        if isinstance(item, str) and (found := find_term(item, names)) is not None:
            return found
        whole = isinstance(item, numbers.Integral) and not isinstance(item, bool)
        if whole and -len(names) <= item < len(names):
            return int(item) % len(names)
        raise ValueError(
            f"`keep` must give terms by name, by position from 0, or as {len(names)} booleans; "
            f"received {item!r}. The terms are {listing(names)}."
        )

    return set(map(position, items))


def hierarchy_of(layout: Layout, keep: Any) -> Hierarchy:
    """The rules of a layout. Keeping an interaction keeps the terms that it contains."""
    terms = layout.formula_terms or ()
    needs = tuple(
        (i, j)
        for i, outer in enumerate(terms)
        if len(outer.factors) > 1
        for j, inner in enumerate(terms)
        if inner.factors < outer.factors
    )
    groups = tuple(term.columns for term in terms)
    plain = not needs and all(group == (j,) for j, group in enumerate(groups))
    if not (names := term_names(layout)):
        raise ValueError("There are no terms to choose from: `X` has no columns.")
    kept = set() if keep is None else _positions(keep, names)
    kept |= {inner for outer, inner in needs if outer in kept}
    return Hierarchy(len(names), None if plain else groups, needs, tuple(sorted(kept)))


def size_limit(max_terms: Any, hierarchy: Hierarchy) -> int:
    """The most terms that a model may have."""
    if max_terms is None:
        return hierarchy.total
    least = len(hierarchy.keep)
    whole = isinstance(max_terms, numbers.Integral) and not isinstance(max_terms, bool)
    if not whole or max_terms < least:
        reason = f", since it counts the {least} terms that `keep` forces in" if least else ""
        raise ValueError(
            f"`max_terms` must be a whole number of at least {least}{reason}; "
            f"received {max_terms!r}."
        )
    return min(int(max_terms), hierarchy.total)
