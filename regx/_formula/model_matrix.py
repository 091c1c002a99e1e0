"""The model matrix: how each term is coded, the names of its columns, and their values."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from .._backend import Array, backend_of
from .._inputs.arrays import MOST_COLUMNS
from .._inputs.columns import RowIndex, first_device_array, floats_like, size_of, take
from .._inputs.layout import Term
from .._stored import stored
from .contrasts import Coding, FactorCoding, NumericCoding, find_factor, with_contrasts
from .model_frame import ModelFrame
from .parse import Product, variables_of

# A fit holds the design and at most one working copy of it, and a few k × k matrices.
_COPIES, _SQUARES = 2, 4
# Bytes that any machine can spare, so that small fits need not ask the system.
_ALWAYS_FREE = 2**27


@stored("TermPart")
class TermPart(NamedTuple):
    """One variable in one term."""

    variable: int
    full: bool
    """Whether a factor has a column for each level, rather than contrasts."""


Block = tuple[TermPart, ...]


def plan(
    terms: Sequence[Sequence[int]], codings: Sequence[Coding], intercept: bool
) -> tuple[Block, ...]:
    """Choose each factor's coding in each term by R's rule.

    A factor gets contrasts where the rest of the term lies within an earlier term. Without an
    intercept, the first factor gets a column for each level.
    """
    blocks = []
    earlier: list[set[int]] = [set()]
    lacks_constant = not intercept
    for term in terms:
        parts = []
        for variable in term:
            full = False
            if isinstance(coding := codings[variable], FactorCoding) and not coding.never_full:
                rest = set(term) - {variable}
                full = lacks_constant or not any(rest <= other for other in earlier)
                lacks_constant = False
            parts.append(TermPart(variable, full))
        blocks.append(tuple(parts))
        earlier.append(set(term))
    return tuple(blocks)


def width(block: Block, codings: Sequence[Coding]) -> int:
    return math.prod(codings[variable].width(full) for variable, full in block)


def describe(
    blocks: Sequence[Block], codings: Sequence[Coding]
) -> tuple[tuple[str, ...], tuple[Term, ...]]:
    """The names of the columns, and the terms that they belong to."""
    names: list[str] = []
    terms = []
    for block in blocks:
        start = len(names)
        labels = [codings[variable].labels(full) for variable, full in block]
        names += map(":".join, _combinations(labels))
        factors = [codings[variable].name for variable, _ in block]
        terms.append(Term(":".join(factors), tuple(range(start, len(names))), frozenset(factors)))
    return tuple(names), tuple(terms)


def fill(
    blocks: Sequence[Block],
    codings: Sequence[Coding],
    values: Sequence[Array],
    rows: RowIndex,
    count: int,
    dtype: np.dtype,
) -> Array:
    """The (n, k) design of the chosen rows among `count`, written once, a column at a time."""
    size = size_of(rows, count)
    refuse_oversized(blocks, codings, size, dtype)

    def products() -> Iterator[list[Array]]:
        for block in blocks:
            parts = [(codings[v], take(values[v], rows), full) for v, full in block]
            for choice in _combinations([range(c.width(full)) for c, _, full in parts]):
                yield [c.column(x, j, full) for (c, x, full), j in zip(parts, choice, strict=True)]

    if blocks and (like := first_device_array(values)) is not None:
        columns = [math.prod(floats_like(v, like, dtype) for v in parts) for parts in products()]
        return backend_of(like).xp.stack(columns, axis=1)
    design = np.empty((sum(width(block, codings) for block in blocks), size), dtype)
    with np.errstate(all="ignore"):
        for target, (first, *others) in zip(design, products(), strict=True):
            target[...] = first
            for other in others:
                target *= other
    return design.T


def refuse_oversized(
    blocks: Sequence[Block], codings: Sequence[Coding], rows: int, dtype: np.dtype
) -> None:
    """Raise, naming the widest term, if the fit would need too many columns or too much memory."""
    widths = [width(block, codings) for block in blocks]
    columns = sum(widths)
    needed = (_COPIES * rows + _SQUARES * min(rows, columns)) * columns * dtype.itemsize
    size = (
        f"A design of {rows:,} rows and {columns:,} columns needs {needed / 1e9:,.1f} GB of memory"
    )
    if sum(count for count in widths if count > 1) > MOST_COLUMNS:
        limit = f"a fit takes at most {MOST_COLUMNS:,} columns."
    elif needed > _ALWAYS_FREE and needed > (free := _free_memory()):
        limit = f"{free / 1e9:,.1f} GB are free. ols_stream can fit it in chunks."
    else:
        return
    widest = ":".join(codings[part.variable].name for part in blocks[int(np.argmax(widths))])
    cause = (
        f" The term {widest!r} alone has {max(widths):,} columns: leave it out if it is an ID, "
        "merge its levels, or absorb it, as in 'y ~ x | firm'."
    )
    raise ValueError(f"{size}, and {limit}{cause if max(widths) > 1 else ''}")


def _free_memory() -> int:
    import psutil

    return psutil.virtual_memory().available


def _combinations(options: Sequence[Sequence]) -> Iterator[tuple]:
    """Every choice of one from each, the first varying fastest, as in R."""
    return (choice[::-1] for choice in itertools.product(*reversed(options)))


def learn_codings(
    terms: Sequence[Product],
    intercept: bool,
    frame: ModelFrame,
    dtype: np.dtype,
    *,
    keep_levels: bool,
    plain: bool = False,
) -> tuple[tuple[Coding, ...], tuple[Block, ...]]:
    """How each variable of the terms is coded, given its values, and the blocks of the terms.

    In a formula a boolean is a factor, as in R. In a `plain` X it is a column of 0 and 1.
    """
    variables = variables_of(terms)
    codings: list[Coding] = []
    for variable in variables:
        column = frame.values[variable]
        if column.is_coded or (column.kind == "boolean" and not plain):
            codings.append(find_factor(variable.name, column, frame.rows, keep_levels=keep_levels))
        else:
            codings.append(NumericCoding(variable.name, *column.values.shape[1:]))
    position = {variable: j for j, variable in enumerate(variables)}
    blocks = plan([[position[variable] for variable in term] for term in terms], codings, intercept)
    # Before any matrix of contrasts or list of names, which for an ID are themselves too large.
    refuse_oversized(blocks, codings, size_of(frame.rows, frame.total), dtype)
    for j, (coding, variable) in enumerate(zip(codings, variables, strict=True)):
        if isinstance(coding, FactorCoding) and (contrasts := frame.values[variable].contrasts):
            codings[j] = with_contrasts(coding, contrasts)
    return tuple(codings), blocks
