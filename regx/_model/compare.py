"""The partial F test of two nested fits."""

from __future__ import annotations

import numpy as np

from .._backend import Array, backend_of, is_numpy, on_own_device, to_device
from .._inference.absorbed_nesting import FittedRows, absorbed_test
from .._inference.hypotheses import FTest, nested_test, same_sample, subset_test
from .._inputs.arrays import common_batch, with_axes, with_more_axes
from .._inputs.placement import hand_back
from .._solve.submodel import find_columns, profile
from .fit import Fit
from .prepared import refuse


def _without_rows(a: Fit, b: Fit) -> FTest:
    backend = backend_of(a._like)
    small, large = sorted((a, b), key=lambda fit: len(fit.names))
    common_batch(a=a._like.shape, b=b._like.shape)
    if not backend.all(a._estimate.nobs == b._estimate.nobs):
        raise ValueError(
            "The fits are not on the same rows: their `nobs` differ. Drop the rows that either "
            "lacks before fitting both."
        )
    solutions = small._estimate.solution, large._estimate.solution
    plain = all(s.shift.include is None and s.intercept == a._layout.intercept for s in solutions)
    places = find_columns(*map(profile, solutions)) if plain else None
    if places is None:
        raise ValueError(
            "One fit does not hold its rows, so the fits can be compared only if they have the "
            "same response, weights and intercept, and each column of one is a column of the "
            "other. These do not. Use `test` on the larger fit."
        )
    include = np.isin(np.arange(len(large._layout.names)), places)
    include = backend.asarray(include, a._like, backend.xp.bool)
    return subset_test(large._estimate, with_axes(include, large._like.ndim + 1))


def _model(fit: Fit, axes: int) -> FittedRows:
    model = FittedRows(fit._source.in_memory(), fit._estimate, fit._absorbed)
    return with_more_axes(model, axes - fit._like.ndim) if axes > fit._like.ndim else model


def _with_effects(a: FittedRows, b: FittedRows) -> tuple[FTest, Array, Array]:
    backend, a_larger = backend_of(a.estimate), a.estimate.df_resid <= b.estimate.df_resid
    if backend.is_concrete(a_larger):
        large, small = (a, b) if backend.xp.any(a_larger) else (b, a)
    else:  # Under tracing, only the shapes can tell.
        large, small = sorted((a, b), key=_size, reverse=True)
    if large.estimate.sandwich is not None and _size(large)[0] != _size(small)[0]:
        raise ValueError(
            "The fits absorb different effects, and a robust covariance cannot test those. "
            'Compare them after `with_cov("classical")`, or absorb the same factors in both.'
        )
    return absorbed_test(large, small)


def _offsets_differ(a: FittedRows, b: FittedRows) -> bool:
    first, second = a.rows.offset, b.rows.offset
    if first is None or second is None:
        return first is not second
    return not backend_of(first).surely_all(first == second)


def _size(model: FittedRows) -> tuple[int, int]:
    """The numbers of absorbed levels and of columns."""
    totals = () if model.absorbed is None else model.absorbed.connections.totals
    return sum(total.shape[-1] for total in totals), model.rows.X.shape[-1]


def _with_rows(a: Fit, b: Fit) -> FTest:
    backend, sizes = backend_of(a._like), (a._source.n_rows, b._source.n_rows)
    if sizes[0] != sizes[1]:
        raise ValueError(
            f"The fits are not on the same rows: one has {sizes[0]} and the other {sizes[1]}. "
            "Drop the rows that either lacks before fitting both."
        )
    masks = [fit._origin.kept for fit in (a, b) if fit._origin and fit._origin.kept is not None]
    if len(masks) == 2 and masks[0].shape == masks[1].shape and np.any(masks[0] != masks[1]):
        raise ValueError(
            "The fits are not on the same rows: different ones were dropped for missing values. "
            "Drop the rows that either lacks before fitting both."
        )
    axes = len(common_batch(a=a._like.shape, b=b._like.shape))
    first, second = _model(a, axes), _model(b, axes)
    # One fit may be small enough to have been copied to the host.
    first, second = (
        own._replace(
            rows=to_device(own.rows, other.rows.X), absorbed=to_device(own.absorbed, other.rows.X)
        )
        for own, other in ((first, second), (second, first))
    )
    same = None
    if a._absorbed or b._absorbed or _offsets_differ(first, second):
        test, nested, same = _with_effects(first, second)
    else:
        test, nested = nested_test(first.estimate, first.rows, second.estimate, second.rows)
        if backend.surely_all(~backend.xp.isnan(test.f_stat)):  # Either fault below gives NaN.
            return test

    if backend.is_concrete(nested) and 0 not in test.f_stat.shape:
        same = same_sample((first.rows, second.rows), nested) if same is None else same
        if not backend.xp.any(same):
            raise ValueError(
                "The fits are not on the same rows: their responses, weights or dropped rows "
                "differ. Fit both to the same response, without the rows that either lacks."
            )
        if not backend.xp.any(nested):
            raise ValueError(
                "The fits are not nested: each has a column or an offset that the other's cannot "
                "form. Compare their `aic` or `bic`, or test each against a model that holds both."
            )
    return test


@on_own_device
def compare(a: Fit, b: Fit) -> FTest:
    """Test the smaller of two nested fits against the larger, as R's ``anova(a, b)``.

    F = ((SSE₀ - SSE) / q) / MSE, where q is the difference in rank. The order of the arguments
    does not matter. The fits are nested if the columns of one lie in the span of the other's,
    whatever their names or coding. If the larger fit has a robust covariance, F is Wald's under
    that covariance, as ``waldtest`` in R's lmtest. If either was streamed or is in Dask, each
    column of the smaller must be a column of the larger. Absorbed effects count as columns, so this
    also tests whether they are needed. With ``offset(2 * x)`` in place of x, it tests whether that
    coefficient is 2.

    Raises
    ------
    ValueError
        If the fits are not nested, or differ in their rows, responses or weights. Where that
        holds for only part of a batch, or under tracing, the results concerned are NaN.

    Examples
    --------
    >>> import numpy as np, regx
    >>> x, y = np.arange(6.0), [0.1, 1.2, 3.9, 9.3, 15.8, 25.1]
    >>> test = regx.compare(regx.ols(x, y), regx.ols(np.column_stack([x, x**2]), y))
    >>> print(test.df_num, test.df_den, test.p_value < 0.001)
    1 3 True
    """
    for name, fit in (("a", a), ("b", b)):
        if not isinstance(fit, Fit):
            raise TypeError(
                f"`{name}` must be a result of regx.ols; received {type(fit).__name__}."
            )
        refuse(fit, "`compare`", effects=False)
    if a._members is not None or b._members is not None:
        raise ValueError(
            "Fits with `by` or from regx.rolling cannot be compared. Use `test` on the larger fit."
        )
    first, second = (fit._like if fit._template is None else fit._template for fit in (a, b))
    if backend_of(first) is not backend_of(second) or first.dtype != second.dtype:
        raise TypeError("The fits differ in array library or dtype. Fit both to the same data.")
    if is_numpy(a._like) != is_numpy(b._like):
        a, b = hand_back((a, b), first)
    held = a._source.is_in_memory and b._source.is_in_memory
    held = held or bool(a._absorbed or b._absorbed)  # Without rows, that raises.
    return hand_back(_with_rows(a, b) if held else _without_rows(a, b), a._template)
