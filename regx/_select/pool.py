"""The candidates of a selection: their data, read once, and the fit of all of them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable
from types import FrameType
from typing import Any

from .._backend import backend_of, record, static
from .._inference.estimate import estimate
from .._inputs import arrays, frames
from .._inputs.conversion import to_floats
from .._inputs.layout import Layout
from .._inputs.origins import RowOrigin
from .._inputs.tables import index_of
from .._model.fit import Fit
from .._model.problems import _refuse_bad_values, describe_problems
from .._solve.problem import Rows


@record
class Pool:
    """What models are chosen from."""

    fit: Fit
    """The model of all the candidates or, where they are too many for a triangle, of none."""
    rows: Rows | None
    """The data, in that second case."""
    layout: Layout = static()


def read(X, y, *, intercept, weights, missing, names, xp, device, caller):
    arrays.choice(intercept, "intercept", (True, False))
    arrays.choice(missing, "missing", (None, "raise", "drop"))
    layout, origin, removed, messages = None, None, 0, []
    if isinstance(X, str) or frames.is_labelled(X) or frames.is_labelled(y):
        data = frames.read(
            X,
            y,
            intercept=bool(intercept),
            weights=weights,
            missing=missing or "drop",
            names=names if names is None or isinstance(names, str) else tuple(names),
            context=ChainMap(caller.f_locals, caller.f_globals),
        )
        index = index_of(y) if index_of(X) is None else index_of(X)
        origin = RowOrigin(index, data.kept)
        X, y, weights, layout, removed = data.X, data.y, data.weights, data.layout, data.n_dropped
        if removed:
            total = removed + len(X)
            messages.append(f"{removed:,} of {total:,} rows were dropped for missing values.")
        missing = "raise"
    inputs = {"X": X, "y": y} if weights is None else {"X": X, "y": y, "weights": weights}
    rows = arrays.arrange(*to_floats(inputs, xp, device))
    if layout is None:
        layout = arrays.plain_layout(rows.X.shape[-1], names, bool(intercept))
    if missing == "drop":
        rows = arrays.drop_incomplete(rows)
    return rows, layout, removed, origin, messages, missing == "raise"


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
    if y is None:
        raise TypeError("Pass X and y, a formula and its data, or a fit; received no `y`.")
    rows, layout, removed, origin, messages, strict = read(X, y, caller=caller, **options)
    n, k = rows.X.shape[-2:]
    if check is not None:
        check(layout)
    wide = check is None and (k + layout.intercept >= n or k > arrays.MOST_COLUMNS)
    fitted, names = (rows._replace(X=rows.X[..., :0]), ()) if wide else (rows, layout.names)
    arrays.check_width(fitted.X)
    result, solved = estimate(fitted, None, intercept=layout.intercept)
    fit = Fit(result, fitted, solved.marks, layout._replace(names=names), removed, origin)
    backend = backend_of(solved.routine)
    if wide:
        _refuse_bad_values(rows, layout.names, in_batches=strict)
    if backend.readable(solved.routine) and not backend.all(solved.routine):
        messages += [m for m in describe_problems(fit, strict=strict) if m[:7] != "Aliased"]
    return Pool(fit, rows if wide else None, layout), messages


def need_full_model(pool: Pool, user: str, remedy: str) -> None:
    """Refuse a method that estimates σ² from all the candidates, unless some problem can."""
    p, nobs = len(pool.layout.coefficients), pool.fit._estimate.nobs
    backend = backend_of(nobs)
    if backend.readable(nobs):
        n = int(backend.to_numpy(nobs).max(initial=0)) if nobs.ndim else int(nobs)
    else:
        n = pool.fit._data.y.shape[-1]
    if n <= p and 0 not in nobs.shape:
        raise ValueError(
            f"{user} needs more rows than coefficients (n > p), but there are {n:,} rows and "
            f"{p:,} coefficients. {remedy}"
        )
    if pool.rows is not None:
        arrays.check_width(pool.rows.X)
