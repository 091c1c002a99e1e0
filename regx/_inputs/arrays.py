"""Checks of shapes and options, and the arrangement of arrays for the solver."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import numpy as np
from array_api_compat import is_array_api_obj

from .._backend import Array, backend_of, is_numpy, kernel, namespace, on_own_device, tree_map
from .._solve.types import Rows
from .conversion import beside
from .layout import INTERCEPT, Layout
from .placement import to_host

T = TypeVar("T")

MOST_COLUMNS = 10_000
"""The factorisation holds several k × k matrices, which take 0.8 GB each at this size."""

_MOST_SURPLUS_COLUMNS = 1000
"""Columns beyond the rows can only be aliased, and finding that out costs time as k³."""


def choice(value: Any, name: str, allowed: tuple[Any, ...]) -> None:
    """Refuse an option that is not among the allowed ones."""
    if not isinstance(value, (str, int, type(None), np.integer, np.bool_)) or value not in allowed:
        options = ", ".join(map(repr, allowed))
        raise ValueError(f"`{name}` must be one of {options}; received {value!r}.")


def tail_of(level: Any, like: Array) -> Array:
    """1 - level, in the dtype of a fit."""
    if isinstance(level, numbers.Real):
        if 0 < float(level) < 1:
            return backend_of(like).asarray(1 - float(level), like)
    elif getattr(level, "shape", None) == () and (
        not backend_of(level).is_concrete(level) or 0 < level < 1
    ):
        return beside(1 - level, "level", like, constant=True)
    raise ValueError(f"`level` must be a number between 0 and 1, such as 0.95; received {level!r}.")


def with_axes(array: Array, ndim: int) -> Array:
    """An array with leading axes of length 1 added."""
    if array.ndim >= ndim:
        return array
    return namespace(array).reshape(array, (*[1] * (ndim - array.ndim), *array.shape))


def with_more_axes(arrays: T, count: int) -> T:
    """Nested tuples of arrays, each with `count` more leading axes of length 1."""
    return tree_map(lambda array: with_axes(array, array.ndim + count), arrays)


def common_batch(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape to which the leading axes of the named arguments broadcast."""
    if not any(shapes.values()):
        return ()
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = ", ".join(f"{tuple(shape)} for `{name}`" for name, shape in shapes.items())
        raise ValueError(
            f"The leading axes do not broadcast: {listed}. They must be equal or have length 1."
        ) from None


def _vector(array: Array, name: str, X: Array) -> Array:
    """y or the weights as (..., n)."""
    n, shape = X.shape[-2], tuple(array.shape)
    if shape[-1:] == (n,):
        return array
    if shape[-2:] == (n, 1):
        return array[..., 0]
    remedy = "Each row of X is one observation."
    if n in shape[:-1]:
        remedy = f"Several responses go in the rows of `{name}`: transpose it."
    elif shape[-1:] == X.shape[-1:]:
        remedy = "If the observations are in the columns of X, transpose it."
    raise ValueError(
        f"X has {n} rows, so `{name}` must have shape (..., {n}); received {shape}. {remedy}"
    )


def arrange(X: Array, y: Array, weights: Array | None = None, offset: Array | None = None) -> Rows:
    """Check the shapes, give all arrays the same number of batch axes, and subtract any offset."""
    if X.ndim == 0:
        raise ValueError("`X` must have shape (..., n, k) or (n,); received a single number.")
    X = X[:, None] if X.ndim == 1 else X
    if X.shape[-2] == 0:
        raise ValueError(f"`X` has no rows: its shape is {tuple(X.shape)}.")
    if X.shape[-2] >= 2**31:
        backend_of(X).check_rows(X.shape[-2])
    y = _vector(y, "y", X)
    if weights is offset is None and X.ndim == 2 and y.ndim == 1:
        return Rows(X, y)
    given = {"weights": weights, "offset": offset}
    vectors = {name: _vector(v, name, X) for name, v in given.items() if v is not None}
    batches = {name: v.shape[:-1] for name, v in vectors.items()}
    axes = len(common_batch(X=X.shape[:-2], y=y.shape[:-1], **batches))
    # The vectors are copied. X and y may be too large for that: see `InMemory`.
    mutable = backend_of(X).mutable
    vectors = {name: with_axes(v * 1 if mutable else v, axes + 1) for name, v in vectors.items()}
    y = with_axes(y, axes + 1)
    if offset is not None:
        with np.errstate(invalid="ignore"):
            y = y - vectors["offset"]
    return Rows(with_axes(X, axes + 2), y, **vectors)


def check_width(X: Array) -> None:
    """Refuse a design with too many columns to factorise."""
    n, k = X.shape[-2:]
    if k > MOST_COLUMNS or k > max(2 * n, _MOST_SURPLUS_COLUMNS):
        raise ValueError(
            f"`X` has {k:,} columns and {n:,} rows. A fit takes at most {MOST_COLUMNS:,} columns, "
            f"and over {_MOST_SURPLUS_COLUMNS:,} only up to twice the rows. Transpose X if its "
            "columns are the observations, or choose among them with regx.stepwise."
        )


@on_own_device
def arrange_include(include: Any, rows: Rows) -> tuple[Rows, Array]:
    """Check a mask of columns, which may add batch axes."""
    k = rows.X.shape[-1]
    dtype = include.dtype if hasattr(include, "dtype") else np.asarray(include).dtype
    if is_numpy(rows.X) and is_array_api_obj(include):
        include = to_host(include)
    mask = beside(include, "include", rows.X, constant=True) != 0
    if "bool" not in str(dtype) or mask.shape[-1:] != (k,):
        raise ValueError(
            f"`include` must be booleans of shape (..., {k}), one for each column of X; "
            f"received {dtype} of shape {tuple(mask.shape)}."
        )
    batches = {name: a.shape[: rows.axis] for name, a in rows._asdict().items() if a is not None}
    axes = len(common_batch(**batches, include=mask.shape[:-1]))
    X, *vectors = rows
    vectors = [None if v is None else with_axes(v, axes + 1) for v in vectors]
    return Rows(with_axes(X, axes + 2), *vectors), with_axes(mask, axes + 1)


@kernel
def _gaps(rows: Rows) -> list[Array]:
    backend = backend_of(rows)
    xp = backend.xp
    in_x = backend.map_rows(lambda X: xp.any(xp.isnan(X), axis=-1), rows.X, rows.axis)
    return [in_x, *(xp.isnan(v) for v in (rows.y, rows.weights) if v is not None)]


def drop_incomplete(rows: Rows) -> Rows:
    """Give zero weight to the rows that hold NaN, so that no shape depends on the values."""
    backend = backend_of(rows)
    xp = backend.xp
    # Complete responses are passed over, so that they can still share one factorisation.
    gaps = [gap for gap in _gaps(rows) if not backend.is_concrete(gap) or xp.any(gap)]
    if not gaps:
        return rows
    complete = ~functools.reduce(xp.logical_or, gaps)
    weights = backend.asarray(1.0, rows.y) if rows.weights is None else rows.weights
    return rows._replace(weights=xp.where(complete, weights, 0.0), complete=complete)


@functools.lru_cache(maxsize=64)
def _numbered(k: int, intercept: bool) -> Layout:
    return Layout(tuple(f"x{j + 1}" for j in range(k)), intercept)


def listed_names(names: Any) -> tuple[str, ...]:
    """The argument `names` as a tuple."""
    if not isinstance(names, Iterable):
        raise TypeError(f"`names` must list a name for each column of X; received {names!r}.")
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def checked_names(names: Any, k: int, *, intercept: bool = False) -> tuple[str, ...]:
    """A different name for each of k columns. With an `intercept`, its name is taken."""
    labels = listed_names(names)
    if not len(labels) == len(set(labels)) == k or (intercept and INTERCEPT in labels):
        raise ValueError(
            f"`names` must hold a different name for each of the {k} columns of X, and none for "
            f"the intercept; received {labels!r}."
        )
    return labels


def plain_layout(k: int, names: Iterable[str] | None, intercept: bool) -> Layout:
    """The layout of an array of k predictors."""
    if names is None:
        return _numbered(k, intercept)
    return Layout(checked_names(names, k, intercept=intercept), intercept)


def arrange_new(new: Array, k: int, batch: tuple[int, ...]) -> Array:
    """New predictors as (..., m, k). A vector is m values of one predictor, or else one row."""
    shape = tuple(new.shape)
    if new.ndim < 2:
        new = namespace(new).reshape(new, (-1, 1) if k == 1 else (1, -1))
    if new.shape[-1] != k:
        raise ValueError(
            f"`new` must have shape (..., m, {k}), with a column for each predictor and none for "
            f"the intercept; received {shape}."
        )
    return with_axes(new, len(common_batch(fit=batch, new=new.shape[:-2])) + 2)


def arrange_hypothesis(
    L: Array, value: Array, p: int, batch: tuple[int, ...], what: str = "hypothesis"
) -> tuple[Array, Array]:
    """A hypothesis as L (..., q, p) and value (..., q)."""
    if L.shape[-1:] != (p,) or 0 in L.shape[-2:]:
        raise ValueError(
            f"`{what}` must be text or a matrix of shape (q, {p}), with a column for each "
            f"coefficient, the intercept first if there is one; received shape {tuple(L.shape)}."
        )
    L, value = with_axes(L, 2), with_axes(value, 1)
    q = L.shape[-2]
    if value.shape[-1] not in (1, q):
        raise ValueError(
            f"`value` must be a number or have shape (..., {q}), an entry for each row of the "
            f"hypothesis; received shape {tuple(value.shape)}."
        )
    axes = len(common_batch(fit=batch, hypothesis=L.shape[:-2], value=value.shape[:-1]))
    value = namespace(value).broadcast_to(value, (*value.shape[:-1], q))
    return with_axes(L, axes + 2), with_axes(value, axes + 1)


def new_vector(values: Any, name: str, new: Array, batch: tuple[int, ...]) -> Array:
    """A number, or one for each of the rows to be predicted."""
    values, m = beside(values, name, new, constant=True), new.shape[-2]
    common_batch(fit=batch, new=new.shape[:-2], **{name: values.shape[:-1]})
    if values.shape[-1:] not in ((), (m,)):
        raise ValueError(
            f"`{name}` must be a number or have shape (..., {m}), an entry for each new row; "
            f"received shape {tuple(values.shape)}."
        )
    return values


def new_weights(weights: Any, new: Array, batch: tuple[int, ...]) -> Array:
    """The weights of the observations to be predicted."""
    weights = new_vector(weights, "weights", new, batch)
    if backend_of(weights).is_concrete(weights) and namespace(weights).any(weights < 0):
        raise ValueError("`weights` must not be negative.")
    return weights


def _first(flags: Array) -> tuple[int, ...] | None:
    """The index of the first true element. Only that leaves the device."""
    xp = backend_of(flags).xp
    if not xp.any(flags):
        return None
    position = xp.argmax(xp.astype(xp.reshape(flags, (-1,)), xp.int8))
    return tuple(map(int, np.unravel_index(int(position), flags.shape)))


def refuse_bad_values(rows: Rows, names: Sequence[str], *, in_batches: bool) -> None:
    """Raise for the first bad value in an input that the whole batch shares, or else in any."""
    backend = backend_of(rows)
    xp, axis = backend.xp, rows.axis
    # The inputs of a batch of one are its member's own, as in any other batch.
    is_batch_of_one = axis > 0 and rows.X.shape[:axis] == rows.y.shape[:axis] == (1,) * axis
    for name in ("X", "offset", "y", "weights"):
        array = getattr(rows, name)
        if array is None or not backend.is_concrete(array):
            continue
        shared = math.prod(array.shape[:axis]) == 1 and not is_batch_of_one
        if not (shared or in_batches):
            continue
        bad = ~xp.isfinite(array) if rows.complete is None else xp.isinf(array)
        if (index := _first(bad | (array < 0) if name == "weights" else bad)) is None:
            continue
        value = float(backend.to_numpy(array[index]))
        place = f"row {index[axis]}"
        if name == "X":
            place += f", column {index[-1]} ({names[index[-1]]})"
        if not shared:
            place += f" of problem {index[:axis]}"
        if np.isnan(value):
            cause = f"has NaN in {place}. Pass missing='drop' to leave out incomplete rows."
        elif np.isinf(value):
            cause = f"has an infinite value in {place}. Correct it or remove the row."
        else:
            cause = f"must not be negative, but has {value:g} in {place}."
        raise ValueError(f"`{name}` {cause}")
