"""`regx.adjust`."""

from __future__ import annotations

import math
import numbers
from typing import Any, Literal, get_args

import numpy as np

from .._backend import Array, backend_of, on_own_device
from .._inference.multiplicity import adjusted
from .._inputs.arrays import choice
from .._inputs.columns import frame_library
from .._inputs.conversion import to_floats
from .._inputs.frames import is_frame
from .._inputs.placement import hand_back

Method = Literal["holm", "bonferroni", "hochberg", "BH", "BY"]

_SPELLINGS = {name.lower(): name for name in get_args(Method)} | {
    "fdr": "BH",
    "fdr_bh": "BH",
    "fdr_by": "BY",
}


@on_own_device
def adjust(p: Any, method: Method = "holm", *, n: int | None = None, axis: int | None = -1) -> Any:
    """Adjust p-values for multiple testing, as R's ``p.adjust``.

    A missing p-value stays missing, and does not count as a test. A value outside 0 to 1 is an
    error. Under JAX's ``jit`` and ``vmap``, where it cannot be refused, it is treated as missing.

    Parameters
    ----------
    p
        ``(..., m)``: an array of any library, a list, or a pandas or polars series.
    method
        ``"holm"``, ``"bonferroni"`` and ``"hochberg"`` control the probability of any false
        rejection. ``"BH"`` (Benjamini and Hochberg) and ``"BY"`` (Benjamini and Yekutieli) control
        the false discovery rate. ``"hochberg"`` and ``"BH"`` assume that the tests are independent
        or positively dependent.
    n
        The number of tests, if `p` holds only the smallest of their p-values.
    axis
        The axis along which the tests of one family lie. With None, all the values are one family,
        as for a matrix in R.

    Returns
    -------
    array or series
        The adjusted p-values, in the order, library and dtype of `p`. A series keeps its labels.

    Examples
    --------
    >>> import regx
    >>> regx.adjust([0.01, 0.04, float("nan"), 0.03], "BH")
    array([0.03, 0.04,  nan, 0.04])
    """
    name = _SPELLINGS.get(method.lower(), method) if isinstance(method, str) else method
    choice(name, "method", get_args(Method))
    if is_frame(p):
        raise TypeError(
            "`p` must be one series or an array, but it has named columns. Pass one column, or use "
            "`frame.apply(regx.adjust)` to adjust each column of a pandas frame on its own."
        )
    library = frame_library(p)
    values = p.to_numpy(na_value=np.nan) if library == "pandas" and p.hasnans else p
    (values,), template = to_floats({"p": np.asarray(values) if library else values})
    xp, shape = backend_of(values).xp, values.shape
    if single := axis is None or values.ndim == 0:
        values = xp.reshape(values, (math.prod(shape),))
    elif isinstance(axis, numbers.Integral) and -values.ndim <= axis < values.ndim:
        values = xp.moveaxis(values, axis, -1)
    else:
        raise ValueError(f"`axis` must be None or an axis of `p` {shape}; received {axis!r}.")
    _check(values, n)
    result = adjusted(values, method=name, n=None if n is None else int(n))
    result = xp.reshape(result, shape) if single else xp.moveaxis(result, -1, axis)
    if library == "pandas" and hasattr(p, "index"):
        return type(p)(result, index=p.index, name=p.name)
    if library == "polars":
        return type(p)(p.name, result).scatter(p.is_null().arg_true(), None)
    return hand_back(result, template)


def _check(p: Array, n: Any) -> None:
    backend, least = backend_of(p), 0
    xp = backend.xp
    if backend.is_concrete(p) and 0 not in p.shape:
        if xp.any(bad := (p < 0) | (p > 1)):
            value = backend.to_numpy(p[bad])[0]
            raise ValueError(f"`p` must hold probabilities, from 0 to 1; received {value:g}.")
        least = 0 if n is None else int(xp.max(backend.count(~xp.isnan(p))))
    if n is not None and not (
        isinstance(n, numbers.Real) and float(n) % 1 == 0 and float(n) >= least
    ):
        raise ValueError(
            f"`n` must be a whole number, and at least the number of p-values ({least:,}); "
            f"received {n!r}."
        )
