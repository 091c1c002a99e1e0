"""The candidates of a selection: their full model, and their columns as unit vectors."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from .._backend import Array, backend_of, namespace, on_own_device, record, static
from .._backend.rows import masked, times_sqrt_w
from .._formula.sharing import layout_without_rows
from .._inputs import arrays
from .._inputs.arrays import refuse_bad_values
from .._inputs.layout import Layout
from .._model.estimator import fit_rows
from .._model.fit import Fit
from .._model.reading import Options, read, second_argument
from .._solve.types import Rows, Shift, Solution, epsilon, rounding, slopes
from .._sources.graphs import is_dask
from .._stored import stored
from . import criteria


@stored("FullModel")
@record
class FullModel:
    """What models are chosen from."""

    fit: Fit
    """The model of all the candidates or, where they are too many for a triangle, of none."""
    rows: Rows | None
    """The data, in that second case."""
    layout: Layout = static()

    @property
    def _template(self) -> Array | None:
        return self.fit._template

    def without_rows(self) -> FullModel:
        layout = layout_without_rows(self.layout, self.fit._source.n_rows)
        return FullModel(self.fit.without_rows(), None, layout)

    def criterion(self, name: str, shares: Array, rank: Array) -> Array:
        """(..., models): a criterion of the submodels that have these relative SSEs and ranks."""
        log_weights = self.fit._weights().log_weights
        return criteria.evaluate(self.fit._estimate, log_weights, shares, rank, criterion=name)

    def check_criterion(self, name: str) -> None:
        """Refuse Mallows' Cp where the full model cannot estimate σ²."""
        if name == "cp":
            self.check_size("Mallows' Cp", "Use another criterion, such as 'bic'.")

    def check_size(self, user: str, remedy: str) -> None:
        """Refuse a method that estimates σ² from all the candidates, unless some problem can."""
        p, nobs = len(self.layout.coefficients), self.fit._estimate.nobs
        backend = backend_of(nobs)
        if backend.is_concrete(nobs):
            n = int(backend.to_numpy(nobs).max(initial=0))
        else:
            n = self.fit._source.n_rows
        if n <= p and 0 not in nobs.shape:
            raise ValueError(
                f"{user} needs more rows than coefficients (n > p), but there are {n:,} rows and "
                f"{p:,} coefficients. {remedy}"
            )
        if self.rows is not None:
            arrays.check_width(self.rows.X)


def _of_fit(fit: Fit, options: Options, **others: Any) -> FullModel:
    defaults, arguments = Options._field_defaults, others | options._asdict()
    if given := [name for name, value in arguments.items() if value is not defaults.get(name)]:
        raise TypeError(f"`{given[0]}` cannot be given with a fit, which has its data already.")
    if fit._layout.n_endog:
        raise ValueError(
            "Selection compares least-squares fits, so it cannot take a fit with instruments."
        )
    if fit._layout.effects or fit._estimate.absorbed_df is not None:
        raise ValueError(
            "Selection cannot take a fit with absorbed effects. Write the effects as factors and "
            "keep them, as in regx.stepwise('y ~ a + b + C(firm)', data, keep='C(firm)')."
        )
    if fit._members is not None:
        raise ValueError(
            "Selection cannot take a fit by groups or windows. Select on the rows of each instead."
        )
    if fit.cov != "classical":
        raise ValueError(
            f"Selection compares sums of squares, and would ignore this fit's cov={fit.cov!r}. "
            "Pass fit.with_cov('classical'), and call `with_cov` again on the chosen model."
        )
    return FullModel(fit, None, fit._layout)


@on_own_device
def full_model(
    X: Any,
    y: Any,
    caller: FrameType,
    options: Options,
    check: Callable[[Layout], None] | None = None,
    *,
    data: Any = None,
    xp: Any = None,
    device: Any = None,
) -> tuple[FullModel, list[str]]:
    """The full model of a fit, or of the arguments of `ols`; and what to warn of.

    A search that needs the triangle passes a `check`, which may refuse the layout before any work.
    """
    if isinstance(X, FullModel):
        return X, []
    if isinstance(X, Fit):
        if check is not None:
            check(X._layout)
        return _of_fit(X, options, y=y, data=data, xp=xp, device=device), []
    if any(map(is_dask, (X, y, data))):
        raise TypeError("Dask data must be fitted first: pass `regx.ols(...)` as the only data.")
    data = read(X, second_argument(X, y, data), caller, options, xp=xp, device=device)
    rows, layout = data.rows, data.layout
    n, k = rows.X.shape[-2:]
    if check is not None:
        check(layout)
    wide = check is None and (k + layout.intercept >= n or k > arrays.MOST_COLUMNS)
    fitted, names = (rows._replace(X=rows.X[..., :0]), ()) if wide else (rows, layout.names)
    if wide:
        refuse_bad_values(rows, layout.names, in_batches=data.strict)
    data = data._replace(rows=fitted, layout=layout._replace(names=names))
    fit, messages = fit_rows(data, warn_of_aliasing=False)
    return FullModel(fit, rows if wide else None, layout), messages


_ARITHMETIC = 3
"""Orthogonalising a unit vector adds about this many roundings to the one in the data."""


class Candidates(NamedTuple):
    """k columns and y as unit vectors of length m, with the intercept already projected out.

    Any submodel has the same residual sum of squares here as on the rows, up to `scale`².
    """

    columns: Array
    """(..., k, m): zero for a column that does not vary."""
    noise: Array
    """(..., k): the length of the rounding error that each column may hold."""
    y: Array
    """(..., m)"""
    y_noise: Array
    scale: Array
    """(...): the length of y before it was scaled."""


def _normalise(vectors: Array, lost: Array) -> tuple[Array, Array, Array]:
    """Unit vectors, their noise and their lengths, given the length lost to centring."""
    backend = backend_of(vectors)
    xp, length, tolerance = backend.xp, backend.norm(vectors), rounding(vectors)
    flat = length <= tolerance * lost
    divisor = xp.where(flat, xp.inf, length)
    noise = tolerance * (1 + _ARITHMETIC + lost / divisor)
    return vectors / divisor[..., None], noise, xp.where(flat, 0.0, length)


def from_triangle(solution: Solution) -> Candidates:
    """Candidates with m = k + 1: the last coordinate is the residual of the full model."""
    xp, intercept = namespace(solution), solution.intercept
    origin, root, fit = solution.shift, solution.factor.R, solution.projection
    start = int(intercept)
    padded = xp.concat([root, xp.zeros_like(root[..., :1, :])], axis=-2)
    y = xp.concat([slopes(fit.effects, intercept=intercept), fit.residual_norm[..., None]], axis=-1)
    x_lost, y_lost = xp.abs(origin.x), xp.abs(origin.y)
    if intercept:
        x_lost = xp.abs(root[..., 0, :1] * origin.x + root[..., 0, 1:])
        y_lost = xp.abs(root[..., 0, 0] * origin.y + fit.effects[..., 0])
    columns, noise, _ = _normalise(padded[..., start:, start:].mT, x_lost)
    return Candidates(columns, noise, *_normalise(y, y_lost))


def from_rows(rows: Rows, *, intercept: bool) -> Candidates:
    """Candidates with m = n, which need no k × k matrix."""
    backend = backend_of(rows)
    xp = backend.xp
    X, y = masked(rows, Shift(None, None))
    w = xp.ones_like(X[..., 0]) if rows.weights is None else rows.weights
    total = xp.sum(w, axis=-1, keepdims=True)
    weights = None if rows.weights is None else w[..., None, :]

    def prepare(vectors: Array) -> tuple[Array, Array, Array]:
        mean = xp.zeros_like(vectors[..., 0])
        # The second round removes the rounding error of the first mean.
        for _ in range(2 * intercept):
            shift = backend.matvec(vectors, w / total)
            vectors, mean = vectors - shift[..., None], mean + shift
        return _normalise(times_sqrt_w(vectors, weights), xp.abs(mean) * xp.sqrt(total))

    columns, noise, _ = backend.map_rows(prepare, X.mT, rows.axis)
    y, y_noise, scale = prepare(y[..., None, :])
    return Candidates(columns, noise, y[..., 0, :], y_noise[..., 0], scale[..., 0])


def full_rank(candidates: Candidates) -> Array:
    """(..., k, k + 1): the columns of a triangle, each aliased one given a direction of its own.

    y has no part in that direction, so it acts as a ridge penalty on the later of dependent
    columns. Its length δ = ε^0.3 balances that penalty, δ², against the rounding, ε / δ.
    """
    backend = backend_of(candidates)
    xp, columns = backend.xp, candidates.columns
    own = backend.eye(columns.shape[-1], columns)[:-1, :] == 1
    return xp.where(own & (columns == 0), epsilon(xp, columns.dtype) ** 0.3, columns)
