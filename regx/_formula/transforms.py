"""The functions that a formula may call without importing them, with R's arguments.

Each takes columns. One with a `state` keeps there what it learns from the fitted rows.
"""

from __future__ import annotations

import builtins
import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backend import Array, backend_of
from .._inputs.columns import Column, gaps_of, is_device_array, is_known, take, to_float
from .operators import elementwise, host_floats, ifelse, is_na, to_numbers, together

State = dict[str, Any]


def _present(x: Column) -> Array:
    gaps = x.gaps()
    values = to_float(to_numbers(x, "x"), wide=True)
    return values if gaps is None else take(values, ~gaps)


def _as_float(value: Array) -> Any:
    """A summary as a Python number, which suits new rows of any library, unless it is traced."""
    is_traced = is_device_array(value) and (
        not is_known(value) or backend_of(value).is_tracked(value)
    )
    return value if is_traced else float(value)


def _summary(name: str, *columns: Any, na_rm: bool = True) -> Any:
    """R's `sum`, `min` or `max`. Like all summaries, it leaves out missing values."""
    parts = []
    for x in columns:
        if not isinstance(x, Column):
            parts.append(x)
        elif x.original is not None or x.is_coded or x.values.dtype == int:
            parts.append(getattr(x.to_series(), name)())
        else:
            parts.append(_as_float(getattr(backend_of(x.values).xp, name)(_present(x))))
    return getattr(builtins, name)(parts)


total, least, most = (functools.partial(_summary, name) for name in ("sum", "min", "max"))


def mean(x: Column, trim: float = 0, na_rm: bool = True) -> Any:
    if x.kind == "time" and not trim:
        return x.to_series().mean()
    if trim >= 0.5:
        return median(x)
    values = _present(x)
    xp, cut = backend_of(values).xp, int(trim * values.shape[0])
    return _as_float(xp.mean(xp.sort(values)[cut:-cut] if cut else values))


def median(x: Column, na_rm: bool = True) -> Any:
    if x.kind == "time":
        return x.to_series().median()
    values = _present(x)
    if not is_device_array(values):
        return float(np.median(values)) if len(values) else np.nan
    ordered, n = backend_of(values).xp.sort(values), values.shape[0]
    return _as_float((ordered[(n - 1) // 2] + ordered[n // 2]) / 2)


def var(x: Column, *, na_rm: bool = True) -> Any:
    values = _present(x)
    xp = backend_of(values).xp
    return _as_float(xp.sum((values - xp.mean(values)) ** 2) / (values.shape[0] - 1))


def sd(x: Column, na_rm: bool = True) -> Any:
    if x.kind == "time":
        return x.to_series().std()
    return var(x) ** 0.5


def quantile(x: Column, probs: Any = (0, 0.25, 0.5, 0.75, 1), na_rm: bool = True) -> Any:
    return np.quantile(host_floats(_present(x)), probs)


def log(x: Any, base: Any = None) -> Any:
    natural = elementwise(np.log, x)
    return natural if base is None else elementwise(np.divide, natural, elementwise(np.log, base))


def as_numeric(x: Column) -> Column:
    if x.kind == "category":
        raise ValueError("in R, that gives the codes of a factor; convert the column to numbers")
    if x.kind == "text":
        return Column("number", np.array([*map(float, x.levels), np.nan])[x.values])
    return x if x.kind == "number" else Column("number", to_float(x.values), known_gaps=x.gaps())


def as_integer(x: Column) -> Column:
    numbers = as_numeric(x)
    return numbers if numbers.original is not None else elementwise(np.trunc, numbers)


def _on_finite_rows(function: Callable[..., Array]) -> Callable[..., Column]:
    """Let a function of a vector of finite floats take a column."""

    @functools.wraps(function)
    def apply(x: Column, *args: Any, **options: Any) -> Column:
        values = to_float(to_numbers(x, "x"), wide=True)
        if x.is_traced:
            usable = np.ones(values.shape[0], bool) if x.known_gaps is None else ~x.known_gaps
        else:
            usable = np.isfinite(x.on_host().values)
            usable = usable if usable.ndim == 1 else usable.all(axis=1)
        if not usable.any():
            return Column.missing(len(usable))
        if usable.all():
            return Column("number", function(values, *args, **options))
        return Column("number", function(take(values, usable), *args, **options)).spread(usable)

    return apply


def _column_means(x: Array, state: State, key: str, count: float) -> Any:
    """The sums of x over `count`, as they were in the fitted rows."""
    if key not in state:
        means = backend_of(x).xp.sum(x, axis=0) / count
        state[key] = _as_float(means) if x.ndim == 1 else means
    return state[key]


@_on_finite_rows
def scale(x: Array, center: Any = True, scale: Any = True, ddof: float = 1, *, state: State) -> Any:
    """As in R, `center` and `scale` may be the numbers to use."""
    if center is not False:
        x = x - (_column_means(x, state, "center", x.shape[0]) if center is True else center)
    if scale is True:
        if "scale" not in state:
            state["scale"] = _column_means(x**2, {}, "", x.shape[0] - ddof) ** 0.5
        return x / state["scale"]
    return x if scale is False else x / scale


def center(x: Column, *, state: State) -> Column:
    return scale(x, scale=False, state=state)


def standardize(
    x: Column, center: bool = True, rescale: bool = True, ddof: float = 0, *, state: State
) -> Column:
    return scale(x, center, rescale, ddof, state=state)


def poly(
    x: Column,
    *more: Any,
    degree: int = 1,
    coefs: Any = None,
    raw: bool = False,
    simple: bool = False,
    state: State,
) -> Column:
    """Orthogonal polynomials in one column or, up to a total degree, in several."""
    if more and not isinstance(more[0], Column):
        if len(more) > 2 or not all(isinstance(flag, bool) for flag in more[1:]):
            raise ValueError("give it one degree")
        degree, raw, more = more[0], more[1] if more[1:] else raw, ()
    if not all(isinstance(other, Column) for other in more):
        raise ValueError("for several columns, write poly(x, z, degree=2)")
    if degree != int(degree) or degree < 1:
        raise ValueError(f"it has no columns: the degree must be 1, 2, 3, ...; received {degree}")
    if x.values.ndim == 2:
        x, *others = (x._replace(values=x.values[:, j]) for j in range(x.values.shape[1]))
        more = (*others, *more)
    if not more:
        if coefs is not None:  # R's list(alpha=, norm2=), whose first norm is a placeholder.
            state = {"alpha": coefs["alpha"], "norms2": coefs["norm2"][1:]}
        return _polynomials(x, int(degree), raw, state)
    bases = [
        _polynomials(column, int(degree), raw, {} if raw else state.setdefault(str(j), {}))
        for j, column in enumerate((x, *more))
    ]
    products = []
    for powers in itertools.product(range(int(degree) + 1), repeat=len(bases)):
        if 0 < sum(powers) <= degree:
            pairs = zip(bases, powers[::-1], strict=True)
            parts = (b._replace(values=b.values[:, j - 1]) for b, j in pairs if j)
            products.append(functools.reduce(functools.partial(elementwise, np.multiply), parts))
    return cbind(*products)


@_on_finite_rows
def _polynomials(x: Array, degree: int, raw: bool, state: State) -> Array:
    """By the three-term recurrence."""
    xp = backend_of(x).xp
    if raw:
        return xp.stack([x**power for power in range(1, degree + 1)], axis=1)
    if learning := not state:
        if is_known(x):
            known = backend_of(x).to_numpy(x)
            if len(np.unique(known[:100])) <= degree >= len(np.unique(known)):
                raise ValueError(f"degree {degree} needs more than {degree} distinct values")
        state.update(alpha=[], norms2=[float(x.shape[0])])
    alpha, norms2, basis = state["alpha"], state["norms2"], [xp.ones_like(x)]
    for j in range(degree):
        if learning:
            alpha.append(_as_float(xp.sum(x * basis[j] ** 2) / norms2[j]))
        following = (x - alpha[j]) * basis[j]
        basis.append(following - norms2[j] / norms2[j - 1] * basis[j - 1] if j else following)
        if learning:
            norms2.append(_as_float(xp.sum(basis[-1] ** 2)))
    return xp.stack([basis[j] / norms2[j] ** 0.5 for j in range(1, degree + 1)], axis=1)


def cbind(*columns: Column, **named: Column) -> Column:
    """Columns side by side, as one term."""
    columns = (*columns, *named.values())
    arrays = together([to_float(to_numbers(x, "x"), wide=True) for x in columns])
    xp = backend_of(arrays[0]).xp
    values = xp.concat([a if a.ndim == 2 else a[:, None] for a in arrays], axis=1)
    return Column("number", values, known_gaps=gaps_of(columns))


def _knots(x: np.ndarray, count: int, knots: Any, bounds: Sequence[Any], state: State) -> Any:
    """The inner knots and the two ends. By default `count` quantiles, and the range of x."""
    if knots is not None or count <= 0:
        knots = np.sort(np.ravel([] if knots is None else knots))
    if "knots" not in state and (knots is None or None in bounds):
        low = np.min(x) if bounds[0] is None else bounds[0]
        high = np.max(x) if bounds[1] is None else bounds[1]
        if knots is None:
            knots = np.quantile(x[(low <= x) & (x <= high)], np.linspace(0, 1, count + 2)[1:-1])
        state["knots"] = np.r_[low, knots, high]
    low, *inner, high = state["knots"] if "knots" in state else np.r_[bounds[0], knots, bounds[1]]
    if not (low < high and all(low <= knot <= high for knot in inner)):
        raise ValueError(f"its knots must lie between its bounds, which are {low:g} and {high:g}")
    return inner, low, high


def _splines(inner: Any, low: float, high: float, degree: int, intercept: bool) -> Any:
    """B-splines. Without `intercept` the first is left out, since they add up to 1."""
    from scipy.interpolate import BSpline

    sequence = np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)]
    basis = np.eye(len(sequence) - degree - 1)[:, 1 - intercept :]
    # A knot at an end makes a spline that is zero everywhere, and an interval of no length.
    start, surplus = inner.count(low), inner.count(high)
    return BSpline(
        sequence[start : len(sequence) - surplus], basis[start : len(basis) - surplus], degree
    )


@_on_finite_rows
def bs(
    x: Array,
    df: int | None = None,
    knots: Any = None,
    degree: int = 3,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
    state: State,
) -> np.ndarray:
    """R's B-splines, which continue beyond the bounds. The keywords are patsy's and formulaic's."""
    x, intercept = host_floats(x), intercept or include_intercept
    bounds = (lower_bound, upper_bound) if Boundary_knots is None else sorted(Boundary_knots)
    inner, low, high = _knots(x, (df or 0) - degree - intercept, knots, bounds, state)
    outside = ((x < low) | (x > high))[:, None]
    if extrapolation not in ("extend", "clip", "na", "zero", "raise"):
        raise ValueError("`extrapolation` must be 'extend', 'clip', 'na', 'zero' or 'raise'")
    if extrapolation == "raise" and outside.any():
        raise ValueError(f"some values lie outside its bounds, {low:g} and {high:g}")
    splines = _splines(inner, low, high, degree, intercept)
    values = splines(np.clip(x, low, high) if extrapolation == "clip" else x)
    fill = {"na": np.nan, "zero": 0.0}.get(extrapolation)
    return values if fill is None else np.where(outside, fill, values)


@_on_finite_rows
def ns(
    x: Array,
    df: int | None = None,
    knots: Any = None,
    intercept: bool = False,
    Boundary_knots: Any = None,
    *,
    state: State,
) -> np.ndarray:
    """R's natural cubic splines, which are straight beyond the bounds."""
    x, bounds = host_floats(x), (None, None) if Boundary_knots is None else sorted(Boundary_knots)
    inner, *ends = _knots(x, (df or 0) - 1 - intercept, knots, bounds, state)
    splines = _splines(inner, ends[0], ends[1], 3, intercept)
    straight_at_ends = np.linalg.qr(splines(ends, 2).T, mode="complete").Q[:, 2:]
    inside = np.clip(x, *ends)
    return (splines(inside) + (x - inside)[:, None] * splines(inside, 1)) @ straight_at_ends


@_on_finite_rows
def cubic_splines(x: Array, name: str, *args: Any, state: State, **options: Any) -> np.ndarray:
    """formulaic's `cr` or `cc`."""
    from formulaic.transforms import TRANSFORMS

    basis = TRANSFORMS[name](host_floats(x), *args, _state=state, **options)
    return np.column_stack(list(basis.values()))


def cumsum(x: Column) -> Column:
    values = to_float((x if x.gaps() is None else ifelse(is_na(x), 0, x)).values, wide=True)
    return Column("number", backend_of(values).xp.cumulative_sum(values)).without(x.gaps())


def clip(x: Column, lower: Any = None, upper: Any = None) -> Column:
    """As in pandas, a bound that is missing is no bound."""
    for function, bound in ((np.maximum, lower), (np.minimum, upper)):
        if bound is not None:
            x = ifelse(is_na(bound), x, elementwise(function, x, bound, wide=False))
    return x


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """The methods for an operator with a list of constants on its left, and on its right."""
    return (
        lambda self, other: Constants(function(np.array(self, object), other)),
        lambda self, other: Constants(function(other, np.array(self, object))),
    )


class Constants(list):
    """What `c` and `seq` give: a list with R's arithmetic, in which `c(1, 2) * 2` is `c(2, 4)`."""

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv)
    __mod__, __rmod__ = _both_ways(operator.mod)
    __pow__, __rpow__ = _both_ways(operator.pow)

    def __neg__(self) -> Constants:
        return Constants(-value for value in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


def seq(start: float, to: float, by: float | None = None, length_out: int | None = None) -> list:
    if length_out is not None:
        return Constants(np.linspace(start, to, length_out).tolist())
    step = by or (1 if to >= start else -1)
    # R allows the same slack, so that seq(0, 0.3, 0.1) reaches its end.
    return Constants(start + j * step for j in range(int((to - start) / step + 1e-10) + 1))


def c(*values: Any) -> list[Any]:
    return Constants(v for value in values for v in (value if np.ndim(value) else [value]))
