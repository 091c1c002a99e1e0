"""The candidates of a selection: their data, read once, and the fit of all of them."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

from .._backend import backend_of, record, static
from .._backend.on_dask import is_dask
from .._inference.estimate import estimate
from .._inputs import arrays
from .._inputs.layout import Layout
from .._model.fit import Fit
from .._model.problems import describe_problems, refuse_bad_values
from .._model.reading import read
from .._solve.checksum import safeguard
from .._solve.types import Rows


@record
class Pool:
    """What models are chosen from."""

    fit: Fit
    """The model of all the candidates or, where they are too many for a triangle, of none."""
    rows: Rows | None
    """The data, in that second case."""
    layout: Layout = static()


def _of_fit(fit: Fit, y: Any, options: dict[str, Any]) -> Pool:
    given = [name for name, value in {"y": y, **options}.items() if value is not None]
    if given := [name for name in given if name != "intercept" or options[name] is not True]:
        raise TypeError(f"`{given[0]}` cannot be given with a fit, which has its data already.")
    if fit.cov != "classical":
        raise ValueError(
            f"Selection compares sums of squares, and would ignore this fit's cov={fit.cov!r}. "
            "Pass fit.with_cov('classical'), and call `with_cov` again on the chosen model."
        )
    return Pool(fit, None, fit._layout)


def gather(
    X: Any, y: Any, caller: FrameType, check: Callable[[Layout], None] | None, **options: Any
) -> tuple[Pool, list[str]]:
    """The pool of a fit, or of the arguments of `ols`; and what to warn of.

    A search that needs the triangle passes a `check`, which may refuse the layout before any work.
    """
    if isinstance(X, Fit):
        if check is not None:
            check(X._layout)
        return _of_fit(X, y, options), []
    if is_dask(X) or is_dask(y):
        raise TypeError("Dask data must be fitted first: pass `regx.ols(...)` as the only data.")
    if y is None:
        raise TypeError("Pass X and y, a formula and its data, or a fit; received no `y`.")
    data = read(X, y, caller, **options)
    (rows, layout, _, origin, removed, strict), messages = data, data.messages
    n, k = rows.X.shape[-2:]
    if check is not None:
        check(layout)
    wide = check is None and (k + layout.intercept >= n or k > arrays.MOST_COLUMNS)
    fitted, names = (rows._replace(X=rows.X[..., :0]), ()) if wide else (rows, layout.names)
    arrays.check_width(fitted.X)
    result, solved = estimate(fitted, None, intercept=layout.intercept)
    fit = Fit(
        result, *safeguard(fitted, solved.checksum), layout._replace(names=names), removed, origin
    )
    backend = backend_of(solved.first_tier_ok)
    if wide:
        refuse_bad_values(rows, layout.names, in_batches=strict)
    if backend.is_concrete(solved.first_tier_ok) and not backend.all(solved.first_tier_ok):
        messages += describe_problems(fit, strict=strict, aliasing=False)
    return Pool(fit, rows if wide else None, layout), messages


def need_variance(pool: Pool, criterion: str) -> None:
    """Refuse Mallows' Cp where the full model cannot estimate σ²."""
    if criterion == "cp":
        need_full_model(pool, "Mallows' Cp", "Use another criterion, such as 'bic'.")


def need_full_model(pool: Pool, user: str, remedy: str) -> None:
    """Refuse a method that estimates σ² from all the candidates, unless some problem can."""
    p, nobs = len(pool.layout.coefficients), pool.fit._estimate.nobs
    backend = backend_of(nobs)
    if backend.is_concrete(nobs):
        n = int(backend.to_numpy(nobs).max(initial=0))
    else:
        n = p + 1 if (rows := pool.fit._data) is None else rows.y.shape[-1]
    if n <= p and 0 not in nobs.shape:
        raise ValueError(
            f"{user} needs more rows than coefficients (n > p), but there are {n:,} rows and "
            f"{p:,} coefficients. {remedy}"
        )
    if pool.rows is not None:
        arrays.check_width(pool.rows.X)
