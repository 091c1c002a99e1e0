"""Two-stage least squares."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, Literal

import numpy as np

from .._backend import Array, on_own_device
from .._backend.dummies import cut, join
from .._inputs import arrays
from .._inputs.frames import is_frame, is_labelled
from .._inputs.layout import Layout
from .._report.table import listing
from .._sources.graphs import is_dask
from .absorbing import fit_prepared, with_factors
from .fit import Fit
from .reading import Options, Reading, convert, covariance_of, of_arrays, read, second_argument
from .warnings import warn

_ALLOWED = ("effects", "instruments")


def _columns(values: Any, what: str, default: Callable[[int], str]) -> dict[str, Any]:
    """The columns of a frame, a series or an array, by name or else by `default(position)`."""
    if values is None:
        return {}
    if is_frame(values):
        keys = list(getattr(values, "column_names", getattr(values, "columns", values)))
        if len(set(keys)) < len(keys):
            raise ValueError(f"`{what}` has several columns of one name. Rename or drop one.")
        return {str(key): values[key] for key in keys}
    if is_labelled(values) or np.ndim(values) == 1:
        name = getattr(values, "name", None)
        return {default(0) if name in (None, "") else str(name): values}
    values = values if hasattr(values, "shape") else np.asarray(values)
    if values.ndim != 2:
        raise ValueError(
            f"Beside a frame or a series, `{what}` must have shape (n,) or (n, k); received "
            f"{tuple(values.shape)}. For a batch, pass every input as an array."
        )
    return {default(j): values[:, j] for j in range(values.shape[1])}


def _read_labelled(
    W: Any, y: Any, endog: Any, instruments: Any, caller: FrameType, options: Options, **place: Any
) -> Reading:
    """Read [W, X, Z] as one frame, so that they lose the same rows, and then set Z apart."""
    names = None if options.names is None else arrays.listed_names(options.names)

    def default(j: int) -> str:
        return names[j] if j < len(names or ()) else f"x{j + 1}"  # type: ignore[index]

    exogenous = _columns(W, "W", default)
    own = _columns(endog, "endog", lambda j: default(len(exogenous) + j))
    excluded = _columns(instruments, "instruments", lambda j: f"z{j + 1}")
    every = [*exogenous, *own, *excluded]
    if twice := sorted({name for name in every if every.count(name) > 1}):
        raise ValueError(
            f"W, `endog` and `instruments` must have different columns; {listing(twice)} is in "
            "two of them. The columns of W are instruments already."
        )
    count = len(exogenous) + len(own)
    if names is not None:
        names = (*arrays.checked_names(names, count), *excluded)
    columns = exogenous | own | excluded
    data = read(columns, y, caller, options._replace(names=names), _ALLOWED, **place)
    layout, terms = data.layout, data.layout.terms
    first, k = (sum(len(term.columns) for term in terms[:stop]) for stop in (len(exogenous), count))
    X, Z = cut(data.rows.X, (k, len(layout.names) - k), -1)
    layout = layout._replace(
        names=layout.names[:k],
        formula_terms=terms[:count],
        encode=layout.encode.of_terms(range(count)),
        n_endog=k - first,
        instruments=layout.names[k:],
    )
    return data._replace(rows=data.rows._replace(X=X), layout=layout, instruments=Z)


@on_own_device
def _read_arrays(
    W: Any, y: Any, endog: Any, instruments: Any, options: Options, *, xp: Any, device: Any
) -> Reading:
    """Read [W, Z, X] as one design."""
    options.check()
    optional = {"W": W, "instruments": instruments, **options.numbers()}
    floats, template = convert({"endog": endog, "y": y}, optional, xp, device)
    shape = floats["y"].shape or (1,)
    n = shape[0] if shape[1:] == (1,) else shape[-1]

    def matrix(name: str) -> Array:
        values = floats[name]
        values = values[:, None] if values.ndim == 1 else values
        if values.shape[-2:-1] != (n,):
            raise ValueError(
                f"y has {n} rows, so `{name}` must have shape ({n},) or (..., {n}, k); received "
                f"{tuple(floats[name].shape)}. For a batch of single columns, add a last axis."
            )
        return values

    blocks = {name: matrix(name) for name in ("W", "instruments", "endog") if name in floats}
    arrays.common_batch(**{name: block.shape[:-2] for name, block in blocks.items()})
    q, m = blocks["instruments"].shape[-1], blocks["endog"].shape[-1]
    data = of_arrays(join(list(blocks.values()), -1), floats, template, options, q)
    excluded = tuple(f"z{j + 1}" for j in range(q))
    return data._replace(layout=data.layout._replace(n_endog=m, instruments=excluded))


@on_own_device
def _with_instruments(data: Reading, drop: bool) -> Reading:
    """The data with the instruments among its columns, before the endogenous predictors."""
    rows, m = data.rows, data.layout.n_endog
    exogenous, endogenous = cut(rows.X, (rows.X.shape[-1] - m, m), -1)
    rows = rows._replace(X=join([exogenous, data.instruments, endogenous], -1))
    return data._replace(rows=arrays.drop_incomplete(rows) if drop else rows)


def _count_instruments(layout: Layout) -> None:
    m, q = layout.n_endog, len(layout.instruments)
    if not m:
        raise ValueError(
            "There is no endogenous predictor. Write it with its instruments in square brackets, "
            "as in y ~ w + [x ~ z1 + z2], or use regx.ols."
        )
    if q < m:
        raise ValueError(
            f"Too few instruments: there {'is' if m == 1 else 'are'} {m} endogenous "
            f"predictor{'s' * (m > 1)} ({listing(layout.names[-m:])}) and {q} excluded "
            f"instrument{'s' * (q != 1)}. At least {m} {'is' if m == 1 else 'are'} needed."
        )


def iv(
    W: Any,
    y: Any = None,
    *,
    data: Any = None,
    endog: Any = None,
    instruments: Any = None,
    absorb: Any = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    xp: Any = None,
    device: Any = None,
) -> Fit:
    """Fit y = Wγ + Xβ + ε by two-stage least squares, as ``ivreg`` in R's AER.

    X may be correlated with ε. W and the instruments Z may not. The coefficients are the intercept,
    γ and β, in that order, and the residuals are y - Wγ - Xβ. Leading axes broadcast, and the
    function works under JAX's ``jit`` and ``vmap``.

    Parameters
    ----------
    W
        The exogenous predictors ``(..., n, k)`` or ``(n,)``, a frame, or None if there are none.
        Or a formula such as ``"y ~ w + [x ~ z1 + z2]"``, which ``"| firm"`` may follow.
    y
        Responses ``(..., n)`` or, after a formula, the frame that holds its variables.
    endog
        The endogenous predictors ``(..., n, m)`` or ``(n,)``.
    instruments
        The excluded instruments ``(..., n, q)`` or ``(n,)``, with q ≥ m. Do not repeat W here.
    names
        The names of the k + m predictors.
    data, absorb, intercept, weights, offset, cov, cluster, lags, time, missing, xp, device
        As for `regx.ols`.

    Returns
    -------
    Fit
        It also has `first_stage`, `anderson_rubin` and `sargan`.

    Examples
    --------
    >>> import regx
    >>> data = {"z": [0, 0, 0, 1, 1, 1], "x": [1, 2, 3, 4, 5, 9], "y": [2, 3, 7, 9, 12, 15]}
    >>> fit = regx.iv("y ~ [x ~ z]", data)
    >>> fit.coef.round(2), fit.first_stage.f_stat.round(2)
    (array([0., 2.]), array([6.]))
    """
    y, caller = second_argument(W, y, data), sys._getframe(1)
    covariance = covariance_of(W, cov, cluster, lags, time)
    inputs = W, y, endog, instruments
    if any(map(is_dask, inputs)):
        raise TypeError("regx.iv needs the rows in memory. Call `.compute()` on Dask data.")
    intercept = intercept or absorb is not None
    options = Options(
        intercept, weights, offset, missing, names, cluster, time, absorb, covariance=covariance
    )
    if isinstance(W, str):
        if endog is not None or instruments is not None:
            raise TypeError(
                "`endog` and `instruments` cannot be given with a formula. Write them in it, as in "
                "y ~ w + [x ~ z1 + z2]."
            )
        reading = read(W, y, caller, options, _ALLOWED, xp=xp, device=device)
    elif endog is None or instruments is None:
        raise TypeError("Pass `endog` and `instruments`, or a formula: y ~ w + [x ~ z1 + z2].")
    elif any(map(is_labelled, inputs)):
        reading = _read_labelled(*inputs, caller, options, xp=xp, device=device)
    else:
        reading = _read_arrays(*inputs, options, xp=xp, device=device)
    _count_instruments(reading.layout)
    drop = missing == "drop"
    if reading.instruments is not None:
        reading = _with_instruments(reading, drop and reading.rows.complete is None)
    fit, messages = fit_prepared(with_factors(reading, absorb), None, covariance, drop=drop)
    warn(messages)
    return fit
