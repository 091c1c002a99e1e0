"""How one variable becomes columns of the design: as its numbers, or as a factor's contrasts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from .._backend import Array, backend_of
from .._inputs.columns import EVERY_ROW, Column, RowIndex, narrow, recode, size_of, to_float
from .._inputs.labels import to_factor
from .._inputs.spelling import listing
from .._inputs.text import refuse_disguised, refuse_ids
from .._inputs.tokens import R_CONTRASTS
from .._stored import stored
from .operators import as_number, find_level, ifelse, is_in, is_na, to_numbers


class LevelError(ValueError):
    """A factor has a level that the model lacks, or too few levels."""


@stored("Contrasts")
class Contrasts(NamedTuple):
    """The coding that a formula asks for, before the factor's levels are known."""

    scheme: Any = None
    """A name such as "Sum" or R's "sum", a matrix, or contrasts of patsy or formulaic."""
    args: tuple[Any, ...] = ()
    options: Mapping[str, Any] = {}
    how_many: int | None = None
    first: tuple[tuple[Any, bool], ...] = ()
    """For each `relevel`: its `ref`, and whether R could take that for a position."""
    never_full: bool = False

    def __call__(self, *args: Any, **options: Any) -> Contrasts:
        return self._replace(args=args, options=options)


def used_levels(column: Column, rows: RowIndex = EVERY_ROW) -> list[Any]:
    """The levels that occur in the chosen rows, in their order."""
    used = np.zeros(len(column.levels) + 1, dtype=bool)
    used[column.values[rows]] = True
    return [column.levels[j] for j in np.flatnonzero(used[:-1]).tolist()]


def factor(
    x: Column,
    levels: Any = None,
    labels: Any = None,
    exclude: Any = np.nan,
    ordered: bool = False,
    *,
    state: dict[str, Any],
) -> Column:
    """R's `factor`, except that a value which `levels` lacks is an error, and not missing."""
    if x.is_traced and x.kind == "number":
        return _traced_factor(x, levels, labels)
    column = to_factor(x, "The factor")
    if exclude is None and column.gaps() is not None:
        column = ifelse(is_na(column), "<NA>", column)
        column = _with_levels(column, sorted(column.levels, key=lambda level: level == "<NA>"))
    elif exclude is not None and exclude is not np.nan:
        column = column.without(is_in(column, exclude).values)
    if levels is None and labels is not None:
        levels = state.setdefault("levels", used_levels(column))
    if levels is not None:
        column = _with_levels(column, _listed(levels))._replace(declared=True)
    if labels is not None:
        names = _level_names(labels, len(column.levels))
        distinct = list(dict.fromkeys(names))
        column = column._replace(values=recode(column.values, names, distinct), levels=distinct)
    return column._replace(contrasts=Contrasts("poly")) if ordered else column


def _listed(values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    is_list = np.iterable(values) and type(values) is not str
    return list(dict.fromkeys(values)) if is_list else [values]


def _level_names(labels: Any, count: int) -> list[Any]:
    names = [f"{labels}{j + 1}" for j in range(count)] if isinstance(labels, str) else list(labels)
    if len(names) != count:
        raise ValueError(f"it has {len(names)} labels for {count} levels")
    return names


def _with_levels(column: Column, levels: list[Any]) -> Column:
    if column.is_traced:
        return _traced_factor(Column("number", column.values, known_gaps=column.known_gaps), levels)
    known = {level: j for j, level in enumerate(levels)}
    places = {v: known[v] if v in known else find_level(v, levels) for v in used_levels(column)}
    if unlisted := [level for level, place in places.items() if place is None]:
        raise ValueError(f"`levels` lacks {listing(unlisted)}")
    lookup = np.array([*(places.get(level, -1) for level in column.levels), -1])
    return column._replace(values=narrow(lookup, len(levels))[column.values], levels=levels)


def _traced_factor(x: Column, levels: Any, labels: Any = None) -> Column:
    """A factor whose codes are traced floats. A value that `levels` lacks gives NaN."""
    if levels is None:
        raise ValueError("the levels of a traced array are unknown; list them, as in levels=[0, 1]")
    levels, codes = _listed(levels), to_float(x.values) * np.nan
    names = levels if labels is None else _level_names(labels, len(levels))
    distinct, xp = list(dict.fromkeys(names)), backend_of(codes).xp
    for level, name in zip(levels, names, strict=True):
        codes = xp.where(x.values == as_number(level), distinct.index(name), codes)
    return Column("category", codes, distinct, declared=True, known_gaps=x.known_gaps)


def coded(
    x: Column, contrasts: Any = None, how_many: Any = None, *, levels: Any = None, **options: Any
) -> Column:
    """A factor with its contrasts: `C` in a formula. `options` go to the contrasts, as in R."""
    contrasts = options.pop("contr", options.pop("contrast", contrasts))
    if np.ndim(how_many):  # patsy's third argument.
        levels, how_many = how_many, None
    column = factor(x, levels, state={})
    if contrasts is None and how_many is None and not options:
        return column
    if isinstance(contrasts, str | None):
        contrasts = Contrasts((contrasts or "treatment").removeprefix("contr."))
    elif not isinstance(contrasts, Contrasts):
        contrasts = Contrasts(contrasts)
    if options:  # R gives the number of levels first.
        contrasts = contrasts(*([None] if contrasts.scheme in R_CONTRASTS else []), **options)
    first = column.contrasts.first if column.contrasts else ()
    return column._replace(contrasts=contrasts._replace(how_many=how_many, first=first))


def relevel(x: Column, ref: Any) -> Column:
    """A factor whose first level is `ref`."""
    column = factor(x, state={})
    earlier = column.contrasts.first if column.contrasts else ()
    return column._replace(contrasts=Contrasts(first=(*earlier, (ref, x.is_coded))))


def dummy(x: Column) -> Column:
    """A factor that has its contrasts in every term, and never a column for each level."""
    column = factor(x, state={})
    return column._replace(contrasts=(x.contrasts or Contrasts())._replace(never_full=True))


@stored("NumericCoding")
class NumericCoding(NamedTuple):
    """A number in each row, or `basis` of them."""

    name: str
    basis: int | None = None

    def width(self, full: bool) -> int:
        return 1 if self.basis is None else self.basis

    def labels(self, full: bool) -> list[str]:
        if self.basis is None:
            return [self.name]
        return [f"{self.name}[{j + 1}]" for j in range(self.basis)]

    def prepare(self, column: Column, rows: RowIndex) -> Array:
        values = to_numbers(column, self.name)
        if (width := 1 if values.ndim == 1 else values.shape[1]) == self.width(True):
            return values
        if column.gaps() is not None and column.gaps().all():  # type: ignore[union-attr]
            return np.full((values.shape[0], self.width(True)), np.nan)
        raise ValueError(f"{self.name} has {width} columns, but had {self.width(True)} at first.")

    def column(self, values: Array, j: int, full: bool) -> Array:
        return values if values.ndim == 1 else values[:, j]


@stored("FactorCoding")
class FactorCoding(NamedTuple):
    """Levels, coded by a dummy each if `full`, and otherwise by contrasts."""

    name: str
    levels: tuple[Any, ...]
    declared: bool
    contrasts: np.ndarray | None = None
    """(levels, columns). None means a dummy for each level but the first."""
    contrast_labels: tuple[str, ...] = ()
    never_full: bool = False

    def width(self, full: bool) -> int:
        if full or self.contrasts is None:
            return len(self.levels) - (not full)
        return self.contrasts.shape[1]

    def labels(self, full: bool) -> list[str]:
        if full:
            return [f"{self.name}[{level}]" for level in self.levels]
        if self.contrasts is None:
            return [f"{self.name}[T.{level}]" for level in self.levels[1:]]
        return list(self.contrast_labels)

    def prepare(self, column: Column, rows: RowIndex) -> Array:
        """Each row's position among the levels. Those of the chosen rows must all be known."""
        if column.is_traced and column.kind == "number":
            return _traced_factor(column, self.levels).values
        column = to_factor(column, self.name)
        if tuple(column.levels) == self.levels:
            return column.values
        if column.is_traced:
            places = [column.levels.index(level) for level in self.levels]
            return _traced_factor(column, places).values
        known = set(self.levels)
        if unseen := [level for level in used_levels(column, rows) if level not in known]:
            raise LevelError(
                f"{self.name!r} has the new level {listing(unseen)}, for which the model has no "
                f"coefficient. Its levels are {listing(self.levels)}."
            )
        return recode(column.values, column.levels, self.levels)

    def column(self, codes: Array, j: int, full: bool) -> Array:
        if type(codes) is not np.ndarray:
            codes, entries = to_float(codes), self.matrix(full)[:, j].tolist()
            return sum(((codes == code) * v for code, v in enumerate(entries) if v), 0 * codes)
        if full or self.contrasts is None:
            return codes == j + (not full)
        return self.contrasts[:, j][codes]

    def matrix(self, full: bool) -> np.ndarray:
        """(levels, columns): the row of the design for each level."""
        if full or self.contrasts is None:
            return np.eye(len(self.levels))[:, int(not full) :]
        return self.contrasts


Coding = NumericCoding | FactorCoding


def find_factor(name: str, column: Column, rows: RowIndex, *, keep_levels: bool) -> FactorCoding:
    """The factor with the levels of the chosen rows, or with all that are declared."""
    labels = to_factor(column, name)
    # As in R, a boolean that is always true keeps its column, which is then aliased.
    keep = column.kind == "boolean" or (keep_levels and labels.declared) or labels.is_traced
    levels = list(labels.levels) if keep else used_levels(labels, rows)
    if column.kind == "text":
        refuse_disguised(column, name)
        refuse_ids(name, levels, size_of(rows, len(column.values)))
    if len(levels) < 2:
        raise LevelError(
            f"The factor {name!r} needs two levels or more, but the complete rows have "
            f"{'only ' + listing(levels) if levels else 'none'}. "
            + ("Declare its categories." if keep_levels else "Leave it out of the model.")
        )
    order = list(labels.levels)
    for ref, may_be_position in column.contrasts.first if column.contrasts else ():
        order.insert(0, order.pop(_reference(name, ref, order, may_be_position)))
        if order[0] not in levels:
            raise LevelError(f"The baseline of {name}, {order[0]!r}, is in no complete row.")
        levels.insert(0, levels.pop(levels.index(order[0])))
    never_full = bool(column.contrasts and column.contrasts.never_full)
    return FactorCoding(name, tuple(levels), labels.declared, never_full=never_full)


def _reference(name: str, ref: Any, levels: list[Any], may_be_position: bool) -> int:
    """Where the `ref` of `relevel` is. In R, a number is a position from 1."""
    found = find_level(ref, levels)
    if may_be_position and type(ref) is int and 0 < ref <= len(levels):
        if found not in (None, ref - 1):
            raise ValueError(
                f"In {name}, {ref} could be the level {ref} or, as in R, level number {ref}, which "
                f"is {levels[ref - 1]!r}. Write the level in quotes, as in ref='{ref}'."
            )
        return ref - 1
    if found is None:
        raise LevelError(f"{name} has no level {ref!r}. Its levels are {listing(levels)}.")
    return found


def with_contrasts(coding: FactorCoding, contrasts: Contrasts) -> FactorCoding:
    """The factor with the contrasts that the formula gives it."""
    if contrasts.scheme is None:
        return coding
    levels = list(coding.levels)
    try:
        matrix, suffixes = _contrast_matrix(contrasts, levels)
        if matrix.shape[0] != len(levels):
            raise ValueError(f"their matrix has {matrix.shape[0]} rows")
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"The contrasts of {coding.name} do not suit its levels, {listing(levels)}: {error}"
        ) from None
    labels = tuple(coding.name + suffix for suffix in suffixes[: contrasts.how_many])
    return coding._replace(contrasts=matrix[:, : len(labels)], contrast_labels=labels)


def _contrast_matrix(contrasts: Contrasts, levels: list[Any]) -> tuple[np.ndarray, list[str]]:
    """The matrix, and what follows the factor's name in the name of each column."""
    scheme, args, options = contrasts[:3]
    scheme = scheme(*args, **options) if isinstance(scheme, type) else scheme
    if hasattr(scheme, "code_without_intercept"):
        scheme = scheme.code_without_intercept(levels)
    if hasattr(scheme, "column_suffixes"):
        return np.asarray(scheme.matrix, float), list(scheme.column_suffixes)
    from formulaic.transforms import contrasts as library

    order = levels
    if isinstance(scheme, str):
        scheme, order = _named_contrasts(library, scheme, list(args), dict(options), levels)
    elif not isinstance(scheme, library.Contrasts):
        scheme = library.CustomContrasts(scheme)
    matrix = scheme.get_coding_matrix(order).to_numpy(float)
    form, fields = scheme.get_factor_format(order), scheme.get_coding_column_names(order)
    matrix = matrix if order is levels else matrix[[order.index(level) for level in levels]]
    return matrix, [form.format(name="", field=field) for field in fields]


def _named_contrasts(
    library: Any, name: str, args: list[Any], options: dict[str, Any], levels: list[Any]
) -> tuple[Any, list[Any]]:
    """formulaic's contrasts for a name, and the levels in the order in which it must get them."""
    first = options.pop("n", args[0] if args else "none")
    # R's functions take the levels, or their number, before their options.
    counts = np.ndim(first) or first is None or (type(first) is int and first == len(levels))
    are_scores = name == "poly" and np.ndim(first) and not args[1:] and list(first) != levels
    from_r = name in R_CONTRASTS and counts and not are_scores
    args = args[1:] if from_r else args
    if from_r and not options.pop("contrasts", True):
        raise ValueError("for a column for each level, leave out the intercept")

    def position(level: Any) -> int:
        if type(level) is int and from_r:
            return range(len(levels)).index(level - 1)
        if (found := find_level(level, levels)) is None and type(level) is not int:
            raise ValueError(f"it has no level {level!r}")
        return range(len(levels))[level] if found is None else found  # As patsy counts.

    if name in ("Treatment", "treatment", "Sum"):
        chosen = [*args, *(options.pop(k) for k in ("reference", "base", "omit") if k in options)]
        if len(chosen) > 1 or options:
            raise ValueError(f"{name} takes one level")
        if name != "Sum":
            return library.TreatmentContrasts(levels[position(*chosen) if chosen else 0]), levels
        last = position(*chosen) if chosen else len(levels) - 1
        return library.SumContrasts(), [*levels[:last], *levels[last + 1 :], levels[last]]
    scheme = getattr(library.ContrastsRegistry, name if name == "SAS" else name.lower(), None)
    if scheme is None or (name in ("helmert", "sum") and args):
        raise ValueError(f"{name}({', '.join(map(repr, args))}) is not known for that many levels")
    return scheme(*args, **options), levels
