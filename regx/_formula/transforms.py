"""The functions that a formula may call without importing them.

This module loads formulaic, so it is imported only once a formula is evaluated.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from formulaic import transforms
from formulaic.transforms import TRANSFORMS, stateful_transform

from .._inputs.columns import Column, recode, to_column, to_labels
from .._inputs.spelling import listing
from .contrasts import used_levels


def factor(data: Any, levels: Sequence[Any] | None = None) -> Column:
    """Values as the levels of a factor, in the order of `levels` if that is given."""
    column = to_labels(data if isinstance(data, Column) else to_column(data, "The factor"))
    if levels is None:
        return column
    levels = list(dict.fromkeys(levels))
    if unlisted := [level for level in used_levels(column) if level not in levels]:
        raise ValueError(f"`levels` lacks {listing(unlisted)}")
    return Column("category", recode(column.values, column.levels, levels), levels, declared=True)


def coded(data: Any, contrasts: Any = None, *, levels: Sequence[Any] | None = None) -> Column:
    """A factor with its contrasts: `C` in a formula."""
    from formulaic.transforms.contrasts import Contrasts, CustomContrasts

    contrasts = contrasts() if isinstance(contrasts, type) else contrasts
    if not isinstance(contrasts, Contrasts | None):
        contrasts = CustomContrasts(contrasts)
    return factor(data, levels)._replace(contrasts=contrasts)


def relevel(data: Any, ref: Any) -> Column:
    """A factor whose baseline is `ref`."""
    return coded(data, TRANSFORMS["Treatment"](ref))


def log(x: Any, base: float | None = None) -> Any:
    return np.log(x) if base is None else np.log(x) / np.log(base)


@stateful_transform
def poly(x: np.ndarray, degree: int = 1, raw: bool = False, _state: Any = None) -> Any:
    """Orthogonal polynomials, refused where the last would be rounding noise."""
    if not raw and not _state and len(np.unique(x[:100])) <= degree >= len(np.unique(x)):
        raise ValueError(f"degree {degree} needs more than {degree} distinct values")
    return transforms.poly(x, degree, raw=raw, _state=_state)


@stateful_transform
def bs(x: np.ndarray, *args: Any, _state: Any = None, **options: Any) -> Any:
    """B-splines that continue beyond the fitted range, as in R."""
    options.setdefault("extrapolation", "extend")
    return transforms.basis_spline(x, *args, _state=_state, **options)


@stateful_transform
def ns(
    x: np.ndarray, df: int = 1, knots: Sequence[float] | None = None, _state: Any = None
) -> np.ndarray:
    """R's basis of natural cubic splines, which are straight beyond the fitted range."""
    from scipy.interpolate import BSpline

    if not _state:
        inner = np.quantile(x, np.linspace(0, 1, df + 1)[1:-1]) if knots is None else knots
        _state["knots"] = np.sort(np.r_[[x.min(), x.max()] * 4, inner])
    sequence = _state["knots"]
    # The first B-spline is left out, since together they would span the intercept.
    splines = BSpline(sequence, np.eye(len(sequence) - 4)[:, 1:], 3)
    ends = sequence[0], sequence[-1]
    straight_at_ends = np.linalg.qr(splines(ends, 2).T, mode="complete").Q[:, 2:]
    inside = np.clip(x, *ends)
    return (splines(inside) + (x - inside)[:, None] * splines(inside, 1)) @ straight_at_ends


def offset(x: Any) -> None:
    raise ValueError("offsets are not supported; subtract it from the response, as in I(y - z) ~ x")


_FROM_NUMPY = "sqrt exp expm1 log1p log2 log10 sin cos tan floor sign pi"
_FROM_FORMULAIC = "I center scale standardize cr cc lag contr Treatment Sum Helmert Poly Diff"

NAMESPACE: dict[str, Any] = {
    **{name: getattr(np, name) for name in _FROM_NUMPY.split()},
    **{name: TRANSFORMS[name] for name in _FROM_FORMULAIC.split()},
    **{function.__name__: function for function in (factor, relevel, log, poly, bs, ns, offset)},
    "C": coded,
    "np": np,
    # R's spellings.
    **dict.fromkeys(("TRUE", "T"), True),
    **dict.fromkeys(("FALSE", "F"), False),
    "c": lambda *values: list(values),
    "ifelse": np.where,
    "pmin": np.minimum,
    "pmax": np.maximum,
    "mean": np.mean,
    "median": np.median,
    "sd": lambda x: np.std(x, ddof=1),
}
