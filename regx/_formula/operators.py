"""Arithmetic, comparisons and logic on columns of any array library, with R's missing values."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._backend import Array, backend_of
from .._inputs.columns import (
    Column,
    TracedColumn,
    first_device_array,
    floats_like,
    gaps_of,
    is_device_array,
    long_integers,
    narrow,
    recode,
    to_column,
    to_float,
    union,
)
from .._inputs.frames import float_type
from .._inputs.spelling import listing
from .._inputs.text import refuse_disguised

COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
STEPS = (*COMPARISONS, np.floor, np.ceil, np.trunc, np.rint, np.sign, np.floor_divide, np.remainder)
"""Functions with jumps. Their arguments stay float32, in which 0.2 is still the user's 0.2."""

_KEEP_INTEGERS = (
    *(np.add, np.subtract, np.multiply, np.floor_divide, np.remainder),
    *(np.negative, np.positive, np.absolute, np.minimum, np.maximum),
)
_AND, _OR = (np.logical_and, np.bitwise_and), (np.logical_or, np.bitwise_or)
_NOT = (np.logical_not, np.invert)
_STANDARD_NAMES = {"power": "pow", "absolute": "abs", "rint": "round", "fabs": "abs"}


def is_numeric(value: Any) -> bool:
    """Whether `value` is a column of numbers or booleans, or one number."""
    if isinstance(value, Column):
        return value.kind in ("number", "boolean")
    return isinstance(value, Real | np.bool_) or (is_device_array(value) and value.ndim == 0)


def to_numbers(column: Column, name: str) -> Array:
    """The values of a column that must not be a factor."""
    if column.is_coded:
        refuse_disguised(column, name)
        content = "text" if column.kind == "text" else "categories"
        raise ValueError(
            f"{name!r} must hold numbers, but holds {content}: {listing(column.levels, 3)}. "
            "Convert it to numbers."
        )
    return column.values


def host_floats(values: Array) -> np.ndarray:
    """Values for a function that only NumPy or pandas computes."""
    on_host = Column("number", values).on_host().values
    if on_host is not values and backend_of(values).is_tracked(values):
        raise TracedColumn("gradients cannot pass through it")
    return on_host


def together(arrays: Sequence[Any]) -> list[Any]:
    """Arrays and numbers in one library, with vectors as columns if any is a matrix."""
    if any(getattr(a, "ndim", 0) == 2 for a in arrays):
        arrays = [a[:, None] if getattr(a, "ndim", 0) == 1 else a for a in arrays]
    if (like := first_device_array(arrays)) is None:
        return list(arrays)
    own = float_type([to_float(like).dtype])
    return [
        a if is_device_array(a) else floats_like(a, like, float if np.ndim(a) else own)
        for a in arrays
    ]


def _integers(value: Any) -> Any:
    """An operand as exact integers, with 1 in its gaps, or None if it is not such."""
    if not isinstance(value, Column):
        return int(value) if isinstance(value, Integral) else None
    if value.original is not None and value.original.dtype.kind in "iu":
        return value.original.to_numpy(value.original.dtype.numpy_dtype, na_value=1)
    if value.original is not None and value.kind == "number":
        return value.original.to_numpy(object, na_value=1)
    is_whole = type(value.values) is np.ndarray and value.values.dtype.kind in "iu"
    return long_integers(value.values) if is_whole else None


def _floats(value: Any, wide: bool) -> Any:
    if isinstance(value, Column):
        if not is_numeric(value):
            raise ValueError("it needs numbers, but a column holds text, categories or times")
        return to_float(value.values, wide=wide)
    # A Python float takes the precision of the column beside it.
    return to_float(value) if is_device_array(value) else float(value)


def _is_half(values: Array) -> bool:
    return type(values) is np.ndarray and values.dtype == np.float16


def _call(function: np.ufunc, arrays: Sequence[Any]) -> Array:
    arrays = together(arrays)
    if not is_device_array(first := arrays[0]):
        return function(*arrays)
    backend, name = backend_of(first), function.__name__
    if own := getattr(backend.xp, _STANDARD_NAMES.get(name, name), None):
        return own(*arrays)
    return backend.asarray(function(*map(host_floats, arrays)), first)


def _result(kind: Any, values: Array, operands: Sequence[Any]) -> Any:
    if not any(isinstance(operand, Column) for operand in operands):
        return values
    return Column(kind, values, known_gaps=gaps_of(operands) if is_device_array(values) else None)


def elementwise(function: np.ufunc, *operands: Any, wide: bool = True) -> Any:
    """A NumPy function of numeric columns and numbers. With `wide`, float32 becomes float64."""
    if function in _AND + _OR + _NOT:
        return _logic(function, operands)
    if function in COMPARISONS:
        return _compare(function, operands)
    # Arithmetic in float16 would overflow at 65,504.
    wide = wide or any(isinstance(v, Column) and _is_half(v.values) for v in operands)
    values = _call(function, [_floats(v, wide and function not in STEPS) for v in operands])
    if function in _KEEP_INTEGERS and type(values) is np.ndarray:
        whole = list(map(_integers, operands))
        if all(v is not None for v in whole) and _fits(values, whole, gaps := gaps_of(operands)):
            return to_column(function(*whole), "the result").without(gaps)
    return _result("boolean" if "bool" in str(values.dtype) else "number", values, operands)


def _fits(floats: np.ndarray, whole: list[Any], gaps: np.ndarray | None) -> bool:
    """Whether an operation on integers, which gave these `floats`, neither overflows nor fails."""
    floats = floats if gaps is None else floats[~gaps]
    kinds = {v.dtype.kind for v in whole if isinstance(v, np.ndarray)}
    low, high = floats.min(initial=0), floats.max(initial=0)
    if "u" in kinds:
        return kinds == {"u"} and 0 <= low <= high < 2**64 and all(np.all(v >= 0) for v in whole)
    if "O" in kinds:
        return bool(np.isfinite(high - low))
    constants = [value for value in whole if isinstance(value, int)]
    return all(abs(number) < 2**63 for number in (low, high, *constants))


def _compare(function: np.ufunc, operands: Sequence[Any]) -> Any:
    whole = list(map(_integers, operands))
    if all(v is not None for v in whole):
        return Column("boolean", function(*whole).astype(bool)).without(gaps_of(operands))
    arrays = together([_floats(v, False) for v in operands])
    values = _call(function, arrays)
    unknown = (arrays[0] != arrays[0]) | (arrays[1] != arrays[1])
    if is_device_array(values):
        backend = backend_of(values)
        values = backend.xp.where(unknown, np.nan, backend.cast(values, arrays[0].dtype))
    elif np.any(unknown):
        values = np.where(unknown, np.nan, values)
    return _result("boolean", values, operands)


def _truth(value: Any) -> Any:
    """1, 0, or NaN if it is not known."""
    is_boolean = isinstance(value, Column) and value.kind == "boolean"
    return value if is_boolean else _compare(np.not_equal, (value, 0.0))


def _logic(function: np.ufunc, operands: Sequence[Any]) -> Any:
    """FALSE & NA is FALSE, and TRUE | NA is TRUE."""
    truths = list(map(_truth, operands))
    if function in _NOT:
        return _compare(np.equal, (truths[0], 0.0))
    a, b = together([_floats(v, False) for v in truths])
    decisive = float(function in _OR)
    xp = backend_of(a).xp if is_device_array(a) else np
    values = xp.where((a == decisive) | (b == decisive), decisive, (a + b) / 2)
    return _result("boolean", values, truths)


def is_na(x: Any) -> Any:
    """Whether each value is missing."""
    if not isinstance(x, Column):
        return x is None or x != x
    if is_device_array(x.values):
        return Column("boolean", x.values != x.values)
    gaps = x.gaps()
    return Column("boolean", np.zeros(len(x.values), bool) if gaps is None else gaps)


def find_level(value: Any, levels: Sequence[Any]) -> int | None:
    """The position of the level that equals `value` or, as in R, is written like it."""
    if value in levels:
        return levels.index(value)
    name = written(value)
    return next((j for j, level in enumerate(levels) if written(level) == name), None)


def written(level: Any) -> str:
    """A level as text, in which 2.0 is "2"."""
    if isinstance(level, float) and level.is_integer():
        return str(int(level))
    return {"TRUE": "True", "FALSE": "False"}.get(str(level), str(level))


def is_in(x: Column, values: Any) -> Column:
    """R's `x %in% values`, which is false where x is missing, unless `values` holds NA."""
    values = list(values) if np.iterable(values) and not isinstance(values, str) else [values]
    present = [value for value in values if not is_na(value)]
    if x.is_coded and not x.is_traced:
        wanted = set(present) | set(map(written, present))
        table = [level in wanted or written(level) in wanted for level in x.levels]
        return Column("boolean", np.array([*table, len(present) < len(values)])[x.values])
    if x.kind == "time":
        import pandas as pd

        dtype = x.original.dtype
        return to_column(x.to_series().isin(pd.array(values, dtype=dtype)), "the result")
    numbers = [as_number(value) for value in present]
    if is_device_array(x.values):
        nowhere = to_float(x.values != x.values) * 0
        found = sum((to_float(x.values == number) for number in numbers), nowhere) > 0
    elif (whole := _integers(x)) is not None:
        found = np.isin(whole, numbers) & ~is_na(x).values
    else:
        found = np.isin(x.values, np.array(numbers, to_float(x.values[:0]).dtype))
    return Column("boolean", found | is_na(x).values if len(present) < len(values) else found)


def as_number(value: Any) -> Any:
    """A constant that is compared with numbers. As in R, "6" is 6."""
    if not isinstance(value, str):
        return value
    if (word := written(value)) in ("True", "False"):
        return word == "True"
    try:
        return int(value) if value.isdecimal() else float(value)
    except ValueError:
        raise ValueError(f"it compares numbers with the text {value!r}") from None


def equals(a: Any, b: Any) -> Column:
    """`a == b` where one is a factor or text, and the other is that or a constant."""
    a, b = (a, b) if isinstance(a, Column) and a.is_coded else (b, a)
    if not isinstance(b, Column):
        if not isinstance(b, str) and a.kind == "text":
            refuse_disguised(a, "text")
        return is_in(a, [b]).without(np.ones(len(a.values), bool) if is_na(b) else a.gaps())
    a, b = a.on_host(), b.on_host()
    codes = recode(b.values, [*map(written, b.levels)], [*map(written, a.levels)])
    return Column("boolean", a.values == codes).without(gaps_of((a, b)))


def ifelse(test: Any, yes: Any, no: Any) -> Any:
    """`yes` where the test is true and `no` where it is false. The other may be missing there."""
    if not is_numeric(test):
        raise ValueError("its test must be true or false in each row")
    test, branches = _truth(test), [np.nan if v is None else v for v in (yes, no)]
    if not isinstance(test, Column):
        if not is_device_array(test):
            return branches[0] if test == 1 else branches[1] if test == 0 else np.nan
        like = next(v for v in branches if isinstance(v, Column)).values
        test = Column("boolean", backend_of(test).xp.broadcast_to(test, like.shape[:1]))
    if not all(map(is_numeric, branches)):
        return _choose_labels(test.on_host(), branches)
    whole = list(map(_integers, branches))
    is_whole = type(test.values) is np.ndarray and all(v is not None for v in whole)
    arrays = whole if is_whole else [_floats(v, False) for v in branches]
    condition, *arrays = together([test.values, *arrays])
    xp = backend_of(condition).xp
    values = xp.where(condition == 1, *arrays)
    if not is_whole:
        values = xp.where(condition != condition, np.nan, values)
    kinds = {
        v.kind == "boolean" if isinstance(v, Column) else isinstance(v, bool)
        for v in branches
        if v is not np.nan
    }
    result = Column("boolean" if kinds == {True} else "number", values)
    if not (is_whole or result.is_traced):
        return result
    if test.is_traced:
        return result._replace(known_gaps=test.known_gaps)
    chosen = test.on_host().values == 1
    sides = zip((chosen, ~chosen), (gaps_of([v]) for v in branches), strict=True)
    return result.without(union(test.gaps(), *(side & g for side, g in sides if g is not None)))


def _choose_labels(test: Column, branches: list[Any]) -> Column:
    """`ifelse` with text, factors or dates."""
    if all(isinstance(v, str) or getattr(v, "is_coded", False) or v is np.nan for v in branches):
        parts = [v if isinstance(v, Column) else _constant(v) for v in branches]
        levels = list(dict.fromkeys(level for part in parts for level in part.levels))
        declared = any(part.kind == "category" for part in parts)
        levels = levels if declared else sorted(levels)
        codes = np.where(test.values == 1, *(recode(p.values, p.levels, levels) for p in parts))
        kind: Any = "category" if declared else "text"
        return Column(kind, narrow(codes, len(levels)), levels).without(test.gaps())
    objects = [v.to_series().astype(object) if isinstance(v, Column) else v for v in branches]
    values = np.where(test.values == 1, *(np.asarray(v, object) for v in objects))
    return to_column(values, "the result").without(test.gaps())


def _constant(label: Any) -> Column:
    is_text = isinstance(label, str)
    return Column("text", np.array([0 if is_text else -1]), [label] if is_text else [])


def extreme(function: np.ufunc, *operands: Any, na_rm: bool = False) -> Any:
    """R's `pmin` or `pmax`, given `np.minimum` or `np.maximum`."""

    def pair(a: Any, b: Any) -> Any:
        if not (is_numeric(a) and is_numeric(b)):
            sides = (v.to_series() if isinstance(v, Column) else v for v in (a, b))
            both = to_column(function(*sides), "the result")
        else:
            both = elementwise(function, a, b, wide=False)
        return ifelse(is_na(a), b, ifelse(is_na(b), a, both)) if na_rm else both

    return functools.reduce(pair, operands)
