"""Ordinary and weighted least squares."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, Literal

from .._inputs import arrays
from .._inputs.conversion import is_tracked
from .._inputs.placement import hand_back
from .._sources.graphs import is_dask
from .absorbing import fit_prepared, with_factors
from .estimator import fit_rows
from .fit import Fit
from .members import fit_groups
from .reading import Options, covariance_of, read, second_argument
from .stream import fit_dask
from .warnings import warn


def ols(
    X: Any,
    y: Any = None,
    *,
    data: Any = None,
    by: Any = None,
    intercept: bool = True,
    weights: Any = None,
    offset: Any = None,
    absorb: Any = None,
    cov: str | None = None,
    cluster: Any = None,
    lags: int | None = None,
    time: Any = None,
    missing: Literal["raise", "drop"] | None = None,
    names: Iterable[str] | None = None,
    include: Any = None,
    xp: Any = None,
    device: Any = None,
) -> Fit:
    """Fit y = Xβ + ε by least squares, as R's ``lm``.

    Leading axes broadcast: one X with `y` of shape ``(m, n)`` is m responses and one
    factorisation, and `X` of shape ``(m, n, k)`` is m designs. The function works under JAX's
    ``jit``, ``vmap`` and ``grad``, and with PyTorch's autograd. Dask arrays and frames are fitted
    partition by partition, and sharded JAX arrays shard by shard, without being gathered.

    Parameters
    ----------
    X
        Predictors ``(..., n, k)`` or ``(n,)``, with no column for the intercept: an array of
        NumPy, CuPy, JAX or PyTorch, a list or a frame. Or a formula such as ``"y ~ a * b"``.
    y
        Responses ``(..., n)`` or, after a formula, the frame that holds its variables.
    data
        Another way to pass the frame after a formula.
    by
        Fit each group of rows separately: a label for each row, the name of a column, or a list of
        those. The result is a batch with a last axis for the sorted labels, `Fit.groups`.
    intercept
        Whether to add an intercept, which becomes the first coefficient.
    weights
        ``(..., n)``, or the name of a column: inverse variances, up to a factor. A row with zero
        weight does not count towards the degrees of freedom.
    offset
        ``(..., n)``, or the name of a column: a term whose coefficient is fixed at 1, like
        ``offset(z)`` in a formula. R² and F describe y less the offset.
    absorb
        Factors whose effects are removed and not reported, like those after ``|`` in a formula:
        labels ``(..., n)``, the name of a column, or a list of these. They replace the intercept.
    cov
        The covariance behind standard errors, tests and limits: ``"classical"``; ``"HC0"`` to
        ``"HC5"`` for errors of unequal variance; ``"cluster"`` for errors that are correlated
        within groups, or ``"CR2"`` or ``"CR3"`` if the groups are few or unequal;
        ``"newey_west"``, or ``"HAC"``, for errors that are correlated over time.
        By default it is classical, unless `cluster`, `lags` or `time` is given.
    cluster
        The group of each row, ``(..., n)``, or the name of a column. To cluster in several ways,
        pass a list of those, such as ``["firm", "year"]``, or a frame or a dict of labels.
    lags
        For ``cov="newey_west"``: how far apart correlated rows may be. By default,
        ⌊4 (n/100)^(2/9)⌋.
    time
        The time of each row, or the name of a column: numbers, dates or periods. Newey-West then
        orders the rows by it and respects its gaps, and so does ``lag()`` in a formula.
    missing
        ``"drop"`` leaves out incomplete rows, separately for each problem, and ``"raise"``
        refuses them. By default a frame's are dropped with a warning, and NaN in an array is an
        error or, in one member of a batch, makes that member's results NaN.
    names
        The names of the k predictors.
    include
        Booleans ``(..., k)``: fit only these columns, and hold the other coefficients at 0. No
        shape depends on the choice, so it may be computed under ``jit`` and ``vmap``.
    xp, device
        The array module, such as ``jax.numpy``, and the device to which frames, lists and NumPy
        arrays are moved.

    Returns
    -------
    Fit

    Examples
    --------
    >>> import regx
    >>> fit = regx.ols([1, 2, 3, 4, 5], [1.2, 1.9, 3.2, 3.8, 5.1])
    >>> fit.coef.round(2), fit.std_err.round(3)
    (array([0.13, 0.97]), array([0.212, 0.064]))
    """
    y = second_argument(X, y, data)
    covariance = covariance_of(X, cov, cluster, lags, time)
    intercept = intercept or absorb is not None
    options = Options(
        intercept, weights, offset, missing, names, cluster, time, absorb, by, covariance
    )
    if by is not None and include is not None:
        raise ValueError("`by` cannot be given with `include`. Take the columns first.")
    if is_dask(X) or is_dask(y):
        if include is not None:
            raise ValueError(
                "`include` cannot be given with Dask data. Take those columns instead."
            )
        fit, messages = fit_dask(X, y, sys._getframe(1), options, xp, device)
        warn(messages)
        return fit
    data = read(X, y, sys._getframe(1), options, ("effects",), xp=xp, device=device)
    absorbs = data.effects or absorb is not None
    if include is not None:
        tracked = is_tracked(data.template, include=include)
        rows = hand_back(data.rows, data.template) if tracked else data.rows
        rows, include = arrays.arrange_include(include, rows)
        data = data._replace(rows=rows)
    if by is not None:
        if absorbs:
            raise ValueError(
                "`by` cannot be given with absorbed effects. Write them as factors, as in "
                "y ~ x + C(year), or fit each group in a loop."
            )
        fit, messages = fit_groups(data, (X, y))
    elif absorbs:
        data = with_factors(data, absorb)
        fit, messages = fit_prepared(data, include, covariance, drop=missing == "drop")
    else:
        fit, messages = fit_rows(data, include)
    warn(messages)
    return fit
