"""What the columns of a design mean: their names, their terms, and how new data becomes them."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._stored import stored

INTERCEPT = "Intercept"


@stored("Term")
class Term(NamedTuple):
    """Columns that enter or leave a model together, such as the dummies of one factor."""

    name: str
    columns: tuple[int, ...]
    """Positions among the k predictors; the intercept is not counted."""
    factors: frozenset[str]
    """The variables multiplied in the term. It contains each term whose factors are a subset."""


@stored("Layout")
class Layout(NamedTuple):
    """The meaning of a design's k predictor columns. It is hashable and pickles."""

    names: tuple[str, ...]
    intercept: bool
    formula_terms: tuple[Term, ...] | None = None
    responses: tuple[str, ...] = ()
    """The names of the responses, where they have any."""
    formula: str | None = None
    encode: Any = None
    """Turns a frame of m new rows into (m, k) predictors, with NaN in rows that lack a value."""
    effects: tuple[str, ...] = ()
    """The names of the absorbed effects."""
    n_endog: int = 0
    """How many of the predictors are endogenous. They come last."""
    instruments: tuple[str, ...] = ()
    """The names of the excluded instruments."""
    offset_vector: bool = False
    """Whether an offset was given as numbers, so that new rows must be given theirs too."""
    levels: tuple[Any, ...] = ()
    """For each of `effects`, its `Levels`."""

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms in model order. Without a formula, each column is one."""
        if self.formula_terms is not None:
            return self.formula_terms
        return tuple(Term(name, (j,), frozenset([name])) for j, name in enumerate(self.names))

    @property
    def coefficients(self) -> tuple[str, ...]:
        """The names of the p coefficients."""
        return (INTERCEPT, *self.names) if self.intercept else self.names
